"""Each contender on the fastest path that we know for it. All deliver dicts of the same NumPy values.

`replay` yields single elements. `batches` yields shuffled batches of 256, with token runs padded.
"""

import io
import os
import pickle
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby, islice

import numpy as np
import zstandard
from xxhash import xxh3_64_intdigest

from benchmarks.workloads import PICTURES

BATCH = 256
CHUNK = 1024
IMAGE = (128, 128, 3)
CORES = len(os.sched_getaffinity(0))


class Contender:
    compresses = True
    gives_counts = False
    batches = None

    def __init__(self, workload, folder):
        self.workload, self.folder = workload, folder
        self.is_ragged = workload in ("tokens", "lists")

    def order(self, count):
        return np.array_split(np.random.default_rng(0).permutation(count), range(BATCH, count, BATCH))

    def collate(self, elements):
        batch = {key: [element[key] for element in elements] for key in elements[0]}
        if self.is_ragged:
            padded = np.zeros((len(elements), max(map(len, batch["x"]))), np.int32)
            for row, values in zip(padded, batch["x"]):
                row[: len(values)] = values
            batch["x"] = padded
        return {key: values if key == "text" else np.asarray(values) for key, values in batch.items()}

    def unbatch(self, columns):
        if self.workload == "rows":
            values = zip(*(columns[key] for key in ("id", "text", "label", "score")))
            return ({"id": a, "text": b, "label": c, "score": d} for a, b, c, d in values)
        return ({"id": a, "x": b} for a, b in zip(columns["id"], columns["x"]))

    def runs(self, values, offsets):
        values, offsets = values.tolist() if self.workload == "lists" else values, offsets.tolist()
        return [values[a:b] for a, b in zip(offsets, offsets[1:])]  # noqa: RUF007


class Snapshot(Contender):
    compression = "zstd"

    def dataset(self, elements=()):
        import snapshot

        options = {"fingerprint": "benchmark", "compression": self.compression, "progress": False}
        return snapshot.SnapshotDataset(lambda: elements, self.folder, **options)

    def write(self, elements):
        deque(self.dataset(elements), 0)

    def replay(self):
        return iter(self.dataset())

    def batches(self):
        return self.dataset().iterate(shuffle=True, batch_size=BATCH, pad=0)


class SnapshotRaw(Snapshot):
    compresses, compression = False, None


class Decompression(Snapshot):
    """Reading, checking and decompressing our shards on all cores, and nothing else. It gives counts of elements.

    For a replay each core uses one buffer again and again. A shuffle has to keep every block.
    """

    gives_counts = True

    def write(self, elements):
        super().write(elements)
        self.version = self.dataset()._provider.finished().version

    def expand(self, spans, keeps):
        stored, decompressor = np.empty(1 << 20, np.uint8), zstandard.ZstdDecompressor()
        memory, place = np.empty(sum(span.raw_size for span in spans) if keeps else 1 << 20, np.uint8), 0
        for shard, group in groupby(spans, lambda span: span.shard):
            with open(self.version.store.url(shard.path), "rb", buffering=0) as file:
                for span in group:
                    raw = memory[place : place + span.raw_size]
                    os.preadv(file.fileno(), [frame := stored[: span.size] if self.compresses else raw], span.offset)
                    assert xxh3_64_intdigest(frame) == span.checksum
                    if self.compresses:
                        assert decompressor.stream_reader(frame, span.size).readinto(raw) == span.raw_size
                    place += span.raw_size * keeps
        return sum(span.rows for span in spans)

    def replay(self, keeps=False):
        spans = list(self.version.manifest.spans)
        with ThreadPoolExecutor(CORES) as pool:
            return pool.map(self.expand, [spans[core::CORES] for core in range(CORES)], [keeps] * CORES)

    def batches(self):
        return self.replay(keeps=True)


class Reading(Decompression):
    compresses, compression = False, None


class PickleZstd(Contender):
    def write(self, elements):
        with open(f"{self.folder}/data", "wb") as file, zstandard.ZstdCompressor(3).stream_writer(file) as out:
            for element in elements:
                out.write(pickle.dumps(element, 5))

    def replay(self):
        with open(f"{self.folder}/data", "rb") as file:
            stream = io.BufferedReader(zstandard.ZstdDecompressor().stream_reader(file), 1 << 17)
            try:
                while True:
                    yield pickle.load(stream)
            except EOFError:
                return


class ArrowBased(Contender):
    """Goes around the library's own formatting: Arrow batches become NumPy views, which are read-only."""

    compresses = False

    def table(self, elements):
        import pyarrow as pa

        columns = {key: [element[key] for element in elements] for key in elements[0]}
        if self.is_ragged:
            columns["x"] = pa.array(columns["x"], pa.list_(pa.int32()))
        elif self.workload != "rows":
            columns["x"] = pa.FixedSizeListArray.from_arrays(np.stack(columns["x"]).ravel(), columns["x"][0].size)
        return pa.table(columns)

    def columns(self, table, padded):
        found = {}
        for key, column in zip(table.column_names, table.columns):
            if hasattr(column, "chunks"):
                column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
            if key != "x":
                values = column.to_numpy(zero_copy_only=False)
                found[key] = values if padded and key != "text" else values.tolist()
                continue
            values = column.flatten().to_numpy()
            if not self.is_ragged:
                found[key] = values.reshape(-1, *(IMAGE if self.workload in PICTURES else [384]))
            elif padded:
                lengths = np.diff(column.offsets.to_numpy())
                found[key] = np.zeros((len(lengths), lengths.max()), np.int32)
                found[key][np.arange(lengths.max()) < lengths[:, None]] = values
            else:
                found[key] = self.runs(values, column.offsets.to_numpy() - column.offsets[0].as_py())
        return found

    def replay(self):
        for table in self.tables():
            yield from self.unbatch(self.columns(table, padded=False))


class Objects(ArrowBased):
    """Making the elements from an Arrow table that is already in memory: no file, no checksum, nothing to open."""

    def write(self, elements):
        self.held = self.table(elements).to_batches(1000)

    def tables(self):
        return self.held


class HuggingFace(ArrowBased):
    def write(self, elements):
        import datasets

        datasets.disable_progress_bars()
        datasets.Dataset(self.table(elements), fingerprint="benchmark").save_to_disk(self.folder)

    def open(self):
        import datasets

        return datasets.load_from_disk(self.folder).with_format("arrow")

    def tables(self):
        return self.open().iter(1000)

    def batches(self):
        dataset = self.open()
        return (self.columns(dataset[indexes], padded=True) for indexes in self.order(len(dataset)))


class Lance(ArrowBased):
    def write(self, elements):
        import lance

        lance.write_dataset(self.table(elements), self.folder)

    def tables(self):
        import lance

        return lance.dataset(self.folder).to_batches(batch_size=128 if self.workload in PICTURES else 4096)

    def batches(self):
        import lance

        dataset = lance.dataset(self.folder)
        return (self.columns(dataset.take(indexes), padded=True) for indexes in self.order(dataset.count_rows()))


class LitData(Contender):
    compresses, compression = False, None

    def write(self, elements):
        from litdata.streaming import Cache

        cache = Cache(self.folder, chunk_bytes="64MB", compression=self.compression)
        for index, element in enumerate(elements):
            cache[index] = {**element, "x": np.array(element["x"], np.int32)} if self.workload == "lists" else element
        cache.done()
        cache.merge()

    def replay(self):
        import litdata

        elements = (element for element in litdata.StreamingDataset(self.folder))
        return ({"id": e["id"], "x": e["x"].tolist()} for e in elements) if self.workload == "lists" else elements

    def batches(self):
        import litdata

        elements = (element for element in litdata.StreamingDataset(self.folder, shuffle=True))
        while batch := list(islice(elements, BATCH)):
            yield self.collate(batch)


class LitDataZstd(LitData):
    compresses, compression = True, "zstd"


class Grain(Contender):
    """Pickled records in ArrayRecord, read through the batched call of Grain's source."""

    def write(self, elements):
        from array_record.python.array_record_module import ArrayRecordWriter

        writer = ArrayRecordWriter(f"{self.folder}/data", "group_size:1")
        for element in elements:
            writer.write(pickle.dumps(element, 5))
        writer.close()

    def source(self):
        import grain

        return grain.sources.ArrayRecordDataSource(f"{self.folder}/data")

    def replay(self):
        source = self.source()
        for start in range(0, len(source), CHUNK):
            yield from map(pickle.loads, source.__getitems__(range(start, min(start + CHUNK, len(source)))))

    def batches(self):
        source = self.source()
        return (self.collate(list(map(pickle.loads, source.__getitems__(i.tolist())))) for i in self.order(len(source)))


class TfData(Contender):
    """`save` and `load` use the snapshot op's files and reader, without hashing a graph that holds the data."""

    def write(self, elements):
        import tensorflow as tf

        columns = {key: [element[key] for element in elements] for key in elements[0]}
        columns = {
            key: values if key == "text" or (key == "x" and self.is_ragged) else np.array(values)
            for key, values in columns.items()
        }
        if self.is_ragged:
            columns["x"] = tf.RaggedTensor.from_row_lengths(
                np.concatenate(columns["x"], dtype=np.int32), list(map(len, columns["x"]))
            )
        tf.data.Dataset.from_tensor_slices(columns).map(lambda element: element).save(self.folder, "SNAPPY")

    def open(self):
        import tensorflow as tf

        return tf.data.Dataset.load(self.folder, compression="SNAPPY")

    def replay(self):
        dataset = self.open()
        for batch in (dataset.ragged_batch(CHUNK) if self.is_ragged else dataset.batch(CHUNK // 4)).prefetch(2):
            x = batch.pop("x", None)
            columns = {key: values.numpy().tolist() for key, values in batch.items()}
            if x is None:
                columns["text"] = list(map(bytes.decode, columns["text"]))
            else:
                columns["x"] = self.runs(x.values.numpy(), x.row_splits.numpy()) if self.is_ragged else x.numpy()
            yield from self.unbatch(columns)

    def batches(self):
        dataset = self.open().shuffle(1000 if self.workload in PICTURES else 10_000)
        for batch in (
            (dataset.padded_batch(BATCH) if self.is_ragged else dataset.batch(BATCH)).prefetch(2).as_numpy_iterator()
        ):
            yield {**batch, "text": list(map(bytes.decode, batch["text"]))} if "text" in batch else batch


OURS, RAW, PICKLE = "snapshot", "snapshot, uncompressed", "pickle + zstd"
AFTER_A_PAUSE = "snapshot, after a pause"  # The first pass of each of its turns.
LIMITS = DECOMPRESSION, READING, OBJECTS = "decompression alone", "reading alone, uncompressed", "objects alone"
CONTENDERS = {
    OURS: Snapshot,
    RAW: SnapshotRaw,
    DECOMPRESSION: Decompression,
    READING: Reading,
    OBJECTS: Objects,
    PICKLE: PickleZstd,
    "Hugging Face": HuggingFace,
    "Lance": Lance,
    "LitData": LitData,
    "LitData, zstd": LitDataZstd,
    "Grain": Grain,
    "tf.data": TfData,
}


def size_on_disk(folder):
    return sum(os.path.getsize(os.path.join(path, name)) for path, _, names in os.walk(folder) for name in names)
