"""The settings of libraries that no global shows, as they were when a pass began, and which of them its code needs."""

import importlib
import sys
from collections.abc import Container, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

from snapshot import libraries
from snapshot.inputs.checking.memory import facts
from snapshot.libraries.interface import Setting, Unvouched


class StartingSettings:
    def __init__(self, reached: set[str]) -> None:
        """`reached` are the packages that the pipeline's code names."""
        wanted = (each for each in libraries.SETTINGS if not each.is_costly or each.module in reached)
        self._values = {setting.label: facts.value_of(setting) for setting in wanted}
        self._command_line, self._search_path = facts.digest_now(facts.COMMAND_LINE), list(sys.path)

    def take_anew(self) -> None:
        """For a build that the program has left and comes back to. Those that are inputs have been found the same."""
        self._values = {label: facts.value_of(facts.SETTINGS[label]) for label in self._values}
        self._command_line, self._search_path = facts.digest_now(facts.COMMAND_LINE), list(sys.path)
        vars(self).pop("of_driver", None)

    def _value(self, label: str) -> Any:
        if label not in self._values:
            self._values[label] = facts.value_of(facts.SETTINGS[label])
        return self._values[label]

    def at_start(self, name: str) -> bytes | None:
        """The digest of any fact."""
        if name in facts.SETTINGS:
            return facts.of_setting(self._value(name))
        return self._command_line if name == facts.COMMAND_LINE else facts.digest_now(name, self._search_path)

    def obstacle(self, label: str) -> str | None:
        """Why that fact cannot be compared."""
        value = self._value(label) if label in facts.SETTINGS else None
        return value.deed if isinstance(value, Unvouched) else None

    def needed(self, packages: set[str], names: set[str], own: set[str] | None, done: Container[str]) -> Iterator[str]:
        """By a pipeline that has used these packages and names. `own` are those of the function that is starting."""
        for setting in libraries.SETTINGS:
            is_used = setting.module in packages or setting.module in sys.stdlib_module_names
            if setting.label not in done and is_used and self._is_needed(setting, names, own):
                yield setting.label

    def _is_needed(self, setting: Setting, names: set[str], own: set[str] | None) -> bool:
        if not setting.is_scoped or own is None:
            return not setting.names or not setting.names.isdisjoint(names)
        return not setting.names.isdisjoint(own) and facts.value_of(setting) == self._value(setting.label)

    @cached_property
    def of_driver(self) -> dict[str, Any]:
        """For other threads, which ask at every step."""
        return self.for_workers()

    def for_workers(self) -> dict[str, Any]:
        """Those that are not at their defaults, by label."""
        values = self._values.copy().items()
        changed = {label: value for label, value in values if value and not isinstance(value, Unvouched)}
        return {label: value for label, value in changed.items() if facts.SETTINGS[label].applied is not None}


@contextmanager
def applied(values: dict[str, Any]) -> Iterator[None]:
    """In a worker: the driver's settings. One that only some code needs is no reason to import its library."""
    with ExitStack() as contexts:
        for label, value in values.items():
            setting = facts.SETTINGS[label]
            is_wanted = not setting.names or setting.module in sys.modules or setting.module in sys.stdlib_module_names
            if is_wanted and setting.applied is not None and facts.value_of(setting) != value:
                contexts.enter_context(setting.applied(importlib.import_module(setting.module), value))
        yield
