"""Extracts offsets, validity and values from Arrow arrays of any list or wrapper type."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tfrecord_fs._base.errors import SchemaError

Offsets: TypeAlias = npt.NDArray[np.int64]
Flags: TypeAlias = npt.NDArray[np.bool_]

_LIST_TYPES = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)
STRING_TYPES = (pa.string(), pa.large_string(), pa.string_view())
BINARY_TYPES = (pa.binary(), pa.large_binary(), pa.binary_view())


def is_list(data_type: pa.DataType) -> bool:
    return isinstance(data_type, _LIST_TYPES) and not pa.types.is_map(data_type)


def is_bytes(data_type: pa.DataType) -> bool:
    """Whether the values are strings or byte strings."""
    return data_type in STRING_TYPES + BINARY_TYPES or pa.types.is_fixed_size_binary(data_type)


def holds_type(data_type: pa.DataType, is_sought: Callable[[pa.DataType], bool]) -> bool:
    """Whether a type has such a type inside it, at any depth."""
    inner = (data_type.field(n).type for n in range(data_type.num_fields))
    return any(is_sought(x) or holds_type(x, is_sought) for x in inner)


def offsets_of(lengths: npt.ArrayLike) -> Offsets:
    """The offsets of consecutive items of these lengths: 0, and then the running totals."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)], dtype=np.int64)


def numpy_of(array: pa.Array) -> npt.NDArray[Any]:
    """An array of numbers or bools, with any value in place of a null.

    pyarrow's own conversions import pandas, which takes longer than most writes.
    """
    data, start, count = array.buffers()[1] or b"", array.offset, len(array)
    if pa.types.is_boolean(array.type):
        bits = np.frombuffer(data, np.uint8)[start // 8 : (start + count + 7) // 8]
        return np.unpackbits(bits, bitorder="little")[start % 8 :][:count].view(bool)
    types, width = pa.types, array.type.byte_width
    kind = "f" if types.is_floating(array.type) else "iu"[types.is_unsigned_integer(array.type)]
    return np.frombuffer(data, f"{kind}{width}", count, start * width if count else 0)


def arrow_of(values: npt.NDArray[Any], valid: Flags | None = None) -> pa.Array:
    """The inverse of `numpy_of`. Items that are not `valid` are null."""

    def buffer(items: npt.NDArray[Any]) -> pa.Buffer:
        is_bits = items.dtype == bool
        return pa.py_buffer(np.packbits(items, bitorder="little") if is_bits else items.ravel())

    buffers = [None if valid is None else buffer(valid), buffer(values)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def split_bytes(array: pa.Array) -> tuple[Offsets, npt.NDArray[np.uint8]]:
    """Split an array of bytes or strings into offsets from 0 and the bytes of all its values."""
    if not len(array):
        return np.zeros(1, np.int64), np.empty(0, np.uint8)
    _, offset_buffer, data = array.buffers()
    width = 8 if array.type in (pa.large_binary(), pa.large_string()) else 4
    offsets = np.frombuffer(offset_buffer, f"i{width}", len(array) + 1, width * array.offset)
    contents = np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]]
    return np.subtract(offsets, offsets[0], dtype=np.int64), contents


def bytes_of(
    offsets: npt.ArrayLike, data: Any, data_type: pa.DataType, valid: Flags | None = None
) -> pa.Array:
    """The inverse of `split_bytes`. The data is not copied."""
    is_large = data_type in (pa.large_binary(), pa.large_string())
    ends = np.ascontiguousarray(offsets, np.int64 if is_large else np.int32)
    bits = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    buffers = [bits, pa.py_buffer(ends), pa.py_buffer(data)]
    return pa.Array.from_buffers(data_type, len(ends) - 1, buffers)


def strings_of(texts: Sequence[str | None]) -> pa.Array:
    """A few strings as an array, without the import of pandas that `pa.array` causes."""
    encoded = [(text or "").encode() for text in texts]
    valid = np.array([text is not None for text in texts], bool)
    return bytes_of(offsets_of(list(map(len, encoded))), b"".join(encoded), pa.string(), valid)


def valid_flags(array: pa.Array) -> Flags | None:
    """A flag for each item that is True unless it is null, or None if there are no nulls."""
    return numpy_of(array.is_valid()) if array.null_count else None


def flags_of(array: pa.Array) -> Flags:
    """A flag for each item that is True unless it is null."""
    flags = valid_flags(array)
    return np.ones(len(array), bool) if flags is None else flags


def lists_of(offsets: Offsets, values: pa.Array, valid: Flags | None) -> pa.Array:
    mask = None if valid is None else arrow_of(~valid)
    return pa.LargeListArray.from_arrays(arrow_of(offsets), values, mask=mask)


def split_lists(lists: pa.Array) -> tuple[Offsets, pa.Array]:
    """Split a list array into offsets from 0 and flat values. A null list has length 0."""
    if isinstance(lists, pa.ListArray | pa.LargeListArray) and len(lists) and not lists.null_count:
        offsets = numpy_of(lists.offsets).astype(np.int64)
        return offsets - offsets[0], lists.flatten()
    import pyarrow.compute as pc

    lengths, valid = numpy_of(pc.list_value_length(lists)), valid_flags(lists)
    return offsets_of(lengths if valid is None else lengths * valid), lists.flatten()


def split_values(array: pa.Array) -> tuple[Offsets, pa.Array]:
    """Like `split_lists`, also for single values, each of which counts as a list of one."""
    if is_list(array.type):
        return split_lists(array)
    if (valid := valid_flags(array)) is None:
        return np.arange(len(array) + 1, dtype=np.int64), array
    return offsets_of(valid), array.drop_null()


def unwrap(array: pa.Array) -> pa.Array:
    """Decode an extension, dictionary or run-end encoded array to its plain values."""
    if isinstance(array, pa.ExtensionArray):
        return unwrap(array.storage)
    if isinstance(array, pa.DictionaryArray):
        values = array.dictionary
        # Arrow's `take` does not support view types, and its result may need 64-bit offsets.
        if is_bytes(values.type):
            is_text = values.type in STRING_TYPES
            values = values.cast(pa.large_string() if is_text else pa.large_binary())
        return unwrap(values.take(array.indices))
    if isinstance(array, pa.RunEndEncodedArray):
        import pyarrow.compute as pc

        return unwrap(pc.run_end_decode(array))
    return array


def size_of(values: pa.Array | pa.RecordBatch) -> int:
    """The bytes that the values take in memory."""
    try:
        return values.nbytes
    except pa.ArrowTypeError:  # Some versions of Arrow cannot measure a slice of views.
        return values.get_total_buffer_size()


def empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    """A batch of no rows. Arrow's own `empty_table` fails for a tensor inside a struct."""
    try:
        return pa.RecordBatch.from_arrays([pa.nulls(0, x.type) for x in schema], schema=schema)
    except pa.ArrowInvalid:
        for column in schema:
            if holds_type(column.type, pa.types.is_run_end_encoded):
                raise SchemaError(
                    f"column {column.name!r} has run-end encoding inside it, for which Arrow makes "
                    "no nulls; undo that with pyarrow.compute.run_end_decode"
                ) from None
        raise


def empty_table(schema: pa.Schema) -> pa.Table:
    return pa.Table.from_batches([empty_batch(schema)])


def python_values(column: pa.Array) -> list[Any]:
    """A column's values, with each fixed-shape tensor as nested lists in its shape."""
    values: list[Any] = column.to_pylist()
    if not isinstance(column.type, pa.FixedShapeTensorType):
        return values
    return [x and np.array(x, object).reshape(column.type.shape).tolist() for x in values]
