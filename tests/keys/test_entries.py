"""What an edit of a map-style dataset's table costs. Whatever its `__getitem__` does, the elements are right."""

import copy
import sys
import tempfile
import textwrap
import types
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from snapshot import SnapshotDataset
from snapshot._process import learned
from tests.support import STRESS, Log

CLASS = """
import numpy as np
import pandas as pd

ROWS = []

def helper(holder, place):
    return holder.rows[place]

def upper(row):
    return row["text"].upper()

class Inner:
    def __init__(self, rows):
        self.rows = rows
    def __len__(self):
        return len(self.rows)
    def __getitem__(self, index):
        return self.rows[index]["text"]

class Base:
    def __getitem__(self, index):
        return self.rows[index]["label"]

class Data(Base):
    def __init__(self, rows, log):
        ROWS[:] = self.rows = rows
        self.log, self.column, self.none = log, "text", None
        self.texts, self.labels = [row["text"] for row in rows], np.array([row["label"] for row in rows])
        self.frame, self.columns = pd.DataFrame(rows), {"texts": self.texts, "labels": self.labels}
        self.inner, self.order = Inner(rows), list(range(len(rows)))[::-1]
        self.names = {number: f"class {number}" for number in range(100)}
    def __len__(self):
        return len(self.texts)
    def plot(self):
        return self.rows
    def row(self, place):
        return self.rows[place]
    @property
    def table(self):
        return self.rows
    def __getitem__(self, i):
        self.log.add("item")
%s
"""
# Each reads only the entries at its index.
OWN = {
    "a list": "return self.rows[i]",
    "two lists": "return self.texts[i], self.labels[i]",
    "unpacked": "text, label = self.rows[i].values()\nreturn text, label",
    "iloc": "row = self.frame.iloc[i]\nreturn row['text'], row.label",
    "iloc of a cell": "return self.frame.iloc[i, 0], self.frame.iat[i, 1]",
    "loc": "return self.frame.loc[i, 'text'], self.frame.at[i, 'label']",
    "loc by a setting": "return self.frame.loc[i, self.column], self.frame['label'][i]",
    "loc of several": "return self.frame.loc[i, ['text', 'label']].tolist()",
    "a row as a dict": "return self.frame.iloc[i].to_dict()",
    "a row as an array": "row = self.frame.iloc[i]\nreturn row[['label']].to_numpy(dtype=np.float32), row.text",
    "columns": "return self.frame.text.iloc[i], self.frame['label'].values[i]",
    "a method": "return self.row(place=i)",
    "a property": "return self.table[i]",
    "a function": "return helper(self, i)",
    "a row to a function": "return upper(self.frame.iloc[i]), self.labels[i]",
    "an inner dataset": "return self.inner[i], self.labels[i]",
    "super": "return super().__getitem__(i), self.texts[i]",
    "a global": "return ROWS[i]",
    "a dict of columns": "return {name: column[i] for name, column in self.columns.items()}",
    "a generator of columns": "return tuple(column[i] for column in self.columns.values())",
    "a list's order": "return self.rows[self.order[i]]",
    "a lookup by the entry": "return self.names[self.rows[i]['label']], self.texts[i]",
    "a test of the type": (
        "if isinstance(i, slice):\n    return [self[j] for j in range(len(self))[i]]\nreturn self.rows[i]"
    ),
    "a test of bounds": "if not 0 <= i < len(self):\n    raise IndexError(i)\nreturn self.rows[i]",
    "a negative index": "if i < 0:\n    i += len(self)\nreturn self.rows[int(i)]",
    "optional labels": "return self.rows[i], self.none[i] if self.none is not None else -1",
    "a handler": (
        "try:\n    return 6 // self.rows[i]['label'], self.texts[i]\nexcept ZeroDivisionError:\n    return self.rows[i]"
    ),
}
OTHER = {
    "the index": "return self.rows[i], i",
    "a seed": "return self.rows[i], int(np.random.default_rng(i).integers(100))",
    "a neighbour": "return self.texts[i - 1], self.texts[(i + 1) % len(self)]",
    "a window": "return self.texts[i : i + 2], self.labels[:i].sum()",
    "the length": "return self.rows[i], len(self)",
    "the shape": "return self.frame.shape[0], self.labels[i]",
    "the first": "return self.texts[0], self.rows[-1], self.texts[i]",
    "a mean": "return self.labels[i] - self.labels.mean(), self.frame.label.max()",
    "a row's name": "return self.frame.iloc[i].name",
    "a whole row": "return repr(self.frame.iloc[i])",
    "a query": "return self.frame.query('index == @i').text.tolist()",
    "a position": "return self.texts.index(self.texts[i])",
    "parity": "return self.texts[i] if i % 2 else int(self.labels[i])",
    "an early index": "return self.texts[i] if i < 2 else None",
    "a retry": "return self.texts[i] if self.labels[i] or not i else self.inner[i - 1]",
    "a closure": "get = lambda: self.texts[i]\ni = len(self) - 1 - i\nreturn get()",
    "a loop": "total = 0\nwhile i:\n    i -= 1\n    total += int(self.labels[i])\nreturn total",
    "a name": "return getattr(self, 'te' + 'xts'[:3])[i], eval('i')",
    "an attribute in between": "self.place = i\nreturn self.texts[self.place]",
    "a table in between": "self.none = self.texts if self.labels[i] else self.rows\nreturn self.none[i]",
    "a changed copy": "row = self.frame.iloc[i].to_dict()\nrow['label'] = 0\nreturn self.texts[row['label']]",
    "an error's text": "try:\n    return self.columns[self.texts[i]]\nexcept KeyError as error:\n    return str(error)",
    "a lookup that may fail": "try:\n    self.texts[i + 1]\nexcept IndexError:\n    return 'last'\nreturn 'not last'",
    "a list of indexes": "places = [i]\nplaces.append(0)\nreturn self.labels[places].tolist()",
    "a caught variable": "with np.errstate():\n    return [self.texts[j] for j in (i, 0)]",
}
pytestmark = pytest.mark.filterwarnings("ignore:.*(keeps changing|which is read at)")


@dataclass
class Pipeline:
    body: str
    root: str
    log: Log

    def computed(self, rows):
        """As in a new process. The elements are compared with those of the class itself."""
        learned.earlier_keys.clear()
        module = sys.modules["generated"] = types.ModuleType("generated")
        exec(compile(CLASS % textwrap.indent(self.body, " " * 8), "generated.py", "exec"), vars(module))
        plain = module.Data(copy.deepcopy(rows), self.log)
        expected = repr([plain[index] for index in range(len(rows))])
        self.log.take()
        dataset = SnapshotDataset(module.Data(copy.deepcopy(rows), self.log), self.root)
        assert repr(list(dataset)) == expected
        return len(self.log.take())


def some_rows():
    return [{"text": f"text {number}", "label": number} for number in range(6)]


@pytest.mark.parametrize("name", OWN)
def test_one_entry_costs_one_item(root, log, name):
    pipeline, rows = Pipeline(OWN[name], root, log), some_rows()
    assert [pipeline.computed(rows), pipeline.computed(rows)] == [6, 0]
    rows[3]["label"] = 30
    assert pipeline.computed(rows) == 1
    rows.insert(1, {"text": "new", "label": 9})
    assert pipeline.computed(rows) == 1
    assert pipeline.computed(rows[::-1]) == 0


@pytest.mark.parametrize("name", OTHER)
def test_any_other_use_stays_right(root, log, name):
    pipeline, rows = Pipeline(OTHER[name], root, log), some_rows()
    assert [pipeline.computed(rows), pipeline.computed(rows)] == [6, 0]
    rows[0] = {"text": "first", "label": 7}
    pipeline.computed(rows)
    rows.insert(1, {"text": "text 5", "label": 0})
    pipeline.computed(rows)
    pipeline.computed(rows[::-1])
    pipeline.computed(rows[:-2])


def test_methods_that_no_item_reaches_do_not_count(root, log, monkeypatch):
    pipeline = Pipeline(OWN["super"], root, log)
    assert pipeline.computed(some_rows()) == 6
    edited = CLASS.replace("def plot(self):", "def plot(self, colour=1):").replace("len(self.texts)", "len(self.order)")
    monkeypatch.setitem(globals(), "CLASS", edited)
    assert pipeline.computed(some_rows()) == 0
    monkeypatch.setitem(globals(), "CLASS", edited.replace('[index]["label"]', '[index]["label"] + 1'))
    assert pipeline.computed(some_rows()) == 6


INDEXES = ("i", "i", "i", "int(i)", "i - 1", "(i + 1) % len(self)", "0", "i // 2", "self.order[i]", "len(self) - 1 - i")
READS = (
    *(
        "self.texts[{}]",
        "self.labels[{}]",
        "self.rows[{}]['label']",
        "self.row({})",
        "helper(self, {})",
        "self.inner[{}]",
    ),
    *(
        "self.frame.iloc[{}].text",
        "self.frame.iloc[{}].name",
        "self.frame['label'].iloc[{}]",
        "super().__getitem__({})",
    ),
    *("[column[{}] for column in self.columns.values()]", "(lambda j: self.texts[j])({})", "ROWS[{}]", "{}"),
    *("len(self.rows) + 0 * ({})", "self.texts[:{}]", "self.names[int(self.labels[{}])]", "sorted(self.texts)[{}]"),
)
reads = st.builds(str.format, st.sampled_from(READS), st.sampled_from(INDEXES))
statements = st.one_of(
    st.builds("found.append({})".format, reads),
    st.builds("value = {}\nfound += [value]".format, reads),
    st.builds("if str({}) < str({}):\n    found.append({})".format, reads, reads, reads),
    st.builds("found.append({} if {} else {})".format, reads, st.sampled_from(["i < 2", "i", "self.labels[i]"]), reads),
    st.builds("i = {} % len(self)".format, st.sampled_from(["(i + 1)", "self.order[i]", "int(self.labels[i])"])),
)
bodies = st.lists(statements, min_size=1, max_size=3).map(
    lambda lines: "\n".join(["found = []", *lines, "return found"])
)
rows = st.fixed_dictionaries({"text": st.sampled_from("abcd"), "label": st.integers(0, 3)})
edits = st.lists(
    st.tuples(st.sampled_from(["insert", "replace", "remove"]), st.integers(0, 9), rows), min_size=1, max_size=3
)


@settings(max_examples=60 if STRESS else 15)
@given(bodies, st.lists(rows, min_size=3, max_size=5), edits)
def test_generated_classes_give_what_they_would_uncached(body, table, changes):
    with tempfile.TemporaryDirectory() as folder:
        pipeline = Pipeline(body, f"{folder}/cache", Log(f"{folder}/calls.log"))
        assert pipeline.computed(table) == len(table)
        for change, place, row in changes:
            place %= len(table)
            stop = place if change == "insert" or len(table) == 1 else place + 1
            table[place:stop] = [] if change == "remove" else [row]
            pipeline.computed(table)
        assert pipeline.computed(table) == 0
