"""What the views that are made from other views have in common."""

from collections.abc import Generator, Hashable, Iterator, Sequence
from contextlib import closing
from functools import cached_property
from typing import Any

from xxhash import xxh3_64_intdigest

from snapshot.errors import CorruptError
from snapshot.formats.blocks.columns import Columns
from snapshot.formats.digest import tagged
from snapshot.formats.values.classes import Resolver
from snapshot.formats.values.limits import Refusal
from snapshot.readers.opened import Opened
from snapshot.readers.rows import elements_of, resolved
from snapshot.views.base import Homes, View
from snapshot.views.reader import RowReader
from snapshot.views.stored import by_structure


class Derived(View):
    def __init__(self, parents: Sequence[View], count: int, weight: int, words: str) -> None:
        """`words` say what it makes of its parents. With their digests they give its own."""
        self.parents, self.count, self.weight, self._words = list(parents), count, weight, words
        self.functions = tuple(function for parent in parents for function in parent.functions)
        self.is_unfinished = any(parent.is_unfinished for parent in parents)
        self.at_once = max(parent.at_once for parent in parents)
        self.rests_on = list(parents)  # With whatever else decided its elements.

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "resolver"}

    @cached_property
    def digest(self) -> int:
        return self._digest_over([parent.digest for parent in self.parents])

    @cached_property
    def identity(self) -> int:
        return self._digest_over([parent.identity for parent in self.parents])

    def _digest_over(self, digests: list[int]) -> int:
        words = [self._words, *(f"{parent.count} {digest}" for parent, digest in zip(self.parents, digests))]
        return tagged(xxh3_64_intdigest(" ".join(words).encode()))

    @cached_property
    def resolver(self) -> Resolver:
        resolvers = [parent.resolver for parent in self.parents]
        if len(resolvers) == 1:
            return resolvers[0]
        return Resolver.of_all(resolvers)

    @property
    def versions(self) -> list[Opened]:
        return [opened for view in self.rests_on for opened in view.versions]

    @property
    def token(self) -> Hashable:
        return tuple(view.token for view in self.rests_on) if self.is_unfinished else super().token

    @property
    def homes(self) -> Homes:
        return [view.homes for view in self.rests_on]

    def runs(self, start: int, stop: int) -> Generator[tuple[int, Iterator[Any]], None, None]:
        with closing(RowReader(self).in_order([(start, stop)], None)) as steps:
            for numbers, (part,) in steps:
                yield len(numbers), iter(elements_of(part, self.resolver))

    def columns(self) -> Iterator[Columns]:
        with closing(RowReader(self).in_order([(0, self.count)], None)) as steps:
            for _, (part,) in steps:
                if isinstance(part, Columns) and part.overflow is None:
                    yield part.packed()
                    continue
                try:
                    yield from by_structure(map(resolved, elements_of(part, self.resolver)), self.resolver.allow_pickle)
                except Refusal as refusal:
                    raise refusal.error("an element of a view") from None

    def repair(self, damage: CorruptError) -> None:
        below = dict.fromkeys(self.rests_on)
        harmed = [view for view in below if any(opened.has_block(damage) for opened in view.versions)]
        if not harmed:
            raise damage
        for view in harmed:
            view.repair(damage)

    def note_use(self) -> None:
        for view in self.rests_on:
            view.note_use()

    def report(self) -> None:
        for view in self.rests_on:
            view.report()


def share_of(view: View, count: int) -> int:
    """The weight of so many of its elements, on average. A view's order depends on it, so it is permanent."""
    return view.weight * count // max(view.count, 1)
