"""Prints Arrow rows: as JSON Lines for a pipe, or as a table for a terminal."""

import itertools
import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from tfrecord_fs._cli.render import brief, printable
from tfrecord_fs._formats.example.json_form import to_json

if TYPE_CHECKING:
    import pyarrow as pa

_ROWS_AT_ONCE = 1000
_WIDEST_CELL = 60


def print_features(batches: Iterable["pa.RecordBatch"]) -> None:
    """Print rows as `head` prints records, where even a single value is in a list."""
    for names, rows in _pages(batches):
        for row in rows:
            _print_json(names, [x if isinstance(x, list | None) else [x] for x in row])


def print_json_lines(batches: Iterable["pa.RecordBatch"]) -> None:
    for names, rows in _pages(batches):
        for row in rows:
            _print_json(names, row)


def print_mapping(mapping: Mapping[str, Any]) -> None:
    _print_json(list(mapping), list(mapping.values()))


def print_table(names: Sequence[str], batches: Iterable["pa.RecordBatch"]) -> None:
    """Print aligned columns. Their widths come from the first rows, so that output streams."""
    pages = (rows for _, rows in _pages(batches))
    first, header = next(pages, []), [printable(name) for name in names]
    columns = [[row[n] for row in first] for n in range(len(names))]
    widths = [max(map(len, [x, *map(_cell, xs)])) for x, xs in zip(header, columns, strict=True)]
    is_numeric = [any(isinstance(x, int | float | Decimal) for x in xs) for xs in columns]

    def print_line(cells: Iterable[str]) -> None:
        layout = zip(cells, widths, is_numeric, strict=True)
        print("  ".join(x.rjust(n) if right else x.ljust(n) for x, n, right in layout).rstrip())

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


def _print_json(names: Sequence[str], row: Sequence[Any]) -> None:
    terminal = sys.stdout.isatty()
    values = map(brief, row) if terminal else row
    print(printable(_json(dict(zip(names, values, strict=True)), ensure_ascii=not terminal)))


def _json(value: Any, ensure_ascii: bool) -> str:
    """JSON text. A decimal, such as a sum of integers, is a number with all of its digits."""
    if isinstance(value, dict):
        pairs = ([_json(x, ensure_ascii) for x in pair] for pair in value.items())
        return "{" + ", ".join(map(": ".join, pairs)) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(_json(item, ensure_ascii) for item in value) + "]"
    if isinstance(value, Decimal):
        return f"{value:f}"
    return json.dumps(to_json(value), ensure_ascii=ensure_ascii, default=str)


def _cell(value: Any) -> str:
    shown = to_json(brief(value))
    if isinstance(value, list | dict | bool | None) or isinstance(shown, dict):
        shown = _json(shown, ensure_ascii=False)
    text = printable(str(value if isinstance(value, float) else shown))
    return text if len(text) <= _WIDEST_CELL else f"{text[: _WIDEST_CELL - 3]}..."
