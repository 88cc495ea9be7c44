"""Installs the project into clean environments outside the checkout, and runs the README's example and the command.

By default it checks the wheel on this Python, and the source with no compiler. `--all PYTHON...` checks the git
URL on each of those, and on the first also the lowest declared version of every dependency.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).resolve().parent.parent


def run(*command, cwd=None):
    return subprocess.run(list(map(str, command)), cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def check(python, *requirements, has_extension=True):
    with tempfile.TemporaryDirectory() as scratch:
        programs, example = Path(scratch, "env", "bin"), Path(scratch, "example.py")
        run(python, "-m", "venv", programs.parent)
        run(programs / "python", "-m", "pip", "install", "--quiet", *requirements)
        found = run(programs / "python", "-c", "import snapshot; print(bool(snapshot._extension.libc))", cwd=scratch)
        if found.strip() != str(has_extension):
            sys.exit(f"The extension should {'' if has_extension else 'not '}have been built.")
        example.write_text("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)))
        shutil.copytree(ROOT / "docs", Path(scratch, "corpus"))
        for _ in ("cold", "warm"):
            run(programs / "python", "-W", "error", example, cwd=scratch)
        listing = run(programs / "snapshot", "ls", "cache", cwd=scratch)
        if listing.count(" complete ") != 2:
            sys.exit(f"The second run should have replayed both datasets:\n{listing}")
        run(programs / "snapshot", "verify", "cache", cwd=scratch)
        run(programs / "snapshot", "export", "cache", "out.parquet", "--name", "examples", cwd=scratch)
        print("ok:", run(programs / "python", "--version").strip(), *map(str, requirements))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", nargs="+", default=[], metavar="PYTHON")
    pythons = parser.parse_args().all
    with tempfile.TemporaryDirectory() as scratch:
        source = shutil.copytree(
            ROOT, Path(scratch, "source"), ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "*.so")
        )
        run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", scratch, source)
        (wheel,) = Path(scratch).glob("*.whl")
        check(sys.executable, wheel)
        shutil.rmtree(source / "build")
        with mock.patch.dict(os.environ, CC="no-such-compiler"):
            check(sys.executable, source, has_extension=False)
        for python in pythons:
            check(python, f"git+{ROOT.as_uri()}")
        for python in pythons[:1]:
            declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
            check(python, f"git+{ROOT.as_uri()}", *(requirement.replace(">=", "==") for requirement in declared))


if __name__ == "__main__":
    main()
