"""What must recompute and what must replay, each run in a new process."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support import environment, run

FILES = {
    "text.py": '''
import functools
SUFFIX = "!"
UNUSED_SETTING = 1
def clean(s):
    """Tidies."""
    kept = s.strip()
    extra = 0
    return "".join(c for c in kept if c and not extra)
def unused(): return "never"
def loud(function):
    @functools.wraps(function)
    def wrapper(s): return function(s) + "decorated"
    return wrapper
@functools.lru_cache
def memo(s): return s + "memo"
class Base:
    width = 11
    def method(self): return "method"
    @property
    def prop(self): return "property"
    @functools.cached_property
    def lazy(self): return "lazy"
''',
    "inner.py": 'def late(): return "late"\ndef spare(): return "spare"\n',
    "plugins.py": 'def pick(): return "picked"\ndef other(): return "other"\n',
    "by_name.py": 'WORD = "named"\n',
    "site/fake/__init__.py": "def one(): return 1\n",
    "site/fake-1.0.dist-info/RECORD": "fake/__init__.py,,\n",
    "data/a.txt": "alpha",
    "vocab.txt": "words",
    "threaded.txt": "threaded",
    "declared/x.bin": "declared",
    "native.csv": "n\n1\n",
    "upstream.txt": "upstream",
    "consumer.txt": "consumer",
    "main.py": '''
import dataclasses, functools, importlib, json, logging, os, random, re, sys, threading, warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import numpy as np, pyarrow.csv, tqdm, snapshot
sys.path.append("site")
import fake, plugins, text
warnings.simplefilter("error")
LOG, LOCK, BAR = logging.getLogger("x"), threading.Lock(), tqdm.tqdm(disable=True)
BIG = np.zeros(100_000); BIG[54321] = 21
STOP = {"a", "the", "of", "an", (1, "x")}
PATTERN = re.compile("a+", re.ASCII)
TABLE = {"k": lambda s: s + "table"}
RNG = random.Random(31)
NUMBER = 41
class Child(text.Base): pass
@dataclasses.dataclass
class Settings:
    rate: float = 0.51
def make(bias):
    return lambda: bias
BIASED, PARTIAL, CHILD, SETTINGS = make(61), functools.partial(max, 71), Child(), Settings()
@text.loud
def shout(s): return s
@functools.singledispatch
def kind(x): return "any"
@kind.register
def _(x: int): return "dispatched"
def variable(name): return os.environ.get(name.upper())
@snapshot.cached("cache")
def upstream():
    yield open("upstream" + chr(46) + "txt").read()
UP = upstream()
@snapshot.cached("cache", inputs=["decl" "ared/*.bin"], compression="zstd")
def examples(folder, max_len, cut=81):
    # a comment
    from inner import late
    with LOCK, open("ran.log", "w") as out:
        out.write("ran")
    LOG.info("x"); BAR.update()
    with ThreadPoolExecutor() as pool:
        side = pool.submit(lambda: Path("threaded").with_suffix(".txt").read_text()).result()
    for path in sorted(Path(folder).glob("*.txt")):
        yield [text.clean(path.read_text())[:max_len], text.SUFFIX, text.memo("m"), shout("s"), late(), side, cut]
    yield [CHILD.method(), CHILD.prop, CHILD.lazy, CHILD.width, BIASED(), PARTIAL(0), TABLE["k"]("t"), kind(1)]
    yield [BIG.sum().item(), len(STOP), PATTERN.flags, RNG.getstate()[1][5], NUMBER, SETTINGS.rate, fake.one()]
    yield [getattr(plugins, "pick")(), importlib.import_module("by_name").WORD, open("vocab" + chr(46) + "txt").read()]
    yield [os.getenv("LOWER"), variable("dynamic"), pyarrow.csv.read_csv("native.csv").to_pylist(), *UP]
    yield [os.path.exists("optional.json"), "a/b".split("/"), "a.b".split(".")]
if __name__ == "__main__":
    pass
    dataset = examples("data", 91)
    why, elements = str(dataset.explain()), []
    for element in dataset:
        elements.append(element)
        Path("consumer.txt").read_text()
    ran = os.path.exists("ran.log") and not os.remove("ran.log")
    print(json.dumps({"ran": ran, "why": why, "elements": elements}))
''',
}  # fmt: skip


def edit(name, old, new):
    def change(folder):
        content = (folder / name).read_text()
        assert old in content
        (folder / name).write_text(content.replace(old, new))

    return change


def edit_keeping_times(folder):
    before = (folder / "data/a.txt").stat()
    (folder / "data/a.txt").write_text("ALPHA")
    os.utime(folder / "data/a.txt", ns=(before.st_atime_ns, before.st_mtime_ns))


RECOMPUTE = {
    "helper": (edit("text.py", "strip()", "rstrip()"), "function `clean` in text.py changed"),
    "module constant": (edit("text.py", '"!"', '"?"'), "global `SUFFIX` in text.py changed"),
    "decorator": (edit("text.py", '"decorated"', '"d"'), "wrapper"),
    "lru_cache": (edit("text.py", '"memo"', '"m"'), "`memo`"),
    "base method": (edit("text.py", '"method"', '"m"'), "Base.method"),
    "property": (edit("text.py", '"property"', '"p"'), "Base.prop"),
    "cached property": (edit("text.py", '"lazy"', '"l"'), "Base.lazy"),
    "class attribute": (edit("text.py", "11", "12"), "attribute `Base.width` changed"),
    "import in a function": (edit("inner.py", '"late"', '"l"'), "the module `inner` changed"),
    "module used dynamically": (edit("plugins.py", '"other"', '"o"'), "`other` in plugins.py"),
    "module imported by name": (edit("by_name.py", "named", "n"), "the module `by_name` changed"),
    "dispatch table": (edit("main.py", '"table"', '"t"'), "<lambda>"),
    "singledispatch": (edit("main.py", '"dispatched"', '"d"'), "`_` in main.py"),
    "one item of a large array": (edit("main.py", "= 21", "= 22"), "global `BIG`"),
    "seed": (edit("main.py", "(31)", "(32)"), "global `RNG`"),
    "type of a value": (edit("main.py", "= 41", "= 41.0"), "global `NUMBER`"),
    "dataclass default": (edit("main.py", "0.51", "0.52"), "global `SETTINGS`"),
    "closure": (edit("main.py", "(61)", "(62)"), "variable `bias`"),
    "partial": (edit("main.py", "71)", "72)"), "global `PARTIAL`"),
    "default": (edit("main.py", "=81", "=82"), "argument `cut` changed"),
    "argument": (edit("main.py", " 91)", " 2)"), "argument `max_len` changed"),
    "regex flags": (edit("main.py", "re.ASCII", "re.I"), "global `PATTERN`"),
    "set member": (edit("main.py", '"the"', '"thee"'), "global `STOP`"),
    "package version": (
        lambda f: (f / "site/fake-1.0.dist-info").rename(f / "site/fake-1.1.dist-info"),
        "fake 1.0 -> 1.1",
    ),
    "installed code at the same version": (
        edit("site/fake/__init__.py", "return 1", "return 2 - 1"),
        "the files of fake 1.0 changed",
    ),
    "edited file": (edit("data/a.txt", "alpha", "omega!"), "data/a.txt changed"),
    "edit with size and time kept": (edit_keeping_times, "data/a.txt changed"),
    "new file": (lambda f: (f / "data/b.txt").write_text("b"), "data/b.txt is new"),
    "removed file": (lambda f: (f / "data/a.txt").unlink(), "data/a.txt is gone"),
    "file that nothing names": (edit("vocab.txt", "words", "birds"), "vocab.txt changed"),
    "file read in a thread": (edit("threaded.txt", "threaded", "t"), "threaded.txt changed"),
    "file read in C": (edit("native.csv", "1", "2"), "native.csv changed"),
    "file that was absent": (lambda f: (f / "optional.json").write_text("{}"), "optional.json is new"),
    "declared glob": (lambda f: (f / "declared/y.bin").write_text(""), "declared/y.bin is new"),
    "upstream input": (edit("upstream.txt", "up", "down"), "upstream.txt changed"),
    "upstream code": (edit("main.py", '"txt").read()\nUP', '"txt").read(2)\nUP'), "global `UP`"),
    "variable": ({"LOWER": "hunter2"}, "environment variable LOWER"),
    "variable with a computed name": ({"DYNAMIC": "hunter2"}, "environment variable DYNAMIC"),
}
REPLAY = {
    "comment": edit("main.py", "# a comment", "# another\n\n\n"),
    "docstring": edit("text.py", '"""Tidies."""', ""),
    "formatting": edit("text.py", "kept = s.strip()", "kept = (\n        s\n        .strip()\n    )"),
    "moved code": edit("text.py", "def clean", "\n\ndef added(): pass\n\ndef clean"),
    "renamed local": edit("text.py", "kept", "a_kept"),
    "renamed captured local": edit("text.py", "extra", "zz"),
    "unused function": edit("text.py", '"never"', '"n"'),
    "unused global": edit("text.py", "UNUSED_SETTING = 1", "UNUSED_SETTING = 2"),
    "comment in a late import": edit("inner.py", "def spare():", "# A remark.\ndef spare( ):"),
    "hash seed": {"PYTHONHASHSEED": "7"},
    "another variable": {"UNRELATED": "1"},
    "touched file": lambda f: os.utime(f / "data/a.txt", (1, 1)),
    "file that the loop reads": edit("consumer.txt", "consumer", "c"),
    "unrelated file": lambda f: (f / "model.pt").write_text(""),
    "used caches": edit("main.py", "    pass\n    dataset", '    text.memo("z"); CHILD.lazy; kind("")\n    dataset'),
    "used bar and logger": edit("main.py", "    pass\n    dataset", "    BAR.update(); LOG.setLevel(5)\n    dataset"),
    "compression": edit("main.py", '"zstd"', "None"),
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    for name, content in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    first = run(folder, FILES["main.py"], PYTHONHASHSEED="1")
    assert first["ran"]
    return folder, first["elements"]


def rerun(built, tmp_path, change):
    """In a copy, so every case also shows that a copied project is judged by its own files."""
    folder = shutil.copytree(built[0], tmp_path / "copy")
    if callable(change):
        change(folder)
    return run(folder, (folder / "main.py").read_text(), **({} if callable(change) else change))


@pytest.mark.parametrize("case", RECOMPUTE)
def test_recomputes_and_says_why(built, tmp_path, case):
    change, reason = RECOMPUTE[case]
    outcome = rerun(built, tmp_path, change)
    assert outcome["ran"]
    assert reason in outcome["why"]
    assert not [path for path in (tmp_path / "copy/cache").rglob("manifest*") if b"hunter2" in path.read_bytes()]


@pytest.mark.parametrize("case", REPLAY)
def test_replays(built, tmp_path, case):
    outcome = rerun(built, tmp_path, REPLAY[case])
    assert (outcome["ran"], outcome["elements"]) == (False, built[1]), outcome["why"]


def test_a_notebook_run_twice(tmp_path):
    def outcome(*cells):
        cells = [
            {"cell_type": "code", "source": c, "metadata": {}, "outputs": [], "execution_count": None} for c in cells
        ]
        (tmp_path / "n.ipynb").write_text(
            json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4})
        )
        command = [sys.executable, "-m", "IPython", "--HistoryManager.enabled=False", "-c", "%run n.ipynb"]
        env = environment(IPYTHONDIR=str(tmp_path / "ipython"))
        return (
            subprocess.run(command, env=env, capture_output=True, text=True, check=True)
            .stdout.split("RESULT")[-1]
            .split()
        )

    helper = "import snapshot\nclass Scale:\n    def of(self, x): return x * 2"
    rest = (
        "@snapshot.cached('cache')\ndef numbers():\n    yield Scale().of(2)",
        "d = numbers()\nprint('RESULT', d.complete, *d)",
    )
    assert outcome(helper, *rest) == ["False", "4"]
    assert outcome("1 + 1", helper, *rest) == ["True", "4"]
    assert outcome(helper, rest[0], helper.replace("* 2", "* 3"), rest[1]) == ["False", "6"]


def test_a_real_tokenizer(tmp_path):
    code = """
        import json, os, snapshot, transformers, warnings
        warnings.simplefilter("error", snapshot.errors.SnapshotWarning)
        tokenizer = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")
        if os.environ["USED"]:
            tokenizer(["used", "before"], truncation=True, max_length=1)
        dataset = snapshot.SnapshotDataset(["hello world"], "cache", preprocess=lambda t: tokenizer(t, truncation=True))
        was_complete, (first,), (again,) = dataset.complete, dataset, dataset
        assert type(again) is transformers.BatchEncoding and again == first and again.input_ids == [31373, 995]
        is_complete = dataset.complete
        tokenizer.add_tokens(["hello wo"])
        print(json.dumps([was_complete, is_complete, dataset.complete]))
    """
    assert run(tmp_path, code, USED="") == [False, True, False]
    assert run(tmp_path, code, USED="1") == [True, True, False]
