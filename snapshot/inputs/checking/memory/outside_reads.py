"""Tells whether code outside a pipeline reads a value that the pipeline changes, and that a replay leaves as it was.

Of a function that is running, only the lines count that are still to come.
"""

import re
import sys
from collections.abc import Iterator
from itertools import pairwise
from types import CodeType, FrameType, ModuleType
from typing import Any, NamedTuple

from snapshot.inputs.checking.memory import program
from snapshot.keys import differences, found
from snapshot.keys.bytecode.instructions import JUMPS, VARIABLES, Instruction, steps_of
from snapshot.keys.key import Fingerprint
from snapshot.keys.origins import definitions, packages
from snapshot.keys.origins.definitions import CodeId
from snapshot.keys.walk.digests import PRIMITIVES

_NAME = re.compile(r"`(?:[\w.<>]+\.)?(\w+)`")


class _Wanted(NamedTuple):
    name: str
    is_attribute: bool
    is_global: bool
    value: Any  # None if it is not known, or tells nothing by its identity.

    @classmethod
    def of(cls, label: str, fingerprint: Fingerprint) -> "_Wanted":
        value = next((reach.values[label] for reach in fingerprint.reaches if label in reach.values), None)
        value = None if type(value) in PRIMITIVES else value
        if attributes := re.findall(r"\.(\w+)", differences.path_of(label)):
            return cls(attributes[-1], is_attribute=True, is_global=False, value=value)
        named = _NAME.search(label)
        return cls(named[1] if named else "", label.startswith("attribute"), label.startswith("global"), value)


class _Outside:
    def __init__(self, fingerprint: Fingerprint) -> None:
        bodies = [body for reach in fingerprint.reaches for body in reach.bodies + reach.upstream_bodies]
        self._inside = {CodeId.of(code) for body in bodies for code in definitions.nested(body.code)}
        self._homes = {"__main__", *(definitions.module_name(body.namespace) for body in bodies)}
        self._classes = {code.qualname.rpartition(".")[0] for code in self._inside}

    def reader_of(self, wanted: _Wanted) -> str:
        """The first line, or nothing."""
        frames = list(_users_frames())
        for frame in frames:
            names = {wanted.name, *(name for name, value in frame.f_locals.items() if _is_wanted(value, wanted))}
            start = _first_offset_to_come(frame)
            inner = definitions.nested(frame.f_code)[1:] if definitions.is_function(frame.f_code) else []
            for code, offset in [(frame.f_code, start), *((each, 0) for each in inner)]:
                if site := self._read_in(code, offset, frame.f_globals, names, wanted):
                    return site
        running = {frame.f_code for frame in frames}
        for module in self._modules_to_search(wanted):
            namespace = packages.members_of(module)
            is_here = wanted.name in namespace and (wanted.value is None or _is_wanted(namespace[wanted.name], wanted))
            own = [each for each in list(namespace.values()) if found.is_users(each) and each.__module__ == module]
            for code in found.code_behind(own):
                if code in running or wanted.name not in code.co_names:
                    continue
                if site := self._read_in(code, 0, namespace, {wanted.name} if is_here else set(), wanted):
                    return site
        return ""

    def _modules_to_search(self, wanted: _Wanted) -> list[str]:
        """Far from the pipeline, an attribute of that name is most likely another object's."""
        if wanted.is_global:
            return ["__main__", *program.users_modules()]
        return sorted(self._homes) if wanted.is_attribute else []

    def _read_in(self, code: CodeType, start: int, namespace: dict[str, Any], names: set[str], wanted: _Wanted) -> str:
        if CodeId.of(code) in self._inside or code.co_name in ("__init__", "__post_init__", "__len__"):
            return ""
        steps = steps_of(code)
        for before, step in pairwise(steps[:1] + steps):
            if step.offset >= start and self._reads(code, before, step, namespace, names, wanted):
                return f"{definitions.file_of(namespace)}:{step.line}"
        return ""

    def _reads(
        self,
        code: CodeType,
        before: Instruction,
        step: Instruction,
        namespace: dict[str, Any],
        names: set[str],
        wanted: _Wanted,
    ) -> bool:
        if step.name != "LOAD_ATTR":
            is_load = step.name in ("LOAD_GLOBAL", "LOAD_NAME") or (step.opcode in VARIABLES and "LOAD" in step.name)
            return is_load and step.argument in names and not (wanted.is_attribute and step.argument == wanted.name)
        if step.argument != wanted.name:
            return False
        owner = namespace.get(before.argument) if before.name in ("LOAD_GLOBAL", "LOAD_NAME") else None
        if issubclass(type(owner), ModuleType):
            return wanted.is_global and packages.of_globals(packages.members(owner)) is None
        return wanted.is_attribute and (
            before.argument != "self" or code.co_qualname.rpartition(".")[0] in self._classes
        )


def _is_wanted(value: Any, wanted: _Wanted) -> bool:
    return wanted.value is not None and value is wanted.value


def _users_frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if definitions.is_users_code(frame.f_code, frame.f_globals):
            yield frame
        frame = frame.f_back


def _first_offset_to_come(frame: FrameType) -> int:
    """Inside a loop that is where the loop begins."""
    jumps = (step for step in steps_of(frame.f_code) if step.opcode in JUMPS and step.offset > frame.f_lasti)
    return int(min([frame.f_lasti, *(step.argument for step in jumps)]))


def notes(labels: list[str], fingerprint: Fingerprint) -> list[str]:
    """As those of blind spots, for the values that are read."""
    outside = _Outside(fingerprint)
    readers = {label: outside.reader_of(_Wanted.of(label, fingerprint)) for label in labels}
    return [f"state: changes {label}, which is read at {site}" for label, site in readers.items() if site]
