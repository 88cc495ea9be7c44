"""NumPy data types as text, and torch tensors as NumPy arrays."""

import json
import os
import sys
from functools import cache, lru_cache
from typing import Any

import numpy as np

from snapshot.formats.bundles import dtypes
from snapshot.formats.values.limits import check_size, unsupported
from snapshot.formats.wire import Array

_TORCH_NATIVE = frozenset(
    {"bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"}
    | {"float16", "float32", "float64", "complex64", "complex128"}
)


class Listed:
    """Is stored as `items.tolist()` would be, without making that list. The items are bools, ints or float64."""

    __slots__ = ("items",)

    def __init__(self, items: Array) -> None:
        self.items = items


def describe(dtype: np.dtype[Any]) -> Any:
    """A data type as JSON values."""
    if dtype.names is not None and dtype.fields is not None:
        fields = [dtype.fields[name] for name in dtype.names]
        return {
            "names": list(dtype.names),
            "formats": [describe(field[0]) for field in fields],
            "offsets": [field[1] for field in fields],
            "titles": [field[2] if len(field) > 2 else None for field in fields],
            "itemsize": dtype.itemsize,
            "aligned": dtype.isalignedstruct,
            **({"record": True} if dtype.type is np.record else {}),
        }
    if dtype.subdtype is not None:
        return [describe(dtype.subdtype[0]), list(dtype.subdtype[1])]
    if dtype.type.__module__ == "ml_dtypes":
        return (">" if dtype.byteorder == ">" else "") + dtype.name
    if dtype.kind not in "biufcmMOSUV":
        raise unsupported(dtype)
    # C's long long equals the default int64 in all but the class of its scalars.
    return (
        "<" + dtype.char
        if dtype.char in "qQ" and dtype.isnative and np.dtype(dtype.str).char != dtype.char
        else dtype.str
    )


def restore(description: Any) -> np.dtype[Any]:
    if isinstance(description, dict):
        fields: Any = {**description, "formats": [restore(item) for item in description["formats"]]}
        is_record, dtype = fields.pop("record", False), np.dtype(fields)
        return np.dtype((np.record, dtype)) if is_record else dtype
    if isinstance(description, list):
        return np.dtype((restore(description[0]), tuple(description[1])))
    name = description.lstrip("<>|")
    if name[:2].isalpha() and len(name) > 2:
        return dtypes.named(name).newbyteorder(">") if description[0] == ">" else dtypes.named(name)
    return np.dtype(description)  # type: ignore[no-any-return]


def dtype_text(dtype: np.dtype[Any]) -> str:
    description = describe(dtype)
    return description if isinstance(description, str) else json.dumps(description)


@lru_cache(1024)
def parse_dtype(text: str) -> np.dtype[Any]:
    return restore(json.loads(text) if text[0] in "{[" else text)


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def tensor_attributes(tensor: Any) -> dict[str, Any]:
    """What a user has attached, such as `sample_rate`. Libraries keep their marks under private names."""
    own = vars(tensor)
    return own and {name: item for name, item in own.items() if not name.startswith("_")}


def tensor_dtype(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


@cache
def tensor_carrier(name: str) -> np.dtype[Any]:
    """The NumPy type that carries a torch type's bits: the same one, or an integer of its width."""
    if name in _TORCH_NATIVE:
        return np.dtype(name)
    return np.dtype("int32" if name == "complex32" else "int16" if name.endswith("16") else "uint8")


def tensor_bits(tensor: Any, limited: bool = True) -> Array:
    """A dense tensor's values in its carrier type, without a copy where it is on the CPU."""
    torch = sys.modules["torch"]
    if tensor.is_quantized or tensor.is_nested or tensor.is_meta or tensor.layout != torch.strided:
        raise unsupported(tensor, " of this layout or device")
    if limited:
        check_size(tensor.numel() * tensor.element_size())
    name = tensor_dtype(tensor)
    if name not in _TORCH_NATIVE:
        tensor = tensor.detach().resolve_conj().view(getattr(torch, tensor_carrier(name).name))
    return tensor.numpy(force=True)  # type: ignore[no-any-return]


def to_tensor(bits: Array, name: str, device: str = "cpu") -> Any:
    import torch

    dtype = vars(torch).get(name)
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"this torch has no type {name!r}")
    # An empty array may have zero strides, which torch refuses to view as another type.
    tensor = torch.from_numpy(bits).view(dtype) if bits.size else torch.empty(bits.shape, dtype=dtype)
    if device == "cpu" or (own := _own_device(device)) is None:
        return tensor
    return tensor.to(own)


def _own_device(stored: str) -> str | None:
    """The kind of a device without its number, so that a tensor goes to the one that this process uses.

    None where there is none, and in a data loader's worker, which must leave the device to its parent.
    """
    import torch

    kind = stored.partition(":")[0]
    if torch.utils.data.get_worker_info() is not None or not _has_device(kind, os.getpid()):
        return None
    return kind


@cache
def _has_device(device: str, process: int) -> bool:
    """Each process asks for itself, since a forked one cannot use a GPU that its parent has."""
    import torch

    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError):
        return False
    return True
