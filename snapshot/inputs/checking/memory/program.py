"""What the text of the user's program shows that it may set on a library. Nothing can observe an assignment.

It is only asked whether a value that differs was put there on purpose, so too many names cost little.
"""

import re
import sys
from dataclasses import dataclass, field
from functools import lru_cache

from snapshot import libraries
from snapshot._signals import tolerating
from snapshot.inputs.checking import stamps
from snapshot.keys.origins import packages

_DOT = r"(?<!\bself)(?<!\bcls)\."
_NOT_ON_SELF = _DOT + r"\s*"
# On the dot's own line, or after a backslash, since a comment ends in a dot too.
_ASSIGNED = re.compile(_DOT + r"[ \t]*(?:\\\n\s*)?(\w+)\s*(?:,[\w\s.,]*|:[^=\n]*|[-+*/|&^%]{1,2})?=(?!=)")
_SET_BY_NAME = re.compile(r"(?:setattr|patch|__dict__|vars\()[^\n]*")
_ATTRIBUTES = re.compile(_NOT_ON_SELF + r"(\w+)")
_NOT_CALLED = re.compile(_NOT_ON_SELF + r"(\w+)\b(?!\s*\()")
_IMPORTS = re.compile(r"\b(?:from|import)\s(?:[^\n(]*\([^)]*|[^\n]*)")
_CLOCK_READINGS = re.compile(r"(\w+)\s*(?::[^=\n]*)?=\s*[\w.]*(?:time|time_ns|now|utcnow)\([\w.=]*\)")


@dataclass
class Program:
    assigned: set[str] = field(default_factory=set)  # Attributes of anything but `self`.
    mentioned: set[str] = field(default_factory=set)  # Such attributes, and all that it imports.
    taken: set[str] = field(default_factory=set)  # The same, without attributes that it only calls.
    clock_readings: set[str] = field(default_factory=set)  # Names that it gives the present time to.
    assigns_by_name: bool = False

    def include(self, other: "Program") -> None:
        self.assigned |= other.assigned
        self.mentioned |= other.mentioned
        self.taken |= other.taken
        self.clock_readings |= other.clock_readings
        self.assigns_by_name |= other.assigns_by_name


@lru_cache(1024)
def _of_text(text: str) -> Program:
    by_name = _SET_BY_NAME.findall(text)
    strings = {name for line in by_name for name in re.findall(r"""(\w+)["']""", line)}
    imported = {name for line in _IMPORTS.findall(text) + by_name for name in re.findall(r"\w+", line)}
    return Program(
        assigned=strings.union(_ASSIGNED.findall(text)),
        mentioned=imported.union(_ATTRIBUTES.findall(text)),
        taken=imported.union(_NOT_CALLED.findall(text)),
        clock_readings=set(_CLOCK_READINGS.findall(text)),
        assigns_by_name=bool(by_name),
    )


@lru_cache(4096)
def _of_file(path: str, changed: int, size: int) -> Program:
    with tolerating(OSError), open(path, encoding="utf-8", errors="replace") as file:
        return _of_text(file.read())
    return Program()


def users_modules() -> dict[str, str]:
    """The files of those that are loaded, by name."""
    files = {name: packages.members(module).get("__file__") for name, module in sys.modules.copy().items()}
    return {
        name: file
        for name, file in files.items()
        if isinstance(file, str) and (name in packages.SCRIPTS or packages.is_users_file(file))
    }


def as_loaded() -> Program:
    """Its files, a notebook's cells and a command line's code."""
    program, script = Program(), packages.members_of("__main__")
    for path in users_modules().values():
        if path.endswith(".py") and (found := stamps.status(path)) is not None:
            program.include(_of_file(path, found.st_ctime_ns, found.st_size))
    for text in (*libraries.notebooks.cells(script), *sys.orig_argv):
        program.include(_of_text(text))
    for frame in sys._current_frames().values() if not stamps.status(script.get("__file__") or "") else ():
        while frame.f_back is not None:
            frame = frame.f_back
        if frame.f_globals is script:  # It came through standard input, and only its names are left.
            names = set(frame.f_code.co_names)
            program.include(Program(assigned=names, mentioned=names, taken=names))
    return program
