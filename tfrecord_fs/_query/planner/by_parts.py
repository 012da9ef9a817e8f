"""The executor for consecutive large records of which a reader needs only some features."""

import contextlib
import itertools
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace

from tfrecord_fs._query.planner.fetch import fetch_blocks
from tfrecord_fs._shards.index.catalog import Catalog
from tfrecord_fs._shards.index.parts_catalog import PartsCatalog
from tfrecord_fs._shards.sources.blocks import ScanBlock
from tfrecord_fs._shards.sources.fileset import FileSet, ReadOptions
from tfrecord_fs._shards.sources.partial import PartialRecords
from tfrecord_fs._shards.sources.ranges_view import Ranges
from tfrecord_fs._shards.sources.tfrecords import TFRecords
from tfrecord_fs._shards.stream import Fragment

Blocks = Generator[ScanBlock, None, None]


def blocks_by_parts(
    fragments: Sequence[Fragment],
    options: ReadOptions,
    first_index: int,
    stream: Callable[[Sequence[Fragment], int], Blocks],
) -> Blocks:
    """The fragments' records. Those whose files have no useful parts come from `stream`."""
    options, needed = replace(options, progress=False), options.needed
    assert needed
    parts = PartsCatalog(TFRecords(FileSet([x.file for x in fragments], options)).catalog, False)
    wanted: list[range | None] = []
    for fragment, own in zip(fragments, parts.load(range(len(fragments))), strict=True):
        count = own.index.summary.records if own else 0
        # Only a scan reports that a file is not as long as its metadata declares.
        is_declared = not fragment.is_whole or fragment.records in (None, count)
        is_used = own and is_declared and PartialRecords.saves(own, needed)
        first = fragment.first_record
        size = count - first if fragment.records is None else fragment.records
        wanted.append(range(first, first + size) if is_used else None)
    index = first_index
    for is_partial, group in itertools.groupby(range(len(wanted)), lambda n: bool(wanted[n])):
        numbers = list(group)
        if is_partial:
            spans = [span for number in numbers if (span := wanted[number])]
            yield from _fetched(parts, numbers, spans, options, index)
            index += sum(map(len, spans))
            continue
        with contextlib.closing(stream([fragments[n] for n in numbers], index)) as blocks:
            for block in blocks:
                index += len(block)
                yield block


def _fetched(
    parts: PartsCatalog, numbers: list[int], spans: list[range], options: ReadOptions, index: int
) -> Blocks:
    """Some records of each of these files, which are numbered consecutively from `index` on."""
    assert options.needed
    own = parts.of_files(numbers)
    catalog: Catalog = own.catalog
    records = PartialRecords(
        TFRecords(FileSet(catalog.files, options), catalog=catalog), own, options.needed
    )
    starts = records.numbering.starts()
    view = Ranges(
        records, tuple(range(x.start + n, x.stop + n) for x, n in zip(spans, starts, strict=False))
    )
    with contextlib.closing(fetch_blocks(view, options.on_damage)) as blocks:
        for block in blocks:
            first = view.position_of(int(block.origins.indices[0]))
            assert first is not None
            indices = range(index + first, index + first + len(block))
            yield replace(block, origins=replace(block.origins, indices=indices))
