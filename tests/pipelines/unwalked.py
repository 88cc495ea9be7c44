"""Code of the user's that runs, and that no walk from the pipeline reaches."""

from tests.pipelines.files import each, whole
from tests.pipelines.harness import Case, installed

HOST = installed(
    "host",
    """
    import functools
    STEPS, HOOKS = {}, []
    def register(name, step): STEPS[name] = step
    def run(name, x): return STEPS[name](x)
    def by_name(module, name, x): return getattr(sys.modules[module], name)(x)
    def plain(x): return x
    def through(x): return plain(x)
    def on_a_thread(name, x):
        with concurrent.futures.ThreadPoolExecutor(1) as pool: return pool.submit(run, name, x).result()
    def describe(function): return function.__doc__
    def hints(function): return str(typing.get_type_hints(function))
    @functools.singledispatch
    def convert(x): return x
    class Base:
        def step(self, x): return x
        def __call__(self, x): return self.step(x)
    class Plugin:
        def __init_subclass__(cls): HOOKS.append(cls)
    def all_plugins(x): return [cls().apply(x) for cls in HOOKS]
    def _chain():
        hooks = []
        def add(hook): hooks.append(hook)
        def chained(x): return [hook(x) for hook in hooks]
        return add, chained
    add, chained = _chain()
    def derived(x): return [cls()(x) for cls in Base.__subclasses__()]
    def cut(x, most=10): return min(x, most)
    import concurrent.futures, sys, typing
    """,
)
TWO, THREE = "def two(x): return x * 2\n", "def three(x): return x * 3\n"
FACTOR, OTHER_FUNCTION = ("x * 2", "x * 20"), ("'a', two", "'a', three")
SCALE = "class Scale:\n    def __init__(self, k): self.k = k\n    def __call__(self, x): return x * self.k\n"
LITE = "import sqlite3\nDB, options = sqlite3.connect(''), {'ignore': ['DB']}\n"
FORKED = """import multiprocessing
def work(x): return host.run('a', x)
def apart(x):
    with multiprocessing.get_context('fork').Pool(1) as pool: return pool.apply(work, [x])
"""
QUERY = "DB.execute('select f(?)', [item]).fetchone()"


def hosted(expression, program, edit, computes=2, warns=None):
    return Case(
        each(expression, "[1, 2]", "import host", program), edit, "", computes, warns, HOST, needs_observer=True
    )


def plain(expression, program, edit, computes=2, warns=None, **more):
    return Case(each(expression, "[1, 2]", "", program), edit, "", computes, warns, **more)


RUN = "host.run('a', item)"
CASES = {
    "a registered class of constants": hosted("host.STEPS['a'].k", "class Small: k = 2\nhost.register('a', Small)", ("k = 2", "k = 3")),
    "a registered object in workers": hosted(RUN, SCALE + "host.register('a', Scale(2))\noptions = {'workers': 1}", ("Scale(2)", "Scale(3)")),
    "a getter of a registered function": hosted(RUN, "get = functools.cache(lambda: [2])\nget()\nhost.register('a', lambda x: x * get()[0])", ("\nget()", "\nget()[0] = 3")),
    "a mock that counts its calls": hosted("host.through(item)", "from unittest import mock\nmock.patch('host.plain', return_value=2).start()", ("value=2", "value=3")),
    "a new hook in a library's closure": hosted("host.chained(item)", TWO + "#", ("\n#", "\nhost.add(two)")),
    "a new subclass that a library looks for": hosted("host.derived(item)", "#", ("\n#", "\nclass New(host.Base): pass")),
    "the defaults of a library's function": hosted("host.cut(item)", "#", ("\n#", "\nhost.cut.__defaults__ = (1,)")),
    "a registered clock": hosted("host.run('a', None).year * item", "import datetime\nhost.register('a', datetime.datetime.now)", ("* item", "* -item"), warns="time"),
    "a registered function in a forked pool": hosted("apart(item)", FORKED + TWO + "host.register('a', two)", FACTOR, warns="subprocess"),
    "a file in memory": plain("fsspec.filesystem('memory').cat('/' + 'ba'[::-1])", "import fsspec\nfsspec.filesystem('memory').pipe('/ab', b'old')", ("old", "new")),
    "a file in memory that the pipeline writes": plain("FS.pipe('/' + str(item), b'.') or FS.cat('/' + str(item))", "import fsspec\nFS, options = fsspec.filesystem('memory'), {'ignore': ['FS']}\n#", ("\n#", "\n# new"), 0),
    "a registered function is edited": hosted(RUN, TWO + "host.register('a', two)", FACTOR),
    "another function is registered": hosted(RUN, TWO + THREE + "host.register('a', two)", OTHER_FUNCTION),
    "a registered function that does not run is edited": hosted(RUN, TWO + THREE + "host.register('a', three); host.register('b', two)", FACTOR, 0),
    "a registered function gains a docstring": hosted(RUN, TWO + "host.register('a', two)", ("return x * 2", "'Doubles.'; return x * 2"), 0),
    "a value of a registered function": hosted(RUN, "K = 2\nhost.register('a', lambda x: x * K)", ("K = 2", "K = 3")),
    "an unread field of a registered function's config": hosted(RUN, "C = {'k': 2, 'lr': 1}\nhost.register('a', lambda x: x * C['k'])", ("'lr': 1", "'lr': 2"), 0),
    "a registered closure": hosted(RUN, "host.register('a', (lambda k: lambda x: x * k)(2))", ("(2))", "(3))")),
    "a registered closure of a factory that the pipeline uses too": hosted(f"make(1)({RUN})", "def make(k): return lambda x: x * k\nhost.register('a', make(2))", ("make(2)", "make(3)")),
    "a registered partial": hosted(RUN, "def scale(k, x): return x * k\nhost.register('a', functools.partial(scale, 2))", ("scale, 2", "scale, 3")),
    "a registered object": hosted(RUN, SCALE + "host.register('a', Scale(2))", ("Scale(2)", "Scale(3)")),
    "a registered function on a library's thread": hosted("host.on_a_thread('a', item)", TWO + "host.register('a', two)", FACTOR),
    "a registered function in threads as workers": hosted(RUN, TWO + "host.register('a', two)\nimport concurrent.futures as f\noptions = {'workers': f.ThreadPoolExecutor(2)}", FACTOR),
    "a registered function that counts its calls": hosted(RUN, "SEEN = []\nhost.register('a', lambda x: SEEN.append(x) or len(SEEN))", ("[1, 2]", "[3, 1, 2]"), 3, "state"),
    "a subclass that registers itself": hosted("host.all_plugins(item)", "class Mine(host.Plugin):\n    def apply(self, x): return x * 2", FACTOR),
    "a second subclass that registers itself": hosted("host.all_plugins(item)", "class Mine(host.Plugin):\n    def apply(self, x): return x * 2\n#", ("\n#", "\nclass More(Mine): pass")),
    "an overload of a library's function": hosted("host.convert(item)", TWO + "host.convert.register(int, two)", FACTOR),
    "a new overload of a library's function": hosted("host.convert(item)", TWO + "#", ("\n#", "\nhost.convert.register(int, two)")),
    "a function that a library finds by name": hosted("host.by_name('__main__', 'TWO'.lower(), item)", TWO, FACTOR),
    "a patch of a library's function": hosted("host.through(item)", TWO + "host.plain = two", FACTOR),
    "a new patch of a library's function": hosted("host.through(item)", TWO + "#", ("\n#", "\nhost.plain = two")),
    "a patch that is taken away": hosted("host.through(item)", TWO + "host.plain = two", ("host.plain = two", "")),
    "a patch with another library's function": hosted("host.through(item)", "#", ("\n#", "\nhost.plain = str")),
    "a new patch of a library's method": hosted("host.Base()(item)", "#", ("\n#", "\nhost.Base.step = lambda self, x: -x")),
    "a patch that the pipeline does not run": hosted("host.through(item)", TWO + "host.describe = two", FACTOR, 0),
    "a docstring that a library reads": hosted("host.describe(tool)", "def tool(): 'Old.'", ("Old", "New")),
    "an annotation that a library reads": hosted("host.hints(tool)", "def tool(x: int): pass", ("x: int", "x: str")),
    "a docstring that no library reads": hosted("host.through(tool())", "def tool(): 'Old.'", ("Old", "New"), 0),
    "a plugin in workers": Case(
        each("plugin.host.run('a', item)", "[1, 2]", "import plugin", "options = {'workers': 1}"), FACTOR, "", 2,
        modules={**HOST, "plugin.py": f"import host\n{TWO}host.register('a', two)"}, needs_observer=True,
    ),
    "a patch of the standard library": plain("json.dumps(object())", "N = 1\njson.JSONEncoder.default = lambda self, value: N", ("N = 1", "N = 2")),
    "a patch in workers": plain("json.dumps(object())", "N = 1\njson.JSONEncoder.default = lambda self, value: N\noptions = {'workers': 1}", ("N = 1", "N = 2")),
    "a method that is added to a class in C's hands": plain("torch.ones(1).scaled(item)", "import torch\ntorch.Tensor.scaled = lambda t, x: x * 2", FACTOR),
    "a method of a tensor is replaced": plain("torch.ones(1).sum()", "import torch\n#", ("\n#", "\ntorch.Tensor.sum = lambda t: 7")),
    "a function in builtins": plain("two(item)", "import builtins\nbuiltins.two = lambda x: x * 2", FACTOR),
    "a value in builtins": plain("item * K[0]", "import builtins\nbuiltins.K = [2]", ("[2]", "[3]")),
    "a built-in function is replaced": plain("round(item / 3, 1)", "import builtins\n#", ("\n#", "\nbuiltins.round = lambda x, n: x")),
    "a handler of errors that C holds": plain("'é'.encode('ascii', 'mine')", "import codecs\ndef mine(error): return 'a', error.end\ncodecs.register_error('mine', mine)", ("'a',", "'b',"), needs_observer=True),
    "a function that SQLite holds": plain(QUERY, LITE + TWO + "DB.create_function('f', 1, two)", FACTOR, needs_observer=True),
    "a lambda that only SQLite holds": plain(QUERY, LITE + "DB.create_function('f', 1, lambda x: x * 2)", FACTOR, None, "native", needs_observer=True),
    "a global in the caller's frame": plain("peek()", "K = 2\ndef peek(): return sys._getframe(1).f_globals['K']", ("K = 2", "K = 3")),
    "the name of a function in its repr": plain("repr(helper).split()[1]", "def helper(): pass", ("helper", "other")),
    "a cached property that is assigned": plain("O.k", "class C:\n    @functools.cached_property\n    def k(self): return 1\nO = C()\n#", ("\n#", "\nO.k = 2")),
    "a cached property that the script has used": plain("O.k", "class C:\n    @functools.cached_property\n    def k(self): return 1\nO = C()\n#", ("\n#", "\nO.k"), 0),
    "a getter's model is put in another mode": plain("get().training", "import torch\nget = functools.cache(lambda: torch.nn.Identity())\n#", ("\n#", "\nget().eval()")),
    "a getter that the script has called": plain("get().training", "import torch\nget = functools.cache(lambda: torch.nn.Identity())\n#", ("\n#", "\nget()"), 0),
    "the command line through an import inside a function": Case("def source():\n    import sys\n    tick(); yield sys.argv[1]\n__import__('sys').argv.append('one')", ("'one'", "'two'"), "", 1),
    "the loop of a helper thread": plain(
        "JOBS.put(item) or ANSWERS.get()",
        "import queue, threading\nJOBS, ANSWERS, options = queue.Queue(), queue.Queue(), {'ignore': ['JOBS', 'ANSWERS']}\n"
        "def serve():\n    while True: x = JOBS.get(); ANSWERS.put(x * 2)\nthreading.Thread(target=serve, daemon=True).start()",
        FACTOR, needs_observer=True,
    ),
    "what the training loop runs": Case(
        each("item", "[1, 2]", "", TWO + "def consume(make): return [(element, two(1))[0] for element in make()]"), FACTOR, "", 0
    ),
    "what the training loop gives to a pool": Case(
        each("time.sleep(0.03)", "[1, 2]", "import concurrent.futures as f, time", TWO + "def later(): time.sleep(0.01); two(1)\ndef consume(make):\n    with f.ThreadPoolExecutor(1) as pool: return [(element, pool.submit(later))[0] for element in make()]"),
        FACTOR, "", 0,
    ),
    "a filter of a log": plain("logging.warning('%s', item)", "import logging\nlogging.getLogger().addFilter(lambda record: 1 > 2)", ("1 > 2", "1 > 3"), 0),
    "the code of an ignored object": plain("METER.add(item)", "class Meter:\n    def add(self, x): x * 2\nMETER = Meter(); options = {'ignore': [METER]}", FACTOR, 0),
    "a deep recursion": Case(whole("[depth(50_000)]", "", "sys.setrecursionlimit(10**6)\ndef depth(n): return n and 1 + depth(n - 1)"), ("1 + depth", "2 + depth"), "", 1),
    "a compiled function": plain("step(torch.ones(1) * item)", "import torch\n@torch.compile(backend='eager', fullgraph=True)\ndef step(x): return x * 2", FACTOR),
}  # fmt: skip
