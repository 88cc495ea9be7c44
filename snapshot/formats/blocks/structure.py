"""An element as a structure, which is described once, and cells, one for each leaf.

Invariant: the structure and the cells depend on the element alone, never on its neighbours. Digests of the data
are made from them, and must not change with the way in which elements fell into blocks.
"""

import json
import marshal
import re
import struct
import sys
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from snapshot.formats.values import arrays, records
from snapshot.formats.values.encoder import encode
from snapshot.formats.values.limits import check_size
from snapshot.formats.values.records import Record

_MAX_KEYS, _MAX_POSITIONS, _MAX_LEAVES, _MAX_LEVELS = 1024, 32, 2048, 8
_KINDS = ("null", "bool", "int", "float", "str", "bytes", "list", "scalar", "array", "tensor", "value")
_SURROGATE_PAIR = r"[\ud800-\udbff][\udc00-\udfff]"
_ARROW_NUMBERS = frozenset(np.dtype(code).str for code in "i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8".split())  # noqa: SIM905


class Leaf(NamedTuple):
    kind: str
    dtype: str = ""
    ndim: int = 0

    @property
    def carrier(self) -> np.dtype[Any]:
        """The type of the stored items."""
        return _carrier(self.kind, self.dtype)

    @property
    def is_number(self) -> bool:
        """Whether a cell is one number. Otherwise it is bytes, which follow a shape when `ndim` is 2 or more."""
        return self.kind in ("null", "bool", "int", "float", "scalar", "array", "tensor") and not self.ndim

    @property
    def is_arrow_list(self) -> bool:
        return not self.is_number and bool(self.dtype) and self.dtype != "str" and self.carrier.str in _ARROW_NUMBERS


@lru_cache(1024)
def _carrier(kind: str, dtype: str) -> np.dtype[Any]:
    if kind == "tensor":
        return arrays.tensor_carrier(dtype)
    if kind in ("scalar", "array") or (kind == "list" and dtype not in ("", "str")):
        return arrays.parse_dtype(dtype)
    return np.dtype({"bool": bool, "int": np.int64, "float": np.float64}.get(kind, np.uint8))


class Node(NamedTuple):
    record: Record
    children: tuple[Any, ...]  # of Structure


Structure: TypeAlias = Leaf | Node

NULL, BOOL, INT, FLOAT, STR, BYTES, VALUE = map(Leaf, ("null", "bool", "int", "float", "str", "bytes", "value"))
EMPTY_LIST = Leaf("list")
_INT32S, _INT64S, _FLOATS, _BOOLS, _STRS = (Leaf("list", dtype) for dtype in ("<i4", "<i8", "<f8", "|b1", "str"))


def cell_of(value: Any, allow_pickle: bool) -> tuple[Leaf, Any]:
    """The leaf that `value` is, and an immutable copy of its content."""
    cls = type(value)
    found: tuple[Leaf, Any] | None = None
    if cls is np.ndarray:
        found = _array_cell("array", value)
    elif cls is list:
        found = _list_cell(value)
    elif cls is arrays.Listed:
        found = _listed_cell(value.items)
    elif value is None:
        found = NULL, None
    elif cls is str:
        try:
            found = STR, value.encode()
        except UnicodeEncodeError:
            found = None
    elif cls is int:
        found = (INT, value) if -(1 << 63) <= value < 1 << 63 else None
    elif cls in (float, bool, bytes):
        found = Leaf(cls.__name__), value
    elif isinstance(value, np.number | np.bool_) and cls is value.dtype.type:
        found = _array_cell("scalar", np.asarray(value))
    elif _is_plain_tensor(value):
        found = _array_cell("tensor", arrays.tensor_bits(value), arrays.tensor_dtype(value))
    return found or (VALUE, encode(value, allow_pickle))


def _is_plain_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    if torch is None or type(value) is not torch.Tensor:
        return False
    special = value.requires_grad or value.is_quantized or value.is_nested or arrays.tensor_attributes(value)
    return value.is_cpu and value.layout == torch.strided and not special


def _array_cell(kind: str, array: Any, dtype_name: str = "") -> tuple[Leaf, Any] | None:
    dtype = array.dtype
    if dtype.hasobject or not dtype.itemsize or (dtype.kind not in "biufcmMSUV"):
        return None
    leaf = Leaf(kind, dtype_name or arrays.dtype_text(dtype), array.ndim)
    if not array.ndim:
        return (leaf, array[()]) if dtype.str in _ARROW_NUMBERS or dtype.kind == "b" else None
    check_size(array.nbytes)
    return leaf, array.tobytes() if array.ndim == 1 else (array.tobytes(), array.shape)


def _list_cell(items: list[Any]) -> tuple[Leaf, bytes] | None:
    if not items:
        return EMPTY_LIST, b""
    cls, count = type(items[0]), len(items)
    if cls is int and (packed := _int32s(items)) is not None:
        return _INT32S, packed
    if cls not in (int, float, bool, str) or len(set(map(type, items))) > 1:
        return None
    try:
        if cls is str:
            check_size(sum(map(len, items)))
            data = ("\0".join(items) + "\0").encode()
            return (_STRS, data) if data.count(0) == count else None
        leaf, code = {int: (_INT64S, "q"), float: (_FLOATS, "d"), bool: (_BOOLS, "?")}[cls]
        return leaf, struct.pack(f"<{count}{code}", *items)
    except (UnicodeEncodeError, struct.error):
        return None


def _listed_cell(items: Any) -> tuple[Leaf, bytes]:
    if items.dtype.kind != "i":
        leaf = _FLOATS if items.dtype.kind == "f" else _BOOLS
    elif items.itemsize == 4:
        leaf = _INT32S
    elif np.array_equal(narrow := items.astype(np.int32), items):
        leaf, items = _INT32S, narrow
    else:
        leaf = _INT64S
    return leaf if len(items) else EMPTY_LIST, items.tobytes()


def _int32s(items: list[Any]) -> bytes | None:
    """Token lists are the commonest leaf. In one fast call marshal tags each exact int32 with "i" and writes it."""
    try:
        data = marshal.dumps(items, 2) if type(items[-1]) is int else b""
    except ValueError:
        return None
    if len(data) != 5 + 5 * len(items) or data[5::5].count(b"i") != len(items):
        return None
    return np.ndarray(len(items), "<i4", data, 6, (5,)).tobytes()


def split(value: Any) -> tuple[Record, Any] | None:
    """The parts of a container that gets a column for each part."""
    cls = type(value)
    if cls in (str, int, float, list, np.ndarray) or (cls is tuple and len(value) > _MAX_POSITIONS):
        return None
    parts = records.split(value)
    if parts is None or parts[0].kind == "tuple":
        return parts
    record = parts[0]
    if len(record.keys) > _MAX_KEYS or not {str}.issuperset(map(type, record.keys)):
        return None
    if not (names := " ".join(record.keys)).isascii() and re.search(_SURROGATE_PAIR, names):
        return None  # JSON would join the two.
    return parts if all(type(item) in (int, str, type(None)) for _, item in record.attributes) else None


def flatten(element: Any, allow_pickle: bool) -> tuple[Structure, list[Any]]:
    cells: list[Any] = []
    room, size = _MAX_LEAVES, 0

    def visit(value: Any, level: int) -> Structure:
        nonlocal room, size
        parts = split(value) if level < _MAX_LEVELS else None
        if parts is None or len(parts[1]) > room:
            leaf, cell = cell_of(value, allow_pickle)
            cells.append(cell)
            size += cell_size(cell)
            check_size(size)
            return leaf
        room -= len(parts[1])
        return Node(parts[0], tuple([visit(part, level + 1) for part in parts[1]]))

    return visit(element, 0), cells


def cell_size(cell: Any) -> int:
    return len(cell) if type(cell) is bytes else len(cell[0]) if type(cell) is tuple else 0


def walk(structure: Structure, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Leaf]]:
    """Each leaf, after the keys that lead to it."""
    if isinstance(structure, Leaf):
        yield path, structure
    else:
        for key, child in zip(structure.record.keys, structure.children):
            yield from walk(child, (*path, key))


@lru_cache(256)
def leaves(structure: Structure) -> tuple[Leaf, ...]:
    return tuple(leaf for _, leaf in walk(structure))


def column_name(path: tuple[Any, ...]) -> str:
    return ".".join(map(str, path)).encode("utf-8", "backslashreplace").decode() if path else "value"


def widen(a: Structure, b: Structure) -> Structure | None:
    """The structure that holds elements of both, where they differ only by a None or an empty list."""
    if isinstance(a, Leaf) and isinstance(b, Leaf):
        for vague, exact in ((a, b), (b, a)):
            if vague in (exact, NULL) or (vague == EMPTY_LIST and exact.kind == "list"):
                return exact
    elif isinstance(a, Node) and isinstance(b, Node) and a.record == b.record:
        children = tuple(map(widen, a.children, b.children))
        return None if None in children else Node(a.record, children)
    return None


def _plain(structure: Structure) -> dict[str, Any]:
    if isinstance(structure, Leaf):
        return structure._asdict()
    return {**structure.record._asdict(), "children": [_plain(child) for child in structure.children]}


@lru_cache(256)
def to_text(structure: Structure) -> str:
    return json.dumps(_plain(structure), separators=(",", ":"))


@lru_cache(256)
def from_text(text: str) -> Structure:
    def read(plain: dict[str, Any], level: int) -> Structure:
        if "children" not in plain:
            leaf = Leaf(**plain)
            if leaf.kind not in _KINDS or not 0 <= leaf.ndim <= 64 or leaf.carrier.hasobject:
                raise ValueError(f"unknown leaf {leaf}")
            return leaf
        record = Record(plain["kind"], tuple(plain["keys"]), plain["cls"], tuple(map(tuple, plain["attributes"])))
        if record.kind not in records.KINDS or len(record.keys) != len(plain["children"]) or level >= _MAX_LEVELS:
            raise ValueError("a container is malformed")
        return Node(record, tuple(read(child, level + 1) for child in plain["children"]))

    return read(json.loads(text), 0)
