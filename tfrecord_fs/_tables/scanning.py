"""The records of a source's files, all of them or a sample, ready to be decoded."""

import contextlib
import itertools
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tfrecord_fs._compression.codecs import Codec, parse_codec
from tfrecord_fs._config import MIB, settings
from tfrecord_fs._errors import CorruptRecordError, OnError, Report, reporter
from tfrecord_fs._framing.batch import Batch
from tfrecord_fs._index.finding import existing_index, known_summaries
from tfrecord_fs._index.places import Places
from tfrecord_fs._progress import progress_bar
from tfrecord_fs._records.pieces import Piece, split
from tfrecord_fs._records.reader import scan_pieces
from tfrecord_fs._storage.connect import Options
from tfrecord_fs._storage.sources import Source, resolve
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
    report: Report | None = None
    progress: bool | None = False
    checksums: bool = True
    places: Places = Places()  # noqa: RUF009  # frozen
    pieces: Sequence[Piece] | None = None  # the parts of the files to scan, if not all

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
        codec, report = parse_codec(compression), reporter(on_error)
        return cls(resolve(source, storage_options, filesystem), codec, report, progress, checksums)

    @property
    def is_repeatable(self) -> bool:
        """False for a pipe, which can be read only once."""
        return all(file.size is not None or file.store.concurrent for file in self.files)

    def quietly(self) -> "Scanning":
        """For a pass ahead of the real one, which is the one to report what is skipped."""
        return self.tolerantly() if self.report else self

    def tolerantly(self) -> "Scanning":
        """For a pass that skips what is damaged, and says nothing."""
        return replace(self, report=lambda error: None)

    def batches(self, side_by_side: bool = True) -> Generator[Batch, None, None]:
        """Every record. A few large compressed files are inflated on all cores if indexed."""
        workers = min(settings.threads, _MOST_INFLATERS)
        whole = self.pieces or [Piece(file, self.codec) for file in self.files]
        may_split = side_by_side and workers > 1 and self.report is None and self.codec is None
        if self.pieces or not (may_split and (pieces := self._indexed_pieces())):
            yield from scan_pieces(whole, self.report, self.progress, self.checksums)
            return

        def scan(piece: Piece) -> tuple[Piece, list[Batch]]:
            return piece, list(scan_pieces([piece], checksums=self.checksums, share=workers))

        with (
            progress_bar(self.progress, "reading", sum(x.stored_bytes for x in pieces)) as advance,
            contextlib.closing(map_ahead(scan, pieces, workers, workers + 1)) as scanned,
        ):
            for piece, batches in scanned:
                advance(piece.stored_bytes)
                yield from batches

    def count(self) -> int:
        """The number of records, from the indexes or else from a pass of its own."""
        if self.pieces:
            counts = [piece.count for piece in self.pieces if piece.count is not None]
            if len(counts) == len(self.pieces) and self.report is None:
                return sum(counts)
            return sum(map(len, self.quietly().batches()))
        summaries = known_summaries(self.files, self.places)
        unknown = [file for file, known in zip(self.files, summaries, strict=True) if not known]
        scanned = sum(map(len, replace(self.quietly(), files=unknown).batches(False)))
        return scanned + sum(summary.records for summary in summaries if summary)

    def _indexed_pieces(self) -> list[Piece]:
        """The files in pieces, if all are compressed and indexed. The first that is not ends it."""
        pieces = []
        for file in self.files:
            is_large = file.seekable and (file.size or 0) >= MIB
            index = existing_index(file, self.places) if is_large else None
            if index is None or index.summary.codec == "none":
                return []
            pieces += split(file, index, index.summary.plain_size // _PIECE_BYTES + 1)
        return [piece for piece in pieces if piece.count]

    def sample(self) -> list[Batch]:
        """The first records of a few files, spread from the first to the last."""
        files = sample_of([file for file in self.files if file.size != 0])

        def first_batches(file: File) -> list[Batch]:
            # Damage ends a file's part: a search for the next record could read all of it.
            scan = scan_pieces([Piece(file, self.codec)], None, False, self.checksums, share=32)
            batches: list[Batch] = []
            tolerated = (CorruptRecordError,) if self.report else ()
            with contextlib.closing(scan), contextlib.suppress(*tolerated):
                batches += head(scan, _SAMPLE_BYTES // len(files))
            return batches

        found = list(itertools.chain.from_iterable(map_all(first_batches, files, _SAMPLE_FILES)))
        return found or self._first_batches()

    def _first_batches(self) -> list[Batch]:
        """For files that are mostly empty or damaged: whichever records come first."""
        with contextlib.closing(replace(self, progress=False).batches(False)) as scan:
            return list(head(scan))


def sample_of(files: Sequence[File]) -> Sequence[File]:
    """A few of the files, spread from the first to the last."""
    if len(files) <= _SAMPLE_FILES:
        return files
    return [files[i * (len(files) - 1) // (_SAMPLE_FILES - 1)] for i in range(_SAMPLE_FILES)]


def head(batches: Iterable[Batch], size: int = _SAMPLE_BYTES) -> Iterator[Batch]:
    """Batches until they hold `size` bytes."""
    for batch in filter(len, batches):
        yield batch
        size -= batch.ends[-1] - batch.starts[0] + 1
        if size <= 0:
            return
