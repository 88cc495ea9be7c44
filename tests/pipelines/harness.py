"""Runs one small program in new processes: cold, unchanged, after an edit, and after that edit with no cache.

A program defines `source`, and perhaps `preprocess`, `options` and `consume`. It can call `tick()`, which counts a
piece of work, and `stage(source, preprocess)`, which makes an upstream dataset. Through `tick` every pipeline holds
strings that it never yields: some shaped like paths, a key of a dict, and the address of a server.
"""

import builtins
import functools
import importlib
import json
import multiprocessing.forkserver
import os
import re
import shutil
import socket
import sys
import textwrap
import threading
import time
import traceback
import types
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import snapshot
from tests.support import REPOSITORY, package_files

# Imported before any run. A fork is slower the more there is, so most libraries are only for cases that name them.
ALWAYS = ["pandas", "pyarrow.parquet", "snapshot.writers.building.builder", "snapshot.iterator.iterator"]
WHERE_NAMED = [
    "cv2", "datasets", "duckdb", "h5py", "jax", "lmdb", "monai", "omegaconf", "PIL.Image", "polars", "pydantic",
    "safetensors.numpy", "scipy.io", "sklearn.pipeline", "soundfile", "tensorflow", "tokenizers", "torch",
    "transformers.tokenization_utils_tokenizers", "yaml",
]  # fmt: skip
HEAD = "import functools, glob, json, os, sys\nfrom pathlib import Path\nimport numpy as np\n"
MARKER = "NotASecret"
BLIND = ("network", "subprocess", "random", "time", "native")  # The kinds that stop a replay.
TRUST = []  # Of the run in this process.
TICK = """
HELD = {{'{marker}Key': 'madeUp/{marker}/0123456789', 'file': '{marker}.key', 'url': 'ftp://127.0.0.1:{port}/{marker}'}}
def tick():
    with open('ticks.log', 'a') as log: log.write('.' * bool([HELD, 'no/{marker}_', 'no/{marker}*.pem']))
"""


@dataclass
class Case:
    program: str
    edit: str | tuple[str, str] | dict[str, str]  # Code to run; a replacement in the program; or variables to set.
    setup: str = ""  # Code that makes the data. It has the functions of `tests.pipelines.data`.
    computes: int | None = None  # Ticks after the edit. With 0, the edit must not matter, and otherwise it must.
    warns: str | None = None  # The kind of blind spot.
    modules: dict[str, str] = field(default_factory=dict)  # By path. The folder `site` holds installed packages.
    needs_observer: bool = False  # Whether only seeing the code that runs gets it right.
    is_edit_harmless: bool = False  # For one with a blind spot, which computes again all the same.


installed = package_files


class Outcomes(NamedTuple):
    cold: dict
    unchanged: dict
    trusted: dict | None  # Unchanged too, and with the blind spots that stop a replay in `trust=`.
    edited: dict  # With those in `trust=` if the case says how much it computes.
    uncached: dict  # After the edit.
    uncached_before: dict | None  # Only where the cold run has imported or connected to anything.
    was_address_contacted: bool


def _plain(source, preprocess=None, preprocess_batch=None, **_):
    items = list(source() if callable(source) and not hasattr(source, "__getitem__") else source)
    if preprocess is None:
        return items
    if preprocess_batch:
        starts = range(0, len(items), preprocess_batch)
        return [element for start in starts for element in preprocess(items[start : start + preprocess_batch])]
    results = map(preprocess, items)
    return [element for r in results for element in (r if isinstance(r, types.GeneratorType) else [r])]


def _cached(source, preprocess=None, **options):
    return snapshot.SnapshotDataset(source, "cache", preprocess=preprocess, trust=TRUST, **options)


def _host(address):
    """A server's port differs from run to run."""
    return address[0] if isinstance(address, tuple) else "a local socket"


def _own_modules():
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    folder = os.getcwd() + os.sep
    own = (name for name, file in files.items() if file and (file.startswith(folder) or not os.path.isabs(file)))
    return sorted(set(own) - {"__main__", "__mp_main__"})


def _program(is_cached):
    builtins.stage = _cached if is_cached else _plain
    sys.path[:0] = [os.getcwd(), os.path.abspath("site")]
    sys.argv[:] = ["main.py"]
    for name in [name for name in sys.modules if name.partition(".")[0] == "tests"]:  # They are not the program's.
        del sys.modules[name]
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = os.path.abspath("main.py")
    hosts = set()
    sys.addaudithook(lambda event, given: event == "socket.connect" and hosts.add(_host(given[1])))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        exec(compile(Path("main.py").read_text(), main.__file__, "exec"), vars(main))
        source, preprocess = main.source, getattr(main, "preprocess", None)
        options = getattr(main, "options", {})
        elements = getattr(main, "consume", lambda make: list(make()))(
            lambda: builtins.stage(source, preprocess, **options)
        )
    ticks = len(Path("ticks.log").read_text()) if os.path.exists("ticks.log") else 0
    Path("ticks.log").write_text("")
    said = [str(w.message) for w in caught if w.category is snapshot.errors.SnapshotWarning]
    return {"elements": repr(elements), "ticks": ticks, "warnings": said, "hosts": [*hosts], "modules": _own_modules()}


def _child(folder, code, is_cached, variables, trust, out):
    TRUST.extend(trust)
    os.chdir(folder)
    os.environ.update(variables)
    sys.dont_write_bytecode = True
    if "SNAPSHOT_NO_EXTENSION" in variables:
        snapshot._extension.libc = None
    try:
        if code is None:
            result = _program(is_cached)
        else:
            result = exec(f"from tests.pipelines.data import *\n{HEAD}{textwrap.dedent(code)}", {})
    except BaseException:
        result = {"error": traceback.format_exc(limit=-3, chain=False)}
    Path(out).write_text(json.dumps(result))
    os._exit(0)  # A program's idle threads would keep it alive.


def _import(libraries):
    for name in libraries:
        importlib.import_module(name)


@functools.lru_cache(12)
def _parent(libraries):
    """A process that only imports these, and forks the runs. The server that starts it looks in its working folder."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([*ALWAYS, __name__, "tests.pipelines.data"])
    with chdir(REPOSITORY):
        multiprocessing.forkserver.ensure_running()
    return ProcessPoolExecutor(1, context, initializer=_import, initargs=(libraries,))


def _apart(folder, code=None, is_cached=True, variables=None, trust=()):
    out = folder.with_suffix(".json")
    arguments = folder, code, is_cached, variables or {}, trust, out
    process = multiprocessing.get_context("fork").Process(target=_child, args=arguments)
    process.start()
    process.join(120)
    process.kill()
    assert process.exitcode == 0
    result = json.loads(out.read_text())
    assert not result or "error" not in result, result["error"]
    return result


def _edit(case, folder, variables):
    """Returns the variables for the runs after it."""
    if isinstance(case.edit, str):
        _apart(folder, case.edit)
    elif isinstance(case.edit, tuple):
        (path,) = (path for path in folder.glob("*.py") if case.edit[0] in path.read_text())
        path.write_text(path.read_text().replace(*case.edit))
    else:
        return variables | case.edit
    return variables


@contextmanager
def _listening():
    """Gives a port, and a list of those who have called there."""

    def hang_up():
        with suppress(OSError):
            while True:
                connection, caller = server.accept()
                callers.append(caller)
                connection.close()

    with socket.create_server(("127.0.0.1", 0)) as server:
        callers = []
        threading.Thread(target=hang_up, daemon=True).start()
        try:
            yield server.getsockname()[1], callers
        finally:
            server.shutdown(socket.SHUT_RDWR)


def _all_runs(case, folder, variables):
    if case.setup:
        _apart(folder, case.setup)
    untouched = shutil.copytree(folder, folder.with_name("untouched"), symlinks=True)
    time.sleep(0.025)  # Until then, times prove nothing and content is compared.
    cold, unchanged = (_apart(folder, variables=variables) for _ in range(2))
    before = _apart(untouched, is_cached=False, variables=variables) if cold["modules"] or cold["hosts"] else None
    blind = sorted(set(kinds_warned_of(cold)).intersection(BLIND))
    trusted = _apart(folder, variables=variables, trust=blind) if blind else None
    variables = _edit(case, folder, variables)
    edited = _apart(folder, variables=variables, trust=blind if case.computes and blind == [case.warns] else ())
    uncached = _apart(folder, is_cached=False, variables=variables)
    return cold, unchanged, trusted, edited, uncached, before


def outcomes(case, folder, variables):
    folder.mkdir()
    libraries = tuple(name for name in WHERE_NAMED if name.partition(".")[0] in repr(case))
    with _listening() as (port, callers):
        program = HEAD + TICK.format(marker=MARKER, port=port) + textwrap.dedent(case.program)
        for name, text in {"main.py": program, **case.modules}.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(textwrap.dedent(text))
        (folder / "ticks.log").touch()
        runs = _parent(libraries).submit(_all_runs, case, folder, variables).result()
        return Outcomes(*runs, was_address_contacted=bool(callers))


def kinds_warned_of(run):
    """The whole message of a warning that is not about a blind spot."""
    return [re.search(r'trust=\["(\w+)"\]|$', message)[1] or message for message in run["warnings"]]
