/* Reads and stamps many small files at once, without the interpreter's lock. */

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

static PyObject *as_row(const File *file) {
    return Py_BuildValue("(LLLLOi)", (long long)file->found.st_size, nanoseconds(file->found.st_mtim),
                         nanoseconds(file->found.st_ctim), (long long)file->found.st_ino,
                         file->content ? file->content : Py_None, file->kept);
}

static PyObject *look_at_all(PyObject *wanted) {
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
        PyObject *row = list == NULL ? NULL : as_row(file);
        if (row == NULL || PyList_Append(list, row)) Py_CLEAR(list);
        Py_XDECREF(row);
        Py_XDECREF(file->content);
    }
    free(files);
    return list;
}
