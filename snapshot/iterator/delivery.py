"""Turns a step's stored rows into what the loop gets: transformed elements, or batches of them."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from snapshot.formats.columns import Columns
from snapshot.formats.values.classes import Resolver
from snapshot.iterator.batches import Batcher
from snapshot.iterator.options import Options
from snapshot.iterator.order import derive
from snapshot.readers.rows import Rows


class Delivery:
    def __init__(self, options: Options, resolver: Resolver) -> None:
        self._options, self.resolver = options, resolver
        self._batcher = Batcher(resolver, options.pad)

    def elements(self, rows: Rows, epoch: int) -> Iterator[Any]:
        parts = [part.packed().elements(self.resolver) if isinstance(part, Columns) else part for part in rows.parts]
        elements, transform = chain.from_iterable(parts), self._options.transform
        if transform is None:
            return elements
        key = derive(self._options.seed, epoch, 3)
        generators = (np.random.Generator(np.random.PCG64([key, number])) for number in rows.numbers.tolist())
        return (transform(element, generator) for element, generator in zip(elements, generators))

    def batches(self, rows: Rows, epoch: int) -> Iterator[Any]:
        size = min(self._options.batch_size or 1, len(rows.numbers))
        if self._options.transform is None and len(rows.parts) == 1 and isinstance(rows.parts[0], Columns):
            return self._batcher.of_columns(rows.parts[0], rows.numbers, size)
        return (self._batcher.of_elements(list(self.elements(one, epoch)), one.numbers) for one in rows.cut(size))
