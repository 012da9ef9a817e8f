"""Random access to TFRecord files, through their indexes."""

import bisect
import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from tfrecord_fs._base.config import KIB
from tfrecord_fs._base.errors import CorruptRecordError
from tfrecord_fs._formats.example.payloads import Needed, Payloads
from tfrecord_fs._shards.index.catalog import Catalog
from tfrecord_fs._shards.index.fetching import RecordFetch, fetch, fetch_one, fetch_with
from tfrecord_fs._shards.index.finding import existing_index
from tfrecord_fs._shards.index.format import Index, Int64s
from tfrecord_fs._shards.index.fragments import fragment_of_records
from tfrecord_fs._shards.index.parts_catalog import PartsCatalog
from tfrecord_fs._shards.index.ranges import FEW_REQUESTS, Merging, Restarts, restarts_of
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._shards.sources.partial import PartialRecords
from tfrecord_fs._shards.sources.records import Location, Records
from tfrecord_fs._shards.stream import Fragment

if TYPE_CHECKING:  # A reader without a key starts faster without them.
    from tfrecord_fs._shards.index.keys import Keys, StoredForm

_LARGE_RECORD = 512 * KIB  # A file of such records is indexed from their headers alone.


def catalog_of(source: FileSet) -> Catalog:
    """A new catalog of the indexes of a source's files."""
    options = source.options
    return Catalog(
        source.files,
        options.locator,
        options.codec,
        options.progress,
        source.counts,
        options.checksums,
    )


class TFRecords(Records):
    """Every record of a source's files, whatever view the source has."""

    def __init__(
        self,
        source: FileSet,
        key: str | None = None,
        catalog: Catalog | None = None,
        stored_form: "StoredForm | None" = None,
    ) -> None:
        self.source, self.catalog = source, catalog or catalog_of(source)
        self.files, self.numbering = source.files, self.catalog.numbering
        self.on_damage = source.options.on_damage
        self._parts = PartsCatalog(self.catalog, builds=False)
        self.keys: Keys | None = None
        if key is not None:
            from tfrecord_fs._shards.index import keys, shard_keys

            keys.check_key_name(key)
            feature = shard_keys.KeyFeature(key, source.description.format)
            self.keys = keys.Keys(self.catalog, feature, stored_form)

    @classmethod
    def of(
        cls, source: FileSet, key: str | None = None, stored_form: "StoredForm | None" = None
    ) -> "TFRecords":
        """The records of a source's files, with the indexes that its view has already loaded."""
        viewed = source.view and source.view.records
        catalog = viewed.catalog if isinstance(viewed, TFRecords) else None
        return cls(replace(source, view=None), key, catalog, stored_form)

    def __reduce__(self) -> tuple[object, ...]:
        key, form = (self.keys.feature.name, self.keys.stored_form) if self.keys else (None, None)
        return type(self), (self.source, key, self.catalog, form)

    def take(
        self, numbers: Int64s, concurrent_readers: int = 1, merging: Merging = FEW_REQUESTS
    ) -> list[bytes]:
        return self.take_from_files(self.numbering.by_file(numbers), concurrent_readers, merging)

    def take_from_files(
        self,
        wanted: dict[int, Int64s],
        concurrent_readers: int = 1,
        merging: Merging = FEW_REQUESTS,
    ) -> list[bytes]:
        """The payloads of some records of each file, given by their rising numbers in that file."""
        return fetch(self._fetches(wanted, merging), concurrent_readers)

    def take_packed(
        self, numbers: Int64s, concurrent_readers: int = 1, merging: Merging = FEW_REQUESTS
    ) -> list[Payloads]:
        fetches = self._fetches(self.numbering.by_file(numbers), merging)
        return list(fetch_with(RecordFetch.verified, fetches, concurrent_readers))

    def _fetches(self, wanted: dict[int, Int64s], merging: Merging) -> Iterator[RecordFetch]:
        self.catalog.load(list(wanted))
        plan = functools.partial(RecordFetch, verify=self.catalog.checksums, merging=merging)
        return (
            self.catalog.use(file, functools.partial(plan, self.files[file], records))
            for file, records in wanted.items()
        )

    def only(self, needed: Needed | None) -> Records:
        return self if needed is None else PartialRecords(self, self._parts, needed)

    def sizes(self, numbers: Int64s) -> Int64s:
        return self.sizes_in_files(self.numbering.by_file(numbers))

    def sizes_in_files(self, wanted: dict[int, Int64s]) -> Int64s:
        self.catalog.load(list(wanted))
        frames = (
            self.catalog.use(file, functools.partial(Index.frames, numbers=records))
            for file, records in wanted.items()
        )
        return np.concatenate([ends - starts for starts, ends in frames])

    def restarts(self, files: Sequence[int]) -> list[Restarts | None]:
        self.catalog.load(files)
        return [self.catalog.use(file, restarts_of) for file in files]

    def get(self, number: int) -> bytes:
        return self._get(*self.numbering.find(number))

    def _get(self, file: int, record: int) -> bytes:
        get = functools.partial(fetch_one, self.files[file], record, verify=self.catalog.checksums)
        return self.catalog.use(file, get)

    def locate(self, number: int) -> Location:
        file, record = self.numbering.find(number)
        start, end = self.catalog.use(file, lambda index: index.frame(record))
        return Location(self.files[file].url, record, start, end - start)

    def fragments(self, start: int, stop: int | None) -> list[Fragment]:
        """The fragments that hold the records from `start` up to `stop`, or to the end.

        Only the files at the two ends are cut, so only they may need their indexes.
        """
        starts = self.numbering.starts(start + 1 if stop is None else stop)
        if start >= starts[-1] or (stop is not None and stop <= start):
            return []
        first = bisect.bisect_right(starts, start) - 1
        after = len(self.files)
        if stop is not None:
            after = bisect.bisect_left(starts, min(stop, starts[-1]))

        def fragment(file: int) -> Fragment:
            if file != first and (stop is None or starts[file + 1] <= stop):
                return self.source.whole_file(file)
            end = starts[file + 1] if stop is None else min(stop, starts[file + 1])
            records = range(max(start - starts[file], 0), end - starts[file])
            if len(records) == starts[file + 1] - starts[file]:
                return self.source.whole_file(file)
            if not self._is_cheaper_to_stream(file, records):
                cut = functools.partial(fragment_of_records, self.files[file], records)
                # A damaged file has no index. With a declared length it can still be streamed.
                with contextlib.suppress(*([CorruptRecordError] if self.source.counts else [])):
                    return self.catalog.use(file, cut)
            whole = self.source.whole_file(file)
            part = replace(whole, first_record=records.start, records=len(records))
            return replace(part, file_records=whole.records)

        return [fragment(file) for file in range(first, after)]

    def _is_cheaper_to_stream(self, number: int, records: range) -> bool:
        """Whether to reach some records from their file's start, instead of building its index."""
        if self.source.counts is None:
            return False  # Counting the file has loaded or built its index.
        file = self.files[number]
        is_large = (file.size or 0) > _LARGE_RECORD * self.source.counts[number]
        if records.start and is_large and file.seekable:
            return False
        return existing_index(file, self.catalog.locator) is None

    def lookup(self, value: object) -> tuple[int, int, bytes]:
        if self.keys is None:
            return super().lookup(value)
        file, record = self.keys.find(value)
        payload = self._get(file, record)
        self.keys.confirm(value, payload, file, record)
        return file, record, payload

    def lookup_many(self, values: Sequence[object]) -> tuple[Int64s, list[bytes]]:
        if self.keys is None:
            return super().lookup_many(values)
        found, starts = self.keys.find_many(values), self.numbering.starts()
        numbers = np.array([starts[file] + record for file, record in found], np.int64)
        payloads = self.take_any(numbers)
        for value, payload, (file, record) in zip(values, payloads, found, strict=True):
            self.keys.confirm(value, payload, file, record)
        return numbers, payloads
