"""Lays out statistics and differences as lines of text that fit a terminal."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from tfrecord_fs._base.wording import counted, human_size, width_of
from tfrecord_fs._cli.render import aligned, printable, terminal_json
from tfrecord_fs._formats.media.content import TEXTUAL, content_of
from tfrecord_fs._operations.diff.abbreviation import abbreviate

if TYPE_CHECKING:
    from tfrecord_fs._operations.diff.differences import Difference, Listed
    from tfrecord_fs._operations.statistics.results import Common, FeatureStatistics, Statistics

BARS, ASCII_BARS = " ▁▂▃▄▅▆▇█", " .:-=+*%#"
_HEADINGS = ["feature", "type", "present", "distinct", "min", "mean", "max", "size", "histogram"]
_TEXT_COLUMNS = {"feature", "type", "histogram"}
_MOST_BARS, _WIDEST_NAME, _WIDEST_VALUE = 11, 32, 28
_SHOWN_VALUES, _SHOWN_FEATURES = 5, 50


def _start_of(text: str, width: int) -> str:
    text = text[: 2 * width]
    while len(text) > 1 and width_of(text) > width:
        text = text[:-1]
    return text


def _clip(text: str, width: int) -> str:
    return text if width_of(text) <= width else _start_of(text, width - 3) + "..."


def _wrap(parts: Sequence[str], indent: str, width: int) -> Iterator[str]:
    """The parts on as few lines as fit. A part that is wider than a line is broken."""
    line, room = "", max(width - len(indent), 8)
    for part in parts:
        if line and width_of(line) + 1 + width_of(part) > room:
            yield indent + line
            line = ""
        line = f"{line} {part}" if line else part
        while len(line) > 2 * room or width_of(line) > room:
            yield indent + (start := _start_of(line, room))
            line = line[len(start) :]
    if line:
        yield indent + line


def _listing(items: Sequence[str], separator: str = ",") -> list[str]:
    return [item + separator for item in items[:-1]] + list(items[-1:])


def _number(value: float | str | None) -> str:
    if value is None or isinstance(value, bool | str):
        return "" if value is None else str(value)
    # Identifiers and timestamps differ only in their last digits, so integers are shown whole.
    if isinstance(value, int) or 1000 <= abs(value) < 1e15:
        return f"{round(value):,}"
    return f"{value:.4g}"


def _share(part: int, whole: int) -> str:
    """A percentage that is 0% or 100% only when that is exact."""
    if part in (0, whole):
        return "100%" if part else "0%"
    percent = 100 * part / whole
    return "<0.1%" if percent < 0.1 else f"{min(percent, 99.9):.1f}%"


def _bars(counts: Sequence[int], bars: str) -> str:
    """A small histogram, in which only an empty bin is blank."""
    step = math.ceil(len(counts) / _MOST_BARS) or 1
    counts = [sum(counts[start : start + step]) for start in range(0, len(counts), step)]
    return "".join(bars[math.ceil(count * (len(bars) - 1) / max(counts))] for count in counts)


def _cells(feature: "FeatureStatistics", records: int, bars: str) -> list[str]:
    return [
        printable(feature.feature),
        "mixed" if feature.conflicts else feature.type,
        _share(feature.present, records),
        f"{'' if feature.exact else '~'}{feature.distinct:,}",
        _number(feature.shown(feature.min)),
        _number(feature.shown(feature.mean) if feature.is_temporal else feature.mean),
        _number(feature.shown(feature.max)),
        human_size(feature.bytes).replace("bytes", "B"),
        _bars([x.values for x in feature.histogram], bars),
    ]


def _value(common: "Common") -> str:
    value = common.shown
    if not isinstance(value, bytes):
        return str(value) if common.name is None else f"{value} {printable(common.name)}"
    content = content_of(value)
    if content.family not in TEXTUAL:
        size = common.size or len(value)
        return f"0x{value.hex()}" if size <= 12 else f"<{content.name}, {human_size(size)}>"
    return _clip(terminal_json(value), _WIDEST_VALUE)


def _notes(feature: "FeatureStatistics") -> list[str]:
    """What a feature's row has no column for, as phrases that may be put on separate lines."""
    notes: list[list[str]] = []
    if feature.feature == "__record":
        notes.append(["payloads that are not Examples"])
    if feature.conflicts:
        kinds = [
            f"{kind} in {counted(count, 'record')}" for kind, count in feature.conflicts.items()
        ]
        notes.append(["conflicting kinds:", *_listing(kinds)])
    odd = {"NaN": feature.nan, "infinite": feature.infinite}
    notes += ([f"{count:,} {name}"] for name, count in odd.items() if count)
    if (lengths := feature.lengths) and (lengths.min, lengths.max) != (1, 1):
        unit = "steps" if feature.type.startswith("list<list") else "values"
        span = f"{lengths.min:,} to {lengths.max:,} {unit} (mean {_number(lengths.mean)})"
        notes.append([span if lengths.min < lengths.max else f"{lengths.max:,} {unit} each"])
    if sizes := feature.sizes:
        is_mixed = len(feature.content) > 1
        contents = [f"{n:,} {name}" if is_mixed else name for name, n in feature.content.items()]
        span = " to ".join(map(human_size, sorted({sizes.min, sizes.max})))
        notes.append(_listing([*contents, span]))
    if repeated := [x for x in feature.common[:_SHOWN_VALUES] if x.times > 1]:
        values = [f"{_value(x)} ({x.times:,}{'' if feature.exact else '+'})" for x in repeated]
        notes.append(["commonest:", *_listing(values)])
    for note in notes[:-1]:
        note[-1] += ";"
    return [phrase for note in notes for phrase in note]


def statistics_lines(statistics: "Statistics", width: int, bars: str = BARS) -> Iterator[str]:
    """A table with a row for each feature, and notes under the rows.

    The columns that do not fit the width move into the notes, from the right.
    """
    records = counted(statistics.records, "record")
    title = f"The first {records} only; there are more" if statistics.sampled else records
    if statistics.damaged:
        title += f"; damage was skipped in {counted(statistics.damaged, 'place')}"
    yield from _wrap(title.split(), "", width)
    if not statistics.features:
        return
    rows = [_cells(feature, statistics.records, bars) for feature in statistics.features]
    widths = [max(map(width_of, column)) for column in zip(_HEADINGS, *rows, strict=True)]
    widths[0] = min(widths[0], _WIDEST_NAME, max(width // 4, len(_HEADINGS[0])))
    shown = list(range(len(_HEADINGS)))
    for heading in ("size", "mean", "max", "min", "distinct", "histogram", "present", "type"):
        if sum(widths[n] + 2 for n in shown) - 2 > width:
            shown.remove(_HEADINGS.index(heading))

    def line(cells: Sequence[str]) -> str:
        layout = ((cells[n], widths[n], _HEADINGS[n] not in _TEXT_COLUMNS) for n in shown)
        return aligned(layout)

    yield ""
    yield line(_HEADINGS)
    for feature, (name, *cells) in zip(statistics.features, rows, strict=True):
        if width_of(name) > widths[0]:  # A long name is never cut: it gets lines of its own.
            yield from _wrap([name], "", width)
            name = ""
        yield line(cells := [name, *cells])
        moved = [f"{_HEADINGS[n]} {x}" for n, x in enumerate(cells) if x and n not in shown]
        notes = _notes(feature)
        yield from _wrap(_listing([*moved, *notes[:1]], ";") + notes[1:], "    ", width)


def difference_lines(difference: "Difference", key: str | None) -> Iterator[str]:
    """A verdict, the counts, the features that differ, and the first records of each change."""
    a, b = difference.records
    records = counted(a, "record")
    changes = {name: change for name, change in difference.changes.items() if change.count}
    if difference.same:
        order = "" if difference.misplaced is None else ", in the same order"
        yield f"A and B hold the same {records}{order}."
        return
    if changes:
        counts = ", ".join(f"{change.count:,} {name}" for name, change in changes.items())
        yield f"A has {records} and B has {b:,}: {difference.unchanged:,} unchanged, {counts}."
    else:
        yield f"A and B hold the same {records}, but in another order."
    if difference.misplaced:
        positions = f"{difference.misplaced:,} of {max(a, b):,} positions"
        yield f"They differ at {positions}, first at record {difference.first_misplaced:,}."
    if difference.features:
        yield "\nFeatures that differ:"
    elif changes and key is None:
        yield "Each feature has the same values, but they are combined into other records."
    for name, (in_a, in_b) in list(difference.features.items())[:_SHOWN_FEATURES]:
        where = (
            f"in {counted(in_a, 'record')} of A and {in_b:,} of B"
            if in_a != in_b
            else "other values"
        )
        where = "only in B" if not in_a else "only in A" if not in_b else where
        yield f"  {printable(name)}: {where}"
    if (more := len(difference.features) - _SHOWN_FEATURES) > 0:
        yield f"  and {more:,} more, which --json lists"
    for name, change in changes.items():
        if not change.listed:
            continue
        yield f"\n{name.capitalize()}:"
        if key is None:
            numbers = [str(x.b if x.a is None else x.a) for x in change.listed]
            side = "B" if name == "added" else "A"
            yield from _wrap([f"records of {side}:", *_listing(numbers)], "  ", 80)
        else:
            yield from (line for record in change.listed for line in _record_lines(record, key))
        if more := change.count - len(change.listed):
            yield f"  and {more:,} more; --list sets how many are shown"


def _record_lines(record: "Listed", key: str) -> Iterator[str]:
    sides = {"A": record.a, "B": record.b}
    where = ", ".join(f"{number} of {side}" for side, number in sides.items() if number is not None)
    value = terminal_json(abbreviate(record.key, _SHOWN_VALUES))
    yield f"  {printable(key)} {value} (record {where})"
    for name, pair in list(record.features.items())[:_SHOWN_FEATURES]:
        old, new = ("missing" if values is None else terminal_json(values) for values in pair)
        note = " (in what is not shown, or in kind)" if old == new else ""
        yield f"    {printable(name)}: {old} -> {new}{note}"
    if (more := len(record.features) - _SHOWN_FEATURES) > 0:
        yield f"    and {more:,} more features"
