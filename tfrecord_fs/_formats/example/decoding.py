"""Decodes serialized Examples into one Arrow array for each feature."""

from collections.abc import Callable, Collection, Container, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from tfrecord_fs._base.config import settings
from tfrecord_fs._base.errors import CorruptRecordError, LimitError, foreign_payload
from tfrecord_fs._formats.example import protos
from tfrecord_fs._formats.example.arrays import Flags
from tfrecord_fs._formats.example.feature_types import LIST, SEQUENCE, FeatureType, Kind, nest
from tfrecord_fs._formats.example.kernels import kernels
from tfrecord_fs._formats.example.limits import too_many_features
from tfrecord_fs._formats.example.payloads import Locate, Payloads, RecordRef, pack, unpack
from tfrecord_fs._formats.example.reference import decode_with_protobuf
from tfrecord_fs._formats.framing.layout import OVERHEAD, Buffer

_KINDS = tuple(Kind)
_TYPES = [[nest(kind.arrow_type, depth) for depth in range(SEQUENCE + 1)] for kind in Kind]


@dataclass(frozen=True)
class Decoded:
    """The features that occur in some records.

    An array has scalars only if every row is null or has one value, so that it can still become
    a list that tells an empty feature from a missing one.
    """

    rows: int
    types: dict[str, FeatureType]
    arrays: dict[str, pa.Array]
    locate: Locate  # of a row of the arrays
    errors: list[CorruptRecordError] = field(default_factory=list)
    kept: list[int] | None = None  # the records that became rows, if not all did
    foreign: Flags | None = None  # of messages: the rows that have fields, but only unknown ones


def decode_payloads(
    parts: Sequence[Payloads],
    locate: Locate,
    names: Collection[str] | None = None,
    *,
    skip_errors: bool = False,
    types_only: bool = False,
    overridden: Container[str] = (),
    allocate: Callable[[int], pa.Buffer] = pa.allocate_buffer,
) -> Decoded:
    """Decode the features of these names, or all. Several payloads must total under 2 GiB.

    A payload that is not an Example is raised or, with `skip_errors`, left out and listed.
    A feature in `overridden` may mix integers and floats.
    """
    outcome = decode_regular(parts, allocate, locate, names, types_only)
    if isinstance(outcome, Decoded):
        return outcome
    payloads, kept, errors = normalized(parts, outcome, protos.normalize, locate, skip_errors)
    locate_kept = (lambda row: locate(kept[row])) if errors else locate
    outcome = decode_regular([pack(payloads)], allocate, locate_kept, names, types_only)
    if isinstance(outcome, Decoded):
        types, arrays = outcome.types, outcome.arrays
    else:  # There are no kernels, or the records disagree and the reference will say how.
        types, arrays = decode_with_protobuf(payloads, locate_kept, names, overridden)
    return Decoded(len(kept), types, arrays, locate_kept, errors, kept if errors else None)


def decode_regular(
    parts: Sequence[Payloads],
    allocate: Callable[[int], pa.Buffer],
    locate: Locate = RecordRef,
    names: Collection[str] | None = None,
    types_only: bool = False,
) -> Decoded | bytes:
    """The columns from the kernels alone, or else a flag for each row that needs protobuf."""
    rows = sum(part.rows for part in parts)
    if kernels is None:
        return b"\x01" * rows
    columns = kernels.decode_columns(
        tuple(parts),
        None if names is None else tuple(name.encode() for name in names),
        settings.max_features,
        allocate,
        not types_only,
    )
    if columns is None:
        raise LimitError(f"from {locate(0)} on, {too_many_features()}")
    if isinstance(columns, bytes):
        return columns
    types, arrays = {}, {}
    references: dict[int, RecordRef] = {}
    for spelling, kind, depth, row, present, steps, values, buffers in columns:
        try:
            name = spelling.decode()
        except UnicodeDecodeError:
            return b"\x01" * rows
        if row not in references:
            references[row] = locate(row)
        types[name] = FeatureType(_KINDS[kind], depth, references[row])
        if not types_only:
            arrays[name] = _as_array(kind, rows, present, steps, values, buffers)
    return Decoded(rows, types, arrays, locate)


def _as_array(
    kind: int, rows: int, present: int, steps: int, values: int, buffers: Sequence[Any]
) -> pa.Array:
    if not present:
        return pa.nulls(rows)
    row_validity, row_offsets, step_validity, step_offsets, byte_offsets, data = buffers
    types, nulls = _TYPES[kind], rows - present
    contents = [data] if byte_offsets is None else [byte_offsets, data]
    if row_offsets is None:
        return pa.Array.from_buffers(types[0], rows, [row_validity, *contents], nulls)
    child = pa.Array.from_buffers(types[0], values, [None, *contents]) if kind else pa.nulls(0)
    if step_offsets is not None:
        step_buffers = [step_validity, step_offsets]
        child = pa.Array.from_buffers(types[LIST], steps, step_buffers, children=[child])
    list_type = types[LIST if step_offsets is None else SEQUENCE]
    return pa.Array.from_buffers(
        list_type, rows, [row_validity, row_offsets], nulls, children=[child]
    )


def normalized(
    parts: Sequence[Payloads],
    is_irregular: Sequence[int],
    normalize: Callable[[Buffer], bytes],
    locate: Locate,
    skip_errors: bool,
) -> tuple[list[Buffer], list[int], list[CorruptRecordError]]:
    """The payloads that parse, in the ordinary encoding; their rows; and the others' errors."""
    payloads: list[Buffer] = []
    kept, errors = [], []
    for row, payload in enumerate(unpack(parts)):
        try:
            payloads.append(normalize(payload) if is_irregular[row] else payload)
            kept.append(row)
        except CorruptRecordError as cause:
            reference = locate(row)
            size = len(payload) + OVERHEAD
            error = foreign_payload(
                f"{reference} is {cause}", reference.url, reference.offset, reference.record, size
            )
            if not skip_errors:
                raise error from None
            errors.append(error)
    return payloads, kept, errors
