"""Arrays as `TensorProto` messages, which V1 checkpoints and tf.data snapshots are made of."""

import math

import numpy as np

from snapshot.formats.bundles import bundle, dtypes
from snapshot.formats.protos.bundle_pb2 import TensorProto
from snapshot.formats.wire import Array, Buffer, varint

# The typed field of each data type, and what its items are.
_FIELDS = {
    "float32": ("float_val", "<u4"), "float64": ("double_val", "<u8"), "complex64": ("scomplex_val", "<u4"),
    "complex128": ("dcomplex_val", "<u8"), "float16": ("half_val", "<u2"), "bfloat16": ("half_val", "<u2"),
    "int64": ("int64_val", "<i8"), "bool": ("bool_val", "?"), "uint32": ("uint32_val", "<u4"),
    "uint64": ("uint64_val", "<u8"), "string": ("string_val", "O"),
    **{name: ("int_val", name.lstrip("q")) for name in ("int8", "int16", "int32", "uint8", "uint16")},
    **{name: ("int_val", name[1:]) for name in ("qint8", "quint8", "qint16", "quint16", "qint32")},
}  # fmt: skip
V1_TYPES = frozenset(_FIELDS) - {"bfloat16", "qint16", "quint16"}
_MAX_REPEATED_ITEMS = 1 << 24


def with_content(array: Array) -> TensorProto:
    number = dtypes.from_numpy(array.dtype)
    if number == dtypes.STRING:
        content = join_strings(bundle.string_items(array))
    else:
        content = bundle.little_endian_bytes(array).tobytes()
    return TensorProto(dtype=number, tensor_shape=bundle.shape_proto(array.shape), tensor_content=content)


def join_strings(items: list[bytes]) -> bytes:
    return b"".join([*(varint(len(item)) for item in items), *items])


def split_strings(content: Buffer, count: int) -> list[bytes]:
    lengths, position = bundle.read_lengths(content, count)
    return bundle.split(content, position, lengths)


def with_typed_field(array: Array) -> TensorProto:
    """Only the values, as V1 checkpoints have them."""
    proto, number = TensorProto(), dtypes.from_numpy(array.dtype)
    field, item = _FIELDS[dtypes.NAMES[number]]
    if number == dtypes.STRING:
        proto.string_val.extend(bundle.string_items(array))
    elif field in ("float_val", "double_val", "scomplex_val", "dcomplex_val"):  # Packed, these are the raw bytes.
        tag = varint(TensorProto.DESCRIPTOR.fields_by_name[field].number << 3 | 2)
        proto.MergeFromString(b"".join([tag, varint(array.nbytes), bundle.little_endian_bytes(array).data]))
    else:
        getattr(proto, field).extend(bundle.little_endian_bytes(array).view(item).tolist())
    return proto


def from_raw(content: Buffer, number: int, shape: tuple[int, ...]) -> Array:
    if number == dtypes.STRING:
        return bundle.object_array(split_strings(content, math.prod(shape)), shape)
    return np.frombuffer(bytearray(content), dtypes.to_numpy(number)).reshape(shape)


def typed_values(proto: TensorProto, number: int) -> Array:
    dtype = dtypes.to_numpy(number)
    if dtypes.NAMES[number] not in _FIELDS:
        narrow = np.frombuffer(proto.float8_val, np.uint8) if proto.float8_val else np.array(proto.int_val, np.int64)
        return narrow.astype(np.uint8).view(dtype) if proto.float8_val else narrow.astype(dtype)
    field, item = _FIELDS[dtypes.NAMES[number]]
    values = getattr(proto, field)
    if number == dtypes.STRING:
        return bundle.object_array(values, [len(values)])
    return np.array(values, np.int64 if field in ("int_val", "half_val") else item).astype(item, copy=False).view(dtype)


def to_array(proto: TensorProto) -> Array:
    shape = bundle.shape_of(proto.tensor_shape)
    if proto.tensor_content:
        return from_raw(proto.tensor_content, proto.dtype, shape)
    values = typed_values(proto, proto.dtype)
    missing = math.prod(shape) - len(values)
    if missing and (not len(values) or not 0 < missing <= _MAX_REPEATED_ITEMS):
        raise ValueError(f"a tensor of shape {shape} has {len(values)} values")
    return np.concatenate([values, values[-1:].repeat(missing)]).reshape(shape) if missing else values.reshape(shape)
