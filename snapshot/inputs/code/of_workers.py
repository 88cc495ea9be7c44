"""Takes what the code of workers in other processes has used over to the driver, where a later pass compares it."""

from collections.abc import Iterable, Iterator

from snapshot.formats.inputs import IMPORT, LIBRARY_VALUES, PACKAGE, Input
from snapshot.inputs import blind_spots
from snapshot.inputs.checking import distributions
from snapshot.inputs.checking.memory import imported, library_values
from snapshot.inputs.checking.memory.library_values import ModuleValues
from snapshot.inputs.code import sources
from snapshot.inputs.code.ran import RanCode
from snapshot.keys import imports
from snapshot.keys.origins import packages


def taken_over(code: RanCode, inputs: Iterable[Input]) -> Iterator[Input]:
    """In the driver: a worker's inputs, less those for which the driver's own memory or packages have to stand."""
    for item in inputs:
        if item.kind == LIBRARY_VALUES:
            _take_values(code, ModuleValues(*item.description))
        elif item.kind == PACKAGE and (why := distributions.check(item)[0]):
            code.common.note_blind_spot("native", f"has workers with other packages than here, where {why[0]}", "")
        elif item.kind == IMPORT and item.path in code.common.loaded_before and sources.loaded_from(item.path):
            _take_import(code, item)
        else:
            yield item


def _note_lack(code: RanCode, what: str) -> None:
    code.common.note_blind_spot("state", f"{blind_spots.WORKERS_LACK} the value which was assigned to {what}", "")


def _take_values(code: RanCode, values: ModuleValues) -> None:
    with code.noting():
        differing = list(code.items.use.take_over(values))
    for holder, name, theirs, ours in differing:
        is_patched = ours.users != theirs.users and name != library_values.ADDED
        if is_patched or (ours.data and (ours.fields or code.items.use.is_set(holder, name))):
            _note_lack(code, library_values.describe(holder, name))


def _take_import(code: RanCode, item: Input) -> None:
    """The worker has imported for itself a module that the script has loaded here."""
    common, module = code.common, item.path
    common.imports.note_file_of(module)
    code.note_module(module, for_items=True)
    members = packages.members_of(module).copy()
    names = set(members).union(*(vars(each) for each in members.values() if isinstance(each, type)))
    is_assigned = not names.isdisjoint(common.judge.program.assigned)
    if is_assigned and imports.whole_module(module, common.fingerprint.ignored) != imported.members_then(item):
        _note_lack(code, f"a global of the module `{module}`")
