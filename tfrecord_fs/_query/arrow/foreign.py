"""Refuses a file whose records are messages of another type, which would read as nulls."""

import contextlib
import functools

import numpy as np

from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._formats.example.decoding import Decoded
from tfrecord_fs._formats.example.payloads import Payloads, RecordRef
from tfrecord_fs._formats.payload_format import PayloadFormat
from tfrecord_fs._query.arrow.inputs import RowOrigins
from tfrecord_fs._shards.stream import Fragment, FragmentReader
from tfrecord_fs._storage.store import File

_SAMPLED_RECORDS, _SAMPLED_BYTES = 1000, 16 << 20


def check_known_fields(format: PayloadFormat, decoded: Decoded, origins: RowOrigins) -> None:
    """A record with only unknown fields may just be newer, so a sample of its file decides."""
    if decoded.foreign is None or not decoded.foreign.any():
        return
    files, positions = origins.files()
    numbers = np.asarray(positions)[slice(None) if decoded.kept is None else decoded.kept]
    for number in np.unique(numbers[decoded.foreign]):
        own = decoded.foreign[numbers == number]
        if (file := files[number]).size is None:  # A pipe's first records are its sample.
            is_foreign = own.all() and not decoded.locate(0).record
        else:
            is_foreign = not _has_known_field(format, file)
        if is_foreign:
            assert format.message
            raise SchemaError(
                f"{file.url}: no sampled record has a field of {format.message.name}, so the file "
                "holds another kind of message"
            )


@functools.lru_cache(maxsize=256)
def _has_known_field(format: PayloadFormat, file: File) -> bool:
    records = size = 0
    blocks = FragmentReader(lambda _: None, checksums=False).blocks([Fragment(file, None)])
    with contextlib.closing(blocks):
        for block in blocks:
            payloads = Payloads.of(block)
            found = format.decode_columns([payloads], RecordRef, [], skip_errors=True)
            has_content = np.subtract(block.ends, block.starts) > 0
            assert found.foreign is not None
            if (
                has_content[slice(None) if found.kept is None else found.kept] & ~found.foreign
            ).any():
                return True
            records, size = records + len(block), size + payloads.span
            if records >= _SAMPLED_RECORDS or size >= _SAMPLED_BYTES:
                break
    return False
