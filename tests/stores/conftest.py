"""Every kind of store, on loopback."""

import base64
import functools
import http.server
import io
import os
import re
import secrets
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.minio import free_port
from tests.support import REPOSITORY, wait_for

WRITABLE = ["disk", "s3", "azure", "ftp", "simplecache", "filecache"]
READ_ONLY = ["http", "http without ranges"]


class Place(NamedTuple):
    """A folder under test, and the way in which another machine would write to it."""

    url: str
    options: dict | None
    other_url: str
    other_options: dict | None


@contextmanager
def serving(command, port, **env):
    def is_listening():
        assert server.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    server = subprocess.Popen(command, env={**os.environ, **env}, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        wait_for(is_listening)
        yield
    finally:
        server.kill()
        server.wait()


@pytest.fixture(scope="session")
def azurite(tmp_path_factory):
    tools = REPOSITORY / ".tools/azurite/bin"
    if not (tools / "azurite-blob").exists():
        (pytest.fail if os.environ.get("SNAPSHOT_REQUIRE_S3") else pytest.skip)("`make stores` installs Azurite")
    port, key = free_port(), base64.b64encode(secrets.token_bytes(24)).decode()
    command = [tools / "node", tools / "azurite-blob", "--blobHost", "127.0.0.1", "--blobPort", str(port), "--silent"]
    command += ["--disableTelemetry", "--skipApiVersionCheck", "--location", tmp_path_factory.mktemp("azurite")]
    with serving(command, port, AZURITE_ACCOUNTS=f"tester:{key}"):
        account = f"AccountName=tester;AccountKey={key};BlobEndpoint=http://127.0.0.1:{port}/tester"
        yield {"connection_string": f"DefaultEndpointsProtocol=http;{account};"}


@pytest.fixture(scope="session")
def ftp(tmp_path_factory):
    port, folder, password = free_port(), tmp_path_factory.mktemp("ftp"), secrets.token_hex(8)
    command = [sys.executable, "-m", "pyftpdlib", "-i", "127.0.0.1", "-p", str(port), "-w", "-d", folder]
    with serving([*command, "-u", "tester", "-P", password], port):
        yield f"ftp://tester:{password}@127.0.0.1:{port}"


class Plain(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


class Ranged(Plain):
    def send_head(self):
        path, asked = (
            Path(self.translate_path(self.path)),
            re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or ""),
        )
        if not (asked and path.is_file()):
            return super().send_head()
        data = path.read_bytes()[int(asked[1]) : int(asked[2]) + 1]
        self.send_response(206 if data else 416)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        return io.BytesIO(data)


@contextmanager
def _place(request, tmp_path):
    kind, fixture = request.param, request.getfixturevalue
    if kind in READ_ONLY:
        handler = functools.partial(Ranged if kind == "http" else Plain, directory=tmp_path)
        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            yield Place(f"http://127.0.0.1:{server.server_port}/served", None, str(tmp_path / "served"), None)
            server.shutdown()
    elif kind == "azure":
        import adlfs

        adlfs.AzureBlobFileSystem(**(options := fixture("azurite"))).mkdir(container := f"test{secrets.token_hex(4)}")
        yield Place(url := f"az://{container}/root", options, url, {**options, "skip_instance_cache": True})
    elif kind in ("disk", "ftp"):
        url = str(tmp_path / "disk") if kind == "disk" else f"{fixture('ftp')}/{secrets.token_hex(4)}"
        yield Place(url, None, url, None)
    else:
        s3 = fixture("s3")
        chained = f"{kind}::{s3.url}", {"s3": s3.options, kind: {"cache_storage": str(tmp_path / "fsspec")}}
        yield Place(
            *((s3.url, s3.options) if kind == "s3" else chained), s3.url, {**s3.options, "skip_instance_cache": True}
        )


@pytest.fixture(params=WRITABLE + READ_ONLY)
def place(request, tmp_path):
    with _place(request, tmp_path) as found:
        yield found


@pytest.fixture(params=WRITABLE)
def writable(request, tmp_path):
    with _place(request, tmp_path) as found:
        yield found
