"""Configs and schemas: OmegaConf, YAML, pydantic, and names in a config."""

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
    "a pydantic validator moves to another field": Case(
        """
        from pydantic import BaseModel, field_validator
        class Row(BaseModel):
            title: str
            body: str
            @field_validator("title")
            @classmethod
            def lower(cls, value): return value.lower()
        source = [{"title": "A", "body": "B"}]
        def preprocess(row): tick(); return Row(**row).model_dump()
        """,
        ('field_validator("title")', 'field_validator("title", "body")'),
    ),
    "a pydantic docstring goes into a prompt through the schema": Case(
        """
        from pydantic import BaseModel
        class Answer(BaseModel):
            'Give the city.'
            text: str
        source = ["q"]
        def preprocess(question): tick(); return question + json.dumps(Answer.model_json_schema())
        """,
        ("Give the city.", "Give the country."),
    ),
    "a function is found by pydoc from a config": Case(
        """
        import pydoc
        config = {"target": "cleaners.clean"}
        source = ["Ab"]
        def preprocess(text): tick(); return pydoc.locate(config["target"])(text)
        """,
        ("text.lower()", "text.upper()"),
        modules={"cleaners.py": "def clean(text): return text.lower()\n"},
    ),
    "a function is named in a YAML file that the pass reads": Case(
        """
        import importlib, yaml
        def source():
            module, name = yaml.safe_load(Path("steps.yaml").read_text())["target"].rsplit(".", 1)
            tick(); yield getattr(importlib.import_module(module), name)("Ab")
        """,
        ("text.lower()", "text.upper()"),
        "text('steps.yaml', 'target: cleaners.clean')",
        modules={"cleaners.py": "def clean(text): return text.lower()\n"},
    ),
    "a MONAI bundle names a transform of the user": Case(
        """
        from monai.bundle import ConfigParser
        config = {"step": {"_target_": "steps.Scale"}}
        def source():
            tick(); yield ConfigParser(config).get_parsed_content("step")(3)
        """,
        ("x * 2", "x * 5"),
        modules={"steps.py": "class Scale:\n    def __call__(self, x): return x * 2\n"},
    ),
    "a thread pool gives its threads a setting": Case(
        """
        import threading
        from concurrent.futures import ThreadPoolExecutor
        local = threading.local()
        def start(size): local.size = size
        pool = ThreadPoolExecutor(1, initializer=start, initargs=(2,))
        def cut(text): return text[: local.size]
        def source(): tick(); yield from pool.map(cut, ["abcdef"])
        """,
        ("initargs=(2,)", "initargs=(3,)"),
    ),
    "pydantic settings gain a nested variable": Case(
        """
        from pydantic import BaseModel
        from pydantic_settings import BaseSettings
        class Text(BaseModel):
            size: int = 2
        class Settings(BaseSettings, env_prefix="app_", env_nested_delimiter="__"):
            text: Text = Text()
        source = ["abcdef"]
        def preprocess(text): tick(); return text[: Settings().text.size]
        """,
        {"APP_TEXT__SIZE": "3"},
    ),
    "an unread field of a config that is passed by keyword to a class": Case(
        """
        from dataclasses import dataclass
        @dataclass
        class Config:
            size: int = 2
            lr: float = 0.1
        class Cut:
            def __init__(self, config): self.config = config
            def __call__(self, text): tick(); return text[: self.config.size]
        source, preprocess = ["abcdef"], Cut(config=Config())
        """,
        ("lr: float = 0.1", "lr: float = 0.2"),
        computes=0,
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
}
