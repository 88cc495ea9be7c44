"""Tells who has changed an input in memory during a pass: the pipeline itself, or the loop that takes its elements."""

from snapshot.formats.inputs import FACT, LIBRARY_VALUES, Input
from snapshot.inputs.checking import streams
from snapshot.inputs.checking.memory import facts, library_values
from snapshot.inputs.checking.memory.in_memory import InMemory
from snapshot.inputs.code.ran import RanCode


class SettingChanges:
    def __init__(self, code: RanCode, memory: InMemory) -> None:
        self._code, self._memory = code, memory
        self._by_first_step: set[str] | None = None

    def _changed_settings(self, inputs: list[Input]) -> set[str]:
        settings = (item for item in inputs if item.kind == FACT and item.path in facts.SETTINGS)
        return {item.path for item in settings if self._memory.changes(item)}

    @property
    def awaits_first_step(self) -> bool:
        return self._by_first_step is None

    def note_first_step(self, inputs: list[Input]) -> None:
        """Until then nothing but the pipeline has run."""
        self._by_first_step = self._changed_settings(inputs)

    def by_the_consumer(self, inputs: list[Input]) -> list[Input]:
        """Once the pass has ended: why its elements fit no one value of a setting."""
        labels = sorted(self._changed_settings(inputs) - (self._by_first_step or set()))
        for item in (item for item in inputs if item.kind == LIBRARY_VALUES):
            places = self._memory.changed_values(item)
            assigned = self._code.common.judge.program.assigned - self._code.users_names
            labels += [library_values.describe(holder, name) for holder, name in places if name in assigned]
        return [streams.unchecked(f"{label} changed in the middle of the pass") for label in labels]
