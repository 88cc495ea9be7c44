"""The examples, and the code in the README and the docs, really run."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import snapshot
from tests.support import REPOSITORY, environment, run

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def blocks(page, language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL))


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_a_page_runs(tmp_path, page):
    shutil.copytree(REPOSITORY / "docs", tmp_path / "corpus")
    start = "import warnings, snapshot\nwarnings.simplefilter('error', snapshot.errors.SnapshotWarning)\n"
    (tmp_path / "page.py").write_text(start + blocks(page, "python"))
    run(tmp_path, "import runpy\nif __name__ == '__main__':\n    runpy.run_path('page.py')\n    print(0)")
    if commands := blocks(page, "shell"):
        env = environment(PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
        subprocess.run(["sh", "-e", "-c", commands], cwd=tmp_path, env=env, check=True)


@pytest.mark.parametrize(
    ("name", "proof"), [("demo", "computed nothing"), ("train", "bit-identical"), ("embed", "Second pass")]
)
def test_an_example_runs(name, proof):
    assert proof in subprocess.check_output([sys.executable, REPOSITORY / "examples" / f"{name}.py"], text=True)


def test_links_lead_somewhere_and_the_reference_is_whole():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
    reference = (REPOSITORY / "docs/api.md").read_text()
    assert [name for name in snapshot.__all__ + snapshot.errors.__all__ if name not in reference] == []
