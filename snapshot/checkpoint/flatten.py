"""Turns a state into the tensors of a checkpoint: TensorFlow's object graph, and our outline of exact types.

An outline is nested tuples in the tagged encoding. docs/format.md lists them.
"""

import sys
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from snapshot.checkpoint import files, stateful
from snapshot.errors import UnsupportedValueError
from snapshot.formats import dtypes
from snapshot.formats.protos.saver_pb2 import TrackableObjectGraph
from snapshot.formats.values import arrays, records
from snapshot.formats.values.encoder import encode
from snapshot.formats.values.limits import Refusal, key_step
from snapshot.formats.wire import Array

GRAPH_KEY = "_CHECKPOINTABLE_OBJECT_GRAPH"
OUTLINE_KEY = "_SNAPSHOT_OUTLINE"
OUTLINE_VERSION = 1
VALUE = "VARIABLE_VALUE"
MAX_DEPTH = 60
_MAX_NODES = 1_000_000
_LONG_LIST = 64
_SCALARS = {bool: np.bool_, int: np.int64, float: np.float64, complex: np.complex128, str: object, bytes: object}


@dataclass
class _Node:
    children: dict[str, "_Node"] = field(default_factory=dict)
    value: Array | None = None
    path: tuple[str, ...] = ()
    has_values: bool = False

    @property
    def key(self) -> str:
        return "/".join(name.replace(".", "..").replace("/", ".S") for name in self.path) + f"/.ATTRIBUTES/{VALUE}"


def _variable(value: Any) -> Array | None:
    """A plain value, or a long list of them, as TensorFlow can read it too."""
    kinds = set(map(type, value)) if type(value) in (list, tuple) else {type(value)}
    if len(kinds) != 1 or (kind := kinds.pop()) not in _SCALARS:
        return None
    try:
        if kind is str:
            value = value.encode() if type(value) is str else [item.encode() for item in value]
        return np.array(value, _SCALARS[kind])
    except (OverflowError, UnicodeEncodeError):
        return None


class _Flattener:
    def __init__(self) -> None:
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
        return outline

    def _outline(self, value: Any, node: _Node) -> tuple[Any, ...]:
        if (found := stateful.access(value)) is not None:
            return self.visit(found.get(), node)
        if (outline := self._tensor(value, node)) is not None:
            return outline
        is_long = type(value) in (list, tuple) and len(value) > _LONG_LIST and set(map(type, value)) <= _SCALARS.keys()
        if type(value) is list and not is_long:
            return "list", self._children(range(len(value)), value, node)
        if not is_long and (parts := records.split(value)) is not None:
            return "record", encode(tuple(parts[0])), self._children(parts[0].keys, parts[1], node)
        node.value = _variable(value)
        return "value", encode(value)

    @staticmethod
    def _tensor(value: Any, node: _Node) -> tuple[Any, ...] | None:
        """None for what TensorFlow has no type for, which then goes into the outline."""
        is_array = type(value) in (np.ndarray, np.memmap) or isinstance(value, np.generic)
        if not (arrays.is_tensor(value) or (is_array and value.dtype.kind not in "OSUT" and not value.dtype.names)):
            if is_array and value.dtype == object and {bytes} >= set(map(type, value.ravel())):
                node.value = value
                return "array", node.key, "|O"
            return None
        try:
            array = files.to_array(value)
            dtypes.from_numpy(array.dtype)
        except UnsupportedValueError:
            return None
        node.value = array
        if is_array:
            return "array" if isinstance(value, np.ndarray) else "scalar", node.key, arrays.dtype_text(array.dtype)
        is_parameter = isinstance(value, sys.modules["torch"].nn.Parameter)
        return "tensor", node.key, str(value.device), value.requires_grad, is_parameter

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


def flatten(state: Any, counter: int) -> dict[str, Array]:
    root = _Node()
    try:
        outline = encode((OUTLINE_VERSION, _Flattener().visit(state, root)))
    except Refusal as refusal:
        raise refusal.error("the state", offer_pickle=False) from None
    if root.value is None:  # `tf.train.Checkpoint.restore` expects it.
        root.children.setdefault("save_counter", _Node({}, np.array(counter, np.int64), ("save_counter",), True))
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
    return tensors | {GRAPH_KEY: np.array(graph.SerializeToString(), object), OUTLINE_KEY: np.array(outline, object)}
