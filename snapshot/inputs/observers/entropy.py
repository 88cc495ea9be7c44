"""Sees a random generator being made without a seed, and tells a choice among one from a real draw."""

import random
from collections.abc import Sized
from types import FrameType
from typing import Any

from snapshot._running import PAUSED, here
from snapshot.inputs import callers
from snapshot.inputs.observers import Actor, Listener, generators
from snapshot.inputs.observers.swapping import Around, CallObserver, SwappedCall
from snapshot.keys.bytecode.flow import call_at, first_use_of_result

_SHARED: Any = vars(random)["_inst"]
_UNSEEDED = "makes a random generator without a seed"
_SET_STATE = ("seed", "setstate", "set_state")
_COPY_GENERATORS = ("copy", "pickle", "numpy.random._pickle")


def _seeded(listener: Listener, actor: Actor, arguments: tuple[Any, ...]) -> None:
    if arguments[0] is None and not _is_replaced(actor.frame):
        listener.drew(actor, _UNSEEDED)


def _took_entropy(listener: Listener, actor: Actor, _: tuple[Any, ...]) -> None:
    """NumPy takes some for each new generator, even for one that it goes on to give a seed or another's state."""
    caller = actor.frame and actor.frame.f_back
    if caller is None or _is_replaced(actor.frame):
        return
    if caller.f_globals.get("__name__") in ("random", "secrets"):
        if set(callers.libraries(caller)) <= {"random", "secrets"}:
            listener.drew(actor, "draws from the system's entropy")
        return
    name, argument = call_at(caller)
    if name != "jumped" and not (name == "RandomState" and argument is not None):
        listener.drew(actor, _UNSEEDED)


def _is_replaced(frame: FrameType | None) -> bool:
    """Whether the generator gets a seed, or another's state, before it draws."""
    caller = next((each for each in callers.frames(frame) if each.f_globals.get("__name__") != "random"), None)
    if caller is not None and (call_at(caller)[0] in ("load", "loads") or first_use_of_result(caller) in _SET_STATE):
        return True
    return any(module in _COPY_GENERATORS for module in callers.libraries(frame))


def _choosing(listener: Listener, _: Actor, arguments: tuple[Any, ...]) -> Around | None:
    is_among_one = len(arguments) > 1 and isinstance(arguments[1], Sized) and len(arguments[1]) == 1
    return generators.drawing_idly(listener, "random") if arguments[0] is _SHARED and is_among_one else None


class EntropyObserver(CallObserver):
    def __init__(self) -> None:
        super().__init__(
            [
                SwappedCall("random", "Random.seed", _seeded, parameter="a"),
                SwappedCall("random", "SystemRandom.getrandbits", _took_entropy),
                SwappedCall("random", "Random.choices", _choosing, is_optional=True),
            ]
        )

    def start(self, listener: Listener) -> None:
        """All other choices go through one method. It is replaced on the global generator, so no other is slowed."""
        super().start(listener)

        def below(count: int) -> Any:
            if count != 1 or here().attention == PAUSED:
                return vars(random.Random)["_randbelow"](_SHARED, count)
            with generators.drawing_idly(listener, "random"):
                return vars(random.Random)["_randbelow"](_SHARED, count)

        vars(_SHARED).setdefault("_randbelow", below)

    def stop(self) -> None:
        super().stop()
        if getattr(vars(_SHARED).get("_randbelow"), "__globals__", None) is globals():
            del vars(_SHARED)["_randbelow"]
