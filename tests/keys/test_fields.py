"""Small programs that try to fool the analysis of fields. An edit that changes the output must change the key.

In `field_cases.txt` an edit is written «before¦after». Above a line of --- is the user's module `hm`.
"""

import importlib
import re
import sys
from pathlib import Path

import pytest

import snapshot

HEAD = """import functools, argparse, os, copy, contextlib, enum, abc, operator, collections, typing
from functools import partial, cached_property, wraps, lru_cache
from dataclasses import dataclass, field, replace, asdict
from argparse import Namespace as N
"""
TEXT = Path(__file__).with_name("field_cases.txt").read_text(encoding="utf-8")
CASES = dict(case.split("\n", 1) for case in TEXT.split("## ")[1:])
KEPT = ["n_plain", "n_noself", "n_unused"]


def key_and_output(name, side):
    helpers, _, main = re.sub("«(.*?)¦(.*?)»", lambda edit: edit[side], CASES[name]).rpartition("---\n")
    Path("hm.py").write_text(helpers)
    Path("prog.py").write_text(HEAD + main)
    importlib.invalidate_caches()
    try:
        program = importlib.import_module("prog")
        source = getattr(program, "src", [1, 2, 3])
        key = snapshot.SnapshotDataset(source, "cache", preprocess=program.f).fingerprint
        return key, repr([program.f(item) for item in source])
    finally:
        sys.modules.pop("hm", None)
        sys.modules.pop("prog", None)


@pytest.fixture(autouse=True)
def importable(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)


@pytest.mark.parametrize("name", [name for name in CASES if name not in KEPT])
def test_an_edit_that_matters_changes_the_key(name):
    (old_key, old_output), (new_key, new_output) = key_and_output(name, 1), key_and_output(name, 2)
    assert old_output != new_output and old_key != new_key


@pytest.mark.parametrize("name", KEPT)
def test_an_edit_that_does_not_keeps_it(name):
    assert key_and_output(name, 1) == key_and_output(name, 2)
