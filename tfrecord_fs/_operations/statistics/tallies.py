"""Reduces a feature's cells to counts on a worker, and adds those up to its statistics."""

import collections
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrecord_fs._formats.example.arrays import Offsets, is_list, split_bytes, split_lists
from tfrecord_fs._formats.example.feature_types import LIST, SCALAR, SEQUENCE, Kind
from tfrecord_fs._formats.example.mixed import Column
from tfrecord_fs._operations.statistics.content_counts import count_contents
from tfrecord_fs._operations.statistics.declared_types import DeclaredType
from tfrecord_fs._operations.statistics.hashing import Hasher
from tfrecord_fs._operations.statistics.histogram import Histogram
from tfrecord_fs._operations.statistics.results import Common, FeatureStatistics, MinMaxMean
from tfrecord_fs._operations.statistics.sketches import Counts, Frequencies, count_distinct
from tfrecord_fs._query.schemas.flattening import leaf_values

_HASHER = Hasher(lanes=1, seed=0)
_COMMON_VALUES, _LABEL_BYTES = 10, 100
_FINITE_BOUNDS = {x: np.array([np.finfo(x).min, np.inf, np.nan], x) for x in ("float32", "float64")}
_KIND_NAMES = ("null", "binary", "float32", "int64")


@dataclass(slots=True)
class _Lengths:
    """The running range and total of some lengths."""

    count: int = 0
    total: int = 0
    low: int = 2**63
    high: int = 0
    zeros: int = 0

    @classmethod
    def of(cls, lengths: Offsets) -> "_Lengths":
        if not len(lengths):
            return cls()
        zeros = len(lengths) - int(np.count_nonzero(lengths))
        return cls(len(lengths), int(lengths.sum()), int(lengths.min()), int(lengths.max()), zeros)

    def add(self, other: "_Lengths") -> None:
        self.count, self.total = self.count + other.count, self.total + other.total
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)
        self.zeros += other.zeros

    def spread(self) -> MinMaxMean | None:
        return MinMaxMean(self.low, self.high, self.total / self.count) if self.count else None


@dataclass(slots=True)
class ColumnSummary:
    """Some cells of one feature and kind, without the values themselves.

    Attributes:
        present: The records, not counting those that another kind of the feature counts.
        lengths: The values in each cell, or the steps in each feature list.
        finite: The finite numbers, or the hashes of the bytes.
        not_finite: How many values are NaN, -inf and +inf.
        total: The sum of the finite numbers. For integers it is an exact int.
        labels: The start and the size of each of the commonest bytes.
        sizes: The sizes of the bytes.
        declared: The type that the source's description gives the feature, if any.
    """

    present: int = 0
    values: int = 0
    lengths: _Lengths = field(default_factory=_Lengths)
    finite: Counts | None = None
    not_finite: tuple[int, int, int] = (0, 0, 0)
    total: float = 0
    labels: pa.Array | None = None
    sizes: Counts | None = None
    content: collections.Counter[str] | None = None
    declared: DeclaredType | None = None


def reduce_columns(
    columns: Sequence[Column], capacity: int, declared: DeclaredType | None
) -> ColumnSummary:
    """Reduce columns of one name and kind, whose floats are sorted in place.

    `capacity` is as in `Frequencies.add`.
    """
    reduced, parts = ColumnSummary(declared=declared), []
    kind = columns[0].kind
    if not (kind or columns[0].is_sequence):
        return reduced
    for column in columns:
        cells = column.cells
        reduced.present += 0 if column.is_repeat else len(cells)
        if is_list(cells.type):
            offsets, cells = split_lists(cells)
            reduced.lengths.add(_Lengths.of(offsets[1:] - offsets[:-1]))
        elif len(cells):
            reduced.lengths.add(_Lengths(len(cells), len(cells), 1, 1))
        if kind and len(values := leaf_values(cells)):
            parts.append(values)
    reduced.values = sum(map(len, parts))
    if reduced.values:
        values = parts[0] if len(parts) == 1 else pa.concat_arrays(parts)
        if kind == Kind.BYTES:
            _reduce_bytes(values, capacity, reduced)
        else:
            _reduce_numbers(values, capacity, reduced)
    return reduced


def _reduce_numbers(numbers: pa.Array, capacity: int, reduced: ColumnSummary) -> None:
    if pa.types.is_integer(numbers.type):
        reduced.finite = Counts.of(numbers.to_numpy(), capacity)
    else:
        dtype, data = f"float{numbers.type.bit_width}", numbers.buffers()[1]
        ordered = np.frombuffer(data, dtype, len(numbers), numbers.type.byte_width * numbers.offset)
        ordered = ordered if ordered.flags.writeable else ordered.copy()
        ordered.sort()
        if not (math.isfinite(ordered[0]) and math.isfinite(ordered[-1])):
            start, stop, first_nan = ordered.searchsorted(_FINITE_BOUNDS[dtype]).tolist()
            reduced.not_finite = len(ordered) - first_nan, start, first_nan - stop
            ordered = ordered[start:stop]
        if not len(ordered):
            return
        values, counts, every = Counts.of_sorted(ordered, capacity)
        reduced.finite = Counts(values + 0, counts, every)  # Adding 0 turns -0.0 into 0.0.
    reduced.total = reduced.finite.total()


def _reduce_bytes(values: pa.BinaryArray, capacity: int, reduced: ColumnSummary) -> None:
    (hashes,) = _HASHER.byte_strings(values)
    sizes = np.diff(split_bytes(values)[0])
    reduced.finite, reduced.sizes = Counts.of(hashes, capacity), Counts.of(sizes, len(sizes))
    reduced.content = count_contents(values)
    common = reduced.finite.values[reduced.finite.commonest(capacity)[0]]
    rows = np.zeros(len(common) + 1, np.int64)
    if len(common):  # Find a row that holds each of these values.
        found = pc.index_in(hashes, pa.array(common)).fill_null(len(common)).to_numpy()
        rows[found] = np.arange(len(hashes))
    rows = rows[:-1]
    if sizes.max() > _LABEL_BYTES:
        values = pc.binary_slice(values, 0, _LABEL_BYTES)
    reduced.labels = pa.StructArray.from_arrays([values.take(rows), sizes[rows]], ["start", "size"])


class Tally:
    """Everything that was seen of one feature with one kind."""

    def __init__(self, kind: Kind, is_sequence: bool) -> None:
        self.kind, self.is_sequence = kind, is_sequence
        self.declared: DeclaredType | None = None
        self.present = self.values = self.nan = 0
        self.below = self.above = 0  # how many values are -inf, and how many +inf
        self.total: float = 0
        self.lengths, self.sizes = _Lengths(), _Lengths()
        self.frequencies = Frequencies()
        self.histogram: Histogram | None = None  # of the finite numbers, or of the bytes' sizes
        self.content: collections.Counter[str] = collections.Counter()

    def add(self, reduced: ColumnSummary, capacity: int) -> None:
        self.declared = reduced.declared
        self.present += reduced.present
        self.values += reduced.values
        self.total += reduced.total
        self.lengths.add(reduced.lengths)
        nan, below, above = reduced.not_finite
        self.nan, self.below, self.above = self.nan + nan, self.below + below, self.above + above
        if reduced.finite is None:
            return
        self.frequencies.add(reduced.finite, capacity, reduced.labels)
        if reduced.sizes is not None:
            sizes, counts, _ = reduced.sizes
            total = int(sizes @ counts)
            self.sizes.add(_Lengths(reduced.values, total, int(sizes[0]), int(sizes[-1])))
            self.content.update(reduced.content)
        binned = reduced.sizes or reduced.finite
        if self.histogram is None:
            self.histogram = Histogram(binned)
        else:
            self.histogram.add(binned)

    @property
    def type(self) -> str:
        if self.declared:
            return self.declared.name
        depth = SEQUENCE if self.is_sequence else LIST if self.lengths.high > 1 else SCALAR
        return "list<" * depth + _KIND_NAMES[self.kind] + ">" * depth

    @property
    def size(self) -> int:
        stored = {Kind.INT64: 8, Kind.FLOAT: 4}.get(self.kind, 0)
        return (
            self.values * (self.declared.value_bytes if self.declared else stored)
            + self.sizes.total
        )

    def extremes(self) -> list[int | float]:
        """The smallest and the largest number are among these."""
        has_numbers = self.histogram is not None and self.kind != Kind.BYTES
        finite = [self.histogram.low, self.histogram.high] if self.histogram and has_numbers else []
        return finite + [-math.inf] * bool(self.below) + [math.inf] * bool(self.above)

    def commonest(self) -> list[Common]:
        """The commonest values, without those whose count is within the error of the sketch."""
        kept, labels = self.frequencies.kept, self.frequencies.labels
        if kept is None:
            return []
        order = (-kept.counts).argsort(kind="stable")[:_COMMON_VALUES]
        order = order[kept.counts[order] > self.frequencies.error]
        counts = kept.counts[order].tolist()
        if labels is None:
            numbers = kept.values[order]
            shown = numbers.tolist() if self.kind == Kind.INT64 else map(float, map(str, numbers))
            if not (declared := self.declared):
                return list(map(Common, shown, counts))
            return [
                Common(declared.shown(number), count, name=declared.class_name(number))
                for number, count in zip(shown, counts, strict=True)
            ]
        common = [
            Common(x["start"], count, x["size"] if x["size"] > _LABEL_BYTES else None)
            for x, count in zip(labels.take(order).to_pylist(), counts, strict=True)
        ]
        return sorted(common, key=lambda x: (-x.times, x.value))


def _distinct(tallies: Sequence[Tally]) -> int:
    """The different values of one kind, which may occur both in features and in feature lists."""
    special = sum(map(any, zip(*((x.nan, x.below, x.above) for x in tallies), strict=True)))
    finite = count_distinct([x.frequencies for x in tallies])
    return min(finite + special, sum(x.values for x in tallies))


def feature_statistics(name: str, tallies: Sequence[Tally]) -> FeatureStatistics:
    """Combine a feature's kinds. Its commonest kind gives the histogram and the common values."""
    tallies = sorted(tallies, key=lambda x: (not x.kind, -x.present, x.kind, x.is_sequence))
    main = tallies[0]
    kinds = [x for x in tallies if x.kind]
    if not any(x.is_sequence for x in kinds):  # A feature list without a kind fits any other.
        kinds += [x for x in tallies if x.is_sequence]
    lengths, sizes = _Lengths(), _Lengths()
    content: collections.Counter[str] = collections.Counter()
    for tally in tallies:
        lengths.add(tally.lengths)
        sizes.add(tally.sizes)
        content.update(tally.content)
    extremes = [number for tally in tallies for number in tally.extremes()]
    values, nan = sum(x.values for x in tallies), sum(x.nan for x in tallies)
    infinite = sum(x.below + x.above for x in tallies)
    finite = values - sizes.count - nan - infinite
    return FeatureStatistics(
        feature=name,
        type=" | ".join(x.type for x in kinds or [main]),
        present=sum(x.present for x in tallies),
        values=values,
        min=min(extremes, default=None),
        max=max(extremes, default=None),
        mean=sum(x.total for x in tallies) / finite if finite else None,
        distinct=sum(
            _distinct([x for x in tallies if x.kind == kind]) for kind in {x.kind for x in tallies}
        ),
        bytes=sum(x.size for x in tallies),
        nan=nan,
        infinite=infinite,
        exact=not any(x.frequencies.error for x in tallies),
        common=main.commonest(),
        histogram=main.histogram.bins() if main.histogram else [],
        lengths=lengths.spread(),
        sizes=sizes.spread(),
        content=dict(content.most_common()),
        conflicts={x.type: x.lengths.count for x in kinds} if len(kinds) > 1 else {},
        declared=main.declared,
        empty=lengths.zeros,
    )
