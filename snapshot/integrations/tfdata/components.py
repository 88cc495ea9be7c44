"""One stored component of a tf.data element: a tensor, or a ragged or sparse one inside a variant."""

import math
from typing import Any, NamedTuple

import numpy as np

from snapshot.errors import UnsupportedValueError
from snapshot.formats.bundles import bundle, dtypes, tensors
from snapshot.formats.protos.bundle_pb2 import TensorProto, VariantTensorDataProto

METADATA, SPEC = "snapshot.metadata", "dataset_spec.pb"
SPARSE_CLASS, RAGGED_CLASS, REGISTERED_CLASS, NONE_NAME = 1, 3, 12, "tf.NoneTensorSpec"
_RAGGED, _TENSOR = "RaggedTensorVariant", "tensorflow::Tensor"


class Ragged(NamedTuple):
    values: Any
    row_splits: tuple[Any, ...]  # Outermost first.


class Sparse(NamedTuple):
    indices: Any
    values: Any
    dense_shape: Any


# Stored elements name their class, and only this name for it is public.
Ragged.__module__ = Sparse.__module__ = __name__.rpartition(".")[0]


def decode(proto: TensorProto) -> Any:
    """As `as_numpy_iterator` gives it: a scalar is a NumPy scalar, or bytes."""
    if proto.dtype != dtypes.VARIANT:
        array = tensors.to_array(proto)
        return array if array.dtype.metadata else array[()]
    items = list(proto.variant_val)
    if proto.tensor_content:
        count = math.prod(bundle.shape_of(proto.tensor_shape))
        items = list(map(VariantTensorDataProto.FromString, tensors.split_strings(proto.tensor_content, count)))
    names = [item.type_name for item in items]
    if names == [_RAGGED]:
        *splits, values = map(tensors.to_array, items[0].tensors)
        return Ragged(values, tuple(splits))
    if names == [_TENSOR] * 3:
        return Sparse(*(tensors.to_array(item.tensors[0]) for item in items))
    raise UnsupportedValueError(
        f"The data holds a variant of type {names[:1]}, which only TensorFlow can read. Save it there as plain tensors."
    )


def encode(value: Any) -> TensorProto:
    if isinstance(value, np.ndarray):
        return tensors.with_content(value)
    groups = [(*value.row_splits, value.values)] if isinstance(value, Ragged) else [[part] for part in value]
    name, shape = (_RAGGED, []) if isinstance(value, Ragged) else (_TENSOR, [3])
    items = [VariantTensorDataProto(type_name=name, tensors=map(tensors.with_content, group)) for group in groups]
    content = tensors.join_strings([item.SerializeToString() for item in items])
    return TensorProto(dtype=dtypes.VARIANT, tensor_shape=bundle.shape_proto(shape), tensor_content=content)
