"""Converts between Examples and columns with protobuf, as the kernels' reference and fallback."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pyarrow as pa

from tfrecord_fs._errors import SchemaError
from tfrecord_fs._example import protos
from tfrecord_fs._example.feature_types import (
    LIST,
    SCALAR,
    SEQUENCE,
    FeatureType,
    Kind,
    merge_into,
    nest,
)
from tfrecord_fs._example.messages import values_of
from tfrecord_fs._example.payloads import Locate, RecordRef
from tfrecord_fs._example.stored import Stored
from tfrecord_fs._framing.layout import Buffer

_KIND_OF_FIELD = {kind.field if kind else None: kind for kind in Kind}


def decode_with_protobuf(
    payloads: Sequence[Buffer], locate: Locate, names: Collection[str] | None
) -> tuple[dict[str, FeatureType], dict[str, pa.Array]]:
    """Return the type and the Arrow array of each feature in `names` (or of all) that occurs."""
    types: dict[str, FeatureType] = {}
    cells: dict[str, dict[int, Any]] = {}
    for row, payload in enumerate(payloads):
        record_ref = locate(row)
        context, lists = protos.parse(payload)
        for name in [*context, *lists]:
            if names is not None and name not in names:
                continue
            if name in context and name in lists:
                raise SchemaError(f"in {record_ref}, {name!r} is both a feature and a feature list")
            if name in context:
                cell = _decode_feature(name, context[name], False, record_ref, types)
            else:
                merge_into(types, {name: FeatureType(Kind.NONE, SEQUENCE, record_ref)})
                cell = [
                    _decode_feature(name, x, True, record_ref, types) for x in lists[name].feature
                ]
            cells.setdefault(name, {})[row] = cell
    return types, {
        name: _as_array(types[name], [cells[name].get(row) for row in range(len(payloads))])
        for name in types
    }


def _decode_feature(
    name: str, feature: Any, is_step: bool, record_ref: RecordRef, types: dict[str, FeatureType]
) -> list[Any] | None:
    """Return a Feature's values, or None if it has no kind, and merge its type into `types`."""
    kind, values = _KIND_OF_FIELD[feature.WhichOneof("kind")], values_of(feature)
    depth = SEQUENCE if is_step else LIST if len(values) > 1 else SCALAR
    merge_into(types, {name: FeatureType(kind, depth, record_ref)})
    return values if kind else None


def _as_array(found: FeatureType, cells: list[Any]) -> pa.Array:
    """Build an array of scalars if each row has one value or is null, and of lists otherwise."""
    if found.depth == SCALAR and [] not in cells:
        return pa.array([cell and cell[0] for cell in cells], found.kind.arrow_type)
    return pa.array(cells, nest(found.kind.arrow_type, max(found.depth, LIST)))


def encode_rows(columns: Mapping[str, Stored], rows: int) -> list[bytes]:
    """Encode each row as an Example, with the features in the order of `columns`."""
    records = [protos.Record(context={}) for _ in range(rows)]
    for name, column in columns.items():
        for record, cell in zip(records, column.to_pylist(), strict=True):
            if cell is None:
                continue
            if len(column.levels) == SEQUENCE:
                steps = [_as_feature(column.kind, step) for step in cell]
                record.lists.entries.add(key=name, value={"feature": steps})
            else:
                values = cell if column.levels else [cell]
                record.context.entries.add(key=name, value=_as_feature(column.kind, values))
    return [record.SerializeToString() for record in records]


def _as_feature(kind: Kind, values: list[Any] | None) -> dict[str, Any]:
    return {kind.field: {"value": values}} if kind and values is not None else {}
