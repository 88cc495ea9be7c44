/* An audit hook. One written in Python would slow the program down until it exits, since none can be removed. */

/* They are set once and never freed, so threads need no lock to use them. The events are a tuple of strings. */
static PyObject *audit_handler, *audit_events;
static atomic_int is_auditing;

static const struct {
    const char *event;
    int what;
} announcing[] = {{"open", OPENED},      {"os.listdir", LISTED}, {"os.scandir", LISTED},
                  {"os.mkdir", CHANGED}, {"os.remove", CHANGED}, {"os.system", SPAWNED}};

/* The interpreter is about to make the call that this event tells of, and its wrapper need not tell again. */
static void announce(const char *event, PyObject *arguments) {
    for (size_t i = 0; i < sizeof announcing / sizeof *announcing; i++) {
        if (strcmp(event, announcing[i].event) || !PyTuple_GET_SIZE(arguments)) continue;
        PyObject *path = PyTuple_GET_ITEM(arguments, 0), *encoded = NULL;
        if (PyUnicode_Check(path) && (path = encoded = PyUnicode_EncodeFSDefault(path)) == NULL)
            PyErr_Clear();
        else if (path == Py_None || PyBytes_Check(path))
            here.announced = announcement(announcing[i].what, path == Py_None ? "." : PyBytes_AS_STRING(path));
        Py_XDECREF(encoded);
    }
}

static int audit_hook(const char *event, PyObject *arguments, void *Py_UNUSED(data)) {
    int attention = here.attention;
    if (!is_auditing || attention == PAUSED || PyInterpreterState_Get() != PyInterpreterState_Main()) return 0;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(audit_events); i++) {
        PyObject *name = PyTuple_GET_ITEM(audit_events, i);
        if (*event != *(char *)PyUnicode_DATA(name) || strcmp(event, PyUnicode_DATA(name))) continue;
        here.attention = PAUSED;
        PyObject *result = PyObject_CallFunctionObjArgs(audit_handler, name, arguments, NULL);
        here.attention = attention;
        if (result == NULL) return -1;
        Py_DECREF(result);
        if (is_observing && attention == WATCHED) announce(event, arguments);
        break;
    }
    return 0;
}
