"""`collate_packs`."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from snapshot.errors import UsageError
from snapshot.readers.summary import brief
from snapshot.views.positions import MASK, POSITIONS, TOKENS

_IGNORED = -100  # As a label.


def collate_packs(packs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Joins packs into one row for a causal model of transformers, which then keeps their examples apart.

    The row has `position_ids` and no mask. Its `labels` are those of the packs, or else the `input_ids`, and the first
    token of an example has none, since it would be predicted from the example before.

    Args:
        packs: Elements of `dataset.pack()` that have `input_ids`.
    """
    if not packs or not all(isinstance(pack, Mapping) and {TOKENS, POSITIONS} <= pack.keys() for pack in packs):
        raise UsageError(
            f"collate_packs takes a list of packs with {TOKENS!r} and {POSITIONS!r}, not {brief(packs)}. Call the "
            f"tokens {TOKENS!r}, and use pack()."
        )
    if any(pack.keys() != packs[0].keys() for pack in packs):
        fields = sorted({tuple(pack) for pack in packs})
        raise UsageError(f"The packs of one batch must have the same fields, and these have {fields}. Pass fields=.")
    row = {name: torch.cat([_tensor(pack[name]) for pack in packs])[None] for name in packs[0]}
    if MASK in row and not row.pop(MASK).all():
        raise UsageError(f"These packs hold padding. Leave {MASK!r} out of fields=, and pack() removes it.")
    labels = row.get("labels", row[TOKENS]).masked_fill(row[POSITIONS] == 0, _IGNORED)
    return {**row, "labels": labels, "use_cache": False}  # With a cache, the model would not look at the positions.


def _tensor(items: Any) -> Any:
    """Whole numbers get the type that embeddings and losses take."""
    tensor = items if isinstance(items, torch.Tensor) else torch.tensor(items)
    return tensor if tensor.is_floating_point() or tensor.dtype is torch.bool else tensor.long()
