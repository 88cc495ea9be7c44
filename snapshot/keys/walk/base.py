"""What the parts of a walk share: its notes so far, and the ways to hand a piece back to it."""

import types
from abc import abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from snapshot.errors import FingerprintError
from snapshot.keys.bytecode.analysis import Analysis
from snapshot.keys.bytecode.uses import WHOLE, Use
from snapshot.keys.origins import packages
from snapshot.keys.origins.definitions import is_published
from snapshot.keys.walk.digests import digest_of
from snapshot.keys.walk.ignoring import Ignored
from snapshot.keys.walk.reach import Followed, Variable
from snapshot.keys.walk.values import Unhashable, ValueHasher

_REMEDY = (
    "Make it inside the pipeline's function instead, so that what it reads is watched. Or say what identifies it, with "
    "a __fingerprint__ method or snapshot.fingerprint_as(cls, function). As a last resort, leave it out with "
    'ignore=[...], or name the whole pipeline with fingerprint="v1": a change to it then goes unnoticed.'
)


class Scope(NamedTuple):
    """What is known of the function in which a use lies."""

    namespace: Mapping[str, Any] = {}
    variables: Mapping[str, Any] = {}  # By number.

    @classmethod
    def of(cls, analysis: Analysis, namespace: Mapping[str, Any], cells: Mapping[str, Any], **bound: Any) -> "Scope":
        values = {analysis.free[name]: value for name, value in cells.items() if name in analysis.free} | bound
        fixed = {number: value for number, value in values.items() if number not in analysis.assigned}
        return cls(namespace, fixed)


NO_SCOPE = Scope()


class Walk(ValueHasher):
    def __init__(self, ignored: Ignored) -> None:
        super().__init__(ignored.objects)
        self.ignored = ignored
        self.parts: dict[str, str] = {}
        self.classes: list[type] = []
        self.modules: set[str] = set()  # The user's, with code that was reached.
        self.bindings: dict[str, dict[str, Any]] = {}  # Attributes reached through the user's module objects.
        self.followed: list[Followed] = []  # By `imports.follow_loaded`. They are not in the key,
        self.imported_parts: dict[str, str] = {}  # and nor are their parts.
        self._queue: deque[tuple[list[str], Callable[[], Any]]] = deque()
        self._route: list[str] = []
        self._names: Counter[str] = Counter()
        self._labels: set[tuple[str, str]] = set()
        self._definitions = 0
        self._packages: set[tuple[str, str]] = set()  # Each with its version.

    @abstractmethod
    def piece(self, label: str, step: str, value: Any, uses: Iterable[Use] = WHOLE, scope: Scope = NO_SCOPE) -> bytes:
        """The digest of as much of a value as its `uses` read."""

    @abstractmethod
    def use_of_module(self, module: types.ModuleType, use: Use, scope: Scope) -> bytes: ...

    def absorb(self, other: "Walk") -> None:
        """Takes in what another walk met, and leaves this one's digest as it is."""
        self.reach.absorb(other.reach)
        self.mentions.absorb(other.mentions)
        self.classes += other.classes
        self.modules |= other.modules
        self.imported_parts = other.parts | self.imported_parts
        for module, members in other.bindings.items():
            self.bindings.setdefault(module, {}).update(members)

    @contextmanager
    def _explained(self, route: list[str]) -> Iterator[None]:
        try:
            yield
        except Unhashable as error:
            steps = " -> ".join(route + error.route[::-1]).replace(" -> [", "[").replace(" -> .", ".")
            reason = f" ({error.reason})" if error.reason else ""
            raise FingerprintError(f"Cannot fingerprint {steps}{reason}. {_REMEDY}") from error.__cause__
        except RecursionError:
            raise FingerprintError(f"Cannot fingerprint {' -> '.join(route)}: nested too deeply. {_REMEDY}") from None

    @contextmanager
    def _step_of_route(self, step: str) -> Iterator[None]:
        self._route.append(step)
        try:
            yield
        except Unhashable as error:
            error.route.append(step)
            raise
        finally:
            self._route.pop()

    def note(self, label: str, digest: bytes, shown: Any = None) -> None:
        """Records a piece for `explain`: a number as it is `shown`, and anything else, which may be secret, by digest.

        Different pieces that share a label are numbered.
        """
        is_number = type(shown) in (bool, float) or (type(shown) is int and shown.bit_length() <= 64)
        text = f"={shown!r}" if is_number else digest_of(digest).hex()[:16]
        if (label, text) not in self._labels:
            self._labels.add((label, text))
            self._names[label] += 1
            self.parts[label + (f" ({self._names[label]})" if self._names[label] > 1 else "")] = text

    def later(self, name: str, work: Callable[[], Any]) -> bytes:
        """Queues a definition, so that recursion needs no depth, and returns a reference to it."""
        self._definitions += 1
        self._queue.append(([*self._route, name], work))
        return digest_of("reference", self._definitions)

    def note_name(self, label: str, holder: Any, name: str, value: Any) -> None:
        """Nobody rebinds the name of a module or of what a library defines, and each costs time at every step."""
        if isinstance(value, types.ModuleType):
            return
        if not (isinstance(value, types.FunctionType | types.BuiltinFunctionType | type) and is_published(value)):
            self.reach.names.append(Variable(label, holder, name))

    def note_package(self, package: packages.Package, module: str | None = None) -> None:
        self.reach.uses_datasets |= package == packages.OURSELVES
        if package in (packages.PYTHON, packages.OURSELVES):
            return
        self.reach.packages.add((module or package.name).partition(".")[0])
        self.reach.distributions.add(package)
        # After an upgrade under a running process, the version on disk is not the one that runs.
        running, version = packages.members_of((module or "").partition(".")[0]).get("__version__"), package.version
        if isinstance(running, str) and not version.startswith(str(running)):
            version = f"{running!s} (installed: {version})"
        self._packages.add((package.name, version))
        label = f"package {package.name}"
        self.parts[label] = max(self.parts.get(label, ""), version, key=len)
