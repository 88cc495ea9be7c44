"""Guesses from names what is read unseen. It runs only where there is no extension, or a subprocess has been run."""

import glob
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from snapshot import libraries
from snapshot.formats.inputs import ABSENT, FILE, GUESS, Input
from snapshot.inputs.files import named
from snapshot.inputs.files.named import Finder
from snapshot.inputs.files.outputs import Outputs
from snapshot.inputs.files.places import Locator
from snapshot.keys.walk.mentions import Mentions, Role
from snapshot.storage.base import redact
from snapshot.storage.locations import local_path

SMALL_FOLDER = 64  # Files. Recording more for each of the items that name their folder would be quadratic.
_PICTURES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff")
_LOOKS_LIKE_A_FILE = re.compile(r"[^\s]*\w\.[A-Za-z]\w{0,9}|[\w.~/-]*\w/[\w./-]*")
_PATTERN = re.compile(r"([\w.~/-]*/[\w.-]*)(?:[{%].*)?|[\w.~/-]*\*[\w.*?/-]*\.\w+|[\w.~/-]*\w/\*[\w.*?/-]*")
_ENDING = re.compile(r"(?:[_-]\w+)?(?:\.[A-Za-z]\w{0,9})+")
_QUOTED = re.compile(r"""['"]([^'"\s]+\.\w+)['"]""")
_NUMBER = re.compile(r"^\d+")


def _ending(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def readers_in_c(packages: set[str], names: set[str]) -> list[str]:
    """Those of the packages that code with these names may have open a file, under a name that no guess finds."""
    readers = ((package, libraries.READS_IN_C[package]) for package in sorted(packages & libraries.READS_IN_C.keys()))
    return [package for package, functions in readers if not functions or not names.isdisjoint(functions)]


class Guesser:
    def __init__(self, finder: Finder, places: Locator, on_blindness: Callable[[str], None]) -> None:
        self._finder, self._places, self._on_blindness = finder, places, on_blindness
        self._endings: tuple[str, ...] = ()
        self._besides: dict[tuple[str, frozenset[str]], list[Input]] = {}

    def mentioned(self, mentions: Mentions) -> Iterator[tuple[Input, bool]]:
        """Each input, and whether a single value names that very file."""
        deliberate = [text for text, role in mentions.roles.copy().items() if role > Role.DATA]
        quoted = [(found, Role.DATA) for text in deliberate if " " in text for found in _QUOTED.findall(text)]
        for text, role in (*mentions, *quoted) if quoted else mentions:
            is_data = role <= Role.DATA
            if (
                text in self._finder.scripts
                or (is_data and not self._finder.may_exist("", text))
                or (mentions.is_unread(text) and not os.path.isfile(text))
            ):
                continue
            is_path = text in mentions.paths
            for item in self.at(text, is_path) if is_data else self._named(text, role, is_path, self._finder.folders):
                yield item, not is_data and item.kind in (FILE, GUESS) and not os.path.isdir(text)
        for folder in self._finder.too_large.intersection(self._finder.folders):
            for text in deliberate:
                if os.path.isfile(path := os.path.join(folder, text)):
                    yield from ((item, True) for item in self._finder.observe(FILE, path))
        for path in (*self._beside_scripts(deliberate), *self._with_endings(deliberate)):
            yield from ((item, False) for item in self._named(path, Role.DATA, False, []))

    def _beside_scripts(self, texts: list[str]) -> Iterator[str]:
        """What `Path(__file__).parent / "data"` and `.parents[1] / "data"` may mean."""
        for script in self._finder.scripts.intersection(texts):
            for folder in map(str, Path(str(script)).absolute().parents[:3]):
                names = (
                    text for text in texts if text.strip("./") and self._finder.may_exist(folder, text.lstrip("/"))
                )
                yield from (os.path.join(folder, name.lstrip("/")) for name in names)

    def _with_endings(self, texts: list[str]) -> Iterator[str]:
        """What `f"{split}.h5"` and `f"part{i}.h5"` may mean: files that one string starts and another ends."""
        self._endings += tuple(text for text in texts if _ENDING.fullmatch(text))
        for text in texts if self._endings else ():
            folder, start = os.path.split(text)
            if start.strip(".") and "\0" not in text:
                for name in self._finder.listing(folder):
                    if name.startswith(start) and _NUMBER.sub("", name[len(start) :]) in self._endings:
                        yield os.path.join(folder, name)

    def _named(self, text: str, role: Role, is_path: bool, folders: list[str]) -> list[Input]:
        # "." and "/" in code or in data are separators, not folders.
        if not text or "\n" in text or "\0" in text or (not text.strip("./\\~") and not is_path and role < Role.VALUE):
            return []
        try:
            if (path := local_path(text)) is None:
                return []
            if role > Role.DATA and os.path.isdir(path):
                folders.append(path)
            if (found := self._finder.path(path, named.MAX_ENTRIES)) is not None:
                return found
            if role == Role.DATA:
                folder, name = os.path.split(path)  # It may be just text, so it must not start a crawl.
                is_glob = "*" in name and "**" not in name and folder.strip("/") and os.path.isdir(folder)
                return self._finder.pattern(path, named.MAX_ENTRIES) if is_glob else []
            found = self._finder.guess(path) if is_path or _LOOKS_LIKE_A_FILE.fullmatch(path) else []
            if (pattern := _pattern_in(path, role)) is not None:
                found += self._finder.pattern(pattern, named.MAX_ENTRIES)
            return found
        except OverflowError:
            if role == Role.ARGUMENT or (role > Role.DATA and text.strip("./\\~")):
                self._on_blindness(f"names {redact(text)}, which holds more than {named.MAX_ENTRIES:,} entries")
            return []

    def at(self, path: str, is_path: bool = False) -> list[Input]:
        """What one of many strings names."""
        return self._finder.file_at(path) or self._named(path, Role.DATA, is_path, [])

    def candidates(self, text: str) -> list[str]:
        """The paths that a source item's string may mean, with an ending that the code holds too."""
        endings = self._endings if text else ()
        return self._finder.candidates(text) + [text + e for e in endings if self._finder.may_exist("", text + e)]

    def beside(self, folder: str, inside: list[str]) -> list[Input]:
        """{"split": "train", "file": "train/1.png"} is about that file, and perhaps a few of other kinds."""
        endings = frozenset(map(_ending, inside))
        if (folder, endings) not in self._besides:
            others = (".log", *endings, *(_PICTURES if endings.intersection(_PICTURES) else ()))
            found = [item for item in self.at(folder) if item.kind == FILE and _ending(item.path) not in others]
            self._besides[folder, endings] = found if len(found) <= SMALL_FOLDER else []
        return self._besides[folder, endings]

    def absent(self, path: str) -> list[Input]:
        """A file that is missing from a folder that exists. A test for it by C leaves no trace."""
        folder, name = os.path.split(path)
        if "\0" in name or not (
            folder.strip("./") and os.path.splitext(name)[1][1:].isalnum() and os.path.isdir(folder)
        ):
            return []
        return [] if os.path.exists(path) else self._finder.guess(path)

    def fetched(self, names: tuple[str, ...], own: list[Input], outputs: Outputs) -> list[Input]:
        """If the pipeline made every file that an item names, they were fetched for a reader written in C."""
        places = {(item.path, item.home) for item in own if item.kind == FILE}
        likely = [name for name in names if name.rpartition(os.sep)[2] in outputs.names]
        places.update(
            place for place in self._places.locate_all(likely, self._finder.folders) if place[0] in outputs.paths
        )
        if not all(path in outputs.paths for path, _ in places):
            return []
        found = (self._places.inspector.observe(FILE, *place) for place in places)
        return [item for item in found if item is not None and item.size != ABSENT]


def _pattern_in(path: str, role: Role) -> str | None:
    """For a string that is a glob, or the start of an f-string."""
    if (match := _PATTERN.fullmatch(path)) is None:
        return None
    start, has_folder = match[1], bool(os.path.dirname(path).strip("/"))
    if start is None:
        return path if has_folder or role > Role.LITERAL else None
    is_unfinished = start != path or (role == Role.LITERAL and not os.path.splitext(path)[1])
    return glob.escape(start) + "*" if has_folder and is_unfinished else None
