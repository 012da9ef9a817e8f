"""Builds the kernels with clang, and fuzzes them under AddressSanitizer and UBSan."""

import os
import subprocess
import sys
import sysconfig
import tempfile
from dataclasses import dataclass
from pathlib import Path

import atheris
from harness import libfuzzer_flags, report

_FOLDER = Path(__file__).parent
_KERNELS = _FOLDER.parent / "tfrecord_fs" / "_formats" / "kernels"
_CLANG = ["clang", "-g", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


@dataclass(frozen=True)
class Kernel:
    """One kernel without Python, behind the libFuzzer entry in `NAME.c`."""

    name: str
    runs: int

    def run(self, options):
        name, before = f"{self.name}_kernel", os.times()
        sources = [x for x in (_KERNELS / self.name).glob("*.c") if "binding" not in x.name]
        flags = libfuzzer_flags(name, self.runs, options)
        flags += [f"-seed_inputs={path}" for path in _FOLDER.glob(f"{self.name}.seed")]
        with tempfile.TemporaryDirectory() as scratch:
            program = Path(scratch, name)
            build = [*_CLANG, "-fsanitize=fuzzer", _FOLDER / f"{self.name}.c", *sorted(sources)]
            subprocess.run([*build, "-o", program], check=True)
            command = [program, "-print_final_stats=1", *flags]
            result = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if result.returncode:
            print(result.stderr[-8000:])
        runs = result.stderr.partition("number_of_executed_units:")[2].split() or [1]
        report(name, f"{int(runs[0]):,} runs", before, not result.returncode)
        return not result.returncode


class Bindings:
    """The target in `bindings.py`. It needs a new Python, since ASan must be loaded first."""

    def run(self, options):
        build = [*_CLANG, "-fsanitize=fuzzer-no-link", "-shared", "-fPIC"]
        build += ["-DPy_LIMITED_API=0x030B0000", "-I", sysconfig.get_path("include")]
        environment = os.environ | {
            "LD_PRELOAD": f"{atheris.path()}/asan_with_fuzzer.so",
            "ASAN_OPTIONS": "detect_leaks=0:quarantine_size_mb=32",
            "PYTHONMALLOC": "malloc",  # ASan cannot see into Python's own allocator.
        }
        with tempfile.TemporaryDirectory() as scratch:
            for folder in (path.parent for path in _KERNELS.glob("*/binding.c")):
                module = Path(scratch, f"_{folder.name}.so")
                subprocess.run([*build, *sorted(folder.glob("*.c")), "-o", module], check=True)
            command = [sys.executable, *sys.argv, "--kernels", scratch]
            return not subprocess.run(command, env=environment).returncode


def use_kernels(folder):
    """Make the package import its kernels from this folder alone."""
    from tfrecord_fs._formats import kernels as _kernels

    _kernels.__path__ = [folder]


TARGETS = {
    "framing_kernel": Kernel("framing", 50_000),
    "example_kernel": Kernel("example", 30_000),
    "message_kernel": Kernel("message", 50_000),
    "bindings": Bindings(),
}
