"""The numbered records of TFRecord files."""

import functools
from collections.abc import Iterator

from tfrecord_fs._errors import OnError
from tfrecord_fs._index.catalog import Catalog
from tfrecord_fs._index.fetching import RecordFetch, fetch, fetch_one
from tfrecord_fs._index.format import Int64s
from tfrecord_fs._index.keys import Keys
from tfrecord_fs._scan.stream import payloads, scan_files
from tfrecord_fs._sources.records import Location, Records


class TFRecords(Records):
    def __init__(self, catalog: Catalog, key: str | None = None) -> None:
        self.catalog = catalog
        self.files, self.numbering = catalog.files, catalog.numbering
        self.keys = None if key is None else Keys(catalog, key)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.catalog, self.keys and self.keys.feature)

    def take(self, numbers: Int64s) -> list[bytes]:
        return self.take_from_files(self.numbering.by_file(numbers))

    def take_from_files(self, wanted: dict[int, Int64s]) -> list[bytes]:
        self.catalog.load(list(wanted))
        return fetch(
            self.catalog.use(file, functools.partial(RecordFetch, self.files[file], records))
            for file, records in wanted.items()
        )

    def get(self, number: int) -> bytes:
        return self._get(*self.numbering.place(number))

    def _get(self, file: int, record: int) -> bytes:
        return self.catalog.use(file, functools.partial(fetch_one, self.files[file], record))

    def locate(self, number: int) -> Location:
        file, record = self.numbering.place(number)
        start, end = self.catalog.use(file, lambda index: index.frame(record))
        return Location(self.files[file].url, record, start, end - start)

    def stream(self, on_error: OnError) -> Iterator[bytes]:
        catalog = self.catalog
        return payloads(
            scan_files(self.files, catalog.codec or "infer", on_error, catalog.progress)
        )

    def lookup(self, value: object) -> tuple[int, int, bytes]:
        if self.keys is None:
            return super().lookup(value)
        file, record = self.keys.find(value)
        payload = self._get(file, record)
        self.keys.confirm(value, payload, file, record)
        return file, record, payload
