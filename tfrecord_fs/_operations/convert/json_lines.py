"""JSON Lines as a table: one object a line, with bytes and NaN as `json_form` gives them."""

import codecs
import contextlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from tfrecord_fs._base.config import MIB, settings
from tfrecord_fs._base.errors import CorruptRecordError, LimitError, OnDamage, SchemaError, warn
from tfrecord_fs._formats.compression.codecs import HEAD_BYTES, Codec, by_magic, decompress
from tfrecord_fs._formats.example.feature_types import SEQUENCE, nest
from tfrecord_fs._formats.example.json_form import from_json_value, to_json, to_json_value
from tfrecord_fs._formats.example.limits import check_feature_count
from tfrecord_fs._formats.example.nested_values import (
    flatten_mapping,
    members_of,
    spread_empty_lists,
)
from tfrecord_fs._formats.framing.cursor import Cursor
from tfrecord_fs._operations.convert.json_structs import Shape, marked
from tfrecord_fs._query.arrow.encode import Rows
from tfrecord_fs._query.schemas.flattening import EMPTY
from tfrecord_fs._query.schemas.hive import folder_values
from tfrecord_fs._storage.downloads import ByteRange, downloads
from tfrecord_fs._storage.store import File

_BATCH_BYTES = MIB  # As Python objects, the values take many times that.
_BATCH_CELLS = 1 << 20
_ARROW_TYPES: dict[type | None, pa.DataType] = {
    None: pa.null(),
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    bytes: pa.binary(),
}
_NUMBERS, _TEXTS = (bool, int, float), (str, bytes)  # Each kind can hold those before it.
_START_BYTES = 4096
_SURROGATE = re.compile("[\ud800-\udfff]")  # A JSON escape can spell one, but UTF-8 cannot.
# How files that are often taken for JSON Lines start, and what to tell the user.
_OTHER_LAYOUTS = {
    re.compile(rb"\s*\[\s*(\{|\n)"): (
        "it is a JSON array, not JSON Lines, which has one object on each line; "
        "`jq -c '.[]'` converts it"
    ),
    re.compile(rb'\s*\{\s*\n\s*"'): (
        "it is indented JSON, not JSON Lines, which has one whole object on each line; "
        "`jq -c .` converts it"
    ),
    re.compile(rb"\xff\xfe|\xfe\xff"): "it is UTF-16, not UTF-8, which JSON Lines must be",
}


def write_json_lines(batches: Iterable[pa.RecordBatch], emit: Callable[[bytes], object]) -> None:
    """Pass each row to `emit` as a line of JSON, about a MiB of values at a time."""
    encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=str).encode
    for batch in batches:
        step = len(batch) * _BATCH_BYTES // (batch.get_total_buffer_size() + 1) + 1
        for start in range(0, len(batch), step):
            rows = _as_objects(batch.slice(start, step))
            emit("".join(encode(to_json_value(row)) + "\n" for row in rows).encode())


def _as_objects(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = [{} for _ in range(len(batch))]
    for field, column in zip(batch.schema, batch.columns, strict=True):
        if field.type == pa.time64("ns"):  # Python's times end at microseconds.
            column = column.cast(pa.string())
        try:
            values = column.to_pylist()
        except OverflowError:
            raise SchemaError(
                f"column {field.name!r} has a value out of the range of dates and times, read as "
                f"{field.type}; is that its unit?"
            ) from None
        name = field.name
        for row, value in zip(rows, values, strict=True):
            row[name] = value
    return rows


def read_json_lines(
    files: Sequence[File],
    columns: Sequence[str] | None,
    codec: Codec | None,
    on_damage: OnDamage | None,
    is_exact: bool,
    shape: Shape,
    keys: Mapping[str, pa.DataType],
) -> Rows:
    """The files' objects. They are read twice: first for the types, so that `1` and `1.5` agree.

    With `is_exact` the types will be stored, so strings and bools keep theirs. `shape` has the
    structs and maps of the folder that the rows will join.
    """
    fields: dict[str, _Field] = {}
    total = 0
    for location, _, row in _objects(files, columns, codec, on_damage, shape, keys):
        total += 1
        for name, value in row.items():
            if name not in fields:
                if _SURROGATE.search(name):
                    raise SchemaError(f"{location}: the field name {name!r} is not valid Unicode")
                fields[name] = _Field(name, is_exact)
                check_feature_count(len(fields))
            fields[name].see(value, location)
    for field in fields.values():
        field.check_range()
        field.check_rounding()
    # An empty list, or a null, may stand where other lines have objects.
    members = {x: inner for x, inner in members_of(fields).items() if not fields[x].has_values}
    for name in members:
        del fields[name]
    for name in columns or ():
        if total and not any(_is_chosen(x.removesuffix(EMPTY), [name]) for x in fields):
            raise SchemaError(f"{files[0].url}: no line has the field {name!r}")
    schema = pa.schema([(name, field.arrow_type) for name, field in fields.items()])

    def batches() -> Iterator[pa.RecordBatch]:
        rows, size = [], 0
        quietly = on_damage and (lambda error: None)
        for _, length, row in _objects(files, columns, codec, quietly, shape, keys):
            spread_empty_lists(row, members)
            rows.append({name: fields[name].shape(x) for name, x in row.items() if name in fields})
            size += length
            if size >= _BATCH_BYTES or len(rows) * len(fields) >= _BATCH_CELLS:
                yield _batch(rows, schema)
                rows, size = [], 0
        yield _batch(rows, schema)

    return Rows(schema, batches(), total)


def _batch(rows: list[dict[str, Any]], schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_struct_array(pa.array(rows, pa.struct(schema)))


class _Field:
    """What the lines so far have shown of one field."""

    def __init__(self, name: str, is_exact: bool) -> None:
        self._name, self._is_exact = name, is_exact
        self._kind: type | None = None
        self._kind_location = ""
        self._depth = 0
        self._value_depths: set[int] = set()
        self._lowest = self._highest = 0  # of the integers
        self._range_location = ""  # of the last line that changed either
        self._long_integer: tuple[int, str] | None = None  # one that no float64 equals, and where

    @property
    def has_values(self) -> bool:
        return self._kind is not None

    @property
    def arrow_type(self) -> pa.DataType:
        is_unsigned = self._kind is int and self._highest >= 2**63
        return nest(pa.uint64() if is_unsigned else _ARROW_TYPES[self._kind], self._depth)

    def see(self, value: Any, location: str, depth: int = 0) -> None:
        """Widen the type to hold a value that is inside `depth` lists, or raise `SchemaError`."""
        if value is None:
            return
        if isinstance(value, list):
            self._depth = max(self._depth, depth + 1)
            if depth == SEQUENCE:
                raise self._error(location, "its lists are nested more than two deep")
            may_hold_null = self._is_exact or (
                not depth and all(isinstance(x, list | None) for x in value)
            )
            if not may_hold_null and None in value:
                raise self._error(location, "a list holds a null, which an Example cannot")
            for item in value:
                self.see(item, location, depth + 1)
        else:
            self._value_depths.add(depth)
            self._see_kind(value, location)
        if self._depth == SEQUENCE and not self._value_depths <= {SEQUENCE}:
            raise self._error(location, "it mixes lists of lists with plain values")

    def _see_kind(self, value: Any, location: str) -> None:
        kind = self._kind_of(value)
        if kind is int and not self._lowest <= value <= self._highest:
            self._widen_range(value, location)
        if kind is int and float(value) != value:
            self._long_integer = self._long_integer or (value, location)
        if kind is self._kind:
            return
        family: tuple[type, ...] = _TEXTS if kind in _TEXTS else _NUMBERS
        if self._kind is not None and self._kind not in family:
            here, there = ("text", "a number") if kind in _TEXTS else ("a number", "text")
            raise self._error(location, f"it is {here}, but {there} in {self._kind_location}")
        if self._kind is None or family.index(kind) > family.index(self._kind):
            self._kind, self._kind_location = kind, location

    def _widen_range(self, value: int, location: str) -> None:
        """Only a stored schema can tell a uint64 from the int64 that holds its bits."""
        if not -(2**63) <= value < (2**64 if self._is_exact else 2**63):
            types = "an int64 or a uint64" if self._is_exact else "an int64"
            raise self._error(location, f"{value} does not fit in {types}")
        self._lowest, self._highest = min(self._lowest, value), max(self._highest, value)
        self._range_location = location

    def check_range(self) -> None:
        if self._kind is int and self._lowest < 0 and self._highest >= 2**63:
            cause = f"no type of integer holds both {self._lowest} and {self._highest}"
            raise self._error(self._range_location, cause)

    def check_rounding(self) -> None:
        """Refuse an integer that the field's floats would change. In float32, only warn of it."""
        if self._kind is float and self._long_integer:
            value, location = self._long_integer
            cause = f"{value} loses digits as a float, which the field is in {self._kind_location}"
            if self._is_exact:
                raise self._error(location, cause)
            warn(str(self._error(location, cause)))

    def _kind_of(self, value: Any) -> type:
        if not self._is_exact:
            return int if isinstance(value, bool) else type(value)
        return str if isinstance(value, bytes) and isinstance(to_json(value), str) else type(value)

    def shape(self, value: Any) -> Any:
        """The value in the field's type. In a field of lists, a bare value becomes a list."""
        if self._depth and not isinstance(value, list | None):
            value = [value]
        elif not self._depth and value == []:  # It stands for an empty list of objects.
            return None
        return self._convert(value)

    def _convert(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._convert(item) for item in value]
        if value is None or self._kind is None or self._kind in _TEXTS:
            return value
        return self._kind(value)

    def _error(self, location: str, cause: str) -> SchemaError:
        return SchemaError(f"{location}: field {self._name!r}: {cause}")


def documents_in(
    file: File, codec: Codec | None, on_damage: OnDamage | None
) -> Iterator[tuple[str, bytes, dict[str, Any]]]:
    """The location, the text and the object of each line that is not blank."""
    url = file.url
    for number, line in enumerate(_lines(file, codec), 1):
        if not line.removeprefix(codecs.BOM_UTF8).strip():
            continue
        location = f"{url}: line {number:,}"
        try:
            document = _parse(line)
        except (ValueError, RecursionError) as cause:
            error = CorruptRecordError(f"{location}: {cause}", url, None, number - 1, len(line))
            if on_damage is None:
                raise error from None
            on_damage(error)
            continue
        yield location, line, document


def _objects(
    files: Sequence[File],
    columns: Sequence[str] | None,
    codec: Codec | None,
    on_damage: OnDamage | None,
    shape: Shape,
    keys: Mapping[str, pa.DataType],
) -> Iterator[tuple[str, int, dict[str, Any]]]:
    """The location, the size and the features of each line that is not blank."""
    for file in files:
        texts = folder_values(file)
        folders = {key: pa.scalar(texts.get(key)).cast(x).as_py() for key, x in keys.items()}
        for location, line, document in documents_in(file, codec, on_damage):
            document = folders | document
            if columns is not None:
                document = {x: value for x, value in document.items() if _may_hold(x, columns)}
            try:
                row = from_json_value(marked(document, shape) if shape else document)
                if shape or b"{" in line[line.index(b"{") + 1 :]:
                    row = flatten_mapping(row)
                if columns is not None:
                    row = {name: value for name, value in row.items() if is_kept(name, columns)}
            except (ValueError, SchemaError, RecursionError) as cause:
                raise SchemaError(f"{location}: {cause}") from None
            yield location, len(line), row


def _is_chosen(feature: str, columns: Sequence[str]) -> bool:
    return any(feature == name or feature.startswith(name + "/") for name in columns)


def is_kept(feature: str, columns: Sequence[str]) -> bool:
    """Whether `columns` choose a feature. A struct's marker stays if any of its fields does."""
    is_marker = feature.endswith(EMPTY) and _may_hold(feature.removesuffix(EMPTY), columns)
    return is_marker or _is_chosen(feature, columns)


def _may_hold(key: str, columns: Sequence[str]) -> bool:
    return _is_chosen(key, columns) or any(name.startswith(key + "/") for name in columns)


def _parse(line: bytes) -> dict[str, Any]:
    try:
        document = _decode(line.decode("utf-8-sig"))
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


_decode = json.JSONDecoder(object_pairs_hook=_without_repeats).decode


def _lines(file: File, codec: Codec | None) -> Iterator[bytes]:
    start = bytearray()  # of a line that goes on in the next chunk
    with contextlib.closing(downloads([ByteRange(file)])) as sources:
        stored = Cursor(next(sources), 0)
        text = Cursor(decompress(stored, codec or by_magic(stored.peek(HEAD_BYTES))))
        _refuse_other_layouts(file, bytes(text.peek(_START_BYTES)))
        for chunk in text.chunks(1 << 63):
            first, *others = bytes(chunk).split(b"\n")
            start += first
            if others:
                yield bytes(start)
                yield from others[:-1]
                start = bytearray(others[-1])
            elif len(start) > settings.max_record_bytes:
                raise LimitError(f"{file.url}: a line is longer than max_record_bytes")
        if damage := text.take_break():
            raise CorruptRecordError(f"{file.url}: {damage.cause}", file.url)
    yield bytes(start)


def _refuse_other_layouts(file: File, head: bytes) -> None:
    """Refuse the file whole: skipping its bad lines would keep a few objects and lose the rest."""
    for layout, cause in _OTHER_LAYOUTS.items():
        if layout.match(head.removeprefix(codecs.BOM_UTF8)):
            raise CorruptRecordError(f"{file.url}: {cause}", file.url)
