"""The records of several datasets under one numbering, and the views that combine them."""

import abc
import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from tfrecord_fs._base.errors import SchemaError, TFRecordError
from tfrecord_fs._base.threads import map_all
from tfrecord_fs._formats.example.payloads import Needed, Payloads, RecordRef
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.index.numbering import Numbering
from tfrecord_fs._shards.index.ranges import FEW_REQUESTS, Merging, Restarts
from tfrecord_fs._shards.sources.interleaving import Interleaving
from tfrecord_fs._shards.sources.records import Location, Records
from tfrecord_fs._shards.sources.views import NumberRange, Positions, View

T = TypeVar("T")

_SOURCES_AT_ONCE, _LOOKUPS_AT_ONCE = 8, 32
_SEARCHED_AT_ONCE = 65536


def rows_by_label(labels: Int64s) -> Iterator[tuple[int, Int64s]]:
    """Each label that occurs, with the rising positions at which it does."""
    order = np.argsort(labels, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        if len(rows):
            yield int(labels[rows[0]]), rows


class JoinedRecords(Records):
    """The records of each source, one source after another. Each is read with its own options.

    Attributes:
        offsets: The number of each source's first record, and then the total.
    """

    def __init__(self, sources: Sequence[Records]) -> None:
        self.sources = sources
        self.offsets = np.cumsum([0, *(source.numbering.length() for source in sources)])
        self.files = [file for source in sources for file in source.files]
        counts = (count for source in sources for count in source.numbering.counts)
        self.numbering = Numbering(counts)  # Every file has been counted.
        self.on_damage = self._report if any(source.on_damage for source in sources) else None
        self.is_cut = any(source.is_cut for source in sources)
        self.sharing = max(source.sharing for source in sources)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.sources,)

    def _report(self, error: TFRecordError) -> None:
        """Handle damage as the source that has the damaged file would."""
        url = getattr(error, "url", None)
        owners = [source for source in self.sources if any(x.url == url for x in source.files)]
        handlers = [source.on_damage for source in owners if source.on_damage]
        if not handlers or len(handlers) < len(owners):
            raise error
        handlers[0](error)

    def source_of(self, numbers: Int64s) -> Int64s:
        """Which source has each of these records."""
        return np.searchsorted(self.offsets, numbers, "right") - 1

    def _by_source(self, numbers: Int64s) -> list[tuple[Records, Int64s]]:
        parts = np.split(numbers, np.searchsorted(numbers, self.offsets[1:-1]))
        triples = zip(self.sources, parts, self.offsets, strict=False)
        return [(source, part - offset) for source, part, offset in triples if len(part)]

    def take(
        self, numbers: Int64s, concurrent_readers: int = 1, merging: Merging = FEW_REQUESTS
    ) -> list[bytes]:
        return self._joined(lambda x: x.take, numbers, concurrent_readers, merging)

    def take_packed(
        self, numbers: Int64s, concurrent_readers: int = 1, merging: Merging = FEW_REQUESTS
    ) -> list[Payloads]:
        return self._joined(lambda x: x.take_packed, numbers, concurrent_readers, merging)

    def _joined(
        self,
        method: Callable[[Records], Callable[[Int64s, int, Merging], list[T]]],
        numbers: Int64s,
        concurrent_readers: int,
        merging: Merging,
    ) -> list[T]:
        wanted = self._by_source(numbers)
        at_once = min(len(wanted), _SOURCES_AT_ONCE)
        readers = concurrent_readers * at_once
        taken = map_all(lambda pair: method(pair[0])(pair[1], readers, merging), wanted, at_once)
        return list(itertools.chain.from_iterable(taken))

    def only(self, needed: Needed | None) -> Records:
        return JoinedRecords([source.only(needed) for source in self.sources])

    def identity(self) -> list[object]:
        return [part for source in self.sources for part in source.identity()]

    def reference(self, number: int) -> RecordRef:
        source, own = self._find(number)
        return source.reference(own)

    def lookup(self, value: object) -> tuple[int, int, bytes]:
        found, first = [], 0
        for source in self.sources:
            with contextlib.suppress(KeyError):
                file, record, payload = source.lookup(value)
                found.append((first + file, record, payload))
            first += len(source.files)
        if not found:
            raise KeyError(value)
        places = {(self.files[x].identity, record): self.files[x].url for x, record, _ in found}
        if len(places) > 1:
            names = sorted(str(RecordRef(record, url)) for (_, record), url in places.items())
            raise SchemaError(f"the key {value!r} is that of both {names[0]} and {names[1]}")
        return found[0]

    def lookup_many(self, values: Sequence[object]) -> tuple[Int64s, list[bytes]]:
        found, starts = map_all(self.lookup, values, _LOOKUPS_AT_ONCE), self.numbering.starts()
        numbers = np.array([starts[file] + record for file, record, _ in found], np.int64)
        return numbers, [payload for *_, payload in found]

    def aliases(self, number: int) -> list[int]:
        """The numbers of one record in every source that has its file."""
        file, record = self.numbering.find(number)
        return [start + record for start in self._starts_by_identity[self.files[file].identity]]

    @functools.cached_property
    def _starts_by_identity(self) -> dict[object, list[int]]:
        starts: dict[object, list[int]] = {}
        for file, start in zip(self.files, self.numbering.starts(), strict=False):
            starts.setdefault(file.identity, []).append(start)
        return starts

    def sizes(self, numbers: Int64s) -> Int64s:
        return np.concatenate([source.sizes(part) for source, part in self._by_source(numbers)])

    def _find(self, number: int) -> tuple[Records, int]:
        source = int(self.source_of(np.array(number)))
        return self.sources[source], number - int(self.offsets[source])

    def get(self, number: int) -> bytes:
        source, own = self._find(number)
        return source.get(own)

    def locate(self, number: int) -> Location:
        source, own = self._find(number)
        return source.locate(own)

    def restarts(self, files: Sequence[int]) -> list[Restarts | None]:
        found: list[Restarts | None] = []
        first = 0
        for source in self.sources:
            after = first + len(source.files)
            found += source.restarts([file - first for file in files if first <= file < after])
            first = after
        return found


@dataclass(frozen=True, eq=False)
class Combined(View):
    """A view that draws on the views of several datasets.

    Attributes:
        parts: The view of each dataset.
        offsets: For each part, what turns its record numbers into those of `records`.
    """

    records: Records
    parts: tuple[View, ...]
    offsets: tuple[int, ...]

    @abc.abstractmethod
    def _draws(self, positions: Int64s) -> tuple[Int64s, Int64s]:
        """For each position, the part that it shows and the position in that part."""

    def resolve(self, positions: Positions) -> Positions:
        if isinstance(positions, int):
            return int(self.resolve(np.array([positions]))[0])
        parts, numbers = self._draws(positions)
        for part, rows in rows_by_label(parts):
            view = self.parts[part]
            numbers[rows] = view.resolve(numbers[rows] % view.length()) + self.offsets[part]
        return numbers

    def position_of(self, number: int) -> int | None:
        for turn, shown in enumerate(self.numbers_by(_SEARCHED_AT_ONCE)):
            if number in shown:
                return turn * _SEARCHED_AT_ONCE + int(np.argmax(shown == number))
        return None


@dataclass(frozen=True, eq=False)
class Concatenated(Combined):
    """The parts, one after another."""

    def __str__(self) -> str:
        return f"[concat of {len(self.parts):,}]"

    @functools.cached_property
    def _first_positions(self) -> Int64s:
        return np.cumsum([0, *(part.length() for part in self.parts)])

    def length(self, up_to: int | None = None) -> int:
        return len(range(self._first_positions[-1])[:up_to])

    def _draws(self, positions: Int64s) -> tuple[Int64s, Int64s]:
        parts = np.searchsorted(self._first_positions, positions, "right") - 1
        return parts, positions - self._first_positions[parts]

    def ranges(self) -> list[NumberRange] | None:
        joined: list[NumberRange] = []
        for part, offset in zip(self.parts, self.offsets, strict=True):
            if (own := part.ranges()) is None:
                return None
            spans = (range(part.records.numbering.length())[start:stop] for start, stop in own)
            joined += ((span.start + offset, span.stop + offset) for span in spans if span)
        return joined


@dataclass(frozen=True, eq=False)
class Mixed(Combined):
    """The parts, interleaved by weight. A part that runs out starts again."""

    interleaving: Interleaving
    seed: int
    size: int

    def __str__(self) -> str:
        return f"[mix of {len(self.parts):,}, seed={self.seed}, length={self.size:,}]"

    def length(self, up_to: int | None = None) -> int:
        return len(range(self.size)[:up_to])

    def _draws(self, positions: Int64s) -> tuple[Int64s, Int64s]:
        return self.interleaving.stirred_draws(positions, self.size, self.seed)


def pooled(view: View) -> View:
    """All records that the view can show in any epoch, which for a mixture is its sources'."""
    if not isinstance(view, Combined):
        return view
    return Concatenated(view.records, tuple(map(pooled, view.parts)), view.offsets)
