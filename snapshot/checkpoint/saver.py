"""`Saver`: numbered checkpoints in one folder."""

import time
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from snapshot.checkpoint import files, state_file, team, writing
from snapshot.checkpoint.restoring.restorer import Restorer
from snapshot.checkpoint.saving import background, collective, folder
from snapshot.checkpoint.saving.alone import FileLayout
from snapshot.checkpoint.saving.folder import Retention
from snapshot.checkpoint.state.flatten import Flat, flatten, whole
from snapshot.checkpoint.state.saved import RANKS_KEY
from snapshot.checkpoint.state.staging import Staging
from snapshot.checkpoint.team import Team
from snapshot.errors import CheckpointError, CorruptError, NotFoundError, SnapshotError, UsageError
from snapshot.formats.bundles.bundle import NotFetched
from snapshot.formats.protos.saver_pb2 import CheckpointState, SaverDef
from snapshot.storage.base import failing_as, redact
from snapshot.storage.locations import Location, open_store
from snapshot.storage.outages import Unreachable

_ATTEMPTS = 50  # Of a restore, each time that a saver beside it has replaced the checkpoint.
_NEVER_HOURS = 10_000.0  # How TensorFlow spells "no such rule".


class Saver:
    """Saves and restores nested state atomically. Savers that share a folder take turns.

    Args:
        directory: The folder or URL for the checkpoints.
        max_to_keep: The oldest beyond so many are deleted. 0 or None keeps all.
        keep_checkpoint_every_n_hours: Spares an old one that was saved this long after the last one so spared.
        sharded: Write parts in parallel, and then merge them.
        version: Of TensorFlow's format: 2, or the old 1.
        saver_def: The same settings as TensorFlow's `SaverDef` message, or its bytes.
        storage_options: For fsspec, such as credentials.
        collective: Every rank of `torch.distributed` calls `save` and `restore`, and handles only its own part.
    """

    def __init__(
        self,
        directory: Location,
        *,
        max_to_keep: int | None = 5,
        keep_checkpoint_every_n_hours: float | None = None,
        sharded: bool = False,
        version: int = 2,
        saver_def: Any = None,
        storage_options: dict[str, Any] | None = None,
        collective: bool = False,
    ) -> None:
        self._is_collective, self._staging = bool(collective), Staging()
        self._store, self._options = open_store(directory, storage_options), storage_options
        self._started = time.time()
        self._names = SaverDef(
            filename_tensor_name="save/Const:0",
            save_tensor_name="save/Identity:0" if sharded else "save/control_dependency:0",
            restore_op_name="save/restore_all",
        )
        self._configure(max_to_keep, keep_checkpoint_every_n_hours, sharded, version)
        if saver_def is not None:
            self.saver_def = saver_def

    def _configure(self, max_to_keep: Any, hours: Any, sharded: bool, version: int) -> None:
        if max_to_keep is not None and (not hasattr(max_to_keep, "__index__") or max_to_keep < 0):
            raise UsageError(f"max_to_keep must be a whole number, or 0 or None to keep all, not {max_to_keep!r}.")
        if hours is not None and not (isinstance(hours, int | float) and hours >= 0):
            raise UsageError(f"keep_checkpoint_every_n_hours must be a number of hours or None, not {hours!r}.")
        files.prepare({}, version)
        if self._is_collective and version == 1:
            raise UsageError("collective=True writes version 2. Leave version out, and convert the result if need be.")
        self._retention = Retention(max_to_keep or 0, hours, since=self._started)
        self._layout = FileLayout(version, bool(sharded))

    @property
    def saver_def(self) -> SaverDef:
        """The settings as a `SaverDef`. It may be set to TensorFlow's own message, or to its bytes."""
        message = SaverDef()
        message.CopyFrom(self._names)
        message.max_to_keep, message.sharded = self._retention.max_to_keep, self._layout.is_sharded
        message.keep_checkpoint_every_n_hours = self._retention.hours or _NEVER_HOURS
        message.version = SaverDef.V1 if self._layout.version == 1 else SaverDef.V2
        return message

    @saver_def.setter
    def saver_def(self, given: Any) -> None:
        try:
            message = SaverDef.FromString(given if isinstance(given, bytes) else given.SerializeToString())
        except (AttributeError, DecodeError):
            raise UsageError(f"saver_def must be a SaverDef message or its bytes, not {given!r:.80}.") from None
        hours = message.keep_checkpoint_every_n_hours
        self._configure(
            message.max_to_keep, None if hours in (0, _NEVER_HOURS) else hours, message.sharded, message.version or 1
        )
        self._names = message

    @property
    def checkpoints(self) -> list[str]:
        """The prefixes that the folder's state file lists, oldest first."""
        self.wait()
        names = folder.listed(self._store, state_file.read(self._store))
        return [state_file.location(self._store, name) for name in names]

    @property
    def latest(self) -> str | None:
        """The prefix of the last checkpoint saved, or None if there is none."""
        self.wait()
        return None if (state := state_file.read(self._store)) is None else self._latest_in(state)

    def _latest_in(self, state: CheckpointState) -> str:
        return state_file.location(self._store, state_file.resolve(self._store, state.model_checkpoint_path))

    def pin(self, prefix: Location) -> None:
        """Keeps the files of the checkpoint at `prefix` for good, across restarts too."""
        self.wait()
        store, name = files.locate(self._locate(prefix), self._options)
        with failing_as(f"Cannot pin {store.where(name)}"):
            store.write(folder.pin_file(name), [])

    def _locate(self, prefix: Location) -> Location:
        """A bare name is one in this folder."""
        is_bare = isinstance(prefix, str) and "/" not in prefix and state_file.exists(self._store, prefix)
        return self._store.url(str(prefix)) if is_bare else prefix

    def _team(self) -> Team:
        return team.of_all_ranks() if self._is_collective else Team()

    def save(self, state: Any, step: int | None = None, wait: bool = True) -> str:
        """Writes a checkpoint, and returns its prefix once it is durable.

        Args:
            state: Nested containers of arrays, plain values, random generators, and objects with `state_dict`.
            step: Its number. Without one, checkpoints are numbered from 1.
            wait: False returns as soon as the state is copied. The next call waits for it, and raises if it failed.
        """
        self.wait()
        ranks, store = self._team(), self._store
        flat = ranks.together(lambda: self._flattened(state, None if wait else self._staging, ranks))
        steps = ranks.collect(lambda: _checked_step(step))
        if len(set(steps)) > 1:
            raise UsageError(f"All ranks must save the same step, and they passed {steps}.")
        if wait:
            return store.url(self._write(ranks, flat, steps[0]))
        step, name = ranks.from_first(lambda: self._coming(steps[0]))
        background.start(store.where(), lambda: self._write(ranks, flat, step))
        return store.url(name)

    def wait(self) -> None:
        """Returns once the save that is in flight, if any, is durable. Raises if it failed."""
        background.wait(self._store.where())

    def _flattened(self, state: Any, staging: Staging | None, ranks: Team) -> Flat:
        if staging is not None:
            staging.begin()
        flat = flatten(state, staging, self._is_collective)
        if staging is not None:
            staging.finish()
        if team.world_size() > 1:
            first = 0 if self._is_collective else team.own_rank()
            flat.tensors[RANKS_KEY] = whole(np.array([first, ranks.size], np.int64))
        if self._layout.version == 1:
            writing.check_v1(flat.tensors)
        return flat

    def _coming(self, step: int | None) -> tuple[int, str]:
        """The step and the name that a save would get."""
        store = self._store
        with failing_as(f"Cannot save to {store.where()}"):
            step = folder.step_after(store.list()) if step is None else step
            listed = folder.listed(store, state_file.read(store)) if self._layout.version == 1 else {}
        return step, self._layout.name_for(folder.stem_for(step), listed)

    def _write(self, ranks: Team, flat: Flat, step: int | None) -> str:
        """Returns the checkpoint's name."""
        store, adding = self._store, partial(folder.adding, self._store, step, self._retention)
        if ranks.size > 1:
            return collective.write(ranks, store, flat, adding)
        with failing_as(f"Cannot save to {store.where()}"), adding() as addition:
            flat.counter[...] = addition.step
            name = self._layout.name_for(addition.stem, addition.listed)
            self._layout.write(store, name, flat.tensors, self._options)
            addition.publish(name)
        return name

    def restore(self, target: Any = None, prefix: Location | None = None, optional: Iterable[Any] = ()) -> Any:
        """Reads a checkpoint, and returns its state.

        Args:
            target: A state like the saved one, whose models, optimizers and iterators are loaded in place. Without
                one, the result is a plain tree.
            prefix: Which checkpoint. Default: the latest.
            optional: Paths, such as "model/head", that may be in only one of the two. Those are not restored.
        """
        self.wait()
        optional = list(optional) if isinstance(optional, Iterator) else optional
        ranks = self._team()
        if prefix is not None:
            return self._restore(self._locate(prefix), target, optional, ranks)
        if ranks.size == 1:
            return self._restore_latest(target, optional)
        if (latest := ranks.from_first(lambda: self.latest)) is None:
            raise self._nothing_saved()
        try:
            return self._restore(latest, target, optional, ranks)
        except (CorruptError, NotFoundError) as error:
            raise CorruptError(ranks.from_first(partial(self._damage, latest, error))) from error

    def _nothing_saved(self) -> NotFoundError:
        return NotFoundError(f"There is no checkpoint in {self._store.where()}. Check `saver.latest` before restoring.")

    def _restore_latest(self, target: Any, optional: Iterable[Any]) -> Any:
        """It moves on to a newer one if a saver beside it removes the one that it is reading."""
        state, attempts, unchanged = state_file.read(self._store), _ATTEMPTS, 0
        while state is not None:
            chosen = self._latest_in(state)
            try:
                return self._restore(chosen, target, optional, Team())
            except NotFetched:
                raise
            except (CorruptError, FileNotFoundError) as error:
                is_damaged = self._is_damaged(chosen)
                before, state, attempts = state, state_file.read(self._store), attempts - 1
                # With the same list, the same step may be being saved again. That is worth one more try.
                unchanged = unchanged + 1 if state == before else 0
                if unchanged > 1 and is_damaged:
                    raise CorruptError(self._damage(chosen, error)) from error
                if unchanged > 1 or (unchanged and not is_damaged and not isinstance(error, CorruptError)):
                    raise
                if not attempts:
                    raise CheckpointError(
                        f"Checkpoints in {self._store.where()} are removed faster than they can be read. Raise the "
                        "max_to_keep of the Saver that writes them."
                    ) from error
        raise self._nothing_saved()

    def _restore(self, prefix: Location, target: Any, optional: Iterable[Any], ranks: Team) -> Any:
        """No rank loads anything until all have verified their parts."""

        def verified() -> Restorer:
            checkpoint = files.read_checkpoint(prefix, storage_options=self._options)
            return Restorer(checkpoint, target, optional, self._is_collective)

        return ranks.together(ranks.together(verified).load)

    def _damage(self, prefix: str, error: Exception) -> str:
        good = next((other for other in reversed(self.checkpoints) if not self._is_damaged(other)), None)
        remedy = (
            f"The newest good one is {redact(good)}: pass it as prefix=." if good else "No other listed one is whole."
        )
        if isinstance(error, NotFoundError):
            remedy = f"{self._store.where(state_file.NAME)} names it. {remedy}"
        return f"The latest checkpoint, {redact(prefix)}, is damaged: {error} {remedy}"

    def _is_damaged(self, prefix: str) -> bool:
        try:
            checkpoint = files.read_checkpoint(prefix, storage_options=self._options)
            for key in checkpoint:
                checkpoint._verify(key)
        except Unreachable:
            raise
        except (SnapshotError, FileNotFoundError):
            return True
        return False


def _checked_step(step: Any) -> int | None:
    if step is not None and not (hasattr(step, "__index__") and 0 <= int(step) < 2**63 and step == int(step)):
        raise UsageError(f"step must be a whole number of at least 0, not {step!r}.")
    return None if step is None else int(step)
