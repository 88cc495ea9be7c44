"""A map-style dataset as the source: each index is an item."""

import json
from pathlib import Path

import datasets
import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, Dataset, Subset, TensorDataset

import snapshot
from snapshot import SnapshotDataset
from snapshot.errors import FingerprintError, SnapshotWarning
from tests.support import install, kill, result, run, start, wait_for, write


class Texts(Dataset):
    classes = ("short", "long")

    def __init__(self, samples, log, width=9):
        self.samples, self.log, self.width = samples, log, width
        self.targets = [label for _, label in samples]

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        if torch.is_tensor(index):
            index = index.tolist()
        path, label = self.samples[index]
        self.log.add(path)
        return Path(path).read_text()[: self.width], label


@pytest.fixture
def samples():
    write({f"{number}.txt": f"text {number}" for number in range(8)})
    return [(f"{number}.txt", 0) for number in range(6)]


WRAPPERS = {
    "itself": lambda data: data,
    "a subset": lambda data: Subset(data, list(range(len(data)))[::-1]),
    "a subset of a subset": lambda data: Subset(Subset(data, np.arange(len(data))), range(len(data))),
    "joined": lambda data: ConcatDataset([Subset(data, range(2)), Subset(data, range(2, len(data)))]),
    "joined with tensors": lambda data: ConcatDataset([data, TensorDataset(torch.arange(3))]),
}


@pytest.mark.parametrize(("wrapper", "workers"), [*((name, 0) for name in WRAPPERS), ("joined", 1)])
def test_a_file_a_label_or_a_row_costs_one_item(root, log, samples, wrapper, workers):
    def computed():
        source = WRAPPERS[wrapper](Texts(samples, log))
        expected = [source[index] for index in range(len(source))]
        log.take()
        assert list(SnapshotDataset(source, root, workers=workers)) == expected
        return log.take()

    assert (len(computed()), computed()) == (6, [])
    write({"3.txt": "mended"})
    assert computed() == ["3.txt"]
    samples[4] = "4.txt", 1
    assert computed() == ["4.txt"]
    samples.insert(3, ("7.txt", 1))
    assert computed() == ["7.txt"]


def test_getitem_as_the_preprocess_is_the_same(root, log, samples):
    for label, count in ((0, 6), (1, 1)):
        samples[2] = "2.txt", label
        assert list(SnapshotDataset(range(6), root, preprocess=Texts(samples, log).__getitem__))[2] == ("text 2", label)
        assert len(log.take()) == count


def test_a_reason_names_the_setting(root, log, samples):
    SnapshotDataset(ConcatDataset([Texts(samples, log)]), root).materialize()
    summary = SnapshotDataset(ConcatDataset([Texts(samples, log, width=2)]), root).explain().summary
    assert summary.startswith("self.datasets[0].width changed from 9 to 2")


def test_a_librarys_class_is_reused_by_item(tmp_path):
    library = """
        import os
        class Folder:
            def __init__(self, root, loader):
                self.classes, self.loader = sorted(os.listdir(root)), loader
                folders = [os.path.join(root, name) for name in self.classes]
                paths = [[os.path.join(folder, name) for name in sorted(os.listdir(folder))] for folder in folders]
                self.samples = self.imgs = [(path, label) for label, some in enumerate(paths) for path in some]
                self.targets = [label for _, label in self.samples]
            def __len__(self):
                return len(self.samples)
            def __getitem__(self, index):
                path, target = self.samples[index]
                return self.loader(path), target
    """
    code = """
        import json, sys
        sys.path.insert(0, "site")
        import folders, snapshot
        def load(path):
            print(path, file=open("calls.log", "a"))
            return open(path).read()
        open("calls.log", "w").close()
        data = snapshot.SnapshotDataset(folders.Folder("pets", load), "cache").materialize()
        print(json.dumps([len(open("calls.log").readlines()), data.classes, data[1]]))
    """
    install("folders", library)
    write({"pets/cat/a": "a", "pets/dog/b": "b", "pets/dog/c": "c"})
    assert run(tmp_path, code) == [3, ["cat", "dog"], ["b", 1]]
    write({"pets/cat/new": "new"})
    assert run(tmp_path, code) == [1, ["cat", "dog"], ["new", 0]]


def test_the_rows_of_a_hugging_face_dataset_are_items(root, log):
    class Upper:
        def __init__(self, texts):
            self.table = datasets.Dataset.from_dict({"text": texts})

        def __len__(self):
            return len(self.table)

        def __getitem__(self, index):
            log.add("")
            return self.table[index]["text"].upper()

    for texts, count in (("abc", 3), ("axbc", 1)):
        assert (list(SnapshotDataset(Upper(list(texts)), root)), len(log.take())) == (list(texts.upper()), count)


def test_a_killed_pass_goes_on(tmp_path):
    code = """
        import json, os, time, snapshot
        class Slow:
            rows = list(range(100, 112))
            def __len__(self):
                return len(self.rows)
            def __getitem__(self, index):
                print(self.rows[index], file=open("calls.log", "a"))
                time.sleep(600 if self.rows[index] > 110 and os.path.exists("stall") else 0.05)
                return self.rows[index]
        print(json.dumps(list(snapshot.SnapshotDataset(Slow(), "cache", ignore=["./stall"]))))
    """
    write({"stall": ""})
    process = start(tmp_path, code)
    wait_for(lambda: list(tmp_path.rglob("*.work")))
    kill(process)
    Path("calls.log").unlink()
    Path("stall").unlink()
    assert result(start(tmp_path, code)) == list(range(100, 112))
    assert "100" not in Path("calls.log").read_text()


def test_a_bad_item_is_skipped_and_named(root, log, samples):
    Path("2.txt").unlink()
    dataset = SnapshotDataset(Texts(samples, log), root, on_error="skip")
    with pytest.warns(SnapshotWarning, match="skipped"):
        assert len(dataset.materialize()) == 5
    assert [failure[:2] for failure in dataset.failures] == [(2, "2.txt")]
    assert dataset.classes == ("short", "long")
    with pytest.raises(AttributeError, match="leaves items out"):
        dataset.targets  # noqa: B018
    write({"2.txt": "back"})
    assert dataset.materialize().targets == [0] * 6 and len(log.take()) == 7


def test_attributes_come_from_the_source_and_not_through_a_view(root, log, samples):
    dataset = SnapshotDataset(Texts(samples, log), root)
    assert (dataset.classes, dataset.targets) == (("short", "long"), [0] * 6)
    others = dataset.select([1]), snapshot.concat([dataset]), SnapshotDataset(Texts(samples, log), root, preprocess=len)
    assert not any(hasattr(other, "targets") for other in others)
    assert not hasattr(dataset, "absent") and not hasattr(SnapshotDataset([1], root), "append")


def test_a_length_that_reads_files_is_watched(root, log, samples):
    class Files:
        def __len__(self):
            return len(list(Path().glob("*.txt")))

        def __getitem__(self, index):
            log.add(index)
            return Path(f"{index}.txt").read_text()

    assert len(list(SnapshotDataset(Files(), root))) == len(log.take()) == 8
    write({"8.txt": "one more"})
    assert (list(SnapshotDataset(Files(), root))[-1], log.take()) == ("one more", ["8"])


def test_a_table_that_is_loaded_on_first_use(root, log):
    class Lazy:
        rows = None

        def __len__(self):
            if self.rows is None:
                self.rows = json.loads(Path("rows.json").read_text())
            return len(self.rows)

        def __getitem__(self, index):
            return self.rows[index]

    for rows in ([1, 2, 3], [3, 1, 2], [3, 1, 2, 4]):
        write({"rows.json": json.dumps(rows)})
        assert list(SnapshotDataset(Lazy(), root)) == rows


@pytest.mark.parametrize("is_shared", [False, True])
def test_items_that_change_their_entries(root, log, is_shared):
    class Counting:
        def __init__(self, count):
            self.rows = [{"seen": 0}] * count if is_shared else [{"seen": 0, "id": n} for n in range(count)]

        def __len__(self):
            return len(self.rows)

        def __getitem__(self, index):
            log.add("")
            row = self.rows[index]
            row["seen"] += 1
            return row["seen"]

    for count in (3, 4):
        expected = list(range(1, count + 1)) if is_shared else [1] * count
        assert list(SnapshotDataset(Counting(count), root, trust="state")) == expected
    assert len(log.take()) == (7 if is_shared else 4)


def test_a_generator_of_its_own_draws_in_order(root):
    class Noisy:
        def __init__(self, rows):
            self.rows, self.generator = rows, np.random.default_rng(0)

        def __len__(self):
            return len(self.rows)

        def __getitem__(self, index):
            return self.rows[index] + self.generator.random()

    for rows in ([1, 2, 3], [0, 1, 2, 3]):
        plain = Noisy(rows)
        assert list(SnapshotDataset(Noisy(rows), root, trust="state")) == [plain[n] for n in range(len(rows))]
    with pytest.raises(FingerprintError, match="advances a random generator"):
        SnapshotDataset(Noisy([5, 6]), root, workers=1).materialize()


def test_under_fingerprint_the_data_still_counts(root, log, samples):
    for label, count in ((0, 6), (0, 0), (1, 6)):
        samples[2] = "2.txt", label
        assert list(SnapshotDataset(Texts(samples, log), root, fingerprint="v1"))[2] == ("text 2", label)
        assert len(log.take()) == count
