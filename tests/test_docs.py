"""The code in the README and the reference really runs. `tests/trainers` runs the guides and the larger examples."""

import inspect
import re
import subprocess
import sys

import pytest

import snapshot
from tests.pages import PAGES, blocks, run_example, run_page
from tests.support import REPOSITORY


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python") and page.parent.name != "guides"], ids=lambda p: p.name
)
def test_a_page_runs(tmp_path, page):
    run_page(tmp_path, page)


def test_the_tutorial_explains_its_edit_and_runs_twice(tmp_path):
    (tmp_path / "page.py").write_text(blocks(REPOSITORY / "docs/tutorial.md", "python"))
    first, _ = (subprocess.check_output([sys.executable, "page.py"], text=True) for _ in range(2))
    assert "data.jsonl changed" in first.splitlines()


def test_the_demo_runs():
    assert "computed nothing" in run_example("demo")


def test_links_lead_somewhere_and_the_reference_is_whole():
    for page in PAGES:
        for target, anchor in re.findall(
            r"\]\(([^)#]*)#?([^)]*)\)", re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
        ):
            linked = page.parent / (target or page.name)
            assert linked.exists(), (page.name, target)
            titles = re.findall(r"(?m)^#+ (.*)", linked.read_text()) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], (
                page.name,
                anchor,
            )
    reference = (REPOSITORY / "docs/api.md").read_text()
    assert [name for name in snapshot.__all__ + snapshot.errors.__all__ if name not in reference] == []


def test_every_public_name_and_parameter_has_a_docstring():
    public = [getattr(snapshot, name) for name in snapshot.__all__ if name not in ("errors", "SnapshotIterator")]
    owners = [value for value in (*public, snapshot.SnapshotIterator) if isinstance(value, type)]
    for value in public + [member for cls in owners for name, member in vars(cls).items() if name[0] != "_"]:
        names = set(inspect.signature(value).parameters) - {"self"} if callable(value) else ()
        assert value.__doc__ and [name for name in names if name not in value.__doc__] == [], value
