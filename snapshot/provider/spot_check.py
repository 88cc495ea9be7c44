"""Computes a few items again, and compares their elements with the stored ones."""

import random
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice, zip_longest
from typing import Any

from snapshot.errors import NotFoundError
from snapshot.formats.inputs import BLIND_SPOT, SIDE_EFFECT
from snapshot.formats.manifest import Landmark
from snapshot.keys.recipe import Recipe
from snapshot.provider.pipeline import PipelineProvider
from snapshot.readers.comparison import NOTHING, difference
from snapshot.readers.summary import brief
from snapshot.views.stored import StoredView
from snapshot.writers.pipeline.feeding.source import items_of
from snapshot.writers.pipeline.uncached import uncached
from snapshot.writers.reuse.survey import SampleKeeper, Survey


def differences(provider: PipelineProvider, count: int) -> list[str]:
    """Items are drawn anew each time. Where one may depend on those before it, the first elements are taken."""
    if (view := provider.current()) is None:
        raise NotFoundError(f"There is no snapshot to check: {provider.explain().summary}. Call materialize() first.")
    provider.use_up_source()
    recipe, manifest = provider.recipe, view.version.manifest
    has_state = any(note.path.startswith("state") for note in manifest.inputs.of_kind(BLIND_SPOT))
    if not (has_state or manifest.inputs.of_kind(SIDE_EFFECT)) and manifest.landmarks:
        found = _of_batches(provider, view, count) if recipe.batch else _of_items(recipe, view, count)
        if found is not None:
            return found
    with closing(uncached(recipe, is_quiet=True)) as elements:
        return list(_compare(islice(elements, count), view, range(min(count, view.count)), ""))


def _of_items(recipe: Recipe, view: StoredView, count: int) -> list[str]:
    landmarks = view.version.manifest.landmarks
    items, position, found = items_of(recipe), 0, list[str]()
    for landmark in sorted(random.Random().sample(landmarks, min(count, len(landmarks)))):
        value = next(islice(items, landmark.position - position, None), NOTHING)
        position = landmark.position + 1
        if value is NOTHING:
            return [*found, f"the source ends before item {landmark.position}"]
        found += _of_item(replace(recipe, source=[value]), view, landmark, _subject(landmark.position, value))
    return found


def _of_item(recipe: Recipe, view: StoredView, landmark: Landmark, subject: str) -> Iterator[str]:
    elements = list(uncached(recipe, is_quiet=True))
    stored = landmark.elements if landmark.items == 1 else min(len(elements), landmark.elements)
    return islice(_compare(iter(elements), view, range(landmark.element, landmark.element + stored), subject), 1)


def _of_batches(provider: PipelineProvider, view: StoredView, count: int) -> list[str] | None:
    """Floats may depend on the batch, so each item is computed in the one that it was in. None if no record tells."""
    if provider.recipe.runs_once:
        return None
    lookup, sampler = provider.look(), SampleKeeper(count)
    survey = Survey(provider.recipe, lookup.fingerprint, lookup.inspector, lookup.reader).with_stored_records()
    for finding in survey.findings():
        sampler.add(finding)
    skipped = [failure.position for failure in view.version.manifest.failures]
    found: list[str] = []
    for items in (sample.items for sample in sampler.samples()):
        batch = replace(provider.recipe, source=[item.value for item in items], batch=len(items))
        for item, element in zip_longest(items, uncached(batch, is_quiet=True), fillvalue=NOTHING):
            number = item.position - bisect_left(skipped, item.position)
            found += _compare(iter([element]), view, range(number, number + 1), _subject(item.position, item.value))
    return found[:count] if sampler.samples() else None


def _subject(position: int, value: Any) -> str:
    return f"item {position} ({brief(value)}), "


def _compare(elements: Iterator[Any], view: StoredView, numbers: range, subject: str) -> Iterator[str]:
    stored = (view.repairing(partial(_stored, view, number)) for number in numbers)
    for number, (old, new) in enumerate(zip_longest(stored, elements, fillvalue=NOTHING), numbers.start):
        if (found := difference(old, new)) is not None:
            yield f"{subject}element {number}{found}"


def _stored(view: StoredView, number: int) -> Any:
    """From its block, since a few elements are no reason to start a local copy."""
    with closing(view.opened.reader.runs(view.opened.spans, number, number + 1)) as runs:
        return next(next(runs)[1])
