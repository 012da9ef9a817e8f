"""Reads a shard's stored columns, and checks every byte against the CRCs that its index holds."""

import contextlib
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tfrecord_fs._base.config import KIB
from tfrecord_fs._base.threads import map_all
from tfrecord_fs._formats.framing.kernels import kernels
from tfrecord_fs._query.stored_columns.bounds import check_bounds
from tfrecord_fs._query.stored_columns.facts import MALFORMED, ColumnFacts, columns_path
from tfrecord_fs._shards.index.container import BadIndexError
from tfrecord_fs._shards.index.locator import IndexPath
from tfrecord_fs._storage.range_file import RangeFile
from tfrecord_fs._storage.store import File

BOUNDS_KEY, CRCS_KEY = b"tfrecord_fs.bounds", b"tfrecord_fs.crc32c"
_READ_WHOLE_BYTES = 64 * KIB
_GAP_BYTES = 8 * KIB  # A smaller gap between two column chunks is read through.


def chunk_range(metadata: pq.FileMetaData, group: int, column: int) -> tuple[int, int]:
    chunk = metadata.row_group(group).column(column)
    start = chunk.dictionary_page_offset if chunk.has_dictionary_page else chunk.data_page_offset
    return start, start + chunk.total_compressed_size


class ColumnFile:
    """One Parquet file. Opening it reads the footer. Any fault is a `BadIndexError`.

    Attributes:
        groups: The records of each row group.
        bounds: Each row group's `Bounds`, by feature.
    """

    def __init__(self, path: IndexPath, facts: ColumnFacts) -> None:
        self._file, self._facts = File(path.store, path.path), facts
        is_small = facts.size <= _READ_WHOLE_BYTES
        self._tail_start = 0 if is_small else facts.size - facts.footer_size
        with self._faults():
            self._tail = self._file.store.read(self._file, self._tail_start, facts.size)
            footer = self._tail[-facts.footer_size :]
            if kernels.crc32c(footer) != facts.footer_crc:
                raise ValueError("its footer is damaged, or belongs to another build")
            self._metadata = metadata = pq.read_metadata(pa.BufferReader(footer))
            if metadata.num_columns != len(facts.stored):
                raise ValueError("it has other columns than its index says")
            self.bounds: list[dict[str, Any]] = json.loads(metadata.metadata[BOUNDS_KEY])
            self._crcs = metadata.metadata[CRCS_KEY]
            rows = (metadata.row_group(n).num_rows for n in range(metadata.num_row_groups))
            edges = list(itertools.accumulate(rows, initial=0))
            if edges[-1] != facts.records or len(self.bounds) != metadata.num_row_groups:
                raise ValueError("its rows do not add up")
            self.groups = list(itertools.starmap(range, itertools.pairwise(edges)))
            for bounds in self.bounds:
                check_bounds(bounds, facts.kinds)

    def read(self, group: int, names: Sequence[str]) -> dict[str, pa.Array]:
        """Some stored columns of one row group. The leaves of a message's field are one array."""
        columns = sorted(map(self._facts.stored.index, names))
        with self._faults():
            ranges = [chunk_range(self._metadata, group, column) for column in columns]
            chunks = dict(zip((start for start, _ in ranges), self._fetch(ranges), strict=True))
            for column, chunk in zip(columns, chunks.values(), strict=True):
                at = 8 * (group * len(self._facts.stored) + column)
                if kernels.crc32c(chunk) != int(self._crcs[at : at + 8], 16):
                    raise ValueError("a column is damaged, or belongs to another build")
            # Arrow reads each column chunk in one call, and nothing else.
            source = RangeFile(self._facts.size, lambda start, end: chunks[start][: end - start])
            parquet = pq.ParquetFile(source, metadata=self._metadata, pre_buffer=False)
            table = parquet.reader.read_row_group(group, columns, use_threads=False)
            if len(table) != len(self.groups[group]):
                raise ValueError("its rows do not add up")
            return {name: table[name].combine_chunks() for name in table.column_names}

    def _fetch(self, ranges: list[tuple[int, int]]) -> list[bytes]:
        requests: list[list[tuple[int, int]]] = []
        for start, end in ranges:
            if not requests or start - requests[-1][-1][1] > _GAP_BYTES:
                requests.append([])
            requests[-1].append((start, end))

        def fetch(parts: list[tuple[int, int]]) -> list[bytes]:
            first, store = parts[0][0], self._file.store
            data = (
                self._tail if not self._tail_start else store.read(self._file, first, parts[-1][1])
            )
            shift = first if self._tail_start else 0
            return [data[start - shift : end - shift] for start, end in parts]

        workers = 8 if self._tail_start and self._file.store.concurrent else 1
        return list(itertools.chain.from_iterable(map_all(fetch, requests, workers)))

    @contextlib.contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except ConnectionError:
            raise
        except (OSError, pa.ArrowException, *MALFORMED) as error:
            cause = str(error).removeprefix(f"{self._file.url}: ")
            raise BadIndexError(f"{self._file.url}: {cause}") from None


def is_intact(index_path: IndexPath, facts: ColumnFacts, thoroughly: bool = False) -> bool:
    """Whether a shard's Parquet file has the right footer and, if `thoroughly`, all its chunks."""
    try:
        if facts.size:
            columns = ColumnFile(columns_path(index_path), facts)
            for group in range(len(columns.groups)) if thoroughly else ():
                columns.read(group, facts.stored)
    except BadIndexError:
        return False
    return True
