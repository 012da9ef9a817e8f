"""The records of a source's files, all of them or a sample, ready to be decoded."""

import contextlib
import itertools
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tfrecord_fs._compression.codecs import Codec, parse_codec
from tfrecord_fs._config import MIB, settings
from tfrecord_fs._errors import CorruptRecordError, OnDamage, OnError, damage_handler
from tfrecord_fs._framing.block import RecordBlock
from tfrecord_fs._index.finding import existing_index, known_summaries
from tfrecord_fs._index.fragments import cut_file
from tfrecord_fs._index.locator import IndexLocator
from tfrecord_fs._pipeline import Fragment
from tfrecord_fs._progress import progress_bar
from tfrecord_fs._scan.stream import read_fragments
from tfrecord_fs._storage.connect import Options
from tfrecord_fs._storage.listing import Source, resolve
from tfrecord_fs._storage.store import File
from tfrecord_fs._threads import map_ahead, map_all

_SAMPLE_FILES = 16
_SAMPLE_BYTES = 16 * MIB
_PIECE_BYTES = 8 * MIB  # of records, inflated by one thread
_MOST_INFLATERS = 8


@dataclass(frozen=True)
class Scanning:
    """Files, and how to read them."""

    files: Sequence[File]
    codec: Codec | None = None
    on_damage: OnDamage | None = None
    progress: bool | None = False
    checksums: bool = True
    locator: IndexLocator = IndexLocator()  # noqa: RUF009  # frozen
    fragments: Sequence[Fragment] | None = None  # the parts of the files to scan, if not all

    @classmethod
    def of(
        cls,
        source: Source,
        *,
        compression: str | None = "infer",
        storage_options: Options = None,
        filesystem: Any = None,
        on_error: OnError = "raise",
        progress: bool | None = None,
        checksums: bool = True,
        **unknown: object,
    ) -> "Scanning":
        """From the arguments of `read_records`, which other functions take as `**reading`."""
        if unknown:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        codec, on_damage = parse_codec(compression), damage_handler(on_error)
        return cls(
            resolve(source, storage_options, filesystem), codec, on_damage, progress, checksums
        )

    @property
    def is_repeatable(self) -> bool:
        """False for a pipe, which can be read only once."""
        return all(file.size is not None or file.store.concurrent for file in self.files)

    def quietly(self) -> "Scanning":
        """For a pass ahead of the real one, which is the one to report what is skipped."""
        return self.tolerantly() if self.on_damage else self

    def tolerantly(self) -> "Scanning":
        """For a pass that skips what is damaged, and says nothing."""
        return replace(self, on_damage=lambda error: None)

    def batches(self, parallel: bool = True) -> Generator[RecordBlock, None, None]:
        """Every record. A few large compressed files are inflated on all cores if indexed."""
        workers = min(settings.threads, _MOST_INFLATERS)
        whole = self.fragments or [Fragment(file, self.codec) for file in self.files]
        may_split = parallel and workers > 1 and self.on_damage is None and self.codec is None
        if self.fragments or not (may_split and (fragments := self._indexed_pieces())):
            yield from read_fragments(whole, self.on_damage, self.progress, self.checksums)
            return

        def scan(fragment: Fragment) -> tuple[Fragment, list[RecordBlock]]:
            return fragment, list(
                read_fragments([fragment], checksums=self.checksums, concurrent_readers=workers)
            )

        with (
            progress_bar(
                self.progress, "reading", sum(x.stored_bytes for x in fragments)
            ) as advance,
            contextlib.closing(map_ahead(scan, fragments, workers, workers + 1)) as scanned,
        ):
            for fragment, batches in scanned:
                advance(fragment.stored_bytes)
                yield from batches

    def count(self) -> int:
        """The number of records, from the indexes or else from a pass of its own."""
        if self.fragments:
            counts = [
                fragment.records for fragment in self.fragments if fragment.records is not None
            ]
            if len(counts) == len(self.fragments) and self.on_damage is None:
                return sum(counts)
            return sum(map(len, self.quietly().batches()))
        summaries = known_summaries(self.files, self.locator)
        unknown = [file for file, known in zip(self.files, summaries, strict=True) if not known]
        scanned = sum(map(len, replace(self.quietly(), files=unknown).batches(False)))
        return scanned + sum(summary.records for summary in summaries if summary)

    def _indexed_pieces(self) -> list[Fragment]:
        """The files in pieces, if all are compressed and indexed. The first that is not ends it."""
        fragments = []
        for file in self.files:
            is_large = file.seekable and (file.size or 0) >= MIB
            index = existing_index(file, self.locator) if is_large else None
            if index is None or index.summary.codec == "none":
                return []
            fragments += cut_file(file, index, index.summary.plain_size // _PIECE_BYTES + 1)
        return [fragment for fragment in fragments if fragment.records]

    def sample(self) -> list[RecordBlock]:
        """The first records of a few files, spread from the first to the last."""
        files = sample_of([file for file in self.files if file.size != 0])

        def first_batches(file: File) -> list[RecordBlock]:
            # Damage ends a file's part: a search for the next record could read all of it.
            scan = read_fragments(
                [Fragment(file, self.codec)], None, False, self.checksums, concurrent_readers=32
            )
            batches: list[RecordBlock] = []
            tolerated = (CorruptRecordError,) if self.on_damage else ()
            with contextlib.closing(scan), contextlib.suppress(*tolerated):
                batches += head(scan, _SAMPLE_BYTES // len(files))
            return batches

        found = list(itertools.chain.from_iterable(map_all(first_batches, files, _SAMPLE_FILES)))
        return found or self._first_batches()

    def _first_batches(self) -> list[RecordBlock]:
        """For files that are mostly empty or damaged: whichever records come first."""
        with contextlib.closing(replace(self, progress=False).batches(False)) as scan:
            return list(head(scan))


def sample_of(files: Sequence[File]) -> Sequence[File]:
    """A few of the files, spread from the first to the last."""
    if len(files) <= _SAMPLE_FILES:
        return files
    return [files[i * (len(files) - 1) // (_SAMPLE_FILES - 1)] for i in range(_SAMPLE_FILES)]


def head(batches: Iterable[RecordBlock], size: int = _SAMPLE_BYTES) -> Iterator[RecordBlock]:
    """Batches until they hold `size` bytes."""
    for batch in filter(len, batches):
        yield batch
        size -= batch.ends[-1] - batch.starts[0] + 1
        if size <= 0:
            return
