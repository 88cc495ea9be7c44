"""`checkpoint merge` and `checkpoint convert`."""

import argparse
import posixpath
from collections.abc import Iterator, Mapping

from snapshot._words import counted
from snapshot.checkpoint.files import read_checkpoint, write_checkpoint
from snapshot.checkpoint.merge import merge_checkpoints
from snapshot.checkpoint.state import names
from snapshot.checkpoint.state.flatten import GRAPH_KEY
from snapshot.checkpoint.state.saved import Saved, arrays_of_other_ranks, read_tree
from snapshot.checkpoint.tensors import Checkpoint
from snapshot.cli import tensor_files
from snapshot.cli.destinations import check_free
from snapshot.cli.output import Report
from snapshot.errors import UsageError
from snapshot.formats.values.classes import Resolver
from snapshot.formats.wire import Array
from snapshot.storage.base import redact

_READERS = {".npz": tensor_files.read_npz, ".safetensors": tensor_files.read_safetensors}
_WRITERS = {"npz": tensor_files.write_npz, "safetensors": tensor_files.write_safetensors}
_OTHER_ENDINGS = (".bin", ".gguf", ".h5", ".keras", ".msgpack", ".npy", ".onnx", ".pkl", ".pt", ".pth")


def merge(arguments: argparse.Namespace) -> Report:
    inputs = arguments.prefixes if arguments.output else arguments.prefixes[:-1]
    if not inputs:
        raise UsageError("Give the checkpoints to merge, and then the destination.")
    prefix = merge_checkpoints(
        inputs,
        arguments.output or arguments.prefixes[-1],
        delete_old_dirs=not arguments.keep_dirs,
        allow_missing_files=arguments.allow_missing_files,
        storage_options=arguments.storage_options,
    )
    return Report({"prefix": redact(prefix)}, [f"Merged into {redact(prefix)}"])


def _ending(path: str) -> str:
    return posixpath.splitext(path)[1].lower()


def _format_for(destination: str) -> str:
    ending = _ending(destination)
    if ending in _OTHER_ENDINGS:
        raise UsageError(
            f"Files that end in {ending} cannot be written. End the name in .safetensors or .npz, or pass --format."
        )
    return ending[1:] if ending in _READERS else "v2"


def convert(arguments: argparse.Namespace) -> Report:
    source, destination, options = arguments.source, arguments.destination, arguments.storage_options
    kind, only = arguments.format or _format_for(destination), (arguments.only or "").strip("/")
    check_free(arguments, ".index")
    read = _READERS.get(_ending(source))
    tensors = read_checkpoint(source, storage_options=options) if read is None else read(source, options)
    if only or kind == "safetensors":
        tensors = _under_plain_names(tensors, only)
    if kind in _WRITERS:
        _WRITERS[kind](tensors, destination, options)
    else:
        write_checkpoint(destination, tensors, version=int(kind[1]), storage_options=options)
    data = {"path": redact(destination), "format": kind, "tensors": len(tensors)}
    return Report(data, [f"Wrote {counted(len(tensors), 'tensor')} to {redact(destination)} as {kind}."])


def _paths(saved: Saved, above: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    if saved.key is not None:
        yield above, saved.key
    for name, child in (saved.children or {}).items():
        yield from _paths(child, (*above, str(name)))


def _under_plain_names(tensors: Mapping[str, Array], only: str) -> dict[str, Array]:
    """The arrays below the path `only`, named from there on as `load_state_dict` wants them."""
    if isinstance(tensors, Checkpoint) and GRAPH_KEY in tensors:
        if others := [path for path in arrays_of_other_ranks(tensors) if path.startswith(only)]:
            raise UsageError(
                f"The ranks that saved it had different entries, such as {others[0]!r}. Restore it on as many ranks, "
                "and join those there."
            )
        paths = list(_paths(read_tree(tensors, Resolver()).root, ()))
    else:
        paths = [((key,), key) for key in tensors]
    keys: dict[str, str] = {}
    for path, key in paths:
        joined = "/".join(path)
        if not only or joined == only or joined.startswith((f"{only}/", f"{only}.")):
            name = ".".join(path)[len(only) + 1 if only else 0 :] or only
            if keys.setdefault(name, key) != key:
                raise UsageError(f"Two tensors would both be called {name!r}. Choose one of them with --only.")
    if not keys:
        tops = sorted({path[0].replace("/", ".").partition(".")[0] for path, _ in paths if path})
        raise UsageError(f"There are no tensors at {only!r}. The entries that have some are {tops}.")
    return {bare: tensors[keys[name]] for name, bare in names.unwrapped(keys).items()}
