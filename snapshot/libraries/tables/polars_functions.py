"""Finds the functions that Polars pickles into the state of an expression or a plan.

Such a pickle holds a function's name and not its code, or else bytes that change once the function has run.
"""

import io
import pickle
import sys
import threading
import types
from collections.abc import Callable
from typing import Any

from snapshot._process import held

_PLACEHOLDER = pickle.dumps(None, 4)


def _is_its_own(definition: Any) -> bool:
    package = str(definition.__module__).partition(".")[0]
    return package in ("polars", "cloudpickle") or package in sys.stdlib_module_names


def _is_described_by_pickle(value: Any) -> bool:
    """Whether it holds none of the user's code."""
    import cloudpickle

    class Probe(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, part: Any) -> Any:
            if isinstance(part, types.FunctionType | type) and not _is_its_own(part):
                raise pickle.PicklingError("it may be the user's")
            return super().reducer_override(part)

    try:
        Probe(io.BytesIO()).dump(value)
    except Exception:
        return False
    return True


class _Interceptor:
    """Stands in for `pickle.dumps`. Other threads get the real one."""

    def __init__(self) -> None:
        self.real = pickle.dumps
        self.thread: int | None = threading.get_ident()
        self.found: list[Any] = []

    def __call__(self, obj: Any, *arguments: Any, **keywords: Any) -> bytes:
        if self.thread == threading.get_ident() and not _is_described_by_pickle(obj):
            self.found.append(obj)
            return _PLACEHOLDER
        return self.real(obj, *arguments, **keywords)


def apart(serialize: Callable[[], Any]) -> tuple[Any, ...]:
    """What `serialize` returns, followed by the objects with the user's code that it would have pickled into that."""
    with held.observing:  # Whoever swaps a function of another library holds it.
        pickle.dumps = interceptor = _Interceptor()
        try:
            return serialize(), *interceptor.found
        finally:
            pickle.dumps, interceptor.thread = interceptor.real, None
