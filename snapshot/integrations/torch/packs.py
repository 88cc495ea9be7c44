"""`collate_packs`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch

from snapshot.errors import UsageError
from snapshot.readers.summary import brief
from snapshot.views.derived.positions import LABELS, LOSS_MASKS, MASK, POSITIONS, TOKENS, UNLABELLED


def collate_packs(packs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Joins packs into one row for a causal model of transformers, which then keeps their examples apart.

    The row has `position_ids` and no mask. Its `labels` are those of the packs, or else the `input_ids`, and the first
    token of an example has none, since it would be predicted from the example before. Nor has a token that
    `completion_mask` or `assistant_masks` leaves out.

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
    row = {name: torch.cat([_tensor(name, pack[name]) for pack in packs])[None] for name in packs[0]}
    if MASK in row and not row.pop(MASK).all():
        raise UsageError(f"These packs hold padding. Leave {MASK!r} out of fields=, and pack() removes it.")
    if not all(pack[POSITIONS][0] == 0 for pack in packs if len(pack[POSITIONS])):
        raise UsageError(f"A pack does not begin at position 0. Leave {POSITIONS!r} out of fields=.")
    labels = row.get(LABELS, row[TOKENS]).masked_fill(row[POSITIONS] == 0, UNLABELLED)
    for name in row.keys() & LOSS_MASKS:
        labels = labels.masked_fill(row.pop(name) == 0, UNLABELLED)
    return {**row, LABELS: labels, "use_cache": False}  # With a cache, the model would not look at the positions.


def _tensor(name: Any, items: Any) -> Any:
    """Whole numbers get the type that embeddings and losses take."""
    tensor = None
    with suppress(TypeError, ValueError, RuntimeError):
        tensor = items if isinstance(items, torch.Tensor) else torch.tensor(items)
    if tensor is None or tensor.ndim != 1:
        raise UsageError(f"The field {name!r} is no sequence of numbers: {brief(items)}. Leave it out of the packs.")
    return tensor if tensor.is_floating_point() or tensor.dtype is torch.bool else tensor.long()
