"""Tokenizers, Hugging Face datasets and other streams of samples."""

from tests.pipelines.harness import Case

TOKENIZER = """
import tokenizers, transformers
backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "a": 1, "b": 2}, "?"))
backend.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
tok = transformers.PreTrainedTokenizerFast(tokenizer_object=backend)
"""
FAST_TOKENIZER = """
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
    "a chat template asks for the date": Case(
        TOKENIZER
        + """
import time
os.environ["TZ"] = os.environ.get("ZONE", "WEST+12")
time.tzset()
tok.chat_template = "{{ strftime_now('%d') }}{{ messages[0].content }}"
source = ["q"]
def preprocess(text):
    tick()
    return tok.apply_chat_template([{"role": "user", "content": text}], tokenize=False)
""",
        {"ZONE": "EAST-12"},
        warns="time",
        needs_observer=True,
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
    "a WebDataset pipeline maps a function of the script": Case(
        """
        import webdataset as wds
        def decode(sample): tick(); return int(sample["txt"]) + 1
        source = wds.DataPipeline(wds.SimpleShardList("a.tar"), wds.tarfile_to_samples(), wds.map(decode))
        """,
        ("]) + 1", "]) + 2"),
        "import tarfile; text('0.txt', 1); t = tarfile.open('a.tar', 'w'); t.add('0.txt'); t.close()",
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
    "a chat template beside a saved tokenizer is edited": Case(
        """
        import transformers
        @functools.cache
        def tokenizer(): return transformers.AutoTokenizer.from_pretrained("tok")
        source = ["a", "b"]
        def preprocess(text): tick(); return tokenizer().apply_chat_template([{"role": "user", "content": text}], tokenize=False)
        """,
        "text('tok/chat_template.jinja', 'b {{ messages[0].content }}')",
        FAST_TOKENIZER + "        tok.chat_template = 'a {{ messages[0].content }}'; tok.save_pretrained('tok')",
        computes=2,
    ),
    "a collator pads on the other side": Case(
        FAST_TOKENIZER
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
}
