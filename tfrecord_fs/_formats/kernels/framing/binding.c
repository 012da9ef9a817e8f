/* The Python binding of the framing kernels. `_formats/framing/reference.py` documents each function. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdlib.h>
#include <string.h>

#include "../free_threading.h"
#include "blake2b.h"
#include "crc32c.h"
#include "frames.h"

/* Work on fewer bytes keeps the GIL, since getting it back from another thread takes far longer. */
#define BRIEF_BYTES 16384
#define MOST_LATE_COPIES 256

/* A buffer, and two int64 arrays with the start and the end of each payload in it. */
typedef struct {
    Py_buffer data, starts, ends;
    Py_ssize_t count;
} slices_t;

static int64_t item(const Py_buffer *array, Py_ssize_t i) {
    int64_t value;
    memcpy(&value, (const char *)array->buf + i * 8, 8);
    return value;
}

static PyObject *release(slices_t *slices, PyObject *result) {
    PyBuffer_Release(&slices->data);
    PyBuffer_Release(&slices->starts);
    PyBuffer_Release(&slices->ends);
    return result;
}

static int is_inside(const slices_t *s, Py_ssize_t i) {
    int64_t start = item(&s->starts, i), end = item(&s->ends, i);
    return 0 <= start && start <= end && end <= s->data.len;
}

static PyObject *outside(void) {
    return PyErr_Format(PyExc_ValueError, "a slice lies outside its buffer");
}

/* Parses the arguments (data, starts, ends), and checks that each slice is inside the data. */
static int parse_slices(PyObject *args, slices_t *s) {
    if (!PyArg_ParseTuple(args, "y*y*y*", &s->data, &s->starts, &s->ends)) return 0;
    s->count = s->starts.len / 8;
    int sound = s->starts.len == s->ends.len && s->starts.len % 8 == 0;
    for (Py_ssize_t i = 0; sound && i < s->count; i++) sound = is_inside(s, i);
    if (!sound) release(s, outside());
    return sound;
}

static int parse_cursor(Py_buffer *data, Py_ssize_t start, tfr_cursor *cursor) {
    if (start < 0 || start > data->len) {
        PyBuffer_Release(data);
        PyErr_SetString(PyExc_ValueError, "the start lies outside the buffer");
        return 0;
    }
    *cursor = (tfr_cursor){data->buf, (size_t)data->len, (size_t)start};
    return 1;
}

static PyObject *crc32c(PyObject *self, PyObject *args) {
    Py_buffer data;
    unsigned int crc = 0;
    if (!PyArg_ParseTuple(args, "y*|I", &data, &crc)) return NULL;
    PyThreadState *thread = data.len > BRIEF_BYTES ? PyEval_SaveThread() : NULL;
    crc = tfr_crc32c(crc, data.buf, (size_t)data.len);
    if (thread) PyEval_RestoreThread(thread);
    PyBuffer_Release(&data);
    return PyLong_FromUnsignedLong(crc);
}

static int resize(int64_t **array, size_t count) {
    int64_t *resized = realloc(*array, count * sizeof *resized);
    if (resized) *array = resized;
    return resized != NULL;
}

static PyObject *scan(PyObject *self, PyObject *args) {
    Py_buffer data;
    Py_ssize_t start;
    unsigned long long max_length;
    int checks;
    tfr_cursor cursor;
    if (!PyArg_ParseTuple(args, "y*nKi", &data, &start, &max_length, &checks)) return NULL;
    if (!parse_cursor(&data, start, &cursor)) return NULL;

    int64_t *starts = NULL, *ends = NULL;
    size_t count = 0, room = 0;
    int has_memory = 1;
    PyThreadState *thread = data.len - start > BRIEF_BYTES ? PyEval_SaveThread() : NULL;
    for (size_t at = cursor.at; tfr_next_frame(&cursor, max_length, checks); at = cursor.at) {
        if (count == room) {
            room = room ? 2 * room : 1024;
            if (!(has_memory = resize(&starts, room) && resize(&ends, room))) break;
        }
        starts[count] = (int64_t)(at + TFR_HEADER);
        ends[count++] = (int64_t)(cursor.at - TFR_FOOTER);
    }
    if (thread) PyEval_RestoreThread(thread);
    Py_ssize_t bytes = (Py_ssize_t)(count * sizeof(int64_t));
    PyObject *result = !has_memory
                           ? PyErr_NoMemory()
                           : Py_BuildValue("NNn", PyBytes_FromStringAndSize((char *)starts, bytes),
                                           PyBytes_FromStringAndSize((char *)ends, bytes),
                                           (Py_ssize_t)cursor.at);
    free(starts);
    free(ends);
    PyBuffer_Release(&data);
    return result;
}

static PyObject *find(PyObject *self, PyObject *args) {
    Py_buffer data;
    Py_ssize_t start;
    tfr_cursor cursor;
    int found;
    if (!PyArg_ParseTuple(args, "y*n", &data, &start)) return NULL;
    if (!parse_cursor(&data, start, &cursor)) return NULL;
    Py_BEGIN_ALLOW_THREADS
    found = tfr_find_header(&cursor);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&data);
    return PyLong_FromSsize_t(found ? (Py_ssize_t)cursor.at : -1);
}

static PyObject *first_bad_frame(PyObject *self, PyObject *args) {
    slices_t s;
    if (!parse_slices(args, &s)) return NULL;
    Py_ssize_t i = 0;
    Py_BEGIN_ALLOW_THREADS
    for (; i < s.count; i++) {
        tfr_cursor cursor = {s.data.buf, (size_t)item(&s.ends, i), (size_t)item(&s.starts, i)};
        if (!tfr_next_frame(&cursor, UINT64_MAX, TFR_CHECK_HEADER | TFR_CHECK_PAYLOAD) ||
            cursor.at != cursor.size)
            break;
    }
    Py_END_ALLOW_THREADS
    return release(&s, PyLong_FromSsize_t(i < s.count ? i : -1));
}

static PyObject *slice_as_bytes(const slices_t *s, Py_ssize_t i) {
    Py_ssize_t start = (Py_ssize_t)item(&s->starts, i);
    Py_ssize_t length = (Py_ssize_t)item(&s->ends, i) - start;
    return length == s->data.len && PyBytes_CheckExact(s->data.obj)
               ? Py_NewRef(s->data.obj)
               : PyBytes_FromStringAndSize((char *)s->data.buf + start, length);
}

typedef struct {
    char *target, *source;
    size_t size;
} copy_t;

/* Large slices are copied last and without the GIL, so that downloads go on in the meantime. */
static PyObject *slices(PyObject *self, PyObject *args) {
    slices_t s;
    if (!parse_slices(args, &s)) return NULL;
    copy_t copies[MOST_LATE_COPIES];
    size_t late = 0;
    PyObject *list = PyList_New(s.count);
    for (Py_ssize_t i = 0; list && i < s.count; i++) {
        int64_t start = item(&s.starts, i), size = item(&s.ends, i) - start;
        int is_late = size > BRIEF_BYTES && size < s.data.len && late < MOST_LATE_COPIES;
        PyObject *payload = is_late ? PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size)
                                    : slice_as_bytes(&s, i);
        if (!payload || PyList_SetItem(list, i, payload) < 0) {
            Py_CLEAR(list);
        } else if (is_late) {
            char *source = (char *)s.data.buf + start;
            copies[late++] = (copy_t){PyBytes_AsString(payload), source, (size_t)size};
        }
    }
    if (list && late) {
        Py_BEGIN_ALLOW_THREADS
        for (copy_t *c = copies; c < copies + late; c++) memcpy(c->target, c->source, c->size);
        Py_END_ALLOW_THREADS
    }
    return release(&s, list);
}

/* Makes each slice's bytes when it is asked for, so that the allocator reuses the last one's. */
typedef struct {
    PyObject_HEAD
    slices_t slices; /* released with the last slice */
    Py_ssize_t next;
} iterator_t;

static PyObject *iterator_type;

static PyObject *next_slice(iterator_t *self) {
    slices_t *s = &self->slices;
    if (self->next == s->count) return NULL;
    /* Python code has run since the bounds were checked, and may have changed them. */
    if (!is_inside(s, self->next)) return outside();
    PyObject *payload = slice_as_bytes(s, self->next);
    return payload && ++self->next == s->count ? release(s, payload) : payload;
}

static PyObject *iterator_next(PyObject *self) {
    PyObject *payload;
    LOCKED(self, payload = next_slice((iterator_t *)self));
    return payload;
}

static PyObject *iterator_length(PyObject *self, PyObject *unused) {
    Py_ssize_t left;
    LOCKED(self, left = ((iterator_t *)self)->slices.count - ((iterator_t *)self)->next);
    return PyLong_FromSsize_t(left);
}

static void iterator_free(PyObject *self) {
    release(&((iterator_t *)self)->slices, NULL);
    PyObject_Free(self);
    Py_DECREF(iterator_type);
}

static PyObject *iter_slices(PyObject *module, PyObject *args) {
    iterator_t *self = (iterator_t *)PyType_GenericAlloc((PyTypeObject *)iterator_type, 0);
    if (self && !parse_slices(args, &self->slices)) Py_CLEAR(self);
    return (PyObject *)self;
}

static PyMethodDef iterator_methods[] = {
    {"__length_hint__", iterator_length, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyType_Slot iterator_slots[] = {
    {Py_tp_iter, PyObject_SelfIter},   {Py_tp_iternext, iterator_next},
    {Py_tp_methods, iterator_methods}, {Py_tp_dealloc, iterator_free},
    {0, NULL},
};

static PyType_Spec iterator_spec = {"tfrecord_fs._formats.kernels._framing.Slices", sizeof(iterator_t), 0,
                                    Py_TPFLAGS_DISALLOW_INSTANTIATION, iterator_slots};

static PyObject *hash_slices(PyObject *self, PyObject *args) {
    slices_t s;
    if (!parse_slices(args, &s)) return NULL;
    PyObject *hashes = PyBytes_FromStringAndSize(NULL, s.starts.len);
    if (!hashes) return release(&s, NULL);
    char *out = PyBytes_AsString(hashes);
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < s.count; i++) {
        int64_t start = item(&s.starts, i), size = item(&s.ends, i) - start;
        uint64_t hash = tfr_blake2b64((uint8_t *)s.data.buf + start, (size_t)size);
        memcpy(out + i * 8, &hash, 8);
    }
    Py_END_ALLOW_THREADS
    return release(&s, hashes);
}

static PyObject *frame_slices(PyObject *self, PyObject *args) {
    slices_t s;
    if (!parse_slices(args, &s)) return NULL;
    Py_ssize_t total = 0;
    for (Py_ssize_t i = 0; i < s.count; i++) {
        int64_t size = item(&s.ends, i) - item(&s.starts, i) + TFR_OVERHEAD;
        if (size > PY_SSIZE_T_MAX - total) return release(&s, PyErr_NoMemory());
        total += (Py_ssize_t)size;
    }
    PyObject *frames = PyBytes_FromStringAndSize(NULL, total);
    if (!frames) return release(&s, NULL);
    uint8_t *out = (uint8_t *)PyBytes_AsString(frames);
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < s.count; i++) {
        int64_t start = item(&s.starts, i);
        out = tfr_write_frame(out, (uint8_t *)s.data.buf + start,
                              (size_t)(item(&s.ends, i) - start));
    }
    Py_END_ALLOW_THREADS
    return release(&s, frames);
}

/* The list must not change between the two passes. */
static PyObject *frame_list(PyObject *payloads) {
    Py_ssize_t count = PyList_Size(payloads), total = 0;
    if (count < 0) return NULL;
    for (Py_ssize_t i = 0; i < count; i++) {
        Py_ssize_t length = PyBytes_Size(PyList_GetItem(payloads, i));
        if (length < 0) return NULL;
        if (length > PY_SSIZE_T_MAX - TFR_OVERHEAD - total) return PyErr_NoMemory();
        total += length + TFR_OVERHEAD;
    }
    PyObject *frames = PyBytes_FromStringAndSize(NULL, total);
    if (!frames) return NULL;
    uint8_t *out = (uint8_t *)PyBytes_AsString(frames);
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *payload = PyList_GetItem(payloads, i);
        out = tfr_write_frame(out, (uint8_t *)PyBytes_AsString(payload),
                              (size_t)PyBytes_Size(payload));
    }
    return frames;
}

static PyObject *frame(PyObject *self, PyObject *payloads) {
    if (!PyList_Check(payloads)) return PyErr_Format(PyExc_TypeError, "payloads must be a list");
    PyObject *list = stable_list(payloads);
    PyObject *frames = list ? frame_list(list) : NULL;
    Py_XDECREF(list);
    return frames;
}

/* The loads of the items do not wait for each other, so their cache misses overlap. */
static PyObject *pick_from(PyObject *list, const Py_buffer *positions) {
    if (positions->len % 8) return PyErr_Format(PyExc_ValueError, "the positions are not int64");
    Py_ssize_t count = positions->len / 8;
    PyObject *picked = PyList_New(count);
    for (Py_ssize_t i = 0; picked && i < count; i++) {
        PyObject *found = PyList_GetItem(list, (Py_ssize_t)item(positions, i));
        if (!found || PyList_SetItem(picked, i, Py_NewRef(found)) < 0) Py_CLEAR(picked);
    }
    return picked;
}

static PyObject *pick(PyObject *self, PyObject *args) {
    PyObject *items;
    Py_buffer positions;
    if (!PyArg_ParseTuple(args, "O!y*", &PyList_Type, &items, &positions)) return NULL;
    PyObject *list = stable_list(items);
    PyObject *picked = list ? pick_from(list, &positions) : NULL;
    Py_XDECREF(list);
    PyBuffer_Release(&positions);
    return picked;
}

static PyMethodDef methods[] = {
    {"crc32c", crc32c, METH_VARARGS, NULL},
    {"scan", scan, METH_VARARGS, NULL},
    {"find", find, METH_VARARGS, NULL},
    {"first_bad_frame", first_bad_frame, METH_VARARGS, NULL},
    {"slices", slices, METH_VARARGS, NULL},
    {"iter_slices", iter_slices, METH_VARARGS, NULL},
    {"hash_slices", hash_slices, METH_VARARGS, NULL},
    {"frame_slices", frame_slices, METH_VARARGS, NULL},
    {"pick", pick, METH_VARARGS, NULL},
    {"frame", frame, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_framing", NULL, -1, methods};

PyMODINIT_FUNC PyInit__framing(void) {
    const char *choice = getenv("TFRECORD_FS_KERNELS");
    const char *crc = tfr_crc32c_init(!choice || strcmp(choice, "portable") != 0);
    if (!iterator_type && !(iterator_type = PyType_FromSpec(&iterator_spec))) return NULL;
    PyObject *module = create_module(&definition);
    if (module && PyModule_AddStringConstant(module, "CRC", crc) < 0) Py_CLEAR(module);
    return module;
}
