"""Functions as people write them for `map(batched=True)` give here what they give there."""

import json
from pathlib import Path
from pydoc_data.topics import topics

import datasets
import pytest
from transformers import AutoTokenizer

import snapshot


@pytest.fixture(scope="module")
def functions():
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2", add_prefix_space=True, pad_token="<|endoftext|>")

    def fewer_rows(examples):
        ids = [token for row in tokenizer(examples["text"], verbose=False)["input_ids"] for token in row]
        blocks = [ids[start : start + 256] for start in range(0, len(ids) - 255, 256)]
        return {"input_ids": blocks, "labels": blocks.copy()}

    def more_rows(examples):
        examples["topic"] = [topic.upper() for topic in examples["topic"]]
        options = {"truncation": "only_second", "max_length": 48, "stride": 8, "padding": "max_length"}
        windows = tokenizer(examples["topic"], examples["text"], return_overflowing_tokens=True, **options)
        origins = windows.pop("overflow_to_sample_mapping")
        windows["topic"] = [examples["topic"][origin] for origin in origins]
        windows["start"] = [windows.sequence_ids(row).index(1) for row in range(len(origins))]
        return windows

    def labels_by_word(examples):
        words = tokenizer([text.split() for text in examples["text"]], is_split_into_words=True)
        words["labels"] = [words.word_ids(row) for row in range(len(examples["text"]))]
        return words

    return {function.__name__: function for function in (fewer_rows, more_rows, labels_by_word)}


@pytest.mark.parametrize(("name", "workers"), [("fewer_rows", 0), ("more_rows", 1), ("labels_by_word", 0)])
def test_a_function_moves_over_unchanged(functions, name, workers):
    rows = [{"topic": topic, "text": text[:400]} for topic, text in topics.items()]
    Path("a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    options = {"preprocess": functions[name], "preprocess_batch": 16, "batch_as": "columns", "workers": workers}
    ours = snapshot.SnapshotDataset(snapshot.records("a.jsonl"), **options)
    found = list(ours)
    assert ours.complete
    raw = datasets.Dataset.from_list(rows)
    assert (
        found
        == list(ours)
        == list(raw.map(functions[name], batched=True, batch_size=16, remove_columns=raw.column_names))
    )
