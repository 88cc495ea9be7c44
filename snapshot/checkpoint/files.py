"""`read_checkpoint` and `write_checkpoint`: tensors by name."""

import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from snapshot.checkpoint import state_file, writing
from snapshot.checkpoint.bundle_reader import BundleReader
from snapshot.checkpoint.slices_reader import SavedSlicesReader
from snapshot.checkpoint.tensors import Checkpoint
from snapshot.checkpoint.writing import Pieces
from snapshot.errors import NotFoundError, UnsupportedValueError, UsageError
from snapshot.formats.bundles import bundle, dtypes, slices, table
from snapshot.formats.bundles.slices import Box
from snapshot.formats.values import arrays
from snapshot.formats.values.limits import Refusal
from snapshot.formats.wire import Array
from snapshot.storage.base import Store, failing_as
from snapshot.storage.locations import Location, open_parent

_MAX_PROBED_FILES = 100


@dataclass(frozen=True, eq=False)
class TensorSlice:
    """The part of a tensor of `full_shape` that starts at `offset` and holds `values`."""

    values: Any
    offset: Sequence[int]
    full_shape: Sequence[int]


def open_named(store: Store, name: str) -> Checkpoint:
    if store.exists(f"{name}.index"):
        return BundleReader(store, name)
    return SavedSlicesReader(store, name, state_file.v1_shards(name) or [name])


def read_checkpoint(prefix: Location, *, storage_options: dict[str, Any] | None = None) -> Checkpoint:
    """Opens a V1 or V2 checkpoint as a mapping from names to arrays, each of which is read when it is asked for.

    Args:
        prefix: Its prefix, one of its files, or its folder.
        storage_options: For fsspec, such as credentials.
    """
    return open_named(*locate(prefix, storage_options))


def _latest(folder: Store, path: str, storage_options: dict[str, Any] | None) -> tuple[Store, str]:
    """`path` is what the folder's state file names."""
    latest = state_file.location(folder, state_file.resolve(folder, path))
    if latest.endswith(".index") and not state_file.exists(*open_parent(f"{latest}.index", storage_options)):
        raise state_file.fault(folder, f"it names the file {path!r}. Drop the ending .index")
    if state_file.exists(*(found := open_parent(latest, storage_options))):
        return found
    raise NotFoundError(f"{folder.where(state_file.NAME)} names {path!r}, whose files are gone.")


def _candidates(store: Store, name: str) -> list[tuple[Store, str]]:
    """The checkpoints that begin with `name`, or lie in a folder of that name."""
    folder = store.at(name)
    inside = folder.list()
    candidates = [(store, pattern) for pattern in _v1_patterns(store.list(), re.escape(name))]
    candidates += [(folder, file.removesuffix(".index")) for file in inside if file.endswith(".index")]
    candidates = candidates or [(folder, pattern) for pattern in _v1_patterns(inside, r".*(?<!\.data)")]
    if not candidates and len(inside) <= _MAX_PROBED_FILES:  # A V1 file has no suffix to tell it by.
        sizes = {file: entry.size for file, entry in inside.items() if not entry.is_dir and not file.endswith(".tmp")}
        tails = {file: folder.read_range(file, max(size - 8, 0), 8) for file, size in sizes.items()}
        candidates = [(folder, file) for file, tail in tails.items() if tail == table.MAGIC]
    return candidates


def locate(prefix: Location, storage_options: dict[str, Any] | None) -> tuple[Store, str]:
    """The folder and the name of the checkpoint that a prefix, a file or a folder stands for."""
    store, name = open_parent(prefix, storage_options)
    if (stem := re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", name)) != name and store.exists(f"{stem}.index"):
        name = stem
    if name == state_file.NAME and store.exists(name) and not store.exists(f"{name}.index"):
        store, name = open_parent(store.root, storage_options)
    if state_file.exists(store, name):
        return store, name
    folder = store.at(name)
    if (state := state_file.read(folder)) is not None:
        return _latest(folder, state.model_checkpoint_path, storage_options)
    candidates = _candidates(store, name)
    if len(candidates) > 1:
        names = ", ".join(sorted(candidate for _, candidate in candidates))
        raise UsageError(f"{store.where(name)} could mean several checkpoints: {names}. Pass one of these prefixes.")
    if not candidates or not state_file.exists(*candidates[0]):
        raise NotFoundError(
            f"There is no checkpoint at {store.where(name)}. Pass a prefix such as folder/ckpt-7, or its folder."
        )
    return candidates[0]


def _v1_patterns(files: Iterable[str], stem: str) -> set[str]:
    shards = (re.fullmatch(rf"({stem})-\d{{5}}-of-(\d{{5}})", file) for file in files)
    return {f"{match[1]}-?????-of-{match[2]}" for match in shards if match}


def to_array(value: Any) -> Array:
    if arrays.is_tensor(value):
        try:
            return arrays.tensor_bits(value, limited=False).view(dtypes.named(arrays.tensor_dtype(value)))
        except (Refusal, ValueError):
            raise UnsupportedValueError(
                f"A {value.layout} tensor of {value.dtype} has no TensorFlow counterpart."
            ) from None
    if hasattr(value, "mask") and isinstance(value, np.ma.MaskedArray):
        raise UnsupportedValueError("TensorFlow's formats have no masks. Store its data and its mask apart.")
    array = np.asarray(value)
    # NumPy rounds a list's large integers if it also has a float, or if no integer type holds them all.
    if (
        isinstance(value, list | tuple)
        and array.dtype.kind in "fc"
        and (large := np.abs(array) >= np.float64(2**53)).any()
    ):
        given = np.array(value, object)[large]
        if any(isinstance(a, int | np.integer) and int(a) != b for a, b in zip(given, array[large].tolist())):
            raise UnsupportedValueError("The numbers of a list do not fit one type. Pass an array.")
    # NumPy's own string types drop trailing zero bytes.
    return np.array(value, object) if array.dtype.kind in "SU" and not isinstance(value, np.ndarray) else array


def _pieces(value: Any) -> Pieces:
    given = [value] if isinstance(value, TensorSlice) else value
    if not (isinstance(given, list | tuple) and given and all(isinstance(item, TensorSlice) for item in given)):
        array = to_array(value)
        return Pieces(dtypes.from_numpy(array.dtype), array.shape, [(slices.whole(array.shape), array)])
    shape, parts = tuple(map(operator.index, given[0].full_shape)), []
    for item in given:
        array = to_array(item.values)
        box = Box(tuple(map(operator.index, item.offset)), array.shape)
        is_inside = all(0 <= start <= size - length for start, length, size in zip(*box, shape))
        if tuple(item.full_shape) != shape or not len(box.offset) == array.ndim == len(shape) or not is_inside:
            raise UsageError(
                f"A slice of shape {array.shape} at {box.offset} does not lie in a tensor of shape {shape}."
            )
        parts.append((box, array))
    if len(types := {dtypes.from_numpy(array.dtype) for _, array in parts}) > 1:
        raise UsageError("Its slices have different types.")
    if pair := slices.overlapping([box for box, _ in parts]):
        raise UsageError(f"Its slices at {pair[0].offset} and {pair[1].offset} overlap.")
    if not slices.whole(shape).size:
        return Pieces(types.pop(), shape, [(slices.whole(shape), np.empty(shape, parts[0][1].dtype))])
    return Pieces(types.pop(), shape, [part for part in parts if part[0].size])  # TensorFlow refuses an empty slice.


def prepare(tensors: Mapping[str, Any], version: int) -> dict[str, Pieces]:
    """Checks everything before anything is written."""
    if version not in (1, 2):
        raise UsageError(f"version must be 1 or 2, not {version!r}.")
    if not isinstance(tensors, Mapping):
        raise UsageError(f"tensors must map names to arrays, not be a {type(tensors).__name__}.")
    found = {}
    for name, value in tensors.items():
        if not isinstance(name, str) or not name or name[0] == "\0" or re.search("[\ud800-\udc7f\udd00-\udfff]", name):
            raise UsageError(f"{name!r} cannot name a tensor. Use non-empty text that does not start with a zero byte.")
        try:
            pieces = _pieces(value)
            for _, array in pieces.parts if pieces.dtype == dtypes.STRING else ():
                bundle.string_items(array)
        except (UsageError, UnsupportedValueError) as error:
            raise type(error)(f"Cannot write {name!r}. {error}") from None
        except (ValueError, TypeError) as error:
            raise UnsupportedValueError(f"Cannot write {name!r}, which is no array: {error}") from None
        if pieces.parts:
            found[name] = pieces
    if version == 1:
        writing.check_v1(found)
    return found


def write_checkpoint(
    prefix: Location, tensors: Mapping[str, Any], *, version: int = 2, storage_options: dict[str, Any] | None = None
) -> str:
    """Writes a checkpoint atomically and durably, and returns its prefix.

    Args:
        prefix: The path or URL with which its files' names begin.
        tensors: From each name to an array, a `TensorSlice`, or a list of slices.
        version: Of TensorFlow's format: 2, or the old 1.
        storage_options: For fsspec, such as credentials.
    """
    store, name = open_parent(prefix, storage_options)
    found = prepare(tensors, version)
    with failing_as(f"Cannot write {store.where(name)}"):
        (writing.write_v2 if version == 2 else writing.write_v1)(store, name, found)
    return store.url(name)
