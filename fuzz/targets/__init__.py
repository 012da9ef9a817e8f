"""The fuzz targets. Importing a module registers those that it defines."""

# ruff: noqa: F401
from targets import (
    arguments,
    columns,
    folders,
    imports,
    index,
    messages,
    records,
    selections,
    tfdata,
    tfds,
    viewer,
)
