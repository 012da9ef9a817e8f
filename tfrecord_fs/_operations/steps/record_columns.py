"""Reads some columns of single records, so that steps have the values that a table shows."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from tfrecord_fs._base.nesting import Keys
from tfrecord_fs._formats.example.payloads import pack
from tfrecord_fs._operations.steps.numbering import Counted, Sample
from tfrecord_fs._query.arrow.decode import decode_batch
from tfrecord_fs._query.arrow.inputs import DecodeInput
from tfrecord_fs._query.arrow.numpy_columns import batch_columns, layouts_in
from tfrecord_fs._query.arrow.schema import ResolvedSchema
from tfrecord_fs._query.planner.query import Query
from tfrecord_fs._shards.sources.blocks import ScanBlock
from tfrecord_fs._shards.sources.views import Selected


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
        origins = self._records.origins(np.array([number]))
        batch, _ = decode_batch(self._schema, DecodeInput([ScanBlock(pack([payload]), origins)]))
        return {keys: column.item(0) for keys, column in batch_columns(batch).items()}


def fitting_schema(counted: Counted, samples: Iterable[Sample]) -> ResolvedSchema:
    """The schema of the whole view, from the few records that show each feature's type."""
    source, numbers = counted.source, np.array(sorted({x.number for x in samples}), np.int64)
    view = Selected(counted.view.records, numbers)
    return Query(replace(source, view=view, options=source.options.quiet())).exact_schema()
