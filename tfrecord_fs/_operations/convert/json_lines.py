"""JSON Lines as a table: one object a line, with bytes and NaN as `json_form` gives them."""

import codecs
import contextlib
import functools
import json
import math
import re
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import pyarrow as pa

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.errors import CorruptRecordError, OnDamage, SchemaError, report
from tfrecord_fs._base.threads import map_on_cores
from tfrecord_fs._formats.compression.codecs import Codec
from tfrecord_fs._formats.example.json_form import from_json_value
from tfrecord_fs._formats.example.limits import check_feature_count
from tfrecord_fs._formats.example.nested_values import (
    flatten_mapping,
    members_of,
    spread_empty_lists,
)
from tfrecord_fs._operations.convert.json_chunks import (
    Chunk,
    Columns,
    chunks_of,
    parse_regular,
    widened_schema,
)
from tfrecord_fs._operations.convert.json_fields import Field, SpelledFloat
from tfrecord_fs._operations.convert.json_structs import Shape, marked
from tfrecord_fs._query.arrow.encode import Rows
from tfrecord_fs._query.schemas.flattening import EMPTY
from tfrecord_fs._query.schemas.hive import folder_values
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._storage.store import File

Row: TypeAlias = dict[str, Any]
Part: TypeAlias = Columns | list[Row]  # a chunk, as Arrow or as Python has parsed it

_KEPT_BYTES = 64 * MIB  # of parsed values, below which a source is not read a second time
_OBJECT_BYTES = 16  # what Python's objects take for each byte of JSON
_BATCH_CELLS = 1 << 18
_MOST_DENSE = 256  # With more fields than this, a batch has only those that its lines have.
_MOST_REGULAR = 10_000  # the most fields for which Arrow's reader is tried
_SURROGATE = re.compile("[\ud800-\udfff]")  # A JSON escape can spell one, but UTF-8 cannot.
_LARGE_EXPONENT = re.compile(rb"[eE]\+?[0-9]{3}")


@dataclass(frozen=True)
class JsonOptions:
    """What is known of the lines before they are read.

    Attributes:
        keys: The types of the folders' keys, which become features of the lines that lack them.
        is_exact: Whether the types will be stored, so that strings and bools keep theirs.
        shape: The structs and maps of the folder that the rows will join.
        wanted: The type that the values of some features will get.
        tensors: The fields whose nested lists are one flat feature.
        always: The fields that every batch must have, or None for all of them.
    """

    keys: Mapping[str, pa.DataType] = field(default_factory=dict)
    is_exact: bool = False
    shape: Shape = field(default_factory=dict)
    wanted: Mapping[str, pa.DataType] = field(default_factory=dict)
    tensors: Collection[str] = ()
    always: Collection[str] | None = None


def read_json_lines(source: FileSet, columns: Sequence[str] | None, options: JsonOptions) -> Rows:
    """The files' objects as rows. A first pass finds the types, so `1` joins a later `1.5`."""
    return _Reader(source, columns, options).rows()


class _Reader:
    def __init__(
        self, source: FileSet, columns: Sequence[str] | None, options: JsonOptions
    ) -> None:
        self._source, self._columns, self._options = source, columns, options
        self._fields: dict[str, Field] = {}
        self._members: Mapping[str, Collection[str]] = {}
        self._regular: pa.Schema | None = None  # the nested types that Arrow's reader is given
        self._has_decimals = any(map(pa.types.is_decimal, options.wanted.values()))

    def rows(self) -> Rows:
        kept, room, total, fields = list[Part](), _KEPT_BYTES, 0, self._fields
        with contextlib.closing(self._parts(is_first=True)) as parts:
            for part, size in parts:
                total += len(part.lines if isinstance(part, Columns) else part)
                if (room := room - size) >= 0:
                    kept.append(part)
                else:
                    kept.clear()
        for seen in fields.values():
            seen.check_range()
            seen.check_rounding()
        # An empty list, or a null, may stand where other lines have objects.
        self._members = {x: y for x, y in members_of(fields).items() if not fields[x].has_values}
        for name in self._members:
            del fields[name]
        for name in self._columns or ():
            if total and not any(_is_chosen(x.removesuffix(EMPTY), [name]) for x in fields):
                raise SchemaError(f"{self._source.files[0].url}: no line has the field {name!r}")
        schema = pa.schema([(name, seen.arrow_type) for name, seen in fields.items()])
        again = kept if room >= 0 else (part for part, _ in self._parts(is_first=False))
        return Rows(schema, (x for part in again for x in self._batches(part)), total)

    def _parts(self, is_first: bool) -> Generator[tuple[Part, int], None, None]:
        """Each chunk's features and their size. The first pass gathers the fields' types."""
        reading = self._source.options if is_first else self._source.options.quiet()
        chunks = (x for file in self._source.files for x in chunks_of(file, reading.codec))

        def attempt(chunk: Chunk) -> tuple[Chunk, pa.Schema | None, Columns | None]:
            schema = self._regular
            return chunk, schema, parse_regular(chunk, schema)

        with contextlib.closing(map_on_cores(attempt, chunks)) as attempts:
            for chunk, schema, columns in attempts:
                if columns is None and schema is not self._regular:
                    columns = parse_regular(chunk, self._regular)
                if columns and (columns := self._completed(chunk.file, columns, is_first)):
                    yield columns, sum(x.get_total_buffer_size() for x in columns.arrays.values())
                else:
                    rows = self._parsed(chunk, reading.on_damage, is_first)
                    yield rows, _OBJECT_BYTES * len(chunk.data)

    def _completed(self, file: File, parsed: Columns, is_first: bool) -> Columns | None:
        """The chosen features with the folders' keys, or None if Python must parse the chunk."""
        arrays, lines = parsed
        url, folders = file.url, self._folders(file)
        if any(key in arrays and arrays[key].null_count for key in folders):
            return None
        arrays = {key: pa.repeat(x, len(lines)) for key, x in folders.items()} | arrays
        if self._columns is not None:
            arrays = {name: x for name, x in arrays.items() if is_kept(name, self._columns)}
        if not arrays.keys() <= {*self._fields, *self._members}:
            return None
        if is_first:
            added = {x: y for x, y in folders.items() if x in arrays and x not in parsed.arrays}
            self._see(from_json_value(added), _location(url, lines[0]))
            for name, array in arrays.items():
                self._fields[name].see_array(array, lambda row: _location(url, lines[row]))
        return Columns(arrays, lines)

    def _folders(self, file: File) -> Row:
        texts = folder_values(file)
        return {x: pa.scalar(texts.get(x)).cast(y).as_py() for x, y in self._options.keys.items()}

    def _parsed(self, chunk: Chunk, on_damage: OnDamage | None, is_first: bool) -> list[Row]:
        """The features of each line that is not blank."""
        folders, options = self._folders(chunk.file), self._options
        documents, rows = [], []
        for location, line, document in _documents(chunk, on_damage, self._has_decimals):
            documents.append(document)
            try:
                is_nested = b"{" in line[line.index(b"{") + 1 :]
                rows.append(row := self._features(folders | document, is_nested))
            except (ValueError, SchemaError, RecursionError) as cause:
                raise SchemaError(f"{location}: {cause}") from None
            if is_first:
                self._see(row, location)
        is_special = options.shape or options.tensors or self._has_decimals
        if is_first and documents and not is_special and len(self._fields) <= _MOST_REGULAR:
            self._regular = widened_schema(self._regular, documents)
        return rows

    def _features(self, document: Row, is_nested: bool) -> Row:
        columns, shape = self._columns, self._options.shape
        if columns is not None:
            document = {x: value for x, value in document.items() if _may_hold(x, columns)}
        for name in self._options.tensors:
            if isinstance(document.get(name), list):
                document[name] = list(_leaves(document[name]))
        row = from_json_value(marked(document, shape) if shape else document)
        if shape or is_nested:
            row = flatten_mapping(row)
        return row if columns is None else {x: y for x, y in row.items() if is_kept(x, columns)}

    def _see(self, row: Row, location: str) -> None:
        fields, options = self._fields, self._options
        for name, value in row.items():
            if name not in fields:
                if _SURROGATE.search(name):
                    raise SchemaError(f"{location}: the field name {name!r} is not valid Unicode")
                fields[name] = Field(name, options.is_exact, options.wanted.get(name))
                check_feature_count(len(fields))
            fields[name].see(value, location)

    def _batches(self, part: Part) -> Iterator[pa.RecordBatch]:
        fields, always = self._fields, self._options.always
        is_dense = always is None or len(fields) <= _MOST_DENSE
        least = dict.fromkeys(fields if is_dense else (x for x in always or () if x in fields))
        if isinstance(part, Columns):
            arrays, rows = dict(part.arrays), len(part.lines)
            for name in self._members.keys() & arrays.keys():
                arrays = dict.fromkeys(self._members[name], arrays.pop(name)) | arrays
            names = list(least | dict.fromkeys(arrays))
            columns = [fields[x].shape_array(arrays.get(x) or pa.nulls(rows)) for x in names]
            yield pa.record_batch(columns, names) if names else self._batch([{}] * rows, ())
            return
        some, present = [], dict(least)
        for row in part:
            spread_empty_lists(row, self._members)
            some.append({name: fields[name].shape(x) for name, x in row.items() if name in fields})
            present |= some[-1]
            if len(some) * len(present) >= _BATCH_CELLS:
                yield self._batch(some, present)
                some, present = [], dict(least)
        if some:
            yield self._batch(some, present)

    def _batch(self, rows: list[Row], names: Iterable[str]) -> pa.RecordBatch:
        row_type = pa.struct([(name, self._fields[name].arrow_type) for name in names])
        return pa.RecordBatch.from_struct_array(pa.array(rows, row_type))


def documents_in(
    file: File, codec: Codec | None, on_damage: OnDamage | None
) -> Iterator[tuple[str, bytes, Row]]:
    """The location, the text and the object of each line that is not blank."""
    return (x for chunk in chunks_of(file, codec) for x in _documents(chunk, on_damage))


def _documents(
    chunk: Chunk, on_damage: OnDamage | None, has_decimals: bool = False
) -> Iterator[tuple[str, bytes, Row]]:
    url, decoder = chunk.file.url, _decoder(has_decimals, bool(_LARGE_EXPONENT.search(chunk.data)))
    for number, line in enumerate(chunk.data.split(b"\n"), chunk.first):
        if not line.removeprefix(codecs.BOM_UTF8).strip():
            continue
        location = _location(url, number)
        try:
            document = _parse(line, decoder)
        except OverflowError as cause:
            raise SchemaError(f"{location}: {cause}") from None
        except (ValueError, RecursionError) as cause:
            error = CorruptRecordError(f"{location}: {cause}", url, None, number - 1, len(line))
            report([error], on_damage)
            continue
        yield location, line, document


def _location(url: str, line: int) -> str:
    return f"{url}: line {line:,}"


def _leaves(value: Any) -> Iterator[Any]:
    for item in value:
        yield from _leaves(item) if isinstance(item, list) else (item,)


def _is_chosen(feature: str, columns: Sequence[str]) -> bool:
    return any(feature == name or feature.startswith(name + "/") for name in columns)


def is_kept(feature: str, columns: Sequence[str]) -> bool:
    """Whether `columns` choose a feature. A struct's marker stays if any of its fields does."""
    is_marker = feature.endswith(EMPTY) and _may_hold(feature.removesuffix(EMPTY), columns)
    return is_marker or _is_chosen(feature, columns)


def _may_hold(key: str, columns: Sequence[str]) -> bool:
    return _is_chosen(key, columns) or any(name.startswith(key + "/") for name in columns)


def _parse(line: bytes, decoder: json.JSONDecoder) -> dict[str, Any]:
    try:
        document = decoder.decode(line.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8, which JSON Lines must be") from None
    except json.JSONDecodeError as error:
        cause = f"it is not one whole JSON object ({error.msg}, column {error.colno})"
        raise ValueError(cause) from None
    if isinstance(document, list):
        raise ValueError("it is a JSON array, not an object; JSON Lines has one object a line")
    if not isinstance(document, dict):
        raise ValueError("it is JSON, but not an object; JSON Lines has one object on each line")
    return document


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(document := dict(pairs)) < len(pairs):
        raise ValueError("an object has the same key twice")
    return document


def _finite(text: str) -> float:
    if math.isinf(number := float(text)):
        raise OverflowError(f"{text:.60} is too large for a float")
    return number


@functools.cache
def _decoder(has_decimals: bool, may_overflow: bool) -> json.JSONDecoder:
    parse_float = SpelledFloat if has_decimals else _finite if may_overflow else None
    return json.JSONDecoder(object_pairs_hook=_without_repeats, parse_float=parse_float)
