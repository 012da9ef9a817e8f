"""The executor for consecutive records: it streams fragments, reading ahead across files."""

import contextlib
import functools
from collections.abc import Generator, Iterable, Sequence
from dataclasses import replace

from tfrecord_fs._base.config import MIB, settings
from tfrecord_fs._base.progress import Advance, no_progress, progress_bar
from tfrecord_fs._base.threads import MOST_WORKERS, map_on_cores
from tfrecord_fs._formats.compression.codecs import Codec, decompress
from tfrecord_fs._formats.compression.inflate import RestartPoint
from tfrecord_fs._formats.framing.block import RecordBlock
from tfrecord_fs._formats.framing.cursor import Break, Cursor
from tfrecord_fs._formats.framing.layout import Buffer
from tfrecord_fs._shards.sources.blocks import ScanBlock
from tfrecord_fs._shards.sources.fileset import ReadOptions
from tfrecord_fs._shards.stream import Fragment, FragmentReader
from tfrecord_fs._storage.store import File

_INFLATED_BYTES = 8 * MIB  # what one thread inflates at a time


def recovering(file: File, cursor: Cursor, codec: Codec) -> Iterable[Buffer | Break]:
    """A `FragmentReader`'s decoder that goes on after damage, helped by any index of the file."""

    @functools.cache
    def restarts() -> list[RestartPoint]:
        from tfrecord_fs._shards.index.finding import restart_hints

        return restart_hints(file)

    return decompress(cursor, codec, restarts)


def read_fragments(
    fragments: Sequence[Fragment],
    options: ReadOptions,
    concurrent_readers: int = 1,
    advance: Advance = no_progress,
) -> Generator[RecordBlock, None, None]:
    """The fragments' records in order, on the calling thread and with no progress bar."""
    arguments = options.on_damage, options.checksums, advance, concurrent_readers
    if options.on_damage:
        reader = FragmentReader(*arguments, decode=recovering, most_ahead=options.most_ahead)
    else:
        reader = FragmentReader(*arguments, most_ahead=options.most_ahead)
    return reader.blocks(fragments)


def stream(
    fragments: Sequence[Fragment], options: ReadOptions, parallel: bool = False
) -> Generator[RecordBlock, None, None]:
    """The fragments' records in order. With `parallel`, indexed gzip is inflated on all cores."""
    workers = min(settings.threads, MOST_WORKERS)
    may_cut = parallel and workers > 1 and options.on_damage is None and options.codec is None
    parts = _parts_to_inflate(fragments, options) if may_cut else []
    total = sum(fragment.stored_bytes for fragment in parts or fragments) or None

    def read_part(part: Fragment) -> tuple[int, list[RecordBlock]]:
        return part.stored_bytes, list(read_fragments([part], options, workers))

    with progress_bar(options.progress, "reading", total) as advance:
        if not parts:
            yield from read_fragments(fragments, options, advance=advance)
            return
        with contextlib.closing(map_on_cores(read_part, parts)) as results:
            for stored_bytes, blocks in results:
                advance(stored_bytes)
                yield from blocks


def stream_blocks(
    fragments: Sequence[Fragment], options: ReadOptions, first_index: int, parallel: bool = False
) -> Generator[ScanBlock, None, None]:
    """Like `stream`, with each record's file and `__index`."""
    if options.needed:
        from tfrecord_fs._query.planner.by_parts import blocks_by_parts

        def whole(some: Sequence[Fragment], first: int) -> Generator[ScanBlock, None, None]:
            return stream_blocks(some, replace(options, needed=None), first, parallel)

        yield from blocks_by_parts(fragments, options, first_index, whole)
        return
    files, index = {fragment.file.url: fragment.file for fragment in fragments}, first_index
    with contextlib.closing(stream(fragments, options, parallel)) as blocks:
        for block in filter(len, blocks):
            yield ScanBlock.of(block, files[block.url], index)
            index += len(block)
            del block  # It may be one huge record, and the next is about to be read.


def count_records(fragments: Sequence[Fragment], options: ReadOptions) -> int:
    """The number of records. Only the files that have no index are read."""
    from tfrecord_fs._shards.index.finding import known_summaries

    # After damage a fragment has fewer records than its index says.
    is_exact = options.on_damage is None
    counted = [x.records or 0 for x in fragments if is_exact and x.records is not None]
    rest = [x for x in fragments if not is_exact or x.records is None]
    wholes = [x for x in rest if x.is_whole]
    summaries = known_summaries([x.file for x in wholes], options.locator)
    counted += (summary.records for summary in summaries if summary)
    unknown = [x for x, summary in zip(wholes, summaries, strict=True) if not summary]
    unknown += (x for x in rest if not x.is_whole)
    return sum(counted) + sum(map(len, stream(unknown, options)))


def _parts_to_inflate(fragments: Sequence[Fragment], options: ReadOptions) -> list[Fragment]:
    """The fragments in parts. Empty unless every file is compressed, indexed and at least 1 MiB."""
    from tfrecord_fs._shards.index.finding import existing_index
    from tfrecord_fs._shards.index.fragments import cut_fragment

    parts = []
    for fragment in fragments:
        file = fragment.file
        is_candidate = file.seekable and (file.size or 0) >= MIB and fragment.codec != "none"
        index = existing_index(file, options.locator) if is_candidate else None
        if index is None or index.summary.codec == "none":
            return []
        if fragment.file_records is not None:
            return []  # The index appeared after this part of the file was planned.
        if fragment.plain_end is None and fragment.records not in (None, index.summary.records):
            return []  # Streaming the whole file reports that its declared length is wrong.
        size = (fragment.plain_end or index.summary.plain_size) - fragment.plain_start
        parts += cut_fragment(fragment, index, size // _INFLATED_BYTES + 1)
    return [part for part in parts if part.records]
