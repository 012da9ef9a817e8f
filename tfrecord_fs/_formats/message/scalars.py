"""Finds the values in TensorBoard's events that can be scalars, and their numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrecord_fs._base.errors import CorruptRecordError, SchemaError
from tfrecord_fs._formats.example.arrays import Flags, arrow_of, numpy_of, split_bytes, split_lists
from tfrecord_fs._formats.example.payloads import Locate, Payloads
from tfrecord_fs._formats.example.shared_protos import TYPE_NAMES
from tfrecord_fs._formats.message.decoding import decode_payloads
from tfrecord_fs._formats.message.events import event_type
from tfrecord_fs._formats.tensors.dtypes import DTYPES

_TENSOR_TYPES = {
    f"DT_{TYPE_NAMES[x.number]}": x for x in DTYPES if x.unit != "O" and "complex" not in x.name
}
_LISTS = sorted({dtype.field for dtype in _TENSOR_TYPES.values()})
# Pictures and sounds are in none of these fields, so their bytes are passed over.
_COLUMNS = (
    "wall_time",
    "step",
    *(f"summary.value.{x}" for x in ("tag", "simple_value", "metadata.plugin_data.plugin_name")),
    *(f"summary.value.tensor.{x}" for x in ("dtype", "tensor_content", *_LISTS)),
)


@dataclass(frozen=True)
class SummaryValues:
    """The summary values of some events. Each array has an item for each value.

    Attributes:
        tags: The distinct tags, in which `tag_numbers` are positions.
        rows: Which event holds the value, as `locate` counts.
        is_number: Whether the value is one number. If not, its item of `numbers` means nothing.
        has_plugin: Whether the value names a plugin. A writer may do so only in a tag's first one.
        in_scalars_plugin: Whether the plugin that the value names is `scalars`.
        errors: The records that are not events.
    """

    tags: list[str]
    tag_numbers: Any
    rows: Any
    steps: Any
    wall_times: Any
    numbers: Any
    is_simple: Flags
    is_tensor: Flags
    is_number: Flags
    has_plugin: Flags
    in_scalars_plugin: Flags
    locate: Locate
    errors: Sequence[CorruptRecordError]


def summary_values(payloads: Payloads, locate: Locate, skip_errors: bool) -> SummaryValues:
    events = decode_payloads(event_type(), [payloads], locate, _COLUMNS, skip_errors=skip_errors)
    if events.has_unknown.any() and not events.has_known.any():
        raise SchemaError(f"{events.locate(0)} is not a TensorBoard event")
    offsets, values = split_lists(events.arrays["summary"].field("value"))
    rows = np.repeat(np.arange(events.rows), np.diff(offsets))
    tags = values.field("tag").dictionary_encode()
    simple, tensors = values.field("simple_value"), values.field("tensor")
    is_simple, is_tensor = numpy_of(simple.is_valid()), numpy_of(tensors.is_valid())
    plugins = values.field("metadata").field("plugin_data").field("plugin_name")
    has_plugin = numpy_of(pc.binary_length(plugins)) > 0
    with np.errstate(invalid="ignore"):  # Widening a signalling NaN would warn.
        numbers, is_number = numpy_of(simple).astype(np.float64), is_simple.copy()
        if is_tensor.any():
            _read_tensors(tensors, numbers, is_number)
    return SummaryValues(
        tags.dictionary.to_pylist(),
        numpy_of(tags.indices),
        rows,
        numpy_of(events.arrays["step"])[rows],
        numpy_of(events.arrays["wall_time"])[rows],
        numbers,
        is_simple,
        is_tensor,
        is_number,
        has_plugin,
        _equals(plugins, "scalars") if has_plugin.any() else has_plugin,
        events.locate,
        events.errors,
    )


def _equals(strings: pa.Array, text: str) -> Flags:
    encoded = strings.dictionary_encode()
    return np.array([x == text for x in encoded.dictionary.to_pylist()])[numpy_of(encoded.indices)]


def _read_tensors(tensors: pa.Array, numbers: Any, is_number: Flags) -> None:
    """Set `numbers` and `is_number` for each tensor that holds one number."""
    types, content = tensors.field("dtype").dictionary_encode(), tensors.field("tensor_content")
    sizes = numpy_of(pc.binary_length(content))
    for index, name in enumerate(types.dictionary.to_pylist()):
        if name not in _TENSOR_TYPES:
            continue
        layout, list_name = _TENSOR_TYPES[name].unit, _TENSOR_TYPES[name].field
        has_type = numpy_of(types.indices) == index
        stored = np.zeros(len(tensors), layout)
        is_packed = has_type & (sizes == stored.itemsize)
        stored[is_packed] = split_bytes(content.filter(arrow_of(is_packed)))[1].view(layout)
        offsets, items = split_lists(tensors.field(list_name))
        is_listed = has_type & (sizes == 0) & (np.diff(offsets) == 1)
        stored[is_listed] = numpy_of(items)[offsets[:-1][is_listed]]
        if name == "DT_HALF":
            stored = stored.view("<f2")
        elif name == "DT_BFLOAT16":
            stored = (stored.astype("<u4") << 16).view("<f4")
        is_zero = has_type & (sizes == 0) & (np.diff(offsets) == 0)  # TensorFlow may omit zeros.
        found = is_packed | is_listed | is_zero
        numbers[found], is_number[found] = stored[found], True
