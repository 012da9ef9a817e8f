/* Defines the Python module of the Example kernels, and acquires and allocates its buffers. */
#include "binding.h"

bool example_payloads_acquire(PyObject *tuple, Payloads *block) {
    if (!PyTuple_Check(tuple)) return PyErr_BadArgument();
    if (!PyArg_ParseTuple(tuple, "y*y*y*", &block->data, &block->starts, &block->ends)) {
        return false;
    }
    block->count = (size_t)block->starts.len / sizeof(int64_t);
    bool sound = block->starts.len == block->ends.len && block->starts.len % sizeof(int64_t) == 0;
    for (size_t i = 0; sound && i < block->count; i++) {
        int64_t start = offset_at(&block->starts, i), end = offset_at(&block->ends, i);
        sound = 0 <= start && start <= end && end <= block->data.len;
    }
    if (!sound) {
        example_payloads_release(block);
        PyErr_SetString(PyExc_ValueError, "a slice lies outside its buffer");
    }
    return sound;
}

void example_payloads_release(Payloads *block) {
    PyBuffer_Release(&block->data);
    PyBuffer_Release(&block->starts);
    PyBuffer_Release(&block->ends);
}

bool example_allocate(PyObject *allocate, size_t size, Py_buffer *view) {
    PyObject *buffer = PyObject_CallFunction(allocate, "K", (unsigned long long)size);
    bool held = buffer && PyObject_GetBuffer(buffer, view, PyBUF_WRITABLE) == 0;
    Py_XDECREF(buffer);
    if (held && ((size_t)view->len < size || (size && (uintptr_t)view->buf % sizeof(int64_t)))) {
        PyBuffer_Release(view);
        PyErr_SetString(PyExc_ValueError, "an allocated buffer is too small or not aligned");
        return false;
    }
    return held;
}

static PyMethodDef methods[] = {
    {"decode_columns", example_decode_columns, METH_VARARGS, NULL},
    {"encode_columns", example_encode_columns, METH_VARARGS, NULL},
    {"decode_mapping", example_decode_mapping, METH_VARARGS, NULL},
    {"decode_mappings", example_decode_mappings, METH_VARARGS, NULL},
    {"encode_mapping", example_encode_mapping, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_example", NULL, -1, methods};

PyMODINIT_FUNC PyInit__example(void) { return create_module(&definition); }
