"""Checks, for `nox -s arm`, that the CRC runs on ARM's instructions unless it is told not to.

This runs under qemu, which can log each instruction when it first executes it.
"""

import os
import re
import subprocess
import sys
import tempfile

import google_crc32c

from tfrecord_fs._formats.kernels import _framing

DATA = bytes(range(251)) * 9  # long enough for both sizes of lane, and for single words
# The module is loaded without its package, whose imports would make the log huge.
PROGRAM = f"from _framing import *; print(CRC, crc32c({DATA[5:]}, crc32c({DATA[:5]})))"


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
    crc = google_crc32c.value(DATA)
    # Filling the tables uses only crc32cx, so crc32cb shows that the first bytes took this path.
    cases = {"": (f"ARMv8 {crc}", {"crc32cb", "crc32cx"}), "portable": (f"software {crc}", set())}
    for kernels, expected in cases.items():
        found = traced(kernels)
        print(*found)
        assert found == expected


if __name__ == "__main__":
    main()
