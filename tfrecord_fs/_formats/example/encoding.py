"""Encodes `Stored` columns as one serialized Example for each row."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tfrecord_fs._formats.example.arrays import (
    Offsets,
    bytes_of,
    offsets_of,
    split_bytes,
    valid_flags,
)
from tfrecord_fs._formats.example.feature_types import Kind
from tfrecord_fs._formats.example.kernels import kernels
from tfrecord_fs._formats.example.limits import MAX_EXAMPLE_BYTES, check_feature_count, too_large
from tfrecord_fs._formats.example.payloads import Payloads, pack, unpack
from tfrecord_fs._formats.example.reference import encode_rows
from tfrecord_fs._formats.example.stored import Stored


def encode_columns(columns: Mapping[str, Stored], rows: int) -> Payloads:
    """Encode each row as an Example with its features sorted by name. Nulls are omitted."""
    check_feature_count(len(columns))
    columns = dict(sorted(columns.items()))
    _refuse_huge_rows(columns)
    if kernels is None:
        return pack(encode_rows(columns, rows))
    sources = tuple((name.encode(), x.kind, *_buffers(x)) for name, x in columns.items())
    data, offsets = kernels.encode_columns(sources, rows, pa.allocate_buffer)
    bounds = memoryview(offsets).cast("q")
    payloads = Payloads(memoryview(data).cast("B"), bounds[:-1], bounds[1:])
    if payloads.span > MAX_EXAMPLE_BYTES:
        _check_sizes(np.diff(bounds))
    return payloads


def payloads_of(values: pa.LargeBinaryArray) -> Payloads:
    """View an array of bytes as payloads, without copying or encoding it."""
    offsets, data = split_bytes(values)
    return Payloads(data.data, offsets[:-1].data, offsets[1:].data)


def payload_array(payloads: Payloads) -> pa.LargeBinaryArray:
    """The payloads as an array of bytes. They are copied only if there are gaps between them."""
    data, starts, ends = payloads
    if not payloads.rows or starts[1:] != ends[:-1]:
        data, offsets = b"".join(unpack([payloads])), offsets_of(np.subtract(ends, starts))
    else:
        offsets = np.append(starts, ends[-1])
    return bytes_of(offsets, data, pa.large_binary())


def _buffers(column: Stored) -> list[Any]:
    """The column's six buffers, in the order of `layout.h` in the kernels."""
    values = column.values
    lists = [part for level in column.levels for part in level] or [valid_flags(values)]
    lists += [None] * (4 - len(lists))
    if column.kind == Kind.BYTES:
        return [*lists, *split_bytes(values)]
    if column.kind == Kind.NONE or not len(values):
        return [*lists, None, b""]
    return [*lists, None, values.buffers()[1].slice(values.offset * values.type.byte_width)]


def _refuse_huge_rows(columns: Mapping[str, Stored]) -> None:
    """Raise before copying anything if a row's bytes and floats alone exceed protobuf's limit."""
    sized = [x for x in columns.values() if x.kind in (Kind.BYTES, Kind.FLOAT)]
    if sum(column.values.get_total_buffer_size() for column in sized) > MAX_EXAMPLE_BYTES:
        _check_sizes(sum(np.diff(_row_offsets(column)) for column in sized))


def _row_offsets(column: Stored) -> Offsets:
    """The byte offset of each row in the values of a bytes or float column."""
    is_bytes = column.kind == Kind.BYTES
    offsets = split_bytes(column.values)[0] if is_bytes else 4 * np.arange(len(column.values) + 1)
    for level in reversed(column.levels):
        offsets = offsets[level.offsets]
    return offsets


def _check_sizes(sizes: Any) -> None:
    if (largest := int(sizes.max(initial=0))) > MAX_EXAMPLE_BYTES:
        raise too_large(largest)
