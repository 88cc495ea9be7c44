"""What code reaches through modules and imports, and the globals and variables that its strings name."""

import importlib.util
import os
import sys
import types
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from snapshot import libraries
from snapshot.keys.bytecode.analysis import IMPORTS_BY_NAME, NAMED_IN_A_QUERY, Analysis, Import
from snapshot.keys.bytecode.uses import ATTRIBUTE, WHOLE, Use, attributes
from snapshot.keys.origins import definitions, environment, lazy, packages
from snapshot.keys.origins.definitions import file_of
from snapshot.keys.walk import randomness
from snapshot.keys.walk.base import Scope, Walk
from snapshot.keys.walk.digests import PRIMITIVES, digest_of
from snapshot.keys.walk.fields import is_users_function
from snapshot.keys.walk.mentions import Role
from snapshot.keys.walk.reach import Deferred
from snapshot.keys.walk.values import IGNORED

MISSING = b"missing"
_LATER = b"imported as it runs"
_READS_GLOBALS = frozenset({"globals", "eval", "exec"})
_READS_ENVIRONMENT = frozenset({"environ", "getenv", "environb", "getenvb"})
_GIVE_ANY_GLOBALS = frozenset({"getmodule", "f_globals", "__globals__"})
_QUERIES = ("query", "eval", "sql", "execute")


@dataclass
class _Queries:
    """Those of the code in one namespace."""

    namespace: dict[str, Any]
    texts: list[str] = field(default_factory=list)
    are_built: bool = False  # Whether it gets some of their text from elsewhere.
    counted: set[str] = field(default_factory=set)  # Globals.


class Modules:
    def __init__(self, walker: Walk) -> None:
        self._walker = walker
        self._queries: dict[int, _Queries] = {}

    def named_in_queries(self) -> list[Any]:
        """Of the globals that a library may look up for a query. One from a file may name any table."""
        walker, digests = self._walker, []
        for queries in list(self._queries.values()):
            namespace = queries.namespace
            texts = [*queries.texts, *walker.mentions.roles] if queries.are_built else queries.texts
            names = {name for text in texts for name in NAMED_IN_A_QUERY.findall(text)}
            if queries.are_built and not libraries.FINDS_TABLES.isdisjoint(walker.reach.packages):
                members = namespace.copy().items()
                names.update(name for name, value in members if name[0] != "_" and libraries.is_table(value))
            for name in sorted((names & namespace.keys()) - queries.counted):
                queries.counted.add(name)
                digests.append((name, self.member(namespace, name)))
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
            return self._config_in(value, use, scope) or self._of_library(value, chain)
        if self._walker.ignored.has_name(name):
            return self._walker.left_out(members.get(name))
        if name not in members or name == "__dict__":
            return self._all_of(value) if "__getattr__" in members or name.startswith("__") else MISSING
        if (origin := self.lazily(members, name, [Use(use.chain[1:], use.line)])) is not None:
            return origin
        self._walker.bindings.setdefault(value.__name__, {})[name] = members[name]
        label = f"global `{name}` in {file_of(members)}"
        self._walker.note_name(label, members, name, members[name])
        return self._walker.piece(label, f".{name}", members[name], [Use(use.chain[1:], use.line)], scope)

    def _all_of(self, module: types.ModuleType) -> bytes:
        return self._walker.value(module) if lazy.name_of_module(module) is None else self._whole_loaded(module)

    def _config_in(self, module: types.ModuleType, use: Use, scope: Scope) -> bytes | None:
        """For a library's global that holds the program's own settings, as its flags do."""
        value: Any = module
        for depth, (kind, name) in enumerate(use.chain, 1):
            if kind != ATTRIBUTE or type(value) is not types.ModuleType:
                break
            members = packages.members(value)
            if libraries.has_fields(value := members.get(name)):
                label, rest = f"global `{name}` in {members['__name__']}", Use(use.chain[depth:], use.line)
                return self._walker.piece(label, f".{name}", value, [rest], scope)
        return None

    def _of_library(self, module: types.ModuleType, chain: list[str]) -> bytes:
        """Its version stands for it, except for a plain value or a function of the user's that the code names."""
        walker, name = self._walker, chain[0]
        if randomness.may_draw(module.__name__, chain):
            walker.reach.draws = walker.reach.draws or walker.site
        member = vars(module).get(name)
        if module is sys and name == "stdin" and "isatty" not in chain and not walker.ignored.has_name(name):
            return walker.step(".stdin", member)
        counts = type(member) in PRIMITIVES or member is sys.argv or is_users_function(member)
        return digest_of(
            walker.value(module), walker.within(Role.DATA, member) if counts and member is not None else b""
        )

    def named_in_strings(self, analysis: Analysis, namespace: dict[str, Any], seen: list[Any]) -> list[Any]:
        """What code reaches by a name held in a string: globals, modules, environment variables."""
        digests: list[Any] = []
        texts = sorted({*analysis.literals, *(value for value in seen if type(value) is str)})
        if any(name in analysis.globals and name not in namespace for name in _READS_GLOBALS):
            digests.append(self._members(namespace))
        if _READS_ENVIRONMENT & analysis.names or any(value is os.environ or value is os.getenv for value in seen):
            digests += self._variables(texts)
        if not analysis.names.isdisjoint(_QUERIES):
            queries = self._queries.setdefault(id(namespace), _Queries(namespace))
            queries.texts += texts
            queries.are_built |= analysis.builds_queries
        for name in self._modules_by_name(analysis, namespace, seen, texts):
            digests.append(self.imported(Import(name, 0, False, (), None), Analysis(), namespace))
        return [digest for digest in digests if digest != _LATER]  # Which of those there are depends on what is loaded.

    def _variables(self, texts: list[str]) -> list[tuple[str, bytes]]:
        digests = []
        for name in texts:
            if (
                name.isidentifier()
                and not self._walker.ignored.has_name(name)
                and (digest := environment.variable(name))
            ):
                self._walker.note(f"environment variable {name}", digest)
                digests.append((name, digest))
        return digests

    def _modules_by_name(
        self, analysis: Analysis, namespace: dict[str, Any], seen: list[Any], texts: list[str]
    ) -> list[str]:
        """Those whose names the code spells out. Which others it takes is left to a pass to see."""
        reach, package, names = self._walker.reach, namespace.get("__package__"), []
        for start in analysis.imported_by_name or [""] if not analysis.names.isdisjoint(IMPORTS_BY_NAME) else ():
            start = f"{package}{start}" if start.startswith(".") and package else start
            if start and not start.endswith((".", "_")):
                names.append(start)
            else:
                reach.starts_of_modules.add(start)
        computed = analysis.computes_names_for
        has_sys = any(value is sys for value in seen) or any(
            statement.module == "sys" for statement in analysis.imports
        )
        if "modules" in analysis.names and has_sys:
            names += [name for name in texts if name in sys.modules]
        else:
            computed = computed - {"modules"}
        reach.takes_any_module |= bool(computed) or not analysis.names.isdisjoint(_GIVE_ANY_GLOBALS)
        return [name for name in names if all(map(str.isidentifier, name.split(".")))]

    def imported(self, statement: Import, analysis: Analysis, namespace: Mapping[str, Any]) -> bytes:
        if self._walker.ignored.has_name(statement.module):
            return IGNORED
        try:
            module = importlib.util.resolve_name("." * statement.level + statement.module, namespace.get("__package__"))
        except ImportError:
            return MISSING
        uses = analysis.variables.get(statement.variable or "") or WHOLE
        uses = [Use(attributes(*statement.attributes) + use.chain, use.line) for use in uses]
        if module in packages.SCRIPTS:
            return self._walker.piece("", f"import {module}", sys.modules.get(module), uses, Scope(namespace))
        is_from_top = statement.from_top and packages.of_module(module) is None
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
        names = [name for name in definitions.member_names(namespace) if not self._walker.ignored.has_name(name)]
        bindings = self._walker.bindings.setdefault(namespace.get("__name__", ""), {})
        bindings.update({name: namespace[name] for name in names if not lazy.origins(namespace, name)})
        if definitions.is_compiled(namespace):
            return packages.digest_of_compiled(namespace["__file__"])
        return digest_of([(name, self.member(namespace, name)) for name in names])

    def member(self, namespace: dict[str, Any], name: str) -> bytes:
        """Of a global that counts whole."""
        if self._walker.ignored.has_name(name):
            return IGNORED
        if (origin := self.lazily(namespace, name, WHOLE)) is not None:
            return origin
        return self._walker.piece(f"global `{name}` in {file_of(namespace)}", f"global {name}", namespace[name])
