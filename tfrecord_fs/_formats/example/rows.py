"""Splits a batch of Examples into each record's stored values, without importing Arrow."""

import functools
import itertools
from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tfrecord_fs._base.config import settings
from tfrecord_fs._formats.example.kernels import kernels
from tfrecord_fs._formats.example.payloads import Payloads

# An int64 or float32 array, which may be a view of a whole batch, or a list of bytes.
Values: TypeAlias = NDArray[Any] | list[Any]
StoredRecord: TypeAlias = dict[str, Values]

_BYTES, _FLOAT = 1, 2  # The field numbers of these lists in a `Feature` message.
_allocate = functools.partial(np.empty, dtype=np.uint8)


def split_batch(payloads: Payloads, names: Collection[str] | None) -> list[StoredRecord] | None:
    """The named features (or all) of each record, or None if the batch needs `decode_example`."""
    if kernels is None:
        return None
    wanted = None if names is None else tuple(name.encode() for name in names)
    columns = kernels.decode_columns((payloads,), wanted, settings.max_features, _allocate, True)
    if not isinstance(columns, list):
        return None
    rows = payloads.rows
    records: list[StoredRecord] = [{} for _ in range(rows)]
    for spelling, kind, depth, _, present, _, count, buffers in columns:
        if depth > 1 or not kind or not present:
            return None
        try:
            name = spelling.decode()
        except UnicodeDecodeError:
            return None
        validity, row_offsets, _, _, byte_offsets, data = buffers
        if row_offsets is None:
            count = rows  # A column of single values has a slot for each row that lacks it, too.
        values: Values
        if kind == _BYTES:
            view = memoryview(data)
            values = [
                view[a:b].tobytes() for a, b in itertools.pairwise(_offsets(byte_offsets, count))
            ]
        else:
            values = np.frombuffer(data, np.float32 if kind == _FLOAT else np.int64, count)
        offsets = range(rows + 1) if row_offsets is None else _offsets(row_offsets, rows)
        cells: Any = zip(records, offsets, offsets[1:], strict=False)
        if present < rows:
            cells = itertools.compress(cells, np.unpackbits(validity, bitorder="little").tolist())
        for record, start, end in cells:
            record[name] = values[start:end]
    return records


def _offsets(buffer: Any, count: int) -> Sequence[int]:
    return np.frombuffer(buffer, np.int32, count + 1).tolist()
