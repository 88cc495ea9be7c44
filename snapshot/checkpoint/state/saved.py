"""What a checkpoint holds, as a tree whose tensors are not read yet."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from snapshot.checkpoint.state import jax_values
from snapshot.checkpoint.state.flatten import DATA_KEY, GRAPH_KEY, MAX_DEPTH, OUTLINE_KEY, OUTLINE_VERSION, VALUE
from snapshot.checkpoint.state.torch_values import as_tensor
from snapshot.checkpoint.tensors import Checkpoint
from snapshot.errors import warn
from snapshot.formats.bundles import slices
from snapshot.formats.protos.saver_pb2 import TrackableObjectGraph
from snapshot.formats.values import arrays, records
from snapshot.formats.values.classes import Resolver
from snapshot.formats.values.decoder import decode
from snapshot.formats.wire import Array, check_version, parsing

SLOTS = ".OPTIMIZER_SLOT"
RANKS_KEY = "_SNAPSHOT_RANKS"  # The first of the ranks that saved, and their number. Without it, rank 0 alone.
OF_RANK = "_SNAPSHOT_RANK/"


def key_of_rank(rank: int, key: str) -> str:
    """Under which a rank's tensor is stored where it differs from that of the first rank that has one."""
    return f"{OF_RANK}{rank}/{key}"


def ranks_of(checkpoint: Checkpoint) -> range:
    with parsing(f"{checkpoint.prefix}: {RANKS_KEY}"):
        first, count = checkpoint[RANKS_KEY].tolist() if RANKS_KEY in checkpoint else (0, 1)
        return range(first, first + count)


def data_of(checkpoint: Checkpoint) -> list[dict[str, Any]]:
    """The snapshots that its iterators were reading."""
    fields = "entry", "name", "key", "version", "elements", "path"
    with parsing(f"{checkpoint.prefix}: {DATA_KEY}"):
        listed = json.loads(checkpoint[DATA_KEY].item()) if DATA_KEY in checkpoint else []
        return [{name: facts[name] for name in fields} for facts in listed]


def shown(key: str) -> str:
    """The path in the state that a key stands for."""
    return key.partition("/.ATTRIBUTES")[0].replace("..", ".")


def arrays_of_other_ranks(checkpoint: Checkpoint) -> list[str]:
    """The paths of those that rank 0 did not have, as under pipeline parallelism."""
    if len(ranks_of(checkpoint)) == 1:
        return []
    with parsing(f"{checkpoint.prefix}: the object graph"):
        nodes = TrackableObjectGraph.FromString(checkpoint[GRAPH_KEY].item()).nodes
    known = {attribute.checkpoint_key for node in nodes for attribute in node.attributes}
    others = (key for key in checkpoint if key.endswith(VALUE) and key not in known and not key.startswith(OF_RANK))
    return [shown(key) for key in others if checkpoint.spec(key).shape]


@dataclass(eq=False)
class Saved:
    """A tensor if it has a `key`, a container if it has `children`, and else a plain value."""

    make: Callable[..., Any]  # From the tensor's array, from the children's values, or from nothing.
    key: str | None = None
    children: dict[Any, "Saved"] | None = None
    own_key: str | None = None  # Of this rank's slice, where its replicas differed.
    library: str = "numpy"  # Whose array `make` gives: also "torch" or "jax".
    was_distributed: bool = False
    attributes: Callable[[], dict[str, Any]] = dict
    is_weak: bool = False  # As a type of JAX.
    generator: str = ""  # For one of JAX's keys.

    def has_tensors(self) -> bool:
        return self.key is not None or any(child.has_tensors() for child in (self.children or {}).values())


@dataclass
class Tree:
    root: Saved
    is_exact: bool = False  # We wrote it, so it has the types that were saved.
    by_name: dict[str, Saved] = field(default_factory=dict)  # By `full_name`, or by key where there is no graph.


def _plain(key: str) -> Saved:
    return Saved(lambda array: array, key)


def _dict(children: dict[Any, Saved]) -> Saved:
    return Saved(lambda values: dict(zip(children, values)), children=children)


def read_tree(checkpoint: Checkpoint, resolver: Resolver, rank: int = 0) -> Tree:
    """As this rank saved it."""
    if GRAPH_KEY not in checkpoint:
        leaves = {key: _plain(key) for key in checkpoint if _is_readable(checkpoint, key)}
        return Tree(_dict(leaves), by_name=leaves)
    with parsing(f"{checkpoint.prefix}: the object graph"):
        if OUTLINE_KEY not in checkpoint:
            return _GraphReader(checkpoint).tree()
        return _OutlineReader(checkpoint, resolver, rank).tree()


def _is_readable(checkpoint: Checkpoint, key: str) -> bool:
    if isinstance(kind := checkpoint.spec(key).dtype, str):
        warn(f"{key!r} is a {kind} tensor, which only TensorFlow can read; it is left out.")
    return not isinstance(kind, str)


class _OutlineReader:
    def __init__(self, checkpoint: Checkpoint, resolver: Resolver, rank: int) -> None:
        self._checkpoint, self._resolver, self._rank = checkpoint, resolver, rank

    def tree(self) -> Tree:
        version, outline = decode(self._checkpoint[self._key(OUTLINE_KEY)].item(), self._resolver)
        check_version(self._checkpoint.prefix, version, version, OUTLINE_VERSION)
        return Tree(self._node(outline), is_exact=True)

    def _key(self, key: str) -> str:
        own = key_of_rank(self._rank, key)
        if own in self._checkpoint and self._checkpoint._has_piece(own, slices.whole(self._checkpoint.spec(own).shape)):
            return own
        if key not in self._checkpoint:
            raise ValueError(f"it names {key!r}, which is not there")
        return key

    def _node(self, outline: Sequence[Any]) -> Saved:
        kind, *fields = outline
        resolver = self._resolver
        if kind == "value":
            return Saved(lambda: decode(fields[0], resolver))
        if kind == "list":
            return Saved(list, children=dict(enumerate(map(self._node, fields[0]))))
        if kind == "record":
            record = records.Record(*decode(fields[0], resolver))
            children = dict(zip(record.keys, map(self._node, fields[1]), strict=True))
            return Saved(lambda values: records.builder(record, resolver)(values), children=children)
        if kind == "attributes":
            subclass, attributes, inner = fields[0], partial(decode, fields[1], resolver), self._node(fields[2])
            return replace(
                inner,
                make=lambda array: self._with_attributes(inner.make(array), subclass, attributes()),
                attributes=attributes,
            )
        key, *details = fields
        saved = Saved(np.asarray, self._key(key), own_key=key_of_rank(self._rank, key))
        if kind in ("tensor", "distributed"):
            saved.make, saved.library = partial(_tensor, *details), "torch"
            saved.was_distributed = kind == "distributed"
        elif kind == "jax":
            saved.library, (saved.is_weak, saved.generator) = "jax", details
            saved.make = partial(jax_values.made, is_weak=saved.is_weak, generator=saved.generator)
        elif kind in ("array", "scalar"):
            dtype = arrays.parse_dtype(details[0])
            saved.make = lambda array: np.asarray(array, dtype)[() if kind == "scalar" else ...]
        else:
            raise ValueError(f"unknown entry {kind!r}")
        return saved

    def _with_attributes(self, tensor: Any, subclass: str, attributes: dict[str, Any]) -> Any:
        import torch

        if subclass:
            cls = self._resolver.find(
                subclass, "tensor", lambda found: issubclass(found, torch.Tensor), "a plain tensor with its attributes"
            )
            if cls is not None:
                tensor = torch.Tensor._make_subclass(cls, tensor.detach(), tensor.requires_grad)
        vars(tensor).update(attributes)
        return tensor


def _tensor(device: str, requires_grad: bool, is_parameter: bool, array: Array) -> Any:
    import torch

    made = as_tensor(array, device)
    return torch.nn.Parameter(made, requires_grad) if is_parameter else made.requires_grad_(requires_grad)


class _GraphReader:
    """A graph that TensorFlow wrote. An object reachable twice is one value; an edge that closes a cycle is cut."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._nodes = TrackableObjectGraph.FromString(checkpoint[GRAPH_KEY].item()).nodes
        self._done: dict[int, Saved | None] = {}
        self._by_name: dict[str, list[Saved]] = {}
        self._paths, queue = {0: ""}, [0]
        for number in queue:
            for child in self._nodes[number].children:
                if child.node_id not in self._paths:
                    self._paths[child.node_id] = f"{self._paths[number]}/{child.local_name}".removeprefix("/")
                    queue.append(child.node_id)

    def tree(self) -> Tree:
        root = self._node(0, 0)
        assert root is not None
        return Tree(root, by_name={name: found[0] for name, found in self._by_name.items() if len(found) == 1})

    def _node(self, number: int, depth: int) -> Saved | None:
        if number not in self._done:
            if depth > 2 * MAX_DEPTH:
                raise ValueError(f"it is nested deeper than {2 * MAX_DEPTH} levels")
            self._done[number] = None
            self._done[number] = self._read(self._nodes[number], depth + 1)
        return self._done[number]

    def _read(self, proto: Any, depth: int) -> Saved:
        found = {child.local_name: self._node(child.node_id, depth) for child in proto.children}
        children = {name: child for name, child in found.items() if child is not None}
        for attribute in proto.attributes:
            stem = attribute.checkpoint_key
            keys = [stem] if stem in self._checkpoint else [key for key in self._checkpoint if key.startswith(stem)]
            if not keys and not attribute.optional_restore:
                raise ValueError(f"it names {stem!r}, which is not there")
            for key in keys:
                if _is_readable(self._checkpoint, key):
                    children[attribute.name + key[len(stem) :]] = _plain(key)
            if attribute.name in children:
                self._by_name.setdefault(attribute.full_name, []).append(children[attribute.name])
        slots: dict[str, dict[Any, Saved]] = {}
        for slot in proto.slot_variables:
            if (value := self._node(slot.slot_variable_node_id, depth)) is not None:
                slots.setdefault(slot.slot_name, {})[self._paths[slot.original_variable_node_id]] = value
        if slots:
            children[SLOTS] = _dict({name: _dict(variables) for name, variables in slots.items()})
        if list(children) == [VALUE]:
            return children[VALUE]
        if children and list(children) == list(map(str, range(len(children)))):
            return Saved(list, children=dict(enumerate(children.values())))
        return _dict(children)
