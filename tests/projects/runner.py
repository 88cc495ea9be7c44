"""Runs a project's `pipeline.py` as its script would, and prints what happened.

`before.py` runs first if it is there, and `after.py` last. With `COMPARES` set, the pipeline also runs with no cache.
"""

import json
import logging
import os
import runpy
import sys
import time
import warnings
from pathlib import Path

import snapshot
from snapshot.formats.values.encoder import encode


def run_once(name):
    if os.path.exists(name):
        runpy.run_path(name)
        os.remove(name)
        time.sleep(0.03)  # Until then, times prove nothing and content is compared.


def load():
    sys.modules.pop("pipeline", None)
    import pipeline

    return pipeline.source, getattr(pipeline, "preprocess", None), getattr(pipeline, "options", {})


def uncached():
    source, preprocess, _ = load()
    items = [source[index] for index in range(len(source))]
    return list(map(preprocess, items)) if preprocess else items


sys.path.insert(0, os.getcwd())
run_once("before.py")
lines, handler = [], logging.Handler()
handler.emit = lambda record: lines.append(record.getMessage())
logging.getLogger("snapshot").addHandler(handler)
logging.getLogger("snapshot").setLevel(logging.INFO)
source, preprocess, options = load()
with warnings.catch_warnings(record=True, action="always") as said:
    elements = list(snapshot.SnapshotDataset(source, "cache", preprocess=preprocess, **options))
outcome = {
    "computed": int(lines[-1].rpartition(" ")[2]) if lines else 0,
    "why": lines[:1],
    "warnings": [str(each.message) for each in said if each.category is snapshot.errors.SnapshotWarning],
    "elements": encode(elements).hex(),
    "uncached": encode(uncached()).hex() if os.environ.get("COMPARES") else None,
}
run_once("after.py")
Path("outcome.json").write_text(json.dumps(outcome))
