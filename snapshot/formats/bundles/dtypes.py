"""TensorFlow's data type numbers and their NumPy counterparts."""

from functools import cache
from typing import Any

import numpy as np

from snapshot.errors import UnsupportedValueError

STRING = 7
VARIANT = 21

NAMES = {
    1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 6: "int8", 7: "string", 8: "complex64",
    9: "int64", 10: "bool", 11: "qint8", 12: "quint8", 13: "qint32", 14: "bfloat16", 15: "qint16", 16: "quint16",
    17: "uint16", 18: "complex128", 19: "float16", 20: "resource", 21: "variant", 22: "uint32", 23: "uint64",
    24: "float8_e5m2", 25: "float8_e4m3fn", 26: "float8_e4m3fnuz", 27: "float8_e4m3b11fnuz", 28: "float8_e5m2fnuz",
    29: "int4", 30: "uint4", 31: "int2", 32: "uint2", 33: "float4_e2m1fn",
}  # fmt: skip
_NUMBERS = {name: number for number, name in NAMES.items()}
_QUANTIZED = "tensorflow_dtype"


def name_of(number: int) -> str:
    return NAMES.get(number, f"type {number}")


def is_readable(number: int) -> bool:
    return number in NAMES and NAMES[number] not in ("resource", "variant")


def named(name: str) -> np.dtype[Any]:
    """A NumPy or ml_dtypes type by its name."""
    if name == "bool" or isinstance(getattr(np, name, None), type):
        return np.dtype(name)
    import ml_dtypes

    scalar = getattr(ml_dtypes, name, None)
    if not (isinstance(scalar, type) and issubclass(scalar, np.generic)):
        raise ValueError(f"unknown data type {name!r}")
    return np.dtype(scalar)


@cache
def to_numpy(number: int) -> np.dtype[Any]:
    """Quantized types are plain integers that remember their origin, so that a conversion keeps it."""
    if not is_readable(number):
        raise ValueError(f"{name_of(number)} has no NumPy counterpart")
    name = NAMES[number]
    if number == STRING:
        return np.dtype(object)
    return np.dtype(name[1:], metadata={_QUANTIZED: name}) if name.startswith("q") else named(name)


def from_numpy(dtype: np.dtype[Any]) -> int:
    if dtype.kind in "OSUT":
        return STRING
    name = dict(dtype.metadata or {}).get(_QUANTIZED, dtype.name)
    if dtype.names is not None and len(dtype.names) == 1 and dtype.names[0].startswith("q"):
        name = dtype.names[0]  # TensorFlow's own spelling of a quantized array
    if name not in _NUMBERS:
        raise UnsupportedValueError(f"TensorFlow's formats have no type for {dtype}. Convert or view it as another.")
    return _NUMBERS[name]
