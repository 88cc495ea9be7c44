"""Tells from the call stack on whose behalf something is read."""

from collections.abc import Iterator
from itertools import takewhile
from types import FrameType

from snapshot import libraries as known_libraries
from snapshot.formats.inputs import FILE
from snapshot.keys.origins import definitions, packages

_MACHINERY = frozenset({"importlib.metadata", "zipimport", *known_libraries.FIND_PACKAGES})
_IMPORTERS = frozenset(f"{a}{b}" for a in ("importlib._bootstrap", "_frozen_importlib") for b in ("", "_external"))
_DRIVERS: set[str] = set()
_POOLS: dict[object, tuple[str, ...]] = {
    "concurrent.futures.thread": ("_worker",),
    "multiprocessing.pool": ("worker", "_handle_tasks", "_handle_results"),
}
_QUOTERS = frozenset({"inspect", "traceback", "warnings", "_py_warnings"})
_GET_LINES = frozenset({"linecache", "tokenize"})
_NOTABLE = {*_MACHINERY, *_IMPORTERS, "linecache"}


def calls_pipelines(module: str) -> None:
    """A module that calls a pipeline's code says so as it is imported. Frames above its own are not the pipeline's."""
    _DRIVERS.add(module)
    _NOTABLE.add(module)


def frames(frame: FrameType | None) -> Iterator[FrameType]:
    """`frame` and its callers, up to the library's call of the pipeline."""
    while frame is not None and frame.f_globals.get("__name__") not in _DRIVERS:
        yield frame
        frame = frame.f_back


def is_in_a_pool(frame: FrameType | None) -> bool:
    """On one of a pool's own threads, and not on one that is merely giving it work."""
    return any(caller.f_code.co_name in _POOLS.get(caller.f_globals.get("__name__"), ()) for caller in frames(frame))


def is_in_an_executor(frame: FrameType | None) -> bool:
    return any(caller.f_globals.get("__name__") == "concurrent.futures.thread" for caller in frames(frame))


def is_users(frame: FrameType) -> bool:
    return packages.of_globals(frame.f_globals) is None


def site(frame: FrameType | None) -> str:
    """The innermost line of the user's code, if there is one."""
    found = next(filter(is_users, frames(frame)), None)
    return "" if found is None else f"{definitions.file_of(found.f_globals)}:{found.f_lineno}"


def libraries(frame: FrameType | None) -> list[str]:
    """The modules between `frame` and the user's code, innermost first."""
    return [str(caller.f_globals.get("__name__")) for caller in takewhile(lambda f: not is_users(f), frames(frame))]


def is_for_this_library(frame: FrameType | None) -> bool:
    """Whether our own code has led there, as it does to read a dataset for the pipeline."""
    return any(
        module.startswith("snapshot.") and not module.startswith("snapshot.inputs.") for module in libraries(frame)
    )


def library_being_imported(frame: FrameType | None) -> str:
    """The outermost module whose import has led to `frame` with none of the user's code between."""
    found = ""
    for caller in () if is_plain(frame) else frames(frame):
        if caller.f_code.co_name == "_find_and_load" and caller.f_globals.get("__name__") in _IMPORTERS:
            found = caller.f_locals.get("name", "")
        elif caller.f_code.co_name == "<module>" and is_users(caller):
            break
    return found


def is_import_by_user(start: FrameType | None) -> bool:
    """Whether the user's own code has asked for the import that `start` is in."""
    return all(module in _IMPORTERS or module.startswith("importlib") for module in libraries(start))


def module_being_loaded(frame: FrameType) -> str:
    """Its name, if `frame` is the importer's own."""
    is_importers = frame.f_globals.get("__name__") in _IMPORTERS
    return str(getattr(frame.f_locals.get("self"), "name", "")) if is_importers else ""


def is_plain(frame: FrameType | None) -> bool:
    """Whether no import or traceback is among the callers."""
    while frame is not None:
        if (name := frame.f_globals.get("__name__")) in _NOTABLE:
            return name in _DRIVERS
        frame = frame.f_back
    return True


def wants_lines_as_data(start: FrameType) -> bool:
    """For a call of `linecache`: whether the user's code has asked for that text, and not for a traceback."""
    between = list(takewhile(lambda frame: not is_users(frame), frames(start)))
    modules = {frame.f_globals.get("__name__") for frame in between} - _GET_LINES
    return not modules or (modules == {"inspect"} and between[-1].f_code.co_name.startswith("getsource"))


def _is_quoted(start: FrameType, path: str) -> bool:
    """For a file that `linecache` opens: whether a library wants the lines of running code, as to show them."""
    if wants_lines_as_data(start):
        return False
    callers = list(frames(start))
    return any(frame.f_globals.get("__name__") in _QUOTERS or frame.f_code.co_filename == path for frame in callers)


def _source_being_loaded(frame: FrameType, path: str) -> str | None:
    """For a file that the importer opens, which may be the bytecode of that source."""
    source = getattr(frame.f_locals.get("self"), "path", path)
    return source if isinstance(source, str) and packages.of_file(source) is None else None


def input_path(start: FrameType, kind: int, path: str) -> str | None:
    """Leaves out what imports and tracebacks read, except the source of the user's own modules."""
    if is_plain(start):
        return path
    for frame in frames(start):
        module = frame.f_globals.get("__name__")
        if module in _MACHINERY or (module == "linecache" and _is_quoted(start, path)):
            return None
        if frame is start and frame.f_back is not None and frame.f_back.f_globals.get("__name__") == "pkgutil":
            continue  # `get_data` reads through the importer.
        if module in _IMPORTERS:
            return _source_being_loaded(frame, path) if kind == FILE and frame is start else None
        if frame.f_code.co_name == "<module>" and is_users(frame):
            break
    return path
