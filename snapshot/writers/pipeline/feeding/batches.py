"""Calls `preprocess` with a list of items, and takes what it returns apart into one element for each."""

from collections.abc import Callable, Mapping
from typing import Any

from snapshot.errors import UsageError
from snapshot.sources.files import Broken


class WrongCount(UsageError):
    """No item is to blame for it, so none is skipped."""


def is_sequence(value: Any) -> bool:
    return hasattr(value, "__iter__") and not hasattr(value, "keys") and not isinstance(value, str | bytes)


def _one_for_each(returned: Any, count: int, what: str) -> list[Any]:
    results = list(returned) if is_sequence(returned) else []
    if len(results) != count:
        raise WrongCount(
            f"With preprocess_batch, `preprocess` must return one element for each item, but for {count} items {what} "
            f"{len(results) if is_sequence(returned) else 'a ' + type(returned).__name__}."
        )
    return results


def batch_results(preprocess: Callable[..., Any], values: list[Any]) -> list[Any]:
    """A mapping of columns, as a tokenizer returns, gives a dict for each item."""
    for value in values:
        if type(value) is Broken:
            raise value.error
    count = len(values)
    try:
        returned = preprocess(values)
    except TypeError as error:
        if "list indices must be" in str(error) and isinstance(values[0], Mapping):
            error.add_note('`preprocess` got a list of rows. For a dict of lists, pass batch_as="columns".')
        raise
    if not (isinstance(returned, Mapping) and returned):
        return _one_for_each(returned, count, "it returned")
    columns = {
        name: _one_for_each(column, count, f"it returned a {type(returned).__name__} whose column {name!r} is")
        for name, column in returned.items()
    }
    return [dict(zip(columns, row)) for row in zip(*columns.values())]
