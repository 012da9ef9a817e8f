"""The peak private memory of an engine's worker processes, read from /proc. Linux only."""

import contextlib
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tfrecord_fs as tfr

SMALL_MIB, BLOCKSIZE = 32, "16MiB"


def _descendants():
    """The /proc folders of this process's descendants."""
    parents = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            parents[folder.name] = (folder / "stat").read_text().rpartition(")")[2].split()[1]
    family = {str(os.getpid())}
    while children := {pid for pid, parent in parents.items() if parent in family} - family:
        family |= children
    return [Path("/proc", pid) for pid in family - {str(os.getpid())}]


def _sample_peaks(done):
    """Each descendant's most private memory in MiB, until `done` is set.

    Linux's own peak also counts each page of Ray's shared object store that a worker has touched.
    """
    peaks = {}
    while not done.wait(0.02):
        for folder in _descendants():
            with contextlib.suppress(OSError, IndexError):
                kib = int((folder / "status").read_text().split("RssAnon:")[1].split()[0])
                peaks[folder] = max(peaks.get(folder, 0), kib / 1024)
    return peaks


def _runs(folder, command_part):
    with contextlib.suppress(OSError):
        return command_part.encode() in (folder / "cmdline").read_bytes()


def _peak_mib(work, command_part):
    done = threading.Event()
    with ThreadPoolExecutor(1) as sampler:
        peaks = sampler.submit(_sample_peaks, done)
        try:
            work()
        finally:
            done.set()
    return max(peak for folder, peak in peaks.result().items() if _runs(folder, command_part))


def peaks_of_copying(copy, folder, command_part):
    """The largest worker's peak in MiB while `copy` runs on a file, and on one ten times larger."""
    peaks = []
    for mib in (SMALL_MIB, 10 * SMALL_MIB):
        source, target = folder / f"{mib}.tfrecord", folder / f"{mib}-copy"
        with tfr.RecordWriter(source) as writer:
            writer.write_many({"id": n, "data": bytes(8192)} for n in range(mib * 128))
        peaks.append(_peak_mib(lambda: copy(source, target), command_part))  # noqa: B023
        assert tfr.read_table(target, columns=["id"]).num_rows == mib * 128
    print(f"peaks in MiB: {peaks}")
    return peaks
