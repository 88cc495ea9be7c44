"""Pipelines that ask for the date or for entropy, and those that only seem to."""

from tests.pipelines.harness import Case, installed

IMPORTS = "import datetime, logging, random, secrets, tempfile, time, uuid\n"
FIELD = "import pydantic\nclass Row(pydantic.BaseModel):\n    made: object = pydantic.Field(default_factory={})"
GPU = installed(
    "gpu",
    """
    import torch
    class Generator:
        offset = 0
        def get_offset(self): return self.offset
    torch.cuda.default_generators = (Generator(),)
    def draw(): torch.cuda.default_generators[0].offset += 4
    """,
)
RARE = """
import rare, threading
threading.Thread(target=threading.Event().wait, daemon=True).start()
def source():
    tick(); yield from map(rare.f, range(6000))
"""


def case(body, warns=None, more="", **options):
    """What it gives does not show in the elements, so that runs can be compared."""
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    program = f"{IMPORTS}{more}\nsource = [1, 2]\ndef preprocess(item):\n    tick()\n{lines}"
    return Case(program, "text('other', '')", "", None if warns else 0, warns, is_edit_harmless=True, **options)


CASES = {
    "today": case("return datetime.date.today().year > 2000", "time"),
    "now, imported inside the function": case("from datetime import datetime as d\nreturn d.now().year > 2000", "time"),
    "the date in a condition": case("if time.strftime('%Y') > '2000': return item", "time"),
    "the age of a row": case("return time.time() - item > 0", "time"),
    "the date from a helper": case("return stamp() > '2000'", "time", "def stamp(): return datetime.datetime.now().isoformat()"),
    "the date in a list": case("rows = []\nrows.append(time.time())\nreturn len(rows)", "time"),
    "today as a text": case("return np.datetime64('today') > np.datetime64('2000')", "time"),
    "pandas' now": case("return pandas.Timestamp.now().year > 2000", "time", "import pandas"),
    "the date as the default of a field": case("return Row().made.year > 2000", "time", "import dataclasses\n@dataclasses.dataclass\nclass Row:\n    made: object = dataclasses.field(default_factory=datetime.datetime.now)", needs_observer=True),
    "the date in workers": case("return datetime.date.today().year > 2000", "time", "options = {'workers': 1}"),
    "the date for the second item only": case("return item == 2 and datetime.date.today().year > 2000", "time"),
    "a date that is given": case("return (DAY or datetime.date.today()).year", None, "DAY = datetime.date(2020, 1, 1)", needs_observer=True),
    "a time that is given": case("return time.strftime('%Y', time.gmtime(item))"),
    "a stopwatch": case("start = time.time()\nresult = item * 2\nif time.time() - start > 60: print('slow')\nreturn result"),
    "a stopwatch of dates": case("start = datetime.datetime.now()\nlogging.info('took %s', datetime.datetime.now() - start)\nreturn item"),
    "a deadline": case("deadline = time.time() + 60\nwhile time.time() < deadline: return item"),
    "a stopwatch that the script has started": case("print(f'{time.time() - START:.1f} s')\nreturn item, time.time() - START < 60", None, "START, options = time.time(), {'ignore': ['START']}"),
    "the date in a log": case("print(f'[{datetime.datetime.now():%H:%M}] {item}')\nreturn item"),
    "the date from a helper in a log": case("print(stamp(), item)\nreturn item", None, "def stamp(): return datetime.datetime.now().isoformat()"),
    "the date for a helper that logs": case("say(time.ctime(), item)\nreturn item", None, "def say(*words): print(*words)"),
    "the date in a buffer": case("csv.writer(out := io.StringIO()).writerow([time.ctime()])\nreturn out.getvalue() > ''", "time", "import csv, io"),
    "the date as the default of a library's field": case("return Row().made.year > 2000", "time", FIELD.format("datetime.datetime.now")),
    "uuid4 as the default of a library's field": case("return len(Row().made.hex)", "random", FIELD.format("uuid.uuid4")),
    "a generator that is seeded before it draws": case("rng = random.Random()\nrng.seed(item)\nreturn rng.random()"),
    "a generator that may be seeded": case("rng = random.Random()\nif item > 5: rng.seed(item)\nreturn rng.random() < 2", "random"),
    "a stand-in for a GPU's generator": case("gpu.draw()", "random", "import gpu", modules=GPU),
    "a rare draw in a library, beside another thread": Case(RARE, "text('other', '')", warns="random", modules=installed("rare", "import random\ndef f(n): return n == 5000 and random.random() > 2"), needs_observer=True, is_edit_harmless=True),
    "uuid4": case("return len(uuid.uuid4().hex)", "random"),
    "urandom": case("return len(urandom(4))", "random", "from os import urandom"),
    "secrets": case("return secrets.choice('aa')", "random"),
    "a generator without a seed": case("return random.Random().random() < 2", "random"),
    "NumPy's generator without a seed": case("return np.random.default_rng().random() < 2", "random"),
    "NumPy's generator with None for a seed": case("seed = None\nreturn np.random.RandomState(seed).rand() < 2", "random"),
    "a library's generator without a seed": case("return skimage.util.random_noise(np.zeros(1)).shape", "random", "import skimage.util"),
    "NumPy's older generator with a seed": case("return np.random.RandomState(item).rand(), copy.deepcopy(np.random.default_rng(item)).random()", None, "import copy"),
    "an id that is named": case("return uuid.uuid5(uuid.NAMESPACE_URL, str(item)).hex"),
    "a temporary folder": case("with tempfile.TemporaryDirectory(): return item"),
    "a choice among one": case("return random.choice([item]), random.sample([item], 1), random.randrange(1), random.choices([item]), np.random.choice([item])"),
    "a choice among one, and one among two": case("return random.choice([item]), random.choice('aa')", "random"),
    "a question about the machine": case("return bool([platform.processor(), platform.architecture(), joblib.cpu_count(True)])", None, "import joblib, platform"),
}  # fmt: skip
