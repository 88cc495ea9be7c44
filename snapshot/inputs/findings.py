"""What one pass has found out about its inputs so far. It is plain data, which the parts of a `Recorder` share."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

from snapshot.formats.inputs import Input, InputId

Inputs: TypeAlias = dict[InputId, Input]


@dataclass
class Findings:
    # What was observed.
    seen: Inputs = field(default_factory=dict)  # As first seen, or as taken over with a reused result.
    read: set[InputId] = field(default_factory=set)  # Those that this pass really looked at.
    rewritten: set[InputId] = field(default_factory=set)  # Files that were different when they were opened again.
    opened: Inputs | None = None  # With `preprocess`: each file as this process last opened it, in any pass.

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
