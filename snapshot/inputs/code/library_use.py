"""What the code that a pass runs names of libraries: packages, globals, and attributes of classes.

Each value is read as the first function that names it starts, and so before that can change it.
"""

import builtins
import dis
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from snapshot import libraries
from snapshot.formats.inputs import Input
from snapshot.inputs.checking.memory import library_values
from snapshot.inputs.checking.memory.library_values import (
    ADDED,
    OF_A_WHOLE_CLASS,
    SUBCLASSES,
    Holder,
    Judge,
    ModuleValues,
    ValueReading,
)
from snapshot.inputs.code.installed import Installed
from snapshot.keys import found
from snapshot.keys.origins import definitions, lazy, packages
from snapshot.keys.walk.digests import PRIMITIVES
from snapshot.keys.walk.reach import Body

# Their values describe the process, and decide no element.
_OF_THE_PROCESS = frozenset(
    {"sys", "threading", "logging", "warnings", "_py_warnings", "importlib", "_frozen_importlib", "zipimport"}
    | {"_frozen_importlib_external", "atexit", "signal", "weakref", "_weakrefset", "abc", "typing", "linecache", "gc"}
    | {"asyncio", "concurrent", "multiprocessing", "contextlib", "snapshot"}
)
_IMMUTABLE_TYPE = 1 << 8
_IMPORT = dis.opmap["IMPORT_NAME"]


def describes_the_process(module: str) -> bool:
    return module.partition(".")[0] in _OF_THE_PROCESS


def _names_of_owner(value: Any, members: dict[str, Any]) -> list[str]:
    """For a module's function that is really a method of one of its globals. A generator's state is no setting."""
    if type(value) is not MethodType or libraries.global_generator(value.__self__) is not None:
        return []
    return [name for name, member in members.copy().items() if member is value.__self__]


def imports_in(code: CodeType, package: str | None) -> list[str]:
    """The modules that its import statements name."""
    if _IMPORT not in code.co_code[::2]:
        return []
    names, steps = [], [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for index, step in enumerate(steps):
        if step.opcode == _IMPORT:
            level = steps[index - 2].argval
            base = (package or "").rsplit(".", level - 1)[0] if isinstance(level, int) and level else ""
            names.append(".".join(filter(None, (base, step.argval))))
    return names


class LibraryUse:
    """Of the source, or of `preprocess`."""

    def __init__(
        self,
        judge: Judge,
        readings: dict[tuple[Holder, str], ValueReading],
        on_users_objects: Callable[[Holder, str], None],
    ) -> None:
        """`readings` are those of the whole pass so far."""
        self._judge, self._readings, self._on_users_objects = judge, readings, on_users_objects
        self.installed = Installed()
        self.names: set[str] = set()  # All that the code mentions, and the dotted names of modules' members.
        self.packages: set[str] = set()  # Top-level modules.
        self.ran: dict[str, set[str]] = defaultdict(set)  # The qualified names of libraries' functions, by module.
        self.holders: set[Holder] = set()
        self.set_by_program: list[tuple[Holder, str]] = []
        self._noted: set[tuple[Holder, str]] = set()
        self._new: list[tuple[Holder, str]] = []
        self._classes: set[type] = set()
        self._members: dict[str, list[tuple[Holder, type]]] = defaultdict(list)  # Of classes, until code names them.
        self._awaited: list[tuple[str, set[str]]] = []  # Modules that code is about to import, with its names.

    def note_library_code(self, body: Body) -> None:
        code, module = body.code, body.namespace.get("__name__")
        if not isinstance(module, str) or module not in sys.modules:
            return
        self.ran[module].add(code.co_qualname)
        self.installed.add(packages.of_globals(body.namespace))
        owner = found.value_at(module, code.co_qualname.rpartition(".")[0])
        for value in (owner, *(type(body.variables.get(name)) for name in code.co_varnames[:1] if name == "self")):
            if issubclass(type(value), type):
                self.add_class(value)
        if SUBCLASSES in code.co_names:
            self._note_subclasses([owner, *body.variables.values(), *map(body.namespace.get, code.co_names)])
        imported = imports_in(code, body.namespace.get("__package__"))
        self.note_names({*code.co_names, code.co_name}, [sys.modules[module]], imported)

    def _note_subclasses(self, values: list[Any]) -> None:
        """Of the classes among them."""
        for cls in (value for value in values if issubclass(type(value), type)):
            for base, holder in self._holders_of(cls):
                if base is cls:
                    self._read(holder, cls, SUBCLASSES)

    def note_users_code(self, body: Body) -> None:
        code, namespace = body.code, body.namespace
        values = [*(namespace[name] for name in code.co_names if name in namespace), *body.variables.values()]
        self.note_names(set(code.co_names), values, imports_in(code, namespace.get("__package__")))

    def note_names(self, names: set[str], values: Iterable[Any], imported: list[str]) -> None:
        """For code that has these `names`, holds these `values`, and imports these modules."""
        for name in names - self.names:
            for holder, cls in self._members.pop(name, ()):
                self._read(holder, cls, name)
        self.names |= names
        self._awaited += [(module, names) for module in imported if not library_values.is_loaded(module)]
        modules = (sys.modules.get(each) for module in imported for each in (module, module.partition(".")[0]))
        met: set[int] = set()
        for value in (builtins, *values, *modules):
            self._follow(value, names, met)

    def _follow(self, value: Any, names: set[str], met: set[int]) -> None:
        """A function written in Python tells of itself if it runs."""
        cls = type(value)
        if cls in PRIMITIVES or cls is FunctionType or id(value) in met or lazy.is_unloaded(value):
            return
        met.add(id(value))
        if issubclass(cls, ModuleType):
            self._visit(value, names, met)
        elif issubclass(cls, type):
            self.add_class(value)
        elif cls.__name__ == "builtin_function_or_method":
            self._note_module(str(value.__module__))
            self.names.add(f"{str(value.__module__).lstrip('_')}.{value.__name__}")
        else:
            self.add_class(cls)

    def _note_module(self, name: str) -> bool:
        """Returns whether its values count."""
        top = name.partition(".")[0]
        if describes_the_process(name) or name not in sys.modules or (package := packages.of_module(name)) is None:
            return False
        self.installed.add(package)
        self.packages.update((top, top.lstrip("_")))
        return True

    def _visit(self, module: ModuleType, names: set[str], met: set[int]) -> None:
        members = packages.members(module)
        name = str(members.get("__name__"))
        counts = self._note_module(name)
        if not counts and packages.of_module(name) is not None:
            return
        for member in [each for each in names if each in members and not each.startswith("__")]:
            if counts:
                self.names.add(f"{name}.{member}")
                for each in (member, *_names_of_owner(members.get(member), members)):
                    self._read(Holder(name), module, each)
            self._follow(members.get(member), names, met)

    def add_class(self, cls: type) -> None:
        if cls not in self._classes:
            for base, holder in self._holders_of(cls):
                if base not in self._classes:
                    self._classes.add(base)
                    self._add_members(holder, base)
            self._classes.add(cls)

    def _holders_of(self, cls: type) -> Iterator[tuple[type, Holder]]:
        """It and its bases, as far as a program can assign to them and another process can find them."""
        for base in cls.__mro__:
            holder = Holder(str(base.__module__), base.__qualname__)
            if (
                self._note_module(holder.module)
                and not base.__flags__ & _IMMUTABLE_TYPE
                and found.value_at(*holder) is base
            ):
                yield base, holder

    def _add_members(self, holder: Holder, cls: type) -> None:
        self._read(holder, cls, ADDED)
        scratch = libraries.scratch_of(cls)
        for name, member in vars(cls).copy().items():
            if name in scratch:
                continue
            if name.startswith("__") and type(member) is not FunctionType:
                continue
            if name in self.names:
                self._read(holder, cls, name)
            else:
                self._members[name].append((holder, cls))

    def add_classes_of(self, package: str, with_members: bool) -> None:
        """Those at its top level, whose methods may be all C. `with_members`, their tables count unnamed."""
        for cls in [member for member in list(packages.members_of(package).values()) if issubclass(type(member), type)]:
            if with_members:
                self.add_class(cls)
            for base, holder in self._holders_of(cls) if str(cls.__module__).lstrip("_").startswith(package) else ():
                members = vars(base).copy() if with_members else {}
                tables = [name for name, member in members.items() if type(member) is dict]
                for name in (ADDED, *(name for name in tables if not name.startswith("__"))):
                    self._read(holder, base, name)

    def add_patched_classes(self, module: str, assigned: set[str]) -> None:
        """Those at its top level that have an attribute which the program may have assigned."""
        for member in list(packages.members_of(module).values()):
            if issubclass(type(member), type) and not assigned.isdisjoint(vars(member)):
                self.add_class(member)

    def _read(self, holder: Holder, owner: Any, name: str) -> None:
        if (holder, name) in self._noted:
            return
        if (holder, name) not in self._readings:
            reading = library_values.read(owner, name)
            if name not in OF_A_WHOLE_CLASS and not reading.is_as_defined:
                reading = reading._replace(fields=self._judge.assigned_fields(holder, name))
            self._readings[holder, name] = reading
        # Only now, since reading may fail or be interrupted.
        self._noted.add((holder, name))
        self._new.append((holder, name))
        self.holders.add(holder)
        if self._readings[holder, name].users and name not in OF_A_WHOLE_CLASS:
            self._on_users_objects(holder, name)

    def take_over(self, values: ModuleValues) -> Iterator[tuple[Holder, str, ValueReading, ValueReading]]:
        """For those that a worker has read. Yields each that differs here, with both readings."""
        self.ran[values.module].update(values.ran)
        for qualname, readings in values.readings.items():
            holder, owner = Holder(values.module, qualname), found.value_at(values.module, qualname)
            for name, fields in readings.items():
                theirs = ValueReading(*fields[:2])
                if owner is found.ABSENT:
                    self._readings.setdefault((holder, name), theirs)
                self._read(holder, owner, name)
                ours = self._readings[holder, name]
                if (ours.data, ours.users) != (theirs.data, theirs.users):
                    yield holder, name, theirs, ours

    def is_set(self, holder: Holder, name: str) -> bool:
        """For a value that has been read."""
        if name in OF_A_WHOLE_CLASS:
            return False
        if self._readings[holder, name].is_as_defined:
            return self._judge.has_set_defaults(name)
        return self._judge.is_set(holder, name, self.ran.get(holder.module, ()))

    def take_inputs(self, loaded_before: set[str]) -> Iterator[Input]:
        """Those that are new. The program can have set nothing in a module that was not loaded before the pass."""
        awaited, self._awaited = self._awaited, []
        for module, names in awaited:
            if library_values.is_loaded(module):
                self.note_names(names, (), [module])
            else:
                self._awaited.append((module, names))
        new, self._new = self._new, []
        by_module: dict[str, ModuleValues] = {}
        for holder, name in new:
            module, reading = holder.module, self._readings[holder, name]
            if module not in by_module:
                by_module[module] = ModuleValues(
                    module, sorted(self.ran.get(module, ())), {}, library_values.origins_of(module)
                )
            if module not in loaded_before:
                fields: tuple[Any, ...] = (reading.data,) if not reading.users else ()
            else:
                reading = reading._replace(is_set=self.is_set(holder, name))
                if reading.is_set:
                    self.set_by_program.append((holder, name))
                fields = reading if reading.is_set or reading.users or reading.fields else (reading.data,)
            if fields:
                by_module[module].readings.setdefault(holder.qualname, {})[name] = fields
        return (values.as_input() for values in by_module.values())


def reads_attribute(code: CodeType, name: str) -> bool:
    """Whether it looks at that attribute, and does not just copy it to a wrapper."""
    if name not in code.co_names and name not in code.co_consts:
        return False
    uses = {step.opname for step in dis.get_instructions(code) if type(step.argval) is str and step.argval == name}
    return (
        "STORE_ATTR" not in uses and not uses.isdisjoint(("LOAD_ATTR", "LOAD_CONST")) and definitions.is_function(code)
    )
