"""The repair of a damaged version: the pipeline runs again, and must give again what was handed out."""

from collections.abc import Generator
from contextlib import closing
from itertools import chain
from typing import Any, Protocol

from snapshot._signals import tolerating
from snapshot.errors import CorruptError, warn
from snapshot.formats.blocks.block import Tally
from snapshot.inputs import activity
from snapshot.keys import key as keys
from snapshot.provider.base import consume
from snapshot.provider.lookup import Lookup
from snapshot.readers import digests
from snapshot.storage import layout
from snapshot.views.passes import runs_of
from snapshot.views.stored import StoredView


class Rebuilding(Protocol):
    """What a repair needs of its provider."""

    def look(self) -> Lookup: ...
    def computed(self, lookup: Lookup, repairs: bool) -> Generator[Any, None, None]: ...
    def built(self, lookup: Lookup, repairs: bool) -> StoredView: ...


def warn_of(damage: CorruptError) -> None:
    warn(f"{damage._finding}. It is being rebuilt.")


class Repair:
    def __init__(self, provider: Rebuilding, damaged: StoredView, damage: CorruptError) -> None:
        self._provider, self._damaged, self._damage = provider, damaged, damage
        self._lookup = lookup = provider.look()
        if damaged.key and keys.original(lookup.fingerprint.key) != damaged.key:
            raise CorruptError(
                f"{damage} It cannot be rebuilt now, because the pipeline has changed since the pass began."
            )
        warn_of(damage)
        other = lookup.view
        if other is not None and (other.version.home == damaged.version.home or other.opened.has_block(damage)):
            lookup.view = None  # Otherwise another process has rebuilt it already.

    def whole(self) -> StoredView:
        """For a reader that may ask for any element, so that all must be the same."""
        sound = self._lookup.view or self._provider.built(self._lookup, repairs=True)
        _retire(self._damaged)
        if (sound.count, sound.digest) != (self._damaged.count, self._damaged.digest):
            raise self._disagreement()
        return sound

    def rest(self, given: int) -> Generator[Any, None, None]:
        """For a plain pass, which has `given` so many elements. It goes on at once, even if nothing can be stored."""
        opened, sound = self._damaged.opened, self._lookup.view
        try:
            expected = digests.of_first(opened.reader, opened.spans, given)
        except CorruptError:  # The last of them were in the damaged block.
            yield from chain.from_iterable(runs_of(self.whole(), given))
            return
        if sound is None:
            elements = self._provider.computed(self._lookup, repairs=True)
        else:
            elements = (element for run in runs_of(sound) for element in run)
        with closing(elements):
            tally = Tally(opened.reader.resolver.allow_pickle)
            consume(elements, given, [tally])
            if tally.result() != (given, expected):
                self._retire_with_older()
                raise self._disagreement()
            yield from elements
        if (now := self._provider.look().view) is not None and now.version.home != opened.version.home:
            _retire(self._damaged)

    def _retire_with_older(self) -> None:
        """A version that it had replaced must not come back."""
        view: StoredView | None = self._damaged
        while view is not None:
            _retire(view)
            older = self._provider.look().view
            view = older if older is not None and older.version.id < view.version.id else None

    def _disagreement(self) -> CorruptError:
        return CorruptError(
            f"{self._damage._finding}. The pipeline was run again, but it no longer gives the elements "
            "that were stored, so this pass cannot go on. Start a new pass."
        )


def _retire(view: StoredView) -> None:
    """Once a rebuild is published, the damaged version must not be found by anybody."""
    with activity.paused(), tolerating(OSError):
        for name in (layout.INDEX, layout.DATA):
            view.version.store.remove(f"{view.version.home}/{name}")
