"""Converts between Examples and columns with protobuf, as the kernels' reference and fallback."""

from collections.abc import Collection, Container, Mapping, Sequence
from typing import Any

import pyarrow as pa

from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._formats.example import protos
from tfrecord_fs._formats.example.feature_types import (
    LIST,
    SCALAR,
    SEQUENCE,
    FeatureType,
    Kind,
    merge_into,
    nest,
)
from tfrecord_fs._formats.example.messages import values_of
from tfrecord_fs._formats.example.payloads import Locate, RecordRef
from tfrecord_fs._formats.example.stored import Stored
from tfrecord_fs._formats.framing.layout import Buffer

_KIND_OF_FIELD = {kind.field if kind else None: kind for kind in Kind}


def kind_of(feature: Any) -> Kind:
    return _KIND_OF_FIELD[feature.WhichOneof("kind")]


def decode_with_protobuf(
    payloads: Sequence[Buffer],
    locate: Locate,
    names: Collection[str] | None,
    overridden: Container[str] = (),
) -> tuple[dict[str, FeatureType], dict[str, pa.Array]]:
    """Return the type and the Arrow array of each feature in `names` (or of all) that occurs.

    A feature in `overridden` may mix integers and floats, and is then an array of float64.
    """
    types: dict[str, FeatureType] = {}
    cells: dict[str, dict[int, Any]] = {}

    def decode(name: str, feature: Any, is_step: bool, record_ref: RecordRef) -> list[Any] | None:
        """Return a Feature's values, or None if it has no kind, and merge its type into `types`."""
        kind, values = kind_of(feature), values_of(feature)
        depth = SEQUENCE if is_step else LIST if len(values) > 1 else SCALAR
        merge_into(types, {name: FeatureType(kind, depth, record_ref)}, overridden)
        if kind == Kind.INT64 and name in overridden:
            with_integers.add(name)
        return values if kind else None

    with_integers: set[str] = set()
    for row, payload in enumerate(payloads):
        record_ref = locate(row)
        context, lists = protos.parse(payload)
        for name in [*context, *lists]:
            if names is not None and name not in names:
                continue
            if name in context and name in lists:
                raise SchemaError(f"in {record_ref}, {name!r} is both a feature and a feature list")
            if name in context:
                cell = decode(name, context[name], False, record_ref)
            else:
                merge_into(types, {name: FeatureType(Kind.NONE, SEQUENCE, record_ref)})
                cell = [decode(name, x, True, record_ref) for x in lists[name].feature]
            cells.setdefault(name, {})[row] = cell
    arrays = {}
    for name, found in types.items():
        is_mixed = found.kind == Kind.FLOAT and name in with_integers
        column = [cells[name].get(row) for row in range(len(payloads))]
        try:
            arrays[name] = _as_array(
                found, column, pa.float64() if is_mixed else found.kind.arrow_type
            )
        except pa.ArrowInvalid as error:
            raise SchemaError(
                f"feature {name!r} is {found} in {found.place}, and records near it hold an "
                f"integer too large to be read together with floats: {error}"
            ) from None
    return types, arrays


def _as_array(found: FeatureType, cells: list[Any], value_type: pa.DataType) -> pa.Array:
    """Build an array of scalars if each row has one value or is null, and of lists otherwise."""
    if found.depth == SCALAR and [] not in cells:
        return pa.array([cell and cell[0] for cell in cells], value_type)
    return pa.array(cells, nest(value_type, max(found.depth, LIST)))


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
