"""Generates the functions that build elements. Stored keys and types enter them as constants, never as text."""

import ast
from collections.abc import Callable, Iterator
from typing import Any

from snapshot.formats.blocks.structure import Leaf, Structure
from snapshot.formats.values import records
from snapshot.formats.values.classes import Resolver


class Code:
    def __init__(self) -> None:
        self._scope: dict[str, Any] = {}

    def constant(self, value: Any) -> str:
        """The name by which the source can refer to `value`."""
        self._scope[name := f"c{len(self._scope)}"] = value
        return name

    def element(self, node: Structure, resolver: Resolver, leaves: Iterator[str]) -> str:
        """The expression for an element, from one for each leaf."""
        if isinstance(node, Leaf):
            return next(leaves)
        parts = [self.element(child, resolver, leaves) for child in node.children]
        if node.record.kind == "dict":
            return "{" + "".join(f"{self.constant(key)}: {part}, " for key, part in zip(node.record.keys, parts)) + "}"
        values = "(" + "".join(f"{part}, " for part in parts) + ")"
        if node.record.kind == "tuple":
            return values
        return f"{self.constant(records.builder(node.record, resolver))}({values})"

    def function(self, source: str) -> Callable[..., Any]:
        """`source` defines a function called `made`."""
        tree = ast.parse(source)
        for display in ast.walk(tree):
            if isinstance(display, ast.Dict):  # It is built faster from constants than from names.
                display.keys = [ast.Constant(self._scope[key.id]) for key in display.keys if isinstance(key, ast.Name)]
        exec(compile(ast.fix_missing_locations(tree), "<snapshot>", "exec"), self._scope)
        return self._scope["made"]  # type: ignore[no-any-return]
