"""Library objects whose attributes would mislead: what really decides their behaviour, and what decides nothing."""

import functools
import gc
import io
import json
import operator
import os
import re
import sys
import time
import types
import zipfile
from collections.abc import Callable, Mapping
from typing import Any

from xxhash import xxh3_128

from snapshot.formats.values.records import state_of
from snapshot.keys import plans

# By the top-level package and name of any base class.
_INERT = frozenset(
    {("logging", name) for name in ("Logger", "LoggerAdapter", "Handler")}
    | {("_thread", name) for name in ("lock", "RLock")}
    | {("threading", name) for name in ("Condition", "Semaphore", "Event", "Barrier", "_RLock")}
    | {("multiprocessing", name) for name in ("SemLock", "Condition", "Event", "Barrier", "Pool")}
    | {("rich", name) for name in ("Progress", "Console", "Status")}
    | {("asyncio", "Lock"), ("concurrent", "Executor"), ("filelock", "BaseFileLock"), ("ipykernel", "OutStream")}
    | {("loguru", "Logger"), ("structlog", "BoundLoggerLazyProxy"), ("_abc", "_abc_data")}
    | {("joblib", "Parallel"), ("asyncio", "Semaphore")}
)
_DEVICES = ("cpu", "cuda", "xpu")
_ON_TORCH = ("torch", "torchvision", "torchaudio", "timm", "sentence_transformers")
_RANDOM_COMPOSES = {("monai", name) for name in ("OneOf", "RandomOrder", "SomeOf")}
WITH_SETTINGS = (*_ON_TORCH, "jax", "yaml", "omegaconf")  # The packages that `settings` and `registered` know.
LOCAL_TIME = ("fromtimestamp", "timestamp", "astimezone", "localtime", "mktime", "ctime", "tzlocal")
_TABLES = {("pandas", "DataFrame"), ("polars", "DataFrame"), ("polars", "LazyFrame"), ("pyarrow", "Table")}
_COMPILERS = ("numba", "jax", "jaxlib", "tensorflow")
_TOKENIZER_SCRATCH = frozenset(
    {"_tokenizer", "deprecation_warnings", "cache", "tokens_trie", "name_or_path", "init_kwargs"}
)
# Attributes that hold addresses, counters or caches, which differ between processes or after use.
_SCRATCH = {
    ("sklearn", "_VectorizerMixin"): ("_stop_words_id",),
    ("scipy", "_spbase"): ("_has_canonical_format", "_has_sorted_indices"),
    ("numpy", "vectorize"): ("_ufunc", "__doc__", "_doc"),
    ("json", "JSONDecoder"): ("scan_once", "memo"),
    ("typing", "ForwardRef"): ("__forward_evaluated__", "__forward_value__"),
    ("pydantic", "ModelPrivateAttr"): ("_default_factory_takes_validated_data",),
    ("torch", "Module"): ("_compiled_call_impl", "_flat_weight_refs", "_output_capturing_hooks_installed"),
    ("torch", "autocast"): ("prev", "prev_cache_enabled", "prev_fastdtype"),
    ("torch", "DataLoader"): ("_iterator",),
    ("transformers", "Pipeline"): ("call_count",),
    ("transformers", "GenerationConfig"): ("_original_object_hash",),
    ("datasets", "IterableDataset"): ("_state_dict", "_IterableDataset__hffs_cache"),
    ("datasets", "_BaseExamplesIterable"): ("_state_dict",),
    **dict.fromkeys([("pandas", name) for name in ("BaseGroupBy", "BaseGrouper", "Grouping")], ("_cache",)),
}

_YAML_TABLES = ("yaml_constructors", "yaml_multi_constructors", "yaml_representers", "yaml_multi_representers")


def _lineage(cls: type) -> set[tuple[str, str]]:
    return {(str(base.__module__).partition(".")[0], base.__name__) for base in cls.__mro__}


lineage: Callable[[type], set[tuple[str, str]]] = functools.lru_cache(1024)(_lineage)


def is_inert(value: Any, bases: set[tuple[str, str]]) -> bool:
    if not _INERT.isdisjoint(bases) or value is sys.stdout or value is sys.stderr:
        return True
    if isinstance(value, io.IOBase) and str(getattr(value, "mode", "")).strip("bt") in ("w", "a", "x"):
        return True
    return ("tqdm", "tqdm") in bases and getattr(value, "iterable", None) is None


def is_table(value: Any) -> bool:
    """Whether a query of DuckDB can name it."""
    return (type(value).__module__.partition(".")[0], type(value).__name__) in _TABLES


def is_tokenizer(value: Any) -> bool:
    return ("transformers", "PreTrainedTokenizerBase") in lineage(type(value))


def attributes_of(value: Any) -> Mapping[str, Any]:
    """Those that count."""
    cls = type(value)
    state = dict(vars(value)) if isinstance(value, types.SimpleNamespace) else state_of(value)
    if is_tokenizer(value):
        return {name: item for name, item in state.items() if name not in _TOKENIZER_SCRATCH and name[0] != "_"}
    found = significant(state, lineage(cls)).items()
    return {name: item for name, item in found if not isinstance(getattr(cls, name, None), functools.cached_property)}


def significant(state: Mapping[str, Any], bases: set[tuple[str, str]]) -> Mapping[str, Any]:
    """An object's attributes, less those that decide nothing."""
    if ("monai", "Compose") in bases and bases.isdisjoint(_RANDOM_COMPOSES):  # Its generator only seeds its parts.
        return {name: item for name, item in state.items() if name != "R"}
    if not (scratch := {name for base in bases for name in _SCRATCH.get(base, ())}):
        return state
    kept = {name: item for name, item in state.items() if name not in scratch}
    if ("torch", "Module") in bases:
        # Hooks are keyed by a global counter, and transformers adds its own when hidden states are first asked for.
        for name, hooks in kept.items():
            if "_hooks" in name and isinstance(hooks, dict):
                kept[name] = [h for h in hooks.values() if getattr(h, "__name__", "") != "output_capturing_hook"]
    return kept


def autocasts(torch: Any) -> dict[str, Any]:
    """The type that torch casts to just now, by the kind of device."""
    if hasattr(torch, "get_autocast_dtype"):  # From torch 2.4.
        return {kind: torch.get_autocast_dtype(kind) for kind in _DEVICES if torch.is_autocast_enabled(kind)}
    found = {"cpu": torch.get_autocast_cpu_dtype()} if torch.is_autocast_cpu_enabled() else {}
    return found | ({"cuda": torch.get_autocast_gpu_dtype()} if torch.is_autocast_enabled() else {})


def settings(packages: set[str], used: set[str]) -> dict[str, str]:
    """Settings around the pass that change what these packages compute, where they are not at their defaults."""
    found = {}
    if not packages.isdisjoint(_ON_TORCH) and (torch := sys.modules.get("torch")) is not None:
        if (dtype := str(torch.get_default_dtype())) != "torch.float32":
            found["torch's default dtype"] = dtype
        if casts := autocasts(torch):
            found["torch's autocast"] = str(casts)
    if "jax" in packages and (jax := sys.modules.get("jax")) is not None and jax.config.jax_enable_x64:
        found["JAX's jax_enable_x64"] = "True"
    if not used.isdisjoint(LOCAL_TIME) and (time.timezone or time.daylight):
        found["the time zone"] = str((time.tzname, time.timezone, time.altzone))
    if "Decimal" in used and (decimal := sys.modules.get("decimal")) is not None:
        now, default = ((context.prec, context.rounding) for context in (decimal.getcontext(), decimal.Context()))
        found |= {"the decimal context": str(now)} if now != default else {}
    return found


def registered(packages: set[str]) -> list[Any]:
    """What the user has put into these packages' tables of callbacks, where their code finds it."""
    found = []
    if "yaml" in packages and (yaml := sys.modules.get("yaml")) is not None:
        for name, cls in sorted(vars(yaml).items()):
            for table in _YAML_TABLES if isinstance(cls, type) else ():
                entries = getattr(cls, table, {}).items()
                found += [(name, *entry) for entry in entries if not _is_in(entry[1], "yaml")]
    if "omegaconf" in packages and (containers := sys.modules.get("omegaconf.basecontainer")) is not None:
        found += [entry for entry in sorted(containers.BaseContainer._resolvers.items()) if entry[0][:3] != "oc."]
    return found


def looked_into(tokenizers: list[Any], used: set[str]) -> dict[str, Any]:
    """What decides nothing for a call of these tokenizers, where the code asks for it."""
    found: dict[str, Any] = {}
    if tokenizers and "name_or_path" in used:
        found["a tokenizer's name_or_path"] = [str(tokenizer.name_or_path) for tokenizer in tokenizers]
    if not used.isdisjoint(("backend_tokenizer", "_tokenizer")) and not used.isdisjoint(("encode", "encode_batch")):
        backends = filter(None, (vars(tokenizer).get("_tokenizer") for tokenizer in tokenizers))
        found["a tokenizer's truncation or padding"] = [str((one.truncation, one.padding)) for one in backends]
    return found


def pydantic_decorators(decorators: Any) -> list[str]:
    """The arguments of a model's validators and serializers. Their code is among its methods."""
    tables = (table for table in state_of(decorators).values() if isinstance(table, dict))
    return [re.sub(r" at 0x\w+", "", f"{name} {found.info!r}") for table in tables for name, found in table.items()]


def initializer(inert: Any) -> tuple[Any, ...]:
    """What a pool runs in each of its workers."""
    state = getattr(inert, "__dict__", {})
    return (state["_initializer"], state.get("_initargs")) if state.get("_initializer") else ()


def _is_in(function: Any, package: str) -> bool:
    owner = getattr(function, "__self__", function)
    return str(getattr(owner, "__module__", "")).partition(".")[0] == package


def essence(value: Any, bases: set[tuple[str, str]]) -> tuple[Any, ...] | None:
    """Values that stand for `value`, or None where it is not special."""
    if found := _ESSENCES.keys() & bases:
        return _ESSENCES[min(found)](value)
    if isinstance(value, io.IOBase) and isinstance(name := getattr(value, "name", None), str | os.PathLike):
        return _open_file(value, name) if value.closed or _is_that_file(value, name) else None
    if any(package in _COMPILERS for package, _ in bases) and callable(getattr(value, "__wrapped__", None)):
        return value.__wrapped__, getattr(value, "targetoptions", None)
    return None


def _is_that_file(stream: Any, name: Any) -> bool:
    """A member of an archive has a name too, and so may a buffer."""
    try:
        return os.path.samestat(os.fstat(stream.fileno()), os.stat(name))
    except (OSError, AttributeError):
        return False


def _open_file(file: Any, name: Any) -> tuple[Any, ...]:
    position = None if file.closed else file.tell()
    return name, position, getattr(file, "encoding", None), getattr(file, "errors", None)


def _memoized(function: Any) -> tuple[Any, ...]:
    own = {name: item for name, item in vars(function).items() if not name.startswith(("__", "cache_"))}
    return function.__wrapped__, own


def _on_disk(path: Any, mode: str, *parts: Any) -> tuple[Any, ...] | None:
    """A reader counts by the name of its file, which is then watched."""
    return (path, *parts) if mode == "r" and isinstance(path, str | os.PathLike) and os.path.isfile(path) else None


def _dataset(dataset: Any) -> tuple[Any, ...]:
    indices = None if dataset._indices is None else dataset._indices.table
    names = str(dataset.split), dataset.info.dataset_name, dataset.info.config_name
    return dataset.data.table.replace_schema_metadata(), indices, dataset.features.to_dict(), dataset.format, names


def _arrow_files(dataset: Any) -> tuple[Any, ...]:
    """Its own recipe for pickle leaves out its filter."""
    arguments = dataset.__reduce__()[1]
    fragments = [(part.partition_expression, getattr(part, "row_groups", None)) for part in arguments[0]]
    groups = [(where, groups and [group.id for group in groups]) for where, groups in fragments]
    return dataset.files, groups, arguments[1:], dataset._scan_options


def _python_ufunc(ufunc: Any) -> tuple[Any, ...] | None:
    """`numpy.frompyfunc` shows its function only to the garbage collector."""
    held = [item for item in gc.get_referents(ufunc) if type(item) is not dict]
    return (held, ufunc.nin, ufunc.nout) if ufunc.__name__.endswith("(vectorized)") else None


def _held(iterator: Any) -> list[Any]:
    return [item for item in gc.get_referents(iterator) if item is not type(iterator)]


def _context_value(variable: Any) -> tuple[Any, ...]:
    try:
        return variable.name, variable.get()
    except LookupError:
        return (variable.name,)


def _alias(alias: Any) -> tuple[Any, ...]:
    try:
        return alias.__name__, alias.__value__
    except NameError:  # It names something that only a type checker imports.
        return (alias.__name__,)


def _digest(text: str) -> bytes:
    return xxh3_128(text.encode("utf-8", "surrogatepass")).digest()


def _texts(tokens: Any) -> Any:
    if isinstance(tokens, dict):
        return {name: _texts(token) for name, token in tokens.items()}
    return list(map(_texts, tokens)) if isinstance(tokens, list) else tokens and str(tokens)


def _scripted(function: Any) -> tuple[Any, ...] | None:
    """Its graph without the comments that give lines. The graph does not show the values of constant tensors."""
    text = re.sub(r" # .*:\d+:\d+$", "", str(function.inlined_graph), flags=re.MULTILINE)
    return None if "Tensor = prim::Constant" in text or "<Tensor>" in text or "PythonOp" in text else (text,)


def _scripted_module(module: Any) -> tuple[Any, ...]:
    """Its saved form without the lines of its source, and the hooks that Python runs around it."""
    with zipfile.ZipFile(io.BytesIO(module._c.save_to_buffer())) as saved:
        names = sorted(name for name in saved.namelist() if not name.endswith((".debug_pkl", "/serialization_id")))
        members = [(name.encode(), xxh3_128(saved.read(name)).digest()) for name in names]
    hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
    return members, hooks


def _tokenizer(tokenizer: Any) -> tuple[Any, ...]:
    state = {name: item for name, item in state_of(tokenizer).items() if name not in _TOKENIZER_SCRATCH}
    if (backend := vars(tokenizer).get("_tokenizer")) is None:
        return (state,)
    # Assigning a special token to itself turns it into its text. What it matches is in the backend.
    for name in state.keys() & {"_special_tokens_map", "_pad_token", "_eos_token", "_bos_token", "_unk_token"}:
        state[name] = _texts(state[name])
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


_ESSENCES: dict[tuple[str, str], Callable[[Any], tuple[Any, ...] | None]] = {
    ("tqdm", "tqdm"): lambda v: (v.iterable,),
    ("functools", "_lru_cache_wrapper"): _memoized,
    ("functools", "cached_property"): lambda v: (v.func,),
    ("functools", "singledispatchmethod"): lambda v: (v.dispatcher,),
    ("_thread", "_local"): lambda v: (vars(v),),
    (os.DirEntry.__module__, "DirEntry"): lambda v: (v.path,),
    ("typing", "TypeAliasType"): _alias,
    ("annotationlib", "ForwardRef"): lambda v: (v.__forward_arg__, v.__extra_names__),
    ("builtins", "lazy_import"): lambda v: (repr(v),),  # One that cannot be imported.
    ("_struct", "Struct"): lambda v: (v.format,),
    ("_hashlib", "HASH"): lambda v: (v.name, v.digest() if v.digest_size else v.digest(32)),
    ("_contextvars", "ContextVar"): _context_value,
    ("zipfile", "ZipFile"): lambda v: _on_disk(v.filename, v.mode),
    ("tarfile", "TarFile"): lambda v: _on_disk(v.name, v.mode, v.encoding),
    ("numpy", "NpzFile"): lambda v: (v.zip, v.allow_pickle),
    ("numpy", "ufunc"): _python_ufunc,
    ("h5py", "HLObject"): lambda v: _on_disk(v.file.filename, v.file.mode, v.name),
    ("scipy", "cKDTree"): lambda v: (v.data, v.indices, v.leafsize, v.boxsize),
    ("sklearn", "BinaryTree64"): lambda v: ((state := v.__getstate__())[:7], state[11:]),  # Between are counters.
    ("pydantic", "TypeAdapter"): lambda v: (v._type, v._config),
    ("pydantic", "ValidateCallWrapper"): lambda v: (
        (v.function, v.schema_type.__annotations__, v.validate_return, v.config_wrapper.config_dict)
    ),
    ("cv2", "CLAHE"): lambda v: (v.getClipLimit(), v.getTilesGridSize()),
    ("torch", "ScriptFunction"): _scripted,
    ("torch", "ScriptModule"): _scripted_module,
    ("torch", "OptimizedModule"): lambda v: (v._orig_mod,),
    ("transformers", "PreTrainedTokenizerBase"): _tokenizer,
    ("tokenizers", "Tokenizer"): lambda v: (_digest(v.to_str()),),
    ("datasets", "Dataset"): _dataset,
    ("pyarrow", "FileSystemDataset"): _arrow_files,
    ("polars", "LazyFrame"): plans.of_frame,
    ("polars", "Expr"): plans.of_expression,
    **{("pyarrow", name): lambda v: (_arrow_digest(v),) for name in ("_Tabular", "Array", "ChunkedArray")},
    **{("polars", name): lambda v: (v.rechunk().to_arrow(),) for name in ("DataFrame", "Series")},
    **{(name, "FunctionWrapper"): lambda v: (v.__wrapped__, v._self_wrapper) for name in ("wrapt", "_wrappers")},
}
if sys.version_info >= (3, 14):  # Nothing of itertools can be pickled there. These show all their state in other ways.
    _ESSENCES |= {
        ("itertools", "count"): lambda v: (repr(v),),
        ("itertools", "repeat"): lambda v: (_held(v), operator.length_hint(v, -1)),
        **{("itertools", name): lambda v: (_held(v),) for name in ("chain", "compress", "filterfalse", "starmap")},
    }
