/* Encodes a dict of plain values as an Example.
 *
 * A static function here returns false for whatever is not plain, or is wrong. The Python
 * reference then encodes the dict, or says what is wrong with it. */
#include "binding.h"
#include "emit.h"

#include <float.h>
#include <math.h>

#define FIRST_CAPACITY 2048
#define MOST_ROUNDING 0.005 /* as in rounding.py */

/* A buffer that is written from its end, and grows at its front. */
typedef struct {
    uint8_t *base, *at, *end;
    bool is_rounded;   /* whether a float of the current feature has lost digits */
    PyObject *rounded; /* the names of all such features, or NULL if there are none */
} Output;

static size_t written(const Output *out) { return (size_t)(out->end - out->at); }

static bool reserve(Output *out, size_t size) {
    if (size <= (size_t)(out->at - out->base)) return true;
    size_t used = written(out), capacity = used + used / 2 + size + FIRST_CAPACITY;
    if (size > MAX_EXAMPLE_BYTES || used + size > MAX_EXAMPLE_BYTES) return false;
    uint8_t *base = PyMem_Malloc(capacity);
    if (!base) return false;
    uint8_t *at = prepend(base + capacity, out->at, used);
    PyMem_Free(out->base);
    *out = (Output){base, at, base + capacity, out->is_rounded, out->rounded};
    return true;
}

static Kind kind_of(PyObject *value) {
    if (PyLong_Check(value)) return KIND_INT64;
    if (PyBytes_Check(value) || PyUnicode_Check(value)) return KIND_BYTES;
    return PyFloat_Check(value) ? KIND_FLOAT : KIND_NONE;
}

static bool bytes_of(PyObject *value, Cursor *bytes) {
    Py_ssize_t size = PyBytes_Check(value) ? PyBytes_Size(value) : 0;
    const char *start =
        PyBytes_Check(value) ? PyBytes_AsString(value) : PyUnicode_AsUTF8AndSize(value, &size);
    if (start) *bytes = cursor_over(start, (size_t)size);
    return start != NULL;
}

static bool put_value(Output *out, Kind kind, PyObject *value) {
    if (kind == KIND_NONE || kind_of(value) != kind || !reserve(out, MAX_VARINT_BYTES)) {
        return false;
    }
    if (kind == KIND_INT64) {
        int overflow;
        out->at = prepend_varint(out->at, (uint64_t)PyLong_AsLongLongAndOverflow(value, &overflow));
        return !overflow;
    }
    if (kind == KIND_FLOAT) {
        double wide = PyFloat_AsDouble(value);
        if (isfinite(wide) && fabs(wide) > FLT_MAX) return false;
        float narrow = (float)wide;
        if (fabs(narrow - wide) >= MOST_ROUNDING) return false;
        out->is_rounded |= narrow != wide && !isnan(wide);
        out->at = prepend(out->at, &narrow, sizeof narrow);
        return true;
    }
    Cursor bytes;
    if (!bytes_of(value, &bytes) || !reserve(out, cursor_left(bytes) + MAX_HEADER_BYTES)) {
        return false;
    }
    out->at = prepend_field(out->at, TAG(1), bytes.at, cursor_left(bytes));
    return true;
}

/* Writes one value, or a flat list of one kind, as a Feature. */
static bool put_feature(Output *out, PyObject *values) {
    size_t before = written(out);
    Kind kind = kind_of(values);
    if (PyList_CheckExact(values)) {
        PyObject *list = stable_list(values);
        if (!list) return false;
        Py_ssize_t count = PyList_Size(list);
        if (count) kind = kind_of(PyList_GetItem(list, 0));
        while (count && put_value(out, kind, PyList_GetItem(list, count - 1))) count--;
        Py_DECREF(list);
        if (count) return false;
    } else if (!put_value(out, kind, values)) {
        return false;
    }
    if (!reserve(out, 2 * MAX_HEADER_BYTES)) return false;
    out->at = prepend_kind(out->at, kind, written(out) - before);
    return true;
}

/* An empty array has a kind that its list would not show, so it does not count as plain. */
static bool put_array(Output *out, PyObject *array) {
    if (!PyObject_HasAttrString(array, "__array__")) return false;
    PyObject *values = PyObject_CallMethod(array, "tolist", NULL);
    bool is_empty = values && PyList_Check(values) && !PyList_Size(values);
    bool put = values && !is_empty && put_feature(out, values);
    Py_XDECREF(values);
    return put;
}

static bool put_entry(Output *out, PyObject *key, PyObject *value) {
    if (value == Py_None) return true;
    size_t before = written(out);
    bool is_plain = PyList_CheckExact(value) || kind_of(value) != KIND_NONE;
    Cursor name;
    if (!(is_plain ? put_feature(out, value) : put_array(out, value))) return false;
    if (!bytes_of(key, &name) || !reserve(out, cursor_left(name) + MAX_ENTRY_BYTES)) return false;
    out->at = prepend_name(out->at, name, written(out) - before);
    if (!out->is_rounded) return true;
    out->is_rounded = false;
    if (!out->rounded) out->rounded = PyList_New(0);
    return out->rounded && PyList_Append(out->rounded, key) == 0;
}

static bool put_example(Output *out, PyObject *dict, PyObject *keys) {
    Py_ssize_t count = PyList_Size(keys);
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!PyUnicode_CheckExact(PyList_GetItem(keys, i))) return false;
    }
    if (PyList_Sort(keys) < 0) return false;
    while (count--) {
        PyObject *key = PyList_GetItem(keys, count);
        PyObject *value = Py_XNewRef(PyDict_GetItemWithError(dict, key));
        bool put = value && put_entry(out, key, value);
        Py_XDECREF(value);
        if (!put) return false;
    }
    if (!reserve(out, MAX_HEADER_BYTES)) return false;
    out->at = prepend_header(out->at, TAG(1), written(out));
    return written(out) <= MAX_EXAMPLE_BYTES;
}

PyObject *example_encode_mapping(PyObject *module, PyObject *args) {
    PyObject *dict, *payload = NULL;
    Py_ssize_t max_features;
    if (!PyArg_ParseTuple(args, "On", &dict, &max_features)) return NULL;
    if (!PyDict_CheckExact(dict) || PyDict_Size(dict) > max_features) Py_RETURN_NONE;
    if (!(dict = stable_dict(dict))) return NULL;
    PyObject *keys = PyDict_Keys(dict);
    Output out = {NULL, NULL, NULL, false, NULL};
    if (keys && put_example(&out, dict, keys)) {
        payload = PyBytes_FromStringAndSize((const char *)out.at, (Py_ssize_t)written(&out));
        if (payload && out.rounded) payload = Py_BuildValue("(NO)", payload, out.rounded);
    } else if (!PyErr_Occurred() || PyErr_ExceptionMatches(PyExc_Exception)) {
        PyErr_Clear();
        payload = Py_NewRef(Py_None);
    }
    Py_DECREF(dict);
    Py_XDECREF(keys);
    Py_XDECREF(out.rounded);
    PyMem_Free(out.base);
    return payload;
}
