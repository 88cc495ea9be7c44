"""Fine-tunes distilgpt2 from one JSONL file, appends 100 lines, and tokenizes only those.

Needs transformers and accelerate, and downloads the model.
"""

import json
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

import snapshot
from snapshot.integrations.torch import collate_packs

tokenizer, tokenized = AutoTokenizer.from_pretrained("distilbert/distilgpt2"), []


def tokenize(record):
    tokenized.append(record)
    ids = tokenizer(record["text"])["input_ids"] + [tokenizer.eos_token_id]
    return {"input_ids": ids, "labels": ids}


def append(path, texts):
    with open(path, "a", encoding="utf-8") as file:
        file.writelines(json.dumps({"text": text}) + "\n" for text in texts)


def train(packs, folder):
    settings = TrainingArguments(folder, max_steps=2, per_device_train_batch_size=2, save_strategy="no", report_to=[])
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    return Trainer(model, settings, collate_packs, packs.materialize()).train().training_loss


with tempfile.TemporaryDirectory() as folder:
    paragraphs = list(dict.fromkeys(part[:600] for text in topics.values() for part in text.split("\n\n")))
    append(path := Path(folder, "train.jsonl"), paragraphs[:1000])
    texts = snapshot.SnapshotDataset(
        snapshot.records(path), f"{folder}/cache", preprocess=tokenize, ignore=["tokenized"]
    )
    loss = train(texts.pack(64), folder)
    print(f"Tokenized {len(tokenized)} lines; loss {loss:.2f}.")

    tokenized.clear()
    append(path, paragraphs[1000:1100])
    loss = train(texts.pack(64), folder)
    print(f"After appending: tokenized {len(tokenized)} lines; loss {loss:.2f}.")
    if len(tokenized) != 100:
        sys.exit("Other lines were tokenized too.")
