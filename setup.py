"""Declares the C kernels; everything else about the build is in pyproject.toml."""

import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup

KERNELS = Path("tfrecord_fs/_formats/kernels")
# Free-threaded Python has no stable ABI, so a wheel for it serves that one version.
STABLE_ABI = not sysconfig.get_config_var("Py_GIL_DISABLED")


def kernel(name: str) -> Extension:
    """The extension `_<name>`, built from the C files in the folder of that name."""
    return Extension(
        f"tfrecord_fs._formats.kernels._{name}",
        sources=sorted(path.as_posix() for path in (KERNELS / name).glob("*.c")),
        depends=sorted(path.as_posix() for path in KERNELS.rglob("*.h")),
        define_macros=[("Py_LIMITED_API", "0x030B0000")] if STABLE_ABI else [],
        extra_compile_args=["/std:c11"] if sys.platform == "win32" else ["-O3", "-std=gnu11"],
        py_limited_api=STABLE_ABI,
        optional=True,  # Without a compiler the Python reference takes over, with a warning.
    )


setup(
    ext_modules=[kernel(path.parent.name) for path in sorted(KERNELS.glob("*/binding.c"))],
    # A later Python's headers may assume that Python, so a wheel claims no older one. The bindings
    # avoid the "#" formats of PyArg_ParseTuple and Py_BuildValue, for which 3.13's headers do.
    options={
        "bdist_wheel": {"py_limited_api": f"cp3{sys.version_info.minor}"} if STABLE_ABI else {}
    },
)
