"""Sees the calls of another library's function, by swapping its code for the time of a pass.

The function stays the same object, so a call is seen under whatever name it was imported.
"""

import functools
import inspect
import sys
from collections.abc import Callable, Container, Iterator
from contextlib import AbstractContextManager, nullcontext
from types import CodeType, FunctionType
from typing import Any, NamedTuple, TypeAlias

from snapshot._running import PAUSED, here
from snapshot.inputs.observers import Actor, Listener
from snapshot.inputs.observers.reporting import reporting
from snapshot.keys import imports
from snapshot.keys.origins import locating, packages

Around: TypeAlias = AbstractContextManager[None]
# It gets the call's arguments, with those by keyword last. What it returns is entered around the call.
Report: TypeAlias = Callable[[Listener, Actor, tuple[Any, ...]], Around | None]

_NOTHING: Around = nullcontext()
_STUB = """
def enclosing({cells}):
    def stub(*arguments, **keywords):
        with "report".__call__(arguments, keywords):
            return "real".__call__(*arguments, **keywords)
        return [{cells}]
    return stub
"""


class SwappedCall(NamedTuple):
    module: str
    name: str  # Dotted, for a method.
    report: Report
    parameter: str = ""  # If any, the report gets only that argument, or None.
    is_optional: bool = False  # Whether a pass that misses its calls errs toward computing again.


@functools.cache
def _stub_with(cells: int) -> CodeType:
    """A function takes only code that has as many captured variables as its own."""
    scope: dict[str, Any] = {}
    exec(_STUB.format(cells=", ".join(f"cell{number}" for number in range(cells))), scope)
    code: CodeType = scope["enclosing"](*range(cells)).__code__
    return code


def _find(call: SwappedCall) -> FunctionType | None:
    function: Any = sys.modules.get(call.module)
    for part in call.name.split("."):
        is_class = isinstance(function, type)
        function = inspect.getattr_static(function, part, None) if is_class else packages.members(function).get(part)
    while isinstance(function, FunctionType) and hasattr(function, "__wrapped__"):  # A decorator, or a patch.
        function = function.__wrapped__
    return function if isinstance(function, FunctionType) else None


def _argument(code: CodeType, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return keywords.get(name, dict(zip(code.co_varnames[: code.co_argcount], arguments)).get(name))


def _has_moved(call: SwappedCall) -> bool:
    if imports.is_loaded(call.module):
        return _find(call) is None and not imports.is_being_imported(call.module)
    return imports.is_loaded(call.module.partition(".")[0]) and locating.spec_of(call.module) is None


class CallObserver:
    sees_paused_threads = False

    def __init__(self, calls: list[SwappedCall]) -> None:
        self._calls = calls
        self._listener: Listener | None = None
        self._found: set[SwappedCall] = set()
        self._swapped: dict[FunctionType, tuple[CodeType, CodeType]] = {}  # Each one's own code, and the stub.

    def start(self, listener: Listener) -> None:
        self._listener = listener
        self.refresh()

    def refresh(self) -> None:
        """Takes in the modules that have been loaded since."""
        for function, call in self._new_functions() if self._listener is not None else ():
            if function not in self._swapped:
                self._swap(function, call)

    def _new_functions(self) -> Iterator[tuple[FunctionType, SwappedCall]]:
        for call in self._calls:
            if call.module in sys.modules and call not in self._found and (function := _find(call)) is not None:
                self._found.add(call)
                yield function, call

    def missing(self, used: Container[str]) -> list[SwappedCall]:
        """Those that matter and that this version of their library has elsewhere. `used` are top-level modules."""
        wanted = (call for call in self._calls if not call.is_optional and call not in self._found)
        return [call for call in wanted if call.module.partition(".")[0] in used and _has_moved(call)]

    def _swap(self, function: FunctionType, call: SwappedCall) -> None:
        code = function.__code__
        real = FunctionType(code, function.__globals__, None, function.__defaults__, function.__closure__)
        real.__kwdefaults__ = function.__kwdefaults__

        def before(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Around:
            listener, running = self._listener, here()
            if listener is None or (running.attention == PAUSED and not self.sees_paused_threads):
                return _NOTHING
            around, given = None, (*arguments, *keywords.values())
            with reporting(listener):
                if call.parameter:
                    given = (_argument(code, call.parameter, arguments, keywords),)
                around = call.report(listener, Actor(running.ident, sys._getframe(1)), given)
            return around or _NOTHING

        template, parts = _stub_with(len(code.co_freevars)), {"report": before, "real": real}
        # With the function's own file, its frame is left out of tracebacks and warnings wherever that one's is.
        stub = template.replace(
            co_consts=tuple(parts.get(constant, constant) for constant in template.co_consts),
            co_name=code.co_name,
            co_qualname=code.co_qualname,
            co_filename=code.co_filename,
            co_firstlineno=code.co_firstlineno,
        )
        if self._swapped.setdefault(function, (code, stub))[1] is stub:
            function.__code__ = stub

    def stop(self) -> None:
        self._listener = None
        self._found.clear()
        while self._swapped:
            function, (code, stub) = self._swapped.popitem()
            if function.__code__ is stub:
                function.__code__ = code
