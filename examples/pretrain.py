"""Tokenizes two corpora, then splits, mixes and packs them. A new weight and a new length run no tokenizer.

The corpora are Python's reference topics and the source of its email package. It downloads distilgpt2's tokenizer.
"""

import email
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from transformers import AutoTokenizer

import snapshot

tokenizer, tokenized = AutoTokenizer.from_pretrained("distilbert/distilgpt2", model_max_length=10**9), []


def tokenize(document):
    name, text = document
    tokenized.append(name)
    for paragraph in text.split("\n\n"):
        yield {
            "document": name,
            "ids": np.array(tokenizer(paragraph)["input_ids"] + [tokenizer.eos_token_id], np.uint16),
        }


with tempfile.TemporaryDirectory() as root:
    sources = [(path.name, path.read_text("utf-8")) for path in sorted(Path(email.__file__).parent.glob("*.py"))]
    sides = {
        name: snapshot.SnapshotDataset(documents, root, name=name, preprocess=tokenize, ignore=["tokenized"]).split(
            {"train": 0.9, "val": 0.1}, by="document"
        )
        for name, documents in {"prose": sorted(topics.items()), "code": sources}.items()
    }
    for code, length in ((0.3, 512), (0.5, 1024)):
        tokenized.clear()
        mixed = snapshot.mix({name: side["train"] for name, side in sides.items()}, {"prose": 1 - code, "code": code})
        batch = next(mixed.pack(length).iterate(shuffle=True, batch_size=8, pad=0))
        print(f"{mixed}\nBatches of {batch['ids'].shape}; tokenized {len(tokenized)} documents.")
    if tokenized:
        sys.exit("The tokenizer ran again.")
