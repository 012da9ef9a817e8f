"""Records of which only some features are fetched, where their files have parts."""

import itertools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from tfrecord_fs._base.threads import map_all
from tfrecord_fs._formats.example.payloads import Needed, Payloads
from tfrecord_fs._formats.outlines import Outline
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.index.parts import ShardParts
from tfrecord_fs._shards.index.parts_catalog import PartsCatalog, Wanted
from tfrecord_fs._shards.index.ranges import FEW_REQUESTS, Merging, Restarts
from tfrecord_fs._shards.sources.records import Location, Records

_WORTHWHILE_SHARE = 0.8  # Whole records are read if the wanted values are more than this of them.


class PartialRecords(Records):
    """Each payload is valid, and has at least the needed features."""

    def __init__(self, whole: Records, parts: PartsCatalog, needed: Needed) -> None:
        self._whole, self._parts, self._needed = whole, parts, needed
        self.files, self.numbering, self.on_damage = whole.files, whole.numbering, whole.on_damage

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._whole, self._parts, self._needed)

    def saving_files(self, numbers: Sequence[int]) -> list[int]:
        """Those of these files whose parts save enough to be used."""
        found = zip(numbers, self._parts.load(numbers), strict=True)
        return [number for number, parts in found if parts and self.saves(parts, self._needed)]

    def take(
        self, numbers: Int64s, concurrent_readers: int = 1, merging: Merging = FEW_REQUESTS
    ) -> list[bytes]:
        by_file = self._by_file(numbers)
        if not (saving := set(self.saving_files(list(by_file)))):
            return self._whole.take(numbers, concurrent_readers, merging)
        outlines = outlines_of(self._parts, by_file, saving)
        places = [(file, record) for file, own in by_file.items() for record in own.tolist()]
        is_whole = np.array([not x or x.is_example != self._needed.is_example for x in outlines])
        whole = iter(self._whole.take_any(numbers[is_whole], concurrent_readers, merging))
        names, wanted = [], list[Wanted]()
        for place, outline in itertools.compress(zip(places, outlines, strict=True), ~is_whole):
            assert outline
            names.append(own := [name for name in outline.large if name in self._needed.names])
            count = 1 if self._needed.first_only and outline.is_example else None
            wanted += (Wanted(*place, outline.large[name].parts[:count]) for name in own)
        fetched, own_names = iter(self._parts.fetch(wanted, concurrent_readers)), iter(names)
        return [
            next(whole)
            if outline is None or flag
            else outline.payload({name: next(fetched) for name in next(own_names)})
            for outline, flag in zip(outlines, is_whole, strict=True)
        ]

    def take_packed(
        self, numbers: Int64s, concurrent_readers: int = 1, merging: Merging = FEW_REQUESTS
    ) -> list[Payloads]:
        is_partial = self.saving_files(list(self._by_file(numbers)))
        take = super().take_packed if is_partial else self._whole.take_packed
        return take(numbers, concurrent_readers, merging)

    def sizes(self, numbers: Int64s) -> Int64s:
        by_file = self._by_file(numbers)
        if len(self.saving_files(list(by_file))) < len(by_file):
            return self._whole.sizes(numbers)
        sizes = []
        for parts, records in zip(self._parts.load(list(by_file)), by_file.values(), strict=True):
            assert parts
            starts, ends = parts.index.frames(records)
            sizes.append((ends - starts) * wanted_share(parts, self._needed.names))
        return np.ceil(np.concatenate(sizes)).astype(np.int64)

    def large_counts(self, numbers: Int64s) -> list[dict[str, int] | None]:
        by_file = self._by_file(numbers)
        files = [file for file, own in by_file.items() for _ in own]
        found = dict(zip(by_file, self._parts.load(list(by_file)), strict=True))
        outlines = outlines_of(self._parts, by_file, self.saving_files(list(by_file)))
        return [
            {name: x.count for name, x in outline.large.items()}
            if outline
            else {}
            if found[file]
            else None
            for file, outline in zip(files, outlines, strict=True)
        ]

    def locate(self, number: int) -> Location:
        return self._whole.locate(number)

    def restarts(self, files: Sequence[int]) -> list[Restarts | None]:
        return self._whole.restarts(files)

    def get(self, number: int) -> bytes:
        is_partial = self.saving_files(list(self._by_file(np.array([number]))))
        return super().get(number) if is_partial else self._whole.get(number)

    def _by_file(self, numbers: Int64s) -> dict[int, Int64s]:
        by_file = self.numbering.by_file(numbers)
        # An index tells whether it has parts, and a file without them needs its index anyway.
        self._parts.catalog.load([file for file in by_file if not self._parts.is_loaded(file)])
        return by_file

    def only(self, needed: Needed | None) -> Records:
        return self._whole.only(needed)

    @staticmethod
    def saves(parts: ShardParts, needed: Needed) -> bool:
        if needed.first_only:
            return bool(parts.large_bytes)
        return wanted_share(parts, needed.names) < _WORTHWHILE_SHARE


def wanted_share(parts: ShardParts, names: Collection[str]) -> float:
    """The share of a shard's bytes that are small values, or large ones of these names."""
    others = sum(size for name, size in parts.large_bytes.items() if name not in names)
    return max(1 - others / (parts.index.summary.plain_size or 1), 0.0)


def outlines_of(
    parts: PartsCatalog, by_file: dict[int, Int64s], used: Collection[int]
) -> list[Outline | None]:
    """The outlines of some records of each file, of which only the `used` files are asked."""

    def of_file(file: int) -> list[Outline | None]:
        records = by_file[file]
        found = parts.use(file, lambda x: x.outlines(records)) if file in used else None
        return found or [None] * len(records)

    workers = 16 if any(parts.catalog.files[file].store.concurrent for file in used) else 1
    return list(itertools.chain.from_iterable(map_all(of_file, by_file, workers)))


def first_values(records: Records, names: Collection[str]) -> Records:
    """Records whose large features of these names have only their first values, as for a cover.

    Other large features are left out. Where there are no parts, the records are whole.
    """
    return records.only(Needed(frozenset(names), first_only=True))


def large_counts(records: Records, numbers: Int64s) -> list[dict[str, int] | None]:
    """For each record, how many values its large features have; None if its file has no parts."""
    partial = first_values(records, ())
    if not isinstance(partial, PartialRecords):
        return [None] * len(numbers)
    distinct, inverse = np.unique(numbers, return_inverse=True)
    counts = partial.large_counts(distinct)
    return [counts[row] for row in inverse]


def has_parts(records: Records, file: int) -> bool:
    """Whether a file has large values with parts. This builds nothing."""
    partial = first_values(records, ())
    return isinstance(partial, PartialRecords) and bool(partial.saving_files([file]))
