"""Rules for the source as a whole."""

import ast
import graphlib
import re
from collections import Counter

from tests.support import REPOSITORY

PACKAGE = REPOSITORY / "snapshot"
# We call these ourselves, as tools.
DEPENDENCIES = {"cloudpickle", "fsspec", "loky", "numpy", "tqdm", "xxhash"}
# As words they mean something else, so they count only as the name of a module.
COMMON_WORDS = {"av", "click", "datasets", "distributed", "distro", "readers", "requests", "rich", "tables", "wrappers"}
COMMON_WORDS |= {"clients", "plumbing", "python"}
OTHERS = {"accelerate", "attrs", "gevent", "hugging face", "jupyter", "lightning", "pyfakefs", "webdataset", "yaml"}


def known_libraries():
    """Those that have a file, and those that such a file lists."""
    import sys

    from snapshot import libraries

    names = {path.stem for path in (PACKAGE / "libraries").glob("*/[a-z]*.py")}
    names |= {*libraries.PLUMBING, *libraries.LOGGERS, *libraries.FIND_PACKAGES}
    names |= {*libraries.READS_IN_C, *libraries.EXPANDS_PATHS}
    return (names - set(sys.stdlib_module_names) - {"_py_warnings", "_colorize"}) | OTHERS


def test_only_the_folder_of_libraries_names_one():
    names = known_libraries() - DEPENDENCIES
    assert {"torch", "pandas", "duckdb", "cv2", "requests"} <= names
    words, modules = ("|".join(map(re.escape, group)) for group in (names - COMMON_WORDS, names & COMMON_WORDS))
    pattern = re.compile(
        rf"\b(?:{words})\b|(?:\"|^import |^from )(?:{modules})\b(?:[.\"]|$| import)", re.IGNORECASE | re.MULTILINE
    )
    paths = (path for folder in ("keys", "inputs", "writers") for path in (PACKAGE / folder).rglob("*.py"))
    assert {path.name: found for path in paths if (found := pattern.findall(path.read_text()))} == {}


def test_no_two_classes_have_one_name():
    trees = (ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py"))
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert len(names) > 100 and [name for name, count in names.items() if count > 1] == []


def test_no_module_of_the_reading_side_imports_in_a_circle():
    """Imports inside functions and for type checkers count too."""
    folders = ("iterator", "provider", "views", "readers")
    paths = {
        ".".join(path.relative_to(REPOSITORY).with_suffix("").parts): path
        for folder in folders
        for path in (PACKAGE / folder).rglob("*.py")
    }

    def imported(path):
        imports = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        names = {
            name for node in imports for each in node.names for name in (node.module, f"{node.module}.{each.name}")
        }
        return names & paths.keys()

    order = list(graphlib.TopologicalSorter({name: imported(path) for name, path in paths.items()}).static_order())
    assert order.index("snapshot.views.stored") < order.index("snapshot.provider.pipeline")
