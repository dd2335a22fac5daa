/* planish._pieces: collects the pieces of a scheduler's step, for Python to take all at once.
 *
 * A ctypes callback would take the GIL for each token. Beside a busy Python thread each of those
 * waits 5 ms, which for 256 replies is over a second a step. */
#define Py_LIMITED_API 0x030A0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <planish/model.h>

#include <stdlib.h>
#include <string.h>

#define LOG_NAME "planish.piece_log"

typedef struct entry {
    struct entry *next;
    void *sender;
    pln_piece piece; /* its pointers lead into this entry */
    pln_logprob top[PLN_MAX_TOP_LOGPROBS];
    char text[];
} entry;

/* For one thread at a time, as its scheduler is. */
typedef struct piece_log {
    entry *first, **end;
} piece_log;

/* A request's on_piece. Its `user` is a sender: a pointer to the log, at an address of its own. */
static bool keep(void *sender, const pln_piece *piece) {
    entry *kept = malloc(sizeof *kept + piece->length);
    if (!kept)
        return false;
    kept->next = NULL;
    kept->sender = sender;
    kept->piece = *piece;
    kept->piece.text = memcpy(kept->text, piece->text, piece->length);
    kept->piece.top = kept->top;
    for (int i = 0; i < piece->top_count; i++)
        kept->top[i] = piece->top[i];
    piece_log *log = *(piece_log **)sender;
    *log->end = kept;
    log->end = &kept->next;
    return true;
}

static void clear(piece_log *log) {
    while (log->first) {
        entry *next = log->first->next;
        free(log->first);
        log->first = next;
    }
    log->end = &log->first;
}

static void destroy_log(PyObject *capsule) {
    piece_log *log = PyCapsule_GetPointer(capsule, LOG_NAME);
    clear(log);
    free(log);
}

static PyObject *new_log(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    piece_log *log = calloc(1, sizeof *log);
    if (!log)
        return PyErr_NoMemory();
    log->end = &log->first;
    PyObject *capsule = PyCapsule_New(log, LOG_NAME, destroy_log);
    if (!capsule) {
        free(log);
        return NULL;
    }
    unsigned long long address = (uintptr_t)log, on_piece = (uintptr_t)keep;
    return Py_BuildValue("NKK", capsule, address, on_piece);
}

static PyObject *as_tuple(const entry *kept) {
    const pln_piece *piece = &kept->piece;
    PyObject *top = PyList_New(piece->top_count);
    for (int i = 0; top && i < piece->top_count; i++) {
        PyObject *pair = Py_BuildValue("id", piece->top[i].token, (double)piece->top[i].logprob);
        if (!pair || PyList_SetItem(top, i, pair) != 0)
            Py_CLEAR(top);
    }
    if (!top)
        return NULL;
    return Py_BuildValue("K(is#dN)", (unsigned long long)(uintptr_t)kept->sender, piece->token,
                         piece->text, (Py_ssize_t)piece->length, (double)piece->logprob, top);
}

static PyObject *take(PyObject *module, PyObject *capsule) {
    (void)module;
    piece_log *log = PyCapsule_GetPointer(capsule, LOG_NAME);
    if (!log)
        return NULL;
    PyObject *taken = PyList_New(0);
    for (const entry *kept = log->first; taken && kept; kept = kept->next) {
        PyObject *item = as_tuple(kept);
        if (!item || PyList_Append(taken, item) != 0)
            Py_CLEAR(taken);
        Py_XDECREF(item);
    }
    clear(log);
    return taken;
}

static PyMethodDef functions[] = {
    {"new_log", new_log, METH_NOARGS, NULL},
    {"take", take, METH_O, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "planish._pieces",
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__pieces(void);

PyMODINIT_FUNC PyInit__pieces(void) {
    return PyModuleDef_Init(&definition);
}
