"""The files that each `functools` cache was seen to read, and that it may go on serving to any pipeline."""

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from threading import get_ident
from types import FrameType
from typing import Any

from snapshot._process import learned
from snapshot.formats.inputs import FILE, PATHLESS, Input, InputId
from snapshot.inputs.files import sight
from snapshot.inputs.files.results import Results
from snapshot.inputs.observers.makers import Makers, maker_id
from snapshot.keys import memos
from snapshot.keys.walk.ignoring import Ignored
from snapshot.keys.walk.reach import Reach


@dataclass
class Cache:
    function: Any
    before: Any  # Its counts as the pass began.
    last: Any  # And as the last step ended.
    reads: dict[InputId, Input]
    takes_nothing: bool
    unseen: dict[Any, Any]  # Results that were made outside any pass, by their arguments.
    unseen_keys: set[int]
    lapses: int  # Those of its sight that `unseen` allows for.
    misses_at_start: int  # When the recorder last started.
    unshared: dict[InputId, Input] = field(default_factory=dict)  # Read in this pass, and so far one item's own.
    noted_misses: int = -1  # When its results were last noted.
    has_unnamed: bool = False  # Whether it has read a file that no item names.

    def doubt_all(self) -> None:
        """Which results were made out of sight cannot be told, so then all were."""
        entries = memos.entries(self.function)
        new = {key: result for key, result in entries.items() if hash(key) not in self.unseen_keys}
        self.unseen |= new
        self.unseen_keys.update(map(hash, new))


def _is_as_made(result: Any, key: int, seen: dict[int, bytes | None]) -> bool:
    """Whether a pass has made it, and the script has not changed it since."""
    return key in seen and (seen[key] is None or seen[key] == memos.of_result(result))


class Caches:
    """Those that one pipeline reaches, during one pass from the working folder `cwd`."""

    def __init__(self, cwd: str, ignored: Ignored, sees_makers: Callable[[], bool]) -> None:
        self._cwd, self._ignored, self._sees_makers = cwd, ignored, sees_makers
        self.functions: list[Any] = []  # The caches, and the getters of the properties.
        self.makers: dict[int, bool] = {}  # Theirs, with whether `preprocess` reaches each.
        self._code = Makers()
        self.results = Results()
        self.by_code: dict[int, list[Cache]] = {}  # By maker.
        self._all: list[Cache] = []
        self.common: set[InputId] = set()  # Read for a result that every item gets, whichever of them names the file.
        self._answered: dict[int, Cache] = {}
        self._underway: list[sight.Underway] = []

    def include(self, reaches: list[Reach], are_new: bool) -> None:
        """If they `are_new`, an import has just made them, and all that they hold was made in sight."""
        self._include([function for reach in reaches for function in reach.caches], are_new)
        self.results.watch_properties(reaches)
        self.functions = [*(cache.function for cache in self._all), *self.results.functions()]
        self._code.add(self.functions)
        for_items = {maker_id(function) for function in reaches[1].caches}
        self.makers = {maker: maker in for_items for maker in self.by_code} | self.results.getters

    def _include(self, functions: list[Any], are_new: bool) -> None:
        known = {cache.function for cache in self._all}
        for function in dict.fromkeys(function for function in functions if function not in known):
            info, reads = function.cache_info(), learned.cache_reads.setdefault(function, {}).setdefault(self._cwd, {})
            maker, seen = learned.cache_entries.get(function, (None, {}))
            if not info.currsize:
                reads.clear()
            if not info.currsize or (seen and memos.maker_of(function, self._ignored) != maker):
                seen = {}  # What it holds was made with other values than the key now has.
            lapses = sight.lapses_of(function)
            entries = {} if are_new else memos.entries(function)
            unseen = {key: result for key, result in entries.items() if not _is_as_made(result, hash(key), seen)}
            code = getattr(inspect.unwrap(function), "__code__", None)
            takes_nothing = code is not None and not any(inspect.getargs(code))
            cache = Cache(
                function=function,
                before=info,
                last=info,
                reads=reads,
                takes_nothing=takes_nothing,
                unseen=unseen,
                unseen_keys=set(map(hash, unseen)),
                lapses=lapses,
                misses_at_start=info.misses,
            )
            self._all.append(cache)
            self.by_code.setdefault(maker_id(function), []).append(cache)

    def has(self, function: Any) -> bool:
        return any(cache.function is function for cache in self._all)

    def catch_up(self) -> None:
        """While the recorder is stopped."""
        for cache in self._all:
            cache.misses_at_start = cache.function.cache_info().misses
            if (lapses := sight.lapses_of(cache.function)) != cache.lapses:
                cache.doubt_all()
                cache.lapses = lapses

    def look_around(self) -> None:
        """Once the recorder has started."""
        if self.makers:
            self._underway += sight.underway(self._code)

    def _end_underway(self) -> Iterator[tuple[str, Iterable[Any]]]:
        for result in [result for result in self._underway if result.is_over()]:
            for cache in self._of([result.maker]):
                cache.doubt_all()
            yield from self.results.made_by(result.maker)
            self._underway = [other for other in self._underway if other is not result]

    def look_away(self) -> None:
        """Before the recorder stops."""
        has_missed = any(cache.function.cache_info().misses != cache.misses_at_start for cache in self._all)
        others = [frame for ident, frame in sys._current_frames().items() if ident != get_ident()] if has_missed else []
        making = [cache.function for frame in others for cache in self.running(frame)]
        for cache in self._all:
            sight.look_away(cache.function, is_making_a_result=cache.function in making)

    def begin_with(self, first: "Caches") -> None:
        """For a worker thread that starts after the `first`: what that one has added since was made in sight."""
        for cache, earlier in zip(self._all, first._all):
            cache.unseen_keys &= earlier.unseen_keys
            cache.unseen = {key: result for key, result in cache.unseen.items() if hash(key) in cache.unseen_keys}

    def running(self, frame: FrameType | None) -> list[Cache]:
        """Those that are making a result. Another dataset's pass may lie between them and `frame`."""
        return self._of(self._makers_in(frame))

    def _of(self, makers: list[int]) -> list[Cache]:
        return [cache for maker in makers for cache in self.by_code.get(maker, ())]

    def _makers_in(self, frame: FrameType | None) -> list[int]:
        found = []
        while frame is not None and self.makers:
            if maker := self._code.running_in(frame):
                found.append(maker)
            frame = frame.f_back
        return found

    def makers_at(self, frame: FrameType | None, seen: list[int]) -> list[int]:
        """Those that a deed was done for: the ones that were `seen` to start, and any in its frames."""
        makers = [maker for maker in seen if maker in self.makers] + self._makers_in(frame)
        if frame is None and self.makers and not self._sees_makers():
            makers += self.results.may_run() + [maker_id(cache.function) for cache in self._missed()]
        elif frame is None and 0 in self.by_code:  # A function in C has no start that could be seen.
            makers += [0 for cache in self._missed() if not maker_id(cache.function)]
        return makers

    def _missed(self) -> list[Cache]:
        """Since the last step."""
        return [cache for cache in self._all if cache.function.cache_info().misses != cache.last.misses]

    def serves_items(self, makers: list[int]) -> bool:
        return any(self.makers.get(maker) for maker in makers)

    def is_for_every_item(self, item: Input, makers: list[int]) -> bool:
        """For what no item has read. A cache's files are shared only once it answers, which a property does unseen."""
        if item.kind in PATHLESS:
            return self.serves_items(makers)
        return any(self.results.getters.get(maker) for maker in makers)

    def note(self, item: Input, frame: FrameType | None) -> None:
        self.note_for(item, self.makers_at(frame, []), is_of_c=frame is None)

    def note_for(self, item: Input, makers: list[int], is_of_c: bool) -> None:
        """What C read may also have been for any other cache that has made a result in this step."""
        for cache in self._missed() if is_of_c else ():
            self._note_in(cache, item, is_certain=False)
        for cache in self._of(makers):
            self._note_in(cache, item, is_certain=True)

    def _note_in(self, cache: Cache, item: Input, is_certain: bool) -> None:
        cache.reads[item.identity] = item
        if is_certain and item.kind not in PATHLESS:  # For any other file, `shared_files` has to tell.
            cache.unshared[item.identity] = item
            if cache.takes_nothing:
                self.common.add(item.identity)

    def end_step(self) -> Iterator[tuple[str, Iterable[Any]]]:
        """The label and the unseen results of each cache that may have given one out for the first time."""
        if self._underway:
            yield from self._end_underway()
        for cache in self._all:
            last, cache.last = cache.last, cache.function.cache_info()
            if cache.last != last and cache.noted_misses != cache.last.misses <= memos.GETTER_ENTRIES:
                cache.noted_misses = cache.last.misses
                self.results.note(memos.results_of_getter(cache.function))
            if cache.last.hits != last.hits:
                if cache.unshared:
                    self._answered[id(cache)] = cache
                if cache.unseen:
                    unseen, cache.unseen = cache.unseen, {}
                    yield memos.label_of(cache.function), unseen.items()

    def take_answered(self) -> list[Cache]:
        """Those that have read files, and have answered from memory since the last call."""
        answered, self._answered = self._answered, {}
        return list(answered.values())

    def remember(self) -> None:
        """At the end of a pass: the results that it added were made in sight."""
        self.catch_up()
        for cache in self._of([result.maker for result in self._underway]):
            cache.doubt_all()
        self.results.forgive_own_changes()
        for cache in self._all:
            entries = {hash(key): result for key, result in memos.entries(cache.function).items()}
            is_getter = len(entries) <= memos.GETTER_ENTRIES
            made = entries.keys() - cache.unseen_keys
            seen = {key: memos.of_result(entries[key]) if is_getter else None for key in made}
            maker = memos.maker_of(cache.function, self._ignored) if seen else None
            learned.cache_entries[cache.function] = maker, seen

    def all_reads(self) -> list[dict[InputId, Input]]:
        return [cache.reads for cache in self._all]

    def forget(self, item: Input, made: Input | None) -> None:
        """The pipeline has changed that path. Those that missed a file there depend on the one that was `made`."""
        for cache in self._all:
            had_looked = cache.reads.pop(item.identity, None) or (FILE, item.path, item.home) in cache.reads
            if made is not None and had_looked:
                self._note_in(cache, made, is_certain=True)

    def served(self, functions: list[Any]) -> Iterator[dict[InputId, Input]]:
        """The reads of those `functions` that have answered from memory. Which result they gave cannot be seen."""
        for cache in self._all:
            if cache.function in functions and cache.function.cache_info().hits > cache.before.hits:
                yield cache.reads
