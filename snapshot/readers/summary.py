"""Short descriptions of stored structures and elements, for people."""

import html
import reprlib
from typing import Any

from snapshot.formats.blocks import structure as st
from snapshot.formats.blocks.columns import Columns, Ranges
from snapshot.formats.manifest import Failure
from snapshot.formats.spans import SpanTable
from snapshot.formats.values import records

_ARRAY_ITEMS = 6


class _Brief(reprlib.Repr):
    def repr_instance(self, value: Any, level: int) -> str:
        if getattr(value, "ndim", 0) and hasattr(value, "dtype") and hasattr(value, "reshape"):
            items = ", ".join(
                f"{item:.4g}" if isinstance(item, float) else repr(item)
                for item in value.reshape(-1)[:_ARRAY_ITEMS].tolist()
            )
            return f"{value.dtype}{list(value.shape)}({items}{', ...' * (len(value.reshape(-1)) > _ARRAY_ITEMS)})"
        return super().repr_instance(value, level)

    def repr_dict(self, value: dict[Any, Any], level: int) -> str:
        """In its own order, which the base class would sort."""
        pairs = [
            f"{self.repr1(k, level - 1)}: {self.repr1(v, level - 1)}" for k, v in list(value.items())[:32] if level > 0
        ]
        if len(pairs) < len(value):
            pairs.append("...")
        return "{" + ", ".join(pairs) + "}"


_BRIEF = _Brief()
_BRIEF.maxstring = _BRIEF.maxother = 200
_BRIEF.maxlist = _BRIEF.maxtuple = 8
brief = _BRIEF.repr


def leaf_type(leaf: st.Leaf, shape: tuple[int | None, ...] | None = None) -> str:
    if leaf.kind == "list":
        return "list" + (
            f"[{ {'i': 'int', 'f': 'float', 'b': 'bool', 'u': 'str'}[leaf.carrier.kind] }]" if leaf.dtype else ""
        )
    if leaf.kind in ("scalar", "array", "tensor"):
        name = f"torch.{leaf.dtype}" if leaf.kind == "tensor" else str(leaf.carrier)
        sizes = ", ".join("?" if size is None else str(size) for size in shape or [None] * leaf.ndim)
        return name if leaf.kind == "scalar" else f"{name}[{sizes}]"
    return {"null": "None", "value": "object"}.get(leaf.kind, leaf.kind)


def _describe(node: st.Structure) -> str:
    if isinstance(node, st.Leaf):
        return leaf_type(node)
    if node.record.kind == "tuple":
        return f"({', '.join(map(_describe, node.children))})"
    fields = ", ".join(f"{key!r}: {_describe(child)}" for key, child in zip(node.record.keys, node.children))
    return f"{node.record.cls.rpartition(':')[2]}{{{fields}}}"


def structures(spans: SpanTable) -> list[str]:
    return list(dict.fromkeys(_describe(st.from_text(shard.structure)) for shard in spans.shards))


def column_types(sample: Columns) -> dict[str, str]:
    """With the size of each axis that is the same throughout `sample`."""
    types = {}
    for (path, leaf), column in zip(st.walk(sample.structure), sample.leaves):
        shape = None
        if isinstance(column, Ranges) and leaf.ndim:
            sizes = column.each_shape() if column.valid is None else column.each_shape()[column.valid]
            shape = tuple(axis[0] if len(set(axis)) == 1 else None for axis in sizes.T.tolist())
        types[st.column_name(path)] = leaf_type(leaf, shape)
    return types


def html_table(title: str, elements: list[Any]) -> str:
    parts = [records.split(element) for element in elements]
    rows = [dict(zip(part[0].keys, part[1])) if part else {"value": element} for part, element in zip(parts, elements)]
    keys = list(dict.fromkeys(key for row in rows for key in row))[:32]
    lines = ["".join(f"<th>{html.escape(str(key))}</th>" for key in keys)]
    lines += ["".join(f"<td>{html.escape(brief(row[key])) if key in row else ''}</td>" for key in keys) for row in rows]
    table = "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>" if rows else ""
    return f"<div><code>{html.escape(title)}</code>{table}</div>"


def count_of_failures(failures: list[Failure]) -> str:
    first, were = failures[0], "item was" if len(failures) == 1 else "items were"
    return (
        f"{len(failures):,} source {were} skipped because of an error, "
        f"first item {first.position} ({first.item[:200].strip()}): {first.error[:200].rstrip('.')}."
    )
