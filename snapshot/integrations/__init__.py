"""Doors to torch and tf.data: `snapshot.integrations.torch` and `snapshot.integrations.tfdata`."""

import importlib
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    if name not in ("tfdata", "torch"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
