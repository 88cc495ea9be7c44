/* A wrapper for each function of the C library that reaches a file, a host or a process.
 *
 * It calls the real function, and then notes what that did. It keeps errno, and is as safe as making a note is.
 */

typedef struct {
    uintptr_t start, end;
} Range;

static Range interpreter;

static int is_within(Range range, uintptr_t address) { return range.start <= address && address < range.end; }

static unsigned announcement(int what, const char *text) {
    unsigned hash = 2166136261U + what;
    for (; *text; text++) hash = (hash ^ (unsigned char)*text) * 16777619U;
    return hash | 1;
}

/* Python has reported such a call already, and knows on whose behalf it is made. */
static int was_announced(int what, const char *text) {
    unsigned announced = here.announced;
    here.announced = 0;
    return announced && announced == announcement(what, text);
}

/* Writes the path of the open folder `at`, or of the working one. Returns its size, or less than 1. */
static long name_folder(int at, char *folder) {
    char link[] = "/proc/self/fd/0000000000", *digits = link + strlen("/proc/self/fd/");
    int count = 1;
    if (at == AT_FDCWD) return syscall(SYS_getcwd, folder, PATH_MAX) - 1;
    for (int rest = at; rest > 9; rest /= 10) count++;
    for (digits[count] = 0; count--; at /= 10) digits[count] = '0' + at % 10;
    return syscall(SYS_readlink, link, folder, PATH_MAX);
}

static int is_about_the_machine(const char *path) {
    return !strncmp(path, "/sys/", 5) || (!strncmp(path, "/proc/", 6) && !strstr(path, "/fd/"));
}

/* `path` is relative to the open folder `at`. */
static void note_path(Deed deed, int at, const char *path) {
    char folder[PATH_MAX];
    int error = deed.error, is_telling = !error || error == ENOENT || error == ENOTDIR || error == EACCES;
    if (error == EFAULT || path == NULL) return;
    int is_audited = deed.what == OPENED || deed.what == LISTED || deed.what == CHANGED;
    if (is_audited && was_announced(deed.what, path) && at == AT_FDCWD) return;
    if (!is_telling || !*path || is_about_the_machine(path)) return;
    if (*path != '/') {
        long size = name_folder(at, folder);
        if (size < 1 && at != AT_FDCWD) lose();
        deed.folder = folder;
        deed.folder_size = size < 1 ? 0 : size;
    }
    deed.text = path;
    deed.text_size = strlen(path);
    if (error) deed.found = NULL;
    note(deed);
}

/* The file is stamped now, before its reader sees a byte of it. */
static void opened(int what, int at, const char *path, int flags, int descriptor, int error) {
    struct stat found;
    int is_known = descriptor >= 0 && syscall(SYS_fstat, descriptor, &found) == 0;
    note_path((Deed){what, flags, descriptor < 0 ? error : 0, .found = is_known ? &found : NULL}, at, path);
}

static void streamed(const char *path, const char *mode, FILE *file, int error) {
    int flags = strchr(mode, '+') ? O_RDWR : *mode == 'r' ? O_RDONLY : O_WRONLY;
    if (*mode == 'w') flags |= O_CREAT | O_TRUNC;
    if (*mode == 'a') flags |= O_CREAT;
    opened(OPENED, AT_FDCWD, path, flags, file ? fileno(file) : -1, error);
}

/* The stamp is of what the path leads to, so that Python can tell whether a link has moved since. */
static void resolved(int at, const char *path, int error) {
    struct stat found;
    if (error == EINVAL) { /* It is there, and is no link. */
        note_path((Deed){.what = TESTED}, at, path);
        return;
    }
    int is_known = !error && syscall(SYS_newfstatat, at, path, &found, 0) == 0;
    note_path((Deed){RESOLVED, .error = error, .found = is_known ? &found : NULL}, at, path);
}

static void walked(char *const *paths) {
    for (; *paths != NULL; paths++) note_path((Deed){.what = WALKED}, AT_FDCWD, *paths);
}

static void networked(int what, const void *peer, socklen_t size) {
    if (size <= sizeof(struct sockaddr_storage)) note((Deed){what, .text = peer, .text_size = size});
}

static void sent(int descriptor) {
    struct sockaddr_storage peer;
    socklen_t size = sizeof peer;
    if (syscall(SYS_getpeername, descriptor, &peer, &size) == 0) networked(SENT, &peer, size);
}

static void spawned(const char *command) {
    if (command != NULL && !was_announced(SPAWNED, command)) note_text(SPAWNED, command);
}

/* Python's own children were reported as they were started. */
static void reaped(void *caller) {
    if (!is_within(interpreter, (uintptr_t)caller)) note_text(SPAWNED, "");
}

typedef const char *Text;
typedef struct stat *Stat;
#define CWD AT_FDCWD
#define FAILURE (result < 0 ? error : 0)
#define OPEN(at, flags) opened(OPENED, at, path, flags, result, error)
#define USE(kind, at, path) note_path((Deed){kind, .error = FAILURE}, at, path)
#define TEST(at, out) note_path((Deed){TESTED, .error = FAILURE, .found = out}, at, path)
#define CHANGE(path) if (result >= 0) USE(CHANGED, CWD, path)
#define RESOLVE resolved(CWD, path, result ? 0 : error)

/* Each row: the function, its type, its parameters, its arguments, and what is noted afterwards. On x86-64 a mode may
 * be passed on though none was given. The first list has those that come with and without 64 in their names. */
#define FILE_CALLS(X, S) \
    X(open##S, int, (Text path, int flags, int mode), (path, flags, mode), OPEN(CWD, flags)) \
    X(__open##S##_2, int, (Text path, int flags), (path, flags), OPEN(CWD, flags)) \
    X(openat##S, int, (int at, Text path, int flags, int mode), (at, path, flags, mode), OPEN(at, flags)) \
    X(__openat##S##_2, int, (int at, Text path, int flags), (at, path, flags), OPEN(at, flags)) \
    X(creat##S, int, (Text path, int mode), (path, mode), CHANGE(path)) \
    X(mkstemp##S, int, (char *path), (path), CHANGE(path)) \
    X(fopen##S, FILE *, (Text path, Text mode), (path, mode), streamed(path, mode, result, error)) \
    X(freopen##S, FILE *, (Text path, Text mode, FILE *old), (path, mode, old), streamed(path, mode, result, error)) \
    X(scandir##S, int, (Text path, void *a, void *b, void *c), (path, a, b, c), USE(LISTED, CWD, path)) \
    X(scandirat##S, int, (int at, Text path, void *a, void *b, void *c), (at, path, a, b, c), USE(LISTED, at, path)) \
    X(ftw##S, int, (Text path, void *visit, int n), (path, visit, n), USE(WALKED, CWD, path)) \
    X(nftw##S, int, (Text path, void *visit, int n, int f), (path, visit, n, f), USE(WALKED, CWD, path)) \
    X(fts##S##_open, void *, (char *const *paths, int f, void *order), (paths, f, order), if (result) walked(paths)) \
    X(globfree##S, int, (void *matches), (matches), note_text(UNSEEN, "calls glob()")) \
    X(stat##S, int, (Text path, Stat out), (path, out), TEST(CWD, out)) \
    X(lstat##S, int, (Text path, Stat out), (path, out), TEST(CWD, out)) \
    X(fstatat##S, int, (int at, Text path, Stat out, int f), (at, path, out, f), TEST(at, out)) \
    X(__xstat##S, int, (int v, Text path, Stat out), (v, path, out), TEST(CWD, out)) \
    X(__lxstat##S, int, (int v, Text path, Stat out), (v, path, out), TEST(CWD, out)) \
    X(__fxstatat##S, int, (int v, int at, Text path, Stat out, int f), (v, at, path, out, f), TEST(at, out))
#define CALLS(X) \
    FILE_CALLS(X, ) \
    FILE_CALLS(X, 64) \
    X(opendir, DIR *, (Text path), (path), opened(LISTED, CWD, path, 0, result ? dirfd(result) : -1, error)) \
    X(fdopendir, DIR *, (int at), (at), if (result) opened(LISTED, at, ".", 0, at, 0)) \
    X(statx, int, (int at, Text path, int f, unsigned m, void *out), (at, path, f, m, out), TEST(at, NULL)) \
    X(access, int, (Text path, int mode), (path, mode), TEST(CWD, NULL)) \
    X(eaccess, int, (Text path, int mode), (path, mode), TEST(CWD, NULL)) \
    X(euidaccess, int, (Text path, int mode), (path, mode), TEST(CWD, NULL)) \
    X(faccessat, int, (int at, Text path, int mode, int f), (at, path, mode, f), TEST(at, NULL)) \
    X(realpath, char *, (Text path, char *out), (path, out), RESOLVE) \
    X(__realpath_chk, char *, (Text path, char *out, size_t n), (path, out, n), RESOLVE) \
    X(canonicalize_file_name, char *, (Text path), (path), RESOLVE) \
    X(readlink, ssize_t, (Text path, char *out, size_t n), (path, out, n), resolved(CWD, path, FAILURE)) \
    X(__readlink_chk, ssize_t, (Text path, char *out, size_t n, size_t m), (path, out, n, m), \
      resolved(CWD, path, FAILURE)) \
    X(readlinkat, ssize_t, (int at, Text path, char *out, size_t n), (at, path, out, n), resolved(at, path, FAILURE)) \
    X(mkdir, int, (Text path, int mode), (path, mode), CHANGE(path)) \
    X(unlink, int, (Text path), (path), CHANGE(path)) \
    X(rename, int, (Text old, Text path), (old, path), CHANGE(path)) \
    X(read, ssize_t, (int at, void *out, size_t n), (at, out, n), if (at == STDIN_FILENO) note_text(READ_STDIN, "")) \
    X(connect, int, (int at, const void *peer, socklen_t size), (at, peer, size), \
      if (!result || error == EINPROGRESS) networked(CONNECTED, peer, size)) \
    X(send, ssize_t, (int at, const void *data, size_t size, int f), (at, data, size, f), sent(at)) \
    X(system, int, (Text command), (command), spawned(command)) \
    X(popen, FILE *, (Text command, Text mode), (command, mode), spawned(command)) \
    X(waitpid, int, (int child, int *out, int f), (child, out, f), if (result > 0) reaped(__builtin_return_address(0)))

#define WRAPPER(name, type, parameters, arguments, afterwards) \
    static void *real_##name; \
    static type wrapped_##name parameters { \
        type result = ((type(*) parameters)real_##name)arguments; \
        if (is_observing && here.attention == WATCHED) { \
            int error = errno; \
            afterwards; \
            errno = error; \
        } \
        return result; \
    }
CALLS(WRAPPER)

typedef struct {
    const char *name;
    void **real, *wrapper;
    void *stub;     /* What stands for the function in a program that is not position-independent. */
    Range provider; /* The C library, or a preloaded tool that has its own. */
} Call;

#define ROW(function, ...) {.name = #function, .real = &real_##function, .wrapper = (void *)wrapped_##function},
static Call calls[] = {CALLS(ROW)};
#define FOR_EACH_CALL(call) for (Call *call = calls; call < calls + sizeof calls / sizeof *calls; call++)
