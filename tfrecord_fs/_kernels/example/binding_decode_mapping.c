/* Decodes Examples into dicts of lists, or of arrays.
 *
 * When a static function here fails without setting an exception, the record is irregular (see
 * `grammar.h`) or has too many features, and the caller falls back to protobuf. */
#include "binding.h"
#include "grammar.h"

#define REMEMBERED_NAMES 64

typedef struct {
    Py_ssize_t max_features;
    const Cursor *only; /* the one feature that is wanted, or NULL for all */
    /* For arrays, NumPy's `empty` and its two dtypes. `empty` is NULL for lists. */
    PyObject *empty, *int64, *float32;
    /* The previous record's feature names, by position. Records usually have the same names, so
     * reusing the string objects saves decoding and hashing them again. */
    Cursor spellings[REMEMBERED_NAMES];
    PyObject *names[REMEMBERED_NAMES];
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

static PyObject *array_of_values(const Decoder *decoder, Kind kind, Cursor values) {
    Tally tally;
    Py_buffer view;
    if (!count_values(kind, values, values.end, &tally)) return NULL;
    PyObject *dtype = kind == KIND_INT64 ? decoder->int64 : decoder->float32;
    size_t size = tally.values * (kind == KIND_INT64 ? sizeof(int64_t) : sizeof(float));
    PyObject *array = PyObject_CallFunction(decoder->empty, "nO", (Py_ssize_t)tally.values, dtype);
    if (!array || PyObject_GetBuffer(array, &view, PyBUF_WRITABLE) < 0) {
        Py_XDECREF(array);
        return NULL;
    }
    bool filled = (size_t)view.len == size && (uintptr_t)view.buf % sizeof(int64_t) == 0;
    if (filled && size) {
        filled = kind == KIND_INT64
                     ? cursor_varints(&values, view.buf, tally.values) == tally.values
                     : cursor_copy(&values, view.buf, size);
    }
    PyBuffer_Release(&view);
    if (!filled) Py_CLEAR(array);
    return array;
}

static PyObject *decode_values(const Decoder *decoder, Kind kind, Cursor values) {
    bool is_array = decoder->empty && (kind == KIND_INT64 || kind == KIND_FLOAT);
    return is_array ? array_of_values(decoder, kind, values) : list_of_values(kind, values);
}

static PyObject *decode_feature(const Decoder *decoder, Cursor feature) {
    Kind kind;
    Cursor values;
    return open_feature(feature, &kind, &values) ? decode_values(decoder, kind, values) : NULL;
}

static PyObject *decode_feature_list(const Decoder *decoder, Cursor steps) {
    PyObject *list = PyList_New(0);
    while (list && !cursor_done(steps)) {
        Kind kind;
        Cursor values;
        bool found = next_step(&steps, &kind, &values);
        PyObject *step = found ? decode_values(decoder, kind, values) : NULL;
        if (!step || PyList_Append(list, step) < 0) Py_CLEAR(list);
        Py_XDECREF(step);
    }
    return list;
}

static bool add_entries(Decoder *decoder, PyObject *dict, Cursor entries, bool are_lists) {
    while (!cursor_done(entries)) {
        Cursor spelling, body;
        if (!next_entry(&entries, &spelling, &body)) return false;
        if (decoder->only && !cursor_equal(*decoder->only, spelling)) continue;
        Py_ssize_t count = PyDict_Size(dict);
        PyObject *name = name_at(decoder, (size_t)count, spelling);
        if (!name || count >= decoder->max_features) return false;
        PyObject *value = (are_lists ? decode_feature_list : decode_feature)(decoder, body);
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
        return dict;
    }
    Py_XDECREF(dict);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

PyObject *example_decode_mapping(PyObject *module, PyObject *args) {
    Py_buffer payload;
    Decoder decoder = {0};
    const char *name = NULL;
    Py_ssize_t size = 0;
    PyObject *text = NULL;
    if (!PyArg_ParseTuple(args, "y*n|U", &payload, &decoder.max_features, &text)) return NULL;
    if (text && !(name = PyUnicode_AsUTF8AndSize(text, &size))) {
        PyBuffer_Release(&payload);
        return NULL;
    }
    Cursor only = cursor_over(name ? name : "", (size_t)size);
    if (name) decoder.only = &only;
    PyObject *dict = decode_record(&decoder, cursor_over(payload.buf, (size_t)payload.len));
    forget_names(&decoder);
    PyBuffer_Release(&payload);
    return dict;
}

PyObject *example_decode_arrays(PyObject *module, PyObject *args) {
    Py_buffer payload;
    Decoder decoder = {0};
    if (!PyArg_ParseTuple(args, "y*nOOO", &payload, &decoder.max_features, &decoder.empty,
                          &decoder.int64, &decoder.float32)) {
        return NULL;
    }
    PyObject *dict = decode_record(&decoder, cursor_over(payload.buf, (size_t)payload.len));
    forget_names(&decoder);
    PyBuffer_Release(&payload);
    return dict;
}

PyObject *example_decode_mappings(PyObject *module, PyObject *args) {
    PyObject *tuple;
    Decoder decoder = {0};
    Payloads block;
    if (!PyArg_ParseTuple(args, "O!n", &PyTuple_Type, &tuple, &decoder.max_features)) return NULL;
    if (!example_payloads_acquire(tuple, &block)) return NULL;
    PyObject *list = PyList_New((Py_ssize_t)block.count);
    for (size_t i = 0; list && i < block.count; i++) {
        PyObject *dict = decode_record(&decoder, payload_at(&block, i));
        if (!dict || PyList_SetItem(list, (Py_ssize_t)i, dict) < 0) Py_CLEAR(list);
    }
    forget_names(&decoder);
    example_payloads_release(&block);
    return list;
}
