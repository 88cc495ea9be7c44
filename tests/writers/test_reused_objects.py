"""Sources and transforms that fill one object, or one file, again and again."""

import io
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from torch.utils.data import DataLoader

from snapshot import SnapshotDataset
from snapshot.errors import UsageError
from snapshot.integrations.torch import SnapshotLoader

COUNT = 40
WAYS = {
    "workers": {"workers": 2},
    "threads": {"workers": ThreadPoolExecutor(2)},
    "concurrency": {"concurrency": 4},
    "batches": {"preprocess_batch": 8},
    "columns": {"preprocess_batch": 8, "batch_as": "columns"},
    "uncached batches": {"preprocess_batch": 8, "mode": "passthrough"},
    "uncached concurrency": {"concurrency": 4, "mode": "passthrough"},
}


class Row:
    def __init__(self, text=None):
        self.text = text


def refilled(texts):
    ring = [Row(), Row(), Row()]
    for number, text in enumerate(texts):
        ring[number % 3].text = text
        yield {"row": ring[number % 3]}


def cleared(texts):
    for _, element in ElementTree.iterparse(io.StringIO(f"<all>{''.join(f'<a>{t}</a>' for t in texts)}</all>")):
        if element.tag == "a":
            yield {"row": element}
            element.clear()


def in_the_way(options, work):
    """A `preprocess` that does `work` on each item."""
    if "batch_as" in options:
        return lambda batch: {"text": [work({"row": row})["text"] for row in batch["row"]]}
    return (lambda items: [work(item) for item in items]) if "preprocess_batch" in options else work


def text_of(item):
    return {"text": item["row"].text}


@pytest.mark.parametrize("source", [refilled, cleared])
@pytest.mark.parametrize("way", WAYS)
def test_a_source_may_change_what_it_has_given(root, source, way):
    texts, options = list(map(str, range(COUNT))), WAYS[way]
    dataset = SnapshotDataset(lambda: source(texts), root, preprocess=in_the_way(options, text_of), **options)
    assert [element["text"] for element in dataset] == texts


@pytest.mark.parametrize("source", [refilled, cleared])
def test_looking_ahead_for_a_stored_group_spoils_no_item(root, source):
    texts = list(map(str, range(2000)))
    dataset = SnapshotDataset(lambda: source(texts), root, preprocess=text_of).materialize()
    texts[1500:1510:3] = ["edited"] * 4
    assert [element["text"] for element in dataset] == texts


KINDS = [Row("a"), Row("b")]


@pytest.mark.parametrize("way", ["threads", "concurrency", "batches"])
def test_an_object_that_preprocess_knows_stays_itself(root, way):
    preprocess = in_the_way(WAYS[way], lambda item: KINDS.index(item[1]))
    dataset = SnapshotDataset(lambda: ((i, KINDS[i % 2]) for i in range(6)), root, preprocess=preprocess, **WAYS[way])
    assert list(dataset) == [0, 1] * 3


def overwritten():
    for number in range(COUNT):
        Path("download").write_text(f"{number:03}")
        yield "download"


def removed():
    for number in range(COUNT):
        Path(f"download{number}").write_text(f"{number:03}")
        yield f"download{number}"
        os.remove(f"download{number}")


def number_in(path):
    return int(Path(path).read_text())


@pytest.mark.parametrize("source", [overwritten, removed])
@pytest.mark.parametrize("way", ["workers", "concurrency", "batches"])
def test_a_source_may_overwrite_or_remove_its_file(root, tmp_path, monkeypatch, source, way):
    monkeypatch.chdir(tmp_path)
    dataset = SnapshotDataset(source, root, preprocess=in_the_way(WAYS[way], number_in), **WAYS[way])
    assert list(dataset) == list(range(COUNT))


def test_a_file_that_is_overwritten_only_later_is_refused(root, tmp_path, monkeypatch):
    def source():
        for number in range(COUNT):
            Path(f"download{number % 10}").write_text(f"{number:03}")
            yield f"download{number % 10}"

    monkeypatch.chdir(tmp_path)
    preprocess = in_the_way(WAYS["batches"], number_in)
    with pytest.raises(UsageError, match=r"overwritten .*download0.*a file of its own"):
        SnapshotDataset(source, root, preprocess=preprocess, preprocess_batch=32).materialize()


BATCHINGS = {
    "transform": lambda ds, fill: next(ds.iterate(batch_size=4, transform=fill)),
    "collate": lambda ds, fill: next(ds.iterate(batch_size=4, transform=fill, collate=list)),
    "with_transform": lambda ds, fill: next(ds.with_transform(fill).iterate(batch_size=4)),
    "slice": lambda ds, fill: ds.with_transform(fill)[:4],
    "DataLoader": lambda ds, fill: next(iter(DataLoader(ds.with_transform(fill), 4))),
    "SnapshotLoader": lambda ds, fill: next(iter(SnapshotLoader(ds, batch_size=4, transform=fill))),
}


@pytest.mark.parametrize("batching", BATCHINGS)
def test_a_transform_may_reuse_its_buffer(root, batching):
    buffer = np.zeros(1)

    def fill(element, rng=None):
        buffer[0] = element
        return buffer

    batch = BATCHINGS[batching](SnapshotDataset([1, 2, 3, 4], root).materialize(), fill)
    assert [float(row[0]) for row in batch] == [1, 2, 3, 4]
