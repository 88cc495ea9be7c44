import os
import secrets
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

# Before NumPy is imported. Idle threads of these pools spin, in each of some thousand child processes.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
pytest.register_assert_rewrite("tests.support")

from tests.minio import find_minio, running_minio  # noqa: E402
from tests.support import Log  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


def pytest_configure(config):
    if os.environ.get("SNAPSHOT_NO_EXTENSION"):  # The tests of this note turn the extension off themselves.
        config.addinivalue_line("filterwarnings", r"ignore:.*whose reads cannot be observed here")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test runs in a folder of its own, and as if in a new process."""
    from snapshot._process import learned

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SNAPSHOT_DIR", str(tmp_path / "default-cache"))
    monkeypatch.delenv("SNAPSHOT_LOCAL_CACHE", raising=False)
    learned.warned.clear()
    learned.earlier_keys.clear()
    learned.earlier_digests.clear()


@pytest.fixture
def without_extension(monkeypatch):
    """As on macOS or Windows, or without a compiler."""
    monkeypatch.setattr("snapshot._extension.libc", None)
    monkeypatch.setenv("SNAPSHOT_NO_EXTENSION", "1")


@pytest.fixture
def root(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path / "calls.log")


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    if find_minio() is None:
        (pytest.fail if os.environ.get("SNAPSHOT_REQUIRE_S3") else pytest.skip)("no `minio` server is installed")
    with running_minio(tmp_path_factory.mktemp("minio")) as options:
        yield options


@pytest.fixture
def s3(minio):
    import s3fs

    fs, bucket = s3fs.S3FileSystem(use_listings_cache=False, **minio), f"test-{secrets.token_hex(4)}"
    fs.mkdir(bucket)
    return SimpleNamespace(url=f"s3://{bucket}/cache", bucket=bucket, options=minio, fs=fs)
