"""What functions, classes and modules say about themselves."""

import dis
import inspect
import os
import sys
import types
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from snapshot import libraries
from snapshot.keys.origins import packages


class CodeId(NamedTuple):
    """It is the same for a copy that a worker gets, and for what a compiler has rewritten."""

    file: str
    qualname: str
    line: int

    @classmethod
    def of(cls, code: types.CodeType) -> "CodeId":
        return cls(code.co_filename, code.co_qualname, code.co_firstlineno)


def nested(code: types.CodeType) -> list[types.CodeType]:
    """It, and that of all the functions and classes inside it."""
    codes = [code]
    for each in codes:
        codes += [constant for constant in each.co_consts if isinstance(constant, types.CodeType)]
    return codes


def is_function(code: types.CodeType) -> bool:
    """Not so the body of a module or of a class."""
    return bool(code.co_flags & inspect.CO_OPTIMIZED)


def module_name(namespace: Mapping[str, Any]) -> str:
    name = str(namespace.get("__name__"))
    return "__main__" if name in packages.SCRIPTS else name


def is_users_code(code: types.CodeType, namespace: dict[str, Any]) -> bool:
    """Not so an installed package's, nor what one generates, as for a template or a named tuple."""
    name = namespace.get("__name__")
    if name in packages.SCRIPTS:
        return True
    if not isinstance(name, str) or name not in sys.modules:
        return code.co_filename.endswith(".py") and packages.is_users_file(code.co_filename)
    return packages.of_globals(namespace) is None and not libraries.is_machinery(name)


def is_users_class(cls: type) -> bool:
    name = cls.__module__
    return isinstance(name, str) and name in sys.modules and _is_users_module(name, id(sys.modules[name]))


@lru_cache(4096)
def _is_users_module(name: str, identity: int) -> bool:
    return packages.of_module(name) is None


def file_of(namespace: Mapping[str, Any]) -> str:
    return os.path.basename(namespace.get("__file__") or "") or str(namespace.get("__name__", "?"))


def is_compiled(namespace: Mapping[str, Any]) -> bool:
    return file_of(namespace).endswith((".so", ".pyd"))


def member_names(namespace: Mapping[str, Any]) -> list[str]:
    """Those that the module's author defined."""
    names = [name for name in sorted(namespace) if not name.startswith("__") or name in ("__getattr__", "__all__")]
    return [name for name in names if name.isidentifier() and not libraries.notebooks.is_the_shells(namespace, name)]


def closure(function: types.FunctionType) -> dict[str, Any]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or ())
    return {name: cell.cell_contents for name, cell in cells if _is_assigned(cell)}


def _is_assigned(cell: types.CellType) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True


def docstrings(definition: Any) -> list[str]:
    """Its own, and the constants that may be those of the definitions inside it."""
    codes = nested(definition.__code__) if isinstance(definition, types.FunctionType) else []
    return [str(definition.__doc__), *(text for code in codes for text in code.co_consts[:2] if isinstance(text, str))]


def signature(function: types.FunctionType) -> tuple[Any, ...]:
    """What `inspect.signature` shows and the digest of its code leaves out."""
    return function.__code__.co_varnames[: function.__code__.co_argcount], annotations(function)


def annotations(definition: Any) -> dict[str, Any]:
    """Those of a function, or a class's own. From Python 3.14 they may name what only a type checker imports."""
    if sys.version_info < (3, 14):
        found = vars(definition).get("__annotations__") if isinstance(definition, type) else definition.__annotations__
        return found if isinstance(found, dict) else {}
    import annotationlib

    if isinstance(definition, type) and isinstance(vars(definition).get("__annotate__"), types.GetSetDescriptorType):
        return {}  # That is for its instances, which are functions of Cython.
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
    """Whether it is a method that a library wrote, as `dataclass` does. Such a one touches every field."""
    return code.co_name.startswith("__") and (code.co_filename == "<string>" or " generated " in code.co_filename)


def is_copied_by_a_protocol(cls: type) -> bool:
    """`typing.Protocol` puts the inherited `__init__` into a subclass as its first instance is made."""
    found = [vars(base)["__init__"] for base in cls.__mro__ if "__init__" in vars(base)]
    real = [init for init in found if getattr(init, "__name__", "") != "_no_init_or_replace_init"]
    return len(real) < len(found) and len(real) > 1 and found[0] is real[0] is real[1]


def assigned_attributes(classes: Iterable[type]) -> set[str]:
    """The names of the attributes that their methods set."""
    members = (member for cls in classes for member in list(vars(cls).values()))
    methods = (member for member in members if isinstance(member, types.FunctionType))
    return {step.argval for method in methods for step in dis.get_instructions(method) if step.opname == "STORE_ATTR"}
