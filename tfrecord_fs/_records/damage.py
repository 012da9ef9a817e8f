"""Finding damage, and copying the records that it left whole."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tfrecord_fs._compression.codecs import Codec, codec_for_writing, parse_codec
from tfrecord_fs._errors import CorruptRecordError, LimitError, TFRecordError
from tfrecord_fs._framing.cursor import Break, Cursor
from tfrecord_fs._framing.layout import OVERHEAD, Buffer
from tfrecord_fs._index.container import BadIndexError
from tfrecord_fs._index.fetching import spot_check
from tfrecord_fs._index.finding import files_at_once, read_index
from tfrecord_fs._index.locator import IndexLocator
from tfrecord_fs._pipeline import Fragment, FragmentReader, RunningCrc
from tfrecord_fs._progress import Advance, progress_bar
from tfrecord_fs._scan.stream import recovering
from tfrecord_fs._storage.connect import Options, Url, connect_near
from tfrecord_fs._storage.fileobject import FileObjectStore
from tfrecord_fs._storage.listing import Source, resolve
from tfrecord_fs._storage.store import File, Store
from tfrecord_fs._threads import map_all
from tfrecord_fs._writing.output import Output

IndexState = Literal["none", "sound", "stale", "damaged"]


@dataclass(frozen=True, slots=True)
class FileReport:
    """What was found in one file."""

    url: str
    records: int  # the intact ones
    errors: list[TFRecordError]  # one for each damaged range
    index: IndexState = "none"  # a stale index is never used, so it is no damage

    @property
    def ok(self) -> bool:
        return not self.errors


@dataclass(frozen=True, slots=True)
class DamageReport:
    """What `verify` or `repair` found, file by file."""

    files: list[FileReport]

    @property
    def ok(self) -> bool:
        return all(file.ok for file in self.files)

    @property
    def records(self) -> int:
        return sum(file.records for file in self.files)

    @property
    def errors(self) -> list[TFRecordError]:
        return [error for file in self.files for error in file.errors]


def verify(
    source: Source,
    *,
    index_url: Url | None = None,
    compression: str | None = "infer",
    storage_options: Options = None,
    filesystem: Any = None,
    index_storage_options: Options = None,
    progress: bool | None = None,
) -> DamageReport:
    """Check files side by side: both checksums of each record, the trailer, and any stored index.

    The arguments are those of `open_dataset`. Damage is reported, not raised.

    Returns:
        A report with `ok`, the number of intact `records`, the `errors`, and the same for each of
        its `files`.

    Example:
        >>> for error in tfr.verify("s3://bucket/train-*").errors:
        ...     print(error)
    """
    codec = parse_codec(compression)
    files = resolve(source, storage_options, filesystem)
    locator = IndexLocator.of(files, index_url, index_storage_options, filesystem)
    concurrent_readers = files_at_once(files)
    with progress_bar(progress, "verifying", sum(file.size or 0 for file in files)) as advance:
        return DamageReport(
            map_all(
                lambda file: _verify(file, codec, locator, advance, concurrent_readers),
                files,
                concurrent_readers,
            )
        )


def _verify(
    file: File,
    codec: Codec | None,
    locator: IndexLocator,
    advance: Advance,
    concurrent_readers: int,
) -> FileReport:
    errors: list[TFRecordError] = []
    records, lengths, stored = 0, hashlib.sha256(), RunningCrc(())

    def decode(file: File, cursor: Cursor, codec: Codec) -> Iterable[Buffer | Break]:
        nonlocal stored
        stored = RunningCrc(() if codec == "none" else cursor.chunks(1 << 63))
        return recovering(file, cursor if codec == "none" else Cursor(stored), codec)

    scan = FragmentReader(errors.append, True, advance, concurrent_readers, decode, salvage=True)
    try:
        for block in scan.blocks([Fragment(file, codec)]):
            records += len(block)
            lengths.update(np.subtract(block.ends, block.starts).tobytes())
    except (LimitError, CorruptRecordError) as error:  # The latter from an archive.
        errors.append(error)
    try:
        state = _check_index(file, locator, None if errors else lengths.digest(), stored.crc)
    except (BadIndexError, LimitError) as error:
        state = "damaged"
        errors.append(error)
    return FileReport(file.url, records, errors, state)


def _check_index(file: File, locator: IndexLocator, lengths: bytes | None, crc: int) -> IndexState:
    """`lengths` is the hash of the payloads' lengths, if the data is sound."""
    index_path = locator.sidecar(file)
    if not index_path or not (index := read_index(index_path)):
        return "none"
    if not index.summary.describes(file):
        return "stale"
    index.check_all()
    if lengths is not None:
        stored = hashlib.sha256()
        for bounds in index.all_bounds():
            stored.update((np.diff(bounds) - OVERHEAD).tobytes())
        wrong = BadIndexError(f"{index_path.url}: it does not fit its file; run `index --force`")
        if stored.digest() != lengths or index.end.crc_through != crc:
            raise wrong
        try:
            spot_check(file, index)
        except CorruptRecordError:
            raise wrong from None
    return "sound"


def repair(
    source: Source,
    target: Url,
    *,
    checksums: bool = True,
    compression: str | None = "infer",
    target_compression: str | None = "infer",
    storage_options: Options = None,
    filesystem: Any = None,
    target_storage_options: Options = None,
    progress: bool | None = None,
) -> DamageReport:
    """Copy every intact record of a source into one new file. The source is never changed.

    Args:
        source: The files, as in `list_files`.
        target: The new file. It is not written if there is damage and not one intact record.
        checksums: False follows the lengths alone, and gives the copy right checksums.
        compression: The source's, by default told from its content.
        target_compression: By default told from the target's suffix.
        storage_options: Arguments for the source's fsspec filesystem.
        filesystem: A filesystem to use instead, for the source and for a target that is a relative
            path in a string.
        target_storage_options: Arguments for the target's filesystem. On the source's kind of
            store the source's are the default.
        progress: Whether to show a bar. By default, on long work in a terminal or notebook.

    Returns:
        A report as from `verify`, with an error for each range that was left out.

    Example:
        >>> tfr.repair("broken.tfrecord", "mended.tfrecord").records
        9998
    """
    codec = parse_codec(compression)
    files = resolve(source, storage_options, filesystem)
    store, path = connect_near(files[0], target, target_storage_options, filesystem)
    if (old := _existing(store, path)) and any(_holds(old, file) for file in files):
        raise ValueError(f"{store.label(path)} is the source; repair writes a new file")
    output = Output(store, path, codec_for_writing(target_compression, path), None, False)
    reports = []
    try:
        with progress_bar(progress, "repairing", sum(file.size or 0 for file in files)) as advance:
            for file in files:
                errors: list[TFRecordError] = []
                before = output.records
                scan = FragmentReader(
                    errors.append, checksums, advance, 1, recovering, salvage=True
                )
                for block in scan.blocks([Fragment(file, codec)]):
                    output.write_slices(block.data, block.starts, block.ends)
                reports.append(FileReport(file.url, output.records - before, errors))
        report = DamageReport(reports)
        if not report.ok and not report.records:
            raise report.errors[0]
        output.commit()
    finally:
        output.abort()
    return report


def _existing(store: Store, path: str) -> File | None:
    try:
        return store.stat(path)
    except PermissionError:  # Without the right to list, S3 denies a name that is free.
        return File(store, path)


def _holds(target: File, source: File) -> bool:
    """Whether replacing the target could change the source, by whatever name that was given."""
    if isinstance(source.store, FileObjectStore) and target.size == source.size:
        return True  # An open file need not tell its name.
    scheme, _, path = target.url.rpartition("://")
    for link in source.url.split("::"):
        link_scheme, _, link_path = link.rpartition("://")
        on_disk = os.path.exists(link_path) and os.path.exists(target.url)
        if on_disk and os.path.samefile(link_path, target.url):
            return True
        if link_scheme in ("", scheme) and link_path.strip("/") == path.strip("/"):
            return True
    return False
