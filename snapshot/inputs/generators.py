"""Marks of the global random generators: a few bytes that change whenever one is drawn from.

They are compared around every element, and asking a generator for its state would cost more than a small element does.
So a mark is read from the generator's memory, where its counter lies. That place is found, and tried, on a private
generator of the same class. If it cannot be, the mark is the whole state.
"""

import ctypes
import operator
import pickle
import random
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from snapshot._process import learned
from snapshot.keys import imports, randomness
from snapshot.keys.origins import packages

_WORDS = 624  # Of a Mersenne Twister. After so many draws its counter is the same again, and its words are new.


class _Layout(NamedTuple):
    make: Callable[[], Any]
    address: Callable[[Any], int]  # Of memory that has at least `_WORDS` words of state, and the counter.
    draw: Callable[[Any, int], object]  # So many words.
    before: int  # Bytes of the mark that lie before the counter,
    size: int  # and all of them.


class _Global(NamedTuple):
    generator: Any
    mark: Callable[[], bytes]


def _bytes_at(address: int, size: int) -> Callable[[], bytes]:
    return memoryview((ctypes.c_char * size).from_address(address)).tobytes


def _offset_of_mark(layout: _Layout) -> int | None:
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


def _watched(generator: Any, layout: _Layout | None) -> _Global:
    if layout is None or sys.implementation.name != "cpython" or (offset := _offset_of_mark(layout)) is None:
        return _Global(generator, lambda: pickle.dumps(randomness.state_of(generator)))
    return _Global(generator, _bytes_at(layout.address(generator) + offset, layout.size))


def _of_python(generator: Any) -> _Layout:
    return _Layout(
        make=lambda: random.Random(0),
        address=lambda each: id(each) + object.__basicsize__,
        draw=lambda each, count: each.getrandbits(32 * count),
        before=0,
        size=16,
    )


def _of_numpy(generator: Any) -> _Layout | None:
    if type(generator).__name__ != "MT19937":
        return None
    return _Layout(
        make=lambda: type(generator)(0),
        address=lambda each: each.ctypes.state_address,
        draw=lambda each, count: each.random_raw(count),
        before=8,
        size=12,
    )


def _of_torch(generator: Any) -> _Layout | None:
    torch = sys.modules["torch"]
    if not hasattr(generator, "_cdata"):
        return None
    return _Layout(
        make=lambda: torch.Generator(),
        address=lambda each: each._cdata,
        draw=lambda each, count: torch.empty(count, dtype=torch.int32, device="cpu").random_(2, generator=each),
        before=0,
        size=32,
    )


def _loaded() -> list[tuple[str, Any, Callable[[Any], _Layout | None]]]:
    legacy = packages.members_of("numpy.random.mtrand").get("_rand")
    torch = {} if imports.is_being_imported("torch") else packages.members_of("torch")
    return [
        ("random", vars(random)["_inst"], _of_python),
        ("numpy.random", getattr(legacy, "_bit_generator", None), _of_numpy),
        ("torch", torch.get("default_generator"), _of_torch),
    ]


_readers: list[Callable[[], bytes]] = []


def refresh() -> None:
    """Takes in the generators that have been loaded, or replaced, since. New ones come last among the marks."""
    for name, generator, layout in _loaded():
        known = learned.generators.get(name)
        if generator is not None and (known is None or known.generator is not generator):
            learned.generators[name] = _watched(generator, layout(generator))
            _readers[:] = [each.mark for each in learned.generators.values()]


def marks() -> list[bytes]:
    return list(map(operator.call, _readers))


def renewed(earlier: list[bytes], name: str) -> list[bytes]:
    """The same marks, with the present one of that library's generator."""
    return [now if each == name else old for each, old, now in zip(learned.generators, earlier, marks())]


def torch_state() -> bytes:
    return bytes(sys.modules["torch"].default_generator.get_state().numpy())


def torch_state_after_a_seed() -> bytes:
    """What it will be once a `DataLoader` has drawn the seed for its workers."""
    torch = sys.modules["torch"]
    copy = torch.Generator().set_state(torch.default_generator.get_state())
    torch.empty((), dtype=torch.int64, device="cpu").random_(generator=copy)
    return bytes(copy.get_state().numpy())


class IdleDraws:
    """Those of one pass that cannot reach the elements."""

    def __init__(self) -> None:
        self._steps: dict[tuple[int, bytes], bytes] = {}  # From a generator's place and mark to its next mark.
        self._first_marks: dict[int, bytes] = {}  # Of the generators that were loaded during the pass.

    def note(self, before: list[bytes], after: list[bytes]) -> None:
        for place, mark in enumerate(after):
            if place >= len(before):
                self._first_marks.setdefault(place, mark)
            elif before[place] != mark:
                self._steps[place, before[place]] = mark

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
