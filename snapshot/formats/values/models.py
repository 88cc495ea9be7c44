"""The everyday elements of some fields: pydantic's models, JAX's arrays, MONAI's tensors and PyG's graphs."""

import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from snapshot.formats.values import arrays, generics, records
from snapshot.formats.values.classes import Resolver, reference
from snapshot.formats.values.limits import check_size
from snapshot.formats.values.standard import Reduced

_OF_A_MODEL = ("__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
_STORES = ("_store", "_global_store", "_node_store_dict", "_edge_store_dict", "_edge_attr_cls", "_tensor_attr_cls")


def _is_a(value: Any, module: str, name: str) -> bool:
    cls = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    return cls is not None and isinstance(value, cls)


def reduce(value: Any) -> Reduced | None:
    if _is_a(value, "pydantic.main", "BaseModel"):
        state = records.state_of(value)
        name = generics.described(type(value)) or reference(type(value))
        return "pydantic.model", name, dict(vars(value)), *(state.get(slot) for slot in _OF_A_MODEL)
    if type(value).__module__ == "pydantic.networks" and hasattr(value, "_url"):
        return "pydantic.url", type(value).__name__, str(value)
    if type(value).__name__ == "TzInfo" and _is_a(value, "pydantic_core", "TzInfo"):
        return "pydantic.zone", round(value.utcoffset(None).total_seconds())
    if type(value).__module__.startswith("jax") and _is_a(value, "jax", "Array"):
        return _reduce_jax(value)
    if type(value).__name__ == "MetaTensor" and _is_a(value, "monai.data.meta_tensor", "MetaTensor"):
        return "monai.tensor", value.as_tensor(), dict(vars(value))
    if _is_a(value, "torch_geometric.data.data", "Data") or _is_a(
        value, "torch_geometric.data.hetero_data", "HeteroData"
    ):
        return _reduce_graph(value)
    return None


def _model(resolver: Resolver, name: Any, fields: dict[str, Any], *state: Any) -> Any:
    """No validator runs."""

    def fits(cls: Any) -> bool:
        base = getattr(sys.modules.get("pydantic.main"), "BaseModel", ())
        return issubclass(cls, base) and all(
            field in fields or not info.is_required() for field, info in cls.model_fields.items()
        )

    origin, arguments = (name, ()) if type(name) is str else name
    cls = resolver.find(origin, tuple(fields), fits, "a SimpleNamespace of its fields")
    if cls is not None and arguments:
        cls = generics.with_arguments(cls, arguments, resolver)
    if cls is None:
        return SimpleNamespace(**fields, **(state[1] or {}))
    model: Any = object.__new__(cls)
    for slot, value in (("__dict__", dict.copy(fields)), *zip(_OF_A_MODEL, state, strict=True)):
        object.__setattr__(model, slot, value)
    return model


def _url(name: str, text: str) -> Any:
    cls = vars(sys.modules["pydantic.networks"])[name]
    if not (isinstance(cls, type) and name.endswith(("Url", "Dsn"))):
        raise ValueError(f"{name!r} is not a type of URL")
    return cls(text)


def _reduce_jax(array: Any) -> Reduced | None:
    jax = sys.modules["jax"]
    if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        return "jax.key", np.asarray(jax.random.key_data(array)), str(jax.random.key_impl(array))
    check_size(array.nbytes)
    return "jax.array", np.asarray(array), bool(array.weak_type)


def wide_jax_types() -> Any:
    """A context in which JAX does not narrow 64 bits."""
    jax = sys.modules["jax"]
    return (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True)


def jax_array(values: Any, is_weak: bool) -> Any:
    with wide_jax_types():
        array = sys.modules["jax"].numpy.asarray(values)
        if is_weak:
            return sys.modules["jax._src.lax.lax"]._convert_element_type(array, array.dtype, weak_type=True)
        return array


def jax_key(words: Any, implementation: str) -> Any:
    return sys.modules["jax"].random.wrap_key_data(words, impl=implementation)


def _meta_tensor(tensor: Any, attributes: dict[str, Any]) -> Any:
    if not arrays.is_tensor(tensor):
        raise ValueError("a MetaTensor holds no tensor")
    made = tensor.detach().as_subclass(sys.modules["monai.data"].MetaTensor).requires_grad_(tensor.requires_grad)
    vars(made).clear()  # Those calls have set some, which would come first.
    vars(made).update(attributes)
    return made


def _contents(store: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its fields, and its private attributes."""
    private = {name: item for name, item in vars(store).items() if name not in ("_mapping", "_parent", "_cached_attr")}
    return dict(store._mapping), private


def _reduce_graph(graph: Any) -> Reduced | None:
    state = vars(graph)
    if _is_a(graph, "torch_geometric.data.batch", "Batch"):  # Its class is made as it is needed.
        return None
    own = {name: item for name, item in state.items() if name not in _STORES}
    if "_store" in state:
        return "torch_geometric.data", reference(type(graph)), own, _contents(state["_store"]), None
    parts = {key: _contents(store) for key, store in (state["_node_store_dict"] | state["_edge_store_dict"]).items()}
    return "torch_geometric.data", reference(type(graph)), own, _contents(state["_global_store"]), parts


def _graph(resolver: Resolver, name: str, own: dict[str, Any], contents: Any, parts: dict[Any, Any] | None) -> Any:
    """`parts` are the kinds of node and edge, if it has several."""
    module = sys.modules["torch_geometric.data"]
    base = module.Data if parts is None else module.HeteroData
    graph = base()
    stores = [(vars(graph)["_store" if parts is None else "_global_store"], contents)]
    for key, part in (parts or {}).items():
        stores.append((graph.get_edge_store(*key) if type(key) is tuple else graph.get_node_store(key), part))
    for store, (fields, private) in stores:
        vars(store).update(private, _mapping=dict.copy(fields))
    vars(graph).update(own)
    cls = resolver.find(name, base, lambda each: issubclass(each, base), f"a plain {base.__name__}")
    object.__setattr__(graph, "__class__", cls or base)
    return graph


BUILDERS: dict[str, Callable[..., Any]] = {
    "pydantic.url": _url,
    "pydantic.zone": lambda seconds: sys.modules["pydantic_core"].TzInfo(seconds),
    "jax.array": jax_array,
    "jax.key": jax_key,
    "monai.tensor": _meta_tensor,
}
# These get the resolver first.
BUILDERS_OF_CLASSES: dict[str, Callable[..., Any]] = {"pydantic.model": _model, "torch_geometric.data": _graph}
# The module that each needs. It is imported before the arguments are read, which may be of its classes.
MODULES = {
    "pydantic.url": "pydantic.networks",
    "pydantic.zone": "pydantic_core",
    "jax.array": "jax",
    "jax.key": "jax",
    "monai.tensor": "monai.data",
    "torch_geometric.data": "torch_geometric.data",
}
