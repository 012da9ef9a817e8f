"""Targets for the other formats that are read: JSON Lines, Parquet, LZ4 and Snappy."""

import gzip
import io
from types import SimpleNamespace
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
from harness import target
from inputs import dumped, file_of, write_records

import tfrecord_fs as tfr
from tfrecord_fs._formats.compression import codecs, lz4
from tfrecord_fs._formats.example.json_form import JsonStyle
from tfrecord_fs._formats.example.json_rows import lines_of
from tfrecord_fs._formats.framing.cursor import Break, Cursor
from tfrecord_fs._operations.convert import json_chunks, parquet_pages
from tfrecord_fs._operations.convert.json_lines import JsonOptions, read_json_lines
from tfrecord_fs._operations.convert.json_structs import shape_of
from tfrecord_fs._operations.convert.parquet import read_parquet
from tfrecord_fs._operations.convert.parquet_writing import write_parquet
from tfrecord_fs._shards.sources.fileset import FileSet

ROWS = pa.table({"id": [1, None], "data": [b"\xff", b"text"], "boxes": [[[0.5], []], None]})
FOLDER_TYPES = {
    "a": pa.struct({"b": pa.list_(pa.struct({"c": pa.bool_()})), "d": pa.float64()}),
    "e": pa.map_(pa.string(), pa.int64()),
    "f": pa.list_(pa.map_(pa.int32(), pa.uint64())),
    "g": pa.struct({"base64": pa.string()}),
}


def as_json_lines(batches):
    return b"".join(lines_of(batch, JsonStyle()) for batch in batches)


def rows_in(data, **options):
    return read_json_lines(FileSet([file_of(data)]), None, JsonOptions(**options))


def json_lines_seeds():
    nested = pa.table({"a": [{"b": [{"c": True}], "d": float("nan")}], "e": [[1, 2]]})
    lines = as_json_lines(ROWS.to_batches())
    return [
        lines,
        *lines.splitlines(),
        as_json_lines(nested.to_batches()),
        gzip.compress(lines, mtime=0),
    ]


def check_json_lines(data, is_exact, shape):
    """No row is lost, and writing the rows and reading them again changes nothing."""
    rows = rows_in(data, is_exact=is_exact, shape=shape)
    batches = list(rows.batches)
    assert sum(map(len, batches)) == rows.total
    lines = as_json_lines(batches)
    again = rows_in(lines, is_exact=True)
    assert as_json_lines(again.batches) == lines


@target(json_lines_seeds, 1200, tfr.TFRecordError, naming="fuzz://input")
def json_lines(data):
    check_json_lines(data, False, {})


REGULAR = (
    b'{"i": 1, "f": 0.5, "s": "a", "b": true, "l": [[1], []], "o": {"x": [2]}, "e": [], '
    b'"n": null, "p": [{"x": 1}]}\n'
)


@target(lambda: [REGULAR, REGULAR * 2, b'{"e": [], "n": null}\r\n\n{}'], 1200, tfr.TFRecordError)
def json_regular(data):
    """Lines that follow a regular one give the same rows, whether Arrow or Python parses them."""

    def outcome(first_bytes):
        with mock.patch.object(json_chunks, "_FIRST_BYTES", first_bytes):
            try:
                rows = rows_in(REGULAR + data)
                return rows.schema, as_json_lines(rows.batches)
            except tfr.TFRecordError as error:
                return repr(error)

    assert outcome(len(REGULAR)) == outcome(1 << 20)


def json_append_seeds():
    return dumped(
        {"a": {"b": [{"c": True}, None], "d": 0.5}, "id": 2**64 - 1},
        {"e": {"x": 1}, "f": [{"-1": 2**63}, {}]},
        {"e": [["x", 1]], "g": {"base64": "YQ=="}},
    )


@target(json_append_seeds, 1200, tfr.TFRecordError, naming="fuzz://input")
def json_append(data):
    """JSON Lines for a folder whose stored schema has structs and maps."""
    check_json_lines(data, True, shape_of(FOLDER_TYPES))


def as_parquet(codec):
    write_parquet(ROWS.schema, ROWS.to_batches(), codec, None, (output := io.BytesIO()).write)
    return output.getvalue()


def page_seeds():
    for codec in "none", "snappy":
        data = as_parquet(codec)
        chunk = pq.read_metadata(pa.BufferReader(data)).row_group(0).column(1)
        yield (
            codec[:1].encode() + data[chunk.dictionary_page_offset :][: chunk.total_compressed_size]
        )


@target(page_seeds, 3000, parquet_pages.PageError)
def parquet_headers(data):
    """The first byte chooses the codec, and the others are one column chunk."""
    chunk = SimpleNamespace(
        dictionary_page_offset=1,
        data_page_offset=None,
        total_compressed_size=len(data) - 1,
        compression="SNAPPY" if data[:1] == b"s" else "UNCOMPRESSED",
    )
    file = file_of(data)
    assert parquet_pages.longest_entry(file, chunk) >= 0
    for page in parquet_pages.pages(file, chunk):
        assert 1 < page.start <= page.end <= len(data)
        assert min(page.values, page.plain_size) >= 0


@target(lambda: [as_parquet("none")], 1200, tfr.TFRecordError, naming="fuzz://input")
def parquet_file(data):
    rows = read_parquet([file_of(data)], None)
    assert rows.total in (sum(map(len, rows.batches)), 0)  # Some writers leave the total 0.


def pandas_seeds():
    index = {"kind": "range", "name": "row", "start": 4, "stop": 0, "step": -2}
    return dumped({"index_columns": [index, "id"], "columns": []})


@target(pandas_seeds, 200, tfr.TFRecordError, naming="fuzz://input")
def parquet_index(data):
    """pandas keeps a RangeIndex only in the file's metadata, from which it becomes a column."""
    pq.write_table(ROWS.replace_schema_metadata({"pandas": data}), output := io.BytesIO())
    rows = read_parquet([file_of(output.getvalue())], None)
    assert pa.Table.from_batches(rows.batches).select(ROWS.column_names) == ROWS


def compressed(codec):
    return write_records([b"abc" * 30, b"", b"d"], f"/codecs/{codec}", codec)


def decompressed(data, codec, step):
    """The output for input that arrives `step` bytes at a time, or None if that is damaged."""
    cursor = Cursor([data[at : at + step] for at in range(0, len(data), step)])
    chunks = list(codecs.decompress(cursor, codec))
    return None if any(isinstance(chunk, Break) for chunk in chunks) else b"".join(chunks)


def lz4_seeds():
    unchecked = pa.compress(b"abc" * 30 + bytes(range(100)), "lz4", asbytes=True)
    return [compressed("lz4"), lz4.compress(b"", None) + unchecked]


@target(lz4_seeds, 1500, tfr.LimitError)
def lz4_frames(data):
    codecs.by_magic(data)
    output = decompressed(data, "lz4", 1 << 20)
    assert output == decompressed(data, "lz4", 7)
    return False if output is None else None


@target(lambda: [compressed("snappy")], 1500, tfr.LimitError)
def snappy_frames(data):
    codecs.detect(data)
    output = decompressed(data, "snappy", 1 << 20)
    assert output == decompressed(data, "snappy", 7)
    return False if output is None else None
