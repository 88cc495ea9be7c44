"""tqdm."""

import importlib
from typing import Any

from snapshot.libraries.interface import ClassName, Library, Parts


def _is_bare(value: Any, bases: set[ClassName]) -> bool:
    return ("tqdm", "tqdm") in bases and getattr(value, "iterable", None) is None


def _silent_bar() -> Any:
    return importlib.import_module("tqdm").tqdm(disable=True)


def _replacement(value: Any) -> Parts | None:
    is_bar = type(value).__module__.startswith("tqdm") and hasattr(value, "format_meter")
    return (_silent_bar, ()) if is_bar and getattr(value, "iterable", None) is None else None


LIBRARY = Library(
    is_inert=_is_bare,
    essences={("tqdm", "tqdm"): lambda v: (v.iterable,)},
    replacement=_replacement,
    plumbing=("tqdm",),
    shows_progress=("tqdm",),
)
