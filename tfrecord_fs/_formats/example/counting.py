"""Counts the values of every feature in many Examples."""

import numpy as np
import pyarrow as pa

from tfrecord_fs._base.errors import CorruptRecordError, SchemaError
from tfrecord_fs._formats.example.arrays import Offsets, is_list, numpy_of, split_lists
from tfrecord_fs._formats.example.decoding import decode_regular
from tfrecord_fs._formats.example.feature_types import SEQUENCE
from tfrecord_fs._formats.example.payloads import Payloads, unpack
from tfrecord_fs._formats.example.protos import parse


def count_values(payloads: Payloads) -> tuple[dict[str, Offsets], int | None]:
    """For each feature and record twice its values, or twice its steps plus 1 for a feature list.

    Also gives the first row that is no Example. Such rows count as having no features.
    """
    if decoded := decode_regular([payloads], pa.allocate_buffer):
        counts = {}
        for name, array in decoded.arrays.items():
            is_present = numpy_of(array.is_valid()).astype(np.int64)
            sizes = np.diff(split_lists(array)[0]) if is_list(array.type) else is_present
            counts[name] = 2 * sizes + is_present * (decoded.types[name].depth == SEQUENCE)
        return counts, None
    counts, first_other = {}, None
    for row, payload in enumerate(unpack([payloads])):
        try:
            features, lists = parse(payload)
        except (CorruptRecordError, SchemaError):
            first_other = row if first_other is None else first_other
            continue
        kinds = ((name, x, x.WhichOneof("kind")) for name, x in features.items())
        own = {name: 2 * len(getattr(x, kind).value) for name, x, kind in kinds if kind}
        for name, count in (own | {x: 2 * len(y.feature) + 1 for x, y in lists.items()}).items():
            if name not in counts:
                counts[name] = np.zeros(payloads.rows, np.int64)
            counts[name][row] = count
    return counts, first_other
