"""Random generators, of which each rank may have one of its own."""

from functools import partial
from typing import Any

from xxhash import xxh3_64_intdigest

from snapshot.checkpoint.restoring.fitting import Fitting, Load, Route, name_of
from snapshot.checkpoint.state import stateful
from snapshot.checkpoint.state.saved import Saved, ranks_of, read_tree
from snapshot.checkpoint.state.stateful import Access
from snapshot.errors import warn
from snapshot.formats.values.classes import Resolver
from snapshot.formats.values.encoder import encode


class GeneratorLoads:
    def __init__(self, fitting: Fitting, rank: int) -> None:
        self._fitting, self._rank, self._saved_ranks = fitting, rank, ranks_of(fitting.checkpoint)
        self._roots: dict[int, Saved] = {}

    def _as_saved_by(self, rank: int, route: Route, otherwise: Saved) -> Saved:
        if len(self._saved_ranks) == 1:
            return otherwise
        if rank not in self._roots:
            self._roots[rank] = read_tree(self._fitting.checkpoint, Resolver(), rank).root
        found: Saved | None = self._roots[rank]
        for key in route:
            found = None if found is None else (found.children or {}).get(key)
        return found or otherwise

    def plan(self, generator: Any, access: Access, saved: Saved, route: Route) -> None:
        whole, ranks = self._fitting.whole, self._saved_ranks
        if self._rank in ranks or self._rank == 0:
            load = Load(route, access.set, whole(self._as_saved_by(self._rank, route, saved)))
        else:
            first, last = whole(saved), whole(self._as_saved_by(ranks[-1], route, saved))
            load = Load(route, partial(self._of_another_rank, generator, access, route), lambda: (first(), last()))
        self._fitting.loads.append(load)

    def _of_another_rank(self, generator: Any, access: Access, route: Route, states: tuple[Any, Any]) -> None:
        """Ranks that drew alike go on so. Otherwise this one gets a sequence of its own, which is new at each step."""
        first, last = states
        was_alone = len(self._saved_ranks) == 1
        if stateful.shares_seed(generator, first) if was_alone else encode(first) == encode(last):
            access.set(first)
            return
        stateful.reseed(generator, xxh3_64_intdigest(encode([first, self._rank])))
        if was_alone:
            warn(
                f"Only rank {self._saved_ranks[0]} saved the generator {name_of(route)!r}, so the other ranks get "
                "new sequences of their own. For an exact resume, make the Saver with collective=True, and save on "
                "every rank."
            )
