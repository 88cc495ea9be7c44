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


@contextmanager
def running_minio(folder):
    """Gives the `storage_options` that reach it."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    key, secret = "tester", secrets.token_hex(12)
    env = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_ROOT_USER": key, "MINIO_ROOT_PASSWORD": secret}
    command = [find_minio(), "server", "--quiet", "--address", address, folder]
    server = subprocess.Popen(command, env={**os.environ, **env}, stdout=subprocess.DEVNULL)
    try:
        deadline = time.monotonic() + 90
        while not _is_ready(address):
            assert server.poll() is None and time.monotonic() < deadline, "MinIO did not start"
            time.sleep(0.05)
        yield {"key": key, "secret": secret, "endpoint_url": f"http://{address}"}
    finally:
        server.kill()
        server.wait()
