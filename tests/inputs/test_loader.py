"""The extension leaves the dynamic loader, signal handlers and forks as they are, and still sees every library."""

import _ctypes
import ctypes
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from snapshot import SnapshotDataset, _extension
from tests.support import REPOSITORY, library, run, write

pytestmark = pytest.mark.skipif(
    _extension.libc is None and not os.environ.get("SNAPSHOT_REQUIRE_EXTENSION"), reason="it is not built"
)
NOT_SANITIZED = pytest.mark.skipif("asan" in os.environ.get("LD_PRELOAD", ""), reason="the sanitizer is in the way")

DIGIT = """
#include <stdio.h>
static int digit(const char *path) { FILE *f = fopen(path, "r"); int c = fgetc(f) - '0'; fclose(f); return c; }
"""
AT_LOAD = "__attribute__((constructor)) static void init(void)"
READER = (
    DIGIT
    + r"""
#include <dirent.h>
#include <fcntl.h>
#include <fts.h>
#include <ftw.h>
#include <stdlib.h>
#include <unistd.h>
static int n;
static int count(const char *p, const struct stat *s, int type, struct FTW *f) { n += type == FTW_F; return 0; }
static int add(const char *p, const struct stat *s, int type) { n += type == FTW_F ? s->st_size : 0; return 0; }
static int sum(const char *p, const struct stat *s, int type, struct FTW *f) {
    n += type == FTW_F ? digit(p + f->base) : 0;
    return 0;
}
int by_nftw(void) { n = 0; nftw("tree", count, 8, 0); return n; }
int sizes_by_ftw(void) { n = 0; ftw("tree", add, 8); return n; }
int inside_each_folder(void) { n = 0; nftw("tree", sum, 8, FTW_CHDIR); return n; }
int by_fts(void) {
    char *roots[] = {"tree", 0};
    FTS *walk = fts_open(roots, FTS_NOCHDIR | FTS_PHYSICAL, 0);
    FTSENT *entry;
    for (n = 0; (entry = fts_read(walk));) n += entry->fts_info == FTS_F;
    fts_close(walk);
    return n;
}
int by_scandirat(void) { struct dirent **names; return scandirat(AT_FDCWD, "tree/inner", &names, 0, 0); }
int by_eaccess(void) { return !eaccess("tree/inner/b", R_OK); }
int by_realpath(void) { char path[4096]; return digit(realpath("current/value", path)); }
int by_readlink(void) { char path[9] = ""; readlink("current", path, 8); return path[1]; }
int inside_an_open_link(void) {
    char byte;
    int folder = open("current", O_RDONLY), file = openat(folder, "value", O_RDONLY);
    read(file, &byte, 1);
    return byte + close(file) + close(folder);
}
int named_like_a_journal(void) { return digit("tree-journal"); }
int named_like_a_lock(void) { return digit("uv.lock"); }
int updates_what_is_named_like_a_journal(void) {
    FILE *file = fopen("daily-journal", "r+");
    return fgetc(file) + fclose(file);
}
"""
)
NAMED_LIKE_LOCKS = ("tree-journal", "uv.lock", "daily-journal")


def add_a_file():
    write({"tree/inner/b": "2"})


def edit_a_file():
    write({"tree/inner/a": "22"})


def move_the_link():
    os.remove("current")
    os.symlink("v2", "current")


def edit_the_locks():
    write(dict.fromkeys(NAMED_LIKE_LOCKS, "2"))


@pytest.mark.parametrize(
    ("function", "edit"),
    [
        ("by_nftw", add_a_file),
        ("sizes_by_ftw", edit_a_file),
        ("inside_each_folder", lambda: write({"tree/inner/a": "2"})),
        ("by_fts", add_a_file),
        ("by_scandirat", add_a_file),
        ("by_eaccess", add_a_file),
        ("by_realpath", move_the_link),
        ("by_readlink", move_the_link),
        ("inside_an_open_link", move_the_link),
        ("named_like_a_journal", edit_the_locks),
        ("named_like_a_lock", edit_the_locks),
        ("updates_what_is_named_like_a_journal", edit_the_locks),
    ],
)
def test_each_way_to_a_file_is_seen(root, function, edit):
    os.mkdir("tree")
    write({"tree/inner/a": "1", "v1/value": "1", "v2/value": "2"} | dict.fromkeys(NAMED_LIKE_LOCKS, "1"))
    os.symlink("v1", "current")
    call = getattr(ctypes.CDLL(library("reader", READER)), function)
    dataset = SnapshotDataset(lambda: [call()], root, ignore=[call])
    (before,) = dataset
    assert dataset.complete
    edit()
    assert list(dataset) == [call()] != [before]


@pytest.mark.parametrize("name", ["eager", "host"])
def test_what_a_constructor_or_a_plugin_reads_is_seen(tmp_path, name):
    library("eager", DIGIT + f'static int kept; {AT_LOAD} {{ kept = digit("n"); }} int run(void) {{ return kept; }}')
    library("host", '#include <dlfcn.h>\nint (*op)(char *); int run(void) { dlopen("./in.so", 2); return op("n"); }')
    library("in", DIGIT + f"extern void *op; {AT_LOAD} {{ op = digit; }}", "-l:host.so")
    code = f"""
        import ctypes, snapshot
        dataset = snapshot.SnapshotDataset(lambda: [ctypes.CDLL("./{name}.so").run()], "cache")
        print([int(dataset.complete), *dataset])
    """
    for text, expected in (("1", [0, 1]), (None, [1, 1]), ("2", [0, 2])):
        write({"n": text} if text else {})
        assert run(tmp_path, code) == expected


def test_a_library_is_unloaded_when_it_is_closed(root):
    path = library("counter", "static int total; int add(int x) { return total += x; }")

    def add(number):
        counter = ctypes.CDLL(path)
        total = counter.add(number)
        _ctypes.dlclose(counter._handle)
        return total

    assert list(SnapshotDataset([1, 2, 3], root, preprocess=add)) == [1, 2, 3]


def test_constructors_run_in_order(root):
    library("old", '#include <dlfcn.h>\nint probe(void) { return dlsym(RTLD_DEFAULT, "feature") != 0; }')
    library("base", f"int probe(void); int scale; {AT_LOAD} {{ probe(); scale = 7; }}", "-l:old.so")
    library("user", f"extern int scale; int kept; {AT_LOAD} {{ kept = scale; }}", "-l:base.so")
    top = library("top", "extern int kept; int answer(void) { return kept; }", "-l:user.so")
    ctypes.CDLL("./old.so")
    assert list(SnapshotDataset(lambda: [ctypes.CDLL(top).answer()], root)) == [7]


@NOT_SANITIZED
def test_another_librarys_function_of_the_same_name_is_still_called(root):
    library("own", "int access(const char *key, int scale) { return 42 * scale; }")
    path = library("caller", 'int access(); int f(int x) { return access("k", x); }', "-l:own.so", "-Wl,-z,lazy")
    dlopen = ctypes.CDLL(None).dlopen  # `ctypes.CDLL` would bind every name at once.
    dlopen.restype = ctypes.c_void_p
    handle = dlopen(path.encode(), os.RTLD_LAZY | os.RTLD_DEEPBIND)
    f = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(_ctypes.dlsym(handle, "f"))
    for _ in range(2):  # Before its slot is bound, and after.
        assert list(SnapshotDataset([1, 2], root, preprocess=lambda x: f(x), ignore=[f], mode="write")) == [42, 84]


@NOT_SANITIZED
def test_beside_a_preloaded_tool_that_wraps_the_loader_and_fopen(tmp_path):
    tool = """
        #include <dlfcn.h>
        void *dlopen(const char *name, int flags) { return ((void *(*)())dlsym(RTLD_NEXT, "dlopen"))(name, flags); }
        void *fopen(char *path, char *mode) { return ((void *(*)())dlsym(RTLD_NEXT, "fopen"))(path, mode); }
    """
    preloaded = library("tool", tool, "-fno-builtin")
    library("reader", DIGIT + 'int run(void) { return digit("n"); }')
    code = """
        import ctypes, snapshot
        print(list(snapshot.SnapshotDataset(lambda: [ctypes.CDLL("./reader.so").run()], "cache")))
    """
    for number in (1, 2):
        write({"n": str(number)})
        assert run(tmp_path, code, LD_PRELOAD=preloaded, PYTHONWARNINGS="error::UserWarning") == [number]


def test_a_signal_handler_may_test_a_path_while_memory_is_allocated(tmp_path):
    watchdog = """
        #include <signal.h>
        #include <sys/time.h>
        #include <unistd.h>
        static void tick(int number) { access("stop", F_OK); }
        void every(int micros) {
            sigaction(SIGPROF, &(struct sigaction){.sa_handler = tick, .sa_flags = SA_RESTART}, 0);
            setitimer(ITIMER_PROF, &(struct itimerval){{0, micros}, {0, micros}}, 0);
        }
    """
    library("watchdog", watchdog)
    code = """
        import ctypes, faulthandler, snapshot
        faulthandler.dump_traceback_later(100, exit=True)
        every = ctypes.CDLL("./watchdog.so").every
        every(500)
        allocate = lambda _: sum(len(bytes(2000 + n % 999)) for n in range(10_000))
        count = len(list(snapshot.SnapshotDataset(range(200), "cache", preprocess=allocate)))
        every(0)
        print(count)
    """
    assert run(tmp_path, code) == 200


@NOT_SANITIZED
def test_a_fork_beside_a_thread_that_looks_names_up(tmp_path):
    poller = """
        #include <dlfcn.h>
        #include <pthread.h>
        static void *poll(void *unused) { for (;;) dlsym(0, "getpid"); }
        void start(void) { pthread_t thread; pthread_create(&thread, 0, poll, 0); }
    """
    library("poller", poller, "-lpthread")
    library("other", "int unused;")
    code = """
        import ctypes, os, signal, snapshot
        ctypes.CDLL("./poller.so").start()
        failed = 0
        for _ in snapshot.SnapshotDataset(range(60), "cache", preprocess=abs):
            if not failed and not (child := os.fork()):
                signal.alarm(20)
                ctypes.CDLL("./other.so")
                os._exit(0)
            failed = failed or os.waitpid(child, 0)[1]
        print(failed, flush=True)
        os._exit(0)
    """
    assert run(tmp_path, code) == 0


@NOT_SANITIZED
def test_code_that_is_linked_into_the_interpreter_is_seen(tmp_path):
    """As SQLite is in the Pythons that uv installs."""
    variable = sysconfig.get_config_var
    archive = Path(variable("LIBPL"), variable("LIBRARY"))
    if not archive.exists():
        pytest.skip("this Python has no static library")
    main = """
        int Py_BytesMain(int, char **);
        int linked(void) { return digit("n"); }
        int main(int count, char **words) { return Py_BytesMain(count, words); }
    """
    Path("python.c").write_text(DIGIT + main)
    whole = ["-Wl,--whole-archive", archive, "-Wl,--no-whole-archive"]
    flags = f"-no-pie -rdynamic {variable('LIBS')} {variable('SYSLIBS')}".split()
    subprocess.run(["cc", "python.c", "-o", "python", *whole, *flags], check=True)
    code = "import ctypes, snapshot; print(*snapshot.SnapshotDataset(lambda: [ctypes.CDLL(None).linked()], 'cache'))"
    paths = os.pathsep.join([str(REPOSITORY), *sys.path])
    variables = os.environ | {"PYTHONHOME": sys.base_prefix, "PYTHONPATH": paths}
    for number in "12":
        write({"n": number})
        done = subprocess.run(["./python", "-c", code], env=variables, capture_output=True, text=True)
        assert (done.stdout.strip(), done.stderr) == (number, "")


def test_explain_says_why_the_extension_cannot_be_loaded(tmp_path):
    code = """
        import importlib.machinery, json, sys
        class Broken:
            def find_spec(self, name, *_):
                if name == "snapshot._libc":
                    loader = importlib.machinery.ExtensionFileLoader(name, __file__)
                    return importlib.machinery.ModuleSpec(name, loader, origin=__file__)
        sys.meta_path.insert(0, Broken())
        import snapshot
        print(json.dumps(str(snapshot.SnapshotDataset([1], "cache").materialize().explain())))
    """
    said = run(tmp_path, code)
    assert "The C extension cannot be loaded" in said and "invalid ELF header" in said
