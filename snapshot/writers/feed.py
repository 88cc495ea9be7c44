"""The source's items, each with the digest by which its result is found."""

import marshal
import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from xxhash import xxh3_128_digest

from snapshot.errors import UsageError
from snapshot.fingerprint.activity import paused
from snapshot.fingerprint.key import warn_once
from snapshot.fingerprint.tracker import Tracker
from snapshot.fingerprint.values import PRIMITIVES
from snapshot.formats.values.encoder import encode
from snapshot.formats.values.limits import Refusal
from snapshot.writers.items import UNKNOWN, Item, ItemHasher, detached
from snapshot.writers.watch import Watch

_STATE_SHARE, _STATE_ALLOWANCE_SECONDS = 0.03, 0.1
_SETTLED: tuple[type, ...] = (type(iter([])), type(iter(())))  # Their items all exist before the first is taken.


def iterable_of(source: Any) -> Iterable[Any]:
    cls = type(source)
    if not hasattr(cls, "__iter__") and not hasattr(cls, "__getitem__") and callable(source):
        source = source()
        cls = type(source)
        if not hasattr(cls, "__iter__") and not hasattr(cls, "__getitem__"):
            raise UsageError(f"The source returned {cls.__name__}, not an iterable. Is a `yield` missing?")
    if not hasattr(cls, "__iter__") and hasattr(cls, "__len__"):
        return _Indexed(source)
    return source  # type: ignore[no-any-return]


class _Indexed:
    """A map-style dataset need not raise `IndexError` at its end."""

    def __init__(self, source: Any) -> None:
        self._source = source

    def __len__(self) -> int:
        return len(self._source)

    def __iter__(self) -> Iterator[Any]:
        for index in range(len(self._source)):
            yield self._source[index]


class Source:
    """A running source, and its state where it offers one."""

    def __init__(self, source: Any, tracker: Tracker) -> None:
        self._tracker = tracker
        tracker.active = True
        try:
            self._iterable = iterable_of(source)
            self._stateful: Any = self._iterable if _is_stateful(self._iterable) else None
            # A stateful iterable may read its state as iteration starts, so that waits until it has been restored.
            self._iterator = None if self._stateful is not None else iter(self._iterable)
        finally:
            tracker.active = False
        if self._stateful is None and _is_stateful(self._iterator):
            self._stateful = self._iterator
        self._started, self._spent = time.perf_counter(), 0.0

    @property
    def is_stateful(self) -> bool:
        return self._stateful is not None

    @property
    def length(self) -> int | None:
        try:
            return len(self._iterable) if hasattr(self._iterable, "__getitem__") else None  # type: ignore[arg-type]
        except TypeError:
            return None

    def start(self, state: tuple[Any] | None = None) -> Iterator[Any]:
        self._tracker.active = True
        try:
            if state is not None and self._stateful is not None:
                self._stateful.load_state_dict(state[0])
            if self._iterator is None:
                self._iterator = iter(self._iterable)
        finally:
            self._tracker.active = False
        return self._iterator

    def state(self, force: bool = False) -> bytes:
        """Empty if there is none, or if taking states has lately cost more than its share of the time."""
        now = time.perf_counter()
        allowed = _STATE_ALLOWANCE_SECONDS + _STATE_SHARE * (now - self._started)
        if self._stateful is None or (self._spent > allowed and not force):
            return b""
        try:
            return encode(self._stateful.state_dict())
        except Refusal as refusal:
            self._stateful = None
            warn_once("state", f"{refusal.error('the state of the source', False)} An interrupted pass starts over.")
            return b""
        finally:
            self._spent += time.perf_counter() - now

    def close(self) -> None:
        if hasattr(self._iterator, "gi_frame"):
            self._iterator.close()  # type: ignore[union-attr]


def _is_stateful(source: Any) -> bool:
    if not (hasattr(source, "state_dict") and hasattr(source, "load_state_dict")):
        return False
    stage = getattr(source, "_ex_iterable", None)
    while stage is not None:  # A Hugging Face stream forgets the rows in its shuffle buffer.
        if "BufferShuffled" in type(stage).__name__:
            return False
        stage = getattr(stage, "ex_iterable", None)
    return True


class Feed:
    """Items in order, with room to put some back."""

    def __init__(self, iterator: Iterator[Any], position: int, watch: Watch, ignore: Iterable[Any]) -> None:
        self._iterator, self._tracker, self._made = iterator, watch.tracker, watch.made
        self.hasher = ItemHasher(ignore)
        self._ignored = {id(value) for value in ignore}
        self._is_settled = type(iterator) in _SETTLED
        self._failure: Exception | None = None
        self.position = position  # Of the next item that the source will give.
        self.returned: deque[Item] = deque()

    def next(self) -> Item | None:
        """None at the end. If the source failed, `check` raises that once the items before it are dealt with."""
        if self.returned:
            return self.returned.popleft()
        self._tracker.active = True
        try:
            value = next(self._iterator)
        except Exception as error:
            self._iterator = iter(())
            self._failure = self._failure if isinstance(error, StopIteration) else error
            return None
        finally:
            self._tracker.active = False
            if self._tracker.tested:
                self._tracker.end_step()
        self.position += 1
        names: tuple[str, ...]
        if type(value) in PRIMITIVES:
            digest, names = xxh3_128_digest(marshal.dumps(value, 2)), (value,) if type(value) is str else ()
        else:
            digest, names = self.hasher.item(value)
        if self._made.by_source and digest != UNKNOWN:
            with paused():
                contents, is_fresh = self._made.contents(names)
            if contents:
                return Item(self.position - 1, value, xxh3_128_digest(digest + contents), names, is_fresh)
        return Item(self.position - 1, value, digest, names)

    def kept(self, item: Item) -> Item:
        """An item that is held while the source goes on must pass through this first."""
        if self._is_settled or type(item.value) in PRIMITIVES or item.position + 1 < self.position:
            return item
        return Item(item.position, detached(item.value, self._ignored, {}), *item[2:])

    def put_back(self, items: list[Item]) -> None:
        self.returned.extendleft(reversed(items))

    def check(self) -> None:
        if self._failure is not None:
            raise self._failure
