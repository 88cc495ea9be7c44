"""The options of `iterate`, checked at the call."""

import numbers
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from snapshot._checks import whole_number
from snapshot.errors import UsageError


def _is_pad(pad: Any) -> bool:
    return (
        all(map(_is_pad, pad.values()))
        if isinstance(pad, Mapping)
        else isinstance(pad, numbers.Number | np.bool_ | None)
    )


def _shuffle(value: Any) -> bool | str:
    if not isinstance(value, str):
        return bool(value)
    if value not in ("full", "parts"):
        raise UsageError(f'shuffle must be True, False, "full" or "parts", not {value!r}.')
    return value


@dataclass
class Options:
    shuffle: bool | str = False
    seed: int = 0
    epochs: int | None = 1
    batch_size: int | None = None
    drop_last: bool = False
    pad: Any = None
    transform: Callable[[Any, Any], Any] | None = None
    rank: int = 0
    world_size: int = 1
    equal_ranks: bool = True
    buffer_bytes: int = 256 << 20
    bucket_by: str | int | None = None
    max_tokens: int | None = None
    pad_to: int | None = None
    collate: Callable[[list[Any]], Any] | None = None
    on_error: str = "raise"

    def __post_init__(self) -> None:
        self.shuffle, self.drop_last = _shuffle(self.shuffle), bool(self.drop_last)
        for name, least in (("seed", None), ("rank", 0), ("world_size", 1), ("buffer_bytes", 1)):
            setattr(self, name, whole_number(name, getattr(self, name), least))
        for name, least in (("epochs", 0), ("batch_size", 1), ("max_tokens", 1), ("pad_to", 1)):
            if getattr(self, name) is not None:
                setattr(self, name, whole_number(name, getattr(self, name), least))
        if self.rank >= self.world_size:
            raise UsageError(f"rank must be below world_size, which is {self.world_size}, not {self.rank}.")
        if self.transform is not None and not callable(self.transform):
            raise UsageError(f"transform must be a function of (element, rng), not {type(self.transform).__name__}.")
        if self.on_error not in ("raise", "skip"):
            raise UsageError(f'on_error must be "raise" or "skip", not {self.on_error!r}.')
        self._check_batching()

    def _check_batching(self) -> None:
        for name in ("drop_last", "pad", "pad_to", "bucket_by", "collate"):
            if self.step_size is None and getattr(self, name) is not None and getattr(self, name) is not False:
                raise UsageError(f"{name} applies to batches. Pass batch_size too.")
        if self.batch_size is not None and self.max_tokens is not None:
            raise UsageError("max_tokens takes the place of batch_size. Pass only one of them.")
        if not isinstance(self.bucket_by, str | int | None) or isinstance(self.bucket_by, bool):
            raise UsageError(f'bucket_by must be the name of a field, such as "input_ids", not {self.bucket_by!r}.')
        if self.is_by_parts and self.is_planned:
            raise UsageError(
                'shuffle="parts" needs batches of one size, which bucket_by and max_tokens do not give. Pack each part '
                'and pass batch_size, or use shuffle="full".'
            )
        if not _is_pad(self.pad):
            raise UsageError(f"pad must be a number, or a dict with a number for each key, not {self.pad!r}.")
        if self.pad_to is not None and self.pad is None:
            raise UsageError("pad_to needs the value to pad with. Pass pad too.")
        if self.collate is not None and not callable(self.collate):
            raise UsageError(f"collate must be a function of a list of elements, not {type(self.collate).__name__}.")
        if self.collate is not None and self.pad is not None:
            raise UsageError(
                "collate or collate_fn makes the batches, so pad would have no effect. Pass only one of them."
            )

    @property
    def is_by_parts(self) -> bool:
        return self.shuffle == "parts"

    @property
    def is_planned(self) -> bool:
        """Whether the elements' lengths decide the batches."""
        return self.bucket_by is not None or self.max_tokens is not None

    @property
    def step_size(self) -> int | None:
        """The most elements in a batch, or None without batches."""
        return sys.maxsize if self.is_planned and (self.batch_size or self.max_tokens) else self.batch_size

    @property
    def plan_words(self) -> str:
        """The options on which a position that counts batches depends."""
        if not self.is_planned:
            return ""
        names = ["bucket_by", "batch_size", "max_tokens", "drop_last"]
        if self.max_tokens is not None:
            names.append("pad_to")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)

    @property
    def needs_elements(self) -> bool:
        """Whether the order depends on their sizes, so that even a lazy dataset must be finished first."""
        return self.shuffle is True or self.is_planned

    @property
    def needs_count(self) -> bool:
        """Whether the order depends on how many elements there are, so that the snapshot must be finished first."""
        return bool(self.shuffle) or self.world_size > 1 or self.is_planned
