"""Writes one checkpoint from all ranks. Each writes one data file, and rank 0 the index that joins them.

What several ranks hold is compared, and written once if it is equal. Where it differs, each rank's is kept.
"""

import base64
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Any, NamedTuple

from xxhash import xxh3_128, xxh3_128_hexdigest

from snapshot.checkpoint import writing
from snapshot.checkpoint.saving.folder import Addition
from snapshot.checkpoint.state.flatten import Flat
from snapshot.checkpoint.state.saved import key_of_rank, shown
from snapshot.checkpoint.team import Team
from snapshot.checkpoint.writing import Pieces, Publication
from snapshot.errors import CheckpointError
from snapshot.formats.bundles import bundle, slices
from snapshot.formats.bundles.slices import Box
from snapshot.formats.protos.bundle_pb2 import BundleEntryProto
from snapshot.formats.wire import Array, flat_bytes
from snapshot.storage.base import Store, failing_as


class HeldPiece(NamedTuple):
    """What a rank tells the others of one of its tensors."""

    key: str
    dtype: int
    shape: tuple[int, ...]
    box: Box
    size: int  # In bytes.
    tied_to: str  # The first key that has the same array.

    @classmethod
    def from_json(cls, fields: list[Any]) -> "HeldPiece":
        key, dtype, shape, (offset, extent), size, tied_to = fields
        return cls(key, dtype, tuple(shape), Box(tuple(offset), tuple(extent)), size, tied_to)


def write(team: Team, store: Store, flat: Flat, adding: Callable[[], AbstractContextManager[Addition]]) -> str:
    """Returns the checkpoint's name. Only rank 0 calls `adding`."""
    with ExitStack() as stack:
        first = _FirstRank(store, team.size)
        step, name, files = team.from_first(lambda: first.begin(stack, adding))
        flat.counter[...] = step
        own = _own_share(team, flat.tensors)
        indexes = team.collect(lambda: _write_part(store, files[team.rank], own))
        team.from_first(lambda: first.publish(indexes, stack))
    return str(name)


def _write_part(store: Store, file: str, tensors: dict[str, Pieces]) -> str:
    with failing_as(f"Cannot save to {store.where()}"):
        return base64.b64encode(bundle.build_index(writing.write_data(store, file, tensors))).decode()


class _FirstRank:
    def __init__(self, store: Store, ranks: int) -> None:
        self._store, self._ranks = store, ranks

    def begin(self, stack: ExitStack, adding: Callable[[], AbstractContextManager[Addition]]) -> list[Any]:
        with failing_as(f"Cannot save to {self._store.where()}"):
            self._addition = addition = stack.enter_context(adding())
            self._publication = Publication(self._store, addition.stem, self._ranks)
        return [addition.step, addition.stem, [self._publication.target(rank) for rank in range(self._ranks)]]

    def publish(self, indexes: list[str], stack: ExitStack) -> None:
        merged: dict[bytes, BundleEntryProto] = {}
        with stack, failing_as(f"Cannot save to {self._store.where()}"):
            present = self._store.list()
            for rank, index in enumerate(indexes):
                entries = bundle.parse_index(f"The index of rank {rank}", base64.b64decode(index))[1]
                size = max((entry.offset + entry.size for entry in entries.values()), default=0)
                if (file := self._publication.target(rank)) not in present or present[file].size != size:
                    raise CheckpointError(
                        f"Rank 0 does not see the part that rank {rank} wrote to {self._store.where(file)}. With "
                        "collective=True all ranks need the same folder: a shared one, or a bucket."
                    )
                for key, entry in entries.items():
                    entry.shard_id = 0 if entry.slices else rank
                    if (known := merged.setdefault(key, entry)) is not entry:
                        known.slices.extend(entry.slices)
            self._addition.turn.check()
            self._publication.commit(writing.new_header(), merged)
            self._addition.publish(self._addition.stem)


def _held(tensors: dict[str, Pieces]) -> list[HeldPiece]:
    first_keys: dict[int, str] = {}
    return [
        HeldPiece(key, pieces.dtype, pieces.shape, box, array.nbytes, first_keys.setdefault(id(array), key))
        for key, pieces in tensors.items()
        for box, array in pieces.parts
    ]


def _digest(array: Array) -> str:
    if not array.dtype.hasobject:
        return xxh3_128_hexdigest(flat_bytes(array).data)
    digest = xxh3_128()
    for item in array.ravel():
        digest.update(b"%d %s" % (len(item), item))
    return digest.hexdigest()


def _own_share(team: Team, tensors: dict[str, Pieces]) -> dict[str, Pieces]:
    """Every rank works out the same division, and takes its part of it."""
    held = [list(map(HeldPiece.from_json, each)) for each in team.collect(lambda: _held(tensors))]
    firsts: dict[str, HeldPiece] = {}
    holders: dict[tuple[str, Box], dict[int, HeldPiece]] = defaultdict(dict)
    own = {}
    for rank, pieces in enumerate(held):
        for piece in pieces:
            if _is_part_of(piece, firsts.setdefault(piece.key, piece)):
                holders[piece.key, piece.box][rank] = piece
            elif rank == team.rank:
                own[key_of_rank(rank, piece.key)] = tensors[piece.key]
    _check_cover(firsts, list(holders))
    shared = {ranks[team.rank].tied_to for ranks in holders.values() if len(ranks) > 1 and team.rank in ranks}
    digests = team.collect(lambda: {key: _digest(tensors[key].parts[0][1]) for key in shared})
    loads, writers = [0] * team.size, dict[tuple[str, Box], int]()
    for ranks in sorted(holders.values(), key=lambda ranks: (len(ranks), -ranks[min(ranks)].size)):
        piece, found = ranks[min(ranks)], {rank: digests[rank].get(each.tied_to) for rank, each in ranks.items()}
        equal = [rank for rank in ranks if found[rank] == found[min(ranks)]]
        if (writer := writers.get((piece.tied_to, piece.box))) not in equal:
            writer = writers[piece.tied_to, piece.box] = min(equal, key=loads.__getitem__)
            loads[writer] += piece.size
        if team.rank == writer:
            own[piece.key] = tensors[piece.key]
        elif team.rank in ranks and team.rank not in equal:
            own[key_of_rank(team.rank, piece.key)] = tensors[piece.key]
    return own


def _is_part_of(piece: HeldPiece, first: HeldPiece) -> bool:
    """Whether it is a copy of that piece, or a slice of the same tensor."""
    is_whole, is_first_whole = piece.box.shape == piece.shape, first.box.shape == first.shape
    return (piece.dtype, piece.shape, is_whole) == (first.dtype, first.shape, is_first_whole)


def _check_cover(firsts: dict[str, HeldPiece], places: list[tuple[str, Box]]) -> None:
    boxes = defaultdict(list)
    for key, box in places:
        boxes[key].append(box)
    for key, own in boxes.items():
        if sum(box.size for box in own) != slices.whole(firsts[key].shape).size or slices.overlapping(own):
            raise CheckpointError(
                f"The slices that the ranks hold of {shown(key)!r} overlap or leave a gap, so "
                "nothing was saved. Give every rank that holds a part of it the same state."
            )
