"""Adds the dimensions that a `RaggedFeature`'s partitions describe to a batch of values."""

from typing import Any

import numpy as np

from tfrecord_fs._formats.example.arrays import Offsets, offsets_of
from tfrecord_fs._formats.example.specs import RaggedTensor


def count_of(values: Any) -> int:
    """The length of the first dimension of an array or a `RaggedTensor`."""
    return len(values.row_splits) - 1 if isinstance(values, RaggedTensor) else len(values)


def split_uniformly(batch: RaggedTensor, length: int) -> RaggedTensor:
    """Divide each record's items into rows of `length`, which must divide their number."""
    values, splits = batch
    if isinstance(values, RaggedTensor):
        inner = RaggedTensor(values, np.arange(0, splits[-1] + 1, length, dtype=splits.dtype))
    else:
        inner = values.reshape(len(values) // length, length, *values.shape[1:])
    return RaggedTensor(inner, splits // length)


def split_by(batch: RaggedTensor, form: str, partition: RaggedTensor) -> RaggedTensor:
    """Divide each record's items into the rows that its entry in `partition` describes.

    `form` is the name of the partition's class, such as `"RowLengths"`.
    """
    numbers, counts = partition.values, np.diff(partition.row_splits)
    # Adding `shift` turns an offset within a record into an offset within the batch.
    shift = np.repeat(batch.row_splits[:-1], counts)
    if form == "RowLengths":
        splits = offsets_of(numbers)
    elif form == "RowLimits":
        splits = np.concatenate([[0], numbers + shift])
    elif form == "RowStarts":
        splits = np.concatenate([numbers + shift, [count_of(batch.values)]])
    elif form == "RowSplits":
        limits = np.delete(numbers + shift, partition.row_splits[:-1][counts > 0])
        splits, counts = np.concatenate([[0], limits]), np.maximum(counts - 1, 0)
    else:
        splits, counts = _from_row_ids(numbers, counts)
    dtype = batch.row_splits.dtype
    inner = RaggedTensor(batch.values, splits.astype(dtype))
    return RaggedTensor(inner, offsets_of(counts).astype(dtype))


def _from_row_ids(ids: Offsets, counts: Offsets) -> tuple[Offsets, Offsets]:
    """Convert row ids to the batch's row splits, and the number of rows in each record."""
    records = np.repeat(np.arange(len(counts)), counts)
    if (ids < 0).any() or (ids >= 2**31).any() or (np.diff(ids)[np.diff(records) == 0] < 0).any():
        raise ValueError("its row ids must ascend, from 0 or more to less than 2**31")
    rows = np.zeros(len(counts), np.int64)
    np.maximum.at(rows, records, ids + 1)
    return offsets_of(np.bincount(ids + offsets_of(rows)[records])), rows


def has_valid_splits(ragged: RaggedTensor) -> bool:
    """Whether the row splits start at 0, never fall, and end at the number of values."""
    splits = ragged.row_splits
    covers = splits[0] == 0 and splits[-1] == count_of(ragged.values)
    return bool(covers and (np.diff(splits) >= 0).all())
