"""Saves a view as one file."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tfrecord_fs._formats.example.arrays import arrow_of
from tfrecord_fs._operations.selection.filtering import matching_numbers
from tfrecord_fs._query.schemas.options import types_of
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._shards.sources.keywords import ReaderOptions
from tfrecord_fs._shards.sources.opening import Source, open_with_filters
from tfrecord_fs._shards.sources.saved_view import format
from tfrecord_fs._shards.sources.saved_view.descriptions import description_to_json
from tfrecord_fs._shards.sources.saved_view.opening import version_of
from tfrecord_fs._shards.sources.saved_view.places import ViewPlace
from tfrecord_fs._shards.sources.tfrecords import TFRecords
from tfrecord_fs._shards.sources.views import Selected, View, Whole
from tfrecord_fs._storage.connect import Options, Url, as_text, connect_near
from tfrecord_fs._storage.naming.roles import VIEW_SUFFIX, is_saved_view
from tfrecord_fs._storage.store import File, shared_access


def save_view(
    source: FileSet,
    view: View,
    url: Url,
    storage_options: Options = None,
    filesystem: Any = None,
    overwrite: bool = True,
) -> str:
    """Store the view of a source's records whole, and return its URL."""
    if not is_saved_view(as_text(url)):
        raise ValueError(f"the name of a saved view ends in {VIEW_SUFFIX}, unlike {as_text(url)!r}")
    if filesystem is None:
        place = ViewPlace(*connect_near(source.files[0], url, storage_options))
    else:
        place = ViewPlace.of(url, storage_options, filesystem)
    if not overwrite and place.store.stat(place.path):
        raise FileExistsError(f"{place.url}: it exists; pass overwrite=True to replace it")
    entries = [_entry(place, file) for file in source.files]
    format.check_length(view.length(), place.url)
    for entry, count in zip(entries, np.diff(view.records.numbering.starts()), strict=True):
        entry["records"] = int(count)
    description, added = source.description, source.description.added
    given = description.table_shape.get("schema")
    schema = given if isinstance(given, pa.Schema | None) else pa.schema(types_of(given))
    document = {"files": entries, "description": description_to_json(description, schema)}
    fields = [pa.field(format.NUMBERS, pa.int64()), *(added.schema if added else ())]

    def groups() -> Iterator[pa.Table]:
        for numbers in view.numbers_by(format.GROUP_ROWS):
            columns = added.take(numbers).columns if added else []
            yield pa.table([arrow_of(numbers), *columns], pa.schema(fields))

    try:
        data = format.encode(document, pa.schema(fields), groups())
    except pa.ArrowNotImplementedError as error:
        raise ValueError(f"{place.url}: an added column cannot be saved: {error}") from None
    place.store.put(place.path, data, shared_access(source.files))
    return place.store.url(place.path)


def save_matches(
    source: Source, options: ReaderOptions, url: Url, storage_options: Options, overwrite: bool
) -> str:
    """Save the records of a source that match a reader's options as a view."""
    opened, filters = open_with_filters(source, options)
    view = opened.view or Whole(TFRecords(opened))
    if filters is not None:
        view = Selected(view.records, matching_numbers(opened, view, filters))
    return save_view(opened, view, url, storage_options, None, overwrite)


def _entry(place: ViewPlace, file: File) -> dict[str, Any]:
    if not file.version or file.size is None:
        raise ValueError(
            f"{file.url}: its store gives no version of it, so a view could not tell if it changed"
        )
    try:
        named = place.name_of(file)
    except ValueError as error:
        raise ValueError(f"{place.url}: {error}") from None
    return {**named, "name": file.name, "in_folder": file.in_folder, **version_of(file)}
