"""Reads OmegaConf's nodes without resolving them. A node refers to its parent, which must not count through it."""

import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

ABSENT = object()
_REFERENCE = re.compile(r"\$\{(?:(\w+(?:\.\w+)*)|oc\.env:[^${}]*)\}")


def is_node(value: Any) -> bool:
    return (omegaconf := sys.modules.get("omegaconf")) is not None and issubclass(type(value), omegaconf.Node)


def is_config(value: Any) -> bool:
    return is_node(value) and type(vars(value).get("_content")) is dict


def children(config: Any) -> Iterator[tuple[Any, Any]]:
    content = vars(config).get("_content")
    return iter(content.items() if type(content) is dict else enumerate(content))


def child(config: Any, name: Any) -> tuple[dict[Any, Any], Any]:
    """The dict that holds the config's nodes, and one of them."""
    content = vars(config)["_content"]
    return content, content.get(name, ABSENT if all(type(key) is str for key in content) else config)


def plain(value: Any) -> Any:
    """A leaf's value, and anything else as it is."""
    return vars(value).get("_val", value) if is_node(value) else value


def essence(node: Any, is_ignored: Callable[[str], bool], path: str, visiting: tuple[int, ...] = ()) -> Any:
    """Plain values that stand for a node, and for those that its interpolations refer to."""
    if id(node) in visiting:
        return "cycle"
    visiting, held = (*visiting, id(node)), vars(node)
    content, kind = held.get("_content", held.get("_val")), type(node).__name__
    if type(content) in (dict, list):
        inner = [(name, item, f"{path}.{name}") for name, item in children(node)]
        values = [(name, essence(item, is_ignored, at, visiting)) for name, item, at in inner if not is_ignored(at)]
        return kind, held["_metadata"].object_type, values
    if type(content) is not str or "${" not in content:
        return kind, content
    root = node._get_root()
    if "${" in _REFERENCE.sub("", content):  # A resolver, or a relative or computed name, may read anything.
        return kind, content, node._get_full_key(None), essence(root, is_ignored, "", visiting), _resolvers(content)
    return (
        kind,
        content,
        [essence(_at(root, name), is_ignored, "", visiting) for name in _REFERENCE.findall(content) if name],
    )


def _at(node: Any, dotted: str) -> Any:
    """The node that a name refers to, or the last one on the way there."""
    for name in dotted.split("."):
        if not is_config(node) or (found := child(node, name)[1]) is ABSENT:
            break
        node = found
    return node


def _resolvers(text: str) -> list[Any]:
    registered = sys.modules["omegaconf.basecontainer"].BaseContainer._resolvers
    return [registered.get(name) for name in re.findall(r"\$\{([\w.]+):", text) if not name.startswith("oc.")]
