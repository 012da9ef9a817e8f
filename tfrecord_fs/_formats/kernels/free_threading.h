/* What the bindings need in order to run on a Python that has no GIL.
 *
 * The kernels keep no state between calls, except for the CRC's tables, which are filled during
 * the import. What remains is the caller's lists and dicts. A borrowed reference to an item dangles
 * once another thread replaces the item, so a binding borrows only from a stable list or dict. */
#ifndef FREE_THREADING_H
#define FREE_THREADING_H

#include <Python.h>

/* `stable_list` and `stable_dict` return a new reference to a container whose items no other thread
 * replaces while the caller runs no Python code. With a GIL, that is the container itself. */
#ifdef Py_GIL_DISABLED
#define stable_list(list) PyList_GetSlice(list, 0, PY_SSIZE_T_MAX)
#define stable_dict(dict) PyDict_Copy(dict)
#else
#define stable_list(list) Py_NewRef(list)
#define stable_dict(dict) Py_NewRef(dict)
#endif

/* Runs a statement while no other thread runs one for the same object. */
#ifdef Py_GIL_DISABLED
#define LOCKED(object, statement)      \
    Py_BEGIN_CRITICAL_SECTION(object); \
    statement;                         \
    Py_END_CRITICAL_SECTION()
#else
#define LOCKED(object, statement) statement
#endif

/* Creates a module whose import does not turn the GIL on. */
static inline PyObject *create_module(PyModuleDef *definition) {
    PyObject *module = PyModule_Create(definition);
#ifdef Py_GIL_DISABLED
    if (module && PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED) < 0) Py_CLEAR(module);
#endif
    return module;
}

#endif
