"""What the script has put into modules that a worker would load afresh, and so has to be sent."""

import sys
from collections.abc import Iterable
from types import FunctionType, ModuleType
from typing import Any

from snapshot.inputs.checking.memory import assignments, library_values
from snapshot.inputs.checking.memory.assignments import Start
from snapshot.inputs.checking.memory.program import Program
from snapshot.inputs.code import sources
from snapshot.inputs.code.library_use import describes_the_process
from snapshot.keys import found
from snapshot.keys.origins import definitions, packages
from snapshot.keys.walk.digests import PRIMITIVES

Values = dict[tuple[str, str], Any]  # By module and dotted name.

_TABLES = (dict, list, set)
_LARGEST_TABLE = 10_000


def _named_libraries(program: Program) -> list[str]:
    named = (module for module in list(sys.modules) if module.rpartition(".")[2] in program.mentioned)
    loaded = (module for module in named if not describes_the_process(module) and library_values.is_loaded(module))
    return [module for module in loaded if packages.of_module(module) is not None]


def assigned_values(program: Program, users_modules: Iterable[str]) -> Values:
    """By an assignment, or by a library's setter."""
    assigned = {}
    for module in filter(sources.loaded_from, users_modules):
        members = packages.members_of(module)
        for name in program.mentioned.intersection(definitions.member_names(members)):
            if not callable(members[name]) and not isinstance(members[name], ModuleType):
                assigned[module, name] = members[name]
        assigned |= _assigned_in(module, program)
    for module in _named_libraries(program):
        assigned |= _assigned_in(module, program)
        assigned |= _assigned_in_objects(module, program)
        for function in _called_in(module, program):
            namespace, code = function.__globals__, function.__code__
            for name in namespace.keys() & set(code.co_names):
                if _is_plain(namespace[name]) and assignments.takes_its_value(code, name):
                    assigned[namespace["__name__"], name] = namespace[name]
    return assigned


def filled_tables(program: Program) -> Values:
    """The options and registries of libraries that it may have added to, without the library's own objects."""
    places: set[tuple[str, str]] = set()
    for module in _named_libraries(program):
        places.update((module, name) for name in program.taken & packages.members_of(module).keys())
        for function in _called_in(module, program):
            for code in definitions.nested(function.__code__):
                written = (name for name in code.co_names if assignments.writes(code, name))
                home = function.__globals__["__name__"]
                places.update((home, name) for name in written if assignments.is_setter(code, name))
    tables = {(module, name): found.value_at(module, name) for module, name in sorted(places) if "__" not in name}
    return {place: entries for place, table in tables.items() if (entries := _portable_entries(table))}


def _portable_entries(table: Any) -> Any:
    if type(table) not in _TABLES or len(table) > _LARGEST_TABLE:
        return None
    if type(table) is dict:
        return {key: value for key, value in table.copy().items() if _is_plain(key) and _is_portable(value)}
    return table if all(map(_is_portable, list(table))) else None


def _is_portable(value: Any) -> bool:
    return _is_plain(value) or bool(found.users_objects(value))


def _is_plain(value: Any, levels: int = 4) -> bool:
    if type(value) in (*_TABLES, tuple, frozenset) and levels:
        entries = list(value.copy().items() if type(value) is dict else value)
        return all(_is_plain(entry, levels - 1) for entry in entries)
    return type(value) in PRIMITIVES


def _called_in(module: str, program: Program) -> list[FunctionType]:
    members = packages.members_of(module)
    functions = (members[name] for name in program.mentioned & members.keys() if type(members[name]) is FunctionType)
    return [each for each in functions if packages.members_of(each.__globals__.get("__name__", "")) is each.__globals__]


def _assigned_in(module: str, program: Program) -> Values:
    members = packages.members_of(module)
    classes = [name for name in program.mentioned & members.keys() if issubclass(type(members[name]), type)]
    paths = [f"{cls}.{name}" for cls in classes for name in program.assigned & vars(members[cls]).keys()]
    values = {path: found.value_at(module, path) for path in (*program.assigned & members.keys(), *paths)}
    return {
        (module, path): value
        for path, value in values.items()
        if "__" not in path and _is_assigned(module, path, value)
    }


def _assigned_in_objects(module: str, program: Program) -> Values:
    """The plain attributes of the module's own objects, such as one that holds its settings."""
    members = packages.members_of(module)
    assigned: Values = {}
    for name in program.taken & members.keys():
        if not callable(members[name]) and not isinstance(members[name], ModuleType):
            attributes = packages.members(members[name])
            names = (each for each in program.assigned & attributes.keys() if _is_plain(attributes[each]))
            assigned |= {(module, f"{name}.{each}"): attributes[each] for each in names}
    return assigned


def _is_assigned(module: str, path: str, value: Any) -> bool:
    if type(value) in PRIMITIVES:
        return assignments.beginning(module, path) != (Start.CONSTANT, value)
    function = value.__func__ if type(value) in (staticmethod, classmethod) else value
    if type(function) is FunctionType:
        is_users = definitions.is_users_code(function.__code__, function.__globals__)
        return is_users and definitions.module_name(function.__globals__) != module
    return module == "builtins" and not callable(value)
