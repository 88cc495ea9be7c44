"""FTP servers that are busy, that refuse, or that are older than ours."""

import threading

import pytest
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer

import snapshot
from snapshot.cli.main import main
from snapshot.errors import StorageError


@pytest.fixture
def server(tmp_path):
    """Its URL, and for each command the replies to give before it is obeyed again."""
    replies, is_over = {"PASV": [], "MLSD": []}, threading.Event()

    class Handler(FTPHandler):
        authorizer = DummyAuthorizer()

        def process_command(self, command, *arguments, **keywords):
            if replies.get(command):
                return self.respond(replies[command].pop())
            return super().process_command(command, *arguments, **keywords)

        def respond(self, reply, **keywords):
            super().respond("550 Operation failed." if reply.startswith("550") else reply, **keywords)

    def serve():
        while not is_over.is_set():
            running.serve_forever(0.01, blocking=False, handle_exit=False)
        running.close_all()

    Handler.authorizer.add_user("tester", "tester", str(tmp_path), perm="elradfmwMT")
    running = FTPServer(("127.0.0.1", 0), Handler, IOLoop())
    (thread := threading.Thread(target=serve)).start()
    yield f"ftp://tester:tester@127.0.0.1:{running.address[1]}", replies
    is_over.set()
    thread.join()


def test_a_listing_that_fails_once_is_no_empty_folder(server):
    url, replies = server
    saver = snapshot.Saver(f"{url}/run")
    for step in (1, 2, 3):
        assert saver.save({"step": step}).endswith(f"ckpt-{step}")
        replies["PASV"].append("425 No data connection.")
        assert saver.restore() == {"step": step}
        replies["PASV"].append("425 No data connection.")


@pytest.mark.parametrize("reply", ["425 No data connection.", "550 Permission denied."])
def test_a_listing_that_keeps_failing_is_an_error(server, reply, monkeypatch):
    monkeypatch.setattr("snapshot.storage.remote.PATIENCE_SECONDS", 0)
    url, replies = server
    snapshot.Saver(f"{url}/run").save({})
    replies["PASV"] += [reply] * 1000
    for use in (lambda: snapshot.Saver(f"{url}/run").latest, lambda: list(snapshot.SnapshotDataset([1], url))):
        with pytest.raises(StorageError, match="Cannot reach"):
            use()


def test_a_server_without_machine_listings_or_telling_replies(server, tmp_path):
    url, replies = server
    replies["MLSD"] += ["500 Unknown command."] * 10_000
    dataset = snapshot.SnapshotDataset(range(5), f"{url}/old root")
    assert list(dataset) == list(snapshot.load(f"{url}/old root")) == list(range(5))
    assert main(["rm", f"{url}/old root", "--all"]) == 0
    assert not any(path.is_file() for path in (tmp_path / "old root").rglob("*"))


def test_a_link_is_read_whole_without_machine_listings(server, tmp_path):
    url, replies = server
    replies["MLSD"] += ["500 Unknown command."] * 10_000
    (tmp_path / "latest.csv").symlink_to("a")
    for label in ("cat", "dog"):
        (tmp_path / "a").write_text(f"id,label\n1,{label}\n")
        for pattern in ("latest.csv", "*.csv"):
            dataset = snapshot.SnapshotDataset(snapshot.records(f"{url}/{pattern}"))
            assert list(dataset) == [{"id": "1", "label": label}] and dataset.complete
