"""The C extension by itself. `make sanitize` runs these under the address and undefined-behaviour sanitizers."""

import ctypes
import errno
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from snapshot import SnapshotDataset, _extension
from snapshot.errors import SnapshotWarning
from tests.support import environment, library, run

libc = _extension.libc
pytestmark = pytest.mark.skipif(
    libc is None and not os.environ.get("SNAPSHOT_REQUIRE_EXTENSION"), reason="it is not built"
)

READER = r"""
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
int first_byte(const char *path) {
    FILE *file = fopen(path, "r");
    int byte = file ? fgetc(file) : -1;
    return file && fclose(file) ? -2 : byte;
}
int create(const char *path, int mode) { return close(open(path, O_WRONLY | O_CREAT, mode)); }
int exists(const char *path) { struct stat found; return stat(path, &found) == 0; }
int inside(const char *folder, const char *name) {
    DIR *listing = opendir(folder);
    return close(openat(dirfd(listing), name, O_RDONLY)) + closedir(listing);
}
static void *work(void *path) {
    for (int i = 0; i < 500; i++) first_byte(path);
    return NULL;
}
void on_threads(char *path) {
    pthread_t threads[8];
    for (int i = 0; i < 8; i++) pthread_create(&threads[i], NULL, work, path);
    for (int i = 0; i < 8; i++) pthread_join(threads[i], NULL);
}
int finds_itself(void) { return dlsym(RTLD_DEFAULT, "finds_itself") == (void *)finds_itself; }
void *(*volatile slot)(const char *, const char *) = (void *)fopen;
"""


def compiled(name="reader", *flags):
    return library(name, READER, *flags)


def noted():
    """What was done to each relative path, or in the working folder."""
    notes = []
    assert libc.take(notes)
    libc.done()
    paths = ((what, error, os.path.join(folder, text)) for what, _, error, _, folder, text, _ in notes)
    return [(what, error, os.path.relpath(path)) for what, error, path in paths if path.startswith(os.getcwd())]


@pytest.fixture
def observing():
    Path("a").write_text("x")
    yield libc.start
    libc.stop()
    noted()


@pytest.mark.parametrize("is_loaded_first", [False, True])
@pytest.mark.parametrize(
    "flags", [["-Wl,-z,lazy"], ["-Wl,-z,now,-z,relro"], ["-fno-plt", "-O2", "-D_FORTIFY_SOURCE=2"]], ids=str
)
def test_calls_are_noted_and_give_what_they_would(observing, flags, is_loaded_first):
    path = compiled("reader", *flags)
    os.mkdir("d")
    Path("d/b").touch()
    reader = ctypes.CDLL(path, os.RTLD_LAZY, use_errno=True) if is_loaded_first else None
    observing()
    reader = reader or ctypes.CDLL(path, os.RTLD_LAZY, use_errno=True)
    noted()
    assert (reader.first_byte(b"a"), reader.first_byte(b"gone"), ctypes.get_errno()) == (120, -1, errno.ENOENT)
    assert (reader.exists(b"a"), reader.exists(None), ctypes.get_errno()) == (1, 0, errno.EFAULT)
    assert (reader.create(b"new", 0o600), reader.inside(b"d", b"b"), reader.finds_itself()) == (0, 0, 1)
    assert noted() == [(0, 0, "a"), (0, errno.ENOENT, "gone"), (3, 0, "a"), (0, 0, "new"), (1, 0, "d"), (0, 0, "d/b")]
    libc.stop()
    assert (reader.first_byte(b"a"), os.stat("new").st_mode & 0o777, noted()) == (120, 0o600, [])


def test_a_slot_is_put_back_and_another_tools_is_left_alone(observing, root):
    slot = ctypes.c_void_p.in_dll(reader := ctypes.CDLL(compiled()), "slot")
    real = slot.value
    observing()
    assert slot.value != real
    libc.stop()
    assert slot.value == real
    slot.value = other = ctypes.cast(reader.first_byte, ctypes.c_void_p).value
    try:
        with pytest.warns(SnapshotWarning, match="has replaced fopen"):
            assert list(SnapshotDataset([1], root, preprocess=lambda _: slot.value, ignore=[slot])) == [other]
    finally:
        slot.value = real


def test_no_note_is_lost_among_threads_that_load_libraries(observing):
    paths = [compiled(f"reader{n}") for n in range(4)]
    observing()
    threads = [threading.Thread(target=lambda p=path: ctypes.CDLL(p).on_threads(b"a")) for path in paths]
    notes = []
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        notes += noted()
    assert (notes + noted()).count((0, 0, "a")) == 4 * 8 * 500
    assert _extension.unhandled[0] == 0


def test_starting_and_stopping_under_running_threads(observing):
    reader = ctypes.CDLL(compiled())
    thread = threading.Thread(target=lambda: [reader.on_threads(b"a") for _ in range(10)])
    thread.start()
    while thread.is_alive():
        observing()
        libc.stop()
    assert reader.first_byte(b"a") == 120


def test_a_child_that_is_forked_in_mid_pass_has_passes_of_its_own(root):
    reader = ctypes.CDLL(compiled())
    Path("a").write_text("x")

    def dataset(name):
        return SnapshotDataset([1, 2], root, name=name, preprocess=lambda _: reader.first_byte(b"a"), ignore=[reader])

    next(elements := iter(dataset("parent")))
    if (pid := os.fork()) == 0:
        try:
            os._exit(list(dataset("child")) != [120, 120])
        finally:
            os._exit(2)
    assert (os.waitpid(pid, 0)[1], list(elements)) == (0, [120])
    Path("a").write_text("y")
    assert dataset("parent").explain().reasons == dataset("child").explain().reasons == ("a changed",)


@pytest.mark.parametrize("variables", [{}, {"SNAPSHOT_NO_EXTENSION": "1"}], ids=str)
def test_no_code_of_ours_runs_after_a_pass_or_at_exit(tmp_path, variables):
    code = """
        import copy, os, sys, snapshot
        real = os.stat, type(os.environ), os.path.expanduser
        list(snapshot.SnapshotDataset([1], "cache", preprocess=str))
        called = []
        sys.setprofile(lambda frame, event, _: called.append(frame.f_globals["__name__"]))
        copy.deepcopy([[1]]), open(__file__).close(), os.path.exists("x"), os.getenv("X")
        sys.setprofile(None)
        assert real == (os.stat, type(os.environ), os.path.expanduser)
        print(int(any(name.startswith("snapshot") for name in called)))
        class Late:
            def __del__(self, id=id, open=open, file=__file__):
                id(self), open(file).close()
        held, late = iter(snapshot.SnapshotDataset(range(9), "cache", preprocess=str)), Late()
        next(held)
    """
    assert run(tmp_path, code, **variables) == 0
    done = subprocess.run([sys.executable, "main.py"], env=environment(**variables), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
