"""Reads the columns of scattered records, from stored columns or straight from fetched blocks."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.errors import CorruptRecordError, SchemaError, TFRecordError
from tfrecord_fs._base.halving import by_halving
from tfrecord_fs._formats.example.arrays import arrow_of, bytes_of, empty_batch, is_list
from tfrecord_fs._formats.example.encoding import payloads_of
from tfrecord_fs._formats.example.payloads import Payloads
from tfrecord_fs._query.arrow.decode import decode_batch
from tfrecord_fs._query.arrow.inputs import INPUT_ROWS, DecodeInput
from tfrecord_fs._query.arrow.schema import ResolvedSchema, SampleError
from tfrecord_fs._query.planner.query import Query
from tfrecord_fs._query.schemas.options import RECORD
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.index.ranges import Merging
from tfrecord_fs._shards.sources.blocks import ScanBlock, between
from tfrecord_fs._shards.sources.records import Records
from tfrecord_fs._shards.sources.views import Whole

_TRIAL_ROWS = 32
_CHEAP_BYTES = 16 * MIB  # So few bytes of stored columns are read whatever the records cost.


class Rows(NamedTuple):
    """Some records, either decoded or as one column of their payloads."""

    numbers: Int64s
    batch: pa.RecordBatch
    is_decoded: bool = True

    def take(self, rows: Int64s) -> "Rows":
        # Undecoded payloads alternate with the framing between them.
        taken = self.batch.take(arrow_of(rows if self.is_decoded else 2 * rows))
        return Rows(self.numbers[rows], taken, self.is_decoded)


class ColumnReader:
    """Reads records of one source in one schema. It can be pickled, and shared by threads.

    Args:
        skips_misfits: Whether `on_error` also skips a record that does not fit its description.
    """

    def __init__(
        self, query: Query, schema: ResolvedSchema, records: Records, skips_misfits: bool
    ) -> None:
        self.schema, self._skips_misfits = schema, skips_misfits
        self._whole = records
        self.records = records.only(schema.needed)
        self._stored = query.stored_scan(Whole(records), schema)
        self._holds_payloads: bool | None = None

    def prefers_stored(self, numbers: Int64s) -> bool:
        """Whether stored columns have these rising records, for fewer bytes than the shards."""
        if self._stored is None:
            return False
        groups = int(np.count_nonzero(np.diff(numbers // INPUT_ROWS))) + 1
        rows = min(groups * INPUT_ROWS, self._whole.numbering.length())
        size = rows * self._stored.row_bytes(self.schema)
        return size < _CHEAP_BYTES or size < self.records.sizes(numbers).sum()

    def read(
        self, numbers: Int64s, readers: int, merging: Merging
    ) -> tuple[Rows, list[TFRecordError]]:
        """These strictly rising records, and any errors.

        They stay payloads if their columns would be larger, or have many items in lists.
        """
        if self._stored and self.prefers_stored(numbers):
            table = self._stored.stored_table(numbers, self.schema)
            if table is not None:
                return Rows(numbers, self.joined(table.to_batches())), []

        def take(rows: slice) -> list[Payloads]:
            return self.records.take_packed(numbers[rows], readers, merging)

        parts, errors, is_kept = [], list[TFRecordError](), np.ones(len(numbers), bool)
        failures = (CorruptRecordError,) if self.records.on_damage else ()
        for rows, found in by_halving(take, slice(0, len(numbers)), failures):
            if isinstance(found, TFRecordError):
                errors.append(found)
                is_kept[rows] = False
            else:
                parts += found
        if not parts:
            return Rows(numbers[:0], self.joined([])), errors
        blocks = self._blocks(parts, numbers[is_kept])
        if self._holds_payloads is None:
            trial = blocks[0].cut(0, _TRIAL_ROWS)
            batch, size = self._decode([trial])[0].batch, trial.payloads.span
            in_lists = sum(x.nbytes for x in batch.columns if is_list(x.type))
            self._holds_payloads = batch.nbytes > 1.1 * size or in_lists > size / 4
        if self._holds_payloads:
            return Rows(numbers[is_kept], _payload_batch(parts), is_decoded=False), errors
        decoded, misfits = self._decode(blocks)
        return decoded, errors + misfits

    def decoded(self, pieces: Sequence[Rows], order: Int64s) -> tuple[Rows, list[TFRecordError]]:
        """These rows of some joined pieces of one form, which `Rows.take` gave, decoded."""
        numbers = np.concatenate([piece.numbers for piece in pieces])[order]
        if pieces[0].is_decoded:
            batch = self.joined([piece.batch for piece in pieces])
            return Rows(numbers, batch.take(arrow_of(order))), []
        # Arrow moves a payload whole, but the items of a list one by one.
        payloads = pa.concat_arrays([x.batch.column(0) for x in pieces]).take(arrow_of(order))
        return self._decode(self._blocks([payloads_of(payloads)], numbers))

    def joined(self, batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
        if len(filled := list(filter(len, batches))) < 2:
            return filled[0] if filled else empty_batch(self.schema.schema)
        columns = zip(*(batch.columns for batch in filled), strict=True)
        return pa.RecordBatch.from_arrays(
            list(map(pa.concat_arrays, columns)), schema=self.schema.schema
        )

    def _blocks(self, parts: Sequence[Payloads], numbers: Int64s) -> list[ScanBlock]:
        origins = self._whole.origins(numbers)
        bounds = itertools.pairwise(itertools.accumulate((x.rows for x in parts), initial=0))
        return [ScanBlock(x, origins.cut(*rows)) for x, rows in zip(parts, bounds, strict=True)]

    def _decode(self, blocks: list[ScanBlock]) -> tuple[Rows, list[TFRecordError]]:
        numbers = DecodeInput(blocks).origins.indices()

        def decode(rows: slice) -> pa.RecordBatch:
            return decode_batch(
                self.schema, DecodeInput(list(between(blocks, rows.start, rows.stop)))
            )[0]

        kinds = (CorruptRecordError, SchemaError) if self._skips_misfits else (CorruptRecordError,)
        batches, errors, is_kept = [], list[TFRecordError](), np.ones(len(numbers), bool)
        failures = kinds if self.records.on_damage else ()
        for rows, found in by_halving(decode, slice(0, len(numbers)), failures):
            if isinstance(found, SampleError):  # The types are at fault, and not the record.
                raise found
            if isinstance(found, TFRecordError):
                errors.append(found)
                is_kept[rows] = False
            else:
                batches.append(found)
        return Rows(numbers[is_kept], self.joined(batches)), errors


def _payload_batch(parts: Sequence[Payloads]) -> pa.RecordBatch:
    """One column in which each payload is followed by an item for the bytes up to the next."""
    arrays = []
    for data, starts, ends in parts:
        bounds = np.append(np.stack([starts, ends], axis=1), ends[-1])
        arrays.append(bytes_of(bounds, data, pa.large_binary()))
    return pa.RecordBatch.from_arrays([pa.concat_arrays(arrays)], [RECORD])
