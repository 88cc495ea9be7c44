/* Tells Python of each function that starts. Only Python 3.11 needs this: later ones have sys.monitoring.
 *
 * A code object of which the handler has heard enough gets a mark, and then costs one comparison for each call.
 */
#if PY_VERSION_HEX < 0x030C0000
#define Py_BUILD_CORE
#include <internal/pycore_frame.h>
#undef Py_BUILD_CORE

/* Calls from Python to Python take C's stack while they are observed, and a deep recursion would overflow it. */
#define DEEPEST_OBSERVED 1500
#define ROOM_FOR_THE_HANDLER 400

/* All of these are used under the interpreter's lock. */
static PyObject *frame_handler, *maker_handler;
static Py_ssize_t mark_index = -1, maker_index = -1;
static uintptr_t present_mark;
static int has_missed_frames;

static PyObject *evaluate(PyThreadState *thread, _PyInterpreterFrame *frame, int is_throwing);

static int is_marked(PyCodeObject *code) {
    void *mark = NULL;
    return !_PyCode_GetExtra((PyObject *)code, mark_index, &mark) && (uintptr_t)mark == present_mark;
}

static int is_a_maker(PyCodeObject *code) {
    void *flag = NULL;
    return maker_handler != NULL && !_PyCode_GetExtra((PyObject *)code, maker_index, &flag) && flag != NULL;
}

/* Debuggers and profilers do not see a handler, and it does not see them. */
static PyObject *call_handler(PyThreadState *thread, PyObject *handler, PyObject **arguments, size_t count) {
    Py_INCREF(handler);
    PyThreadState_EnterTracing(thread);
    thread->recursion_remaining += ROOM_FOR_THE_HANDLER;
    PyObject *answer = PyObject_Vectorcall(handler, arguments, count, NULL);
    thread->recursion_remaining -= ROOM_FOR_THE_HANDLER;
    PyThreadState_LeaveTracing(thread);
    Py_DECREF(handler);
    return answer;
}

/* Returns 0 if the handler has raised. */
static int tell_of(PyThreadState *thread, _PyInterpreterFrame *frame) {
    PyCodeObject *code = frame->f_code;
    PyObject *first = code->co_argcount && frame->localsplus[0] ? frame->localsplus[0] : Py_None;
    PyObject *arguments[] = {(PyObject *)code, (PyObject *)frame->f_func, first};
    uintptr_t mark = present_mark;
    PyObject *is_done = call_handler(thread, frame_handler, arguments, 3);
    if (is_done == NULL) return 0;
    int has_failed = is_done == Py_True && _PyCode_SetExtra((PyObject *)code, mark_index, (void *)mark);
    Py_DECREF(is_done);
    return !has_failed;
}

static PyObject *evaluate_seen(PyThreadState *thread, _PyInterpreterFrame *frame) {
    if (frame_handler != NULL && !is_marked(frame->f_code) && !is_consumer() && !tell_of(thread, frame)) return NULL;
    return _PyEval_EvalFrameDefault(thread, frame, 0);
}

/* Returns 0 if the handler has raised. That replaces any earlier error. */
static int tell_of_maker(PyThreadState *thread, PyObject *handler, PyObject *call, PyObject *function) {
    PyObject *arguments[] = {call, function}, *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyObject *answer = call_handler(thread, handler, arguments, 2);
    if (answer == NULL) {
        _PyErr_ChainExceptions(type, error, traceback);
        return 0;
    }
    Py_DECREF(answer);
    PyErr_Restore(type, error, traceback);
    return 1;
}

static PyObject *evaluate_maker(PyThreadState *thread, _PyInterpreterFrame *frame) {
    PyObject *call = PyLong_FromVoidPtr(frame), *result = NULL;
    if (call == NULL) return NULL;
    PyObject *handler = Py_NewRef(maker_handler);
    if (tell_of_maker(thread, handler, call, (PyObject *)frame->f_func)) result = evaluate_seen(thread, frame);
    if (!tell_of_maker(thread, handler, call, Py_None)) {
        Py_CLEAR(result);
        tell_of_maker(thread, handler, call, Py_None); /* A signal handler may have raised before it got anywhere. */
    }
    Py_DECREF(call);
    Py_DECREF(handler);
    return result;
}

static PyObject *evaluate_unobserved(PyThreadState *thread, _PyInterpreterFrame *frame, int is_throwing) {
    has_missed_frames = 1;
    if (_PyInterpreterState_GetEvalFrameFunc(thread->interp) == evaluate)
        _PyInterpreterState_SetEvalFrameFunc(thread->interp, _PyEval_EvalFrameDefault);
    return _PyEval_EvalFrameDefault(thread, frame, is_throwing);
}

static PyObject *evaluate(PyThreadState *thread, _PyInterpreterFrame *frame, int is_throwing) {
    if (thread->recursion_limit - thread->recursion_remaining > DEEPEST_OBSERVED)
        return evaluate_unobserved(thread, frame, is_throwing);
    int is_seen = frame_handler != NULL && here.attention == WATCHED && !thread->tracing && !is_throwing;
    if (!is_seen) return _PyEval_EvalFrameDefault(thread, frame, is_throwing);
    return is_a_maker(frame->f_code) ? evaluate_maker(thread, frame) : evaluate_seen(thread, frame);
}

/* A compiler may put its own function above this one, and call this one. Going above its would make a circle. */
static PyObject *follow_frames(PyObject *handler) {
    PyInterpreterState *interpreter = PyInterpreterState_Get();
    _PyFrameEvalFunction present = _PyInterpreterState_GetEvalFrameFunc(interpreter);
    if (handler == Py_None) {
        if (present == evaluate) _PyInterpreterState_SetEvalFrameFunc(interpreter, _PyEval_EvalFrameDefault);
        has_missed_frames = 0;
        Py_CLEAR(frame_handler);
        Py_CLEAR(maker_handler);
        Py_RETURN_FALSE;
    }
    if (mark_index < 0) mark_index = _PyEval_RequestCodeExtraIndex(NULL);
    if (mark_index < 0 || (present != evaluate && present != _PyEval_EvalFrameDefault)) Py_RETURN_FALSE;
    present_mark++;
    Py_XSETREF(frame_handler, Py_NewRef(handler));
    _PyInterpreterState_SetEvalFrameFunc(interpreter, evaluate);
    Py_RETURN_TRUE;
}

static PyObject *follow_maker(PyObject *code, PyObject *handler) {
    if (maker_index < 0) maker_index = _PyEval_RequestCodeExtraIndex(NULL);
    if (maker_index < 0) {
        has_missed_frames = 1;
        Py_RETURN_NONE;
    }
    if (_PyCode_SetExtra(code, maker_index, (void *)1)) return NULL;
    Py_XSETREF(maker_handler, Py_NewRef(handler));
    Py_RETURN_NONE;
}

static int sees_all_frames(void) {
    int is_removed = _PyInterpreterState_GetEvalFrameFunc(PyInterpreterState_Get()) == _PyEval_EvalFrameDefault;
    return frame_handler != NULL && !has_missed_frames && !is_removed;
}
#else
static PyObject *follow_frames(PyObject *Py_UNUSED(handler)) { Py_RETURN_FALSE; }
static PyObject *follow_maker(PyObject *Py_UNUSED(code), PyObject *Py_UNUSED(handler)) { Py_RETURN_NONE; }
static int sees_all_frames(void) { return 0; }
#endif
