"""The memory for unpacked blocks. All the snapshots of a process share one allowance."""

import weakref
from typing import Any

from snapshot._process import learned

ALLOWANCE_BYTES = 64 << 20


class BlocksInMemory:
    """Counts what one version keeps in `ready`. Past the allowance, the oldest block of any version is removed."""

    def __init__(self, ready: dict[int, Any]) -> None:
        self.ready, self.reserved = ready, 0

    def reserve(self, size: int) -> bool:
        """Whether there is room for so much beside what others have reserved. It lasts as long as this object."""
        if size + sum(other.reserved for other in learned.memory_users.members()) > ALLOWANCE_BYTES:
            return False
        self.reserved = size
        learned.memory_users.add(self)
        return True

    def count(self, block: int, size: int) -> None:
        learned.memory_blocks.append((weakref.ref(self), block, size))
        learned.memory_bytes += size
        while learned.memory_bytes > ALLOWANCE_BYTES and len(learned.memory_blocks) > 1:
            owner, oldest, freed = learned.memory_blocks.popleft()
            learned.memory_bytes -= freed
            if (found := owner()) is not None:
                found.ready.pop(oldest, None)
