"""Decodes any records into columns without nulls, whatever kinds and payloads they mix.

The table decoder refuses a feature that has two kinds, and gives every feature a cell in every
row. Here the records are divided until each group agrees on its kinds and fits in memory.
"""

import collections
import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfrecord_fs._base.config import MIB, settings
from tfrecord_fs._base.errors import CorruptRecordError, LimitError
from tfrecord_fs._formats.example import protos
from tfrecord_fs._formats.example.arrays import Offsets, valid_flags
from tfrecord_fs._formats.example.decoding import decode_regular
from tfrecord_fs._formats.example.feature_types import LIST, SEQUENCE, Kind, nest
from tfrecord_fs._formats.example.kernels import kernels
from tfrecord_fs._formats.example.limits import check_feature_count, too_many_features
from tfrecord_fs._formats.example.messages import values_of
from tfrecord_fs._formats.example.payloads import Payloads, pack, unpack
from tfrecord_fs._formats.example.reference import kind_of

OTHER_PAYLOAD, UNKNOWN_FIELDS = "__record", "__unknown_fields"
_SPARE_BYTES, _MOST_GROWTH = 32 * MIB, 9  # A value takes at most 8 bytes for each stored byte.
_MOST_GROUPS = 16


class Column(NamedTuple):
    """The cells of one feature that have one kind. A feature can come in several columns.

    Attributes:
        kind: `NONE` for features without a kind, and for feature lists with only such steps.
        rows: Which records the cells belong to.
        cells: Values, lists of values, or for a feature list lists of steps.
        is_repeat: Whether another column has this feature for the same records. That happens
            only where one record gives a name two kinds.
        is_feature: False for the columns of other payloads and of unknown fields, whose names
            a real feature may also have.
    """

    name: str
    kind: Kind
    is_sequence: bool
    rows: Offsets
    cells: pa.Array
    is_repeat: bool = False
    is_feature: bool = True


class _Refused(Exception):
    """The records cannot be decoded together."""


def decode_any(parts: Sequence[Payloads], strict: bool = False) -> Iterator[Column]:
    """The records' columns. A payload that is not an Example is a value of `__record`.

    With `strict`, there are also columns for what a table drops: features that have no kind,
    and a record's fields that Example does not declare.
    """
    rows = np.arange(sum(part.rows for part in parts))
    if kernels is None:
        yield from _with_protobuf(list(unpack(parts)), rows, strict)
        return
    with contextlib.suppress(_Refused):
        yield from _with_kernels(parts, rows, strict)
        return
    payloads = list(unpack(parts))
    is_normalized = False
    # The kernel flags the records that have an unusual encoding or disagree with earlier ones.
    # Each round decodes the others, and leaves the flagged ones for the next.
    for _ in range(_MOST_GROUPS):
        flags = kernels.decode_columns(
            (pack([payloads[row] for row in rows]),), None, settings.max_features, bytearray, False
        )
        is_odd = np.frombuffer(flags if isinstance(flags, bytes) else bytes(len(rows)), bool)
        yield from _in_halves(payloads, rows[~is_odd], strict)
        rows = rows[is_odd]
        if not is_normalized:
            rows, others = _normalize(payloads, rows, strict)
            yield from others
            is_normalized = True
        if not len(rows):
            return
    yield from _with_protobuf([payloads[row] for row in rows], rows, strict)


def _in_halves(payloads: Sequence[Any], rows: Offsets, strict: bool) -> Iterator[Column]:
    """Decode records that agree on their kinds, in as few groups as the memory allows."""
    step, start = len(rows), 0
    while start < len(rows):
        group = rows[start : start + step]
        chosen = [payloads[row] for row in group]
        try:
            yield from _with_kernels([pack(chosen)], group, strict)
        except _Refused:
            if step > 1:
                step //= 2
                continue
            yield from _with_protobuf(chosen, group, strict)
        start += step


def _with_kernels(parts: Sequence[Payloads], rows: Offsets, strict: bool) -> list[Column]:
    room = _SPARE_BYTES + _MOST_GROWTH * sum(part.span for part in parts)

    def allocate(size: int) -> pa.Buffer:
        nonlocal room
        if (room := room - size) < 0:
            raise _Refused
        return pa.allocate_buffer(size)

    try:
        decoded = decode_regular(parts, allocate)
    except LimitError:  # Its message numbers the record within this group, which would mislead.
        raise too_many_features() from None
    if isinstance(decoded, bytes):
        raise _Refused
    columns, incomplete = [], {}
    for name, array in decoded.arrays.items():
        kind, depth = decoded.types[name][:2]
        own = rows
        if (flags := valid_flags(array)) is not None:
            incomplete[name] = flags
            positions = np.flatnonzero(flags)
            own, array = rows[positions], array.take(positions)
        columns.append(Column(name, kind, depth == SEQUENCE, own, array))
    if strict and incomplete:
        columns += _without_kind(parts, rows, incomplete)
    return columns


def _without_kind(
    parts: Sequence[Payloads], rows: Offsets, has_cell: dict[str, np.ndarray]
) -> Iterator[Column]:
    """Find the features that have a name and no kind. The decoder gives them as missing."""
    assert kernels
    found = collections.defaultdict(list)
    is_last_byte = np.zeros(256, bool)
    is_last_byte[[(name or "\0").encode()[-1] for name in has_cell]] = True
    first = 0
    for part in parts:
        # Such a feature is encoded as its name and then an empty field 2.
        data, starts = np.frombuffer(part.data, np.uint8), np.asarray(part.starts)
        span = data[starts[0] : part.ends[-1]]
        tags = np.flatnonzero((span[:-1] == 0x12) & (span[1:] == 0)) + starts[0]
        tags = tags[is_last_byte[data[tags - 1]]]
        for row in np.unique(starts.searchsorted(tags, "right") - 1).tolist():
            payload = data[starts[row] : part.ends[row]].data
            features = kernels.decode_mapping(payload, settings.max_features) or {}
            for name, values in features.items():
                if not values and name in has_cell and not has_cell[name][first + row]:
                    found[name].append(first + row)
        first += part.rows
    for name, positions in found.items():
        yield Column(name, Kind.NONE, False, rows[positions], pa.nulls(len(positions)))


class _Cells:
    """Collects cells one at a time, for the records that the kernels cannot take."""

    def __init__(self) -> None:
        self._columns: dict[tuple[str, Kind, bool, bool, bool], list[tuple[int, Any]]] = {}

    def add(
        self,
        row: int,
        name: str,
        kind: Kind,
        cell: Any,
        is_sequence: bool = False,
        is_repeat: bool = False,
        is_feature: bool = True,
    ) -> None:
        key = name, kind, is_sequence, is_repeat, is_feature
        self._columns.setdefault(key, []).append((row, cell))

    def parse(self, row: int, payload: Any, strict: bool, parser: Callable[[Any], Any]) -> Any:
        """Call the parser. What is not a feature becomes a cell, and a non-Example gives None."""
        try:
            parsed = parser(payload)
        except CorruptRecordError:
            self.add(row, OTHER_PAYLOAD, Kind.BYTES, [bytes(payload)], is_feature=False)
            return None
        if strict and (unknown := _unknown_fields(bytes(payload))):
            self.add(row, UNKNOWN_FIELDS, Kind.BYTES, [unknown], is_feature=False)
        return parsed

    def columns(self) -> Iterator[Column]:
        for (name, kind, is_sequence, is_repeat, is_feature), pairs in self._columns.items():
            rows, cells = zip(*pairs, strict=True)
            array = pa.array(cells, nest(kind.arrow_type, SEQUENCE if is_sequence else LIST))
            yield Column(name, kind, is_sequence, np.array(rows), array, is_repeat, is_feature)


def _unknown_fields(payload: bytes) -> bytes:
    """Bytes that differ if the fields that Example does not declare do. Empty if there are none."""
    record = protos.Record.FromString(payload)
    inner = protos.Record(context=record.context, lists=record.lists)
    size = inner.ByteSize()
    inner.DiscardUnknownFields()
    if inner.ByteSize() < size:  # Some are among the features, so keep those too, in name order.
        for part in (record.context, record.lists):
            part.entries.sort(key=lambda entry: entry.key)
    else:
        record.ClearField("context")
        record.ClearField("lists")
    return record.SerializeToString()


def _normalize(
    payloads: list[Any], rows: Offsets, strict: bool
) -> tuple[Offsets, Iterator[Column]]:
    """Put some payloads in the usual encoding. Return the Examples' rows, and what was left."""
    others, kept = _Cells(), []
    for row in rows.tolist():
        payloads[row] = others.parse(row, payloads[row], strict, protos.normalize)
        if payloads[row] is not None:
            kept.append(row)
    return np.array(kept, np.int64), others.columns()


def _with_protobuf(payloads: Sequence[Any], rows: Offsets, strict: bool) -> Iterator[Column]:
    cells = _Cells()
    for row, payload in zip(rows.tolist(), payloads, strict=True):
        context, lists = cells.parse(row, payload, strict, protos.parse) or ({}, {})
        check_feature_count(len(context) + len(lists))
        for name, feature in context.items():
            cells.add(row, name, kind_of(feature), _exact_values(feature))
        for name, steps in lists.items():
            is_repeat = name in context and bool(kind_of(context[name]))
            for kind in sorted(set(map(kind_of, steps.feature)) - {Kind.NONE}) or [Kind.NONE]:
                cell = [
                    _exact_values(step) if kind and kind_of(step) == kind else None
                    for step in steps.feature
                ]
                cells.add(row, name, kind, cell, is_sequence=True, is_repeat=is_repeat)
                is_repeat = True
    return cells.columns()


def _exact_values(feature: Any) -> Any:
    """A feature's values. Floats keep their bits, which a signalling NaN would lose in Python."""
    if not (count := len(feature.float_list.value)):
        return values_of(feature)
    header = 1 + ((4 * count).bit_length() + 6) // 7  # the packed field's tag and length
    return np.frombuffer(feature.float_list.SerializeToString()[header:], "<f4", count)
