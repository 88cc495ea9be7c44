"""Pipelines that use other threads, other processes, the network, or their surroundings."""

from tests.pipelines.files import DOCUMENTS, TEXTS, each, whole
from tests.pipelines.harness import Case
from tests.pipelines.memory import NEW_TEXT, NEW_WORDS, WITH_WORDS, WORDS

READ = "def read(n): return Path('DATA'.lower(), f'{n}.txt').read_text()"
POOLS = "import concurrent.futures as f, multiprocessing, multiprocessing.pool, queue, threading, time"
FORKS = "multiprocessing.get_context('fork')"
HELPER = f"""
{READ}
JOBS, ANSWERS = queue.Queue(), queue.Queue()
def serve():
    while True:
        ANSWERS.put(read(JOBS.get()))
threading.Thread(target=serve, name='monitor', daemon=True).start()
options = {{'ignore': ['JOBS', 'ANSWERS']}}
"""
MONITOR = """
def monitor():
    while True:
        time.sleep(0.002)
        Path('status').write_text(%s + '.')
threading.Thread(target=monitor, daemon=True).start()
"""
SERVER = """
import http.server, threading, urllib.request
class Handler(http.server.SimpleHTTPRequestHandler):
    protocol_version = 'HTTP/1.1'
    def log_message(self, *_): pass
SERVER = http.server.ThreadingHTTPServer(('127.0.0.1', 0), Handler)
if not os.fork():  # It ends with the program.
    threading.Thread(target=SERVER.serve_forever, daemon=True).start()
    parent = os.getppid()
    while os.getppid() == parent: __import__('time').sleep(0.05)
    os._exit(0)
URL, options = f'http://127.0.0.1:{SERVER.server_port}/words', {'ignore': ['URL']}
"""
GROUP = """
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore
if 'TEST_RANK' in os.environ:
    dist.init_process_group('fake', FakeStore(), rank=int(os.environ['TEST_RANK']), world_size=2)
"""
TOOL = "text('tool.sh', 'cat words')"


def run(command, options=""):
    return f"subprocess.check_output({command}{options})"


CASES = {
    "a pool of its own": Case(whole("f.ThreadPoolExecutor(2).map(read, range(4))", POOLS, READ), NEW_TEXT, TEXTS, 1),
    "an executor from before": Case(whole("POOL.map(read, range(4))", POOLS, READ + "\nPOOL = f.ThreadPoolExecutor(1); POOL.submit(int).result()"), NEW_TEXT, TEXTS, 1),
    "an executor from before, over C": Case(
        whole("POOL.map(lambda n: cv2.imread(f'SET/{n}.png'.lower(), 0), range(4))", POOLS + ", cv2", "POOL = f.ThreadPoolExecutor(1); POOL.submit(int).result()"),
        "image('set/3.png', 9)", "images('set/{}.png')", 1,
    ),
    "a thread pool from before": Case(whole("POOL.imap(read, range(4))", POOLS, READ + "\nPOOL = multiprocessing.pool.ThreadPool(2)"), NEW_TEXT, TEXTS, 1),
    "a helper thread behind a queue": Case(each("JOBS.put(item) or ANSWERS.get()", "range(4)", POOLS, HELPER), NEW_TEXT, TEXTS, 1),
    "a thread named like ours": Case(whole("f.ThreadPoolExecutor(1, 'snapshot-read').map(read, range(4))", POOLS, READ), NEW_TEXT, TEXTS, 1),
    "asyncio's threads": Case(whole("[asyncio.run(asyncio.to_thread(read, 2))]", "import asyncio", READ), NEW_TEXT, TEXTS, 1),
    "a monitor thread": Case(each("time.sleep(0.01)", "range(4)", POOLS, MONITOR % "Path('status').read_text()"), "text('status', '')", "text('status', 0)", 0),
    "a monitor thread over C": Case(
        each("time.sleep(0.01)", "range(4)", POOLS + ", cv2", MONITOR % "str(cv2.imread('a.png', 0))"), "image('a.png', 2)", "image('a.png', 1)", 0
    ),
    "another dataset on another thread": Case(
        each("time.sleep(0.03)", "range(4)", POOLS, READ + "\nf.ThreadPoolExecutor(1).submit(lambda: list(stage(range(4), lambda n: time.sleep(0.02) or read(n), name='other')))"),
        NEW_TEXT, TEXTS, 0,
    ),
    "a file on a command line": Case(each(run("['cat', f'DATA/{item}.txt'.lower()]"), "range(4)", "import subprocess"), NEW_TEXT, TEXTS, 1, "subprocess"),
    "a file in a shell's string": Case(whole(f"[{run(repr('TR A B <WORDS|CAT') + '.lower()', ', shell=True')}]", "import subprocess"), NEW_WORDS, WITH_WORDS, 1, "subprocess"),
    "a glob in a shell's string": Case(whole("[os.popen('CAT DATA/*.TXT'.lower()).read()]"), "text('data/new.txt', 9)", TEXTS, 1, "subprocess"),
    "a file in an option": Case(whole(f"[{run(str(['dd', 'status=none', 'if=2.txt']), ', cwd=chr(100) + chr(97) + chr(116) + chr(97)')}]", "import subprocess"), NEW_TEXT, TEXTS, 1, "subprocess"),
    "a command's output file": Case(each("os.system(f'cp {item} out'), Path('out').read_text()", DOCUMENTS), NEW_TEXT, TEXTS, 1, "subprocess"),
    "a file that only a script names": Case(whole(f"[{run(str(['sh', 'tool.sh']))}]", "import subprocess"), NEW_WORDS, f"{WITH_WORDS}; {TOOL}", None, "subprocess"),
    "a subprocess in workers": Case(each(run("['cat', item]"), DOCUMENTS, "import subprocess", "options = {'workers': 1}"), NEW_TEXT, TEXTS, 1, "subprocess"),
    "a subprocess upstream": Case(
        whole("first", "import subprocess, warnings", f"first = stage(lambda: [{run(str(['sh', 'tool.sh']))}], name='first')\nwarnings.filterwarnings('ignore', '.*.first.')"),
        NEW_WORDS, f"{WITH_WORDS}; {TOOL}", None, "subprocess",
    ),
    "workers upstream": Case(whole("first", "", f"first = stage({DOCUMENTS}, lambda p: p.read_text(), workers=1)"), NEW_TEXT, TEXTS, 1),
    "a process pool of its own": Case(whole(f"{FORKS}.Pool(1).map(read, range(4))", POOLS, READ), NEW_TEXT, TEXTS, None, "subprocess"),
    "a process pool from before": Case(whole("POOL.map(read, range(4))", POOLS, f"{READ}\nPOOL = {FORKS}.Pool(1)"), NEW_TEXT, TEXTS, None, "subprocess"),
    "a DataLoader's workers": Case(
        whole("DataLoader(range(4), None, num_workers=1, collate_fn=read, multiprocessing_context='fork', generator=torch.Generator())", "import torch\nfrom torch.utils.data import DataLoader", READ),
        NEW_TEXT, TEXTS, None, "subprocess",
    ),
    "urllib": Case(whole("[urllib.request.urlopen(URL).read()]", "", SERVER), NEW_WORDS, WITH_WORDS, None, "network"),
    "a session from before": Case(whole("[SESSION.get(URL).text]", "import requests", SERVER + "SESSION = requests.Session(); SESSION.get(URL); options['ignore'] += ['SESSION']"), NEW_WORDS, WITH_WORDS, None, "network"),
    "fsspec over HTTP": Case(whole("[fsspec.filesystem('http').cat(URL)]", "import fsspec", SERVER), NEW_WORDS, WITH_WORDS, None, "network"),
    "random": Case(each("random.random()", "range(2)", "import random", "random.seed(1)"), ("seed(1)", "seed(2)"), "", None, "random"),
    "numpy.random, late": Case(whole("(n == 777 and np.random.rand() for n in range(1000))", "", "np.random.seed(1)"), ("seed(1)", "seed(2)"), "", None, "random"),
    "dropout in a model": Case(each("MODEL(torch.ones(20))", "range(2)", "import torch", "MODEL = torch.nn.Dropout(); torch.manual_seed(1)"), ("seed(1)", "seed(2)"), "", None, "random"),
    "a library's draw": Case(whole("pandas.Series(range(99)).sample(3)", "import pandas", "np.random.seed(1)"), ("seed(1)", "seed(2)"), "", None, "random"),
    "a seeded generator": Case(each("np.random.default_rng([SEED, item]).random()", "range(2)", "", "SEED = 1"), ("SEED = 1", "SEED = 2"), "", 2),
    "a variable that OmegaConf reads": Case(whole("[CONFIG.word]", "from omegaconf import OmegaConf", "CONFIG = OmegaConf.create({'word': '${oc.env:WORD,none}'})"), {"WORD": "x"}, "", 1),
    "a variable that pydantic reads": Case(
        whole("[Settings().word]", "from pydantic_settings import BaseSettings", "class Settings(BaseSettings):\n    word: str = 'none'"), {"WORD": "x"}, "", 1
    ),
    "a variable that expandvars reads": Case(whole("[os.path.expandvars('$WORD')]"), {"WORD": "x"}, "", 1),
    "a terminal's width": Case(whole("tqdm.tqdm(range(2), file=sys.stdout, dynamic_ncols=True)", "import tqdm"), {"COLUMNS": "33"}, "", 0),
    "the rank": Case(whole("[dist.get_rank() if dist.is_initialized() else None]", GROUP), {"TEST_RANK": "1"}, "", 1),
    "another rank": Case(whole("[get_rank()]", "os.environ.setdefault('TEST_RANK', '0')" + GROUP + "from torch.distributed import get_rank"), {"TEST_RANK": "1"}, "", 1),
    "a rank that nothing asks for": Case(whole("[1]", GROUP), {"TEST_RANK": "1"}, "", 0),
    "the rank, under fingerprint=": Case(whole("[dist.is_initialized()]", GROUP, "options = {'fingerprint': 'v1'}"), {"TEST_RANK": "1"}, "", 1),
    "the rank, which WebDataset asks for": Case(whole("webdataset.split_by_node(iter(range(4)))", GROUP + "import webdataset"), {"TEST_RANK": "1"}, "", 1),
    "autocast": Case(
        each("torch.ones(1, 1) @ torch.ones(1, 1)", "[0]", "import torch", "def consume(make):\n    with torch.autocast('cpu', enabled=False): return list(make())"), ("False", "True"), "", 1
    ),
    "autocast in workers": Case(
        each("torch.ones(1, 1) @ torch.ones(1, 1)", "[0]", "import torch\noptions = {'workers': 1}", "def consume(make):\n    with torch.autocast('cpu', enabled=False): return list(make())"),
        ("False", "True"), "", 1,
    ),
    "the decimal context": Case(whole("[decimal.Decimal(1) / 3]", "import decimal", "decimal.getcontext().prec = 5"), ("prec = 5", "prec = 6"), "", 1),
    "a file that is read at import": Case(whole("[settings.WORDS]", "import settings"), NEW_WORDS, WITH_WORDS, 1, modules={"settings.py": f"from pathlib import Path\nWORDS = {WORDS}"}),
}  # fmt: skip
