import pytest

from tests.mock_api import mock_api
from tests.pages import PAGES, run_example, run_page


@pytest.mark.parametrize("page", [page for page in PAGES if page.parent.name == "guides"], ids=lambda page: page.name)
def test_a_guide_runs(tmp_path, page):
    with mock_api(tmp_path / "requests.log") as variables:
        run_page(tmp_path, page, **variables)
    requests = (tmp_path / "requests.log").read_text().splitlines()
    assert len(requests) == (103 if page.name == "annotate.md" else 0)


@pytest.mark.parametrize(
    ("name", "proof"),
    [
        ("train", "bit-identical"),
        ("embed", "Second pass"),
        ("finetune", "tokenized 100 lines"),
        ("images", "decoded 0 images"),
        ("pretrain", "(8, 1024); tokenized 0 documents"),
    ],
)
def test_an_example_runs(name, proof):
    assert proof in run_example(name)
