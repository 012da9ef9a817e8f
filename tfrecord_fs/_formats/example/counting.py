"""Counts the values of every feature in many Examples."""

import numpy as np

from tfrecord_fs._formats.example.arrays import Offsets, split_values
from tfrecord_fs._formats.example.mixed import decode_any
from tfrecord_fs._formats.example.payloads import Payloads


def count_values(payloads: Payloads) -> tuple[dict[str, Offsets], int | None]:
    """For each feature and record twice its values, or twice its steps plus 1 for a feature list.

    Also gives the first row that is no Example. Such rows count as having no features.
    """
    counts: dict[str, Offsets] = {}
    others = []
    # Where a record has a feature and a feature list of one name, the feature list counts.
    for column in sorted(decode_any([payloads]), key=lambda column: column.is_sequence):
        if not column.is_feature:
            others.append(int(column.rows[0]))
            continue
        sizes = np.diff(split_values(column.cells)[0])
        own = counts.setdefault(column.name, np.zeros(payloads.rows, np.int64))
        own[column.rows] = 2 * sizes + column.is_sequence
    return counts, min(others, default=None)
