"""Pipelines from a further review, written without sight of the other tables."""

from tests.pipelines.harness import Case

TOKENIZER = """
import tokenizers, transformers
backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "a": 1, "b": 2}, "?"))
backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
tok = transformers.PreTrainedTokenizerFast(tokenizer_object=backend)
"""

CASES = {
    "a pydantic validator moves to another field": Case(
        """
        from pydantic import BaseModel, field_validator
        class Row(BaseModel):
            title: str
            body: str
            @field_validator("title")
            @classmethod
            def lower(cls, value): return value.lower()
        source = [{"title": "A", "body": "B"}]
        def preprocess(row): tick(); return Row(**row).model_dump()
        """,
        ('field_validator("title")', 'field_validator("title", "body")'),
    ),
    "a pydantic docstring goes into a prompt through the schema": Case(
        """
        from pydantic import BaseModel
        class Answer(BaseModel):
            'Give the city.'
            text: str
        source = ["q"]
        def preprocess(question): tick(); return question + json.dumps(Answer.model_json_schema())
        """,
        ("Give the city.", "Give the country."),
    ),
    "the docstring of a tool goes into a chat template": Case(
        TOKENIZER
        + """
tok.chat_template = "{{ tools | tojson }}{{ messages[0].content }}"
def weather():
    'Gets the weather.'
source = ["q"]
def preprocess(text):
    tick()
    return tok.apply_chat_template([{"role": "user", "content": text}], tools=[weather], tokenize=False)
""",
        ("Gets the weather.", "Gets the forecast."),
    ),
    "truncation is set on the backend of a tokenizer": Case(
        TOKENIZER
        + """
tok.backend_tokenizer.enable_truncation(3)
source = ["a b a b a"]
def preprocess(text): tick(); return tok.backend_tokenizer.encode(text).ids
""",
        ("enable_truncation(3)", "enable_truncation(2)"),
    ),
    "a prompt depends on the name of a tokenizer": Case(
        """
        from transformers import PreTrainedTokenizerFast
        tok = PreTrainedTokenizerFast.from_pretrained("small-base")
        source = ["word"]
        def preprocess(text): tick(); return ("[INST] " if "instruct" in tok.name_or_path else "") + text
        """,
        ("small-base", "small-instruct"),
        "vocabulary('small-base/tokenizer.json', 1); vocabulary('small-instruct/tokenizer.json', 1)",
    ),
    "the split of a Hugging Face dataset is read": Case(
        """
        import datasets
        rows = datasets.Dataset.from_dict({"n": [1, 2]}, split="train")
        def source():
            for row in rows: tick(); yield f"{rows.split}-{row['n']}"
        """,
        ('split="train"', 'split="test"'),
    ),
    "a class of a model that joblib loads in the pass": Case(
        """
        import joblib
        def source():
            model = joblib.load("model.pkl")
            tick(); yield model.transform(3)
        """,
        ("x * 2", "x * 5"),
        "sys.path.insert(0, '.'); import joblib, scalers; joblib.dump(scalers.Scale(), 'model.pkl')",
        modules={"scalers.py": "class Scale:\n    def transform(self, x): return x * 2\n"},
    ),
    "a class of the script in a model that torch loads in the pass": Case(
        """
        import torch
        class Net(torch.nn.Module):
            def forward(self, x): return x * 2
        if not os.path.exists("net.pt"): torch.save(Net(), "net.pt")
        def source():
            net = torch.load("net.pt", weights_only=False)
            tick(); yield net(torch.ones(1)).item()
        """,
        ("x * 2", "x * 5"),
    ),
    "a function is found by pydoc from a config": Case(
        """
        import pydoc
        config = {"target": "cleaners.clean"}
        source = ["Ab"]
        def preprocess(text): tick(); return pydoc.locate(config["target"])(text)
        """,
        ("text.lower()", "text.upper()"),
        modules={"cleaners.py": "def clean(text): return text.lower()\n"},
    ),
    "a function is named in a YAML file that the pass reads": Case(
        """
        import importlib, yaml
        def source():
            module, name = yaml.safe_load(Path("steps.yaml").read_text())["target"].rsplit(".", 1)
            tick(); yield getattr(importlib.import_module(module), name)("Ab")
        """,
        ("text.lower()", "text.upper()"),
        "text('steps.yaml', 'target: cleaners.clean')",
        modules={"cleaners.py": "def clean(text): return text.lower()\n"},
    ),
    "a MONAI bundle names a transform of the user": Case(
        """
        from monai.bundle import ConfigParser
        config = {"step": {"_target_": "steps.Scale"}}
        def source():
            tick(); yield ConfigParser(config).get_parsed_content("step")(3)
        """,
        ("x * 2", "x * 5"),
        modules={"steps.py": "class Scale:\n    def __call__(self, x): return x * 2\n"},
    ),
    "package data is read with pkgutil": Case(
        """
        import pkgutil
        source = ["stop"]
        def preprocess(name): tick(); return pkgutil.get_data("assets", name + ".txt")
        """,
        "text('assets/stop.txt', 'the')",
        "text('assets/__init__.py', ''); text('assets/stop.txt', 'a')",
    ),
    "sizes come from fsspec": Case(
        """
        import fsspec
        def source():
            for entry in fsspec.filesystem("file").ls("data", detail=True):
                tick(); yield entry["size"]
        """,
        "text('data/0.txt', 'longer')",
        "texts('data/{}.txt', 1)",
    ),
    "empty files are left out by their size in pyarrow": Case(
        """
        from pyarrow import fs
        def source():
            found = fs.LocalFileSystem().get_file_info(fs.FileSelector("data"))
            tick(); yield sorted(info.base_name for info in found if info.size)
        """,
        "text('data/0.txt', '')",
        "texts('data/{}.txt')",
    ),
    "a label is the folder that a link points to": Case(
        """
        def source():
            for path in sorted(Path("train").iterdir()):
                tick(); yield path.name, path.resolve().parent.name
        """,
        "os.renames('cat/0.txt', 'dog/0.txt'); os.remove('train/0.txt'); os.symlink('../dog/0.txt', 'train/0.txt')",
        "text('cat/0.txt', 0); os.mkdir('train'); os.symlink('../cat/0.txt', 'train/0.txt')",
    ),
    "a link to the latest release is resolved and then read": Case(
        """
        def source():
            root = Path("latest").resolve()
            for path in sorted(root.glob("*.txt")): tick(); yield path.read_text()
        """,
        "os.remove('latest'); os.symlink('v2', 'latest')",
        "text('v1/a.txt', 1); text('v2/a.txt', 2); os.symlink('v1', 'latest')",
    ),
    "a query in a file names a global frame": Case(
        """
        import duckdb, pandas as pd
        prices = pd.DataFrame({"n": [1, 2]})
        def source():
            tick(); yield duckdb.sql(Path("query.sql").read_text()).fetchall()
        """,
        ("[1, 2]", "[1, 5]"),
        "text('query.sql', 'select sum(n) from prices')",
    ),
    "a filter in a config names a global": Case(
        """
        import pandas as pd
        LIMIT = 1
        config = {"filters": ["n > @LIMIT"]}
        def source():
            frame = pd.DataFrame({"n": [1, 2, 3]})
            for condition in config["filters"]: frame = frame.query(condition)
            tick(); yield frame.n.tolist()
        """,
        ("LIMIT = 1", "LIMIT = 2"),
    ),
    "a Python function is registered with DuckDB": Case(
        """
        import duckdb
        def scale(n: int) -> int: return n * 2
        duckdb.create_function("scale", scale)
        def source(): tick(); yield duckdb.sql("select scale(3)").fetchall()
        """,
        ("n * 2", "n * 5"),
    ),
    "a variable is set in DuckDB's default connection": Case(
        """
        import duckdb
        duckdb.sql("set variable cutoff = 2")
        def source(): tick(); yield duckdb.sql("from range(5) where range < getvariable('cutoff')").fetchall()
        """,
        ("cutoff = 2", "cutoff = 3"),
    ),
    "a temporary table in DuckDB's default connection": Case(
        """
        import duckdb
        duckdb.sql("create temp table rows as from 'a.parquet'")
        def source(): tick(); yield duckdb.sql("select n from rows").fetchall()
        """,
        "parquet('a.parquet', 2)",
        "parquet('a.parquet', 1)",
    ),
    "a frame is registered with DuckDB under another name": Case(
        """
        import duckdb, pandas as pd
        duckdb.register("train", pd.read_csv("a.csv"))
        def source(): tick(); yield duckdb.sql("select n from train").fetchall()
        """,
        "text('a.csv', 'n\\n2')",
        "text('a.csv', 'n\\n1')",
    ),
    "a Polars expression maps a function of a module": Case(
        """
        import polars as pl
        from cleaners import clean
        column = pl.col("t").map_elements(clean, return_dtype=pl.String)
        source = ["Ab"]
        def preprocess(text): tick(); return pl.DataFrame({"t": [text]}).select(column).item()
        """,
        ("text.lower()", "text.upper()"),
        computes=1,
        modules={"cleaners.py": "def clean(text): return text.lower()\n"},
    ),
    "a thread pool gives its threads a setting": Case(
        """
        import threading
        from concurrent.futures import ThreadPoolExecutor
        local = threading.local()
        def start(size): local.size = size
        pool = ThreadPoolExecutor(1, initializer=start, initargs=(2,))
        def cut(text): return text[: local.size]
        def source(): tick(); yield from pool.map(cut, ["abcdef"])
        """,
        ("initargs=(2,)", "initargs=(3,)"),
    ),
    "the orientation of an image that was opened before the pass": Case(
        """
        from PIL import Image, ImageOps
        source = [Image.open("a.jpg").convert("L")]
        def preprocess(picture): tick(); return ImageOps.exif_transpose(picture).size
        """,
        "from PIL import Image; e = Image.Exif(); e[274] = 6; Image.new('L', (4, 2)).save('a.jpg', exif=e)",
        "from PIL import Image; e = Image.Exif(); e[274] = 1; Image.new('L', (4, 2)).save('a.jpg', exif=e)",
    ),
    "an HDF5 link leads to another file that is already open": Case(
        """
        import h5py
        index = h5py.File("index.h5")
        shape = index["part"].shape
        def source(): tick(); yield int(index["part"][()])
        """,
        "hdf('part.h5', 2)",
        """
        import h5py
        hdf('part.h5', 1)
        with h5py.File('index.h5', 'w') as file: file['part'] = h5py.ExternalLink('part.h5', 'n')
        """,
    ),
    "pydantic settings gain a nested variable": Case(
        """
        from pydantic import BaseModel
        from pydantic_settings import BaseSettings
        class Text(BaseModel):
            size: int = 2
        class Settings(BaseSettings, env_prefix="app_", env_nested_delimiter="__"):
            text: Text = Text()
        source = ["abcdef"]
        def preprocess(text): tick(); return text[: Settings().text.size]
        """,
        {"APP_TEXT__SIZE": "3"},
    ),
    "a WebDataset pipeline maps a function of the script": Case(
        """
        import webdataset as wds
        def decode(sample): tick(); return int(sample["txt"]) + 1
        source = wds.DataPipeline(wds.SimpleShardList("a.tar"), wds.tarfile_to_samples(), wds.map(decode))
        """,
        ("]) + 1", "]) + 2"),
        "import tarfile; text('0.txt', 1); t = tarfile.open('a.tar', 'w'); t.add('0.txt'); t.close()",
    ),
    "an unread field of a config that is passed by keyword to a class": Case(
        """
        from dataclasses import dataclass
        @dataclass
        class Config:
            size: int = 2
            lr: float = 0.1
        class Cut:
            def __init__(self, config): self.config = config
            def __call__(self, text): tick(); return text[: self.config.size]
        source, preprocess = ["abcdef"], Cut(config=Config())
        """,
        ("lr: float = 0.1", "lr: float = 0.2"),
        computes=0,
    ),
}
