"""Turns a state into the tensors of a checkpoint: TensorFlow's object graph, and our outline of exact types.

An outline is nested tuples in the tagged encoding. docs/format.md lists them.
"""

import json
import sys
from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from snapshot.checkpoint.state import jax_values, stateful, torch_values
from snapshot.checkpoint.state.staging import Staging
from snapshot.checkpoint.writing import Pieces
from snapshot.errors import UnsupportedValueError
from snapshot.formats.bundles import dtypes, slices
from snapshot.formats.protos.saver_pb2 import TrackableObjectGraph
from snapshot.formats.values import arrays, records
from snapshot.formats.values.classes import reference
from snapshot.formats.values.encoder import encode
from snapshot.formats.values.limits import Refusal, key_step, unsupported
from snapshot.formats.wire import Array

GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
OUTLINE_KEY = "_SNAPSHOT_OUTLINE"
DATA_KEY = "_SNAPSHOT_DATA"  # JSON: the snapshots that the iterators in the state were reading.
OUTLINE_VERSION = 2  # An outline that has none of the kinds below is written as version 1.
_KINDS_OF_VERSION_2 = ("jax", "distributed", "attributes")
VALUE = "VARIABLE_VALUE"
MAX_DEPTH = 60
_MAX_NODES = 1_000_000
_LONG_LIST = 64
_SCALARS = {bool: np.bool_, int: np.int64, float: np.float64, complex: np.complex128, str: object, bytes: object}


@dataclass
class _Node:
    children: dict[str, "_Node"] = field(default_factory=dict)
    value: Pieces | None = None
    path: tuple[str, ...] = ()
    has_values: bool = False

    @property
    def key(self) -> str:
        return "/".join(name.replace(".", "..").replace("/", ".S") for name in self.path) + f"/.ATTRIBUTES/{VALUE}"


class Flat(NamedTuple):
    tensors: dict[str, Pieces]
    counter: Array  # The value of `save_counter`, to be set once the step is known.


def whole(array: Array) -> Pieces:
    return Pieces(dtypes.from_numpy(array.dtype), array.shape, [(slices.whole(array.shape), array)])


def _has_stored_type(dtype: np.dtype[Any]) -> bool:
    try:
        return dtypes.from_numpy(dtype) != dtypes.STRING and not dtype.names
    except UnsupportedValueError:
        return False


def _variable(value: Any) -> Pieces | None:
    """A plain value, or a long list of them, as TensorFlow can read it too."""
    kinds = set(map(type, value)) if type(value) in (list, tuple) else {type(value)}
    if len(kinds) != 1 or (kind := kinds.pop()) not in _SCALARS:
        return None
    try:
        if kind is str:
            value = value.encode() if type(value) is str else [item.encode() for item in value]
        return whole(np.array(value, _SCALARS[kind]))
    except (OverflowError, UnicodeEncodeError):
        return None


class _Flattener:
    def __init__(self, staging: Staging | None, is_collective: bool) -> None:
        self._staging, self._is_collective = staging, is_collective
        self._taken: dict[Any, tuple[Any, Array]] = {}  # By its memory: each value, which keeps that, and its array.
        self.version = 1
        self.data: list[dict[str, Any]] = []
        self._open: set[int] = set()
        self._count = 0

    def visit(self, value: Any, node: _Node) -> tuple[Any, ...]:
        self._count += 1
        if id(value) in self._open:
            raise Refusal("it contains itself", "Break the cycle")
        if len(node.path) > MAX_DEPTH or self._count > _MAX_NODES:
            raise Refusal(f"it passes the limit of {MAX_DEPTH} levels or {_MAX_NODES:,} entries", "Use arrays")
        self._open.add(id(value))
        try:
            outline = self._outline(value, node)
        finally:
            self._open.remove(id(value))
        node.has_values = node.value is not None or any(child.has_values for child in node.children.values())
        if outline[0] in _KINDS_OF_VERSION_2:
            self.version = OUTLINE_VERSION
        return outline

    def _outline(self, value: Any, node: _Node) -> tuple[Any, ...]:
        if (found := stateful.access(value)) is not None:
            outline_of_state = self.visit(found.get(), node)
            if found.kind is stateful.StateKind.ITERATOR and hasattr(value, "_snapshots"):
                self.data += [{"entry": "/".join(node.path), **facts} for facts in value._snapshots()]
            return outline_of_state
        if jax_values.is_array(value):
            outline = self._jax_array(value, node)
        else:
            outline = self._tensor(value, node) if arrays.is_tensor(value) else self._array(value, node)
        return outline or self._container(value, node) or self._plain(value, node)

    def _container(self, value: Any, node: _Node) -> tuple[Any, ...] | None:
        if type(value) in (list, tuple) and len(value) > _LONG_LIST and set(map(type, value)) <= _SCALARS.keys():
            return None
        if type(value) is list:
            return "list", self._children(range(len(value)), value, node)
        parts = records.split(value)
        if (pytree := jax_values.pytree_parts(value)) is not None:
            entries = pytree[1]
            is_whole_dataclass = parts is not None and parts[0].kind == "dataclass" and parts[0].keys == tuple(entries)
            parts = parts if is_whole_dataclass else records.split(entries)
        if parts is None:
            return None
        return "record", encode(tuple(parts[0])), self._children(parts[0].keys, parts[1], node)

    @staticmethod
    def _plain(value: Any, node: _Node) -> tuple[Any, ...]:
        """Also what TensorFlow has no type for."""
        node.value = _variable(value)
        return "value", encode(value)

    def _take(self, value: Any, memory: Any, node: _Node) -> Array:
        """The values of an array or a dense tensor. Those that are one give the same array, which is stored once."""
        if memory not in self._taken:
            if self._staging is not None:
                array = self._staging.take(node.key, value)
            else:
                array = value if isinstance(value, np.ndarray) else torch_values.as_array(value)
            self._taken[memory] = value, array
        return self._taken[memory][1]

    def _array(self, value: Any, node: _Node) -> tuple[Any, ...] | None:
        if type(value) not in (np.ndarray, np.memmap) and not isinstance(value, np.generic):
            return None
        if value.dtype == object and {bytes} >= set(map(type, value.ravel())):
            node.value = whole(value.copy())
            return "array", node.key, "|O"
        if not _has_stored_type(value.dtype):
            return None
        array = np.asarray(value)
        node.value = whole(self._take(array, (array.ctypes.data, array.dtype, array.shape, array.strides), node))
        return "array" if isinstance(value, np.ndarray) else "scalar", node.key, arrays.dtype_text(array.dtype)

    def _jax_array(self, value: Any, node: _Node) -> tuple[Any, ...] | None:
        values, is_weak, generator = jax_values.taken_apart(value)
        return None if self._array(values, node) is None else ("jax", node.key, is_weak, generator)

    def _tensor(self, value: Any, node: _Node) -> tuple[Any, ...] | None:
        torch, is_distributed = sys.modules["torch"], torch_values.is_distributed(value)
        if is_distributed and not self._is_collective:
            raise Refusal(
                "it is a DTensor, of which each rank holds a part",
                "Make the Saver with collective=True, and call save() on every rank",
            )
        box, local = torch_values.own_part(torch_values.summed(value) if is_distributed else value)
        is_plain = type(value) in (torch.Tensor, torch.nn.Parameter)
        try:
            dtype = dtypes.from_numpy(torch_values.numpy_type(local)) if torch_values.is_dense(local) else None
        except (ValueError, UnsupportedValueError):
            dtype = None
        if dtype is None:
            if is_plain:
                return None
            raise unsupported(value, " whose values are not one dense array")
        local, shape = torch_values.bare(local), tuple(value.shape)
        array = self._take(local, torch_values.memory_of(local), node)
        if not value.numel():
            node.value = whole(np.empty(shape, array.dtype))
        else:
            node.value = Pieces(dtype, shape, [(box, array)] if array.size else [])
        kind = "distributed" if is_distributed else "tensor"
        outline = kind, node.key, value.device.type, value.requires_grad, isinstance(value, torch.nn.Parameter)
        attributes = torch_values.attributes_of(value)
        subclass = "" if is_plain or is_distributed else reference(type(value))
        return ("attributes", subclass, encode(attributes), outline) if subclass or attributes else outline

    def _children(self, keys: Any, values: Any, node: _Node) -> list[Any]:
        outlines = []
        for key, value in zip(keys, values):
            name = str(key).encode("utf-8", "backslashreplace").decode().replace("\0", "\\0")
            while name in node.children:  # 1 and "1"
                name += "'"
            child = node.children[name] = _Node(path=(*node.path, name))
            try:
                outlines.append(self.visit(value, child))
            except Refusal as refusal:
                refusal.route.append(key_step(key))
                raise
        return outlines


def flatten(state: Any, staging: Staging | None, is_collective: bool) -> Flat:
    """Without `staging`, the arrays may share the memory of the state."""
    root, flattener, counter = _Node(), _Flattener(staging, is_collective), np.zeros((), np.int64)
    try:
        top = flattener.visit(state, root)
        outline = encode((flattener.version, top))
    except Refusal as refusal:
        raise refusal.error("the state", offer_pickle=False) from None
    if root.value is None:  # `tf.train.Checkpoint.restore` expects it.
        root.children.setdefault("save_counter", _Node(value=whole(counter), path=("save_counter",), has_values=True))
        root.has_values = True
    graph, tensors = TrackableObjectGraph(), {}
    queue, count = deque([root]), 1
    while queue:
        node, proto = queue.popleft(), graph.nodes.add()
        proto.has_checkpoint_values.SetInParent()
        proto.has_checkpoint_values.value = node.has_values
        if node.value is not None:
            proto.attributes.add(name=VALUE, full_name="/".join(node.path), checkpoint_key=node.key)
            tensors[node.key] = node.value
        for name, child in node.children.items():
            proto.children.add(node_id=count, local_name=name)
            queue.append(child)
            count += 1
    tensors[GRAPH_KEY] = whole(np.array(graph.SerializeToString(), object))
    tensors[OUTLINE_KEY] = whole(np.array(outline, object))
    if flattener.data:
        tensors[DATA_KEY] = whole(np.array(json.dumps(flattener.data).encode(), object))
    return Flat(tensors, counter)
