"""The hyperparameters of Lightning, which a module gives through a property."""

from typing import Any

from snapshot.libraries.configs.omegaconf import ABSENT
from snapshot.libraries.interface import Field, Library

_PACKAGES = ("lightning", "lightning_fabric", "pytorch_lightning")


def _hyperparameters(module: Any, name: Any, is_attribute: bool) -> Field | None:
    if not is_attribute or name != "hparams" or "_hparams" not in vars(module):
        return None
    owner = next(cls for cls in type(module).__mro__ if name in vars(cls))
    return Field(vars(module)["_hparams"]) if owner.__name__ == "HyperparametersMixin" else None


def _entry(table: Any, name: Any, is_attribute: bool) -> Field | None:
    if type(table).__name__ != "AttributeDict" or (is_attribute and hasattr(type(table), str(name))):
        return None
    return Field(dict.get(table, name, ABSENT))


LIBRARY = Library(
    fields={
        **{(package, "HyperparametersMixin"): _hyperparameters for package in _PACKAGES},
        **{(package, "AttributeDict"): _entry for package in _PACKAGES},
    }
)
