"""Pipelines that keep something in memory: a loaded file, or state from earlier items."""

from tests.pipelines.files import DOCUMENTS, TEXTS, each, whole
from tests.pipelines.harness import Case

WORDS = "Path('WORDS'.lower()).read_text()"  # No value names it.
WITH_WORDS, NEW_WORDS, NEW_TEXT = TEXTS + "; text('words', 'old')", "text('words', 'new')", "text('data/2.txt', 9)"
HIDDEN = """
results, options = {}, {'ignore': ['results']}
def load(path):
    if path not in results:
        results[path] = %s
    return results[path]
"""
HIDDEN_TEXT, HIDDEN_IMAGE = HIDDEN % "Path(path).read_text()", "import cv2" + HIDDEN % "cv2.imread(path, 0)"
LAZY = f"""
TABLE = None
def table():
    global TABLE
    if TABLE is None:
        TABLE = {WORDS}
    return TABLE
"""
CACHED = "load = functools.lru_cache(9)(lambda path: Path(path).read_text())"
CLASSES = "text('data/a.txt', 'cat'); text('data/b.txt', 'dog'); text('data/c.txt', 'cat')"
NEW_CLASS, FIRST_CLASS = "text('data/d.txt', 'fox')", "text('data/0.txt', 'dog')"


def stateful(state, body, edit=NEW_CLASS, computes=4, warns="state"):
    program = f"import collections, itertools\n{state}\nsource = {DOCUMENTS}\ndef preprocess(path):\n    tick()\n    word = path.read_text()\n"
    return Case(program + "".join(f"    {line}\n" for line in body.splitlines()), edit, CLASSES, computes, warns)


CASES = {
    "a lazy global's file": Case(each("table() + item.read_text()", DOCUMENTS, "", LAZY), NEW_WORDS, WITH_WORDS, 4),
    "an item beside a lazy global": Case(each("table() + item.read_text()", DOCUMENTS, "", LAZY), NEW_TEXT, WITH_WORDS, 1),
    "a lazy global in workers": Case(each("table() + item.read_text()", DOCUMENTS, "options = {'workers': 1}", LAZY), NEW_TEXT, WITH_WORDS, 1),
    "a cached function's file": Case(each("load('WORDS'.lower()) + item.read_text()", DOCUMENTS, "", CACHED), NEW_WORDS, WITH_WORDS, 4),
    "an item beside a cached function": Case(each("load('WORDS'.lower()) + load(item)", DOCUMENTS, "", CACHED), NEW_TEXT, WITH_WORDS, 1),
    "a neighbour from a cache": Case(
        each("load(item) + load(f'data/{max(int(item[5]) - 1, 0)}.txt')", "sorted(glob.glob('data/*'))", "", CACHED), NEW_TEXT, TEXTS, 4
    ),
    "a hidden cache's file": Case(each("load('WORDS'.lower())", "range(4)", "", HIDDEN_TEXT), NEW_WORDS, WITH_WORDS, 4),
    "a hidden cache of shards": Case(each("load(f'data/{item // 2}.txt')", "range(8)", "", HIDDEN_TEXT), NEW_TEXT, TEXTS, 8),
    "a hidden cache of pairs": Case(each("load(f'data/{item}.txt') + load(f'data/{item + 1}.txt')", "range(3)", "", HIDDEN_TEXT), NEW_TEXT, TEXTS, 3),
    "a hidden cache behind a test": Case(
        each("os.path.exists(p := f'data/{item // 2}.txt') and load(p)", "range(8)", "", HIDDEN_TEXT), NEW_TEXT, TEXTS, 2
    ),
    "a hidden cache in a common folder": Case(
        each("load(item['root'] + '/2.txt')", "[{'root': 'data', 'id': n} for n in range(3)]", "", HIDDEN_TEXT), NEW_TEXT, TEXTS, 3
    ),
    "a hidden cache over C": Case(each("load(f'set/{item % 2}.png')", "range(4)", "", HIDDEN_IMAGE), "image('set/1.png', 9)", "images('set/{}.png')", 4),
    "a hidden cache in workers": Case(
        each("load(f'set/{item % 2}.png')", "range(4)", "", HIDDEN_IMAGE + "options['workers'] = 1"), "image('set/1.png', 9)", "images('set/{}.png')", 4
    ),
    "a library's cache": Case(each("linecache.getline('WORDS'.lower(), 1)", "range(3)", "import linecache"), NEW_WORDS, WITH_WORDS, 3),
    "a cache filled before the pass": Case(whole("[load()]", "", f"load = functools.cache(lambda: {WORDS})\nload()"), NEW_WORDS, WITH_WORDS, 1),
    "a bounded cache filled before the pass": Case(each("load('WORDS'.lower())", "range(2)", "", CACHED + "\nload('data/0.txt'); load('words')"), NEW_WORDS, WITH_WORDS, 2),
    "a method's cache filled before the pass": Case(
        whole("[WORDS.get()]", "", f"class Words:\n    @functools.cache\n    def get(self): return {WORDS}\nWORDS = Words(); WORDS.get()"), NEW_WORDS, WITH_WORDS, 1
    ),
    "a cached property filled before the pass": Case(
        whole("[WORDS.all]", "", f"class Words:\n    @functools.cached_property\n    def all(self): return {WORDS}\nWORDS = Words(); WORDS.all"), NEW_WORDS, WITH_WORDS, 1
    ),
    "a cached property filled by the first item": Case(
        each("WORDS.all", "range(3)", "", f"class Words:\n    @functools.cached_property\n    def all(self): return {WORDS}\nWORDS = Words()"), NEW_WORDS, WITH_WORDS, 3
    ),
    "a cache filled before an upstream's pass": Case(
        whole("first", "", f"load = functools.cache(lambda: {WORDS})\nload()\nfirst = stage(lambda: [load()])"), NEW_WORDS, WITH_WORDS, 1
    ),
    "labels as they come": stateful("LABELS = {}", "return LABELS.setdefault(word, len(LABELS))", computes=3),
    "labels in a defaultdict": stateful("LABELS = collections.defaultdict(lambda: len(LABELS))", "return LABELS[word]", computes=3),
    "labels in a list": stateful("NAMES = []", "if word not in NAMES: NAMES.append(word)\nreturn NAMES.index(word)", computes=3),
    "labels after known ones": stateful("LABELS = {'cat': 0}", "return LABELS.setdefault(word, len(LABELS))", computes=2, warns=None),
    "labels in an object": stateful(
        "class Labels:\n    def __init__(self): self.known = {}\n    def of(self, w): return self.known.setdefault(w, len(self.known))\nLABELS = Labels()", "return LABELS.of(word)", computes=3
    ),
    "labels in a class attribute": stateful("class Labels:\n    known = {}", "return Labels.known.setdefault(word, len(Labels.known))", computes=3),
    "duplicates": stateful("SEEN = set()", "if word not in SEEN:\n    SEEN.add(word)\n    yield word", FIRST_CLASS, computes=3),
    "a counter": stateful("COUNT = 0", "global COUNT\nCOUNT += 1\nreturn COUNT"),
    "itertools.count": stateful("IDS = itertools.count()", "return next(IDS)"),
    "a running sum in an array": stateful("TOTAL = np.zeros(1)", "TOTAL[0] += len(word)\nreturn TOTAL[0]"),
    "the item before": stateful("LAST = None", "global LAST\nbefore, LAST = LAST, word\nreturn before"),
    "the first item as a reference": stateful("FIRST = None", "global FIRST\nif FIRST is None: FIRST = word\nreturn FIRST", FIRST_CLASS, warns=None),
    "a generator that counts": Case(whole("CALLS.append(1) or [WORD]", "", "CALLS, WORD = [], 'a'"), ("[], 'a'", "[], 'b'"), "", 1),
}  # fmt: skip
