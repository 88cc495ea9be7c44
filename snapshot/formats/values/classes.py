"""Finds the classes that stored values name, and imports no module for it but those that the pipeline would."""

import importlib
import sys
from collections.abc import Callable, Container, Iterable, Iterator
from weakref import WeakValueDictionary

from snapshot.errors import warn

_STORED_HERE: WeakValueDictionary[str, type] = WeakValueDictionary()


def _name_of(cls: type) -> str:
    return f"{'__main__' if cls.__module__ == '__mp_main__' else cls.__module__}:{cls.__qualname__}"


def reference(cls: type) -> str:
    """The stored name of a class. This process can find it again even if it was defined inside a function."""
    name = _name_of(cls)
    _STORED_HERE[name] = cls
    return name


class Resolver:
    """What a reader may do: which classes it knows beyond the loaded modules, and whether it unpickles."""

    def __init__(
        self, classes: Iterable[type] = (), allow_pickle: bool = False, importable: Iterable[Container[str]] = ()
    ) -> None:
        """`importable` are the modules that the pipeline's own code imports as it runs."""
        self._sources = [list(classes)]
        self._found: dict[tuple[str, object], type | None] = {}
        self.allow_pickle = allow_pickle
        self.importable = list(importable)

    @classmethod
    def of_all(cls, resolvers: list["Resolver"]) -> "Resolver":
        return cls(
            [known for resolver in resolvers for known in resolver.classes],
            all(resolver.allow_pickle for resolver in resolvers),
            [modules for resolver in resolvers for modules in resolver.importable],
        )

    @property
    def classes(self) -> list[type]:
        return [cls for classes in self._sources for cls in classes]

    def include(self, classes: list[type]) -> None:
        """Adds a list that may still grow."""
        self._sources.append(classes)

    def find(self, name: str, shape: object, fits: Callable[[type], bool], stand_in: str) -> type | None:
        """The class called `name` that `fits` the stored `shape`, or None after one warning."""
        if (name, shape) not in self._found:
            found = self._found[name, shape] = next(filter(fits, self._candidates(name)), None)
            if found is None:
                warn(
                    f"Class {name.replace(':', '.')!r} was not found as it was stored; {stand_in} stands in for it. "
                    "Define it at the top level of a module, and import that module before replaying."
                )
        return self._found[name, shape]

    def _candidates(self, name: str) -> Iterator[type]:
        module, _, qualname = name.partition(":")
        known = self.classes
        yield from (cls for cls in known if _name_of(cls) == name)
        if module not in sys.modules and any(module in modules for modules in self.importable):
            importlib.import_module(module)
        members = getattr(sys.modules.get(module), "__dict__", {})
        is_library = module.partition(".")[0] in sys.stdlib_module_names or "-packages" in str(members.get("__file__"))
        # The pipeline's own class comes before any other, even after it moved to another module.
        yield from (cls for cls in known if cls.__qualname__ == qualname and not (is_library and qualname in members))
        found = members.get(qualname.split(".")[0])
        for part in qualname.split(".")[1:]:
            found = vars(found).get(part) if isinstance(found, type) else None
        if isinstance(found, type):
            yield found
        if (stored := _STORED_HERE.get(name)) is not None:
            yield stored
        yield from (cls for cls in list(members.values()) if isinstance(cls, type) and cls.__qualname__ == qualname)
