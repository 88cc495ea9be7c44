"""Pipelines that share memory with another dataset, get code by a computed name, or make what is missing."""

import textwrap

from tests.pipelines.harness import Case

# The other dataset's pass comes first in each process.
AFTER_TRAIN = """
        def consume(make):
            list(stage(train, preprocess, name="train"))
            return list(make())
"""
TABLES = "text('meta/vocab.json', '[1, 2]'); text('meta/labels.json', '[3, 4]')"
READ_JSON = """
        @functools.cache
        def read_json(name): return json.loads(Path("meta", name + ".json").read_text())
"""
STEPS = {"step.py": "from helper import K\ndef apply(x): return x * K", "helper.py": "K = 2"}
BY_NAME = """
        source, train = [1, 2], [3]
        def preprocess(x): return importlib.import_module(Path("step.txt").read_text()).apply(x)
"""
NAME = "text('step.txt', 'step')"
NORM = {
    "model.py": "import util\nclass Norm:\n    def apply(self, t): return util.clean(t)",
    "util.py": "clean = str.lower",
}
PICKLED = """
        sys.path.insert(0, os.getcwd())
        import model, pickle
        Path('norm.pkl').write_bytes(pickle.dumps(model.Norm()))
"""
COMPILED = """
        import subprocess
        text('f.c', 'int f(int x) {{ return x * {}; }}')
        subprocess.run('cc -shared f.c -o libf.so'.split())
"""

BUILD_WORDS = """
        def build():
            if Path("words.json").exists(): return json.loads(Path("words.json").read_text())
            Path("words.json").write_text("[1, 2, 3]")
            return [1, 2, 3]
        source, train = [0, 1, 2], [0]
"""
NEW_WORDS = "text('words.json', '[4, 5, 66]')"
CLEAN = """
        import snapshot
        clean = snapshot.SnapshotDataset([Path("a.txt")], "cache", name="clean", preprocess=Path.read_text)
        source, train = [0], [1]
        def preprocess(i): return words()[i]
"""
LOG = """
        def log(path):
            is_new = not os.path.exists(path)
            with open(path, "a") as file: file.write("header " * is_new + "line ")
"""

PLUGINS = {"step_a.py": "def apply(text): return text.upper()", "step_train.py": "raise SystemExit('was imported')"}
TWO_FILES = """
        import argparse, importlib
        source = [Path("a.txt"), Path("b.txt")]
        config, args = {"step": "a", "module": "step_a", "mode": "train"}, argparse.Namespace(step="a")
        @functools.cache
        def find(name): return importlib.import_module(f"step_{name}")
        def preprocess(path):
            tick()
            step = PLUGIN
            return step.apply(path.read_text()), config["mode"]
"""
WAYS_TO_A_PLUGIN = [
    "importlib.import_module('step_' + config['step'])",
    "importlib.import_module(config['module'])",
    "find(args.step)",
]

LOADED = """
        import concurrent.futures, importlib, inspect, step
        source, name = [1, 2], Path("step.txt").read_text()[::-1]
        def preprocess(x): tick(); return MODULE.apply(x)
"""
WAYS_TO_A_LOADED_MODULE = [
    "sys.modules[name[::-1]]",
    "sys.modules.get(name[::-1], None)",
    "sys.modules['s' + name[-2::-1]]",
    "__import__(Path('step.txt').read_text())",
    "__import__(f's{name[-2::-1]}')",
    "__import__('builtins').__import__(name[::-1])",
    "(lambda table, start: table[start + name[-2::-1]])(sys.modules, 's')",
]
IMPORTED = "importlib.import_module(name[::-1])"
READS_AT_IMPORT = {
    **STEPS,
    "helper.py": "import logging\nfrom typing import Any\nLOG = logging.getLogger()\nK = int(open('k.txt').read())",
}
SCALE = NAME + "; text('k.txt', '2')"
ASSIGNS = "        step.K = int(os.environ.get('K', 5))\n"
CLASSES = """
import abc, dataclasses, enum, functools, typing, pydantic
class Mode(enum.Enum): A = 1
class Pair(typing.NamedTuple): a: int = 1
class Model(pydantic.BaseModel): a: int = 1
@dataclasses.dataclass(slots=True)
class Row: a: int = 1
class Base(abc.ABC):
    shift = 0
    @functools.cached_property
    def lazy(self): return 1
class Scale(Base):
    factor, _power = 2, 1
    size: int = 1
    @staticmethod
    def clip(x): return x
def apply(x): return Scale.clip(x * Scale.factor * Scale.size + Scale.shift) ** Scale._power
"""
ASSIGNMENTS = ["factor = K", "_power = K", "size = K", "shift = K", "clip = staticmethod(lambda x: x * K)"]
WAYS_THAT_NAME_IT = [
    "sys.modules['step']",
    "sys.modules.get('step', None)",
    "__import__('step', fromlist=['apply'])",
    "(name[::-1] in sys.modules and step)",
]
PADDED = """
        import tokenizers
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({"_": 0, "a": 1}, []))
        tokenizer.enable_padding(HOW)
        source, options = Path("lines.txt").read_text().split(), {"preprocess_batch": 2, "workers": WORKERS}
        def preprocess(lines): return [{"ids": row.ids} for row in tokenizer.encode_batch(lines)]
"""
LINES = "text('lines.txt', 'a aaaa a aaaaaa aa aaaaaaaa')"

CASES = (
    {
        f"{way} gives a loaded module": Case(LOADED.replace("MODULE", way), ("K = 2", "K = 30"), NAME, 2, modules=STEPS)
        for way in WAYS_TO_A_LOADED_MODULE
    }
    | {
        f"{statement} inside a function gives a loaded module": Case(
            LOADED.replace("return MODULE", f"{statement}; return {way}"), ("K = 2", "K = 30"), NAME, 2, modules=STEPS
        )
        for statement, way in [
            ("from sys import modules as table", "table[name[::-1]]"),
            ("from builtins import __import__ as load", "load(name[::-1])"),
        ]
    }
    | {
        f"{way} needs no other module": Case(
            LOADED.replace("MODULE", way), ("inspect, step", "inspect, step  # Scales."), NAME, 0, modules=STEPS
        )
        for way in WAYS_THAT_NAME_IT
    }
    | {
        f"{way} gives a module that read a file as it was imported, with {options}": Case(
            LOADED.replace("MODULE", way) + f"        options = dict({options})",
            "text('k.txt', '30')",
            SCALE,
            2,
            modules=READS_AT_IMPORT,
        )
        for way in (IMPORTED, "__import__(name[::-1])")
        for options in ("", "workers=1", "workers=concurrent.futures.ThreadPoolExecutor(1)")
    }
    | {
        f"{way} gives a module with a value from the script": Case(
            LOADED.replace("MODULE", way) + ASSIGNS, {"K": "7"}, NAME, 2, modules=STEPS
        )
        for way in (IMPORTED, "sys.modules[name[::-1]]")
    }
    | {
        f"the script begins to assign to a module, with {first} and {options}": Case(
            LOADED.replace("MODULE", IMPORTED).replace(", step", "")
            + f"        options = dict({options})\n        {first}",
            ("options = ", "import step; step.K = 7; options = "),
            NAME,
            2,
            modules={"step.py": "K = 2\ndef apply(x): return x * K"},
        )
        for first in ("pass", "import step")
        for options in ("", "workers=concurrent.futures.ThreadPoolExecutor(1)")
    }
    | {
        f"the script assigns {assignment} to a class": Case(
            LOADED.replace("MODULE", IMPORTED) + f"        K = 3; step.Scale.{assignment}",
            ("K = 3", "K = 4"),
            NAME,
            2,
            modules={"step.py": CLASSES},
        )
        for assignment in ASSIGNMENTS
    }
    | {
        f"the script begins to assign to a class, with {first}": Case(
            LOADED.replace("MODULE", IMPORTED).replace(", step", "") + f"        options = {{}}\n        {first}",
            ("options = ", "import step; step.Scale.size = 7; options = "),
            NAME,
            2,
            modules={"step.py": CLASSES},
        )
        for first in ("pass", "import step")
    }
    | {
        f"classes that are left alone recompute nothing, with {workers} workers": Case(
            LOADED.replace("MODULE", IMPORTED) + f"        options = {{'workers': {workers}}}",
            "text('other.txt', '')",
            NAME,
            0,
            modules={"step.py": CLASSES},
        )
        for workers in (0, 1)
    }
    | {
        f"batches are padded on the {side}, with {workers} workers": Case(
            PADDED.replace("HOW", f"direction={side!r}").replace("WORKERS", str(workers)),
            "text('lines.txt', 'a aaaaa a aaaaaa aa aaaaaaaa')",
            LINES,
            warns="state",
        )
        for side, workers in [("right", 0), ("left", 0), ("right", 1)]
    }
    | {
        "batches are padded to a fixed length": Case(
            PADDED.replace("HOW", "length=9").replace("WORKERS", "0"), "text('lines.txt', 'a aaaaa')", LINES
        ),
        "a module's value that is always new is ignored": Case(
            LOADED.replace("MODULE", IMPORTED) + "        options = {'ignore': ['START']}",
            "text('other.txt', '')",
            NAME,
            0,
            modules={**STEPS, "helper.py": "import time\nK, START = 2, time.time()"},
        ),
        "a module counts its calls": Case(
            LOADED.replace("MODULE", IMPORTED),
            ("x * 2", "x * 30"),
            NAME,
            2,
            warns="state",
            modules={
                "step.py": "import collections\nSEEN = collections.Counter()\ndef apply(x):\n SEEN[x] += 1\n return x * 2"
            },
        ),
        "inspect finds a function's module": Case(
            "import inspect\nfrom step import apply\ndef source(): tick(); yield inspect.getmodule(apply).J",
            ("J = 1", "J = 22"),
            computes=1,
            modules={"step.py": "J = 1\ndef apply(x): return x"},
        ),
        "workers take a loaded module": Case(
            LOADED.replace("MODULE", "__import__(name[::-1])") + "        options = {'workers': 1}",
            ("K = 2", "K = 30"),
            NAME,
            2,
            modules=STEPS,
        ),
        "a function imports sys and looks up a module": Case(
            """
        import step
        def source():
            import sys
            tick(); yield sys.modules["step"].apply(1)
        """,
            ("K = 2", "K = 30"),
            computes=1,
            modules=STEPS,
        ),
        "a class finds a helper in its own module": Case(
            """
        N = int(os.environ.get("N", 1))
        def clean(text): return text[:N]
        class Step:
            def __call__(self, text): tick(); return getattr(sys.modules[type(self).__module__], "clean")(text)
        source, preprocess = ["Ab"], Step()
        """,
            {"N": "2"},
            computes=1,
        ),
        "an unpickled class uses a value that its module read": Case(
            """
            import model, pickle
            def source(): tick(); yield pickle.loads(Path("norm.pkl").read_bytes()).apply("abc")
            """,
            "text('k.txt', '1')",
            SCALE + "\n" + textwrap.dedent(PICKLED),
            computes=1,
            modules={
                "model.py": "import time\nSTART, K = time.time(), int(open('k.txt').read())\n"
                "class Norm:\n    def apply(self, t): return t[:K]"
            },
        ),
    }
    | {
        f"{way}, and {name} is edited": Case(
            TWO_FILES.replace("PLUGIN", way), edit, "text('a.txt', 'a'); text('b.txt', 'b')", count, modules=PLUGINS
        )
        for way in WAYS_TO_A_PLUGIN
        for name, edit, count in [("a file", "text('b.txt', 'new')", 1), ("the plugin", (".upper()", " * 2"), 2)]
    }
    | {
        "a cache builds its file if it is missing": Case(
            BUILD_WORDS + "        words = functools.cache(build)\n        def preprocess(i): return words()[i]",
            NEW_WORDS,
        ),
        "a cache that two datasets share builds its file if it is missing": Case(
            BUILD_WORDS
            + "        words = functools.cache(build)\n        def preprocess(i): return words()[i]"
            + AFTER_TRAIN,
            NEW_WORDS,
        ),
        "a hidden cache builds its file if it is missing": Case(
            BUILD_WORDS
            + """
        memory, options = [], {"ignore": ["memory"]}
        def preprocess(i):
            if not memory: memory.extend(build())
            return memory[i]
        """,
            NEW_WORDS,
        ),
        "a shared cache has a library read the environment": Case(
            """
        from omegaconf import OmegaConf
        @functools.cache
        def most(): return int(OmegaConf.load("config.yaml").most)
        source, train = ["some text"], ["other text"]
        def preprocess(text): return text[: most()]
        """
            + AFTER_TRAIN,
            {"MOST": "3"},
            "text('config.yaml', 'most: ${oc.env:MOST,6}')",
        ),
        "a shared cache loads a snapshot from the same root": Case(
            CLEAN
            + """
        clean.materialize()
        @functools.cache
        def words(): return snapshot.load("cache", name="clean")[0].split()
        """
            + AFTER_TRAIN,
            "text('a.txt', 'new words')",
            "text('a.txt', 'first text')",
        ),
        "a shared cache reads another dataset": Case(
            CLEAN
            + """
        @functools.cache
        def words(): return " ".join(clean).split()
        """
            + AFTER_TRAIN,
            "text('a.txt', 'new words')",
            "text('a.txt', 'first text')",
        ),
        "a log gets a header when it is new, and the script adds to it": Case(
            LOG
            + """
        def source(): log("run.csv"); tick(); yield 1
        def consume(make): return list(make()), log("run.csv")
        """,
            "text('run.csv', 'cleared')",
            computes=0,
        ),
        "the script deletes a log to which each item adds": Case(
            LOG
            + """
        Path("run.csv").unlink(missing_ok=True)
        source = [Path("a.txt"), Path("b.txt")]
        def preprocess(path): log("run.csv"); tick(); return path.read_text()
        """,
            "text('b.txt', 'new')",
            "text('a.txt', 'a'); text('b.txt', 'b')",
            computes=1,
        ),
        "two datasets share a cache of two tables": Case(
            READ_JSON
            + """
        source, train = [0], [1]
        def preprocess(i): return read_json("vocab")[i], read_json("labels")[i]
        """
            + AFTER_TRAIN,
            "text('meta/labels.json', '[7, 8]')",
            TABLES,
        ),
        "a shared cache answers some calls from memory": Case(
            READ_JSON
            + """
        source, train = [0, 1], [0]
        def preprocess(i): return read_json(["labels", "vocab"][i])
        """
            + AFTER_TRAIN,
            "text('meta/labels.json', '[7, 8]')",
            TABLES,
        ),
        "two datasets take lines from linecache": Case(
            """
        import linecache
        source, train = [2], [1]
        def preprocess(i): return linecache.getline(os.path.join("data", "a" + ".txt"), i)
        """
            + AFTER_TRAIN,
            "text('data/a.txt', 'x\\nyy\\n')",
            "text('data/a.txt', 'a\\nb\\n')",
        ),
        "a module by a computed name was imported by another pass": Case(
            "\n        import importlib" + BY_NAME + AFTER_TRAIN, ("x * K", "x + K + 1"), NAME, modules=STEPS
        ),
        "a module by a computed name was imported by the script": Case(
            "\n        import importlib, step" + BY_NAME, ("K = 2", "K = 33"), NAME, modules=STEPS
        ),
        "a module by a computed name uses one that was imported by the script": Case(
            "\n        import importlib, helper" + BY_NAME, ("K = 2", "K = 33"), NAME, modules=STEPS
        ),
        "pydoc finds a function in a module that was imported by the script": Case(
            """
        import pydoc, step
        def source(): yield pydoc.locate(Path("step.txt").read_text() + ".apply")(1)
        """,
            ("K = 2", "K = 33"),
            NAME,
            modules=STEPS,
        ),
        "a comment is added to a module by a literal name": Case(
            """
        import importlib
        def source(): tick(); yield importlib.import_module("step").apply(1)
        """,
            ("def apply", "# Scales.\ndef apply"),
            computes=0,
            modules=STEPS,
        ),
        "an unpickled class calls a helper in another module": Case(
            """
        import model, pickle
        def source(): tick(); yield pickle.loads(Path("norm.pkl").read_bytes()).apply("Text")
        """,
            ("str.lower", "str.swapcase"),
            PICKLED,
            computes=1,
            modules=NORM,
        ),
        "a library of the user's is loaded with ctypes": Case(
            """
        import ctypes
        def source(): tick(); yield ctypes.CDLL(str(Path(__file__).parent / "libf").replace("libf", "libf.so")).f(1)
        """,
            COMPILED.format(3),
            COMPILED.format(2),
            computes=1,
        ),
        "statistics are written if they are missing, and then edited": Case(
            """
        def source():
            path, stats = Path("stats.json"), [1]
            if path.exists(): stats = json.loads(path.read_text())
            else: path.write_text(json.dumps(stats))
            tick(); yield stats
        """,
            "text('stats.json', '[4]')",
            computes=1,
        ),
        "a label is written if it cannot be opened, and then edited": Case(
            """
        source = ["a", "b", "c"]
        def preprocess(name):
            tick()
            try: return Path(name + ".label").read_text()
            except FileNotFoundError: Path(name + ".label").write_text("unknown")
            return "unknown"
        """,
            "text('b.label', 'cat')",
            computes=1,
        ),
        "the generator loads a snapshot from its own root": Case(
            """
        import snapshot
        snapshot.SnapshotDataset([Path("a.txt")], "cache", name="raw", preprocess=Path.read_text).materialize()
        def source(): tick(); yield from snapshot.load("cache", name="raw")
        """,
            "text('a.txt', 'new')",
            "text('a.txt', 'first')",
            computes=1,
        ),
        "a library copies the environment after the pass has set a variable": Case(
            """
        from unittest import mock
        os.environ.pop("SET_BY_THE_PASS", None)
        def source():
            os.environ["SET_BY" + "_the_pass".upper()] = "1"
            with mock.patch.dict(os.environ, {}): tick()
            yield Path("a.txt").read_text()
        """,
            "text('a.txt', 'new')",
            "text('a.txt', 'first')",
            computes=1,
        ),
    }
)
