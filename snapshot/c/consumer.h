/* Tells the loop that takes a pipeline's elements from the pipeline. Each of its calls is asked about, so Python
 * would be too slow for this. No means only that Python has to decide.
 */
static PyObject *passes; /* A tuple with the `Threads` of each pass that is computing. */
static PyObject *name_of_driver, *name_of_stepping, *name_of_making, *name_of_importers;

static PyObject *set_passes(PyObject *present) {
    if (name_of_importers == NULL &&
        !((name_of_driver = PyUnicode_InternFromString("driver")) &&
          (name_of_stepping = PyUnicode_InternFromString("stepping")) &&
          (name_of_making = PyUnicode_InternFromString("making")) &&
          (name_of_importers = PyUnicode_InternFromString("importers"))))
        return NULL;
    if (!PyTuple_Check(present)) return PyErr_Format(PyExc_TypeError, "the passes need a tuple");
#ifndef Py_GIL_DISABLED /* Without the lock, another thread could be reading the old ones. */
    Py_XSETREF(passes, Py_NewRef(present));
#endif
    Py_RETURN_NONE;
}

static int is_empty(PyObject *threads, PyObject *name) {
    PyObject *value = PyObject_GetAttr(threads, name);
    int result = value != NULL && PyObject_Not(value) == 1;
    Py_XDECREF(value);
    return result;
}

static int is_driven_from_here(PyObject *threads) {
    PyObject *driver = PyObject_GetAttr(threads, name_of_driver);
    int result = driver != NULL && here.actor && PyLong_AsUnsignedLongMask(driver) == here.actor;
    Py_XDECREF(driver);
    return result;
}

/* Whether this thread drives every pass, none of them has control, and no cache is being filled. */
static int is_consumer(void) {
    if (passes == NULL) return 0;
    for (Py_ssize_t index = 0; index < PyTuple_GET_SIZE(passes); index++) {
        PyObject *threads = PyTuple_GET_ITEM(passes, index);
        if (!is_empty(threads, name_of_stepping) || !is_empty(threads, name_of_importers) ||
            !is_empty(threads, name_of_making) || !is_driven_from_here(threads)) {
            PyErr_Clear();
            return 0;
        }
    }
    return 1;
}
