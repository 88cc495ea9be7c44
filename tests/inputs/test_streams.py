"""What is used up by reading it cannot be checked, so a pass that reads it is never replayed."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from snapshot import SnapshotDataset, _extension
from snapshot.errors import SnapshotWarning
from tests.support import environment, read

PROGRAM = """
import fileinput, json, os, sys, snapshot
def source():
    yield {expression}.strip()
dataset = snapshot.SnapshotDataset(source, "cache", {options})
print(json.dumps([list(dataset), dataset.explain().reasons]))
"""
WAYS = ["open('/dev/stdin').read()", "open('/dev/fd/0').read()", "open(0).read()", "input()", "next(fileinput.input())"]
WAYS += ["os.fdopen(os.dup(0)).read()"]
WAYS += ["os.read(0, 9).decode()"] if _extension.libc else []


def piped(text, expression, options="", **how):
    Path("main.py").write_text(PROGRAM.format(expression=expression, options=options))
    command, given = [sys.executable, "main.py"], how or {"input": text}
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, check=True, **given)
    return *json.loads(done.stdout), done.stderr


@pytest.mark.parametrize("expression", WAYS)
def test_standard_input(expression):
    for text in "12":
        elements, reasons, said = piped(text, expression)
        assert (elements, reasons) == ([text], ["the pipeline reads standard input, which cannot be checked"])
        assert "This pass is not replayed" in said and "Save the data to a file" in said


def test_standard_input_that_is_a_file():
    for text in "12":
        Path(text).write_text(text)
        with open(text) as file:
            assert piped("", WAYS[0], stdin=file)[0] == [text]


def test_the_user_may_vouch_for_it():
    assert [piped(text, WAYS[0], "ignore=['/dev/stdin']") for text in "12"] == [(["1"], [], "")] * 2


@pytest.mark.parametrize("is_declared", [False, True])
def test_a_named_pipe(root, is_declared):
    os.mkfifo("pipe")
    options = {"inputs": ["pipe"], "fingerprint": "v1"} if is_declared else {}
    dataset = SnapshotDataset([0], root, preprocess=lambda _: read("pipe"), **options)
    for text in "12":
        writer = subprocess.Popen(["sh", "-c", f"printf {text} > pipe"])
        with pytest.warns(SnapshotWarning, match="reads pipe, a pipe or a device, which cannot be checked"):
            assert list(dataset) == [text]
        writer.wait()


def test_the_pipelines_own_pipe_and_the_null_device_are_no_streams(root):
    def source():
        reading, writing = os.pipe()
        threading.Thread(target=lambda: (os.write(writing, b"x"), os.close(writing))).start()
        with open(reading) as file:
            yield file.read() + read(os.devnull)

    dataset = SnapshotDataset(source, root)
    assert list(dataset) == ["x"] and dataset.complete
