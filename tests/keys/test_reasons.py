"""What a recompute is said to be for."""

import argparse
import logging
import sqlite3
import time
from contextlib import closing

import numpy as np
import pytest

import snapshot
from snapshot.errors import FingerprintError, SnapshotWarning, UsageError
from tests.support import install, run


def made(root, args, **options):
    return snapshot.SnapshotDataset(range(4), root, preprocess=lambda n: (n * args.max_len, args.token[0]), **options)


def settings(**changed):
    return argparse.Namespace(**{"max_len": 8, "token": "hush-hush", "lr": 0.1} | changed)


def test_a_number_is_shown_and_a_string_is_not_stored(root):
    list(made(root, settings()))
    assert "args.max_len changed from 8 to 16" in str(made(root, settings(max_len=16)).explain())
    said = str(made(root, settings(token="hidden")).explain())
    assert "args.token changed" in said and "hidden" not in said
    assert not any(b"hush-hush" in path.read_bytes() for path in root.rglob("*") if path.is_file())


def test_it_says_where_a_config_escapes(root):
    def escaping(args):
        return snapshot.SnapshotDataset(range(4), root, preprocess=lambda n: len(vars(args)))

    list(escaping(settings()))
    said = str(escaping(settings(lr=0.2)).explain())
    assert "args.lr changed from 0.1 to 0.2" in said
    assert f"test_reasons.py:{escaping.__code__.co_firstlineno + 1}" in said


def test_the_end_of_a_pass_counts_the_items(root, caplog):
    list(snapshot.SnapshotDataset(range(200), root, preprocess=str))
    with caplog.at_level(logging.INFO, "snapshot"):
        list(snapshot.SnapshotDataset(range(203), root, preprocess=str))
    assert "reused 200 items, computed 3" in caplog.text


def test_an_ignore_that_matches_nothing_warns(root):
    with pytest.warns(SnapshotWarning, match="'args.rate' in ignore"):
        list(made(root, settings(), ignore=["args.rate"]))
    assert list(made(root, settings(), ignore=["args.token"]))


def test_a_value_that_is_new_each_time_is_named(root):
    def stamped(started):
        return list(snapshot.SnapshotDataset(range(4), root, preprocess=lambda n: n if started else 0))

    stamped(time.time()), stamped(time.time())
    with pytest.warns(SnapshotWarning, match="again and again.*started"):
        stamped(time.time())


def test_a_tokenizer_counts_by_its_settings(root):
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast

    backend = Tokenizer(models.WordLevel({"a": 0, "[P]": 1}, "[P]"))
    tok = PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="[P]")
    dataset = snapshot.SnapshotDataset(["a"], root, preprocess=lambda text: tok(text)["input_ids"]).materialize()
    tok.pad_token = tok.pad_token
    assert dataset.complete
    tok.padding_side = "left"
    assert dataset.explain().reasons[0].startswith("tok.padding_side changed")


def test_fingerprint_is_named_as_the_reason(root):
    list(made(root, settings()))
    assert made(root, settings(), fingerprint="v1").explain().reasons == ("fingerprint= is new",)


def test_an_attribute_that_is_new_in_each_process_is_named_at_the_second_miss(tmp_path):
    install(
        "clients", "import uuid\nclass Client:\n  def __init__(self): self.size, self.session = 2, uuid.uuid4().hex"
    )
    code = """
        import json, sys, warnings
        sys.path.insert(0, "site")
        import clients, snapshot
        client = clients.Client()
        if sys.argv[1:]:
            snapshot.fingerprint_as(clients.Client, lambda each: each.size)
        dataset = snapshot.SnapshotDataset([1], "cache", preprocess=lambda n: n * client.size)
        with warnings.catch_warnings(record=True) as said:
            print(json.dumps([dataset.complete, list(dataset), [str(each.message) for each in said]]))
    """
    assert [run(tmp_path, code) for _ in range(2)] == [[False, [2], []]] * 2
    (said,) = run(tmp_path, code)[2]
    assert "client.session" in said and said.index("fingerprint_as") < said.index("ignore=")
    assert [run(tmp_path, code, "described") for _ in range(2)] == [[False, [2], []], [True, [2], []]]


def test_fingerprint_as_stands_for_an_object_and_watches_its_file(root):
    class Database(sqlite3.Connection):
        pass

    def dataset():
        connection = sqlite3.connect("words.db", factory=Database)
        connection.execute("create table if not exists words as select 'a'")
        return snapshot.SnapshotDataset(
            [0], root, preprocess=lambda _: connection.execute("select * from words").fetchall()
        )

    with pytest.raises(FingerprintError, match=r"inside the pipeline.*fingerprint_as.*last resort.*ignore="):
        list(dataset())
    snapshot.fingerprint_as(Database, lambda _: "words.db")
    assert list(dataset()) == [[("a",)]] and dataset().complete
    with closing(sqlite3.connect("words.db")) as other, other:
        other.execute("update words set \"'a'\" = 'b'")
    assert not dataset().complete
    for cls, function in ((dict, len), (other, len), (Database, "text")):
        with pytest.raises(UsageError):
            snapshot.fingerprint_as(cls, function)


def test_a_transform_that_draws_without_a_seed_is_a_blind_spot(root, monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    import albumentations

    flip = albumentations.Compose([albumentations.HorizontalFlip(p=0.5)])
    with pytest.warns(SnapshotWarning, match=r'without a seed in variable `flip`.*trust=\["random"\]'):
        list(snapshot.SnapshotDataset(range(3), root, preprocess=lambda n: flip(image=np.eye(2, dtype="f4"))["image"]))
