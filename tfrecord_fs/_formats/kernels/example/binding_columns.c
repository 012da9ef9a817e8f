/* Binds the kernels that decode into and encode from Arrow buffers, with the GIL released. */
#include "binding.h"
#include "decode.h"
#include "encode.h"

typedef struct {
    const Column *column;
    Py_buffer views[BUFFER_COUNT]; /* `obj` is NULL where there is no buffer */
} Output;

static void release_views(Py_buffer *views, size_t count) {
    for (size_t i = 0; i < count; i++) PyBuffer_Release(&views[i]);
}

/* Scans every payload, and sets `irregular[row]` to 1 for each row that protobuf must handle. */
static ScanStatus scan_blocks(Scan *scan, const Payloads *blocks, size_t block_count,
                              char *irregular) {
    ScanStatus worst = SCAN_OK;
    for (const Payloads *block = blocks; block < blocks + block_count; block++) {
        const uint8_t *limit = (const uint8_t *)block->data.buf + block->data.len;
        for (size_t i = 0; i < block->count;) {
            Cursor records[GROUP_ROWS];
            size_t count = 0;
            for (; count < GROUP_ROWS && i < block->count; i++) {
                records[count++] = payload_at(block, i);
            }
            ScanStatus status = example_scan(scan, records, count, limit, irregular);
            if (status > SCAN_IRREGULAR) return status;
            if (status > worst) worst = status;
            irregular += count;
        }
    }
    return worst;
}

static bool allocate_output(Output *output, size_t rows, PyObject *allocate) {
    size_t sizes[BUFFER_COUNT];
    example_buffer_sizes(output->column, rows, sizes);
    for (int i = 0; i < BUFFER_COUNT; i++) {
        if (sizes[i] != NO_BUFFER && !example_allocate(allocate, sizes[i], &output->views[i])) {
            return false;
        }
    }
    return true;
}

static bool fill_outputs(const Output *outputs, size_t count, size_t rows) {
    bool filled = true;
    Py_BEGIN_ALLOW_THREADS
    for (const Output *output = outputs; filled && output < outputs + count; output++) {
        void *buffers[BUFFER_COUNT];
        for (int i = 0; i < BUFFER_COUNT; i++) buffers[i] = output->views[i].buf;
        filled = example_fill(output->column, rows, buffers);
    }
    Py_END_ALLOW_THREADS
    if (!filled) PyErr_SetString(PyExc_BufferError, "the records changed while they were decoded");
    return filled;
}

static PyObject *describe(const Output *output) {
    const Column *column = output->column;
    PyObject *buffers[BUFFER_COUNT];
    for (int i = 0; i < BUFFER_COUNT; i++) {
        buffers[i] = output->views[i].obj ? output->views[i].obj : Py_None;
    }
    Py_ssize_t name_size = (Py_ssize_t)cursor_left(column->name);
    return Py_BuildValue("Niinnnn(OOOOOO)",
                         PyBytes_FromStringAndSize((const char *)column->name.at, name_size),
                         (int)column->kind, column->is_sequence ? 2 : column->has_several,
                         (Py_ssize_t)column->defining_row, (Py_ssize_t)present_rows(column),
                         (Py_ssize_t)column->steps, (Py_ssize_t)value_count(column), buffers[0],
                         buffers[1], buffers[2], buffers[3], buffers[4], buffers[5]);
}

static PyObject *build_columns(const Scan *scan, PyObject *allocate) {
    Output *outputs = PyMem_Calloc(scan->column_count, sizeof *outputs);
    if (!outputs) return PyErr_NoMemory();
    size_t count = 0;
    bool ok = true;
    for (size_t i = 0; ok && i < scan->slot_count; i++) {
        if (!scan->slots[i] || !scan->slots[i]->rows_seen) continue;
        outputs[count].column = scan->slots[i];
        ok = allocate == Py_None || allocate_output(&outputs[count], scan->rows, allocate);
        count++;
    }
    ok = ok && (allocate == Py_None || fill_outputs(outputs, count, scan->rows));
    PyObject *list = ok ? PyList_New((Py_ssize_t)count) : NULL;
    for (size_t i = 0; i < count; i++) {
        PyObject *item = list ? describe(&outputs[i]) : NULL;
        if (!item || PyList_SetItem(list, (Py_ssize_t)i, item) < 0) Py_CLEAR(list);
        release_views(outputs[i].views, BUFFER_COUNT);
    }
    PyMem_Free(outputs);
    return list;
}

static PyObject *decode_blocks(const Payloads *blocks, size_t block_count, PyObject *names,
                               size_t max_columns, PyObject *allocate, bool fills) {
    size_t rows = 0;
    uint64_t bytes = 0;
    for (const Payloads *block = blocks; block < blocks + block_count; block++) {
        rows += block->count;
        for (size_t i = 0; i < block->count; i++) bytes += cursor_left(payload_at(block, i));
    }
    if (rows >= INT32_MAX || (rows > 1 && bytes > MAX_EXAMPLE_BYTES)) {
        return PyErr_Format(PyExc_ValueError, "too many records for 32-bit offsets");
    }
    Py_ssize_t name_count = names == Py_None ? 0 : PyTuple_Size(names);
    PyObject *flags = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)rows);
    if (!flags) return NULL;

    Py_buffer arena;
    size_t arena_bytes = example_arena_bytes((size_t)bytes, rows);
    if (!example_allocate(allocate, arena_bytes, &arena)) {
        Py_DECREF(flags);
        return NULL;
    }
    Scan scan = example_scan_start(rows, arena.buf, arena_bytes, names == Py_None, max_columns);
    ScanStatus status = SCAN_OK;
    for (Py_ssize_t i = 0; status == SCAN_OK && i < name_count; i++) {
        char *name;
        Py_ssize_t size;
        if (PyBytes_AsStringAndSize(PyTuple_GetItem(names, i), &name, &size) < 0) break;
        status = example_scan_want(&scan, cursor_over(name, (size_t)size));
    }
    PyObject *result = NULL;
    if (!PyErr_Occurred()) {
        char *irregular = PyBytes_AsString(flags);
        Py_BEGIN_ALLOW_THREADS
        if (status == SCAN_OK) status = scan_blocks(&scan, blocks, block_count, irregular);
        Py_END_ALLOW_THREADS
        result = status == SCAN_OK                 ? build_columns(&scan, fills ? allocate : Py_None)
                 : status == SCAN_IRREGULAR        ? Py_NewRef(flags)
                 : status == SCAN_TOO_MANY_COLUMNS ? Py_NewRef(Py_None)
                                                   : PyErr_NoMemory();
    }
    example_scan_free(&scan);
    PyBuffer_Release(&arena);
    Py_DECREF(flags);
    return result;
}

PyObject *example_decode_columns(PyObject *module, PyObject *args) {
    PyObject *tuples, *names, *allocate;
    Py_ssize_t max_columns;
    int fills;
    if (!PyArg_ParseTuple(args, "O!OnOp", &PyTuple_Type, &tuples, &names, &max_columns, &allocate,
                          &fills)) {
        return NULL;
    }
    if (names != Py_None && !PyTuple_Check(names)) {
        return PyErr_Format(PyExc_TypeError, "the names must be a tuple or None");
    }
    size_t count = (size_t)PyTuple_Size(tuples), held = 0;
    Payloads *blocks = PyMem_Calloc(count, sizeof *blocks);
    if (!blocks) return PyErr_NoMemory();
    while (held < count && example_payloads_acquire(PyTuple_GetItem(tuples, held), &blocks[held])) {
        held++;
    }
    PyObject *result = NULL;
    if (held == count) {
        result = decode_blocks(blocks, count, names, (size_t)max_columns, allocate, fills);
    }
    while (held) example_payloads_release(&blocks[--held]);
    PyMem_Free(blocks);
    return result;
}

/* Reads a (name, kind, buffers...) tuple into `source`. The caller must release `views`. */
static bool acquire_source(PyObject *tuple, Source *source, Py_buffer *views) {
    PyObject *name;
    int kind;
    if (!PyTuple_Check(tuple)) return PyErr_BadArgument();
    if (!PyArg_ParseTuple(tuple, "Siz*z*z*z*z*z*", &name, &kind, &views[0], &views[1], &views[2],
                          &views[3], &views[4], &views[5])) {
        return false;
    }
    *source = (Source){.name = cursor_over(PyBytes_AsString(name), (size_t)PyBytes_Size(name)),
                       .kind = (Kind)kind};
    for (int i = 0; i < BUFFER_COUNT; i++) {
        source->buffers[i] = views[i].buf;
        source->sizes[i] = (size_t)views[i].len;
    }
    return true;
}

static PyObject *encode_sources(Source *sources, size_t count, size_t rows, PyObject *allocate) {
    uint64_t bound = example_base_bound(rows);
    bool sound = rows < INT32_MAX;
    Py_BEGIN_ALLOW_THREADS
    for (size_t i = 0; sound && i < count; i++) sound = example_bound(&sources[i], rows, &bound);
    Py_END_ALLOW_THREADS
    if (!sound) return PyErr_Format(PyExc_ValueError, "a column's buffers do not fit each other");
    if (bound > PY_SSIZE_T_MAX) return PyErr_NoMemory();

    Py_buffer data = {0}, offsets = {0};
    PyObject *result = NULL;
    if (example_allocate(allocate, (size_t)bound, &data) &&
        example_allocate(allocate, (rows + 1) * sizeof(int64_t), &offsets)) {
        Py_BEGIN_ALLOW_THREADS
        example_encode(sources, count, rows, data.buf, (size_t)bound, offsets.buf);
        Py_END_ALLOW_THREADS
        result = PyTuple_Pack(2, data.obj, offsets.obj);
    }
    PyBuffer_Release(&data);
    PyBuffer_Release(&offsets);
    return result;
}

PyObject *example_encode_columns(PyObject *module, PyObject *args) {
    PyObject *tuples, *allocate, *result = NULL;
    Py_ssize_t rows;
    if (!PyArg_ParseTuple(args, "O!nO", &PyTuple_Type, &tuples, &rows, &allocate)) return NULL;
    size_t count = (size_t)PyTuple_Size(tuples), held = 0;
    Source *sources = PyMem_Calloc(count, sizeof *sources);
    Py_buffer *views = PyMem_Calloc(count, BUFFER_COUNT * sizeof *views);
    if (sources && views) {
        while (held < count && acquire_source(PyTuple_GetItem(tuples, held), &sources[held],
                                              &views[held * BUFFER_COUNT])) {
            held++;
        }
        if (held == count) result = encode_sources(sources, count, (size_t)rows, allocate);
        release_views(views, held * BUFFER_COUNT);
    } else {
        PyErr_NoMemory();
    }
    PyMem_Free(sources);
    PyMem_Free(views);
    return result;
}
