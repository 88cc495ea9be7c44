"""Fields that hold lists of dicts with differing keys or types, as chats with calls of tools do.

A table would give every dict all the keys, with None for those that it lacks, and a chat template would print them.
So for Hugging Face such a field is written as JSON.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from snapshot.errors import UsageError
from snapshot.formats.blocks import structure as st
from snapshot.formats.values import records
from snapshot.readers.summary import brief
from snapshot.readers.table_values import field_names
from snapshot.views.base import View
from snapshot.views.derived.mapping import Mapped

_Place = tuple[Any, ...]  # The name of a field, and then keys, and `...` for the items of a list.
_KINDS = {str: "text", bool: "truth value", int: "number", float: "number", list: "list"}


def _by_name(element: Any) -> dict[str, Any]:
    """As the table's columns."""
    if (parts := records.split(element)) is None:
        return {"value": element}
    return dict(zip(field_names(parts[0].keys), parts[1]))


class _Shapes:
    def __init__(self) -> None:
        self._first: dict[_Place, Any] = {}
        self._chats: set[str] = set()  # Fields with messages. A template would print an int beside a float as 20.0.
        self.uneven: set[str] = set()

    def _shape_of(self, value: Any, field: str) -> Any:
        if type(value) is dict:
            return tuple(value)
        if field in self._chats and type(value) is float:
            return "float"
        return _KINDS.get(type(value))

    def add(self, value: Any, place: _Place) -> None:
        if type(value) is dict and "role" in value:
            self._chats.add(place[0])
        shape = self._shape_of(value, place[0])
        is_in_a_listed_dict = ... in place and (type(value) is dict or place[-1] is not ... or place[0] in self._chats)
        if shape is not None and is_in_a_listed_dict and self._first.setdefault(place, shape) != shape:
            self.uneven.add(place[0])
        if type(value) is dict:
            for key, item in value.items():
                self.add(item, (*place, key))
        elif type(value) is list and (place[0] in self._chats or not {dict, list}.isdisjoint(map(type, value))):
            for item in value:
                self.add(item, (*place, ...))


def names_in(view: View) -> set[str]:
    shapes = _Shapes()
    for columns in view.columns():
        if any(leaf.kind == "value" for leaf in st.leaves(columns.structure)):
            for element in columns.elements(view.resolver):
                for name, value in _by_name(element).items():
                    shapes.add(value, (name,))
    return shapes.uneven


def as_json(view: View, names: set[str], read_back: Callable[[str], Any] | None) -> View:
    """`read_back` is how the reader will parse each text. None if it cannot."""
    return Mapped(view, partial(_with_texts, names, read_back), "as JSON")


def _with_texts(names: set[str], read_back: Callable[[str], Any] | None, element: Any) -> dict[str, Any]:
    fields = _by_name(element)
    for name in names & fields.keys():
        if fields[name] is not None:
            fields[name] = _text_of(name, fields[name], read_back)
    return fields


def _text_of(name: str, value: Any, read_back: Callable[[str], Any] | None) -> str:
    rounding = None
    with suppress(TypeError, ValueError):
        text = json.dumps(value)
        if read_back is not None:
            if read_back(text) == value:
                return text
            rounding = _first_rounding(text, read_back)
    harm = f"turn {rounding} in {brief(value)}" if rounding else f"not give {brief(value)} back as it is"
    raise UsageError(
        f"The dicts in the field {name!r} differ in their keys or types, and this version of Hugging Face datasets "
        f"would {harm}. For chats, apply the template in `preprocess`. Otherwise give all of those dicts the same keys."
    )


def _first_rounding(text: str, read_back: Callable[[str], Any]) -> str | None:
    floats: list[str] = []
    json.loads(text, parse_float=floats.append)
    for number in floats:
        if (read := read_back(number)) != float(number):
            return f"{number} into {read!r}"
    return None
