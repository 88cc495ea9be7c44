"""Fits a checkpoint to a target. Everything is compared, then read and verified, and only then loaded."""

from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

from snapshot.checkpoint import team
from snapshot.checkpoint.restoring.fitting import Fitting, Load, name_of
from snapshot.checkpoint.restoring.planning import TargetWalk, walk
from snapshot.checkpoint.state.saved import OF_RANK, arrays_of_other_ranks, ranks_of, read_tree, shown
from snapshot.checkpoint.tensors import Checkpoint
from snapshot.errors import CheckpointError, SnapshotError, warn
from snapshot.formats.values.classes import Resolver
from snapshot.formats.wire import parsing

_SHOWN = 200
_REFUSALS = (ValueError, RuntimeError, LookupError, TypeError, AssertionError)


class Restorer:
    """Making one reads and verifies. Only `load` changes the target."""

    def __init__(self, checkpoint: Checkpoint, target: Any, optional: Iterable[Any], is_collective: bool) -> None:
        self._prefix, saved_ranks, rank = checkpoint.prefix, ranks_of(checkpoint), team.own_rank()
        has_same_ranks = len(saved_ranks) == team.world_size()
        resolver = Resolver({type(value) for value in walk(target)})
        tree = read_tree(checkpoint, resolver, rank if has_same_ranks else 0)
        self._fitting = fitting = Fitting(checkpoint, tree, optional, is_collective)
        walker = TargetWalk(fitting, target, rank)
        result = walker.fit(target, tree.root, ())
        if fitting.gathered and target is not None and is_collective and team.world_size() > 1:
            fitting.problems.append(
                f"{shown(fitting.gathered[0])}: it was a DTensor, and the target has none there to say how it is "
                "divided. If it belongs to an optimizer, put that into the state itself"
            )
        if fitting.problems:
            raise self._misfit(fitting.problems + [doubt for trial in fitting.trials for doubt in trial.doubts])
        if not has_same_ranks:
            _warn_of_other_ranks(checkpoint, fitting.keys - walker.keys_of_generators, len(saved_ranks))
        fitting.reads.read_and_verify()
        with parsing(checkpoint.prefix):
            self._result, self._states = result(), [load.state() for load in fitting.loads]

    def _misfit(self, problems: list[str], cause: str = "") -> CheckpointError:
        lines = problems[:_SHOWN]
        if len(problems) > _SHOWN:
            lines.append(f"and {len(problems) - _SHOWN} more")
        remedy = "Build the target as the saved state was built."
        if any(": not in the " in problem for problem in problems):
            remedy += (
                " If an entry is meant to be on one side only, list its path in optional=[...]. It is then not "
                "restored."
            )
        return CheckpointError(
            f"{self._prefix} does not fit the target, and nothing was loaded:\n  "
            + "\n  ".join(lines)
            + f"\n{cause}{remedy}"
        )

    def load(self) -> Any:
        with ExitStack() as undoing:
            for trial in self._fitting.trials:
                undoing.callback(trial.undo)
                try:
                    trial.attempt()
                except _REFUSALS as error:
                    raise self._misfit(trial.doubts, f"Its load_state_dict says: {error}\n") from error
            undoing.pop_all()
        for load, state in zip(self._fitting.loads, self._states):
            self._load(load, state)
        return self._result

    def _load(self, load: Load, state: Any) -> None:
        self._fitting.reads.fill(load.fillings)
        try:
            load.set(state)
        except _REFUSALS as error:
            if isinstance(error, SnapshotError):
                raise
            raise CheckpointError(
                f"{name_of(load.route)!r} refused its state from {self._prefix}: {error!r}. What comes before it in "
                "the target has been loaded."
            ) from error


def _warn_of_other_ranks(checkpoint: Checkpoint, used: set[str], count: int) -> None:
    """Plain numbers, such as each rank's loss, are no reason to."""
    if others := arrays_of_other_ranks(checkpoint):
        warn(
            f"{checkpoint.prefix} has {len(others)} tensors that only other ranks than the first had, such as "
            f"{others[0]!r}. They are restored only on {count} ranks."
        )
    differing = {key.split("/", 2)[-1] for key in checkpoint if key.startswith(OF_RANK)}
    if names := sorted(map(shown, differing & used)):
        warn(
            f"The {count} ranks that saved {checkpoint.prefix} had different values in {len(names)} tensors, such as "
            f"{names[0]!r}. On another number of ranks, all get those of the first. That suits running statistics. "
            "If they are parts of one tensor, restore on as many ranks, and save them as a DTensor."
        )
