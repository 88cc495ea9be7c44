"""Follows the user's code through everything that it can reach, and notes each piece under a label."""

import builtins
import functools
import inspect
import sys
import types
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

from snapshot import libraries
from snapshot.keys.bytecode.analysis import analyze
from snapshot.keys.bytecode.uses import CALL, WHOLE, Hop, Use, attributes
from snapshot.keys.origins import definitions, packages
from snapshot.keys.origins.definitions import closure, file_of, is_published
from snapshot.keys.walk.base import NO_SCOPE, Scope, Walk
from snapshot.keys.walk.digests import PRIMITIVES, digest_of
from snapshot.keys.walk.fields import CAPTURED, Fields, Place, is_users_function
from snapshot.keys.walk.ignoring import Ignored
from snapshot.keys.walk.mentions import Role
from snapshot.keys.walk.modules import MISSING, Modules
from snapshot.keys.walk.reach import Body, Site, Variable
from snapshot.keys.walk.upstream import UPSTREAM, Upstream
from snapshot.keys.walk.values import CACHE, IGNORED, Unhashable

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_BOOKKEEPING = frozenset(
    {"__doc__", "__module__", "__dict__", "__weakref__", "__firstlineno__", "__static_attributes__", "__slotnames__"}
    | {"__signature__", "__orig_bases__", "__parameters__", "__type_params__", "__annotate_func__", "__class_vars__"}
    | {"__annotate__", "__annotations__", "__annotations_cache__", "__classdictcell__"}
    | {"_value2member_map_", "_hashable_values_", "_unhashable_values_", "_unhashable_values_map_"}
)
_WRAPPERS = (property, staticmethod, classmethod, functools.cached_property, CACHE)
_READS_DOCSTRINGS = frozenset({"__doc__", "getdoc"})
_READS_ANNOTATIONS = frozenset({"__annotations__", "get_type_hints", "get_annotations", "signature"})
_VOUCHED = ("__init__", "__post_init__", "__fingerprint__")


class Walker(Walk):
    def __init__(self, ignored: Ignored) -> None:
        super().__init__(ignored)
        self.fields, self.in_modules = Fields(self), Modules(self)
        self._digests: list[Any] = []
        self._own_definitions: list[Any] = []  # Without those of upstream datasets.
        self._used = self.reach.used
        self._methods: dict[type, bytes] = {}
        self._vouched: tuple[type, ...] = ()  # The classes whose methods are being walked.
        self._stored_globals: set[str] = set()
        self._captured: set[str] = set()
        self._classes_done = self._definitions_done = 0  # By the rules for subclasses and for annotations.

    def root(self, label: str, value: Any, role: Role = Role.VALUE, name: str = "") -> bytes:
        """A value that counts whole."""

        def whole() -> bytes:
            self.mentions.hold("", value)
            digest = self.value(value)
            self.reach.values[label] = value
            self.note(label, digest, shown=value)
            return digest

        return self._root(label, role, name, whole)

    def called(self, label: str, value: Any, methods: Iterable[str]) -> None:
        """A value of which only these methods will be called, or which will be called itself."""
        uses = [Use((*attributes(name), Hop(CALL))) for name in methods if hasattr(type(value), name)]
        place = Place(label, "self")
        self._root(label, Role.VALUE, "", lambda: self.fields.digest(value, uses or WHOLE, place, Scope()))

    def argument(self, function: Any, name: str, value: Any, role: Role) -> bytes:
        """A value that `function` will get."""
        place, owner = Place(f"argument `{name}`", name), getattr(function, "__self__", None)
        bound = (function.__func__, name, value, place, owner) if type(function) is types.MethodType else None
        return self._root(
            place.label, role, name, lambda: self.fields.parameter(*bound or (function, name, value, place))
        )

    def plain(self, value: Any) -> None:
        """A value that needs no label, and names no file."""
        self._root("", Role.NOTHING, "", lambda: self.value(value))

    def field(self, place: Place, holder: Any, name: Any, value: Any, use: Use) -> None:
        """As much of it as one use reads. It lies in the `holder`, if there is one."""
        self._note_field(place, holder, name)
        with self._explained([place.label]), self._step_of_route(place.path.removeprefix("self")):
            self.role, self.where = Role.VALUE, str(place)
            self._digests.append((place.path, self.fields.digest(value, [use], place, Scope())))

    def absent_field(self, place: Place, holder: Any, name: Any) -> None:
        self._note_field(place, holder, name)
        self._digests.append((place.path, MISSING))

    def _note_field(self, place: Place, holder: Any, name: Any) -> None:
        if holder is not None and not self.ignored.has_field(place.path):
            self.reach.names.append(Variable(str(place), holder, name))

    def traced_function(self, place: str, function: types.FunctionType, left_out: set[str]) -> None:
        """Without those of its globals and captured variables that the caller accounts for."""
        if is_users_function(function):
            self._route = [place]
            self.later(function.__name__, lambda: self._user_function(function, left_out))
        else:
            self._root(place, Role.VALUE, "", lambda: self.value(function))

    def module_used(self, module: str, use: Use, scope: Scope) -> None:
        """What one use of a loaded module reaches."""
        step = f"import {module}"
        self._root(step, Role.VALUE, "", lambda: self.in_modules.loaded(sys.modules[module], use, scope))

    def member(self, namespace: dict[str, Any], name: str) -> None:
        """A global that counts whole."""
        self._root(f"global {name}", Role.VALUE, name, lambda: self.in_modules.member(namespace, name))

    def global_value(self, name: str, value: Any, namespace: dict[str, Any]) -> None:
        """One that the caller has found under that name."""
        label = f"global `{name}` in {file_of(namespace)}"
        if name in namespace and namespace[name] is value:
            self.note_name(label, namespace, name, value)
        self._root(label, Role.VALUE, name, lambda: self.piece(label, f"global {name}", value))

    def use_of_module(self, module: types.ModuleType, use: Use, scope: Scope) -> bytes:
        return self.in_modules.use(module, use, scope)

    def _root(self, label: str, role: Role, name: str, work: Callable[[], bytes]) -> bytes:
        self.role, self.where, self._route = role, label, []
        with self._explained([label]):
            digest = work()
        self._digests.append((name, digest))
        return digest

    def finish(self) -> bytes:
        # What these add counts only where some code looks at it, and may lead to more code.
        rules = (self.in_modules.named_in_queries, self._handed_to_rebound_names, self._subclasses, self._annotations)
        while True:
            while self._queue:
                self._route, work = self._queue.popleft()
                self.role, self.site = Role.VALUE, None
                with self._explained(self._route):
                    self._digests.append(work())
            with self._explained(self._route):
                added = [digest for rule in rules for digest in rule()]
            self._digests += added
            if not added and not self._queue:
                break
        for label, extra in self._looked_at().items():
            self.note(label, digest_of(extra))
            self._digests.append((label, extra))
        return digest_of(self._digests, sorted(self._packages))

    def _handed_to_rebound_names(self) -> list[bytes]:
        return self.fields.after_rebinding(self.assigned() | (self._used & {"keywords"}))

    def _subclasses(self) -> list[bytes]:
        if "__subclasses__" not in self._used:
            return []
        classes, self._classes_done = self.classes[self._classes_done :], len(self.classes)
        return [self.value(type.__subclasses__(cls)) for cls in classes]

    def _annotations(self) -> list[bytes]:
        if self._used.isdisjoint(_READS_ANNOTATIONS):
            return []
        new, self._definitions_done = self._own_definitions[self._definitions_done :], len(self._own_definitions)
        hints = [definitions.signature(each) for each in new if isinstance(each, types.FunctionType)]
        return [self.piece("a signature", "annotations", hints)] if hints else []

    def _looked_at(self) -> dict[str, Any]:
        """Plain values that count only because the code names them, by label."""
        found = libraries.looked_into(self.met_tokenizers, self._used)
        if not self._used.isdisjoint(_READS_DOCSTRINGS):
            found["a docstring"] = list(map(definitions.docstrings, self._own_definitions))
        if self._used & {"vars", "__dict__"}:
            found["the order of attributes"] = list(self.orders)
        return found

    def _note_definition(self, definition: Any) -> None:
        self._own_definitions.append(definition)
        self.reach.definitions.append(definition)

    def assigned(self) -> set[str]:
        """The globals, attributes and captured variables that the code assigns."""
        names = self._stored_globals.union(self.reach.stores)
        return names if names.isdisjoint(self._captured) else names | {CAPTURED}

    def sort_key(self, value: Any) -> bytes:
        if type(value) in PRIMITIVES:
            return digest_of(value)
        walker = Walker(self.ignored)
        walker._open = dict(self._open)
        # Definitions are told apart by their own code alone: following them could lead back to this set.
        own = analyze(value.__code__).digest if isinstance(value, types.FunctionType) else b""
        return walker.value(value) + own

    def special(self, value: Any) -> bytes | None:
        if type(value) is functools.partial and is_users_function(value.func):
            return self._partial(value)
        if not isinstance(value, Upstream):
            return None
        key, classes, reaches = value._upstream()
        self.reach.uses_datasets = True
        for reach in reaches:
            self.reach.include(reach)
        self.classes += classes
        return digest_of("upstream", key)

    def _partial(self, partial: functools.partial[Any]) -> bytes:
        """Of each argument, only what the function uses counts."""
        given: dict[int | str, Any] = dict([*enumerate(partial.args), *partial.keywords.items()])
        variables = partial.func.__code__.co_varnames
        label = self.where  # Hashing an argument moves it.
        digests, handed = [], []
        for which, argument in given.items():
            name = which if isinstance(which, str) else variables[min(which, len(variables) - 1)]
            place = Place(label, name, is_root=False)
            digests.append((which, self.fields.parameter(partial.func, which, argument, place)))
            if which in partial.keywords:
                handed.append(({"keywords"}, argument, place))
        self.fields.handed += handed
        return digest_of("partial", self.value(partial.func), digests)

    def methods(self, cls: type) -> bytes:
        if cls not in self._methods:
            walker = LenientWalker(self.ignored)
            walker._vouched = (*self._vouched, cls)
            for base in (base for base in cls.__mro__ if packages.of_module(base.__module__) is None):
                for name, member in sorted(vars(base).copy().items()):
                    if isinstance(member, (types.FunctionType, *_WRAPPERS)) and name not in _VOUCHED:
                        walker.root(f"attribute `{base.__qualname__}.{name}`", member, name=name)
            self._methods[cls] = walker.finish()
            self.parts = walker.parts | self.parts
            self.reach.ignored += walker.reach.ignored
            self.reach.vouched += walker.reach.vouched
            self.reach.left_out += walker.reach.left_out
            self.reach.waiting |= {key: use._replace(is_lenient=True) for key, use in walker.reach.waiting.items()}
        return self._methods[cls]

    def origin(self, value: Any) -> bytes:
        name = getattr(value, "__module__", None)
        module = sys.modules.get(name) if isinstance(name, str) else None
        is_compiled = definitions.is_compiled(packages.members(module))
        if module is None or (packages.of_module(name) is None and not is_compiled):
            return b""
        return self.value(module)

    def code(self, value: Any) -> bytes:
        if issubclass(type(value), types.ModuleType):  # Asking a lazy one for its class would load it.
            return self.in_modules.whole(value)
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, types.CodeType):
            return analyze(value).digest
        return self._generator(value)

    def _function(self, function: types.FunctionType) -> bytes:
        attributes = vars(function)
        if UPSTREAM in attributes:
            return self.value(attributes[UPSTREAM])
        package = packages.of_globals(function.__globals__)
        if package is None:
            return self.later(function.__name__, lambda: self._user_function(function))
        module = function.__globals__["__name__"]
        self.note_package(package, module)
        name = digest_of(module, function.__code__.co_qualname)
        if (original := libraries.original(function)) is not None:
            return digest_of(name, self.value(original))
        if "registry" in attributes and "dispatch" in attributes:  # singledispatch, whose closure holds a cache
            return digest_of(name, self.value(dict(attributes["registry"])))
        if function.__closure__ is None or is_published(function):
            return digest_of(name, function.__qualname__)
        return digest_of(name, [self.step(variable, value) for variable, value in closure(function).items()])

    def _user_function(self, function: types.FunctionType, left_out: Container[str] = ()) -> bytes:
        owner = f"`{function.__qualname__}`"
        self._note_definition(function)
        body = self._body(function.__code__, function.__globals__, closure(function), function, left_out)
        self.role, code, defaults = Role.LITERAL, function.__code__, function.__defaults__ or ()
        names = code.co_varnames[: code.co_argcount][code.co_argcount - len(defaults) :]
        digests = []
        for name, value in (*zip(names, defaults), *(function.__kwdefaults__ or {}).items()):
            which = name if name not in code.co_varnames[: code.co_posonlyargcount] else code.co_varnames.index(name)
            with self._step_of_route(f"a default of {owner}"):
                digests.append(
                    self.fields.parameter(function, which, value, Place(f"a default of {owner}", name, False))
                )
        for name, value in vars(function).items():
            digests.append(digest_of(name, self.piece(f"an attribute of {owner}", f"an attribute of {owner}", value)))
        shape = function.__name__, function.__qualname__, len(defaults), list(function.__kwdefaults__ or ())
        return digest_of(body, digests, shape)

    def piece(self, label: str, step: str, value: Any, uses: Iterable[Use] = WHOLE, scope: Scope = NO_SCOPE) -> bytes:
        if self.site is not None:
            self.reach.sites.setdefault(label, self.site)
        with self._step_of_route(step):
            return self.fields.digest(value, uses, Place(label, step.rpartition(" ")[2].lstrip(".")), scope)

    def _body(
        self,
        code: types.CodeType,
        namespace: dict[str, Any],
        cells: Mapping[str, Any],
        owner: Any,
        left_out: Container[str] = (),
    ) -> bytes:
        analysis, file = analyze(code), file_of(namespace)
        self.modules.add(namespace.get("__name__", ""))
        self.note(f"function `{code.co_qualname}` in {file}", analysis.digest)
        self.reach.bodies.append(Body(code, namespace, cells))
        self._used.update(analysis.names)
        self.reach.entry = self.reach.entry or Site(file, code)
        for name, is_from_parameter in analysis.stores.items() if code.co_name != "__init__" else ():
            self.reach.stores[name] = self.reach.stores.get(name, False) or is_from_parameter
        self.mentions.add_all(analysis.possible_paths, Role.LITERAL)
        if not definitions.is_generated(code):
            self.mentions.read.update(analysis.attributes, analysis.literals, analysis.globals)
            self.mentions.read.update(code.co_varnames if code.co_name != "__init__" else ())
        digests: list[Any] = [analysis.digest]
        seen = [namespace[name] for name in analysis.globals if name in namespace and not self.ignored.has_name(name)]
        scope = Scope.of(analysis, namespace, cells)
        self._stored_globals |= analysis.stored_globals
        self._captured.update(analysis.free)
        for name, uses in analysis.globals.items():
            self.site = Site(file, code, name)
            digests.append(IGNORED if name in left_out else self._global(name, namespace, uses, scope))
        holders = dict(zip(code.co_freevars, getattr(owner, "__closure__", None) or ()))
        for name, variable in analysis.free.items():
            label, self.site = f"variable `{name}` captured by `{code.co_qualname}`", Site(file, code, name)
            if self.ignored.has_name(name):
                digests.append(self.left_out(cells.get(name)))
            elif name not in cells or name in left_out:
                digests.append(MISSING)
            else:
                if name in holders:
                    self.note_name(label, holders[name], name, cells[name])
                reads = analysis.variables.get(variable) or WHOLE
                digests.append(self.piece(label, f"captured {name}", cells[name], reads, scope))
                seen.append(cells[name])
        self.site = Site(file, code)
        digests += [self.in_modules.imported(statement, analysis, namespace) for statement in analysis.imports]
        return digest_of(digests, self.in_modules.named_in_strings(analysis, namespace, seen))

    def _global(self, name: str, namespace: dict[str, Any], uses: list[Use], scope: Scope) -> bytes:
        if self.ignored.has_name(name):
            return self.left_out(namespace.get(name))
        if name not in namespace:  # A built-in function counts if it runs, but no event tells that data was read.
            namespace = vars(builtins)
            if name not in namespace or name.startswith("__") or callable(namespace[name]):
                return MISSING
        if (origin := self.in_modules.lazily(namespace, name, uses)) is not None:
            return origin
        label = f"global `{name}` in {file_of(namespace)}"
        value = definitions.module_name(namespace) if name == "__name__" else namespace[name]
        self.note_name(label, namespace, name, value)
        return self.piece(label, f"global {name}", value, uses, scope)

    def _class(self, cls: type) -> bytes:
        module = str(cls.__module__)
        package = packages.of_module(module)
        is_dynamic = cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE and not is_published(cls)
        if package is not None and not (is_dynamic and (package == packages.PYTHON or "<locals>" in cls.__qualname__)):
            self.note_package(package, module)
            return digest_of("class", module if package != packages.OURSELVES else "", cls.__qualname__)
        self.classes.append(cls)
        self.modules.add(module)
        return digest_of(cls.__qualname__, self.later(cls.__qualname__, lambda: self._user_class(cls)))

    def _user_class(self, cls: type) -> bytes:
        self._note_definition(cls)
        self.orders[tuple(name for name in list(vars(cls)) if not name.startswith("_"))] = None
        digests = [self.value(cls.__bases__), self.value(type(cls))]
        self.note(f"class `{cls.__qualname__}`", digest_of(digests))
        members = {name: member for name, member in vars(cls).copy().items() if name not in _BOOKKEEPING}
        members = libraries.class_members(members)
        if annotations := definitions.annotations(cls):
            members["__annotations__"] = annotations
        for name, member in sorted(members.items()):
            if name != "__init__" or not definitions.is_copied_by_a_protocol(cls):
                self.role = Role.DATA if name.startswith("__") else Role.VALUE
                if not name.startswith("__") and not hasattr(type(member), "__get__"):
                    self.note_name(f"attribute `{cls.__qualname__}.{name}`", vars(cls), name, member)
                digests.append(
                    digest_of(name, self.piece(f"attribute `{cls.__qualname__}.{name}`", f".{name}", member))
                )
        return digest_of(digests)

    def _generator(self, generator: Any) -> bytes:
        if inspect.getgeneratorstate(generator) != inspect.GEN_CREATED:
            raise Unhashable(generator, "it has already started; pass the function that makes it")
        code, frame = generator.gi_code, generator.gi_frame
        variables, package = dict(frame.f_locals), packages.of_globals(frame.f_globals)
        analysis = analyze(code)
        scope = Scope.of(analysis, frame.f_globals, variables)
        arguments = []
        for name, value in variables.items():
            if name in code.co_freevars or self.ignored.has_name(name):
                continue
            uses = analysis.variables.get(analysis.parameters.get(name, "")) if package is None else None
            arguments.append(self.piece(f"argument `{name}`", f"argument {name}", value, uses or WHOLE, scope))
        if package is not None:
            self.note_package(package)
            cells = [self.step(name, variables[name]) for name in code.co_freevars if name in variables]
            return digest_of(frame.f_globals["__name__"], code.co_qualname, arguments, cells)
        return digest_of(
            arguments, self.later(code.co_name, lambda: self._body(code, frame.f_globals, variables, generator))
        )


class LenientWalker(Walker):
    """For code that something else vouches for, such as `__fingerprint__`. What cannot be hashed is left out whole."""

    def __init__(self, ignored: Ignored) -> None:
        super().__init__(ignored)
        self.unhashable: list[str] = []  # The labels of what was left out.

    def piece(self, label: str, step: str, value: Any, uses: Iterable[Use] = WHOLE, scope: Scope = NO_SCOPE) -> bytes:
        try:
            return super().piece(label, step, value, uses, scope)
        except (Unhashable, RecursionError):
            self.unhashable.append(label)
            return IGNORED

    def methods(self, cls: type) -> bytes:
        return IGNORED if cls in self._vouched else super().methods(cls)
