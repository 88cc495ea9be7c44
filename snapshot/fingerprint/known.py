"""Library objects whose attributes would mislead: what really decides their behaviour, and what decides nothing."""

import io
import json
import os
import sys
from typing import Any

from xxhash import xxh3_128

from snapshot.formats.values.records import state_of

# By the top-level package and name of any base class.
_INERT = frozenset(
    {("logging", name) for name in ("Logger", "LoggerAdapter", "Handler")}
    | {("_thread", name) for name in ("lock", "RLock")}
    | {("threading", name) for name in ("Condition", "Semaphore", "Event", "Barrier", "_RLock")}
    | {("multiprocessing", name) for name in ("SemLock", "Condition", "Event", "Barrier", "Pool")}
    | {("rich", name) for name in ("Progress", "Console", "Status")}
    | {("asyncio", "Lock"), ("concurrent", "Executor"), ("filelock", "BaseFileLock"), ("ipykernel", "OutStream")}
    | {("loguru", "Logger"), ("structlog", "BoundLoggerLazyProxy"), ("_abc", "_abc_data")}
)
_COMPILERS = ("numba", "jax", "jaxlib", "tensorflow")
_TOKENIZER_SCRATCH = frozenset(
    {"_tokenizer", "deprecation_warnings", "cache", "tokens_trie", "name_or_path", "init_kwargs"}
)


def lineage(cls: type) -> set[tuple[str, str]]:
    return {(str(base.__module__).partition(".")[0], base.__name__) for base in cls.__mro__}


def is_inert(value: Any, bases: set[tuple[str, str]]) -> bool:
    if not _INERT.isdisjoint(bases) or value is sys.stdout or value is sys.stderr:
        return True
    if isinstance(value, io.IOBase) and str(getattr(value, "mode", "")).strip("bt") in ("w", "a", "x"):
        return True
    return ("tqdm", "tqdm") in bases and getattr(value, "iterable", None) is None


def essence(value: Any, bases: set[tuple[str, str]]) -> tuple[Any, ...] | None:
    """Values that stand for `value`, or None where it is not special."""
    if ("tqdm", "tqdm") in bases:
        return (value.iterable,)
    if ("functools", "_lru_cache_wrapper") in bases:
        return (value.__wrapped__,)
    if ("functools", "cached_property") in bases:
        return (value.func,)
    if ("functools", "singledispatchmethod") in bases:
        return (value.dispatcher,)
    if ("_thread", "_local") in bases:
        return (vars(value),)
    if ("transformers", "PreTrainedTokenizerBase") in bases:
        return _tokenizer(value)
    if ("tokenizers", "Tokenizer") in bases:
        return (_digest(value.to_str()),)
    if ("datasets", "Dataset") in bases:
        indices = None if value._indices is None else value._indices.table
        return value.data.table.replace_schema_metadata(), indices, value.features.to_dict(), value.format
    if ("pyarrow", "_Tabular") in bases or ("pyarrow", "Array") in bases or ("pyarrow", "ChunkedArray") in bases:
        return (_arrow_digest(value),)
    if ("polars", "DataFrame") in bases or ("polars", "Series") in bases:
        return (value.rechunk().to_arrow(),)
    if isinstance(value, io.IOBase) and isinstance(name := getattr(value, "name", None), str | os.PathLike):
        return _open_file(value, name)
    if any(package in _COMPILERS for package, _ in bases) and callable(getattr(value, "__wrapped__", None)):
        return value.__wrapped__, getattr(value, "targetoptions", None)
    return None


def _open_file(file: Any, name: Any) -> tuple[Any, ...]:
    position = None if file.closed else file.tell()
    return name, position, getattr(file, "encoding", None), getattr(file, "errors", None)


def _digest(text: str) -> bytes:
    return xxh3_128(text.encode("utf-8", "surrogatepass")).digest()


def _tokenizer(tokenizer: Any) -> tuple[Any, ...]:
    state = {name: item for name, item in state_of(tokenizer).items() if name not in _TOKENIZER_SCRATCH}
    if (backend := vars(tokenizer).get("_tokenizer")) is None:
        return (state,)
    # Every call sets truncation and padding from its own arguments, and leaves them behind.
    head, mark, rest = backend.to_str().partition('"added_tokens":')
    if not mark or not {"version", "truncation", "padding"}.issuperset(json.loads(head.rstrip(",") + "}")):
        rest = head + rest
    return state, _digest(rest)


class _HashingSink(io.RawIOBase):
    def __init__(self) -> None:
        self.hasher = xxh3_128()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self.hasher.update(data)
        return len(data)


def _arrow_digest(value: Any) -> bytes:
    pa = sys.modules["pyarrow"]
    table = value if hasattr(value, "schema") else pa.Table.from_arrays([value], [""])
    sink = _HashingSink()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write(table)
    return sink.hasher.digest()
