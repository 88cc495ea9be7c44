"""Hashes a config by the fields that the code reads. Where it lets go of an object, all of that object counts."""

import dataclasses
import functools
import inspect
import os
import sys
import types
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from snapshot import libraries
from snapshot.formats.values import records
from snapshot.keys.bytecode.analysis import analyze
from snapshot.keys.bytecode.uses import ATTRIBUTE, BY_NAME, CALL, GET, KEY, PASS, STORE, TEST, WHOLE, Callee, Use
from snapshot.keys.origins import definitions, lazy, packages
from snapshot.keys.walk import described
from snapshot.keys.walk.base import Scope, Walk
from snapshot.keys.walk.digests import PRIMITIVES, digest_of
from snapshot.keys.walk.objects import cached_properties
from snapshot.keys.walk.reach import Variable
from snapshot.keys.walk.upstream import UPSTREAM, Upstream
from snapshot.keys.walk.values import IGNORED, Unhashable
from snapshot.libraries import config_trees

CAPTURED = "a captured variable"  # Among assigned names, it stands for any.

_ABSENT: Any = object()
_UNCHANGING = (*PRIMITIVES, tuple, frozenset, type, types.FunctionType, os.PathLike)
_DICTS = (dict, OrderedDict, types.MappingProxyType)
_FIELD_DESCRIPTORS = ("member_descriptor", "_tuplegetter")
_PLAIN_LOOKUPS = (object.__getattribute__, tuple.__getattribute__, types.SimpleNamespace.__getattribute__)
_MOST_DETAILS = 200  # Fields of a whole object that `explain` can name. Each is stored.


class Place(NamedTuple):
    """Where a value lies: in the part of the key with this `label`, as the code would spell its `path`."""

    label: str
    path: str
    is_root: bool = True

    def inside(self, step: str) -> "Place":
        return Place(self.label, self.path + step, False)

    def __str__(self) -> str:
        return self.label if self.is_root else f"{self.path} ({self.label})"


def is_users_function(value: Any) -> bool:
    return (
        type(value) is types.FunctionType
        and packages.of_globals(value.__globals__) is None
        and UPSTREAM not in vars(value)
    )


def has_fields(value: Any) -> bool:
    """Whether it is a config, or an object or class of the user's, whose attributes are found in the usual way."""
    if isinstance(value, type):
        return type(value) is type and packages.of_module(value.__module__) is None
    cls: Any = type(value)
    if cls.__getattribute__ not in _PLAIN_LOOKUPS or described.function_for(cls) or issubclass(cls, Upstream):
        return False
    namespaces = types.SimpleNamespace, getattr(sys.modules.get("argparse"), "Namespace", types.SimpleNamespace)
    is_config = (
        issubclass(cls, namespaces) or dataclasses.is_dataclass(cls) or packages.of_module(cls.__module__) is None
    )
    return is_config and not libraries.is_inert(value)


def _in_class(cls: type, name: str) -> tuple[Any, type]:
    return next(((vars(base)[name], base) for base in cls.__mro__ if name in vars(base)), (_ABSENT, cls))


def _spelled(kind: str, name: Any) -> str:
    return f".{name}" if kind in (ATTRIBUTE, BY_NAME) else f"[{name!r}]"


class Fields:
    def __init__(self, walker: Walk) -> None:
        self._walker = walker
        self._followed: dict[tuple[Any, ...], bytes] = {}  # Parameters, by their function, value and `self`.
        self._following: set[tuple[Any, ...]] = set()
        self._detailed: set[str] = set()
        self._mutables: dict[int, tuple[int, Any]] = {}  # By id, with the order in which they were met.
        self.handed: list[tuple[set[str], Any, Place]] = []  # To a function that was found by way of these names.

    def digest(self, value: Any, uses: Iterable[Use], place: Place, scope: Scope) -> bytes:
        first_uses: dict[Any, Use] = {}
        for use in uses:
            first_uses.setdefault(use.chain, use)
        return digest_of([self._follow(value, use, place, scope) for use in first_uses.values()])

    def parameter(
        self,
        function: Any,
        which: int | str,
        value: Any,
        place: Place,
        owner: Any = _ABSENT,
        unused: Iterable[Use] = WHOLE,
    ) -> bytes:
        """Of `value` as an argument of `function`, which is a method of `owner` if there is one.

        What the user passes counts even if it is `unused`: it may be a version.
        """
        if not is_users_function(function):
            return self._whole(value, place, "")
        analysis = analyze(function.__code__)
        if (variable := analysis.parameters.get(which)) is None:
            return self._whole(value, place, self._site(function.__globals__, function.__code__.co_firstlineno))
        identity = id(function), variable, id(value), id(owner), place
        if identity[:-1] in self._following:
            return b"recursion"
        if identity not in self._followed:
            self._following.add(identity[:-1])
            bound = {variable: value} | (
                {} if owner is _ABSENT or 0 not in analysis.parameters else {analysis.parameters[0]: owner}
            )
            scope = Scope.of(analysis, function.__globals__, definitions.closure(function), **bound)
            self._walker.reach.objects[id(value)] = value
            try:
                self._followed[identity] = self.digest(value, analysis.variables[variable] or unused, place, scope)
            finally:
                self._following.remove(identity[:-1])
        return self._followed[identity]

    def method(self, function: Any, owner: Any, place: Place) -> bytes:
        return digest_of(self._walker.value(function), self.parameter(function, 0, owner, place, unused=()))

    def after_rebinding(self, assigned: set[str]) -> list[bytes]:
        """Of what was handed to a function whose name the code assigns, so that another may get it."""
        doubted = [entry for entry in self.handed if not entry[0].isdisjoint(assigned)]
        self.handed = [entry for entry in self.handed if entry[0].isdisjoint(assigned)]
        return [self._whole(value, place, "") for _, value, place in doubted]

    @staticmethod
    def _site(namespace: Mapping[str, Any], line: int) -> str:
        return f"{definitions.file_of(namespace)}:{line}" if line else ""

    def _follow(self, value: Any, use: Use, place: Place, scope: Scope) -> bytes:
        walker = self._walker
        if not place.is_root and walker.ignored.has_field(place.path):
            return walker.left_out(value)
        if walker.is_ignored(value):
            return walker.value(value)
        if isinstance(value, types.ModuleType):
            return walker.use_of_module(value, use, scope)
        if (
            type(value) is types.MethodType
            and is_users_function(value.__func__)
            and use.chain[:1] != ((ATTRIBUTE, "__self__"),)
        ):
            return self.method(value.__func__, value.__self__, Place(place.label, "self", False))
        # Two empty lists differ once the code has added to one of them.
        which = (
            None
            if isinstance(value, _UNCHANGING)
            else self._mutables.setdefault(id(value), (len(self._mutables), value))[0]
        )
        found = self._narrowed(value, use, place, scope) if use.chain else None
        return digest_of(
            self._whole(value, place, self._site(scope.namespace, use.line)) if found is None else found, which
        )

    def _narrowed(self, value: Any, use: Use, place: Place, scope: Scope) -> bytes | None:
        """None if all of `value` counts."""
        (kind, name), rest = use.chain[0], Use(use.chain[1:], use.line)
        has_own_lookup = libraries.has_fields(value) and not described.function_for(type(value))
        if has_own_lookup and kind in (ATTRIBUTE, BY_NAME, KEY, GET):
            self._walker.reach.objects[id(value)] = value
            if (field := libraries.field_of(value, name, is_attribute=kind in (ATTRIBUTE, BY_NAME))) is not None:
                return self._field(None, field.value, kind, name, rest, place, scope)
        is_dict, is_tree = type(value) in _DICTS, config_trees.is_config(value)
        if not (is_dict or is_tree or has_fields(value) or (has_own_lookup and kind in (TEST, PASS))):
            return None
        self._walker.reach.objects[id(value)] = value
        if kind == TEST:
            return b"not None"
        if kind == PASS:
            return self._passed(value, name, place, scope)
        if is_tree:
            is_field = kind in (KEY, GET) or (kind in (ATTRIBUTE, BY_NAME) and not hasattr(type(value), str(name)))
            return self._field(*config_trees.child(value, name), kind, name, rest, place, scope) if is_field else None
        if is_dict:
            return (
                self._field(value, value.get(name, _ABSENT), kind, name, rest, place, scope)
                if kind in (KEY, GET)
                else None
            )
        if kind == STORE:
            cls: Any = type(value)
            is_plain = cls.__setattr__ in (object.__setattr__, types.SimpleNamespace.__setattr__)
            return b"store" if is_plain and not hasattr(_in_class(cls, name)[0], "__set__") else None
        if kind in (CALL, KEY):
            method = _in_class(type(value), "__call__" if kind == CALL else "__getitem__")[0]
            return self.method(method, value, place) if is_users_function(method) else None
        if kind == GET or not isinstance(name, str):
            return None
        found = self._attribute(value, kind, name, rest, place, scope)
        member = _in_class(value if isinstance(value, type) else type(value), name)[0]
        return found and digest_of(found, type(member).__name__ if hasattr(type(member), "__get__") else None)

    def _field(self, holder: Any, value: Any, kind: str, name: Any, rest: Use, place: Place, scope: Scope) -> bytes:
        inner = place.inside(_spelled(kind, name))
        if holder is not None and self._walker.reach.has_room and not self._walker.ignored.has_field(inner.path):
            self._walker.reach.inner.append(Variable(str(inner), holder, name))
        try:
            return (
                b"absent"
                if value is _ABSENT or value is config_trees.ABSENT
                else self._follow(value, rest, inner, scope)
            )
        except Unhashable as error:
            error.route.append(_spelled(kind, name))
            raise

    def _attribute(self, value: Any, kind: str, name: str, rest: Use, place: Place, scope: Scope) -> bytes | None:
        """Looks it up as the interpreter does, but runs no code."""
        is_class = isinstance(value, type)
        cls = value if is_class else type(value)
        member, base = _in_class(cls, name)
        own = None if is_class else getattr(value, "__dict__", None)
        if name.startswith("__") and not is_users_function(member):
            return None
        if type(member).__name__ in _FIELD_DESCRIPTORS and not is_class:
            return self._field(None, getattr(value, name, _ABSENT), kind, name, rest, place, scope)
        if isinstance(member, property | functools.cached_property) and not is_class:
            getter = member.fget if isinstance(member, property) else member.func
            if own is not None and isinstance(member, functools.cached_property):
                self._walker.note_cached_property(cls, name, own)
            if not is_users_function(getter) or hasattr(cls, "__getattr__"):
                return None
            return self.method(getter, value, place)
        if hasattr(type(member), "__set__"):
            return None
        if own is not None and name in own:
            return self._field(own, own[name], kind, name, rest, place, scope)
        if member is _ABSENT:
            if is_class or hasattr(cls, "__getattr__"):
                return None
            return self._field(own, _ABSENT, kind, name, rest, place, scope)
        if not hasattr(type(member), "__get__"):
            if own is not None and self._walker.reach.has_room:
                self._walker.reach.inner.append(Variable(str(place.inside(f".{name}")), own, name))
            if self._walker.ignored.has_field(f"{place.path}.{name}"):
                return IGNORED
            label = f"attribute `{base.__qualname__}.{name}`"
            self._walker.reach.names.append(Variable(label, vars(base), name))
            return self._follow(member, rest, Place(label, f"{place.path}.{name}"), scope)
        if type(member) is staticmethod or (is_class and is_users_function(member)):
            return self._walker.value(member)
        if type(member) is classmethod and is_users_function(member.__func__):
            return self.method(member.__func__, cls, place)
        is_looked_into = rest.chain[:1] and rest.chain[0].kind in (ATTRIBUTE, BY_NAME)
        return self.method(member, value, place) if is_users_function(member) and not is_looked_into else None

    def _passed(self, value: Any, callee: Callee, place: Place, scope: Scope) -> bytes | None:
        """Its code is in the key through the call itself."""
        function, which, owner = _receiver(callee, scope)
        if not is_users_function(function):
            return None
        is_global, root, chain = callee.function
        self.handed.append(({root if is_global else CAPTURED, *(access.name for access in chain)}, value, place))
        return self.parameter(function, which, value, place, owner, unused=())

    def _whole(self, value: Any, place: Place, site: str) -> bytes:
        walker = self._walker
        fields = _fields_of(value)
        walker.where = str(place)
        walker.reach.values[str(place)] = value
        walker.mentions.hold("", value)
        if config_trees.is_node(value):
            digest = walker.value(config_trees.essence(value, walker.ignored.has_field, place.path))
            if walker.reach.has_room:
                walker.reach.inner.append(Variable(str(place), vars(value), "_val"))
        elif (
            fields
            and walker.ignored.has_field_inside(place.path)
            and not libraries.is_tokenizer(value)
            and _is_only_fields(value)
        ):
            kept = [(name, self._follow(item, WHOLE[0], place.inside(step), Scope())) for name, step, item in fields]
            digest = digest_of(walker.value(type(value)), [(repr(name), found) for name, found in kept])
        else:
            digest = walker.value(value)
        # A definition is explained by its own part. Its digest here is a number that others' coming and going shifts.
        is_definition = isinstance(value, types.FunctionType | type)
        walker.note(
            str(place), digest_of(value.__qualname__) if is_definition else digest, shown=config_trees.plain(value)
        )
        if fields and site and (type(value) in _DICTS or config_trees.is_config(value) or has_fields(value)):
            walker.reach.escapes.setdefault(place.path, site)
        if str(place) not in self._detailed:
            self._detailed.add(str(place))
            self._note_details(value, place)
        return digest

    def _note_details(self, value: Any, place: Place) -> None:
        """So that a message can name the field. They are hashed already, or cost little."""
        walker, queue = self._walker, [(place, value, False)]
        for inner, item, is_inside_library in queue:
            plain = config_trees.plain(item)
            digest = walker.known_digest(plain)
            if inner is not place and walker.ignored.has_field(inner.path):
                continue
            if inner is not place and digest is not None:
                walker.note(str(inner), digest, shown=plain)
                walker.reach.values[str(inner)] = plain
            is_librarys = is_inside_library or _is_of_a_library(item)
            if is_librarys:
                walker.reach.of_libraries.add(str(inner))
            if len(queue) <= _MOST_DETAILS:
                fields = _fields_of(item) or (_insides_of(item) if is_librarys and digest is not None else [])
                queue += [(inner.inside(step), part, is_librarys) for _, step, part in fields[:_MOST_DETAILS]]


def _is_of_a_library(value: Any) -> bool:
    """Whether it is an installed package's object that does work, and not one that holds the user's data."""
    cls = type(value)
    if cls in PRIMITIVES or packages.of_module(cls.__module__) in (None, packages.PYTHON, packages.OURSELVES):
        return False
    return not (isinstance(value, type | np.ndarray | np.generic) or libraries.is_indexable(value) or has_fields(value))


def _insides_of(value: Any) -> list[tuple[Any, str, Any]]:
    """Like `_fields_of`, for a library's object and the lists in it."""
    cls = type(value)
    if cls in (list, tuple):
        return [(n, f"[{n}]", item) for n, item in enumerate(value[:_MOST_DETAILS]) if _is_of_a_library(item)]
    if isinstance(value, dict) or not _is_of_a_library(value) or libraries.has_essence(value):
        return []
    if described.function_for(cls) or libraries.is_inert(value):
        return []
    state, cached = libraries.significant(cls, records.state_of(value)), cached_properties(cls)
    return [(name, f".{name}", item) for name, item in state.items() if name not in cached and name.isidentifier()]


def _fields_of(value: Any) -> list[tuple[Any, str, Any]]:
    """Each one's name, its spelling and its value. Keys that are no identifiers may be data, and are not stored."""
    if config_trees.is_config(value):
        return [(name, f".{name}", node) for name, node in config_trees.children(value)]
    if type(value) in _DICTS:
        is_config = len(value) <= _MOST_DETAILS and all(type(key) is str and key.isidentifier() for key in value)
        return [(key, f"[{key!r}]", item) for key, item in value.items()] if is_config else []
    if not libraries.is_tokenizer(value) and (isinstance(value, type) or not has_fields(value)):
        return []
    state = dict(vars(value)) if isinstance(value, types.SimpleNamespace) else records.state_of(value)
    counted, cached = libraries.significant(type(value), state), cached_properties(type(value))
    return [(name, f".{name}", item) for name, item in counted.items() if name not in cached]


def _is_only_fields(value: Any) -> bool:
    """Whether its attributes are all of its state, as they are not for a subclass of list."""
    return type(value) in _DICTS or isinstance(value, types.SimpleNamespace) or records.is_plain(type(value))


def _receiver(callee: Callee, scope: Scope) -> tuple[Any, int | str, Any]:
    """The function that gets an argument, which of its parameters that is, and the object whose method it is."""
    function, owner = _resolved(callee, scope)
    which = callee.parameter + (owner is not _ABSENT) if isinstance(callee.parameter, int) else callee.parameter
    return function, which, owner


def _resolved(callee: Callee, scope: Scope) -> tuple[Any, Any]:
    """The function that a call reaches, and the object that it is a method of."""
    is_global, root, chain = callee.function
    found, owner = (scope.namespace if is_global else scope.variables).get(root, _ABSENT), _ABSENT
    for kind, name in chain:
        if lazy.name_of_module(found) is not None:
            return _ABSENT, _ABSENT
        if kind != ATTRIBUTE or not (isinstance(found, types.ModuleType) or has_fields(found)):
            return _ABSENT, _ABSENT
        parent, found = found, inspect.getattr_static(found, name, _ABSENT)
        is_bound = not isinstance(parent, type | types.ModuleType) and name not in getattr(parent, "__dict__", ())
        owner = parent if is_bound or type(found) is classmethod else _ABSENT
        if type(found) not in (staticmethod, classmethod, types.FunctionType) and hasattr(type(found), "__get__"):
            return _ABSENT, _ABSENT
        if type(found) in (staticmethod, classmethod):
            found, owner = found.__func__, _ABSENT if type(found) is staticmethod else owner
    if type(found) is types.MethodType:
        return found.__func__, found.__self__
    if not isinstance(found, type | types.FunctionType) and has_fields(found):
        return _in_class(type(found), "__call__")[0], found
    return found, owner
