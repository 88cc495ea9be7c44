"""The provider of a dataset that has its code: it follows the mode, and rebuilds what turns out to be damaged."""

import copy
import os
import weakref
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

from snapshot._process import held, learned, warn_once
from snapshot._signals import is_from_a_handler, tolerating
from snapshot.errors import CorruptError, NotFoundError, UsageError, warn
from snapshot.formats.block import OldTally, Tally
from snapshot.formats.inputs import SIDE_EFFECT
from snapshot.formats.shard import Format
from snapshot.formats.values.classes import Resolver
from snapshot.inputs import activity, blind_spots
from snapshot.inputs.blind_spots import Occasion
from snapshot.inputs.checking.inspector import Inspector
from snapshot.inputs.checking.urls import WEB
from snapshot.inputs.checking.vouching import Vouching, parent_process
from snapshot.keys import key as keys
from snapshot.keys.key import Fingerprint
from snapshot.keys.recipe import Recipe
from snapshot.provider import versions
from snapshot.provider.base import Fresh, Provider, Stored, consume, warn_of_failures
from snapshot.provider.explanation import Explanation
from snapshot.readers import digests
from snapshot.readers.catalog import Version
from snapshot.readers.elements import ElementReader
from snapshot.storage import layout
from snapshot.storage.base import Store
from snapshot.storage.local_cache import LocalCache
from snapshot.storage.outages import Unreachable
from snapshot.storage.remote import RemoteStore
from snapshot.writers.building import progress

if TYPE_CHECKING:  # Imported when a pass computes, which keeps `import snapshot` and replay quick.
    from snapshot.provider.adoption.offer import Offer
    from snapshot.writers.building.builder import Builder


_MEND_FROM = 0.25  # The share of a replay's bytes that are read for a second time.


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of a dataset that do not decide its elements."""

    mode: str
    format: Format
    workers: Any
    shows_progress: bool | None
    storage_options: dict[str, Any] | None
    trust: frozenset[str]
    cache: LocalCache | None


@dataclass
class Lookup:
    """What a pass finds as it starts."""

    fingerprint: Fingerprint
    inspector: Inspector
    reader: ElementReader
    stored: Stored | None = None
    newest: str = ""
    damage: CorruptError | None = None
    retries: bool = False


class PipelineProvider(Provider):
    def __init__(self, recipe: Recipe, root: Store, name: str, settings: Settings) -> None:
        super().__init__(None, settings.format.allow_pickle, settings.cache)
        self.recipe, self.root, self.name, self.settings = recipe, root, name, settings
        self.mode, self.trust = settings.mode, settings.trust
        recipe.trust = self.trust
        self.store = root.at(layout.folder_of(name))
        self._has_run = False
        self._since = learned.needed_since.setdefault(self.store.url(""), held.born)

    def portable(self) -> "PipelineProvider":
        """A copy for another process, which an executor cannot follow."""
        twin = copy.copy(self)
        twin.settings = self.settings if isinstance(self.settings.workers, int) else replace(self.settings, workers=0)
        return twin

    @property
    def _replays_blind_spots(self) -> bool:
        """`fingerprint=` stands for all that the pipeline does, and `mode="read"` cannot compute."""
        return self.recipe.fingerprint is not None or self.mode == "read"

    def _vouching(self, fingerprint: Fingerprint) -> Vouching:
        since = learned.needed_since.get(self.store.url(""), held.born)
        if parent_process() is not None:  # It has got this dataset from the process that it works for.
            since = min(since, self._since)
        upstream_trust = frozenset().union(*(reach.upstream_trust for reach in fingerprint.reaches))
        return Vouching(self.trust, upstream_trust, since, replays_all=self._replays_blind_spots)

    def _warn_of_blind_spots(self, key: str, notes: Iterable[str], occasion: Occasion) -> None:
        blind_spots.warn(self.name, key, notes, occasion, self.trust, replays=self._replays_blind_spots)

    def look(self, fingerprint: Fingerprint | None = None, retries: bool = False) -> Lookup:
        fingerprint = fingerprint or self.fingerprint()
        held_urls = (text for text in fingerprint.texts() if "://" in text and not text.startswith(WEB))
        urls = chain(held_urls, self.recipe.inputs)
        inspector = Inspector(self.root.root, urls, self.settings.storage_options, fingerprint)
        inspector.vouching = self._vouching(fingerprint)
        lookup = Lookup(fingerprint, inspector, ElementReader(self.store, self._resolver_for(fingerprint)))
        version, lookup.retries, takes_gaps = None, retries, self.recipe.skips and not retries
        with activity.paused():
            try:
                version, lookup.newest, lookup.damage = versions.search(
                    self.store, fingerprint, inspector, checks_inputs=self.mode != "read", takes_gaps=takes_gaps
                )
            except OSError as error:
                if self.mode == "read" or isinstance(error, Unreachable) or is_from_a_handler(error):
                    raise  # Otherwise the pass will find that it cannot write either, and say so.
        if self.mode == "read" and lookup.damage is not None:
            raise lookup.damage
        if version is not None:
            lookup.stored = self._stored(version, lookup.reader.resolver, keys.original(fingerprint.key))
            lookup.stored.vouching, lookup.stored.fingerprint = inspector.vouching, fingerprint
        return lookup

    def current(self) -> Stored | None:
        return None if self.mode == "passthrough" else self.look().stored

    def announce(self, stored: Stored) -> None:
        super().announce(stored)
        if not stored.is_announced:
            self._note_replay(stored)
            stored.is_announced = True

    def _note_replay(self, stored: Stored) -> None:
        with activity.paused():
            stored.version.mark_given(is_replay=True)
        self._warn_of_blind_spots(stored.key, self._blind_spots(stored), Occasion.REPLAYED)

    def _warn_of_unmatched(self, fingerprint: Fingerprint) -> None:
        for entry in self.recipe.unmatched(fingerprint):
            shown = repr(entry) if isinstance(entry, str) else f"a {type(entry).__name__}"
            warn_once(
                f"ignore {self.name} {shown}",
                f"{self.name}: {shown} in ignore=[...] matches nothing that the pipeline uses. Correct or remove it.",
            )

    def _builder(self, lookup: Lookup, streams: bool, repairs: bool = False) -> "Builder":
        from snapshot.writers.building.builder import Builder
        from snapshot.writers.building.request import Request

        self._check_can_run()
        shows = progress.is_watched() if self.settings.shows_progress is None else self.settings.shows_progress
        why = "a file is damaged" if repairs else 'mode="write"' if self.mode == "write" else ""
        offer = None
        with activity.paused(), tolerating(OSError):
            why = why or self._explain(lookup, every=False).summary
            offer = None if repairs or lookup.retries else self.offer(lookup, is_quick=True)

        def find() -> Version | None:
            stored = None if repairs else self.look(lookup.fingerprint, lookup.retries).stored
            return stored.version if stored else None

        request = Request(
            recipe=self.recipe,
            fingerprint=lookup.fingerprint,
            inspector=lookup.inspector,
            reader=lookup.reader,
            format=self.settings.format,
            workers=self.settings.workers,
            name=self.name,
            why=why,
            advice="" if offer is None else offer.advice,
            is_costly=offer is not None and offer.is_costly,
            warn=partial(self._warn_of_blind_spots, keys.original(lookup.fingerprint.key)),
            shows_progress=shows,
            streams=streams,
            reuses=self.mode != "write",
            retries=lookup.retries,
            repairs=repairs,
            newest=lookup.newest,
            find=find,
        )
        return Builder(request)

    def fingerprint(self) -> Fingerprint:
        """Of the pipeline as it is now."""
        with activity.paused():
            return self.recipe.compute()

    def use_up_source(self) -> None:
        """Before the pipeline is run without a build."""
        self._check_can_run()
        self._has_run = True

    def _check_can_run(self) -> None:
        if self.recipe.spent is not None or (self._has_run and self.recipe.runs_once):
            raise UsageError(
                "The source would have to start again, but a generator object or an iterator runs only once. Pass "
                "the function that makes it instead: SnapshotDataset(make), or lambda: make(arguments)."
            )

    def _begin(self, retries: bool = False) -> Lookup:
        lookup = self.look(retries=retries)
        self._warn_of_unmatched(lookup.fingerprint)
        if self.mode == "write":
            lookup.stored = None
        elif self.mode == "read" and lookup.stored is None:
            raise NotFoundError(
                f'mode="read", but {self.store.where()} has no finished snapshot of this pipeline '
                f'({self._explain(lookup, every=False).summary}). Run it once with mode="auto".'
            )
        elif lookup.damage is not None and lookup.stored is None:
            _warn_of(lookup.damage)
        return lookup

    def start(self) -> Stored | Fresh:
        if self.mode == "passthrough":
            self.use_up_source()
            from snapshot.writers.pipeline.uncached import uncached

            return Fresh(uncached(self.recipe), "", Resolver((), allow_pickle=True))
        lookup = self._begin()
        return lookup.stored or Fresh(
            self._computed(lookup), keys.original(lookup.fingerprint.key), lookup.reader.resolver
        )

    def _computed(self, lookup: Lookup, repairs: bool = False) -> Generator[Any, None, None]:
        builder = self._builder(lookup, streams=True, repairs=repairs)
        yield from builder.elements()
        if builder.version is not None:
            stored = self._built(builder.version, lookup)
            if builder.was_replaced:
                for elements in self.runs(stored):
                    yield from elements

    def finished(self) -> Stored:
        if self.mode == "passthrough":
            raise UsageError('mode="passthrough" stores nothing, so there is no snapshot to finish. Use mode="auto".')
        return self._finished(self._begin())

    def _finished(self, lookup: Lookup) -> Stored:
        if lookup.stored is None:
            return self._materialized(lookup)
        self._note_replay(lookup.stored)
        warn_of_failures(lookup.stored.version)
        return lookup.stored

    def materialized(self, retries: bool) -> Stored:
        if retries and self.mode == "read":
            raise UsageError('mode="read" runs nothing, so it cannot retry. Use mode="auto".')
        lookup = self._begin(retries)
        stored = self._finished(lookup)
        spans, key = stored.version.manifest.spans, stored.version.manifest.identity.key
        if lookup.stored and self.mode != "read" and spans.bytes_read_again > _MEND_FROM * spans.columns["size"].sum():
            from snapshot.writers.building.publication import mended

            paths = layout.BuildPaths(layout.new_version(lookup.newest), key, lookup.fingerprint.work_key)
            with activity.paused():
                version = mended(stored.version, stored.reader, paths, self.settings.format)
            if version is not None:
                stored = self._stored(version, stored.reader.resolver, stored.key)
                stored.vouching = lookup.inspector.vouching
        return stored

    def for_epochs(self) -> Stored:
        if self.mode != "passthrough":
            return self.finished()
        # Random access needs the elements somewhere, so they go to a scratch snapshot in memory.
        scratch, root = copy.copy(self), RemoteStore(f"memory://dataset-snapshot-{os.urandom(8).hex()}", None)
        scratch.root, scratch.store, scratch.mode, scratch.cache = root, root.at("scratch"), "write", None
        scratch.recipe = replace(self.recipe, fingerprint="scratch", inputs=(), is_anonymous=True)
        self.use_up_source()
        stored = scratch.finished()
        weakref.finalize(stored, root.backend.fs.rm, root.full(""), recursive=True)
        return stored

    def key(self) -> str:
        return "" if self.mode == "passthrough" else keys.original(self.fingerprint().key)

    def resolver(self) -> Resolver:
        if self.mode == "passthrough":
            return Resolver((), allow_pickle=True)
        return self._resolver_for(self.fingerprint())

    def _resolver_for(self, fingerprint: Fingerprint) -> Resolver:
        with activity.paused():
            return Resolver(fingerprint.classes, self.allow_pickle, [fingerprint.importable])

    def _materialized(self, lookup: Lookup, repairs: bool = False) -> Stored:
        builder = self._builder(lookup, streams=False, repairs=repairs)
        for _ in builder.elements():
            pass
        assert builder.version is not None
        return self._built(builder.version, lookup)

    def _built(self, version: Version, lookup: Lookup) -> Stored:
        version.mark_given(is_replay=False)
        warn_of_failures(version)
        stored = self._stored(version, lookup.reader.resolver, keys.original(lookup.fingerprint.key))
        stored.vouching, stored.fingerprint = lookup.inspector.vouching, lookup.fingerprint
        self._warn_of_blind_spots(stored.key, self._side_effects(stored), Occasion.HAPPENS)
        return stored

    def _side_effects(self, stored: Stored) -> list[str]:
        """The notes on values that its pass has changed, and that the program as it is now goes on to read."""
        changed = [item.path for item in stored.version.manifest.inputs.of_kind(SIDE_EFFECT)]
        if not changed or stored.fingerprint is None or "state" in self.trust:
            return []
        from snapshot.inputs.checking.memory import outside_reads

        with activity.paused():
            return outside_reads.notes(changed, stored.fingerprint)

    def _blind_spots(self, stored: Stored) -> tuple[str, ...]:
        return (*super()._blind_spots(stored), *self._side_effects(stored))

    def _begin_repair(self, stored: Stored, damage: CorruptError) -> Lookup:
        if self.mode == "read" or self.recipe.spent is not None:
            raise damage
        lookup = self.look()
        if stored.key and keys.original(lookup.fingerprint.key) != stored.key:
            raise CorruptError(
                f"{damage} It cannot be rebuilt now, because the pipeline has changed since the pass began."
            )
        _warn_of(damage)
        other, damaged = lookup.stored and lookup.stored.version, stored.reader.blocks.damaged
        if other and (other.home == stored.version.home or any(s.block in damaged for s in other.manifest.spans)):
            lookup.stored = None  # Otherwise another process has rebuilt it already.
        return lookup

    def _retire(self, stored: Stored) -> None:
        """Once a rebuild is published, the damaged version must not be found by anybody."""
        with activity.paused(), tolerating(OSError):
            for name in (layout.INDEX, layout.DATA):
                self.store.remove(f"{stored.version.home}/{name}")

    def rebuilt(self, stored: Stored, damage: CorruptError) -> Stored:
        lookup = self._begin_repair(stored, damage)
        fresh = lookup.stored or self._materialized(lookup, repairs=True)
        self._retire(stored)
        before, after = stored.version.manifest.spans, fresh.version.manifest.spans
        again = digests.of_first(fresh.reader, after, after.count, before.has_old_digests)
        if (before.count, before.digest) != (after.count, again):
            raise _disagreement(damage)
        return fresh

    def continued(self, stored: Stored, position: int, damage: CorruptError) -> Generator[Any, None, None]:
        spans = stored.version.manifest.spans
        try:
            expected = digests.of_first(stored.reader, spans, position, spans.has_old_digests)
        except CorruptError:  # The pass began inside the damaged block.
            yield from (element for run in self.runs(self.rebuilt(stored, damage), position) for element in run)
            return
        lookup = self._begin_repair(stored, damage)
        fresh = lookup.stored
        elements = self._computed(lookup, repairs=True) if fresh is None else (e for r in self.runs(fresh) for e in r)
        with closing(elements):
            counted = (OldTally if spans.has_old_digests else Tally)(self.allow_pickle)
            consume(elements, position, counted)
            if counted.result() != (position, expected):
                self._retire(stored)
                retired = stored.version.id  # Nor may a version that it had replaced come back.
                while (older := self.look().stored) is not None and older.version.id < retired:
                    self._retire(older)
                    retired = older.version.id
                raise _disagreement(damage)
            yield from elements
        if (now := self.look().stored) is not None and now.version.home != stored.version.home:
            self._retire(stored)

    def explain(self) -> Explanation:
        if self.mode == "passthrough":
            return Explanation(False, ('mode="passthrough" never replays',))
        lookup = self.look()
        if lookup.stored is not None and self.mode == "write":
            return Explanation(False, ('mode="write" never replays',), lookup.stored.version.path)
        if lookup.stored is not None:
            return Explanation(True, (), lookup.stored.version.path, self._blind_spots(lookup.stored))
        with activity.paused():
            explanation, offer = self._explain(lookup, every=True), None
            with tolerating(OSError):
                offer = self.offer(lookup)
        return explanation if offer is None else replace(explanation, token=offer.token)

    def offer(self, lookup: Lookup, is_quick: bool = False) -> "Offer | None":
        """Of the nearest results that it could adopt."""
        if lookup.stored is not None or lookup.damage is not None or self.mode == "write" or layout.is_stage(self.name):
            return None
        from snapshot.provider.adoption.offer import Search

        return Search(self.store, self.recipe, lookup.fingerprint, lookup.inspector, is_quick).nearest()

    def _explain(self, lookup: Lookup, every: bool) -> Explanation:
        if lookup.damage is not None:
            return Explanation(False, (lookup.damage._finding,))
        return versions.compare(self.store, lookup.fingerprint, lookup.inspector, every)


def _warn_of(damage: CorruptError) -> None:
    warn(f"{damage._finding}. It is being rebuilt.")


def _disagreement(damage: CorruptError) -> CorruptError:
    return CorruptError(
        f"{damage._finding}. The pipeline was run again, but it no longer gives the elements "
        "that were stored, so this pass cannot go on. Start a new pass."
    )
