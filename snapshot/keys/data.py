"""The data in a source object, which still counts where `fingerprint=` stands for its code."""

import types
from collections.abc import Iterator
from typing import Any

from snapshot import libraries
from snapshot.formats.values import records
from snapshot.keys.origins import packages
from snapshot.keys.walk import described
from snapshot.keys.walk.ignoring import Ignored
from snapshot.keys.walk.values import IGNORED, Unhashable
from snapshot.keys.walk.walker import Walker


class _DataWalker(Walker):
    """Leaves out code, models, random generators and whatever cannot be hashed."""

    def value(self, value: Any) -> bytes:
        try:
            return super().value(value)
        except Unhashable:
            return IGNORED

    def _instance(self, value: Any) -> bytes:
        is_machinery = libraries.is_model(value) or libraries.state_of_generator(value) is not None
        return IGNORED if is_machinery else super()._instance(value)

    def code(self, value: Any) -> bytes:
        return IGNORED

    def methods(self, cls: type) -> bytes:
        return IGNORED


def _parts(source: Any) -> dict[str, Any]:
    owner = source.__self__ if isinstance(source, types.MethodType) else source
    cls, package = type(owner), packages.of_module(type(owner).__module__)
    if package == packages.PYTHON and isinstance(owner, Iterator) and cls is not types.GeneratorType:
        return {"": owner}
    if package is not None or isinstance(owner, type):
        return {}
    return records.state_of(owner) if records.is_plain(cls) and not described.function_for(cls) else {"": owner}


def digests(source: Any, ignored: Ignored) -> Iterator[tuple[str, bytes]]:
    """Labelled, of an object of the user's own class, a method of one, or an iterator such as `map(f, items)`."""
    walker = _DataWalker(ignored)
    for name, value in sorted(_parts(source).items()):
        if not walker.ignored.has_name(name):
            try:
                digest = walker.value(value)
            except RecursionError:
                digest = IGNORED
            yield f"attribute `{name}` of the source" if name else "the source", digest
