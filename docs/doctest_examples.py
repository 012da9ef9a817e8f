"""Has the API reference show each docstring's example as code."""

import griffe


class DoctestExamples(griffe.Extension):
    """griffe takes a section for doctests only if its heading is in the plural."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")
