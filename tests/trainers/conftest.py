import pytest


@pytest.fixture(autouse=True)
def apart(tmp_path, monkeypatch):
    """Accelerate keeps its settings for the process, and Hugging Face its tables for the user."""
    from accelerate.state import AcceleratorState

    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "tables"))
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "tables")
    yield
    AcceleratorState._reset_state(reset_partial_state=True)
