"""The three ways to learn the types of a source's features: stored, sampled and scanned."""

import contextlib
import itertools
from collections.abc import Generator, Mapping, Sequence
from typing import TYPE_CHECKING

from tfrecord_fs._formats.example.feature_types import merge_into
from tfrecord_fs._query.arrow.batches import infer_types
from tfrecord_fs._query.arrow.schema import SeenTypes
from tfrecord_fs._query.planner.planner import plan_scan
from tfrecord_fs._query.planner.sample import head, sample
from tfrecord_fs._query.schemas.options import TableOptions
from tfrecord_fs._shards.sources.blocks import ScanBlock
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._storage.store import File

if TYPE_CHECKING:
    from tfrecord_fs._query.stored_columns.facts import ColumnFacts


def stored_types(
    files: Sequence[File], options: TableOptions, stored: Mapping[File, "ColumnFacts"]
) -> SeenTypes:
    """The types of the shards that have stored columns. They are exact if all shards do."""
    seen = SeenTypes({}, 0)
    # Most shards have the same types, so only the first with each description is merged.
    distinct = {facts.types: (file, facts) for file, facts in reversed([*stored.items()])}
    for file, facts in distinct.values():
        wanted = {
            name: found._replace(is_text=found.is_text and options.all_text)
            for name, found in facts.feature_types(file.url).items()
            if options.wants(name)
        }
        merge_into(seen.types, wanted, options.overrides)
    rows = sum(facts.records for facts in stored.values())
    return SeenTypes(seen.types, rows, is_sample=bool(without_columns(files, stored)))


def without_columns(files: Sequence[File], stored: Mapping[File, "ColumnFacts"]) -> list[File]:
    """The files that may have records whose types are not stored."""
    return [file for file in files if file.size != 0 and file not in stored]


def sampled_types(
    source: FileSet,
    options: TableOptions,
    known: SeenTypes,
    small: bool,
    blocks: Sequence[ScanBlock] | None = None,
) -> SeenTypes:
    """The `known` types, merged with those of these blocks or else of a sample of the source."""

    def infer(sampled: FileSet) -> SeenTypes:
        found = sample(sampled, small) if blocks is None else blocks
        return infer_types(options, found, sampled.options.on_damage)

    # The read that reaches a bad record reports it. Only if all are bad is one raised here.
    seen = infer(source.tolerant())
    if not (seen.types or source.options.on_damage or known.rows):
        seen = infer(source)
    types = dict(known.types)
    merge_into(types, seen.types, options.overrides)
    return SeenTypes(types, known.rows + seen.rows, is_sample=True)


def scanned_types(source: FileSet, options: TableOptions, limit: int | None = None) -> SeenTypes:
    """The types of every record, or of the first `limit`."""
    with contextlib.closing(plan_scan(source).blocks(parallel=limit is None)) as blocks:
        return infer_types(options, blocks, source.options.on_damage, limit)


def start_pipe(source: FileSet) -> tuple[list[ScanBlock], Generator[ScanBlock, None, None]]:
    """A pipe's sample, and all its blocks. The sample is the start of the one pass it allows."""
    rest = plan_scan(source).blocks()
    first = list(head(rest))

    def blocks() -> Generator[ScanBlock, None, None]:
        with contextlib.closing(rest):
            yield from itertools.chain(first, rest)

    return first, blocks()
