"""Works out what code does with each global and variable: which fields it reads, and where it lets go of the whole.

It follows the interpreter's stack through the few instructions that it knows. At any other, and at every jump, all
that is on the stack escapes. So a gap in this module makes more count, never less.
"""

from collections import defaultdict
from collections.abc import Callable
from types import CodeType
from typing import Any, NamedTuple, TypeAlias

from snapshot.keys.bytecode.instructions import JUMPS, VARIABLES, Instruction

# The ways to get a field: `x.name`, `getattr(x, "name")`, `x["name"]` and `x.get("name")`.
ATTRIBUTE, BY_NAME, KEY, GET = "attribute", "by name", "key", "get"
# The last access of a chain, if its value does not escape. It is called, passed to a `Callee`, tested for None, or has
# an attribute assigned.
CALL, PASS, TEST, STORE = "call", "pass", "test", "store"

_ONE_RESULT = ("BINARY_", "BUILD_", "COMPARE_OP", "CONTAINS_OP", "CONVERT_VALUE", "FORMAT_", "IS_OP", "UNARY_")
_LONGEST_CHAIN, _MOST_USES = 12, 1000  # Aliases of aliases could multiply without end.


class Hop(NamedTuple):
    kind: str
    name: Any = None


Chain: TypeAlias = tuple[Hop, ...]


class Ref(NamedTuple):
    """A value that the code has got from a global, or from a variable, which is known by its number."""

    is_global: bool
    root: str
    chain: Chain = ()

    def then(self, kind: str, name: Any = None) -> "Ref":
        return self._replace(chain=(*self.chain, Hop(kind, name)))


class Callee(NamedTuple):
    function: Ref
    parameter: int | str


class Use(NamedTuple):
    chain: Chain = ()
    line: int = 0


class _Constant(NamedTuple):
    value: Any


WHOLE = (Use(),)
_NULL = object()  # What the interpreter puts beside a function that is to be called.


def attributes(*names: str) -> Chain:
    return tuple(Hop(ATTRIBUTE, name) for name in names)


class Tracer:
    """Takes in a function and those inside it."""

    def __init__(self) -> None:
        self._uses: dict[tuple[bool, str], list[Use]] = defaultdict(list)
        self._aliases: dict[tuple[bool, str], list[tuple[Chain, str]]] = defaultdict(list)
        self.assigned: set[str] = set()  # Variables.
        self._stack: list[Any] = []
        self._line = 0

    def escape(self, is_global: bool, root: str) -> None:
        self._uses[is_global, root].append(Use((), self._line))

    def uses_of(self, is_global: bool, root: str, visiting: frozenset[str] = frozenset()) -> list[Use]:
        """With the uses of the variables that it was assigned to."""
        found = list(self._uses.get((is_global, root), ()))
        for chain, alias in self._aliases.get((is_global, root), ()):
            later = WHOLE if alias in visiting or len(visiting) > 4 else self.uses_of(False, alias, visiting | {alias})
            found += [Use((chain + use.chain)[:_LONGEST_CHAIN], use.line) for use in later or [Use((Hop(TEST),))]]
        return found if len(found) <= _MOST_USES else [Use((), found[0].line)]

    def trace(
        self, code: CodeType, steps: list[Instruction], targets: set[int], variable: Callable[[str], str]
    ) -> None:
        keywords: tuple[str, ...] = ()
        for step in steps:
            name, argument, self._line = step.name, step.argument, step.line or self._line
            if step.offset in targets:
                self._let_go(len(self._stack))
            if name in ("LOAD_GLOBAL", "LOAD_NAME"):
                self._stack += [*[_NULL] * (step.effect - 1), Ref(True, argument)]
            elif name in ("LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_DEREF"):
                self._stack.append(Ref(False, variable(argument)))
            elif name in ("LOAD_CONST", "PUSH_NULL"):
                self._stack.append(_Constant(argument) if name == "LOAD_CONST" else _NULL)
            elif name == "LOAD_ATTR":
                (owner,) = self._pop(1)
                self._stack += [owner.then(ATTRIBUTE, argument) if type(owner) is Ref else None, *[_NULL] * step.effect]
            elif name == "KW_NAMES":
                keywords = argument
            elif name in ("CALL", "CALL_KW"):
                names = self._pop(1)[0] if name == "CALL_KW" else _Constant(keywords)
                self._call(argument, names.value if type(names) is _Constant else None)
                keywords = ()
            elif not self._ends_use(code, step, variable):
                self._other(step, variable)
        self._let_go(len(self._stack))

    def _ends_use(self, code: CodeType, step: Instruction, variable: Callable[[str], str]) -> bool:
        """Deals with the instructions that use the top of the stack without letting it escape."""
        name, top = step.name, self._stack[-1] if self._stack else None
        below = self._stack[-2] if len(self._stack) > 1 else None
        if name in ("STORE_FAST", "STORE_DEREF") and type(top) is Ref and step.argument not in code.co_freevars:
            self.assigned.add(variable(step.argument))
            self._aliases[top.is_global, top.root].append((self._stack.pop().chain, variable(step.argument)))
        elif name == "BINARY_SUBSCR" and type(below) is Ref and _is_key(top):
            self._stack[-2:] = [below.then(KEY, self._stack[-1].value)]
        elif name == "CONTAINS_OP" and type(top) is Ref and _is_key(below):
            self._stack[-2:] = [top.then(GET, self._stack[-2].value).then(TEST)]
        elif (name == "STORE_ATTR" or name.endswith(("IF_NONE", "IF_NOT_NONE"))) and type(top) is Ref:
            self._stack[-1] = top.then(STORE, step.argument) if name == "STORE_ATTR" else top.then(TEST)
            self._let_go(len(self._stack))
        else:
            return False
        return True

    def _other(self, step: Instruction, variable: Callable[[str], str]) -> None:
        if step.name.startswith(_ONE_RESULT) and step.opcode not in JUMPS:
            self._let_go(1 - step.effect)
            self._stack.append(None)
            return
        self._let_go(len(self._stack))
        if step.name == "LOAD_FROM_DICT_OR_GLOBALS":
            self.escape(True, step.argument)
        elif step.opcode in VARIABLES and step.name.startswith(("STORE", "DELETE")):
            self.assigned.add(variable(step.argument))
        elif step.opcode in VARIABLES and step.name != "LOAD_FAST_AND_CLEAR":
            self.escape(False, variable(step.argument))

    def _call(self, count: int, keywords: tuple[str, ...] | None) -> None:
        arguments, below = self._pop(count), self._pop(2)
        function = (
            next((entry for entry in below if type(entry) is Ref), None)
            if any(entry is _NULL for entry in below)
            else None
        )
        if function is None or keywords is None:
            self._release(*below, *arguments)
            self._stack.append(None)
        elif not keywords and function.chain[-1:] == attributes("get") and count and _is_key(arguments[0]):
            self._release(*arguments[1:])
            self._stack.append(function._replace(chain=function.chain[:-1]).then(GET, arguments[0].value))
        elif function in _ASK_BY_NAME and count > 1 and type(arguments[0]) is Ref and _is_key(arguments[1]):
            self._release(function, *arguments[2:])
            self._stack.append(arguments[0].then(BY_NAME, arguments[1].value))
        else:
            self._release(function.then(CALL))
            for parameter, entry in zip((*range(count - len(keywords)), *keywords), arguments):
                self._release(entry.then(PASS, Callee(function, parameter)) if type(entry) is Ref else None)
            self._stack.append(None)

    def _pop(self, count: int) -> list[Any]:
        """What was there before the stack was last let go of is unknown, and so None."""
        return [self._stack.pop() if self._stack else None for _ in range(count)][::-1]

    def _let_go(self, count: int) -> None:
        self._release(*self._pop(count))

    def _release(self, *entries: Any) -> None:
        for entry in entries:
            if type(entry) is Ref:
                self._uses[entry.is_global, entry.root].append(Use(entry.chain, self._line))


_ASK_BY_NAME = (Ref(True, "getattr"), Ref(True, "hasattr"))


def _is_key(entry: Any) -> bool:
    return type(entry) is _Constant and type(entry.value) in (str, int)
