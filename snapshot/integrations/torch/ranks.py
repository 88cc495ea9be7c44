"""Which share of the data is this process's. Ranks that hold parts of one model must get the same batches."""

import gc
import math
import sys
from typing import Any, NamedTuple

import torch

from snapshot.errors import UsageError
from snapshot.integrations.torch import accelerate

# What trainers and torch's tutorials call the dimensions of a device mesh along which a batch is shared.
_SHARING = frozenset({"tp", "cp", "pp", "tensor_parallel", "context_parallel", "pipeline_parallel"})


class Share(NamedTuple):
    rank: int
    world_size: int


WHOLE = Share(rank=0, world_size=1)


class Ranks:
    """The user's word comes first, then a trainer's, then that of `torch.distributed`."""

    def __init__(self, rank: int | None, world_size: int | None) -> None:
        self._rank, self.given_size = rank, world_size
        self.from_trainer: Share | None = None

    def found_share(self) -> Share:
        """Without the user's word."""
        return self.from_trainer or _of_accelerate() or _of_processes()

    def share(self) -> Share:
        found = self.found_share()
        world_size = found.world_size if self.given_size is None else self.given_size
        if self._rank is not None:
            return Share(self._rank, world_size)
        return WHOLE if world_size == 1 else Share(found.rank, world_size)

    def checked_share(self) -> Share:
        """Refuses to take every process for a rank where a device mesh says that some share a batch."""
        is_guessed = self.given_size is None and self.from_trainer is None and _of_accelerate() is None
        if is_guessed and _of_processes() != WHOLE and _sharing_meshes():
            gc.collect()  # That of an earlier run may be garbage.
            if meshes := _sharing_meshes():
                raise UsageError(
                    f"The device mesh {meshes[0].mesh_dim_names} has ranks that must get the same batch, and no "
                    "trainer has told this loader which. Pass rank= and world_size= of the data-parallel dimension, "
                    'such as mesh["dp"].get_local_rank() and mesh["dp"].size(), or world_size=1 if there is none.'
                )
        return self.share()


def _of_processes() -> Share:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return Share(torch.distributed.get_rank(), torch.distributed.get_world_size())
    return WHOLE


def _of_accelerate() -> Share | None:
    """In its meshes, the ranks that share a batch are neighbours."""
    if (mesh := accelerate.device_mesh()) is None:
        return None
    processes, together = _of_processes(), _sharing_size(mesh)
    return Share(processes.rank // together, max(processes.world_size // together, 1))


def _sharing_size(mesh: Any) -> int:
    return math.prod(size for name, size in zip(mesh.mesh_dim_names or (), mesh.shape) if name in _SHARING)


def _sharing_meshes() -> list[Any]:
    """Torch keeps no list of meshes, but every object refers to its class."""
    cls = getattr(sys.modules.get("torch.distributed.device_mesh"), "DeviceMesh", None)
    if cls is None:
        return []
    return [found for found in gc.get_referrers(cls) if type(found) is cls and _sharing_size(found) > 1]
