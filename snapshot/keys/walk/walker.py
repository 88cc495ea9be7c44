"""Follows the user's code through everything that it can reach, and notes each piece under a label."""

import functools
import inspect
import sys
import types
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from snapshot.errors import FingerprintError
from snapshot.keys import known, patches
from snapshot.keys.bytecode.analysis import Analysis, analyze
from snapshot.keys.bytecode.uses import ATTRIBUTE, CALL, WHOLE, Access, Use, attributes
from snapshot.keys.origins import definitions, packages
from snapshot.keys.origins.definitions import closure, file_of, is_published
from snapshot.keys.walk.fields import CAPTURED, Fields, Place, Scope, is_users_function
from snapshot.keys.walk.ignoring import IgnoredNames
from snapshot.keys.walk.mentions import Role
from snapshot.keys.walk.modules import MISSING, Modules
from snapshot.keys.walk.reach import Followed, Site, Slot
from snapshot.keys.walk.upstream import UPSTREAM, Upstream
from snapshot.keys.walk.values import CACHE, IGNORED, PRIMITIVES, Unhashable, ValueHasher, digest_of

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_BOOKKEEPING = frozenset(
    {"__doc__", "__module__", "__dict__", "__weakref__", "__firstlineno__", "__static_attributes__", "__slotnames__"}
    | {"__signature__", "__orig_bases__", "__parameters__", "__type_params__", "__annotate_func__", "__class_vars__"}
    | {"__annotate__", "__annotations__", "__annotations_cache__", "__classdictcell__"}
    | {"_value2member_map_", "_hashable_values_", "_unhashable_values_", "_unhashable_values_map_"}
)
_WRAPPERS = (property, staticmethod, classmethod, functools.cached_property, CACHE)
_READS_DOCSTRINGS = frozenset(
    {"__doc__", "getdoc", "model_json_schema", "json_schema", "get_json_schema", "schema_json"}
)
_READS_ANNOTATIONS = frozenset({"__annotations__", "get_type_hints", "get_annotations", "signature"})
# They name their results after the functions that they get.
_NAME_THEIR_RESULTS = ("pandas", "polars", "xarray", "dask", "sklearn", "datasets")
_VOUCHED = ("__init__", "__post_init__", "__fingerprint__")


class Walker(ValueHasher):
    def __init__(self, ignore: Iterable[Any] = ()) -> None:
        ignore = list(ignore)
        super().__init__(item for item in ignore if type(item) not in PRIMITIVES)
        self.ignored_names = IgnoredNames(item for item in ignore if isinstance(item, str))
        self.fields, self.in_modules = Fields(self), Modules(self)
        self.ignore = ignore
        self.parts: dict[str, str] = {}
        self.classes: list[type] = []
        self.modules: set[str] = set()  # The user's, with code that was reached.
        self.bindings: dict[str, dict[str, Any]] = {}  # Attributes reached through the user's module objects.
        self.followed: list[Followed] = []  # By `imports.follow_loaded`. They are not in the key,
        self.imported_parts: dict[str, str] = {}  # and nor are their parts.
        self._digests: list[Any] = []
        self._docs: list[Any] = []
        self._inner_names: list[str] = []
        self._functions: list[types.FunctionType] = []
        self._used = self.reach.used
        self._methods: dict[type, bytes] = {}
        self._vouched: tuple[type, ...] = ()  # The classes whose methods are being walked.
        self._queue: deque[tuple[list[str], Callable[[], Any]]] = deque()
        self._route: list[str] = []
        self._names: Counter[str] = Counter()
        self._labels: set[tuple[str, str]] = set()
        self._definitions = 0
        self.globals: list[str] = []  # In the order of their uses.
        self._stored_globals: set[str] = set()
        self._captured: set[str] = set()
        self._patches: set[str] = set()
        self._packages: set[packages.Package] = set()

    def root(self, label: str, value: Any, role: Role = Role.VALUE, name: str = "") -> bytes:
        """A value that counts whole."""

        def whole() -> bytes:
            self.mentions.hold("", value)
            digest = self.value(value)
            self.note(label, digest, shown=value)
            return digest

        return self._root(label, role, name, whole)

    def called(self, label: str, value: Any, methods: Iterable[str]) -> None:
        """A value of which only these methods will be called, or which will be called itself."""
        uses = [Use((*attributes(name), Access(CALL))) for name in methods if hasattr(type(value), name)]
        place = Place(label, "self")
        self._root(label, Role.VALUE, "", lambda: self.fields.digest(value, uses or WHOLE, place, Scope()))

    def argument(self, function: Any, name: str, value: Any, role: Role) -> bytes:
        """A value that `function` will get."""
        place, owner = Place(f"argument `{name}`", name), getattr(function, "__self__", None)
        bound = (function.__func__, name, value, place, owner) if type(function) is types.MethodType else None
        return self._root(
            place.label, role, name, lambda: self.fields.parameter(*bound or (function, name, value, place))
        )

    def module_used(self, module: str, use: Use, scope: Scope) -> None:
        """What one use of a loaded module reaches."""
        step = f"import {module}"
        self._root(step, Role.VALUE, "", lambda: self.in_modules.loaded(sys.modules[module], use, scope))

    def member(self, namespace: dict[str, Any], name: str) -> None:
        """A global that counts whole."""
        self._root(f"global {name}", Role.VALUE, name, lambda: self.in_modules.member(namespace, name))

    def statements(self, code: types.CodeType, namespace: dict[str, Any]) -> None:
        """The code at the top of a module."""
        self._root(file_of(namespace), Role.VALUE, "", lambda: self._body(code, namespace, {}, None))

    def absorb(self, other: "Walker") -> None:
        """Takes in what another walk met, and leaves this one's digest as it is."""
        self.reach.absorb(other.reach)
        self.mentions.absorb(other.mentions)
        self.classes += other.classes
        self.modules |= other.modules
        self.imported_parts = other.parts | self.imported_parts
        for module, members in other.bindings.items():
            self.bindings.setdefault(module, {}).update(members)

    def _root(self, label: str, role: Role, name: str, work: Callable[[], bytes]) -> bytes:
        self.role, self.where, self._route = role, label, []
        with self._explained([label]):
            digest = work()
        self._digests.append((name, digest))
        return digest

    def finish(self) -> bytes:
        classes = functions = 0
        callbacks: list[Any] = []
        while self._queue:
            self._route, work = self._queue.popleft()
            self.role, self.site = Role.VALUE, None
            with self._explained(self._route):
                self._digests.append(work())
                # These count only where some code looks at them, and may lead to more code.
                if not self._queue and not callbacks and (callbacks := known.registered(self.reach.packages)):
                    self._digests.append(self.piece("a function registered with a library", "a callback", callbacks))
                if not self._queue:
                    self._digests += self.in_modules.named_in_queries() + self.fields.after_rebinding(
                        self._assigned() | (self._used & {"keywords"})
                    )
                if not self._queue:
                    self._digests += self._new_patches()
                if not self._queue and "__subclasses__" in self._used:
                    found, classes = self.classes[classes:], len(self.classes)
                    self._digests += [self.value(type.__subclasses__(cls)) for cls in found]
                if not self._queue and self._used & _READS_ANNOTATIONS:
                    hints = [definitions.signature(function) for function in self._functions[functions:]]
                    functions = len(self._functions)
                    self._digests.append(self.piece("a signature", "annotations", hints))
        extras: dict[str, Any] = known.settings(self.reach.packages, self._used)
        extras |= known.looked_into(self.tokenizers, self._used)
        if self._used & _READS_DOCSTRINGS or ("apply_chat_template" in self._used and "tools" in self.mentions.read):
            extras["a docstring"] = self._docs
        if self.mentions.read & {"__name__", "__qualname__"} or not self.reach.packages.isdisjoint(_NAME_THEIR_RESULTS):
            extras["the name of a function"] = self._inner_names + [function.__name__ for function in self._functions]
        if not (assigned := self._assigned()).isdisjoint(
            self.globals
        ):  # What one function assigns, another reads by that name.
            extras["the name of an assigned global"] = [name * (name in assigned) for name in self.globals]
        if self._used & {"vars", "__dict__"}:
            extras["the order of attributes"] = list(self.orders)
        if self.in_modules.unseeded and "polars" in self.reach.packages:
            self.reach.unseen_draw = "Polars", self.in_modules.unseeded
        for label, extra in extras.items():
            self.note(label, digest_of(extra))
            self._digests.append((label, extra))
        return digest_of(self._digests, sorted(map(tuple, self._packages)))

    def _new_patches(self) -> list[tuple[str, bytes]]:
        found = dict(patches.named(self.reach.packages, self._used))
        names = sorted(found.keys() - self._patches)
        self._patches.update(names)
        return [(name, self.piece(f"the patch `{name}`", name, found[name])) for name in names]

    def _assigned(self) -> set[str]:
        """The globals, attributes and captured variables that the code assigns."""
        names = self._stored_globals.union(self.reach.stores)
        return names if names.isdisjoint(self._captured) else names | {CAPTURED}

    @contextmanager
    def _explained(self, route: list[str]) -> Iterator[None]:
        remedy = (
            "Leave it out with ignore=[...] (the object, or the name of an argument or global), give its class a "
            '__fingerprint__ method that returns what identifies it, or name the pipeline with fingerprint="v1". '
            "If it reads a file, make it inside the pipeline's function instead, so that the file is watched."
        )
        try:
            yield
        except Unhashable as error:
            steps = " -> ".join(route + error.route[::-1]).replace(" -> [", "[").replace(" -> .", ".")
            reason = f" ({error.reason})" if error.reason else ""
            raise FingerprintError(f"Cannot fingerprint {steps}{reason}. {remedy}") from error.__cause__
        except RecursionError:
            raise FingerprintError(f"Cannot fingerprint {' -> '.join(route)}: nested too deeply. {remedy}") from None

    def note(self, label: str, digest: bytes, shown: Any = None) -> None:
        """Records a piece for `explain`: a number as it is `shown`, and anything else, which may be secret, by digest.

        Different pieces that share a label are numbered.
        """
        is_number = type(shown) in (bool, float) or (type(shown) is int and shown.bit_length() <= 64)
        text = f"={shown!r}" if is_number else digest_of(digest).hex()[:16]
        if (label, text) not in self._labels:
            self._labels.add((label, text))
            self._names[label] += 1
            self.parts[label + (f" ({self._names[label]})" if self._names[label] > 1 else "")] = text

    def later(self, name: str, work: Callable[[], Any]) -> bytes:
        """Queues a definition, so that recursion needs no depth, and returns a reference to it."""
        self._definitions += 1
        self._queue.append(([*self._route, name], work))
        return digest_of("reference", self._definitions)

    def sort_key(self, value: Any) -> bytes:
        if type(value) in PRIMITIVES:
            return digest_of(value)
        walker = Walker(self.ignore)
        walker._open = dict(self._open)
        # Definitions are told apart by their own code alone: following them could lead back to this set.
        own = (
            analyze(value.__code__).digest + analyze(value.__code__).spelling
            if isinstance(value, types.FunctionType)
            else b""
        )
        return walker.value(value) + own

    def special(self, value: Any) -> bytes | None:
        if type(value) is functools.partial and is_users_function(value.func):
            given: dict[int | str, Any] = dict([*enumerate(value.args), *value.keywords.items()])
            places = {
                which: Place(
                    self.where,
                    which if isinstance(which, str) else value.func.__code__.co_varnames[: which + 1][-1],
                    False,
                )
                for which in given
            }
            digests = [
                (which, self.fields.parameter(value.func, which, given[which], places[which])) for which in given
            ]
            self.fields.handed += [({"keywords"}, given[which], places[which]) for which in value.keywords]
            return digest_of("partial", self.value(value.func), digests)
        if not isinstance(value, Upstream):
            return None
        key, classes, reaches = value._upstream()
        self.reach.uses_datasets = True
        for reach in reaches:
            self.reach.include(reach)
        self.classes += classes
        return digest_of("upstream", key)

    def methods(self, cls: type) -> bytes:
        if cls not in self._methods:
            walker = LenientWalker(self.ignore)
            walker._vouched, walker.ignored_names = (*self._vouched, cls), self.ignored_names
            for base in (base for base in cls.__mro__ if packages.of_module(base.__module__) is None):
                for name, member in sorted(vars(base).items()):
                    if isinstance(member, (types.FunctionType, *_WRAPPERS)) and name not in _VOUCHED:
                        walker.root(f"attribute `{base.__qualname__}.{name}`", member, name=name)
            self._methods[cls] = walker.finish()
            self.parts = walker.parts | self.parts
            self.reach.ignored += walker.reach.ignored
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
            return analyze(value).digest + analyze(value).spelling
        return self._generator(value)

    def note_package(self, package: packages.Package, module: str | None = None) -> None:
        self.reach.uses_datasets |= package == packages.OURSELVES
        if package in (packages.PYTHON, packages.OURSELVES):
            return
        self.reach.packages.add((module or package.name).partition(".")[0])
        # After an upgrade under a running process, the version on disk is not the one that runs.
        running = packages.members_of((module or "").partition(".")[0]).get("__version__")
        if isinstance(running, str) and not package.version.startswith(str(running)):
            package = packages.Package(package.name, f"{running!s} (installed: {package.version})")
        self._packages.add(package)
        label = f"package {package.name}"
        self.parts[label] = max(self.parts.get(label, ""), package.version, key=len)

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
        if module.startswith("torch._dynamo") and "_torchdynamo_orig_callable" in attributes:
            return digest_of(name, self.value(attributes["_torchdynamo_orig_callable"]))
        if "registry" in attributes and "dispatch" in attributes:  # singledispatch, whose closure holds a cache
            return digest_of(name, self.value(dict(attributes["registry"])))
        if function.__closure__ is None or is_published(function):
            return digest_of(name, function.__qualname__)
        return digest_of(name, [self.step(variable, value) for variable, value in closure(function).items()])

    def _user_function(self, function: types.FunctionType) -> bytes:
        owner = f"`{function.__qualname__}`"
        self._docs.append(str(function.__doc__))
        self._functions.append(function)
        body = self._body(function.__code__, function.__globals__, closure(function), function)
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
        return digest_of(body, digests, len(defaults), list(function.__kwdefaults__ or ()))

    @contextmanager
    def _step_of_route(self, step: str) -> Iterator[None]:
        self._route.append(step)
        try:
            yield
        except Unhashable as error:
            error.route.append(step)
            raise
        finally:
            self._route.pop()

    def piece(self, label: str, step: str, value: Any, uses: Iterable[Use] = WHOLE, scope: Scope = Scope()) -> bytes:  # noqa: B008
        if self.site is not None:
            self.reach.sites.setdefault(label, self.site)
        with self._step_of_route(step):
            return self.fields.digest(value, uses, Place(label, step.rpartition(" ")[2].lstrip(".")), scope)

    def note_name(self, label: str, holder: Any, name: str, value: Any) -> None:
        """Nobody rebinds the name of a module or of what a library defines, and each slot costs time at every step."""
        if isinstance(value, types.ModuleType):
            return
        if not (isinstance(value, types.FunctionType | types.BuiltinFunctionType | type) and is_published(value)):
            self.reach.names.append(Slot(label, holder, name))

    def _body(self, code: types.CodeType, namespace: dict[str, Any], cells: Mapping[str, Any], owner: Any) -> bytes:
        analysis, file = analyze(code), file_of(namespace)
        self.modules.add(namespace.get("__name__", ""))
        self.note(f"function `{code.co_qualname}` in {file}", analysis.digest + analysis.spelling)
        self._docs += analysis.docs
        self._inner_names += analysis.inner_names
        self._used.update(analysis.names)
        self.reach.entry = self.reach.entry or Site(file, code)
        for name, is_from_parameter in analysis.stores.items() if code.co_name != "__init__" else ():
            self.reach.stores[name] = self.reach.stores.get(name, False) or is_from_parameter
        self.mentions.add_all(analysis.possible_paths, Role.LITERAL)
        if not definitions.is_generated(code):
            self.mentions.read.update(analysis.attributes, analysis.literals, analysis.globals)
            self.mentions.read.update(code.co_varnames if code.co_name != "__init__" else ())
        digests: list[Any] = [analysis.digest]
        seen = [namespace[name] for name in analysis.globals if name in namespace and name not in self.ignored_names]
        scope = Scope.of(analysis, namespace, cells)
        self._stored_globals |= analysis.stored_globals
        self._captured.update(analysis.free)
        for name, uses in analysis.globals.items():
            self.site = Site(file, code, name)
            digests.append(self._global(name, namespace, uses, scope, analysis.first_attributes[name]))
        holders = dict(zip(code.co_freevars, getattr(owner, "__closure__", None) or ()))
        for name, variable in analysis.free.items():
            label, self.site = f"variable `{name}` captured by `{code.co_qualname}`", Site(file, code, name)
            if name in self.ignored_names:
                digests.append(self.left_out(cells.get(name)))
            elif name not in cells:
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

    def _global(self, name: str, namespace: dict[str, Any], uses: list[Use], scope: Scope, firsts: list[str]) -> bytes:
        """Its name does not count, so that it can be renamed. Nor do those of the attributes of a user's module."""
        self.globals.append(name)
        if name in self.ignored_names:
            return digest_of(self.left_out(namespace.get(name)), firsts)
        if name not in namespace:
            return digest_of(MISSING, name, firsts)
        if (origin := self.in_modules.lazily(namespace, name, uses)) is not None:
            return digest_of(origin, firsts)
        label = f"global `{name}` in {file_of(namespace)}"
        value = "__main__" if name == "__name__" and namespace[name] == "__mp_main__" else namespace[name]
        self.note_name(label, namespace, name, value)
        asked = [use.chain[0].name if use.chain and use.chain[0].kind == ATTRIBUTE else "" for use in uses]
        is_followed = (
            isinstance(value, types.ModuleType)
            and packages.of_module(value.__name__) is None
            and not self.is_ignored(value)
            and all(n in vars(value) and n not in self.ignored_names and not n.startswith("__") for n in asked + firsts)
        )
        spelling = [firsts.index(n) if n in firsts else n for n in asked] if is_followed else firsts
        return digest_of(self.piece(label, f"global {name}", value, uses, scope), spelling)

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
        self._docs.append(str(cls.__doc__))
        self.orders[tuple(name for name in vars(cls) if not name.startswith("_"))] = None
        digests = [self.value(cls.__bases__), self.value(type(cls))]
        self.note(f"class `{cls.__qualname__}`", digest_of(digests))
        members = {name: member for name, member in vars(cls).items() if name not in _BOOKKEEPING}
        if "__pydantic_decorators__" in members:
            members["__decorators__"] = known.pydantic_decorators(members["__pydantic_decorators__"])
        if annotations := definitions.annotations(cls):
            members["__annotations__"] = annotations
        for name, member in sorted(members.items()):
            is_generated = name.startswith("__pydantic") and name != "__pydantic_fields__"
            is_generated = is_generated or (name == "__init__" and definitions.is_copied_by_a_protocol(cls))
            if not is_generated:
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
        variables, analysis, is_users = (
            dict(frame.f_locals),
            analyze(code),
            packages.of_globals(frame.f_globals) is None,
        )
        analysis, scope = analysis if is_users else Analysis(), Scope.of(analysis, frame.f_globals, variables)
        arguments = [
            self.piece(
                f"argument `{name}`",
                f"argument {name}",
                value,
                analysis.variables.get(analysis.parameters.get(name, "")) or WHOLE,
                scope,
            )
            for name, value in variables.items()
            if name not in code.co_freevars and name not in self.ignored_names
        ]
        if (package := packages.of_globals(frame.f_globals)) is not None:
            self.note_package(package)
            cells = [self.step(name, variables[name]) for name in code.co_freevars if name in variables]
            return digest_of(frame.f_globals["__name__"], code.co_qualname, arguments, cells)
        return digest_of(
            arguments, self.later(code.co_name, lambda: self._body(code, frame.f_globals, variables, generator))
        )


class LenientWalker(Walker):
    """For code that something else vouches for, such as `__fingerprint__`. What cannot be hashed is left out whole."""

    def piece(self, *arguments: Any, **keywords: Any) -> bytes:
        try:
            return super().piece(*arguments, **keywords)
        except (Unhashable, RecursionError):
            return IGNORED

    def methods(self, cls: type) -> bytes:
        return IGNORED if cls in self._vouched else super().methods(cls)
