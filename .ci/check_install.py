"""Installs the project into a clean environment outside the checkout, and runs the README's example and the command.

It checks the wheel, the source distribution and the git URL on this Python, with and without a C compiler.
`--all PYTHON...` adds the git URL on each of those, and on the first also the lowest declared version of every
dependency.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
GIT_URL = f"git+{ROOT.as_uri()}"
NO_COMPILER = {"CC": "no-such-compiler"}


def run(*command, cwd=None, env=None):
    options = {"cwd": cwd, "env": os.environ | (env or {}), "check": True, "stdout": subprocess.PIPE, "text": True}
    return subprocess.run(list(map(str, command)), **options).stdout


@contextmanager
def environment(python):
    """The folder of its programs."""
    with tempfile.TemporaryDirectory() as folder:
        run(python, "-m", "venv", folder)
        yield Path(folder, "bin")


def check(programs, *requirements, env=None, has_extension=True):
    pip = programs / "python", "-m", "pip", "--quiet"
    run(*pip, "uninstall", "--quiet", "--yes", "dataset-snapshot")
    run(*pip, "install", *requirements, env=env)
    with tempfile.TemporaryDirectory() as scratch:
        found = run(programs / "python", "-c", "import snapshot; print(bool(snapshot._extension.libc))", cwd=scratch)
        if found.strip() != str(has_extension):
            sys.exit(f"The extension should {'' if has_extension else 'not '}have been built from {requirements[0]}.")
        example = Path(scratch, "example.py")
        example.write_text("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)))
        listings = []
        for _ in ("cold", "warm"):
            run(programs / "python", "-W", "error", example, cwd=scratch)
            listings.append(run(programs / "snapshot", "ls", "cache", cwd=scratch).count(" complete "))
        if listings[0] != listings[1] or not listings[0]:
            sys.exit(f"The second run should have replayed what the first one stored, but there are {listings}.")
        run(programs / "snapshot", "verify", "cache", cwd=scratch)
        run(programs / "snapshot", "export", "cache", "out.parquet", cwd=scratch)
    print("ok:", run(programs / "python", "--version").strip(), *requirements, "without a compiler" * bool(env))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", nargs="+", default=[], metavar="PYTHON")
    pythons = parser.parse_args().all
    with tempfile.TemporaryDirectory() as scratch, environment(sys.executable) as programs:
        source = shutil.copytree(
            ROOT, Path(scratch, "source"), ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "*.so")
        )
        run(sys.executable, "-m", "build", "--outdir", scratch, source)
        (wheel,), (distribution,) = (Path(scratch).glob(pattern) for pattern in ("*.whl", "*.tar.gz"))
        check(programs, wheel, env=NO_COMPILER)  # It holds the extension already.
        for origin in (distribution, GIT_URL):
            check(programs, origin, "--no-cache-dir")
            check(programs, origin, "--no-cache-dir", env=NO_COMPILER, has_extension=False)
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    lowest = [requirement.replace(">=", "==") for requirement in declared]
    for python, pins in [*((python, []) for python in pythons), *((python, lowest) for python in pythons[:1])]:
        with environment(python) as programs:
            check(programs, GIT_URL, *pins)


if __name__ == "__main__":
    main()
