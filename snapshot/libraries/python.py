"""The standard library."""

import builtins
import functools
import gc
import io
import operator
import os
import random
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from snapshot.libraries.interface import ClassName, Library, Parts, Randomness, Setting, StateInMemory, WatchedPath

_LOCAL_TIME = frozenset({"fromtimestamp", "timestamp", "astimezone", "localtime", "mktime", "ctime", "tzlocal"})
_WARNINGS = frozenset(name for name in vars(builtins) if name.endswith("Warning"))
_COUNTS_OF_A_MOCK = ("called", "call_args", "call_count", "call_args_list", "mock_calls")
_DIALECT = ("delimiter", "quotechar", "escapechar", "doublequote", "skipinitialspace", "lineterminator", "quoting")


def _is_output(value: Any, bases: set[ClassName]) -> bool:
    if value is sys.stdout or value is sys.stderr:
        return True
    return isinstance(value, io.IOBase) and str(getattr(value, "mode", "")).strip("bt") in ("w", "a", "x")


def on_disk(path: Any, mode: str, *parts: Any) -> Parts | None:
    """A reader counts by the name of its file, which is then watched."""
    return (
        (WatchedPath(path), *parts)
        if mode == "r" and isinstance(path, str | os.PathLike) and os.path.isfile(path)
        else None
    )


def is_open_for_writing(path: str) -> bool:
    """By this process. Also true where that cannot be told."""
    if sys.platform != "linux" or not os.path.isfile(path):
        return True
    links = (f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd"))
    own = (link for link in links if os.path.exists(link) and os.path.samefile(link, path))
    return any(os.lstat(link).st_mode & stat.S_IWUSR for link in own)


def open_file(stream: Any) -> Parts | None:
    """None for a member of an archive, or a buffer, which may have a name too."""
    name = getattr(stream, "name", None)
    if not isinstance(name, str | os.PathLike) or not (stream.closed or _is_that_file(stream, name)):
        return None
    position = None if stream.closed else stream.tell()
    return WatchedPath(name), position, getattr(stream, "encoding", None), getattr(stream, "errors", None)


def _is_that_file(stream: Any, name: Any) -> bool:
    try:
        return os.path.samestat(os.fstat(stream.fileno()), os.stat(name))
    except (OSError, AttributeError):
        return False


def _databases(connection: Any) -> list[str]:
    cursor = sys.modules["sqlite3"].Cursor(connection)  # It has none of the user's factories.
    return [os.fsdecode(path) for _, _, path in cursor.execute("pragma database_list") if path]


def _memoized(function: Any) -> Parts:
    own = {name: item for name, item in vars(function).items() if not name.startswith(("__", "cache_"))}
    return function.__wrapped__, own


def _held(iterator: Any) -> list[Any]:
    return [item for item in gc.get_referents(iterator) if item is not type(iterator)]


def _context_value(variable: Any) -> Parts:
    try:
        return variable.name, variable.get()
    except LookupError:
        return (variable.name,)


def _alias(alias: Any) -> Parts:
    try:
        return alias.__name__, alias.__value__
    except NameError:  # It names something that only a type checker imports.
        return (alias.__name__,)


_ESSENCES: dict[ClassName, Any] = {
    ("functools", "_lru_cache_wrapper"): _memoized,
    ("functools", "cached_property"): lambda v: (v.func,),
    ("functools", "singledispatchmethod"): lambda v: (v.dispatcher,),
    ("_thread", "_local"): lambda v: (vars(v),),
    (os.DirEntry.__module__, "DirEntry"): lambda v: (v.path,),
    ("typing", "TypeAliasType"): _alias,
    ("annotationlib", "ForwardRef"): lambda v: (v.__forward_arg__, v.__extra_names__),
    ("builtins", "lazy_import"): lambda v: (repr(v),),  # One that cannot be imported.
    ("_struct", "Struct"): lambda v: (v.format,),
    ("_hashlib", "HASH"): lambda v: (v.name, v.digest() if v.digest_size else v.digest(32)),
    ("_contextvars", "ContextVar"): _context_value,
    ("zipfile", "ZipFile"): lambda v: on_disk(v.filename, v.mode),
    ("tarfile", "TarFile"): lambda v: on_disk(v.name, v.mode, v.encoding),
}
if sys.version_info >= (3, 14):  # Nothing of itertools can be pickled there. These show all their state in other ways.
    _ESSENCES |= {
        ("itertools", "count"): lambda v: (repr(v),),
        ("itertools", "repeat"): lambda v: (_held(v), operator.length_hint(v, -1)),
        **{("itertools", name): lambda v: (_held(v),) for name in ("chain", "compress", "filterfalse", "starmap")},
    }


def _time_zone(time: Any) -> Any:
    return (time.tzname, time.timezone, time.altzone) if time.timezone or time.daylight else None


def _decimal_context(decimal: Any) -> Any:
    context = decimal.getcontext()
    found = context.prec, context.rounding
    return None if found == (28, decimal.ROUND_HALF_EVEN) else found


@contextmanager
def _with_decimal_context(decimal: Any, value: Any) -> Iterator[None]:
    with decimal.localcontext(prec=value[0], rounding=value[1]):
        yield


def _locale(locale: Any) -> Any:
    categories = (locale.LC_COLLATE, locale.LC_NUMERIC, locale.LC_TIME, locale.LC_MONETARY)
    return [(category, name) for category in categories if (name := locale.setlocale(category)) != "C"]


@contextmanager
def _with_locale(locale: Any, value: Any) -> Iterator[None]:
    """It belongs to the process, and so stays."""
    for category, name in value:
        locale.setlocale(category, name)
    yield


def _dialects(csv: Any) -> Any:
    names = sorted(set(csv.list_dialects()) - {"excel", "excel-tab", "unix"})
    return [(name, operator.attrgetter(*_DIALECT)(csv.get_dialect(name))) for name in names]


def _raised_warnings(warnings: Any) -> list[str]:
    """The standard classes of warning that a filter turns into exceptions."""
    classes = {category for action, _, category, *_ in warnings.filters if action == "error"}
    return sorted(cls.__name__ for cls in classes if cls.__name__ in _WARNINGS)


def _state_of(module: Any, value: Any) -> Any:
    is_generator = isinstance(value, random.Random) and not isinstance(value, random.SystemRandom)
    return value.getstate() if is_generator else None


_TWISTER = StateInMemory(
    make=functools.partial(random.Random, 0),
    address=lambda each: id(each) + object.__basicsize__,
    draw=lambda each, count: each.getrandbits(32 * count),
    start=0,
    size=16,
    normals=(lambda each: each.gauss(),),
    spare_attribute="gauss_next",
)

LIBRARY = Library(
    database_endings=(".db", ".db3", ".sqlite", ".sqlite3"),
    inert=(
        *(("logging", name) for name in ("Logger", "LoggerAdapter", "Handler")),
        *(("_thread", name) for name in ("lock", "RLock")),
        *(("threading", name) for name in ("Condition", "Semaphore", "Event", "Barrier", "_RLock")),
        *(("multiprocessing", name) for name in ("SemLock", "Condition", "Event", "Barrier", "Pool")),
        *(("asyncio", name) for name in ("Lock", "Semaphore")),
        ("concurrent", "Executor"),
        ("_abc", "_abc_data"),
    ),
    is_inert=_is_output,
    essences=_ESSENCES,
    files={("sqlite3", "Connection"): _databases, ("sqlite3", "Cursor"): lambda cursor: _databases(cursor.connection)},
    scratch={
        ("unittest", "NonCallableMock"): ("method_calls", *(f"_mock_{name}" for name in _COUNTS_OF_A_MOCK)),
        ("json", "JSONDecoder"): ("scan_once", "memo"),
        ("typing", "ForwardRef"): ("__forward_evaluated__", "__forward_value__"),
    },
    settings=(
        Setting("the time zone", "time", _time_zone, names=_LOCAL_TIME),
        Setting("the decimal context", "decimal", _decimal_context, _with_decimal_context, frozenset({"Decimal"})),
        Setting(
            "the locale",
            "_locale",
            _locale,
            _with_locale,
            frozenset({"strxfrm", "strcoll", "localeconv", "strftime", "strptime", "nl_langinfo"}),
        ),
        Setting("the filter of warnings", "warnings", _raised_warnings, None, _WARNINGS, is_scoped=True),
        Setting("the dialects of csv", "csv", _dialects, names=frozenset({"reader", "writer"})),
    ),
    randomness=(
        Randomness(
            name="random",
            module="random",
            shared=lambda module: module._inst,
            state_of=_state_of,
            reseed=lambda module: module.seed(),
            in_memory=lambda module, shared: (shared, _TWISTER),
        ),
    ),
    plumbing=(
        *("subprocess", "multiprocessing", "concurrent", "asyncio", "ctypes", "platform", "sysconfig"),
        *("tempfile", "shutil", "getpass", "netrc", "gettext", "ssl", "urllib"),
        *("logging", "traceback", "warnings", "_colorize"),
    ),
    loggers=("logging", "warnings", "_py_warnings"),
    machinery=("ctypes.util", "platform", "uuid", "multiprocessing.resource_tracker"),
)
