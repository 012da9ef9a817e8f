"""`verify` finds damage, and `repair` copies the records that it left whole."""

import functools
import os
import threading
from dataclasses import dataclass
from typing import Unpack

import numpy as np

from tfrecord_fs._base.config import MIB, settings
from tfrecord_fs._base.errors import TFRecordError
from tfrecord_fs._base.keywords import expand_keywords
from tfrecord_fs._base.progress import progress_bar
from tfrecord_fs._base.threads import map_all
from tfrecord_fs._formats.compression.codecs import codec_for_writing
from tfrecord_fs._operations.records.checking import FileReport, check_file
from tfrecord_fs._query.planner.planner import plan_scan
from tfrecord_fs._query.planner.stream import recovering
from tfrecord_fs._shards.index.finding import files_at_once
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._shards.sources.keywords import FileOptions
from tfrecord_fs._shards.sources.opening import Source, open_source
from tfrecord_fs._shards.sources.tfds.splits import declared_counts
from tfrecord_fs._shards.stream import Fragment, FragmentReader
from tfrecord_fs._storage.connect import Options, Url, connect_near
from tfrecord_fs._storage.fileobject import FileObjectStore
from tfrecord_fs._storage.store import File, Store
from tfrecord_fs._writing.output import Output

_LEAST_READ_AHEAD = 4 * MIB  # for each file that is checked at a time


@dataclass(frozen=True, slots=True)
class DamageReport:
    """What `verify` or `repair` found, file by file.

    Attributes:
        files: A report for each file, in the source's order.

    Example:
        >>> _ = tfr.write_table({"label": [7, 0]}, "train.tfrecord")
        >>> len(tfr.verify("train.tfrecord").files)
        1
    """

    files: list[FileReport]

    @property
    def ok(self) -> bool:
        """Whether no file has damage.

        Returns:
            True if there are no errors.

        Example:
            >>> _ = tfr.write_table({"label": [7, 0]}, "train.tfrecord")
            >>> tfr.verify("train.tfrecord").ok
            True
        """
        return all(file.ok for file in self.files)

    @property
    def records(self) -> int:
        """The number of intact records.

        Returns:
            Their sum over all files.

        Example:
            >>> _ = tfr.write_table({"label": [7, 0]}, "train.tfrecord")
            >>> tfr.verify("train.tfrecord").records
            2
        """
        return sum(file.records for file in self.files)

    @property
    def errors(self) -> list[TFRecordError]:
        """The damage in all files.

        Returns:
            One error for each damaged range.

        Example:
            >>> _ = tfr.write_table({"label": [7, 0]}, "train.tfrecord")
            >>> tfr.verify("train.tfrecord").errors
            []
        """
        return [error for file in self.files for error in file.errors]


@expand_keywords
def verify(
    source: Source,
    **options: Unpack[FileOptions],
) -> DamageReport:
    """Check whole files concurrently, and report damage instead of raising it.

    It checks both checksums of each record, a compressed file's trailer, any stored index, and
    the lengths that a TensorFlow Datasets folder declares.

    Args:
        source: The files, as in `list_files`, or those of a `Dataset`.

    Returns:
        A report with `ok`, the number of intact `records`, the `errors`, and the same for each of
        its `files`.

    Raises:
        FileNotFoundError: The source names no file.

    Example:
        >>> _ = tfr.write_table({"label": range(10)}, "train.tfrecord")
        >>> report = tfr.verify("train.tfrecord")
        >>> report.ok, report.records, report.errors
        (True, 10, [])
    """
    opened = open_source(source, "all", **options)
    counts = opened.counts or declared_counts(opened.files)
    fragments = [
        Fragment(file, opened.options.codec, records=count)
        for file, count in zip(opened.files, counts, strict=True)
    ]
    affordable = max(settings.read_ahead_bytes // _LEAST_READ_AHEAD, 1)
    readers = min(files_at_once(opened.files), affordable)
    with progress_bar(opened.options.progress, "verifying", opened.stored_bytes) as advance:
        check = functools.partial(check_file, opened.options, advance, readers, threading.Lock())
        return DamageReport(map_all(check, fragments, readers))


@expand_keywords
def repair(
    source: Source,
    target: Url,
    *,
    target_compression: str | None = "infer",
    target_storage_options: Options = None,
    **options: Unpack[FileOptions],
) -> DamageReport:
    """Copy every intact record of a source into one new file. The source is never changed.

    Args:
        source: The files, as in `list_files`, or a `Dataset` that has no `map`.
        target: The new file.
        target_compression: By default detected from the target's suffix.
        target_storage_options: Arguments for the target's filesystem. On the source's kind of
            store the source's are the default.
        checksums: False trusts the lengths alone, and gives the copy right checksums.
        filesystem: A filesystem to use instead, for the source and for a target that is a relative
            path in a string.

    Returns:
        A report as from `verify`, with an error for each range that was left out.

    Raises:
        CorruptRecordError: There is damage and not one intact record, so nothing is written.
        ValueError: The target is one of the source's files.

    Example:
        >>> with open("broken", "wb") as file:
        ...     _ = file.write(tfr.frame_record(b"a") + b"garbage" + tfr.frame_record(b"b"))
        >>> report = tfr.repair("broken", "mended")
        >>> report.records, len(report.errors)
        (2, 1)
    """
    opened, filesystem = open_source(source, **options), options.get("filesystem")
    store, path = connect_near(opened.files[0], target, target_storage_options, filesystem)
    if (old := _existing(store, path)) and any(_holds(old, file) for file in opened.files):
        raise ValueError(f"{store.label(path)} is the source; repair writes a new file")
    output = Output(store, path, codec_for_writing(target_compression, path), None)
    try:
        copy = _copy_files if opened.view is None else _copy_view
        report = DamageReport(copy(opened, output))
        if not report.ok and not report.records:
            raise report.errors[0]
        output.commit()
    finally:
        output.abort()
    return report


def _copy_files(source: FileSet, output: Output) -> list[FileReport]:
    reports, checksums = [], source.options.checksums
    with progress_bar(source.options.progress, "repairing", source.stored_bytes) as advance:
        for fragment in source.whole_files():
            errors: list[TFRecordError] = []
            before = output.records
            reader = FragmentReader(errors.append, checksums, advance, 1, recovering, salvage=True)
            for block in reader.blocks([fragment]):
                output.write_slices(block.data, block.starts, block.ends)
                del block  # It may be one huge record, and the next is about to be read.
            reports.append(FileReport(fragment.file.url, output.records - before, errors))
    return reports


def _copy_view(source: FileSet, output: Output) -> list[FileReport]:
    errors: dict[str | None, list[TFRecordError]] = {file.url: [] for file in source.files}

    def note(error: TFRecordError) -> None:
        errors[getattr(error, "url", source.files[0].url)].append(error)

    counts = np.zeros(len(source.files), np.int64)
    for block in plan_scan(source.with_options(on_damage=note)).blocks():
        output.write_slices(*block.payloads)
        if (numbers := block.origins.file_numbers) is None:  # It was streamed, from one file.
            counts[source.files.index(block.origins.files[0])] += len(block)
        else:
            np.add.at(counts, numbers, 1)
    pairs = zip(source.files, counts.tolist(), strict=True)
    return [FileReport(file.url, count, errors.pop(file.url, [])) for file, count in pairs]


def _existing(store: Store, path: str) -> File | None:
    try:
        return store.stat(path)
    except PermissionError:  # Without the right to list, S3 denies a name that is free.
        return File(store, path)


def _holds(target: File, source: File) -> bool:
    """Whether replacing the target could change the source, by whatever name that was given."""
    if isinstance(source.store, FileObjectStore) and target.size == source.size:
        return True  # An open file may have no name to compare.
    scheme, _, path = target.url.rpartition("://")
    for link in source.url.split("::"):
        link_scheme, _, link_path = link.rpartition("://")
        on_disk = os.path.exists(link_path) and os.path.exists(target.url)
        if on_disk and os.path.samefile(link_path, target.url):
            return True
        if link_scheme in ("", scheme) and link_path.strip("/") == path.strip("/"):
            return True
    return False
