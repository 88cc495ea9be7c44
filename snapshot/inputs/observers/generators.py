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
from functools import partial, reduce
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


def _offset_of_counter(layout: StateInMemory) -> int | None:
    private = layout.make()
    layout.draw(private, 2)  # One of the first two makes all the words anew.
    state = _bytes_at(layout.address(private), 4 * (_WORDS + 1))
    first = state()
    layout.draw(private, 1)
    counter = next((at - at % 4 for at, (old, new) in enumerate(zip(first, state())) if old != new), None)
    if counter is None or not 0 <= counter + layout.start <= len(first) - layout.size:
        return None
    return counter


def _offsets_of_flags(layout: StateInMemory, counter: int) -> list[int]:
    """In the spare's memory: of the bytes that are 1 after an odd number of normal draws, and else 0."""
    offsets: set[int] = set()
    for draw_normal in layout.normals:
        private, readings = layout.make(), []
        addresses = layout.spare_memory(private, layout.address(private) + counter)
        for _ in range(4):
            draw_normal(private)
            readings.append(ctypes.string_at(addresses.start, len(addresses)))
        offsets.update(at for at, values in enumerate(zip(*readings)) if values == (1, 0, 1, 0))
    return sorted(offsets)


def _joined(first: Callable[[], bytes], second: Callable[[], bytes]) -> Callable[[], bytes]:
    return lambda: first() + second()


def _mark_in_memory(generator: Any, layout: StateInMemory, counter: int, flags: list[int]) -> Callable[[], bytes]:
    address = layout.address(generator) + counter
    position = _bytes_at(address + layout.start, layout.size)
    if name := layout.spare_attribute:
        return lambda: position() if getattr(generator, name) is None else position() + b"+"
    spares = layout.spare_memory(generator, address)
    return reduce(_joined, (_bytes_at(spares[offset], 1) for offset in flags), position)


def _notices_every_draw(layout: StateInMemory, counter: int, flags: list[int]) -> bool:
    private = layout.make()
    mark = _mark_in_memory(private, layout, counter, flags)
    marks = [mark()]
    for count in (1, _WORDS, _WORDS):
        layout.draw(private, count)
        marks.append(mark())
    for draw_normal in layout.normals:
        for _ in range(2):
            draw_normal(private)
            marks.append(mark())
    return len(set(marks)) == len(marks)


def _whole_state(library: Randomness, module: Any, generator: Any) -> bytes:
    state = library.state_of(module, generator)
    return b"" if isinstance(state, list) and not state else pickle.dumps(state)


def _reader(library: Randomness, module: Any, in_memory: tuple[Any, StateInMemory] | None) -> Callable[[], bytes]:
    shared = library.shared(module)
    if in_memory is not None and sys.implementation.name == "cpython":
        _, layout = in_memory
        if (counter := _offset_of_counter(layout)) is not None:
            flags = _offsets_of_flags(layout, counter)
            if _notices_every_draw(layout, counter, flags):
                return _mark_in_memory(shared, layout, counter, flags)
    return partial(_whole_state, library, module, shared)


_KEPT_STEPS = 4096
_readers: list[Callable[[], bytes]] = []


def refresh() -> None:
    """Takes in the generators that have been loaded, or replaced, since. New ones come last among the marks."""
    for library, module in libraries.loaded_randomness():
        in_memory = library.in_memory(module, shared := library.shared(module))
        core, known = shared if in_memory is None else in_memory[0], learned.generators.get(library.name)
        if known is None or known.generator is not core:
            learned.generators[library.name] = _Global(core, _reader(library, module, in_memory))
            _readers[:] = [each.mark for each in list(learned.generators.values())]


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
    return [now if each == name else old for each, old, now in zip(list(learned.generators), earlier, marks())]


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
