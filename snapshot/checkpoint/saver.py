"""`Saver`: numbered checkpoints in one folder, and the rule for which of them stay."""

import math
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from google.protobuf.message import DecodeError

from snapshot import _threads
from snapshot.checkpoint import files, leftovers, state_file, writing
from snapshot.checkpoint.flatten import flatten
from snapshot.checkpoint.merge import merge_checkpoints
from snapshot.checkpoint.restore import Restorer
from snapshot.checkpoint.slices_reader import SavedSlicesReader
from snapshot.checkpoint.writing import Pieces
from snapshot.errors import CheckpointError, CorruptError, NotFoundError, SnapshotError, UsageError
from snapshot.formats.bundle import NotFetched
from snapshot.formats.protos.saver_pb2 import CheckpointState, SaverDef
from snapshot.storage.base import failing_as, redact
from snapshot.storage.locations import Location, open_store
from snapshot.storage.outages import Unreachable

_STEM = "ckpt"
_ATTEMPTS = 50  # Of a restore, each time that a saver beside it has replaced the checkpoint.
_NEVER_HOURS = 10_000.0  # How TensorFlow spells "no such rule".


class Saver:
    """Saves and restores nested state atomically. One process saves to a folder; any number may restore from it.

    Args:
        directory: The folder or URL for the checkpoints.
        max_to_keep: The oldest beyond so many are deleted. 0 or None keeps all.
        keep_checkpoint_every_n_hours: Spares an old one that was saved this long after the last one so spared.
        sharded: Write parts in parallel, and then merge them.
        version: Of TensorFlow's format: 2, or the old 1.
        saver_def: The same settings as TensorFlow's `SaverDef` message, or its bytes.
        storage_options: For fsspec, such as credentials.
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
    ) -> None:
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
        self._max_to_keep, self._hours, self._sharded, self._version = max_to_keep or 0, hours, bool(sharded), version

    @property
    def saver_def(self) -> SaverDef:
        """The settings as a `SaverDef`. It may be set to TensorFlow's own message, or to its bytes."""
        message = SaverDef()
        message.CopyFrom(self._names)
        message.max_to_keep, message.sharded = self._max_to_keep, self._sharded
        message.keep_checkpoint_every_n_hours = self._hours or _NEVER_HOURS
        message.version = SaverDef.V1 if self._version == 1 else SaverDef.V2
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

    def _listed(self, state: CheckpointState | None) -> dict[str, float]:
        """Names, oldest first, with the time of each where the file has it."""
        if state is None:
            return {}
        paths, times = state.all_model_checkpoint_paths, state.all_model_checkpoint_timestamps
        listed = dict(
            zip(
                (state_file.resolve(self._store, path) for path in paths),
                times if len(times) == len(paths) else [-math.inf] * len(paths),
            )
        )
        listed.setdefault(state_file.resolve(self._store, state.model_checkpoint_path), -math.inf)
        return listed

    @property
    def checkpoints(self) -> list[str]:
        """The prefixes that the folder's state file lists, oldest first."""
        return [state_file.location(self._store, name) for name in self._listed(state_file.read(self._store))]

    @property
    def latest(self) -> str | None:
        """The prefix of the last checkpoint saved, or None if there is none."""
        return None if (state := state_file.read(self._store)) is None else self._latest_in(state)

    def _latest_in(self, state: CheckpointState) -> str:
        return state_file.location(self._store, state_file.resolve(self._store, state.model_checkpoint_path))

    def pin(self, prefix: Location) -> None:
        """Keeps the files of the checkpoint at `prefix` for good, across restarts too."""
        store, name = files.locate(self._locate(prefix), self._options)
        with failing_as(f"Cannot pin {store.where(name)}"):
            store.write(_pin_file(name), [])

    def _locate(self, prefix: Location) -> Location:
        """A bare name is one in this folder."""
        is_bare = isinstance(prefix, str) and "/" not in prefix and state_file.exists(self._store, prefix)
        return self._store.url(str(prefix)) if is_bare else prefix

    def save(self, state: Any, step: int | None = None) -> str:
        """Writes a checkpoint, and returns its prefix once it is durable.

        Args:
            state: Nested dicts and lists of arrays, plain values, random generators, and objects with `state_dict`.
            step: Its number. Without one, checkpoints are numbered from 1.
        """
        if step is not None and not (hasattr(step, "__index__") and 0 <= step < 2**63 and step == int(step)):
            raise UsageError(f"step must be a whole number of at least 0, not {step!r}.")
        store = self._store
        with failing_as(f"Cannot save to {store.where()}"):
            before = state_file.read(store)
            listed = self._listed(before)
            present = leftovers.remove(store, {_stem_of(name) for name in listed}, self._delete)
            if step is None:
                numbers = (re.match(rf"{_STEM}-(\d+)($|\.index$|-\d+-of-\d+$)", file) for file in present)
                step = max((int(match[1]) for match in numbers if match), default=0) + 1
            stem = f"{_STEM}-{int(step)}"
            tensors = files.prepare(flatten(state, int(step)), self._version)
            marked = [] if leftovers.files_of(stem, present) else [stem]
            leftovers.mark(store, marked)
            name = self._write(stem, tensors, listed)
            replaced = [old for old in listed if old != name and _stem_of(old) == stem]
            kept, dropped = self._retain(
                {old: t for old, t in listed.items() if old not in (name, *replaced)}, name, before
            )
            leftovers.mark(store, going := [_stem_of(old) for old in dropped])
            # Invariant: the state file lists only whole checkpoints, so it changes before anything is deleted.
            state_file.write(store, kept)
        for old in replaced + dropped:
            with suppress(OSError):
                self._delete(old)
        with suppress(OSError):
            for old in set(going) - {_stem_of(other) for other in kept.all_model_checkpoint_paths}:
                leftovers.remove_parts(store, old, present)
            leftovers.unmark(store, marked + going)
        return store.url(name)

    def _write(self, stem: str, tensors: dict[str, Pieces], listed: dict[str, float]) -> str:
        store, write = self._store, writing.write_v2 if self._version == 2 else writing.write_v1
        if not self._sharded:
            write(store, stem, tensors)
            return stem
        count = _threads.CPU_THREADS
        if self._version == 1:
            count += f"{stem}-?????-of-{count:05d}" in listed  # Replacing shards one by one would mix two saves.
            pattern = f"{stem}-?????-of-{count:05d}"
            folder, names = store, state_file.v1_shards(pattern) or []
        else:
            folder, names = store.at(f"{stem}_temp"), [f"part-{n:05d}-of-{count:05d}" for n in range(count)]
        parts = list(zip(names, _balanced(tensors, count)))
        list(_threads.map_ahead(lambda part: write(folder, *part), parts, count, count))
        if self._version == 1:
            return pattern
        merge_checkpoints([folder.url(name) for name in names], store.url(stem), storage_options=self._options)
        return stem

    def _retain(
        self, listed: dict[str, float], name: str, before: CheckpointState | None
    ) -> tuple[CheckpointState, list[str]]:
        """CheckpointManager's rule. What is listed without a time, or lies elsewhere, is let go and never deleted."""
        now = time.time()
        preserved = min(before.last_preserved_timestamp if before else 0, now) or min(self._started, now) - 1
        entries = [(old, min(t, now)) for old, t in listed.items() if t > -math.inf and "/" not in old] + [(name, now)]
        dropped = []
        while self._max_to_keep and len(entries) > self._max_to_keep:
            old, saved_at = entries.pop(0)
            if self._hours and saved_at - self._hours * 3600 >= preserved:
                preserved = saved_at
            elif not self._store.exists(_pin_file(old)):
                dropped.append(old)
        state = CheckpointState(model_checkpoint_path=name, last_preserved_timestamp=preserved)
        state.all_model_checkpoint_paths.extend(old for old, _ in entries)
        state.all_model_checkpoint_timestamps.extend(t for _, t in entries)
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

    def restore(self, target: Any = None, prefix: Location | None = None, optional: Iterable[Any] = ()) -> Any:
        """Reads a checkpoint, and returns its state.

        Args:
            target: A state like the saved one, whose models, optimizers and iterators are loaded in place. Without
                one, the result is a plain tree.
            prefix: Which checkpoint. Default: the latest.
            optional: Paths in `target`, such as "model/head", that the checkpoint may lack.
        """
        optional = list(optional) if isinstance(optional, Iterator) else optional
        if prefix is not None:
            return self._restore(self._locate(prefix), target, optional)
        state, attempts, unchanged = state_file.read(self._store), _ATTEMPTS, 0
        while state is not None:
            chosen = self._latest_in(state)
            try:
                return self._restore(chosen, target, optional)
            except NotFetched:
                raise
            except (CorruptError, FileNotFoundError) as error:
                is_damaged = self._is_damaged(chosen)
                before, state, attempts = state, state_file.read(self._store), attempts - 1
                # With the same list, the same step may be being saved again. That is worth one more try.
                unchanged = unchanged + 1 if state == before else 0
                if unchanged > 1 and is_damaged:
                    raise self._damage(chosen, error) from error
                if unchanged > 1 or (unchanged and not is_damaged and not isinstance(error, CorruptError)):
                    raise
                if not attempts:
                    raise CheckpointError(
                        f"Checkpoints in {self._store.where()} are removed faster than they can be read. Raise the "
                        "max_to_keep of the Saver that writes them."
                    ) from error
        raise NotFoundError(f"There is no checkpoint in {self._store.where()}. Check `saver.latest` before restoring.")

    def _restore(self, prefix: Location, target: Any, optional: Iterable[Any]) -> Any:
        return Restorer(files.read_checkpoint(prefix, storage_options=self._options), target, optional).run()

    def _damage(self, prefix: str, error: Exception) -> CorruptError:
        good = next((other for other in reversed(self.checkpoints) if not self._is_damaged(other)), None)
        remedy = (
            f"The newest good one is {redact(good)}: pass it as prefix=." if good else "No other listed one is whole."
        )
        if isinstance(error, NotFoundError):
            remedy = f"{self._store.where(state_file.NAME)} names it. {remedy}"
        return CorruptError(f"The latest checkpoint, {redact(prefix)}, is damaged: {error} {remedy}")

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


def _stem_of(name: str) -> str:
    return name.partition("-?????")[0]


def _pin_file(name: str) -> str:
    return re.sub(r"-[?\d]{5}-of-\d{5}$", "", name) + leftovers.PINNED


def _balanced(tensors: dict[str, Pieces], count: int) -> list[dict[str, Pieces]]:
    parts: list[dict[str, Pieces]] = [{} for _ in range(count)]
    loads = [0] * count
    for size, name in sorted(((sum(a.nbytes for _, a in t.parts), name) for name, t in tensors.items()), reverse=True):
        lightest = loads.index(min(loads))
        parts[lightest][name] = tensors[name]
        loads[lightest] += size
    return parts
