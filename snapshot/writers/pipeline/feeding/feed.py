"""The source's items, each with the digest by which its result is found."""

from collections import deque
from collections.abc import Iterator
from typing import Any

from xxhash import xxh3_128_digest

from snapshot._copies import Keeper, as_given
from snapshot.inputs.activity import paused
from snapshot.inputs.recording.recorder import Recorder
from snapshot.keys.key import Fingerprint
from snapshot.keys.walk.digests import PRIMITIVES
from snapshot.writers.pipeline.feeding.columns import Batch
from snapshot.writers.pipeline.feeding.items import UNKNOWN, Item, ItemHasher
from snapshot.writers.pipeline.feeding.written_files import WrittenFiles

_FIXED_ITERATORS: tuple[type, ...] = (
    type(iter([])),
    type(iter(())),
)  # Their items all exist before the first is taken.
_new_tuple = tuple.__new__  # A named tuple's own constructor is a call of Python code.


class Feed:
    """Items in order, with room to put some back."""

    END: Any = object()

    def __init__(self, iterator: Iterator[Any], position: int, recorder: Recorder, fingerprint: Fingerprint) -> None:
        self._iterator, self._outputs = recorder.steps(iterator), recorder.outputs
        self.hasher = ItemHasher(fingerprint, recorder.note_item_code)
        ignored = {id(value) for value in fingerprint.ignored.entries}
        self._keeper = Keeper(ignored, shared=ignored | fingerprint.preprocess.reach.objects.keys())
        self._last_kept = Item(-1, None, UNKNOWN, ())
        self.written = WrittenFiles()
        self._is_fixed = type(iterator) in _FIXED_ITERATORS
        self._failure: Exception | None = None
        self.position = position  # Of the next item that the source will give.
        self.returned: deque[Item] = deque()
        self.first_rows: dict[int, int] = {}  # By position: the number of the first row of each batch of columns.

    def _next_value(self) -> Any:
        try:
            return next(self._iterator)
        except Exception as error:
            self._iterator = iter(())
            self._failure = self._failure if isinstance(error, StopIteration) else error
            return self.END

    def next(self) -> Item | None:
        """None at the end. If the source failed, `check` raises that once the items before it are dealt with."""
        if self.returned:
            return self.returned.popleft()
        value = self.written.around(self._next_value) if self.written.are_on_trial else self._next_value()
        if value is self.END:
            return None
        if type(value) is Batch:
            self.first_rows[self.position] = value.first
        self.position += 1
        digest, names = self.hasher.item(value.rows if type(value) is Batch else value)
        if self._outputs.by_source and digest != UNKNOWN:
            with paused():
                contents, fresh = self._outputs.contents(names)
            if fresh:
                self.written.add(fresh)
            if contents:
                return Item(self.position - 1, value, xxh3_128_digest(digest + contents), names, bool(fresh))
        return _new_tuple(Item, (self.position - 1, value, digest, names, False, False, ()))

    def kept(self, item: Item) -> Item:
        """An item that is held while the source goes on must pass through this first."""
        if self._is_fixed or type(item.value) in PRIMITIVES or item.position + 1 < self.position:
            return item
        if item.position == self._last_kept.position:
            return self._last_kept
        if type(item.value) is Batch:
            rows, spares = self._keeper.keep(item.value.rows)
            value = Batch(item.value.first, item.value.count, as_given(rows, spares, source_goes_on=True))
            self._last_kept = item._replace(value=value)
        else:
            value, spares = self._keeper.keep(item.value)
            self._last_kept = Item(item.position, value, item.digest, item.names, item.is_fleeting, False, spares)
        return self._last_kept

    def put_back(self, items: list[Item]) -> None:
        self.returned.extendleft(reversed(items))

    def check(self) -> None:
        if self._failure is not None:
            raise self._failure
