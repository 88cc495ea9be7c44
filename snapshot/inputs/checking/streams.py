"""Tells what is used up by reading it, such as a pipe. It cannot be looked at again, so it cannot be checked."""

import os
import re
import stat

from snapshot._signals import tolerating
from snapshot.formats.inputs import UNCHECKED, UNTRUSTED, Input
from snapshot.keys.key import STDIN

READS = "the pipeline reads"

_DESCRIPTOR = re.compile(r"/(?:dev|proc/(?:self|\d+))/fd/(\d+)")
_CONSTANT_DEVICES = (os.devnull, "/dev/zero")


def unchecked(reason: str) -> Input:
    return Input.named(UNCHECKED, reason, state=UNTRUSTED)


def as_input(name: str) -> Input:
    what = "standard input" if name == STDIN else f"{name}, a pipe or a device"
    return unchecked(f"{READS} {what}, which cannot be checked")


def by_descriptor(path: str) -> str | None:
    """The usual name of what the parent process has handed over, if `path` stands for that."""
    if path == STDIN:
        return STDIN
    if (match := _DESCRIPTOR.fullmatch(path)) is None:
        return None
    if match[1] == "0":
        return STDIN
    with tolerating(OSError):
        if not os.get_inheritable(int(match[1])):  # The program has opened it itself.
            return None
        return f"/dev/fd/{match[1]}"
    return None


def is_stream(path: str, mode: int, is_users: bool) -> bool:
    """Libraries open devices to reach a GPU or to seed themselves, so those count only if the user's code does."""
    if stat.S_ISCHR(mode):
        return is_users and path not in _CONSTANT_DEVICES
    return stat.S_ISFIFO(mode) or stat.S_ISBLK(mode)
