"""Looks at random generators without disturbing them."""

import pickle
import random
import sys
from typing import Any

GLOBAL_DRAWS = frozenset(
    {"random", "rand", "randn", "randint", "randperm", "rand_like", "randn_like", "multinomial", "bernoulli"}
)


def is_global(value: Any) -> bool:
    numpy, torch = sys.modules.get("numpy.random"), sys.modules.get("torch")
    return (
        value is vars(random)["_inst"]
        or (numpy is not None and value is numpy.mtrand._rand)
        or (torch is not None and value is getattr(torch, "default_generator", None))
    )


def state_of(value: Any) -> Any:
    """The state of a generator as plain values and arrays, or None for anything else."""
    if isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        return value.getstate()
    if (numpy := sys.modules.get("numpy.random")) is not None:
        if isinstance(value, numpy.RandomState):
            return value.get_state(legacy=False)
        if isinstance(value, numpy.Generator | numpy.BitGenerator):
            bits = getattr(value, "bit_generator", value)
            return bits.state, getattr(bits.seed_seq, "state", None)
    if (torch := sys.modules.get("torch")) is not None and isinstance(value, torch.Generator):
        return value.get_state().numpy()
    return None


def mark(generator: Any) -> bytes:
    """Bytes that change when the generator is used."""
    return pickle.dumps(state_of(generator))


def is_stateful_in_tensorflow(chain: list[str]) -> bool:
    """For the attributes after `tf`."""
    return len(chain) > 1 and not chain[1].startswith(("stateless_", "Generator", "set_seed", "experimental"))
