"""Turns a group of records into a record batch: first decoded, then fitted to a plan."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tfrecord_fs._arrow.hive import folder_values
from tfrecord_fs._arrow.inputs import DecodeInput, Origin, origin_of_rows
from tfrecord_fs._arrow.options import FILENAME, INDEX, TableOptions
from tfrecord_fs._arrow.schema import ResolvedSchema, SampleError
from tfrecord_fs._errors import CorruptRecordError, SchemaError
from tfrecord_fs._example.arrays import offsets_of
from tfrecord_fs._example.casting import CAST_ERRORS, Misfit, conform, is_utf8
from tfrecord_fs._example.decoding import Decoded, decode_payloads
from tfrecord_fs._example.feature_types import SEQUENCE, Kind, merge
from tfrecord_fs._example.payloads import Payloads, unpack

_RESAMPLE = (
    "The types came from a sample: pass schema=tfr.infer_schema(source), which reads every record"
)


@dataclass(frozen=True)
class DecodedColumns:
    """A decoded group. It no longer holds on to the payloads."""

    decoded: Decoded
    origins: Sequence[Origin]

    def keep(self, array: pa.Array) -> pa.Array:
        """Of one value for each record of the group, those of the records that became rows."""
        kept = self.decoded.kept
        return array if kept is None else array.take(pa.array(kept, pa.int64()))

    def spread(self, values: pa.Array) -> pa.Array:
        """From one value for each origin to one for each row."""
        return self.keep(values.take(origin_of_rows(self.origins)))


def decode_group(
    options: TableOptions, group: DecodeInput, skip_errors: bool = False, types_only: bool = False
) -> DecodedColumns:
    """Decode the columns that the options ask for, in whatever types these records suggest."""
    if options.features == frozenset():  # With no feature wanted, any payload makes a row.
        decoded = Decoded(len(group.indices), {}, {}, group.locate)
    else:
        decoded = decode_payloads(
            group.runs,
            group.locate,
            options.features,
            skip_errors=skip_errors,
            types_only=types_only and not options.all_text,
        )
    chunk = DecodedColumns(decoded, group.origins)
    if options.all_text:
        for name, found in decoded.types.items():
            if found.kind == Kind.BYTES:
                decoded.types[name] = found._replace(is_text=is_utf8(decoded.arrays[name]))
    if not types_only:
        for name in options.specials:
            decoded.arrays[name] = _special_column(name, group, chunk)
        # Types that were asked for are given at once, since they may take far less memory.
        for name in options.overrides.keys() & decoded.arrays.keys():
            decoded.arrays[name] = _fit(name, decoded, options.overrides[name], is_asked=True)
    return chunk


def fit_chunk(
    plan: ResolvedSchema,
    chunk: DecodedColumns,
    nulls: Callable[[int, pa.DataType], pa.Array] | None = None,
) -> pa.RecordBatch:
    """The chunk in the plan's schema. `nulls` makes the columns that none of its rows have."""
    decoded, nulls = chunk.decoded, nulls or functools.cache(pa.nulls)
    _check_types(plan, decoded)
    arrays = []
    for field in plan.schema:
        name = field.name
        if name in plan.folders:
            array = _folder_column(field, chunk)
        elif name in decoded.arrays:
            array = _fit(name, decoded, field.type, name in plan.options.text_names)
        else:
            array = nulls(decoded.rows, field.type)
        if array.null_count and not field.nullable:
            place = decoded.locate(array.is_null().index(True).as_py())
            raise SchemaError(f"{place} has no value for {name!r}, which is not nullable")
        arrays.append(array)
    if not arrays:  # Rows without columns still count.
        return pa.record_batch([pa.nulls(decoded.rows)], names=[""]).select([])
    return pa.RecordBatch.from_arrays(arrays, schema=plan.schema)


def decode_batch(
    plan: ResolvedSchema, group: DecodeInput, skip_errors: bool = False
) -> tuple[pa.RecordBatch, list[CorruptRecordError]]:
    """A group in the plan's schema, and the errors of the records that were left out."""
    chunk = decode_group(plan.options, group, skip_errors)
    return fit_chunk(plan, chunk), chunk.decoded.errors


def _check_types(plan: ResolvedSchema, decoded: Decoded) -> None:
    """Refuse features that the plan does not know, or knows as something else."""
    for name, found in decoded.types.items():
        known = plan.types.get(name)
        merged = found if known is None else merge(name, known, found)
        if name in plan.options.overrides or name in plan.folders:
            continue
        if known is None or (merged.depth == SEQUENCE and known.depth != SEQUENCE):
            raise SampleError(
                f"{found.place} has the feature {name!r}, which the schema lacks. {_RESAMPLE}, "
                f"or add it with schema={{{name!r}: type}}, or choose columns=[...]"
            )


def _fit(name: str, decoded: Decoded, target: pa.DataType, is_asked: bool) -> pa.Array:
    try:
        return conform(decoded.arrays[name], target)
    except Misfit as misfit:
        place = decoded.locate(misfit.row)
        message = f"in {place}, feature {name!r} does not fit {target}: {misfit}"
        if is_asked:
            raise SchemaError(message) from None
        cure = f"or give its type with schema={{{name!r}: type}}, or pass lists=True"
        raise SampleError(f"{message}. {_RESAMPLE}, {cure}") from None


def _special_column(name: str, group: DecodeInput, chunk: DecodedColumns) -> pa.Array:
    if name == FILENAME:
        return chunk.spread(pa.array([origin.file.url for origin in group.origins], pa.string()))
    if name == INDEX:
        indices = group.indices
        if isinstance(indices, range):
            indices = np.arange(indices.start, indices.stop, dtype=np.int64)
        return chunk.keep(pa.array(indices))
    return chunk.keep(_payload_column(group.runs))


def _payload_column(runs: Sequence[Payloads]) -> pa.Array:
    lengths = np.concatenate([np.subtract(run.ends, run.starts) for run in runs])
    offsets = offsets_of(lengths).astype(np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(unpack(runs)))]
    return pa.Array.from_buffers(pa.binary(), len(lengths), buffers)


def _folder_column(field: pa.Field, chunk: DecodedColumns) -> pa.Array:
    """The folder's value. Where the records hold it too, the two must agree."""
    name, decoded = field.name, chunk.decoded
    texts = [folder_values(origin.file).get(name) for origin in chunk.origins]
    try:
        plain = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        column = chunk.spread(pa.array(texts, pa.string()).cast(plain))
    except CAST_ERRORS as error:
        url = chunk.origins[0].file.url
        raise SchemaError(f"{url}: folder {name!r} does not fit {field.type}: {error}") from None
    if name in decoded.arrays:
        import pyarrow.compute as pc

        stored = _fit(name, decoded, field.type, is_asked=True).cast(plain)
        if (row := pc.not_equal(stored, column).index(True).as_py()) >= 0:
            raise SchemaError(
                f"in {decoded.locate(row)}, feature {name!r} is {stored[row]}, but its folder "
                f"says {column[row]}; to read the feature, name the files and not their folder"
            )
        column = pc.coalesce(column, stored)
    return conform(column, field.type)
