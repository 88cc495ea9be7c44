"""Objects of real libraries: one key however they were made or used, and another when they differ."""

import hashlib
import json
import struct
import warnings
import zipfile

import datasets
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
import pydantic
import pytest
import regex
import scipy.sparse
import torch
import transformers
import xxhash
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.neighbors import KNeighborsClassifier

import snapshot
from snapshot import SnapshotDataset


def dataset_of(value):
    return snapshot.cached(lambda value: [1])(value)


def linear(n):
    torch.manual_seed(0)
    return torch.nn.Linear(1, n)


def hooked(n):
    (model := linear(1)).register_forward_hook(lambda *_: torch.tensor(n))
    return model


def exported(export, n):
    torch.manual_seed(n)
    with warnings.catch_warnings(action="ignore"):  # TorchScript is deprecated.
        export(torch.nn.Linear(1, 1)).save(f"{n}.pt")
        return torch.jit.load(f"{n}.pt")


def gpt2(n):
    torch.manual_seed(n)
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_embd=4, n_head=1, vocab_size=9)).eval()


def filtered(n):
    pyarrow.parquet.write_table(pa.table({"n": [1, 2]}), "n.parquet")
    return pyarrow.dataset.dataset("n.parquet").filter(pyarrow.dataset.field("n") == n)


CASES = {
    "vectorizer": (lambda n: HashingVectorizer(stop_words=["aa"] * n), lambda v: v.transform(["aa bb"])),
    "neighbours": (lambda n: KNeighborsClassifier(1).fit([[0], [n]], [0, 1]), lambda v: v.predict([[0]])),
    "sparse matrix": (lambda n: scipy.sparse.csr_matrix(np.eye(n)), lambda v: v.has_canonical_format),
    "vectorize": (lambda n: np.vectorize(lambda x: x + n, otypes=[int]), lambda v: v([1])),
    "frompyfunc": (lambda n: np.frompyfunc(lambda x: x + n, 1, 1), lambda v: v([1])),
    "regex": (lambda n: regex.compile(r"\p{L}" * n), lambda v: v.findall("a")),
    "struct": (lambda n: struct.Struct(f"{n}x"), lambda v: v.pack()),
    "hash": (lambda n: hashlib.sha256(bytes(n)), lambda v: v.copy()),
    "decoder": (lambda n: json.JSONDecoder(strict=n == 1), lambda v: v.decode('{"a": 1}')),
    "adapter": (lambda n: pydantic.TypeAdapter(list[int if n == 1 else float]), lambda v: v.validate_python([1])),
    "validate_call": (lambda n: pydantic.validate_call(lambda: n), lambda v: v()),
    "hook": (hooked, lambda v: v(torch.ones(1))),
    "weight norm": (lambda n: torch.nn.utils.parametrizations.weight_norm(linear(n)), lambda v: v(torch.ones(1))),
    "compiled": (lambda n: torch.compile(linear(n), backend="eager"), lambda v: v(torch.ones(1))),
    "scripted": (lambda n: exported(torch.jit.script, n), lambda v: v(torch.ones(1))),
    "language model": (gpt2, lambda v: v(torch.ones(1, 2, dtype=int), output_hidden_states=True)),
    "stream": (lambda n: datasets.Dataset.from_dict({"n": [n]}).to_iterable_dataset(), list),
    "filtered files": (filtered, lambda v: v.to_table()),
}


@pytest.mark.parametrize("case", CASES)
def test_the_key_follows_content_alone(case):
    make, use = CASES[case]
    value = make(1)
    key = dataset_of(value).fingerprint
    use(value)
    assert dataset_of(value).fingerprint == dataset_of(make(1)).fingerprint == key != dataset_of(make(2)).fingerprint


@pytest.mark.parametrize("kind", ["npz", "zip", "h5"])
def test_an_open_archive_counts_by_its_file(root, kind):
    def read(number):
        if kind == "h5":
            with h5py.File("a.h5", "w") as file:
                file["n"] = number
        else:
            np.savez("a.npz", n=number)
        with h5py.File("a.h5") if kind == "h5" else (np.load if kind == "npz" else zipfile.ZipFile)("a.npz") as file:
            dataset = SnapshotDataset(lambda: [file.read("n.npy")[-8] if kind == "zip" else int(file["n"][()])], root)
            return list(dataset), dataset.complete

    assert [read(1), read(2)] == [([1], True), ([2], True)]


def test_a_function_written_in_c_counts_by_its_package():
    assert "package xxhash" in dataset_of(xxhash.xxh64_hexdigest)._provider.recipe.compute().identity.parts


def test_the_default_dtype_of_torch_counts(root):
    dataset = SnapshotDataset(lambda: [torch.ones(1)], root).materialize()
    torch.set_default_dtype(torch.float64)
    try:
        assert [tensor.dtype for tensor in dataset] == [torch.float64]
    finally:
        torch.set_default_dtype(torch.float32)
