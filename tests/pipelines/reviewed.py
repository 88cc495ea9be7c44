"""Pipelines that were written without sight of the other tables. Each expects the right result."""

from tests.pipelines.harness import Case

CASES = {
    "a resolver registered with OmegaConf": Case(
        """
        from omegaconf import OmegaConf
        OmegaConf.register_new_resolver("scaled", lambda n: n * 2)
        source = range(4)
        def preprocess(n):
            tick()
            return n * OmegaConf.load("config.yaml").size
        """,
        ("n * 2", "n * 3"),
        "text('config.yaml', 'size: ${scaled:8}')",
        computes=4,
    ),
    "a constructor registered with YAML": Case(
        """
        import yaml
        def length(loader, node):
            return float(node.value) / 100
        yaml.SafeLoader.add_constructor("!cm", length)
        source = sorted(glob.glob("data/*.yaml"))
        def preprocess(path):
            tick()
            return yaml.safe_load(Path(path).read_text())
        """,
        ("/ 100", "* 10"),
        "for n in range(4): text(f'data/{n}.yaml', f'height: !cm {n}')",
        computes=4,
    ),
    "JAX switched to double precision": Case(
        """
        import jax, jax.numpy as jnp
        jax.config.update("jax_enable_x64", False)
        source = range(4)
        def preprocess(n):
            tick()
            return float(jnp.sqrt(n + 0.1))
        """,
        ('x64", False', 'x64", True'),
        computes=4,
    ),
    "a DuckDB view that is defined at the top": Case(
        """
        import duckdb
        duckdb.sql("create view clean as select n from 'data/*.parquet' where n > 0")
        def source():
            tick()
            yield from duckdb.sql("select n from clean order by n").fetchall()
        """,
        ("n > 0", "n > 1"),
        "for n in range(4): parquet(f'data/{n}.parquet', n)",
        computes=1,
    ),
    "a DuckDB query over a global frame": Case(
        """
        import duckdb, pandas as pd
        ratings = pd.read_csv("ratings.csv")
        def source():
            tick()
            yield from duckdb.sql("select who, avg(stars) from ratings group by who order by who").fetchall()
        """,
        r"text('ratings.csv', 'who,stars\n1,5\n2,1\n')",
        r"text('ratings.csv', 'who,stars\n1,3\n2,4\n')",
        computes=1,
    ),
    "a pandas query with a global threshold": Case(
        """
        import pandas as pd
        LEAST = 1
        source = sorted(glob.glob("data/*.parquet"))
        def preprocess(path):
            tick()
            return pd.read_parquet(path).query("n >= @LEAST").n.tolist()
        """,
        ("LEAST = 1", "LEAST = 2"),
        "for n in range(4): parquet(f'data/{n}.parquet', n)",
        computes=4,
    ),
    "noise from TensorFlow's global generator": Case(
        """
        import tensorflow as tf
        tf.random.set_seed(1)
        source = range(4)
        def preprocess(n):
            tick()
            return n + float(tf.random.normal([]))
        """,
        ("set_seed(1)", "set_seed(2)"),
        warns="random",
    ),
    "a sample from Polars' global generator": Case(
        """
        import polars as pl
        pl.set_random_seed(1)
        def source():
            tick()
            yield from pl.read_csv("rows.csv").sample(5)["n"]
        """,
        ("seed(1)", "seed(2)"),
        r"text('rows.csv', 'n\n' + '\n'.join(map(str, range(100))))",
        warns="random",
    ),
    "hour of day in another time zone": Case(
        """
        import time
        from datetime import datetime
        time.tzset()  # As a process that was not forked does when it starts.
        source = [1_700_000_000 + 3600 * n for n in range(4)]
        def preprocess(stamp):
            tick()
            return datetime.fromtimestamp(stamp).hour
        """,
        {"TZ": "JST-9"},
        computes=4,
    ),
    "a model that the source builds and loads": Case(
        """
        import torch
        def source():
            tick()
            model = torch.nn.Linear(1, 1, bias=False)
            model.load_state_dict(torch.load("model.pt"))
            for n in range(4):
                yield model(torch.tensor([float(n)])).item()
        """,
        "import torch; torch.save({'weight': torch.full((1, 1), 3.0)}, 'model.pt')",
        "import torch; torch.save({'weight': torch.full((1, 1), 2.0)}, 'model.pt')",
        computes=1,
        warns="random",
    ),
    "features from an unshuffled DataLoader": Case(
        """
        import torch
        def source():
            tick()
            for batch in torch.utils.data.DataLoader(torch.from_numpy(np.load("x.npy")), batch_size=2):
                yield from (batch * 2).tolist()
        """,
        "array('x.npy', 7)",
        "array('x.npy', 1)",
        computes=1,
    ),
    "clips with different numbers of frames": Case(
        """
        import cv2
        source = ["walk", "run", "jump", "sit"]
        def preprocess(clip):
            tick()
            return [int(cv2.imread(path).max()) for path in sorted(glob.glob(f"frames/{clip}/*.png"))]
        """,
        "image('frames/jump/0.png', 9)",
        """
        for clip, count in dict(walk=3, run=2, jump=4, sit=2).items():
            for n in range(count): image(f'frames/{clip}/{n}.png', n)
        """,
        computes=1,
    ),
    "masks for the positive rows only": Case(
        """
        import csv, cv2
        source = list(csv.DictReader(Path("rows.csv").read_text().splitlines()))
        def preprocess(row):
            tick()
            pixels = cv2.imread(row["image"], 0)
            mask = cv2.imread(row["image"].replace("images", "masks"), 0) if row["label"] == "1" else 0 * pixels
            return int(pixels.max()), int(mask.max())
        """,
        "image('masks/2.png', 9)",
        r"""
        images('images/{}.png')
        image('masks/0.png', 1); image('masks/2.png', 1)
        text('rows.csv', 'image,label\n' + ''.join(f'images/{n}.png,{1 - n % 2}\n' for n in range(4)))
        """,
        computes=4,  # A row that opens no mask might have had an earlier one from memory.
    ),
    "recordings by id, and a vocabulary loaded once": Case(
        """
        import soundfile
        @functools.cache
        def vocabulary():
            return json.loads(Path("vocabulary.json").read_text())
        source = range(4)
        def preprocess(n):
            tick()
            words = json.loads(Path(f"transcripts/{n}.json").read_text())
            return soundfile.read(f"audio/{n}.wav", dtype="int16")[0].tolist(), [vocabulary()[w] for w in words]
        """,
        """text('transcripts/2.json', '["no"]')""",
        """
        text('vocabulary.json', '{"yes": 1, "no": 2}')
        for n in range(4): sound(f'audio/{n}.wav', n); text(f'transcripts/{n}.json', '["yes"]')
        """,
        computes=1,
    ),
    "a tokenizer that is loaded on first use": Case(
        """
        from tokenizers import Tokenizer
        class Encode:
            def __init__(self, path):
                self.path, self.tokenizer = path, None
            def __call__(self, path):
                tick()
                if self.tokenizer is None:
                    self.tokenizer = Tokenizer.from_file(self.path)
                return self.tokenizer.encode(Path(path).read_text()).ids
        source, preprocess = sorted(glob.glob("data/*.txt")), Encode("tokenizer.json")
        """,
        "text('data/2.txt', 'word')",
        "texts('data/{}.txt'); vocabulary('tokenizer.json', 5)",
        computes=1,
        warns="state",
    ),
    "an HDF5 file that a Dataset opens on first use": Case(
        """
        import h5py, torch
        class Rows(torch.utils.data.Dataset):
            def __init__(self, path):
                self.path, self.file = path, None
            def __len__(self):
                return 3
            def __getitem__(self, index):
                if index >= 3:
                    raise IndexError(index)
                tick()
                if self.file is None:
                    self.file = h5py.File(self.path, "r")
                return int(self.file["n"][index])
        source = Rows("data.h5")
        """,
        "hdf('data.h5', [4, 5, 6])",
        "hdf('data.h5', [1, 2, 3])",
        computes=3,
        warns="state",
    ),
    "a stream of JSON lines from datasets gains a file": Case(
        """
        os.environ.update(HF_HOME=os.path.abspath("hf"), HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1")
        import datasets
        def source():
            yield from datasets.load_dataset("json", data_files="data/*.jsonl", split="train", streaming=True)
        def preprocess(row):
            tick()
            return row["n"] * 2
        """,
        "text('data/4.jsonl', json.dumps({'n': 4}))",
        "for n in range(4): text(f'data/{n}.jsonl', json.dumps({'n': n}))",
        computes=1,
    ),
    "a CSV file through the cache of datasets, and a README": Case(
        """
        os.environ.update(HF_HOME=os.path.abspath("hf"), HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1")
        import datasets
        def source():
            tick()
            yield from datasets.load_dataset("csv", data_files="data/train.csv", split="train")
        """,
        "text('data/README.md', 'Notes')",
        r"text('data/train.csv', 'n\n1\n2\n')",
        computes=0,
    ),
    "MONAI transforms over rows of paths": Case(
        """
        from monai import transforms as T
        chain = T.Compose([T.LoadImaged(["image", "label"]), T.ScaleIntensityRanged("image", 0, 10, 0, 1)])
        source = [{"image": f"images/{n}.npy", "label": f"labels/{n}.npy"} for n in range(4)]
        def preprocess(row):
            tick()
            return {name: value.tolist() for name, value in chain(row).items()}
        """,
        "array('labels/1.npy', 9)",
        "for n in range(4): array(f'images/{n}.npy', n); array(f'labels/{n}.npy', n)",
        computes=1,
    ),
    "a refitted scaler from joblib": Case(
        """
        import joblib
        scaler = joblib.load("scaler.joblib")
        source = sorted(glob.glob("data/*.npy"))
        def preprocess(path):
            tick()
            return scaler.transform(np.load(path)[:, None]).tolist()
        """,
        """
        import joblib, sklearn.preprocessing as p
        joblib.dump(p.StandardScaler().fit([[0], [8]]), 'scaler.joblib')
        """,
        """
        import joblib, sklearn.preprocessing as p
        joblib.dump(p.StandardScaler().fit([[0], [2]]), 'scaler.joblib')
        for n in range(4): array(f'data/{n}.npy', n)
        """,
        computes=4,
    ),
    "archives unpacked into a temporary folder": Case(
        """
        import cv2, tempfile, zipfile
        source = sorted(glob.glob("data/*.zip"))
        def preprocess(path):
            tick()
            with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(path) as archive:
                archive.extractall(folder)
                return [int(cv2.imread(str(p)).max()) for p in sorted(Path(folder).rglob("*.png"))]
        """,
        "import shutil; image('raw/1/scan/a.png', 9); shutil.make_archive('data/1', 'zip', 'raw/1')",
        """
        import shutil
        images('raw/{}/scan/a.png')
        for n in range(4): shutil.make_archive(f'data/{n}', 'zip', f'raw/{n}')
        """,
        computes=1,
    ),
    "a link to the latest release is moved": Case(
        """
        import polars as pl
        def source():
            tick()
            yield from pl.scan_parquet("data/latest/*.parquet").collect()["n"]
        """,
        "os.remove('data/latest'); os.symlink('v2', 'data/latest')",
        "parquet('data/v1/a.parquet', 1); parquet('data/v2/a.parquet', 2); os.symlink('v1', 'data/latest')",
        computes=1,
    ),
    "a partitioned table gains a day": Case(
        """
        import pandas as pd
        def source():
            yield from pd.read_parquet("events").astype({"day": int}).to_dict("records")
        def preprocess(row):
            tick()
            return row["day"] + row["n"]
        """,
        "parquet('events/day=4/part.parquet', 4)",
        "for n in range(4): parquet(f'events/day={n}/part.parquet', n)",
        computes=1,
    ),
    "a step that the configuration names": Case(
        """
        import importlib, yaml
        config = yaml.safe_load(Path("config.yaml").read_text())
        module, name = config["step"].rsplit(".", 1)
        importlib.import_module(module)
        source = range(4)
        def preprocess(n):
            tick()
            return getattr(importlib.import_module(module), name)(n)
        """,
        ("n / 255", "n / 127"),
        "text('config.yaml', 'step: steps.normalize')",
        computes=4,
        modules={"steps.py": "def normalize(n):\n    return n / 255\n"},
    ),
    "a scripted torch function": Case(
        """
        import torch
        @torch.jit.script
        def compress(x: torch.Tensor) -> torch.Tensor:
            return torch.log(x + 1.0)
        source = range(4)
        def preprocess(n):
            tick()
            return compress(torch.tensor(float(n))).item()
        """,
        ("x + 1.0", "x + 2.0"),
        computes=4,
    ),
    "an OpenCV equalizer that is made once": Case(
        """
        import cv2
        clahe = cv2.createCLAHE(clipLimit=2.0, tileGridSize=(2, 2))
        source = sorted(glob.glob("data/*.png"))
        def preprocess(path):
            tick()
            return int(clahe.apply(cv2.imread(path, 0)).sum())
        """,
        ("clipLimit=2.0", "clipLimit=40.0"),
        """
        import cv2
        os.mkdir('data')
        for n in range(4): cv2.imwrite(f'data/{n}.png', np.uint8(np.arange(4096).reshape(64, 64) % 7 + n))
        """,
        computes=4,
    ),
    "images padded in a reused buffer": Case(
        """
        import cv2
        class Pad:
            def __init__(self):
                self.canvas = np.zeros((8, 8), np.uint8)
            def __call__(self, path):
                tick()
                self.canvas[:2, :2] = cv2.imread(path, 0)
                total = int(self.canvas.sum())
                self.canvas[:] = 0
                return total
        source, preprocess = sorted(glob.glob("data/*.png")), Pad()
        """,
        "image('data/1.png', 9)",
        "images('data/{}.png')",
        computes=1,
    ),
    "labels in a defaultdict, and an image without any": Case(
        """
        import collections, cv2
        boxes = collections.defaultdict(list)
        for row in json.loads(Path("annotations.json").read_text()):
            boxes[row["image"]].append(row["box"])
        source = sorted(glob.glob("data/*.png"))
        def preprocess(path):
            tick()
            return int(cv2.imread(path).max()), boxes[Path(path).stem]
        """,
        "image('data/1.png', 9)",
        """
        images('data/{}.png')
        text('annotations.json', json.dumps([{'image': n, 'box': [0, 1]} for n in '013']))
        """,
        computes=3,  # The items from the first change of `boxes` on, and the edited one.
        warns="state",
    ),
    "captions by line number": Case(
        """
        import linecache
        source = range(4)
        def preprocess(n):
            tick()
            return linecache.getline("data/captions.txt", n + 1).strip()
        def consume(make):
            print("first caption:", linecache.getline("data/captions.txt", 1))
            return list(make())
        """,
        r"text('data/captions.txt', 'a\nb\nX\nd\n')",
        r"text('data/captions.txt', 'a\nb\nc\nd\n')",
    ),
    "a lookup table that was loaded before the pass": Case(
        """
        import pandas as pd
        @functools.lru_cache
        def table(name):
            return pd.read_csv(f"tables/{name}.csv").set_index("id")
        print(len(table("prices")), "prices")
        source = range(3)
        def preprocess(n):
            tick()
            return int(table("prices").loc[n, "price"])
        """,
        r"text('tables/prices.csv', 'id,price\n0,1\n1,9\n2,3\n')",
        r"text('tables/prices.csv', 'id,price\n0,1\n1,2\n2,3\n')",
        computes=3,
    ),
}
