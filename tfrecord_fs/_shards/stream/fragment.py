"""The unit of reading: consecutive records of one file."""

from collections.abc import Sequence
from dataclasses import dataclass

from tfrecord_fs._formats.compression.codecs import Codec
from tfrecord_fs._formats.compression.inflate import RestartPoint
from tfrecord_fs._storage.downloads import ByteRange
from tfrecord_fs._storage.store import File


@dataclass(frozen=True, slots=True)
class Fragment:
    """Consecutive records of one file that can be read on their own; by default, all of them.

    Attributes:
        file: The file that holds them.
        codec: The file's codec, or None to detect it from the content.
        stored_start, stored_end: The bytes to download.
        points: In a compressed file, the restart points at both ends and any between them.
        plain_start, plain_end: Where the records are in the decompressed bytes.
        first_record: The number of the first record in its file.
        records: How many there are, if that is known. A scan that finds another number raises.
        file_records: Set if the fragment is part of a file that has no index, to the file's
            declared length. The scan then starts at the file's start and counts to `first_record`.
    """

    file: File
    codec: Codec | None = None
    stored_start: int = 0
    stored_end: int | None = None
    points: Sequence[RestartPoint] = ()
    plain_start: int = 0
    plain_end: int | None = None
    first_record: int = 0
    records: int | None = None
    file_records: int | None = None

    @property
    def is_whole(self) -> bool:
        return self.plain_end is None and self.file_records is None

    @property
    def stored_bytes(self) -> int:
        end = self.file.size or 0 if self.stored_end is None else self.stored_end
        return end - self.stored_start

    @property
    def byte_range(self) -> ByteRange:
        return ByteRange(self.file, self.stored_start, self.stored_end)
