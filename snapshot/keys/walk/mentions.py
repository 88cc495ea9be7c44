"""The strings that a pipeline holds, any of which may name a file or a URL."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import IntEnum
from pathlib import PurePath
from typing import Any

MAX_LENGTH = 1024  # A longer string is text.
_READ_ANY_FIELD = ("vars", "__dict__", "getattr", "attrgetter", "asdict", "astuple", "model_dump")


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
        self.read: set[str] = set()  # The attributes, parameters and literals that the code uses.
        self._fields: dict[str, set[str]] = defaultdict(set)

    def hold(self, field: str, value: Any) -> None:
        """Notes that a field of a settings object has this value. `field` is empty for a variable or an entry."""
        if issubclass(type(value), (str, PurePath)) and len(text := str(value)) <= MAX_LENGTH:
            self._fields[text].add(field)

    def is_unread(self, text: str) -> bool:
        """Whether only attributes hold it, such as `args.output_dir`, and the code has no way to read those."""
        fields = self._fields.get(text)
        if not fields or text in self.read or not self.read.isdisjoint(_READ_ANY_FIELD):
            return False
        return all(
            field and field not in self.read and self.roles.get(field, Role.DATA) < Role.VALUE for field in fields
        )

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

    def absorb(self, other: "Mentions") -> None:
        for text, role in other.roles.items():
            self.add(text, role, is_path=text in other.paths)
        self._bulk += other._bulk
        self.read |= other.read
        for text, fields in other._fields.items():
            self._fields[text] |= fields

    def __iter__(self) -> Iterator[tuple[str, Role]]:
        yield from self.roles.copy().items()
        for items in self._bulk:
            yield from ((str(item), Role.DATA) for item in items if isinstance(item, str) and len(item) <= MAX_LENGTH)
