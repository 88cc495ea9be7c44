"""Reads the tagged encoding of docs/format.md. Malformed bytes raise what `wire.parsing` reports as damage."""

import enum
import importlib
import math
import pickle
import struct
from typing import Any

import numpy as np

from snapshot.errors import FormatVersionError, UsageError
from snapshot.formats.values import arrays, frames, labelled, libraries, models, records, sparse, standard
from snapshot.formats.values.classes import Resolver
from snapshot.formats.wire import Array, Buffer, read_varint

_BUILDERS = {**standard.BUILDERS, **libraries.BUILDERS, **frames.BUILDERS, **sparse.BUILDERS}
_BUILDERS |= labelled.BUILDERS | models.BUILDERS
_CONSTANTS = {"N": None, "T": True, "F": False}
_SEQUENCES: dict[str, Any] = {"t": tuple, "e": set, "z": frozenset}


def decode(data: Buffer, resolver: Resolver) -> Any:
    """The result shares no memory with `data`."""
    decoder = _Decoder(data, resolver)
    value = decoder.read()
    if decoder.position != len(data):
        raise ValueError("bytes follow a value")
    return value


class _Decoder:
    def __init__(self, data: Buffer, resolver: Resolver) -> None:
        self._data = memoryview(data)
        self._resolver = resolver
        self.position = 0

    def _number(self) -> int:
        number, self.position = read_varint(self._data, self.position)
        return number

    def _take(self, size: int) -> memoryview:
        start = self.position
        self.position += size
        if self.position > len(self._data):
            raise ValueError("a value overruns its cell")
        return self._data[start : self.position]

    def _items(self) -> list[Any]:
        items = []
        for _ in range(self._number()):
            items.append(self.read())
        return items

    def read(self) -> Any:
        tag = chr(self._data[self.position])
        self.position += 1
        if tag == "s":
            return str(self._take(self._number()), "utf-8", "surrogatepass")
        if tag == "i":
            return int.from_bytes(self._take(self._number()), "little", signed=True)
        if tag == "f":
            return struct.unpack("<d", self._take(8))[0]
        if tag in _CONSTANTS:
            return _CONSTANTS[tag]
        if tag == "d":
            return dict(zip(self._items(), self._items(), strict=True))
        if tag == "l":
            return self._items()
        if tag in _SEQUENCES:
            return _SEQUENCES[tag](self._items())
        if tag == "b":
            return bytes(self._take(self._number()))
        if tag in "ag":
            return self._array() if tag == "a" else self._array()[()]
        if tag == "x":
            return self._built()
        if tag == "r":
            return records.builder(records.Record(*self._items()), self._resolver)(self._items())
        if tag == "m":
            return self._member(*self._items())
        if tag == "p":
            return self._unpickle(self._take(self._number()))
        raise ValueError(f"unknown tag {tag!r}")

    def _built(self) -> Any:
        count, name = self._number(), self.read()
        if name not in _BUILDERS and name not in models.BUILDERS_OF_CLASSES:
            raise FormatVersionError(f"A stored value is of the type {name!r}. Upgrade dataset-snapshot to read it.")
        if name in models.MODULES:
            importlib.import_module(models.MODULES[name])
        arguments = [self.read() for _ in range(count - 1)]
        if name in models.BUILDERS_OF_CLASSES:
            return models.BUILDERS_OF_CLASSES[name](self._resolver, *arguments)
        return _BUILDERS[name](*arguments)

    def _array(self) -> Array:
        dtype = arrays.parse_dtype(str(self._take(self._number()), "utf-8"))
        fortran, rank = self._take(2)
        shape = [self._number() for _ in range(rank)]
        if not dtype.hasobject:
            data = bytearray(self._take(math.prod(shape) * dtype.itemsize))
            return np.ndarray(shape, dtype, data, order="F" if fortran else "C")
        items = self._items()
        if dtype.names is None:
            return np.fromiter(items, object, len(items)).reshape(shape)
        if math.prod(shape) * dtype.itemsize > 64 * len(self._data):
            raise ValueError("an array is larger than its fields")
        array = np.zeros(shape, dtype)
        for name, field in zip(dtype.names, items, strict=True):
            array[name] = field
        return array

    def _member(self, cls_name: str, name: str | None, value: Any) -> Any:
        def fits(cls: type) -> bool:
            return issubclass(cls, enum.Enum) and (name is None or name in cls.__members__)

        cls: Any = self._resolver.find(cls_name, name, fits, "the member's value")
        if cls is None:
            return value
        return cls(value) if name is None else cls.__members__[name]

    def _unpickle(self, data: memoryview) -> Any:
        if not self._resolver.allow_pickle:
            raise UsageError(
                "This snapshot holds pickled values, and unpickling runs code. Pass allow_pickle=True if you trust it."
            )
        return pickle.loads(data)
