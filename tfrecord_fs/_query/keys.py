"""Turns a key, as a table shows it, into the value that its record stores."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tfrecord_fs._shards.sources.fileset import FileSet

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True, repr=False, eq=False)
class StoredKey:
    """The conversion for one feature. The source's types are looked up only if they can matter."""

    source: FileSet
    name: str

    def __call__(self, value: object) -> object:
        """Raises `KeyError` for a value that the feature's type does not have."""
        is_plain = isinstance(value, str | bytes) or (type(value) is int and 0 <= value < 2**63)
        if is_plain or self._type is None:
            return value
        import pyarrow as pa

        from tfrecord_fs._formats.example.stored import store
        from tfrecord_fs._query.schemas.flattening import flatten

        given = value.as_py() if isinstance(value, pa.Scalar) else value
        if hasattr(given, "__index__"):
            given = given.__index__()
            if pa.types.is_temporal(self._type):  # It is a count of the stored unit.
                return given
        try:
            array = pa.array([given], self._type)
        except (pa.ArrowException, TypeError, OverflowError):
            raise KeyError(value) from None
        if array[0].as_py() != given:  # Arrow drops the digits that a unit of time lacks.
            raise KeyError(value)
        ((_, stored),) = flatten(self.name, array, exact=True)
        return store(stored).to_pylist()[0]

    @functools.cached_property
    def _type(self) -> "pa.DataType | None":
        """The declared type of the key, if its values are stored as something else."""
        import pyarrow as pa

        from tfrecord_fs._query.planner.query import Query
        from tfrecord_fs._query.schemas.flattening import leaf_type

        options = Query(self.source, columns=[self.name]).options
        assembly = options.assembled.get(self.name)
        declared = assembly.type if assembly else options.overrides.get(self.name)
        if declared is None or options.format.message:
            return None
        leaf, types = leaf_type(declared), pa.types
        kinds = types.is_uint64, types.is_temporal, types.is_decimal, types.is_float64
        return leaf if any(is_kind(leaf) for is_kind in kinds) else None
