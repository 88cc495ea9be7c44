"""IPython and Jupyter."""

import sys
from collections.abc import Mapping
from typing import Any

from snapshot.libraries.interface import Library

_OF_THE_SHELL = ("_i", "_o", "_d", "_exit_code", "In", "Out", "exit", "quit", "get_ipython")


def is_the_shells(namespace: Mapping[str, Any], name: str) -> bool:
    """Whether the shell has put that name among the user's globals, as it does with each cell's result."""
    if "get_ipython" not in namespace:
        return False
    return not name.strip("_0123456789") or name.rstrip("0123456789ih") in _OF_THE_SHELL


def cells(namespace: Mapping[str, Any]) -> list[str]:
    """The text of those that have run."""
    return list(namespace.get("_ih", ())) if "get_ipython" in namespace else []


def is_in_a_kernel() -> bool:
    return "ipykernel" in sys.modules


def may_be_running(path: str) -> bool:
    """A kernel does not tell which notebook it runs."""
    return path.endswith(".ipynb") and is_in_a_kernel()


LIBRARY = Library(inert=(("ipykernel", "OutStream"),), plumbing=("IPython", "ipykernel"), loggers=("ipykernel",))
