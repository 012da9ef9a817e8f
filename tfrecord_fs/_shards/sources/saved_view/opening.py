"""Opens a saved view as a source."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tfrecord_fs._base.errors import StaleIndexError
from tfrecord_fs._formats.example.arrays import empty_table, numpy_of
from tfrecord_fs._shards.index.format import Int64s, Summary
from tfrecord_fs._shards.index.numbering import as_array, runs_of
from tfrecord_fs._shards.sources.added import AddedColumns
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._shards.sources.ranges_view import Ranges
from tfrecord_fs._shards.sources.records import Records
from tfrecord_fs._shards.sources.saved_view import format
from tfrecord_fs._shards.sources.saved_view.descriptions import description_from_json
from tfrecord_fs._shards.sources.saved_view.places import ViewPlace, current_files
from tfrecord_fs._shards.sources.tfds.splits import OptionsFor
from tfrecord_fs._shards.sources.tfrecords import TFRecords
from tfrecord_fs._shards.sources.views import Selected, Sliced, View
from tfrecord_fs._storage.store import File, is_same_version, missing

_LARGEST_FILE = 1 << 36
_MOST_RUNS = 64  # Each run is streamed on its own, so more are fetched like scattered records.


@dataclass(frozen=True)
class SavedView:
    """A view file, and the files that it names as they are now."""

    place: ViewPlace
    file: format.ViewFile
    files: list[File]

    @classmethod
    def read(cls, place: ViewPlace) -> Self:
        stored = place.store.stat(place.path)
        if stored is None:
            raise missing(place.url)
        data = (
            place.store.read(stored, 0, stored.size or _LARGEST_FILE) if stored.size != 0 else b""
        )
        file = format.decode(data, place.url)
        try:
            entries = [_checked(entry) for entry in file.document["files"]]
            places = [place.locate(entry) for entry in entries]
            if not entries:
                raise ValueError("it names no file")
        except (ValueError, TypeError, LookupError) as error:
            raise format.unusable(place.url, str(error)) from None
        files = []
        found = current_files(places, [entry["name"] for entry in entries])
        for (store, path), entry, current in zip(places, entries, found, strict=True):
            if current is None:
                raise missing(store.label(path), f"no such file, though {place.url} names it")
            if not current.path.endswith(current.name):
                raise format.unusable(place.url, f"{current.name!r} is not the end of its path")
            files.append(replace(current, in_folder=bool(entry.get("in_folder"))))
        return cls(place, file, files)

    @property
    def entries(self) -> list[dict[str, Any]]:
        return self.file.document["files"]

    def open(self, options_for: OptionsFor) -> FileSet:
        """The view as a source. Its files must be the versions that it names, or equal to them."""
        for entry, file in zip(self.entries, self.files, strict=True):
            if not names_version(entry, file):
                raise StaleIndexError(
                    f"{file.url}: it is not the version that the view {self.place.url} was made "
                    "of. If it is an exact copy, vouch for that with `tfrecord-fs index VIEW "
                    "--adopt`; otherwise make the view again"
                )
        counts = [entry["records"] for entry in self.entries]
        try:
            description = description_from_json(self.file.document["description"])
            numbers, added = self._rows(sum(counts))
        except (*format.MALFORMED, RecursionError) as error:
            raise format.unusable(self.place.url, str(error)) from None
        description = replace(description, added=added)
        source = FileSet(self.files, options_for(self.files), counts, description=description)
        return replace(source, view=_view_of(TFRecords(source), numbers))

    def _rows(self, total: int) -> tuple[list[Int64s | range], AddedColumns | None]:
        """The numbers of the view's records, in pieces, and their added columns."""
        pieces: list[Int64s | range] = []
        rows = []
        for group in self.file.groups():
            column = group.column(0).combine_chunks()
            numbers = numpy_of(column)
            if column.null_count or ((numbers < 0) | (numbers >= total)).any():
                raise ValueError("it has a record that its files do not")
            starts, stops = runs_of(numbers) if len(numbers) else (numbers, numbers)
            pieces += map(range, starts, stops) if 0 < len(starts) <= _MOST_RUNS else [numbers]
            rows.append(group.remove_column(0))
        schema = self.file.parquet.schema_arrow.remove(0)
        if not schema.names:
            return pieces, None
        return pieces, AddedColumns.of(
            _joined(pieces), pa.concat_tables(rows or [empty_table(schema)])
        )


def version_of(file: File) -> dict[str, Any]:
    """The fields of a view's entry that bind it to one version of a file."""
    return {"size": file.size, "version": file.version, "digest": file.digest}


def names_version(entry: dict[str, Any], file: File | Summary) -> bool:
    """Whether a view's entry is for this version of a file, or for one with the same hash."""
    return is_same_version((entry["size"], entry["version"], entry["digest"]), file)


def _checked(entry: dict[str, Any]) -> dict[str, Any]:
    kinds = {"name": str, "size": int, "records": int, "version": str | None, "digest": str | None}
    for key, kind in kinds.items():
        if not isinstance(entry[key], kind) or (kind is int and not 0 <= entry[key] < 1 << 48):
            raise ValueError(f"a file's {key} is {entry[key]!r}")
    return entry


def _joined(pieces: list[Int64s | range]) -> Int64s:
    return np.concatenate([np.empty(0, np.int64), *map(as_array, pieces)])


def _view_of(records: Records, pieces: list[Int64s | range]) -> View:
    runs: list[range] = []
    for piece in pieces:
        if not isinstance(piece, range) or len(runs) > _MOST_RUNS:
            return Selected(records, _joined(pieces))
        start = runs.pop().start if runs and runs[-1].stop == piece.start else piece.start
        runs.append(range(start, piece.stop))
    # A slice is fetched by number when damage is skipped, so that no record takes another's place.
    return Sliced(Ranges(records, tuple(runs)), None, None, 1)
