"""Reads V1 checkpoints: sorted tables of `SavedTensorSlices`, in one file or several."""

from functools import partial

from snapshot.checkpoint.tensors import Checkpoint, StoredTensor
from snapshot.formats.bundles import bundle, slices, tensors
from snapshot.formats.bundles.slices import Box
from snapshot.formats.bundles.table import SortedTable
from snapshot.formats.protos.bundle_pb2 import SavedTensorSlices
from snapshot.formats.wire import Array, parsing
from snapshot.storage.base import Store

_MAX_ITEMS_PER_BYTE = 32  # An item takes a byte at least, before Snappy.

Place = tuple[str, SortedTable, int, bytes]  # The file's location, table and size, and the slice's key.


class SavedSlicesReader(Checkpoint):
    version = 1

    def __init__(self, store: Store, name: str, files: list[str]) -> None:
        found: dict[str, StoredTensor] = {}
        for file in files:
            where = store.where(file)
            with parsing(where):
                if not store.exists(file):
                    raise ValueError("this shard is missing")
                size = store.size(file)
                bundle.refuse_pointer(where, store.read_range(file, 0, 64))
                table = SortedTable(where, size, partial(store.read_range, file))
                head = SavedTensorSlices.FromString(table.get(b"") or b"")
                if not head.HasField("meta"):
                    raise ValueError("it has no list of tensors")
                bundle.check_version_def(where, head.meta.versions)
                for meta in head.meta.tensor:
                    shape = bundle.shape_of(meta.shape)
                    stored = found.setdefault(meta.name, StoredTensor(meta.type, shape, []))
                    if stored[:2] != (meta.type, shape):
                        raise ValueError(f"{meta.name!r} has another type or shape than in an earlier shard")
                    for proto in meta.slice:
                        place = where, table, size, slices.key(meta.name.encode(), proto)
                        stored.pieces.append((slices.from_proto(proto, shape), place))
        super().__init__(store.where(name), dict(sorted(found.items())))

    def _check(self, key: str, stored: StoredTensor, box: Box, place: Place) -> None:
        with parsing(f"{place[0]}: {key!r}"):
            if box.size > _MAX_ITEMS_PER_BYTE * place[2]:
                raise ValueError(f"{box.size} items cannot fit in the file")

    def _load(self, key: str, stored: StoredTensor, box: Box, place: Place, wanted: Box) -> Array:
        where, table, _, slice_key = place
        with parsing(f"{where}: {key!r}"):
            if (data := table.get(slice_key)) is None:
                raise ValueError("a slice that it lists is not there")
            values = tensors.typed_values(SavedTensorSlices.FromString(data).data.data, stored.dtype).reshape(box.shape)
            return values if wanted == box else values[wanted.within(box)].copy()
