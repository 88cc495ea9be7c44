"""What a pipeline may ask about the process that it runs in. Each answer that it gets is an input."""

import sys
from collections.abc import Callable
from typing import Any

_GROUPS, _WORKERS = "torch.distributed.distributed_c10d", "torch.utils.data._utils.worker"


def _of_group(function: str) -> Any:
    groups = sys.modules.get(_GROUPS)
    return getattr(groups, function)() if groups is not None and groups.is_initialized() else None


def _worker() -> Any:
    info = getattr(sys.modules.get(_WORKERS), "_worker_info", None)
    return info and (info.id, info.num_workers)


# By the stored name: the module and function that ask, and the answer, which imports nothing.
QUESTIONS: dict[str, tuple[str, str, Callable[[], Any]]] = {
    "whether torch.distributed is set up": (_GROUPS, "is_initialized", lambda: bool(_of_group("is_initialized"))),
    "the rank in torch.distributed": (_GROUPS, "get_rank", lambda: _of_group("get_rank")),
    "the world size of torch.distributed": (_GROUPS, "get_world_size", lambda: _of_group("get_world_size")),
    "the DataLoader worker": (_WORKERS, "get_worker_info", _worker),
}


def answer(name: str) -> bytes:
    """Empty in a process on its own."""
    found = QUESTIONS[name][2]() if name in QUESTIONS else "unknown"
    return b"" if found is None or found is False else str(found).encode()
