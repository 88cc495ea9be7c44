"""Pipelines from a third review, written without sight of the other tables."""

from tests.pipelines.harness import Case

TOKENIZER = """
        import tokenizers, transformers
        backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "a": 1, "b": 2}, "?"))
        backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
        tok = transformers.PreTrainedTokenizerFast(tokenizer_object=backend)
"""
SHARD = """
import webdataset
with webdataset.TarWriter("shard-{}.tar") as sink: sink.write({{"__key__": "a", "cls": {}}})
"""

CASES = {
    "a scaler is fitted on a table that changes": Case(
        """
        import pandas as pd
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import FunctionTransformer, StandardScaler
        model = make_pipeline(FunctionTransformer(np.log1p), StandardScaler()).fit(pd.read_csv("train.csv").to_numpy())
        source = [1.0, 2.0]
        def preprocess(x): tick(); return model.transform([[x]]).tolist()
        """,
        "text('train.csv', 'n\\n1\\n9\\n')",
        "text('train.csv', 'n\\n1\\n5\\n')",
        computes=2,
    ),
    "the analyzer of a pickled vectorizer is edited": Case(
        """
        import joblib
        def source():
            vectorizer = joblib.load("vectorizer.joblib")
            tick(); yield vectorizer.transform(["A a b"]).toarray().tolist()
        """,
        ("text.split()", "text.lower().split()"),
        """
        import joblib
        from sklearn.feature_extraction.text import CountVectorizer
        sys.path.insert(0, os.getcwd())
        import words
        joblib.dump(CountVectorizer(analyzer=words.split).fit(["a b"]), "vectorizer.joblib")
        """,
        computes=1,
        modules={"words.py": "def split(text): return text.split()"},
    ),
    "the mapped function of a streaming dataset is edited": Case(
        """
        import datasets, helpers
        rows = datasets.Dataset.from_dict({"n": [1, 2]}).to_iterable_dataset().map(helpers.scale)
        def source():
            for row in rows: tick(); yield row
        """,
        ("FACTOR = 2", "FACTOR = 3"),
        computes=2,
        modules={"helpers.py": "FACTOR = 2\ndef scale(row): return {'n': row['n'] * FACTOR}"},
    ),
    "the transform of a dataset is edited": Case(
        """
        import datasets, helpers
        source = datasets.Dataset.from_dict({"n": [1, 2]}).with_transform(helpers.scale)
        def preprocess(row): tick(); return row["n"]
        """,
        ("n * 2", "n * 3"),
        computes=2,
        modules={"helpers.py": "def scale(batch): return {'n': [n * 2 for n in batch['n']]}"},
    ),
    "a saved dataset is split with another seed": Case(
        """
        import datasets
        train = datasets.load_from_disk("saved").train_test_split(test_size=0.5, seed=1)["train"]
        def source():
            for row in train: tick(); yield row["n"]
        """,
        ("seed=1", "seed=2"),
        "import datasets; datasets.Dataset.from_dict({'n': list(range(8))}).save_to_disk('saved')",
        computes=4,
    ),
    "a shard in a brace pattern is written again": Case(
        """
        import webdataset as wds
        shards = wds.WebDataset("shard-{0..1}.tar", shardshuffle=False).decode().to_tuple("cls")
        def source():
            for (label,) in shards: tick(); yield label
        """,
        SHARD.format(1, 7),
        SHARD.format(0, 0) + SHARD.format(1, 1),
        computes=2,
    ),
    "a window of a MONAI chain is widened": Case(
        """
        from monai import transforms as T
        chain = T.Compose([T.LoadImaged("image"), T.ScaleIntensityRanged("image", 0, 10, 0.0, 1.0), T.ToNumpyd("image")])
        source = [{"image": "a.npy"}, {"image": "b.npy"}]
        def preprocess(row): tick(); return chain(row)["image"].tolist()
        """,
        ("0, 10,", "0, 20,"),
        "array('a.npy', 1); array('b.npy', 2)",
        computes=2,
    ),
    "one frame of an image collection is redrawn": Case(
        """
        from skimage import io
        frames = io.ImageCollection("frames/*.png")
        source = range(4)
        def preprocess(n): tick(); return frames[n].tolist()
        """,
        "image('frames/3.png', 9)",
        "images('frames/{}.png')",
    ),
    "a variable overrides the env file of the settings": Case(
        """
        from pydantic_settings import BaseSettings, SettingsConfigDict
        class Settings(BaseSettings):
            model_config = SettingsConfigDict(env_file=".env", env_prefix="JOB_")
            scale: int = 1
        source = [1, 2]
        def preprocess(n): tick(); return n * Settings().scale
        """,
        {"JOB_SCALE": "5"},
        "text('.env', 'JOB_SCALE=2')",
        computes=2,
    ),
    "a learning rate beside an unpacked section changes": Case(
        """
        from omegaconf import OmegaConf
        cfg = OmegaConf.load("job.yaml")
        def crop(text, start, size): return text[start : start + size]
        source = ["abcdef"]
        def preprocess(text): tick(); return crop(text, **cfg.crop)
        """,
        "text('job.yaml', 'lr: 0.2\\nsize: 2\\ncrop:\\n  start: 1\\n  size: ${size}')",
        "text('job.yaml', 'lr: 0.1\\nsize: 2\\ncrop:\\n  start: 1\\n  size: ${size}')",
        computes=0,
    ),
    "a class that a config names by its dotted path is edited": Case(
        """
        import importlib
        from omegaconf import OmegaConf
        cfg = OmegaConf.create({"step": {"_target_": "steps.Scale", "by": 2}})
        def instantiate(node):
            module, _, name = node._target_.rpartition(".")
            return getattr(importlib.import_module(module), name)(node.by)
        def source():
            step = instantiate(cfg.step)
            tick(); yield step(3)
        """,
        ("n * self.by", "n + self.by"),
        computes=1,
        modules={
            "steps.py": "class Scale:\n    def __init__(self, by): self.by = by\n    def __call__(self, n): return n * self.by"
        },
    ),
    "a hook takes features from another layer": Case(
        """
        import torch
        torch.manual_seed(0)
        net = torch.nn.Sequential(torch.nn.Linear(1, 2), torch.nn.Tanh(), torch.nn.Linear(2, 2)).eval()
        LAYER = 0
        def source():
            found = []
            handle = net[LAYER].register_forward_hook(lambda module, args, out: found.append(out))
            with torch.inference_mode(): net(torch.ones(1))
            handle.remove()
            tick(); yield found[0].tolist()
        """,
        ("LAYER = 0", "LAYER = 1"),
        computes=1,
    ),
    "a traced model is exported again": Case(
        """
        import torch, warnings
        warnings.simplefilter("ignore", FutureWarning)
        net = torch.jit.load("net.pt")
        source = [-1.0, 2.0]
        def preprocess(x): tick(); return net(torch.tensor([x])).tolist()
        """,
        "import torch; torch.jit.trace(torch.nn.Tanh(), torch.ones(1)).save('net.pt')",
        "import torch; torch.jit.trace(torch.nn.ReLU(), torch.ones(1)).save('net.pt')",
        computes=2,
    ),
    "the collate function of a loader is edited": Case(
        """
        import torch, helpers
        loader = torch.utils.data.DataLoader([[1], [2, 3]], batch_size=2, collate_fn=functools.partial(helpers.pad, width=3))
        def source():
            for batch in loader: tick(); yield batch
        """,
        ("[0] *", "[-100] *"),
        computes=1,
        modules={"helpers.py": "def pad(rows, width): return [row + [0] * (width - len(row)) for row in rows]"},
    ),
    "a chat template beside a saved tokenizer is edited": Case(
        """
        import transformers
        @functools.cache
        def tokenizer(): return transformers.AutoTokenizer.from_pretrained("tok")
        source = ["a", "b"]
        def preprocess(text): tick(); return tokenizer().apply_chat_template([{"role": "user", "content": text}], tokenize=False)
        """,
        "text('tok/chat_template.jinja', 'b {{ messages[0].content }}')",
        TOKENIZER + "        tok.chat_template = 'a {{ messages[0].content }}'; tok.save_pretrained('tok')",
        computes=2,
    ),
    "a collator pads on the other side": Case(
        TOKENIZER
        + """
        tok.pad_token = "?"
        tok.padding_side = "right"
        collate = transformers.DataCollatorWithPadding(tok, return_tensors="np")
        source = [["a", "a b"]]
        def preprocess(texts): tick(); return collate([tok(text) for text in texts])["input_ids"].tolist()
        """,
        ('"right"', '"left"'),
        computes=1,
    ),
    "the encoder of a teacher gets new weights": Case(
        """
        import torch, transformers
        teacher = transformers.AutoModel.from_pretrained("teacher").eval()
        source = [[1, 2]]
        @torch.no_grad()
        def preprocess(ids): tick(); return teacher(torch.tensor([ids])).last_hidden_state.tolist()
        """,
        "import torch, transformers as t; torch.manual_seed(1); t.BertModel(t.BertConfig.from_pretrained('teacher')).save_pretrained('teacher')",
        "import torch, transformers as t; torch.manual_seed(0); t.BertModel(t.BertConfig(vocab_size=4, hidden_size=4, num_hidden_layers=1, num_attention_heads=1, intermediate_size=4)).save_pretrained('teacher')",
        computes=1,
    ),
    "a lazy frame holds a function of another module": Case(
        """
        import polars as pl, helpers
        plan = pl.scan_parquet("a.parquet").map_batches(helpers.scale)
        def source():
            tick(); yield plan.collect()["n"].to_list()
        """,
        ("frame * 2", "frame * 3"),
        "parquet('a.parquet', 1)",
        computes=1,
        modules={"helpers.py": "def scale(frame): return frame * 2"},
    ),
    "a partition joins an Arrow dataset that was opened earlier": Case(
        """
        import pyarrow.dataset as ds
        table = ds.dataset("events", partitioning="hive")
        def source():
            for batch in table.to_batches(filter=ds.field("day") > 0): tick(); yield batch.to_pydict()
        """,
        "parquet('events/day=2/0.parquet', 2)",
        "parquet('events/day=1/0.parquet', 1)",
        computes=2,
    ),
    "a query reads a frame by its variable's name": Case(
        """
        import duckdb, pandas as pd
        labels = pd.read_csv("labels.csv")
        QUERY = Path("query.sql")
        def source():
            tick(); yield duckdb.sql(QUERY.read_text()).fetchall()
        """,
        "text('labels.csv', 'n\\n2\\n')",
        "text('labels.csv', 'n\\n1\\n'); text('query.sql', 'select n from labels')",
        computes=1,
    ),
    "a pandas accessor of another module is edited": Case(
        """
        import pandas as pd
        import accessors
        def source():
            tick(); yield pd.Series([" A "]).tidy.text().tolist()
        """,
        ("str.strip()", "str.strip().str.lower()"),
        computes=1,
        modules={
            "accessors.py": """
            import pandas as pd
            @pd.api.extensions.register_series_accessor("tidy")
            class Tidy:
                def __init__(self, series): self.series = series
                def text(self): return self.series.str.strip()
            """
        },
    ),
    "groups are made by another column": Case(
        """
        import pandas as pd
        frame = pd.DataFrame({"user": [1, 1, 2], "day": [1, 2, 2], "n": [3, 4, 5]})
        source = frame.groupby("user")
        def preprocess(pair): tick(); return pair[1]["n"].tolist()
        """,
        ('groupby("user")', 'groupby("day")'),
        computes=2,
    ),
    "a member of a virtual HDF5 dataset is written again": Case(
        """
        import h5py
        volume = h5py.File("all.h5")["n"]
        source = [0]
        def preprocess(n): tick(); return int(volume[n])
        """,
        "hdf('part.h5', [7])",
        """
        import h5py
        hdf('part.h5', [1])
        layout = h5py.VirtualLayout((1,), "i8")
        layout[:] = h5py.VirtualSource("part.h5", "n", (1,))
        with h5py.File("all.h5", "w") as file: file.create_virtual_dataset("n", layout)
        """,
        computes=1,
    ),
    "a dataset opens its LMDB at the first item": Case(
        """
        import lmdb, torch
        class Records(torch.utils.data.Dataset):
            def __init__(self, path): self.path = path
            def __len__(self): return 2
            def __getitem__(self, n):
                if not hasattr(self, "env"): self.env = lmdb.open(self.path, readonly=True, lock=False)
                with self.env.begin() as transaction: tick(); return int(transaction.get(b"n")) + n
        records = Records("store")
        def source():
            for n in range(len(records)): yield records[n]
        """,
        "lightning('store', 7)",
        "lightning('store', 1)",
        computes=2,
    ),
    "the clip limit of an equalizer is raised": Case(
        """
        import cv2
        clahe = cv2.createCLAHE(clipLimit=1.0, tileGridSize=(1, 1))
        source = [0]
        def preprocess(n): tick(); return int(clahe.apply(np.arange(4096, dtype=np.uint8).reshape(64, 64) // 16).sum())
        """,
        ("clipLimit=1.0", "clipLimit=40.0"),
        computes=1,
    ),
    "a font for rendered text grows": Case(
        """
        from PIL import Image, ImageDraw, ImageFont
        font = ImageFont.load_default(size=10)
        source = ["a", "b"]
        def preprocess(word):
            tick(); canvas = Image.new("L", (32, 32))
            ImageDraw.Draw(canvas).text((0, 0), word, fill=255, font=font)
            return int(np.asarray(canvas).sum())
        """,
        ("size=10", "size=20"),
        computes=2,
    ),
    "one clip of a manifest is recorded again": Case(
        """
        import pandas as pd, soundfile
        source = pd.read_csv("clips.csv").to_dict("records")
        def preprocess(row):
            with soundfile.SoundFile(f"audio/{row['id']}.wav") as clip: tick(); return clip.read(dtype="int16").tolist()
        """,
        "sound('audio/b.wav', 7)",
        "text('clips.csv', 'id\\na\\nb\\n'); sound('audio/a.wav', 1); sound('audio/b.wav', 2)",
        computes=1,
    ),
    "a registered overload is edited": Case(
        """
        import base, plugin
        source = [1, "a"]
        def preprocess(value): tick(); return base.encode(value)
        """,
        ("value.upper()", "value * 2"),
        computes=2,
        modules={
            "base.py": "import functools\n@functools.singledispatch\ndef encode(value): return value",
            "plugin.py": "import base\n@base.encode.register\ndef _(value: str): return value.upper()",
        },
    ),
    "a vectorized function of another module is edited": Case(
        """
        import helpers
        bucket = np.frompyfunc(helpers.bucket, 1, 1)
        source = [[1, 25]]
        def preprocess(ages): tick(); return bucket(np.array(ages)).tolist()
        """,
        ("// 10", "// 5"),
        computes=1,
        modules={"helpers.py": "def bucket(age): return age // 10"},
    ),
    "an optimizer beside the function that cuts windows is edited": Case(
        """
        import torch, project
        tokens = np.memmap("tokens.bin", np.uint16, "r")
        source = range(2)
        def preprocess(n): tick(); return project.window(tokens, n).tolist()
        """,
        ("lr=0.1", "lr=0.2"),
        "np.arange(8, dtype=np.uint16).tofile('tokens.bin')",
        computes=0,
        modules={
            "project.py": """
            import torch
            def window(tokens, n): return torch.from_numpy(tokens[n * 4 : n * 4 + 4].astype("int64"))
            def optimizer(model): return torch.optim.SGD(model.parameters(), lr=0.1)
            """
        },
    ),
}
