"""Streaming the records of a source."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from tfrecord_fs._compression.codecs import Codec, decompress, parse_codec
from tfrecord_fs._compression.inflate import RestartPoint
from tfrecord_fs._errors import (
    CorruptRecordError,
    LimitError,
    OnError,
    Report,
    SchemaError,
    reporter,
)
from tfrecord_fs._framing.batch import Batch
from tfrecord_fs._framing.cursor import Break, Cursor
from tfrecord_fs._framing.layout import Buffer
from tfrecord_fs._progress import progress_bar
from tfrecord_fs._scanning import Piece, Scan
from tfrecord_fs._storage.connect import Options
from tfrecord_fs._storage.sources import Source, resolve
from tfrecord_fs._storage.store import File


def recovering(file: File, cursor: Cursor, codec: Codec) -> Iterable[Buffer | Break]:
    """A scan's decoder that goes on after damage, helped by an index if there is one."""

    @functools.cache
    def restarts() -> list[RestartPoint]:
        from tfrecord_fs._index.finding import restart_hints

        return restart_hints(file)

    return decompress(cursor, codec, restarts)


def scan_pieces(
    pieces: Sequence[Piece],
    report: Report | None = None,
    progress: bool | None = False,
    checksums: bool = True,
    share: int = 1,
) -> Generator[Batch, None, None]:
    """The records of these pieces. With `report`, reading goes on after damage.

    `share` is the number of scans that run side by side and split the read-ahead.
    """
    total = sum(piece.stored_bytes for piece in pieces) or None
    with progress_bar(progress, "reading", total) as advance:
        scan = Scan(report, checksums, advance, share)
        yield from (replace(scan, decode=recovering) if report else scan).batches(pieces)


def scan_files(
    files: Sequence[File],
    compression: str | None = "infer",
    on_error: OnError = "raise",
    progress: bool | None = False,
    checksums: bool = True,
) -> Generator[Batch, None, None]:
    """The records of whole files. The arguments are checked at once, before any reading."""
    codec = parse_codec(compression)
    pieces = [Piece(file, codec) for file in files]
    return scan_pieces(pieces, reporter(on_error), progress, checksums)


class _Payloads(itertools.chain[bytes]):
    """Closes like a generator, but runs no Python for each record."""

    close: Callable[[], None]


def payloads(batches: Generator[Batch, None, None]) -> Iterator[bytes]:
    def handfuls() -> Generator[list[bytes], None, None]:
        with contextlib.closing(batches):
            yield from itertools.chain.from_iterable(map(Batch.handfuls, batches))

    source = handfuls()
    stream = _Payloads.from_iterable(source)
    stream.close = source.close  # type: ignore[attr-defined]
    return stream


def read_records(
    source: Source,
    *,
    compression: str | None = "infer",
    storage_options: Options = None,
    filesystem: Any = None,
    on_error: OnError = "raise",
    progress: bool | None = None,
    checksums: bool = True,
) -> Iterator[bytes]:
    """Iterate over the payloads of a source, with both checksums of each verified.

    Args:
        source: The files, as in `list_files`. They are listed at once and read ahead lazily.
        compression: By default told from each file's content, whatever its name says.
        storage_options: Arguments for the fsspec filesystem.
        filesystem: An fsspec or pyarrow filesystem to use instead.
        on_error: `"raise"`; `"skip"`, which warns of each damaged range and reads on; or a
            function that receives each error while reading goes on.
        progress: Whether to show a bar. By default, on long work in a terminal or notebook.
        checksums: False follows the lengths alone, for files whose writer got the checksums wrong.

    Example:
        >>> for payload in tfr.read_records("gs://bucket/train-*"):
        ...     print(len(payload))
    """
    files = resolve(source, storage_options, filesystem)
    return payloads(scan_files(files, compression, on_error, progress, checksums))


def read_examples(
    source: Source,
    *,
    compression: str | None = "infer",
    storage_options: Options = None,
    filesystem: Any = None,
    on_error: OnError = "raise",
    progress: bool | None = None,
    checksums: bool = True,
) -> Iterator[dict[str, list[Any]]]:
    """Iterate over Examples as `{name: values}`. The arguments are those of `read_records`.

    A SequenceExample's feature list is a list of lists. A record that is neither is a
    `CorruptRecordError`, to which `on_error` applies.

    Example:
        >>> next(tfr.read_examples("train.tfrecord.gz"))
        {'label': [3], 'text': [b'good']}
    """
    files = resolve(source, storage_options, filesystem)
    batches = scan_files(files, compression, on_error, progress, checksums)
    return _examples(batches, reporter(on_error))


def _examples(
    batches: Generator[Batch, None, None], report: Report | None
) -> Iterator[dict[str, list[Any]]]:
    from tfrecord_fs._example.mappings import decode_example, decode_ordinary

    with contextlib.closing(batches):
        for batch in batches:
            for i, example in enumerate(decode_ordinary(batch)):
                try:
                    if example is None:
                        example = decode_example(batch.data[batch.starts[i] : batch.ends[i]])
                except (LimitError, SchemaError) as error:
                    raise type(error)(f"{batch.url}: record {batch.first + i:,}: {error}") from None
                except CorruptRecordError as error:
                    placed = batch.error_at(i, str(error))
                    if report is None:
                        raise placed from None
                    report(placed)
                else:
                    yield example
