"""The job that joins sequences into packs. Its orders are permanent; docs/format.md defines them."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from typing import Any

import numpy as np

from snapshot.errors import UsageError
from snapshot.formats import gather
from snapshot.formats.wire import Array, flat_bytes
from snapshot.views.base import View
from snapshot.views.positions import POSITIONS
from snapshot.views.sequences import RESTARTS, SequenceReader, Sequences

_GROUP_PACKS = 1024  # Best fit chooses among the sequences of so many packs, which fills them well in little memory.
_GROUP_ITEMS = 1 << 24  # And among no more items than these, where packs are long.


def packs(view: View, length: int, fields: tuple[Any, ...] | None, whole: bool, overlong: str) -> Iterator[Any]:
    """In the form that `positions.Packs` reads."""
    reader = SequenceReader(view, fields)
    for sequences, bounds in _whole(reader, length, overlong) if whole else _cut(reader, length):
        columns = dict(sequences.values)
        restarts = np.flatnonzero(columns.pop(RESTARTS, ()))
        elements = reader.elements(columns, bounds.tolist())
        if not reader.has_keys or POSITIONS in columns:
            yield from elements
            continue
        # A piece begins with each sequence and each pack, since a model sees nothing before the pack.
        starts = np.sort(np.concatenate([sequences.lengths.cumsum() - sequences.lengths, restarts, bounds]))
        starts = starts[np.diff(starts, prepend=-1) > 0]
        lengths = np.diff(starts[starts <= bounds[-1]]).astype(np.int32)
        yield from zip(elements, reader.stretches(POSITIONS, lengths, starts.searchsorted(bounds).tolist()))


def _cut(reader: SequenceReader, length: int) -> Iterator[tuple[Sequences, Array]]:
    """Sequences, and the bounds of the packs in their items."""
    held: list[Sequences] = []
    for sequences in reader:
        held.append(sequences)
        if (total := sum(each.total for each in held)) >= length:
            sequences, end = Sequences.joined(held), total - total % length
            yield sequences, np.arange(0, end + 1, length)
            held = [sequences.after_item(end)]
    if total := sum(each.total for each in held):
        yield Sequences.joined(held), np.array([0, total])


def _whole(reader: SequenceReader, length: int, overlong: str) -> Iterator[tuple[Sequences, Array]]:
    size, seen = max(min(_GROUP_PACKS * length, _GROUP_ITEMS), length), 0
    held: list[Sequences] = []
    for sequences in reader:
        held.append(_fitting(sequences, length, overlong, seen))
        seen += len(sequences.lengths)
        while sum(each.total for each in held) >= size:
            group, rest = Sequences.joined(held).split_past(size)
            yield _best_fit(group, length)
            held = [rest]
    if any(each.total for each in held):
        yield _best_fit(Sequences.joined(held), length)


def _fitting(sequences: Sequences, length: int, overlong: str, first: int) -> Sequences:
    lengths = sequences.lengths
    if not (is_long := lengths > length).any():
        return sequences
    if overlong == "error":
        index = int(is_long.argmax())
        raise UsageError(
            f"Element {first + index} has the length {lengths[index]}, and a pack holds {length}. Pass a greater "
            'length, overlong="truncate" or overlong="drop", or cut sequences with whole=False.'
        )
    kept = np.where(is_long, length if overlong == "truncate" else 0, lengths)
    return _rearranged(sequences, np.arange(len(lengths)), kept)


def _rearranged(sequences: Sequences, order: Array, lengths: Array) -> Sequences:
    """The first so many items of each of these sequences."""
    starts = (sequences.lengths.cumsum() - sequences.lengths)[order]
    values = {
        name: gather.joined(flat_bytes(items), starts * items.itemsize, lengths * items.itemsize).view(items.dtype)
        for name, items in sequences.values.items()
    }
    return Sequences(lengths, values)


def _best_fit(sequences: Sequences, length: int) -> tuple[Sequences, Array]:
    """The longest first, each into the fullest pack with room for it. Packs and their members keep source order."""
    lengths = sequences.lengths
    longest_first = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    rooms: list[int] = []  # Ascending, and each only once.
    packs_by_room: dict[int, list[int]] = {}
    takers, taken, count = [], [], 0  # Each pack that is chosen, and how many sequences it then takes.
    sizes, repeats = np.unique(lengths[longest_first], return_counts=True)
    for size, left in zip(sizes[::-1].tolist(), repeats[::-1].tolist()):
        while left:
            if (index := bisect_left(rooms, size)) == len(rooms):
                room, pack, count = length, count, count + 1
            else:
                waiting = packs_by_room[room := rooms[index]]
                pack = waiting.pop()
                if not waiting:
                    del rooms[index], packs_by_room[room]
            # While it has room for another of this size, it stays the fullest that has.
            takes = left if left * size <= room else room // size
            takers.append(pack)
            taken.append(takes)
            left -= takes
            if room := room - takes * size:
                if room not in packs_by_room:
                    packs_by_room[room] = []
                    insort(rooms, room)
                packs_by_room[room].append(pack)
    chosen = np.repeat(takers, taken)
    firsts = np.full(count, len(lengths))
    np.minimum.at(firsts, chosen, longest_first)
    by_pack = np.lexsort((longest_first, firsts[chosen]))
    order, ends = longest_first[by_pack], np.flatnonzero(np.diff(firsts[chosen][by_pack], append=-1))
    return _rearranged(sequences, order, lengths[order]), np.concatenate([[0], lengths[order].cumsum()[ends]])
