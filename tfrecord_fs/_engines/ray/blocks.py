"""Regroups a task's batches into Ray blocks that are the same in every attempt at the task.

When a worker dies, Ray runs its task again and drops as many blocks as it has already received.
A scan's batches end wherever the downloaded chunks happen to, so passing them on as they are
could repeat or lose records.
"""

from collections.abc import Container, Iterable, Iterator, Sequence

import pyarrow as pa

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.dealer import Dealer

_BLOCK_BYTES, _MOST_ROWS, _GROWTH = 8 * MIB, 1 << 15, 32
# A table without columns forgets its length. Ray's own readers add this column, which Ray hides.
_STUB_COLUMN = "__bsp_stub"


def repeatable_blocks(
    batches: Iterable[pa.RecordBatch], columns: Sequence[str], categorized: Container[str] = ()
) -> Iterator[pa.Table]:
    """These columns in blocks whose lengths follow from the rows alone.

    The first block has one row, and each block's size decides the length of the next. The
    `categorized` columns have one stored dictionary in every batch, and keep it.
    """
    chosen = (x.select(columns) if columns else _stub(len(x)) for x in batches if len(x))
    dealer, wanted = Dealer(chosen), 1
    while held := list(dealer.take(wanted)):
        block = _joined(held, categorized)
        del held  # The batches are freed while Ray has the block.
        fitting = max(_BLOCK_BYTES * len(block) // max(block.nbytes, 1), 1)
        wanted = min(fitting, len(block) * _GROWTH, _MOST_ROWS)
        yield block


def _stub(rows: int) -> pa.RecordBatch:
    return pa.record_batch({_STUB_COLUMN: pa.nulls(rows)})


def _joined(parts: Sequence[pa.RecordBatch], categorized: Container[str]) -> pa.Table:
    """The parts as one table. Ray cuts by size, so that must not depend on the parts' buffers."""
    schema = parts[0].schema
    columns = [
        _concatenated([part.column(number) for part in parts], name in categorized)
        for number, name in enumerate(schema.names)
    ]
    # Arrow's stream format drops each validity bitmap that marks no null, at any depth.
    stream = pa.BufferOutputStream()
    with pa.ipc.new_stream(stream, schema) as writer:
        writer.write_batch(pa.record_batch(columns, schema=schema))
    return pa.ipc.open_stream(stream.getvalue()).read_all()


def _concatenated(arrays: list[pa.Array], share_dictionary: bool) -> pa.Array:
    if pa.types.is_dictionary(kind := arrays[0].type) and not share_dictionary:
        # A batch's own dictionary may also have the values of rows that went to another block.
        values = pa.concat_arrays([array.dictionary_decode() for array in arrays])
        return values.dictionary_encode().cast(kind)
    return arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays)
