"""Runs one Python fuzz target under atheris, and decides which outcomes are faults.

A target is a function of some bytes. It accepts them by returning None. It rejects them by
returning False, or by raising one of its documented errors. Any other exception is a fault, and so
are a RuntimeWarning, a crash, a hang and the use of more than `_MOST_BYTES` of memory.
"""

import contextlib
import dis
import importlib
import io
import multiprocessing
import os
import random
import resource
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import atheris
import mutation

TARGETS = {}
_MOST_BYTES = 2 << 30
_LEAST_ACCEPTED = 0.01  # A target that accepts a smaller share tests little but its first check.
_RUNS, _ACCEPTED, _FAULTS = range(3)
# Instrumenting is slow, and these modules only move bytes that others parse.
_WITHOUT_COVERAGE = [
    "_shards.stream",
    "_base.threads",
    "_base.workers",
    "_storage.native",
    "_storage.wrapped",
]


@dataclass(frozen=True)
class Target:
    """A parser under test.

    Attributes:
        check: Gives some bytes to the parser, and asserts what must hold of the result.
        seeds: Prepares whatever `check` needs, and returns inputs that it must accept.
        runs: How many inputs to try when no time is given.
        errors: The documented errors. A built-in one counts only if the package itself raised it.
        naming: Text that each such error's message must have, such as the name of the file.
    """

    check: Callable
    seeds: Callable
    runs: int
    errors: tuple = ()
    naming: str = ""

    def accepts(self, data):
        try:
            return self.check(data) is not False
        except self.errors as error:
            if self.naming not in str(error) or not _is_deliberate(error):
                raise
            return False

    def run(self, options):
        """Fuzz in a forked process, print a line about it, and return whether it passed."""
        context, before = multiprocessing.get_context("fork"), os.times()
        counts = context.RawArray("q", 3)
        with tempfile.TemporaryDirectory() as scratch:
            log = Path(scratch, "log")
            child = context.Process(target=_fuzz, args=(self, options, counts, log))
            child.start()
            child.join()
            if child.exitcode:
                print(log.read_text(errors="replace")[-8000:])
        runs, accepted = counts[_RUNS], counts[_ACCEPTED]
        is_shallow = not options.replay and accepted <= _LEAST_ACCEPTED * runs
        passed = not (child.exitcode or counts[_FAULTS] or is_shallow)
        report(self.check.__name__, f"{runs:,} runs, {accepted:,} accepted", before, passed)
        return passed


def target(seeds, runs, *errors, naming=""):
    """Register the decorated function as the `check` of a `Target`, under its own name."""

    def register(check):
        TARGETS[check.__name__] = Target(check, seeds, runs, errors, naming)
        return check

    return register


def import_with_coverage(name):
    """Import a module. The package's modules that it imports then guide the fuzzer."""
    excluded = [f"tfrecord_fs.{module}" for module in _WITHOUT_COVERAGE]
    with (
        contextlib.redirect_stderr(io.StringIO()),  # atheris names each module.
        atheris.instrument_imports(include=["tfrecord_fs"], exclude=excluded),
    ):
        importlib.import_module(name)


def libfuzzer_flags(name, runs, options):
    length = f"-max_total_time={options.seconds}" if options.seconds else f"-runs={runs}"
    limits = ["-timeout=60", f"-rss_limit_mb={_MOST_BYTES >> 20}"]
    flags = [f"-seed={options.seed}", f"-artifact_prefix={options.faults}/{name}-", *limits]
    flags += ["-reload=0", "-verbosity=0"]
    return [*flags, str(options.replay)] if options.replay else [*flags, length]


def report(name, counts, times_before, passed):
    seconds = sum(os.times()[2:4]) - sum(times_before[2:4])  # the CPU time of child processes
    print(f"{name:20}{counts:>36}{seconds:7.1f} s  {'ok' if passed else 'FAILED'}", flush=True)


def _is_deliberate(error):
    """Whether a `raise` in the package made this error, and not `int()` or a library."""
    last = error.__traceback__
    while last.tb_next:
        last = last.tb_next
    is_raise = last.tb_frame.f_code.co_code[last.tb_lasti] == dis.opmap["RAISE_VARARGS"]
    is_own_kind = type(error).__module__.startswith("tfrecord_fs")
    return is_own_kind or (is_raise and last.tb_frame.f_globals["__name__"].startswith("tfrecord_"))


def _refuse_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        raise AssertionError(f"a target must stay off the network, but called {event}")


def _confine(log):
    """Limit this process's memory, and keep its files and messages in the log's folder."""
    import tfrecord_fs as tfr

    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT), sys.stderr.fileno())
    if "LD_PRELOAD" not in os.environ:  # ASan maps terabytes, and limits each allocation itself.
        resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES))
    sys.addaudithook(_refuse_network)
    warnings.simplefilter("error", RuntimeWarning)
    warnings.simplefilter("ignore", UserWarning)
    tfr.configure(threads=1, cache_dir=str(log.parent / "cache"), max_record_bytes=1 << 24)
    tempfile.tempdir = str(log.parent)


def _fuzz(target, options, counts, log):
    _confine(log)
    os.urandom = random.Random(0).randbytes  # The seeds then have the same job IDs in each run.
    name, seeds, places = target.check.__name__, list(target.seeds()), set()
    corpus = Path(tempfile.mkdtemp())
    for number, data in enumerate(seeds):
        assert target.check(data) is not False, f"seed {number} is rejected: {data!r:.200}"
        (corpus / str(number)).write_bytes(data)

    def one_input(data):
        counts[_RUNS] += 1
        try:
            counts[_ACCEPTED] += target.accepts(data) and data not in seeds
        except Exception as error:  # Fuzzing goes on, so that one run shows every distinct fault.
            frames = traceback.extract_tb(error.__traceback__)
            own = [x for x in frames if "/tfrecord_fs/" in x.filename] or frames[2:]
            if (place := (type(error), own[-1].filename, own[-1].lineno)) not in places:
                places.add(place)
                counts[_FAULTS] += 1
                path = options.replay or options.faults / f"{name}-{len(places)}"
                path.write_bytes(data)
                lines = "".join(traceback.format_list(own[-3:]))
                print(f"Fault on {path}:\n{lines}{error!r:.500}\n", flush=True)

    flags = libfuzzer_flags(name, target.runs, options)
    flags += [] if options.replay else ["-max_len=8192", "-mutate_depth=2", str(corpus)]
    atheris.Setup([sys.argv[0], *flags], one_input, custom_mutator=partial(mutation.mutate, seeds))
    atheris.Fuzz()
