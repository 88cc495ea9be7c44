"""Writes any storable value in the tagged encoding of docs/format.md."""

import enum
import pickle
import struct
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from snapshot.formats.values import arrays, frames, labelled, libraries, models, records, sparse, standard
from snapshot.formats.values.classes import reference
from snapshot.formats.values.limits import MAX_DEPTH, Refusal, check_size, key_step, unsupported
from snapshot.formats.wire import Array, Buffer, flat_bytes, varint

_FLOAT = struct.Struct("<cd").pack
_WORTH_REMEMBERING = 256


def encode(value: Any, allow_pickle: bool = False) -> bytes:
    """Raises `Refusal` for a value that cannot be stored exactly."""
    encoder = _Encoder(allow_pickle)
    try:
        encoder.write(value, 0)
    except RecursionError:
        raise _too_deep() from None
    return bytes(encoder.out)


def reduce(value: Any) -> standard.Reduced | None:
    """A known type's builder and its arguments."""
    common = standard.reduce(value) or libraries.reduce(value) or frames.reduce(value) or sparse.reduce(value)
    return common or labelled.reduce(value) or models.reduce(value)


def _too_deep() -> Refusal:
    return Refusal(f"it is nested deeper than the limit of {MAX_DEPTH} levels", "Flatten it")


def _no_step(_: int) -> str:
    return ""


class _Encoder:
    def __init__(self, allow_pickle: bool) -> None:
        self.out = bytearray()
        self._allow_pickle = allow_pickle
        self._open: set[int] = set()
        # A container that is met again is copied from the output, so that sharing cannot make encoding explode.
        self._written: dict[int, tuple[Any, int, int, int]] = {}

    def write(self, value: Any, depth: int) -> None:
        cls, out = type(value), self.out
        if cls is str:
            self._sized(b"s", value.encode("utf-8", "surrogatepass"))
        elif cls is int:
            self._sized(b"i", value.to_bytes(value.bit_length() // 8 + 1, "little", signed=True))
        elif cls is float:
            out += _FLOAT(b"f", value)
        elif value is None:
            out += b"N"
        elif cls is bool:
            out += b"T" if value else b"F"
        elif cls is bytes:
            self._sized(b"b", value)
        elif depth >= MAX_DEPTH:
            raise _too_deep()
        elif id(value) in self._open:
            raise Refusal("it contains itself", "Break the cycle")
        elif (known := self._written.get(id(value))) and known[3] >= depth:
            check_size(len(out) + known[2] - known[1])
            out += out[known[1] : known[2]]
        else:
            start = len(out)
            self._open.add(id(value))
            self._compound(value, depth + 1)
            self._open.remove(id(value))
            if len(out) - start >= _WORTH_REMEMBERING:
                check_size(len(out))
                self._written[id(value)] = (value, start, len(out), depth)

    def _sized(self, tag: bytes, data: Buffer) -> None:
        if len(data) >= _WORTH_REMEMBERING:
            check_size(len(self.out) + len(data))
        self.out += tag + varint(len(data))
        self.out += data

    def _items(self, tag: bytes, items: Any, depth: int, step: Callable[[int], str] = _no_step) -> None:
        self.out += tag + varint(len(items))
        for index, item in enumerate(items):
            try:
                self.write(item, depth)
            except Refusal as refusal:
                refusal.route.append(step(index))
                raise

    def _compound(self, value: Any, depth: int) -> None:
        cls, start = type(value), len(self.out)
        if cls is list or cls is tuple:
            self._items(b"l" if cls is list else b"t", value, depth, key_step)
        elif cls is dict:
            keys = list(value)
            self._items(b"d", keys, depth, lambda i: f".keys()[{i}]")
            self._items(b"", value.values(), depth, lambda i: key_step(keys[i]))
        elif cls is set or cls is frozenset:
            self._set(b"e" if cls is set else b"z", value, depth)
        else:
            try:
                self._typed(value, depth)
            except Refusal as refusal:
                if not (refusal.picklable and self._allow_pickle):
                    raise
                del self.out[start:]
                self._written.clear()
                self._pickle(value)

    def _set(self, tag: bytes, members: Iterable[Any], depth: int) -> None:
        """Members are sorted by their bytes, so that the result does not depend on PYTHONHASHSEED."""
        encoded = []
        for member in members:
            encoder = _Encoder(self._allow_pickle)
            encoder.write(member, depth)
            encoded.append(encoder.out)
        self.out += tag + varint(len(encoded)) + b"".join(sorted(encoded))

    def _typed(self, value: Any, depth: int) -> None:
        if type(value) is np.ndarray:
            self._array(b"a", value, depth)
        elif type(value) is arrays.Listed:
            self._items(b"l", value.items.tolist(), depth, key_step)
        elif isinstance(value, enum.Enum):
            is_named = not isinstance(value, enum.Flag) and value.name in type(value).__members__
            name = value.name if is_named else None
            self._items(b"m", (reference(type(value)), name, self._plain_or_name(value)), depth)
        elif (reduced := reduce(value)) is not None:
            if reduced[0].startswith("pillow") and hasattr(value, "mode") and libraries.has_frames(value):
                raise Refusal("the image has several frames", "Yield a .copy() of each frame that you need")
            self._items(b"x", reduced, depth)
        elif isinstance(value, np.generic) and type(value) is value.dtype.type:
            self._array(b"g", np.asarray(value), depth)
        elif (parts := records.split(value)) is not None:
            record, values = parts
            self._items(b"r", record, depth - 1)
            self._items(b"", values, depth, lambda i: record.step(record.keys[i]))
        else:
            raise unsupported(value)

    @staticmethod
    def _plain_or_name(member: enum.Enum) -> Any:
        """What stands in for an enum member whose class is gone."""
        return member.value if type(member.value) in (int, str, float, bytes, bool) else member.name

    def _array(self, tag: bytes, array: Array, depth: int) -> None:
        check_size(len(self.out) + array.nbytes)
        dtype = array.dtype
        if dtype.kind == "T":
            options = {name: getattr(dtype, name) for name in ("na_object", "coerce") if hasattr(dtype, name)}
            self._items(b"x", ("numpy.strings", array.astype(object), options), depth)
            return
        fortran = array.flags.f_contiguous and not array.flags.c_contiguous and not dtype.hasobject
        self._sized(tag, arrays.dtype_text(dtype).encode())
        self.out += bytes([fortran, array.ndim]) + b"".join(map(varint, array.shape))
        if not dtype.hasobject:
            self.out += flat_bytes(array.T if fortran else array).data
        elif (names := dtype.names) is not None:
            self._items(b"", [array[name] for name in names], depth, lambda i: key_step(names[i]))
        else:
            self._items(b"", array.reshape(-1), depth, lambda i: str([*map(int, np.unravel_index(i, array.shape))]))

    def _pickle(self, value: Any) -> None:
        try:
            data = pickle.dumps(value, 5)
        except Exception as error:
            reason = f"{type(value).__qualname__} is not storable, and pickle refuses it too ({error})"
            raise Refusal(reason, "Convert it to plain values or arrays") from error
        self._sized(b"p", data)
