"""`adopt` and `pending`.

Adopting writes the earlier builds' records again, under this pipeline's key and with its code and packages as their
inputs. They name the same shards. From then on they are records like any other, and the next edit outdates them.
"""

from contextlib import closing
from dataclasses import replace

from snapshot.errors import UsageError
from snapshot.formats.inputs import BLIND_SPOT, PATHLESS, SIDE_EFFECT, Input, InputId, InputTable
from snapshot.formats.manifest import Work
from snapshot.inputs.activity import paused
from snapshot.keys import key as keys
from snapshot.provider.adoption import earlier
from snapshot.provider.adoption.offer import Offer, work_key_of
from snapshot.provider.adoption.trial import Trial
from snapshot.provider.base import Provider
from snapshot.provider.lookup import Lookup
from snapshot.provider.pipeline import PipelineProvider, pipelines_under
from snapshot.readers import format1
from snapshot.storage import layout
from snapshot.storage.lease import Lease
from snapshot.writers.building import publication
from snapshot.writers.building.build import record_pending_results
from snapshot.writers.pipeline.feeding.columns import rows_in
from snapshot.writers.pipeline.feeding.source import items_of, state_restored
from snapshot.writers.reuse.survey import Finding, SampleKeeper, Survey, check_can_run_again


def _survey(provider: PipelineProvider, lookup: Lookup) -> Survey:
    return Survey(provider.recipe, lookup.fingerprint, lookup.inspector, lookup.reader)


def pending(provider: PipelineProvider) -> int | None:
    record_pending_results(provider.store)
    recipe, lookup = provider.recipe, provider.look() if provider.mode in ("auto", "read") else None
    if lookup is not None and lookup.view is not None:
        return 0
    if recipe.preprocess is None:
        return None
    if lookup is None:
        check_can_run_again(recipe)
        with state_restored(recipe.source):
            return sum(1 for _ in items_of(replace(recipe, columns=None)))
    findings = _survey(provider, lookup).with_stored_records().findings(passes_over_files=True)
    return sum(rows_in(item) for finding in findings if not finding.is_reused for item in finding.items)


def _adopted_records(provider: PipelineProvider, lookup: Lookup, token: str = "") -> list[Work]:
    with paused():
        return earlier.adopted_records(provider.store, work_key_of(provider.recipe, lookup.fingerprint), token)


def has_adopted(provider: Provider) -> bool:
    stored = (pipeline for pipeline in pipelines_under(provider) if pipeline.mode != "passthrough")
    return any(_adopted_records(pipeline, pipeline.look()) for pipeline in stored)


def adopt(providers: list[PipelineProvider], token: str, check: int) -> None:
    """For the one among them that the token names."""
    others = []
    for provider in providers:
        if provider.mode != "auto":
            raise UsageError(f'adopt() needs mode="auto", and this dataset has mode="{provider.mode}".')
        provider.put_away()
        lookup = provider.look()
        with paused():
            records = _adopted_records(provider, lookup, token)
            if any(earlier.is_of_this_program(record, lookup.inspector) for record in records):
                return
            offer = provider.offer(lookup)
        if offer is not None and offer.token == token:
            _Adoption(provider, lookup, offer).carry_out(check)
            return
        others += [] if offer is None else [offer.token]
    if others:
        raise UsageError(
            f"The token {token!r} is for another pair of pipeline and results. A token covers one edit, and no later "
            "one. See explain() for what has changed, and for the token that fits now."
        )
    raise UsageError(
        f"The token {token!r} fits nothing in {providers[0].root.where()}: the old results are not there, are no "
        "longer needed, or cannot be adopted after a later edit. If they are in another cache, pass its path. "
        "Otherwise remove this call, and pending() says how much will be computed."
    )


class _Adoption:
    def __init__(self, provider: PipelineProvider, lookup: Lookup, offer: Offer) -> None:
        self._provider, self._lookup, self._offer = provider, lookup, offer
        self._trial = Trial(provider, lookup.reader)
        if offer.version is not None:
            format1.convert(offer.version, lookup.reader.resolver)
        self._of_checked: set[InputId] = set()  # The inputs that the checked items had for themselves.
        self._found = self._missing = 0  # Items.

    def carry_out(self, check: int) -> None:
        provider, offer, start = self._provider, self._offer, self._lookup.fingerprint
        paths = layout.BuildPaths(self._new_id(self._lookup.newest), start.key, work_key_of(provider.recipe, start))
        with closing(Lease(provider.store, paths.lease)):  # So that `gc` leaves the shards alone.
            try:
                self._check(check)
            finally:
                self._forgive_own_changes()
            with paused():
                self._write(paths)
        if offer.version is None and offer.records and not self._missing:
            provider.finished()

    def _new_id(self, after: str) -> str:
        return f"{layout.new_version(after).partition('-')[0]}-{self._offer.token}"

    def _check(self, count: int) -> None:
        offer, recipe = self._offer, self._provider.recipe
        if offer.records and self._check_items(count):
            return
        if offer.version is None and offer.progress is None:
            raise UsageError("None of those results is of an item that the source has now. Nothing was adopted.")
        if count and recipe.runs_once:
            recipe.spent = self._lookup.fingerprint
        has_state = any(
            item.kind == SIDE_EFFECT or (item.kind == BLIND_SPOT and item.path.startswith("state"))
            for item in offer.inputs
        )
        if count and offer.version is not None:
            self._trial.check_start(offer.version.manifest.spans, count, is_whole=True, has_state=has_state)
        elif count and offer.progress is not None:
            with state_restored(recipe.source):
                self._trial.check_start(offer.progress.units[0].spans, count, is_whole=False, has_state=has_state)

    def _check_items(self, count: int) -> bool:
        """False if no record has a result for one of them."""
        sampler, changers = SampleKeeper(count), list[Finding]()
        most_changers = max(count, self._provider.recipe.batch or 1)
        for finding in _survey(self._provider, self._lookup).with_records(self._offer.records).findings():
            self._found += len(finding.items) if finding.unit is not None else 0
            self._missing += 0 if finding.is_reused else len(finding.items)
            if finding.changes_state:
                changers += [finding] if len(changers) <= most_changers else []
            elif len(changers) <= most_changers and count:
                sampler.add(finding)
        samples, changers = sampler.samples(), changers[:most_changers] if count else []
        checked = [*changers, *(finding for sample in samples for finding in sample.findings)]
        self._of_checked = {item.identity for finding in checked if finding.unit for item in finding.unit.inputs}
        if self._found:
            self._trial.check_samples(samples, changers)
        return bool(self._found)

    def _forgive_own_changes(self) -> None:
        """What the check has loaded or cached counts as the same pipeline, as it does after any pass."""
        start, memory = self._lookup.fingerprint, self._lookup.inspector.in_memory
        with paused():
            if self._trial.inputs and (now := self._provider.recipe.recompute(start)) is not None:
                keys.take_for_one(start, now)
            shared = (item for record in self._offer.records.values() for item in record.shared)
            memory.forgive_all([*self._offer.inputs, *shared, *self._trial.inputs] if self._trial.inputs else [])

    def _with_new(self, inputs: list[Input], known: list[Input]) -> list[Input]:
        """All results depend on what only the new code uses."""
        old = self._of_checked | {item.identity for item in (*inputs, *known)}
        new = [item for item in self._trial.inputs if item.kind in PATHLESS or item.identity not in old]
        return list({item.identity: item for item in (*inputs, *new)}.values())

    def _write(self, paths: layout.BuildPaths) -> None:
        store, offer, outputs = self._provider.store, self._offer, self._trial.outputs
        build = paths.id
        for _, record in sorted(offer.records.items()) if self._found else ():
            build, shared = self._new_id(build), self._with_new(record.shared, record.named)
            adopted = replace(record, shared=shared, outputs=sorted({*record.outputs, *outputs}), token=offer.token)
            store.write(paths._replace(id=build).record(layout.WHOLE), [adopted.to_bytes()])
        inputs = self._with_new(offer.inputs, [])
        if offer.version is not None:
            old = offer.version.manifest
            manifest = replace(
                old,
                identity=self._lookup.fingerprint.identity,
                spans=offer.version.manifest.spans,
                inputs=InputTable.of(inputs),
                outputs=sorted({*old.outputs, *outputs}),
            )
            publication.publish(store, paths.home, manifest)
        elif offer.progress is not None:
            progress = replace(offer.progress, shared=inputs, outputs=sorted({*offer.progress.outputs, *outputs}))
            store.write(paths.state_record(progress.units[0].items), [progress.to_bytes()])
        else:
            return
        receipt = Work(
            shared=[item for item in inputs if item.kind in PATHLESS and item.kind != BLIND_SPOT], token=offer.token
        )
        store.write(paths.record(layout.WHOLE), [receipt.to_bytes()])
