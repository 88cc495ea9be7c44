"""Kinds of element, from real data that needs no download."""

import re
import sysconfig
from collections import Counter
from itertools import cycle, islice
from pathlib import Path

import numpy as np

COUNTS = {"rows": 400_000, "tokens": 80_000, "images": 2_500, "vectors": 60_000, "lists": 40_000, "tinted": 2_500}
PICTURES = ("images", "tinted")
WORD = re.compile(r"\w+|[^\w\s]")


def sources():
    root = Path(sysconfig.get_path("stdlib"))
    for path in sorted(root.rglob("*.py")):
        if "site-packages" not in path.parts:
            yield path.read_text("utf-8", "replace")


def rows(count):
    lines = ((n, line) for text in sources() for n, line in enumerate(text.splitlines()) if line.strip())
    chosen = enumerate(islice(cycle(lines), count))
    return [{"id": i, "text": line, "label": n % 10, "score": len(line) / 80} for i, (n, line) in chosen]


def tokens(count):
    """Words and signs of source text, numbered by frequency and cut into runs of 16 to 512."""
    words = [word for text in sources() for word in WORD.findall(text)]
    numbers = {word: min(n, 50_256) for n, (word, _) in enumerate(Counter(words).most_common())}
    ends = np.random.default_rng(0).integers(16, 513, count).cumsum()
    stream = np.resize(np.array([numbers[word] for word in words], np.int32), ends[-1])
    return [{"id": i, "x": run.copy()} for i, run in enumerate(np.split(stream, ends[:-1]))]


def lists(count):
    return [{"id": element["id"], "x": element["x"].tolist()} for element in tokens(count)]


def images(count):
    from skimage import data

    photos, rng, elements = (
        [data.astronaut(), data.coffee(), data.chelsea(), data.rocket()],
        np.random.default_rng(0),
        [],
    )
    for i in range(count):
        photo = photos[i % 4]
        top, left = (rng.integers(size - 128) for size in photo.shape[:2])
        elements.append({"id": i, "x": photo[top : top + 128, left : left + 128].copy()})
    return elements


def tinted(count):
    """The same crops, each shifted in value. Plain ones overlap, and so repeat bytes as separate photographs do not."""
    rng = np.random.default_rng(0)
    return [{**element, "x": element["x"] + np.uint8(rng.integers(256))} for element in images(count)]


def vectors(count):
    matrix = np.random.default_rng(0).standard_normal((count, 384), np.float32)
    return [{"id": i, "x": row / np.linalg.norm(row)} for i, row in enumerate(matrix)]


MAKERS = {make.__name__: make for make in (rows, tokens, images, vectors, lists, tinted)}
