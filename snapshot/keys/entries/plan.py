"""Divides a map-style dataset: into what all its items share, its tables, and the entries that one item reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import GeneratorType
from typing import Any

from snapshot.formats.values.limits import unsupported
from snapshot.keys.bytecode.uses import CALL, Hop, Use, attributes
from snapshot.keys.change_probe import ChangeProbe
from snapshot.keys.entries import lookups, terms
from snapshot.keys.entries.calls import CallTracing
from snapshot.keys.entries.item import Entries
from snapshot.keys.entries.symbols import ABSENT, Concrete, Reached
from snapshot.keys.entries.terms import Bounds, Evaluator, Term
from snapshot.keys.entries.trace import Trace
from snapshot.keys.walk.digests import PRIMITIVES
from snapshot.keys.walk.fields import Place
from snapshot.keys.walk.ignoring import Ignored
from snapshot.keys.walk.mentions import Role
from snapshot.keys.walk.reach import Variable
from snapshot.keys.walk.walker import Walker

LENGTH = "the number of items"


@dataclass(eq=False)
class AtIndex:
    """The `preprocess` of a map-style dataset."""

    dataset: Any
    chosen: Sequence[int] | None = None  # The indexes, unless they are all that its length gives.

    def __call__(self, index: int) -> Any:
        element = self.dataset[index]
        if type(element) is GeneratorType:  # It would be taken for several.
            raise unsupported(element).error(f"element {index}", offer_pickle=False)
        return element

    def indexes(self) -> Sequence[int]:
        return range(len(self.dataset)) if self.chosen is None else self.chosen


class IndexPlan:
    def __init__(self, at_index: AtIndex, ignored: Ignored, unstable: frozenset[str]) -> None:
        """`unstable` are the attributes and globals that the pipeline is known to assign."""
        self._dataset, self._label = at_index.dataset, "the source" if at_index.chosen is None else "the preprocess"
        self.indexes = at_index.chosen  # None if only running `__len__` would tell.
        self._of_length: Trace | None = None  # Then, what that uses.
        if at_index.chosen is None:
            self._find_length(Trace(ignored, unstable))
        bounds = Bounds(frozenset({int}), 0, None) if self.indexes is None else terms.bounds_of(self.indexes)
        self._index = Term("index", has_index=True, known_bounds=bounds)
        self._trace = trace = Trace(ignored, unstable)
        calls, dataset = CallTracing(trace, self._index), self._root(trace)
        if lookups.is_open(dataset):
            calls.escape(*calls.subscript(dataset, self._index))
        else:
            calls.escape(dataset, self._index)
        self.digest_of_tables = b""

    def _root(self, trace: Trace) -> Concrete:
        return trace.known(self._dataset, Place(self._label, "self"), None, "")

    def _find_length(self, trace: Trace) -> None:
        calls, dataset = CallTracing(trace, Term("index", has_index=True)), self._root(trace)
        results = calls.length(dataset) if lookups.is_open(dataset) else None
        term = calls.as_term(results[0]) if results is not None and len(results) == 1 else None
        uses_objects = any(type(known.value) not in PRIMITIVES for known, _ in trace.pieces)
        is_pure = not uses_objects and not trace.stored and not any(trace.names_let_go.values())
        if term is not None and is_pure and type(length := Evaluator().value(term)) is int and length >= 0:
            self.indexes = range(length)
            return
        calls.escape(*[Reached(dataset, (*attributes("__len__"), Hop(CALL)))] if results is None else results)
        self._of_length = trace

    def walk_work(self, walker: Walker) -> None:
        """What decides an item's result, beside its entries."""
        _walk(self._trace, walker)
        walker.plain([(term.text, term in self._trace.escaped) for term in self._computed()])

    def walk_length(self, walker: Walker) -> None:
        if self._of_length is not None:
            _walk(self._of_length, walker)

    def walk_tables(self, walker: Walker) -> None:
        """What decides which items there are."""
        if self.indexes is not None:
            walker.plain(self.indexes)
            walker.note(LENGTH, b"", shown=len(self.indexes))
        traces = filter(None, (self._trace, self._of_length))
        for table in {(id(known.value), known.place): known for each in traces for known in each.tables}.values():
            walker.root(str(table.place), table.value, Role.DATA)
        walker.reach.names += self._variables()

    def _variables(self) -> list[Variable]:
        relied_on = (known for known in self._trace.relied_on if known.holder is not None)
        return [Variable(str(known.place), known.holder, known.name) for known in relied_on]

    def names_to_distrust(self, assigned: set[str]) -> set[str]:
        """Those that it has relied on, and that the pipeline turns out to assign."""
        traces = list(filter(None, (self._trace, self._of_length)))
        stored = assigned.union(*(trace.stored for trace in traces))
        return {known.name for trace in traces for known in trace.relied_on if known.name in stored} - {
            *self._trace.unstable
        }

    def _computed(self) -> list[Term]:
        return [self._index, *(term for term in self._trace.terms.values() if term.operation is not None)]

    def entries(self, work: Walker) -> Entries:
        """`work` is the walk over what all items share."""
        trace = self._trace
        # A table that counts for all items may be changed by one, so its entries cannot be read ahead.
        tables = (known.value for known in trace.tables if not terms.is_immutable(known.value))
        needs_index = any(work.known_digest(table) is not None for table in tables)
        escaped = {*trace.escaped, *([self._index] if needs_index else [])}
        return Entries(self._computed(), escaped, ChangeProbe(self._variables()), self.digest_of_tables)

    @property
    def tables(self) -> dict[str, Any]:
        """By label."""
        return {str(known.place): known.value for known in self._trace.tables}

    def may_read_an_entry_twice(self) -> bool:
        """Whether a table that can change is read by another key than the index."""
        reads = (term for term in self._computed() if term.operation is terms.subscript and term.operands[0].is_table)
        can_change = not all(map(terms.is_immutable, self.tables.values()))
        return can_change and any(term.operands[1] is not self._index for term in reads)


def _walk(trace: Trace, walker: Walker) -> None:
    for place, function in trace.functions:
        walker.traced_function(place, function, trace.names_met[function] - trace.names_let_go[function])
    for known, chain in trace.pieces:
        if known.value is ABSENT:
            walker.absent_field(known.place, known.holder, known.name)
        else:
            walker.field(known.place, known.holder, known.name, known.value, Use(chain))
    walker.plain(list(trace.facts))
    walker.reach.objects.update({id(known.value): known.value for known in trace.relied_on})
