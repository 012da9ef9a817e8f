"""The peak private memory of an engine's worker processes. Linux only."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil

import tfrecord_fs as tfr

SMALL_MIB, BLOCKSIZE = 32, "16MiB"


def _sample_peaks(done):
    """Each descendant's peak private memory in MiB, until `done` is set.

    Linux's own peak also counts each page of Ray's shared object store that a worker has touched.
    """
    peaks = {}
    while not done.wait(0.02):
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                memory = process.memory_info()
                peaks[process] = max(peaks.get(process, 0), (memory.rss - memory.shared) / 2**20)
    return peaks


def _runs(process, command_part):
    try:
        return command_part in " ".join(process.cmdline())
    except psutil.NoSuchProcess:
        return False


def _peak_mib(work, command_part):
    done = threading.Event()
    with ThreadPoolExecutor(1) as sampler:
        peaks = sampler.submit(_sample_peaks, done)
        try:
            work()
        finally:
            done.set()
    return max(peak for process, peak in peaks.result().items() if _runs(process, command_part))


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
