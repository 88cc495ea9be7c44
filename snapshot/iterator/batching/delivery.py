"""Turns a step's stored rows into what the loop gets: transformed elements, or batches of them."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np

from snapshot._copies import detached
from snapshot.errors import UsageError, warn
from snapshot.formats.blocks.columns import Columns
from snapshot.formats.values import records
from snapshot.formats.values.classes import Resolver
from snapshot.formats.wire import Array
from snapshot.iterator.batching.batches import Batcher
from snapshot.iterator.batching.collation import Padding
from snapshot.iterator.options import Options
from snapshot.readers.rows import Rows, elements_of, resolved
from snapshot.views.jobs.lengths import length_of
from snapshot.views.orders.permutations import derive


class Skipped:
    """Takes the place of an element that `on_error="skip"` left out, or of a batch of only such."""


class Failed:
    """Takes the place of an element or a batch for which the user's code raised. The loop may go on after it."""

    def __init__(self, error: Exception) -> None:
        self.error = error
        if isinstance(error, StopIteration):  # It would pass for the end of the epoch.
            self.error = RuntimeError("A transform raised StopIteration.")
            self.error.__cause__ = error


class Delivery:
    def __init__(self, options: Options, resolver: Resolver, has_functions: bool) -> None:
        """`has_functions` says that the view runs the user's code on each read."""
        self._options, self.resolver = options, resolver
        self._skips = options.on_error == "skip"
        self._checks_lengths = options.max_tokens is not None
        self._runs_code = has_functions or options.transform is not None
        self._padding = Padding(options.pad, options.pad_to or 1)
        self._batcher = Batcher(resolver, self._padding)
        self._is_pad_checked = not isinstance(options.pad, Mapping)

    def elements(self, rows: Rows, epoch: int) -> Iterator[Any]:
        elements = chain.from_iterable([elements_of(part, self.resolver) for part in rows.parts])
        if not (self._runs_code or self._checks_lengths):
            return elements
        return self._transformed(elements, rows.numbers.tolist(), epoch)

    def _transformed(self, elements: Iterable[Any], numbers: list[int], epoch: int) -> Iterator[Any]:
        options = self._options
        transform = options.transform
        key = derive(options.seed, 0 if options.is_by_parts else epoch, 3)  # A stream's places run on through epochs.
        for element, number in zip(elements, numbers):
            try:
                element = resolved(element)
                if self._checks_lengths:
                    self._check_length(element, number, len(numbers))
                if transform is not None:
                    element = transform(element, np.random.Generator(np.random.PCG64([key, number])))
            except Exception as error:
                element = Failed(error)
            if type(element) is Failed and self._skips and not isinstance(element.error, UsageError):
                problem = f"Element {number} is left out of epoch {epoch}: its transform raised {element.error!r}."
                warn(problem)
                element = Skipped
            yield element

    def _check_length(self, element: Any, number: int, rows: int) -> None:
        options = self._options
        length = self._padding.rounded(length_of(element, options.bucket_by))
        if rows * length > (options.max_tokens or 0):
            self._checks_lengths = False
            warn(
                f"A batch of {rows} passes max_tokens={options.max_tokens}, because with_transform has made element "
                f"{number} longer ({length}) than when it was measured. Crop at random in transform= instead."
            )

    def batches(self, rows: Rows, epoch: int) -> Iterator[Any]:
        size, (part, *others) = min(self._options.step_size or 1, len(rows.numbers)), rows.parts
        if self._runs_code or self._options.collate is not None or others or not isinstance(part, Columns):
            return (self._batch(self.elements(one, epoch), one.numbers) for one in rows.cut(size))
        if not self._is_pad_checked:
            self._check_pad(elements_of(part.select(slice(size)), self.resolver))
        return self._batcher.of_columns(part, rows.numbers, size)

    def _batch(self, results: Iterator[Any], numbers: Array) -> Any:
        elements, kept = [], []
        for index, element in enumerate(results):
            if type(element) is Failed:
                return element
            if element is not Skipped:
                elements.append(detached(element) if self._runs_code else element)  # That code may reuse a buffer.
                kept.append(index)
        if not kept:
            return Skipped
        if self._options.collate is not None:
            try:
                return self._options.collate(elements)
            except Exception as error:
                return Failed(error)
        if not self._is_pad_checked:
            self._check_pad(elements)
        return self._batcher.of_elements(elements, numbers[kept])

    def _check_pad(self, elements: Iterable[Any]) -> None:
        self._is_pad_checked = True
        pad = self._options.pad
        fields = dict.fromkeys(field for element in elements for field in _fields(element, pad, ()))
        if unmatched := [".".join(map(str, path)) for path in _paths(pad, ()) if path not in fields]:
            names = list(dict.fromkeys(path[-1] for path in fields))
            warn(f"The keys {unmatched} of pad= match no field, so they pad nothing. The fields are {names}.")


def _fields(value: Any, pad: Any, above: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    """The key of each, at any depth, after the keys that lead to the dict in `pad` that applies to it."""
    if type(value) is list and len(set(map(type, value))) > 1:  # It is batched as a tuple is.
        value = tuple(value)
    if (parts := records.split(value)) is not None:
        for key, child in zip(parts[0].keys, parts[1]):
            yield (*above, key)
            is_named = isinstance(pad, Mapping) and key in pad
            yield from _fields(child, pad[key], (*above, key)) if is_named else _fields(child, pad, above)


def _paths(pad: Any, above: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    for key, value in pad.items() if isinstance(pad, Mapping) else ():
        yield from ((*above, key), *_paths(value, (*above, key)))
