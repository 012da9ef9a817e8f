"""What workers do to read a partition. None of it shows a store's options in its `repr`."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd
import pyarrow as pa

from tfrecord_fs._arrow.options import SPECIAL_TYPES
from tfrecord_fs._arrow.pandas import DtypeBackend, to_pandas
from tfrecord_fs._arrow.schema import ResolvedSchema
from tfrecord_fs._pipeline import Fragment
from tfrecord_fs._scan.partitions import Partition, cut, narrowed
from tfrecord_fs._scan.passes import decode_batches
from tfrecord_fs._scan.scanning import Scanning
from tfrecord_fs._workers import Tuning


class Reader:
    """How any partition of a source becomes a frame."""

    def __init__(
        self,
        scanning: Scanning,
        plan: ResolvedSchema,
        backend: DtypeBackend,
        tuning: Tuning,
        columns: Sequence[str] | None = None,
    ) -> None:
        self.scanning, self.plan, self.backend, self.tuning = scanning, plan, backend, tuning
        self.columns = list(plan.schema.names if columns is None else columns)

    def select(self, columns: Sequence[str]) -> "Reader":
        """A reader that decodes only these columns."""
        schema, names = self.plan.schema, list(columns)
        if self.scanning.on_damage and set(names) <= SPECIAL_TYPES.keys():
            # Only decoding finds the records to skip, and the rows must not depend on the columns.
            names += [name for name in schema.names if name not in SPECIAL_TYPES][:1]
        options = replace(self.plan.options, columns=tuple(names))
        plan = replace(self.plan, options=options, schema=pa.schema(map(schema.field, names)))
        return Reader(self.scanning, plan, self.backend, self.tuning, columns)

    def frame(self, table: pa.Table) -> pd.DataFrame:
        return to_pandas(table.select(self.columns), self.backend, stable=True)


class Layout:
    """A source's partitions, and a token that changes whenever their content may."""

    def __init__(self, reader: Reader, partitions: Sequence[Partition], token: str) -> None:
        self.reader, self.partitions, self.token = reader, partitions, token

    def __dask_tokenize__(self) -> str:
        return self.token

    def __repr__(self) -> str:
        return f"<{len(self.partitions):,} partitions from {self.partitions[0].files[0].url} on>"


class Part:
    """One partition and its reader. `fragments` is what `cut` gave for its file."""

    def __init__(self, reader: Reader, partition: Partition) -> None:
        self._reader, self._partition = reader, partition

    def cut(self) -> list[Fragment]:
        with self._reader.tuning.applied():
            return cut(self._reader.scanning, self._partition.files[0], self._partition.parts)

    def count(self, fragments: Sequence[Fragment] | None) -> int:
        with self._reader.tuning.applied():
            return self._scanning(fragments).count()

    def read(self, fragments: Sequence[Fragment] | None, first_index: int) -> pd.DataFrame:
        reader, scanning = self._reader, self._scanning(fragments)
        with reader.tuning.applied():
            scan = scanning.batches(parallel=False)
            batches = decode_batches(
                reader.plan, scan, scanning.files, scanning.on_damage, first_index
            )
            return reader.frame(pa.Table.from_batches(batches, reader.plan.schema))

    def _scanning(self, fragments: Sequence[Fragment] | None) -> Scanning:
        if fragments is None:
            return replace(self._reader.scanning, files=self._partition.files)
        return narrowed(self._reader.scanning, [fragments[self._partition.part]])
