"""The files that each `functools` cache was seen to read, and that it may go on serving to any pipeline."""

import inspect
from collections.abc import Iterable, Iterator
from itertools import chain
from types import FrameType
from typing import Any, NamedTuple

from snapshot._process import learned
from snapshot.formats.inputs import Input, InputId
from snapshot.inputs import callers


class _Cache(NamedTuple):
    function: Any
    before: Any  # Its counts as the pass began.
    reads: dict[InputId, Input]
    takes_nothing: bool


class Caches:
    """Those that one pipeline reaches, during one pass from the working folder `cwd`."""

    def __init__(self, functions: Iterable[Any], cwd: str) -> None:
        self.by_code: dict[Any, list[_Cache]] = {}
        for function in functions:
            if (code := getattr(inspect.unwrap(function), "__code__", None)) is not None:
                info, reads = function.cache_info(), learned.cache_reads.setdefault(function, {}).setdefault(cwd, {})
                if not info.currsize:
                    reads.clear()
                takes_nothing = not any(inspect.getargs(code))
                self.by_code.setdefault(code, []).append(_Cache(function, info, reads, takes_nothing))
        self.common: set[InputId] = set()  # Read for a result that every item gets, whichever of them names the file.

    def note(self, item: Input, start: FrameType) -> None:
        for frame in callers.frames(start):
            for cache in self.by_code.get(frame.f_code, ()):
                cache.reads[item.identity] = item
                if cache.takes_nothing:
                    self.common.add(item.identity)

    def all_reads(self) -> list[dict[InputId, Input]]:
        return [cache.reads for caches in self.by_code.values() for cache in caches]

    def forget(self, identity: InputId) -> None:
        for reads in self.all_reads():
            reads.pop(identity, None)

    def served(self, functions: list[Any]) -> Iterator[tuple[dict[InputId, Input], bool]]:
        """The reads of those `functions` that have answered every call of this pass from memory.

        Each comes with whether they were all made for one result, which must then be the one that was served.
        """
        for cache in chain.from_iterable(self.by_code.values()):
            now, before = cache.function.cache_info(), cache.before
            if cache.function in functions and now.hits > before.hits and now.misses == before.misses:
                yield cache.reads, now.misses == 1
