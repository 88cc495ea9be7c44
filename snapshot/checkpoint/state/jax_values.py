"""JAX's arrays and keys, and the containers that are registered with it as pytrees."""

import dataclasses
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from snapshot.checkpoint.state.torch_values import is_a
from snapshot.formats.values import models, records
from snapshot.formats.values.classes import Resolver
from snapshot.formats.values.encoder import encode
from snapshot.formats.values.limits import Refusal
from snapshot.formats.wire import Array


def is_array(value: Any) -> bool:
    return type(value).__module__.startswith("jax") and is_a(value, "jax", "Array")


def is_target(value: Any) -> bool:
    """An array, or its description from `jax.eval_shape`."""
    return is_array(value) or is_a(value, "jax", "ShapeDtypeStruct")


def is_key(value: Any) -> bool:
    jax = sys.modules["jax"]
    return bool(jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key))


def stored_shape(value: Any) -> tuple[int, ...]:
    """A key is stored as its words."""
    jax = sys.modules["jax"]
    return tuple(jax.eval_shape(jax.random.key_data, value).shape if is_key(value) else value.shape)


def taken_apart(array: Any) -> tuple[Array, bool, str]:
    """Its values, whether its type is weak, and for a key the name of its generator."""
    jax = sys.modules["jax"]
    if array.is_deleted():
        raise Refusal("it is a JAX array that has been deleted or donated", "Save the state that the step returned")
    if not (array.is_fully_addressable or array.is_fully_replicated):
        raise Refusal("it is a JAX array that lies on several hosts", "Gather it with process_allgather first")
    if is_key(array):
        return np.asarray(jax.random.key_data(array)), False, str(jax.random.key_impl(array))
    return np.asarray(array), bool(array.weak_type), ""


def made(values: Array, is_weak: bool, generator: str, template: Any = None) -> Any:
    """Each device gets only its part, if `template` says where the array lies."""
    import jax

    sharding = getattr(template, "sharding", None) if getattr(template, "committed", True) else None
    if sharding is None or is_weak or generator:
        array = models.jax_key(values, generator) if generator else models.jax_array(values, is_weak)
        return array if sharding is None else jax.device_put(array, sharding)
    with models.wide_jax_types():
        return jax.device_put(values, sharding)


def pytree_parts(value: Any) -> tuple[Callable[[list[Any]], Any], dict[Any, Any]] | None:
    """How to rebuild a registered container, and its entries. Code in it is no entry, and stays as it is."""
    jax = sys.modules.get("jax")
    if jax is None or type(value).__module__ in ("builtins", "collections") or isinstance(value, tuple):
        return None
    if not hasattr(jax, "tree_util") or jax.tree_util.all_leaves([value]):
        return None
    keyed, structure = jax.tree_util.tree_flatten_with_path(value, is_leaf=lambda other: other is not value)
    everything = {_name(key): child for (key,), child in keyed}
    rebuild, static = structure.unflatten, set[Any]()
    if dataclasses.is_dataclass(value) and (fields := records.split(value)) is not None:
        static = set(fields[0].keys) - everything.keys()  # They may hold settings or counters, which are state too.
        rebuild, everything = records.builder(fields[0], Resolver([type(value)])), dict(zip(fields[0].keys, fields[1]))
    entries = {name: child for name, child in everything.items() if not _is_code(child, is_static=name in static)}
    return lambda values: rebuild(list((everything | dict(zip(entries, values))).values())), entries


def _name(key: Any) -> Any:
    return next(getattr(key, field) for field in ("name", "key", "idx") if hasattr(key, field))


def _is_code(value: Any, is_static: bool) -> bool:
    if not is_static:
        return callable(value) and bool(sys.modules["jax"].tree_util.all_leaves([value]))
    try:
        encode(value)
    except Refusal:
        return True
    return False
