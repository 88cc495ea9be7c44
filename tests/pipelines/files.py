"""Pipelines that read files, through Python and through C."""

from tests.pipelines.harness import Case


def each(expression, source, imports="", more=""):
    """A `preprocess` that gives this of its `item`."""
    return f"{imports}\n{more}\nsource = {source}\ndef preprocess(item):\n    tick()\n    return {expression}\n"


def whole(expression, imports="", more=""):
    """A bare generator over this."""
    return f"{imports}\n{more}\ndef source():\n    tick()\n    yield from {expression}\n"


PICTURES = "sorted(glob.glob('set/images/*.png'))"
PAIRS = "images('set/images/{}.png', 'set/masks/{}.png')"
MASK = "cv2.imread(item.replace('images', 'masks'), 0)"
NEW_MASK = "image('set/masks/2.png', 9)"
TEXTS, DOCUMENTS = "texts('data/{}.txt')", "sorted(Path('data').glob('*.txt'))"
LISTED = "Path('list').read_text()"  # A path that no value holds.
README = "text('data/README.md', '')"


def listed(expression, imports, writer, path):
    """The path comes from a manifest."""
    return Case(
        whole(f"[{expression}]", imports), f"{writer}({path!r}, 2)", f"{writer}({path!r}, 1); text('list', {path!r})", 1
    )


CASES = {
    "a mask beside an image": Case(each(f"cv2.imread(item, 0), {MASK}", PICTURES, "import cv2"), NEW_MASK, PAIRS, 1),
    "the first image's mask": Case(each(MASK, PICTURES, "import cv2"), "image('set/masks/0.png', 9)", PAIRS, 1),
    "a mask, in workers": Case(each(MASK, PICTURES, "import cv2", "options = {'workers': 1}"), NEW_MASK, PAIRS, 1),
    "a mask, in threads": Case(
        each(MASK, PICTURES, "import cv2, concurrent.futures as f", "options = {'workers': f.ThreadPoolExecutor(1)}"), NEW_MASK, PAIRS, 1
    ),
    "a mask, in batches": Case(
        each(f"[{MASK} for item in item]", PICTURES, "import cv2", "options = {'preprocess_batch': 2}"), NEW_MASK, PAIRS, 1
    ),
    "a mask that appears": Case(each(MASK, PICTURES, "import cv2"), NEW_MASK, PAIRS + "; os.remove('set/masks/2.png')", 1),
    "a mask that goes": Case(each(MASK, PICTURES, "import cv2"), "os.remove('set/masks/2.png')", PAIRS, 1),
    "an optional mask": Case(
        each(f"{MASK} if os.path.exists(item.replace('images', 'masks')) else 0", PICTURES, "import cv2"),
        NEW_MASK, PAIRS + "; os.remove('set/masks/3.png')", 1,
    ),
    "a mask from a table": Case(
        each("cv2.imread(MASKS[item], 0)", "range(4)", "import cv2", "MASKS = sorted(glob.glob('set/masks/*'))"), NEW_MASK, PAIRS, 1
    ),
    "a mask beside a cached helper": Case(
        each(f"{MASK}, double(len(item)), double(hash(int(item[-5])))", PICTURES, "import cv2", "double = functools.cache(lambda n: 2 * n)"),
        NEW_MASK, PAIRS, 1,
    ),
    "a library that is imported in mid-pass": Case(
        each("__import__('skimage.io').io.imread(item.replace('images', 'masks'))", PICTURES), NEW_MASK, PAIRS, 1
    ),
    "a sound with another suffix": Case(
        each("soundfile.read(item.with_suffix('.wav'), dtype='int16')[0]", DOCUMENTS, "import soundfile"),
        "sound('data/1.wav', 9)", TEXTS + "\nfor n in range(4): sound(f'data/{n}.wav', n)", 1,
    ),
    "a sound among 12,000": Case(
        each("soundfile.read(f'{ROOT}/{item}.wav', dtype='int16')[0]", "range(0, 12_000, 600)", "import soundfile", "ROOT = 'clips'"),
        "sound('clips/1200.wav', 9)", "for n in range(12_000): sound(f'clips/{n}.wav', 1)", 1,
    ),
    "rows that name a common folder": Case(
        each("cv2.imread(f\"{item['root']}/{item['id']}.png\", 0)", "[{'root': 'set/masks', 'id': n} for n in range(4)]", "import cv2"),
        NEW_MASK, PAIRS, 1,
    ),
    "a folder of frames for each item": Case(
        each("[cv2.imread(p, 0) for p in sorted(glob.glob(item + '/*'))]", "['a', 'b', 'c']", "import cv2"),
        "image('b/0.png', 9)", "images('a/{}.png', 'c/{}.png'); image('b/0.png', 1)", 1,
    ),
    "OpenCV, listed": listed(f"cv2.imread({LISTED}, 0)", "import cv2", "image", "x/a.png"),
    "Pillow, listed": listed(f"np.array(Image.open({LISTED}))", "from PIL import Image", "image", "x/a.png"),
    "soundfile, listed": listed(f"soundfile.read({LISTED})[0]", "import soundfile", "sound", "x/a.wav"),
    "SciPy, listed": listed(f"wavfile.read({LISTED})[1]", "from scipy.io import wavfile", "sound", "x/a.wav"),
    "h5py, listed": listed(f"h5py.File({LISTED})['n'][()]", "import h5py", "hdf", "x/a.h5"),
    "pandas, listed": listed(f"pandas.read_parquet({LISTED})['n'].tolist()", "import pandas", "parquet", "x/a.parquet"),
    "Polars, listed": listed(f"polars.scan_parquet({LISTED}).collect().rows()", "import polars", "parquet", "x/a.parquet"),
    "NumPy, mapped": listed(f"np.load({LISTED}, mmap_mode='r').tolist()", "", "array", "x/a.npy"),
    "SQLite, listed": listed(f"sqlite3.connect({LISTED}).execute('select * from t').fetchall()", "import sqlite3", "database", "x/a"),
    "DuckDB, listed": listed(f"duckdb.connect({LISTED}).sql('from t').fetchall()", "import duckdb", "duck", "x/a.duckdb"),
    "LMDB, listed": listed(f"lmdb.open({LISTED}).begin().get(b'n')", "import lmdb", "lightning", "x/db"),
    "LMDB, read only": listed(f"lmdb.open({LISTED}, readonly=True, lock=False).begin().get(b'n')", "import lmdb", "lightning", "x/db"),
    "tokenizers, listed": listed(f"tokenizers.Tokenizer.from_file({LISTED}).encode('word').ids", "import tokenizers", "vocabulary", "x/t.json"),
    "safetensors": Case(
        whole(f"[safetensors.numpy.load_file({LISTED})]", "import safetensors.numpy"),
        "import safetensors.numpy as s; s.save_file({'w': np.ones(2)}, 'w')",
        "import safetensors.numpy as s; s.save_file({'w': np.zeros(2)}, 'w'); text('list', 'w')", 1,
    ),
    "torch.load": Case(
        whole(f"[torch.load({LISTED})]", "import torch"), "import torch; torch.save(torch.ones(2), 'w')",
        "import torch; torch.save(torch.zeros(2), 'w'); text('list', 'w')", 1,
    ),
    "an h5py root from the environment": Case(
        whole("[h5py.File(os.environ['ROOT'] + '/a.h5')['n'][()]]", "import h5py", "os.environ['ROOT'] = 'x'"), "hdf('x/a.h5', 2)", "hdf('x/a.h5', 1)", 1
    ),
    "an external link in HDF5": Case(
        whole("[h5py.File('top.h5')['n'][()]]", "import h5py"), "hdf('x/a.h5', 2)",
        "hdf('x/a.h5', 1)\nimport h5py\nwith h5py.File('top.h5', 'w') as f: f['n'] = h5py.ExternalLink('x/a.h5', 'n')", 1,
    ),
    "an open HDF5 file": Case(each("FILE['n'][()] + item", "[0, 1]", "import h5py", "FILE = h5py.File('a.h5')"), "hdf('a.h5', 2)", "hdf('a.h5', 1)", 2),
    "a query in a file": Case(
        whole("duckdb.connect().sql(Path('q.sql').read_text()).fetchall()", "import duckdb"), "parquet('x/a.parquet', 2)",
        "parquet('x/a.parquet', 1); text('q.sql', \"from 'x/a.parquet'\")", 1,
    ),
    "a query over a glob that gains a part": Case(
        whole("duckdb.connect().sql(Path('q.sql').read_text()).fetchall()", "import duckdb"), "parquet('x/y/b.parquet', 2)",
        "parquet('x/y/a.parquet', 1); text('q.sql', \"from 'x/**/*.parquet' order by n\")", 1,
    ),
    "DuckDB's threads, started before": Case(
        whole(f"DB.sql({LISTED}).fetchall()", "import duckdb", "DB = duckdb.connect(); options = {'ignore': ['DB']}"), "parquet('x/5.parquet', 99)",
        "for n in range(9): parquet(f'x/{n}.parquet', n)\ntext('list', \"select sum(n) from 'x/*.parquet'\")", 1,
    ),
    "a Polars glob that gains a part": Case(
        whole(f"polars.scan_parquet({LISTED}).collect().rows()", "import polars"), "parquet('x/b.parquet', 2)", "parquet('x/a.parquet', 1); text('list', 'x/*.parquet')", 1
    ),
    "a new partition, with Arrow's threads started before": Case(
        whole(f"pq.read_table({LISTED}).to_pylist()", "import pyarrow.parquet as pq", "pq.read_table('x')"), "parquet('x/k=2/a.parquet', 2)",
        "parquet('x/k=1/a.parquet', 1); text('list', 'x')", 1,
    ),
    "a file that C writes and then reads": Case(
        each("cv2.imwrite('scratch.png', cv2.imread(item, 0)), cv2.imread('scratch.png', 0)", PICTURES, "import cv2"), "image('set/images/1.png', 9)", PAIRS, 1
    ),
    "a file that h5py only writes": Case(whole("[h5py.File('out.h5', 'w').close()]", "import h5py"), "hdf('out.h5', 2)", "hdf('out.h5', 1)", 0),
    "a README in a globbed folder": Case(whole("(p.read_text() for p in sorted(Path(FOLDER).glob('*.txt')))", "", "FOLDER = 'data'"), README, TEXTS, 0),
    "a README in a named folder": Case(each("Path(ROOT, f'{item}.txt').read_text()", "range(4)", "", "ROOT = 'data'"), README, TEXTS, 0),
    "a README under glob.glob": Case(whole("sorted(glob.glob('data/*.txt'))"), README, TEXTS, 0),
    "a README under rglob": Case(whole("sorted(Path('.').rglob('*.txt'))"), README, TEXTS, 0),
    "metrics beside a deep glob": Case(
        whole("(p.read_text() for p in Path('data').glob('**/*.json'))"), "text('runs/metrics.json', 1)", "text('data/a/1.json', 0); text('runs/metrics.json', 0)", 0
    ),
    "a log beside a chained stage": Case(whole("first", "", f"first = stage({DOCUMENTS}, lambda p: p.read_text())"), "text('train.log', 1)", TEXTS, 0),
    "a file under a chained stage": Case(whole("first", "", f"first = stage({DOCUMENTS}, lambda p: p.read_text())"), "text('data/1.txt', 9)", TEXTS, 1),
    "a file that a glob gains": Case(whole("sorted(Path('data').glob('*.txt'))"), "text('data/new.txt', 0)", TEXTS, 1),
    "a file that a deep glob gains": Case(whole("sorted(Path('data').rglob('*.txt'))"), "text('data/a/b/new.txt', 0)", TEXTS, 1),
    "a glob with a fixed ending": Case(whole("sorted(glob.glob('data/*/label'))"), "text('data/b/label', 0)", "text('data/a/label', 0); text('data/b/other', 0)", 1),
    "a glob for each item": Case(each("sorted(glob.glob(f'data/{item}*'))", "range(4)"), "text('data/2_more.txt', 0)", TEXTS, 1),
    "os.walk": Case(whole("sorted(n for _, _, names in os.walk('data') for n in names)"), "text('data/a/new', 0)", TEXTS, 1),
    "os.fwalk": Case(whole("sorted(n for _, _, names, _ in os.fwalk('data') for n in names)"), "text('data/new', 0)", TEXTS, 1),
    "iterdir": Case(whole("sorted(Path('data').iterdir())"), README, TEXTS, 1),
    "a size": Case(each("item.stat().st_size", DOCUMENTS), "text('data/1.txt', 'longer')", TEXTS, 1),
    "a filter by size": Case(whole("(n for n in range(4) if os.path.getsize(f'data/{n}.txt') > 1)"), "text('data/1.txt', 'longer')", TEXTS, 1),
    "a time": Case(whole(f"[max({DOCUMENTS}, key=os.path.getmtime)]"), "os.utime('data/0.txt', (2e9, 2e9))", TEXTS + "; os.utime('data/2.txt', (1.9e9, 1.9e9))", 1),
    "os.access": Case(whole("[os.access('data/' + 'x.txt', os.R_OK)]"), "text('data/x.txt', 0)", TEXTS, 1),
    "somebody's wrapper of os.stat": Case(
        whole("[os.path.exists(chr(120))]", "", "os.stat = (lambda real: lambda *a, **k: real(*a, **k))(os.stat)"), "text('x', 0)", "", 1
    ),
    "a link that is turned": Case(
        whole("[Path(os.path.realpath('latest'), '0.txt').read_text()]"), "os.remove('latest'); os.symlink('b', 'latest')",
        "text('a/0.txt', 1); text('b/0.txt', 2); os.symlink('a', 'latest')", 1,
    ),
    "after a change of folder": Case(
        "import cv2\ndef source():\n    tick()\n    os.chdir('set/masks')\n    found = cv2.imread(chr(50) + '.png', 0)\n    os.chdir('../..')\n    yield found", NEW_MASK, PAIRS, 1
    ),
    "a key that is spelled like an output": Case(
        whole("[h5py.File(p)['n'][()] for p in FILES.values()]", "import h5py", "FILES = {'results_file': 'a.h5', 'run_1': 'b.h5'}"), "hdf('b.h5', 2)", "hdf('a.h5', 1); hdf('b.h5', 1)", 1
    ),
    "a zip archive": Case(
        whole("[zipfile.ZipFile('a.zip').read('0.txt')]", "import zipfile"),
        "import shutil; text('data/0.txt', 9); shutil.make_archive('a', 'zip', 'data')", TEXTS + "; import shutil; shutil.make_archive('a', 'zip', 'data')", 1,
    ),
    "a YAML file that names another": Case(
        whole("[Path(yaml.safe_load(open('c.yaml'))['file']).read_text()]", "import yaml"), "text('data/1.txt', 9)", TEXTS + "; text('c.yaml', 'file: data/1.txt')", 1
    ),
}  # fmt: skip
