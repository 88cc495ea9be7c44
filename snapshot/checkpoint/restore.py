"""Fits a checkpoint to a target. Everything is compared, then read and verified, and only then loaded."""

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from snapshot import _threads
from snapshot.checkpoint import files, stateful
from snapshot.checkpoint.flatten import MAX_DEPTH
from snapshot.checkpoint.saved import Saved, as_tensor, read_tree
from snapshot.checkpoint.tensors import Checkpoint
from snapshot.errors import CheckpointError, SnapshotError, UsageError
from snapshot.formats.values import arrays, records
from snapshot.formats.values.classes import Resolver
from snapshot.formats.wire import Array, parsing

Path: TypeAlias = tuple[Any, ...]
Plan: TypeAlias = Callable[[], Any]  # Gives the restored value, once the tensors have been read.

_SHOWN = 200


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or arrays.is_tensor(value)


def _is_torch(value: Any, *names: str) -> bool:
    found: Any = sys.modules.get("torch")
    for name in names:
        found = getattr(found, name, None)
    return found is not None and isinstance(value, found)


def _parts(value: Any) -> tuple[Callable[[list[Any]], Any], dict[Any, Any]] | None:
    if type(value) is list:
        return list, dict(enumerate(value))
    if (split := records.split(value)) is None:
        return None
    return records.builder(split[0], Resolver([type(value)])), dict(zip(split[0].keys, split[1]))


def _walk(value: Any, depth: int = 0) -> Iterator[Any]:
    if depth > MAX_DEPTH:
        raise UsageError(f"The target contains itself, or is nested deeper than {MAX_DEPTH} levels.")
    yield value
    if stateful.access(value) is None and (parts := _parts(value)) is not None:
        for child in parts[1].values():
            yield from _walk(child, depth + 1)


def _holds_only_values(value: Any) -> bool:
    return not any(_is_array(item) or stateful.access(item) for item in _walk(value))


def _are_parameters(path: Path, owner: Any) -> bool:
    return path[-1:] in (("params",), ("param_groups",)) and _is_torch(owner, "optim", "Optimizer")


def _name(path: Path) -> str:
    return "/".join(map(str, path))


class Restorer:
    def __init__(self, checkpoint: Checkpoint, target: Any, optional: Iterable[Any]) -> None:
        self._checkpoint, self._target = checkpoint, target
        self._tree = read_tree(checkpoint, Resolver({type(value) for value in _walk(target)}))
        paths = [optional] if isinstance(optional, str) else optional or ()
        self._optional = [path.strip("/") if isinstance(path, str) else _name(path) for path in paths]
        self._problems: list[str] = []
        self._needed: list[Saved] = []
        self._loads: list[tuple[Path, Callable[[Any], Any], Plan]] = []
        self._tensors: dict[str, Array] = {}
        self._built: dict[int, Any] = {}

    def run(self) -> Any:
        plan = self._plan(self._target, self._tree.root, ())
        if self._problems:
            lines = self._problems[:_SHOWN] + [f"and {len(self._problems) - _SHOWN} more"] * (
                len(self._problems) > _SHOWN
            )
            raise CheckpointError(
                f"{self._checkpoint.prefix} does not fit the target, and nothing was loaded:\n  "
                + "\n  ".join(lines)
                + "\nList the paths that may be absent in optional=[...]."
            )
        seen: set[int] = set()
        keys = list(dict.fromkeys(key for saved in self._needed for key in saved.keys(seen)))
        self._tensors = dict(zip(keys, _threads.map_ahead(self._checkpoint.read, keys, _threads.CPU_THREADS, 64)))
        with parsing(self._checkpoint.prefix):
            result, states = plan(), [state() for _, _, state in self._loads]
        for (path, load, _), state in zip(self._loads, states):
            try:
                load(state)
            except (ValueError, RuntimeError, KeyError, TypeError) as error:
                if isinstance(error, SnapshotError):
                    raise
                raise CheckpointError(
                    f"{_name(path)!r} refused its state from {self._checkpoint.prefix}: {error}"
                ) from error
        return result

    def _whole(self, saved: Saved) -> Plan:
        self._needed.append(saved)
        return lambda: saved.build(self._tensors, self._built)

    def _is_optional(self, path: Path) -> bool:
        name = _name(path)
        return any(name == given or name.startswith((given + "/", given + ".")) for given in self._optional)

    def _named(self, path: Path) -> Saved | None:
        by_name = self._tree.by_name
        return by_name.get(_name(path)) or by_name.get(_name(path).replace(".", "/"))

    def _child(self, saved: Saved | None, key: Any) -> Saved | None:
        children = {} if saved is None else saved.children or {}
        if key in children or self._tree.is_exact:
            return children.get(key)
        found = children.get(str(key))
        if found is None and isinstance(key, str) and "." in key:  # torch's flat names, in TensorFlow's nested objects
            head, _, rest = key.partition(".")
            return self._child(self._child(saved, head), rest)
        return children.get(int(key)) if found is None and isinstance(key, str) and key.isdecimal() else found

    def _plan(self, target: Any, saved: Saved | None, path: Path, owner: Any = None) -> Plan:
        """`owner` is the stateful object whose state `target` is part of."""
        if saved is None and self._is_optional(path) and not self._tree.by_name:
            return lambda: target
        if (access := stateful.access(target)) is not None:
            return self._in_place(target, access, saved, path)
        parts = _parts(target)
        if saved is None or (parts is None and saved.children is not None and not self._tree.is_exact):
            saved = self._named(path) or saved
        if parts is not None and saved is not None:
            self._check_parameters(len(parts[1]), saved, path, owner)
            if saved.children is not None:
                return self._container(target, parts, saved, path, owner)
        if saved is None:
            has_optional = any(given.startswith(_name(path) + "/") for given in self._optional)
            if parts is not None and parts[1] and (self._tree.by_name or has_optional):
                return self._container(target, parts, saved, path, owner)
            if not self._is_optional(path):
                self._problems.append(f"{_name(path)}: not in the checkpoint")
            return lambda: target
        if parts is not None and not _holds_only_values(target):
            self._problems.append(f"{_name(path)}: the target has a container, the checkpoint a single value")
        return self._leaf(target, saved, path, owner)

    def _check_parameters(self, count: int, saved: Saved, path: Path, owner: Any) -> None:
        """An optimizer would refuse other groups only as it loads."""
        if _are_parameters(path, owner) and self._tree.is_exact and saved.key is None:
            with parsing(self._checkpoint.prefix):
                found = len(saved.make() if saved.children is None else saved.children)  # A long list is one value.
            if found != count:
                self._problems.append(f"{_name(path)}: the target has {count} entries, the checkpoint {found}")

    def _in_place(self, target: Any, access: stateful.Access, saved: Saved | None, path: Path) -> Plan:
        is_ours = any(base.__module__.startswith("snapshot.") for base in type(target).__mro__)
        needed = len(self._needed)
        if (access.is_generator or is_ours) and saved is not None and self._tree.is_exact:
            state = self._whole(saved)
        else:
            state = self._plan(current := access.get(), saved, path, target)
            is_single = saved is not None and saved.children is None and self._tree.is_exact
            if is_single and isinstance(current, dict) and _parts(current) and _holds_only_values(current):
                self._problems.append(f"{_name(path)}: the target has a container, the checkpoint a single value")
        if saved is not None or len(self._needed) > needed:
            # An iterator refuses other data only as it loads, so it goes before anything has changed.
            self._loads.insert(0 if is_ours else len(self._loads), (path, access.set, state))
        return lambda: target

    def _container(self, target: Any, parts: Any, saved: Saved | None, path: Path, owner: Any) -> Plan:
        make, items = parts
        children = {} if saved is None else saved.children or {}
        is_sequence = type(target) in (list, tuple)
        is_history = is_sequence and path and not _are_parameters(path, owner) and _holds_only_values(target)
        if is_history and saved is not None and self._tree.is_exact:  # Its length is part of the value.
            return self._whole(saved)
        plans = {key: self._plan(item, self._child(saved, key), (*path, key), owner) for key, item in items.items()}
        # Beyond the target's own entries come those that it has not acquired yet, as in a fresh optimizer.
        takes_more = not items or (
            self._tree.is_exact and (is_sequence or owner is not None or (path and _holds_only_values(target)))
        )
        more = {key: child for key, child in children.items() if key not in items} if takes_more else {}
        if not more or _is_torch(owner, "nn", "Module") or not (is_sequence or isinstance(target, dict)):
            return lambda: make([plan() for plan in plans.values()])
        plans |= {key: self._whole(child) for key, child in more.items()}
        if is_sequence:
            return lambda: make([plan() for plan in plans.values()])
        assert saved is not None
        if plans.keys() == children.keys() and self._tree.is_exact:
            return lambda: saved.make([plans[key]() for key in children])
        return lambda: {key: plan() for key, plan in plans.items()}

    def _leaf(self, target: Any, saved: Saved, path: Path, owner: Any) -> Plan:
        whole = self._whole(saved)
        if not _is_array(target):
            return whole if self._tree.is_exact else lambda: _like(target, whole())
        if saved.key is not None:
            shape: Any = self._checkpoint.spec(saved.key).shape
        else:
            shape = getattr(saved.make(), "shape", "a plain value") if saved.children is None else "a container"
        if not _is_torch(target, "nn", "parameter", "UninitializedTensorMixin") and shape != tuple(target.shape):
            self._problems.append(f"{_name(path)}: the target has shape {tuple(target.shape)}, the checkpoint {shape}")
        if not arrays.is_tensor(target):
            return lambda: files.to_array(whole())
        if target.requires_grad and owner is None:  # An optimizer may hold this very tensor.
            self._loads.append((path, target.detach().copy_, lambda: _tensor(whole()).detach()))
            return lambda: target
        return lambda: _tensor(whole()) if owner is not None else _tensor(whole()).to(target.device)


def _tensor(value: Any) -> Any:
    return value if arrays.is_tensor(value) else as_tensor(np.asarray(value))


def _like(target: Any, value: Any) -> Any:
    """A tensor that TensorFlow wrote, as the kind of plain value that the target has there."""
    if not isinstance(value, np.ndarray) or target is None:
        return value
    if isinstance(target, np.generic):
        return value[()]
    plain = value.tolist() if not value.ndim or isinstance(target, list | tuple) else value
    return plain.decode() if isinstance(target, str) and isinstance(plain, bytes) else plain
