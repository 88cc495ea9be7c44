"""Objects that are restored in place: those with `state_dict`, and random generators."""

import random
import sys
from collections.abc import Callable
from typing import Any, NamedTuple


class Access(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], Any]
    is_generator: bool = False


def access(value: Any) -> Access | None:
    if isinstance(value, type):
        return None
    if value is random or (isinstance(value, random.Random) and not isinstance(value, random.SystemRandom)):
        return Access(value.getstate, value.setstate, True)
    if (numpy := sys.modules.get("numpy.random")) is not None:
        if value is numpy or isinstance(value, numpy.RandomState):
            return Access(lambda: value.get_state(legacy=False), value.set_state, True)
        if isinstance(value, numpy.Generator | numpy.BitGenerator):
            bits = getattr(value, "bit_generator", value)
            return Access(lambda: bits.state, lambda state: setattr(bits, "state", state), True)
    if (torch := sys.modules.get("torch")) is not None and isinstance(value, torch.Generator):
        return Access(value.get_state, value.set_state, True)
    if all(callable(getattr(type(value), name, None)) for name in ("state_dict", "load_state_dict")):
        return Access(value.state_dict, value.load_state_dict)
    return None
