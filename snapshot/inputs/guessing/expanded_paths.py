"""Sees the paths that some libraries hand to readers which raise no audit event.

They pass every local path through `os.path.expanduser` first, so a pass that computes listens there.
It runs only where there is no extension.
"""

import dis
import functools
import glob
import os
import re
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

from snapshot import libraries
from snapshot._running import PAUSED, here
from snapshot.formats.inputs import FILE, GLOB, TREE
from snapshot.inputs import callers
from snapshot.inputs.observers import WRITE, Actor, Listener
from snapshot.inputs.observers.reporting import reporting

_WRITING = re.compile(r"(?:^|[._])(?:write|sink_|to_(?:parquet|feather|orc))|Writer\.")
_WRITERS_IN_C = frozenset({"write_csv", "CSVWriter", "output_stream", "create_memory_map"})
_expanduser = os.path.expanduser


class ExpansionObserver:
    def start(self, listener: Listener) -> None:
        @functools.wraps(_expanduser)
        def expanduser(path: Any) -> Any:
            expanded = _expanduser(path)
            if here().attention != PAUSED:
                with reporting(listener):
                    _report(listener, os.fsdecode(expanded), sys._getframe(1))
            return expanded

        if os.path.expanduser is _expanduser:
            os.path.expanduser = expanduser

    def stop(self) -> None:
        if getattr(os.path.expanduser, "__globals__", None) is globals():
            os.path.expanduser = _expanduser


def _report(listener: Listener, path: str, start: FrameType) -> None:
    frame, names, actor = start, [], Actor(here().ident, start)
    while (
        frame.f_back is not None and str(frame.f_globals.get("__name__")).partition(".")[0] in libraries.EXPANDS_PATHS
    ):
        names.append(frame.f_code.co_qualname)
        frame = frame.f_back
    if names and listener.is_interested(actor) and callers.input_path(start, TREE, path) is not None:
        writes = any(map(_WRITING.search, names)) or _calls_a_writer(frame.f_code, frame.f_lasti)
        for kind, found in [(WRITE, path)] if writes else _inputs_at(path):
            listener.touched(actor, kind, found)


@functools.lru_cache(256)
def _calls_a_writer(code: CodeType, offset: int) -> bool:
    """A function written in C has no frame, so the expression that calls it has to tell."""
    spans = [
        (step, (p.lineno or 0, p.col_offset or 0), (p.end_lineno or 0, p.end_col_offset or 0))
        for step in dis.get_instructions(code)
        if (p := step.positions) is not None
    ]
    _, start, end = [span for span in spans if span[0].offset <= offset][-1]
    inside = (step for step, first, last in spans if start <= first and last <= end)
    return any(step.opcode in dis.hasname and step.argval in _WRITERS_IN_C for step in inside)


def _inputs_at(path: str) -> Iterator[tuple[int, str]]:
    """All that a reader may take from a file, a folder or a pattern. What is absent may be an output."""
    if os.path.isfile(path):
        yield FILE, path
    elif os.path.isdir(path) and os.path.abspath(path) != os.sep:
        for folder, folders, names in os.walk(path):
            folders[:] = [name for name in folders if not name.startswith(".")]
            yield TREE, folder
            yield from ((FILE, os.path.join(folder, name)) for name in names)
    elif glob.has_magic(path) and "://" not in path:
        yield GLOB, path
        for match in glob.iglob(path, recursive=True):
            yield from _inputs_at(match) if os.path.isfile(match) else ()
