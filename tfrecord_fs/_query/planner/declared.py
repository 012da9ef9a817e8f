"""The columns whose types are known before any record is read, for readers that take no sample.

Statistics and displays must show any record, also where features mix kinds. They take these
columns from the description, and the other features as each record stores them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import pyarrow as pa

from tfrecord_fs._formats.example.arrays import python_values
from tfrecord_fs._query.arrow.decode import decode_batch
from tfrecord_fs._query.arrow.inputs import DecodeInput
from tfrecord_fs._query.arrow.schema import ResolvedSchema, SeenTypes, resolve_schema
from tfrecord_fs._query.planner.query import Query
from tfrecord_fs._query.schemas.hive import folder_types
from tfrecord_fs._query.schemas.options import SPECIAL_TYPES, TableOptions
from tfrecord_fs._shards.sources.blocks import ScanBlock
from tfrecord_fs._shards.sources.fileset import FileSet


@dataclass(frozen=True)
class DeclaredColumns:
    """The columns that connectors, a stored schema, `schema` or partition folders declare.

    Attributes:
        options: The table's options, which say which other features are wanted.
        resolved: The schema of the declared columns alone. It may have none.
    """

    options: TableOptions
    resolved: ResolvedSchema

    @classmethod
    def of(cls, source: FileSet) -> Self:
        description = source.description
        shape = {x: y for x, y in description.table_shape.items() if x in ("columns", "schema")}
        options = Query(
            replace(source, description=replace(description, table_shape=shape))
        ).options
        if options.format.message:
            return cls(options, resolve_schema(options, source.files, SeenTypes({}, 0)))
        folders = folder_types(source.files)
        parts = {x for name, y in options.assembled.items() for x in y.features if x != name}
        known = {*options.overrides, *folders, *options.specials} - parts
        names = options.columns if options.schema is None else options.schema.names
        chosen = [name for name in (sorted(known) if names is None else names) if name in known]
        own = options if options.schema is not None else options.choosing(chosen)
        return cls(options, resolve_schema(own, source.files, SeenTypes({}, 0)))

    @property
    def schema(self) -> pa.Schema:
        return self.resolved.schema

    @property
    def is_complete(self) -> bool:
        """Whether no other feature is wanted."""
        columns = self.options.columns
        if self.options.format.message:
            return True
        return self.options.schema is not None or set(columns or [None]) <= set(self.schema.names)

    def is_other(self, feature: str) -> bool:
        """Whether a stored feature is wanted, and is part of no declared column."""
        if self.options.format.message:
            return False
        is_declared = feature in (self.resolved.options.features or ())
        return not is_declared and (feature in SPECIAL_TYPES or self.options.wants(feature))

    def mappings(self, block: ScanBlock, with_others: bool = True) -> Iterator[dict[str, Any]]:
        """Each record's declared values as Python objects, and then its other features' lists.

        A payload of another format is a `CorruptRecordError`.
        """
        batch = decode_batch(self.resolved, DecodeInput([block]))[0]
        columns = dict(zip(batch.schema.names, map(python_values, batch.columns), strict=True))
        for row, payload in enumerate(block.copies()):
            mapping = {name: values[row] for name, values in columns.items()}
            if with_others and not self.is_complete:
                stored = self.options.format.decode_mapping(payload).items()
                mapping |= {name: values for name, values in stored if self.is_other(name)}
            yield mapping
