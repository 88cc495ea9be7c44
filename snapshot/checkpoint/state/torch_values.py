"""What a checkpoint must know of torch's tensors: where their memory is, and which part of one a rank holds."""

import sys
from typing import Any

import numpy as np

from snapshot.formats.bundles import dtypes, slices
from snapshot.formats.bundles.slices import Box
from snapshot.formats.values import arrays
from snapshot.formats.wire import Array


def is_a(value: Any, module: str, name: str) -> bool:
    """Without importing the module."""
    cls = getattr(sys.modules.get(module), name, None)
    return cls is not None and isinstance(value, cls)


def is_distributed(value: Any) -> bool:
    return is_a(value, "torch.distributed.tensor", "DTensor")


def is_lazy(value: Any) -> bool:
    return is_a(value, "torch.nn.parameter", "UninitializedTensorMixin")


def is_dense(tensor: Any) -> bool:
    """Whether its values lie in memory of its own, as those of a NumPy array do."""
    torch = sys.modules["torch"]
    is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    if is_wrapper or is_lazy(tensor) or tensor.layout != torch.strided:
        return False
    return not (tensor.is_quantized or tensor.is_nested or tensor.is_meta)


def bare(tensor: Any) -> Any:
    """The same memory, as a tensor of no subclass that requires no gradient."""
    return sys.modules["torch"].Tensor.as_subclass(tensor.detach(), sys.modules["torch"].Tensor)


def own_part(tensor: Any) -> tuple[Box, Any]:
    """The box that this process holds, and a tensor that shares its memory."""
    if not is_distributed(tensor):
        return slices.whole(tuple(tensor.shape)), tensor
    local = tensor.detach().to_local()
    local = local.wait() if hasattr(local, "wait") else local  # It may be the result of a collective in flight.
    if tensor.device_mesh.get_coordinate() is None or not local.numel():
        return Box((0,) * tensor.ndim, tuple(local.shape)), local
    (chunk,) = tensor.__create_chunk_list__()
    return Box(tuple(chunk.offsets), tuple(local.shape)), local


def summed(tensor: Any) -> Any:
    """A DTensor of which ranks hold terms of a sum, as one of which they hold the sum."""
    replicate = sys.modules["torch.distributed.tensor"].Replicate()
    placements = [replicate if placement.is_partial() else placement for placement in tensor.placements]
    return tensor if placements == list(tensor.placements) else tensor.redistribute(placements=placements)


def distributed_like(template: Any, local: Any) -> Any:
    made = sys.modules["torch.distributed.tensor"].DTensor.from_local(
        local, template.device_mesh, template.placements, shape=template.shape, stride=template.stride()
    )
    return made.requires_grad_(False)


def memory_of(tensor: Any) -> tuple[Any, ...]:
    """The same for two dense tensors that are one, as tied weights are."""
    flags = tensor.is_conj(), tensor.is_neg()
    return tensor.device, tensor.data_ptr(), tensor.dtype, tuple(tensor.shape), tensor.stride(), flags


def numpy_type(tensor: Any) -> np.dtype[Any]:
    return dtypes.named(arrays.tensor_dtype(tensor))


class _SharedMemory:
    def __init__(self, tensor: Any) -> None:
        self._tensor, size = tensor, tensor.element_size()
        self.__array_interface__ = {
            "version": 3,
            "typestr": f"|V{size}",
            "data": (tensor.data_ptr(), False),
            "shape": tuple(tensor.shape),
            "strides": tuple(stride * size for stride in tensor.stride()),
        }


def as_array(tensor: Any) -> Array:
    """Of a dense tensor, with no copy if it is on the CPU. After `numpy()` a tensor could never be resized again."""
    if not tensor.numel():
        return np.empty(tuple(tensor.shape), numpy_type(tensor))
    return np.asarray(_SharedMemory(tensor.cpu().resolve_conj().resolve_neg())).view(numpy_type(tensor))


def as_tensor(array: Array, device: str = "cpu") -> Any:
    name = array.dtype.name
    return arrays.to_tensor(array.view(arrays.tensor_carrier(name)), name, device)


def attributes_of(tensor: Any) -> dict[str, Any]:
    """A subclass keeps its state under any name. On a plain tensor, private names are the marks of libraries."""
    is_plain = type(tensor) in (sys.modules["torch"].Tensor, sys.modules["torch"].nn.Parameter)
    found = arrays.tensor_attributes(tensor) if is_plain or is_distributed(tensor) else vars(tensor)
    return {name: value for name, value in found.items() if not callable(value)}  # Code is no state.
