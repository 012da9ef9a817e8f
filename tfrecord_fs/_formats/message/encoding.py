"""Encodes Arrow rows as serialized messages, a column at a time.

Each step gives the *pieces* of `wire.py`: some bytes for each row of its array.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from google.protobuf import message_factory
from google.protobuf.descriptor import FieldDescriptor as Types

from tfrecord_fs._base.errors import CorruptRecordError, LimitError, SchemaError
from tfrecord_fs._formats.example.arrays import (
    Flags,
    Offsets,
    arrow_of,
    flags_of,
    is_bytes,
    is_list,
    numpy_of,
    offsets_of,
    split_lists,
    unwrap,
)
from tfrecord_fs._formats.example.casting import Misfit, conform
from tfrecord_fs._formats.example.encoding import payloads_of
from tfrecord_fs._formats.example.nested_types import cast_without_views
from tfrecord_fs._formats.example.payloads import Payloads
from tfrecord_fs._formats.example.shared_protos import parse
from tfrecord_fs._formats.message import wire
from tfrecord_fs._formats.message.columns import Column, choose_columns
from tfrecord_fs._formats.message.fields import is_required
from tfrecord_fs._formats.message.message_type import MessageType
from tfrecord_fs._formats.message.values import (
    BadValue,
    refuse,
    renumbering,
    split_times,
    within_lists,
)

_WIRE_TYPES = {
    **dict.fromkeys([Types.TYPE_DOUBLE, Types.TYPE_FIXED64, Types.TYPE_SFIXED64], wire.FIXED64),
    **dict.fromkeys([Types.TYPE_FLOAT, Types.TYPE_FIXED32, Types.TYPE_SFIXED32], wire.FIXED32),
    **dict.fromkeys([Types.TYPE_STRING, Types.TYPE_BYTES, Types.TYPE_MESSAGE], wire.DELIMITED),
    Types.TYPE_GROUP: wire.GROUP_START,
}


def encode_batch(message: MessageType, batch: pa.RecordBatch, first_row: int = 0) -> Payloads:
    """One payload for each row. A field that has no column is absent.

    A value that would not be read back as it is raises a `SchemaError`, which counts rows from
    `first_row`.
    """
    arrays = list(zip(batch.schema.names, batch.columns, strict=True))
    columns = choose_columns(message, tuple(batch.schema.names))
    try:
        pieces = _fields(message.descriptor, columns, "", arrays, len(batch))
    except BadValue as error:
        place = f"row {first_row + error.position:,} of column {error.path!r}"
        raise SchemaError(f"{place} does not fit {message.name}: {error}") from None
    payloads = payloads_of(pieces)
    if (too_large := np.subtract(payloads.ends, payloads.starts) >= 2**31).any():
        row = first_row + too_large.argmax()
        raise LimitError(f"row {row:,} is larger than the 2 GiB that a protobuf message can hold")
    return payloads


def _fields(
    descriptor: Any,
    columns: Sequence[Column],
    prefix: str,
    named_arrays: Sequence[tuple[str, pa.Array]],
    count: int,
) -> pa.Array:
    """The content of `count` messages."""
    if not count:
        return wire.empty(0)
    arrays: dict[str, pa.Array] = {}
    for name, array in named_arrays:
        if name in arrays or name not in descriptor.fields_by_name:
            reason = "it is given twice" if name in arrays else "there is no such field"
            raise BadValue(prefix + name, 0, reason)
        arrays[name] = unwrap(array)
    _check_presence(descriptor, prefix, arrays, count)
    given = sorted((x for x in columns if x.field.name in arrays), key=lambda x: x.field.number)
    return wire.join(wire.empty(count), *(_field(x, arrays[x.field.name]) for x in given))


def _check_presence(message: Any, prefix: str, arrays: Mapping[str, pa.Array], count: int) -> None:
    def is_set(field: Any) -> Flags:
        return flags_of(arrays[field.name]) if field.name in arrays else np.zeros(count, bool)

    for field in filter(is_required, message.fields):
        if not (valid := is_set(field)).all():
            raise BadValue(prefix + field.name, int(valid.argmin()), "the field is required")
    for oneof in message.oneofs:
        taken = np.zeros(count, bool)
        for field in oneof.fields:
            if (both := taken & is_set(field)).any():
                reason = f"another member of the oneof {oneof.name!r} is set too"
                raise BadValue(prefix + field.name, int(both.argmax()), reason)
            taken |= is_set(field)


def _field(column: Column, array: pa.Array, keep_zeros: bool = False) -> pa.Array:
    """A field with its tags, or nothing where it is absent."""
    if array.null_count:
        valid = flags_of(array)
        if not column.nullable:
            refuse(column, ~valid, "it is null, and the field cannot tell null from zero or empty")
        if not valid.any():
            return wire.empty(len(array))
        with renumbering(lambda position: np.flatnonzero(valid)[position]):
            present = _field(column, cast_without_views(array).drop_null())
        return wire.regroup(present, offsets_of(valid))
    number, wire_type = column.field.number, _WIRE_TYPES.get(column.field.type, wire.VARINT)
    if not column.is_repeated:
        values = _values(column, array)
        tagged = wire.tagged(number, wire_type, values)
        if column.nullable or keep_zeros:
            return tagged
        return wire.only(
            tagged,
            wire.is_filled(values) if wire_type == wire.DELIMITED else wire.is_nonzero(values),
        )
    if pa.types.is_map(array.type):
        array = pa.ListArray.from_arrays(array.offsets, array.values)
    if not is_list(array.type):
        raise _wrong_type(column, array)
    offsets, items = split_lists(array)
    if not len(items := unwrap(items)):
        return wire.empty(len(array))
    with within_lists(offsets):
        refuse(column, ~flags_of(items), "a list holds a null")
        values = _entries(column, items, offsets) if column.is_map else _values(column, items)
    if not getattr(column.field, "is_packed", False):
        return wire.regroup(wire.tagged(number, wire_type, values), offsets)
    packed = wire.regroup(values, offsets)
    return wire.only(wire.tagged(number, wire.DELIMITED, packed), wire.is_filled(packed))


def _entries(column: Column, entries: pa.Array, offsets: Offsets) -> pa.Array:
    if not pa.types.is_struct(entries.type) or entries.type.num_fields != 2:
        raise _wrong_type(column, entries)
    arrays = entries.flatten()[:: -1 if entries.type[0].name == "value" else 1]
    keys, values = (
        _field(child, unwrap(array), keep_zeros=True)
        for child, array in zip(column.children, arrays, strict=True)
    )
    rows = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    pairs = rows * len(keys) + numpy_of(keys.dictionary_encode().indices)
    is_repeat = np.ones(len(keys), bool)
    is_repeat[np.unique(pairs, return_index=True)[1]] = False
    refuse(column, is_repeat, "a map has a key twice")
    return wire.join(keys, values)


def _values(column: Column, array: pa.Array) -> pa.Array:
    """Values that are not null, without their tags and lengths."""
    field = column.field
    if column.time_type and array.type.id == column.time_type.id:
        nanoseconds = numpy_of(_cast(column, array, column.time_type).view(pa.int64()))
        parts = map(arrow_of, split_times(column, nanoseconds))
        array = pa.StructArray.from_arrays(list(parts), ["seconds", "nanos"])
    if column.children:
        if not pa.types.is_struct(array.type):
            raise _wrong_type(column, array)
        arrays = list(zip([x.name for x in array.type], array.flatten(), strict=True))
        return _fields(field.message_type, column.children, f"{column.path}.", arrays, len(array))
    if is_bytes(column.stored_type):
        return _bytes(column, array)
    if field.enum_type:
        return wire.varints(_enum_numbers(column, array))
    numbers = _numbers(column, array)
    if field.type in _WIRE_TYPES:
        return wire.pieces_of(np.arange(len(numbers) + 1) * numbers.itemsize, numbers)
    if field.type in (Types.TYPE_SINT32, Types.TYPE_SINT64):
        numbers = numbers.astype(np.int64)
        numbers = (numbers << 1) ^ (numbers >> 63)
    return wire.varints(numbers)


def _bytes(column: Column, array: pa.Array) -> pa.Array:
    if not is_bytes(array.type):
        raise _wrong_type(column, array)
    if column.stored_type == pa.string():
        array = _cast(column, array, pa.large_string())
    if column.field.message_type:
        message_class = message_factory.GetMessageClass(column.field.message_type)
        for position, value in enumerate(array.cast(pa.large_binary()).to_pylist()):
            try:
                parse(message_class, value)
            except CorruptRecordError as error:
                raise BadValue(column.path, position, f"it is {error}") from None
    return array.cast(pa.large_binary())


def _numbers(column: Column, array: pa.Array) -> Any:
    types, target = pa.types, column.stored_type
    if array.type == target:
        return numpy_of(array)
    if not any(
        is_a(array.type) for is_a in (types.is_integer, types.is_floating, types.is_boolean)
    ):
        raise _wrong_type(column, array)
    given = numpy_of(array)
    with np.errstate(invalid="ignore", over="ignore"):
        numbers = given.astype(target.to_pandas_dtype())
        changed = (numbers.astype(given.dtype) != given) | ((numbers < 0) != (given < 0))
        if given.dtype.kind == "f" and types.is_integer(target):  # ARM saturates in such a cast.
            changed |= given.astype(np.float64) >= float(np.iinfo(numbers.dtype).max + 1)
    if given.dtype.kind == numbers.dtype.kind == "f" and changed.any():
        # 0.1 fits a float: the nearest float32 is also written 0.1.
        printed = numpy_of(arrow_of(numbers).cast(pa.string()).cast(pa.float64()))
        changed &= (printed != given) & ~np.isnan(given)
    refuse(column, changed, f"{given[changed.argmax()]} is not a value of the type {target}")
    return numbers


def _enum_numbers(column: Column, array: pa.Array) -> Any:
    enum = column.field.enum_type
    if is_bytes(array.type):
        encoded = _cast(column, array, pa.large_string()).dictionary_encode()
        indices, known = numpy_of(encoded.indices), []
        for index, name in enumerate(encoded.dictionary.to_pylist()):
            is_number = re.fullmatch(r"-?[0-9]{1,10}", name) and -(2**31) <= int(name) < 2**31
            if not is_number and name not in column.enum_numbers:
                refuse(column, indices == index, f"{enum.full_name} has no value {name[:80]!r}")
            known.append(int(name) if is_number else column.enum_numbers[name])
        numbers = np.array(known, np.int32)[indices]
    else:
        numbers = _numbers(column, array)
    if enum.is_closed:
        wrong = ~np.isin(numbers, list(column.enum_numbers.values()))
        refuse(column, wrong, f"{enum.full_name} has no value {numbers[wrong.argmax()]}")
    return numbers


def _cast(column: Column, array: pa.Array, target: pa.DataType) -> pa.Array:
    try:
        return conform(array, target, pa.Array.cast)
    except Misfit as misfit:
        raise BadValue(column.path, misfit.row, str(misfit)) from None


def _wrong_type(column: Column, array: pa.Array) -> BadValue:
    wanted = str(column.arrow_field.type)[:200]
    return BadValue(column.path, 0, f"it is {str(array.type)[:200]}, and the field is {wanted}")
