"""Embeds real text with all-MiniLM-L6-v2, edits one file, and embeds only that file again.

Needs torch and transformers, and downloads the model.
"""

import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import torch
from transformers import AutoModel, AutoTokenizer

import snapshot

NAME = "sentence-transformers/all-MiniLM-L6-v2"
tokenizer, model = AutoTokenizer.from_pretrained(NAME), AutoModel.from_pretrained(NAME).eval()
embedded = []


@torch.no_grad()
def embed(paths):
    embedded.extend(path.name for path in paths)
    texts = [path.read_text("utf-8") for path in paths]
    tokens = tokenizer(texts, padding=True, truncation=True, max_length=128, return_tensors="pt")
    mask = tokens["attention_mask"][..., None]
    vectors = torch.nn.functional.normalize((model(**tokens).last_hidden_state * mask).sum(1) / mask.sum(1))
    return [{"name": path.name, "vector": vector.numpy()} for path, vector in zip(paths, vectors)]


with tempfile.TemporaryDirectory() as folder:
    files = [Path(folder, f"{topic}.txt") for topic in sorted(topics)[:32]]
    for path in files:
        path.write_text(topics[path.stem], "utf-8")
    dataset = snapshot.SnapshotDataset(
        files, f"{folder}/cache", preprocess=embed, preprocess_batch=8, ignore=["embedded"]
    )
    before = list(dataset)
    print(f"First pass: embedded {len(embedded)} files.")

    embedded.clear()
    files[5].write_text("A different text altogether.", "utf-8")
    print(dataset.explain())
    changed = [old["name"] for old, new in zip(before, dataset, strict=True) if (old["vector"] != new["vector"]).any()]
    print(f"Second pass: embedded {embedded}; the vectors that changed are those of {changed}.")
    if not embedded == changed == [files[5].name]:
        sys.exit("Other files were embedded too.")
