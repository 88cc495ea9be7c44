"""The job that joins sequences into packs. Its orders are permanent; docs/format.md defines them."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_128

from snapshot.errors import UsageError, warn
from snapshot.formats.blocks import gather
from snapshot.formats.values import arrays
from snapshot.formats.values.encoder import encode
from snapshot.formats.wire import Array, flat_bytes
from snapshot.views.base import View
from snapshot.views.derived.positions import LABELS, LOSS_MASKS, MASK, POSITIONS, TOKENS, UNLABELLED
from snapshot.views.jobs.sequences import RESTARTS, SequenceReader, Sequences

_GROUP_PACKS = 1024  # Best fit chooses among the sequences of so many packs, which fills them well in little memory.
_GROUP_ITEMS = 1 << 24  # And among no more items than these, where packs are long.
_RUN_ITEMS = 1 << 16  # In a run of packs that are cut. An append stores the last run again.


class Stretches(NamedTuple):
    """One field of several packs."""

    kind: str  # "list", "array" or "tensor".
    dtype: str
    items: Array
    bounds: Array

    def each(self) -> Iterator[Any]:
        found = (self.items[start:stop] for start, stop in pairwise(self.bounds.tolist()))
        if self.kind == "array":
            return found
        if self.kind == "tensor":
            return (arrays.to_tensor(items, self.dtype) for items in found)
        return map(list if self.items.dtype.hasobject else arrays.Listed, found)


@dataclass
class PackRun:
    """Some packs, by field. As an item of the job it is known by its content, so a run that stays is stored once."""

    fields: dict[Any, Stretches]  # Under None, if the elements are bare sequences.
    pieces: Stretches | None  # The lengths of the sequences in each pack, if it gains positions.

    def __fingerprint__(self) -> str:
        digest = xxh3_128(repr(list(self.fields)).encode())
        for field in filter(None, [*self.fields.values(), self.pieces]):
            items = field.items
            digest.update(f"{field.kind} {field.dtype} {items.dtype} {field.bounds.tolist()}".encode())
            digest.update(encode(items.tolist()) if items.dtype.hasobject else flat_bytes(items).data)
        return digest.hexdigest()


def packs_of(run: PackRun) -> Iterator[Any]:
    """In the form that `positions.Packs` reads."""
    if None in run.fields:
        yield from run.fields[None].each()
        return
    packs = (dict(zip(run.fields, row)) for row in zip(*(field.each() for field in run.fields.values())))
    yield from packs if run.pieces is None else zip(packs, run.pieces.each())


def runs(view: View, length: int, fields: tuple[Any, ...] | None, whole: bool, overlong: str) -> Iterator[PackRun]:
    reader = SequenceReader(view, fields)
    for sequences, bounds in _whole(reader, length, overlong) if whole else _cut(reader, length):
        columns = {
            name: Stretches(leaf.kind, leaf.dtype, sequences.values[name], bounds)
            for name, leaf in reader.leaves.items()
        }
        if TOKENS in columns and columns.keys() & LOSS_MASKS and columns.keys().isdisjoint((LABELS, MASK)):
            columns[LABELS] = _labels(columns)
        gains_positions = reader.has_keys and POSITIONS not in columns
        kind = next(iter(columns.values())).kind
        yield PackRun(columns, _pieces(sequences, bounds, kind) if gains_positions else None)


def _labels(columns: dict[Any, Stretches]) -> Stretches:
    """Trainer drops the masks before any collator sees them, and would then learn the prompts too."""
    tokens = columns[TOKENS]
    labels = tokens.items.astype(np.int64)
    for name in columns.keys() & LOSS_MASKS:
        labels[columns[name].items == 0] = UNLABELLED
    return Stretches(tokens.kind, "int64", labels, tokens.bounds)


def _pieces(sequences: Sequences, bounds: Array, kind: str) -> Stretches:
    """A piece begins with each sequence and each pack, since a model sees nothing before the pack."""
    restarts = np.flatnonzero(sequences.values.get(RESTARTS, ()))
    starts = np.sort(np.concatenate([sequences.lengths.cumsum() - sequences.lengths, restarts, bounds]))
    starts = starts[np.diff(starts, prepend=-1) > 0]
    return Stretches(kind, "int32", np.diff(starts).astype(np.int32), starts.searchsorted(bounds))


def _cut(reader: SequenceReader, length: int) -> Iterator[tuple[Sequences, Array]]:
    """Sequences, and the bounds of the packs in their items. Runs begin at the same items whatever follows."""
    size = max(_RUN_ITEMS // length, 1) * length
    held: list[Sequences] = []
    for sequences in reader:
        held.append(sequences)
        if (total := sum(each.total for each in held)) >= size:
            sequences, end = Sequences.joined(held), total - total % size
            for start in range(0, end, size):
                yield sequences.between_items(start, start + size), np.arange(0, size + 1, length)
            held = [sequences.between_items(end, total)]
    if total := sum(each.total for each in held):
        yield Sequences.joined(held), np.append(np.arange(0, total, length), total)


def _whole(reader: SequenceReader, length: int, overlong: str) -> Iterator[tuple[Sequences, Array]]:
    size = max(min(_GROUP_PACKS * length, _GROUP_ITEMS), length)
    seen = too_long = items = lost = 0
    held: list[Sequences] = []
    for sequences in reader:
        held.append(_fitting(sequences, length, overlong, seen))
        seen += len(sequences.lengths)
        too_long += int(np.count_nonzero(sequences.lengths > length))
        items += sequences.total
        lost += sequences.total - held[-1].total
        while sum(each.total for each in held) >= size:
            group, rest = Sequences.joined(held).split_past(size)
            yield _best_fit(group, length)
            held = [rest]
    if any(each.total for each in held):
        yield _best_fit(Sequences.joined(held), length)
    if lost:
        warn(
            f"pack({length}, overlong={overlong!r}) {'cut' if overlong == 'truncate' else 'dropped'} {lost:,} of "
            f"{items:,} tokens, in {too_long:,} of {seen:,} sequences. To keep them, pass a greater length or "
            "whole=False."
        )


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
    return Sequences(lengths, {name: _stretches(items, starts, lengths) for name, items in sequences.values.items()})


def _stretches(items: Array, starts: Array, lengths: Array) -> Array:
    if items.dtype.hasobject:
        return items[_stretches(np.arange(len(items)), starts, lengths)]
    return gather.joined(flat_bytes(items), starts * items.itemsize, lengths * items.itemsize).view(items.dtype)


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
