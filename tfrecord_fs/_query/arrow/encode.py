"""Encodes the rows of frames and Arrow streams as payloads."""

import collections
import contextlib
import math
import sys
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfrecord_fs._base.config import KIB, MIB
from tfrecord_fs._base.errors import LimitError, SchemaError, TFRecordError, warn
from tfrecord_fs._base.threads import map_on_cores
from tfrecord_fs._formats.example.arrays import (
    empty_batch,
    holds_type,
    is_bytes,
    is_list,
    size_of,
    unwrap,
)
from tfrecord_fs._formats.example.casting import CAST_ERRORS
from tfrecord_fs._formats.example.encoding import encode_columns, payload_array, payloads_of
from tfrecord_fs._formats.example.feature_types import SEQUENCE, Kind, Storage
from tfrecord_fs._formats.example.format import EXAMPLES
from tfrecord_fs._formats.example.nested_types import NO_LIST_VIEW_CASTS, is_list_view
from tfrecord_fs._formats.example.payloads import Payloads, RecordRef, pack
from tfrecord_fs._formats.example.rounding import RoundingError
from tfrecord_fs._formats.example.stored import Stored, as_float32, store
from tfrecord_fs._formats.payload_format import PayloadFormat
from tfrecord_fs._query.arrow.inputs import INPUT_ROWS
from tfrecord_fs._query.schemas.assembling import feature_leaves
from tfrecord_fs._query.schemas.flattening import (
    EMPTY,
    NULLS,
    flatten,
    leaf_type,
    plain_array,
    plain_type,
)
from tfrecord_fs._query.schemas.options import (
    RECORD,
    SPECIAL_TYPES,
    UNNAMED_INDEX,
    types_of,
)
from tfrecord_fs._query.schemas.stored_schema import StoredSchema, TypeNotes, categories_of
from tfrecord_fs._query.schemas.unifying import with_leaf_type
from tfrecord_fs._shards.sources.keywords import SchemaLike

# Wide tables are encoded in larger slices, to amortize the Python overhead of each column.
_SLICE_BYTES, _BYTES_PER_COLUMN, _LARGEST_SLICE = 2 * MIB, 32 * KIB, 32 * MIB
_EXACT_WAY = "store_schema=True (--store-schema) keeps float64 exactly, as decimal text"


class Rows(NamedTuple):
    """A table to be written, as a stream of batches. A batch may lack a column of nulls."""

    schema: pa.Schema
    batches: Iterable[pa.RecordBatch]
    total: int | None  # the number of rows, if it is known beforehand


def rows_of(
    data: Any, schema: SchemaLike = None, exact: bool = False, format: PayloadFormat = EXAMPLES
) -> Rows:
    """Open a pandas or Polars frame, a mapping of columns or any Arrow stream as `Rows`."""
    if format.message:
        from tfrecord_fs._query.arrow.message_inputs import with_map_entries

        data = with_map_entries(data, format.message)
    if "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame):
        from tfrecord_fs._query.arrow.pandas import from_pandas

        data = from_pandas(data, types_of(schema), exact)
    elif isinstance(data, Mapping):
        data = _from_mapping(data, types_of(schema))
    elif "polars" in sys.modules and isinstance(data, sys.modules["polars"].DataFrame):
        _refuse_polars_types(data.schema)
    if isinstance(data, pa.Table):
        return Rows(data.schema, data.to_batches(), data.num_rows)
    if isinstance(data, pa.RecordBatchReader):
        return Rows(data.schema, data, None)
    refusal = f"a table is a pandas or Polars frame or an Arrow stream, not {type(data).__name__}"
    if not hasattr(data, "__arrow_c_stream__"):
        raise TypeError(refusal)
    try:
        reader = pa.RecordBatchReader.from_stream(data)
    except pa.ArrowInvalid as error:  # The stream is a single column, such as a Series.
        raise TypeError(refusal) from error
    # A Polars frame knows its height; asking a lazy table for its length could run a query.
    return Rows(reader.schema, reader, getattr(data, "height", None))


def _refuse_polars_types(dtypes: Mapping[str, Any]) -> None:
    """Refuse objects, which Polars exports as addresses, and its non-Arrow 128-bit integers."""
    for name, dtype in dtypes.items():
        while hasattr(dtype, "inner"):
            dtype = dtype.inner
        if str(dtype) in ("Object", "Int128", "UInt128"):
            raise SchemaError(f"column {name!r} cannot be written: it holds {dtype}; cast it")


def _from_mapping(data: Mapping[Any, Any], types: Mapping[str, pa.DataType]) -> pa.Table:
    columns: dict[str, Any] = {}
    for name, values in data.items():
        if not isinstance(name, str):
            raise SchemaError(f"column {name!r} needs a string as its name")
        try:
            columns[name] = _column(values, types.get(name))
        except (*CAST_ERRORS, TypeError, OverflowError) as error:
            raise SchemaError(f"column {name!r} cannot be written: {error}") from None
        rows, first = len(columns[name]), next(iter(columns))
        if rows != len(columns[first]):
            raise SchemaError(
                f"column {name!r} has {rows:,} rows, but {first!r} has {len(columns[first]):,}"
            )
    return pa.table(columns)


def _column(values: Any, given: pa.DataType | None) -> pa.Array | pa.ChunkedArray:
    """Convert one value of a mapping of columns to Arrow. `given` is its type in the schema."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, str | bytes | bytearray | Mapping):
        raise TypeError(f"it must hold a value for each row, not be one {type(values).__name__}")
    if "pandas" in sys.modules and isinstance(values, sys.modules["pandas"].Series):
        from tfrecord_fs._query.arrow.pandas import to_array

        return to_array(values, given)
    if isinstance(values, np.ndarray) and values.ndim > 1:  # Each row is a tensor.
        offsets = np.arange(len(values) + 1) * math.prod(values.shape[1:])
        return pa.LargeListArray.from_arrays(offsets, _column(np.ravel(values), None))
    if isinstance(values, np.ndarray) and values.dtype.kind in "SU":
        values = values.tolist()  # Arrow would cut NumPy's strings at their first zero byte.
    return pa.array(values)


def record_rows(payloads: Iterable[Payloads], total: int | None) -> Rows:
    """The table that is written as exactly these payloads."""
    schema = pa.schema([(RECORD, pa.large_binary())])
    return Rows(schema, (pa.record_batch([payload_array(x)], schema) for x in payloads), total)


@dataclass
class Findings:
    """The types that the encoder saw in some rows. A commit checks and stores them.

    Attributes:
        is_exact: Whether to use the exact encodings, and to keep their `schema`.
        kinds: How each feature that had a value is stored.
        text_keys: The partition keys that are strings or bytes.
        time_units: The type of each feature of times, without any zone.
        digit_keys: Those text keys that readers would take for integers.
    """

    is_exact: bool = False
    rows: int = 0
    kinds: dict[str, Storage] = field(default_factory=dict)
    text_keys: set[str] = field(default_factory=set)
    time_units: dict[str, pa.DataType] = field(default_factory=dict)
    digit_keys: tuple[str, ...] = ()
    schema: StoredSchema | None = None

    def to_store(self) -> dict[str, Any]:
        """What readers need beside the shards to give the columns their types, if anything."""
        if self.schema:
            return self.schema.to_json()
        notes = TypeNotes(self.digit_keys, self.time_units)
        return {} if notes == TypeNotes() else notes.to_json()

    def add(self, other: "Findings") -> None:
        for name, kind in other.kinds.items():
            if (known := self.kinds.setdefault(name, kind)) != kind:
                raise _two_types(name, known, kind)
        for name, unit in other.time_units.items():
            if (first := self.time_units.setdefault(name, unit)) != unit:
                raise _two_types(name, first, unit)
        self.rows += other.rows
        self.text_keys |= other.text_keys
        if other.schema:
            self.schema = self.schema.merged(other.schema) if self.schema else other.schema
            self.schema.check_orders_are_kept()


def _two_types(name: str, first: object, second: object) -> SchemaError:
    return SchemaError(
        f"column {name!r} is {first} in some rows but {second} in others; give it one type with "
        f"schema={{{name!r}: type}}"
    )


class _Plan(NamedTuple):
    """How to encode the batches of one schema."""

    written: pa.Schema  # the chosen columns, in the types that they are cast to
    keys: Sequence[str]  # the columns that are left out of the records
    is_exact: bool
    is_observed: bool
    time_units: Mapping[str, pa.DataType]
    format: PayloadFormat


def encode_rows(
    rows: Rows,
    schema: SchemaLike = None,
    findings: Findings | None = None,
    keys: Sequence[str] = (),
    format: PayloadFormat = EXAMPLES,
) -> Generator[Payloads, None, None]:
    """Encode the rows on all cores, lazily. Unsupported column types raise at once.

    `findings` is filled in as the payloads are taken. The columns in `keys` are not encoded.
    """
    given = types_of(schema)
    whole = schema if isinstance(schema, pa.Schema) else None
    if whole is not None:
        given |= {name: pa.int64() for name in _range_indexes(whole) if name in rows.schema.names}
        given |= {key: rows.schema.field(key).type for key in keys if key not in given}
    names = _chosen_names(rows.schema.names, given, whole is not None, keys)
    declared = {x.name: x for x in (*rows.schema, *(whole or ()))}
    fields = [declared[name].with_type(given.get(name, declared[name].type)) for name in names]
    written = pa.schema(fields, (whole and whole.metadata) or rows.schema.metadata)
    is_exact = bool(findings and findings.is_exact)
    units = _time_units(written) if findings and not (is_exact or format.message) else {}
    plan = _Plan(written, keys, is_exact, findings is not None, units, format)
    findings = findings or Findings()
    findings.add(_encode(empty_batch(rows.schema).select(names), plan)[2])
    chosen = set(names)
    batches = (x.select([y for y in x.schema.names if y in chosen]) for x in rows.batches)
    return _encode_all(batches, plan, findings)


def _time_units(schema: pa.Schema) -> dict[str, pa.DataType]:
    return {
        name: pa.timestamp(x.unit) if pa.types.is_timestamp(x) else x
        for name, x in feature_leaves((x.name, x.type) for x in schema).items()
        if pa.types.is_temporal(x)
    }


def _range_indexes(schema: pa.Schema) -> list[str]:
    """The names of `RangeIndex` levels, which a schema lists only in its pandas metadata."""
    levels = (schema.pandas_metadata or {}).get("index_columns", ())
    names = [level["name"] for level in levels if isinstance(level, dict)]
    return [name for name in names if name not in schema.names]


def _encode_all(
    batches: Iterable[pa.RecordBatch], plan: _Plan, findings: Findings
) -> Generator[Payloads, None, None]:
    """Encode slices in parallel, and warn once for each column that is rounded to float32."""
    results = map_on_cores(lambda part: _encode(part[1], plan, part[0]), _slices(batches))
    warned: set[str] = set()
    with contextlib.closing(results):
        for payloads, rounded, found in results:
            findings.add(found)
            for name in sorted(rounded - warned):
                warn(
                    f"column {name!r} is float64, and loses digits as an Example stores float32; "
                    f"cast it to float32 to accept that. {_EXACT_WAY}"
                )
            warned |= rounded
            yield payloads


def _chosen_names(
    names: list[str], given: Mapping[str, pa.DataType], is_whole: bool, keys: Sequence[str]
) -> list[str]:
    """The columns to write. `is_whole` means that `given` lists all of them, not only some."""
    for name, count in collections.Counter(names).items():
        if count > 1:
            raise SchemaError(f"there are {count} columns named {name!r}")
    names = [name for name in names if not UNNAMED_INDEX.fullmatch(name)]
    if lacking := sorted(given.keys() - set(names)):
        raise SchemaError(f"the schema has a column {lacking[0]!r}, which the table lacks")
    if is_whole and (others := [name for name in names if name not in given]):
        warn(f"columns that the schema lacks are not written: {', '.join(map(repr, others))}")
        names = list(given)
    if [x for x in names if x not in keys] != [RECORD] and (
        reserved := [name for name in names if name in SPECIAL_TYPES]
    ):
        advice = "write it alone to copy the payloads" if reserved[0] == RECORD else "rename it"
        raise SchemaError(
            f"column {reserved[0]!r} has a name that readers reserve; drop or {advice}"
        )
    return names


def _slices(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Slices of a suitable size for one thread to encode, each after its first row's number."""
    first = 0
    for batch in filter(len, batches):
        size = min(max(_SLICE_BYTES, batch.num_columns * _BYTES_PER_COLUMN), _LARGEST_SLICE)
        step = min(max(len(batch) * size // (size_of(batch) + 1), 1), INPUT_ROWS)
        for start in range(0, len(batch), step):
            yield first + start, batch.slice(start, step)
        first += len(batch)


def _encode(
    batch: pa.RecordBatch, plan: _Plan, first_row: int = 0
) -> tuple[Payloads, set[str], Findings]:
    """Return a batch's payloads, the features that were rounded to float32, and its findings."""
    found, columns = Findings(rows=len(batch)), dict[str, Stored]()
    for column, array in _columns(batch, plan):
        if column.name in plan.keys:
            found.text_keys.update([column.name] * is_bytes(plain_type(column.type)))
            continue
        if plan.format.message and column.name != RECORD:
            continue
        for name, stored in _features(column, array, plan.is_exact):
            if name in plan.keys or columns.setdefault(name, stored) is not stored:
                raise SchemaError(f"two columns or fields would both be the feature {name!r}")
    if (message := plan.format.message) and plan.is_exact:
        keys = pa.schema(map(plan.written.field, plan.keys))
        found.schema = StoredSchema(keys, keys=tuple(plan.keys), message=message)
    if record := columns.get(RECORD):
        if record.kind != Kind.BYTES or record.levels or record.values.null_count:
            raise SchemaError(f"column {RECORD!r} must hold bytes, and no nulls")
        if plan.is_exact and not message:
            raise SchemaError(f"the payloads in {RECORD!r} have no schema to store")
        payloads = payloads_of(record.values)
        found.kinds = _kinds_in(payloads) if plan.is_observed and len(batch) and not message else {}
        return payloads, set(), found
    if message:
        return _encode_messages(batch, plan, first_row), set(), found
    try:
        payloads = encode_columns(columns, len(batch)) if len(batch) else pack([])
    except LimitError as error:
        largest = max(columns, key=lambda name: columns[name].values.get_total_buffer_size())
        raise LimitError(f"{error} (the largest column is {largest!r})") from None
    if plan.is_observed:
        found.kinds = {
            x: Storage(y.kind, len(y.levels) == SEQUENCE) for x, y in columns.items() if y.has_kind
        }
        found.time_units = {x: y for x, y in plan.time_units.items() if x in found.kinds}
    if plan.is_exact:
        found.schema = _stored_schema(batch, plan, columns)
    return payloads, {name for name, column in columns.items() if column.is_rounded}, found


def _encode_messages(batch: pa.RecordBatch, plan: _Plan, first_row: int) -> Payloads:
    """A partition key that is a field stays in the records, so that each message is whole."""
    from tfrecord_fs._formats.message.encoding import encode_batch

    message = plan.format.message
    assert message
    batch = batch.select(
        [x for x in batch.schema.names if x not in plan.keys or message.declares(x)]
    )
    for number, name in enumerate(batch.schema.names):
        try:
            batch = batch.set_column(
                number, name, _cast(batch[name], plan.written.field(name).type)
            )
        except CAST_ERRORS as error:
            raise SchemaError(f"column {name!r} cannot be written: {error}") from None
    return encode_batch(message, batch, first_row)


def _columns(batch: pa.RecordBatch, plan: _Plan) -> Iterator[tuple[pa.Field, pa.Array]]:
    return zip(map(plan.written.field, batch.schema.names), batch.columns, strict=True)


def _features(column: pa.Field, array: pa.Array, is_exact: bool) -> list[tuple[str, Stored]]:
    """Cast an array to its column's type, and reduce it to what an Example stores."""
    name = column.name
    try:
        features = []
        for name, values in flatten(column.name, _cast(array, column.type), is_exact):
            features.append((name, store(values)))
    except CAST_ERRORS as error:
        inside = "" if name == column.name else f" (in {name!r})"
        advice = _rounding_advice(column, error) if isinstance(error, RoundingError) else ""
        raise SchemaError(
            f"column {column.name!r} cannot be written: {error}{inside}{advice}"
        ) from None
    return features


def _rounding_advice(column: pa.Field, error: RoundingError) -> str:
    if error.is_overflow:
        return f". {_EXACT_WAY}"
    lossy = "'float32'" if column.type == pa.float64() else "the same type with float32"
    return (
        f". Whole numbers stay exact as int64, and {_EXACT_WAY}. To accept the rounding, cast the "
        f"column or pass schema={{{column.name!r}: {lossy}}} (--type)"
    )


def _kinds_in(payloads: Payloads) -> dict[str, Storage]:
    """The kinds of copied payloads. Those that are not Examples of one schema have none."""
    try:
        types = EXAMPLES.decode_columns([payloads], RecordRef, types_only=True).types
    except TFRecordError:
        return {}
    return {name: Storage(x.kind, x.depth == SEQUENCE) for name, x in types.items() if x.kind}


def _stored_schema(batch: pa.RecordBatch, plan: _Plan, features: Iterable[str]) -> StoredSchema:
    markers = frozenset(name for name in features if name.endswith((NULLS, EMPTY)))
    if markers:
        own = feature_leaves((x.name, x.type) for x in plan.written)
        if clashing := sorted(markers.intersection(own)):
            raise SchemaError(f"the name {clashing[0]!r} is reserved with store_schema; rename it")
    categories = {
        column.name: dictionary
        for column, array in _columns(batch, plan)
        if pa.types.is_dictionary(column.type) and (dictionary := categories_of(array)) is not None
    }
    stored = StoredSchema(plan.written, markers, categories, tuple(plan.keys))
    for column in plan.written if not len(batch) else ():  # Each write starts with an empty batch.
        if holds_type(column.type, lambda x: pa.types.is_dictionary(x) and x.ordered):
            raise SchemaError(
                f"column {column.name!r} has ordered categories inside it, whose order cannot be "
                "stored; make them a column of their own, or cast them to their values"
            )
    return stored


def _cast(array: pa.Array, target: pa.DataType) -> pa.Array:
    if array.type == target:
        return array
    if isinstance(target, pa.BaseExtensionType):
        return _cast(array, target.storage_type)
    if pa.types.is_dictionary(target):
        return _cast(array, target.value_type)
    array = unwrap(array)
    if is_list_view(array.type) or holds_type(array.type, is_list_view):
        raise ValueError(NO_LIST_VIEW_CASTS)
    _refuse_overflow(array, target)
    if leaf_type(target) == pa.float32() and pa.types.is_integer(leaf_type(array.type)):
        return array.cast(target, safe=False)  # Asking for float32 accepts the rounding.
    if pa.types.is_floating(leaf_type(array.type)) and pa.types.is_decimal(leaf_type(target)):
        # As text, 19.99 is that decimal and not the float nearest to it, and no digit is dropped.
        array = array.cast(with_leaf_type(array.type, pa.large_string()))
    if is_bytes(array.type) and pa.types.is_temporal(target):  # Arrow parses dates only from text.
        array = array.cast(pa.large_string())
    return array.cast(target)


def _refuse_overflow(array: pa.Array, target: pa.DataType) -> None:
    """Refuse a float64 that Arrow's cast to a narrower float would make infinite."""
    array, target = plain_array(array), plain_type(target)
    if is_list(array.type) and is_list(target):
        _refuse_overflow(array.flatten(), target.value_type)
    elif pa.types.is_struct(array.type) and pa.types.is_struct(target):
        for child, values in zip(array.type, array.flatten(), strict=True):
            if child.name in target.names:
                _refuse_overflow(values, target.field(child.name).type)
    elif (array.type, target) == (pa.float64(), pa.float32()):
        as_float32(array, is_accepted=True)
