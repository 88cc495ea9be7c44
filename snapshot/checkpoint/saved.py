"""What a checkpoint holds, as a tree whose tensors are not read yet."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from snapshot.checkpoint.flatten import GRAPH_KEY, MAX_DEPTH, OUTLINE_KEY, OUTLINE_VERSION, VALUE
from snapshot.checkpoint.tensors import Checkpoint
from snapshot.errors import warn
from snapshot.formats.protos.saver_pb2 import TrackableObjectGraph
from snapshot.formats.values import arrays, records
from snapshot.formats.values.classes import Resolver
from snapshot.formats.values.decoder import decode
from snapshot.formats.wire import Array, check_version, parsing

SLOTS = ".OPTIMIZER_SLOT"


@dataclass(eq=False)
class Saved:
    """A tensor if it has a `key`, a container if it has `children`, and else a plain value."""

    make: Callable[..., Any]  # From the tensor's array, from the children's values, or from nothing.
    key: str | None = None
    children: dict[Any, "Saved"] | None = None

    def keys(self, seen: set[int]) -> Iterator[str]:
        if id(self) not in seen:
            seen.add(id(self))
            yield from [self.key] if self.key is not None else []
            for child in (self.children or {}).values():
                yield from child.keys(seen)

    def build(self, tensors: Mapping[str, Array], built: dict[int, Any]) -> Any:
        if id(self) not in built:
            if self.children is not None:
                built[id(self)] = self.make([child.build(tensors, built) for child in self.children.values()])
            else:
                built[id(self)] = self.make() if self.key is None else self.make(tensors[self.key])
        return built[id(self)]


@dataclass
class Tree:
    root: Saved
    is_exact: bool = False  # We wrote it, so it has the types that were saved.
    by_name: dict[str, Saved] = field(default_factory=dict)  # By `full_name`, or by key where there is no graph.


def as_tensor(array: Array, device: str = "cpu") -> Any:
    name = array.dtype.name
    return arrays.to_tensor(array.view(arrays.tensor_carrier(name)), name, device)


def _plain(key: str) -> Saved:
    return Saved(lambda array: array, key)


def _dict(children: dict[Any, Saved]) -> Saved:
    return Saved(lambda values: dict(zip(children, values)), children=children)


def read_tree(checkpoint: Checkpoint, resolver: Resolver) -> Tree:
    if GRAPH_KEY not in checkpoint:
        leaves = {key: _plain(key) for key in checkpoint if _is_readable(checkpoint, key)}
        return Tree(_dict(leaves), by_name=leaves)
    with parsing(f"{checkpoint.prefix}: the object graph"):
        if OUTLINE_KEY not in checkpoint:
            return _GraphReader(checkpoint).tree()
        version, outline = decode(checkpoint[OUTLINE_KEY].item(), resolver)
        check_version(checkpoint.prefix, version, version, OUTLINE_VERSION)
        return Tree(_from_outline(outline, checkpoint, resolver), is_exact=True)


def _is_readable(checkpoint: Checkpoint, key: str) -> bool:
    if isinstance(kind := checkpoint.spec(key).dtype, str):
        warn(f"{key!r} is a {kind} tensor, which only TensorFlow can read; it is left out.")
    return not isinstance(kind, str)


def _from_outline(outline: Sequence[Any], checkpoint: Checkpoint, resolver: Resolver) -> Saved:
    kind, *fields = outline
    if kind == "value":
        return Saved(lambda: decode(fields[0], resolver))
    if kind in ("list", "record"):
        children = [_from_outline(child, checkpoint, resolver) for child in fields[-1]]
        if kind == "list":
            return Saved(list, children=dict(enumerate(children)))
        record = records.Record(*decode(fields[0], resolver))
        return Saved(
            lambda values: records.builder(record, resolver)(values),
            children=dict(zip(record.keys, children, strict=True)),
        )
    if fields[0] not in checkpoint:
        raise ValueError(f"it names {fields[0]!r}, which is not there")
    if kind == "tensor":
        key, device, requires_grad, is_parameter = fields

        def tensor(array: Array) -> Any:
            import torch

            made = as_tensor(array, device)
            return torch.nn.Parameter(made, requires_grad) if is_parameter else made.requires_grad_(requires_grad)

        return Saved(tensor, key)
    dtype = arrays.parse_dtype(fields[1])
    if kind not in ("array", "scalar"):
        raise ValueError(f"unknown entry {kind!r}")
    return Saved(lambda array: np.asarray(array, dtype)[() if kind == "scalar" else ...], fields[0])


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
