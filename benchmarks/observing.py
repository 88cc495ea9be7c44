"""What it costs to see which code runs, and to check the packages that ran."""

import io
import json
import re
import statistics
import sys
import tempfile
from collections import deque

import numpy as np

import snapshot
from benchmarks import workloads
from benchmarks.measure import apart, medians, seconds, table

WORDS = re.compile(r"\w+")
DOCUMENTS, PHOTOS, CALLS = 8_000, 300, 6_000
MODEL = "distilbert/distilgpt2"


def _number(word):
    return len(word) + ord(word[0])


def tokenize(line):
    return np.array([_number(word) for word in WORDS.findall(json.loads(line)["text"].lower())], np.int32)


def shrink(data):
    from PIL import Image

    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB").resize((64, 64)))


def tiny_calls(_):
    return sum(_number("a") for _ in range(1000))


def _lines():
    text = "".join(workloads.sources())
    return [json.dumps({"text": text[500 * n : 500 * n + 2000]}) for n in range(DOCUMENTS)]


def _jpegs():
    from PIL import Image
    from skimage import data

    photos, files = [data.astronaut(), data.coffee(), data.chelsea(), data.rocket()], []
    for photo in photos:
        Image.fromarray(photo).save(file := io.BytesIO(), "JPEG")
        files.append(file.getvalue())
    return [files[n % 4] + str(n).encode() for n in range(PHOTOS)]


def _first_pass(scratch, function, items, fingerprint):
    root = tempfile.mkdtemp(dir=scratch)
    dataset = snapshot.SnapshotDataset(items, root, preprocess=function, fingerprint=fingerprint)
    return seconds(lambda: deque(dataset, 0))


def _cost(scratch, function, items, pairs):
    """Under `fingerprint=` nothing is observed. Neighbouring passes are compared, since the machine's speed drifts."""
    times = [[_first_pass(scratch, function, items, fingerprint) for fingerprint in ("v1", None)] for _ in range(pairs)]
    low, middle, high = statistics.quantiles([observed / plain - 1 for plain, observed in times])
    return [f"{middle:+.1%}", f"{low:+.0%} to {high:+.0%}"]


def _added_to_a_call(scratch):
    """Of the loop that takes the elements, in nanoseconds."""

    def quickest(elements):
        return min(seconds(lambda: deque(map(tiny_calls, range(100)), 0)) for _ in elements)

    dataset = snapshot.SnapshotDataset(range(20), tempfile.mkdtemp(dir=scratch), preprocess=str)
    return (quickest(dataset) - quickest(range(20))) / 200_000 * 1e9  # A step of the generator is a call too.


def _check_of_packages(scratch):
    import transformers

    from snapshot.formats.inputs import PACKAGE
    from snapshot.inputs.checking import distributions

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModel.from_pretrained(MODEL)

    def embed(text):
        return model(**tokenizer(text, return_tensors="pt")).last_hidden_state.detach().numpy()

    dataset = snapshot.SnapshotDataset(["Some text."], f"{scratch}/packages", preprocess=embed).materialize()
    packages = dataset._indexed().version.manifest.inputs.of_kind(PACKAGE)
    return seconds(lambda: deque(map(distributions.check, packages), 0))


def first_passes(scratch, pairs):
    rows = [
        ["Text", *apart(_cost, scratch, tokenize, _lines(), pairs)],
        ["Images", *apart(_cost, scratch, shrink, _jpegs(), pairs)],
        ["Nothing but tiny calls", *apart(_cost, scratch, tiny_calls, range(CALLS), pairs)],
        ["A call in the training loop", f"{apart(_added_to_a_call, scratch):+.0f} ns", None],
    ]
    table("Observing a first pass on Python {}.{}".format(*sys.version_info), ["Median", "Middle half"], rows)


def run(scratch, options):
    first_passes(scratch, 8 * options.runs + 1)
    apart(_check_of_packages, scratch)
    warm = medians(options.runs, check=lambda: apart(_check_of_packages, scratch))["check"]
    table("A pipeline with a model of transformers", ["Milliseconds"], [["Checking its packages", warm * 1e3]])
