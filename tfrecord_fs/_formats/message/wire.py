"""Writes protobuf's wire format for many values at once.

*Pieces* are an array of `large_binary` without nulls: some bytes for each value or row.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrecord_fs._formats.example.arrays import (
    Flags,
    Offsets,
    arrow_of,
    bytes_of,
    offsets_of,
    split_bytes,
)

VARINT, FIXED64, DELIMITED, GROUP_START, GROUP_END, FIXED32 = range(6)


def pieces_of(offsets: Offsets, data: Any) -> pa.Array:
    return bytes_of(offsets, data, pa.large_binary())


def empty(count: int) -> pa.Array:
    return pieces_of(np.zeros(count + 1, np.int64), b"")


def join(*pieces: Any) -> pa.Array:
    """Concatenate arrays of pieces, and single pieces, row by row."""
    return pc.binary_join_element_wise(*pieces, empty(1)[0])


def regroup(pieces: pa.Array, groups: Offsets) -> pa.Array:
    """One piece for each run of consecutive pieces. No bytes are copied."""
    offsets, data = split_bytes(pieces)
    return pieces_of(offsets[groups], data)


def only(pieces: pa.Array, kept: Flags) -> pa.Array:
    """Empty the pieces that are not kept."""
    return pieces if kept.all() else regroup(pieces.filter(arrow_of(kept)), offsets_of(kept))


def is_filled(pieces: pa.Array) -> Flags:
    return np.diff(split_bytes(pieces)[0]) > 0


def is_nonzero(numbers: pa.Array) -> Flags:
    """Whether each encoded number has a bit set. So, as in protobuf, -0.0 is not zero."""
    offsets, data = split_bytes(numbers)
    return np.bitwise_or.reduceat(data, offsets[:-1]) > 0


def varints(numbers: Any) -> pa.Array:
    """Integers as varints. A negative one takes ten bytes."""
    rest = numbers.astype(np.uint64)
    width = max(-(-int(rest.max(initial=0)).bit_length() // 7), 1)
    digits, used = np.empty((len(rest), width), np.uint8), np.ones((len(rest), width + 1), bool)
    sizes = np.zeros(len(rest), np.int64)
    for place in range(width):
        sizes += used[:, place]
        low = rest.astype(np.uint8) & 0x7F
        rest >>= np.uint64(7)
        used[:, place + 1] = more = rest > 0
        digits[:, place] = low | more.view(np.uint8) << 7
    return pieces_of(offsets_of(sizes), digits[used[:, :width]])


def tagged(number: int, wire_type: int, values: pa.Array) -> pa.Array:
    """Each value as a whole field."""
    tag, end_tag = varints(np.array([number << 3 | wire_type, number << 3 | GROUP_END]))
    if wire_type == DELIMITED:
        return join(tag, varints(np.diff(split_bytes(values)[0])), values)
    return join(tag, values, end_tag) if wire_type == GROUP_START else join(tag, values)
