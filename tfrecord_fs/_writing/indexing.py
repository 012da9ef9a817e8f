"""What is stored beside each shard, and the manifests that list it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.errors import warn
from tfrecord_fs._formats.example.format import EXAMPLES
from tfrecord_fs._formats.payload_format import PayloadFormat
from tfrecord_fs._storage.store import File

# A plain write needs neither NumPy nor Arrow, so what does is imported where it is used.
if TYPE_CHECKING:
    from tfrecord_fs._query.stored_columns.facts import ColumnFacts
    from tfrecord_fs._query.stored_columns.writer import ColumnChoice
    from tfrecord_fs._shards.index.format import Index, Summary
    from tfrecord_fs._shards.index.locator import IndexLocator
    from tfrecord_fs._shards.index.shard_keys import KeyFeature

IndexColumns = bool | Iterable[str] | None

SPOOL_MEMORY = 8 * MIB


@dataclass(frozen=True)
class Indexing:
    """Each shard gets an index, and with it these stored columns, keys and perhaps parts."""

    columns: "ColumnChoice | None" = None
    keys: "frozenset[KeyFeature]" = field(default_factory=frozenset)
    parts: bool = False
    format: PayloadFormat = EXAMPLES

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self | None:
        """From a writer's `ShardOptions`. None if no index is to be stored."""
        columns, parts = options.get("index_columns"), bool(options.get("index_parts"))
        if columns is None or columns is False:
            return cls(parts=parts) if options.get("build_index") or parts else None
        from tfrecord_fs._query.stored_columns.writer import ColumnChoice

        return cls(ColumnChoice.of(columns), parts=parts)


class Indexed(NamedTuple):
    """A file whose index is stored, as the manifests list it."""

    file: File
    summary: "Summary"
    columns: "ColumnFacts | None"

    @classmethod
    def of(cls, file: File, index: "Index") -> Self:
        return cls(file, index.summary, column_facts(index))


def column_facts(index: "Index | None") -> "ColumnFacts | None":
    """The facts of an index's stored columns, if it has any."""
    if index is None or not index.has_section("columns"):
        return None
    from tfrecord_fs._query.stored_columns.facts import ColumnFacts

    return ColumnFacts.in_index(index)


def write_manifests(
    shards: Iterable[Indexed | None],
    keeps: Callable[[str], bool] = lambda name: True,
    locator: "IndexLocator | None" = None,
) -> None:
    """Enter indexed files in their manifests, and keep the earlier rows that `keeps` accepts."""
    if not (indexed := list(filter(None, shards))):
        return
    from tfrecord_fs._shards.index.locator import IndexLocator
    from tfrecord_fs._shards.index.manifest import update_manifests

    locator = locator or IndexLocator()
    update_manifests(locator, [(x.file, x.summary) for x in indexed], keeps)
    if stored := [(x.file, x.columns) for x in indexed if x.columns]:
        from tfrecord_fs._query.stored_columns.manifest import update_column_manifests

        update_column_manifests(locator, stored, keeps)


def unknown_column(
    shards: Iterable[Indexed | None], asked: Iterable[str] | None = None
) -> str | None:
    """The message for a name that no record has. By default, the first shard's names count."""
    if not (stored := [(x.file, x.columns) for x in shards if x and x.columns]):
        return None
    from tfrecord_fs._query.schemas.hive import folder_values

    url, first = stored[0][0].url, stored[0][1]
    known = {name for file, facts in stored for name in (*facts.kinds, *folder_values(file))}
    names = set(first.asked if asked is None else asked)
    if first.message:  # The message's type has checked all below a top field.
        known, names = ({x.partition(".")[0] for x in y} for y in ({"", *known}, names))
    if known and (unknown := names - known):
        return f"{url}: no record has the feature {min(unknown)!r}, so it is no column"
    return None


def warn_of_unknown_columns(shards: Iterable[Indexed | None]) -> None:
    if message := unknown_column(shards):
        warn(message)
