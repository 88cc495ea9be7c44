"""The strings that a pipeline holds, any of which may name a file that a reader written in C opens unseen."""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import Any

MAX_LENGTH = 1024


class Role(IntEnum):
    """How deliberately a string was put there, which decides how readily it is taken for a path."""

    NOTHING = 0
    DATA = 1  # One of many, or a key.
    LITERAL = 2
    VALUE = 3
    ARGUMENT = 4


class Mentions:
    def __init__(self) -> None:
        self.roles: dict[str, Role] = {}
        self.paths: set[str] = set()  # Those that were path objects.
        self._bulk: list[Iterable[Any]] = []  # Looked at only when a pass computes.

    def add(self, text: str, role: Role, is_path: bool = False) -> None:
        if role and len(text) <= MAX_LENGTH:
            if role > self.roles.get(text, Role.NOTHING):
                self.roles[text] = role
            if is_path:
                self.paths.add(text)

    def add_all(self, items: Iterable[Any], role: Role) -> None:
        if role == Role.DATA:
            self._bulk.append(items)
        elif role:
            for item in items:
                if isinstance(item, str):
                    self.add(item, role)

    def __iter__(self) -> Iterator[tuple[str, Role]]:
        yield from self.roles.items()
        for items in self._bulk:
            yield from ((str(item), Role.DATA) for item in items if isinstance(item, str) and len(item) <= MAX_LENGTH)
