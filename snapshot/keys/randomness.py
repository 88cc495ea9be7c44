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


def python_mark() -> int:
    return hash(random.getstate())


def torch_mark(generator: Any) -> int:
    return hash(generator.get_state().numpy().tobytes())


def global_marks() -> dict[str, int]:
    """By library, a number that changes when its global generator is used."""
    marks = {"random": python_mark()}
    if (numpy := sys.modules.get("numpy.random")) is not None and hasattr(numpy, "get_state"):
        marks["numpy.random"] = hash(pickle.dumps(numpy.get_state(legacy=False)))
    if (generator := getattr(sys.modules.get("torch"), "default_generator", None)) is not None:
        marks["torch"] = torch_mark(generator)
    return marks


def drawn_since(marks: dict[str, int], idle: dict[int, int]) -> list[str]:
    """`idle` leads from the mark before each draw that cannot reach the elements to the mark after it."""
    return [name for name, now in global_marks().items() if not _leads_to(marks.get(name, now), now, idle)]


def _leads_to(mark: int, end: int, steps: dict[int, int]) -> bool:
    for _ in range(len(steps)):
        if mark == end or mark not in steps:
            break
        mark = steps[mark]
    return mark == end


def around_a_loaders_seed() -> tuple[int, int]:
    """The marks of torch's global generator now, and after a `DataLoader` has drawn the seed for its workers."""
    torch = sys.modules["torch"]
    copy = torch.Generator().set_state(torch.default_generator.get_state())
    before = torch_mark(copy)
    torch.empty((), dtype=torch.int64, device="cpu").random_(generator=copy)
    return before, torch_mark(copy)


def is_stateful_in_tensorflow(chain: list[str]) -> bool:
    """For the attributes after `tf`."""
    return len(chain) > 1 and not chain[1].startswith(("stateless_", "Generator", "set_seed", "experimental"))
