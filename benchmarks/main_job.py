"""From JSON Lines to tokens, beside `load_dataset(...).map(...)` of Hugging Face. Each run is a new process."""

import json
import os
import random
import shutil
import sysconfig
import time
from pathlib import Path

from benchmarks.measure import Peak, apart, table

MEGABYTES, FILES, WORKERS = 200, 10, 2


def _paragraphs():
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return [text for path in sources for text in path.read_text("utf-8").split("\n\n") if text.strip()]


def _append(path, size, seed):
    """Documents of four paragraphs of the standard library's source."""
    paragraphs, rng = _paragraphs(), random.Random(seed)
    with open(path, "a") as file:
        while size > 0:
            size -= file.write(json.dumps({"text": "\n\n".join(rng.choices(paragraphs, k=4))}) + "\n")


def _corpus(folder, megabytes):
    os.makedirs(folder)
    for number in range(FILES):
        _append(f"{folder}/{number}.jsonl", megabytes * 1e6 / FILES, number)
    return folder


def _tokenize():
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2", model_max_length=10**9)
    return lambda batch: {"input_ids": tokenizer(batch["text"])["input_ids"]}


def _ours(corpus, cache):
    import snapshot

    tokenize = _tokenize()
    started = time.perf_counter()
    source = snapshot.records(f"{corpus}/*.jsonl")
    tokens = snapshot.SnapshotDataset(source, cache, preprocess=tokenize, batch_as="columns", workers=WORKERS)
    found = len(tokens.materialize()), list(next(iter(tokens))["input_ids"])
    return time.perf_counter() - started, found


def _theirs(corpus, cache):
    import datasets

    datasets.disable_progress_bars()
    tokenize = _tokenize()
    started = time.perf_counter()
    rows = datasets.load_dataset("json", data_files=f"{corpus}/*.jsonl", cache_dir=cache)["train"]
    tokens = rows.map(tokenize, batched=True, num_proc=WORKERS, remove_columns="text")
    found = len(tokens), tokens[0]["input_ids"]
    return time.perf_counter() - started, found


def _driver_memory(corpus, cache):
    """With a quick function, since only the driver is measured."""
    import snapshot

    def count(batch):
        return {"words": [len(text.split()) for text in batch["text"]], "text": batch["text"]}

    peak, source = Peak(), snapshot.records(corpus)
    snapshot.SnapshotDataset(source, cache, preprocess=count, batch_as="columns", workers=WORKERS).materialize()
    return peak.megabytes


def run(scratch, options):
    corpus, rows = _corpus(f"{scratch}/corpus", MEGABYTES), []
    for stage in ("Cold", "Warm", "After appending 0.1% to one file"):
        if stage.startswith("After"):
            _append(f"{corpus}/3.jsonl", MEGABYTES * 1e6 / 1000, FILES)
        ours, found = apart(_ours, corpus, f"{scratch}/ours")
        theirs, expected = apart(_theirs, corpus, f"{scratch}/theirs")
        assert found == expected
        rows.append([stage, ours, theirs, f"{theirs / ours:.2f}x"])
    table(f"Tokenizing {MEGABYTES} MB of JSON Lines, seconds", ["snapshot", "Hugging Face", "Speed-up"], rows)
    shutil.rmtree(f"{scratch}/theirs")
    corpora = {MEGABYTES: corpus, 10 * MEGABYTES: _corpus(f"{scratch}/large", 10 * MEGABYTES)}
    rows = [[f"{size:,} MB", apart(_driver_memory, path, f"{scratch}/{size}")] for size, path in corpora.items()]
    table("The driver, on a corpus of", ["Peak MB"], rows)
