"""What the records have shown of a feature's type, and the Arrow type that follows from it."""

import enum
from collections.abc import Container, Mapping
from typing import NamedTuple

import pyarrow as pa

from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._formats.example.limits import check_feature_count
from tfrecord_fs._formats.example.payloads import RecordRef


class MixedKindsError(SchemaError):
    """Records store one feature in ways that no column holds. `conflict` names two of them."""

    def __init__(self, message: str, conflict: str = "") -> None:
        super().__init__(message)
        self.conflict = conflict


class Kind(enum.IntEnum):
    """The list that a `Feature` holds, by its field number."""

    NONE = 0
    BYTES = 1
    FLOAT = 2
    INT64 = 3

    @property
    def field(self) -> str:
        return f"{self.name.lower()}_list"

    @property
    def arrow_type(self) -> pa.DataType:
        return _ARROW_TYPES[self]


_ARROW_TYPES = (pa.null(), pa.binary(), pa.float32(), pa.int64())

# How many lists are around a value: none, the feature's, or that and the feature list.
SCALAR, LIST, SEQUENCE = range(3)


class Storage(NamedTuple):
    """How a feature is stored. Records can share a table if they agree on this for each feature."""

    kind: Kind
    is_feature_list: bool

    def __str__(self) -> str:
        return "a feature list of " * self.is_feature_list + self.kind.field

    def to_json(self) -> str:
        """Its name in a journal, which must never change."""
        return _JOURNAL_NAMES[self]

    @classmethod
    def from_json(cls, name: object) -> "Storage | None":
        return next((x for x, known in _JOURNAL_NAMES.items() if known == name), None)


_JOURNAL_NAMES = {
    Storage(Kind.BYTES, False): "bytes_list",
    Storage(Kind.FLOAT, False): "float_list",
    Storage(Kind.INT64, False): "int64_list",
    Storage(Kind.BYTES, True): "a feature list of bytes_list",
    Storage(Kind.FLOAT, True): "a feature list of float_list",
    Storage(Kind.INT64, True): "a feature list of int64_list",
}


class FeatureType(NamedTuple):
    """The type of one feature, as far as the records seen so far show it."""

    kind: Kind
    depth: int
    place: RecordRef  # a record that shows the kind
    is_text: bool = False  # whether every value was checked, and is UTF-8

    def __str__(self) -> str:
        if self.depth == SEQUENCE:
            return f"a feature list of {self.kind.field}" if self.kind else "a feature list"
        return f"{'an' if self.kind == Kind.INT64 else 'a'} {self.kind.field}"


def nest(value_type: pa.DataType, depth: int) -> pa.DataType:
    """The type inside `depth` lists."""
    return nest(pa.list_(value_type), depth - 1) if depth else value_type


def merge(
    name: str, old: FeatureType, new: FeatureType, overridden: Container[str] = ()
) -> FeatureType:
    """The type that holds the values of both.

    Integers and floats have no common type, unless the name is in `overridden`: the user has
    then given a type, which each value is checked against. The result is then of kind `FLOAT`.
    """
    if (old.kind, old.depth, old.is_text) == (new.kind, new.depth, new.is_text):
        return old
    if not new.kind and new.depth != SEQUENCE:
        return old
    if not old.kind and old.depth != SEQUENCE:
        return new
    are_numbers = {old.kind, new.kind} == {Kind.INT64, Kind.FLOAT}
    if are_numbers and name in overridden and (old.depth == SEQUENCE) == (new.depth == SEQUENCE):
        return (old if old.kind == Kind.FLOAT else new)._replace(depth=max(old.depth, new.depth))
    two_kinds = old.kind and new.kind and old.kind != new.kind
    if two_kinds or (old.depth == SEQUENCE) != (new.depth == SEQUENCE):
        conflict = f"feature {name!r} is {old} in {old.place} but {new} in {new.place}"
        cure = "leave it out with columns=[...], or read such records with read_examples"
        raise MixedKindsError(f"{conflict}; {cure}", conflict)
    if not (old.kind and new.kind):
        return old if old.kind else new
    return old._replace(depth=max(old.depth, new.depth), is_text=old.is_text and new.is_text)


def merge_into(
    known: dict[str, FeatureType], found: Mapping[str, FeatureType], overridden: Container[str] = ()
) -> None:
    """Widen the `known` types, in place, to hold those `found`. `overridden` is as in `merge`."""
    for name, new in found.items():
        known[name] = merge(name, known[name], new, overridden) if name in known else new
    check_feature_count(len(known))
