"""A source as a `pyarrow.dataset.Dataset`, into which DuckDB and pyarrow push their work."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, Unpack

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.fs

from tfrecord_fs._base.arguments import check_count
from tfrecord_fs._base.keywords import expand_keywords
from tfrecord_fs._engines.scan import Batches, EngineScan
from tfrecord_fs._formats.example.arrays import empty_batch, empty_table
from tfrecord_fs._query.filters.filters import filter_names
from tfrecord_fs._query.planner.query import Query
from tfrecord_fs._query.schemas.taking import take_rows
from tfrecord_fs._shards.sources.keywords import ReaderOptions
from tfrecord_fs._shards.sources.opening import Source

_Columns = Sequence[str] | Mapping[str, pc.Expression] | None
_NOT_NATIVE = (
    "Arrow's own scanner cannot read TFRecords; use the scanner() or to_table() method of the "
    "dataset from scan_arrow"
)


@expand_keywords
def scan_arrow(
    source: Source,
    *,
    limit: int | None = None,
    **options: Unpack[ReaderOptions],
) -> ds.Dataset:
    """Open Examples as a lazy Arrow dataset, for DuckDB and pyarrow.

    A query decodes only the columns that it uses, and its filters prune folders, shards and
    records. The types come from the stored columns, or else from a sample. Unless `columns` or a
    whole `schema` fixes the order, a stored column comes first, so that `count(*)` reads no shard.

    Args:
        source: The files, as in `list_files`, or a `Dataset` that has no `map`.
        limit: Read only so many rows.

    Returns:
        A dataset that can be pickled, and read any number of times, also concurrently.

    Raises:
        SchemaError: A filter does not fit its columns or, on reading, a record its types.
        ValueError: The source is a pipe.

    Example:
        >>> import duckdb
        >>> _ = tfr.write_table({"label": [3, 5, 3]}, "train.tfrecord")
        >>> records = tfr.scan_arrow("train.tfrecord")
        >>> database = duckdb.connect()
        >>> _ = database.register("records", records)
        >>> database.sql("select count(*) from records where label = 3").fetchall()
        [(2,)]
    """
    return RecordDataset(EngineScan.of(Query.open(source, options), limit))


class RecordDataset(ds.UnionDataset):
    """Arrow's `Dataset` interface over a scan.

    The C++ object behind it has the same schema and one file that cannot be opened. So code that
    bypasses these methods gets an error, and neither a null pointer nor an empty result.

    Attributes:
        failure: The last error of a scan, for a caller whose engine keeps only its message.
    """

    def __init__(self, scan: EngineScan, names: Sequence[str] | None = None) -> None:
        if names is None:
            has_order = scan.query.options.columns is not None
            names = scan.schema.names if has_order else scan.names_for_counting()
        schema = pa.schema(map(scan.schema.field, names), scan.schema.metadata)
        unreadable = ds.FileSystemDataset.from_paths(
            [f"{os.path.abspath(os.devnull)}/{_NOT_NATIVE}"],
            schema=schema,
            format=ds.IpcFileFormat(),
            filesystem=pyarrow.fs.LocalFileSystem(),
        )
        super().__init__(schema, [unreadable])
        self._scan = scan
        self.failure: Exception | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return RecordDataset, (self._scan, self.schema.names)

    def __repr__(self) -> str:
        return f"<Arrow dataset of {len(self.schema):,} columns from {self._scan.url} on>"

    def filter(self, expression: pc.Expression) -> "RecordDataset":
        return RecordDataset(self._scan.where(expression), self.schema.names)

    def scanner(self, columns: _Columns = None, filter: Any = None, **options: Any) -> Any:
        """A scanner that reads on its caller's thread, as often as it is asked.

        `pyarrow.dataset.write_dataset` takes only Arrow's own class, and asks with `use_threads`.
        That scanner reads ahead on Arrow's threads, and can be used once.
        """
        scanner = self._scanner(columns, filter, **options)
        if "use_threads" not in options:
            return scanner
        return ds.Scanner.from_batches(scanner.to_reader(), use_threads=options["use_threads"])

    def to_batches(self, *arguments: Any, **options: Any) -> Batches:
        return self._scanner(*arguments, **options).to_batches()

    def to_table(self, *arguments: Any, **options: Any) -> pa.Table:
        return self._scanner(*arguments, **options).to_table()

    def head(self, num_rows: int, *arguments: Any, **options: Any) -> pa.Table:
        return self._scanner(*arguments, **options).head(num_rows)

    def take(self, indices: Any, *arguments: Any, **options: Any) -> pa.Table:
        return self._scanner(*arguments, **options).take(indices)

    def count_rows(self, *arguments: Any, **options: Any) -> int:
        return self._scanner([], *arguments, **options).count_rows()

    def sort_by(self, sorting: Any, **options: Any) -> ds.Dataset:
        return _in_memory(self).sort_by(sorting, **options)

    def join(self, right_dataset: ds.Dataset, *arguments: Any, **options: Any) -> ds.Dataset:
        return _in_memory(self).join(_in_memory(right_dataset), *arguments, **options)

    def join_asof(self, right_dataset: ds.Dataset, *arguments: Any, **options: Any) -> ds.Dataset:
        return _in_memory(self).join_asof(_in_memory(right_dataset), *arguments, **options)

    def replace_schema(self, schema: pa.Schema) -> NoReturn:
        raise NotImplementedError(
            "a dataset from scan_arrow cannot take another schema or be part of a union; give "
            "scan_arrow the schema, or a list of all the sources"
        )

    def get_fragments(self, filter: pc.Expression | None = None) -> NoReturn:
        raise NotImplementedError("a dataset from scan_arrow has no fragments; use to_batches()")

    @property
    def children(self) -> NoReturn:
        raise AttributeError("a dataset from scan_arrow has no children; use to_batches()")

    def _scanner_options(self, options: Any) -> NoReturn:
        """pyarrow calls this before a scan in C++, as in `Scanner.from_dataset`."""
        raise NotImplementedError(_NOT_NATIVE)

    def _scanner(
        self,
        columns: _Columns = None,
        filter: pc.Expression | None = None,
        batch_size: int | None = None,
        **tuning: Any,
    ) -> "RecordScanner":
        # Arrow's tuning options have no effect here, but Arrow refuses those that it does not know.
        ds.dataset(empty_table(self.schema)).scanner(**tuning)
        check_count("batch_size", batch_size, 1)
        return RecordScanner(self, self._scan.where(filter), columns, batch_size)


def _in_memory(dataset: ds.Dataset) -> ds.Dataset:
    return ds.dataset(dataset.to_table()) if isinstance(dataset, RecordDataset) else dataset


class RecordScanner:
    """The methods of Arrow's `Scanner`, whose class cannot be extended safely from Python."""

    def __init__(
        self, dataset: RecordDataset, scan: EngineScan, columns: _Columns, batch_size: int | None
    ) -> None:
        self._dataset, self._scan, self._batch_size = dataset, scan, batch_size
        self.dataset_schema = dataset.schema
        self._computed = dict(columns) if isinstance(columns, Mapping) else None
        if self._computed is not None:
            used = (name for x in self._computed.values() for name in filter_names(x))
            columns = list(dict.fromkeys(used))
        elif isinstance(columns, str):
            raise TypeError("columns takes a list of names, or a mapping of names to expressions")
        self._names = list(dataset.schema.names if columns is None else columns)
        scan.check_names(self._names)
        empty = empty_batch(scan.schema).select(self._names)
        self.projected_schema = self._projected(empty).schema

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.to_reader().__arrow_c_stream__(requested_schema)

    def to_reader(self) -> pa.RecordBatchReader:
        return pa.RecordBatchReader.from_batches(self.projected_schema, self.to_batches())

    def to_batches(self) -> Batches:
        return self._batches(None)

    def to_table(self) -> pa.Table:
        return pa.Table.from_batches(self.to_batches(), self.projected_schema)

    def head(self, num_rows: int) -> pa.Table:
        check_count("num_rows", num_rows, 0)
        return pa.Table.from_batches(self._batches(num_rows), self.projected_schema)

    def take(self, indices: Any) -> pa.Table:
        """The rows with these numbers. The scan stops after the highest."""
        given = indices if isinstance(indices, pa.Array | pa.ChunkedArray) else pa.array(indices)
        if given.null_count:
            raise ValueError(f"{self._scan.url}: a row number cannot be null")
        wanted, order = np.unique(given.cast(pa.int64()).to_numpy(), return_inverse=True)
        kept, first = [], 0
        for batch in self._batches(int(wanted.max(initial=-1)) + 1):
            start, stop = np.searchsorted(wanted, [first, first + len(batch)])
            kept.append(take_rows(batch, wanted[start:stop] - first))
            first += len(batch)
        if len(outside := wanted[(wanted < 0) | (wanted >= first)]):
            raise IndexError(f"{self._scan.url}: the scan has no row {outside[0]:,}")
        return take_rows(pa.Table.from_batches(kept, self.projected_schema), order)

    def count_rows(self) -> int:
        return self._scan.count()

    def scan_batches(self) -> NoReturn:
        raise NotImplementedError("a dataset from scan_arrow has no fragments; use to_batches()")

    def _projected(self, batch: pa.RecordBatch) -> pa.Table:
        table = pa.Table.from_batches([batch])
        if self._computed is None:
            return table
        return ds.dataset(table).to_table(columns=self._computed, use_threads=False)

    def _batches(self, limit: int | None) -> Batches:
        try:
            with contextlib.closing(self._scan.batches(self._names, limit)) as batches:
                for batch in batches:
                    yield from self._projected(batch).to_batches(self._batch_size)
        except Exception as error:
            self._dataset.failure = error
            raise
