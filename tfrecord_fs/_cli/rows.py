"""Prints Arrow rows: as JSON Lines for a pipe, or as a table for a terminal."""

import contextlib
import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from tfrecord_fs._base.errors import TFRecordError
from tfrecord_fs._base.threads import map_on_cores
from tfrecord_fs._base.wording import width_of
from tfrecord_fs._cli.render import (
    PIPE_JSON,
    aligned,
    brief,
    features_of,
    mapping_of,
    print_mapping,
    printable,
    terminal_json,
)
from tfrecord_fs._formats.example.json_form import to_json

if TYPE_CHECKING:
    import pyarrow as pa

    from tfrecord_fs._shards.sources.blocks import ScanBlock

_ROWS_AT_ONCE = 1000
_WIDEST_CELL = 60
_RECORDS_AT_ONCE = 16_384
_MOST_SPARSITY = 4
_SAMPLE_STEP = 100  # Records that differ show it early, before a wide table is built for them.


def print_json_lines(batches: Iterable["pa.RecordBatch"], as_lists: bool = False) -> None:
    """With `as_lists`, rows are printed as `head` prints records: a single value is in a list."""
    if sys.stdout.isatty():
        for names, rows in _pages(batches):
            for row in rows:
                values = ([x] if as_lists and not isinstance(x, list | None) else x for x in row)
                print_mapping(dict(zip(names, values, strict=True)))
        return
    from tfrecord_fs._formats.example.json_rows import json_lines  # It imports Arrow.

    named = (batch.rename_columns(_distinct(batch.schema.names)) for batch in batches)
    for lines in json_lines(named, PIPE_JSON, as_lists):
        sys.stdout.buffer.write(lines)


def print_many_records(blocks: Iterable["ScanBlock"]) -> None:
    """Like `print_record` into a pipe, for so many records that importing Arrow pays."""
    step = _RECORDS_AT_ONCE
    parts = (x.cut(n, min(n + step, len(x))) for x in blocks for n in range(0, len(x), step))
    for lines in map_on_cores(_record_lines, parts):
        sys.stdout.buffer.write(lines)


def _record_lines(block: "ScanBlock") -> bytes | memoryview:
    """Examples are printed as columns, unless most of their features are rare."""
    from tfrecord_fs._formats.example.json_rows import record_lines
    from tfrecord_fs._formats.example.mixed import decode_any

    data, starts, ends = block.payloads
    sampled = range(0, len(block), _SAMPLE_STEP)
    sample = [features_of(bytes(data[starts[n] : ends[n]])) or {} for n in sampled]
    places = {x: n for n, x in enumerate(dict.fromkeys(itertools.chain.from_iterable(sample)))}
    if len(sample) > 1 and 0 < len(places) * len(sample) <= _MOST_SPARSITY * sum(map(len, sample)):
        with contextlib.suppress(TFRecordError):
            columns = list(decode_any([block.payloads], strict=True))
            is_plain = all(x.is_feature and not x.is_repeat for x in columns)
            if is_plain and len(columns) <= _MOST_SPARSITY * len(places):
                columns.sort(key=lambda column: places.get(column.name, len(places)))
                return record_lines(columns, len(block), PIPE_JSON)
    return "".join(PIPE_JSON.text(mapping_of(x)) + "\n" for x in block.copies()).encode()


def print_table(names: Sequence[str], batches: Iterable["pa.RecordBatch"]) -> None:
    """Print aligned columns. Their widths come from the first rows, so that output streams."""
    pages = (rows for _, rows in _pages(batches))
    first, header = next(pages, []), [printable(name) for name in names]
    columns = [[row[n] for row in first] for n in range(len(names))]
    widths = [max(map(width_of, [x, *map(_cell, columns[n])])) for n, x in enumerate(header)]
    is_numeric = [any(isinstance(x, int | float | Decimal) for x in xs) for xs in columns]

    def print_line(cells: Iterable[str]) -> None:
        print(aligned(zip(cells, widths, is_numeric, strict=True)))

    print_line(header)
    print_line("-" * width for width in widths)
    for rows in itertools.chain([first], pages):
        for row in rows:
            print_line(map(_cell, row))


def _pages(batches: Iterable["pa.RecordBatch"]) -> Iterator[tuple[list[str], list[Any]]]:
    from tfrecord_fs._formats.example.arrays import python_values  # It imports Arrow.

    for batch in batches:
        for start in range(0, len(batch), _ROWS_AT_ONCE):
            columns = map(python_values, batch[start : start + _ROWS_AT_ONCE].columns)
            yield _distinct(batch.schema.names), list(zip(*columns, strict=True))


def _distinct(names: Sequence[str]) -> list[str]:
    """The names with a number after each repeated one, since a JSON key holds one value."""
    result: dict[str, None] = {}
    taken = set(names)
    for name in names:
        numbered = (f"{name}_{n}" for n in itertools.count(1))
        unused = next(x for x in numbered if x not in taken) if name in result else name
        result[unused] = None
        taken.add(unused)
    return list(result)


def _cell(value: Any) -> str:
    shown = to_json(brief(value))
    if isinstance(value, list | dict | bool | None) or isinstance(shown, dict):
        shown = terminal_json(shown)
    text = printable(str(value if isinstance(value, float) else shown))
    return text if len(text) <= _WIDEST_CELL else f"{text[: _WIDEST_CELL - 3]}..."
