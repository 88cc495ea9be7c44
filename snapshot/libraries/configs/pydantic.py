"""pydantic."""

import re
from typing import Any

from snapshot.formats.values.records import state_of
from snapshot.libraries.interface import Library, Parts


def _decorators(decorators: Any) -> list[str]:
    """The arguments of a model's validators and serializers. Their code is among its methods."""
    tables = (table for table in state_of(decorators).values() if isinstance(table, dict))
    return [re.sub(r" at 0x\w+", "", f"{name} {found.info!r}") for table in tables for name, found in table.items()]


def _members(members: dict[str, Any]) -> dict[str, Any]:
    kept = {name: member for name, member in members.items() if not name.startswith("__pydantic")}
    if "__pydantic_fields__" in members:
        kept["__pydantic_fields__"] = members["__pydantic_fields__"]
    if "__pydantic_decorators__" in members:
        kept["__decorators__"] = _decorators(members["__pydantic_decorators__"])
    return kept


def _validated_call(wrapper: Any) -> Parts:
    annotations = wrapper.schema_type.__annotations__
    return wrapper.function, annotations, wrapper.validate_return, wrapper.config_wrapper.config_dict


LIBRARY = Library(
    essences={
        ("pydantic", "TypeAdapter"): lambda v: (v._type, v._config),
        ("pydantic", "ValidateCallWrapper"): _validated_call,
    },
    scratch={("pydantic", "ModelPrivateAttr"): ("_default_factory_takes_validated_data",)},
    class_members=_members,
    reads_docstrings=("model_json_schema", "json_schema", "schema_json"),
)
