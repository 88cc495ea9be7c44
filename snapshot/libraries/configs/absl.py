"""The flags of Abseil."""

from typing import Any

from snapshot.libraries.interface import Field, Library


def _flag(flags: Any, name: Any, is_attribute: bool) -> Field | None:
    if not isinstance(name, str) or name not in flags or (is_attribute and hasattr(type(flags), name)):
        return None
    return Field(flags[name].value if is_attribute else flags[name])


def _value(holder: Any, name: Any, is_attribute: bool) -> Field | None:
    return Field(holder._flagvalues[holder.name].value) if is_attribute and name == "value" else None


LIBRARY = Library(
    essences={
        ("absl", "FlagValues"): lambda flags: ({name: flags[name] for name in sorted(flags)},),
        ("absl", "FlagHolder"): lambda holder: (holder._flagvalues[holder.name],),
        ("absl", "Flag"): lambda flag: (flag.name, flag.value, flag.default, bool(flag.present)),
    },
    fields={("absl", "FlagValues"): _flag, ("absl", "FlagHolder"): _value},
)
