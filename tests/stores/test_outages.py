import http.server
import threading
from itertools import islice

import numpy as np
import pytest

import snapshot
from snapshot.errors import SnapshotWarning, StorageError
from snapshot.storage.outages import is_outage
from tests.minio import free_port, running_minio
from tests.stores.conftest import Plain


def noise(i):
    return np.random.default_rng(i).bytes(500_000)


ONE_TRY = {"config_kwargs": {"retries": {"total_max_attempts": 1}}}


@pytest.mark.parametrize("kind", ["s3", "http", "ftp"])
def test_an_unreachable_store_is_no_empty_cache(kind, log):
    address = f"127.0.0.1:{free_port()}"
    options = {"key": "a", "secret": "b", "endpoint_url": f"http://{address}", **ONE_TRY} if kind == "s3" else None
    url = "s3://bucket/cache" if kind == "s3" else f"{kind}://{address}/cache"
    for use in (
        lambda: next(iter(snapshot.SnapshotDataset([1], url, preprocess=log.add, storage_options=options))),
        lambda: snapshot.load(url, storage_options=options),
        lambda: snapshot.Saver(url, storage_options=options).latest,
    ):
        with pytest.raises(StorageError, match="Cannot reach"):
            use()
    assert log.entries() == []


def test_wrong_credentials_are_no_empty_cache(s3, ftp):
    with pytest.raises(StorageError, match=r"Cannot reach ftp://127.*credentials"):
        list(snapshot.SnapshotDataset([1], ftp.replace("tester:", "tester:wrong")))
    with pytest.raises(StorageError, match=r"Cannot reach.*credentials"):
        list(snapshot.SnapshotDataset([1], s3.url, storage_options={**s3.options, "secret": "wrong"}))


@pytest.mark.parametrize("status", [400, 407, 408, 520])
def test_any_refusal_of_a_read_is_no_empty_cache(status):
    class Handler(Plain):
        def send_head(self):
            self.send_error(status)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with pytest.raises(StorageError, match=f"Cannot reach.*{status}"):
            list(snapshot.SnapshotDataset([1], f"http://127.0.0.1:{server.server_port}/cache"))
        server.shutdown()


def test_a_missing_bucket_is_named_and_a_doubled_folder_reported(s3):
    with pytest.raises(StorageError, match="no bucket or container 'absent'"):
        snapshot.Saver("s3://absent/run", storage_options=s3.options).save({})
    with pytest.warns(SnapshotWarning, match="under that path twice"):
        snapshot.Saver(f"dir::{s3.url}", storage_options={"s3": s3.options})


def test_a_reader_rides_out_a_restart_but_not_for_ever(minio, tmp_path, monkeypatch):
    import s3fs

    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
    has_failed, found = threading.Event(), []
    monkeypatch.setattr("snapshot.storage.remote.is_outage", lambda error: has_failed.set() or is_outage(error))
    with running_minio(tmp_path / "server") as options:
        s3fs.S3FileSystem(**options).mkdir("bucket")
        dataset = snapshot.SnapshotDataset(
            range(300), "s3://bucket/a", preprocess=noise, storage_options=options | ONE_TRY
        )
        found += islice(elements := iter(dataset.materialize()), 5)
    reader = threading.Thread(target=found.extend, args=(elements,))
    reader.start()
    assert has_failed.wait(60)
    with running_minio(tmp_path / "server", again=options):
        reader.join()
        next(elements := iter(dataset))
    assert found == list(map(noise, range(300)))
    monkeypatch.setattr("snapshot.storage.remote.PATIENCE_SECONDS", 0.5)
    with pytest.raises(StorageError, match="Cannot reach"):
        list(elements)
