"""Decodes serialized messages into one Arrow array for each top field."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from google.protobuf import message_factory

from tfrecord_fs._base.errors import CorruptRecordError, LimitError, SchemaError
from tfrecord_fs._formats import kernels as _kernels
from tfrecord_fs._formats.example.arrays import Flags
from tfrecord_fs._formats.example.decoding import Decoded, normalized
from tfrecord_fs._formats.example.payloads import Locate, Payloads, pack
from tfrecord_fs._formats.example.shared_protos import parse
from tfrecord_fs._formats.message import reference
from tfrecord_fs._formats.message.columns import Column, choose_columns
from tfrecord_fs._formats.message.message_type import MessageType, canonical
from tfrecord_fs._formats.message.table import FieldTable, field_table
from tfrecord_fs._formats.message.values import BadValue, as_lists, finish_values, within_lists

kernels: Any = _kernels.load("message")

_IRREGULAR, _HAS_KNOWN, _HAS_UNKNOWN = 1, 2, 4  # a record's flags in the kernel's `decode.h`
_MOST_BYTES = 2**31 - 1


@dataclass(frozen=True, kw_only=True)
class DecodedMessages(Decoded):
    """Its `arrays` are the top fields, in the order and with the types of `arrow_schema`.

    Attributes:
        has_known: For each row, whether it has any declared top field, chosen or not.
        has_unknown: For each row, whether it has unknown fields or extensions at any depth of the
            chosen columns. Those in a message that stays bytes do not count, as they are kept.
    """

    has_known: Flags
    has_unknown: Flags


def decode_payloads(
    message: MessageType,
    parts: Sequence[Payloads],
    locate: Locate,
    names: Iterable[str] | None = None,
    *,
    skip_errors: bool = False,
    allocate: Callable[[int], pa.Buffer] = pa.allocate_buffer,
) -> DecodedMessages:
    """Decode the fields of these dotted names, or all. Several payloads must total under 2 GiB.

    A payload that does not parse is raised or, with `skip_errors`, left out and listed. Damage
    inside a field that is not chosen may go unnoticed. A value that Arrow cannot hold is a
    `SchemaError`.
    """
    columns = choose_columns(message, None if names is None else tuple(names))
    rows = sum(part.rows for part in parts)
    if rows == 1 and sum(part.span for part in parts) > _MOST_BYTES:
        raise LimitError(f"{locate(0)} is larger than the 2 GiB that a protobuf message can hold")
    message_class = message_factory.GetMessageClass(message.descriptor)
    table = field_table(message.descriptor, columns)

    def run_kernel(parts: Sequence[Payloads]) -> tuple[bytes, Any]:
        if kernels is None:
            return bytes([_IRREGULAR]) * rows, None
        return kernels.decode_columns(tuple(parts), table.specs, table.enum_values, allocate)

    flags, buffers = run_kernel(parts)
    errors: list[CorruptRecordError] = []
    kept = None
    if buffers is None:
        is_irregular = [flag & _IRREGULAR for flag in flags]
        payloads, parsed_rows, errors = normalized(
            parts, is_irregular, lambda x: canonical(parse(message_class, x)), locate, skip_errors
        )
        rows, kept = len(payloads), parsed_rows if errors else None
        flags, buffers = run_kernel([pack(payloads)])
    locate_row = locate if kept is None else lambda row: locate(kept[row])
    try:
        if buffers is None:
            messages = [parse(message_class, payload) for payload in payloads]
            arrays = {x.field.name: reference.column_of(x, messages) for x in columns}
            has_known = np.array([reference.has_known(x) for x in messages], bool)
            has_unknown = np.array([reference.has_unknown(columns, x) for x in messages], bool)
        else:
            arrays = {x.field.name: _from_buffers(x, rows, table, buffers) for x in columns}
            bits = np.frombuffer(flags, np.uint8)
            has_known, has_unknown = bits & _HAS_KNOWN > 0, bits & _HAS_UNKNOWN > 0
    except BadValue as error:
        raise SchemaError(f"in {locate_row(error.position)}, {error.path!r} {error}") from None
    foreign = has_unknown & ~has_known
    return DecodedMessages(
        rows,
        {},
        arrays,
        locate_row,
        errors,
        kept,
        foreign,
        has_known=has_known,
        has_unknown=has_unknown,
    )


def _from_buffers(column: Column, slots: int, table: FieldTable, buffers: list[Any]) -> pa.Array:
    count, validity, list_offsets, byte_offsets, data = buffers[table.rows[column]]

    def values() -> pa.Array:
        children = [_from_buffers(child, count, table, buffers) for child in column.children]
        own = [validity, *(x for x in (byte_offsets, data) if x is not None)]
        stored = pa.Array.from_buffers(column.stored_type, count, own, children=children)
        return finish_values(column, stored)

    if list_offsets is None:
        return values()
    with within_lists(np.frombuffer(list_offsets, np.int32, slots + 1)):
        return as_lists(column, list_offsets, slots, values())
