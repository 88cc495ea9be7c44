"""Reuse leaves replay as quick as a fresh snapshot, and a long history costs a build nothing."""

import random

import numpy as np
import pytest

import snapshot
from snapshot.cli.main import main
from snapshot.formats.manifest import Work
from snapshot.readers import catalog
from snapshot.writers.reuse.compaction import Compaction
from tests.support import Log, shards

LOG = Log("calls.log")
ITEMS = list(range(200))
SHUFFLED = random.Random(0).sample(ITEMS, len(ITEMS))


def tokens(seed):
    LOG.add(seed)
    return np.random.default_rng(seed).integers(0, 50_000, 2048, dtype=np.int32)


def made(items, root):
    return snapshot.SnapshotDataset(items, root, preprocess=tokens)


def replayed_bytes(dataset):
    return sum(span.size for span in catalog.locate(dataset.path, None, None).manifest.spans)


def assert_right(dataset, items):
    assert np.array_equal(list(dataset), [tokens(item) for item in items])
    LOG.take()


@pytest.mark.parametrize("finish", [list, snapshot.SnapshotDataset.materialize])
def test_another_order_is_rewritten_without_computing(root, finish):
    fresh = replayed_bytes(made(ITEMS, root).materialize())
    LOG.take()
    finish(dataset := made(SHUFFLED, root))
    assert LOG.take() == [] and replayed_bytes(dataset) < 1.5 * fresh
    assert_right(dataset, SHUFFLED)
    assert_right(snapshot.load(root), SHUFFLED)


def test_many_edits_then_gc_and_reuse_goes_on(root):
    items, rng = list(ITEMS), random.Random(1)
    fresh = replayed_bytes(made(items, root).materialize())
    for round in range(1, 13):
        LOG.take()
        for place in rng.sample(range(len(items)), 10):
            items[place] = 1000 * round + place
        dataset = made(list(items), root).materialize()
        assert len(LOG.take()) == 10 and replayed_bytes(dataset) < 1.5 * fresh
    main(["gc", str(root), "--keep-last", "1"])
    assert sum(path.stat().st_size for path in root.rglob("*") if path.is_file()) < 1.5 * fresh
    longer = made([*items, 99_999], root).materialize()
    assert LOG.take() == ["99999"]
    assert_right(longer, [*items, 99_999])


def test_appending_writes_only_the_new(root):
    made(ITEMS, root).materialize()
    before = sum(path.stat().st_size for path in shards(root))
    made([*ITEMS, 200, 201], root).materialize()
    assert sum(path.stat().st_size for path in shards(root)) < 1.05 * before


def test_materialize_mends_a_scattered_snapshot(root, monkeypatch):
    fresh = replayed_bytes(made(ITEMS, root).materialize())
    with monkeypatch.context() as patch:
        patch.setattr(Compaction, "rewrite", lambda *_: None)
        scattered = made(SHUFFLED, root).materialize()
    old_path = scattered.path
    assert replayed_bytes(scattered) > 10 * fresh
    LOG.take()
    assert replayed_bytes(scattered.materialize()) < 1.5 * fresh and LOG.take() == []
    assert_right(scattered, SHUFFLED)
    assert_right(snapshot.load(old_path), SHUFFLED)


def test_records_of_unrelated_collections_are_not_read(root, monkeypatch):
    for start in range(0, 120, 3):
        made([start, start + 1, start + 2], root).materialize()
    LOG.take()
    read, parse = [], Work.from_bytes
    monkeypatch.setattr(Work, "from_bytes", lambda where, data: read.append(where) or parse(where, data))
    dataset = made([500, 0, 1, 2, 501], root).materialize()
    assert LOG.take() == ["500", "501"] and len({path[-45:] for path in read}) <= 11
    assert_right(dataset, [500, 0, 1, 2, 501])
