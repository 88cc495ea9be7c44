"""Hugging Face datasets."""

import sys
from numbers import Integral
from typing import Any

from snapshot.libraries.interface import Library, Parts


def _dataset(dataset: Any) -> Parts:
    indices = None if dataset._indices is None else dataset._indices.table
    names = str(dataset.split), dataset.info.dataset_name, dataset.info.config_name
    return dataset.data.table.replace_schema_metadata(), indices, dataset.features.to_dict(), dataset.format, names


def _row(dataset: Any, index: Any) -> Parts | None:
    """As it is stored, and how it will be decoded. A transform of the user's could do anything."""
    if (
        not isinstance(index, Integral)
        or dataset._format_type == "custom"
        or not -len(dataset) <= int(index) < len(dataset)
    ):
        return None
    row = sys.modules["datasets.formatting"].query_table(dataset._data, int(index), indices=dataset._indices)
    return row.to_pylist(), repr(dataset.features), dataset.format


def _instead_of_splits(splits: Any) -> str:
    return f'the names of its splits. For rows, use data["{next(iter(splits), "train")}"]'


def _is_shuffled_stream(source: Any) -> bool:
    """Its state forgets the rows in its buffer."""
    stage = getattr(source, "_ex_iterable", None)
    while stage is not None:
        if "BufferShuffled" in type(stage).__name__:
            return True
        stage = getattr(stage, "ex_iterable", None)
    return False


LIBRARY = Library(
    essences={("datasets", "Dataset"): _dataset},
    scratch={
        ("datasets", "IterableDataset"): ("_state_dict", "_IterableDataset__hffs_cache"),
        ("datasets", "_BaseExamplesIterable"): ("_state_dict",),
    },
    rows={("datasets", "Dataset"): _row},
    instead_of_names={("datasets", name): _instead_of_splits for name in ("DatasetDict", "IterableDatasetDict")},
    loses_state=_is_shuffled_stream,
    machinery=("datasets.fingerprint",),  # It names its own files at random.
)
