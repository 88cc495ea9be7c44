"""Loads torch's modules and optimizers, straight into the memory that they have."""

import sys
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import chain
from typing import Any

from snapshot.checkpoint.restoring.fitting import Fitting, Later, Load, Route, TrialLoad, name_of
from snapshot.checkpoint.restoring.reads import Filling
from snapshot.checkpoint.state import names, torch_values
from snapshot.checkpoint.state.saved import Saved
from snapshot.formats.values import arrays

Handover = Callable[[Any, Saved, Route], Later]  # Gives an object what was saved, placed like what it has.


def _address(tensor: Any) -> tuple[Any, int] | None:
    """Of the memory that it and its views lie in."""
    local = torch_values.own_part(tensor)[1] if torch_values.is_distributed(tensor) else tensor
    return (local.device, local.untyped_storage().data_ptr()) if torch_values.is_dense(local) else None


def _constant(value: Any) -> Later:
    return lambda: value


class ModuleLoad:
    def __init__(self, fitting: Fitting, module: Any, current: Mapping[Any, Any], route: Route) -> None:
        self._fitting, self._module, self._current, self._route = fitting, module, current, route
        self._own_memory = set(map(_address, chain(module.parameters(), module.buffers()))) - {None}
        self._values: dict[Any, Later] = {}
        self._fillings: list[Filling] = []
        self._doubts: dict[Any, str] = {}  # The entries that torch's own loading would refuse, and why.

    def plan(self, saved: Saved, hand_over: Handover) -> None:
        fitting, current, route = self._fitting, self._current, self._route
        entries = _renamed(saved.children or {}, current)
        for name, child in entries.items():
            if name in current:
                self._values[name] = self._value(name, child, hand_over)
            elif not self._is_optional(name):
                self._doubts[name], self._values[name] = "not in the target", fitting.whole(child)
        for name in (name for name in current if name not in entries):
            # Other libraries store tied weights under only one of their names.
            if self._is_optional(name) or (not fitting.tree.is_exact and self._is_tied_to_one_of(name, entries)):
                self._values[name] = _constant(current[name])
            else:
                self._doubts[name] = "not in the checkpoint"
        if entries and current and not self._doubts and entries.keys().isdisjoint(current):
            fitting.problems.append(
                f"{name_of(route)}: no name is in both, so nothing would be loaded. The target's begin with "
                f"{next(iter(current))!r}, the checkpoint's with {next(iter(entries))!r}"
            )
        self._plan_trial()
        fitting.loads.append(Load(route, self._module.load_state_dict, self._restored_state, self._fillings))

    def _restored_state(self) -> Any:
        return self._state({name: value() for name, value in self._values.items()})

    def _value(self, name: Any, saved: Saved, hand_over: Handover) -> Later:
        fitting, tensor, route = self._fitting, self._current[name], (*self._route, name)
        if not arrays.is_tensor(tensor) or torch_values.is_lazy(tensor) or str(name).endswith("_extra_state"):
            return hand_over(tensor, saved, route)
        if tensor.is_meta:
            fitting.problems.append(f"{name_of(route)}: on the meta device, which holds nothing. Call to_empty() first")
        elif misfit := fitting.misfit(tensor, saved):
            self._doubts[name] = misfit
            return fitting.whole(saved)
        elif self._may_be_filled(name) and (filling := fitting.into(tensor, saved, route)):
            self._fillings.append(filling)
            return _constant(tensor)
        return hand_over(tensor, saved, route)

    def _may_be_filled(self, name: Any) -> bool:
        """Other code than torch's may clear or change the module's tensor before it copies the saved one."""
        return _address(self._current[name]) in self._own_memory and all(map(_is_torchs, self._loading_code(name)))

    def _is_tied_to_one_of(self, name: Any, others: Collection[Any]) -> bool:
        def memory(key: Any) -> Any:
            tensor = self._current.get(key)
            is_dense = arrays.is_tensor(tensor) and torch_values.is_dense(tensor)
            return torch_values.memory_of(tensor) if is_dense else key

        return memory(name) in map(memory, others)

    def _state(self, values: dict[Any, Any]) -> Any:
        state: Any = OrderedDict(values)
        if hasattr(self._current, "_metadata"):
            state._metadata = self._current._metadata
        return state

    def _plan_trial(self) -> None:
        doubts = [f"{name_of((*self._route, name))}: {doubt}" for name, doubt in self._doubts.items()]
        if not all(map(self._loading_code, self._doubts)):
            self._fitting.problems += doubts
        elif doubts:
            before = dict(self._current)
            self._fitting.trials.append(
                TrialLoad(
                    doubts, lambda: self._attempt(before), lambda: self._module.load_state_dict(self._state(before))
                )
            )

    def _attempt(self, before: dict[Any, Any]) -> None:
        """`before` gets copies of what may change."""
        offered = {name: value for name, value in self._current.items() if name not in self._doubts}
        for name in self._doubts:
            if arrays.is_tensor(before.get(name)):
                before[name] = before[name].clone()
            if name in self._values:
                offered[name] = self._values[name]()
        self._module.load_state_dict(self._state(offered))

    def _loading_code(self, name: Any) -> list[Any]:
        """The functions that see the entry as it is loaded, besides those of every module."""
        base = sys.modules["torch"].nn.Module
        found = [type(self._module).load_state_dict]
        for module in _on_the_way(self._module, str(name)):
            found.append(type(module)._load_from_state_dict)
            found += [*module._load_state_dict_pre_hooks.values(), *module._load_state_dict_post_hooks.values()]
        return [code for code in found if code not in (base.load_state_dict, base._load_from_state_dict)]

    def _is_optional(self, name: Any) -> bool:
        return any(self._fitting.is_optional((*self._route, each)) for each in (name, names.uncompiled(str(name))))


def _is_torchs(code: Any) -> bool:
    while (inner := getattr(code, "hook", None) or getattr(code, "func", None)) is not None:
        code = inner
    return str(getattr(code, "__module__", "")).startswith("torch.")


def _on_the_way(module: Any, name: str) -> Iterator[Any]:
    for part in name.split("."):
        yield module
        if (module := module._modules.get(part)) is None:
            return


def _renamed(entries: dict[Any, Saved], current: Mapping[Any, Any]) -> dict[Any, Saved]:
    """Under the target's names, where one side was compiled or wrapped for several processes."""
    if entries.keys() == current.keys() or not all(isinstance(name, str) for name in chain(entries, current)):
        return entries
    own = {bare: name for name, bare in names.unwrapped(current).items()}
    renamed = {own.get(bare, name): entries[name] for name, bare in names.unwrapped(entries).items()}
    is_closer = len(renamed.keys() & current.keys()) > len(entries.keys() & current.keys())
    return renamed if is_closer and len(renamed) == len(entries) else entries


class OptimizerLoad:
    """It gets the saved state and nothing of its own, so that one that has gone further is rolled back."""

    def __init__(self, fitting: Fitting, optimizer: Any, route: Route) -> None:
        self._fitting, self._optimizer, self._route = fitting, optimizer, route
        self._groups = [group["params"] for group in optimizer.param_groups]
        self._used_memory = set(map(_address, chain.from_iterable(self._groups)))
        self._fillings: list[Filling] = []

    def plan(self, saved: Saved) -> None:
        fitting, entries, route = self._fitting, saved.children or {}, self._route
        groups = (entries["param_groups"].children or {}).values()
        numbers = [_plain_value((group.children or {})["params"]) for group in groups]
        sizes, saved_sizes = list(map(len, self._groups)), list(map(len, numbers))
        if sizes != saved_sizes:
            fitting.problems.append(
                f"{name_of(route)}: the target has groups of {sizes} parameters, the checkpoint of {saved_sizes}"
            )
            return
        parameters = dict(zip(chain.from_iterable(numbers), chain.from_iterable(self._groups)))
        values = {name: fitting.whole(child) for name, child in entries.items() if name != "state"}
        values["state"] = _each(entries["state"], lambda number, own: self._of(parameters.get(number), number, own))
        state = _each(saved, lambda name, _: values[name])
        fitting.loads.append(Load(route, self._optimizer.load_state_dict, state, self._fillings))

    def _of(self, parameter: Any, number: Any, saved: Saved) -> Later:
        if parameter is None or saved.children is None:
            return self._fitting.whole(saved)
        live = self._optimizer.state.get(parameter, {})
        route = (*self._route, "state", number)
        return _each(saved, lambda name, child: self._value(parameter, live.get(name), child, (*route, name)))

    def _value(self, parameter: Any, live: Any, saved: Saved, route: Route) -> Later:
        fitting = self._fitting
        if saved.key is None or saved.library != "torch":
            return fitting.whole(saved)
        if arrays.is_tensor(live) and not fitting.misfit(live, saved):
            has_type = fitting.checkpoint.spec(saved.key).dtype.name == arrays.tensor_dtype(live)
            is_its_own = _address(live) not in self._used_memory
            self._used_memory.add(_address(live))
            if has_type and is_its_own and (filling := fitting.into(live, saved, route)):
                self._fillings.append(filling)
                return _constant(live)
            return fitting.like(live, saved, route)
        if route[-1] != "step" and not fitting.misfit(parameter, saved):
            return fitting.like(parameter, saved, route)
        if saved.was_distributed and torch_values.is_distributed(parameter):
            return fitting.replicated(parameter.device_mesh, saved)
        return fitting.whole(saved)


def _each(saved: Saved, plan: Callable[[Any, Saved], Later]) -> Later:
    values = [plan(key, child) for key, child in (saved.children or {}).items()]
    return lambda: saved.make([value() for value in values])


def _plain_value(saved: Saved) -> Any:
    """A short list has an entry for each item, and a long one is one value."""
    return saved.make() if saved.children is None else [child.make() for child in saved.children.values()]


def is_usual_optimizer(saved: Saved) -> bool:
    """Whether its state has the form that torch's own have."""
    state, groups = ((saved.children or {}).get(name) for name in ("state", "param_groups"))
    if state is None or state.children is None or groups is None or groups.children is None:
        return False
    listed = [(group.children or {}).get("params") for group in groups.children.values()]
    return all(params is not None and not params.has_tensors() for params in listed)
