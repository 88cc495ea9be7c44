"""Writes the small files that the programs read. Each holds one number."""

import sqlite3
import wave
from contextlib import closing
from pathlib import Path

import numpy as np

from tests.support import install as install


def _place(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return str(path)


def text(path, content):
    Path(_place(path)).write_text(str(content))


def texts(pattern, count=4):
    for n in range(count):
        text(pattern.format(n), n)


def image(path, n):
    import cv2

    cv2.imwrite(_place(path), np.full((2, 2), n, np.uint8))


def images(*patterns):
    for pattern in patterns:
        for n in range(4):
            image(pattern.format(n), n)


def sound(path, n):
    with wave.open(_place(path), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(np.int16([n]).tobytes())


def hdf(path, n):
    import h5py

    with h5py.File(_place(path), "w") as file:
        file["n"] = n


def parquet(path, n):
    import pyarrow
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.table({"n": [n]}), _place(path))


def array(path, n):
    np.save(_place(path), np.full(3, n))


def database(path, n):
    with closing(sqlite3.connect(_place(path))) as connection:
        connection.executescript(f"drop table if exists t; create table t as select {n} as n")


def duck(path, n):
    import duckdb

    with duckdb.connect(_place(path)) as connection:
        connection.execute(f"create or replace table t as select {n} as n")


def lightning(path, n):
    import lmdb

    with lmdb.open(_place(path)) as store, store.begin(write=True) as transaction:
        transaction.put(b"n", str(n).encode())


def vocabulary(path, n):
    import tokenizers

    tokenizers.Tokenizer(tokenizers.models.WordLevel({"word": n, "?": 0}, "?")).save(_place(path))
