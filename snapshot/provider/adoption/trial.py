"""Computes a few items in a scratch folder, and compares their elements with those that are to be adopted.

It is a pass like any other, so it also shows what the pipeline as it is now runs and reads.
"""

import inspect
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice, zip_longest
from typing import Any

from snapshot.errors import UsageError
from snapshot.formats.inputs import Input
from snapshot.formats.spans import Span
from snapshot.inputs.blind_spots import Occasion
from snapshot.keys.entries.plan import AtIndex
from snapshot.keys.key import Fingerprint
from snapshot.keys.recipe import Recipe
from snapshot.provider.pipeline import PipelineProvider
from snapshot.readers.comparison import NOTHING, difference
from snapshot.readers.elements import ElementReader
from snapshot.storage.locations import open_store
from snapshot.writers.pipeline.failures import describe
from snapshot.writers.pipeline.feeding.items import Item
from snapshot.writers.reuse.survey import Finding, Sample

_MOST_AT_ONCE = 256  # Items. Up to so many, a manifest says which elements each has given.


class _Scratch(PipelineProvider):
    """It leaves the warnings to the real pass."""

    def _warn_of_blind_spots(self, key: str, notes: Iterable[str], occasion: Occasion) -> None:
        pass

    def _warn_of_unmatched(self, fingerprint: Fingerprint) -> None:
        pass


class Trial:
    def __init__(self, provider: PipelineProvider, reader: ElementReader) -> None:
        self._provider, self._reader = provider, reader
        self.inputs: list[Input] = []  # Of all that it has computed.
        self.outputs: set[str] = set()

    def _run(self, recipe: Recipe, is_apart: bool) -> list[list[Any]]:
        """The elements of each item, or without `preprocess` one list of all. `is_apart` leaves our values alone."""
        provider = self._provider
        settings = replace(provider.settings, mode="write", workers=int(is_apart), shows_progress=False, cache=None)
        with tempfile.TemporaryDirectory() as folder:
            stored = _Scratch(recipe, open_store(folder, None), provider.name, settings).finished().opened
            manifest = stored.version.manifest
            elements = [each for span in manifest.spans for each in stored.reader.copies(span)]
        self.inputs += manifest.inputs
        self.outputs.update(manifest.outputs)
        return [elements[mark.element : mark.element + mark.elements] for mark in manifest.landmarks] or [elements]

    def _stored(self, spans: Iterable[Span]) -> Iterator[Any]:
        return (element for span in spans for element in self._reader.copies(span))

    def check_start(self, spans: Iterable[Span], count: int, is_whole: bool, has_state: bool) -> None:
        """Of a pass whose items cannot be told apart. Unless the `spans` are the whole of it, more may follow them."""
        recipe = self._provider.recipe
        limit = -(-count // (recipe.batch or 1)) * (recipe.batch or 1)
        results = self._run(replace(recipe, limit=limit), is_apart=has_state and recipe.preprocess is not None)
        computed = [element for elements in results for element in elements]
        has_ended = (len(computed) if recipe.preprocess is None else len(results)) < limit
        stored = list(islice(self._stored(spans), len(computed) + has_ended))
        pairs = zip_longest(stored, computed, fillvalue=NOTHING) if is_whole or has_ended else zip(stored, computed)
        for number, (old, new) in enumerate(pairs):
            _refuse_if_different(f"element {number}", old, new)

    def check_samples(self, samples: list[Sample], changers: list[Finding]) -> None:
        """`changers` are the items before them that change the state. Those run too, and so in another process."""
        if not changers:
            for run in _runs(samples):
                self._check(run, [], len(run[0].items))
            return
        self._check(samples, changers, self._provider.recipe.batch or 1)

    def _check(self, samples: list[Sample], changers: list[Finding], batch: int) -> None:
        recipe = self._provider.recipe
        expected = [pair for sample in samples for pair in self._expected(sample, recipe)]
        expected += [(each.items[:1], each.unit and list(self._stored(each.unit.spans))) for each in changers]
        if changers:
            expected.sort(key=lambda pair: pair[0][0].position)
        values = [item.value for items, _ in expected for item in items]
        at_index = recipe.preprocess
        preprocess = AtIndex(at_index.dataset, values) if isinstance(at_index, AtIndex) else recipe.preprocess
        chosen = replace(recipe, source=values, preprocess=preprocess, batch=recipe.batch and batch)
        results = self._run(chosen, is_apart=bool(changers))
        if recipe.batch:  # Each item has one element, and a failure is a difference in any case.
            results = [[element] for elements in results for element in elements]
        each_item = iter(results)
        for items, stored in expected:
            computed = [element for elements in islice(each_item, len(items)) for element in elements]
            for number, (old, new) in enumerate(
                zip_longest(stored, computed, fillvalue=NOTHING) if stored is not None else ()
            ):
                _refuse_if_different(f"{describe(items[0])}, element {number}", old, new)

    def _expected(self, sample: Sample, recipe: Recipe) -> Iterator[tuple[list[Item], list[Any] | None]]:
        """Items with their stored elements. A unit's are divided if each has given one."""
        left = sample.size
        for finding in sample.findings:
            assert finding.unit is not None
            stored = self._stored(finding.unit.spans)
            rows = sum(span.rows for span in finding.unit.spans)
            if rows == finding.unit.items and not (recipe.columns or inspect.isgeneratorfunction(recipe.preprocess)):
                yield from (([item], [element]) for item, element in zip(finding.items[:left], stored))
            elif finding.unit.items <= _MOST_AT_ONCE:
                yield finding.items, list(stored)
            else:
                yield finding.items[:1], None
            left -= len(finding.items)


def _runs(samples: list[Sample]) -> Iterator[list[Sample]]:
    """Those that one pass can compute, each in a call of its own."""
    run: list[Sample] = []
    count = 0
    for sample in samples:
        items = sum(len(finding.items) for finding in sample.findings)
        if run and (len(sample.items) != len(run[0].items) or count + items > _MOST_AT_ONCE):
            yield run
            run, count = [], 0
        run.append(sample)
        count += items
    if run:
        yield run


def _refuse_if_different(subject: str, old: Any, new: Any) -> None:
    if (found := difference(old, new)) is not None:
        raise UsageError(
            f"The pipeline no longer gives the stored results: {subject}{found}. Nothing was adopted. "
            "Undo that edit, or let the next pass compute. "
            "If results differ from run to run in any case, check=0 adopts them unchecked."
        )
