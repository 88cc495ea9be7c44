"""What a recompute is said to be for."""

import argparse
import logging
import time

import pytest

import snapshot
from snapshot.errors import SnapshotWarning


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
