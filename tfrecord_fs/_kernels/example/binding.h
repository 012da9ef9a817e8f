/* Declarations shared by the files of the Python binding. `_example.pyi` documents each
 * function. */
#ifndef EXAMPLE_BINDING_H
#define EXAMPLE_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "cursor.h"

/* Payloads in one buffer. Payload `i` is `data[starts[i]:ends[i]]`, and the offsets are int64s. */
typedef struct {
    Py_buffer data, starts, ends;
    size_t count;
} Run;

/* Acquires the buffers of a (data, starts, ends) tuple, and checks that every payload lies inside
 * `data`. On failure, it sets an exception and holds no buffer. */
bool example_run_acquire(PyObject *tuple, Run *run);
void example_run_release(Run *run);

INLINE int64_t run_offset(const Py_buffer *offsets, size_t i) {
    int64_t offset;
    memcpy(&offset, (const char *)offsets->buf + i * sizeof offset, sizeof offset);
    return offset;
}

INLINE Cursor run_payload(const Run *run, size_t i) {
    const uint8_t *data = run->data.buf;
    return (Cursor){data + run_offset(&run->starts, i), data + run_offset(&run->ends, i)};
}

/* Calls `allocate(size)`, and acquires a writable view of the buffer that it returns. */
bool example_allocate(PyObject *allocate, size_t size, Py_buffer *view);

PyObject *example_decode_columns(PyObject *module, PyObject *args);
PyObject *example_encode_columns(PyObject *module, PyObject *args);
PyObject *example_decode_mapping(PyObject *module, PyObject *args);
PyObject *example_decode_mappings(PyObject *module, PyObject *args);
PyObject *example_encode_mapping(PyObject *module, PyObject *args);

#endif
