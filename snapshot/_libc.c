/* Sees the calls that every loaded library makes to the C library: opens, listings, tests of paths, connections.
 *
 * A library calls such a function through a slot in its own table of addresses. While a pass computes, each slot
 * points at a wrapper here, which calls the real function and then notes what it did. A wrapper keeps errno, never
 * calls Python, and takes no lock. inputs/observers/native.py turns the notes into inputs.
 *
 * It also has an audit hook, since one written in Python would slow the program down until it exits.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <arpa/inet.h>
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/un.h>

#if !defined(__x86_64__) || !defined(__GLIBC__)
#error "The observer needs glibc on x86-64. The package works without it."
#endif

/* ---- Notes ---- */

enum { OPENED, LISTED, TESTED, CHANGED, CONNECTED, SENT, SPAWNED, UNSEEN }; /* As in native.py. */

#define MAX_NOTES 2000000 /* They are collected four times a second, unless a call holds the interpreter's lock. */

typedef struct Note {
    struct Note *next;
    int what, flags, error;
    unsigned long thread;
    long long mode, size, mtime, ctime, inode; /* A mode of 0 means that they are not known. */
    char text[];
} Note;

static _Atomic(Note *) notes; /* The newest first. */
static atomic_long unhandled; /* Python reads it directly, to learn cheaply that there is nothing to collect. */
static atomic_int is_observing, has_lost;
static __thread int is_paused; /* Also set inside a wrapper, so that nothing it calls is noted. */

static void lose(void) {
    if (!atomic_exchange(&has_lost, 1)) unhandled++;
}

static long long nanoseconds(struct timespec time) { return (long long)(time.tv_sec * 1000000000ULL + time.tv_nsec); }

static void note(int what, int flags, int error, const char *folder, const char *text, const struct stat *found) {
    size_t size = strlen(folder) + strlen(text) + 1;
    Note *made = unhandled < MAX_NOTES ? calloc(1, sizeof(Note) + size) : NULL;
    if (made == NULL) {
        lose();
        return;
    }
    made->what = what, made->flags = flags, made->error = error, made->thread = (unsigned long)pthread_self();
    if (found != NULL) {
        made->mode = found->st_mode, made->size = found->st_size, made->inode = (long long)found->st_ino;
        made->mtime = nanoseconds(found->st_mtim), made->ctime = nanoseconds(found->st_ctim);
    }
    strcat(strcpy(made->text, folder), text);
    unhandled++;
    made->next = notes;
    while (!atomic_compare_exchange_weak(&notes, &made->next, made)) continue;
}

/* `path` is relative to the open folder `at`. */
static void note_path(int what, int flags, int error, int at, const char *path, const struct stat *found) {
    char link[32], folder[PATH_MAX + 1] = "";
    if (path == NULL || (error && error != ENOENT && error != ENOTDIR && error != EACCES) || !*path) return;
    /* Allocators and the children of vfork read these, and must not allocate. */
    if (!strncmp(path, "/proc/", 6) || !strncmp(path, "/sys/", 5)) return;
    if (at != AT_FDCWD && *path != '/') {
        snprintf(link, sizeof link, "/proc/self/fd/%d", at);
        ssize_t length = readlink(link, folder, PATH_MAX - 1);
        if (length <= 0) {
            lose();
            return;
        }
        folder[length] = '/';
    }
    note(what, flags, error, folder, path, error ? NULL : found);
}

/* The file is stamped now, before its reader sees a byte of it. */
static void opened(int what, int at, const char *path, int flags, int descriptor, int error) {
    struct stat found;
    int is_known = descriptor >= 0 && fstat(descriptor, &found) == 0;
    note_path(what, flags, descriptor < 0 ? error : 0, at, path, is_known ? &found : NULL);
}

static void streamed(const char *path, const char *mode, FILE *file, int error) {
    int flags = strchr(mode, '+') ? O_RDWR : *mode == 'r' ? O_RDONLY : O_WRONLY;
    flags |= *mode == 'w' ? O_CREAT | O_TRUNC : *mode == 'a' ? O_CREAT : 0;
    opened(OPENED, AT_FDCWD, path, flags, file ? fileno(file) : -1, error);
}

static void networked(int what, const struct sockaddr *peer, socklen_t size) {
    const struct sockaddr_in *v4 = (const void *)peer;
    const struct sockaddr_in6 *v6 = (const void *)peer;
    const struct sockaddr_un *local = (const void *)peer;
    char name[sizeof local->sun_path + 1] = "";
    if (peer->sa_family == AF_INET && inet_ntop(AF_INET, &v4->sin_addr, name, sizeof name))
        note(what, ntohs(v4->sin_port), 0, "", name, NULL);
    else if (peer->sa_family == AF_INET6 && inet_ntop(AF_INET6, &v6->sin6_addr, name, sizeof name))
        note(what, ntohs(v6->sin6_port), 0, "", name, NULL);
    else if (peer->sa_family == AF_UNIX && size > sizeof(sa_family_t) && size <= sizeof *local && *local->sun_path)
        note(what, 0, 0, "", memcpy(name, local->sun_path, size - sizeof(sa_family_t)), NULL);
}

static void sent(int descriptor) {
    struct sockaddr_storage peer;
    socklen_t size = sizeof peer;
    if (getpeername(descriptor, (struct sockaddr *)&peer, &size) == 0) networked(SENT, (struct sockaddr *)&peer, size);
}

/* ---- Wrappers ---- */

typedef const char *Text;
typedef struct stat *Stat;
#define HERE AT_FDCWD
#define OPEN(at, flags) opened(OPENED, at, path, flags, result, error)
#define PATH(what, at, path, found) note_path(what, 0, result < 0 ? error : 0, at, path, found)

/* Each row: the function, whether the interpreter's own calls of it are left to their audit events, its type, its
 * parameters, its arguments, and what is noted afterwards. On x86-64 a mode may be passed on though none was given. */
#define FILE_CALLS(X, S) \
    X(open##S, 1, int, (Text path, int flags, int mode), (path, flags, mode), OPEN(HERE, flags)) \
    X(__open##S##_2, 1, int, (Text path, int flags), (path, flags), OPEN(HERE, flags)) \
    X(openat##S, 0, int, (int at, Text path, int flags, int mode), (at, path, flags, mode), OPEN(at, flags)) \
    X(__openat##S##_2, 0, int, (int at, Text path, int flags), (at, path, flags), OPEN(at, flags)) \
    X(creat##S, 1, int, (Text path, int mode), (path, mode), PATH(CHANGED, HERE, path, NULL)) \
    X(mkstemp##S, 1, int, (char *path), (path), PATH(CHANGED, HERE, path, NULL)) \
    X(fopen##S, 1, FILE *, (Text path, Text mode), (path, mode), streamed(path, mode, result, error)) \
    X(freopen##S, 1, FILE *, (Text path, Text mode, FILE *old), (path, mode, old), streamed(path, mode, result, error)) \
    X(scandir##S, 1, int, (Text path, void *a, void *b, void *c), (path, a, b, c), PATH(LISTED, HERE, path, NULL)) \
    X(globfree##S, 1, int, (void *matches), (matches), note(UNSEEN, 0, 0, "", "calls glob()", NULL)) \
    X(stat##S, 0, int, (Text path, Stat out), (path, out), PATH(TESTED, HERE, path, out)) \
    X(lstat##S, 0, int, (Text path, Stat out), (path, out), PATH(TESTED, HERE, path, out)) \
    X(fstatat##S, 0, int, (int at, Text path, Stat out, int f), (at, path, out, f), PATH(TESTED, at, path, out)) \
    X(__xstat##S, 0, int, (int v, Text path, Stat out), (v, path, out), PATH(TESTED, HERE, path, out)) \
    X(__lxstat##S, 0, int, (int v, Text path, Stat out), (v, path, out), PATH(TESTED, HERE, path, out)) \
    X(__fxstatat##S, 0, int, (int v, int at, Text path, Stat out, int f), (v, at, path, out, f), \
      PATH(TESTED, at, path, out))
#define CALLS(X) \
    FILE_CALLS(X, ) \
    FILE_CALLS(X, 64) \
    X(opendir, 1, DIR *, (Text path), (path), opened(LISTED, HERE, path, 0, result ? dirfd(result) : -1, error)) \
    X(fdopendir, 0, DIR *, (int at), (at), if (result) opened(LISTED, at, ".", 0, at, 0)) \
    X(statx, 0, int, (int at, Text path, int f, unsigned m, void *out), (at, path, f, m, out), \
      PATH(TESTED, at, path, NULL)) \
    X(access, 0, int, (Text path, int mode), (path, mode), PATH(TESTED, HERE, path, NULL)) \
    X(faccessat, 0, int, (int at, Text path, int mode, int f), (at, path, mode, f), PATH(TESTED, at, path, NULL)) \
    X(mkdir, 1, int, (Text path, int mode), (path, mode), if (!result) PATH(CHANGED, HERE, path, NULL)) \
    X(unlink, 1, int, (Text path), (path), if (!result) PATH(CHANGED, HERE, path, NULL)) \
    X(rename, 1, int, (Text old, Text path), (old, path), if (!result) PATH(CHANGED, HERE, path, NULL)) \
    X(connect, 0, int, (int at, const void *peer, socklen_t size), (at, peer, size), \
      if (!result || error == EINPROGRESS) networked(CONNECTED, peer, size)) \
    X(send, 0, ssize_t, (int at, const void *data, size_t size, int f), (at, data, size, f), sent(at)) \
    X(system, 1, int, (Text command), (command), note(SPAWNED, 0, 0, "", command ? command : "", NULL)) \
    X(popen, 1, FILE *, (Text command, Text mode), (command, mode), note(SPAWNED, 0, 0, "", command, NULL)) \
    X(waitpid, 1, int, (int child, int *out, int f), (child, out, f), if (result > 0) note(SPAWNED, 0, 0, "", "", NULL))

#define WRAPPER(name, is_audited, type, parameters, arguments, afterwards) \
    static void *real_##name; \
    static type wrapped_##name parameters { \
        type result = ((type(*) parameters)real_##name)arguments; \
        int error = errno; \
        if (is_observing && !is_paused) { \
            is_paused = 1; \
            afterwards; \
            is_paused = 0; \
        } \
        errno = error; \
        return result; \
    }
CALLS(WRAPPER)

/* A library that was just loaded is entered through dlsym, so that is the moment to patch it. The wrapper jumps to
 * the real function, whose answer depends on who calls it. Wrapping dlopen would change where libraries are found. */
#define HIDDEN __attribute__((visibility("hidden"), used))
HIDDEN void *real_dlsym;
HIDDEN void patch_new_libraries(void);
__attribute__((visibility("hidden"))) void wrapped_dlsym(void);
__asm__(".pushsection .text\nwrapped_dlsym:\n endbr64\n push %rdi\n push %rsi\n push %rsi\n call patch_new_libraries\n"
        " pop %rsi\n pop %rsi\n pop %rdi\n jmp *real_dlsym(%rip)\n.popsection");

#define ROW(name, is_audited, ...) {#name, is_audited, &real_##name, (void *)wrapped_##name, NULL},
static struct {
    const char *name;
    int is_audited;
    void **real, *wrapper;
    void *stub; /* What stands for the function in a program that is not position-independent. */
} calls[] = {CALLS(ROW) ROW(dlsym, 0, )};
#define CALL_COUNT (sizeof calls / sizeof *calls)

/* ---- Slots ---- */

typedef struct Slot {
    struct Slot *next;
    void **address, *before, *wrapper;
} Slot;

typedef struct Library {
    struct Library *next;
    struct dl_phdr_info info;
    void *handle; /* Keeps it loaded while it is patched. */
    uintptr_t start, end, protected_start, protected_end;
    Slot *slots;
} Library;

static pthread_mutex_t patching = PTHREAD_MUTEX_INITIALIZER; /* Never held while the loader's own lock is taken. */
static Library *patched;
static atomic_ullong loads_patched;
static uintptr_t page_size;

static int holds(const Library *library, const void *address) {
    return library->start <= (uintptr_t)address && (uintptr_t)address < library->end;
}

static int set_slot(const Library *library, void **address, void *value) {
    uintptr_t page = (uintptr_t)address & -page_size;
    int is_protected = library->protected_start <= page && page < library->protected_end;
    if (is_protected && mprotect((void *)page, page_size, PROT_READ | PROT_WRITE)) return 0;
    __atomic_store_n(address, value, __ATOMIC_RELEASE);
    if (is_protected) mprotect((void *)page, page_size, PROT_READ);
    return 1;
}

static void patch_slot(Library *library, void **address, const char *name, int may_be_lazy) {
    for (size_t i = 0; i < CALL_COUNT; i++) {
        if (*name != *calls[i].name || strcmp(name, calls[i].name) || *calls[i].real == NULL) continue;
        if (calls[i].is_audited && holds(library, (void *)PyDict_New)) return;
        void *before = *address;
        /* One that has not been called yet points back into its own library. Another tool's wrapper is left alone. */
        int is_plain = before == *calls[i].real || before == calls[i].stub || (may_be_lazy && holds(library, before));
        Slot *slot = is_plain ? malloc(sizeof *slot) : NULL;
        if (slot != NULL && set_slot(library, address, calls[i].wrapper)) {
            *slot = (Slot){library->slots, address, before, calls[i].wrapper};
            library->slots = slot;
        } else if (before != calls[i].wrapper) {
            free(slot);
            note(UNSEEN, 0, 0, "runs beside a tool that has replaced ", name, NULL);
        }
    }
}

static void patch(Library *library) {
    uintptr_t base = library->info.dlpi_addr, tags[DT_NUM] = {0}, relative = 0;
    library->start = UINTPTR_MAX;
    for (int i = 0; i < library->info.dlpi_phnum; i++) {
        const ElfW(Phdr) *part = &library->info.dlpi_phdr[i];
        uintptr_t start = base + part->p_vaddr, end = start + part->p_memsz;
        if (part->p_type == PT_LOAD && start < library->start) library->start = start;
        if (part->p_type == PT_LOAD && end > library->end) library->end = end;
        if (part->p_type == PT_GNU_RELRO)
            library->protected_start = start & -page_size, library->protected_end = end & -page_size;
        for (const ElfW(Dyn) *entry = (void *)start; part->p_type == PT_DYNAMIC && entry->d_tag != DT_NULL; entry++) {
            if (entry->d_tag == DT_RELACOUNT) relative = entry->d_un.d_val; /* These come first, and name nothing. */
            if (entry->d_tag > 0 && entry->d_tag < DT_NUM) tags[entry->d_tag] = entry->d_un.d_val;
        }
    }
    /* A sanitizer, or any tool that is preloaded, provides the functions itself. */
    if (holds(library, (void *)patch) || holds(library, real_open) || holds(library, real_dlsym)) return;
#define ADDRESS(tag) (void *)(tags[tag] < base ? base + tags[tag] : tags[tag])
    const ElfW(Sym) *symbols = ADDRESS(DT_SYMTAB);
    const char *names = ADDRESS(DT_STRTAB);
    const ElfW(Rela) *tables[] = {ADDRESS(DT_JMPREL), ADDRESS(DT_RELA)};
    size_t firsts[] = {0, relative}, sizes[] = {tags[DT_PLTRELSZ], tags[DT_RELASZ]};
    for (int table = 0; table < 2; table++) {
        for (size_t i = firsts[table]; i < sizes[table] / sizeof(ElfW(Rela)); i++) {
            const ElfW(Rela) *entry = &tables[table][i];
            const ElfW(Sym) *symbol = &symbols[ELF64_R_SYM(entry->r_info)];
            void **address = (void *)(base + entry->r_offset);
            unsigned type = ELF64_R_TYPE(entry->r_info);
            /* SQLite keeps pointers to these functions among its data. */
            int is_pointer = type == R_X86_64_64 && !entry->r_addend && !tags[DT_TEXTREL] && !((uintptr_t)address & 7);
            if ((type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT || is_pointer) && !symbol->st_shndx)
                patch_slot(library, address, names + symbol->st_name, type == R_X86_64_JUMP_SLOT);
        }
    }
}

static void release(Library *library) {
    for (Library *next; library != NULL; library = next) {
        next = library->next;
        if (library->handle != NULL) dlclose(library->handle);
        free((void *)library->info.dlpi_name);
        free(library);
    }
}

static int count_loads(struct dl_phdr_info *info, size_t Py_UNUSED(size), void *count) {
    *(unsigned long long *)count = info->dlpi_adds;
    return 1;
}

static int list_library(struct dl_phdr_info *info, size_t Py_UNUSED(size), void *list) {
    Library *library = calloc(1, sizeof *library);
    if (library == NULL) {
        lose();
        return 1;
    }
    *library = (Library){.next = *(Library **)list, .info = *info};
    library->info.dlpi_name = strdup(info->dlpi_name);
    *(Library **)list = library;
    return 0;
}

/* Patches it unless that has been done. Returns whether it is now in the list `patched`. */
static int adopt(Library *library, int may_patch) {
    pthread_mutex_lock(&patching);
    Library *known = patched;
    while (known != NULL && known->info.dlpi_phdr != library->info.dlpi_phdr) known = known->next;
    int is_new = is_observing && known == NULL;
    if (is_new && may_patch) patch(library), library->next = patched, patched = library;
    pthread_mutex_unlock(&patching);
    return is_new;
}

void patch_new_libraries(void) {
    unsigned long long loads = 0;
    int error = errno, was_paused = is_paused;
    Library *found = NULL, *unwanted = NULL;
    is_paused = 1;
    dl_iterate_phdr(count_loads, &loads);
    if (is_observing && loads != loads_patched) dl_iterate_phdr(list_library, &found);
    for (Library *library = found, *next; library != NULL; library = next) {
        const char *name = library->info.dlpi_name;
        struct link_map *map = NULL;
        next = library->next;
        /* This waits until another thread has finished loading it, and fails if it has been unloaded. */
        if (name != NULL && adopt(library, 0)) library->handle = dlopen(*name ? name : NULL, RTLD_LAZY | RTLD_NOLOAD);
        if (library->handle != NULL) dlinfo(library->handle, RTLD_DI_LINKMAP, &map);
        if (map == NULL || map->l_addr != library->info.dlpi_addr || !adopt(library, 1))
            library->next = unwanted, unwanted = library;
    }
    if (found != NULL) loads_patched = loads;
    release(unwanted);
    is_paused = was_paused, errno = error;
}

static void after_fork(void) { pthread_mutex_init(&patching, NULL); }

/* ---- The audit hook ---- */

static PyObject *audit_handler, *audit_events; /* The events are a tuple of strings. */

static int audit_hook(const char *event, PyObject *arguments, void *Py_UNUSED(data)) {
    if (audit_handler == NULL || is_paused || PyInterpreterState_Get() != PyInterpreterState_Main()) return 0;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(audit_events); i++) {
        PyObject *name = PyTuple_GET_ITEM(audit_events, i);
        if (*event != *(char *)PyUnicode_DATA(name) || strcmp(event, PyUnicode_DATA(name))) continue;
        PyObject *handler = Py_NewRef(audit_handler);
        is_paused = 1;
        PyObject *result = PyObject_CallFunctionObjArgs(handler, name, arguments, NULL);
        is_paused = 0;
        Py_DECREF(handler);
        Py_XDECREF(result);
        return result == NULL ? -1 : 0;
    }
    return 0;
}

/* ---- The module. _libc.pyi describes it. ---- */

#define METHOD(name, argument) static PyObject *libc_##name(PyObject *Py_UNUSED(module), PyObject *argument)

static void append(PyObject **list, PyObject *row) {
    if (row == NULL || PyList_Append(*list, row)) Py_CLEAR(*list);
    Py_XDECREF(row);
}

METHOD(start, Py_UNUSED(nothing)) {
    loads_patched = 0;
    is_observing = 1;
    Py_BEGIN_ALLOW_THREADS
    patch_new_libraries();
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

METHOD(stop, Py_UNUSED(nothing)) {
    pthread_mutex_lock(&patching);
    Library *all = patched;
    is_observing = 0;
    patched = NULL;
    for (Library *library = all; library != NULL; library = library->next) {
        for (Slot *slot = library->slots, *next; slot != NULL; slot = next) {
            if (*slot->address == slot->wrapper) set_slot(library, slot->address, slot->before);
            next = slot->next;
            free(slot);
        }
    }
    pthread_mutex_unlock(&patching);
    Py_BEGIN_ALLOW_THREADS
    release(all);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

METHOD(pause, flag) {
    int before = is_paused;
    is_paused = flag == Py_True;
    return PyBool_FromLong(before);
}

METHOD(collect, handler) {
    long count = atomic_exchange(&has_lost, 0);
    PyObject *list = count ? Py_BuildValue("[(iiiis())]", UNSEEN, 0, 0, 0, "touches more files than can be noted")
                           : PyList_New(0);
    for (Note *each = atomic_exchange(&notes, NULL), *next; each != NULL; each = next, count++) {
        if (list != NULL)
            append(&list, Py_BuildValue("(iiikN(LLLLL))", each->what, each->flags, each->error, each->thread,
                                        PyUnicode_DecodeFSDefault(each->text), each->mode, each->size, each->mtime,
                                        each->ctime, each->inode));
        next = each->next;
        free(each);
    }
    PyObject *result = list == NULL || PyList_Reverse(list) ? NULL : PyObject_CallOneArg(handler, list);
    Py_XDECREF(list);
    unhandled -= count;
    return result;
}

METHOD(audit, arguments) {
    static int is_hooked;
    PyObject *handler, *events;
    if (!PyArg_ParseTuple(arguments, "OO!", &handler, &PyTuple_Type, &events)) return NULL;
    if (!is_hooked++ && PySys_AddAuditHook(audit_hook, NULL)) return NULL;
    Py_XSETREF(audit_events, Py_NewRef(events));
    Py_XSETREF(audit_handler, handler == Py_None ? NULL : Py_NewRef(handler));
    Py_RETURN_NONE;
}

typedef struct {
    const char *path;
    PyObject *content; /* Bytes to fill, if it is to be read. */
    struct stat found; /* Afterwards. The size is -1 if anything failed. */
    int kept;          /* Its descriptor, where closing that would release the program's locks. See contents.py. */
} File;

static void look_at(File *file) {
    struct flock lock = {.l_type = F_WRLCK};
    int descriptor = file->content ? open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1, is_database = 0;
    int has_failed = file->content ? descriptor < 0 : stat(file->path, &file->found);
    if (descriptor >= 0) {
        char *bytes = PyBytes_AS_STRING(file->content);
        Py_ssize_t size = PyBytes_GET_SIZE(file->content);
        has_failed = read(descriptor, bytes, size) != size || fstat(descriptor, &file->found);
        is_database = !has_failed && !strncmp(bytes, "SQLite format 3", 16);
    }
    if (has_failed) file->found.st_size = -1;
    int is_locked = descriptor >= 0 && !fcntl(descriptor, F_OFD_GETLK, &lock) && lock.l_type != F_UNLCK;
    file->kept = is_database || is_locked ? descriptor : -1;
    if (descriptor >= 0 && file->kept < 0) close(descriptor);
}

/* It lets go of the interpreter's lock once for all the files, so that a thread can do this beside the pipeline. */
METHOD(look, wanted) {
    Py_ssize_t count = PyTuple_Size(wanted), size;
    File *files = count < 0 ? NULL : calloc(count + 1, sizeof *files);
    if (files == NULL) return count < 0 ? NULL : PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count && !PyErr_Occurred(); i++)
        if (PyArg_ParseTuple(PyTuple_GET_ITEM(wanted, i), "yn", &files[i].path, &size) && size >= 0)
            files[i].content = PyBytes_FromStringAndSize(NULL, size);
    PyObject *list = PyErr_Occurred() ? NULL : PyList_New(0);
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; list != NULL && i < count; i++) look_at(&files[i]);
    Py_END_ALLOW_THREADS
    for (File *file = files; file < files + count; file++) {
        if (list != NULL)
            append(&list, Py_BuildValue("(LLLLOi)", (long long)file->found.st_size, nanoseconds(file->found.st_mtim),
                                        nanoseconds(file->found.st_ctim), (long long)file->found.st_ino,
                                        file->content ? file->content : Py_None, file->kept));
        Py_XDECREF(file->content);
    }
    free(files);
    return list;
}

#define ENTRY(name, flags) {#name, libc_##name, flags, NULL},
static PyMethodDef methods[] = {
    ENTRY(start, METH_NOARGS) ENTRY(stop, METH_NOARGS) ENTRY(pause, METH_O) ENTRY(collect, METH_O)
    ENTRY(audit, METH_VARARGS) ENTRY(look, METH_O){NULL, NULL, 0, NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "snapshot._libc", .m_size = -1, .m_methods = methods};

PyMODINIT_FUNC PyInit__libc(void) {
    page_size = (uintptr_t)sysconf(_SC_PAGESIZE);
    for (size_t i = 0; i < CALL_COUNT; i++) {
        Dl_info place;
        ElfW(Sym) *symbol = NULL;
        void *found = calls[i].stub = dlsym(RTLD_DEFAULT, calls[i].name);
        if (found != NULL && dladdr1(found, &place, (void **)&symbol, RTLD_DL_SYMENT) && symbol && !symbol->st_shndx)
            found = dlsym(RTLD_NEXT, calls[i].name);
        /* Newer C libraries keep the __xstat family only under its old versions. */
        if (found == NULL) found = dlvsym(RTLD_DEFAULT, calls[i].name, "GLIBC_2.2.5");
        *calls[i].real = found != NULL ? found : dlvsym(RTLD_DEFAULT, calls[i].name, "GLIBC_2.4");
    }
    pthread_atfork(NULL, NULL, after_fork);
    PyObject *module = PyModule_Create(&definition);
    PyObject *count = PyMemoryView_FromMemory((char *)&unhandled, sizeof unhandled, PyBUF_READ);
    if (module != NULL && PyModule_AddObjectRef(module, "unhandled", count)) Py_CLEAR(module);
    Py_XDECREF(count);
    return module;
}
