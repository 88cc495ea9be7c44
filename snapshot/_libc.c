/* Sees the calls that every library makes to the C library: opens, listings, tests of paths, connections.
 *
 * This file is the module, which _libc.pyi describes. Its parts are in c/, and are compiled with it as one unit.
 * inputs/observers/native.py turns the notes into inputs.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#if !defined(__x86_64__) || !defined(__GLIBC__)
#error "The observer needs glibc on x86-64. The package works without it."
#endif

#include "c/notes.h"
#include "c/wrappers.h"
#include "c/binding.h"
#include "c/audit.h"
#include "c/look.h"
#include "c/consumer.h"
#include "c/frames.h"

#define METHOD(name, argument) static PyObject *libc_##name(PyObject *Py_UNUSED(module), PyObject *argument)

METHOD(start, Py_UNUSED(nothing)) {
    if (buffer == NULL && !map_buffer()) return PyErr_NoMemory();
    is_observing = 1;
    Py_BEGIN_ALLOW_THREADS
    bind_wrappers(1);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

METHOD(stop, Py_UNUSED(nothing)) {
    if (!atomic_exchange(&is_observing, 0)) Py_RETURN_NONE;
    Py_BEGIN_ALLOW_THREADS
    bind_wrappers(0);
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

/* The wrappers stay in the child, and note nothing. A thread that is gone may have held the loader's list. */
static void after_fork(void) {
    is_observing = 0;
    forget_notes();
}

METHOD(attend, arguments) {
    if (!PyArg_ParseTuple(arguments, "ki", &here.actor, &here.attention)) return NULL;
    Py_RETURN_NONE;
}

METHOD(take, list) {
    if (!PyList_Check(list)) return PyErr_Format(PyExc_TypeError, "the notes need a list");
    return PyBool_FromLong(take_notes(list));
}

METHOD(done, Py_UNUSED(nothing)) {
    unhandled -= taken;
    taken = 0;
    Py_RETURN_NONE;
}

METHOD(hook, arguments) {
    PyObject *handler, *events;
    if (!PyArg_ParseTuple(arguments, "OO!", &handler, &PyTuple_Type, &events)) return NULL;
    if (audit_handler != NULL) return PyErr_Format(PyExc_RuntimeError, "there is a hook already");
    if (PySys_AddAuditHook(audit_hook, NULL)) return NULL;
    audit_handler = Py_NewRef(handler);
    audit_events = Py_NewRef(events);
    Py_RETURN_NONE;
}

METHOD(audit, flag) {
    is_auditing = flag == Py_True && audit_handler != NULL;
    Py_RETURN_NONE;
}

METHOD(look, wanted) { return look_at_all(wanted); }

METHOD(follow, handler) { return follow_frames(handler); }

METHOD(follow_maker, arguments) {
    PyObject *code, *handler;
    return PyArg_ParseTuple(arguments, "O!O", &PyCode_Type, &code, &handler) ? follow_maker(code, handler) : NULL;
}

METHOD(set_passes, present) { return set_passes(present); }

METHOD(is_consumer, Py_UNUSED(nothing)) { return PyBool_FromLong(is_consumer()); }

METHOD(is_following, Py_UNUSED(nothing)) { return PyBool_FromLong(sees_all_frames()); }

static PyMethodDef methods[] = {
    {"start", libc_start, METH_NOARGS, NULL},
    {"stop", libc_stop, METH_NOARGS, NULL},
    {"attend", libc_attend, METH_VARARGS, NULL},
    {"take", libc_take, METH_O, NULL},
    {"done", libc_done, METH_NOARGS, NULL},
    {"hook", libc_hook, METH_VARARGS, NULL},
    {"audit", libc_audit, METH_O, NULL},
    {"look", libc_look, METH_O, NULL},
    {"follow", libc_follow, METH_O, NULL},
    {"follow_maker", libc_follow_maker, METH_VARARGS, NULL},
    {"set_passes", libc_set_passes, METH_O, NULL},
    {"is_consumer", libc_is_consumer, METH_NOARGS, NULL},
    {"is_following", libc_is_following, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "snapshot._libc", .m_size = -1, .m_methods = methods};

PyMODINIT_FUNC PyInit__libc(void) {
    if (real_open == NULL) { /* At a second import they could be the wrappers. */
        find_real_functions();
        pthread_atfork(NULL, NULL, after_fork);
    }
    PyObject *module = PyModule_Create(&definition);
    PyObject *count = PyMemoryView_FromMemory((char *)&unhandled, sizeof unhandled, PyBUF_READ);
    if (module != NULL && PyModule_AddObjectRef(module, "unhandled", count)) Py_CLEAR(module);
    Py_XDECREF(count);
#ifdef Py_GIL_DISABLED
    if (module != NULL) PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
    return module;
}
