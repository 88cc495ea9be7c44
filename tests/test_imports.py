"""What `import snapshot` loads: all that a replay needs, and nothing heavy beside it."""

import subprocess
import sys
from pathlib import Path

import pytest

from snapshot import SnapshotDataset
from tests.support import environment, run

HEAVY = {"pyarrow", "pandas", "fsspec", "torch", "tensorflow", "tqdm", "loky", "cloudpickle", "ml_dtypes"}


def test_a_replay_loads_nothing_more_of_ours_and_nothing_heavy(tmp_path):
    SnapshotDataset([{"a": 1, "b": "text"}], "cache").materialize()
    code = """
        import json, sys
        import snapshot
        before = set(sys.modules)
        elements = list(snapshot.SnapshotDataset([{"a": 1, "b": "text"}], "cache"))
        print(json.dumps([elements, list(sys.modules), list(sys.modules.keys() - before)]))
    """
    elements, loaded, later = run(tmp_path, code)
    assert elements == [{"a": 1, "b": "text"}]
    assert not HEAVY.intersection(loaded)
    assert "snapshot.inputs.recording.recorder" not in loaded
    assert not [name for name in later if name.startswith(("snapshot", "google"))]


@pytest.mark.parametrize("enabled", [False, True])
def test_the_garbage_collector_is_left_as_it_was(tmp_path, enabled):
    code = f"import gc; gc.{'enable' if enabled else 'disable'}(); import snapshot; print(int(gc.isenabled()))"
    assert run(tmp_path, code) == enabled


def test_the_commands_help_does_not_wait_for_numpy():
    command = [Path(sys.executable).with_name("snapshot"), "--help"]
    done = subprocess.run(command, env=environment(PYTHONPROFILEIMPORTTIME="1"), capture_output=True, text=True)
    assert "usage: snapshot" in done.stdout
    assert "snapshot.cli.main" in done.stderr
    assert "numpy" not in done.stderr
