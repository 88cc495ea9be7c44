"""What operators mean for symbols. A subscript of a table gives a term. Most other uses make a value count whole."""

from abc import ABC, abstractmethod
from typing import Any

from snapshot import libraries
from snapshot.keys.bytecode.uses import ATTRIBUTE, GET, KEY, TEST, Hop, attributes
from snapshot.keys.entries import lookups, terms
from snapshot.keys.entries.symbols import (
    ABSENT,
    OTHER,
    BoundMethod,
    Concrete,
    Each,
    KeyAndValue,
    Nested,
    Parent,
    PureMethod,
    Reached,
)
from snapshot.keys.entries.terms import Evaluator, Term
from snapshot.keys.entries.trace import Trace
from snapshot.keys.walk.digests import PRIMITIVES

_DEEPEST_TERM = 8  # A loop could deepen one without end.
_DEEPEST_PLACE = 12  # The same for a chain of attributes.
_FEW = 64  # Tables in a container that a loop goes through, or names in a list of columns.
_MOST_READERS = 16  # Items for each entry of a table. With more, hashing entries costs more than the items would.
_ORDERINGS = ("lt", "le", "gt", "ge")


class Operations(ABC):
    def __init__(self, trace: Trace, index: Term) -> None:
        self.trace, self.index = trace, index

    @abstractmethod
    def attribute(self, owner: Any, name: str) -> list[Any]: ...

    @abstractmethod
    def call(self, function: Any, arguments: list[Any], keywords: tuple[str, ...]) -> list[Any]: ...

    @abstractmethod
    def escape_function(self, inner: Nested) -> None: ...

    def escape(self, *symbols: Any) -> None:
        trace = self.trace
        for symbol in symbols:
            match symbol:
                case Term(is_given=False):
                    trace.escaped[symbol] = None
                case Concrete():
                    trace.piece(symbol)
                case Reached(start, chain):
                    trace.piece(start, chain)
                case BoundMethod(function, owner, name):
                    trace.piece(owner, attributes(name) if name else ())
                    trace.piece(trace.known(function, owner.place.inside(f".{function.__name__}"), None, name))
                case Parent(_, inner) | PureMethod(inner, _) | Each(inner, _) | KeyAndValue(inner):
                    self.escape(inner)
                case Nested():
                    self.escape_function(symbol)

    def lost(self, *symbols: Any) -> Any:
        """The result of something that is not followed."""
        self.escape(*symbols)
        return OTHER

    def constant(self, value: Any) -> Any:
        return OTHER if type(value) is frozenset else self.trace.given(repr(value), value)

    def kept(self, symbol: Any) -> Any:
        """For one that gets a name. The code may then change a list, and a term cannot show that."""
        if type(symbol) is not Term:
            return symbol
        parts = symbol.operands if symbol.operation is terms.as_tuple else [symbol]
        return self.lost(symbol) if any(part.operation is terms.as_list for part in parts) else symbol

    def as_term(self, symbol: Any) -> Term | None:
        """For an operand that is a term, or a small setting. The latter counts for all items."""
        if type(symbol) is Term:
            return symbol if symbol.depth < _DEEPEST_TERM else None
        if type(symbol) is not Concrete or not symbol.is_fixed:
            return None
        value = symbol.value
        items = value if type(value) in (list, tuple) and len(value) <= _FEW else [value]
        if not all(type(item) in PRIMITIVES or terms.is_a_type_of_number(item) for item in items):
            return None
        self.trace.piece(symbol)
        self.trace.relied_on[symbol] = None
        return self.trace.given(str(symbol.place), value)

    def as_table(self, symbol: Any) -> Term | None:
        """For a table, or what attributes and constant keys make of one, as in `frame["label"].values`."""
        start, chain = symbol if type(symbol) is Reached else (symbol, ())
        if type(start) is not Concrete or not start.is_fixed or not terms.is_table(start.value):
            return None
        if any(kind not in (ATTRIBUTE, KEY) for kind, _ in chain):
            return None
        table = self.trace.table(start)
        for kind, name in chain:
            operation = terms.attribute if kind == ATTRIBUTE else terms.subscript
            table = self.trace.applied(operation, table, self.constant(name), is_table=True)
        return table

    def further(self, symbol: Any, *hops: Hop) -> Any:
        start, chain = symbol if type(symbol) is Reached else (symbol, ())
        if type(start) is not Concrete or len(chain) >= _DEEPEST_PLACE:
            return self.lost(symbol)
        return Reached(start, chain + hops)

    def subscript(self, container: Any, key: Any) -> list[Any]:
        if type(container) is Concrete and lookups.is_open(container):
            methods = self.attribute(container, "__getitem__")
            return [result for method in methods for result in self.call(method, [key], ())]
        if (term := self.as_term(key)) is None:
            return [self.lost(container, key)]
        if type(container) is Term and container.depth < _DEEPEST_TERM:
            return [self.trace.applied(terms.subscript, container, term)]
        if term.is_given and type(term.value) in (str, int):
            return [self._at_constant(container, term, key)]
        if term.has_index and self._is_worth_looking_up(container, term) and (table := self.as_table(container)):
            return [self.trace.applied(terms.subscript, table, term)]
        return [self.lost(container, term)]

    def _at_constant(self, container: Any, key: Term, symbol: Any) -> Any:
        spelled = symbol.place.path if type(symbol) is Concrete else key.text
        if _is_own_container(container) and container.place.path.count("[") < _DEEPEST_PLACE:
            held = container.value
            is_there = key.value in held if type(held) is dict else type(key.value) is int and key.value < len(held)
            if is_there and (type(held) is dict or key.value >= 0):
                return self._child(container, key.value, spelled)
        start = container.start if type(container) is Reached else container
        if type(symbol) is Concrete and not (type(start) is Concrete and libraries.is_indexable(start.value)):
            return self.lost(container)  # The label of a field would show the setting's text.
        return self.further(container, Hop(KEY, key.value))

    def _child(self, container: Concrete, key: Any, spelled: str) -> Concrete:
        self.trace.relied_on[container] = None
        holder = None if type(container.value) is tuple else container.value
        return self.trace.known(container.value[key], container.place.inside(f"[{spelled}]"), holder, key)

    def _is_worth_looking_up(self, container: Any, key: Term) -> bool:
        """Not so in a short list of large things, each of which many items would hash."""
        bounds = self.index.bounds
        if key is self.index or type(container) is not Concrete or type(container.value) not in (list, tuple, dict):
            return True
        held = container.value
        first = next(iter(held.values() if type(held) is dict else held), None)
        is_long = bounds is not None and bounds.high is not None and len(held) * _MOST_READERS > bounds.high
        return is_long or terms.is_immutable(first) or key.operation is terms.within

    def contains(self, container: Any, key: Any) -> None:
        if type(key) is Term and key.is_given and type(key.value) in (str, int):
            self.escape(self.further(container, Hop(GET, key.value), Hop(TEST)))
        else:
            self.escape(container, key)

    def built(self, cls: type, items: list[Any]) -> Any:
        if cls is tuple and items and all(type(item) is Concrete and isinstance(item.value, type) for item in items):
            return self._classes(items)
        operands = [self.as_term(item) for item in items]
        if None in operands:
            return self.lost(*items)
        operation = {tuple: terms.as_tuple, list: terms.as_list, slice: slice}[cls]
        return self.trace.applied(operation, *filter(None, operands))  # type: ignore[arg-type]

    def _classes(self, items: list[Concrete]) -> Any:
        """As `isinstance` takes them."""
        self.escape(*items)
        if not all(item.is_fixed for item in items):
            return OTHER
        self.trace.relied_on.update(dict.fromkeys(items))
        return self.trace.given(", ".join(str(item.place) for item in items), tuple(item.value for item in items))

    def extended(self, start: Any, more: Any) -> Any:
        """A list of three or more constants is made so."""
        is_empty = type(start) is Term and start.operation is terms.as_list and not start.operands
        if is_empty and type(more) is Term and more.is_given and type(more.value) is tuple:
            return self.built(list, list(map(self.constant, more.value)))
        return self.lost(start, more)

    def arithmetic(self, name: str, left: Any, right: Any) -> Any:
        if not all(
            type(each) is Term or (type(each) is Concrete and type(each.value) is int) for each in (left, right)
        ):
            return self.lost(left, right)
        first, second = self.as_term(left), self.as_term(right)
        if first is None or second is None or not (_is_computed(left) or _is_computed(right)):
            return self.lost(left, right)
        term = self.trace.applied(terms.arithmetic, self.constant(name), first, second)
        if name in _ORDERINGS:
            term.outcome = _order(name, first, second)
        return term

    def truth(self, symbol: Any) -> bool | None:
        """None unless it is the same for every item."""
        if _is_own_container(symbol):
            self.escape(self.trace.applied(bool, self.trace.table(symbol)))
        else:
            self.escape(symbol)
        return symbol.outcome if type(symbol) is Term else None

    def test_for_none(self, symbol: Any) -> None:
        if type(symbol) is Term and symbol.depth < _DEEPEST_TERM and not symbol.is_given:
            self.escape(self.trace.applied(terms.is_none, symbol))
        elif type(symbol) is Concrete and symbol.is_fixed and (_is_large(symbol.value) or lookups.is_open(symbol)):
            self.trace.fact(symbol, "not None")
        elif type(symbol) in (Concrete, Reached):
            self.escape(self.further(symbol, Hop(TEST)))
        else:
            self.escape(symbol)

    def iterator(self, symbol: Any) -> Any:
        if type(symbol) is Each:
            return symbol
        if _is_own_container(symbol) and type(symbol.value) is not dict:
            return self.each_table(symbol, with_keys=False) or self.lost(symbol)
        return self.lost(symbol)

    def each_table(self, container: Concrete, with_keys: bool) -> Each | None:
        """For a few columns, or a few datasets. None for anything else."""
        held = container.value
        if not 0 < len(held) <= _FEW:
            return None
        keys = list(held) if type(held) is dict else list(range(len(held)))
        if not all(type(key) is int or (type(key) is str and key.isidentifier()) for key in keys):
            return None
        if not all(_is_large(held[key]) or lookups.is_map_style(held[key]) for key in keys):
            return None
        self.trace.fact(container, tuple(keys))
        children = [self._child(container, key, repr(key)) for key in keys]
        return Each(container, tuple(map(KeyAndValue, children) if with_keys else children))


def _is_own_container(symbol: Any) -> bool:
    is_held = type(symbol) is Concrete and symbol.is_fixed and symbol.named_by is None
    return is_held and type(symbol.value) in (list, tuple, dict)


def _is_large(value: Any) -> bool:
    return value is not ABSENT and type(value) not in PRIMITIVES and terms.is_table(value)


def _is_computed(symbol: Any) -> bool:
    """Not so a literal, from which a loop that counts would make ever new terms."""
    return type(symbol) is Concrete or not symbol.is_given


def _order(name: str, left: Term, right: Term) -> bool | None:
    """The outcome of a comparison with a fixed number, if it is the same at both ends of the other side's range."""
    moving, fixed = (left, right) if left.has_index else (right, left)
    if fixed.has_index or moving.bounds is None or type(number := Evaluator().value(fixed)) is not int:
        return None
    low, high = moving.bounds.low, moving.bounds.high
    ends = low, max(low, number + 1) if high is None else high
    outcomes = {terms.arithmetic(name, *((end, number) if moving is left else (number, end))) for end in ends}
    return outcomes.pop() if len(outcomes) == 1 else None
