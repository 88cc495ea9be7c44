"""What one pass has found out about its inputs so far. It is plain data, which the parts of a `Recorder` share."""

import os
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

from snapshot._process import learned
from snapshot.formats.inputs import Input, InputId

Inputs: TypeAlias = dict[InputId, Input]


@dataclass
class FileGroup:
    """Files of one ending that items of `preprocess` opened without naming them; or the folders that they listed."""

    members: Inputs = field(default_factory=dict)
    most: float = 0  # For one item.
    are_carried: bool = False  # Memory may be handing them from item to item.


@dataclass(eq=False)
class History:
    """What one source, or one `preprocess`, has done in this process. It outlives the pass."""

    read: Inputs = field(default_factory=dict)  # By passes that have ended, for all their items.
    opened: Inputs = field(default_factory=dict)  # Each file as it was last opened.
    file_groups: dict[str, FileGroup] = field(default_factory=dict)
    folders: dict[str, Inputs] = field(default_factory=dict)  # What the first item to name a folder opened there.


def history_of(root: str, role: str, key: str) -> History:
    found: History = learned.pipelines.setdefault((root, os.getcwd(), role, key), History())
    return found


@dataclass
class Findings:
    history: History | None = None  # Of `preprocess`, where there is one.

    # What was observed.
    seen: Inputs = field(default_factory=dict)  # As first seen, or as taken over with a reused result.
    read: set[InputId] = field(default_factory=set)  # Those that this pass really looked at.
    imported: set[InputId] = field(default_factory=set)  # Those of them that only an import looked at.
    rewritten: set[InputId] = field(default_factory=set)  # Files that were different when they were opened again.

    # What is watched because a string names it.
    named: Inputs = field(default_factory=dict)
    declared: set[InputId] = field(default_factory=set)  # Those that `inputs=` names.
    nearby: set[InputId] = field(default_factory=set)  # Those that only lie in a named folder.

    # Whose they are.
    shared: Inputs = field(default_factory=dict)  # Every result of `preprocess` depends on these.
    unassigned: Inputs = field(default_factory=dict)  # Named ones, which are shared unless they prove an item's own.
    owned: set[InputId] = field(default_factory=set)  # What single items name, or have read as their own.

    news: deque[Input] | None = None  # Set it to get the inputs that no observer sees on this thread.

    def announce(self, inputs: Iterable[Input]) -> None:
        if self.news is not None:
            self.news.extend(inputs)

    def everything(self) -> Inputs:
        return self.named | self.shared | self.seen
