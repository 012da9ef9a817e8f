"""Gives the API reference the docstrings that `help()` shows, with each example as code."""

import inspect

import griffe


class DoctestExamples(griffe.Extension):
    """griffe takes a section for doctests only if its heading is in the plural."""

    def on_instance(self, *, obj, **_):
        if not obj.docstring:
            return
        if any(x.callable_path.endswith("expand_keywords") for x in getattr(obj, "decorators", ())):
            obj.docstring.value = inspect.getdoc(griffe.dynamic_import(obj.path))
        obj.docstring.value = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")
