"""Builds the stored columns of messages: the chosen leaves, nested as in their table."""

import pickle
from collections.abc import Iterator, Sequence

import pyarrow as pa

from tfrecord_fs._base.errors import LimitError
from tfrecord_fs._formats.example.arrays import is_bytes, is_list
from tfrecord_fs._formats.example.feature_types import LIST, SCALAR, FeatureType, Kind
from tfrecord_fs._formats.example.payloads import Locate, Payloads, RecordRef
from tfrecord_fs._formats.message.columns import MAP_KEY, arrow_schema, leaf_names
from tfrecord_fs._query.stored_columns.bounds import Bounds, bounds_of
from tfrecord_fs._query.stored_columns.writer import MOST_COLUMNS, ColumnChoice, ColumnWriter


class MessageColumnWriter(ColumnWriter):
    """A leaf that turns out too large is no longer decoded, and is dropped from earlier rows."""

    def __init__(self, url: str, choice: ColumnChoice) -> None:
        super().__init__(url, choice)
        assert choice.format.message
        self._message = message = choice.format.message
        self._named = frozenset(leaf_names(message, filter(message.declares, choice.names)))
        every = leaf_names(message, None) if choice.all_small else ()
        self._sizes = dict.fromkeys(sorted({*self._named, *every}), 0)
        if len(self._sizes) > MOST_COLUMNS:
            raise LimitError(
                f"{url}: more than {MOST_COLUMNS:,} fields would be stored as columns; name those "
                "that queries use"
            )

    def _kept_names(self) -> list[str]:
        return [x for x in self._sizes if x not in self._too_large and not x.endswith(MAP_KEY)]

    def _add_decoded(self, held: Sequence[Payloads], locate: Locate) -> None:
        decoded = self._choice.format.decode_columns(held, locate, self._kept_names())
        self._records += decoded.rows
        for column, array in decoded.arrays.items():
            for name, size in _leaf_sizes(column, array):
                self._keeps(name, size)
        self._spooled.append(self._spool.append(pickle.dumps((decoded.rows, decoded.arrays))))

    def _schema(self) -> pa.Schema:
        names = [name for name in self._kept_names() if self._is_small(name, self._records)]
        schema, place = arrow_schema(self._message, names), RecordRef(0, self._url)
        self._stored = list(leaf_names(self._message, names))
        for name in self._stored:
            kind = _kind_of(schema.field(name).type) if name in schema.names else None
            depth = LIST if kind is None else SCALAR
            self._types[name] = FeatureType(kind or Kind.BYTES, depth, place)
        return schema

    def _stored_names(self, schema: pa.Schema) -> list[str]:
        return self._stored

    def _fitted(self, array: pa.Array, data_type: pa.DataType) -> pa.Array:
        return array.cast(data_type)

    def _bounds(self, name: str, column: pa.ChunkedArray) -> Bounds | None:
        return bounds_of(column.cast(self._types[name].kind.arrow_type))


def _kind_of(data_type: pa.DataType) -> Kind | None:
    """The kind whose bounds hold a top field's values exactly."""
    if pa.types.is_signed_integer(data_type) or pa.types.is_temporal(data_type):
        return Kind.INT64
    return Kind.BYTES if is_bytes(data_type) else Kind.FLOAT if data_type == pa.float32() else None


def _leaf_sizes(name: str, array: pa.Array) -> Iterator[tuple[str, int]]:
    if pa.types.is_map(array.type):
        yield from _leaf_sizes(name, array.items)
    elif is_list(array.type):
        yield from _leaf_sizes(name, array.values)
    elif pa.types.is_struct(array.type):
        for number, field in enumerate(array.type):
            yield from _leaf_sizes(f"{name}.{field.name}", array.field(number))
    else:
        yield name, array.nbytes
