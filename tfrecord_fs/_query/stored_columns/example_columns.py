"""The stored columns of Examples: one for each chosen feature, in the type that its shard shows."""

from collections.abc import Collection, Sequence

import pyarrow as pa

from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._formats.example.arrays import is_list
from tfrecord_fs._formats.example.casting import conform, is_utf8
from tfrecord_fs._formats.example.feature_types import (
    LIST,
    SCALAR,
    FeatureType,
    Kind,
    MixedKindsError,
    merge_into,
    nest,
)
from tfrecord_fs._formats.example.format import EXAMPLES
from tfrecord_fs._formats.example.payloads import Locate, Payloads
from tfrecord_fs._query.stored_columns.sizes import SizeWatch


class ExampleColumns:
    """Decodes one shard for a `ColumnWriter`. `types` has every feature, stored or not."""

    def __init__(self, url: str, names: Collection[str], all_small: bool) -> None:
        self.types: dict[str, FeatureType] = {}
        self._sizes = SizeWatch(url, names, all_small)
        self._listed: set[str] = set()  # features that need lists, if only to tell [] from null

    def decode(self, parts: Sequence[Payloads], locate: Locate) -> dict[str, pa.Array]:
        """The arrays that may be stored."""
        try:
            decoded = EXAMPLES.decode_columns(parts, locate)
            for name, found in decoded.types.items():
                if found.kind == Kind.BYTES:
                    decoded.types[name] = found._replace(is_text=is_utf8(decoded.arrays[name]))
            merge_into(self.types, decoded.types)
        except MixedKindsError as error:
            need = "stored columns need one type for each feature"
            raise SchemaError(f"{need}: {error.conflict}") from None
        self._sizes.records += decoded.rows
        kept = {name: x for name, x in decoded.arrays.items() if self._sizes.keeps(name, x.nbytes)}
        self._sizes.candidates()
        self._listed.update(name for name, array in kept.items() if is_list(array.type))
        return kept

    def settle(self) -> tuple[pa.Schema, list[str]]:
        """The Parquet file's schema, and the name of each of its leaf columns."""
        fields = {}
        for name in self._sizes.chosen():
            kind, depth = self.types[name][:2]
            if kind:
                depth = max(depth, LIST if name in self._listed else SCALAR)
                fields[name] = nest(kind.arrow_type, depth)
        return pa.schema(fields), list(fields)

    def cast(self, array: pa.Array, data_type: pa.DataType) -> pa.Array:
        return conform(array, data_type)
