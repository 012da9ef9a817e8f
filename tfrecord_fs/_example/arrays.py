"""Extracts offsets, validity and values from Arrow arrays of any list or wrapper type."""

from typing import TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa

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


def offsets_of(lengths: npt.ArrayLike) -> Offsets:
    """The offsets of consecutive items of these lengths: 0, and then the running totals."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)], dtype=np.int64)


def valid_flags(array: pa.Array) -> Flags | None:
    """A flag for each item that is True unless it is null, or None if there are no nulls."""
    return array.is_valid().to_numpy(zero_copy_only=False) if array.null_count else None


def split_lists(lists: pa.Array) -> tuple[Offsets, pa.Array]:
    """Split a list array into offsets from 0 and flat values. A null list has length 0."""
    if isinstance(lists, pa.ListArray | pa.LargeListArray) and len(lists) and not lists.null_count:
        offsets = lists.offsets.to_numpy().astype(np.int64)
        return offsets - offsets[0], lists.flatten()
    import pyarrow.compute as pc

    return offsets_of(pc.list_value_length(lists).fill_null(0).to_numpy()), lists.flatten()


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
