"""The view that a sliced split is: some ranges of records, one after another."""

import functools
from dataclasses import dataclass

import numpy as np

from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.sources.records import Records
from tfrecord_fs._shards.sources.views import NumberRange, Positions, View


@dataclass(frozen=True)
class Ranges(View):
    """The records of these ranges of numbers, in order. Ranges may overlap, and none is empty."""

    records: Records
    spans: tuple[range, ...]

    def __str__(self) -> str:
        if len(self.spans) > 8:
            return f"[{self.length():,} selected]"
        return f"[{', '.join(f'{span.start}:{span.stop}' for span in self.spans) or ':0'}]"

    @functools.cached_property
    def _first_positions(self) -> Int64s:
        """The position at which each range starts, and then the view's length."""
        return np.cumsum([0, *map(len, self.spans)], dtype=np.int64)

    @functools.cached_property
    def _shifts(self) -> Int64s:
        """For each range, what turns a position in it into a record number."""
        return np.array([span.start for span in self.spans], np.int64) - self._first_positions[:-1]

    def length(self, up_to: int | None = None) -> int:
        total = int(self._first_positions[-1])
        return total if up_to is None else min(total, up_to)

    def resolve(self, positions: Positions) -> Positions:
        shifts = self._shifts[np.searchsorted(self._first_positions, positions, "right") - 1]
        if isinstance(positions, int):
            return positions + int(shifts)
        return positions + shifts

    def position_of(self, number: int) -> int | None:
        pairs = zip(self.spans, self._shifts.tolist(), strict=True)
        return next(
            (number - shift for span, shift in pairs if span.start <= number < span.stop), None
        )

    def ranges(self) -> list[NumberRange]:
        return [(span.start, span.stop) for span in self.spans]
