import os
import secrets
import shutil
import socket
import subprocess
import urllib.request
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

from tests.support import REPOSITORY, Log, wait_for  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test runs in a folder of its own, and as if in a new process."""
    from snapshot.fingerprint import key

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SNAPSHOT_DIR", str(tmp_path / "default-cache"))
    key._warned.clear()
    key._earlier.clear()


@pytest.fixture
def root(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path / "calls.log")


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    program = shutil.which("minio", path=f"{REPOSITORY / '.tools/minio/bin'}{os.pathsep}{os.environ['PATH']}")
    if program is None:
        (pytest.fail if os.environ.get("SNAPSHOT_REQUIRE_S3") else pytest.skip)("no `minio` server is installed")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    key, secret = "tester", secrets.token_hex(12)
    env = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_ROOT_USER": key, "MINIO_ROOT_PASSWORD": secret}
    command = [program, "server", "--quiet", "--address", address, tmp_path_factory.mktemp("minio")]
    server = subprocess.Popen(command, env={**os.environ, **env}, stdout=subprocess.DEVNULL)

    def is_ready():
        try:
            return urllib.request.urlopen(f"http://{address}/minio/health/cluster").status == 200
        except OSError:
            return False

    try:
        wait_for(is_ready)
        yield {"key": key, "secret": secret, "endpoint_url": f"http://{address}"}
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def s3(minio):
    import s3fs

    fs, bucket = s3fs.S3FileSystem(use_listings_cache=False, **minio), f"test-{secrets.token_hex(4)}"
    fs.mkdir(bucket)
    return SimpleNamespace(url=f"s3://{bucket}/cache", bucket=bucket, options=minio, fs=fs)
