"""The bytes of a saved view: a Parquet file with a JSON document and a checksum in its footer."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tfrecord_fs._base.errors import LimitError, TFRecordError
from tfrecord_fs._formats.framing.kernels import kernels

VERSION = 1
NUMBERS = "__index"
MOST_RECORDS = 2**31
GROUP_ROWS = 1 << 20

_DOCUMENT_KEY, _CHECKSUM_KEY = b"tfrecord_fs.view", b"tfrecord_fs.checksum"
_CHECKSUM_MARK, _NO_CHECKSUM = b"crc32c:", b"0" * 8
MALFORMED = (pa.ArrowException, OSError, ValueError, TypeError, LookupError, AttributeError)


@dataclass(frozen=True)
class ViewFile:
    """A saved view whose checksum and version have been checked."""

    url: str
    document: dict[str, Any]
    parquet: pq.ParquetFile

    def groups(self) -> Iterator[pa.Table]:
        """The rows in order: each record's number, and then its added columns."""
        return map(self.parquet.read_row_group, range(self.parquet.num_row_groups))


def encode(document: dict[str, Any], schema: pa.Schema, groups: Iterable[pa.Table]) -> bytes:
    """The file for a document and the view's rows, of which `NUMBERS` is the first column."""
    sink = pa.BufferOutputStream()
    texts = [x.name for x in schema if x.type in (pa.string(), pa.large_string(), pa.binary())]
    # Differences between numbers take a few bits each, and next to nothing in a run.
    deltas = {NUMBERS: "DELTA_BINARY_PACKED"}
    with pq.ParquetWriter(
        sink, schema, compression="zstd", use_dictionary=texts, column_encoding=deltas
    ) as writer:
        for group in groups:
            writer.write_table(group, GROUP_ROWS)
        text = json.dumps({"version": VERSION, **document}, separators=(",", ":"))
        writer.add_key_value_metadata(
            {_DOCUMENT_KEY: text, _CHECKSUM_KEY: _CHECKSUM_MARK + _NO_CHECKSUM}
        )
    data = bytearray(sink.getvalue())
    place = _checksum_place(data)
    assert place
    data[place] = b"%08x" % kernels.crc32c(data)
    return bytes(data)


def decode(data: bytes, url: str) -> ViewFile:
    """Open a saved view. Parquet has no checksum of its footer, so ours covers the whole file."""
    blanked = bytearray(data)
    if (place := _checksum_place(blanked)) is None:
        raise unusable(url, "it is cut short, or is another kind of file")
    blanked[place] = _NO_CHECKSUM
    if data[place] != b"%08x" % kernels.crc32c(blanked):
        raise unusable(url, "its checksum is wrong, so it is damaged or was rewritten")
    try:
        parquet = pq.ParquetFile(pa.BufferReader(data))
        document = json.loads(parquet.metadata.metadata[_DOCUMENT_KEY])
        version, first = document["version"], parquet.schema_arrow.field(0)
    except (*MALFORMED, RecursionError) as error:
        raise unusable(url, repr(error)) from None
    if version != VERSION:
        raise unusable(url, f"it has the format version {version!r}; upgrade tfrecord-fs")
    if (first.name, first.type) != (NUMBERS, pa.int64()):
        raise unusable(url, f"its first column is not {NUMBERS}")
    check_length(parquet.metadata.num_rows, url)
    return ViewFile(url, document, parquet)


def check_length(records: int, url: str) -> None:
    if records > MOST_RECORDS:
        raise LimitError(f"{url}: a saved view holds at most 2**31 records, not {records:,}")


def unusable(url: str, cause: str) -> TFRecordError:
    return TFRecordError(f"{url}: it cannot be used as a saved view: {cause}")


def _checksum_place(data: bytearray) -> slice | None:
    """Where the checksum's digits are. Thrift puts two bytes between a key and a short value."""
    start = len(data)
    while (start := data.rfind(_CHECKSUM_KEY, 0, start)) >= 0:
        mark = start + len(_CHECKSUM_KEY) + 2
        if data.startswith(_CHECKSUM_MARK, mark):
            digits = mark + len(_CHECKSUM_MARK)
            return slice(digits, digits + len(_NO_CHECKSUM))
    return None
