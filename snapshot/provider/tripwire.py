"""A look for edits that is quick enough to take at every index, between the whole checks of a view."""

import os
from collections.abc import Iterator
from time import monotonic
from typing import Any

from snapshot.formats.inputs import ENTRY, ENVIRONMENT, FILE, FOLDER, GLOB, STATUS, TREE
from snapshot.inputs.checking.stamps import status
from snapshot.keys.change_probe import ChangeProbe, variables_of
from snapshot.views.base import View
from snapshot.views.derived.base import Derived
from snapshot.views.stored import StoredView

# Files are looked at after a pause between two indexes. With few, that is any pause in which one could be edited.
_FEW_PATHS, _EDIT_SECONDS = 64, 2e-5
_SECONDS_FOR_A_PATH = 1e-5  # With more, the pause must be long beside the look.


def _stored_under(view: View) -> Iterator[StoredView]:
    if isinstance(view, StoredView):
        yield view
    elif isinstance(view, Derived):
        for parent in dict.fromkeys(view.rests_on):
            yield from _stored_under(parent)


class Tripwire:
    """Watches the names that the pipelines under a view use, their environment variables, and their files."""

    def __init__(self, view: View) -> None:
        reaches, self._variables, self._paths = [], list[str](), list[str]()
        for stored in _stored_under(view):
            if stored.fingerprint is not None:
                reaches += stored.fingerprint.reaches
                inputs = stored.version.manifest.inputs
                self._variables += [item.path for item in inputs.of_kind(ENVIRONMENT)]
                for kind, path in zip(inputs.numbers[:, 0].tolist(), inputs.paths):
                    if kind in (FILE, FOLDER, TREE, ENTRY, STATUS):
                        self._paths.append(path)
                    elif kind == GLOB:
                        self._paths.append(os.path.dirname(path) or os.curdir)
        self._probe = ChangeProbe(variables_of(*reaches))
        is_few = len(self._paths) <= _FEW_PATHS
        self._pause = _EDIT_SECONDS if is_few else len(self._paths) * _SECONDS_FOR_A_PATH
        self._values, self._environment = self._probe.take(), self._read_environment()
        self._stamps = self._read_stamps()
        self._looked_at = monotonic()

    def _read_environment(self) -> list[str | None]:
        return list(map(os.environ.get, self._variables))

    def _read_stamps(self) -> list[Any]:
        return [found and (found.st_size, found.st_mtime_ns, found.st_ctime_ns) for found in map(status, self._paths)]

    def is_tripped(self) -> bool:
        if not self._probe.is_same(self._values) or (self._variables and self._read_environment() != self._environment):
            return True
        if not self._paths:
            return False
        has_paused = monotonic() - self._looked_at > self._pause
        is_tripped = has_paused and self._read_stamps() != self._stamps
        self._looked_at = monotonic()
        return is_tripped
