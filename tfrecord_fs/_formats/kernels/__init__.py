"""The C kernels, and the choice between them and their Python references."""

import importlib
import os
from types import ModuleType

from tfrecord_fs._base.errors import warn


def load(name: str) -> ModuleType | None:
    """Import the compiled kernels of this name, or return None if the Python fallback must do.

    Missing kernels cause a warning, unless `TFRECORD_FS_KERNELS=python` asked for the fallback.
    """
    if os.environ.get("TFRECORD_FS_KERNELS") == "python":
        return None
    try:
        return importlib.import_module(f"{__name__}._{name}")
    except ImportError as error:
        warn(
            f"tfrecord-fs runs without its C kernels for {name} and is many times slower "
            f"({error}). Install a C compiler, then install tfrecord-fs again."
        )
        return None
