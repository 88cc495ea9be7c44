"""Objects that are restored in place: those with `state_dict`, those of Flax's NNX, and random generators."""

import random
import sys
from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple

from snapshot.checkpoint.state.torch_values import is_a


class StateKind(Enum):
    GENERATOR = auto()
    ITERATOR = auto()  # One of ours.
    MODULE = auto()
    OPTIMIZER = auto()
    NNX = auto()
    OTHER = auto()


class Access(NamedTuple):
    kind: StateKind
    get: Callable[[], Any]
    set: Callable[[Any], Any]


def access(value: Any) -> Access | None:
    if isinstance(value, type):
        return None
    if (generator := _of_generator(value)) is not None:
        return generator
    if all(callable(getattr(type(value), name, None)) for name in ("state_dict", "load_state_dict")):
        return Access(_kind_of(value), value.state_dict, value.load_state_dict)
    if any(is_a(value, "flax.nnx", name) for name in ("Module", "Optimizer", "Rngs", "Metric")):
        nnx = sys.modules["flax.nnx"]
        return Access(StateKind.NNX, partial(nnx.state, value), partial(nnx.update, value))
    return None


def _kind_of(value: Any) -> StateKind:
    if any(base.__module__.startswith("snapshot.") for base in type(value).__mro__):
        return StateKind.ITERATOR
    if is_a(value, "torch.nn", "Module"):
        return StateKind.MODULE
    return StateKind.OPTIMIZER if is_a(value, "torch.optim", "Optimizer") else StateKind.OTHER


def _of_generator(value: Any) -> Access | None:
    generator = partial(Access, StateKind.GENERATOR)
    if value is random or (isinstance(value, random.Random) and not isinstance(value, random.SystemRandom)):
        return generator(value.getstate, value.setstate)
    if (numpy := sys.modules.get("numpy.random")) is not None:
        if value is numpy or isinstance(value, numpy.RandomState):
            return generator(lambda: value.get_state(legacy=False), value.set_state)
        if isinstance(value, numpy.Generator | numpy.BitGenerator):
            bits = getattr(value, "bit_generator", value)
            return generator(lambda: bits.state, lambda state: setattr(bits, "state", state))
    return generator(value.get_state, value.set_state) if is_a(value, "torch", "Generator") else None


def shares_seed(generator: Any, state: Any) -> bool:
    """Whether `state` is known to come from the seed that the generator has. Only some states tell."""
    if is_a(generator, "torch", "Generator"):
        other = type(generator)(generator.device).set_state(state)
        return bool(other.initial_seed() == generator.initial_seed())
    found = _of_generator(generator)
    own = None if found is None else found.get()
    if not (isinstance(own, dict) and isinstance(state, dict) and "inc" in own.get("state", ())):
        return False
    return bool(own["state"]["inc"] == state["state"].get("inc"))


def reseed(generator: Any, seed: int) -> None:
    if is_a(generator, "torch", "Generator"):
        generator.manual_seed(seed)
    elif hasattr(generator, "seed"):
        generator.seed(seed % 2**32)  # NumPy's old kind takes no more bits.
    else:
        bits = getattr(generator, "bit_generator", generator)
        bits.state = type(bits)(seed).state
