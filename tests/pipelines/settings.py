"""Configs, of which only the fields that the code reads count, and edits that leave the results alone."""

from tests.pipelines.harness import Case

CONFIGS = {
    "argparse": "import argparse\ncfg = argparse.Namespace(lr=0.125, width=3)",
    "a dataclass": "import dataclasses\n@dataclasses.dataclass\nclass C:\n    lr: float\n    width: int\n"
    "cfg = C(lr=0.125, width=3)",
    "pydantic": "import pydantic\nclass C(pydantic.BaseModel):\n    lr: float\n    width: int\n"
    "cfg = C(lr=0.125, width=3)",
    "OmegaConf": "from omegaconf import OmegaConf\ncfg = OmegaConf.create(dict(lr=0.125, width=3))",
}
ROUTES = {
    "a global": "def preprocess(n):\n    tick()\n    return n * cfg.width",
    "a closure": "def make(c):\n    def work(n):\n        tick()\n        return n * c.width\n    return work\n"
    "preprocess = make(cfg)",
    "an argument": "def work(n, c):\n    tick()\n    return n * c.width\npreprocess = functools.partial(work, c=cfg)",
    "self": "class Work:\n    def __init__(self, c): self.c = c\n    def __call__(self, n):\n        tick()\n"
    "        return n * self.c.width\npreprocess = Work(cfg)",
    "a helper": "def scale(n, c): return n * c.width\ndef preprocess(n):\n    tick()\n    return scale(n, cfg)",
}
ESCAPES = {
    "vars": "vars(cfg)['lr']",
    "a computed name": "getattr(cfg, 'LR'.lower())",
    "str": "str(cfg)",
    "a format": "'{c.lr}'.format(c=cfg)",
    "an f-string": "f'{cfg}'",
    "a library": "__import__('copy').copy(cfg).lr",
    "a list": "[c.lr for c in [cfg]]",
    "a lambda": "(lambda c: c.lr)(cfg)",
    "a condition": "(cfg if n >= 0 else None).lr",
    "__dict__": "cfg.__dict__['lr']",
    "a returned value": "same(cfg).lr",
    "star arguments": "first(cfg).lr",
    "a walrus": "(c := cfg).lr",
    "eval": "eval('cfg.lr')",
}
SOURCE, LR, WIDTH = "\nsource = [1, 2, 3, 4]\n", ("0.125", "0.25"), ("width=3", "width=5")
TIMES = "def preprocess(n):\n    tick()\n    return "
NESTED = "cfg = dict(optimizer=dict(lr=0.125), data=dict(width=3))" + SOURCE + TIMES
HELPERS = "def same(c): return c\ndef first(*cs): return cs[0]\n"

CASES = {
    f"{field} of {kind} as {route}": Case(config + SOURCE + code, edit, computes=computes)
    for kind, config in CONFIGS.items()
    for route, code in ROUTES.items()
    for field, edit, computes in (("an unread field", LR, 0), ("a read field", WIDTH, 4))
    if kind == "argparse" or route in ("a global", "self")
}
CASES |= {
    f"a field read through {way}": Case(
        f"{CONFIGS['argparse']}{SOURCE}{HELPERS}{TIMES}cfg.width, {code}", LR, computes=4
    )
    for way, code in ESCAPES.items()
}
CASES |= {
    "an unread entry of nested dicts": Case(NESTED + "n * cfg['data']['width']", LR, computes=0),
    "a read entry of nested dicts": Case(NESTED + "n * cfg['data'].get('width', 1)", WIDTH, computes=4),
    "an entry under a computed key": Case(NESTED + "[cfg[k] for k in ('optimizer',)]", LR, computes=4),
    "an ignored field of an object that escapes": Case(
        f"{CONFIGS['argparse']}{SOURCE}options = dict(ignore=['cfg.lr'])\n{TIMES}n * vars(cfg)['width']", LR, computes=0
    ),
    "an interpolation": Case(
        "from omegaconf import OmegaConf\ncfg = OmegaConf.create(dict(lr=0.125, rate='${lr}'))"
        f"{SOURCE}{TIMES}n * cfg.rate",
        LR,
        computes=4,
    ),
    "two constants swapped": Case(f"A, B = 2, 3{SOURCE}{TIMES}A * n + B", ("A * n + B", "B * n + A"), computes=4),
}
