"""Hashes messages field by field, so that their wire encoding makes no difference."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from google.protobuf import message_factory

from tfrecord_fs._formats.example.arrays import (
    flags_of,
    is_list,
    lists_of,
    numpy_of,
    offsets_of,
    split_lists,
)
from tfrecord_fs._formats.example.feature_types import Kind
from tfrecord_fs._formats.example.mixed import Column
from tfrecord_fs._formats.example.payloads import Locate, Payloads, unpack
from tfrecord_fs._formats.example.shared_protos import parse
from tfrecord_fs._formats.message.decoding import decode_payloads
from tfrecord_fs._formats.message.fields import is_map
from tfrecord_fs._formats.message.message_type import MessageType, canonical
from tfrecord_fs._operations.statistics.hashing import Hasher, Hashes, sums_between
from tfrecord_fs._query.filters.lists import values_at
from tfrecord_fs._query.schemas.options import RECORD
from tfrecord_fs._shards.sources.permutation import mix


def hashed_fields(
    hasher: Hasher, message: MessageType, parts: Sequence[Payloads], locate: Locate
) -> Iterator[tuple[Column, Hashes]]:
    """Each field under its dotted name, and the whole message where it has unknown fields."""
    decoded = decode_payloads(message, parts, locate)
    for top, array in decoded.arrays.items():
        for name, hashes in _field_hashes(hasher, message, top, array):
            offsets, values = values_at(array, name.split(".")[1:])
            flags = values.is_valid()  # A message is shown as true, and its fields separately.
            values = (flags if pa.types.is_struct(values.type) else values).filter(flags)
            offsets = offsets_of(numpy_of(flags))[offsets]
            if len(rows := np.flatnonzero(np.diff(offsets))):
                values = values.cast(pa.string()) if pa.types.is_temporal(values.type) else values
                cells = lists_of(np.append(offsets[rows], len(values)), values, None)
                column = Column(name, Kind.BYTES, False, rows, cells)
                yield column, mix(hashes[:, rows] + hasher.label(name))
    if len(rows := np.flatnonzero(decoded.has_unknown)):
        payloads = list(unpack(parts))
        cells = pa.array([canonical(message.parse(payloads[row])) for row in rows])
        column = Column(RECORD, Kind.BYTES, False, rows, cells, is_feature=False)
        yield column, hasher.byte_strings(cells)


def _field_hashes(
    hasher: Hasher, message: MessageType, name: str, array: pa.Array
) -> Iterator[tuple[str, Hashes]]:
    """A hash of each item for this field and each below it, which covers the lists around them."""
    if pa.types.is_map(array.type):
        offsets = numpy_of(array.offsets).astype(np.int64)
        keys = hasher.singles(hasher.words(array.keys))
        for inner, hashes in _field_hashes(hasher, message, name, array.items):
            yield inner, sums_between(mix(hasher.singles(keys) + hashes), offsets)
    elif is_list(array.type):
        offsets, items = split_lists(array)
        for inner, hashes in _field_hashes(hasher, message, name, items):
            yield inner, hasher.lists(hashes, offsets)
    elif pa.types.is_struct(array.type):
        yield name, hasher.singles(flags_of(array).astype(np.uint64))
        for number, field in enumerate(array.type):
            yield from _field_hashes(hasher, message, f"{name}.{field.name}", array.field(number))
    else:
        if array.type == pa.binary():
            array = _in_one_encoding(message.fields_at(name)[-1], array)
        yield name, hasher.singles(hasher.words(array)) * flags_of(array)


def _in_one_encoding(field: Any, values: pa.Array) -> pa.Array:
    """Bytes as they are, but a message that stays bytes as protobuf serializes it."""
    inner = (field.message_type.fields_by_name["value"] if is_map(field) else field).message_type
    if inner is None or values.null_count == len(values):
        return values
    message_class = message_factory.GetMessageClass(inner)
    payloads = (x and canonical(parse(message_class, x)) for x in values.to_pylist())
    return pa.array(payloads, pa.binary())
