"""Builds a shard's stored columns from its payloads, as they pass by for some other purpose."""

import contextlib
import json
import pickle
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import IO, Self

import pyarrow as pa
import pyarrow.parquet as pq

from tfrecord_fs._base.config import MIB
from tfrecord_fs._formats.example.arrays import is_bytes
from tfrecord_fs._formats.example.feature_types import (
    SCALAR,
)
from tfrecord_fs._formats.example.format import EXAMPLES
from tfrecord_fs._formats.example.payloads import Payloads, RecordRef
from tfrecord_fs._formats.framing.kernels import kernels
from tfrecord_fs._formats.payload_format import PayloadFormat
from tfrecord_fs._query.arrow.inputs import INPUT_BYTES, INPUT_ROWS, batch_groups
from tfrecord_fs._query.schemas.options import checked_names
from tfrecord_fs._query.stored_columns.bounds import Bounds, bounds_of, union
from tfrecord_fs._query.stored_columns.example_columns import ExampleColumns
from tfrecord_fs._query.stored_columns.facts import ColumnFacts, types_text
from tfrecord_fs._query.stored_columns.message_columns import MessageColumns
from tfrecord_fs._query.stored_columns.parquet import BOUNDS_KEY, CRCS_KEY, chunk_range
from tfrecord_fs._storage.spool import Spool

_GROUP_BYTES, _SPOOL_MEMORY = 16 * MIB, 4 * MIB


@dataclass(frozen=True)
class ColumnChoice:
    """Which features to store: the named ones and, if `all_small`, any with small values."""

    names: frozenset[str] = frozenset()
    all_small: bool = False
    format: PayloadFormat = EXAMPLES

    @classmethod
    def of(
        cls, columns: bool | Iterable[str] | None, format: PayloadFormat = EXAMPLES
    ) -> Self | None:
        """From a `columns` argument. None if nothing is to be stored."""
        if columns is None or isinstance(columns, bool):
            return cls(all_small=True, format=format) if columns else None
        return cls(frozenset(checked_names("columns", columns)), format=format)

    def __post_init__(self) -> None:
        if message := self.format.message:
            for name in filter(message.declares, self.names):
                message.fields_at(name)

    def including(self, facts: ColumnFacts) -> Self:
        """This choice, and the one that some stored columns of its format were built with."""
        if facts.message != self.format.fingerprint:
            return self
        all_small = self.all_small or facts.all_small
        return replace(self, names=self.names.union(facts.asked), all_small=all_small)

    def is_met_by(self, facts: ColumnFacts) -> bool:
        has_names = all(map(facts.has, self.names - set(facts.asked)))
        is_same_format = facts.message == self.format.fingerprint
        return is_same_format and has_names and facts.all_small >= self.all_small


class ColumnWriter:
    """Takes all payloads of a shard in order. Columns wait on disk until their types are known."""

    def __init__(self, url: str, choice: ColumnChoice) -> None:
        self._url, self._choice = url, choice
        asked, message = (url, choice.names, choice.all_small), choice.format.message
        self._columns = MessageColumns(*asked, message) if message else ExampleColumns(*asked)
        self._held: list[Payloads] = []
        self._held_bytes = self._held_rows = self._records = 0
        self._spool, self._group_bytes = Spool(_SPOOL_MEMORY), 0
        self._spooled: list[tuple[int, int]] = []  # where each decoded input is in the spool

    def add(self, payloads: Payloads) -> None:
        for start in range(0, payloads.rows, INPUT_ROWS):
            part = payloads.cut(start, start + INPUT_ROWS)
            if self._held_bytes + part.span > INPUT_BYTES or self._held_rows >= INPUT_ROWS:
                self._decode()
            self._held.append(part)
            self._held_bytes += part.span
            self._held_rows += part.rows

    def close(self) -> None:
        self._spool.close()

    def finish(self, store: Callable[[Iterable[bytes]], object]) -> ColumnFacts:
        """Pass any Parquet file to `store`, and return the facts for the shard's index."""
        self._decode()
        with contextlib.closing(self), tempfile.SpooledTemporaryFile(_SPOOL_MEMORY) as parquet:
            schema, stored = self._columns.settle()
            bounds = self._write(schema, stored, parquet) if schema.names else {}
            size = parquet.tell()
            footer = _seal(parquet) if size else b""
            if size:
                parquet.seek(0)
                store(iter(lambda: parquet.read(_SPOOL_MEMORY), b""))
        choice = sorted(self._choice.names), self._choice.all_small
        parquet_facts = size, len(footer), kernels.crc32c(footer)
        types = types_text(self._columns.types)
        facts = self._records, types, *choice, stored, bounds, *parquet_facts
        return ColumnFacts(
            *facts, group_bytes=self._group_bytes, message=self._choice.format.fingerprint
        )

    def _decode(self) -> None:
        if not self._held:
            return
        held, first, rows = self._held, self._records, self._held_rows
        self._held, self._held_bytes, self._held_rows = [], 0, 0
        arrays = self._columns.decode(held, lambda row: RecordRef(first + row, self._url))
        self._records += rows
        self._spooled.append(self._spool.append(pickle.dumps((rows, arrays))))

    def _write(self, schema: pa.Schema, stored: list[str], sink: IO[bytes]) -> dict[str, Bounds]:
        """Write the Parquet file, and return the bounds of the whole shard."""
        integers = [field.name for field in schema if field.type == pa.int64()]
        scalars = [name for name in stored if self._columns.types[name].depth == SCALAR]
        groups: list[dict[str, Bounds | None]] = []
        with pq.ParquetWriter(
            pa.PythonFile(sink, "w"),
            schema,
            compression="zstd",
            use_dictionary=[field.name for field in schema if is_bytes(field.type)],
            column_encoding=dict.fromkeys(integers, "DELTA_BINARY_PACKED"),
            write_statistics=False,
            use_compliant_nested_type=False,
        ) as writer:
            groups_of_batches = batch_groups(self._batches(schema), INPUT_ROWS, _GROUP_BYTES)
            for group in map(pa.Table.from_batches, groups_of_batches):
                writer.write_table(group, row_group_size=len(group))
                self._group_bytes = max(self._group_bytes, group.nbytes)
                groups.append({name: self._bounds(name, group[name]) for name in scalars})
            bounds = json.dumps(list(map(_known, groups)), separators=(",", ":"))
            blank = "0" * 8 * len(groups) * len(stored)
            writer.add_key_value_metadata({BOUNDS_KEY: bounds, CRCS_KEY: blank})
        return _known({name: union([group[name] for group in groups]) for name in scalars})

    def _bounds(self, name: str, column: pa.ChunkedArray) -> Bounds | None:
        scalar = self._columns.types[name].kind.arrow_type
        return bounds_of(
            pa.chunked_array([self._columns.cast(chunk, scalar) for chunk in column.chunks])
        )

    def _batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        for extent in self._spooled:
            rows, arrays = pickle.loads(self._spool.read(*extent))
            columns = [
                self._columns.cast(arrays.get(x.name, pa.nulls(rows)), x.type) for x in schema
            ]
            yield pa.RecordBatch.from_arrays(columns, schema=schema)


def _known(bounds: Mapping[str, Bounds | None]) -> dict[str, Bounds]:
    return {name: found for name, found in bounds.items() if found}


def _seal(parquet: IO[bytes]) -> bytes:
    """Write each column chunk's CRC over the blank in the footer, and return the footer.

    A Parquet writer tells where the chunks are only after it has written the footer.
    """
    size = parquet.tell()
    parquet.seek(size - 8)
    start = size - 8 - int.from_bytes(parquet.read(4), "little")
    parquet.seek(start)
    footer = bytearray(parquet.read())
    metadata = pq.read_metadata(pa.BufferReader(bytes(footer)))
    crcs: Sequence[int] = [
        _crc(parquet, *chunk_range(metadata, group, column))
        for group in range(metadata.num_row_groups)
        for column in range(metadata.num_columns)
    ]
    text = b"".join(b"%08x" % crc for crc in crcs)
    # The blank follows its length, whose last byte may be a "0" too, so its end is searched for.
    blank = re.compile(b"0{%d,}" % len(text)).search(footer, footer.rindex(CRCS_KEY))
    assert blank
    at = blank.end() - len(text)
    footer[at : at + len(text)] = text
    parquet.seek(start)
    parquet.write(footer)
    return bytes(footer)


def _crc(file: IO[bytes], start: int, end: int) -> int:
    file.seek(start)
    return kernels.crc32c(file.read(end - start))
