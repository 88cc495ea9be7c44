"""Inputs that are neither files nor variables, each with a name and a digest: what they are now."""

import os
import sys
from pathlib import Path
from typing import Any

from snapshot import libraries
from snapshot._signals import is_from_a_handler, tolerating
from snapshot.formats.inputs import FACT, Input
from snapshot.inputs.activity import paused
from snapshot.inputs.checking import distributions
from snapshot.keys import memos
from snapshot.keys.origins import locating
from snapshot.keys.walk.digests import digest_of
from snapshot.libraries.interface import Meaning, Setting, Unvouched, loaded
from snapshot.storage import asides, layout
from snapshot.storage.locations import open_store

WORKING_FOLDER = "the working folder, which its paths lie in,"
COMMAND_LINE = "the command line"
REPEATS = "the way in which items are one object, which `preprocess` changes,"
HELD_FILE = "the file that an ignored object holds open"  # And which object that is.
ENTRY_POINTS = "the list of entry points "  # And a group.
IMPORTABLE = "whether there is a module called "  # And its name.
LAST_GIVEN = "the version that was last given in "  # And a dataset's folder.

SETTINGS = {setting.label: setting for setting in libraries.SETTINGS}
_QUESTIONS = {hook.label: hook.helper for hook in libraries.HOOKS if hook.meaning == Meaning.ASKS}


def as_input(name: str, digest: bytes) -> Input:
    return Input.named(FACT, name, digest)


def is_about_data(name: str) -> bool:
    return name.startswith((WORKING_FOLDER, REPEATS, HELD_FILE, LAST_GIVEN))


def digest_now(name: str, search_path: list[str] | None = None) -> bytes | None:
    """None if it cannot be told. A `search_path` stands for `sys.path`."""
    if name == WORKING_FOLDER:
        return of_folder(os.getcwd())
    if name == COMMAND_LINE:
        return digest_of([os.path.basename(word) for word in sys.argv[:1]], list(map(str, sys.argv[1:])))
    if name.startswith(ENTRY_POINTS):
        return digest_of(distributions.entry_points(name.removeprefix(ENTRY_POINTS)))
    if name.startswith(LAST_GIVEN):
        return of_versions(name.removeprefix(LAST_GIVEN))
    if name.startswith(IMPORTABLE):
        with tolerating(ImportError, ValueError):
            return digest_of(
                locating.spec_from_scratch(name.removeprefix(IMPORTABLE), search_path or sys.path) is not None
            )
    return of_setting(value_of(SETTINGS[name])) if name in SETTINGS else None


def of_folder(path: str) -> bytes:
    return digest_of(path)


def of_versions(folder: str) -> bytes:
    """Their order, by when each was made or last replayed."""
    with paused():
        store = open_store(folder)
        homes = [index.parent.relative_to(folder).as_posix() for index in Path(folder).glob(f"*/*/{layout.INDEX}")]
        homes.sort(key=lambda home: asides.last_given(store, home))
    return digest_of([home.partition("/")[2] for home in homes])


def value_of(setting: Setting) -> Any:
    """False at its default, which is also what a library that is not loaded will start with."""
    if (module := loaded(setting.module)) is None:
        return None
    try:
        return setting.read(module)
    except Exception as error:  # Another version of the library keeps it elsewhere.
        if is_from_a_handler(error):
            raise
        return Unvouched(f"may depend on {setting.label}, which cannot be read in this version")


def of_setting(value: Any) -> bytes | None:
    if isinstance(value, Unvouched):
        return None
    return memos.of_value(value) if value else b""


def answer(question: str) -> bytes:
    """To what a pipeline may ask about the process that it runs in. Empty in a process on its own."""
    ask = _QUESTIONS.get(question)
    found = "unknown" if ask is None else ask()
    return b"" if found is None or found is False else str(found).encode()
