"""Makes inputs of the user's code and values that a pass uses, and that its key does not reach.

Each is walked when it is first used, and stored with a place where another process can find it again.
"""

import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple, TypeAlias

from snapshot.formats.inputs import CODE, Input
from snapshot.inputs import blind_spots
from snapshot.inputs.checking.memory import program
from snapshot.inputs.checking.memory.library_values import Holder
from snapshot.inputs.code import sources
from snapshot.inputs.code.imports import Imports
from snapshot.keys import found, imports
from snapshot.keys.bytecode.analysis import analyze
from snapshot.keys.found import Holding
from snapshot.keys.key import Fingerprint
from snapshot.keys.origins import definitions, packages
from snapshot.keys.origins.definitions import CodeId
from snapshot.keys.walk.reach import Body
from snapshot.keys.walk.walker import Walker

_TAKE_BY_NAME = frozenset({"getattr", "hasattr", "vars", "dir", "__dict__", "attrgetter", "getmembers"})


class Sighting(NamedTuple):
    """Of a function that ran, in this process or in a worker."""

    module: str
    code: CodeId
    captures: bool  # Whether it has values that its code does not show.

    @classmethod
    def of(cls, body: Body) -> "Sighting":
        captures = bool(set(body.code.co_freevars) - {"__class__"}) or len(body.variables) > 1
        return cls(definitions.module_name(body.namespace), CodeId.of(body.code), captures)


class ModuleUse(NamedTuple):
    """Of a module that the pipeline got as it ran."""

    module: str
    names: frozenset[str] | None = None  # Those by which it may take members, if they are not all of its own.
    takes_all: bool = False
    is_certain: bool = True  # False if the code takes some module by a computed name, and this may be the one.


class MemberUse(NamedTuple):
    """Of a class or function that the pipeline got by its name, as from a pickle."""

    module: str
    qualname: str


UseOfCode: TypeAlias = Sighting | ModuleUse | MemberUse


class Unwalked:
    """Of the source, or of `preprocess`."""

    def __init__(
        self,
        fingerprint: Fingerprint,
        imports: Imports,
        for_items: bool,
        add: Callable[[Input], None],
        note_blind_spot: Callable[[str, str, object], None],
    ) -> None:
        self._fingerprint, self._imports, self._for_items = fingerprint, imports, for_items
        self._add, self._note_blind_spot = add, note_blind_spot
        self._walker: Walker = fingerprint.preprocess if for_items else fingerprint.source
        self._covered: set[CodeId] = set()  # By the key, or by an input.
        self._bodies_covered = 0
        self._of_new_modules: set[CodeId] = set()  # Their text was read in this pass.
        self._started: set[CodeId] = set()
        self._in_libraries: dict[CodeId, list[Holding]] = defaultdict(list)
        self._by_attribute: dict[str, list[Holding]] = defaultdict(list)  # Objects there whose data has that name.
        self._held: set[Holding] = set()
        self._modules: set[ModuleUse] = set()
        self._made: set[type] = set()  # Classes of which the pass itself has made an instance.
        self._has_grown = False
        self.cover(self._walker.reach.upstream_bodies)

    def take_growth(self) -> bool:
        """Whether the walk has reached more since the last call."""
        has_grown, self._has_grown = self._has_grown, False
        return has_grown

    def cover(self, bodies: Iterable[Body]) -> None:
        self._covered.update(CodeId.of(code) for body in bodies for code in definitions.nested(body.code))

    def is_covered(self, code: CodeId) -> bool:
        bodies = self._walker.reach.bodies
        new, self._bodies_covered = bodies[self._bodies_covered :], len(bodies)
        self.cover(new)
        return code in self._covered

    @cached_property
    def _vouched(self) -> set[CodeId]:
        values = [*self._walker.reach.vouched, *self._fingerprint.ignored.objects, sys.stdout, sys.stderr]
        values += [sys.modules.get(entry) for entry in self._fingerprint.ignored.entries if isinstance(entry, str)]
        return set(map(CodeId.of, found.code_behind(values, follows_globals=True)))

    def is_vouched(self, code: CodeId) -> bool:
        """Whether only something leads to it that the user has left out of the key."""
        return not self.is_covered(code) and code in self._vouched

    def note_text(self, code: CodeType) -> None:
        """For a module, or a string, that the pass has compiled from what it read."""
        self._of_new_modules.update(map(CodeId.of, definitions.nested(code)))

    def note_library_value(self, holder: Holder, name: str, may_have_run: bool) -> None:
        """A library holds objects of the user's there. They count once their code has run, or their data is named."""
        path = holder.path(name)
        objects = self._outside_the_key(found.users_objects(found.value_at(holder.module, path)))
        for each in objects:
            for attribute in found.names_of_data(each):
                self._by_attribute[attribute].append(Holding(holder.module, path, found.class_name(each)))
        for code in found.code_behind(objects):
            holding = Holding(holder.module, path, code.co_qualname)
            if may_have_run or CodeId.of(code) in self._started:
                self._hold(holding)
            else:
                self._in_libraries[CodeId.of(code)].append(holding)

    def note_attributes(self, names: set[str]) -> None:
        """All that the code has named so far."""
        for name in sorted(names.intersection(self._by_attribute)):
            for holding in self._by_attribute.pop(name, ()):
                self._hold(holding)

    def _outside_the_key(self, objects: list[Any]) -> list[Any]:
        return [each for each in objects if id(each) not in self._walker.reach.objects]

    def note_start(self, sighting: Sighting, owner: Any, holders: Iterable[Holder]) -> None:
        """`owner` is its first argument, if that is known. The `holders` are what the pass has used of libraries."""
        code = sighting.code
        self._started.add(code)
        if code.qualname.endswith(("__init__", "__setstate__")):
            self._made.add(type(owner))
        was_covered = self.is_covered(code)
        for holding in (in_libraries := self._in_libraries.pop(code, [])):
            self._hold(holding)
        if was_covered or in_libraries:
            return
        if code in self._of_new_modules or self._imports.take_over_earlier(sighting.module, self._for_items):
            self.look_for_state(sighting)
            return
        by_name = self._by_name(sighting)
        holdings = [] if by_name is None else [by_name]
        if by_name is None or self._is_older_instance(owner):
            holdings += self._search(sighting, owner, holders)
        for holding in holdings or self._maker_of(sighting):
            self._hold(holding)
        if definitions.is_users_class(type(owner)):
            self._note_class(type(owner))
        if not self.is_covered(code) and not holdings and not code.qualname.startswith("__create_fn__"):
            site = f"{os.path.basename(code.file)}:{code.line}"
            deed = f"{blind_spots.RUNS_LOST_CODE} `{code.qualname}`, which no other process can find,"
            self._note_blind_spot("native", deed, site)

    def look_for_state(self, sighting: Sighting) -> None:
        """For code that some other input stands for. What it reaches is still watched for changes."""
        if (holding := self._by_name(sighting)) is not None:
            self._hold(holding, is_input=False)

    def _is_older_instance(self, owner: Any) -> bool:
        return definitions.is_users_class(type(owner)) and type(owner) not in self._made

    @staticmethod
    def _top_level(sighting: Sighting) -> Holding | None:
        name = sighting.code.qualname.partition(".")[0]
        codes = found.code_behind([found.value_at(sighting.module, name)])
        return Holding(sighting.module, name) if any(_is_same(code, sighting.code) for code in codes) else None

    def _by_name(self, sighting: Sighting) -> Holding | None:
        return None if "<locals>" in sighting.code.qualname else self._top_level(sighting)

    def _maker_of(self, sighting: Sighting) -> list[Holding]:
        """The function in which it was defined says all about one that has captured nothing."""
        maker = None if sighting.captures else self._top_level(sighting)
        return [] if maker is None else [maker]

    def _search(self, sighting: Sighting, owner: Any, holders: Iterable[Holder]) -> list[Holding]:
        """In all that the pass has used of libraries, and else in the user's globals."""
        is_method = self._is_older_instance(owner) and "<locals>" not in sighting.code.qualname

        def has_it(value: Any) -> bool:
            objects = found.users_objects(value)
            if is_method:
                return any(each is owner for each in found.objects_behind(objects))
            return any(_is_same(code, sighting.code) for code in _own_code(objects))

        in_libraries = [
            Holding(holder.module, holder.path(name), sighting.code.qualname)
            for holder in sorted(holders)
            for name, value in found.members_of(found.value_at(*holder)).items()
            if not name.startswith("__") and has_it(value)
        ]
        modules = dict.fromkeys([sighting.module, "__main__", *sorted(program.users_modules())])
        in_globals = (
            Holding(module, name)
            for module in modules
            for name in definitions.member_names(packages.members_of(module))
            if module != "__mp_main__" and has_it(found.value_at(module, name))
        )
        return in_libraries or list(in_globals)[: None if sighting.captures else 1]

    def _note_class(self, cls: type) -> None:
        if found.value_at(cls.__module__, cls.__qualname__) is cls and id(cls) not in self._walker.reach.objects:
            self._hold_by_name(cls.__module__, cls.__qualname__)

    def note_member(self, use: MemberUse) -> None:
        if isinstance(value := found.value_at(*use), type):
            self._made.add(value)
        if value is not found.ABSENT and id(value) not in self._walker.reach.objects:
            self._hold_by_name(*use)

    def _hold_by_name(self, module: str, qualname: str) -> None:
        holding = Holding(definitions.module_name({"__name__": module}), qualname.partition(".")[0])
        self._hold(holding, is_input=not self._imports.take_over_earlier(module, self._for_items))

    def note_module(self, use: ModuleUse, is_observed: bool) -> None:
        """No event tells which of its values the pipeline reads, so those count that its code has a name for."""
        module, members = use.module, packages.members_of(use.module)
        if self._fingerprint.ignored.has_name(module):
            return
        is_input = not self._imports.take_over_earlier(module, self._for_items)
        if not is_input and is_observed:
            return
        self._modules.add(use)
        if definitions.is_compiled(members):
            self._imports.note_file_of(module)
            return
        names = use.names if use.names is not None else self._names_and_strings()
        is_script = module in packages.SCRIPTS  # Its globals are mostly the training's own.
        is_by_name = not names.isdisjoint(_TAKE_BY_NAME) and not is_script
        may_run_any = use.names is None and not is_script and (use.is_certain or is_by_name)
        takes_all = use.takes_all or (may_run_any and not is_observed)
        if is_by_name:
            self._hold(Holding(module, found.MEMBER_NAMES), is_input)
        for name in definitions.member_names(members):
            value = members.get(name)
            if issubclass(type(value), ModuleType):
                inner = use._replace(module=str(packages.members(value).get("__name__")))
                if name in names and inner not in self._modules and sources.loaded_from(inner.module):
                    self.note_module(inner, is_observed)
            elif name in names or takes_all or (is_by_name and _may_be_read(value, names)):
                self._hold(Holding(module, name), is_input)

    def _names_and_strings(self) -> set[str]:
        reach = self._walker.reach
        return reach.used.union(self._walker.mentions.roles, *(analyze(body.code).literals for body in reach.bodies))

    def note_more_names(self, is_observed: bool) -> None:
        """The pipeline reaches more code, which may be handed the modules that it has got."""
        for use in [each for each in self._modules if each.names is None]:
            self.note_module(use, is_observed)

    def _hold(self, holding: Holding, is_input: bool = True) -> None:
        ignored = self._fingerprint.ignored
        if holding in self._held or ignored.has_name(holding.path):
            return
        if not is_input and imports.is_being_imported(holding.module):  # It is not whole yet.
            return
        self._held.add(holding)
        if (walked := found.follow(self._walker, holding)) is None:
            return
        digest, walker = walked
        self._fingerprint.holdings[holding] = self._for_items or self._fingerprint.holdings.get(holding, False)
        self._has_grown = True
        if is_input:
            self._add(Input.named(CODE, holding.label, digest))
            for label in walker.unhashable[:1]:
                self._note_blind_spot("native", f"may use {label}, which cannot be hashed", "")


def _is_same(code: CodeType, other: CodeId) -> bool:
    """A worker on another machine may have the file in another folder."""
    return code.co_qualname == other.qualname and code.co_firstlineno == other.line


def _own_code(objects: list[Any]) -> Iterator[CodeType]:
    """That of the function objects behind them, without the code that those would make functions from."""
    return (each.__code__ for each in found.objects_behind(objects) if type(each) is FunctionType)


def _may_be_read(value: Any, names: Iterable[str]) -> bool:
    """For a member that the code may take by a computed name. A function tells of itself if it runs."""
    if issubclass(type(value), type):
        return definitions.is_users_class(value) and not vars(value).keys().isdisjoint(names)
    return type(value) is not FunctionType
