/* Notes of what was called, kept until Python takes them.
 *
 * A note may be made in a signal handler, inside an allocator, or in the child of vfork. So making one allocates
 * nothing, takes no lock, and asks the kernel directly. Writers fill one half of a buffer while the other is read.
 */

/* As in inputs/observers/native.py. */
enum { OPENED, LISTED, WALKED, TESTED, RESOLVED, CHANGED, CONNECTED, SENT, SPAWNED, READ_STDIN, UNSEEN, BLINDED };

/* How much is seen of a thread. As in _threads.py. */
enum { WATCHED, MUTED, PAUSED };

#define HALF_BYTES (64ULL << 20) /* Only the pages that are used take memory. */
#define SECOND_HALF (1ULL << 63)
#define KEPT_BYTES (1 << 20)
#define PATIENCE_MICROSECONDS 2000000

typedef struct {
    atomic_uint size; /* With its texts and padding. It is written last. */
    int what, flags, error;
    unsigned folder_size, text_size;
    unsigned long actor;
    long long mode, bytes, mtime, ctime, inode; /* A mode of 0 means that they are not known. */
    char texts[];                               /* The folder that a relative path is in, and then the text. */
} Note;

static char *buffer;
static atomic_ullong filled;  /* The half that is being written, and how many of its bytes are given out. */
static atomic_long unhandled; /* Python reads it directly, to learn cheaply that there is nothing to take. */
static atomic_int is_observing, has_lost;

/* The default model would allocate at a thread's first use. */
static __thread __attribute__((tls_model("initial-exec"))) struct {
    int attention;
    unsigned announced;  /* Stands for the call that the interpreter has just raised an audit event for. */
    unsigned long actor; /* Who is running on this thread, where greenlets share it. */
} here;

static void lose(void) {
    if (!atomic_exchange(&has_lost, 1)) unhandled++;
}

static long long nanoseconds(struct timespec time) { return (long long)(time.tv_sec * 1000000000ULL + time.tv_nsec); }

static char *half_of(unsigned long long position) { return buffer + (position & SECOND_HALF ? HALF_BYTES : 0); }

static Note *reserve(size_t size) {
    unsigned long long position = filled;
    do {
        if ((position & ~SECOND_HALF) + size > HALF_BYTES) return NULL;
    } while (!atomic_compare_exchange_weak(&filled, &position, position + size));
    return (Note *)(half_of(position) + (position & ~SECOND_HALF));
}

typedef struct {
    int what, flags, error;
    const char *folder, *text;
    size_t folder_size, text_size;
    const struct stat *found;
} Deed;

static void note(Deed deed) {
    size_t size = (sizeof(Note) + deed.folder_size + deed.text_size + 7) & ~(size_t)7;
    Note *made = reserve(size);
    if (made == NULL) {
        lose();
        return;
    }
    made->what = deed.what;
    made->flags = deed.flags;
    made->error = deed.error;
    made->folder_size = deed.folder_size;
    made->text_size = deed.text_size;
    made->actor = here.actor ? here.actor : (unsigned long)pthread_self();
    if (deed.found != NULL) {
        made->mode = deed.found->st_mode;
        made->bytes = deed.found->st_size;
        made->mtime = nanoseconds(deed.found->st_mtim);
        made->ctime = nanoseconds(deed.found->st_ctim);
        made->inode = (long long)deed.found->st_ino;
    }
    if (deed.folder_size) memcpy(made->texts, deed.folder, deed.folder_size);
    memcpy(made->texts + deed.folder_size, deed.text, deed.text_size);
    unhandled++;
    made->size = size;
}

static void note_text(int what, const char *text) { note((Deed){what, .text = text, .text_size = strlen(text)}); }

static int map_buffer(void) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (buffer != NULL ? MAP_FIXED : 0);
    void *fresh = mmap(buffer, 2 * HALF_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0);
    buffer = fresh == MAP_FAILED ? NULL : fresh;
    return buffer != NULL;
}

/* ---- Taking them. Python lets one thread do that at a time. ---- */

static long taken; /* Those that Python has, and has not finished with. */

/* Its writer needs nothing that is held here. One that a signal handler has jumped out of never finishes. */
static int await_note(const Note *note) {
    for (int waited = 0; !note->size && waited < PATIENCE_MICROSECONDS; waited += 50) usleep(50);
    return note->size != 0;
}

static int append_note(PyObject *list, const Note *note) {
    const char *text = note->texts + note->folder_size;
    int is_address = note->what == CONNECTED || note->what == SENT;
    PyObject *row = Py_BuildValue(
        "(iiikNN(LLLLL))", note->what, note->flags, note->error, note->actor,
        PyUnicode_DecodeFSDefaultAndSize(note->texts, note->folder_size),
        is_address ? PyBytes_FromStringAndSize(text, note->text_size)
                   : PyUnicode_DecodeFSDefaultAndSize(text, note->text_size),
        note->mode, note->bytes, note->mtime, note->ctime, note->inode);
    int has_failed = row == NULL || PyList_Append(list, row);
    Py_XDECREF(row);
    if (has_failed) PyErr_Clear();
    return !has_failed;
}

/* Returns whether all that was noted is now in the list. */
static int take_notes(PyObject *list) {
    unsigned long long position = atomic_exchange(&filled, (filled & SECOND_HALF) ^ SECOND_HALF);
    size_t size = position & ~SECOND_HALF;
    int is_whole = !atomic_exchange(&has_lost, 0);
    taken += !is_whole;
    if (!size) return is_whole;
    char *start = half_of(position);
    for (size_t at = 0; at < size; taken++) {
        const Note *each = (Note *)(start + at);
        if (!await_note(each)) {
            is_whole = 0;
            break;
        }
        is_whole &= append_note(list, each);
        at += each->size;
    }
    if (size <= KEPT_BYTES || madvise(start, size, MADV_DONTNEED)) memset(start, 0, size);
    return is_whole;
}

static void forget_notes(void) {
    filled = 0;
    unhandled = taken = has_lost = 0;
    if (buffer != NULL) map_buffer();
}
