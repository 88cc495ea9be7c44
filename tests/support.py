"""Helpers that several test modules share."""

import base64
import dataclasses
import hashlib
import json
import os
import shutil
import struct
import subprocess
import sys
import textwrap
import threading
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pytest

from snapshot._process import learned

REPOSITORY = Path(__file__).parent.parent
GOLDEN = REPOSITORY.parent / "shared" / "tf-golden"
STRESS = bool(os.environ.get("SNAPSHOT_STRESS"))


def assert_same(a, b):
    """Equal in type, bits and order."""
    assert type(a) is type(b), (a, b)
    package = type(a).__module__.partition(".")[0]
    if isinstance(a, np.ndarray | np.generic):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        assert getattr(a, "fill_value", None) == getattr(b, "fill_value", None)
        if a.dtype.names:
            for name in a.dtype.names:
                assert_same(a[name], b[name])
        elif a.dtype.hasobject:
            assert_same(a.ravel().tolist(), b.ravel().tolist())
        else:
            assert a.tobytes() == b.tobytes()
    elif isinstance(a, float):
        assert struct.pack("d", a) == struct.pack("d", b)
    elif isinstance(a, complex):
        assert_same((a.real, a.imag), (b.real, b.imag))
    elif isinstance(a, Mapping):
        assert_same(list(a.items()), list(b.items()))
    elif isinstance(a, list | tuple):
        assert len(a) == len(b), (a, b)
        for x, y in zip(a, b):
            assert_same(x, y)
    elif isinstance(a, set | frozenset):
        assert sorted(map(repr, a)) == sorted(map(repr, b)) or a == b
    elif dataclasses.is_dataclass(a):
        assert_same(*([getattr(x, field.name) for field in dataclasses.fields(x)] for x in (a, b)))
    elif package == "torch" and hasattr(a, "shape"):
        assert (a.dtype, a.shape, a.requires_grad) == (b.dtype, b.shape, b.requires_grad)
        assert repr(a.to_dense().tolist()) == repr(b.to_dense().tolist())
    else:
        assert repr(a) == repr(b)


def _command(folder, code, name, arguments):
    (folder / name).write_text(textwrap.dedent(code))
    return [sys.executable, name, *map(str, arguments)]


def environment(**extra):
    return {**os.environ, "PYTHONDONTWRITEBYTECODE": "1", "TF_CPP_MIN_LOG_LEVEL": "3", **extra}


def run(folder, code, *arguments, name="main.py", **env):
    """Runs a script in a new process, and returns the JSON on its last line of output, if any."""
    command = _command(folder, code, name, arguments)
    done = subprocess.run(command, cwd=folder, env=environment(**env), capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout.splitlines()[-1]) if done.stdout.strip() else None


def start(folder, code, *arguments, name="main.py", **env):
    if not (folder / name).exists():
        _command(folder, code, name, ())
    command = [sys.executable, name, *map(str, arguments)]
    return subprocess.Popen(command, cwd=folder, env=environment(**env), stdout=subprocess.PIPE, text=True)


def result(process):
    output, _ = process.communicate(timeout=120)
    assert process.returncode == 0
    return json.loads(output.splitlines()[-1])


def kill(process):
    process.kill()
    process.communicate()


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


class Log:
    """Counts calls across processes, in a file that a pipeline only writes."""

    def __init__(self, path):
        self.path = Path(path)

    def __fingerprint__(self):
        return "log"

    def add(self, entry):
        with self.path.open("a") as file:
            file.write(f"{entry}\n")

    def entries(self):
        return self.path.read_text().splitlines() if self.path.exists() else []

    def take(self):
        entries = self.entries()
        self.path.unlink(missing_ok=True)
        return entries


def library(name, code, *flags):
    """Compiles a shared library in the working folder, which finds the others there. Returns its path."""
    Path(f"{name}.c").write_text(code)
    command = ["cc", "-shared", "-fPIC", "-w", "-D_GNU_SOURCE", f"{name}.c", "-o", f"{name}.so", *flags]
    subprocess.run([*command, "-L.", "-Wl,-rpath,$ORIGIN"], check=True, env=environment(LD_PRELOAD=""))
    return os.path.abspath(f"{name}.so")


def shards(root):
    return sorted(path for path in Path(root).rglob("*.arrows*") if path.suffix != ".tmp")


def flip(path, offset=None):
    data = bytearray(path.read_bytes())
    data[len(data) // 2 if offset is None else offset] ^= 0x10
    path.write_bytes(data)


def our_threads():
    return [thread.name for thread in threading.enumerate() if thread.name.startswith("snapshot-")]


def golden_cases(kind):
    cases = [path for path in sorted(GOLDEN.glob("*/expected.json")) if f'"kind": "{kind}"' in path.read_text()[:40]]
    absent = pytest.param(None, marks=pytest.mark.skip(reason="the golden files are not beside this checkout"))
    return [pytest.param(path.parent, id=path.parent.name) for path in cases] or [absent]


def golden_summary(array):
    array = np.asarray(array, object if isinstance(array, bytes) else None)
    if array.dtype == object:
        name, data = "string", b"".join(struct.pack("<Q", len(item)) + item for item in array.ravel())
    else:
        name, data = (array.dtype.metadata or {}).get("tensorflow_dtype", array.dtype.name), array.tobytes()
    return {"dtype": name, "shape": list(array.shape), "sha256": hashlib.sha256(data).hexdigest()}


def read(path):
    return Path(path).read_text()


def write(texts):
    for path, text in texts.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(text)
    time.sleep(0.05)  # Until then, times prove nothing and content is compared.


def as_in_a_new_process(dataset):
    learned.pipelines.clear()
    learned.cache_reads.clear()
    return list(dataset)


def package_files(name, code, version="1.0", requires=(), entry_points=""):
    """Those of an installed package in the folder `site`, by path."""
    code, record = textwrap.dedent(code), f"site/{name}-{version}.dist-info"
    digest = base64.urlsafe_b64encode(hashlib.sha256(code.encode()).digest()).rstrip(b"=").decode()
    metadata = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {other}" for other in requires)]
    return {
        f"site/{name}/__init__.py": code,
        f"{record}/METADATA": "\n".join(metadata) + "\n",
        f"{record}/RECORD": f"{name}/__init__.py,sha256={digest},{len(code)}\n",
        f"{record}/entry_points.txt": entry_points,
    }


def install(name, code, **options):
    """In place of any earlier version."""
    for record in Path("site").glob(f"{name}-*.dist-info"):
        shutil.rmtree(record)
    write(package_files(name, code, **options))
