"""scikit-learn."""

from typing import Any

from snapshot.libraries.interface import Library, Parts, Setting


def _tree(tree: Any) -> Parts:
    """Between these parts of its state are counters."""
    state = tree.__getstate__()
    return state[:7], state[11:]


def _config(sklearn: Any) -> dict[str, Any]:
    """Each thread has a copy of its own, so only what decides a result is compared with the defaults."""
    config, defaults = sklearn.get_config(), {"transform_output": "default", "print_changed_only": True}
    return {name: config[name] for name, default in defaults.items() if config[name] != default}


LIBRARY = Library(
    essences={("sklearn", "BinaryTree64"): _tree},
    scratch={("sklearn", "_VectorizerMixin"): ("_stop_words_id",)},
    settings=(Setting("scikit-learn's config", "sklearn", _config, lambda sk, config: sk.config_context(**config)),),
)
