"""A `Saver`'s folder: which checkpoints it lists, how one is added, and which of them stay."""

import math
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from snapshot.checkpoint import state_file, writing
from snapshot.checkpoint.saving import leftovers
from snapshot.checkpoint.saving.turns import SavingTurn
from snapshot.checkpoint.slices_reader import SavedSlicesReader
from snapshot.errors import SnapshotError
from snapshot.formats.protos.saver_pb2 import CheckpointState
from snapshot.storage.base import Store

_STEM = "ckpt"


class Retention(NamedTuple):
    max_to_keep: int  # 0 keeps all.
    hours: float | None
    since: float  # When the saver was made.


def stem_for(step: int) -> str:
    return f"{_STEM}-{step}"


def step_after(files: Iterable[str]) -> int:
    numbers = (re.match(rf"{_STEM}-(\d+)($|\.index$|-\d+-of-\d+$)", file) for file in files)
    return max((int(match[1]) for match in numbers if match), default=0) + 1


def listed(store: Store, state: CheckpointState | None) -> dict[str, float]:
    """Names, oldest first, with the time of each where the file has it."""
    if state is None:
        return {}
    paths, times = state.all_model_checkpoint_paths, list(state.all_model_checkpoint_timestamps)
    if len(times) != len(paths):
        times = [-math.inf] * len(paths)
    found = {state_file.resolve(store, path): saved_at for path, saved_at in zip(paths, times)}
    found.setdefault(state_file.resolve(store, state.model_checkpoint_path), -math.inf)
    return found


def pin_file(name: str) -> str:
    return re.sub(r"-[?\d]{5}-of-\d{5}$", "", name) + leftovers.PINNED


def _stem_of(name: str) -> str:
    return name.partition("-?????")[0]


@contextmanager
def adding(store: Store, step: int | None, retention: Retention) -> Iterator["Addition"]:
    with SavingTurn(store) as turn:
        yield Addition(store, step, retention, turn)


class Addition:
    """One new checkpoint. The caller writes its files, and then calls `publish`."""

    def __init__(self, store: Store, step: int | None, retention: Retention, turn: SavingTurn) -> None:
        self._store, self._retention, self.turn = store, retention, turn
        self._before = state_file.read(store)
        self.listed = listed(store, self._before)
        self._present = leftovers.remove(store, set(map(_stem_of, self.listed)), self._delete)
        self.step = step_after(self._present) if step is None else step
        self.stem = stem_for(self.step)
        self._marked = [] if leftovers.files_of(self.stem, self._present) else [self.stem]
        leftovers.mark(store, self._marked)

    def publish(self, name: str) -> None:
        store = self._store
        replaced = [old for old in self.listed if old != name and _stem_of(old) == self.stem]
        others = {old: saved_at for old, saved_at in self.listed.items() if old not in (name, *replaced)}
        kept, dropped = self._retained(others, name)
        going = [_stem_of(old) for old in dropped]
        self.turn.check()
        leftovers.mark(store, going)
        # Invariant: the state file lists only whole checkpoints, so it changes before anything is deleted.
        state_file.write(store, kept)
        for old in replaced + dropped:
            with suppress(OSError):
                self._delete(old)
        with suppress(OSError):
            for old in set(going) - set(map(_stem_of, kept.all_model_checkpoint_paths)):
                leftovers.remove_parts(store, old, self._present)
            leftovers.unmark(store, self._marked + going)

    def _retained(self, others: dict[str, float], name: str) -> tuple[CheckpointState, list[str]]:
        """CheckpointManager's rule. What is listed without a time, or lies elsewhere, is let go and never deleted."""
        now, (max_to_keep, hours, since) = time.time(), self._retention
        preserved = min(self._before.last_preserved_timestamp if self._before else 0, now) or min(since, now) - 1
        entries = [(old, min(t, now)) for old, t in others.items() if t > -math.inf and "/" not in old] + [(name, now)]
        dropped = []
        while max_to_keep and len(entries) > max_to_keep:
            old, saved_at = entries.pop(0)
            if hours and saved_at - hours * 3600 >= preserved:
                preserved = saved_at
            elif not self._store.exists(pin_file(old)):
                dropped.append(old)
        state = CheckpointState(model_checkpoint_path=name, last_preserved_timestamp=preserved)
        state.all_model_checkpoint_paths.extend(old for old, _ in entries)
        state.all_model_checkpoint_timestamps.extend(saved_at for _, saved_at in entries)
        return state, dropped

    def _delete(self, name: str) -> None:
        store, shards = self._store, state_file.v1_shards(name)
        if shards is None:
            shards = [f"{name}.index", *writing.data_files(store, name)]
            with suppress(SnapshotError):  # Only if it really is a checkpoint: a list may have been edited.
                SavedSlicesReader(store, name, [name])
                shards.insert(0, name)
        for file in shards:
            store.remove(file)
