"""Follows values through a function's instructions: what each call calls, and where the results of some calls end up.

A subclass says which calls are origins of such results, and which swallow them. Any instruction that is not known
here lets them escape, so a gap in this module makes more count, never less.
"""

import sys
from collections.abc import Mapping
from functools import lru_cache
from itertools import pairwise
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from snapshot.keys.bytecode.instructions import JUMPS, Instruction, steps_of
from snapshot.keys.origins import packages

UNKNOWN: Any = object()

_MAKE_ONE_RESULT = ("BINARY_", "BUILD_", "COMPARE_OP", "CONTAINS_OP", "CONVERT_VALUE", "FORMAT_", "UNARY_", "TO_BOOL")
_END_A_PATH = ("JUMP", "JUMP_NO_INTERRUPT", "RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
_LOSE_NOTHING = ("POP_TOP", "PUSH_NULL", "BEFORE_WITH", "LOAD_", "RAISE_VARARGS", "RETURN_CONST", "IS_OP", "JUMP")
_SUBTRACTIONS = (10, 23)  # As the argument of BINARY_OP.


class Value(NamedTuple):
    name: str = ""  # Dotted, as far as it is known. It starts with a dot for an attribute of something unknown.
    thing: Any = UNKNOWN
    origins: frozenset[int] = frozenset()  # The offsets of the calls whose results it holds.
    variable: str = ""  # The last name under which it was loaded.

    @property
    def last_name(self) -> str:
        return self.name.rpartition(".")[2] or self.variable


class MadeCall(NamedTuple):
    offset: int
    line: int
    function: Value
    arguments: list[Value]
    keywords: tuple[str, ...]  # Of the last ones.
    is_discarded: bool  # Its result is.


def known(thing: Any, variable: str = "") -> Value:
    cls = type(thing)
    if issubclass(cls, ModuleType):
        name = str(packages.members(thing).get("__name__"))
    elif cls is BuiltinFunctionType and isinstance(thing.__self__, type):
        name = f"{thing.__self__.__module__}.{thing.__qualname__}"
    elif cls in (FunctionType, BuiltinFunctionType, MethodType) or issubclass(cls, type):
        name = f"{getattr(thing, '__module__', '')}.{getattr(thing, '__qualname__', '')}"
    else:
        name = ""
    return Value(name, thing, variable=variable)


def _joined(a: Value, b: Value) -> Value:
    return (a if a.name or not b.name else b)._replace(origins=a.origins | b.origins)


def _origins(values: list[Value]) -> frozenset[int]:
    return frozenset().union(*(value.origins for value in values))


class Flow:
    def __init__(self, code: CodeType, namespace: Mapping[str, Any], variables: Mapping[str, Any]) -> None:
        self._steps, self._namespace = steps_of(code), namespace
        self.variables = {name: known(thing, name) for name, thing in variables.items()}
        self.calls: dict[int, MadeCall] = {}
        self.escaped: set[int] = set()
        self.returned: set[int] = set()
        self._stack: list[Value] = []
        self._keywords: tuple[str, ...] = ()

    def result_of(self, call: MadeCall) -> frozenset[int]:
        """The origins of a call's result."""
        return frozenset()

    def cancel(self, left: Value, right: Value) -> bool:
        """Whether their difference, or their order, has nothing of the origins of either."""
        return False

    def may_keep(self, origin: int) -> bool:
        """Whether such a result may be put into a global or an attribute without escaping."""
        return False

    def run(self) -> None:
        for _ in range(2):  # A loop can carry a value backwards.
            waiting: dict[int, list[Value]] = {}  # The stack at the target of each jump.
            self._stack, has_ended = [], False
            for index, step in enumerate(self._steps):
                if (other := waiting.pop(step.offset, None)) is not None:
                    self._stack = other if has_ended else self._merged(other)
                self._take(step, self._steps[index + 1 : index + 2])
                if step.opcode in JUMPS:
                    waiting[step.argument] = self._stack + ([Value()] if "OR_POP" in step.name else [])
                has_ended = step.name in _END_A_PATH

    def _merged(self, other: list[Value]) -> list[Value]:
        return [*map(_joined, reversed(self._stack), reversed(other))][::-1]

    def _pop(self, count: int) -> list[Value]:
        return [self._stack.pop() if self._stack else Value() for _ in range(count)][::-1]

    def _take(self, step: Instruction, following: list[Instruction]) -> None:
        name = step.name
        if (loaded := self._loaded(step)) is not None:
            self._stack += [Value()] * (step.effect - 1) + [loaded]
        elif name == "LOAD_ATTR":
            self._stack += [self._attribute(self._pop(1)[0], step.argument)] + [Value()] * step.effect
        elif name == "IMPORT_NAME":
            wanted = self._pop(2)[1].thing
            self._stack.append(self._module(step.argument if wanted else step.argument.partition(".")[0]))
        elif name == "IMPORT_FROM":
            self._stack.append(self._attribute(self._stack[-1] if self._stack else Value(), step.argument))
        elif name == "KW_NAMES":
            self._keywords = step.argument
        elif name in ("CALL", "CALL_KW", "CALL_FUNCTION_EX"):
            self._call(step, is_discarded=[each.name for each in following] == ["POP_TOP"])
        elif name.startswith("STORE_") and name not in ("STORE_SUBSCR", "STORE_SLICE"):
            self._store(step, self._pop(-step.effect)[0])
        elif name in ("COPY", "SWAP") and len(self._stack) >= step.argument:
            top, other = self._stack[-1], self._stack[-step.argument]
            self._stack[-step.argument] = other if name == "COPY" else top
            self._stack[-1:] = [top, other] if name == "COPY" else [other]
        elif name.startswith(_MAKE_ONE_RESULT):
            self._combine(step, self._pop(1 - step.effect))
        else:
            self._other(step)

    def _loaded(self, step: Instruction) -> Value | None:
        if step.name == "LOAD_CONST":
            return Value(thing=step.argument)
        if step.name not in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_DEREF"):
            return None
        name = step.argument
        if name in self.variables:
            return self.variables[name]._replace(variable=name)
        is_global = step.name in ("LOAD_GLOBAL", "LOAD_NAME") and name in self._namespace
        return known(self._namespace[name], name) if is_global else Value(variable=name)

    @staticmethod
    def _module(name: str) -> Value:
        return Value(name, sys.modules.get(name, UNKNOWN))

    @staticmethod
    def _attribute(owner: Value, name: str) -> Value:
        is_module = issubclass(type(owner.thing), ModuleType)
        thing = packages.members(owner.thing).get(name, UNKNOWN) if owner.thing is not UNKNOWN else UNKNOWN
        held = known(thing, name).name if not is_module or type(thing) is BuiltinFunctionType else ""
        return Value(held or f"{owner.name}.{name}", thing, owner.origins, name)

    def _store(self, step: Instruction, value: Value) -> None:
        if step.name != "STORE_FAST":
            is_captured = step.name == "STORE_DEREF"
            self.escaped.update(origin for origin in value.origins if is_captured or not self.may_keep(origin))
        if step.name != "STORE_ATTR":
            earlier = self.variables.get(step.argument)
            self.variables[step.argument] = value if earlier is None else _joined(value, earlier)

    def _call(self, step: Instruction, is_discarded: bool) -> None:
        values, keywords = self._pop(step.argument + 2 if step.name == "CALL" else 1 - step.effect), self._keywords
        if step.name == "CALL_KW":
            keywords = values.pop().thing
        self._keywords = ()
        function = _joined(*values[:2]) if values[0].name or not values[1].variable else _joined(*values[1::-1])
        keywords = keywords if isinstance(keywords, tuple) else ()
        call = self.calls[step.offset] = MadeCall(step.offset, step.line, function, values[2:], keywords, is_discarded)
        self._stack.append(Value(origins=self.result_of(call)))

    def _combine(self, step: Instruction, values: list[Value]) -> None:
        compares = step.name == "COMPARE_OP" or (step.name == "BINARY_OP" and step.argument in _SUBTRACTIONS)
        self._stack.append(Value() if compares and self.cancel(*values) else Value(origins=_origins(values)))

    def _other(self, step: Instruction) -> None:
        used = self._stack[-max(-step.effect, 1) :]
        if step.name == "RETURN_VALUE":
            self.returned |= _origins(used)
        elif "_OR_POP" in step.name or not (step.name.startswith(_LOSE_NOTHING) or step.name.endswith("_NONE")):
            self.escaped |= _origins(used)
        self._pop(max(-step.effect, 0))
        self._stack += [Value()] * step.effect


@lru_cache(256)
def _calls_in(code: CodeType) -> dict[int, MadeCall]:
    flow = Flow(code, {}, {})
    flow.run()
    return flow.calls


def call_at(frame: FrameType) -> tuple[str, Any]:
    """The last name of what the frame is calling, and the call's first argument: None if it has none, or `UNKNOWN`."""
    calls = _calls_in(frame.f_code)
    if (offset := min((each for each in calls if each >= frame.f_lasti), default=None)) is None:
        return "", None
    call = calls[offset]
    if not call.arguments:
        return call.function.last_name, None
    first = call.arguments[0]
    if first.thing is UNKNOWN and not first.name and first.variable:
        return call.function.last_name, frame.f_locals.get(first.variable, frame.f_globals.get(first.variable, UNKNOWN))
    return call.function.last_name, first.thing


def first_use_of_result(frame: FrameType) -> str:
    """The attribute that the frame is sure to take first, from what its present call gives. Empty if there is none."""
    steps = [step for step in steps_of(frame.f_code) if step.offset >= frame.f_lasti]
    call = next((index for index, step in enumerate(steps) if step.name.startswith("CALL")), len(steps))
    after = steps[call + 1 :]
    if not after or after[0].name != "STORE_FAST":
        return ""
    for step, following in pairwise(after[1:]):
        if step.opcode in JUMPS:
            break
        if step.name.startswith("LOAD_FAST") and step.argument == after[0].argument:
            return str(following.argument) if following.name == "LOAD_ATTR" else ""
    return ""
