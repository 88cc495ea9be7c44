"""Looks at random generators without disturbing them."""

import pickle
from typing import Any

from snapshot import libraries

_DRAWS = {"random", "rand", "randn", "randint", "randperm", "rand_like", "randn_like", "multinomial", "bernoulli"}
_MAKE_GENERATORS = {"Random", "default_rng", "RandomState", "Generator", "SeedSequence"}
_PACKAGES = {each.module.partition(".")[0] for each in libraries.RANDOMNESS}


def mark(generator: Any) -> bytes:
    """Bytes that change when the generator is used."""
    return pickle.dumps(libraries.state_of_generator(generator))


def may_draw(module: str, attributes: list[str]) -> bool:
    """Whether these attributes of a module seem to lead to a global generator. It only gives a warning its line."""
    package, *inner = module.split(".")
    names = {package, *inner, *attributes}
    return package in _PACKAGES and not names.isdisjoint(_DRAWS) and names.isdisjoint(_MAKE_GENERATORS)
