"""Checks, for `nox -s arm`, that the CRC runs on ARM's instructions unless it is told not to.

This runs under qemu, which can log each instruction when it first executes it.
"""

import os
import re
import subprocess
import sys
import tempfile

import google_crc32c

from tfrecord_fs._kernels import _framing

# Long enough for both sizes of lane, and then for single words and single bytes.
DATA = "bytes(range(251)) * 9"
# The module is loaded without its package, whose imports would make the log huge.
PROGRAM = f"import _framing; print(_framing.CRC, _framing.crc32c({DATA}))"


def traced(kernels):
    """What the program prints, and the CRC instructions that it executes."""
    with tempfile.NamedTemporaryFile("r") as log:
        environment = os.environ | {
            "PYTHONPATH": os.path.dirname(_framing.__file__),
            "QEMU_LOG": "in_asm",
            "QEMU_LOG_FILENAME": log.name,
            "TFRECORD_FS_KERNELS": kernels,
        }
        command = [sys.executable, "-S", "-c", PROGRAM]
        printed = subprocess.check_output(command, env=environment, text=True)
        return printed.strip(), set(re.findall(r"\bcrc32c[bx]\b", log.read()))


def main():
    crc = google_crc32c.value(eval(DATA))
    # Filling the tables uses only crc32cx, so crc32cb shows that the data took this path.
    cases = {"": (f"ARMv8 {crc}", {"crc32cb", "crc32cx"}), "portable": (f"software {crc}", set())}
    for kernels, expected in cases.items():
        found = traced(kernels)
        print(*found)
        assert found == expected


if __name__ == "__main__":
    main()
