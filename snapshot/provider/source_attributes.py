"""Reads the attributes of a dataset's source, where they describe the dataset too."""

import sys
from collections.abc import Sized
from typing import Any

from snapshot.keys.origins import packages
from snapshot.provider.base import Provider
from snapshot.provider.pipeline import PipelineProvider

# A trainer or a loader that finds these would drive the source with them, and not us.
_OF_A_POSITION = ("state_dict", "load_state_dict", "set_epoch")


def _source_of(provider: Provider) -> Any:
    """None unless it is an object whose elements are ours."""
    if not isinstance(provider, PipelineProvider):
        return None
    recipe = provider.recipe
    source = recipe.source if recipe.preprocess is None else recipe.dataset
    return None if packages.of_module(type(source).__module__) == packages.PYTHON else source


def _hint(provider: Provider, name: str) -> str:
    if hasattr(getattr(sys.modules.get("datasets"), "Dataset", None), name):
        return ". A Hugging Face dataset has it, and to_huggingface() gives one"
    if provider.parents:
        return ". A view has other elements than its source, so it has none of the source's attributes"
    return ""


def read(provider: Provider, name: str) -> Any:
    missing = f"'SnapshotDataset' object has no attribute {name!r}"
    if (source := _source_of(provider)) is None or name in _OF_A_POSITION:
        raise AttributeError(missing + _hint(provider, name))
    try:
        value = getattr(source, name)
    except AttributeError as error:
        raise AttributeError(f"{missing}, and nor has its source{_hint(provider, name)}") from error
    may_have_gaps = isinstance(provider, PipelineProvider) and provider.recipe.skips and _count(value) == len(source)
    if may_have_gaps and (provider.current() is None or provider.failures()):
        raise AttributeError(
            f'{missing}. That of its source has an entry for each item, and on_error="skip" leaves items out. '
            "Call materialize(). If `failures` then lists any, take those entries out yourself."
        )
    return value


def _count(value: Any) -> int | None:
    is_listing = isinstance(value, Sized) and not isinstance(value, str) and getattr(value, "ndim", 1) != 0
    return len(value) if is_listing else None
