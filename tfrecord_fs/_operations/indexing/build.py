"""The public function that stores the indexes, keys and columns of a source."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Unpack

from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._base.keywords import expand_keywords
from tfrecord_fs._base.workers import Client, map_on
from tfrecord_fs._operations.indexing.indexer import Action, Indexer
from tfrecord_fs._shards.index.finding import each_file
from tfrecord_fs._shards.index.keys import check_key_name, has_stored_keys, store_keys
from tfrecord_fs._shards.index.locator import IndexLocator
from tfrecord_fs._shards.index.manifest import keep_all
from tfrecord_fs._shards.index.shard_keys import KeyFeature
from tfrecord_fs._shards.sources.keywords import FileOptions
from tfrecord_fs._shards.sources.opening import Source, open_source, saved_view_url
from tfrecord_fs._shards.sources.tfrecords import catalog_of
from tfrecord_fs._writing.indexing import unknown_column, write_manifests


@dataclass(frozen=True, slots=True)
class IndexedFile:
    """What `build_index` did for one file.

    Attributes:
        url: The file.
        index_url: Its index.
        records: Its number of records.
        action: `"built"`, `"kept"` or `"adopted"`.

    Example:
        >>> _ = tfr.write_table({"label": [7, 0]}, "train.tfrecord")
        >>> tfr.build_index("train.tfrecord")[0].records
        2
    """

    url: str
    index_url: str
    records: int
    action: Action


@expand_keywords
def build_index(
    source: Source,
    *,
    key: str | None = None,
    columns: bool | Iterable[str] | None = None,
    parts: bool = False,
    message: Any = None,
    force: bool = False,
    adopt: bool = False,
    client: Client | None = None,
    **opening: Unpack[FileOptions],
) -> list[IndexedFile]:
    """Store an index for each file that has no fresh one, and a manifest for them all.

    Args:
        source: The files, as in `list_files`, or those of a `Dataset`.
        index_url: A folder on any store for the indexes. By default they go in `_tfrindex/`
            beside each file.
        key: A feature that names each record. Its values are stored too, for `Dataset.lookup`.
        columns: Features to copy into stored columns, which make filters and counts cheap; or
            True for every feature with small values. Columns stored earlier are kept.
        parts: Also store where the large values of each record lie, so that `steps`, `pack` and
            readers of some features fetch only those. Small features become stored columns.
        message: The protobuf class of records that are not Examples. `key` and `columns` then
            take the dotted names of its fields.
        force: Build fresh indexes again too, with only the key and columns that are given now.
        adopt: Vouch that the files are exact copies of those that the indexes were built for.
            After a spot check the indexes are bound to the copies. Keys and stored columns are
            never taken on trust: a file that has columns is read again, and so is any for `key`.
            Saved views beside the files are bound to the copies too.
        client: A Dask `Client` or a `concurrent.futures.Executor`, whose workers read the files.

    Returns:
        For each file: its `url`, `index_url`, `records`, and the `action` taken.

    Raises:
        CorruptRecordError: A file is damaged, and so has no numbering to rely on.
        SchemaError: `columns` names a feature that no record has.
        NotSeekableError: A file's compression or store rules out random access.

    Example:
        >>> _ = tfr.write_table({"label": range(1000)}, "train.gz", shards=2)
        >>> [(file.records, file.action) for file in tfr.build_index("train@2")]
        [(500, 'built'), (500, 'built')]
    """
    check_key_name(key)
    index_url, index_options = opening.pop("index_url", None), opening.get("index_storage_options")
    filesystem, progress = opening.get("filesystem"), opening.get("progress")
    view = None
    if adopt and (view_url := saved_view_url(source)) is not None:
        from tfrecord_fs._operations.indexing.copied_views import CopiedView

        source = view = CopiedView(view_url, opening.get("storage_options"), filesystem)
    opened = open_source(source, "all", message=message, **opening)
    if index_url is not None:  # It may differ from a dataset's own.
        locator = IndexLocator.of(opened.files, index_url, index_options, filesystem)
        opened = opened.with_options(locator=locator)
    if key is not None or columns or parts:
        from tfrecord_fs._query.schemas.stored_options import with_stored_message

        opened = with_stored_message(opened)
    files, options, choice = opened.files, opened.options, None
    format = opened.description.format
    feature = None if key is None else KeyFeature(key, format)
    if columns is not None:
        from tfrecord_fs._query.stored_columns.writer import ColumnChoice

        choice = ColumnChoice.of(columns, format)
    adopt_views = None
    if adopt:
        from tfrecord_fs._operations.indexing.copied_views import prepare_adoption, views_near

        views = [view.saved] if view else views_near(files)
        adopt_views = prepare_adoption(views, files, options.locator, is_named=bool(view))
    catalog = catalog_of(opened.with_options(progress=False))
    is_merged = feature is not None and not force and has_stored_keys(catalog, feature)
    indexer = Indexer(options, force, adopt, feature, choice, bool(parts), format)
    if client is None:
        outcomes = each_file(files, progress, "indexing", lambda n, *x: indexer(files[n], *x))
    else:
        outcomes = map_on(client, indexer, files, progress, "indexing")
    # The listing of a whole folder shows which of its manifests' files are gone.
    is_whole = not (opening.get("split") or options.locator.folder) and all(
        x.in_folder for x in files
    )
    keeps = {file.name for file in files}.__contains__ if is_whole else keep_all
    indexed = [outcome.indexed for outcome in outcomes]
    write_manifests(indexed, keeps, options.locator)
    if adopt_views:
        adopt_views([x.summary.records for x in indexed])
    names, message_type = choice.names if choice else (), format.message
    doubtful = [x for x in names if not (message_type and message_type.declares(x))]
    if cause := unknown_column(indexed, doubtful):
        raise SchemaError(f"{cause}; the indexes and the other columns were stored")
    if feature is not None and not is_merged:
        store_keys(catalog, feature)
    return [
        IndexedFile(file.url, index_url, summary.records, action)
        for action, index_url, (file, summary, _) in outcomes
    ]
