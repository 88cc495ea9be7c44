"""Sees which functions start. One of which the listener has heard enough costs next to nothing from then on.

From Python 3.12 that is `sys.monitoring`, and on 3.11 the extension. Neither disturbs a debugger or a profiler.
"""

import dis
import operator
import sys
from collections import deque
from functools import partial
from types import CellType, CodeType, FrameType, FunctionType
from typing import Any

from snapshot import _extension, libraries
from snapshot._process import held
from snapshot._running import PAUSED, here
from snapshot.inputs.observers import Actor, Interest, Listener, makers
from snapshot.inputs.observers.reporting import reporting
from snapshot.keys.origins import definitions, packages
from snapshot.keys.walk.reach import Body

_FREE_TOOLS = (4, 3)  # The numbers that `sys.monitoring` has set aside for no kind of tool.
_NOT_NOW = Interest.NOT_NOW  # Looking it up would cost as much as the rest of a call.


def _report(listener: Listener, body: Body, caller: FrameType | None) -> bool:
    with reporting(listener, is_only_chance=True):
        return listener.code_started(Actor(here().ident, caller), body)
    return True


def _report_call(listener: Listener, frame: FrameType, offset: int) -> None:
    if here().attention != PAUSED:
        with reporting(listener):
            listener.call_made(Actor(here().ident, frame), frame.f_code, offset)


class MonitoringObserver:
    def __init__(self) -> None:
        self._monitoring: Any = getattr(sys, "monitoring", None)
        self._tool: int | None = None
        self._silenced: list[CodeType] = []
        self._watched: dict[CodeType, set[int]] = {}
        self._makers = makers.Makers()

    @property
    def sees_all(self) -> bool:
        return self._tool is not None

    def start(self, listener: Listener) -> None:
        monitoring, self._listener = self._monitoring, listener
        self._is_consumer = (lambda: False) if _extension.libc is None else _extension.libc.is_consumer
        self._tool = next((tool for tool in _FREE_TOOLS if monitoring.get_tool(tool) is None), None)
        if self._tool is not None:
            monitoring.use_tool_id(self._tool, "snapshot")
            for event, hook in self._hooks().items():
                monitoring.register_callback(self._tool, event, hook)
            self.renew()
            self.refresh()

    def _hooks(self) -> dict[int, Any]:
        events = self._monitoring.events
        return {
            events.PY_START: self._on_start,
            events.CALL: self._on_call,
            events.PY_RETURN: self._on_end,
            events.PY_UNWIND: self._on_end,
        }

    def _global_events(self) -> int:
        events = self._monitoring.events
        return int(events.PY_START | events.PY_UNWIND if self._makers.watched else events.PY_START)

    def _local_events(self, code: CodeType) -> int:
        events = self._monitoring.events
        calls = events.CALL if code in self._watched else 0
        return calls | (events.PY_RETURN if id(code) in self._makers.watched else 0)

    def refresh(self) -> None:
        """Once modules have been loaded."""
        if not all(libraries.keep_from_compilers(hook.__code__) for hook in self._hooks().values()):
            self.stop()

    def renew(self) -> None:
        """The listener hears of all code again. `restart_events` would do that to every other tool too."""
        if (tool := self._tool) is None:
            return
        monitoring, event = self._monitoring, self._monitoring.events.PY_START
        silenced, self._silenced = self._silenced, []
        steps = [partial(monitoring.set_events, tool, 0)]
        for code in silenced:
            steps += [partial(monitoring.set_local_events, tool, code, on) for on in (event, self._local_events(code))]
        steps.append(partial(monitoring.set_events, tool, self._global_events()))
        deque(map(operator.call, steps), 0)  # All in C, so that no other thread runs while the event is off.

    def stop(self) -> None:
        tool, self._tool = self._tool, None
        if tool is None:
            return
        self._monitoring.set_events(tool, 0)
        while self._watched:
            self._monitoring.set_local_events(tool, self._watched.popitem()[0], 0)
        for code in list(self._makers.watched.values()):
            self._monitoring.set_local_events(tool, code, 0)
        self._makers = makers.Makers()
        held.making.clear()
        while self._silenced:
            code = self._silenced.pop()
            self._monitoring.set_local_events(tool, code, self._monitoring.events.PY_START)
            self._monitoring.set_local_events(tool, code, 0)
        for event in self._hooks():
            self._monitoring.register_callback(tool, event, None)
        self._monitoring.free_tool_id(tool)

    def _on_start(self, code: CodeType, offset: int) -> Any:
        is_a_maker = id(code) in self._makers.watched
        if is_a_maker:
            frame = sys._getframe(1)
            makers.note_start(self._listener, id(frame), self._makers.running_in(frame))
        if self._is_consumer() and not code.co_filename.startswith(packages.OUR_FILES):
            return None
        interest = self._listener.interest_in(code)
        if interest is _NOT_NOW:
            return None
        if interest is Interest.NOW:
            frame = sys._getframe(1)
            variables = dict(frame.f_locals) if definitions.is_function(code) else {}
            if not _report(self._listener, Body(code, frame.f_globals, variables), frame.f_back):
                return None
        if is_a_maker:
            return None
        self._silenced.append(code)
        return self._monitoring.DISABLE

    def _on_end(self, code: CodeType, offset: int, outcome: Any) -> None:
        if id(code) in self._makers.watched:
            makers.note_end(self._listener, id(sys._getframe(1)))

    def watch_makers(self, functions: list[Any]) -> None:
        if self._tool is not None and (new := self._makers.add(functions)):
            self._silenced += new  # Some may be, and renewing sets the events of each.
            self.renew()

    def watch_calls(self, code: CodeType, offsets: set[int]) -> bool:
        """For a function that is starting: reports when it makes one of these calls. False if that cannot be seen."""
        if self._tool is None:
            return False
        self._watched.setdefault(code, set()).update(offsets)
        self._monitoring.set_local_events(self._tool, code, self._local_events(code))
        return True

    def _on_call(self, code: CodeType, offset: int, function: Any, first: Any) -> None:
        if offset in self._watched.get(code, ()):
            _report_call(self._listener, sys._getframe(1), offset)


class FrameObserver:
    """Python 3.11 tells of a call of C only to a tracer. So one is set while a function with watched calls runs."""

    def __init__(self) -> None:
        self._watched: dict[CodeType, _WatchedCalls] = {}
        self._tracer = self._on_event
        self._makers = makers.Makers()

    @property
    def sees_all(self) -> bool:
        return _extension.libc is not None and bool(_extension.libc.is_following())

    def start(self, listener: Listener) -> None:
        self._listener = listener
        self.renew()

    def refresh(self) -> None:
        hooks = (self._on_start, self._on_event, self._on_maker)
        if not all(libraries.keep_from_compilers(hook.__code__) for hook in hooks):
            self.stop()

    def renew(self) -> None:
        if _extension.libc is not None:
            _extension.libc.follow(self._on_start)
            self.refresh()

    def stop(self) -> None:
        if _extension.libc is not None:
            _extension.libc.follow(None)
        self._watched.clear()
        self._makers = makers.Makers()
        held.making.clear()
        if sys.gettrace() is self._tracer:
            sys.settrace(None)

    def _on_start(self, code: CodeType, function: FunctionType, first: Any) -> bool:
        interest = self._listener.interest_in(code)
        if interest is _NOT_NOW:
            return False
        if interest is Interest.NEVER_AGAIN:
            return True
        parameters = code.co_varnames[: code.co_argcount]
        variables = dict(zip(reversed(parameters), reversed(function.__defaults__ or ())))
        variables |= (function.__kwdefaults__ or {}) | definitions.closure(function)
        if parameters and type(first) is not CellType:
            variables[parameters[0]] = first
        return _report(self._listener, Body(code, function.__globals__, variables), sys._getframe().f_back)

    def watch_makers(self, functions: list[Any]) -> None:
        for code in self._makers.add(functions) if self.sees_all else ():
            _extension.libc.follow_maker(code, self._on_maker)

    def _on_maker(self, call: int, function: FunctionType | None) -> None:
        if function is None:
            makers.note_end(self._listener, call)
        elif (maker := id(function.__code__)) in self._makers.innermost:
            makers.note_start(self._listener, call, maker)
        else:
            makers.note_start(self._listener, call, self._makers.decorated_by(definitions.closure(function).values()))

    def watch_calls(self, code: CodeType, offsets: set[int]) -> bool:
        if not self.sees_all or sys.gettrace() not in (None, self._tracer):
            return False
        if code not in self._watched or not offsets <= self._watched[code].offsets:
            self._watched[code] = _WatchedCalls(code, offsets)
        sys.settrace(self._tracer)
        return True

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> Any:
        watched = self._watched.get(frame.f_code)
        if watched is None:
            return None
        if event == "return" or frame.f_lasti > watched.last_chance:
            frame.f_trace = None
            if not _has_traced_caller(frame, self._tracer) and sys.gettrace() is self._tracer:
                sys.settrace(None)
            return None
        if event == "opcode" and frame.f_lasti in watched.offsets:
            _report_call(self._listener, frame, frame.f_lasti)
        elif event != "opcode":
            frame.f_trace_opcodes = frame.f_lineno in watched.lines
        return self._tracer


class _WatchedCalls:
    def __init__(self, code: CodeType, offsets: set[int]) -> None:
        instructions = list(dis.get_instructions(code))
        self.offsets = set(offsets)
        self.lines = {each.positions.lineno for each in instructions if each.offset in offsets and each.positions}
        self.last_chance = max(offsets)  # No instruction after this one leads back to them.
        for each in instructions:
            if each.opcode in dis.hasjrel and each.argval <= self.last_chance < each.offset:
                self.last_chance = each.offset


def _has_traced_caller(frame: FrameType, tracer: Any) -> bool:
    caller = frame.f_back
    while caller is not None and caller.f_trace is not tracer:
        caller = caller.f_back
    return caller is not None


def code_observer() -> MonitoringObserver | FrameObserver:
    return MonitoringObserver() if hasattr(sys, "monitoring") else FrameObserver()
