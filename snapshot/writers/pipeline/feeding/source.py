"""The user's source, running."""

import copy
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import islice
from types import CoroutineType
from typing import Any

from snapshot import libraries
from snapshot._process import warn_once
from snapshot.errors import UsageError
from snapshot.formats.values.encoder import encode
from snapshot.formats.values.limits import Refusal
from snapshot.inputs import callers
from snapshot.inputs.recording.recorder import Recorder
from snapshot.keys.key import Fingerprint
from snapshot.keys.recipe import Recipe
from snapshot.sources.records import Records
from snapshot.writers.pipeline.feeding import record_feed
from snapshot.writers.pipeline.feeding.columns import batches_of
from snapshot.writers.pipeline.feeding.feed import Feed
from snapshot.writers.pipeline.overlapping.awaiting import awaited

# A source's state may be costly to take, so that gets this share of the time, after a free start.
_STATE_SHARE, _STATE_ALLOWANCE_SECONDS = 0.03, 0.1

callers.calls_pipelines(__name__)


def _is_iterable(value: Any) -> bool:
    return any(hasattr(type(value), name) for name in ("__iter__", "__getitem__", "__aiter__"))


def iterable_of(source: Any, has_preprocess: bool) -> Iterable[Any]:
    cls = type(source)
    if not _is_iterable(source) and callable(source):
        source = source()
        source = awaited(source) if type(source) is CoroutineType else source
        cls = type(source)
        _check_result(source, has_preprocess)
    if not hasattr(cls, "__iter__") and hasattr(cls, "__aiter__"):
        return awaited(source)  # type: ignore[no-any-return]
    if not hasattr(cls, "__iter__") and hasattr(cls, "__len__"):
        return _Indexed(source)
    return source  # type: ignore[no-any-return]


def _check_result(result: Any, has_preprocess: bool) -> None:
    """Of a function that is the source. The keys of a mapping may well be meant as the items of a `preprocess`."""
    cls, whole = type(result), "To store it whole, as one element, write `yield` in place of `return`."
    if (meant := libraries.instead_of_names(result)) is not None:
        raise UsageError(f"The source returned a {cls.__name__}, which would give {meant}. {whole}")
    if isinstance(result, Mapping) and not has_preprocess:
        raise UsageError(
            f"The source returned a {cls.__name__}, which would give only its keys. "
            f"For pairs, return its .items(). {whole}"
        )
    if isinstance(result, str | bytes):
        raise UsageError(f"The source returned {cls.__name__}, which would give single characters. {whole}")
    if not _is_iterable(result):
        raise UsageError(f"The source returned {cls.__name__}, not an iterable. Is a `yield` missing?")


class _Indexed:
    """A map-style dataset need not raise `IndexError` at its end."""

    def __init__(self, source: Any) -> None:
        self._source = source

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, index: int) -> Any:
        return self._source[index]

    def __iter__(self) -> Iterator[Any]:
        for index in range(len(self._source)):
            yield self._source[index]


def items_of(recipe: Recipe) -> Iterator[Any]:
    """What its `preprocess` is called with, for a pass that stores nothing."""
    if isinstance(recipe.source, Records):
        return record_feed.items_of(recipe.source, recipe.columns)
    values = iter(iterable_of(recipe.source, recipe.preprocess is not None))
    return values if recipe.columns is None else batches_of(values, recipe.columns)


class Source:
    """A running source, and its state where it offers one."""

    def __init__(self, recipe: Recipe, fingerprint: Fingerprint, recorder: Recorder) -> None:
        self._recipe, self._fingerprint, self._recorder, self._step = recipe, fingerprint, recorder, recorder.step
        source = items_of(recipe) if isinstance(recipe.source, Records) else recipe.source_to_run(fingerprint)
        self._iterable = self._step(iterable_of, source, recipe.preprocess is not None)
        self._stateful: Any = self._iterable if _is_stateful(self._iterable) else None
        # A stateful iterable may read its state as iteration starts, so that waits until it has been restored.
        self._iterator: Iterator[Any] | None = None if self._stateful is not None else self._step(iter, self._iterable)
        if self._stateful is None and _is_stateful(self._iterator):
            self._stateful = self._iterator
        self._started, self._spent = time.perf_counter(), 0.0

    @property
    def is_stateful(self) -> bool:
        return self._stateful is not None

    @property
    def length(self) -> int | None:
        """In items."""
        try:
            rows = len(self._iterable) if hasattr(self._iterable, "__getitem__") else None  # type: ignore[arg-type]
        except TypeError:
            return None
        return rows and -(-rows // (self._recipe.columns or 1))

    def start(self, state: tuple[Any] | None = None, position: int = 0) -> Iterator[Any]:
        """With a `state`, from the item at that `position` on."""
        if state is not None and self._stateful is not None:
            self._step(self._stateful.load_state_dict, state[0])
        if self._iterator is None:
            self._iterator = self._step(iter, self._iterable)
        columns, limit = self._recipe.columns, self._recipe.limit
        items = self._iterator if columns is None else batches_of(self._iterator, columns, position * columns)
        return items if limit is None else islice(items, limit)

    def feed(self, items: Iterator[Any], position: int) -> Feed:
        """Of the `items` that `start` has given."""
        recipe = self._recipe
        if isinstance(recipe.source, Records) and recipe.limit is None:
            return record_feed.RecordFeed(recipe.source, recipe.columns, self._recorder, self._fingerprint)
        return Feed(items, position, self._recorder, self._fingerprint)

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

    @contextmanager
    def put_back_afterwards(self) -> Iterator[None]:
        """For a look at its items that is no pass."""
        with closing(self), state_restored(self._stateful):
            yield

    def close(self) -> None:
        if hasattr(self._iterator, "gi_frame"):
            self._iterator.close()  # type: ignore[union-attr]


@contextmanager
def state_restored(source: Any) -> Iterator[None]:
    if not _is_stateful(source):
        yield
        return
    state = copy.deepcopy(source.state_dict())
    try:
        yield
    finally:
        source.load_state_dict(state)


def _is_stateful(source: Any) -> bool:
    return hasattr(source, "state_dict") and hasattr(source, "load_state_dict") and not libraries.loses_state(source)
