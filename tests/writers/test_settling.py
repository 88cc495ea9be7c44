"""State that `preprocess` carries. Items that leave it alone are reused, and every element is right."""

import tempfile
from collections import Counter
from contextlib import closing
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from snapshot import SnapshotDataset
from snapshot._process import learned
from snapshot.errors import SnapshotWarning, UsageError
from tests.support import Log, run


def memo(log):
    windows = {}

    def work(word):
        log.add(word)
        if 8 not in windows:
            windows[8] = np.hanning(8)
        return float(windows[8][3]) * len(word)

    return work


def labels(log):
    known = {}

    def work(word):
        log.add(word)
        return known.setdefault(word[0], len(known)), len(known)

    return work


def hidden_labels(log):
    """No probe sees this table change."""
    table = np.zeros(1000, int)

    def work(word):
        log.add(word)
        table[ord(word[0])] = table[ord(word[0])] or table.max() + 1
        return int(table[ord(word[0])]), int(table.max())

    return work


def the_last(log):
    last = ""

    def work(word):
        nonlocal last
        log.add(word)
        before, last = last, word[0]
        return before

    return work


def open_and_closed(log):
    """A later item undoes the change, in a table that is too large for a probe."""
    table = dict.fromkeys(range(300), False)

    def work(word):
        log.add(word)
        if word[0] in "()":
            table[7] = word[0] == "("
        return word, table[7]

    return work


def headings(log):
    heading = ""

    def work(word):
        nonlocal heading
        log.add(word)
        heading = word if word.isupper() else heading
        return word, heading

    return work


def computed(root, log, make, words, is_new_process=True, batch=None, **options):
    if is_new_process:
        learned.earlier_keys.clear()
    expected, work = list(map(make(log), words)), make(log)
    log.take()
    preprocess = (lambda some: [work(word) for word in some]) if batch else work
    dataset = SnapshotDataset(words, root, preprocess=preprocess, preprocess_batch=batch, **options)
    pending = dataset.pending()
    assert list(dataset) == expected
    return pending, log.take()


@pytest.mark.parametrize("workers", [0, 1])
def test_a_memo_costs_its_first_item(root, log, workers):
    words = ["a", "bb", "ccc", "dddd", "eeeee"]
    assert computed(root, log, memo, words, workers=workers) == (5, words)
    assert computed(root, log, memo, [*words, "f"], workers=workers) == (2, ["a", "f"])
    assert computed(root, log, memo, ["new", *words[1:]], workers=workers) == (1, ["new"])


def test_in_one_process_the_memo_is_filled_already(root, log):
    work = memo(log)
    for words, count in ((["a", "b", "c"], 3), (["a", "b", "c", "d"], 2), (["a", "b", "c", "d", "e"], 1)):
        SnapshotDataset(words, root, preprocess=work).materialize()
        assert len(log.take()) == count


def test_labels_as_they_come_run_only_their_first_items_again(root, log):
    words = ["a1", "a2", "a3", "b1", "a4", "b2", "b3"]
    computed(root, log, labels, words)
    assert computed(root, log, labels, [*words, "a5"]) == (3, ["a1", "b1", "a5"])
    assert computed(root, log, labels, ["a1", "a2", "c1", *words[2:]], trust="state")[1] == ["a1", "c1", *words[2:]]


@pytest.mark.parametrize("batch", [None, 2])
@pytest.mark.parametrize("make", [labels, hidden_labels, the_last])
@settings(max_examples=12)
@given(
    st.lists(st.lists(st.sampled_from(["a1", "a2", "a3", "a4", "b1", "b2", "c1"]), max_size=9), min_size=2, max_size=3)
)
def test_any_edit_gives_the_elements_of_an_uncached_run(make, batch, versions):
    with tempfile.TemporaryDirectory() as folder:
        for words in versions:
            computed(f"{folder}/cache", Log(f"{folder}/log"), make, words, batch=batch, trust="state")


def test_a_stored_result_behind_a_batch_that_changes_the_state_is_not_taken(root, log):
    def make(log):
        known = {"a": 0}
        return lambda word: (known.setdefault(word[0], len(known)), len(known))

    computed(root, log, make, ["a1", "a2", "a3"], batch=4)
    computed(root, log, make, ["a1", "b1", "a2", "a3"], batch=4)


@pytest.mark.parametrize(
    ("make", "before", "after"),
    [
        (the_last, "a1 a1 a1", "a1 a1 a2 a1 b1"),
        (labels, "a1 a2 a3", "a1 a2 a9 a3 c1"),
        (hidden_labels, "a1 a2 a3", "a1 a2 a9 a3 c1"),
        (headings, "a b", "c a B"),
    ],
)
def test_a_stored_result_within_a_batch_that_changes_the_state_keeps_its_place(root, log, make, before, after):
    computed(root, log, make, before.split(), batch=2, trust="state")
    computed(root, log, make, after.split(), batch=2, trust="state")


def test_a_first_change_in_a_batch_across_stored_results_raises_once(root, log):
    def make(log):
        marks = []
        return lambda word: (marks.extend(filter(str.isupper, word)), len(marks))

    computed(root, log, make, ["a", "b"], batch=2)
    with pytest.raises(UsageError, match=r"marks.*Run the program again"):
        computed(root, log, make, ["c", "a", "B"], batch=2)
    computed(root, log, make, ["c", "a", "B"], batch=2)


def test_state_that_keeps_changing_is_named(root):
    class Numbering:
        def __init__(self):
            self.prefix, self.counts = "n", Counter()

        def __call__(self, word):
            self.counts[word] += 1
            return f"{self.prefix}{self.counts[word]}"

    with pytest.warns(SnapshotWarning, match=r"keeps changing self.counts \(the preprocess\)"):
        assert list(SnapshotDataset(["a", "a", "b"], root, preprocess=Numbering())) == ["n1", "n2", "n1"]


@pytest.mark.parametrize("source", ["WORDS, preprocess=label", "lambda: map(label, WORDS)"])
def test_a_value_that_the_script_goes_on_to_read_is_named(tmp_path, source):
    code = f"""
        import json, warnings, snapshot
        WORDS, LABELS = ["cat", "cat", "cat", "cat"], {{}}
        LABELS.clear()
        def label(word):
            return LABELS.setdefault(word, len(LABELS))
        with warnings.catch_warnings(record=True) as said:
            list(snapshot.SnapshotDataset({source}, path="cache"))
        print(json.dumps([str(each.message) for each in said]))
    """
    assert run(tmp_path, code) == []
    (said,) = run(tmp_path, code + "    classes = len(LABELS)\n")
    assert "may be stale" in said and "changes global `LABELS` in main.py, which is read at main.py:10" in said


def test_a_change_that_is_undone_in_a_large_table_is_seen(root, log):
    for words in ("abcdefghi(j)klmnopqr", "abcdefghij)klmnopqr"):
        computed(root, log, open_and_closed, list(words))


@pytest.mark.parametrize("batch", [None, 2])
def test_stored_results_wait_for_the_state_that_a_worker_leaves(root, log, batch):
    for words in ("abcdef", "abXcdef"):
        work, expected = headings(log), list(map(headings(log), words))
        preprocess = partial(lambda work, some: list(map(work, some)), work) if batch else work
        assert (
            list(SnapshotDataset(list(words), root, preprocess=preprocess, preprocess_batch=batch, workers=1))
            == expected
        )


def tenfold(row):
    row["inner"]["x"] *= 10
    return row["inner"]["x"]


class Tenfold:
    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return tenfold(self.rows[index])


def rows_of(*numbers):
    return [{"inner": {"x": number}} for number in numbers]


def changing(root, rows, is_a_class):
    learned.earlier_keys.clear()
    return SnapshotDataset(Tenfold(rows), root) if is_a_class else SnapshotDataset(rows, root, preprocess=tenfold)


@pytest.mark.parametrize("is_a_class", [False, True])
class TestItemsThatChangeThemselves:
    def test_they_are_reused_without_a_warning(self, root, is_a_class):
        elements = list(changing(root, rows_of(1, 2), is_a_class))
        same, longer = changing(root, rows_of(1, 2), is_a_class), changing(root, rows_of(1, 3, 2), is_a_class)
        assert (elements, same.complete, longer.pending()) == ([10, 20], True, 1)

    @pytest.mark.filterwarnings("ignore:.*keeps changing")
    @pytest.mark.parametrize("repeat", [lambda row: row, dict], ids=["the row", "a shallow copy"])
    def test_oversampling_is_right(self, root, is_a_class, repeat):
        changing(root, rows_of(1, 2), is_a_class).materialize()
        for count in (1, 2):
            rows = rows_of(1, 2)
            assert (
                list(changing(root, rows + [repeat(rows[1])] * count, is_a_class)) == [10, 20, 200, 2000][: 2 + count]
            )

    def test_copies_in_place_of_repeats_are_noticed(self, root, is_a_class):
        with pytest.warns(SnapshotWarning, match="keeps changing"):
            assert list(changing(root, rows_of(1) * 2, is_a_class)) == [10, 100]
        assert list(changing(root, rows_of(1, 1), is_a_class)) == [10, 10]

    @pytest.mark.filterwarnings("ignore:.*keeps changing")
    def test_an_unfinished_pass_is_not_continued_wrongly(self, root, is_a_class):
        with closing(iter(changing(root, rows_of(1) * 3, is_a_class))) as elements:
            assert next(elements) == 10
        assert list(changing(root, rows_of(1) * 3, is_a_class)) == [10, 100, 1000]
