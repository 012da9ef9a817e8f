"""Reads some columns of single records, so that steps have the values that a table shows."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from tfrecord_fs._base.nesting import Keys
from tfrecord_fs._formats.example.payloads import pack
from tfrecord_fs._operations.steps.numbering import Counted
from tfrecord_fs._query.arrow.decode import decode_batch
from tfrecord_fs._query.arrow.inputs import DecodeInput
from tfrecord_fs._query.arrow.numpy_columns import batch_columns, layouts_in
from tfrecord_fs._query.arrow.schema import ResolvedSchema
from tfrecord_fs._query.planner.query import Query
from tfrecord_fs._shards.sources.blocks import Origins, ScanBlock


class RecordColumns:
    """These columns of a schema.

    Attributes:
        names: The stored features that they need.
    """

    def __init__(self, counted: Counted, schema: ResolvedSchema, columns: Iterable[str]) -> None:
        self._records, self._schema = counted.view.records, schema.select(list(columns))
        self.names = sorted(self._schema.options.features or ())
        self.layouts = layouts_in(self._schema.schema)

    def read(self, payload: bytes, number: int) -> dict[Keys, Any]:
        """The values of the record of this number, with None for a missing one."""
        if not self.layouts:
            return {}
        numbers = np.array([number])
        origins = Origins(self._records.files, *self._records.numbering.find_all(numbers), numbers)
        batch, _ = decode_batch(self._schema, DecodeInput([ScanBlock(pack([payload]), origins)]))
        return {keys: column.item(0) for keys, column in batch_columns(batch).items()}


def fitting_schema(counted: Counted, depths: dict[str, int]) -> ResolvedSchema:
    """The sampled schema, or the exact one if the features' counts show that it is wrong."""
    source = counted.source
    query = Query(source.with_options(replace(source.options.quiet(), progress=False)))
    schema, options = query.schema(), query.options
    if options.schema is not None:
        return schema
    inferred = (x for x in depths if options.wants(x) and x not in options.overrides)
    fits = all(x in schema.types and schema.types[x].depth >= depths[x] for x in inferred)
    return schema if fits else query.exact_schema()
