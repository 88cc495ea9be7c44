"""Computes a few items again, and compares their elements with the stored ones."""

import random
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice, zip_longest
from typing import Any

from snapshot.errors import NotFoundError
from snapshot.formats.inputs import BLIND_SPOT
from snapshot.formats.manifest import Landmark
from snapshot.formats.values import records
from snapshot.formats.values.encoder import encode
from snapshot.formats.values.limits import Refusal
from snapshot.keys.key import Recipe
from snapshot.provider.pipeline import PipelineProvider
from snapshot.readers.summary import brief
from snapshot.views.stored import StoredSupply, StoredView
from snapshot.writers.pipeline.source import iterable_of
from snapshot.writers.pipeline.uncached import uncached

_NOTHING = object()


def differences(provider: PipelineProvider, count: int) -> list[str]:
    """Items are drawn anew each time. Where one may depend on those before it, the first elements are taken."""
    if (view := StoredSupply(provider).current()) is None:
        raise NotFoundError(f"There is no snapshot to check: {provider.explain().summary}. Call materialize() first.")
    provider.use_up_source()
    recipe, manifest = provider.recipe, view.stored.version.manifest
    has_state = any(note.path.startswith("state") for note in manifest.inputs.of_kind(BLIND_SPOT))
    if has_state or not manifest.landmarks:
        with closing(uncached(recipe, is_quiet=True)) as elements:
            return list(_compare(islice(elements, count), view, range(min(count, view.count)), ""))
    chosen = sorted(random.Random().sample(manifest.landmarks, min(count, len(manifest.landmarks))))
    items, position, found = iter(iterable_of(recipe.source)), 0, list[str]()
    for landmark in chosen:
        value = next(islice(items, landmark.position - position, None), _NOTHING)
        position = landmark.position + 1
        if value is _NOTHING:
            return [*found, f"the source ends before item {landmark.position}"]
        found += _of_item(
            replace(recipe, source=[value]), view, landmark, f"item {landmark.position} ({brief(value)}), "
        )
    return found


def _of_item(recipe: Recipe, view: StoredView, landmark: Landmark, subject: str) -> Iterator[str]:
    elements = list(uncached(recipe, is_quiet=True))
    stored = landmark.elements if landmark.items == 1 else min(len(elements), landmark.elements)
    return islice(_compare(iter(elements), view, range(landmark.element, landmark.element + stored), subject), 1)


def _compare(elements: Iterator[Any], view: StoredView, numbers: range, subject: str) -> Iterator[str]:
    stored = (view.repairing(partial(_stored, view, number)) for number in numbers)
    for number, (old, new) in enumerate(zip_longest(stored, elements, fillvalue=_NOTHING), numbers.start):
        if (difference := _difference(old, new, "")) is not None:
            yield f"{subject}element {number}{difference}"


def _stored(view: StoredView, number: int) -> Any:
    """From its block, since a few elements are no reason to start a local copy."""
    return view.stored.reader.element(view.spans, number)


def _difference(old: Any, new: Any, place: str) -> str | None:
    """Names the first leaf that differs in type or in bits."""
    before, after = records.split(old), records.split(new)
    if before is not None and after is not None and before[0] == after[0]:
        found = (_difference(a, b, f"{place}[{key!r}]") for key, a, b in zip(before[0].keys, before[1], after[1]))
        return next(filter(None, found), None)
    try:
        if old is not _NOTHING and new is not _NOTHING and encode(old, True) == encode(new, True):
            return None
    except Refusal:
        pass
    was, now = ("nothing" if value is _NOTHING else brief(value) for value in (old, new))
    return f"{place}: stored {was}, computed {now}"
