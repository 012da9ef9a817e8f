"""Runs the fuzzers one after another. `python fuzz --help` lists the options."""

import argparse
import os
import sys
from pathlib import Path

parser = argparse.ArgumentParser("python fuzz", description="Fuzz the parsers and the kernels.")
parser.add_argument("names", nargs="*", help="the targets to run; by default, all")
parser.add_argument("--seconds", type=int, help="for each target, instead of its fixed runs")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--faults", type=Path, default="build/faults", help="for inputs that fail")
parser.add_argument("--replay", type=Path, help="give this saved input to the one named target")
parser.add_argument("--kernels", help=argparse.SUPPRESS)  # where `sanitized.py` has built them
options = parser.parse_args()
if options.replay and len(options.names) != 1:
    parser.error("--replay needs the name of one target")

if os.environ.get("PYTHONHASHSEED") != "0":  # The order of sets affects which lines are reached.
    os.execve(sys.executable, sys.orig_argv, {**os.environ, "PYTHONHASHSEED": "0"})
os.environ["ARROW_DEFAULT_MEMORY_POOL"] = "system"  # The others reserve gigabytes up front.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import harness  # noqa: E402
import sanitized  # noqa: E402

options.faults.mkdir(parents=True, exist_ok=True)
if options.kernels:
    sanitized.use_kernels(options.kernels)
    import bindings  # noqa: F401

    sys.exit(not harness.TARGETS["bindings"].run(options))

if not options.names or set(options.names) - sanitized.TARGETS.keys():
    harness.import_with_coverage("targets")
targets = harness.TARGETS | sanitized.TARGETS
if unknown := set(options.names) - targets.keys():
    parser.error(f"no target {min(unknown)!r}; there are {', '.join(targets)}")
passed = [targets[name].run(options) for name in options.names or targets]
sys.exit(not all(passed))
