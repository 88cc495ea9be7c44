"""The names of everything below a snapshot root. What matches none of them is not ours.

    NAME/KEY/VERSION/    manifest.index, manifest.data-00000-of-00001, shards, used, replayed, stamps, digests, pinned
    NAME/_work/KEY/      VERSION.lease, VERSION.N.work, VERSION.N.state, VERSION.STREAM.START.STOP.claim,
                         VERSION.directory

A build has the id of the version that it is writing.
"""

import os
import re
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import unquote

from xxhash import xxh32_hexdigest

from snapshot.errors import UsageError
from snapshot.formats.spans import KEY, SHARD_NAME, VERSION_ID
from snapshot.storage.base import TEMPORARY

WORK = "_work"
MANIFEST = "manifest"
INDEX = "manifest.index"
DATA = "manifest.data-00000-of-00001"
USED = "used"
REPLAYED = "replayed"
STAMPS = "stamps"
DIGESTS = "digests"
PINNED = "pinned"
PROBE = "probe"
WHOLE = "all"  # In place of a sequence number: the record that replaces a build's partial ones.

is_key = re.compile(KEY).fullmatch
is_version = re.compile(VERSION_ID).fullmatch
is_version_file = re.compile(
    rf"(?:{SHARD_NAME}|{re.escape(INDEX)}|{re.escape(DATA)}|{USED}|{REPLAYED}|{STAMPS}|{DIGESTS}|{PINNED}|{PROBE})"
    rf"(?:{TEMPORARY})?"
).fullmatch
work_file = re.compile(
    rf"(?P<build>{VERSION_ID})\.(?:(?P<fields>[0-9a-f.]+|all)\.)?(?P<kind>lease|work|state|claim|directory)(?P<temporary>{TEMPORARY})?"
).fullmatch

_TIME = "%Y%m%dT%H%M%S%f"
_MAX_NAME_BYTES, _STAGE_BYTES = 200, 24


class BuildPaths(NamedTuple):
    """Where one build writes, below the folder of its dataset's name."""

    id: str
    key: str
    work_key: str

    @property
    def home(self) -> str:
        return f"{self.key}/{self.id}"

    @property
    def work_folder(self) -> str:
        return work_folder(self.work_key)

    @property
    def lease(self) -> str:
        return f"{self.work_folder}/{self.id}.lease"

    def record(self, number: int | str) -> str:
        return f"{self.work_folder}/{self.id}.{number}.work"

    def state_record(self, position: int) -> str:
        return f"{work_folder(self.key)}/{self.id}.{position}.state"


def work_folder(key: str) -> str:
    return f"{WORK}/{key}"


def new_version(after: str = "") -> str:
    """An id that sorts by time, and in any case after `after`, whatever this machine's clock says."""
    stamp = datetime.now(UTC).strftime(_TIME)
    if after and stamp <= after[:21]:
        stamp = f"{after[:9]}{int(after[9:21]) + 1:012d}"
    return f"{stamp}-{os.urandom(4).hex()}"


def created(version: str) -> float:
    digits = version[:8], version[9:11], version[11:13], version[13:21]
    try:
        day = datetime(int(digits[0][:4]), int(digits[0][4:6]), int(digits[0][6:]), tzinfo=UTC).timestamp()
    except ValueError:
        return 0.0
    return day + 3600 * int(digits[1]) + 60 * int(digits[2]) + int(digits[3]) / 1e6


def folder_of(name: str) -> str:
    """A dataset's name as one harmless path component."""
    if not isinstance(name, str) or not name:
        raise UsageError(f"name must be a non-empty string, not {name!r}.")
    folder = re.sub(r"^\.|[^\w.-]", lambda m: "".join(f"%{b:02X}" for b in m[0].encode("utf-8", "replace")), name)
    if len(folder.encode()) > _MAX_NAME_BYTES:
        raise UsageError(f"name is longer than the limit of {_MAX_NAME_BYTES} bytes. Choose a shorter one.")
    return folder


def name_of(folder: str) -> str:
    return unquote(folder)


def stage_name(name: str, kind: str, description: str) -> str:
    """Of what a view of the dataset `name` keeps. Each view has its own, so that `gc` can tell its old versions."""
    while len(folder_of(name).encode()) > _MAX_NAME_BYTES - _STAGE_BYTES:
        name = name[:-1]
    return f"{name}.{kind}-view-{xxh32_hexdigest(ascii(description).encode())}"


is_stage = re.compile(r".*\.[a-z]+-view-[0-9a-f]{8}", re.DOTALL).fullmatch


def is_own(parts: list[str]) -> bool:
    """Whether a path below a root, in its parts, is a snapshot's. The root may hold the user's data as well."""
    return len(parts) > 1 and (parts[1] == WORK or is_key(parts[1]) is not None)
