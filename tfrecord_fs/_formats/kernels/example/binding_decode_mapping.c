/* Decodes Examples into dicts of lists, or of arrays.
 *
 * When a static function here fails without setting an exception, the record is irregular (see
 * `grammar.h`) or has too many features, and the caller falls back to protobuf. */
#include "binding.h"
#include "grammar.h"

#define REMEMBERED_NAMES 64
#define PREFETCHED_BYTES 512
/* Making an array costs several times as much as taking a row of one, so short arrays are rows of a
 * slab. A row keeps its slab alive, which is why a slab is small and serves only one feature. */
#define SLAB_BYTES 16384
#define LONGEST_ROW_BYTES 2048

/* A two-dimensional array whose rows are one feature's values in successive records. */
typedef struct {
    Cursor name;
    Kind kind;
    size_t row_values; /* 0 until a feature claims the slab */
    size_t rows, used_rows;
    Py_buffer array;
} Slab;

typedef struct {
    Py_ssize_t max_features;
    PyObject *only; /* the wanted names as a sorted tuple of bytes, or None for all */
    /* For arrays, NumPy's `empty` and its two dtypes. `empty` is NULL for lists. */
    PyObject *empty, *int64, *float32;
    /* The previous record's feature names, by position. Records usually have the same names, so
     * reusing the string objects saves decoding and hashing them again. */
    Cursor spellings[REMEMBERED_NAMES];
    PyObject *names[REMEMBERED_NAMES];
    /* By position like the names, or NULL if every array is to own its memory. */
    Slab *slabs;
    size_t records_left; /* including the one that is being decoded */
} Decoder;

static void forget_names(Decoder *decoder) {
    for (size_t i = 0; i < REMEMBERED_NAMES; i++) Py_CLEAR(decoder->names[i]);
}

/* Returns the name as a Python string, by a borrowed reference, or NULL if it is not UTF-8. */
static PyObject *name_at(Decoder *decoder, size_t position, Cursor spelling) {
    size_t i = position % REMEMBERED_NAMES;
    if (decoder->names[i] && cursor_equal(decoder->spellings[i], spelling)) {
        return decoder->names[i];
    }
    Py_XDECREF(decoder->names[i]);
    decoder->spellings[i] = spelling;
    decoder->names[i] =
        PyUnicode_DecodeUTF8((const char *)spelling.at, (Py_ssize_t)cursor_left(spelling), NULL);
    if (!decoder->names[i] && PyErr_ExceptionMatches(PyExc_UnicodeDecodeError)) PyErr_Clear();
    return decoder->names[i];
}

static PyObject *next_value(Kind kind, Cursor *values) {
    uint64_t integer;
    float real;
    Cursor bytes;
    if (kind == KIND_INT64) {
        return cursor_varint(values, &integer) ? PyLong_FromLongLong((int64_t)integer) : NULL;
    }
    if (kind == KIND_FLOAT) {
        return cursor_copy(values, &real, sizeof real) ? PyFloat_FromDouble(real) : NULL;
    }
    if (!next_bytes(values, &bytes)) return NULL;
    return PyBytes_FromStringAndSize((const char *)bytes.at, (Py_ssize_t)cursor_left(bytes));
}

static PyObject *list_of_values(Kind kind, Cursor values) {
    Tally tally;
    if (!count_values(kind, values, values.end, &tally)) return NULL;
    PyObject *list = PyList_New((Py_ssize_t)tally.values);
    for (size_t i = 0; list && i < tally.values; i++) {
        PyObject *value = next_value(kind, &values);
        if (!value || PyList_SetItem(list, (Py_ssize_t)i, value) < 0) Py_CLEAR(list);
    }
    return list;
}

static size_t width_of(Kind kind) { return kind == KIND_INT64 ? sizeof(int64_t) : sizeof(float); }

/* Makes an array of this shape, which holds `count` values, and acquires its buffer. The array is
 * then `view->obj`. It takes over the reference to `shape`, which may be NULL after an error. */
static bool make_array(const Decoder *decoder, Kind kind, PyObject *shape, size_t count,
                       Py_buffer *view) {
    if (!shape) return false;
    PyObject *dtype = kind == KIND_INT64 ? decoder->int64 : decoder->float32;
    PyObject *array = PyObject_CallFunctionObjArgs(decoder->empty, shape, dtype, NULL);
    Py_DECREF(shape);
    bool held = array && PyObject_GetBuffer(array, view, PyBUF_WRITABLE) == 0;
    if (held && (view->obj != array || (size_t)view->len != count * width_of(kind) ||
                 (uintptr_t)view->buf % width_of(kind))) {
        PyBuffer_Release(view);
        held = false;
    }
    Py_XDECREF(array);
    return held;
}

static bool copy_values(Kind kind, Cursor values, void *target, size_t count) {
    if (!count) return true;
    return kind == KIND_INT64 ? cursor_varints(&values, target, count) == count
                              : cursor_copy(&values, target, count * sizeof(float));
}

/* Whether the slab serves this feature, which it does if this is the first one to ask. */
static bool claim_slab(Slab *slab, Cursor name, Kind kind, size_t count) {
    if (!count || count * width_of(kind) > LONGEST_ROW_BYTES) return false;
    if (!slab->row_values) *slab = (Slab){.name = name, .kind = kind, .row_values = count};
    return slab->row_values == count && slab->kind == kind && cursor_equal(slab->name, name);
}

static PyObject *row_of_values(const Decoder *decoder, Slab *slab, Cursor values) {
    size_t count = slab->row_values, row_bytes = count * width_of(slab->kind);
    if (slab->used_rows == slab->rows) {
        PyBuffer_Release(&slab->array);
        slab->rows = slab->used_rows = 0;
        size_t rows = Py_MIN(decoder->records_left, SLAB_BYTES / row_bytes);
        PyObject *shape = Py_BuildValue("nn", (Py_ssize_t)rows, (Py_ssize_t)count);
        if (!make_array(decoder, slab->kind, shape, rows * count, &slab->array)) return NULL;
        slab->rows = rows;
    }
    size_t row = slab->used_rows++;
    bool filled = copy_values(slab->kind, values, (char *)slab->array.buf + row * row_bytes, count);
    return filled ? PySequence_GetItem(slab->array.obj, (Py_ssize_t)row) : NULL;
}

/* Returns a row of `slab` if that is not NULL and suits the feature, or else a new array. */
static PyObject *array_of_values(const Decoder *decoder, Kind kind, Cursor values, Slab *slab,
                                 Cursor name) {
    Tally tally;
    Py_buffer view;
    if (!count_values(kind, values, values.end, &tally)) return NULL;
    if (slab && claim_slab(slab, name, kind, tally.values)) {
        return row_of_values(decoder, slab, values);
    }
    if (!make_array(decoder, kind, PyLong_FromSize_t(tally.values), tally.values, &view)) {
        return NULL;
    }
    bool filled = copy_values(kind, values, view.buf, tally.values);
    PyObject *array = filled ? Py_NewRef(view.obj) : NULL;
    PyBuffer_Release(&view);
    return array;
}

static bool makes_array(const Decoder *decoder, Kind kind) {
    return decoder->empty && (kind == KIND_INT64 || kind == KIND_FLOAT);
}

static PyObject *decode_feature(Decoder *decoder, size_t position, Cursor name, Cursor feature) {
    Kind kind;
    Cursor values;
    if (!open_feature(feature, &kind, &values)) return NULL;
    if (!makes_array(decoder, kind)) {
        PyObject *list = list_of_values(kind, values);
        /* Numbers and bytes form no cycle. Tracked, the lists of a batch would outlive the young
         * generations, and make the collector walk the whole process again and again. */
        if (list && decoder->slabs) PyObject_GC_UnTrack(list);
        return list;
    }
    Slab *slab = decoder->slabs ? &decoder->slabs[position % REMEMBERED_NAMES] : NULL;
    return array_of_values(decoder, kind, values, slab, name);
}

static PyObject *decode_feature_list(const Decoder *decoder, Cursor steps) {
    PyObject *list = PyList_New(0);
    while (list && !cursor_done(steps)) {
        Kind kind;
        Cursor values;
        PyObject *step = NULL;
        if (next_step(&steps, &kind, &values)) {
            step = makes_array(decoder, kind)
                       ? array_of_values(decoder, kind, values, NULL, (Cursor){0})
                       : list_of_values(kind, values);
        }
        if (!step || PyList_Append(list, step) < 0) Py_CLEAR(list);
        Py_XDECREF(step);
    }
    return list;
}

/* Returns whether a sorted tuple of bytes has the name, or -1 with an exception set. */
static int has_name(PyObject *names, Cursor spelling) {
    if (!PyTuple_Check(names)) {
        PyErr_SetString(PyExc_TypeError, "the wanted names must be a tuple or None");
        return -1;
    }
    Py_ssize_t low = 0, high = PyTuple_Size(names), length = (Py_ssize_t)cursor_left(spelling);
    while (low < high) {
        Py_ssize_t middle = (low + high) / 2, size;
        char *name;
        if (PyBytes_AsStringAndSize(PyTuple_GetItem(names, middle), &name, &size) < 0) return -1;
        int order = size && length ? memcmp(name, spelling.at, (size_t)Py_MIN(size, length)) : 0;
        if (!order && size == length) return 1;
        if (order ? order < 0 : size < length) low = middle + 1;
        else high = middle;
    }
    return 0;
}

static bool add_entries(Decoder *decoder, PyObject *dict, Cursor entries, bool are_lists) {
    while (!cursor_done(entries)) {
        Cursor spelling, body;
        if (!next_entry(&entries, &spelling, &body)) return false;
        int wanted = decoder->only == Py_None ? 1 : has_name(decoder->only, spelling);
        if (wanted < 0) return false;
        if (!wanted) continue;
        Py_ssize_t count = PyDict_Size(dict);
        PyObject *name = name_at(decoder, (size_t)count, spelling);
        if (!name || count >= decoder->max_features) return false;
        PyObject *value = are_lists ? decode_feature_list(decoder, body)
                                    : decode_feature(decoder, (size_t)count, spelling, body);
        bool added = value && PyDict_SetItem(dict, name, value) == 0;
        Py_XDECREF(value);
        /* If the dict did not grow, the name is repeated, which is irregular. */
        if (!added || PyDict_Size(dict) == count) return false;
    }
    return true;
}

/* Returns the record's dict, None for an irregular record, or NULL with an exception set. */
static PyObject *decode_record(Decoder *decoder, Cursor record) {
    Cursor context, lists;
    PyObject *dict = PyDict_New();
    if (dict && open_record(record, &context, &lists) &&
        add_entries(decoder, dict, context, false) && add_entries(decoder, dict, lists, true)) {
        /* Before 3.14, Python tracks such a dict again once it is given a container. */
        bool is_flat = decoder->slabs && cursor_done(lists) && Py_Version < 0x030E0000;
        if (is_flat) PyObject_GC_UnTrack(dict);
        return dict;
    }
    Py_XDECREF(dict);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

PyObject *example_decode_mapping(PyObject *module, PyObject *args) {
    Py_buffer payload;
    Decoder decoder = {.only = Py_None};
    if (!PyArg_ParseTuple(args, PyTuple_Size(args) > 3 ? "y*nOOOO" : "y*n|O", &payload,
                          &decoder.max_features, &decoder.only, &decoder.empty, &decoder.int64,
                          &decoder.float32)) {
        return NULL;
    }
    PyObject *dict = decode_record(&decoder, cursor_over(payload.buf, (size_t)payload.len));
    forget_names(&decoder);
    PyBuffer_Release(&payload);
    return dict;
}

static PyObject *decode_block(Decoder *decoder, PyObject *tuple) {
    Payloads block;
    if (!example_payloads_acquire(tuple, &block)) return NULL;
    PyObject *list = PyList_New((Py_ssize_t)block.count);
    for (size_t i = 0; list && i < block.count; i++) {
        decoder->records_left = block.count - i;
        PyObject *dict = decode_record(decoder, payload_at(&block, i));
        if (!dict || PyList_SetItem(list, (Py_ssize_t)i, dict) < 0) Py_CLEAR(list);
    }
    example_payloads_release(&block);
    return list;
}

/* Shuffled records lie all over memory, which defeats the hardware prefetcher. */
static void prefetch_record(PyObject *record) {
    for (size_t ahead = 0; ahead < PREFETCHED_BYTES; ahead += 64) PREFETCH(record, ahead);
}

static PyObject *decode_list(Decoder *decoder, PyObject *given) {
    /* The decoder remembers names that lie in earlier records, so a tuple keeps those alive. */
    PyObject *records = PyList_AsTuple(given);
    if (!records) return NULL;
    Py_ssize_t count = PyTuple_Size(records), size;
    PyObject *list = PyList_New(count);
    for (Py_ssize_t i = 0; list && i < count; i++) {
        char *data;
        if (i + 2 < count) prefetch_record(PyTuple_GetItem(records, i + 2));
        decoder->records_left = (size_t)(count - i);
        bool is_bytes = PyBytes_AsStringAndSize(PyTuple_GetItem(records, i), &data, &size) == 0;
        PyObject *dict = is_bytes ? decode_record(decoder, cursor_over(data, (size_t)size)) : NULL;
        if (!dict || PyList_SetItem(list, i, dict) < 0) Py_CLEAR(list);
    }
    Py_DECREF(records);
    return list;
}

PyObject *example_decode_mappings(PyObject *module, PyObject *args) {
    PyObject *given;
    Slab slabs[REMEMBERED_NAMES] = {0};
    Decoder decoder = {.only = Py_None, .slabs = slabs};
    if (!PyArg_ParseTuple(args, PyTuple_Size(args) > 3 ? "OnOOOO" : "On|O", &given,
                          &decoder.max_features, &decoder.only, &decoder.empty, &decoder.int64,
                          &decoder.float32)) {
        return NULL;
    }
    if (!PyList_Check(given) && !PyTuple_Check(given)) {
        PyErr_SetString(PyExc_TypeError, "the payloads must be a block or a list of bytes");
        return NULL;
    }
    PyObject *list = (PyList_Check(given) ? decode_list : decode_block)(&decoder, given);
    for (size_t i = 0; i < REMEMBERED_NAMES; i++) PyBuffer_Release(&slabs[i].array);
    forget_names(&decoder);
    return list;
}
