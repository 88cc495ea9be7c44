"""JAX."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from snapshot.libraries.interface import Library, Setting

_DEFAULTS = {"jax_enable_x64": False, "jax_default_matmul_precision": None, "jax_default_prng_impl": "threefry2x32"}


def _config(jax: Any) -> dict[str, Any]:
    values = {name: getattr(jax.config, name) for name in _DEFAULTS}
    return {name: value for name, value in values.items() if value != _DEFAULTS[name]}


@contextmanager
def _with_config(jax: Any, config: dict[str, Any]) -> Iterator[None]:
    """It belongs to the process, and so stays."""
    for name, value in config.items():
        jax.config.update(name, value)
    yield


LIBRARY = Library(compilers=("jax", "jaxlib"), settings=(Setting("JAX's config", "jax", _config, _with_config),))
