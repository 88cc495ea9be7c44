"""How a library's own code gives a value to one of its globals, or to an attribute of one of its classes."""

import dis
from enum import Enum, auto
from functools import lru_cache
from inspect import CO_VARARGS, CO_VARKEYWORDS
from itertools import pairwise
from types import CodeType
from typing import Any, NamedTuple

from snapshot._signals import tolerating
from snapshot.keys.bytecode.analysis import analyze
from snapshot.keys.bytecode.instructions import Instruction, steps_of
from snapshot.keys.origins import definitions, packages

_CHANGE_IN_PLACE = frozenset(
    {"append", "extend", "insert", "add", "update", "setdefault", "pop", "popitem", "remove", "discard", "clear", "set"}
)
_MAY_WRITE = bytes(dis.opmap[name] for name in ("STORE_GLOBAL", "STORE_ATTR", "STORE_SUBSCR", "DELETE_SUBSCR"))
_ENDS_A_TARGET = ("STORE_", "DELETE_", "POP_", "CALL", "RETURN", "YIELD")
_DEEPEST_ORIGIN = 3  # Globals made from globals. What is made from a set has another order in each process.
_BUILD_LITERALS = (
    "LOAD_CONST",
    "BUILD_",
    "LIST_EXTEND",
    "SET_UPDATE",
    "MAP_ADD",
    "DICT_UPDATE",
    "LOAD_COMMON_CONSTANT",
)


class Start(Enum):
    """What a global gets as its module is imported."""

    CONSTANT = auto()
    TABLE = auto()  # A container with entries that the file spells out.
    FROM_OTHERS = auto()  # Something of another package.
    FROM_VARIABLE = auto()  # Something of the environment.
    COMPUTED = auto()  # Anything else, which may differ from process to process. So does what an empty container gets.


class Beginning(NamedTuple):
    start: Start
    constant: Any = None


def code_of(module: str) -> CodeType | None:
    spec = packages.members_of(module).get("__spec__")
    return None if spec is None else _compiled(spec.name, spec.loader)


@lru_cache(256)
def _compiled(name: str, loader: Any) -> CodeType | None:
    with tolerating(ImportError, AttributeError, OSError, SyntaxError, ValueError):
        code: CodeType | None = loader.get_code(name)
        return code
    return None


def functions_of(module: str) -> list[CodeType]:
    """With its methods."""
    code = code_of(module)
    return [] if code is None else _functions_in(code)


@lru_cache(256)
def _functions_in(code: CodeType) -> list[CodeType]:
    return [each for each in definitions.nested(code) if definitions.is_function(each)]


def writes(code: CodeType, name: str) -> bool:
    """Whether the function assigns that global or attribute, or changes it in place. `self.name = ` does neither."""
    if name not in code.co_names:
        return False
    opcodes = code.co_code[::2]
    may_write = any(opcode in opcodes for opcode in _MAY_WRITE) or not _CHANGE_IN_PLACE.isdisjoint(code.co_names)
    return may_write and name in _written(code)


@lru_cache(4096)
def _written(code: CodeType) -> set[str]:
    written, steps = set(), steps_of(code)
    for index, step in enumerate(steps):
        if (
            step.name == "STORE_GLOBAL"
            or (step.name == "STORE_ATTR" and steps[index - 1].argument != "self")
            or (step.name in ("LOAD_GLOBAL", "LOAD_ATTR") and _is_changed(steps[index + 1 :]))
        ):
            written.add(step.argument)
    return written


def _is_changed(following: list[Instruction]) -> bool:
    """For the value that has just been loaded."""
    depth = 0
    for step in following:
        if step.name == "LOAD_ATTR" and not depth and step.argument in _CHANGE_IN_PLACE:
            return True
        if step.name in ("STORE_SUBSCR", "DELETE_SUBSCR", "STORE_ATTR"):
            return depth == (0 if step.name == "STORE_ATTR" else 1)
        depth += step.effect
        if depth < 0 or (step.name.startswith(_ENDS_A_TARGET) and not (step.name == "CALL" and depth)):
            return False
    return False


def is_setter(code: CodeType, name: str) -> bool:
    """For a function that `writes` it. One that reads it and takes no value only counts, or loads something once."""
    return (
        bool(code.co_argcount or code.co_kwonlyargcount or code.co_flags & (CO_VARARGS | CO_VARKEYWORDS))
        or name not in analyze(code).globals
    )


def changes_result_of(code: CodeType, functions: set[str]) -> bool:
    """Whether it changes in place what one of those gives, as `table().add(word)` does."""
    steps = [] if functions.isdisjoint(code.co_names) else steps_of(code)
    return any(
        step.name == "LOAD_GLOBAL" and step.argument in functions and _is_changed(steps[index + 2 :])
        for index, step in enumerate(steps)
    )


def takes_its_value(code: CodeType, name: str) -> bool:
    """Whether the function assigns one of its parameters to that global."""
    parameters, steps = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount], steps_of(code)
    return any(
        (step.name, step.argument) == ("STORE_GLOBAL", name)
        and load.name == "LOAD_FAST"
        and load.argument in parameters
        for load, step in pairwise(steps)
    )


def beginning(module: str, name: str, depth: int = 0) -> Beginning:
    code = code_of(module)
    statements = [] if code is None else _statements(code).get(name, [])
    if len(statements) != 1:
        return Beginning(Start.COMPUTED)
    steps, members = statements[0], packages.members_of(module)
    if [step.name for step in steps] == ["LOAD_CONST"]:
        return Beginning(Start.CONSTANT, steps[0].argument)
    if len(steps) > 1 and all(step.name.startswith(_BUILD_LITERALS) for step in steps):
        return Beginning(Start.TABLE)
    if any(
        step.argument in ("environ", "getenv") for step in steps if step.name.startswith(("LOAD_NAME", "LOAD_ATTR"))
    ):
        return Beginning(Start.FROM_VARIABLE)
    named = [members.get(step.argument) for step in steps if step.name == "LOAD_NAME"]
    origins = [packages.members(value).get("__name__") or getattr(value, "__module__", None) for value in named]
    origins += [step.argument for step in steps if step.name == "IMPORT_NAME" and step.argument not in members]
    others = {packages.of_module(origin) for origin in origins if isinstance(origin, str)}
    is_foreign = bool(others - {None, packages.PYTHON, packages.of_module(module)})
    if not is_foreign and depth < _DEEPEST_ORIGIN and not any(type(value) in (set, frozenset) for value in named):
        globals_used = {step.argument for step in steps if step.name == "LOAD_NAME"} - {name}
        is_foreign = any(beginning(module, each, depth + 1).start == Start.FROM_OTHERS for each in globals_used)
    return Beginning(Start.FROM_OTHERS if is_foreign else Start.COMPUTED)


@lru_cache(256)
def _statements(code: CodeType) -> dict[str, list[list[Instruction]]]:
    """For each name, the instructions that make its value, for each time that the module's top level assigns it."""
    found: dict[str, list[list[Instruction]]] = {}
    steps: list[Instruction] = []
    for step in steps_of(code):
        if step.name == "IMPORT_NAME" and len(steps) > 1 and steps[-2].argument:  # It is relative.
            step = step._replace(argument="")
        if step.name not in ("STORE_NAME", "STORE_GLOBAL", "STORE_SUBSCR", "POP_TOP"):
            steps.append(step)
            continue
        if step.name in ("STORE_NAME", "STORE_GLOBAL"):
            found.setdefault(step.argument, []).append(steps)
        has_more_names = step.name != "POP_TOP" and bool(steps) and steps[-1].name == "IMPORT_FROM"
        steps = [each for each in steps if each.name == "IMPORT_NAME"] if has_more_names else []
    return found
