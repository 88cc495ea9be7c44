"""A block's rows laid out one after another, so that one read fetches an element. Only the local copy holds these.

A packed block is the uint32 offset of each entry and of their end, and then the entries. An entry is a checksum, a
head of fixed size, and the bytes of its variable-size cells. The checksum is the xxh3 of the rest, XORed with the
block's key plus the row's number, so an entry that is sound but in the wrong place fails too.

A block with a large entry also gets a table of checksums, one for each piece of it, so that a part can be read alone.
"""

import operator
import struct
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from snapshot.formats.blocks import gather
from snapshot.formats.blocks import structure as st
from snapshot.formats.blocks.columns import Column, Columns, Numbers, Ranges
from snapshot.formats.blocks.generation import Code
from snapshot.formats.blocks.structure import Leaf, Structure
from snapshot.formats.values import arrays
from snapshot.formats.values.classes import Resolver
from snapshot.formats.values.decoder import decode
from snapshot.formats.wire import Array, Buffer

VERSION = 2  # It is in the names of the files, so releases with other layouts can share a folder.
CHECKSUM_BYTES = 8
PIECE_BYTES = 16 << 10
LARGE_BYTES = 8 * PIECE_BYTES  # Of an entry. A smaller one is read whole.
WIDE_BYTES = 8 << 10  # Of an entry. From here on its bytes cost more than the calls that fetch it.
_ALIGNMENT = 16  # Of arrays: the most that a NumPy or torch type asks for.
_FEW_OFFSETS = 100  # Quicker to check without NumPy.
_PYTHON_NUMBERS = {"bool": "?", "int": "q", "float": "d"}


def _cells(structure: Structure) -> tuple[Leaf, ...]:
    """The leaves, and last the overflow."""
    return (*st.leaves(structure), st.VALUE)


def aligned(offsets: Any) -> Any:
    return (offsets + (_ALIGNMENT - 1)) & -_ALIGNMENT


@lru_cache(64)
def head_of(structure: Structure) -> np.dtype[Any]:
    fields: list[Any] = [("checksum", "<u8")]
    for n, leaf in enumerate(_cells(structure)):
        fields.append((f"valid{n}", "?"))
        fields += [(f"value{n}", leaf.carrier)] if leaf.is_number else [(f"start{n}", "<u4"), (f"end{n}", "<u4")]
        if leaf.ndim > 1:
            fields.append((f"shape{n}", "<i8", (leaf.ndim,)))
    return np.dtype(fields)


def room_for_row(structure: Structure) -> int:
    """The most that a row takes beyond its share of the block's own size."""
    return 4 + head_of(structure).itemsize + _ALIGNMENT * sum(bool(leaf.ndim) for leaf in _cells(structure))


def pack(columns: Columns, key: int) -> Array:
    rows, heads = columns.rows, np.zeros(columns.rows, head_of(columns.structure))
    sizes, cells = np.full(rows, heads.itemsize, np.int64), []
    for n, column in enumerate([*columns.leaves, columns.overflow]):
        if column is None:
            continue
        heads[f"valid{n}"] = True if column.valid is None else column.valid
        if not isinstance(column, Ranges):
            heads[f"value{n}"] = column.values
            continue
        starts, lengths = aligned(sizes) if column.leaf.ndim else sizes, column.ends - column.starts
        sizes = starts + lengths
        heads[f"start{n}"], heads[f"end{n}"] = starts, sizes
        if column.shapes is not None:
            heads[f"shape{n}"] = column.shapes
        cells.append((column, starts, lengths))
    offsets = np.concatenate([[aligned(4 * (rows + 1))], sizes]).cumsum()
    packed, places = np.zeros(offsets[-1], np.uint8), offsets[:-1]
    packed[: 4 * (rows + 1)].view("<u4")[:] = offsets
    for column, starts, lengths in cells:
        gather.scatter(column.memory, column.starts, lengths, packed, places + starts)
    _at_every_byte(packed, np.dtype(f"V{heads.itemsize}"))[places] = heads.view(f"V{heads.itemsize}")
    bodies = map(packed.data.__getitem__, map(slice, (places + CHECKSUM_BYTES).tolist(), offsets[1:].tolist()))
    checksums = np.fromiter(map(xxh3_64_intdigest, bodies), np.uint64, rows)
    _at_every_byte(packed, np.dtype("<u8"))[places] = checksums ^ (np.arange(rows, dtype=np.uint64) + np.uint64(key))
    return packed


def room_for_table(sizes: Any) -> Any:
    """For blocks of at most these sizes."""
    return CHECKSUM_BYTES * (sizes // PIECE_BYTES + 1)


def checksums_of_pieces(data: Array, first: int, key: int) -> list[int]:
    """Of pieces from the number `first` on. Each depends on its place, as that of an entry does."""
    view = data.data
    starts = range(0, len(data), PIECE_BYTES)
    return [xxh3_64_intdigest(view[at : at + PIECE_BYTES]) ^ (key + n) for n, at in enumerate(starts, first)]


def _at_every_byte(memory: Array, dtype: np.dtype[Any]) -> Array:
    return np.ndarray(len(memory) - dtype.itemsize + 1, dtype, memory.data, strides=(1,))


def offsets_in(data: bytes, room: int) -> "memoryview[int] | None":
    """The offsets that `data` holds, or None if no packed block of at most `room` bytes could begin so."""
    offsets = memoryview(data).cast("I")
    if len(offsets) < 2 or offsets[0] != aligned(len(data)) or offsets[-1] > room:
        return None
    if len(offsets) < _FEW_OFFSETS:
        least = min(map(operator.sub, offsets[1:], offsets))
    else:
        least = int(np.diff(np.frombuffer(data, "<u4").astype(np.int64)).min())
    return offsets if least > CHECKSUM_BYTES else None


def columns_of(structure: Structure, memory: Array, places: Array) -> Columns:
    """The verified entries that begin at `places`, as views of `memory`."""
    head = head_of(structure)
    heads = _at_every_byte(memory, np.dtype(f"V{head.itemsize}"))[places].view(head)
    columns: list[Column] = []
    for n, leaf in enumerate(_cells(structure)):
        valid = None if heads[f"valid{n}"].all() else heads[f"valid{n}"].copy()
        if leaf.is_number:
            columns.append(Numbers(leaf, valid, heads[f"value{n}"].copy()))
            continue
        shapes = heads[f"shape{n}"].copy() if leaf.ndim > 1 else None
        starts, ends = places + heads[f"start{n}"], places + heads[f"end{n}"]
        columns.append(Ranges(leaf, valid, memory, starts, ends, shapes, None))
    overflow = columns.pop()
    return Columns(
        structure, len(places), columns, overflow if overflow.valid is None or overflow.valid.any() else None
    )


def start_of_only_array(structure: Structure) -> int | None:
    """In an entry, if all its other leaves are numbers."""
    sized = [leaf for leaf in st.leaves(structure) if not leaf.is_number]
    return aligned(head_of(structure).itemsize) if len(sized) == 1 and sized[0].ndim else None


def with_arrays_apart(structure: Structure, heads: Array, memory: Array) -> Columns | None:
    """Verified entries of one size, cut at that start. None if any is not as its structure says."""
    (count, start), width = heads.shape, len(memory) // len(heads)
    columns, starts = columns_of(structure, heads.reshape(-1), np.arange(count) * start), np.arange(count) * width
    (index,) = (index for index, column in enumerate(columns.leaves) if isinstance(column, Ranges))
    column = columns.leaves[index]
    if columns.overflow is not None or not isinstance(column, Ranges) or (column.ends - column.starts != width).any():
        return None
    columns.leaves[index] = column._replace(memory=memory, starts=starts, ends=starts + width)
    return columns


@lru_cache(64)
def decoder(structure: Structure, resolver: Resolver) -> Callable[[Buffer], Any]:
    """A function from a verified entry to its element, whose large arrays are views of that entry."""
    code, head = Code(), head_of(structure)
    layout, names, values = f"<{CHECKSUM_BYTES}x", [], []
    for n, leaf in enumerate(_cells(structure)):
        names.append(f"valid{n}")
        if leaf.kind in _PYTHON_NUMBERS:
            layout += "?" + _PYTHON_NUMBERS[leaf.kind]
            names.append(value := f"value{n}")
        elif leaf.is_number:
            layout += f"?{leaf.carrier.itemsize}x"
            value = _number(leaf, code, head.fields[f"value{n}"][1])  # type: ignore[index]
        else:
            axes = [f"axis{n}_{axis}" for axis in range(leaf.ndim)] if leaf.ndim > 1 else []
            layout += "?II" + "q" * len(axes)
            names += [f"start{n}", f"end{n}", *axes]
            value = _sized(leaf, code, resolver, f"start{n}", f"end{n}", axes)
        values.append(f"({value} if valid{n} else None)")
    overflow = values.pop()
    return code.function(
        "def made(entry):\n"
        f"    {', '.join(names)} = {code.constant(struct.Struct(layout).unpack_from)}(entry)\n"
        f"    return {overflow} if valid{len(values)} else {code.element(structure, resolver, iter(values))}"
    )


def _number(leaf: Leaf, code: Code, offset: int) -> str:
    array = f"{code.constant(np.ndarray)}((), {code.constant(leaf.carrier)}, entry, {offset})"
    return f"{array}[()]" if leaf.kind == "scalar" else _as_stored(leaf, code, f"{array}.copy()")


def _sized(leaf: Leaf, code: Code, resolver: Resolver, start: str, end: str, axes: list[str]) -> str:
    data = f"entry[{start}:{end}]"
    if leaf.kind == "value":
        return f"{code.constant(decode)}(memoryview(entry)[{start}:{end}], {code.constant(resolver)})"
    if leaf.kind == "bytes":
        return f"bytes({data})"
    if leaf.kind == "str":
        return f"str({data}, 'utf-8')"
    if leaf.dtype == "str":
        return f"str({data}, 'utf-8').split('\\0')[:-1]"
    shape = f"({', '.join(axes)})" if axes else f"({end} - {start}) // {leaf.carrier.itemsize}"
    array = f"{code.constant(np.ndarray)}({shape}, {code.constant(leaf.carrier)}, entry, {start})"
    if leaf.kind == "list":
        return f"{array}.tolist()"
    # A small array gets memory of its own, so that keeping it does not keep a wide entry.
    is_small = f"len(entry) > {WIDE_BYTES} and 8 * ({end} - {start}) < len(entry)"
    return _as_stored(leaf, code, f"({array}.copy() if {is_small} else {array})")


def _as_stored(leaf: Leaf, code: Code, array: str) -> str:
    if leaf.kind == "tensor":
        return f"{code.constant(arrays.to_tensor)}({array}, {code.constant(leaf.dtype)})"
    return array
