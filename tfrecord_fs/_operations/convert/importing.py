"""Reads Parquet or JSON Lines as rows to write, in this process or on a worker."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import pyarrow as pa

from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._formats.example.arrays import empty_batch, is_bytes
from tfrecord_fs._operations.convert.formats import Format
from tfrecord_fs._operations.convert.json_lines import JsonOptions, is_kept, read_json_lines
from tfrecord_fs._operations.convert.json_structs import shape_of
from tfrecord_fs._operations.convert.json_types import in_types, number_types, widened
from tfrecord_fs._operations.convert.parquet import read_parquet
from tfrecord_fs._query.arrow.encode import Rows
from tfrecord_fs._query.planner.planner import ScanPlan
from tfrecord_fs._query.planner.query import Query
from tfrecord_fs._query.schemas.assembling import feature_leaves
from tfrecord_fs._query.schemas.flattening import has_struct, leaf_type, plain_type
from tfrecord_fs._query.schemas.hive import folder_types
from tfrecord_fs._query.schemas.options import TableOptions, types_of
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._shards.sources.keywords import SchemaLike
from tfrecord_fs._writing.fitting import required_fields
from tfrecord_fs._writing.table_writer import TableWriter

if TYPE_CHECKING:
    from tfrecord_fs._query.filters.filters import Filter

_JSON_NUMBERS = (pa.int64(), pa.float64())


@dataclass(frozen=True)
class Importer:
    """The rows of a source in another format that a conversion asks for."""

    reads: Format
    options: TableOptions
    filter: "Filter | None"
    schema: SchemaLike
    json: JsonOptions = field(default_factory=JsonOptions)  # Its `keys` are for Parquet too.
    folder_types: Mapping[str, pa.DataType] = field(default_factory=dict)  # for JSON Lines

    @classmethod
    def of(cls, reads: Format, query: Query, schema: SchemaLike, writer: TableWriter) -> Self:
        given, stored = types_of(schema), writer.folder_types
        types = stored.types | given
        # A key that is text in `schema` or in the target stays so even if it is digits, as `01234`.
        known = {**stored.key_types, **types}
        texts = {name: pa.string() for name, x in known.items() if is_bytes(plain_type(x))}
        keys = {key: texts.get(key, x) for key, x in folder_types(query.source.files).items()}
        leaves = feature_leaves(types.items())
        # Only a float32 that the caller asks for accepts rounding, and not one of the folder.
        wanted = {x: y for x, y in leaves.items() if pa.types.is_decimal(y) or x in given}
        tensors = [x for x, y in types.items() if isinstance(y, pa.FixedShapeTensorType)]
        is_dense = query.filter or any(required_fields(stored.fields.values()))
        json = JsonOptions(
            keys, writer.is_exact, {}, wanted, tensors, None if is_dense else writer.keys
        )
        return cls(reads, replace(query.options, format=writer.format), query.filter, schema, json)

    def open(self, source: FileSet, writer: TableWriter) -> tuple[Self, Rows]:
        """The rows to write, and the importer that gives workers the same types."""
        if self.reads != "jsonl" or isinstance(self.schema, pa.Schema):
            return self, self._matching(source, self.json)
        given, url, json = types_of(self.schema), source.files[0].url, self.json
        if json.is_exact:
            _refuse_fields_of_structs(given, writer.folder_types.types, url)
            types = {
                name: data_type
                for name, data_type in writer.folder_types.types.items()
                if not any(x == name or x.startswith(name + "/") for x in given)
            }
            structs = {name: x for name, x in given.items() if has_struct(x)}
            rows = self._matching(source, json := replace(json, shape=shape_of(types | structs)))
            types = widened(types, rows.schema, url) | structs
        else:
            rows = self._matching(source, json)
            numbers = {x.name for x in rows.schema if leaf_type(x.type) in _JSON_NUMBERS}
            types = number_types(rows.schema, writer.folder_kinds(numbers - given.keys()))
        return replace(self, folder_types=types, json=json), in_types(rows, types, url)

    def _matching(self, source: FileSet, json: JsonOptions) -> Rows:
        """The matching rows. The filter sees the source's own types."""
        columns = self.options.columns
        if self.filter is None:
            return self._read(source, columns, json)
        read = columns and self.options.choosing([*columns, *self.filter.names]).columns
        schema, batches, _ = self._read(source, read, json)
        url = source.files[0].url
        matches = self.filter.fitted(schema, url).matching_rows
        matches(empty_batch(schema), url)
        if columns and self.options.format.message and self.reads == "jsonl":
            chosen = self._read(source, columns, json).schema  # without the filter's branches
            rows = (x.take(matches(x, url)).select(chosen.names).cast(chosen) for x in batches)
            return Rows(chosen, rows, None)
        names = [x for x in schema.names if not columns or self._is_chosen(x, columns)]
        kept = (batch.select(names).take(matches(batch, url)) for batch in batches)
        return Rows(pa.schema(map(schema.field, names)), kept, None)

    def _is_chosen(self, name: str, columns: Sequence[str]) -> bool:
        """JSON objects have been flattened by now, while Parquet's structs are whole columns."""
        return is_kept(name, columns) if self.reads == "jsonl" else name in columns

    def _read(self, source: FileSet, columns: Sequence[str] | None, json: JsonOptions) -> Rows:
        if self.reads == "parquet":
            return read_parquet(source.files, columns, json.keys)
        if message := self.options.format.message:
            from tfrecord_fs._operations.convert.json_messages import read_json_messages

            return read_json_messages(source, message, columns, json.keys)
        return read_json_lines(source, columns, json)

    @contextlib.contextmanager
    def on_worker(self, common: pa.Schema, plan: ScanPlan) -> Iterator[tuple[Rows, SchemaLike]]:
        """One worker's rows, and the types to cast them to. `common` has those of all rows."""
        files = [fragment.file for task in plan.tasks for fragment in task.fragments]
        schema = self.schema
        rows = Rows(common, [], 0)
        if files:
            rows = self._matching(FileSet(files, plan.tasks[0].options), self.json)
            rows = in_types(rows, self.folder_types, files[0].url)
        if not isinstance(schema, pa.Schema):
            types = {**types_of(common), **types_of(schema)}
            lacking = set(common.names).difference(rows.schema.names)
            schema = {name: types[name] for name in types.keys() - lacking}
        yield rows, schema


def _refuse_fields_of_structs(
    given: Iterable[str], folder_types: Mapping[str, pa.DataType], url: str
) -> None:
    for column in shape_of(folder_types):
        for name in given:
            if name.startswith(column + "/"):
                raise SchemaError(
                    f"{url}: schema names {name!r}, which lies inside the folder's column "
                    f"{column!r}; give that column's whole type, with schema={{{column!r}: type}}"
                )
