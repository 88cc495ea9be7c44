"""What a pipeline was seen to depend on outside its own process, as it is stored."""

import json
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from xxhash import xxh3_64_hexdigest

from snapshot.formats.wire import Array

# The kinds of input, which are permanent numbers.
FILE = 0
FOLDER = 1  # A listing that the pipeline made.
TREE = 2  # One that we made, of a folder that it names.
GLOB = 3
ENVIRONMENT = 4
URL = 5
ENTRY = 6  # A path of which it asked only whether it exists, or where it leads.
STATUS = 7  # A file of which it asked only the size, or the time too.
SURROUNDING = 8  # Something that it asked about its process, such as its rank.
MEMO = 9  # Things that must all be in memory still, such as the results that a cache held before the pass.
BLIND_SPOT = 10  # Something that it did which cannot be followed. The path is the note, and the time says when.
UNCHECKED = 11  # Something that it did which can never be checked. The path is the reason. It never holds.
GUESS = 12  # Something absent that one of its strings may name. The path ends in a mask, and not in that string.
FACT = 13  # Something about the process that has a name and a digest, such as the working folder.
IMPORT = 14  # A module of the user's that it imported, or tried to.
CODE = 15  # Code or a value of the user's that it used, and that its key does not reach. The path says where it is.
PACKAGE = 16  # An installed package that it ran.
LIBRARY_VALUES = 17  # The globals and class attributes of one module of a library, as far as running code named them.
RESULT = 18  # What a cached getter or property gave it. It holds too while there is none.
SIDE_EFFECT = 19  # A value of the user's that it changed. The path is its label. It always holds.
_LAST_KIND = SIDE_EFFECT
PATHLESS = frozenset(
    {ENVIRONMENT, SURROUNDING, MEMO, BLIND_SPOT, UNCHECKED, FACT, IMPORT, CODE, PACKAGE, LIBRARY_VALUES, RESULT}
    | {SIDE_EFFECT}
)

# States. An input that has no size keeps one in its place.
WAS_CUT = 1  # A URL that is stored without its login or query.
FROM_UPSTREAM = 1  # A blind spot of a dataset that the pipeline reads.

ABSENT = -1  # as a size
UNTRUSTED = -2  # as a size: it changed while it was being read, so it matches nothing
RECHECK = -1  # as a change time: it was too fresh for its times to prove anything

_TAG = re.compile(r" #[0-9a-f]+$")

InputId: TypeAlias = tuple[int, str, str]  # Its kind, path and home.


class Input(NamedTuple):
    kind: int
    path: str
    home: str  # The working folder, if `path` was given as absolute and is stored relative to it.
    size: int
    mtime: int
    ctime: int  # Mixed with the inode's number.
    detail: bytes  # A digest of the content, or the names in a listing.

    @property
    def identity(self) -> InputId:
        return self[:3]

    @property
    def state(self) -> int:
        return self.size

    @property
    def label(self) -> str:
        """Its path, without the tag that tells it from others of that name."""
        return _TAG.sub("", self.path)

    @property
    def description(self) -> Any:
        return json.loads(zlib.decompress(self.detail))

    def has_size_and_time_of(self, other: "Input") -> bool:
        return self.size == other.size and self.mtime == other.mtime

    def has_stamp_of(self, other: "Input") -> bool:
        return self.has_size_and_time_of(other) and self.ctime == other.ctime

    @classmethod
    def named(cls, kind: int, name: str, detail: bytes = b"", state: int = 0) -> "Input":
        """One that is no file."""
        return cls(kind, name.replace("\0", ""), "", state, 0, 0, detail)

    @classmethod
    def tagged(cls, kind: int, label: str, detail: bytes) -> "Input":
        """One of several with that label, all of which must hold."""
        return cls.named(kind, f"{label} #{xxh3_64_hexdigest(detail)}", detail)

    @classmethod
    def described(cls, kind: int, label: str, description: Any) -> "Input":
        """The same, with a detail of plain values."""
        return cls.tagged(kind, label, zlib.compress(json.dumps(description, sort_keys=True).encode(), 1))

    @classmethod
    def absent(cls, kind: int, path: str, home: str, detail: bytes = b"") -> "Input":
        return cls(kind, path, home, ABSENT, 0, 0, detail)


class InputTable:
    """Inputs by column, so that checking a hundred thousand of them builds no object for those that stand."""

    def __init__(self, paths: list[str], homes: list[str], numbers: Array, details: bytes) -> None:
        self.paths, self.homes = paths, homes
        self.numbers = numbers  # Each row: kind, home, size, mtime, ctime, end of its detail.
        self._details = details

    @classmethod
    def of(cls, inputs: Iterable[Input]) -> "InputTable":
        items = list(inputs)
        homes = {"": 0}
        kinds, paths, places, sizes, mtimes, ctimes, details = zip(*items) if items else [()] * len(Input._fields)
        numbered = [homes.setdefault(home, len(homes)) for home in places]
        numbers = np.array([kinds, numbered, sizes, mtimes, ctimes, [*accumulate(map(len, details))]], np.int64)
        return cls(list(paths), list(homes), numbers.T.copy(), b"".join(details))

    def with_times(self, times: Array) -> "InputTable":
        numbers = self.numbers.copy()
        numbers[:, 3:5] = times
        return InputTable(self.paths, self.homes, numbers, self._details)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Input:
        kind, home, size, mtime, ctime, end = self.numbers[index].tolist()
        start = self.numbers.item(index - 1, 5) if index else 0
        return Input(kind, self.paths[index], self.homes[home], size, mtime, ctime, self._details[start:end])

    def __iter__(self) -> Iterator[Input]:
        return map(self.__getitem__, range(len(self)))

    def of_kind(self, kind: int) -> list[Input]:
        return [self[index] for index in np.flatnonzero(self.numbers[:, 0] == kind).tolist()]

    def to_tensors(self, prefix: str) -> dict[str, Array]:
        paths = "".join(path + "\0" for path in self.paths).encode("utf-8", "surrogatepass")
        return {
            f"{prefix}/paths": np.frombuffer(paths, np.uint8),
            f"{prefix}/homes": np.array(json.dumps(self.homes).encode(), object),
            f"{prefix}/numbers": self.numbers,
            f"{prefix}/details": np.frombuffer(self._details, np.uint8),
        }

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Array], prefix: str) -> "InputTable":
        paths = str(tensors[f"{prefix}/paths"].data, "utf-8", "surrogatepass").split("\0")[:-1]
        homes, numbers = json.loads(tensors[f"{prefix}/homes"].item()), tensors[f"{prefix}/numbers"]
        if numbers.dtype != np.int64 or numbers.shape != (len(paths), 6):
            raise ValueError("the table of inputs is malformed")
        if (numbers[:, :2] < 0).any() or (numbers[:, 0] > _LAST_KIND).any() or (numbers[:, 1] >= len(homes)).any():
            raise ValueError("an input is of an unknown kind")
        return cls(paths, homes, numbers, tensors[f"{prefix}/details"].tobytes())
