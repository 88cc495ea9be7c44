"""Hugging Face datasets."""

from typing import Any

from snapshot.libraries.interface import Library, Parts


def _dataset(dataset: Any) -> Parts:
    indices = None if dataset._indices is None else dataset._indices.table
    names = str(dataset.split), dataset.info.dataset_name, dataset.info.config_name
    return dataset.data.table.replace_schema_metadata(), indices, dataset.features.to_dict(), dataset.format, names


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
    loses_state=_is_shuffled_stream,
    machinery=("datasets.fingerprint",),  # It names its own files at random.
)
