"""Makes async code look like any other to its caller. `asyncio` is imported only if the pipeline has such code."""

import contextvars
from collections.abc import Callable
from types import AsyncGeneratorType, CoroutineType
from typing import Any

from snapshot.inputs import callers
from snapshot.inputs.activity import paused
from snapshot.sources.files import Broken

# Set for a call that runs beside others. Each function in it cancels a task that the call is waiting for.
CANCELLERS: contextvars.ContextVar[set[Callable[[], None]]] = contextvars.ContextVar("cancellers")

callers.calls_pipelines(__name__)


def awaited(value: Any) -> Any:
    """The result of a coroutine, or a generator for an async iterable."""
    with paused():
        from snapshot.writers.pipeline.overlapping import event_loop

    return event_loop.result_of(value) if type(value) is CoroutineType else event_loop.values_of(value)


def blocking(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """It goes by what is returned, since a lambda or a decorator hides that a function is async.

    A record that could not be read fails here, as if the function had raised.
    """

    def call(argument: Any) -> Any:
        if type(argument) is Broken:
            raise argument.error
        result = function(argument)
        if type(result) is CoroutineType or type(result) is AsyncGeneratorType:
            return awaited(result)
        return result

    return call
