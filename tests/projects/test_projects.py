"""Pipelines on real libraries, wrapped as a new user would. Each runs in three new interpreters."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from snapshot import _extension
from tests.projects import fields, objects
from tests.support import environment

PROJECTS = fields.PROJECTS | objects.PROJECTS
HEAD = "import glob, io, json, os\nfrom pathlib import Path\nimport numpy as np\n"


def write(name, *parts):
    Path(name).write_text(HEAD + "\n".join(map(textwrap.dedent, parts)))


def outcome(**variables):
    command = [sys.executable, Path(__file__).with_name("runner.py")]
    done = subprocess.run(
        command, env=environment(NO_ALBUMENTATIONS_UPDATE="1", **variables), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    found = json.loads(Path("outcome.json").read_text())
    assert found["warnings"] == []
    return found


@pytest.mark.skipif(_extension.libc is None, reason="the extension is not built")
@pytest.mark.parametrize("name", PROJECTS)
def test_it_replays_and_an_edit_costs_only_its_items(name):
    project = PROJECTS[name]
    Path("data").mkdir()
    write("pipeline.py", project.pipeline)
    write("before.py", project.data, project.cold)
    cold = outcome()
    if isinstance(project.edit, str):
        write("after.py", project.data, project.edit)
    warm = outcome()
    assert (cold["computed"], warm["computed"]) == (4, 0), warm["why"]
    assert warm["elements"] == cold["elements"]
    if isinstance(project.edit, tuple):
        assert project.edit[0] in project.pipeline
        write("pipeline.py", project.pipeline.replace(*project.edit))
    edited = outcome(COMPARES="1")
    assert edited["elements"] == edited["uncached"], "stale"
    assert edited["computed"] == project.computes, edited["why"]
    assert (edited["elements"] == cold["elements"]) == (project.computes == 0), "the edit is not what it claims to be"
