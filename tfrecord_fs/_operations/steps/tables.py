"""Some features of some steps as a table, for filters and statistics."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._base.nesting import Keys
from tfrecord_fs._formats.example.arrays import arrow_of, is_list, split_lists
from tfrecord_fs._operations.steps.numbering import Counted
from tfrecord_fs._query.planner.query import Query
from tfrecord_fs._query.schemas.options import INDEX
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.sources.views import Selected

STEP = "__step"


class StepTables:
    """Reads the episodes' columns as any table is read, so it uses stored columns and parts."""

    def __init__(self, counted: Counted, starts: Int64s, of_steps: Mapping[str, Keys]) -> None:
        self._counted, self._starts, self._of_steps = counted, starts, of_steps
        self._queries: dict[tuple[str, ...], Query] = {}

    def table(self, numbers: Int64s, names: Sequence[str]) -> pa.RecordBatch:
        """A row for each of these rising steps. A feature of the steps has the step's own value."""
        positions = np.searchsorted(self._starts, numbers, "right") - 1
        is_first = np.diff(positions, prepend=-1) > 0
        episodes, rows = positions[is_first], np.cumsum(is_first) - 1
        steps = numbers - self._starts[positions]
        places = {x: self._of_steps.get(x, (x,)) for x in names if x not in (STEP, INDEX)}
        stored = self._episodes(episodes, tuple(dict.fromkeys(str(x[0]) for x in places.values())))
        fields = [pa.field(INDEX, pa.int64()), pa.field(STEP, pa.int64())]
        arrays = [arrow_of(self._counted.numbers[positions]), arrow_of(steps)]
        for name, (column, *inner) in places.items():
            field, array = stored.field(column).with_name(name), stored[column].combine_chunks()
            if name in self._of_steps:
                offsets, array = _steps_of(array)
                for key in inner:
                    array = array.flatten()[array.type.get_field_index(key)]
                counts = np.diff(self._starts)[episodes]
                if len(wrong := np.flatnonzero(np.diff(offsets) != counts)):
                    raise SchemaError(
                        f"in {self._counted.reference(episodes[wrong[0]])}, feature {field.name!r} "
                        f"does not have the episode's {counts[wrong[0]]:,} steps"
                    )
                arrays.append(array.take(arrow_of(offsets[rows] + steps)))
            else:
                arrays.append(array.take(arrow_of(rows)))
            fields.append(field.with_type(array.type).with_nullable(True))
        return pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields))

    def _episodes(self, positions: Int64s, names: tuple[str, ...]) -> pa.Table:
        if not names:
            return pa.table({})
        source = self._counted.source
        # Each episode must give a row, so damage is never skipped.
        source = source.with_options(on_damage=None, progress=False)
        description = replace(source.description, table_shape={}, paths=None)
        if names not in self._queries:
            self._queries[names] = Query(replace(source, description=description), columns=names)
            self._queries[names].schema()
        query = self._queries[names]
        view = Selected(self._counted.view.records, self._counted.numbers[positions])
        return query.over(replace(query.source, view=view)).table()


def _steps_of(array: pa.Array) -> tuple[Int64s, pa.Array]:
    """The offsets of each episode's steps, and the values of all steps."""
    if isinstance(array.type, pa.FixedShapeTensorType):  # The sequence has a declared length.
        count, *shape = array.type.shape
        values = array.storage.flatten()
        for size in reversed(shape):
            values = pa.FixedSizeListArray.from_arrays(values, size)
        return np.arange(len(array) + 1) * count, values
    return (
        split_lists(array) if is_list(array.type) else (np.zeros(len(array) + 1, np.int64), array)
    )
