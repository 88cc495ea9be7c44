"""Walks a target beside what was saved, and notes what to read and load. It changes nothing."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from snapshot.checkpoint.restoring.fitting import Fitting, Later, Load, Route, is_array, name_of
from snapshot.checkpoint.restoring.generators import GeneratorLoads
from snapshot.checkpoint.restoring.modules import ModuleLoad, OptimizerLoad, is_usual_optimizer
from snapshot.checkpoint.state import jax_values, stateful, torch_values
from snapshot.checkpoint.state.flatten import GRAPH_KEY, MAX_DEPTH
from snapshot.checkpoint.state.saved import Saved
from snapshot.checkpoint.state.stateful import Access, StateKind
from snapshot.errors import UsageError
from snapshot.formats.values import arrays, records
from snapshot.formats.values.classes import Resolver

_NO_CONTAINER = "the target has a container, the checkpoint a single value"


class Container(NamedTuple):
    make: Callable[[list[Any]], Any]
    items: dict[Any, Any]


def _container_of(value: Any) -> Container | None:
    if type(value) is list:
        return Container(list, dict(enumerate(value)))
    if (pytree := jax_values.pytree_parts(value)) is not None:
        return Container(*pytree)
    if (split := records.split(value)) is None:
        return None
    return Container(records.builder(split[0], Resolver([type(value)])), dict(zip(split[0].keys, split[1])))


def walk(value: Any, depth: int = 0) -> Iterator[Any]:
    if depth > MAX_DEPTH:
        raise UsageError(f"The target contains itself, or is nested deeper than {MAX_DEPTH} levels.")
    yield value
    if stateful.access(value) is None and (container := _container_of(value)) is not None:
        for child in container.items.values():
            yield from walk(child, depth + 1)


def _holds_only_values(value: Any) -> bool:
    return not any(is_array(item) or stateful.access(item) for item in walk(value))


def _is_model(item: Any) -> bool:
    """Whether a list with this in it has a fixed length, as one of layers has."""
    return jax_values.is_target(item) or stateful.access(item) is not None or getattr(item, "requires_grad", 0) is True


class TargetWalk:
    def __init__(self, fitting: Fitting, target: Any, rank: int) -> None:
        self._fitting, self._tree, self._target = fitting, fitting.tree, target
        self._generators = GeneratorLoads(fitting, rank)
        self.keys_of_generators: set[str] = set()

    def _problem(self, route: Route, problem: str) -> None:
        self._fitting.problems.append(f"{name_of(route)}: {problem}")

    def _named(self, route: Route) -> Saved | None:
        by_name = self._tree.by_name
        return by_name.get(name_of(route)) or by_name.get(name_of(route).replace(".", "/"))

    def _child(self, saved: Saved | None, key: Any) -> Saved | None:
        children = {} if saved is None else saved.children or {}
        if key in children or self._tree.is_exact:
            return children.get(key)
        found = children.get(str(key))
        if found is None and isinstance(key, str) and "." in key:  # torch's flat names, in TensorFlow's nested objects
            head, _, rest = key.partition(".")
            return self._child(self._child(saved, head), rest)
        return children.get(int(key)) if found is None and isinstance(key, str) and key.isdecimal() else found

    def fit(self, target: Any, saved: Saved | None, route: Route) -> Later:
        fitting = self._fitting
        if saved is None and fitting.is_optional(route) and not self._tree.by_name:
            return lambda: target
        if (access := stateful.access(target)) is not None:
            self._object(target, access, saved, route)
            return lambda: target
        container = _container_of(target)
        if saved is None or (container is None and saved.children is not None and not self._tree.is_exact):
            saved = self._named(route) or saved
        if saved is None:
            has_optional = any(given.startswith(name_of(route) + "/") for given in fitting.optional)
            if container is not None and container.items and (self._tree.by_name or has_optional):
                return self._container(target, container, saved, route)
            if not fitting.is_optional(route):
                self._problem(route, "not in the checkpoint")
            return lambda: target
        if container is not None and saved.children is not None:
            return self._container(target, container, saved, route)
        if container is not None and not _holds_only_values(target):
            self._problem(route, _NO_CONTAINER)
        return self._leaf(target, saved, route)

    def _object(self, target: Any, access: Access, saved: Saved | None, route: Route) -> None:
        """What we saved of an object goes to its own `load_state_dict` to be judged. Anything else must fit it."""
        fitting, kind = self._fitting, access.kind
        if kind is StateKind.MODULE and (named := self._tensors_named_below(route)) is not None:
            ModuleLoad(fitting, target, access.get(), route).plan(named, partial(self._handed_over, owner=route))
        elif saved is None or not self._tree.is_exact or kind is StateKind.NNX:
            self._by_its_state(access, saved, route)
        elif kind is StateKind.GENERATOR:
            before = set(fitting.keys)
            self._generators.plan(target, access, saved, route)
            self.keys_of_generators |= fitting.keys - before
        elif kind is StateKind.ITERATOR:  # It refuses other data only as it loads, so it goes before all else.
            fitting.loads.insert(0, Load(route, access.set, fitting.whole(saved)))
        elif kind is StateKind.OPTIMIZER and is_usual_optimizer(saved):
            OptimizerLoad(fitting, target, route).plan(saved)
        else:
            current, hand_over = access.get(), partial(self._handed_over, owner=route)
            is_torchs = kind is not StateKind.OTHER and isinstance(current, Mapping)
            if is_torchs and saved.children is None:
                self._problem(route, _NO_CONTAINER)
            elif is_torchs and kind is StateKind.MODULE:
                ModuleLoad(fitting, target, current, route).plan(saved, hand_over)
            elif is_torchs and not (saved.children or {}).keys() & current.keys():
                self._problem(route, "the checkpoint has no state of such an optimizer here")
            else:
                state = hand_over(current, saved, route)
                fitting.loads.append(Load(route, access.set, state))

    def _tensors_named_below(self, route: Route) -> Saved | None:
        """In a checkpoint that has only names, as one from safetensors. None in any other, or if there are none."""
        if GRAPH_KEY in self._fitting.checkpoint:
            return None
        start, found = "".join(f"{key}.".replace("/", ".") for key in route), {}
        for key in self._tree.by_name:
            if (name := key.replace("/", ".")).startswith(start):
                found[name.removeprefix(start)] = Saved(torch_values.as_tensor, key, library="torch")
        return Saved(list, children=found) if found else None

    def _by_its_state(self, access: Access, saved: Saved | None, route: Route) -> None:
        fitting, keys = self._fitting, len(self._fitting.keys)
        state = self.fit(access.get(), saved, route)
        if saved is not None or len(fitting.keys) > keys:
            fitting.loads.append(Load(route, access.set, state))

    def _handed_over(self, current: Any, saved: Saved, route: Route, owner: Route) -> Later:
        """All that was saved. Arrays are new, and lie where the object has one of their shape."""
        fitting = self._fitting
        if stateful.access(current) is not None or jax_values.pytree_parts(current) is not None:
            return self.fit(current, saved, route)
        if is_array(current) and not torch_values.is_lazy(current) and not fitting.misfit(current, saved):
            return fitting.like(current, saved, route)
        if saved.children is None or (container := _container_of(current)) is None:
            return fitting.whole(saved)
        items = container.items
        values = {
            key: self._handed_over(items.get(key), child, (*route, key), owner) for key, child in saved.children.items()
        }
        for key in items.keys() - values.keys():
            if fitting.is_optional((*route, key), below=owner):
                values[key] = partial(items.get, key)
        if list(values) == list(items) or (values.keys() == items.keys() and len(values) > len(saved.children)):
            return lambda: container.make([values[key]() for key in items])
        if len(values) == len(saved.children):
            return lambda: saved.make([value() for value in values.values()])
        return lambda: {key: value() for key, value in values.items()}

    def _refuse_tensors_in(self, left_over: dict[Any, Saved], route: Route) -> None:
        for key, child in left_over.items():
            if child.has_tensors() and not self._fitting.is_optional((*route, key)):
                self._problem((*route, key), "not in the target")

    def _container(self, target: Any, container: Container, saved: Saved | None, route: Route) -> Later:
        make, items = container
        fitting, is_exact = self._fitting, self._tree.is_exact
        children = {} if saved is None else saved.children or {}
        is_sequence, is_plain = type(target) in (list, tuple), bool(route) and _holds_only_values(target)
        if is_sequence and is_plain and is_exact and saved is not None:  # Its length is part of the value.
            return fitting.whole(saved)
        values = {key: self.fit(item, self._child(saved, key), (*route, key)) for key, item in items.items()}
        more = {key: child for key, child in children.items() if key not in items}
        if is_sequence:
            takes_more = not items or (is_exact and not any(map(_is_model, walk(target))))
        else:
            takes_more = isinstance(target, dict) and (not items or (is_exact and is_plain))
        is_top = target is self._target and not is_sequence  # Whole entries of it may be left out.
        if is_exact and not (takes_more or is_top):
            self._refuse_tensors_in(more, route)
        if not (takes_more and more):
            return lambda: make([value() for value in values.values()])
        values |= {key: fitting.whole(child) for key, child in more.items()}
        if is_sequence:
            return lambda: make([value() for value in values.values()])
        if saved is not None and is_exact and values.keys() == children.keys():
            return lambda: saved.make([values[key]() for key in children])
        return lambda: {key: value() for key, value in values.items()}

    def _leaf(self, target: Any, saved: Saved, route: Route) -> Later:
        fitting = self._fitting
        if not is_array(target) or torch_values.is_lazy(target):
            whole = fitting.whole(saved)
            return whole if self._tree.is_exact else lambda: _like_plain(target, whole())
        if misfit := fitting.misfit(target, saved):
            self._problem(route, misfit)
            return lambda: target
        if not (arrays.is_tensor(target) and target.requires_grad):
            return fitting.like(target, saved, route)
        # An optimizer may hold this very tensor.
        if (filling := fitting.into(target, saved, route)) is None:
            value = fitting.like(target, saved, route)
            fitting.loads.append(Load(route, target.detach().copy_, lambda: value().detach()))
        else:
            fitting.loads.append(Load(route, vars(target).update, saved.attributes, [filling]))
        return lambda: target


def _like_plain(target: Any, value: Any) -> Any:
    """A tensor that TensorFlow wrote, as the kind of plain value that the target has there."""
    if not isinstance(value, np.ndarray) or target is None:
        return value
    if torch_values.is_lazy(target):
        return torch_values.as_tensor(value)
    if isinstance(target, np.generic):
        return value[()]
    plain = value.tolist() if not value.ndim or isinstance(target, list | tuple) else value
    return plain.decode() if isinstance(target, str) and isinstance(plain, bytes) else plain
