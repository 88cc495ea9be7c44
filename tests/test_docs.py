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


def test_the_readmes_figures_are_those_of_the_performance_page():
    page = (REPOSITORY / "docs/performance.md").read_text()
    readme = " ".join((REPOSITORY / "README.md").read_text().split())

    def row(title):
        cells = re.search(rf"(?m)^\| {re.escape(title)} \|(.*)\|", page)[1].split("|")
        return [float(cell.strip(" x")) for cell in cells]

    def span(title, digits=0):
        """Of the rows, the tokens and the vectors."""
        figures = row(title)[:3]
        return f"{min(figures):.{digits}f} to {max(figures):.{digits}f} times"

    claims = [
        f"{row('Warm')[2]:.0f} times as fast the second",
        f"{row('After appending 0.1% to one file')[2]:.0f} times as fast after an append",
        "replay is " + span("Replay, to the best peer that compresses"),
        "`shuffle=True` " + span("Batches with `shuffle=True`, to the best peer"),
        "`DataLoader` is " + span("`DataLoader(shuffle=True)`, to Hugging Face", digits=1),
    ]
    assert [claim for claim in claims if claim not in readme] == []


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
