import pytest

from tests.pages import PAGES, run_example, run_page


@pytest.mark.parametrize("page", [page for page in PAGES if page.parent.name == "guides"], ids=lambda page: page.name)
def test_a_guide_runs(tmp_path, page):
    run_page(tmp_path, page)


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
