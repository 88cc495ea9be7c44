"""All that is known of single libraries, each in a file of its own that fills in `interface.Library`.

The layers above ask here, and name no library themselves. Nothing here imports a library that the program has not.
"""

import functools
import io
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from snapshot._signals import tolerating
from snapshot.libraries import python
from snapshot.libraries.arrays import albumentations, monai, numpy, opencv, pillow, scipy
from snapshot.libraries.configs import absl, lightning, pydantic
from snapshot.libraries.configs import omegaconf as config_trees
from snapshot.libraries.files import h5py, rasterio, readers, soundfile, xarray
from snapshot.libraries.interface import ClassName, Field, Hook, Joiner, Parts, Randomness, Setting, loaded
from snapshot.libraries.models import jax, sklearn, spacy, tensorflow, torch, transformers, wrappers
from snapshot.libraries.models.torch import hide_from_compilers, is_plain_tensor, keep_from_compilers
from snapshot.libraries.services import clients, dask, huggingface_hub, plumbing, tqdm
from snapshot.libraries.services import ipython as notebooks
from snapshot.libraries.services.dask import Cluster
from snapshot.libraries.services.greenlet import follow_switches, leave_switches
from snapshot.libraries.tables import datasets, duckdb, pandas, polars, pyarrow

__all__ = [
    "Cluster",
    "config_trees",
    "follow_switches",
    "hide_from_compilers",
    "is_plain_tensor",
    "keep_from_compilers",
    "leave_switches",
    "notebooks",
]

_ALL = [
    module.LIBRARY
    for group in (
        (python, numpy, albumentations, monai, opencv, pillow, scipy),
        (h5py, rasterio, readers, soundfile, xarray),
        (absl, lightning, pydantic),
        (datasets, duckdb, pandas, polars, pyarrow),
        (jax, sklearn, spacy, tensorflow, torch, transformers, wrappers),
        (clients, dask, huggingface_hub, notebooks, plumbing, tqdm),
    )
    for module in group
]


def _entries(field: str) -> list[Any]:
    return [entry for library in _ALL for entry in getattr(library, field)]


def _table(field: str) -> dict[Any, Any]:
    return {key: value for library in _ALL for key, value in getattr(library, field).items()}


def _functions(field: str) -> list[Callable[..., Any]]:
    return [function for library in _ALL if (function := getattr(library, field)) is not None]


SETTINGS: list[Setting] = _entries("settings")
HOOKS: list[Hook] = _entries("hooks")
RANDOMNESS: list[Randomness] = _entries("randomness")
GIVE_THE_DATE: frozenset[str] = frozenset(_entries("gives_the_date"))
PLUMBING: frozenset[str] = frozenset(_entries("plumbing"))
SHOW_PROGRESS: frozenset[str] = frozenset(_entries("shows_progress"))
LOGGERS: frozenset[str] = frozenset(_entries("loggers"))
FILE_SYSTEMS: tuple[str, ...] = tuple(_entries("file_systems"))
DATABASE_ENDINGS: tuple[str, ...] = tuple(_entries("database_endings"))
SESSION_VARIABLES: tuple[str, ...] = tuple(_entries("session_variables"))
FIND_PACKAGES: frozenset[str] = frozenset(_entries("finds_packages"))
READS_DOCSTRINGS: frozenset[str] = frozenset(_entries("reads_docstrings"))
FINDS_TABLES: frozenset[str] = frozenset(_entries("finds_tables"))
READS_IN_C: dict[str, tuple[str, ...]] = _table("reads_in_c")
EXPANDS_PATHS: frozenset[str] = frozenset(_entries("expands_paths"))

_INERT, _MODELS, _TABLES, _TOKENIZERS = (set(_entries(name)) for name in ("inert", "models", "tables", "tokenizers"))
_ESSENCES, _EXTRAS, _SCRATCH, _SIGNIFICANT = map(_table, ("essences", "extras", "scratch", "significant"))
_FIELDS, _FILES, _ROWS, _INSTEAD_OF_NAMES = map(_table, ("fields", "files", "rows", "instead_of_names"))
_INDEXABLE, _JOINERS = frozenset(_entries("indexable")), {joiner.method: joiner for joiner in _entries("joiners")}
_COMPILERS = frozenset(_entries("compilers"))
_MACHINERY = tuple(f"{module}." for module in _entries("machinery"))
_TESTS_OF_INERTNESS, _REPLACEMENTS = _functions("is_inert"), _functions("replacement")


def _lineage(cls: type) -> set[ClassName]:
    return {(str(base.__module__).partition(".")[0], base.__name__) for base in cls.__mro__}


lineage: Callable[[type], set[ClassName]] = functools.lru_cache(1024)(_lineage)


def is_inert(value: Any) -> bool:
    """Whether it decides no element, as a logger or a lock does not."""
    bases = lineage(type(value))
    return not _INERT.isdisjoint(bases) or any(test(value, bases) for test in _TESTS_OF_INERTNESS)


def is_model(value: Any) -> bool:
    return not _MODELS.isdisjoint(lineage(type(value)))


def is_table(value: Any) -> bool:
    return not _TABLES.isdisjoint(lineage(type(value)))


def is_tokenizer(value: Any) -> bool:
    return not _TOKENIZERS.isdisjoint(lineage(type(value)))


def _own_name(value: Any) -> ClassName:
    return str(type(value).__module__).partition(".")[0], type(value).__name__


def is_indexable(value: Any) -> bool:
    return _own_name(value) in _INDEXABLE


def has_rows(value: Any) -> bool:
    return _own_name(value) in _ROWS


def row_of(table: Any, key: Any) -> Parts | None:
    """Values that stand for `table[key]`, where that would be costly to make."""
    parts: Parts | None = _ROWS[_own_name(table)](table, key) if has_rows(table) else None
    return parts


def joiner_with(method: Any) -> Joiner | None:
    return _JOINERS.get(f"{method.__module__}.{method.__qualname__}")


def class_tested_by(function: Any) -> type | None:
    return next(filter(None, (find(function) for find in _functions("class_tested_by"))), None)


def has_fields(value: Any) -> bool:
    return not _FIELDS.keys().isdisjoint(lineage(type(value)))


def field_of(config: Any, name: Any, is_attribute: bool) -> Field | None:
    readers = (_FIELDS[base] for base in sorted(_FIELDS.keys() & lineage(type(config))))
    return next((found for read in readers if (found := read(config, name, is_attribute)) is not None), None)


def instead_of_names(source: Any) -> str | None:
    found = _INSTEAD_OF_NAMES.keys() & lineage(type(source))
    return str(_INSTEAD_OF_NAMES[min(found)](source)) if found else None


def files_of(handle: Any) -> list[str] | None:
    """None if it cannot be asked."""
    with tolerating(Exception):
        for base in sorted(_FILES.keys() & lineage(type(handle))):
            return list(_FILES[base](handle))
    return None


def has_essence(value: Any) -> bool:
    return not _ESSENCES.keys().isdisjoint(lineage(type(value)))


def essence(value: Any) -> Parts | None:
    """Values that stand for `value`, or None where its attributes do."""
    bases = lineage(type(value))
    if found := _ESSENCES.keys() & bases:
        parts: Parts | None = _ESSENCES[min(found)](value)
        return parts
    if isinstance(value, io.IOBase):
        return python.open_file(value)
    if any(package in _COMPILERS for package, _ in bases) and callable(getattr(value, "__wrapped__", None)):
        return value.__wrapped__, getattr(value, "targetoptions", None)
    return None


def extras(value: Any) -> Parts:
    """What decides its behaviour, beside the parts that it would be stored as."""
    return tuple(part for base in sorted(_EXTRAS.keys() & lineage(type(value))) for part in _EXTRAS[base](value))


def scratch_of(cls: type) -> set[str]:
    """The attributes, of the class or of its objects, that hold addresses, counters or caches."""
    return {name for base in _SCRATCH.keys() & lineage(cls) for name in _SCRATCH[base]}


def significant(cls: type, state: Mapping[str, Any]) -> Mapping[str, Any]:
    """An object's attributes, less its scratch."""
    bases = lineage(cls)
    if scratch := scratch_of(cls):
        state = {name: item for name, item in state.items() if name not in scratch}
    for base in sorted(_SIGNIFICANT.keys() & bases):
        state = _SIGNIFICANT[base](state, bases)
    return state


def looked_into(tokenizers: list[Any], used: set[str]) -> dict[str, Any]:
    return {label: value for look in _functions("looked_into") for label, value in look(tokenizers, used).items()}


def original(function: Any) -> Any:
    """What a compiler's wrapper stands for. None for any other function."""
    return next((found for find in _functions("original") if (found := find(function)) is not None), None)


def class_members(members: dict[str, Any]) -> dict[str, Any]:
    for keep in _functions("class_members"):
        members = keep(members)
    return members


def loses_state(source: Any) -> bool:
    return any(test(source) for test in _functions("loses_state"))


def replacement(value: Any) -> Parts | None:
    return next(filter(None, (replace(value) for replace in _REPLACEMENTS)), None)


def draws_unseen(function: str) -> bool:
    return any(test(function) for test in _functions("draws_unseen"))


def is_machinery(module: str) -> bool:
    return f"{module}.".startswith(_MACHINERY)


def is_filling_cache(modules: list[str]) -> bool:
    return any(test(modules) for test in _functions("is_filling_cache"))


def loaded_randomness() -> Iterator[tuple[Randomness, Any]]:
    """Each with its module."""
    return ((each, module) for each in RANDOMNESS if (module := loaded(each.module)) is not None)


def state_of_generator(value: Any) -> Any:
    """As plain values and arrays. None for anything but a random generator."""
    states = (each.state_of(module, value) for each, module in loaded_randomness())
    return next((state for state in states if state is not None), None)


def global_generator(value: Any) -> Randomness | None:
    """The library whose global generator it is."""
    return next((each for each, module in loaded_randomness() if value is each.shared(module)), None)
