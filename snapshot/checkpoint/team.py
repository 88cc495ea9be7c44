"""The processes that save or restore one checkpoint together. What fails in one of them raises in all."""

import atexit
import ctypes
import json
import sys
import threading
import weakref
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

from snapshot import _threads, errors
from snapshot._process import held
from snapshot.errors import CheckpointError, SnapshotError

T = TypeVar("T")

PATIENCE_SECONDS = 300  # For a rank that says nothing. The end of its process is noticed at once.
_BEAT_SECONDS = 2.0  # So often a rank says that it is still at work.


def _distributed() -> Any:
    """`torch.distributed`, if the program has started it."""
    module = sys.modules.get("torch.distributed")
    return module if module is not None and module.is_available() and module.is_initialized() else None


def own_rank() -> int:
    distributed = _distributed()
    return 0 if distributed is None else int(distributed.get_rank())


def world_size() -> int:
    distributed = _distributed()
    return 1 if distributed is None else int(distributed.get_world_size())


class Team:
    """As it stands, a team of one."""

    rank, size = 0, 1

    def collect(self, work: Callable[[], Any]) -> list[Any]:
        """Runs `work`, which returns JSON values, on every rank. Returns the result of each."""
        return [work()]

    def together(self, work: Callable[[], T]) -> T:
        """The same, where each rank keeps its result to itself."""
        results: list[T] = []
        self.collect(lambda: results.append(work()))
        return results[0]

    def from_first(self, work: Callable[[], Any]) -> Any:
        """Runs `work` on rank 0 alone, and gives its result to all."""
        return self.collect(work if self.rank == 0 else lambda: None)[0]


def of_all_ranks() -> Team:
    distributed = _distributed()
    if world_size() == 1:
        return Team()
    if held.team is None or not held.team.is_current():
        _disband()
        held.team = _Ranks(distributed)
    return held.team  # type: ignore[no-any-return]


@atexit.register
def _disband() -> None:
    """A thread of gloo that lets go of a tensor while the interpreter exits aborts the process. So they end first."""
    team, held.team = held.team, None
    if team is not None:
        team.close()


def _lost(error: Exception) -> CheckpointError:
    _disband()
    return CheckpointError(
        f"Another rank has ended, or has said nothing for {PATIENCE_SECONDS} seconds. With collective=True every rank "
        f"must call save() and restore(). The checkpoints that are listed are whole. ({str(error)[:200]})"
    )


class _Ranks(Team):
    """They talk through a group of their own, so that a save in the background never meets the training's messages."""

    def __init__(self, distributed: Any) -> None:
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()
        self._world = weakref.ref(distributed.group.WORLD)  # Its threads must end when the program destroys it.
        self._talk_ended = True
        patience = timedelta(seconds=PATIENCE_SECONDS)
        try:
            if distributed.get_backend() == "gloo":  # A new group would wait in vain for a rank that has ended.
                distributed.monitored_barrier(timeout=patience)
            self._group = distributed.new_group(backend="gloo", timeout=patience)
        except RuntimeError as error:
            raise _lost(error) from error

    def is_current(self) -> bool:
        """False once the program has destroyed the groups among which this one was made."""
        distributed = _distributed()
        return distributed is not None and distributed.group.WORLD is self._world()

    def close(self) -> None:
        """The end of the group's last reference joins its threads."""
        if not self._talk_ended:  # After a Ctrl-C. One of them waits for the other ranks, and the exit must not.
            self.disown()
            return
        if self.is_current():
            _distributed().destroy_process_group(self._group)
        del self._group

    def disown(self) -> None:
        """The group is then never freed. A forked child has none of its threads, and would crash in joining them."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def _gathered(self, own: Any) -> list[Any]:
        """The group's own method goes on working after `destroy_process_group`, as a save in flight must."""
        tensors = [own.new_empty(own.shape) for _ in range(self.size)]
        self._group.allgather([tensors], [own]).wait()
        return tensors

    def _exchange(self, message: dict[str, Any]) -> list[dict[str, Any]]:
        torch, text = sys.modules["torch"], json.dumps(message).encode()
        longest = max(map(int, self._gathered(torch.tensor([len(text)], device="cpu"))))
        texts = self._gathered(torch.frombuffer(bytearray(text.ljust(longest)), dtype=torch.uint8))
        return [json.loads(each.numpy().tobytes()) for each in texts]

    def _talk(self, outcome: dict[str, Any], is_done: threading.Event) -> list[dict[str, Any]]:
        """Until every rank has its outcome. However long the work takes, none is silent meanwhile."""
        while True:
            messages = self._exchange(outcome if is_done.wait(_BEAT_SECONDS) else {})
            if all(messages):
                return messages

    def collect(self, work: Callable[[], Any]) -> list[Any]:
        outcome: dict[str, Any] = {}
        is_done = threading.Event()
        self._talk_ended = False
        talk = _threads.in_thread("team", lambda: self._talk(outcome, is_done))
        try:
            outcome["result"] = work()
        except BaseException as error:
            outcome.update(kind=type(error).__name__, error=str(error))
            raise
        finally:
            is_done.set()
            silence = talk.exception()
            self._talk_ended = True
        if isinstance(silence, Exception):
            raise _lost(silence) from silence
        for rank, message in enumerate(talk.result()):
            if "error" in message:
                raise _failure_of(rank, message["kind"], message["error"])
        return [message["result"] for message in talk.result()]


def _failure_of(rank: int, kind: str, text: str) -> SnapshotError:
    is_ours = kind in errors.__all__ and kind.endswith("Error")
    cls = getattr(errors, kind) if is_ours else CheckpointError
    return cls(f"Rank {rank} failed with {kind}: {text}")
