"""Albumentations. Every transform has random generators, whether it draws or not."""

from collections.abc import Mapping
from typing import Any

from snapshot.libraries.interface import ClassName, Library, Unseeded

_GENERATORS = ("py_random", "random_generator")
_CHOOSERS = {("albumentations", name) for name in ("OneOf", "SomeOf", "OneOrOther")}


def _of_transform(state: Mapping[str, Any], bases: set[ClassName]) -> Mapping[str, Any]:
    kept = dict(state)
    if "_key2func" in state:  # It is filled in the order of a set.
        kept["_key2func"] = dict(sorted(state["_key2func"].items()))
    if not state.get("replay_mode"):
        kept.pop("params", None)  # Those of its last call.
    if state.get("seed") is None:
        kept |= {name: Unseeded(state[name]) for name in _GENERATORS if name in state}
    return kept


def _of_composition(state: Mapping[str, Any], bases: set[ClassName]) -> Mapping[str, Any]:
    """One that always runs all its parts still draws whether to."""
    is_certain = state.get("p", 0) >= 1 and bases.isdisjoint(_CHOOSERS)
    return _of_transform(
        {name: item for name, item in state.items() if not (is_certain and name in _GENERATORS)}, bases
    )


LIBRARY = Library(
    scratch={("albumentations", "BaseCompose"): ("_images_was_list", "_masks_was_list")},
    significant={
        ("albumentations", "BasicTransform"): _of_transform,
        ("albumentations", "BaseCompose"): _of_composition,
    },
)
