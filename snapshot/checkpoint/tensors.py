"""A checkpoint as a lazy mapping, whichever version its files have."""

import operator
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from snapshot._words import counted
from snapshot.errors import CheckpointError, UsageError
from snapshot.formats.bundles import dtypes, slices
from snapshot.formats.bundles.slices import Box
from snapshot.formats.wire import Array


class TensorSpec(NamedTuple):
    dtype: Any  # A NumPy type, or the name of one that cannot be read, such as "variant".
    shape: tuple[int, ...]


class StoredTensor(NamedTuple):
    """A tensor's pieces, each with whatever its reader needs to find it."""

    dtype: int
    shape: tuple[int, ...]
    pieces: list[tuple[Box, Any]]


class _NoSuchTensor(CheckpointError, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


class Checkpoint(Mapping[str, Array]):
    """Each read verifies its checksums and returns a new, writable array. Strings are object arrays of bytes."""

    version: int
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(self, prefix: str, tensors: dict[str, StoredTensor]) -> None:
        self.prefix = prefix
        self._tensors = tensors

    @abstractmethod
    def _check(self, key: str, stored: StoredTensor, box: Box, place: Any) -> None:
        """Refuses a piece whose size the file cannot back, before anything is allocated for it."""

    @abstractmethod
    def _load(self, key: str, stored: StoredTensor, box: Box, place: Any, wanted: Box) -> Array:
        """The part `wanted` of a piece."""

    def _load_into(self, key: str, stored: StoredTensor, box: Box, place: Any, wanted: Box, out: Array) -> None:
        out[...] = self._load(key, stored, box, place, wanted)

    def __iter__(self) -> Iterator[str]:
        return iter(self._tensors)

    def __len__(self) -> int:
        return len(self._tensors)

    def __contains__(self, key: object) -> bool:
        return key in self._tensors

    def __getitem__(self, key: str) -> Array:
        return self.read(key)

    def __repr__(self) -> str:
        return f"<checkpoint V{self.version} with {counted(len(self), 'tensor')} at {self.prefix}>"

    def _stored(self, key: str) -> StoredTensor:
        if key not in self._tensors:
            raise _NoSuchTensor(f"{self.prefix} has no tensor {key!r}. Iterate over the checkpoint to list its keys.")
        return self._tensors[key]

    def spec(self, key: str) -> TensorSpec:
        """The type and shape of a tensor, without reading it."""
        number, shape, _ = self._stored(key)
        return TensorSpec(dtypes.to_numpy(number) if dtypes.is_readable(number) else dtypes.name_of(number), shape)

    def read(self, key: str, region: Any = None) -> Array:
        """A tensor, or a `region` of it such as `numpy.s_[10:20, :]`. Stored slices outside it are not read."""
        stored = self._stored(key)
        if not dtypes.is_readable(stored.dtype):
            raise CheckpointError(
                f"{key!r} in {self.prefix} is a {dtypes.name_of(stored.dtype)} tensor, which only TensorFlow can "
                "interpret. Skip this key; `spec` tells such entries apart."
            )
        wanted, rest = _parse_region(region, stored.shape)
        return self._read_box(key, wanted)[rest]

    def _pieces_in(self, key: str, wanted: Box) -> list[tuple[Box, Any, Box]]:
        """Each stored piece that has some of the box, with its place and what it has."""
        stored = self._stored(key)
        pieces = [(box, place, common) for box, place in stored.pieces if (common := box.intersection(wanted)).size]
        commons = [common for _, _, common in pieces]
        if sum(common.size for common in commons) != wanted.size or slices.overlapping(commons):
            raise CheckpointError(
                f"The stored slices of {key!r} in {self.prefix} overlap or leave a gap in the region at "
                f"{wanted.offset} of shape {wanted.shape}. Merge all parts of the checkpoint first."
            )
        for box, place, _ in pieces:
            self._check(key, stored, box, place)
        return pieces

    def _read_box(self, key: str, wanted: Box, out: Array | None = None) -> Array:
        stored, pieces = self._stored(key), self._pieces_in(key, wanted)
        if out is None:
            if len(pieces) == 1:
                return self._load(key, stored, *pieces[0])
            out = self._empty(key, stored, wanted)
        for box, place, common in pieces:
            index: Any = (*common.within(wanted), ...)  # With the dots, even a scalar gives a view.
            self._load_into(key, stored, box, place, common, out[index])
        return out

    def _verify_box(self, key: str, wanted: Box) -> None:
        for box, place, _ in self._pieces_in(key, wanted):
            self._verify_piece(key, box, place)

    def _verify_piece(self, key: str, box: Box, place: Any) -> None:
        self._load(key, self._stored(key), box, place, Box(box.offset, tuple(min(size, 1) for size in box.shape)))

    def _has_piece(self, key: str, box: Box) -> bool:
        return key in self and any(own == box for own, _ in self._stored(key).pieces)

    def _empty(self, key: str, stored: StoredTensor, box: Box) -> Array:
        try:
            return np.empty(box.shape, dtypes.to_numpy(stored.dtype))
        except ValueError as error:
            raise CheckpointError(f"{key!r} in {self.prefix} has the impossible shape {box.shape}.") from error

    def _verify(self, key: str) -> int:
        """Checks every stored byte of a tensor, and returns about how many there are."""
        stored = self._stored(key)
        for box, place in stored.pieces:
            self._check(key, stored, box, place)
            self._verify_piece(key, box, place)
        return sum(box.size for box, _ in stored.pieces) * getattr(self.spec(key).dtype, "itemsize", 1)


def _parse_region(region: Any, shape: tuple[int, ...]) -> tuple[Box, tuple[slice, ...]]:
    """The box around a region, and the index that takes the region out of that box."""
    axes = [] if region is None else list(region) if isinstance(region, tuple | list) else [region]
    at = next((i for i, axis in enumerate(axes) if axis is ...), len(axes))
    axes[at : at + 1] = [slice(None)] * (len(shape) - len(axes) + (at < len(axes)))
    try:
        picks = [
            range(size)[axis if isinstance(axis, slice) else operator.index(axis)]
            for size, axis in zip(shape, axes, strict=True)
        ]
    except (IndexError, TypeError, ValueError):
        raise UsageError(f"{region!r} is no region of shape {shape}. Give a slice or an index for each axis.") from None
    spans = [pick if isinstance(pick, range) else range(pick, pick + 1) for pick in picks]
    starts = tuple(min(span[0], span[-1]) if span else 0 for span in spans)
    lengths = tuple(abs(span[-1] - span[0]) + 1 if span else 0 for span in spans)
    rest: Any = (*(slice(None, None, p.step) if isinstance(p, range) else 0 for p in picks), ...)
    return Box(starts, lengths), rest
