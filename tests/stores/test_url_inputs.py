"""An edit behind a watched URL is noticed however the URL, the root and the client are spelled."""

import http.server
import io
import socket
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import fsspec
import pandas
import polars
import pyarrow.parquet
import pytest

import snapshot
from snapshot.storage.locations import open_store
from tests.stores.conftest import Plain


def read_all(url, options):
    fs, path = fsspec.core.url_to_fs(url, **options)
    return [fs.cat_file(name) for name in fs.glob(path)]


def test_urls_that_differ_only_in_their_query_are_each_watched(root):
    pages = {"/get?id=1": b"one", "/get?id=2": b"two"}

    class Handler(Plain):
        def do_HEAD(self):
            self.send_response(200)
            self.send_header("Content-Length", "3")
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(pages[self.path])

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        urls = [f"http://127.0.0.1:{server.server_port}{page}" for page in pages]
        dataset = snapshot.SnapshotDataset(
            urls, root, preprocess=lambda u: urllib.request.urlopen(u).read(), inputs=urls
        )
        for contents in ([b"one", b"two"], [b"ONE", b"two"], [b"ONE", b"TWO"], [b"TWO", b"ONE"]):
            pages.update(zip(list(pages), contents))
            assert list(dataset) == contents and dataset.complete
        server.shutdown()
    assert not any(b"id=" in path.read_bytes() for path in root.rglob("*") if path.is_file())


@pytest.mark.parametrize("writable", ["azure", "s3"], indirect=True)
def test_a_container_or_a_wildcard_is_not_taken_for_a_credential(writable, root, log):
    options, other = writable.options, open_store(writable.other_url, writable.other_options)
    base = writable.url.replace("az://", "abfs://").replace(
        "/root", "@127.0.0.1/root" if "az://" in writable.url else "/root"
    )
    urls = [f"{base}/p?/day=1/{name}" for name in "xy"]
    for name in "xy":
        other.write(f"p1/day=1/{name}", [b"old"])
    dataset = snapshot.SnapshotDataset(
        urls, root, preprocess=lambda url: log.add(url) or read_all(url, options), storage_options=options
    )
    assert list(dataset) == [[b"old"], [b"old"]] and dataset.complete and log.take() == urls
    other.write("p1/day=1/x", [b"new"])
    assert list(dataset) == [[b"new"], [b"old"]] and log.take() == urls[:1]


@pytest.mark.parametrize("writable", ["s3", "ftp"], indirect=True)
def test_a_client_that_fsspec_keeps_no_list_of_forgets_its_listings(writable, root):
    own, path = fsspec.core.url_to_fs(writable.url, skip_instance_cache=True, **writable.options or {})
    dataset = snapshot.SnapshotDataset(
        lambda: map(own.cat_file, sorted(own.find(path))),
        root,
        inputs=[writable.url],
        ignore=[own],
        storage_options=writable.options,
    )
    for names in ([b"a"], [b"a", b"b"]):
        open_store(writable.other_url, writable.other_options).write(names[-1].decode(), names[-1:])
        assert list(dataset) == names


@pytest.mark.parametrize("writable", ["s3", "ftp", "simplecache"], indirect=True)
@pytest.mark.parametrize(("cache", "pattern"), [("", ""), ("/cache", ""), ("/cache", "/**"), ("/cache", "/*")])
def test_data_beside_the_snapshots_in_a_root_is_watched_and_they_are_not(writable, cache, pattern):
    other = open_store(writable.other_url, writable.other_options)
    watched = writable.other_url.replace("s3://", "s3a://") + pattern
    dataset = snapshot.SnapshotDataset([1], writable.url + cache, inputs=[watched], storage_options=writable.options)
    for content in (b"old", b"new"):
        other.write(f"{cache}/data.txt".lstrip("/"), [content])
        assert not dataset.complete and list(dataset) == [1] and dataset.complete


@pytest.mark.parametrize("is_guessing", [False, True])
@pytest.mark.parametrize("place", ["item", "value", "worker"])
def test_an_address_that_is_only_data_is_left_alone(root, request, place, is_guessing):
    if is_guessing:
        request.getfixturevalue("without_extension")
    memory = fsspec.filesystem("memory")
    memory.pipe("/beside/a", b"a")
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        rows = [{"url": f"{scheme}://{address}/beside/a", "read": "memory://beside/a"} for scheme in ("ftp", "s3")]
        options = {"storage_options": {"endpoint_url": f"http://{address}", "key": "k", "secret": "s"}}

        def work(row):
            return fsspec.filesystem("memory").cat(row["read"])

        if place == "value":
            dataset = snapshot.SnapshotDataset(lambda: map(work, rows), root, **options)
        else:
            workers = ThreadPoolExecutor(1) if place == "worker" else 0
            dataset = snapshot.SnapshotDataset(rows, root, preprocess=work, workers=workers, **options)
        assert list(dataset) == [b"a", b"a"] and dataset.complete
        memory.pipe("/beside/a", b"new")
        assert list(dataset) == [b"new", b"new"]
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def by_open(url, options):
    with fsspec.open(url, **options) as file:
        return pyarrow.parquet.read_table(file)["n"].to_pylist()


def by_a_client(url, options):
    client = fsspec.filesystem(url.partition(":")[0], **fsspec.get_filesystem_class("ftp")._get_kwargs_from_urls(url))
    return pyarrow.parquet.read_table(io.BytesIO(client.cat(urlsplit(url).path)))["n"].to_pylist()


def by_pandas(url, options):
    return pandas.read_parquet(url, storage_options=options)["n"].tolist()


def by_polars(url, options):
    keys = {"aws_access_key_id": options["key"], "aws_secret_access_key": options["secret"], "aws_region": "us-east-1"}
    keys |= {"aws_endpoint_url": options["endpoint_url"], "aws_allow_http": "true"}
    return polars.read_parquet(url, storage_options=keys, credential_provider=None)["n"].to_list()


@pytest.mark.parametrize(
    ("writable", "fetch"),
    [("s3", by_open), ("s3", by_pandas), ("s3", by_polars), ("ftp", by_open), ("ftp", by_a_client)],
    indirect=["writable"],
)
def test_a_url_is_watched_once_it_is_fetched(writable, root, fetch):
    other, options = open_store(writable.other_url, writable.other_options), writable.options or {}
    url = f"{writable.url}/a.parquet"
    dataset = snapshot.SnapshotDataset(lambda: fetch(url, options), root, storage_options=writable.options)
    for number in (1, 2):
        other.write("a.parquet", [pandas.DataFrame({"n": [number]}).to_parquet()])
        assert list(dataset) == [number] and dataset.complete


@pytest.mark.parametrize("writable", ["ftp"], indirect=True)
@pytest.mark.parametrize("is_listed", [False, True])
def test_a_login_that_only_an_item_holds(writable, root, log, is_listed):
    other, urls = open_store(writable.other_url, None), [f"{writable.url}/{name}" for name in "ab"]

    def fetch(url):
        log.add(url[-1])
        with fsspec.open(url) as file:
            return file.read()

    backwards = [url[::-1] for url in urls]
    source = urls if is_listed else lambda: (text[::-1] for text in backwards)
    dataset = snapshot.SnapshotDataset(source, root, preprocess=fetch)
    other.write("a", [b"a"])
    for content, computed in ((b"old", ["a", "b"]), (b"old", []), (b"new", ["b"])):
        other.write("b", [content])
        assert (list(dataset), log.take()) == ([b"a", content], computed)
