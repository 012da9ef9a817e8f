"""Turns one input into a record batch in two steps: decode it, then fit it to a schema."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tfrecord_fs._base.errors import CorruptRecordError, LimitError, SchemaError
from tfrecord_fs._formats.example.arrays import (
    STRING_TYPES,
    arrow_of,
    bytes_of,
    is_bytes,
    offsets_of,
    strings_of,
    unwrap,
)
from tfrecord_fs._formats.example.casting import CAST_ERRORS, Misfit, conform, is_utf8
from tfrecord_fs._formats.example.decoding import Decoded
from tfrecord_fs._formats.example.feature_types import SEQUENCE, FeatureType, Kind, merge
from tfrecord_fs._formats.example.payloads import Payloads, unpack
from tfrecord_fs._query.arrow.foreign import check_known_fields
from tfrecord_fs._query.arrow.inputs import DecodeInput, RowOrigins
from tfrecord_fs._query.arrow.schema import ResolvedSchema, SampleError
from tfrecord_fs._query.schemas.assembling import Assembly
from tfrecord_fs._query.schemas.flattening import leaf_type
from tfrecord_fs._query.schemas.hive import folder_values
from tfrecord_fs._query.schemas.options import FILENAME, RECORD, TableOptions
from tfrecord_fs._query.schemas.stored_schema import with_categories
from tfrecord_fs._query.schemas.taking import takeable
from tfrecord_fs._shards.sources.blocks import Origins
from tfrecord_fs._storage.naming.journal import SCHEMA_SUMMARY
from tfrecord_fs._storage.store import File

_RESAMPLE = (
    "The types came from a sample: pass schema=tfr.infer_schema(source), which reads every record"
)


@dataclass(frozen=True)
class DecodedColumns:
    """One input's columns, in the types that its own records suggest. It holds no payloads."""

    decoded: Decoded
    origins: RowOrigins

    def keep(self, array: pa.Array) -> pa.Array:
        """From a value for each record of the input, drop those of the skipped records."""
        kept = self.decoded.kept
        return array if kept is None else array.take(pa.array(kept, pa.int64()))

    def by_file(self, text_of: Callable[[File], str | None], data_type: pa.DataType) -> pa.Array:
        """A column whose value depends only on each row's file."""
        files, positions = self.origins.files()
        values = strings_of([text_of(file) for file in files]).cast(data_type)
        return self.keep(values.take(arrow_of(positions)))


def decode_columns(
    options: TableOptions,
    records: DecodeInput,
    skip_errors: bool = False,
    types_only: bool = False,
    allocate: Callable[[int], pa.Buffer] = pa.allocate_buffer,
) -> DecodedColumns:
    """Decode the columns that the options ask for, in whatever types these records suggest."""
    if options.features == frozenset():  # With no feature wanted, any payload makes a row.
        decoded = Decoded(len(records.origins), {}, {}, records.origins.reference)
    else:
        decoded = options.format.decode_columns(
            records.payloads,
            records.origins.reference,
            _features_in(options, records),
            skip_errors=skip_errors,
            types_only=types_only and not options.all_text,
            overridden=options.cast_features,
            allocate=allocate,
        )
    check_known_fields(options.format, decoded, records.origins)
    columns = DecodedColumns(decoded, records.origins)
    if options.all_text:
        for name, found in decoded.types.items():
            if found.kind == Kind.BYTES:
                decoded.types[name] = found._replace(is_text=is_utf8(decoded.arrays[name]))
    if not types_only:
        for name in options.specials:
            decoded.arrays[name] = (
                columns.keep(_payload_column(records.payloads))
                if name == RECORD
                else _origin_column(name, columns)
            )
        _build_described(options, decoded)
        _take_added(options, columns)
        # Types that were asked for are given at once, since they may take far less memory.
        for name in options.decoded_types.keys() & decoded.arrays.keys():
            decoded.arrays[name] = _fit(
                name, decoded, options.decoded_types[name], True, bool(options.format.message)
            )
    return columns


def _build_described(options: TableOptions, decoded: Decoded) -> None:
    """Add the array of each described feature that is wanted, in place of its stored values."""
    for name, column in options.wanted_described.items():
        try:
            array = column.build(decoded.arrays, decoded.rows)
        except Misfit as misfit:
            raise SchemaError(
                f"in {decoded.locate(misfit.row)}, feature {name!r} does not fit its description: "
                f"{misfit}"
            ) from None
        except LimitError as error:
            raise LimitError(f"from {decoded.locate(0)} on, feature {name!r}: {error}") from None
        decoded.arrays[name] = array if array.type == options.overrides[name] else unwrap(array)
    for name in options.described_parts.difference(options.described, options.columns or ()):
        decoded.arrays.pop(name, None)


def _take_added(options: TableOptions, columns: DecodedColumns) -> None:
    """Add the array of each column that `with_columns` gave these records."""
    if not (options.added and (names := options.added_names)):
        return
    decoded = columns.decoded
    for name in decoded.types.keys() & names:
        raise SchemaError(
            f"{decoded.types[name].place} has a feature {name!r}, like a column that was added; "
            "add the column under another name"
        )
    rows = options.added.take(columns.origins.indices(), names)
    for name in names:
        array, wanted = columns.keep(rows[name].combine_chunks()), options.overrides[name]
        try:
            decoded.arrays[name] = array.cast(wanted)
        except CAST_ERRORS as error:
            raise SchemaError(f"the added column {name!r} does not fit {wanted}: {error}") from None


def _features_in(options: TableOptions, records: DecodeInput) -> Collection[str] | None:
    """The features to decode. Only the records can tell which ones a nested column has."""
    if not options.nested or options.features is None:
        return options.features
    locate, given = records.origins.reference, options.overrides
    found = options.format.decode_columns(
        records.payloads, locate, skip_errors=True, types_only=True, overridden=given
    )
    return options.features.union(filter(options.wants, found.types))


def fit_to_schema(
    schema: ResolvedSchema,
    columns: DecodedColumns,
    nulls: Callable[[int, pa.DataType], pa.Array] | None = None,
) -> pa.RecordBatch:
    """The columns as a batch in the schema. `nulls` makes those that no row has."""
    decoded, nulls = columns.decoded, nulls or functools.cache(pa.nulls)
    _check_types(schema, decoded)
    options, arrays = schema.options, []

    def feature(name: str, data_type: pa.DataType) -> pa.Array:
        if name not in decoded.arrays:
            return nulls(decoded.rows, data_type)
        is_asked = name in options.text_names or name in options.overrides
        return _fit(name, decoded, data_type, is_asked, bool(options.format.message))

    for field in schema.schema:
        name = field.name
        if name in schema.folders:
            array = _folder_column(field, columns)
        elif assembly := options.assembled.get(name):
            parts = {x: feature(x, data_type) for x, data_type in assembly.features.items()}
            array = _assembled(field, assembly, parts, decoded)
        else:
            array = feature(name, field.type)
        if name in options.categories and isinstance(array, pa.DictionaryArray):
            array = with_categories(array, options.categories[name])
        if array.null_count and not field.nullable:
            place = decoded.locate(array.is_null().index(True).as_py())
            raise SchemaError(f"{place} has no value for {name!r}, which is not nullable")
        arrays.append(array)
    if not arrays:  # Rows without columns still count.
        return pa.record_batch([pa.nulls(decoded.rows)], names=[""]).select([])
    return pa.RecordBatch.from_arrays(arrays, schema=schema.schema)


def fit_stored(
    schema: ResolvedSchema,
    arrays: Mapping[str, pa.Array],
    types: Mapping[str, FeatureType],
    origins: Origins,
) -> pa.RecordBatch:
    """A batch from arrays that were decoded earlier and kept as stored columns."""
    features = (x for name in schema.schema.names for x in schema.options.features_of(name))
    if schema.options.format.message:  # The arrays are top fields, perhaps with more branches.
        features, types = (name for name in schema.schema.names), {}
    rows, own = RowOrigins([origins]), {x: arrays[x] for x in features if x in arrays}
    decoded = Decoded(len(rows), {x: types[x] for x in own if x in types}, own, rows.reference)
    _build_described(schema.options, decoded)
    columns = DecodedColumns(decoded, rows)
    _take_added(schema.options, columns)
    for name in schema.options.specials:
        decoded.arrays[name] = _origin_column(name, columns)
    return fit_to_schema(schema, columns)


def decode_batch(
    schema: ResolvedSchema, records: DecodeInput, skip_errors: bool = False
) -> tuple[pa.RecordBatch, list[CorruptRecordError]]:
    """An input as a batch in the schema, and the errors of the records that were left out."""
    columns = decode_columns(schema.options, records, skip_errors)
    return fit_to_schema(schema, columns), columns.decoded.errors


def _check_types(schema: ResolvedSchema, decoded: Decoded) -> None:
    """Refuse features that the schema does not know, or knows as something else."""
    for name, found in decoded.types.items():
        known = schema.types.get(name)
        merged = found if known is None else merge(name, known, found, schema.options.overrides)
        is_typed = name in schema.options.overrides or name in schema.options.described_parts
        if is_typed or name in schema.folders:
            continue
        if schema.options.has_stored_schema:
            raise SchemaError(
                f"{found.place} has the feature {name!r}, which its stored schema lacks, so the "
                f"file was replaced; move {SCHEMA_SUMMARY} away from it to read inferred types"
            )
        if known is None or (merged.depth == SEQUENCE and known.depth != SEQUENCE):
            raise SampleError(
                f"{found.place} has the feature {name!r}, which the schema lacks. {_RESAMPLE}, "
                f"or add it with schema={{{name!r}: type}}, or choose columns=[...]"
            )


def _assembled(
    field: pa.Field, assembly: Assembly, parts: Mapping[str, pa.Array], decoded: Decoded
) -> pa.Array:
    if not decoded.rows:
        return pa.nulls(0, field.type)
    try:
        array = assembly.column(field.name, parts, decoded.rows)
        if array.type != field.type:  # Arrow casts nothing from run-end encoding.
            array = takeable(array)
        # `conform` takes what an Example stores, which is neither a struct nor a time.
        leaf = leaf_type(array.type)
        is_typed = pa.types.is_struct(leaf) or pa.types.is_temporal(leaf)
        return (
            array.cast(field.type)
            if is_typed and array.type != field.type
            else conform(array, field.type)
        )
    except (*CAST_ERRORS, Misfit) as error:
        raise SchemaError(
            f"from {decoded.locate(0)} on, column {field.name!r} does not fit {field.type}: {error}"
        ) from None


def _fit(
    name: str, decoded: Decoded, target: pa.DataType, is_asked: bool, is_field: bool = False
) -> pa.Array:
    try:
        if is_field:
            return _cast_field(decoded.arrays[name], target)
        return conform(decoded.arrays[name], target)
    except Misfit as misfit:
        place = decoded.locate(misfit.row)
        message = f"in {place}, feature {name!r} does not fit {target}: {misfit}"
        if is_asked:
            raise SchemaError(message) from None
        cure = f"or give its type with schema={{{name!r}: type}}, or pass lists=True"
        raise SampleError(f"{message}. {_RESAMPLE}, {cure}") from None


def _cast_field(array: pa.Array, target: pa.DataType) -> pa.Array:
    """A message's field in another type. `conform` knows only the types that Examples store."""
    if array.type == target or isinstance(target, pa.BaseExtensionType):
        return conform(array, target)
    return conform(array, target, lambda values, data_type: values.cast(data_type))


def _origin_column(name: str, columns: DecodedColumns) -> pa.Array:
    """The column `__filename` or `__index`."""
    if name == FILENAME:
        return columns.by_file(_url_as_utf8, pa.string())
    return columns.keep(pa.array(columns.origins.indices()))


def _url_as_utf8(file: File) -> str:
    """A file's URL, with the bytes of a local name that are not UTF-8 written as escapes."""
    return file.url.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _payload_column(payloads: Sequence[Payloads]) -> pa.Array:
    lengths = np.concatenate([np.subtract(part.ends, part.starts) for part in payloads])
    return bytes_of(offsets_of(lengths), b"".join(unpack(payloads)), pa.binary())


def _folder_column(field: pa.Field, columns: DecodedColumns) -> pa.Array:
    """The folder's value. Where the records hold it too, the two must agree."""
    name, decoded = field.name, columns.decoded
    try:
        plain = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        if pa.types.is_null(plain):  # Arrow casts nothing to it, so `conform` does.
            plain = pa.binary()
        if is_bytes(plain):  # Arrow cannot take items from the view types.
            plain = pa.string() if plain in STRING_TYPES else pa.binary()
        column = columns.by_file(lambda file: folder_values(file).get(name), plain)
    except CAST_ERRORS as error:
        url = columns.origins.reference(0).url
        raise SchemaError(f"{url}: folder {name!r} does not fit {field.type}: {error}") from None
    if name in decoded.arrays:
        import pyarrow.compute as pc

        stored = _fit(name, decoded, field.type, is_asked=True).cast(plain)
        if (row := pc.not_equal(stored, column).index(True).as_py()) >= 0:
            raise SchemaError(
                f"in {decoded.locate(row)}, feature {name!r} is {stored[row]}, but its folder "
                f"says {column[row]}; to read the feature, read each folder by itself"
            )
        column = pc.coalesce(column, stored)
    return conform(column, field.type)
