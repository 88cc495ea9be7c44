"""Where a pass gets its elements: a finished version, or a run of the pipeline."""

from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from snapshot._process import warn_once
from snapshot.errors import CorruptError, UsageError
from snapshot.formats.block import OldTally, Tally
from snapshot.formats.inputs import BLIND_SPOT
from snapshot.formats.values.classes import Resolver
from snapshot.formats.values.limits import Refusal
from snapshot.inputs import activity
from snapshot.inputs.checking.vouching import Vouching
from snapshot.keys.key import Fingerprint
from snapshot.provider.explanation import Explanation
from snapshot.readers.catalog import Version
from snapshot.readers.opened import Opened
from snapshot.storage.local_cache import LocalCache


class Stored(Opened):
    """A version as a provider gives it."""

    def __init__(self, version: Version, resolver: Resolver, cache: LocalCache | None, key: str) -> None:
        super().__init__(version, resolver, cache)
        self.key = key
        self.vouching = Vouching(trust=frozenset())
        self.fingerprint: Fingerprint | None = None  # Of the pipeline that has found or made it.
        self.is_announced = False  # Whether its blind spots have been reported.


@dataclass
class Fresh:
    """A pass that runs the pipeline."""

    elements: Generator[Any, None, None]
    key: str
    resolver: Resolver


class Provider:
    """Serves a loaded version. `PipelineProvider` adds the means to make one."""

    mode = "read"
    trust: frozenset[str] = frozenset()

    def __init__(self, version: Version | None, allow_pickle: bool, cache: LocalCache | None) -> None:
        self._version, self.allow_pickle, self.cache = version, allow_pickle, cache
        if version is not None:
            self.name, self.store = version.name, version.store

    def portable(self) -> "Provider":
        """One that can be sent to another process."""
        return self

    def _stored(self, version: Version, resolver: Resolver, key: str) -> Stored:
        stored = Stored(version, resolver, self.cache, key)
        self.report(stored)
        return stored

    def report(self, stored: Stored) -> None:
        """Passes a version's inputs on to any pipeline that is reading it."""
        version = stored.version
        for recorder in activity.downstream() if self.mode != "read" else ():
            recorder.adopt(version, version.manifest.inputs, self.trust)

    def current(self) -> Stored | None:
        """The version that a pass would replay now."""
        assert self._version is not None
        return self._stored(self._version, self.resolver(), self._version.manifest.identity.key)

    def finished(self) -> Stored:
        """The same, made if need be."""
        stored = self.current()
        assert stored is not None
        return stored

    def materialized(self, retries: bool) -> Stored:
        """The same, and rewritten if it is scattered. With `retries`, the items that have failed run again."""
        if retries:
            raise UsageError("A loaded snapshot has no code to run. Retry on the dataset that made it.")
        return self.finished()

    def start(self) -> Stored | Fresh:
        return self.finished()

    def for_epochs(self) -> Stored:
        """Like `finished`, in every mode."""
        return self.finished()

    def key(self) -> str:
        return self.finished().key

    def resolver(self) -> Resolver:
        return Resolver((), self.allow_pickle)

    def rebuilt(self, stored: Stored, damage: CorruptError) -> Stored:
        """The same elements as `stored`, from sound files."""
        raise damage

    def continued(self, stored: Stored, position: int, damage: CorruptError) -> Iterator[Any]:
        """The elements from `position` on, where `stored` cannot give them."""
        raise damage

    def runs(self, begun: Stored | Fresh | None = None, position: int = 0) -> Generator[Iterator[Any], None, None]:
        """One pass, as iterators to be chained."""
        begun = begun or self.start()
        if isinstance(begun, Fresh):
            with closing(begun.elements) as elements:
                yield elements
            return
        self.announce(begun)
        spans = begun.version.manifest.spans
        try:
            with closing(begun.reader.runs(spans, position, spans.count)) as runs:
                for count, run in runs:
                    yield run
                    position += count
            return
        except GeneratorExit:  # As the interpreter exits, the name below may be gone.
            raise
        except CorruptError as error:
            damage = error
        with closing(self.continued(begun, position, damage)) as rest:  # type: ignore[type-var]
            yield rest

    def announce(self, stored: Stored) -> None:
        """Notes that a version is being read."""
        with activity.paused():
            stored.version.mark_used()
        warn_of_failures(stored.version)

    def explain(self) -> Explanation:
        stored = self.finished()
        return Explanation(True, (), stored.version.path, self._blind_spots(stored))

    def _blind_spots(self, stored: Stored) -> tuple[str, ...]:
        return stored.vouching.untrusted(stored.version.manifest.inputs.of_kind(BLIND_SPOT))


def warn_of_failures(version: Version) -> None:
    if failures := version.manifest.failures:
        from snapshot.readers.summary import count_of_failures

        warn_once(
            f"failures {version.path}",
            f"{version.name}: {count_of_failures(failures)} `failures` lists them, and materialize(retry=True) runs "
            "them again.",
        )


def consume(elements: Iterator[Any], count: int, *tallies: Tally | OldTally) -> None:
    """Adds up to `count` elements to each of the `tallies`."""
    with suppress(Refusal):
        for element in islice(elements, count):
            for counted in tallies:
                counted.add(element)
