"""The provider of a dataset that has its code: it looks for a version, and builds one as the mode says."""

import os
import weakref
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

from snapshot._process import held, learned, warn_once
from snapshot._signals import is_from_a_handler, tolerating
from snapshot.errors import CorruptError, NotFoundError, UsageError
from snapshot.formats.inputs import SIDE_EFFECT
from snapshot.formats.values.classes import Resolver
from snapshot.inputs import activity, blind_spots
from snapshot.inputs.blind_spots import Occasion
from snapshot.inputs.checking.inspector import Inspector
from snapshot.inputs.checking.urls import WEB
from snapshot.inputs.checking.vouching import Vouching, parent_process
from snapshot.keys import key as keys
from snapshot.keys.key import Fingerprint
from snapshot.keys.recipe import Recipe
from snapshot.keys.walk.reach import Reach
from snapshot.provider import versions
from snapshot.provider.base import Fresh, Provider
from snapshot.provider.explanation import Explanation
from snapshot.provider.lookup import Lookup, Settings
from snapshot.provider.repair import Repair, warn_of
from snapshot.provider.stored import StoredProvider, stored_under, upstream_by_content, warn_of_failures
from snapshot.readers.catalog import Version
from snapshot.readers.elements import ElementReader
from snapshot.storage import layout
from snapshot.storage.base import Store
from snapshot.storage.outages import Unreachable
from snapshot.storage.remote import RemoteStore
from snapshot.views.base import View
from snapshot.views.passes import runs_of
from snapshot.views.stored import StoredView
from snapshot.writers.building import progress

if TYPE_CHECKING:  # Imported when a pass computes, which keeps `import snapshot` and replay quick.
    from snapshot.provider.adoption.offer import Offer
    from snapshot.writers.building.builder import Builder
    from snapshot.writers.building.request import Request


_MEND_FROM = 0.25  # The share of a replay's bytes that are read for a second time.


class PipelineProvider(StoredProvider):
    def __init__(self, recipe: Recipe, root: Store, name: str, settings: Settings) -> None:
        super().__init__(name, root.at(layout.folder_of(name)), settings.format.allow_pickle, settings.cache)
        self.recipe, self.root, self.settings = recipe, root, settings
        self.mode, self.trust = settings.mode, settings.trust
        recipe.trust = self.trust
        self._has_run = False
        self._since = learned.needed_since.setdefault(self.store.url(""), held.born)

    def __getstate__(self) -> dict[str, Any]:
        """An executor cannot follow it into another process."""
        workers = self.settings.workers if isinstance(self.settings.workers, int) else 0
        return {**vars(self), "settings": replace(self.settings, workers=workers)}

    @property
    def runs_once(self) -> bool:
        return self.recipe.runs_once

    def _upstream(self) -> tuple[str, list[type], list[Reach]]:
        if self.mode == "read":
            return upstream_by_content(self.finished())
        key, classes, reaches = self.recipe._upstream()
        view = self.current() if key.endswith(keys.WITH_GAPS) else None
        if view is not None and view.version.manifest.is_retried:  # No input shows what a retry has added.
            key += f" {view.opened.spans.digest}"
        return key, classes, reaches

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
        of_source = self.recipe.urls_of_source
        urls = chain(held_urls, self.recipe.inputs, of_source)
        inspector = Inspector(self.root.root, urls, self.settings.storage_options, fingerprint)
        inspector.options_by_url |= of_source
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
        if version is not None:
            try:
                lookup.view = self._view_for(version, lookup)
            except CorruptError as damage:  # A version of format 1 is read as it is opened.
                lookup.damage = damage
        if self.mode == "read" and lookup.damage is not None:
            raise lookup.damage
        return lookup

    def _view_for(self, version: Version, lookup: Lookup) -> StoredView:
        view = self._view_of(version, lookup.reader.resolver, keys.original(lookup.fingerprint.key))
        view.vouching, view.fingerprint = lookup.inspector.vouching, lookup.fingerprint
        return view

    def current(self, known: View | None = None) -> StoredView | None:
        view = None if self.mode == "passthrough" else self.look().view
        if view is not None and isinstance(known, StoredView) and known.version.path == view.version.path:
            return known
        return view

    def announce(self, view: StoredView) -> None:
        super().announce(view)
        if not view.is_announced:
            self._note_replay(view)
            view.is_announced = True

    def _note_replay(self, view: StoredView) -> None:
        with activity.paused():
            view.version.mark_given(is_replay=True)
        self._warn_of_blind_spots(view.key, self._blind_spots(view), Occasion.REPLAYED)

    def _warn_of_unmatched(self, fingerprint: Fingerprint) -> None:
        for entry in self.recipe.unmatched(fingerprint):
            shown = repr(entry) if isinstance(entry, str) else f"a {type(entry).__name__}"
            warn_once(
                f"ignore {self.name} {shown}",
                f"{self.name}: {shown} in ignore=[...] matches nothing that the pipeline uses. Correct or remove it.",
            )

    def _builder(self, lookup: Lookup, streams: bool, repairs: bool = False) -> "Builder":
        from snapshot.writers.building.builder import Builder

        self._check_can_run()
        shows = progress.is_watched() if self.settings.shows_progress is None else self.settings.shows_progress
        why = "a file is damaged" if repairs else 'mode="write"' if self.mode == "write" else ""
        offer = None
        with activity.paused(), tolerating(OSError):
            why = why or self._explain(lookup, every=False).summary
            offer = None if repairs or lookup.retries else self.offer(lookup, is_quick=True)
        request = replace(self._request(lookup, streams, repairs), why=why, shows_progress=shows)
        return Builder(request if offer is None else replace(request, advice=offer.advice, is_costly=offer.is_costly))

    def _request(self, lookup: Lookup, streams: bool, repairs: bool) -> "Request":
        """For a build that shows nothing."""
        from snapshot.writers.building.request import Request

        def find() -> Version | None:
            view = None if repairs else self.look(lookup.fingerprint, lookup.retries).view
            return view.version if view else None

        return Request(
            recipe=self.recipe,
            fingerprint=lookup.fingerprint,
            inspector=lookup.inspector,
            reader=lookup.reader,
            format=self.settings.format,
            workers=self.settings.workers,
            name=self.name,
            warn=partial(self._warn_of_blind_spots, keys.original(lookup.fingerprint.key)),
            streams=streams,
            reuses=self.mode != "write",
            retries=lookup.retries,
            repairs=repairs,
            newest=lookup.newest,
            find=find,
        )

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
            lookup.view = None
        elif self.mode == "read" and lookup.view is None:
            raise NotFoundError(
                f'mode="read", but {self.store.where()} has no finished snapshot of this pipeline '
                f'({self._explain(lookup, every=False).summary}). Run it once with mode="auto".'
            )
        elif lookup.damage is not None and lookup.view is None:
            warn_of(lookup.damage)
        return lookup

    def start(self) -> StoredView | Fresh:
        if self.mode == "passthrough":
            self.use_up_source()
            from snapshot.writers.pipeline.uncached import uncached

            return Fresh(uncached(self.recipe), "", Resolver((), allow_pickle=True))
        lookup = self._begin()
        return lookup.view or Fresh(
            self.computed(lookup), keys.original(lookup.fingerprint.key), lookup.reader.resolver
        )

    def runs(self) -> Generator[Iterator[Any], None, None]:
        begun = self.start()
        if isinstance(begun, Fresh):
            with closing(begun.elements) as elements:
                yield elements
            return
        begun.note_use()
        given = 0
        try:
            with closing(begun.runs(0, begun.count)) as runs:
                for count, run in runs:
                    yield run
                    given += count
            return
        except GeneratorExit:  # As the interpreter exits, the name below may be gone.
            raise
        except CorruptError as damage:
            repair = self._repair(begun, damage)
        with closing(repair.rest(given)) as rest:
            yield rest

    def computed(self, lookup: Lookup, repairs: bool = False) -> Generator[Any, None, None]:
        """A build that yields its elements."""
        builder = self._builder(lookup, streams=True, repairs=repairs)
        yield from builder.elements()
        if builder.version is not None:
            view = self._published(builder.version, lookup)
            if builder.was_replaced:
                view.note_use()
                yield from chain.from_iterable(runs_of(view))

    def finished(self) -> StoredView:
        return self._in_memory() if self.mode == "passthrough" else self._finished(self._begin())

    def _finished(self, lookup: Lookup) -> StoredView:
        if lookup.view is None:
            return self.built(lookup)
        self._note_replay(lookup.view)
        warn_of_failures(lookup.view.version)
        return lookup.view

    def materialize(self, retries: bool) -> StoredView | None:
        """A version that lies scattered is rewritten. With `retries`, the items that have failed run again."""
        if self.mode == "passthrough":
            return None
        if retries and self.mode == "read":
            raise UsageError('mode="read" runs nothing, so it cannot retry. Use mode="auto".')
        lookup = self._begin(retries)
        view = self._finished(lookup)
        spans, key = view.opened.spans, view.version.manifest.identity.key
        is_scattered = spans.bytes_read_again > _MEND_FROM * spans.columns["size"].sum()
        if lookup.view is None or self.mode == "read" or not is_scattered:
            return view
        from snapshot.writers.building.publication import mended

        paths = layout.BuildPaths(layout.new_version(lookup.newest), key, lookup.fingerprint.work_key)
        with activity.paused():
            version = mended(view.version, view.opened.reader, paths, self.settings.format)
        return view if version is None else self._view_for(version, lookup)

    def _in_memory(self) -> StoredView:
        """Random access needs the elements somewhere, even if nothing is to be stored."""
        root = RemoteStore(f"memory://dataset-snapshot-{os.urandom(8).hex()}", None)
        recipe = replace(self.recipe, fingerprint="scratch", inputs=(), is_anonymous=True)
        self.use_up_source()
        view = PipelineProvider(recipe, root, self.name, replace(self.settings, mode="write", cache=None)).finished()
        weakref.finalize(view.opened, root.backend.fs.rm, root.full(""), recursive=True)
        return view

    def key(self, view: View | None = None) -> str:
        if isinstance(view, StoredView):
            return view.key
        return "" if self.mode == "passthrough" else keys.original(self.fingerprint().key)

    def resolver(self) -> Resolver:
        if self.mode == "passthrough":
            return Resolver((), allow_pickle=True)
        return self._resolver_for(self.fingerprint())

    def _resolver_for(self, fingerprint: Fingerprint) -> Resolver:
        with activity.paused():
            return Resolver(fingerprint.classes, self.allow_pickle, [fingerprint.importable])

    def built(self, lookup: Lookup, repairs: bool = False) -> StoredView:
        """A build that yields nothing."""
        builder = self._builder(lookup, streams=False, repairs=repairs)
        for _ in builder.elements():
            pass
        assert builder.version is not None
        return self._published(builder.version, lookup)

    def _published(self, version: Version, lookup: Lookup) -> StoredView:
        version.mark_given(is_replay=False)
        warn_of_failures(version)
        view = self._view_for(version, lookup)
        self._warn_of_blind_spots(view.key, self._side_effects(view), Occasion.HAPPENS)
        return view

    def _side_effects(self, view: StoredView) -> list[str]:
        """The notes on values that its pass has changed, and that the program as it is now goes on to read."""
        changed = [item.path for item in view.version.manifest.inputs.of_kind(SIDE_EFFECT)]
        if not changed or view.fingerprint is None or "state" in self.trust:
            return []
        from snapshot.inputs.checking.memory import outside_reads

        with activity.paused():
            return outside_reads.notes(changed, view.fingerprint)

    def _blind_spots(self, view: StoredView) -> tuple[str, ...]:
        return (*super()._blind_spots(view), *self._side_effects(view))

    def _repair(self, view: StoredView, damage: CorruptError) -> Repair:
        if self.mode == "read" or self.recipe.spent is not None:
            raise damage
        return Repair(self, view, damage)

    def rebuilt(self, view: StoredView, damage: CorruptError) -> StoredView:
        return self._repair(view, damage).whole()

    def explain(self) -> Explanation:
        if self.mode == "passthrough":
            return Explanation(False, ('mode="passthrough" never replays',))
        lookup = self.look()
        if lookup.view is not None and self.mode == "write":
            return Explanation(False, ('mode="write" never replays',), lookup.view.version.path)
        if lookup.view is not None:
            return Explanation(True, (), lookup.view.version.path, self._blind_spots(lookup.view))
        with activity.paused():
            offer, has_adopted = None, False
            with tolerating(OSError):
                offer = self.offer(lookup)
                has_adopted = offer is None and self._has_adopted_results(lookup)
            explanation = self._explain(lookup, every=True, has_adopted=has_adopted)
        return explanation if offer is None else replace(explanation, token=offer.token)

    def offer(self, lookup: Lookup, is_quick: bool = False) -> "Offer | None":
        """Of the nearest results that it could adopt."""
        if lookup.view is not None or lookup.damage is not None or self.mode == "write" or layout.is_stage(self.name):
            return None
        from snapshot.provider.adoption.offer import Search

        return Search(self.store, self.recipe, lookup.fingerprint, lookup.inspector, is_quick).nearest()

    def _has_adopted_results(self, lookup: Lookup) -> bool:
        from snapshot.provider.adoption import earlier, offer

        work_key = offer.work_key_of(self.recipe, lookup.fingerprint)
        return self.recipe.preprocess is not None and bool(earlier.adopted_records(self.store, work_key))

    def _explain(self, lookup: Lookup, every: bool, has_adopted: bool = False) -> Explanation:
        if lookup.damage is not None:
            return Explanation(False, (lookup.damage._finding,))
        return versions.compare(self.store, lookup.fingerprint, lookup.inspector, every, has_adopted)


def pipelines_under(provider: Provider) -> list[PipelineProvider]:
    """Those of its snapshots that have their code."""
    return [found for found in stored_under(provider) if isinstance(found, PipelineProvider)]
