"""Makes inputs of all that follows from the code which a pass runs: the user's own, packages, settings, blind spots.

Where no code can be observed, all that the walk has reached is taken to run, with what its packages declare.
"""

import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any

from snapshot import libraries
from snapshot.formats.inputs import Input
from snapshot.inputs.checking.memory import facts, program
from snapshot.inputs.code import dates_and_entropy, sources
from snapshot.inputs.code.library_use import imports_in
from snapshot.inputs.code.part import Common, Part
from snapshot.inputs.code.suspects import Suspects
from snapshot.inputs.code.unwalked import MemberUse, ModuleUse, Sighting, UseOfCode
from snapshot.keys import memos
from snapshot.keys.bytecode.analysis import analyze
from snapshot.keys.origins import definitions, packages
from snapshot.keys.origins.definitions import CodeId
from snapshot.keys.walk.reach import Body, Reach


class RanCode:
    """The threads of a pass share one."""

    def __init__(self, common: Common, has_items: bool, on_growth: Callable[[], None]) -> None:
        """`on_growth` is called when the pipeline has come to reach more than its walk did."""
        self.common, self._on_growth = common, on_growth
        self.source = Part(common, for_items=False)
        self.items = Part(common, for_items=True) if has_items else self.source
        self.parts = list(dict.fromkeys([self.source, self.items]))
        self.suspects = Suspects(common.note_blind_spot)
        self.users_names: set[str] = set()  # Of the user's code that has run.
        self.has_news = False  # Since the last `flush`.
        self.modules_of_driver: frozenset[str] = frozenset()  # In a worker: the user's that the driver has loaded.
        self.for_driver: list[UseOfCode] = []  # Uses of those. Only the driver has what a later pass will compare.
        self.of_workers: set[Input | UseOfCode] = set()  # In the driver: what it has taken in from them.
        self._lock, self._is_growing = common.imports.lock, False

    @contextmanager
    def noting(self) -> Iterator[None]:
        with self._lock:
            self.has_news = True
            yield
            if self._is_growing:
                return
            self._is_growing = True
            try:
                while [part for part in self.parts if part.unwalked.take_growth()]:
                    self._on_growth()
            finally:
                self._is_growing = False

    def part(self, for_items: bool) -> Part:
        return self.items if for_items else self.source

    def note_library_code(self, body: Body, for_items: bool) -> None:
        with self.noting():
            self.part(for_items).note_library_code(body)

    def note_upstream_code(self, code: CodeType, for_items: bool) -> None:
        """For the user's code that a dataset runs which this pipeline reads. That one's inputs become this one's."""
        with self._lock:
            if self.part(for_items).unwalked.is_covered(CodeId.of(code)):
                self.part(for_items).finish(code)

    def note_users_code(self, body: Body, for_items: bool, is_a_helpers: bool) -> set[int]:
        """Returns the offsets of its calls that would be blind spots."""
        code, identity, part = body.code, CodeId.of(body.code), self.part(for_items)
        with self.noting():
            # A helper thread may be working ahead for the source while `preprocess` has control.
            if is_a_helpers and self.source.unwalked.is_covered(identity) and not part.unwalked.is_covered(identity):
                part = self.source
            if part.unwalked.is_vouched(identity):
                part.finish(code)
                return set()
            if id(code) not in part.begun:
                self._note_sighting(part, body)
                self._note_body(part, body)
                part.begun[id(code)] = code
            if self.suspects.is_cleared(code):
                part.finish(code)
            return self.suspects.offsets_in(code)

    def _note_sighting(self, part: Part, body: Body) -> None:
        code, sighting = body.code, Sighting.of(body)
        if code.co_name == "<module>":
            part.unwalked.note_text(code)
        elif not definitions.is_function(code):  # The body of a class counts with the code around it.
            return
        elif sighting.module not in self.modules_of_driver:
            owner = body.variables.get(code.co_varnames[0]) if code.co_argcount else None
            part.unwalked.note_start(sighting, owner, part.use.holders)
        elif not part.unwalked.is_covered(sighting.code):
            self.for_driver.append(sighting)
            part.unwalked.look_for_state(sighting)

    def _note_body(self, part: Part, body: Body) -> None:
        self.users_names.update(body.code.co_names)
        part.note_names_of(body)
        self.suspects.examine(body, self.common.judge.program.clock_readings)

    def has_named(self, names: Collection[str]) -> bool:
        """Whether any code that ran has, for dotted names of libraries' members."""
        return any(not part.use.names.isdisjoint(names) for part in self.parts)

    def note_call(self, code: CodeType, offset: int) -> None:
        """For one of those that `note_users_code` has returned."""
        with self._lock:
            self.suspects.note_call(code, offset)

    def note_fact(self, name: str, for_items: bool) -> None:
        with self.noting():
            self.part(for_items).note_fact(name)

    def note_annotations_of(self, definition: Any, for_items: bool) -> None:
        if any(definition is each for each in self.part(for_items).reach.definitions):
            self.note_fact(memos.ANNOTATIONS, for_items)

    def note_text(self, code: CodeType, for_items: bool) -> None:
        """For a module of the user's that the pass is about to run. It may use those that were loaded before."""
        part, codes = self.part(for_items), definitions.nested(code)
        names = {name for each in codes for name in (*each.co_names, *each.co_consts) if type(name) is str}
        package = self.common.imports.package_of(code.co_filename)
        imported = [module for each in codes for module in imports_in(each, package)]
        known = self.modules_of_driver or self.common.loaded_before
        imported += [f"{module}.{name}" for module in imported for name in names if f"{module}.{name}" in known]
        takes_all = any(("*",) in each.co_consts for each in codes)
        with self.noting():
            for module in known.intersection([*imported, *names.intersection(packages.SCRIPTS)]):
                if packages.of_module(module) is None:
                    self.note_use(ModuleUse(module, frozenset(names), takes_all), for_items)
            if not self.common.is_observed:
                part.unwalked.note_text(code)
                part.use.note_names(names, (), imported)
                part.note_settings(None)
                if "argv" in names:
                    part.note_fact(facts.COMMAND_LINE)

    def note_module(self, module: str, for_items: bool) -> None:
        """For one that is loaded, and that the pipeline has got by its name."""
        part = self.part(for_items)
        if packages.of_module(module) is not None:
            with self.noting():
                part.use.note_names(set(part.reach.used), (), [module])
        elif sources.loaded_from(module) or module in packages.SCRIPTS:
            self.note_use(ModuleUse(module), for_items)

    def note_use(self, use: UseOfCode, for_items: bool) -> None:
        part = self.part(for_items)
        with self.noting():
            if use.module in self.modules_of_driver:
                self.for_driver.append(use)
            elif isinstance(use, Sighting):
                part.unwalked.note_start(use, None, part.use.holders)
            elif isinstance(use, MemberUse):
                part.unwalked.note_member(use)
            else:
                part.unwalked.note_module(use, is_observed=self.common.is_observed)

    def note_item_code(self, reach: Reach) -> None:
        """For a class or function in a source item. It counts through that item's digest."""
        with self.noting():
            self.items.unwalked.cover(reach.bodies)
            self.items.note_packages(reach)

    def note_reach(self) -> None:
        """Before the pass, and whenever the walk has reached more."""
        with self.noting():
            for part in self.parts:
                part.note_packages(part.reach)
                for held in dates_and_entropy.handed_on(part.reach):
                    self.common.note_blind_spot(held.kind, held.deed, "")
                if part.reach.takes_any_module and not self.common.is_in_worker:
                    modules = self.common.loaded_before.intersection(["__main__", *program.users_modules()])
                    for module in sorted(modules - {"__mp_main__"}):
                        self.note_use(ModuleUse(module, is_certain=False), part.for_items)
                part.unwalked.note_more_names(self.common.is_observed)
                if not self.common.is_observed:
                    self._assume(part)

    def note_other_process(self, for_items: bool) -> None:
        """It may be a fork, which runs the script's code unseen."""
        part = self.part(for_items)
        if not part.has_other_processes and not self.common.is_in_worker:
            part.has_other_processes = True
            with self.noting():
                part.assume_registered_code()

    def stop_observing(self) -> None:
        """Some code has run unseen, or will."""
        if self.common.is_observed:
            self.common.is_observed = False
            for part in self.parts:
                part.opened_packages.clear()
            self.note_reach()

    def _assume(self, part: Part) -> None:
        """That all the code runs which the walk has reached."""
        bodies, part.bodies_assumed = part.reach.bodies[part.bodies_assumed :], len(part.reach.bodies)
        for body in bodies:
            for code in definitions.nested(body.code):
                self._note_body(part, body._replace(code=code))
        self.suspects.assume_all()
        assigned = self.common.judge.program.assigned
        for holder in [
            each for each in part.use.holders if not each.qualname and each.module in sys.stdlib_module_names
        ]:
            part.use.add_patched_classes(holder.module, assigned)
        part.use.note_names(set(assigned), (), [])
        part.note_settings(None)
        keywords = {text for body in bodies for text in analyze(body.code).literals}
        if not libraries.READS_DOCSTRINGS.isdisjoint(part.reach.used | keywords):
            part.note_fact(memos.DOCSTRINGS)

    def flush(self) -> None:
        """Before inputs are written down. Those of libraries are gathered until then."""
        with self._lock:
            self.has_news = False
            for part in self.parts:
                part.flush()
