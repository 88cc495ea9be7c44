"""What code reaches through modules, through imports, and by names that it holds in strings."""

import importlib.util
import os
import sys
import types
from collections.abc import Iterable, Mapping
from itertools import takewhile
from typing import TYPE_CHECKING, Any

from snapshot.keys import known, randomness
from snapshot.keys.bytecode.analysis import IMPORTS_BY_NAME, NAMED_IN_A_QUERY, Analysis, Import, analyze
from snapshot.keys.bytecode.uses import ATTRIBUTE, PASS, WHOLE, Use, attributes
from snapshot.keys.origins import definitions, environment, lazy, packages
from snapshot.keys.origins.definitions import file_of
from snapshot.keys.walk.fields import Scope, is_users_function, receiver
from snapshot.keys.walk.mentions import Role
from snapshot.keys.walk.reach import Deferred, Site
from snapshot.keys.walk.values import CACHE, IGNORED, PRIMITIVES, digest_of

if TYPE_CHECKING:
    from snapshot.keys.walk.walker import Walker

MISSING = b"missing"
_LATER = b"imported as it runs"
_READS_GLOBALS = frozenset({"globals", "eval", "exec"})
_READS_ENVIRONMENT = frozenset({"environ", "getenv", "environb", "getenvb"})
_MOST_HELPERS = 2  # Through which the name of a module is followed. Past them, its file is an input.
_QUERIES = ("query", "eval", "sql", "execute")


class Modules:
    def __init__(self, walker: "Walker") -> None:
        self._walker = walker
        self.unseeded: Site | None = None  # A call that in Polars would draw from its global generator.
        # Namespaces whose code runs queries, each with its texts and whether it gets some from elsewhere.
        self._querying: dict[int, tuple[dict[str, Any], list[str], bool]] = {}
        self._queried: set[tuple[int, str]] = set()

    def named_in_queries(self) -> list[Any]:
        """Of the globals that pandas or DuckDB may look up for a query. One from a file may name any table."""
        walker, digests = self._walker, []
        for namespace, texts, builds in list(self._querying.values()):
            names = {
                name
                for text in (*texts, *(walker.mentions.roles if builds else ()))
                for name in NAMED_IN_A_QUERY.findall(text)
            }
            if builds and "duckdb" in walker.reach.packages:
                names.update(name for name, value in namespace.items() if name[0] != "_" and known.is_table(value))
            for name in sorted(names & namespace.keys()):
                if (id(namespace), name) not in self._queried and name not in walker.ignored_names:
                    self._queried.add((id(namespace), name))
                    label = f"global `{name}` in {file_of(namespace)}"
                    digests.append((name, walker.piece(label, f"global {name}", namespace[name])))
        return digests

    def use(self, value: types.ModuleType, use: Use, scope: Scope) -> bytes:
        """Of a module whose attribute is named in the code, only that attribute counts."""
        if (name := lazy.name_of_module(value)) is not None:
            return self._deferred(name, [use], scope.namespace)
        return self.loaded(value, use, scope)

    def loaded(self, value: types.ModuleType, use: Use, scope: Scope) -> bytes:
        chain = [access.name for access in takewhile(lambda access: access.kind == ATTRIBUTE, use.chain)]
        if not chain:
            return self._all_of(value)
        name, members = chain[0], vars(value)
        if packages.of_module(value.__name__) is not None:
            return self._of_library(value, chain)
        if name in self._walker.ignored_names:
            return self._walker.left_out(members.get(name))
        if name not in members or name == "__dict__":
            return self._all_of(value) if "__getattr__" in members or name.startswith("__") else MISSING
        if (origin := self.lazily(members, name, [Use(use.chain[1:], use.line)])) is not None:
            return origin
        self._walker.bindings.setdefault(value.__name__, {})[name] = members[name]
        self._walker.globals.append(name)
        label = f"global `{name}` in {file_of(members)}"
        self._walker.note_name(label, members, name, members[name])
        return self._walker.piece(label, f".{name}", members[name], [Use(use.chain[1:], use.line)], scope)

    def _all_of(self, module: types.ModuleType) -> bytes:
        return self._walker.value(module) if lazy.name_of_module(module) is None else self._whole_loaded(module)

    def _of_library(self, module: types.ModuleType, chain: list[str]) -> bytes:
        """Its version stands for it, except for settings and patches. Some names show a draw or a query."""
        name, package = chain[0], module.__name__
        self._walker.reach.uses_default_database |= package == "duckdb" and name in (*_QUERIES, "table")
        if (
            package == "tensorflow"
            and name == "random"
            and randomness.is_stateful_in_tensorflow(chain)
            and self._walker.site
        ):
            self._walker.reach.unseen_draw = "TensorFlow", self._walker.site
        draws = package in ("random", "numpy", "numpy.random", "torch") and not (
            randomness.GLOBAL_DRAWS.isdisjoint((package.rpartition(".")[2], *chain))
            or {"Random", "default_rng", "RandomState", "Generator", "SeedSequence"}.intersection(chain)
        )
        self._walker.reach.draws = self._walker.reach.draws or (self._walker.site if draws else None)
        setting = vars(module).get(name)
        if module is sys and name == "stdin" and "isatty" not in chain and name not in self._walker.ignored_names:
            return self._walker.step(".stdin", setting)
        counts = type(setting) in PRIMITIVES or setting is sys.argv or is_users_function(setting)
        if counts and not name.startswith("__"):
            self._walker.reach.settings.add((package, name))
        return digest_of(
            self._walker.value(module),
            self._walker.within(Role.DATA, setting) if counts and setting is not None else b"",
        )

    def named_in_strings(self, analysis: Analysis, namespace: dict[str, Any], seen: list[Any]) -> list[Any]:
        """What code reaches by a name held in a string: globals, modules, environment variables."""
        digests: list[Any] = []
        texts = sorted({*analysis.literals, *(value for value in seen if type(value) is str)})
        if any(name in analysis.globals and name not in namespace for name in _READS_GLOBALS):
            digests.append(self._members(namespace))
        if _READS_ENVIRONMENT & analysis.names or any(value is os.environ or value is os.getenv for value in seen):
            for name in texts:
                if (
                    name.isidentifier()
                    and name not in self._walker.ignored_names
                    and (digest := environment.variable(name))
                ):
                    self._walker.note(f"environment variable {name}", digest)
                    digests.append((name, digest))
        if not analysis.names.isdisjoint(_QUERIES):
            if id(namespace) not in self._querying:
                self._walker.reach.querying.append(namespace)
            _, earlier, builds = self._querying.get(id(namespace), (None, [], False))
            self._querying[id(namespace)] = namespace, earlier + texts, builds or analysis.builds_queries
        if (
            self._walker.site
            and "polars" in sys.modules
            and not analysis.names.isdisjoint(("sample", "shuffle"))
            and "seed" not in texts
        ):
            self.unseeded = self.unseeded or self._walker.site
        if analysis.parses_arguments and "argv" not in self._walker.ignored_names:
            self._walker.reach.settings.add(("sys", "argv"))
            digests.append(self._walker.piece("the command line", "sys.argv", sys.argv[1:]))
        modules = []
        if not analysis.names.isdisjoint(IMPORTS_BY_NAME):
            roles, package = self._walker.mentions.roles, namespace.get("__package__")
            chosen = [text for text in roles if roles[text] == Role.ARGUMENT] + [v for v in seen if type(v) is str]
            held = [text for text in roles if roles[text] > Role.DATA]
            modules = definitions.modules_meant([text for _, text in analysis.imported_by_name], chosen, held, package)
        computed = analysis.computes_names_for
        if "modules" in analysis.names and (
            any(value is sys for value in seen) or any(statement.module == "sys" for statement in analysis.imports)
        ):
            modules += [name for name in texts if name in sys.modules]
        else:
            computed = computed - {"modules"}
        if computed or "getmodule" in analysis.names:
            self._walker.reach.takes_any_module = True
            digests += self._own_members({*texts, *analysis.attributes, *self._walker.mentions.roles}, namespace)
        return digests + self._by_name(modules, namespace)

    def _own_members(self, names: set[str], namespace: dict[str, Any]) -> list[Any]:
        """The module that it takes may be its own, as in `sys.modules[self.__module__]`."""
        return [
            (name, self._walker.piece(f"global `{name}` in {file_of(namespace)}", f"global {name}", value))
            for name in sorted(names & namespace.keys())
            if not name.startswith("__") and name not in self._walker.ignored_names
            if is_users_function(value := namespace[name]) or isinstance(value, type) or type(value) in PRIMITIVES
        ]

    def named_by(self, text: str, use: Use, scope: Scope, depth: int = 0) -> list[bytes]:
        """Of the installed modules that this use of a string imports. The user's own are noted for later."""
        starts = [] if use.chain or use.line not in scope.imports else [scope.imports[use.line]]
        if use.chain and use.chain[0].kind == PASS:
            callee = use.chain[0].name
            called = callee.function.chain[-1].name if callee.function.chain else callee.function.root
            function, which, _ = receiver(callee, scope)
            function = function.__wrapped__ if type(function) is CACHE else function
            if called in IMPORTS_BY_NAME and callee.parameter == 0:
                starts = [""]
            elif is_users_function(function) and depth < _MOST_HELPERS:
                analysis = analyze(function.__code__)
                inner = Scope.of(analysis, function.__globals__, {})
                uses = analysis.variables.get(analysis.parameters.get(which, ""), ())
                return [digest for each in uses for digest in self.named_by(text, each, inner, depth + 1)]
        names = definitions.modules_meant(starts, [text], (), scope.namespace.get("__package__")) if starts else []
        return self._by_name(names, scope.namespace)

    def _by_name(self, names: list[str], namespace: Mapping[str, Any]) -> list[bytes]:
        names = [name for name in names if all(map(str.isidentifier, name.split(".")))]
        self._walker.reach.imported_by_name.update(names)
        digests = [self.imported(Import(name, 0, False, (), None), Analysis(), namespace) for name in names]
        return [digest for digest in digests if digest != _LATER]  # Which of those there are depends on what is loaded.

    def imported(self, statement: Import, analysis: Analysis, namespace: Mapping[str, Any]) -> bytes:
        if statement.module in self._walker.ignored_names:
            return IGNORED
        try:
            module = importlib.util.resolve_name("." * statement.level + statement.module, namespace.get("__package__"))
        except ImportError:
            return MISSING
        uses = analysis.variables.get(statement.variable or "") or WHOLE
        uses = [Use(attributes(*statement.attributes) + use.chain, use.line) for use in uses]
        if module in packages.SCRIPTS:
            return self._walker.piece("", f"import {module}", sys.modules.get(module), uses, Scope(namespace))
        is_installed = packages.of_module(module) is not None
        for name in statement.attributes[:1] if is_installed else ():
            setting = packages.members_of(module).get(name, ())
            if type(setting) in PRIMITIVES or setting is sys.argv:
                self._walker.reach.settings.add((module, name))
        is_from_top = statement.from_top and not is_installed
        return self._deferred(module.partition(".")[0] if is_from_top else module, uses, namespace)

    def lazily(self, namespace: Mapping[str, Any], name: str, uses: Iterable[Use]) -> bytes | None:
        """For a name whose first use imports a module. None for any other."""
        if not (origins := lazy.origins(namespace, name)):
            return None
        for module, path in origins:
            self._deferred(module, [Use(attributes(*path) + use.chain, use.line) for use in uses], namespace)
        return digest_of("lazy", origins)

    def _deferred(self, module: str, uses: Iterable[Use], namespace: Mapping[str, Any]) -> bytes:
        """An installed package counts by its version. The user's own code is left to `imports.follow_loaded`."""
        if (package := packages.of_module(module)) is not None:
            self._walker.note_package(package)
            self._walker.reach.packages.add(module.partition(".")[0])
            return b"package"
        for use in uses:
            self._walker.reach.waiting[module, use.chain, id(namespace)] = Deferred(module, use, namespace)
        return _LATER

    def whole(self, module: types.ModuleType) -> bytes:
        if (name := lazy.name_of_module(module)) is not None:
            return digest_of(name, self._deferred(name, WHOLE, {}))
        return self._whole_loaded(module)

    def _whole_loaded(self, module: types.ModuleType) -> bytes:
        if (package := packages.of_module(module.__name__)) is not None:
            self._walker.note_package(package, module.__name__)
            return digest_of("module", module.__name__)
        name = "module " + module.__name__.replace("__mp_main__", "__main__")
        return digest_of(name, self._walker.later(name, lambda: self._members(vars(module))))

    def _members(self, namespace: dict[str, Any]) -> bytes:
        names = [name for name in definitions.member_names(namespace) if name not in self._walker.ignored_names]
        bindings = self._walker.bindings.setdefault(namespace.get("__name__", ""), {})
        bindings.update({name: namespace[name] for name in names if not lazy.origins(namespace, name)})
        if definitions.is_compiled(namespace):
            return packages.digest_of_compiled(namespace["__file__"])
        return digest_of([(name, self.member(namespace, name)) for name in names])

    def member(self, namespace: dict[str, Any], name: str) -> bytes:
        """Of a global that counts whole."""
        if name in self._walker.ignored_names:
            return IGNORED
        if (origin := self.lazily(namespace, name, WHOLE)) is not None:
            return origin
        return self._walker.piece(f"global `{name}` in {file_of(namespace)}", f"global {name}", namespace[name])
