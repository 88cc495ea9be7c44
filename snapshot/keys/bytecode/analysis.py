"""Reduces running code to what it does: no comments, docstrings, line numbers or names of locals."""

import dis
import marshal
import re
import sys
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from inspect import CO_NESTED, CO_VARARGS, CO_VARKEYWORDS
from itertools import pairwise
from types import CodeType
from typing import Any, NamedTuple

from xxhash import xxh3_128_digest

from snapshot.keys.bytecode.instructions import JUMPS, VARIABLES, Instruction, steps_of
from snapshot.keys.bytecode.uses import WHOLE, Tracer, Use

IS_UNTESTED = sys.version_info >= (3, 16)  # Its instructions may mean what this module does not know.
IMPORTS_BY_NAME = ("import_module", "__import__")

_GIVE_MODULES = ("modules", "__import__")  # No observer sees which loaded module these give.
_MAKE_CONSTANTS = ("LOAD_CONST", "BUILD_LIST", "LIST_EXTEND", "KW_NAMES")
_SEE_LOCALS = frozenset({"locals", "vars", "eval", "exec", "f_locals", "_getframe", "currentframe"})
# Libraries of tables look such names up among their caller's variables.
NAMED_IN_A_QUERY = re.compile(r"(?:@|\b(?i:from|join)\s+)([^\W\d]\w*)")
_RUN_QUERIES, _BEFORE_A_NAME = frozenset({"query", "sql", "execute"}), ("from ", "join ", "@")


class Import(NamedTuple):
    module: str
    level: int
    from_top: bool  # `import a.b` starts from `a`; `from a.b import c` starts from `a.b`.
    attributes: tuple[str, ...]
    variable: str | None


@dataclass
class Analysis:
    digest: bytes = b""
    globals: dict[str, list[Use]] = field(default_factory=dict)
    variables: dict[str, list[Use]] = field(default_factory=dict)  # By number.
    parameters: dict[int | str, str] = field(default_factory=dict)  # From positions and keywords to variables.
    assigned: set[str] = field(default_factory=set)  # Variables.
    stored_globals: set[str] = field(default_factory=set)
    free: dict[str, str] = field(default_factory=dict)  # Closure names to their variables, in order of use.
    imports: list[Import] = field(default_factory=list)
    literals: list[str] = field(default_factory=list)
    names: set[str] = field(default_factory=set)  # Every global and attribute that is mentioned.
    attributes: set[str] = field(default_factory=set)  # Those that are read.
    keys: set[int] = field(default_factory=set)  # Places in `literals` of subscripts and keywords, which name no file.
    builds_queries: bool = False  # Whether it runs a query whose text it does not hold in full.
    sees_locals: bool = False  # Whether it may get at a variable by its name, as `eval` and some queries do.
    imported_by_name: list[str] = field(default_factory=list)  # How the names for `import_module` start.
    computes_names_for: set[str] = field(default_factory=set)  # Those of `_GIVE_MODULES` that get no constant.
    # The globals, attributes and captured variables that it assigns, each with whether a parameter may flow there.
    stores: dict[str, bool] = field(default_factory=dict)

    @property
    def possible_paths(self) -> list[str]:
        return [text for place, text in enumerate(self.literals) if place not in self.keys or not text.isidentifier()]


def _is_key(steps: list[Instruction], index: int) -> bool:
    """Whether a constant is a subscript, the keywords of a call, or the keys of a dict that is yielded or returned."""
    after = [step.name for step in steps[index + 1 : index + 3]]
    if after[:1] == ["BUILD_CONST_KEY_MAP"]:
        return after[1] in ("YIELD_VALUE", "RETURN_VALUE")
    return steps[index].name == "KW_NAMES" or after[:1] in (["BINARY_SUBSCR"], ["STORE_SUBSCR"], ["CALL_KW"])


def _takes_by_computed_name(steps: list[Instruction], index: int) -> bool:
    """For the step that loads `sys.modules` or `__import__`. A test or an assignment takes nothing."""
    is_table = steps[index].argument == "modules"
    if is_table and steps[index].is_method:  # As in `model.modules()`.
        return False
    after = [step for step in steps[index + 1 :] if step.name != "PUSH_NULL"]
    uses_get = is_table and after[0].argument == "get"
    takers = ("BINARY_SUBSCR",) if is_table and not uses_get else ("CALL", "CALL_KW")
    first, *rest = after[1:] if uses_get else after
    if first.name == "LOAD_CONST" or (first.name, first.argument) == ("LOAD_GLOBAL", "__name__"):
        taker = next((step.name for step in rest if step.name not in _MAKE_CONSTANTS), "")
        if taker in takers:
            return False
    taker = next((step.name for step in rest if step.name != "LOAD_ATTR"), "")
    is_assigned = first.name.startswith("LOAD") and taker in ("STORE_SUBSCR", "DELETE_SUBSCR")
    return not is_assigned and first.name != "CONTAINS_OP"


def _stores(code: CodeType, steps: list[Instruction], parameters: list[str]) -> Iterator[tuple[str, bool]]:
    """A value may come from a parameter if its statement loads one, or a variable that may."""
    tainted = {name for name in parameters if name not in ("self", "cls")}
    for _ in range(2):  # A loop can carry a value backwards.
        is_tainted = has_ended = False
        for _, name, opcode, argument, *_ in steps:
            is_store = name.startswith("STORE")
            is_tainted &= is_store or not has_ended
            has_ended = is_store or name == "POP_TOP"
            if opcode in VARIABLES and not is_store:
                is_tainted |= argument in tainted
            elif opcode in VARIABLES and argument not in code.co_freevars:
                if is_tainted:
                    tainted.add(argument)
            elif is_store and isinstance(argument, str) and name != "STORE_NAME":
                yield argument, is_tainted


def _display_keys(steps: list[Instruction]) -> Iterator[int]:
    """The indexes of the constant keys of dicts that are yielded or returned. From 3.14 each is loaded by itself."""
    for end, step in enumerate(steps[:-1] if sys.version_info >= (3, 14) else ()):
        if step.name == "BUILD_MAP" and steps[end + 1].name in ("YIELD_VALUE", "RETURN_VALUE"):
            depth = lowest = 2 * step.argument
            for index in reversed(range(end)):
                if depth <= 0 or steps[index].opcode in JUMPS or isinstance(steps[index].argument, CodeType):
                    break
                if depth < lowest and depth % 2:
                    yield index
                depth, lowest = depth - steps[index].effect, min(lowest, depth)


def _only_looks_at_objects(steps: list[Instruction]) -> bool:
    """Whether `vars` is the only such function that it uses, and always gets an argument."""
    return all(
        step.argument == "vars" and following.name.startswith("LOAD")
        for step, following in pairwise(step for step in steps if step.name != "PUSH_NULL")
        if step.name in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_ATTR") and step.argument in _SEE_LOCALS
    )


class _Analyzer:
    def __init__(self) -> None:
        self.result = Analysis()
        self.tracer = Tracer()
        self.count = 0  # Of variables.
        self._has_begun = False

    def variable(self) -> str:
        self.count += 1
        return f"#{self.count}"

    def constant(self, value: Any, outer: Any) -> Any:
        if isinstance(value, CodeType):
            return "code", self.code(value, outer)
        if isinstance(value, tuple):
            return "tuple", [self.constant(item, outer) for item in value]
        if isinstance(value, frozenset):
            return "set", sorted(marshal.dumps(self.constant(item, outer), 2) for item in sorted(value, key=ascii))
        if isinstance(value, slice):
            return "slice", value.start, value.stop, value.step
        if isinstance(value, str):
            self.result.literals.append(value)
        return value

    def code(self, code: CodeType, outer: Any) -> list[Any]:
        """`outer` gives the variable for a name of the enclosing function."""
        result, steps, is_outermost = self.result, steps_of(code), not self._has_begun
        self._has_begun = True
        count = code.co_argcount + code.co_kwonlyargcount
        count += bool(code.co_flags & CO_VARARGS) + bool(code.co_flags & CO_VARKEYWORDS)
        scope = {name: self.variable() for name in code.co_varnames[:count]}

        def variable(name: str) -> str:
            if name not in scope:
                scope[name] = outer(name) if name in code.co_freevars else self.variable()
            return scope[name]

        for name, is_from_parameter in _stores(code, steps, list(scope)):
            result.stores[name] = result.stores.get(name, False) or is_from_parameter
        ordinals, display_keys = self._ordinals(code, steps), set(_display_keys(steps))
        # Where there are several parameters, their names decide which of them a keyword goes to.
        names = list(scope) if count > 1 else count
        text: list[Any] = [code.co_flags & ~CO_NESTED & 0x3FF, code.co_argcount, code.co_posonlyargcount, names]
        text.append(code.co_name)
        if IS_UNTESTED:  # Every byte counts, and every name as a global that is used whole.
            text += [code.co_code, code.co_names, [self.constant(value, variable) for value in code.co_consts]]
            result.attributes.update(code.co_names)
            result.globals |= {name: [] for name in code.co_names}
        if _SEE_LOCALS.intersection(code.co_names):
            text.append(code.co_varnames + code.co_cellvars + code.co_freevars)
        result.names.update(name for name in code.co_names if name not in ("__doc__", "__annotations__"))
        for index, (_, name, opcode, argument, *_) in enumerate(steps):
            is_loaded = name in ("LOAD_GLOBAL", "LOAD_ATTR") and argument in _GIVE_MODULES
            if is_loaded and _takes_by_computed_name(steps, index):
                result.computes_names_for.add(argument)
            if opcode in VARIABLES:
                argument = variable(argument)
            elif opcode in JUMPS:
                argument = ordinals[argument]
            elif opcode in dis.hasconst:
                callee = [step.argument for step in steps[max(index - 2, 0) : index] if step.name != "PUSH_NULL"][-1:]
                if isinstance(argument, str) and callee and callee[0] in IMPORTS_BY_NAME:
                    result.imported_by_name.append(argument)
                first, is_code = len(result.literals), isinstance(argument, CodeType)
                argument = self.constant(argument, variable)
                if not is_code and (index in display_keys or _is_key(steps, index)):
                    result.keys.update(range(first, len(result.literals)))
            elif name in ("LOAD_ATTR", "LOAD_SUPER_ATTR"):
                result.attributes.add(argument)
                result.names.add(argument)
            elif name in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
                result.globals.setdefault(argument, [])
            elif name in ("STORE_GLOBAL", "DELETE_GLOBAL"):
                result.stored_globals.add(argument)
            elif name == "IMPORT_NAME":
                self._imports(steps, index, variable)
            text.append((name, argument))
        for entry in dis.Bytecode(code).exception_entries:  # type: ignore[attr-defined]
            guarded = range(ordinals[entry.start], ordinals[entry.end])
            text += [(index, ordinals[entry.target], entry.depth) for index in guarded if steps[index].name != "JUMP"]
        for name in code.co_freevars:
            variable(name)  # `super()` uses its cell without an instruction.
        self._trace(code, steps, variable, scope)
        if is_outermost:
            named = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
            result.parameters.update({place: scope[name] for place, name in enumerate(named[: code.co_argcount])})
            result.parameters.update({name: scope[name] for name in named[code.co_posonlyargcount :]})
        return text

    def _trace(self, code: CodeType, steps: list[Instruction], variable: Any, scope: dict[str, str]) -> None:
        offsets = [step.offset for step in steps]
        entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
        targets = [step.argument for step in steps if step.opcode in JUMPS] + [entry.target for entry in entries]
        self.tracer.trace(code, steps, {offsets[bisect_left(offsets, target)] for target in targets}, variable)
        in_strings = {
            name for text in code.co_consts if isinstance(text, str) for name in NAMED_IN_A_QUERY.findall(text)
        }
        sees_all = not _SEE_LOCALS.isdisjoint(code.co_names) and not _only_looks_at_objects(steps)
        texts = [text.lower() for text in code.co_consts if isinstance(text, str) and " " in text]
        if not _RUN_QUERIES.isdisjoint(code.co_names) and (not texts or any(t.endswith(_BEFORE_A_NAME) for t in texts)):
            sees_all = self.result.builds_queries = True
        self.result.sees_locals |= sees_all or not in_strings.isdisjoint(scope)
        for number, (name, found) in enumerate(scope.items()):
            if sees_all or name in in_strings or (not number and "super" in code.co_names):
                self.tracer.escape(False, found)

    @staticmethod
    def _ordinals(code: CodeType, steps: list[Instruction]) -> dict[int, int]:
        """From each byte offset to the number of the first step at or after it."""
        ordinals, number = {}, 0
        for offset in range(0, len(code.co_code) + 2, 2):
            while number < len(steps) and steps[number].offset < offset:
                number += 1
            ordinals[offset] = number
        return ordinals

    def _imports(self, steps: list[Instruction], index: int, variable: Any) -> None:
        level, wanted, module = (step.argument for step in steps[index - 2 : index + 1])
        attributes: tuple[str, ...] = ()
        remaining = len(wanted) if wanted else 1
        for step in steps[index + 1 :]:
            if step.name == "IMPORT_FROM":
                attributes += (step.argument,)
                if step.argument in _GIVE_MODULES and module in sys.stdlib_module_names:  # Its uses are not followed.
                    self.result.computes_names_for.add(step.argument)
            elif step.name.startswith("STORE"):
                target = variable(step.argument) if step.opcode in VARIABLES else None
                self.result.imports.append(Import(module, level, not wanted, attributes, target))
                attributes, remaining = (), remaining - 1
                if not remaining:
                    return


@lru_cache(4096)
def analyze(code: CodeType) -> Analysis:
    analyzer = _Analyzer()
    result = analyzer.result
    text = analyzer.code(code, lambda name: result.free.setdefault(name, analyzer.variable()))
    result.digest = xxh3_128_digest(marshal.dumps(text, 2))
    uses_of = (lambda *_: list(WHOLE)) if IS_UNTESTED else analyzer.tracer.uses_of
    result.globals = {name: uses_of(True, name) for name in result.globals}
    result.variables = {f"#{n}": uses_of(False, f"#{n}") for n in range(1, analyzer.count + 1)}
    result.assigned = analyzer.tracer.assigned
    return result
