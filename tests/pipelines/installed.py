"""Installed packages count by their content if they ran, and so do the settings that the program puts on them."""

import re

from tests.pipelines.files import each
from tests.pipelines.harness import Case, installed

OUTER = installed(
    "outer",
    "import inner, idle\nfrom words import STOP\ndef f(x): return inner.f(x)\ndef stop(): return STOP\n"
    "import re\n_PATTERN = re.compile('|'.join(STOP))\ndef clean(): return _PATTERN.sub('', 'ab')\n"
    "import words\nclass Table: rows = [word * 2 for word in words.STOP]\ndef rows(): return Table.rows",
    requires=["inner", "words"],
)
INNER = installed("inner", "def f(x): return x * 2")
OTHERS = installed("idle", "def f(x): return x * 5") | installed("words", "STOP = ['a']")
PLUGINS = installed(
    "plugins",
    "from importlib.metadata import entry_points\ndef names(): return [e.name for e in entry_points(group='demo.steps')]\nAT_IMPORT = names()",
)
OPTIONAL = installed(
    "optional",
    "try: import fast\nexcept ImportError: fast = None\ndef early(): return fast is None\ndef late():\n    try: import fast\n    except ImportError: return 0\n    return 1",
)
TUNED = installed(
    "tuned",
    """
    import contextvars, functools, os, time
    FLAG, LIMIT, OPTIONS, _options, _mode, _cache = False, int(2.0), {"scale": 1}, {}, "a", {}
    STARTED, PID, ORDER = time.time(), os.getpid(), "|".join({"a", "b", "c", "d"})
    def set_option(name, value): _options[name] = value
    def set_mode(mode):
        global _mode
        _mode = mode
    class Config:
        level = 1
        def get(self): return self.level
    config = Config()
    def all(): return FLAG, LIMIT, OPTIONS["scale"], _options.get("x"), _mode, config.get()
    class Catalog:
        def __init__(self): self._all = {"train": Config()}
        def set(self, name, **values): vars(self._all[name]).update(values)
    CATALOG, _settings, _language = Catalog(), None, contextvars.ContextVar("language", default="xx")
    def get_settings():
        global _settings
        _settings = _settings or Config()
        return _settings
    get_cached = functools.cache(lambda: Config())
    def set_language(code): _language.set(code)
    def hidden(): return vars(CATALOG._all["train"]).get("classes"), get_settings().level, get_cached().level, _language.get()
    _words = None
    def words():
        global _words
        if _words is None: _words = ["a"]
        return _words
    def add_word(word): words().append(word)
    def own(x):
        _cache[x] = STARTED, PID, ORDER
        return x
    """,
)
WORKERS = "options = {'workers': 1}"
CAUGHT = "def log(x):\n    try: return float(np.log(x))\n    except {}: return 0"
INNER_FILE = "site/inner/__init__.py"
UPGRADE = "install('inner', 'def f(x): return x * 30', version='2.0')"
NEW_POINT = "install('extra', '', entry_points='[{}]\\nnew = extra:f')"
CUT = "image('a.png', 1); Path('a.png').write_bytes(Path('a.png').read_bytes()[:-25])"
LOAD = """
from PIL import Image, ImageFile
def load():
    try: return len(Image.open('a.png').tobytes())
    except OSError: return 'cut'
"""


def using(expression, edit, computes=2, more="", **options):
    modules = OUTER | INNER | OTHERS | PLUGINS | OPTIONAL | TUNED
    return Case(
        each(expression, "[1, 2]", f"import {re.match('[a-z]+', expression)[0]}", more + "\n#"),
        edit,
        "",
        computes,
        modules=modules,
        **options,
    )


def setting(statement, expression="tuned.all()", computes=2, more="", **options):
    return using(expression, ("\n#", f"\n{statement}"), computes, more, **{"needs_observer": True, **options})


CASES = {
    "an indirect dependency is upgraded": using("outer.f(item)", UPGRADE),
    "an indirect dependency is upgraded, with workers": using("outer.f(item)", UPGRADE, more="options = {'workers': 1}"),
    "a wheel is rebuilt with the same version": using("outer.f(item)", "install('inner', 'def f(x): return x * 3')"),
    "a file is edited in site-packages": using("outer.f(item)", f"Path({INNER_FILE!r}).write_text('def f(x): return x * 3')"),
    "the same wheel is installed again": using("outer.f(item)", "install('inner', 'def f(x): return x * 2')", 0),
    "the user's copy comes before an indirect dependency": using("outer.f(item)", "text('inner.py', 'def f(x): return -x')"),
    "a package of constants is upgraded": using("outer.stop()", "install('words', 'STOP = []', version='2.0')"),
    "a package whose words went into a pattern is upgraded": using("outer.clean()", "install('words', 'STOP = [\"b\"]', version='2.0')"),
    "a package whose words went into a class is upgraded": using("outer.rows()", "install('words', 'STOP = []', version='2.0')"),
    "a package that is only imported is upgraded": using("outer.f(item)", "install('idle', 'def f(x): return 0', version='2.0')", 0),
    "a package that only the loop runs is upgraded": using("outer.f(item)", "install('idle', 'def f(x): return 0', version='2.0')", 0, "import idle\ndef consume(make): return [(e, idle.f(1))[0] for e in make()]"),
    "another package is installed": using("plugins.names()", NEW_POINT.format("console_scripts"), 0),
    "a new entry point": using("plugins.names()", NEW_POINT.format("demo.steps")),
    "a new entry point that is found at import": using("plugins.AT_IMPORT", NEW_POINT.format("demo.steps")),
    "an optional package that was looked for at import is installed": using("optional.early()", "install('fast', '')", needs_observer=True),
    "an optional package that the pass looks for is installed": using("optional.late()", "install('fast', '')"),
    "a flag": setting("tuned.FLAG = True"),
    "a flag by a computed name": setting("for pair in json.loads('{\"FL\\\\u0041G\": true}').items():\n    tuned.__setattr__(*pair)"),
    "a flag that is taken away": using("tuned.all()", ("tuned.FLAG = True", ""), more="tuned.FLAG = True", needs_observer=True),
    "a flag in workers": setting("tuned.FLAG = True", more="options = {'workers': 1}"),
    "a computed limit": setting("tuned.LIMIT = 3"),
    "an entry of a table": setting("tuned.OPTIONS['scale'] = 2"),
    "an option": setting("tuned.set_option('x', 2)"),
    "a setter": setting("tuned.set_mode('b')"),
    "an attribute of a config": setting("tuned.config.level = 2"),
    "an attribute of a class": setting("tuned.Config.level = 2"),
    "a flag that no running code names": setting("tuned.FLAG = True", "tuned.own(item)", 0),
    "values that nobody has set": setting("tuned.own(7)", "tuned.own(item)", 0),
    "a flag that the pipeline sets itself": Case("import tuned\ndef source():\n    tuned.FLAG = True\n    tick(); yield tuned.all()\ndef consume(make): return list(make()), list(make())", "text('other', '')", "", 0, modules=TUNED),
    "an option in workers": setting("tuned.set_option('x', 2)", more=WORKERS),
    "a setter in workers": setting("tuned.set_mode('b')", more=WORKERS),
    "an entry of a table in workers": setting("tuned.OPTIONS['scale'] = 2", more=WORKERS),
    "a list deep in a catalog": using("tuned.hidden()", ("'dog'", "'fox'"), more="tuned.CATALOG.set('train', classes=['dog'])", needs_observer=True),
    "an attribute of settings that are made on first use": setting("tuned.get_settings().level = 2", "tuned.hidden()"),
    "an attribute of settings that a getter caches": setting("tuned.get_cached().level = 2", "tuned.hidden()"),
    "settings that the script only makes": setting("tuned.get_settings(), tuned.get_cached()", "tuned.hidden()", 0),
    "a table that is made on first use": setting("tuned.add_word('b')", "tuned.words()[:]"),
    "an attribute of a config in workers": using("tuned.config.get()", ("level = 2", "level = 3"), more=f"tuned.config.level = 2\n{WORKERS}", needs_observer=True),
    "a context variable": setting("tuned.set_language('de')", "tuned.hidden()"),
    "the object behind a module's functions": setting("calendar.setfirstweekday(6)", "calendar.monthcalendar(2024, item)"),
    "warnings as errors": setting("warnings.simplefilter('error')", "warnings and log(0)", more=CAUGHT.format("RuntimeWarning"), needs_observer=False),
    "warnings as errors, which nothing catches": setting("warnings.simplefilter('error')", "warnings and item", 0),
    "NumPy's errors": setting("numpy.seterr(divide='raise')", "numpy and log(0)", more=CAUGHT.format("FloatingPointError"), needs_observer=False),
    "Pillow's flag for cut files": Case(each("load()", "[1]", LOAD + "#"), ("\n#", "\nImageFile.LOAD_TRUNCATED_IMAGES = True"), CUT, 1, needs_observer=True),
    "Pillow's flag in workers": Case(each("load()", "[1]", LOAD + "options = {'workers': 1}\n#"), ("\n#", "\nImageFile.LOAD_TRUNCATED_IMAGES = True"), CUT, 1, needs_observer=True),
    "an image that the script opens first": Case(each("load()", "[1]", LOAD + "#"), ("\n#", "\nImage.new('L', (1, 1)).save('b.tiff'); Image.open('b.tiff')"), CUT, 0),
    "pandas' options": setting("pandas.set_option('display.precision', 2)", "pandas.Series([1.23456]).to_string()", needs_observer=False),
    "pandas' options in workers": setting("pandas.set_option('display.precision', 2)", "pandas.Series([1.23456]).to_string()", more="options = {'workers': 1}", needs_observer=False),
    "NumPy's print options": setting("numpy.set_printoptions(precision=2)", "numpy.array([1.23456]).__str__()"),
    "the separator of JSON": setting("json.JSONEncoder.item_separator = ','", "json.dumps([1, 2])"),
    "a resolver of YAML's": setting("yaml.SafeLoader.add_implicit_resolver('tag:yaml.org,2002:float', __import__('re').compile('1e3'), ['1'])", "yaml.safe_load('1e3')", needs_observer=False),
    "torch's grad mode": setting("torch.set_grad_enabled(False)", "torch.nn.Sequential(MODEL)(torch.ones(1)).requires_grad", more="MODEL = torch.nn.LayerNorm(1)", needs_observer=False),
    "torch's grad mode, with a tensor": setting("torch.set_grad_enabled(False)", "torch.mul(W, 2).requires_grad", more="W = torch.ones(1, requires_grad=True)", needs_observer=False),
    "torch's grad mode, where the pipeline sets its own": setting("torch.set_grad_enabled(False)", "torch.no_grad()(MODEL)(torch.ones(1))", 0, more="MODEL = torch.nn.LayerNorm(1)"),
    "a tokenizer that splits its special tokens": setting(
        "T.encode_special_tokens = True", "tokenizers.Tokenizer.encode(T, 'a<s>').ids",
        more="T = tokenizers.Tokenizer(tokenizers.models.BPE({'a': 0, 's': 1}, []))\nT.add_special_tokens(['<s>'])", needs_observer=False,
    ),
}  # fmt: skip
