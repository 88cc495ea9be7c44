"""Finds the files behind the objects that the user ignores. One that was opened before the pass is read unseen."""

import mmap
import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator
from types import (
    CoroutineType,
    FrameType,
    FunctionType,
    GeneratorType,
    GetSetDescriptorType,
    MemberDescriptorType,
    ModuleType,
)
from typing import Any

from snapshot import libraries
from snapshot._process import held
from snapshot._signals import tolerating
from snapshot.formats.inputs import FACT, Input
from snapshot.formats.values import records
from snapshot.inputs.checking import stamps
from snapshot.inputs.checking.memory import facts
from snapshot.keys import found
from snapshot.keys.origins import packages
from snapshot.keys.walk.digests import PRIMITIVES, digest_of
from snapshot.keys.walk.mentions import MAX_LENGTH

if sys.platform != "win32":
    import fcntl

_DESCRIPTORS, _MAPS, _GONE = "/dev/fd", "/proc/self/maps", " (deleted)"
_LET_GO = ("close", "release", "__exit__")
_QUOTED = re.compile(r"""['"]([^'"]+)['"]""")
_BUILT_IN = (memoryview, GeneratorType, CoroutineType, FrameType)
_MOST_STRINGS = 4096


def _descriptors() -> Iterator[tuple[os.stat_result, str]]:
    """Of the regular files that the program has open for reading. The path is empty where the system does not tell."""
    names = []
    with tolerating(OSError):
        names = os.listdir(_DESCRIPTORS)
    for descriptor in set(map(int, names)) - {0, *held.databases.copy().values()}:
        with tolerating(OSError, AssertionError):  # A fake file system may assert that it is a file of its own.
            status, flags = os.fstat(descriptor), fcntl.fcntl(descriptor, fcntl.F_GETFL)
            if stat.S_ISREG(status.st_mode) and not flags & (os.O_WRONLY | os.O_APPEND):
                yield status, os.readlink(f"{_DESCRIPTORS}/{descriptor}") if sys.platform == "linux" else ""


def _mapped_paths() -> set[str]:
    with tolerating(OSError), open(_MAPS, errors="surrogateescape") as file:
        rows = [line.rstrip("\n").split(maxsplit=5) for line in file]
        code = {row[-1] for row in rows if "x" in row[1]}
        return {row[-1] for row in rows if row[-1].startswith(os.sep) and row[1].startswith("r")} - code
    return set()


def _is_data(path: str) -> bool:
    """Not so an installed file, or one that a tool keeps in a hidden place, as a notebook does its history."""
    is_hidden = os.path.basename(path).startswith(".") or path.startswith(os.path.expanduser("~/."))
    is_systems = path.startswith(("/usr/", "/lib", "/dev/", "/var/lib/"))
    return not is_hidden and not is_systems and not packages.is_in_a_library_folder(path)


def _is_handle(value: Any) -> bool:
    """Whether it is a library's object that lies in C, and can be closed."""
    cls = type(value)
    if cls in PRIMITIVES or isinstance(value, type | ModuleType) or libraries.is_inert(value):
        return False
    return any(hasattr(cls, name) for name in _LET_GO) and not records.is_plain(cls)


def _is_standard(cls: type) -> bool:
    """An extension's class may claim to be built in."""
    return packages.of_module(cls.__module__) == packages.PYTHON and (cls.__module__ != "builtins" or cls in _BUILT_IN)


def _texts_of_handle(handle: Any) -> list[str]:
    """Those that its C code shows."""
    texts: list[Any] = []
    with tolerating(Exception):
        texts += _QUOTED.findall(repr(handle))
    for name, member in (pair for cls in type(handle).__mro__ for pair in vars(cls).copy().items()):
        if type(member) in (GetSetDescriptorType, MemberDescriptorType) and name in ("name", "path", "filename"):
            with tolerating(Exception):
                texts.append(getattr(handle, name))
        elif name in ("fileno", "path") and callable(member) and type(member) is not FunctionType:
            with tolerating(Exception):
                answer = member(handle)
                texts.append(os.readlink(f"{_DESCRIPTORS}/{answer}") if name == "fileno" else answer)
    return [os.fsdecode(text) for text in texts if isinstance(text, str | bytes | os.PathLike)]


def _with_files_inside(texts: list[str], open_paths: set[str]) -> list[str]:
    """A database may be a folder."""
    folders = {os.path.realpath(text) for text in texts if os.path.isdir(text)}
    return texts + sorted(path for path in open_paths if os.path.dirname(path) in folders)


def files_of(ignored: list[Any], for_items: bool) -> dict[str, list[str]]:
    """The open files that each of those objects names, by a label. A handle that names none may be any that is open."""
    distinct = {id(value): value for value in ignored}.values()
    values = [value for value in distinct if type(value) not in PRIMITIVES and not isinstance(value, ModuleType)]
    if not values:
        return {}
    descriptors, mapped = list(_descriptors()), _mapped_paths()
    open_files = {(status.st_dev, status.st_ino) for status, _ in descriptors}
    open_paths = {path.removesuffix(_GONE) for path in (*(path for _, path in descriptors), *mapped) if path}

    def open_among(texts: Iterable[str]) -> list[str]:
        there = ((text, stamps.status(text)) for text in texts if len(text) <= MAX_LENGTH)
        return [
            text
            for text, status in there
            if status and ((status.st_dev, status.st_ino) in open_files or os.path.realpath(text) in open_paths)
        ]

    by_label = {}
    for number, value in enumerate(values):
        objects = list(found.objects_behind([value]))
        held_texts = (each for holder in objects for each in list(packages.members(holder).values()))
        texts = [os.fsdecode(text) for text in held_texts if isinstance(text, str | os.PathLike)]
        paths = open_among(texts[:_MOST_STRINGS])
        has_nameless = False
        for handle in filter(_is_handle, objects):
            if (known := libraries.files_of(handle)) is not None:
                paths += known
            elif named := open_among(_with_files_inside(_texts_of_handle(handle), open_paths)):
                paths += named
            elif isinstance(handle, mmap.mmap):
                paths += sorted(filter(_is_data, mapped))
            elif not _is_standard(type(handle)):
                has_nameless = True
        if has_nameless and not paths:
            paths = sorted(filter(_is_data, open_paths))
        by_label[f"{facts.HELD_FILE} ({number} of {'preprocess' if for_items else 'the source'})"] = paths
    return by_label


def _spellings(path: str) -> list[bytes]:
    """One outlasts another working folder, and the other a move of the project."""
    real = os.path.realpath(path)
    return [digest_of(real), digest_of(os.path.relpath(real))]


def as_input(label: str, path: str) -> Input:
    """No key shows which file it is, and the program may open another."""
    return Input.tagged(FACT, label, b"".join(_spellings(path)))


def is_still_held(item: Input, files_by_label: dict[str, list[str]]) -> bool:
    """True also once the object has been closed."""
    paths = files_by_label.get(item.label, [])
    return not paths or any(spelling in item.detail for path in paths for spelling in _spellings(path))


def replaced_files() -> set[str]:
    """The paths of those that are open, and that another file has replaced since."""
    return {path.removesuffix(_GONE) for _, path in _descriptors() if path.endswith(_GONE)}
