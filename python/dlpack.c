/* planish._dlpack: makes and consumes DLPack capsules.
 *
 * The rest of the package calls the libraries through ctypes. This part is C because a capsule's
 * destructor runs while exceptions are pending, and a deleter on any thread, even after Python has
 * shut down. A ctypes callback survives neither. */
#define Py_LIMITED_API 0x030A0000
#include <Python.h>

#include <planish/base.h>

#include <stdlib.h>

/* The layouts of DLPack 1, and of the form before it, which has no version or flags. */

typedef struct array {
    void *data;
    int32_t device_type, device_index;
    int32_t rank;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides; /* in elements; NULL strides mean row-major */
    uint64_t byte_offset;
} array;

typedef struct legacy {
    array array;
    void *owner;
    void (*release)(struct legacy *self);
} legacy;

typedef struct versioned {
    uint32_t major, minor;
    void *owner;
    void (*release)(struct versioned *self);
    uint64_t flags;
    array array;
} versioned;

#define LEGACY "dltensor"
#define VERSIONED "dltensor_versioned"
#define KEPT_LEGACY "planish." LEGACY
#define KEPT_VERSIONED "planish." VERSIONED

/* A consumer renames the capsule that it takes over, so one that still has its name is ours. */
static void destroy_capsule(PyObject *capsule) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    const char *name = PyCapsule_GetName(capsule);
    if (PyCapsule_IsValid(capsule, LEGACY) || PyCapsule_IsValid(capsule, KEPT_LEGACY)) {
        legacy *managed = PyCapsule_GetPointer(capsule, name);
        if (managed->release)
            managed->release(managed);
    } else if (PyCapsule_IsValid(capsule, VERSIONED) ||
               PyCapsule_IsValid(capsule, KEPT_VERSIONED)) {
        versioned *managed = PyCapsule_GetPointer(capsule, name);
        if (managed->release)
            managed->release(managed);
    }
    PyErr_Restore(type, value, traceback);
}

/* Lending */

typedef struct loan {
    union {
        legacy legacy;
        versioned versioned;
    };
    int64_t shape[PLN_MAX_RANK], strides[PLN_MAX_RANK];
} loan;

static void end_loan(void *memory, PyObject *owner) {
    free(memory);
    if (!Py_IsInitialized())
        return;
    PyGILState_STATE state = PyGILState_Ensure();
    Py_DecRef(owner);
    PyGILState_Release(state);
}

static void release_legacy(legacy *self) {
    end_loan(self, self->owner);
}

static void release_versioned(versioned *self) {
    end_loan(self, self->owner);
}

static bool set_shape(loan *made, array *lent, PyObject *shape) {
    Py_ssize_t rank = PyTuple_Size(shape);
    if (rank > PLN_MAX_RANK)
        PyErr_SetString(PyExc_ValueError, "the shape has too many axes");
    int64_t stride = 1;
    for (Py_ssize_t axis = rank - 1; axis >= 0 && !PyErr_Occurred(); axis--) {
        made->shape[axis] = PyLong_AsLongLong(PyTuple_GetItem(shape, axis));
        made->strides[axis] = stride;
        stride *= made->shape[axis];
    }
    lent->rank = (int32_t)rank;
    lent->shape = made->shape;
    lent->strides = made->strides;
    return !PyErr_Occurred();
}

static PyObject *lend(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *owner, *shape;
    unsigned long long address, flags;
    int is_versioned;
    array lent = {.lanes = 1};
    if (!PyArg_ParseTuple(arguments, "OK(ii)(bb)O!Kp", &owner, &address, &lent.device_type,
                          &lent.device_index, &lent.code, &lent.bits, &PyTuple_Type, &shape, &flags,
                          &is_versioned))
        return NULL;
    lent.data = (void *)(uintptr_t)address;
    loan *made = malloc(sizeof *made);
    if (!made)
        return PyErr_NoMemory();
    if (!set_shape(made, &lent, shape)) {
        free(made);
        return NULL;
    }
    if (is_versioned)
        made->versioned = (versioned){1, 0, owner, release_versioned, flags, lent};
    else
        made->legacy = (legacy){lent, owner, release_legacy};
    PyObject *capsule = PyCapsule_New(made, is_versioned ? VERSIONED : LEGACY, destroy_capsule);
    if (capsule)
        Py_IncRef(owner);
    else
        free(made);
    return capsule;
}

/* Borrowing */

static PyObject *tuple_or_none(const int64_t *values, int32_t count) {
    if (!values && count > 0)
        return Py_BuildValue("");
    PyObject *tuple = PyTuple_New(count);
    for (int32_t i = 0; tuple && i < count; i++) {
        PyObject *item = PyLong_FromLongLong(values[i]);
        if (!item || PyTuple_SetItem(tuple, i, item) != 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *borrow(PyObject *module, PyObject *capsule) {
    (void)module;
    bool is_versioned = PyCapsule_IsValid(capsule, VERSIONED);
    if (!is_versioned && !PyCapsule_IsValid(capsule, LEGACY))
        return PyErr_Format(PyExc_BufferError, "__dlpack__ gave %R, not an unused capsule",
                            capsule);
    void *managed = PyCapsule_GetPointer(capsule, is_versioned ? VERSIONED : LEGACY);
    if (!managed)
        return NULL;
    const versioned *current = is_versioned ? managed : NULL;
    if (current && current->major != 1)
        return PyErr_Format(PyExc_BufferError, "DLPack %u is not supported", current->major);
    const array *lent = current ? &current->array : &((legacy *)managed)->array;

    PyObject *keeper =
        PyCapsule_New(managed, is_versioned ? KEPT_VERSIONED : KEPT_LEGACY, destroy_capsule);
    if (!keeper)
        return NULL;
    PyCapsule_SetName(capsule, is_versioned ? "used_" VERSIONED : "used_" LEGACY);
    unsigned long long address = (uintptr_t)lent->data + lent->byte_offset;
    unsigned long long flags = current ? current->flags : 0;
    return Py_BuildValue("NK(iii)NNK", keeper, address, lent->code, lent->bits, lent->lanes,
                         tuple_or_none(lent->shape, lent->rank),
                         tuple_or_none(lent->strides, lent->rank), flags);
}

static PyMethodDef functions[] = {
    {"lend", lend, METH_VARARGS, NULL},
    {"borrow", borrow, METH_O, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "planish._dlpack",
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__dlpack(void);

PyMODINIT_FUNC PyInit__dlpack(void) {
    return PyModuleDef_Init(&definition);
}
