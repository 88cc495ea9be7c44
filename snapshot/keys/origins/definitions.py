"""What functions, classes and modules say about themselves."""

import dis
import os
import sys
import types
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from snapshot.keys.origins import packages

_NOTEBOOK = ("_i", "_o", "_d", "_exit_code", "In", "Out", "exit", "quit", "get_ipython")


def file_of(namespace: Mapping[str, Any]) -> str:
    return os.path.basename(namespace.get("__file__") or "") or str(namespace.get("__name__", "?"))


def is_compiled(namespace: Mapping[str, Any]) -> bool:
    return file_of(namespace).endswith((".so", ".pyd"))


def member_names(namespace: Mapping[str, Any]) -> list[str]:
    """Those that the module's author defined."""
    names = [name for name in sorted(namespace) if not name.startswith("__") or name in ("__getattr__", "__all__")]
    if "get_ipython" in namespace:
        names = [name for name in names if name.strip("_0123456789") and name.rstrip("0123456789ih") not in _NOTEBOOK]
    return [name for name in names if name.isidentifier()]


def closure(function: types.FunctionType) -> dict[str, Any]:
    cells = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with suppress(ValueError):  # Not assigned yet.
            cells[name] = cell.cell_contents
    return cells


def signature(function: types.FunctionType) -> tuple[Any, ...]:
    """What `inspect.signature` shows and the digest of its code leaves out."""
    return function.__code__.co_varnames[: function.__code__.co_argcount], annotations(function)


def annotations(definition: Any) -> dict[str, Any]:
    """Those of a function, or a class's own. From Python 3.14 they may name what only a type checker imports."""
    if sys.version_info < (3, 14):
        found = vars(definition).get("__annotations__") if isinstance(definition, type) else definition.__annotations__
        return found if isinstance(found, dict) else {}
    import annotationlib

    try:
        return annotationlib.get_annotations(definition, format=annotationlib.Format.FORWARDREF)
    except Exception:  # Evaluating them may raise anything.
        return annotationlib.get_annotations(definition, format=annotationlib.Format.STRING)


def is_published(definition: Any) -> bool:
    """Whether an installed module offers it under its name, so that the package's version describes it."""
    if packages.of_module(definition.__module__) is None:
        return False
    found: Any = sys.modules.get(definition.__module__)
    for part in definition.__qualname__.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return getattr(found, "__func__", found) is definition


def is_generated(code: types.CodeType) -> bool:
    """Whether it is a method that `dataclass` or attrs wrote, which touches every field."""
    return code.co_name.startswith("__") and code.co_filename.startswith(("<string>", "<attrs"))


def modules_meant(literals: list[str], chosen: list[str], held: Iterable[str], package: str | None) -> list[str]:
    """The modules that calls of `import_module` may name, given the `literals` with which their arguments start.

    The `chosen` strings count even if nothing is loaded under them yet, and others that are `held` only if it is.
    """
    meant, held = [], sorted(held)
    for start in literals or [""]:
        start = f"{package}{start}" if start.startswith(".") and package else start
        is_whole = bool(start) and not start.endswith((".", "_"))
        meant += [start] if is_whole else [start + text for text in chosen]
        meant += [name for text in held if (name := start + text) in sys.modules and packages.of_module(name) is None]
    return [name for name in dict.fromkeys(meant) if name != "__main__" and all(map(str.isidentifier, name.split(".")))]


def is_copied_by_a_protocol(cls: type) -> bool:
    """`typing.Protocol` puts the inherited `__init__` into a subclass as its first instance is made."""
    found = [vars(base)["__init__"] for base in cls.__mro__ if "__init__" in vars(base)]
    real = [init for init in found if getattr(init, "__name__", "") != "_no_init_or_replace_init"]
    return len(real) < len(found) and len(real) > 1 and found[0] is real[0] is real[1]


def assigned_attributes(classes: Iterable[type]) -> set[str]:
    """The names of the attributes that their methods set."""
    methods = (member for cls in classes for member in vars(cls).values() if isinstance(member, types.FunctionType))
    return {step.argval for method in methods for step in dis.get_instructions(method) if step.opname == "STORE_ATTR"}
