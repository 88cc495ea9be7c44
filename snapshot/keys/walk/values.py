"""Hashes values by content and type. Functions, classes and modules are left to the subclass in `walker`."""

import copyreg
import enum
import functools
import inspect
import marshal
import os
import random
import sys
import types
import warnings
from abc import ABC, abstractmethod
from collections import OrderedDict, deque
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from pathlib import PurePath
from typing import Any

import numpy as np
from xxhash import xxh3_128, xxh3_128_digest

from snapshot import libraries
from snapshot._signals import is_from_a_handler
from snapshot.errors import SnapshotError
from snapshot.formats.values import arrays, frames, records, standard
from snapshot.formats.values import libraries as stored_types
from snapshot.formats.values.limits import Refusal, key_step, type_name
from snapshot.keys.origins import definitions, packages
from snapshot.keys.walk import described
from snapshot.keys.walk.digests import MANY_ITEMS, PRIMITIVES, Leaves, array_digest, digest_of, leaves_of
from snapshot.keys.walk.mentions import Mentions, Role
from snapshot.keys.walk.objects import (
    cached_properties,
    initializer_of,
    is_namespace,
    is_standard,
    is_users,
    wrapper_parts,
)
from snapshot.keys.walk.reach import CONTENT, LENGTH, CachedProperty, Reach, Site, Variable
from snapshot.libraries import config_trees
from snapshot.libraries.interface import Unseeded, WatchedPath

IGNORED = b"ignored"
CACHE = type(functools.cache(int))
SMALL_CONTAINER = 16  # One with more entries holds data, not settings.
SMALL_ARRAY_BYTES = 1024  # Copying more at every step would show.
_LARGEST_SETTINGS = 256
_CODE = (types.FunctionType, types.ModuleType, types.CodeType, types.GeneratorType, type)


class Unhashable(Exception):
    """`route` grows, innermost first, as this passes through the containers."""

    def __init__(self, value: Any, reason: str = "") -> None:
        self.route = [type_name(value)]
        self.reason = reason


def _is_users_cache(cache: Any) -> bool:
    """Also one around a library's function. Where the library has made it, the function's name leads to the cache."""
    function = cache.__wrapped__
    if packages.of_module(cache.__module__) is None or isinstance(function, functools.partial):
        return True
    return packages.members_of(cache.__module__).get(getattr(cache, "__qualname__", "")) is function


class ValueHasher(ABC):
    counts_cached_properties = False  # Using one must not change a key.

    def __init__(self, ignored: Iterable[Any] = ()) -> None:
        self.mentions = Mentions()
        self.reach = Reach()
        self.orders: dict[tuple[str, ...], None] = {}  # Of the attributes of the user's objects, which `vars` reveals.
        self.role = Role.VALUE
        self.where = ""  # The label of the part that is being hashed.
        self.site: Site | None = None  # The use of that part in the code.
        self.met_tokenizers: list[Any] = []
        self._is_in_library = False  # Inside an object of an installed package, whose containers are its own business.
        self._ignored = {id(value) for value in ignored}
        self._done: dict[int, bytes] = {}
        self._open: dict[int, int] = {}

    @abstractmethod
    def code(self, value: Any) -> bytes:
        """The digest of a function, class, module, code object or generator."""

    @abstractmethod
    def special(self, value: Any) -> bytes | None:
        """The digest of an object that only the subclass knows."""

    @abstractmethod
    def methods(self, cls: type) -> bytes:
        """The digest of a class's code, without the objects that it uses."""

    @abstractmethod
    def origin(self, value: Any) -> bytes:
        """The digest of the package or compiled module that provides a function whose code cannot be seen."""

    @abstractmethod
    def sort_key(self, value: Any) -> bytes:
        """A digest that does not depend on what was hashed before."""

    def value(self, value: Any) -> bytes:
        cls = type(value)
        if cls in PRIMITIVES:
            if cls is str:
                self.mentions.add(value, self.role)
            return xxh3_128_digest(value) + b"b" if cls is bytes else digest_of(value)
        identity = id(value)
        if identity in self._ignored:
            self.reach.ignored.append(value)
            return self.left_out(value)
        if identity in self._done:
            return self._done[identity]
        if identity in self._open:
            return b"cycle %d" % (len(self._open) - self._open[identity])
        self._open[identity] = len(self._open)
        try:
            result = self._compound(value)
        except Refusal as refusal:
            raise Unhashable(value, refusal.reason) from None
        except (Unhashable, SnapshotError, RecursionError, MemoryError):
            raise
        except Exception as error:  # Proxies, closed files and the like may refuse to be looked at.
            if is_from_a_handler(error):
                raise
            raise Unhashable(value, f"{type(error).__name__}: {error}") from error
        finally:
            del self._open[identity]
        self._done[identity] = result
        self.reach.objects[identity] = value  # Holding the value also keeps its id from being used again.
        return result

    def is_ignored(self, value: Any) -> bool:
        return id(value) in self._ignored

    def known_digest(self, value: Any) -> bytes | None:
        """Of a primitive, or of what has been hashed already."""
        return digest_of(value) if type(value) in PRIMITIVES else self._done.get(id(value))

    def note_cached_property(self, cls: type, name: str, attributes: dict[str, Any]) -> None:
        label = f"the cached property `{cls.__qualname__}.{name}`"
        if label not in self.reach.properties:
            getter = getattr(inspect.getattr_static(cls, name, None), "func", None)
            self.reach.properties[label] = CachedProperty(name, getter, [])
        self.reach.properties[label].owners.append(attributes)

    def left_out(self, value: Any) -> bytes:
        """For what the user ignores."""
        self.reach.objects[id(value)] = value
        self.reach.vouched.append(value)
        self.reach.left_out.append(value)
        if not is_users(type(value)) and not is_standard(type(value)):
            self.reach.packages.add(str(type(value).__module__).partition(".")[0].lstrip("_"))
        return IGNORED

    def _note_variables(self, value: Any) -> None:
        """Notes where a mutable container or object may be seen to change."""
        reach, cls = self.reach, type(value)
        if self._is_in_library or not reach.has_room or (self.role <= Role.DATA and len(self._open) > 1):
            return
        if isinstance(value, list | dict | set | deque) and not is_users(cls):
            names: Iterable[Any] = value if isinstance(value, dict) else range(len(value)) if cls is list else ()
            names = [LENGTH, *names] if len(value) <= SMALL_CONTAINER else [LENGTH]
            reach.inner += [Variable(self.where, value, name) for name in names]
        elif cls is np.ndarray and value.nbytes <= SMALL_ARRAY_BYTES:
            reach.inner.append(Variable(self.where, value, CONTENT))
        elif libraries.is_model(value):
            reach.inner.append(Variable(self.where, vars(value), "training"))
        elif (is_users(cls) or is_namespace(cls)) and type(held := getattr(value, "__dict__", None)) is dict:
            reach.inner += [Variable(self.where, held, name) for name in list(held)[:_LARGEST_SETTINGS]]
            reach.instances.append((self.where, held))

    def step(self, name: str, value: Any) -> bytes:
        try:
            return self.value(value)
        except Unhashable as error:
            error.route.append(name)
            raise

    def within(self, role: Role, value: Any) -> bytes:
        """Hashes with strings counting for at most `role`."""
        outer, self.role = self.role, min(self.role, role)
        try:
            return self.value(value)
        finally:
            self.role = outer

    def _items(self, items: list[Any], keys: list[Any] | None = None) -> bytes:
        outer = self.role
        self.role = outer if len(items) <= SMALL_CONTAINER else min(outer, Role.DATA)
        try:
            kinds = set(map(type, items))
            if kinds <= PRIMITIVES:
                if str in kinds:
                    self.mentions.add_all(items, self.role)
                return digest_of("plain", items)
            if len(items) > MANY_ITEMS and (digest := self._plain_rows(items)) is not None:
                return digest
            digests: list[bytes] = []
            try:
                digests.extend(map(self.value, items))
            except Unhashable as error:
                error.route.append(key_step(len(digests) if keys is None else keys[len(digests)]))
                raise
            return digest_of(digests)
        finally:
            self.role = outer

    def _plain_rows(self, rows: list[Any]) -> bytes | None:
        """Of a long list of containers of primitives, with no Python call or memory for each. None for any other."""
        hasher = xxh3_128(b"rows")
        for start in range(0, len(rows), MANY_ITEMS):
            some = rows[start : start + MANY_ITEMS]
            if leaves_of(some, self._ignored) is None:
                return None
            hasher.update(marshal.dumps(some, 2))
        self.mentions.add_all(Leaves(rows), self.role)
        return hasher.digest()

    def _mapping(self, items: Iterable[tuple[Any, Any]]) -> bytes:
        pairs = list(items)
        keys = [key for key, _ in pairs]
        for _, item in pairs if self.role > Role.DATA and len(pairs) <= _LARGEST_SETTINGS else ():
            self.mentions.hold("", item)
        return digest_of(self.within(Role.DATA, keys), self._items([item for _, item in pairs], keys))

    def attributes(self, cls: type, state: Mapping[str, Any]) -> bytes:
        state = libraries.significant(cls, state)
        left_out = () if self.counts_cached_properties else cached_properties(cls)
        names = [name for name in state if name not in left_out]
        if is_namespace(cls) or is_users(cls):
            self.orders[tuple(name for name in names if not name.startswith("_"))] = None
            for name in names if self.role > Role.DATA else ():
                self.mentions.hold(name, state[name])
        return digest_of([(name, self.step(f".{name}", state[name])) for name in sorted(names)])

    def _compound(self, value: Any) -> bytes:
        cls = type(value)
        if cls is list or cls is dict or cls is set or cls is OrderedDict:
            self._note_variables(value)
        if cls is list or cls is tuple:
            return digest_of(cls.__name__, self._items(list(value)))
        if cls is dict or cls is types.MappingProxyType or cls is OrderedDict:
            return digest_of(cls.__name__, self._mapping(value.items()))
        if cls is set or cls is frozenset:
            return digest_of(cls.__name__, self._set(value))
        if cls is WatchedPath:
            self.mentions.add(os.fsdecode(value.path), Role.VALUE, is_path=True)
            self.mentions.hold("", os.fsdecode(value.path))
            return self.value(value.path)
        if cls is Unseeded:
            self.reach.unseeded.append((value.generator, self.where))
            return b"unseeded"
        if issubclass(cls, _CODE):
            return self.code(value)
        if (digest := self.special(value)) is not None:
            return digest
        if (describe := described.function_for(cls)) is not None:
            own = self.step(".__fingerprint__()", describe(value))
            self.reach.vouched.append(value)
            return digest_of("own", cls.__qualname__, own, self.methods(cls))
        if value is sys.stdin:
            raise Unhashable(value, "standard input cannot be checked without using it up")
        if libraries.is_inert(value):
            return self.value(start) if (start := initializer_of(value)) else b"inert"
        if value is os.environ or libraries.global_generator(value) is not None:
            self.reach.draws = self.reach.draws or (None if value is os.environ else self.site)
            return digest_of("global", cls.__qualname__)
        if issubclass(cls, PurePath) and cls.__module__.startswith("pathlib"):
            self.mentions.add(str(value), self.role, is_path=True)
            return digest_of(cls.__name__, str(value))
        self._note_variables(value)
        for name in cached_properties(cls) if is_users(cls) else ():
            self.note_cached_property(cls, name, packages.members(value))
        outer = self._is_in_library
        if not outer and arrays.is_tensor(value) and value.requires_grad:
            self.reach.traits.add("requires_grad")
        self._is_in_library = outer or libraries.is_model(value) or not (is_users(cls) or is_standard(cls))
        try:
            return digest_of(self.value(cls), self._instance(value))
        finally:
            self._is_in_library = outer

    def _set(self, members: Iterable[Any]) -> bytes:
        items = list(members)
        return self._items(
            sorted(items) if set(map(type, items)) in ({str}, {int}) else sorted(items, key=self.sort_key)
        )

    def _instance(self, value: Any) -> bytes:
        cls = type(value)
        if isinstance(value, np.ndarray | np.generic):
            return self._array(value)
        if arrays.is_tensor(value):
            return self._tensor(value)
        if isinstance(value, enum.Enum):
            own = {name: item for name, item in vars(value).items() if not name.endswith("_")}
            return digest_of(value.name, self.value(value.value), self.attributes(cls, own))
        if isinstance(value, set | frozenset):
            return digest_of(self._set(value), self.attributes(cls, records.state_of(value)))
        if isinstance(value, random.SystemRandom):
            raise Unhashable(value, "it never gives the same numbers twice")
        if (state := libraries.state_of_generator(value)) is not None:
            self.reach.generators.append((value, self.where))
            return self.within(Role.NOTHING, (state, getattr(value, "__dict__", None)))
        if config_trees.is_node(value):
            return self.value(config_trees.essence(value, lambda _: False, ""))
        if (parts := wrapper_parts(value)) is not None:
            origin = self.origin(value) if cls is types.BuiltinFunctionType else b""
            return digest_of([self.value(part) for part in parts], origin)
        if cls is CACHE and _is_users_cache(value):
            self.reach.caches.append(value)
        if (digest := self._known(value)) is not None:
            return digest
        if (parts := frames.reduce(value) or stored_types.reduce(value)) is not None:
            return self.within(Role.DATA, parts + libraries.extras(value))
        if (is_users(cls) or libraries.is_model(value)) and records.is_plain(cls):
            # The user's own `__getstate__` may leave out something that matters.
            return self.attributes(cls, records.state_of(value))
        if is_users(cls) and isinstance(value, list | dict):  # Its own `__iter__` or `items` may hide some.
            items = self._items(list.copy(value)) if isinstance(value, list) else self._mapping(dict.items(value))
            return digest_of(items, self._reduced(value))
        return self._reduced(value)

    def _known(self, value: Any) -> bytes | None:
        cls = type(value)
        try:
            parts = libraries.essence(value)
        except AttributeError:
            if not is_users(cls):
                raise
            return None  # A module of the user's has the name of a library, and of its class.
        if parts is None:
            return None
        if libraries.is_tokenizer(value):
            self.met_tokenizers.append(value)
            return self.within(Role.NOTHING, parts)
        digest = self.within(Role.VALUE, parts)
        if not is_users(cls):
            return digest
        assigned = definitions.assigned_attributes(filter(is_users, cls.__mro__))
        own = {name: item for name, item in records.state_of(value).items() if name in assigned}
        return digest_of(digest, self.attributes(cls, own))

    def _array(self, value: Any) -> bytes:
        array = np.asarray(value)
        extra = b""
        if isinstance(value, np.ndarray) and (parts := standard.reduce(value)) and parts[0] == "masked":
            extra = self.value(parts[2:])  # Its attributes change when its fill value is first read.
        elif isinstance(value, np.ndarray) and type(value) not in (np.ndarray, np.memmap):
            extra = self.attributes(type(value), records.state_of(value))
        if array.dtype.hasobject or array.dtype.kind == "T":
            return digest_of(str(array.dtype), array.shape, self.within(Role.DATA, array.ravel().tolist()), extra)
        if array.dtype.kind == "U":
            self.mentions.add_all(array.reshape(-1), min(self.role, Role.DATA))
        return digest_of(array_digest(array), extra)

    def _tensor(self, tensor: Any) -> bytes:
        if tensor.is_quantized:
            content = self.value((tensor.int_repr(), tensor.dequantize()))
        elif tensor.is_meta:
            content = self.value(tuple(tensor.shape))
        elif "sparse" in str(tensor.layout):
            pairs = tensor.to_sparse_coo()
            content = self.value((pairs._indices(), pairs._values(), tuple(tensor.shape), str(tensor.layout)))
        else:
            content = array_digest(arrays.tensor_bits(tensor, limited=False))
        if own := arrays.tensor_attributes(tensor):
            content = digest_of(content, self.attributes(type(tensor), own))
        return digest_of(arrays.tensor_dtype(tensor), tensor.device.type, tensor.requires_grad, content)

    def _reduced(self, value: Any) -> bytes:
        """Follows the parts from which the object says that it can be rebuilt."""
        try:
            reducer = copyreg.dispatch_table.get(type(value))
            is_deprecated = type(value).__module__ == "itertools"  # Since Python 3.12.
            with warnings.catch_warnings(action="ignore") if is_deprecated else nullcontext():
                reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception as error:
            raise Unhashable(value) from error
        if isinstance(reduced, str):
            return digest_of("named", reduced, self.origin(value))
        parts: Any = (*reduced, None, None, None)[:5]
        build, arguments, state, items, pairs = parts
        if type(state) is tuple and len(state) == 2 and type(state[1]) is dict and isinstance(state[0], dict | None):
            state = {**(state[0] or {}), **state[1]}
        by_name = type(state) is dict and {str}.issuperset(map(type, state))
        return digest_of(
            getattr(build, "__qualname__", ""),
            self.origin(build),
            [self.value(argument) for argument in arguments],
            self.attributes(type(value), state) if by_name else self.value(state),
            self._items(list(items or ())),
            self._mapping(pairs or ()),
        )
