"""TensorFlow."""

from snapshot.libraries.interface import Library

_HAVE_NO_GLOBAL_STATE = ("stateless_", "Generator", "set_seed", "experimental")


def _draws(function: str) -> bool:
    module, _, name = function.partition(".random.")
    return module == "tensorflow" and bool(name) and not name.startswith(_HAVE_NO_GLOBAL_STATE)


LIBRARY = Library(compilers=("tensorflow",), draws_unseen=_draws, reads_in_c={"tensorflow": ()})
