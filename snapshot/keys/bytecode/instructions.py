"""A function's instructions in one spelling, less what only formatting or the order of names decides."""

import dis
from bisect import bisect_left
from types import CodeType
from typing import Any, NamedTuple

_SILENT = frozenset({"NOP", "EXTENDED_ARG", "RESUME", "MAKE_CELL", "COPY_FREE_VARS", "PRECALL", "NOT_TAKEN"})
_COSMETIC = ("__doc__", "__firstlineno__", "__static_attributes__")
VARIABLES = frozenset(dis.haslocal + dis.hasfree)
JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_GOTOS = ("JUMP_FORWARD", "JUMP_BACKWARD")
_OPPOSITES = {
    f"POP_JUMP_IF_{a}": f"POP_JUMP_IF_{b}"
    for pair in (("TRUE", "FALSE"), ("NONE", "NOT_NONE"))
    for a, b in (pair, pair[::-1])
}
_SYNONYMS = {"LOAD_METHOD": "LOAD_ATTR", "LOAD_FAST_BORROW": "LOAD_FAST"}  # Of Python 3.11, and of 3.14.
_PRIMITIVES = (int, str, type(None))


class Instruction(NamedTuple):
    offset: int
    name: str
    opcode: int
    argument: Any
    effect: int = 0  # On the depth of the stack, where it does not jump.
    line: int = 0

    @property
    def is_method(self) -> bool:
        """Whether it loads an attribute in order to call it, which also leaves `self` on the stack."""
        return self.name == "LOAD_ATTR" and self.effect == 1


def _respelled(instruction: dis.Instruction) -> tuple[str, int]:
    """Python 3.14 has several ways to load a constant or a variable, and subscripts with a binary operator."""
    name = instruction.opname
    if name == "LOAD_SMALL_INT" or (
        name == "LOAD_COMMON_CONSTANT"
        and isinstance(instruction.argval, _PRIMITIVES)
        and instruction.argrepr == repr(instruction.argval)
    ):
        return "LOAD_CONST", dis.opmap["LOAD_CONST"]
    if name == "BINARY_OP" and instruction.argrepr == "[]":
        return "BINARY_SUBSCR", instruction.opcode
    return _SYNONYMS.get(name, name), instruction.opcode


def steps_of(code: CodeType) -> list[Instruction]:
    steps: list[Instruction] = []
    for instruction in dis.get_instructions(code):
        (name, opcode), argument = _respelled(instruction), instruction.argval
        line = (instruction.positions and instruction.positions.lineno) or 0
        if name in _SILENT:
            continue
        if name == "STORE_NAME" and argument in _COSMETIC and steps[-1].name == "LOAD_CONST":
            steps.pop()
        elif opcode in VARIABLES and isinstance(argument, tuple):  # Two instructions, fused if on one line.
            halves = (
                "STORE_FAST" if word == "STORE" else "LOAD_FAST"
                for word in name.split("_")
                if word in ("LOAD", "STORE")
            )
            steps += [
                Instruction(instruction.offset, half, opcode, variable, 1 if half == "LOAD_FAST" else -1, line)
                for half, variable in zip(halves, argument)
            ]
        else:
            if opcode in dis.hasconst:
                argument = code.co_consts[instruction.arg or 0] if opcode == instruction.opcode else argument
            elif name in ("LOAD_GLOBAL", "LOAD_ATTR"):
                pass  # Their flag bit follows from the call after them.
            elif opcode not in VARIABLES and opcode not in JUMPS and opcode not in dis.hasname:
                argument = instruction.arg
            if isinstance(argument, CodeType) and argument.co_freevars and steps[-1].name == "BUILD_TUPLE":
                first = steps[-1 - len(argument.co_freevars)].offset
                del steps[-1 - len(argument.co_freevars) :]  # The cells of a closure, sorted by name.
                steps.append(Instruction(first, name, opcode, argument, 1, line))
            else:
                effect = dis.stack_effect(instruction.opcode, instruction.arg, jump=False)
                steps.append(Instruction(instruction.offset, name, opcode, argument, effect, line))
    return _straightened(steps)


def _straightened(steps: list[Instruction]) -> list[Instruction]:
    """The compiler merges a jump into a jump only where both are on one line. This merges them all."""
    offsets = [step.offset for step in steps]

    def destination(offset: int) -> int:
        for _ in steps:  # An empty loop jumps to itself.
            step = steps[bisect_left(offsets, offset)]
            if step.name not in _GOTOS:
                return step.offset
            offset = step.argument
        return offset

    result: list[Instruction] = []
    for index, step in enumerate(steps):
        if step.opcode in JUMPS:
            name = step.name.replace("_FORWARD", "").replace("_BACKWARD", "")
            step = step._replace(name=name, argument=destination(step.argument))
            last, following = result[-1] if result else step, offsets[index + 1 : index + 2]
            if name == "JUMP" and last.name in _OPPOSITES and [last.argument] == following:
                step = result.pop()._replace(name=_OPPOSITES[last.name], argument=step.argument)
        result.append(step)
    return result
