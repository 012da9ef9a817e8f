"""The stored columns of messages: the chosen leaves, nested as in their table."""

from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa

from tfrecord_fs._formats.example.arrays import is_bytes, is_list
from tfrecord_fs._formats.example.feature_types import LIST, SCALAR, FeatureType, Kind
from tfrecord_fs._formats.example.payloads import Locate, Payloads, RecordRef
from tfrecord_fs._formats.message.columns import MAP_KEY, arrow_schema, leaf_names
from tfrecord_fs._formats.message.decoding import decode_payloads
from tfrecord_fs._formats.message.message_type import MessageType
from tfrecord_fs._query.stored_columns.sizes import SizeWatch


class MessageColumns:
    """Like `ExampleColumns`. A leaf that turns out too large is no longer decoded."""

    def __init__(
        self, url: str, names: Collection[str], all_small: bool, message: MessageType
    ) -> None:
        self.types: dict[str, FeatureType] = {}
        self._url, self._message = url, message
        named = leaf_names(message, filter(message.declares, names))
        self._sizes = SizeWatch(url, frozenset(named), all_small)
        for name in (*named, *(leaf_names(message, None) if all_small else ())):
            if not name.endswith(MAP_KEY):
                self._sizes.keeps(name, 0)

    def decode(self, parts: Sequence[Payloads], locate: Locate) -> dict[str, pa.Array]:
        decoded = decode_payloads(self._message, parts, locate, self._sizes.candidates())
        self._sizes.records += decoded.rows
        for column, array in decoded.arrays.items():
            for name, size in _leaf_sizes(column, array):
                self._sizes.keeps(name, size)
        return decoded.arrays

    def settle(self) -> tuple[pa.Schema, list[str]]:
        names, place = self._sizes.chosen(), RecordRef(0, self._url)
        schema = arrow_schema(self._message, names)
        for name in leaf_names(self._message, names):
            kind = _kind_of(schema.field(name).type) if name in schema.names else None
            self.types[name] = FeatureType(kind or Kind.BYTES, SCALAR if kind else LIST, place)
        return schema, list(self.types)

    def cast(self, array: pa.Array, data_type: pa.DataType) -> pa.Array:
        """The array without the branches that were ruled out after it was decoded."""
        return array.cast(data_type)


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
