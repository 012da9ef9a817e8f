"""Reads fragments in order, with a progress bar and recovery from damage."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import replace

from tfrecord_fs._compression.codecs import Codec, decompress, parse_codec
from tfrecord_fs._compression.inflate import RestartPoint
from tfrecord_fs._errors import (
    OnDamage,
    OnError,
    damage_handler,
)
from tfrecord_fs._framing.block import RecordBlock
from tfrecord_fs._framing.cursor import Break, Cursor
from tfrecord_fs._framing.layout import Buffer
from tfrecord_fs._pipeline import Fragment, FragmentReader
from tfrecord_fs._progress import progress_bar
from tfrecord_fs._storage.store import File


def recovering(file: File, cursor: Cursor, codec: Codec) -> Iterable[Buffer | Break]:
    """A scan's decoder that goes on after damage, helped by an index if there is one."""

    @functools.cache
    def restarts() -> list[RestartPoint]:
        from tfrecord_fs._index.finding import restart_hints

        return restart_hints(file)

    return decompress(cursor, codec, restarts)


def read_fragments(
    fragments: Sequence[Fragment],
    on_damage: OnDamage | None = None,
    progress: bool | None = False,
    checksums: bool = True,
    concurrent_readers: int = 1,
) -> Generator[RecordBlock, None, None]:
    """The records of these pieces. With `on_damage`, reading goes on after damage.

    `concurrent_readers` is the number of scans that run side by side and split the read-ahead.
    """
    total = sum(fragment.stored_bytes for fragment in fragments) or None
    with progress_bar(progress, "reading", total) as advance:
        scan = FragmentReader(on_damage, checksums, advance, concurrent_readers)
        yield from (replace(scan, decode=recovering) if on_damage else scan).blocks(fragments)


def scan_files(
    files: Sequence[File],
    compression: str | None = "infer",
    on_error: OnError = "raise",
    progress: bool | None = False,
    checksums: bool = True,
) -> Generator[RecordBlock, None, None]:
    """The records of whole files. The arguments are checked at once, before any reading."""
    codec = parse_codec(compression)
    fragments = [Fragment(file, codec) for file in files]
    return read_fragments(fragments, damage_handler(on_error), progress, checksums)


class _Payloads(itertools.chain[bytes]):
    """Closes like a generator, but runs no Python for each record."""

    close: Callable[[], None]


def payloads(blocks: Generator[RecordBlock, None, None]) -> Iterator[bytes]:
    def handfuls() -> Generator[list[bytes], None, None]:
        with contextlib.closing(blocks):
            yield from itertools.chain.from_iterable(map(RecordBlock.handfuls, blocks))

    source = handfuls()
    stream = _Payloads.from_iterable(source)
    stream.close = source.close  # type: ignore[attr-defined]
    return stream
