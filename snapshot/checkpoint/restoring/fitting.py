"""What one restore has found so far: the reads and loads that it needs, and what does not fit."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from snapshot.checkpoint.restoring.reads import Filling, TensorReads
from snapshot.checkpoint.state import jax_values, torch_values
from snapshot.checkpoint.state.saved import Saved, Tree, shown
from snapshot.checkpoint.tensors import Checkpoint
from snapshot.errors import UsageError
from snapshot.formats.bundles import slices
from snapshot.formats.bundles.slices import Box
from snapshot.formats.values import arrays
from snapshot.formats.wire import Array

Route: TypeAlias = tuple[Any, ...]  # The keys that lead to a value.
Later: TypeAlias = Callable[[], Any]  # Gives a restored value, once the tensors have been read.

_PLAIN = "a plain value"


def name_of(route: Route) -> str:
    return "/".join(map(str, route))


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or arrays.is_tensor(value) or jax_values.is_target(value)


@dataclass
class Load:
    """The change to one object of the target."""

    route: Route
    set: Callable[[Any], Any]
    state: Later
    fillings: list[Filling] = field(default_factory=list)  # Made just before `set`.


@dataclass
class TrialLoad:
    """Only the object can tell whether it takes entries that differ from its own, so it is offered those alone."""

    doubts: list[str]
    attempt: Callable[[], object]
    undo: Callable[[], object]


class Fitting:
    def __init__(self, checkpoint: Checkpoint, tree: Tree, optional: Iterable[Any], is_collective: bool) -> None:
        self.checkpoint, self.tree, self._is_collective = checkpoint, tree, is_collective
        routes = [optional] if isinstance(optional, str) else optional or ()
        self.optional = [route.strip("/") if isinstance(route, str) else name_of(route) for route in routes]
        self.reads = TensorReads(checkpoint)
        self.problems: list[str] = []
        self.trials: list[TrialLoad] = []
        self.loads: list[Load] = []
        self.keys: set[str] = set()  # Of the tensors that are read.
        self.gathered: list[str] = []  # Of those, the DTensors that are read whole, for want of one in the target.
        self._wholes: dict[Saved, Later] = {}

    def is_optional(self, route: Route, below: Route | None = None) -> bool:
        """With `below`, only by a path that names something inside that."""
        name, least = name_of(route), -1 if below is None else len(name_of(below))
        given = (path for path in self.optional if len(path) > least)
        return any(name == path or name.startswith((path + "/", path + ".")) for path in given)

    def whole(self, saved: Saved) -> Later:
        """As it was saved. What TensorFlow reaches by two ways is one value."""
        if saved not in self._wholes:
            if saved.children is not None:
                children = [self.whole(child) for child in saved.children.values()]
                self._wholes[saved] = cache(lambda: saved.make([child() for child in children]))
            elif saved.key is None:
                self._wholes[saved] = saved.make
            else:
                self._wholes[saved] = self._new(saved, saved.make)
                if saved.was_distributed:
                    self.gathered.append(saved.key)
        return self._wholes[saved]

    def _key_for(self, saved: Saved, box: Box) -> str:
        assert saved.key is not None
        self.keys.add(saved.key)
        if saved.own_key is None or saved.own_key not in self.checkpoint:
            return saved.key
        if not self.checkpoint._has_piece(saved.own_key, box):
            self.problems.append(f"{shown(saved.key)}: it differed between its replicas, so it needs the same mesh")
        return saved.own_key

    def _new(self, saved: Saved, make: Callable[[Array], Any], box: Box | None = None) -> Later:
        box = box or slices.whole(self.shape_of(saved))
        return self.reads.new(self._key_for(saved, box), box, make)

    def shape_of(self, saved: Saved) -> Any:
        """Or some words, if it is no array."""
        if saved.key is not None:
            return self.checkpoint.spec(saved.key).shape
        if saved.children is not None:
            return "a container"
        value = saved.make()
        return tuple(value.shape) if hasattr(value, "shape") else _PLAIN

    def misfit(self, target: Any, saved: Saved) -> str | None:
        """Why what was saved cannot take the place of this array."""
        if torch_values.is_lazy(target):
            return None
        shape, is_jax = self.shape_of(saved), jax_values.is_target(target)
        if is_jax and not target.shape and shape == _PLAIN and isinstance(saved.make(), int | float | complex):
            return None  # A counter is a number of Python's until it has been through `jit`.
        if is_jax and saved.key is not None and jax_values.is_key(target) != bool(saved.generator):
            return "one of the target and the checkpoint has a typed key, and the other an array"
        wanted = jax_values.stored_shape(target) if is_jax and saved.key is not None else tuple(target.shape)
        return None if shape == wanted else f"the target has shape {wanted}, the checkpoint {shape}"

    def own_part(self, tensor: Any, route: Route) -> tuple[Box, Any]:
        if torch_values.is_distributed(tensor) and not self._is_collective:
            raise UsageError(
                f"{name_of(route)!r} in the target is a DTensor, of which each rank holds a part. Make the Saver with "
                "collective=True, and call restore() on every rank."
            )
        return torch_values.own_part(tensor)

    def like(self, template: Any, saved: Saved, route: Route) -> Later:
        """A new array of the same kind as `template`, where that one lies. Their shapes are equal."""
        if saved.key is None:
            return self.whole(saved)
        if jax_values.is_target(template):
            return self._new(saved, lambda array: jax_values.made(array, saved.is_weak, saved.generator, template))
        if not arrays.is_tensor(template):
            return self._new(saved, lambda array: _as_array(array, saved))
        if not torch_values.is_distributed(template):
            return self._new(saved, lambda array: _as_tensor(array, saved, template.device))
        template = torch_values.summed(template)
        box, local = self.own_part(template, route)
        return self._new(
            saved,
            lambda array: torch_values.distributed_like(template, torch_values.as_tensor(array).to(local.device)),
            box,
        )

    def replicated(self, mesh: Any, saved: Saved) -> Later:
        """A DTensor of which every rank holds all."""
        from_local = sys.modules["torch.distributed.tensor"].DTensor.from_local
        return self._new(saved, lambda array: from_local(saved.make(array), mesh))

    def into(self, tensor: Any, saved: Saved, route: Route) -> Filling | None:
        """None if the tensor's memory cannot simply be overwritten. Their shapes are equal."""
        box, local = self.own_part(tensor, route)
        is_partial = any(placement.is_partial() for placement in getattr(tensor, "placements", ()))
        if saved.key is None or is_partial or not torch_values.is_dense(local) or 0 in local.stride():
            return None
        return self.reads.into(self._key_for(saved, box), box, local)


def _as_array(array: Array, saved: Saved) -> Any:
    """A saved array comes back in its own byte order."""
    return np.asarray(saved.make(array)) if saved.library == "numpy" else array


def _as_tensor(array: Array, saved: Saved, device: Any) -> Any:
    tensor = saved.make(array) if saved.library == "torch" else torch_values.as_tensor(array)
    if tensor.device == device or device.type == "meta":
        return tensor
    moved = tensor.detach().to(device).requires_grad_(tensor.requires_grad)
    vars(moved).update(vars(tensor))
    return moved
