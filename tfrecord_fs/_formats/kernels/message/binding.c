/* Defines the Python module of the message kernel. `_message.pyi` documents it. */
#include "../example/binding.h"
#include "decode.h"

#define MAX_ARENA_BYTES (24 << 20)

typedef struct {
    size_t sizes[BUFFER_COUNT];
    Py_buffer views[BUFFER_COUNT]; /* `obj` is NULL where there is no buffer */
} Output;

static bool is_column(const Decoder *decoder, size_t row) {
    return row && decoder->fields[row].spec.flags & FIELD_STORED;
}

static bool acquire_payloads(PyObject *tuple, Payloads *block) {
    if (!PyTuple_Check(tuple)) return PyErr_BadArgument();
    if (!PyArg_ParseTuple(tuple, "y*y*y*", &block->data, &block->starts, &block->ends)) {
        return false;
    }
    Py_ssize_t size = block->starts.len < block->ends.len ? block->starts.len : block->ends.len;
    block->count = (size_t)size / sizeof(int64_t);
    return true;
}

/* Sets each record's flags, and returns their union, or -1 for payloads that cannot be decoded. */
static int decode_blocks(Decoder *decoder, const Payloads *blocks, size_t count, uint8_t *flags) {
    int all = 0;
    int64_t bytes = 0;
    for (const Payloads *block = blocks; block < blocks + count; block++) {
        for (size_t i = 0; i < block->count && !decoder->out_of_memory; i++) {
            int64_t start = offset_at(&block->starts, i), end = offset_at(&block->ends, i);
            if (start < 0 || start > end || end > block->data.len) return -1;
            if ((bytes += end - start) > INT32_MAX) return -1;
            const char *data = block->data.buf;
            all |= *flags++ = message_decode(decoder, cursor_over(data + start, end - start));
        }
    }
    return all;
}

/* The caller releases `view`, also after a failure. */
static bool allocate_view(PyObject *allocate, size_t size, Py_buffer *view) {
    PyObject *buffer = PyObject_CallFunction(allocate, "K", (unsigned long long)size);
    bool held = buffer && PyObject_GetBuffer(buffer, view, PyBUF_WRITABLE) == 0;
    Py_XDECREF(buffer);
    if (held && ((size_t)view->len < size || (size && (uintptr_t)view->buf % sizeof(int64_t)))) {
        PyErr_SetString(PyExc_ValueError, "an allocated buffer is too small or not aligned");
        return false;
    }
    return held;
}

static bool allocate_output(Output *output, PyObject *allocate) {
    for (int i = 0; i < BUFFER_COUNT; i++) {
        size_t size = output->sizes[i];
        if (size != NO_BUFFER && !allocate_view(allocate, size, &output->views[i])) return false;
    }
    return true;
}

static PyObject *describe(const Field *field, const Output *output) {
    PyObject *buffers[BUFFER_COUNT];
    for (int i = 0; i < BUFFER_COUNT; i++) {
        buffers[i] = output->views[i].obj ? output->views[i].obj : Py_None;
    }
    return Py_BuildValue("nOOOO", (Py_ssize_t)value_count(field), buffers[VALIDITY],
                         buffers[LIST_OFFSETS], buffers[BYTE_OFFSETS], buffers[VALUES]);
}

static PyObject *build_columns(const Decoder *decoder, PyObject *allocate) {
    size_t count = decoder->field_count;
    Output *outputs = PyMem_Calloc(count, sizeof *outputs);
    if (!outputs) return PyErr_NoMemory();
    bool ok = true;
    for (size_t row = 0; ok && row < count; row++) {
        if (!is_column(decoder, row)) continue;
        message_buffer_sizes(&decoder->fields[row], outputs[row].sizes);
        ok = allocate_output(&outputs[row], allocate);
    }
    Py_BEGIN_ALLOW_THREADS
    for (size_t row = 0; ok && row < count; row++) {
        void *buffers[BUFFER_COUNT];
        for (int i = 0; i < BUFFER_COUNT; i++) buffers[i] = outputs[row].views[i].buf;
        if (is_column(decoder, row)) message_fill(&decoder->fields[row], buffers);
    }
    Py_END_ALLOW_THREADS
    PyObject *list = ok ? PyList_New((Py_ssize_t)count) : NULL;
    for (size_t row = 0; row < count; row++) {
        PyObject *item = !list                     ? NULL
                         : is_column(decoder, row) ? describe(&decoder->fields[row], &outputs[row])
                                                   : Py_NewRef(Py_None);
        if (!item || PyList_SetItem(list, (Py_ssize_t)row, item) < 0) Py_CLEAR(list);
        for (int i = 0; i < BUFFER_COUNT; i++) PyBuffer_Release(&outputs[row].views[i]);
    }
    PyMem_Free(outputs);
    return list;
}

static PyObject *decode_held(const Payloads *blocks, size_t count, PyObject *table,
                             PyObject *enum_values, PyObject *allocate) {
    size_t rows = 0;
    uint64_t bytes = 0; /* an estimate, as the offsets are not checked yet */
    for (const Payloads *block = blocks; block < blocks + count; block++) {
        rows += block->count;
        for (size_t i = 0; i < block->count; i++) {
            bytes += (uint64_t)offset_at(&block->ends, i) - (uint64_t)offset_at(&block->starts, i);
        }
    }
    size_t arena_bytes = bytes < MAX_ARENA_BYTES / 4 ? 4 * (size_t)bytes : MAX_ARENA_BYTES;
    PyObject *flags = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)rows), *columns = NULL;
    Py_buffer arena = {0};
    if (!flags || !allocate_view(allocate, arena_bytes, &arena)) {
        PyBuffer_Release(&arena);
        Py_XDECREF(flags);
        return NULL;
    }
    uint8_t *record_flags = (uint8_t *)PyBytes_AsString(flags);
    Decoder decoder;
    int all = -1;
    if (message_start(&decoder, (const FieldSpec *)PyBytes_AsString(table),
                      (size_t)PyBytes_Size(table) / sizeof(FieldSpec),
                      (const int32_t *)PyBytes_AsString(enum_values),
                      (size_t)PyBytes_Size(enum_values) / sizeof(int32_t))) {
        decoder.arena = arena.buf, decoder.arena_left = arena_bytes;
        decoder.expected_bytes = bytes;
        Py_BEGIN_ALLOW_THREADS
        all = decode_blocks(&decoder, blocks, count, record_flags);
        Py_END_ALLOW_THREADS
    }
    if (decoder.out_of_memory) {
        PyErr_NoMemory();
    } else if (all < 0) {
        PyErr_SetString(PyExc_ValueError, "the table or the offsets are malformed, or exceed 2 GiB");
    } else {
        columns = all & RECORD_IRREGULAR ? Py_NewRef(Py_None) : build_columns(&decoder, allocate);
    }
    message_free(&decoder);
    PyBuffer_Release(&arena);
    PyObject *result = columns ? PyTuple_Pack(2, flags, columns) : NULL;
    Py_XDECREF(columns);
    Py_DECREF(flags);
    return result;
}

static PyObject *decode_columns(PyObject *module, PyObject *args) {
    PyObject *tuples, *table, *enum_values, *allocate;
    if (!PyArg_ParseTuple(args, "O!SSO", &PyTuple_Type, &tuples, &table, &enum_values, &allocate)) {
        return NULL;
    }
    size_t count = (size_t)PyTuple_Size(tuples), held = 0;
    Payloads *blocks = PyMem_Calloc(count, sizeof *blocks);
    if (!blocks) return PyErr_NoMemory();
    while (held < count && acquire_payloads(PyTuple_GetItem(tuples, held), &blocks[held])) held++;
    PyObject *result = NULL;
    if (held == count) result = decode_held(blocks, count, table, enum_values, allocate);
    while (held--) {
        PyBuffer_Release(&blocks[held].data);
        PyBuffer_Release(&blocks[held].starts);
        PyBuffer_Release(&blocks[held].ends);
    }
    PyMem_Free(blocks);
    return result;
}

static PyMethodDef methods[] = {
    {"decode_columns", decode_columns, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_message", NULL, -1, methods};

PyMODINIT_FUNC PyInit__message(void) { return create_module(&definition); }
