"""A unit of reading that any thread, process or engine can run."""

import contextlib
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, Self

from tfrecord_fs._base.errors import CorruptRecordError, NotSeekableError
from tfrecord_fs._query.planner.stream import count_records, stream_blocks
from tfrecord_fs._shards.sources.blocks import ScanBlock
from tfrecord_fs._shards.sources.fileset import FileSet, ReadOptions
from tfrecord_fs._shards.stream import Fragment

# Streaming payloads needs neither Arrow nor NumPy, so what does is imported where it is used.
if TYPE_CHECKING:
    import pyarrow as pa

    from tfrecord_fs._query.arrow.schema import ResolvedSchema
    from tfrecord_fs._query.planner.routes import Pushdown, RoutedScan
    from tfrecord_fs._query.planner.stored_view import StoredViewScan
    from tfrecord_fs._shards.sources.views import View


class Part(NamedTuple):
    """One of `total` equal parts of a fragment, whose bounds only the file's index knows."""

    number: int
    total: int


@dataclass(frozen=True, repr=False)
class ScanTask:
    """Some records of a source. It can be pickled, and shows no credentials in its `repr`.

    Attributes:
        fragments: The records to stream.
        view: Scattered records to fetch by number instead.
        part: Set while the task stands for a part of its one fragment. `cut` resolves it.
        size: An estimate of the records' bytes, for balancing tasks.
        first_index: The `__index` of the first record, or None until the tasks before are counted.
        schema: The types that `batches` decodes to.
        pushdown: The filter, and the stored columns of the task's files.
        started: The blocks of a pipe that sampling has begun to read.
    """

    options: ReadOptions
    fragments: Sequence[Fragment] = ()
    view: "View | None" = None
    part: Part | None = None
    size: int = 0
    first_index: int | None = None
    schema: "ResolvedSchema | None" = None
    pushdown: "Pushdown | None" = None
    started: Generator[ScanBlock, None, None] | None = None

    @property
    def is_repeatable(self) -> bool:
        return FileSet([fragment.file for fragment in self.fragments]).is_repeatable

    def cut(self) -> list[Fragment]:
        """Every part of the task's fragment. The file's index is built if there is none.

        A file that can be streamed but not indexed is all in the first part.
        """
        from tfrecord_fs._shards.index.fragments import cut_fragment
        from tfrecord_fs._shards.sources.tfrecords import catalog_of

        assert self.part
        (whole,), parts, options = self.fragments, self.part.total, self.options
        is_whole_file = whole.plain_end is None
        declared = [whole.records] if is_whole_file and whole.records is not None else None
        catalog = catalog_of(FileSet([whole.file], options, declared))
        resumable = options.on_damage is not None
        with contextlib.suppress(NotSeekableError, *([CorruptRecordError] if resumable else [])):
            return catalog.use(0, lambda index: cut_fragment(whole, index, parts, resumable))
        return [whole, *[Fragment(whole.file, stored_end=0, plain_end=0, records=0)] * (parts - 1)]

    def resolved(self, parts: Sequence[Fragment] | None, first_index: int | None = None) -> Self:
        """This task, given what `cut` found for its fragment and what counting found."""
        task = self if first_index is None else replace(self, first_index=first_index)
        if parts is None or self.part is None:
            return task
        own = parts[self.part.number]
        is_empty = own.records == 0 and own.plain_end is not None
        return replace(task, fragments=[] if is_empty else [own], part=None)

    def blocks(self, parallel: bool = False) -> Generator[ScanBlock, None, None]:
        """The matching records in order. `parallel` may use all cores, and read further ahead."""
        assert self.part is None, "the task has to be cut first"
        if routed := self._routed(parallel):
            return routed.blocks(self.fragments)
        if scattered := self._scattered():
            return scattered.blocks()
        if self.view is not None:
            from tfrecord_fs._query.planner.fetch import fetch_blocks

            blocks = fetch_blocks(self.view, self.options.on_damage, self.options.needed)
        else:
            first = self.first_index or 0
            blocks = self.started or stream_blocks(self.fragments, self.options, first, parallel)
        return self.pushdown.filtered(blocks, self.options) if self.pushdown else blocks

    def payloads(self) -> Generator[Iterable[bytes], None, None]:
        """The matching payloads in order, some at a time, as `flatten` takes them."""
        if self.view is not None and self.pushdown is None:
            from tfrecord_fs._query.planner.fetch import fetch_view

            with contextlib.closing(fetch_view(self.view, self.options.on_damage)) as fetched:
                yield from (payloads for _, payloads in fetched)
        else:
            with contextlib.closing(self.blocks()) as blocks:
                yield from map(ScanBlock.copies, blocks)

    def batches(self, parallel: bool = False) -> Generator["pa.RecordBatch", None, None]:
        """The matching records in the task's schema, decoded on threads ahead of the reader."""
        from tfrecord_fs._query.arrow.batches import decode_batches

        assert self.schema, "the plan has no schema"
        if routed := self._routed(parallel):
            return routed.batches(self.fragments, self.schema)
        if scattered := self._scattered():
            return scattered.batches(self.schema)
        return decode_batches(self.schema, self.blocks(parallel), self.options.on_damage)

    def count(self) -> int:
        """The number of matching records, from indexes and stored columns where they suffice."""
        if self.pushdown is None or self.pushdown.filter is None:
            if self.view is not None:
                return self.view.length()
            return count_records(self.fragments, self.options)
        if routed := self._routed(parallel=False):
            return routed.count(self.fragments, self.pushdown.filter.schema.select([]))
        if scattered := self._scattered():
            return sum(map(len, scattered.batches(self.pushdown.filter.schema.select([]))))
        return sum(map(len, self.blocks()))

    def _scattered(self) -> "StoredViewScan | None":
        """The scan of a view, if stored columns or folder names can save fetching records."""
        pushdown = self.pushdown
        if self.view is None or pushdown is None or not (pushdown.stored or pushdown.verdicts):
            return None
        from tfrecord_fs._query.planner.stored_view import StoredViewScan

        return StoredViewScan(self.view, pushdown, self.options)

    def _routed(self, parallel: bool) -> "RoutedScan | None":
        if self.pushdown is None or self.view is not None or self.started:
            return None
        from tfrecord_fs._query.planner.routes import RoutedScan

        return RoutedScan(self.pushdown, self.options, self.first_index or 0, parallel)
