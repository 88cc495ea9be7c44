"""What attributes and calls mean for symbols. A dataset's methods are traced, with the user's code that they call."""

from inspect import CO_ASYNC_GENERATOR, CO_COROUTINE, CO_GENERATOR, CO_VARARGS, CO_VARKEYWORDS
from types import CodeType, FunctionType
from typing import Any

from snapshot import libraries
from snapshot.keys.bytecode.analysis import IS_UNTESTED, analyze
from snapshot.keys.bytecode.uses import ATTRIBUTE, BY_NAME, CALL, GET, STORE, Hop
from snapshot.keys.entries import lookups, terms
from snapshot.keys.entries.operations import Operations
from snapshot.keys.entries.paths import Paths
from snapshot.keys.entries.symbols import (
    ABSENT,
    OTHER,
    BoundMethod,
    CannotTrace,
    Concrete,
    Nested,
    Parent,
    PureMethod,
    Reached,
)
from snapshot.keys.entries.terms import Bounds, Term
from snapshot.keys.entries.trace import Trace
from snapshot.keys.walk.fields import is_users_function

_DEEPEST_CALL = 24
_MOST_PARTS = 64  # Of a joined dataset. Each item is looked for in all of them.
_RUNS_LATER = CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR


class CallTracing(Operations):
    def __init__(self, trace: Trace, index: Term) -> None:
        super().__init__(trace, index)
        self._results: dict[Any, list[Any] | None] = {}  # By code and arguments. None if it could not be traced.
        self._running: list[Any] = []

    def named(self, function: FunctionType, name: str) -> Any:
        return lookups.named(self.trace, function, name, is_captured=False)

    def attribute(self, owner: Any, name: str) -> list[Any]:
        if type(owner) is Term and not owner.is_given and (term := self.as_term(owner)):
            if name in terms.PURE_METHODS:
                return [PureMethod(term, name)]
            return [self.trace.applied(terms.attribute, term, self.constant(name))]
        if type(owner) is Parent:
            classes = type(owner.owner.value).__mro__
            member = lookups.member_of(classes[classes.index(owner.after) + 1 :], name)
            return [BoundMethod(member, owner.owner, "") if type(member) is FunctionType else self.lost(owner)]
        if name == "shape" and (table := self.as_table(owner)) is not None:
            return [self.trace.applied(terms.attribute, table, self.constant(name))]
        if type(owner) is Concrete and lookups.is_open(owner) and owner.place.path.count(".") < _DEEPEST_CALL:
            return self._attribute_of_open(owner, name)
        if type(owner) is Concrete and owner.named_by and (member := lookups.in_module(self.trace, owner, name)):
            return [member]
        return [self.further(owner, Hop(ATTRIBUTE, name))]

    def _attribute_of_open(self, owner: Concrete, name: str) -> list[Any]:
        found = lookups.attribute(self.trace, owner, name)
        if isinstance(found, property):
            getter = found.fget
            results = self._method(BoundMethod(getter, owner, name), [], ()) if type(getter) is FunctionType else None
            return results if results is not None else [self.lost(self.further(owner, Hop(ATTRIBUTE, name)))]
        if found is None:
            return [self.further(owner, Hop(ATTRIBUTE, name))]
        if type(found) is Concrete and found.value is ABSENT:
            return [self.lost(found)]
        return [found]

    def store_attribute(self, owner: Any, name: str) -> None:
        self.trace.stored.add(name)
        if not (
            type(owner) is Concrete and lookups.is_open(owner) and lookups.is_stored_plainly(type(owner.value), name)
        ):
            self.escape(self.further(owner, Hop(STORE, name)))

    def is_super(self, symbol: Any) -> bool:
        return type(symbol) is Concrete and symbol.value is super

    def call(self, function: Any, arguments: list[Any], keywords: tuple[str, ...]) -> list[Any]:
        results: list[Any] | None = None
        if type(function) is BoundMethod:
            results = self._method(function, arguments, keywords)
        elif type(function) is Nested:
            results = self._traced(function.outer, function.code, function.captured, arguments, keywords)
        elif type(function) is PureMethod:
            results = self._pure_method(function.owner, function.name, arguments, keywords)
        elif type(function) is Reached:
            results = self._method_of_table(function, arguments, keywords)
        elif type(function) is Concrete and lookups.is_open(function):
            if type(method := lookups.attribute(self.trace, function, "__call__")) is BoundMethod:
                results = self._method(method, arguments, keywords)
        elif type(function) is Concrete and function.is_fixed:
            results = self._function(function, arguments, keywords)
        if results is not None:
            return results
        return [
            self.lost(
                self.further(function, Hop(CALL)) if type(function) in (Concrete, Reached) else function, *arguments
            )
        ]

    def _pure_method(self, owner: Term, name: str, arguments: list[Any], keywords: tuple[str, ...]) -> list[Any] | None:
        operands = [self.as_term(argument) for argument in arguments]
        if None in operands:
            return None
        names = self.constant(name), self.constant(keywords)
        return [self.trace.applied(terms.method_result, owner, *names, *filter(None, operands))]

    def _method_of_table(self, method: Reached, arguments: list[Any], keywords: tuple[str, ...]) -> list[Any] | None:
        (kind, name), start = method.chain[-1], method.start
        owner = Reached(start, method.chain[:-1]) if method.chain[:-1] else start
        first = arguments[0] if arguments and type(arguments[0]) is Term else None
        if kind != ATTRIBUTE or (keywords and (name != "row" or len(keywords) == len(arguments))):
            return None
        if name == "get" and first is not None and first.is_given and type(first.value) in (str, int):
            self.escape(*arguments[1:])
            return [self.further(owner, Hop(GET, first.value))]
        if name in ("items", "values") and owner is start and type(start.value) is dict and not arguments:
            is_own = start.is_fixed and start.named_by is None
            each = self.each_table(start, with_keys=name == "items") if is_own else None
            return None if each is None else [each]
        if name == "row" and first is not None and first.has_index and (table := self.as_table(owner)) is not None:
            return self._pure_method(table, name, arguments, keywords)
        return None

    def _function(self, function: Concrete, arguments: list[Any], keywords: tuple[str, ...]) -> list[Any] | None:
        value = function.value
        if is_users_function(value):
            if not any(map(_leads_to_the_dataset, arguments)):
                return None
            results = self._traced_function(value, str(function.place), arguments, keywords)
        else:
            results = None if keywords else self._built_in(value, arguments)
            if results is not None and function.named_by is None:
                self.escape(function)
        if results is not None:
            self.trace.relied_on[function] = None
        return results

    def _built_in(self, function: Any, arguments: list[Any]) -> list[Any] | None:
        """None unless it is one of the few that tell about a table or an index without needing all of it."""
        if len(arguments) == 1:
            if function is len:
                return self.length(arguments[0])
            if (function is int or function is dict) and type(arguments[0]) is Term and self.as_term(arguments[0]):
                return [self.trace.applied(terms.as_int if function is int else terms.as_dict, arguments[0])]
            if (tested := libraries.class_tested_by(function)) is not None:
                return self._is_instance(arguments[0], tested)
        elif len(arguments) == 2 and (function is isinstance or function is super):
            classes = arguments[1] if function is isinstance else arguments[0]
            if (type(classes) is Concrete and classes.is_fixed) or (type(classes) is Term and classes.is_given):
                return self._with_classes(function, classes, arguments)
        if (function is getattr or function is hasattr) and len(arguments) > 1 and type(arguments[0]) is Concrete:
            name = arguments[1]
            if type(name) is Term and name.is_given and type(name.value) is str:
                return [self.lost(self._by_name(arguments[0], name.value), *arguments[2:])]
        return None

    def _by_name(self, owner: Concrete, name: str) -> Any:
        found = lookups.attribute(self.trace, owner, name) if lookups.is_open(owner) else None
        return found if type(found) in (Concrete, BoundMethod) else self.further(owner, Hop(BY_NAME, name))

    def _with_classes(self, function: Any, classes: Concrete | Term, arguments: list[Any]) -> list[Any] | None:
        if isinstance(classes, Concrete):
            self.trace.relied_on[classes] = None
        if function is isinstance:
            self.escape(classes)
            return self._is_instance(arguments[0], classes.value)
        owner = arguments[1]
        if type(owner) is Concrete and lookups.is_open(owner) and classes.value in type(owner.value).__mro__:
            return [Parent(classes.value, owner)]
        return None

    def _is_instance(self, symbol: Any, classes: Any) -> list[Any] | None:
        listed = classes if type(classes) is tuple else (classes,)
        if not all(type(cls).__name__ in ("type", "ABCMeta", "_TensorMeta") for cls in listed):
            return None
        if type(symbol) is Term and symbol.bounds is not None:
            outcomes = {issubclass(cls, listed) for cls in symbol.bounds.types}
        elif type(symbol) is Concrete and symbol.is_fixed and symbol.named_by is None and terms.is_table(symbol.value):
            outcomes = {isinstance(symbol.value, listed)}
            self.trace.fact(symbol, type(symbol.value).__name__)
        else:
            return None
        if len(outcomes) > 1:
            return None
        outcome = outcomes.pop()
        term = self.trace.given(f"always {outcome}", outcome)
        term.outcome = outcome
        self.trace.facts[f"test {len(self.trace.facts)}", outcome] = None  # It decides which code runs.
        return [term]

    def length(self, symbol: Any) -> list[Any] | None:
        if type(symbol) is Concrete and lookups.is_open(symbol):
            method = lookups.attribute(self.trace, symbol, "__len__")
            return self._method(method, [], ()) if type(method) is BoundMethod else None
        term = self.as_term(symbol) if type(symbol) is Term else self.as_table(symbol)
        return None if term is None else [self.trace.applied(terms.length, term)]

    def _method(self, method: BoundMethod, arguments: list[Any], keywords: tuple[str, ...]) -> list[Any] | None:
        function, owner, _ = method
        if not is_users_function(function) and not lookups.is_map_style(owner.value):
            return None
        place = str(owner.place.inside(f".{function.__name__}"))
        if (joiner := libraries.joiner_with(function)) is not None and len(arguments) == 1:
            self.trace.functions[place, function] = None
            return self._in_parts(owner, arguments[0], joiner.parts, joiner.ends)
        return self._traced_function(function, place, [owner, *arguments], keywords)

    def _in_parts(self, owner: Concrete, index: Any, parts_name: str, ends_name: str) -> list[Any] | None:
        """For a dataset that joins others. Two of its attributes list those, and where each ends."""
        parts, ends = (lookups.attribute(self.trace, owner, name) for name in (parts_name, ends_name))
        if type(index) is not Term or index.bounds is None or index.bounds.low < 0:
            return None
        if type(parts) is not Concrete or type(ends) is not Concrete or not (parts.is_fixed and ends.is_fixed):
            return None
        if not len(ends.value) == len(parts.value) <= _MOST_PARTS or not ends.value:
            return None
        table, results = self.trace.table(ends), list[Any]()
        for number, (start, stop) in enumerate(zip([0, *ends.value], ends.value)):
            inner = self.trace.applied(terms.within, index, table, self.constant(number))
            inner.known_bounds = Bounds(index.bounds.types, 0, max(stop - start - 1, 0))
            for part in self.subscript(parts, self.constant(number)):
                results += self.subscript(part, inner)
        self.escape(*results)  # To follow each on would multiply the paths.
        return [OTHER]

    def _traced_function(
        self, function: FunctionType, place: str, arguments: list[Any], keywords: tuple[str, ...]
    ) -> list[Any] | None:
        code = function.__code__
        if IS_UNTESTED or analyze(code).sees_locals:
            return None
        captured = tuple(lookups.named(self.trace, function, name, is_captured=True) for name in code.co_freevars)
        results = self._traced(function, code, captured, arguments, keywords)
        if results is not None:
            self.trace.functions[place, function] = None
        return results

    def _traced(
        self,
        function: FunctionType,
        code: CodeType,
        captured: tuple[Any, ...],
        arguments: list[Any],
        keywords: tuple[str, ...],
    ) -> list[Any] | None:
        """None if it cannot be traced."""
        arguments = [self.kept(argument) for argument in arguments]
        by_position, parameters = len(arguments) - len(keywords), code.co_varnames[: code.co_argcount]
        by_keyword = code.co_varnames[code.co_posonlyargcount : code.co_argcount + code.co_kwonlyargcount]
        if code.co_flags & (CO_VARARGS | CO_VARKEYWORDS) and code is function.__code__:
            return None
        if by_position > len(parameters) or not set(keywords) <= set(by_keyword):
            return None
        running = code, arguments[0] if arguments and type(arguments[0]) is Concrete else None
        if running in self._running or len(self._running) >= _DEEPEST_CALL:
            return None
        identity = function, code, captured, tuple(arguments), keywords
        if identity not in self._results:
            variables = dict(zip(code.co_freevars, captured)) | dict(
                zip((*parameters[:by_position], *keywords), arguments)
            )
            self._running.append(running)
            try:
                results = Paths(self, function, code).results(variables)
                self._results[identity] = [self.lost(*results)] if code.co_flags & _RUNS_LATER else results
            except CannotTrace:
                self.trace.names_let_go[function].update(
                    analyze(function.__code__).names, function.__code__.co_freevars
                )
                self._results[identity] = None
            finally:
                self._running.pop()
        return self._results[identity]

    def escape_function(self, inner: Nested) -> None:
        """Others may call it with anything."""
        if (results := self._traced(inner.outer, inner.code, inner.captured, [], ())) is None:
            self.trace.names_let_go[inner.outer].update(analyze(inner.outer.__code__).names)
        self.escape(*inner.captured if results is None else results)


def _leads_to_the_dataset(symbol: Any) -> bool:
    if type(symbol) is Term:
        return not symbol.is_given
    start = symbol.start if type(symbol) is Reached else symbol
    return symbol is not OTHER and (type(start) is not Concrete or start.named_by is None)
