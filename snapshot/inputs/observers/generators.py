"""Marks of the global random generators: a few bytes that change whenever one is drawn from.

They are compared around every element, and asking a generator for its state would cost more than a small element does.
So a mark is read from the generator's memory, where its counter lies. That place is found, and tried, on a private
generator of the same class. If it cannot be, the mark is the whole state.
"""

import ctypes
import operator
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from snapshot import libraries
from snapshot._process import learned
from snapshot.inputs.observers import Listener
from snapshot.inputs.observers.reporting import reporting
from snapshot.libraries.interface import Randomness, StateInMemory

_WORDS = 624  # Of a Mersenne Twister. After so many draws its counter is the same again, and its words are new.


class _Global(NamedTuple):
    generator: Any
    mark: Callable[[], bytes]


def _bytes_at(address: int, size: int) -> Callable[[], bytes]:
    return memoryview((ctypes.c_char * size).from_address(address)).tobytes


def _offset_of_mark(layout: StateInMemory) -> int | None:
    private = layout.make()
    layout.draw(private, 1)
    state = _bytes_at(layout.address(private), 4 * (_WORDS + 1))
    first = state()
    layout.draw(private, 1)
    counter = next((at - at % 4 for at, (old, new) in enumerate(zip(first, state())) if old != new), None)
    if counter is None or not 0 <= counter - layout.before <= len(first) - layout.size:
        return None
    mark = _bytes_at(layout.address(private) + counter - layout.before, layout.size)
    marks = {mark()}
    for count in (1, _WORDS, _WORDS):
        layout.draw(private, count)
        marks.add(mark())
    return counter - layout.before if len(marks) == 4 else None


def _whole_state(library: Randomness, module: Any, generator: Any) -> bytes:
    state = library.state_of(module, generator)
    return b"" if isinstance(state, list) and not state else pickle.dumps(state)


def _reader(library: Randomness, module: Any, in_memory: tuple[Any, StateInMemory] | None) -> Callable[[], bytes]:
    if in_memory is not None and sys.implementation.name == "cpython":
        core, layout = in_memory
        if (offset := _offset_of_mark(layout)) is not None:
            return _bytes_at(layout.address(core) + offset, layout.size)
    return partial(_whole_state, library, module, library.shared(module))


_KEPT_STEPS = 4096
_readers: list[Callable[[], bytes]] = []


def refresh() -> None:
    """Takes in the generators that have been loaded, or replaced, since. New ones come last among the marks."""
    for library, module in libraries.loaded_randomness():
        in_memory = library.in_memory(module, shared := library.shared(module))
        core, known = shared if in_memory is None else in_memory[0], learned.generators.get(library.name)
        if known is None or known.generator is not core:
            learned.generators[library.name] = _Global(core, _reader(library, module, in_memory))
            _readers[:] = [each.mark for each in learned.generators.values()]


def marks() -> list[bytes]:
    return list(map(operator.call, _readers))


@contextmanager
def drawing_idly(listener: Listener, name: str, is_idle: Callable[[], bool] = lambda: True) -> Iterator[None]:
    """What is drawn meanwhile from the generator of that library cannot reach the elements, if the test says so."""
    before = marks()
    yield
    with reporting(listener):
        if is_idle():
            listener.drew_idly(before, with_present_mark(before, name))


def with_present_mark(earlier: list[bytes], name: str) -> list[bytes]:
    """Those marks, but for the generator of that library."""
    return [now if each == name else old for each, old, now in zip(learned.generators, earlier, marks())]


class IdleDraws:
    """Those of one pass that cannot reach the elements, or for which an upstream dataset answers."""

    def __init__(self) -> None:
        self._steps: dict[tuple[int, bytes], bytes] = {}  # From a generator's place and mark to its next mark.
        self._first_marks: dict[int, bytes] = {}  # Of the generators that were loaded during the pass.

    def note(self, before: list[bytes], after: list[bytes]) -> None:
        for place, mark in enumerate(after):
            if place >= len(before):
                self._first_marks.setdefault(place, mark)
            elif before[place] != mark:
                self._steps[place, before[place]] = mark
        while len(self._steps) > _KEPT_STEPS:
            self._fold_oldest()

    def _fold_oldest(self) -> None:
        """Joins it with the one that follows, so that the way from the start of the pass stays known."""
        (place, start), end = next(iter(self._steps.items()))
        if (place, end) in self._steps:
            self._steps[place, start] = self._steps.pop((place, end))
        else:
            del self._steps[place, start]

    def others_since(self, earlier: list[bytes]) -> list[str]:
        """The libraries whose generators have been drawn from in any other way."""
        drawn = []
        for place, (name, now) in enumerate(zip(list(learned.generators), marks())):
            mark = earlier[place] if place < len(earlier) else self._first_marks.get(place, now)
            for _ in range(len(self._steps)):
                if mark == now or (place, mark) not in self._steps:
                    break
                mark = self._steps[place, mark]
            if mark != now:
                drawn.append(name)
        return drawn
