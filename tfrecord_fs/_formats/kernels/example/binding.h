/* Declarations shared by the files of the Python binding. `_example.pyi` documents each
 * function. */
#ifndef EXAMPLE_BINDING_H
#define EXAMPLE_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "../free_threading.h"
#include "cursor.h"

/* Payloads in one buffer. Payload `i` is `data[starts[i]:ends[i]]`, and the offsets are int64s. */
typedef struct {
    Py_buffer data, starts, ends;
    size_t count;
} Payloads;

/* Acquires the buffers of a (data, starts, ends) tuple, and checks that every payload lies inside
 * `data`. On failure, it sets an exception and holds no buffer. */
bool example_payloads_acquire(PyObject *tuple, Payloads *block);
void example_payloads_release(Payloads *block);

INLINE int64_t offset_at(const Py_buffer *offsets, size_t i) {
    int64_t offset;
    memcpy(&offset, (const char *)offsets->buf + i * sizeof offset, sizeof offset);
    return offset;
}

INLINE Cursor payload_at(const Payloads *block, size_t i) {
    const uint8_t *data = block->data.buf;
    return (Cursor){data + offset_at(&block->starts, i), data + offset_at(&block->ends, i)};
}

/* Calls `allocate(size)`, and acquires a writable view of the buffer that it returns. */
bool example_allocate(PyObject *allocate, size_t size, Py_buffer *view);

PyObject *example_decode_columns(PyObject *module, PyObject *args);
PyObject *example_encode_columns(PyObject *module, PyObject *args);
PyObject *example_decode_mapping(PyObject *module, PyObject *args);
PyObject *example_decode_mappings(PyObject *module, PyObject *args);
PyObject *example_encode_mapping(PyObject *module, PyObject *args);

#endif
