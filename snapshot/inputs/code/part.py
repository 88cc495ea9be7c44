"""What the code of the source, or that of `preprocess`, has used. Results of the second outlive edits of the first."""

from collections.abc import Callable
from dataclasses import dataclass, field
from types import CodeType

from snapshot import libraries
from snapshot.formats.inputs import MEMO, Input
from snapshot.inputs.checking.memory import facts
from snapshot.inputs.checking.memory.library_values import Holder, Judge, ValueReading
from snapshot.inputs.code import dates_and_entropy, set_by_script
from snapshot.inputs.code.imports import Imports
from snapshot.inputs.code.library_use import LibraryUse, reads_attribute
from snapshot.inputs.code.settings import StartingSettings
from snapshot.inputs.code.unwalked import Unwalked
from snapshot.keys import found, memos
from snapshot.keys.key import Fingerprint
from snapshot.keys.origins import packages
from snapshot.keys.walk.reach import Body, Reach


@dataclass(kw_only=True)
class Common:
    """What both parts of one pass share."""

    fingerprint: Fingerprint
    imports: Imports
    settings: StartingSettings
    add: Callable[[Input, bool], None]  # With whether all items depend on it.
    note_blind_spot: Callable[[str, str, object], None]
    loaded_before: set[str]
    judge: Judge = field(default_factory=Judge)
    readings: dict[tuple[Holder, str], ValueReading] = field(default_factory=dict)
    is_observed: bool = True
    is_in_worker: bool = False  # In a process of its own.


class Part:
    def __init__(self, common: Common, for_items: bool) -> None:
        self._common, self.for_items = common, for_items
        self.reach = common.fingerprint.reaches[1 if for_items else 0]
        self.unwalked = Unwalked(common.fingerprint, common.imports, for_items, self.add, common.note_blind_spot)
        self.use = LibraryUse(common.judge, common.readings, self._on_users_objects)
        self.begun: dict[int, CodeType] = {}  # By id.
        self.finished: set[int] = set()  # Those of which another run would tell nothing new.
        self.asked: set[str] = set()  # The labels of facts, and of what is read of definitions.
        self._definitions = list(self.reach.definitions)  # As a later process finds them before its pass.
        self.opened_packages: set[str] = set()
        self.bodies_assumed = 0
        self.has_other_processes = False

    def add(self, item: Input) -> None:
        self._common.add(item, self.for_items)

    def _on_users_objects(self, holder: Holder, name: str) -> None:
        common = self._common
        if not common.is_in_worker and holder.module in common.loaded_before:
            self.unwalked.note_library_value(holder, name, may_have_run=not common.is_observed)

    def finish(self, code: CodeType) -> None:
        self.begun[id(code)] = code
        self.finished.add(id(code))

    def note_library_code(self, body: Body) -> None:
        self.finish(body.code)
        self.use.note_library_code(body)
        is_standard = packages.of_globals(body.namespace) == packages.PYTHON
        if body.code.co_name == "getdoc" if is_standard else reads_attribute(body.code, "__doc__"):
            self.note_fact(memos.DOCSTRINGS)
        if not is_standard and reads_attribute(body.code, "__annotations__"):
            self.note_fact(memos.ANNOTATIONS)
        package = str(body.namespace.get("__name__")).partition(".")[0]
        if f"{package}.{body.code.co_name}" in libraries.GIVE_THE_DATE:
            self._common.note_blind_spot("time", f"has {package} ask for the date with `{body.code.co_name}`", "")
        self.note_settings({body.code.co_name})
        self.unwalked.note_attributes(self.use.names)

    def note_names_of(self, body: Body) -> None:
        """For code of the user's."""
        self.use.note_users_code(body)
        self.unwalked.note_attributes(self.use.names)
        if "argv" in body.code.co_names:
            self.note_fact(facts.COMMAND_LINE)
        keywords = (name for constant in body.code.co_consts if type(constant) is tuple for name in constant)
        self.note_settings({*body.code.co_names, *(name for name in keywords if type(name) is str)})

    def note_fact(self, name: str) -> None:
        """No event tells whose docstring or annotations were read, so then all count."""
        common = self._common
        if name in self.asked or (name == facts.COMMAND_LINE and common.fingerprint.ignored.has_name("argv")):
            return
        self.asked.add(name)
        if common.is_in_worker:  # The driver gives the answer, since that is what a later pass compares.
            return
        if name in (memos.DOCSTRINGS, memos.ANNOTATIONS):
            self.add(Input.tagged(MEMO, name, b"".join(sorted(memos.of_definitions(name, self._definitions)))))
        elif (deed := common.settings.obstacle(name)) is not None:
            common.note_blind_spot("native", deed, "")
        elif (digest := common.settings.at_start(name)) is not None:
            self.add(facts.as_input(name, digest))

    def note_settings(self, own: set[str] | None) -> None:
        """Those that have come to matter with the start of a function that has these names, or with any code."""
        for label in self._common.settings.needed(self.use.packages, self.use.names, own, self.asked):
            self.note_fact(label)

    def note_packages(self, reach: Reach) -> None:
        """An object of a package that is all C runs no code that could be seen."""
        for package in reach.distributions:
            self.use.installed.add(package)
        for name in sorted(reach.packages - self.opened_packages):
            self.opened_packages.add(name)
            self.use.packages.add(name)
            self.use.add_classes_of(name, with_members=not self._common.is_observed)
        for setting in libraries.SETTINGS:
            if not setting.names.isdisjoint(reach.traits):
                self.note_fact(setting.label)

    def assume_registered_code(self) -> None:
        """That all runs which the script has given to the libraries that the pipeline names."""
        program = self._common.judge.program
        for module, path in (*set_by_script.filled_tables(program), *set_by_script.assigned_values(program, ())):
            if module.partition(".")[0] in self.reach.packages:
                self.unwalked.note_library_value(Holder(module), path, may_have_run=True)

    def flush(self) -> None:
        for item in self.use.take_inputs(self._common.loaded_before):
            self.add(item)
        while self.use.set_by_program:
            holder, name = self.use.set_by_program.pop()
            value = found.value_at(holder.module, holder.path(name))
            for held in dates_and_entropy.among(
                found.objects_behind([value]) if type(value) in (dict, list) else [value]
            ):
                self._common.note_blind_spot(held.kind, held.deed, "")
        if not self._common.is_observed:
            self.use.installed.add_declared()
        for item, groups in self.use.installed.take_inputs():
            self.add(item)
            for group in sorted(groups):
                self.note_fact(facts.ENTRY_POINTS + group)
