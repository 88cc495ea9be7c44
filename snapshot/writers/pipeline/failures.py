"""What is said, and kept, when `preprocess` raises."""

from collections.abc import Callable, Sequence

from snapshot.formats.manifest import Failure
from snapshot.formats.values.limits import Refusal
from snapshot.readers.summary import brief
from snapshot.writers.pipeline.feeding.items import Item

_PATIENCE = 100  # If so many first items all fail, the fault is hardly theirs.
_LONGEST_TEXT, _LISTED_OF_A_BATCH = 1000, 32


def describe(item: Item) -> str:
    return f"source item {item.position} ({brief(item.shown)})"


def name_items(error: BaseException, items: Sequence[Item]) -> None:
    if len(items) == 1:
        error.add_note(f"Raised by {describe(items[0])}.")
        return
    listed = ", ".join(brief(item.shown) for item in items[:_LISTED_OF_A_BATCH])
    if len(items) > _LISTED_OF_A_BATCH:
        listed += ", ..."
    error.add_note(
        f"Raised by the batch that starts at {describe(items[0])} and ends at {describe(items[-1])}: "
        f'{listed}. on_error="skip" finds the bad item.'
    )


def refusal_of(refusal: Refusal, item: Item, element: str) -> Exception:
    """The error for a value that cannot be stored."""
    error = refusal.error(element)
    error.add_note(f"It was made from {describe(item)}.")
    return error


def failure_of(item: Item, error: Exception) -> Failure:
    """A path is kept whole, so that the user can mend its file."""
    value = item.shown
    text = str(value) if isinstance(value, str) or hasattr(value, "__fspath__") else repr(value)
    return Failure(item.position, text[:_LONGEST_TEXT], f"{type(error).__name__}: {error}"[:_LONGEST_TEXT])


class FirstItems:
    """Stops a pass that skips everything."""

    def __init__(self) -> None:
        self._failed: set[int] = set()

    @property
    def have_all_failed(self) -> bool:
        return len(self._failed) == _PATIENCE

    def note_failure(self, position: int, get_error: Callable[[], BaseException]) -> None:
        if position < _PATIENCE:
            self._failed.add(position)
            if self.have_all_failed:
                error = get_error()
                error.add_note(f'The first {_PATIENCE} items have all failed, so on_error="skip" gave up.')
                raise error
