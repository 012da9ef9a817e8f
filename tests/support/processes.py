"""Running code in a process of its own."""

import subprocess
import sys
import textwrap


def python(code, *arguments, **options):
    """Runs the code in a new interpreter, asserts that it succeeds, and returns its output."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def peak_mib(code, *arguments):
    """The most memory that a process held while it ran the code. Linux only."""
    report = "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    return int(python(textwrap.dedent(code) + report, *arguments).split()[-1]) / 1024
