"""The peak memory of an engine's worker processes, read from /proc. Linux only."""

import contextlib
import os
from pathlib import Path

import tfrecord_fs as tfr

SMALL_MIB, BLOCKSIZE = 32, "16MiB"


def _descendants(command_part):
    """The /proc folders of this process's descendants that have this in their command."""
    parents = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            parents[folder.name] = (folder / "stat").read_text().rpartition(")")[2].split()[1]
    family = {str(os.getpid())}
    while children := {pid for pid, parent in parents.items() if parent in family} - family:
        family |= children
    for folder in (Path("/proc", pid) for pid in family - {str(os.getpid())}):
        with contextlib.suppress(OSError):
            if command_part.encode() in (folder / "cmdline").read_bytes():
                yield folder


def _peak_mib(work, command_part):
    for folder in _descendants(command_part):
        with contextlib.suppress(OSError):
            (folder / "clear_refs").write_text("5")  # This resets the peak.
    work()
    peaks = []
    for folder in _descendants(command_part):
        with contextlib.suppress(OSError, IndexError):
            peaks.append(int((folder / "status").read_text().split("VmHWM:")[1].split()[0]) / 1024)
    return max(peaks)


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
