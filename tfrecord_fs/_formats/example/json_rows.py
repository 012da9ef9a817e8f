"""Prints Arrow rows as JSON Lines, a column at a time, in the text that `JsonStyle.text` gives.

Arrow's kernels spell the common types. Values that they would spell otherwise go through Python.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._base.threads import map_on_cores
from tfrecord_fs._formats.example.arrays import (
    Flags,
    arrow_of,
    bytes_of,
    is_bytes,
    is_list,
    lists_of,
    numpy_of,
    size_of,
    split_bytes,
    split_lists,
    unwrap,
)
from tfrecord_fs._formats.example.json_form import JsonStyle
from tfrecord_fs._formats.example.mixed import Column

_TEXT = pa.large_string()
_SLICE_BYTES = 2 * MIB
_SAMPLE = 512
_FIRST_DAY, _LAST_DAY = -719_162, 2_932_896  # of Python's dates, counted from 1970
_PER_DAY = {"s": 86_400, "ms": 86_400_000, "us": 86_400_000_000}


def json_lines(
    batches: Iterable[pa.RecordBatch], style: JsonStyle, as_lists: bool = False
) -> Iterator[memoryview]:
    """The rows as lines in UTF-8, some at a time. They are spelled on all cores."""
    return map_on_cores(lambda x: lines_of(x, style, as_lists), _slices(batches))


def _slices(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        step = len(batch) * _SLICE_BYTES // (size_of(batch) + 1) + 1
        for start in range(0, len(batch), step):
            yield batch.slice(start, step)


def lines_of(batch: pa.RecordBatch, style: JsonStyle, as_lists: bool = False) -> memoryview:
    """One line for each row. With `as_lists` a single value is in a list, as a record stores it."""
    columns = []
    for field, column in zip(batch.schema, batch.columns, strict=True):
        try:
            texts = _texts(column, style)
        except OverflowError as error:
            raise SchemaError(
                f"column {field.name!r} has a value out of the range of dates and times, read as "
                f"{field.type}; is that its unit?"
            ) from error
        is_single = as_lists and not is_list(unwrap(column[:0]).type)
        columns.append(_joined("[", texts, "]") if is_single else texts)
    if not columns:
        return memoryview(b"{}\n" * len(batch))
    return split_bytes(_objects(batch.schema.names, columns, style, "\n"))[1].data


def record_lines(columns: Sequence[Column], count: int, style: JsonStyle) -> memoryview:
    """One line for each of some records, with a list for each feature that the record has."""
    parts: list[str | pa.Array] = []
    for column in columns:
        texts = _texts(column.cells, style._replace(null="[]"))  # A feature without a kind is null.
        key = f", {style.text(column.name)}: "
        field = (
            [key, _with_nulls(texts, "[]")]
            if is_list(column.cells.type)
            else [f"{key}[", _with_nulls(texts, ""), "]"]
        )
        if len(texts) < count:
            positions = np.full(count, -1)
            positions[column.rows] = np.arange(len(texts))
            field = [_with_nulls(_joined(*field).take(arrow_of(positions, positions >= 0)), "")]
        parts += field
    if isinstance(first := parts[0], str):  # Every record has the first feature.
        parts[0] = first.removeprefix(", ")
    else:
        parts = [pc.utf8_ltrim(_joined(*parts), ", ")]
    return split_bytes(_joined("{", *parts, "}\n"))[1].data


def _texts(array: pa.Array, style: JsonStyle) -> pa.Array:
    """Each value's JSON text, or null."""
    types = pa.types
    if isinstance(array.type, pa.FixedShapeTensorType) and all(array.type.shape):
        offsets, values = split_lists(array.storage)
        texts = _texts(values, style)
        for size in reversed(array.type.shape[1:]):
            texts, offsets = _lists(np.arange(0, len(texts) + 1, size), texts), offsets // size
        return _where_valid(array, _lists(offsets, texts))
    if isinstance(array.type, pa.BaseExtensionType) and not types.is_nested(
        array.type.storage_type
    ):
        return _by_python(array, style)
    array = unwrap(array)
    if types.is_integer(array.type) or types.is_boolean(array.type) or types.is_null(array.type):
        return array.cast(_TEXT)
    if types.is_floating(array.type):
        array = array.cast(pa.float64())
        if len(array) < 4 * _SAMPLE or len(array[:_SAMPLE].unique()) > 0.9 * _SAMPLE:
            return _floats(array, style)
        encoded = array.dictionary_encode()  # Spelling a float costs many times a look-up.
        return _floats(encoded.dictionary, style).take(encoded.indices)
    if is_bytes(array.type):
        return _strings(array.cast(pa.large_binary()), style)
    if types.is_struct(array.type) and array.type.num_fields:
        fields = [_texts(child, style) for child in array.flatten()]
        return _where_valid(array, _objects([x.name for x in array.type], fields, style))
    if is_list(array.type) and not types.is_map(array.type):
        offsets, values = split_lists(array)
        return _where_valid(array, _lists(offsets, _texts(values, style), style.null))
    if array.type == pa.time64("ns"):  # Python's times end at microseconds.
        return _joined('"', array.cast(_TEXT), '"')
    return _times(array) or _by_python(array, style)


def _floats(array: pa.Array, style: JsonStyle) -> pa.Array:
    sizes = np.abs(numpy_of(array.fill_null(0.5) if array.null_count else array))
    texts = array.cast(_TEXT)
    with np.errstate(invalid="ignore"):
        is_whole = sizes == np.trunc(sizes)
    if is_whole.any():
        mask = arrow_of(is_whole)
        texts = pc.replace_with_mask(texts, mask, _joined(texts.filter(mask), ".0"))
    # Outside this range Arrow and Python do not agree on when to write an exponent, or how.
    return _patched(texts, ~((sizes >= 1e-4) & (sizes < 1e10)) & (sizes != 0), array, style)


def _strings(array: pa.Array, style: JsonStyle) -> pa.Array:
    try:
        texts = array.cast(_TEXT)
    except pa.ArrowInvalid:
        return _by_python(array, style)
    (offsets, codes), quoted = split_bytes(texts), _joined('"', texts, '"')
    is_special = (codes < 0x20) | (codes == ord('"')) | (codes == ord("\\"))
    if style.is_ascii:
        is_special |= codes >= 0x7F
    if not is_special.any():
        return quoted
    counts = np.diff(np.searchsorted(np.flatnonzero(is_special), offsets))
    return _patched(quoted, counts > 0, texts, style)


def _times(array: pa.Array) -> pa.Array | None:
    """Dates, and timestamps without a zone or nanoseconds, if they are in Python's range."""
    if array.type == pa.date32():
        days = numpy_of(array.drop_null().view(pa.int32()))
    elif pa.types.is_timestamp(array.type) and not array.type.tz and array.type.unit in _PER_DAY:
        days = numpy_of(array.drop_null().view(pa.int64())) // _PER_DAY[array.type.unit]
    else:
        return None
    if days.min(initial=0) < _FIRST_DAY or days.max(initial=0) > _LAST_DAY:
        return None
    if array.type != pa.date32():
        array = pc.replace_substring(array.cast(pa.timestamp("us")).cast(_TEXT), ".000000", "")
    return _joined('"', array.cast(_TEXT), '"')


def _by_python(array: pa.Array, style: JsonStyle) -> pa.Array:
    return pa.array([None if x is None else style.text(x) for x in array.to_pylist()], _TEXT)


def _patched(texts: pa.Array, rows: Flags, array: pa.Array, style: JsonStyle) -> pa.Array:
    """The texts, with Python's for these rows."""
    if not rows.any():
        return texts
    return pc.replace_with_mask(
        texts, arrow_of(rows), _by_python(array.filter(arrow_of(rows)), style)
    )


def _objects(
    names: Sequence[str], fields: list[pa.Array], style: JsonStyle, end: str = ""
) -> pa.Array:
    parts: list[str | pa.Array] = []
    for name, texts in zip(names, fields, strict=True):
        parts += f"{', ' if parts else '{'}{style.text(name)}: ", _with_nulls(texts)
    return _joined(*parts, "}" + end)


def _lists(offsets: np.ndarray, items: pa.Array, null: str = "null") -> pa.Array:
    lists = lists_of(offsets, _with_nulls(items, null), None)
    return _joined("[", pc.binary_join(lists, _constant(", ")), "]")


def _with_nulls(texts: pa.Array, null: str = "null") -> pa.Array:
    return texts.fill_null(_constant(null)) if texts.null_count else texts


def _where_valid(array: pa.Array, texts: pa.Array) -> pa.Array:
    return pc.if_else(array.is_valid(), texts, pa.nulls(1, _TEXT)[0]) if array.null_count else texts


def _joined(*parts: str | pa.Array) -> pa.Array:
    """The parts of each row, one after another. A null part makes the row null."""
    merged: list[Any] = []  # Arrow's time follows the number of parts.
    for is_text, group in itertools.groupby(parts, lambda part: isinstance(part, str)):
        run = list(group)
        merged += [_constant("".join(run))] if is_text else run
    return pc.binary_join_element_wise(*merged, _constant(""))


@functools.lru_cache(1024)
def _constant(text: str) -> pa.Scalar:
    """A scalar, made without `pa.scalar`, which would import pandas."""
    data = text.encode()
    return bytes_of([0, len(data)], data, _TEXT)[0]
