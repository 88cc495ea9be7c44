"""The `checkpoint` file, which lists a folder's checkpoints, and the files that each name stands for."""

import json
import re

from google.protobuf import text_format

from snapshot.errors import CorruptError
from snapshot.formats.bundles.bundle import refuse_pointer
from snapshot.formats.protos.saver_pb2 import CheckpointState
from snapshot.storage.base import Store
from snapshot.storage.local import LocalStore

NAME = "checkpoint"
_MAX_BYTES = 64 << 20
_V1_PATTERN = re.compile(r"(.*)-\?{5}-of-(\d{5})", re.DOTALL)
# Typed by hand, such a path has backslashes that are no escapes. Octal escapes of non-ASCII bytes stay.
_WINDOWS_PATH = re.compile(r"""(["'])(?:[A-Za-z]:|\.\.?|\\)\\(?:\\.|(?!\1)[^\\\n])*\1""")
_SEPARATOR = re.compile(r"""\\\\|\\(?![23][0-7][0-7]|["'])""")
_BACKSLASHES = "a path in it has backslashes that are not doubled, and so read as escapes. Write / or \\\\ for each"


def read(store: Store) -> CheckpointState | None:
    try:
        data = store.read(NAME, _MAX_BYTES)
    except FileNotFoundError:
        return None
    refuse_pointer(store.where(NAME), data)
    try:
        return _parse(data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError as error:
        raise fault(store, f"it is not UTF-8, from byte {error.start} on") from error
    except (text_format.ParseError, ValueError, RecursionError) as error:
        raise fault(store, str(error)[:200]) from error


def _parse(text: str) -> CheckpointState:
    state, text = CheckpointState(), _WINDOWS_PATH.sub(lambda match: _SEPARATOR.sub("/", match[0]), text)
    try:
        text_format.Parse(text, state, allow_unknown_field=True)
    except text_format.ParseError as error:
        if "\\" in text and "codec" in str(error):
            raise ValueError(f"either its escapes are not UTF-8, or {_BACKSLASHES}") from None
        raise
    paths = [state.model_checkpoint_path, *state.all_model_checkpoint_paths]
    if any("\0" in path or re.search("[\a-\r]", re.split(r"[/\\]", path)[-1]) for path in paths):
        raise ValueError(_BACKSLASHES)
    if not state.model_checkpoint_path:
        raise ValueError("it names no checkpoint")
    return state


def fault(store: Store, cause: str) -> CorruptError:
    return CorruptError(
        f"{store.where(NAME)} is damaged ({cause}). Correct or delete it; a checkpoint can still be "
        "opened by its prefix."
    )


def write(store: Store, state: CheckpointState) -> None:
    store.write(NAME, [text_format.MessageToString(state, as_utf8=True).encode()])


def v1_shards(name: str) -> list[str] | None:
    """The files that a sharded V1 checkpoint's pattern stands for."""
    match = _V1_PATTERN.fullmatch(name)
    return None if match is None else [f"{match[1]}-{shard:05d}-of-{match[2]}" for shard in range(int(match[2]))]


def exists(store: Store, name: str) -> bool:
    return any(map(store.exists, (v1_shards(name) or [f"{name}.index", name])[:2]))


def resolve(store: Store, listed: str) -> str:
    """A listed path as a name in this folder if that is there, so that a moved or copied folder stands alone."""
    path = listed.replace("\\", "/").removeprefix("./")
    name = path.rpartition("/")[2]
    is_relative = not re.match(r"/|[A-Za-z]:|\w+://", path)
    if name == path or (is_relative and exists(store, path)):
        return path
    is_elsewhere = path.startswith("/") and not store.remote and exists(LocalStore("/"), path[1:])
    return path if is_elsewhere and not exists(store, name) else name


def location(store: Store, resolved: str) -> str:
    return resolved if resolved.startswith("/") else store.url(resolved)
