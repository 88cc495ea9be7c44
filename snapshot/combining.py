"""`concat` and `mix`."""

from collections.abc import Iterable, Mapping
from typing import Any

from snapshot.dataset import SnapshotDataset, dataset_of, provider_of
from snapshot.errors import UsageError
from snapshot.provider.base import Provider
from snapshot.provider.derived import DerivedProvider
from snapshot.readers.summary import brief
from snapshot.views.operations import Concat, Mixing


def concat(datasets: Iterable[SnapshotDataset]) -> SnapshotDataset:
    """A view of the elements of `datasets`, one dataset after another."""
    return dataset_of(DerivedProvider(Concat(), _providers("concat", datasets)))


def mix(
    datasets: Mapping[Any, SnapshotDataset] | Iterable[SnapshotDataset],
    weights: Mapping[Any, float] | Iterable[float],
    *,
    size: int | None = None,
    seed: int = 0,
) -> SnapshotDataset:
    """A view that interleaves datasets evenly, so that every stretch of it has their proportions.

    Args:
        datasets: A dict or a list of datasets or views.
        weights: A dict with the same keys, or a list as long. They count elements, and need not add up to 1.
        size: The number of elements. Default: the least that leaves no element out. A part repeats whole before any
            of its elements comes once more.
        seed: Chooses the sample that a part gives when it is cut.
    """
    providers = _providers("mix", datasets.values() if isinstance(datasets, Mapping) else datasets)
    names = list(datasets) if isinstance(datasets, Mapping) else range(len(providers))
    return dataset_of(DerivedProvider(Mixing(names, weights, isinstance(datasets, Mapping), size, seed), providers))


def _providers(function: str, datasets: Any) -> list[Provider]:
    is_many = isinstance(datasets, Iterable) and not isinstance(datasets, SnapshotDataset | Mapping)
    listed = list(datasets) if is_many else []
    if not listed or not all(isinstance(dataset, SnapshotDataset) for dataset in listed):
        shown = [type(item).__name__ for item in listed] if is_many else type(datasets).__name__
        raise UsageError(f"{function} takes a list of one or more SnapshotDatasets, not {brief(shown)}.")
    return list(map(provider_of, listed))
