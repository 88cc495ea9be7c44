"""Finds the calls by which the user's code asks for the date, or for the system's entropy.

A clock that only times or logs does not count. So a reading is followed through the function and through its helpers,
to see whether more than a log, or the difference of two readings, gets it.
"""

import time
from collections.abc import Container, Iterable, Mapping
from types import BuiltinFunctionType, CodeType, FunctionType
from typing import Any, NamedTuple

from snapshot import libraries
from snapshot.keys.bytecode.flow import Flow, MadeCall, Value, known
from snapshot.keys.origins import definitions
from snapshot.keys.walk.reach import Body, Reach

# With the most arguments that each takes when it reads the clock.
_CLOCKS = {"time.localtime": 0, "time.gmtime": 0, "time.ctime": 0, "time.asctime": 0, "time.strftime": 1}
_STOPWATCHES = ("time.time", "time.time_ns")
_ASK_FOR_THE_DATE = ("now", "today", "utcnow")  # As a method of anything, or as a text for a parser of dates.
_PARSE_DATES = ("datetime64", "Timestamp", "to_datetime", "date_range", "Period")
_ENTROPY = ("os.urandom", "posix.urandom", "nt.urandom", "os.getrandom", "posix.getrandom", "random.SystemRandom")
_ENTROPY_OF_IDS = ("uuid.uuid1", "uuid.uuid4", "uuid.uuid6", "uuid.uuid7", "uuid.uuid8", "secrets.token_")
# The methods of logs, progress bars and trackers, and what else a time goes to without reaching an element.
_SWALLOW = frozenset(
    {"print", "pprint", "debug", "info", "warning", "warn", "error", "exception", "critical", "success", "log", "echo"}
    | {"set_description", "set_postfix", "set_postfix_str", "add_scalar", "sleep"}
)
_WRITE, _BUFFERS = frozenset({"write", "writerow"}), ("StringIO", "BytesIO", "getvalue")
_PARAMETER = -1  # As an origin.
_DEEPEST_HELPER, _DAY_SECONDS = 3, 86_400


class SuspectCall(NamedTuple):
    kind: str
    deed: str
    line: int


class _Readings(Flow):
    def __init__(self, body: Body, earlier_readings: Container[str], depth: int = 0) -> None:
        super().__init__(*body)
        self._earlier_readings, self._depth = earlier_readings, depth
        has_buffer = any(name in body.code.co_names for name in _BUFFERS)
        self._swallow = _SWALLOW if has_buffer else _SWALLOW | _WRITE  # A file is no element, but a buffer may be.
        self._stopwatches: set[int] = set()
        self.clocks: dict[int, SuspectCall] = {}
        self.draws: dict[int, SuspectCall] = {}
        self.helpers: dict[int, CodeType] = {}  # By the offset of their calls: those that return a reading.

    def result_of(self, call: MadeCall) -> frozenset[int]:
        function = call.function
        given = function.origins.union(*(argument.origins for argument in call.arguments))
        if type(function.thing) is FunctionType and _is_users(function.thing):
            return self._result_of_helper(call, function.thing)
        if function.name.startswith(_ENTROPY + _ENTROPY_OF_IDS):
            self.draws[call.offset] = SuspectCall("random", f"calls `{function.last_name}`", call.line)
        elif libraries.draws_unseen(function.name):
            deed = f"may draw from the global random generator of {function.name.partition('.')[0]}"
            self.draws[call.offset] = SuspectCall("random", deed, call.line)
        elif _is_clock(call):
            self.clocks[call.offset] = SuspectCall("time", f"asks for the date with `{function.last_name}`", call.line)
            if function.name in _STOPWATCHES:
                self._stopwatches.add(call.offset)
            return frozenset([call.offset])
        if call.is_discarded and function.last_name not in self._swallow:  # It may keep them, as `append` does.
            self.escaped.update(*(argument.origins for argument in call.arguments))
        return given

    def _result_of_helper(self, call: MadeCall, helper: FunctionType) -> frozenset[int]:
        code, given = helper.__code__, frozenset[int]().union(*(argument.origins for argument in call.arguments))
        if self._depth >= _DEEPEST_HELPER:
            self.escaped |= given
            return given
        inner = _Readings(
            Body(code, helper.__globals__, definitions.closure(helper)), self._earlier_readings, self._depth + 1
        )
        parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        positional = len(call.arguments) - len(call.keywords)
        for name, argument in zip([*(*parameters, *[""] * positional)[:positional], *call.keywords], call.arguments):
            rest = code.co_varnames[len(parameters) : len(parameters) + 2]
            for variable in ([name] if name in parameters else rest) if argument.origins else ():
                inner.variables[variable] = Value(origins=frozenset([_PARAMETER]))
        if given or _may_read_a_clock(code):
            inner.run()
        if _PARAMETER in inner.escaped:
            self.escaped |= given
        result = given if _PARAMETER in inner.returned else frozenset()
        if inner.returned - {_PARAMETER}:
            self.helpers[call.offset] = code
            return result | {call.offset}
        return result

    def cancel(self, left: Value, right: Value) -> bool:
        return all(value.origins or self._is_earlier_reading(value) for value in (left, right))

    def _is_earlier_reading(self, value: Value) -> bool:
        if value.variable in self._earlier_readings:
            return True
        return bool(value.variable) and type(value.thing) is float and 0 <= time.time() - value.thing < _DAY_SECONDS

    def may_keep(self, origin: int) -> bool:
        return origin in self._stopwatches


def _is_users(function: FunctionType) -> bool:
    return definitions.is_users_code(function.__code__, function.__globals__)


def _is_clock(call: MadeCall) -> bool:
    name, last_name = call.function.name, call.function.last_name
    if name in _STOPWATCHES or len(call.arguments) <= _CLOCKS.get(name, -1):
        return True
    if "." in name and last_name in _ASK_FOR_THE_DATE:
        return True
    texts = (argument.thing for argument in call.arguments if type(argument.thing) is str)
    return last_name in _PARSE_DATES and any(text in _ASK_FOR_THE_DATE for text in texts)


def handed_on(reach: Reach) -> list[SuspectCall]:
    """Such functions that the pipeline holds and that none of its code names, as a field's default."""
    named = {id(value) for body in reach.bodies for value in _named_by(body)}
    return among(value for value in list(reach.objects.values()) if id(value) not in named)


def among(values: Iterable[Any]) -> list[SuspectCall]:
    """For those that are such functions, and that other code may call."""
    calls = []
    for function in (known(value) for value in values if type(value) in (FunctionType, BuiltinFunctionType)):
        deed = f"holds `{function.last_name}` for other code to call"
        if function.name.startswith(_ENTROPY + _ENTROPY_OF_IDS):
            calls.append(SuspectCall("random", deed, 0))
        elif function.name.startswith("datetime.") and function.last_name in _ASK_FOR_THE_DATE:
            calls.append(SuspectCall("time", deed, 0))
    return calls


def _named_by(body: Body) -> list[Any]:
    names = {name for code in definitions.nested(body.code) for name in code.co_names}
    return [*body.variables.values(), *(body.namespace[name] for name in names & body.namespace.keys())]


def _may_read_a_clock(code: CodeType) -> bool:
    return bool(code.co_names or code.co_freevars)


class SuspectCalls(NamedTuple):
    """Of one function, by the offsets of their calls."""

    certain: dict[int, SuspectCall]
    returned: dict[int, SuspectCall]  # Readings that only its caller gets.
    helpers: Mapping[CodeType, bool]  # Those that return a reading, with whether it goes further than a log here.


def of(body: Body, earlier_readings: Container[str]) -> SuspectCalls:
    """`earlier_readings` are names that may hold a time which some other code has read."""
    flow = _Readings(body, earlier_readings)
    flow.run()
    helpers: dict[CodeType, bool] = {}
    for offset, code in flow.helpers.items():
        helpers[code] = helpers.get(code, False) or offset in flow.escaped or offset in flow.returned

    def clocks_at(offsets: set[Any]) -> dict[int, SuspectCall]:
        return {offset: suspect for offset, suspect in flow.clocks.items() if offset in offsets}

    return SuspectCalls(flow.draws | clocks_at(flow.escaped), clocks_at(flow.returned - flow.escaped), helpers)
