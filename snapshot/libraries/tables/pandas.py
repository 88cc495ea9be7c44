"""pandas."""

from contextlib import AbstractContextManager
from typing import Any

from snapshot.libraries.interface import Hook, Library, Meaning, Setting

_HOLDERS = ("DataFrame", "Series", "Index", "RangeIndex", "Categorical", "ArrowStringArray", "StringArray")
_INDEXERS = ("_iLocIndexer", "_LocIndexer", "_AtIndexer", "_iAtIndexer")


def _options(pandas: Any) -> dict[str, Any]:
    """From its own tables, since asking for an option that is deprecated gives a warning."""
    config, changed = pandas._config.config, {}
    for name, option in config._registered_options.items():
        value = config._global_config
        for part in name.split("."):
            value = value[part]
        if value is not option.defval and value != option.defval:
            changed[name] = value
    return changed


def _with_options(pandas: Any, options: dict[str, Any]) -> AbstractContextManager[Any]:
    context: AbstractContextManager[Any] = pandas.option_context(*(part for pair in options.items() for part in pair))
    return context


LIBRARY = Library(
    scratch={("pandas", name): ("_cache",) for name in ("BaseGroupBy", "BaseGrouper", "Grouping")},
    tables=(("pandas", "DataFrame"),),
    indexable=tuple(("pandas", name) for name in (*_HOLDERS, *_INDEXERS)),
    instead_of_names={
        ("pandas", "DataFrame"): lambda _: 'the names of its columns. For its rows, use frame.to_dict("records")'
    },
    settings=(Setting("pandas' options", "pandas", _options, _with_options),),
    hooks=(Hook("pandas.io.parquet", "_get_path_or_handle", Meaning.GETS_URL),),
)
