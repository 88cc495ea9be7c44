"""Takes every path through a function's instructions, with symbols in place of values.

What a load, a subscript or a call means is for the `Meanings` to say. At an instruction that is not known here, all
that is on the stack escapes. So a gap in this module makes more count, never less.
"""

import dis
import sys
from bisect import bisect_left
from functools import lru_cache
from inspect import CO_OPTIMIZED
from types import CodeType, FunctionType
from typing import Any, NamedTuple, Protocol

from snapshot.keys.bytecode.instructions import JUMPS, VARIABLES, Instruction, steps_of
from snapshot.keys.entries.symbols import NULL, OTHER, CannotTrace, Each, KeyAndValue, Nested

_MOST_STATES = 20_000
_ONE_RESULT = (
    "BINARY_",
    "BUILD_",
    "CALL_INTRINSIC_",
    "COMPARE_OP",
    "CONTAINS_OP",
    "CONVERT_VALUE",
    "FORMAT_",
    "IS_OP",
    "UNARY_",
)
_ONLY_POP = ("STORE_", "LIST_APPEND", "LIST_EXTEND", "MAP_ADD", "SET_ADD", "SET_UPDATE", "DICT_", "DELETE_SUBSCR")
_DISCARD = ("POP_TOP", "POP_ITER", "END_FOR")
_ARITHMETIC = {0: "add", 2: "floordiv", 5: "mul", 6: "mod", 10: "sub"}  # By the argument of BINARY_OP.
_IN_PLACE = 13  # Is added to that.
_COMPARISONS = ("lt", "le", "eq", "ne", "gt", "ge")
_BITS_BELOW_COMPARISON = 5 if sys.version_info >= (3, 13) else 4 if sys.version_info >= (3, 12) else 0


class Meanings(Protocol):
    """A method that returns a list gives all that the result may be."""

    def escape(self, *symbols: Any) -> None: ...
    def constant(self, value: Any) -> Any: ...
    def named(self, function: FunctionType, name: str) -> Any: ...
    def kept(self, symbol: Any) -> Any: ...
    def attribute(self, owner: Any, name: str) -> list[Any]: ...
    def store_attribute(self, owner: Any, name: str) -> None: ...
    def subscript(self, container: Any, key: Any) -> list[Any]: ...
    def contains(self, container: Any, key: Any) -> None: ...
    def built(self, cls: type, items: list[Any]) -> Any: ...
    def extended(self, start: Any, more: Any) -> Any: ...
    def arithmetic(self, name: str, left: Any, right: Any) -> Any: ...
    def truth(self, symbol: Any) -> bool | None: ...
    def test_for_none(self, symbol: Any) -> None: ...
    def iterator(self, symbol: Any) -> Any: ...
    def is_super(self, symbol: Any) -> bool: ...
    def call(self, function: Any, arguments: list[Any], keywords: tuple[str, ...]) -> list[Any]: ...


class _Listing(NamedTuple):
    steps: list[Instruction]
    offsets: list[int]
    handlers: list[Any]


@lru_cache(1024)
def _listing_of(code: CodeType) -> _Listing:
    steps = steps_of(code)
    handlers = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    return _Listing(steps, [step.offset for step in steps], handlers)


class _Moment(NamedTuple):
    """On one path, before the step with this `number`."""

    number: int
    stack: tuple[Any, ...]
    variables: frozenset[tuple[str, Any]]  # Without those that are `OTHER`.
    captured: frozenset[str]  # The variables that an inner function has been given.


class Paths:
    def __init__(self, meanings: Meanings, function: FunctionType, code: CodeType) -> None:
        """`code` is the function's own, or lies inside that."""
        self._meanings, self._function, self._code = meanings, function, code
        self._listing = _listing_of(code)
        self._waiting: list[_Moment] = []
        self._met: set[_Moment] = set()
        self._results: dict[Any, None] = {}
        # Of the moment in hand.
        self._number = 0
        self._stack: list[Any] = []
        self._variables: dict[str, Any] = {}
        self._captured = frozenset(code.co_freevars)

    def results(self, variables: dict[str, Any]) -> list[Any]:
        """All that it may return."""
        self._variables = variables
        self._go_to(0, [])
        while self._waiting:
            self._number, stack, held, self._captured = self._waiting.pop()
            self._stack, self._variables = list(stack), dict(held)
            step = self._listing.steps[self._number]
            self._enter_handler(step)
            if step.opcode in JUMPS:
                self._jump(step)
            elif step.name.startswith(("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")):
                self._leave(step)
            else:
                for pushed in self._take(step):
                    self._go_to(self._number + 1, self._stack + pushed)
        return list(self._results)

    def _go_to(self, number: int, stack: list[Any]) -> None:
        variables = frozenset(pair for pair in self._variables.items() if pair[1] is not OTHER)
        moment = _Moment(number, tuple(stack), variables, self._captured)
        if moment not in self._met:
            if len(self._met) >= _MOST_STATES or number >= len(self._listing.steps):
                raise CannotTrace
            self._met.add(moment)
            self._waiting.append(moment)

    def _number_at(self, offset: int) -> int:
        return bisect_left(self._listing.offsets, offset)

    def _pop(self, count: int) -> list[Any]:
        return [self._stack.pop() if self._stack else OTHER for _ in range(count)][::-1]

    def _enter_handler(self, step: Instruction) -> None:
        for handler in self._listing.handlers:
            if handler.start <= step.offset < handler.end:
                pushed = [OTHER, OTHER] if handler.lasti else [OTHER]
                self._go_to(self._number_at(handler.target), self._stack[: handler.depth] + pushed)

    def _leave(self, step: Instruction) -> None:
        if step.name == "RETURN_VALUE":
            self._results[self._meanings.kept(self._pop(1)[0])] = None
        elif step.name == "RETURN_CONST":
            self._results[self._meanings.constant(step.argument)] = None
        else:
            self._meanings.escape(*self._pop(-step.effect))

    def _jump(self, step: Instruction) -> None:
        target, following = self._number_at(step.argument), self._number + 1
        if step.name in ("JUMP", "JUMP_NO_INTERRUPT"):
            self._go_to(target, self._stack)
        elif "JUMP_IF_" in step.name:
            self._branch(step, target)
        else:
            top = next((each for each in reversed(self._stack) if each is not NULL), OTHER)
            if step.name != "FOR_ITER":
                self._let_all_go()
            if step.name == "FOR_ITER" and type(top) is Each:
                for item in top.items:
                    self._go_to(following, [*self._stack, item])
            else:
                self._meanings.escape(top)
                self._go_to(following, self._resized(step.effect))
            self._go_to(target, self._resized(dis.stack_effect(step.opcode, 0, jump=True)))

    def _branch(self, step: Instruction, target: int) -> None:
        (tested,) = self._pop(1)
        if step.name.endswith("_NONE"):
            self._meanings.test_for_none(tested)
            jumps = None
        else:
            outcome = self._meanings.truth(tested)
            jumps = None if outcome is None else outcome == ("IF_TRUE" in step.name)
        if jumps is not False:
            self._go_to(target, [*self._stack, tested] if step.name.endswith("_OR_POP") else self._stack)
        if jumps is not True:
            self._go_to(self._number + 1, self._stack)

    def _resized(self, effect: int) -> list[Any]:
        return self._stack + [OTHER] * effect if effect >= 0 else self._stack[:effect]

    def _let_all_go(self) -> None:
        self._meanings.escape(*self._stack)
        self._stack = [NULL if each is NULL else OTHER for each in self._stack]

    def _take(self, step: Instruction) -> list[list[Any]]:
        """Pops what the step uses, and returns each list of symbols that it may push."""
        name, meanings = step.name, self._meanings
        if name == "LOAD_ATTR":
            found = meanings.attribute(self._pop(1)[0], step.argument)
            return [[each] + [NULL] * step.effect for each in found]
        if name == "LOAD_SUPER_ATTR":
            function, *arguments = self._pop(3)
            parents = meanings.call(function, arguments, ())
            found = [each for parent in parents for each in meanings.attribute(parent, step.argument)]
            return [[each] + [NULL] * (step.effect + 2) for each in found]
        if name in ("BINARY_SUBSCR", "BINARY_SLICE"):
            key = meanings.built(slice, self._pop(2)) if name == "BINARY_SLICE" else self._pop(1)[0]
            return [[each] for each in meanings.subscript(self._pop(1)[0], key)]
        if name in ("CALL", "CALL_KW"):
            return [[each] for each in self._call(step)]
        if step.opcode in VARIABLES:
            return [self._use_variable(step)]
        return [self._load(step) if name.startswith("LOAD_") else self._operate(step)]

    def _call(self, step: Instruction) -> list[Any]:
        before, keywords = self._listing.steps[self._number - 1], ()
        if step.name == "CALL_KW" or before.name == "KW_NAMES":
            keywords = before.argument
            self._pop(1 if step.name == "CALL_KW" else 0)
        function, *arguments = (each for each in self._pop(step.argument + 2) if each is not NULL)
        if not arguments and self._meanings.is_super(function):
            if "__class__" not in self._code.co_freevars or not self._code.co_argcount:
                raise CannotTrace
            arguments = [self._variables.get(name, OTHER) for name in ("__class__", self._code.co_varnames[0])]
        return self._meanings.call(function, arguments, keywords)

    def _use_variable(self, step: Instruction) -> list[Any]:
        name, variables = step.argument, self._variables
        if step.name in ("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_DEREF"):
            return [variables.get(name, OTHER)]
        if step.name == "LOAD_FAST_AND_CLEAR":
            return [variables.pop(name, OTHER)]
        if not step.name.startswith(("STORE_", "DELETE_")):
            raise CannotTrace
        value = self._meanings.kept(self._pop(1)[0]) if step.name.startswith("STORE_") else OTHER
        if name not in self._captured:
            variables[name] = value
        elif variables.get(name, OTHER) is OTHER:
            self._meanings.escape(value)
        else:  # An inner function is traced with the value that it had.
            raise CannotTrace
        return []

    def _load(self, step: Instruction) -> list[Any]:
        if step.name == "LOAD_GLOBAL":
            return [NULL] * (step.effect - 1) + [self._meanings.named(self._function, step.argument)]
        if step.name != "LOAD_CONST":
            return self._unknown(step)
        if not isinstance(code := step.argument, CodeType):
            return [self._meanings.constant(code)]
        if not code.co_flags & CO_OPTIMIZED:  # The body of a class.
            raise CannotTrace
        self._captured = self._captured.union(code.co_freevars)
        inner = Nested(code, self._function, tuple(self._variables.get(name, OTHER) for name in code.co_freevars))
        return [OTHER, inner] if code.co_freevars else [inner]  # The first is for its cells.

    def _operate(self, step: Instruction) -> list[Any]:
        name, argument, meanings = step.name, step.argument, self._meanings
        if name in ("KW_NAMES", "TO_BOOL"):
            return []
        if name == "PUSH_NULL":
            return [NULL]
        if name == "RETURN_GENERATOR":  # From Python 3.15 on, its iterator is on the stack by then.
            return [OTHER] * step.effect
        if name in _DISCARD:
            self._pop(-step.effect)
            return []
        if name == "COPY":
            symbols = self._pop(argument)
            return [*symbols, symbols[0]]
        if name == "SWAP":
            symbols = self._pop(argument)
            return [symbols[-1], *symbols[1:-1], symbols[0]]
        if name in ("MAKE_FUNCTION", "SET_FUNCTION_ATTRIBUTE"):
            *parts, function = self._pop(1 - step.effect)
            meanings.escape(*parts)
            return [function]
        if name == "GET_ITER":
            return [meanings.iterator(self._pop(1)[0])] + [NULL] * step.effect
        if name == "UNPACK_SEQUENCE" and argument == 2 and self._stack and type(self._stack[-1]) is KeyAndValue:
            return [self._stack.pop().value, OTHER]
        if name == "STORE_ATTR":
            value, owner = self._pop(2)
            meanings.escape(value)
            meanings.store_attribute(owner, argument)
            return []
        return self._combine(step)

    def _combine(self, step: Instruction) -> list[Any]:
        name, argument, meanings = step.name, step.argument, self._meanings
        if name in ("BUILD_TUPLE", "BUILD_LIST", "BUILD_SLICE"):
            cls = {"BUILD_TUPLE": tuple, "BUILD_LIST": list, "BUILD_SLICE": slice}[name]
            return [meanings.built(cls, self._pop(argument))]
        if name == "LIST_EXTEND" and argument == 1:
            return [meanings.extended(*self._pop(2))]
        if name == "BINARY_OP" and argument % _IN_PLACE in _ARITHMETIC and argument < 2 * _IN_PLACE:
            return [meanings.arithmetic(_ARITHMETIC[argument % _IN_PLACE], *self._pop(2))]
        if name == "COMPARE_OP":
            return [meanings.arithmetic(_COMPARISONS[argument >> _BITS_BELOW_COMPARISON], *self._pop(2))]
        if name == "CONTAINS_OP":
            key, container = self._pop(2)
            meanings.contains(container, key)
            return [OTHER]
        if name.startswith(_ONE_RESULT) or name in ("YIELD_VALUE", "UNPACK_SEQUENCE"):
            used = 1 if name == "UNPACK_SEQUENCE" else 1 - step.effect
            meanings.escape(*self._pop(used))
            return [OTHER] * (used + step.effect)
        if name.startswith(_ONLY_POP):
            meanings.escape(*self._pop(-step.effect))
            if name.startswith("LIST_") and len(self._stack) >= argument:  # That list is no longer as it was built.
                meanings.escape(self._stack[-argument])
                self._stack[-argument] = OTHER
            return []
        return self._unknown(step)

    def _unknown(self, step: Instruction) -> list[Any]:
        self._let_all_go()
        self._stack = self._resized(step.effect)
        return []
