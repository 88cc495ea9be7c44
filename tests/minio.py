"""A real S3 server on loopback, for the tests and the benchmark."""

import os
import secrets
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path


def find_minio():
    return shutil.which(
        "minio", path=f"{Path(__file__).parent.parent / '.tools/minio/bin'}{os.pathsep}{os.environ['PATH']}"
    )


def _is_ready(address):
    try:
        with urllib.request.urlopen(f"http://{address}/minio/health/cluster"):
            return True
    except OSError:
        return False


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def running_minio(folder, again=None):
    """Gives the `storage_options` that reach it. With those of an earlier run, it starts that server `again`."""
    options = again or {
        "key": "tester",
        "secret": secrets.token_hex(12),
        "endpoint_url": f"http://127.0.0.1:{free_port()}",
    }
    address = options["endpoint_url"].removeprefix("http://")
    env = {"MINIO_ROOT_USER": options["key"], "MINIO_ROOT_PASSWORD": options["secret"]}
    env |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    command = [find_minio(), "server", "--quiet", "--address", address, folder]
    server = subprocess.Popen(command, env={**os.environ, **env}, stdout=subprocess.DEVNULL)
    try:
        deadline = time.monotonic() + 90
        while not _is_ready(address):
            assert server.poll() is None and time.monotonic() < deadline, "MinIO did not start"
            time.sleep(0.05)
        yield options
    finally:
        server.kill()
        server.wait()
