"""Runs the code in a page of the manual."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support import REPOSITORY, environment, run

PAGES = [*sorted(REPOSITORY.glob("*.md")), *sorted((REPOSITORY / "docs").rglob("*.md"))]


def blocks(page, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL))


def run_page(folder, page, **env):
    shutil.copytree(REPOSITORY / "docs", folder / "corpus")
    start = "import warnings, snapshot\nwarnings.simplefilter('error', snapshot.errors.SnapshotWarning)\n"
    (folder / "page.py").write_text(start + blocks(page, "python"))
    script = "import runpy\nif __name__ == '__main__':\n    runpy.run_path('page.py')\n    print(0)"
    assert run(folder, script, HF_DATASETS_CACHE=str(folder / "tables"), **env) == 0
    if commands := blocks(page, "shell"):
        env = environment(PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
        subprocess.run(["sh", "-e", "-c", commands], cwd=folder, env=env, check=True)


def run_example(name):
    command = [sys.executable, REPOSITORY / "examples" / f"{name}.py"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "SnapshotWarning" not in done.stderr, done.stderr
    return done.stdout
