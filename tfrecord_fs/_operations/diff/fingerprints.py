"""Gives each record a 128-bit hash of its features, whatever their order and wire encoding."""

import collections
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from tfrecord_fs._formats.example.arrays import is_list, split_lists, valid_flags
from tfrecord_fs._formats.example.feature_types import Kind
from tfrecord_fs._formats.example.limits import check_feature_count
from tfrecord_fs._formats.example.mixed import Column, decode_any
from tfrecord_fs._formats.example.payloads import Locate, Payloads
from tfrecord_fs._formats.payload_format import PayloadFormat
from tfrecord_fs._operations.diff.matching import NUMBER, Entries
from tfrecord_fs._operations.diff.outside import OutsideValues
from tfrecord_fs._operations.statistics.hashing import Hasher, Hashes
from tfrecord_fs._query.arrow.inputs import DecodeInput
from tfrecord_fs._shards.sources.permutation import mix

# An entry is a record's fingerprint, its number and, with a key, the two words of the key's hash.
BY_KEY = [3, 4, NUMBER]  # the words that make an entry whose hash is the key's


@dataclass
class Totals:
    """The sums of some records' hashes, which are equal for equal multisets."""

    records: int = 0
    fingerprints: int = 0
    present: collections.Counter[str] = field(default_factory=collections.Counter)
    cells: collections.Counter[str] = field(default_factory=collections.Counter)

    def add(self, other: "Totals") -> None:
        self.records += other.records
        self.fingerprints += other.fingerprints
        self.present.update(other.present)
        self.cells.update(other.cells)
        check_feature_count(len(self.present))


def fingerprint(
    hasher: Hasher,
    format: PayloadFormat,
    key: str | None,
    outside: OutsideValues,
    records: DecodeInput,
    pairs: np.ndarray | None = None,
) -> tuple[Entries, Totals]:
    """The records' entries and totals.

    Args:
        pairs: For each record, a number that it shares only with its partner in the other source,
            or 0. A feature's sum then leaves out the records with 0, and depends on which pair has
            which value.
    """
    count = len(records.origins)
    totals, has_key = Totals(count), np.zeros(count, bool)
    sums, keys = np.zeros((2, 2, count), np.uint64)
    others = outside.columns(records.origins)
    columns = list(
        hashed_columns(hasher, format, records.payloads, records.origins.reference, others)
    )
    for column, hashes in columns:
        _add_cells(sums, column, hashes)
        if column.name == key and column.kind:
            _add_cells(keys, column, hashes)
            has_key[column.rows] = True
    if key is not None and not has_key.all():
        record = records.origins.reference(int(has_key.argmin()))
        raise ValueError(f"{record} has no feature {key!r}, so that cannot be the key")
    for column, hashes in columns:
        if pairs is not None:
            numbers = pairs[column.rows].astype(np.uint64)
            hashes = mix(hashes + numbers) * (numbers != 0)
        totals.present[column.name] += 0 if column.is_repeat else len(column.rows)
        totals.cells[column.name] += combined(hashes)
    fingerprints = hasher.singles(sums)
    totals.fingerprints = combined(fingerprints)
    words = [*fingerprints, np.arange(count, dtype=np.uint64), *([] if key is None else keys)]
    return np.stack(words, axis=1), totals


def differing(a: Totals, b: Totals) -> list[str]:
    """The features whose sums differ."""
    return [name for name in {*a.cells, *b.cells} if not same_sum(a.cells[name], b.cells[name])]


def hashed_columns(
    hasher: Hasher,
    format: PayloadFormat,
    parts: Sequence[Payloads],
    locate: Locate,
    others: Iterable[Column] = (),
) -> Iterator[tuple[Column, Hashes]]:
    """Each column of the records, with a hash of each cell's name, kind and values.

    A cell's hash does not depend on the other records, which decide whether a single value is
    decoded as a list, and which kind a feature list without values is given.
    """
    if format.message:
        from tfrecord_fs._operations.diff.message_fields import hashed_fields

        yield from hashed_fields(hasher, format.message, parts, locate)
    features = () if format.message else decode_any(parts, strict=True)
    for column in itertools.chain(features, others):
        if not len(column.rows):
            continue
        if column.is_sequence:
            offsets, steps = split_lists(column.cells)
            hashes = hasher.lists(_features(hasher, column.kind, steps), offsets)
        else:
            hashes = _features(hasher, column.kind, column.cells)
        label = hasher.label(f"{column.is_feature} {column.is_sequence} {column.name}")
        yield column, mix(hashes + label)


def _features(hasher: Hasher, kind: Kind, cells: pa.Array) -> Hashes:
    """A hash of each `Feature`'s kind and values. It is 0 for one without a kind."""
    if not kind or not len(cells):
        return np.zeros((hasher.lanes, len(cells)), np.uint64)
    if is_list(cells.type):
        offsets, values = split_lists(cells)
        hashes = hasher.lists(hasher.words(values), offsets)
    else:
        hashes = hasher.singles(hasher.words(cells))
    hashes += hasher.label(kind.name)
    if (has_kind := valid_flags(cells)) is not None:
        hashes *= has_kind
    return hashes


def _add_cells(totals: Hashes, column: Column, hashes: Hashes) -> None:
    """Add each cell's hash to its record's total, in place."""
    if len(column.rows) == totals.shape[1]:
        totals += hashes
    else:
        totals[:, column.rows] += hashes


def combined(hashes: Hashes) -> int:
    """One number for a multiset of hashes. Sums of these are equal if `same_sum` says so."""
    low, high = hashes.sum(axis=1).tolist()
    return low + (high << 128)


def same_sum(first: int, second: int) -> bool:
    """Whether two sums of `combined` are equal in each lane, modulo 2**64."""
    return not (first ^ second) & ((2**64 - 1) * (1 + 2**128))
