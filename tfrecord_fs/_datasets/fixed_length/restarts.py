"""Builds and caches the restart points of compressed files of fixed-length records."""

import contextlib
import functools

from tfrecord_fs._base.errors import CorruptRecordError, TruncatedError, warn
from tfrecord_fs._base.progress import Advance
from tfrecord_fs._formats.compression.codecs import HEAD_BYTES, by_magic
from tfrecord_fs._formats.compression.survey import Survey
from tfrecord_fs._formats.framing.cursor import Break, Cursor
from tfrecord_fs._shards.index.builder import build_confirmed
from tfrecord_fs._shards.index.catalog import Catalog
from tfrecord_fs._shards.index.finding import fresh_index
from tfrecord_fs._shards.index.format import Index, IndexWriter
from tfrecord_fs._shards.index.locator import SUFFIX, IndexPath, in_cache
from tfrecord_fs._storage.downloads import ByteRange, downloads
from tfrecord_fs._storage.store import File, fingerprint


class RestartCatalog(Catalog):
    """Indexes that hold only a decompressed size and restart points, and so fit any layout.

    They are kept in the local cache and under `index_url`, with names that differ from those of
    TFRecord indexes.
    """

    def _name(self, file: File) -> str:
        return fingerprint("restart points", self.codec, file.url) + SUFFIX

    def _cache_path(self, file: File) -> IndexPath:
        # Restart points in the local cache must still be copied to `index_url`.
        shared = self._shared_path(file)
        return in_cache(fingerprint(shared.url) + SUFFIX if shared else self._name(file))

    def _shared_path(self, file: File) -> IndexPath | None:
        folder = self.locator.folder
        return folder.child(self._name(file), [file]) if folder and file.version else None

    def _stored(self, file: File) -> Index | None:
        return fresh_index(file, self._shared_path(file))

    def _scan(self, file: File, advance: Advance, concurrent_readers: int) -> bytes:
        file.store.settle(file)
        scan = functools.partial(self._survey, file, advance, concurrent_readers)
        data = build_confirmed(file, scan)
        if path := self._shared_path(file):
            try:
                path.put(data)
            except OSError as error:
                warn(f"the restart points are not kept under index_url: {error}")
        return data

    def _survey(
        self, file: File, advance: Advance, concurrent_readers: int
    ) -> tuple[bytes, Survey]:
        writer = IndexWriter()
        byte_range = ByteRange(file, 0, None if file.store.sequential else file.size)
        with contextlib.closing(downloads([byte_range], advance, concurrent_readers)) as sources:
            cursor = Cursor(next(sources))
            codec = self.codec or by_magic(cursor.peek(HEAD_BYTES))
            survey = Survey(cursor, codec)
            for chunk in survey:
                if isinstance(chunk, Break):
                    raise stream_error(file, chunk, writer.plain_size)
                writer.plain_size += len(chunk)
        return writer.finish(file, codec, survey.points), survey


def stream_error(
    file: File, found: Break, offset: int, record: int | None = None
) -> CorruptRecordError:
    """The error for a compressed stream that is damaged or cut short at a decompressed offset."""
    kind = TruncatedError if found.truncated else CorruptRecordError
    message = (
        f"{file.url}: at byte {offset:,}: {found.cause}; "
        "if the file is not compressed, pass compression=None"
    )
    return kind(message, file.url, offset, record)
