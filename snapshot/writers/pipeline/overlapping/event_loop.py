"""Runs the user's async code for threads that wait for it.

The loop has a thread of its own, so the caller may be inside another loop, as in a notebook. It lasts as long as the
process, since a client's connections and a semaphore belong to the loop on which they were first used.
"""

import asyncio
import contextvars
import threading
from collections.abc import AsyncIterable, Awaitable, Callable, Coroutine, Generator
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from snapshot._copies import detached
from snapshot._process import held
from snapshot.inputs import callers
from snapshot.inputs.activity import paused
from snapshot.inputs.recording.helping import Scope, scopes_of_this_thread
from snapshot.writers.pipeline.overlapping.awaiting import CANCELLERS

_SCOPES: contextvars.ContextVar[list[Scope]] = contextvars.ContextVar("scopes")
_DEPTH = contextvars.ContextVar("depth", default=0)  # How many loops are waiting for the present code.
_END = object()
_OF_ANOTHER_LOOP = ("different loop", "different event loop", "Event loop is closed", "inside a task")

callers.calls_pipelines(__name__)


def _in_scopes(callback: Callable[..., object], *arguments: Any) -> None:
    with ExitStack() as contexts:
        for scope in _SCOPES.get(()):
            contexts.enter_context(scope())
        callback(*arguments)


class _Loop(asyncio.SelectorEventLoop):
    """Every step of a task is scheduled here, and tasks inherit their context. So what each reads is its call's."""

    def call_soon(self, callback: Any, *arguments: Any, context: Any = None) -> asyncio.Handle:  # type: ignore[override]
        return super().call_soon(_in_scopes, callback, *arguments, context=context)


def _loop() -> _Loop:
    """Async code that reads a dataset blocks its loop meanwhile, so that dataset needs the next one."""
    with held.starting_loop, paused():
        loops: list[_Loop] = held.event_loops
        while len(loops) <= _DEPTH.get():
            loops.append(_Loop())
            threading.Thread(target=loops[-1].run_forever, name="snapshot event loop", daemon=True).start()
        return loops[_DEPTH.get()]


def _start(coroutine: Coroutine[Any, Any, None]) -> Future[None]:
    context = contextvars.copy_context()
    context.run(_SCOPES.set, scopes_of_this_thread())
    context.run(_DEPTH.set, _DEPTH.get() + 1)
    return context.run(asyncio.run_coroutine_threadsafe, coroutine, _loop())


def _wait(answer: Future[Any], task: Future[None]) -> Any:
    """The task is cancelled on an interrupt, and by whoever ends the call that this thread is making."""
    cancellers = CANCELLERS.get(set())

    def cancel() -> None:
        task.cancel()
        answer.cancel()

    cancellers.add(cancel)
    try:
        return answer.result()
    except RuntimeError as error:
        if any(words in str(error) for words in _OF_ANOTHER_LOOP):
            error.add_note(
                "Async code of a pipeline runs on an event loop of its own. Make a new client for it, which no other "
                "loop has used. One that needs a running loop must be made inside the function."
            )
        raise
    finally:
        cancellers.discard(cancel)
        if not answer.done():
            cancel()


async def _deliver(awaitable: Awaitable[Any], answer: Future[Any], copies: bool) -> None:
    """Whatever is raised goes to the waiting thread. Even `SystemExit` must not end the loop."""
    try:
        value = await awaitable
        outcome = partial(answer.set_result, detached(value) if copies else value)
    except BaseException as error:
        outcome = partial(answer.set_exception, error)
    if answer.set_running_or_notify_cancel():
        outcome()


def result_of(awaitable: Awaitable[Any]) -> Any:
    """Where other calls are in flight it is a copy, since they may refill what this one returns."""
    answer: Future[Any] = Future()
    return _wait(answer, _start(_deliver(awaitable, answer, copies=CANCELLERS.get(None) is not None)))


async def _serve(iterable: AsyncIterable[Any], requests: asyncio.Queue[Future[Any] | None]) -> None:
    """One task takes all the steps, as a timeout or a task group that spans a `yield` needs."""

    async def values() -> Any:
        async for value in iterable:
            yield value

    iterator = values()
    while (answer := await requests.get()) is not None:
        await _deliver(anext(iterator, _END), answer, copies=False)
        if answer.cancelled():
            break
    await iterator.aclose()
    if hasattr(iterable, "ag_frame"):
        await iterable.aclose()  # type: ignore[attr-defined]


def values_of(iterable: AsyncIterable[Any]) -> Generator[Any, None, None]:
    """It runs only while a value is asked for."""
    loop, requests = _loop(), asyncio.Queue[Future[Any] | None]()
    task = _start(_serve(iterable, requests))
    try:
        while True:
            answer: Future[Any] = Future()
            loop.call_soon_threadsafe(requests.put_nowait, answer)
            if (value := _wait(answer, task)) is _END:
                return
            yield value
    finally:
        with suppress(RuntimeError):  # The interpreter is exiting.
            loop.call_soon_threadsafe(requests.put_nowait, None)
