"""Keeps the keys of a pipeline's dicts out of the labels that are stored. They may be data, or secrets."""

import re
from collections.abc import Container, Iterable
from hashlib import blake2b

_KEY = re.compile(r"\['(\w+)'\]")
_MASK = re.compile(r"\[#[0-9a-f]{8}\]")


def _mask(key: str) -> str:
    return f"[#{blake2b(key.encode(), digest_size=4).hexdigest()}]"


def masked(label: str, read: Container[str]) -> str:
    """A key that the code spells out is the name of something that it has `read`, and stays."""
    return _KEY.sub(lambda match: match[0] if match[1] in read else _mask(match[1]), label)


def spelled(text: str, labels: Iterable[str]) -> str:
    """With the keys that these plain `labels` have in place of their masks."""
    if "[#" not in text:
        return text
    keys = {_mask(match[1]): match[0] for label in labels for match in _KEY.finditer(label)}
    return _MASK.sub(lambda match: keys.get(match[0], match[0]), text)
