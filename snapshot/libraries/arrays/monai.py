"""MONAI."""

from collections.abc import Mapping
from typing import Any

from snapshot.libraries.interface import ClassName, Library

_RANDOM_COMPOSES = {("monai", name) for name in ("OneOf", "RandomOrder", "SomeOf")}


def _of_compose(state: Mapping[str, Any], bases: set[ClassName]) -> Mapping[str, Any]:
    """Its generator only seeds its parts."""
    if not bases.isdisjoint(_RANDOM_COMPOSES):
        return state
    return {name: item for name, item in state.items() if name != "R"}


LIBRARY = Library(
    scratch={("monai", "ImageReader"): ("filenames", "has_affine")}, significant={("monai", "Compose"): _of_compose}
)
