"""The globals and class attributes that a library's running code names. They hold its settings and patches.

Most of them are the library's own business: caches, counters, and values that differ from process to process. So a
difference counts only if the user's code is involved, or if nothing in the library can account for it.
"""

import os
import re
import sys
import types
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from snapshot.formats.inputs import LIBRARY_VALUES, Input
from snapshot.inputs.checking import distributions
from snapshot.inputs.checking.memory import assignments, outlines, program
from snapshot.inputs.checking.memory.assignments import Start
from snapshot.keys import found
from snapshot.keys.origins import definitions, packages
from snapshot.keys.walk.digests import PRIMITIVES

ADDED = "*"  # In place of a name: what has been added to a class, and so hides what it inherits.
SUBCLASSES = "__subclasses__"  # The same for which subclasses of it the user has.
OF_A_WHOLE_CLASS = (ADDED, SUBCLASSES)

_AS_DEFINED = "="
_DEFAULTS = ("__defaults__", "__kwdefaults__")
_CONTAINERS = (dict, list, set)
_PLAIN = (*PRIMITIVES, *_CONTAINERS, tuple, frozenset, re.Pattern)


class Holder(NamedTuple):
    """A module of a library, or a class in one."""

    module: str
    qualname: str = ""

    def path(self, name: str) -> str:
        return f"{self.qualname}.{name}" if self.qualname else name


class ValueReading(NamedTuple):
    """Of one value."""

    data: str
    users: str = ""  # Of the user's objects in it.
    is_set: bool = False  # Whether the user's program was seen to have set it.
    fields: str = ""  # Of the attributes inside it that the program may have assigned.

    @property
    def is_as_defined(self) -> bool:
        """Whether it is of a library's function or class of that very name, which holds nothing. Most values are."""
        return self.data.startswith(_AS_DEFINED)


def _is_as_defined(value: Any, name: str) -> bool:
    cls = type(value)
    if cls is property or cls is classmethod or cls is staticmethod:
        return _is_as_defined(value.fget if cls is property else value.__func__, name)
    if cls is types.FunctionType:
        attributes = vars(value)
        if value.__name__ != name or "registry" in attributes or packages.of_globals(value.__globals__) is None:
            return False
        if value.__closure__ and any(type(each) in _CONTAINERS for each in definitions.closure(value).values()):
            return False
        return "__wrapped__" not in attributes or _is_as_defined(attributes["__wrapped__"], name)
    return issubclass(cls, type) and value.__name__ == name and not definitions.is_users_class(value)


def read(holder: Any, name: str) -> ValueReading:
    if name == ADDED:
        added = _added_to(holder)
        return ValueReading("", outlines.of_data(added) if added else "")
    if name == SUBCLASSES:
        return ValueReading("", outlines.of_users_objects(_users_subclasses(holder)))
    if (value := vars(holder).get(name, found.ABSENT)) is found.ABSENT:
        return ValueReading("")
    if _is_as_defined(value, name):
        return ValueReading(_AS_DEFINED + outlines.of_defaults(value))
    users = "" if type(value) in PRIMITIVES else outlines.of_users_objects(found.users_objects(value))
    return ValueReading(outlines.of_data(value), users)


def _users_subclasses(cls: type) -> list[type]:
    classes = [cls]
    for each in classes:
        classes += type.__subclasses__(each)
    return list(filter(definitions.is_users_class, classes))


def _added_to(cls: type) -> list[str]:
    own = packages.members_of(cls.__module__)

    def is_added(name: str, member: Any) -> bool:
        if type(member) is types.FunctionType:
            return member.__globals__ is not own and definitions.is_users_code(member.__code__, member.__globals__)
        if type(member) in _CONTAINERS:
            return not name.startswith("_") and any(name in vars(base) for base in cls.__mro__[1:])
        if type(member) is property:
            return found.is_users(member.fget)
        return type(member) in (staticmethod, classmethod) and found.is_users(member.__func__)

    return sorted(name for name, member in vars(cls).copy().items() if is_added(name, member))


class Judge:
    """Tells a setting from a library's own state. It reads the user's program at most once."""

    @cached_property
    def program(self) -> program.Program:
        return program.as_loaded()

    def has_set_defaults(self, name: str) -> bool:
        return name in self.program.mentioned and not self.program.assigned.isdisjoint(_DEFAULTS)

    def is_set(self, holder: Holder, name: str, ran: Collection[str]) -> bool:
        """Whether the program may have set it. `ran` are the functions of that module which the pass ran."""
        mentioned, value = self.program.mentioned, found.value_at(holder.module, holder.path(name))
        if name in self.program.assigned and (holder.module.partition(".")[0] in mentioned or not name.islower()):
            return True
        if not _is_data(value) or holder.module.partition(".")[0] not in mentioned:
            return False
        is_handled = name in self.program.taken and not _is_fixed(value)
        is_in_reach = is_handled or self._calls_a_setter(holder, name, value, ran)
        return is_in_reach and not any(assignments.is_setter(code, name) for code in _writers(holder, name, ran))

    def assigned_fields(self, holder: Holder, name: str, more_names: Collection[str] = ()) -> str:
        """Those of the value as it is now. They count even in what the library itself has made, or also changes."""
        names = set(more_names)
        if holder.module.partition(".")[0] in self.program.mentioned:
            names |= self.program.assigned
        return outlines.of_fields(found.value_at(holder.module, holder.path(name)), names) if names else ""

    def _calls_a_setter(self, holder: Holder, name: str, value: Any, ran: Collection[str]) -> bool:
        """Directly, or through a function that calls one."""
        mentioned = self.program.mentioned
        offered = packages.members_of(holder.module.partition(".")[0])
        front = [offered[each] for each in offered.keys() & mentioned]
        if any(type(each) is types.MethodType and each.__self__ is value for each in front):
            return True
        functions = assignments.functions_of(holder.module)
        called = [code for code in functions if code.co_name in mentioned and code.co_qualname not in ran]
        called += [each.__code__ for each in front if type(each) is types.FunctionType and each.__qualname__ not in ran]
        getters = {code.co_name for code in functions if name in code.co_names and not code.co_argcount}
        if any(assignments.changes_result_of(code, getters) for code in called):
            return True
        inner = {each for code in called for each in code.co_names}
        called += [code for code in functions if code.co_name in inner and code.co_qualname not in ran]
        return any(assignments.writes(code, name) and assignments.is_setter(code, name) for code in called)

    def counts(self, holder: Holder, name: str, then: ValueReading, now: ValueReading, values: "ModuleValues") -> bool:
        """For one of those `values` that differs."""
        ran = values.ran
        if then.is_set or name in OF_A_WHOLE_CLASS:
            return True
        if then.is_as_defined and now.is_as_defined:
            return self.has_set_defaults(name)
        if self.assigned_fields(holder, name, outlines.names_in(then.fields)) != then.fields:
            return True
        if then.users != now.users:
            return not _writers(holder, name, ran) or name in self.program.assigned
        if not now.data:  # A package may load its members on first use.
            return False
        return self.is_set(holder, name, ran) or self._is_unaccounted(holder, name, then) or values.has_new_origins()

    def _is_unaccounted(self, holder: Holder, name: str, then: ValueReading) -> bool:
        """Whether neither the library's code nor chance can have changed it."""
        value = found.value_at(holder.module, holder.path(name))
        if holder.qualname or not (_is_data(value) or issubclass(type(value), types.ModuleType)):
            return False
        if any(assignments.writes(code, name) for code in assignments.functions_of(holder.module)):
            return False
        start, constant = assignments.beginning(holder.module, name)
        if start == Start.CONSTANT:  # Another package may assign it as the pipeline imports that.
            return type(value) is not type(constant) or value != constant or self.program.assigns_by_name
        if start == Start.FROM_VARIABLE and type(value) in (int, float):
            return True
        if issubclass(type(value), types.ModuleType):  # An optional package has come. A library's own proxy has not.
            return outlines.is_of_module_or_none(then.data)
        if value is None or type(value) is bool or start == Start.TABLE:
            return True
        return start == Start.FROM_OTHERS and type(value) in _PLAIN


def _is_data(value: Any) -> bool:
    is_descriptor = hasattr(type(value), "__get__") or hasattr(type(value), "__set__")
    is_code = callable(value) or is_descriptor or issubclass(type(value), types.ModuleType)
    return value is not found.ABSENT and value is not os.environ and not is_code


def _is_fixed(value: Any) -> bool:
    return type(value) in PRIMITIVES or type(value) in (tuple, frozenset)


def _writers(holder: Holder, name: str, ran: Collection[str]) -> list[types.CodeType]:
    """The functions that the pass ran and that write to it, as to a cache."""
    functions = assignments.functions_of(holder.module)
    return [code for code in functions if code.co_qualname in ran and assignments.writes(code, name)]


def origins_of(module: str) -> dict[str, str]:
    """The versions of the other packages that its globals come from. Its import may have made values from theirs."""
    names = set()
    for value in list(packages.members_of(module).values()):
        if type(value) is types.ModuleType:
            names.add(vars(value).get("__name__"))
        elif type(value) is types.FunctionType or type(value) is type:
            names.add(value.__module__)
    others = set(map(packages.of_module, names)) - {packages.of_module(module)}
    return {each.name: distributions.installed_version(each.name) for each in others if each and each.record}


class ModuleValues(NamedTuple):
    module: str
    ran: list[str]  # The qualified names of its functions that the pass ran.
    readings: dict[str, dict[str, Any]]  # By the qualified name of a class, or none, and then by name.
    origins: dict[str, str]

    def has_new_origins(self) -> bool:
        return any(distributions.installed_version(name) != version for name, version in self.origins.items())

    def as_input(self) -> Input:
        return Input.described(LIBRARY_VALUES, f"a value in {self.module}", self)

    def differences(self) -> Iterator[tuple[Holder, str, ValueReading, ValueReading]]:
        """Each with its reading then and now. A module that is not loaded has what its import will give it."""
        for qualname, readings in self.readings.items():
            holder = found.value_at(self.module, qualname)
            for name, fields in readings.items():
                now = ValueReading("") if holder is found.ABSENT else read(holder, name)
                if len(fields) == 1 and (holder is found.ABSENT or (now.data == fields[0] and not now.users)):
                    continue
                then = ValueReading(*fields)
                if (now.data, now.users) != (then.data, then.users):
                    yield Holder(self.module, qualname), name, then, now


def describe(holder: Holder, name: str) -> str:
    if name == ADDED:
        return f"what the program has added to {holder.module}.{holder.qualname}"
    if name == SUBCLASSES:
        return f"the list of subclasses of {holder.module}.{holder.qualname}"
    return holder.path(name) if holder.module == "builtins" else f"{holder.module}.{holder.path(name)}"


def is_loaded(module: str) -> bool:
    return module in sys.modules and found.value_at(module, "") is not found.ABSENT
