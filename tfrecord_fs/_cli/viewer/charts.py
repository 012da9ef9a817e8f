"""Turns a feature's statistics into the bars that the page draws, each with its SQL condition."""

import json
import math
import re
from collections.abc import Container
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from tfrecord_fs._base.wording import human_size
from tfrecord_fs._datasets.html.record import PAYLOAD
from tfrecord_fs._datasets.html.text import number_text, scalar_text, shortened, time_text

if TYPE_CHECKING:  # Arrow would delay the start.
    from tfrecord_fs._operations.statistics.histogram import Bin
    from tfrecord_fs._operations.statistics.results import Common, FeatureStatistics

Json: TypeAlias = dict[str, Any]

_COMMONEST = 5  # How many of a text's many values have a bar.
_UNTYPABLE = re.compile("[\0\n\r\ud800-\udfff]")  # The filter's box cannot hold these.
_NARROW_FLOATS: dict[str, Any] = {"float16": np.float16, "float32": np.float32}


def chart(feature: "FeatureStatistics", records: int, declared: Container[str]) -> Json:
    """The chart of one feature. `declared` has the columns, of which it may be a struct's field."""
    name, common, content = feature.feature, feature.common, feature.content
    is_list = _is_list(feature)
    # A condition has no path to a map's keys or values, but can name the features that store them.
    is_entry = is_list and not {"key", "value"}.isdisjoint(name.split("/")[1:])
    column = None if feature.conflicts else _reference(name, () if is_entry else declared)
    is_few = bool(common) and feature.distinct <= len(common)
    is_text = bool(content) and set(content) <= {"text", "empty", "SVG", "HTML"}
    has_classes = any(x.name is not None for x in common)
    repeats = bool(common) and common[0].times > 1
    bars, bins = [], []
    if has_classes or (is_few and (is_text or not content)) or (is_text and repeats):
        if is_few and not content:
            common = sorted(
                common, key=lambda x: (len(str(x.value)) * feature.is_temporal, x.value)
            )
        common = common if is_few or has_classes else common[:_COMMONEST]
        bars = [_value_bar(feature, x, column) for x in common]
    else:
        bins = [_bin(feature, x, None if content else column) for x in feature.histogram]
    facts = _facts(feature, is_few)
    if is_list and (bars or bins):
        facts.append("bars count items")
    if name != PAYLOAD and not feature.conflicts:
        bars += _bars_without_values(feature, records, column, is_list)
    return {
        "name": name,
        "type": feature.type,
        "facts": facts,
        "bars": bars,
        "bins": bins,
        # A range that reaches an end of the histogram needs no bound there.
        "isOpen": not feature.infinite,
    }


def _is_list(feature: "FeatureStatistics") -> bool:
    return feature.type.startswith("list") or bool(feature.declared and feature.declared.is_list)


def _reference(name: str, declared: Container[str]) -> str | None:
    """How a condition names a feature, or None if it cannot."""
    from tfrecord_fs._query.schemas.options import SPECIAL_TYPES

    if not name or name in SPECIAL_TYPES:
        return None
    parts = name.split("/")
    size = next((n for n in range(len(parts), 0, -1) if "/".join(parts[:n]) in declared), None)
    path = ["/".join(parts[:size]), *parts[size:]] if size else [name]
    return ".".join('"' + part.replace('"', '""') + '"' for part in path)


def _has_value(feature: "FeatureStatistics", column: str | None, literal: str | None) -> str | None:
    if not (column and literal):
        return None
    return f"list_contains({column}, {literal})" if _is_list(feature) else f"{column} = {literal}"


def _bars_without_values(
    feature: "FeatureStatistics", records: int, column: str | None, is_list: bool
) -> list[Json]:
    """In a column of single values, a table has a null for an empty list."""
    missing, empty = records - feature.present, feature.empty
    if is_list:
        found = [
            ("(empty)", empty, f"len({column}) = 0"),
            ("(missing)", missing, f"{column} is null"),
        ]
    else:
        label = " or ".join(["missing"] * bool(missing) + ["empty"] * bool(empty))
        found = [(f"({label})", missing + empty, f"{column} is null")]
    if feature.nan and not is_list:
        found.insert(0, ("NaN", feature.nan, f"isnan({column})"))
    return [{"label": x, "count": n, "where": column and where} for x, n, where in found if n]


def _facts(feature: "FeatureStatistics", is_few: bool) -> list[str]:
    facts = [", ".join(feature.content)] if feature.content else []
    if feature.mean is not None and math.isfinite(feature.mean) and not is_few:
        facts.append(f"mean {_mean_text(feature, feature.mean)}")
    if not is_few and feature.distinct:
        facts.append(f"{'' if feature.exact else 'about '}{feature.distinct:,} distinct")
    if feature.type.startswith("list") and (lengths := feature.lengths):
        ends = dict.fromkeys((lengths.min, lengths.max))
        facts.append("length " + " to ".join(f"{n:,}" for n in ends))
    facts += [f"{n:,} {x}" for n, x in ((feature.nan, "NaN"), (feature.infinite, "infinite")) if n]
    return facts + [f"{kind} in {count:,}" for kind, count in feature.conflicts.items()]


def _mean_text(feature: "FeatureStatistics", mean: float) -> str:
    """The mean, with five digits more than all the values share."""
    if feature.is_temporal or not feature.histogram:
        return _edge_text(feature, mean)
    span = feature.histogram[-1].high - feature.histogram[0].low
    shared = math.ceil(math.log10(max(abs(mean) / span, 1))) if span else 0
    return f"{mean:,.{min(5 + shared, 17)}g}"


def _value_bar(feature: "FeatureStatistics", common: "Common", column: str | None) -> Json:
    value, literal = common.shown, None
    label = shortened(common.name, 60) if common.name else scalar_text(value, 60)
    if isinstance(value, bytes):
        text = value.decode(errors="surrogateescape")
        literal = None if common.size or _UNTYPABLE.search(text) else _quoted(text)
    elif isinstance(value, str):
        label, literal = time_text(value), _time_literal(value)
    elif common.name and _is_sole_name(feature, common.name):
        literal = _quoted(common.name)
    elif feature.type == "float32":
        literal = number_text(value)
    else:
        label, literal = (common.name and label) or str(value), str(value).lower()
    where = _has_value(feature, column, literal)
    return {"label": label or '""', "count": common.times, "where": where}


def _is_sole_name(feature: "FeatureStatistics", name: str) -> bool:
    """Whether a condition can name a class, since no other has that name."""
    names = json.loads(feature.declared.class_names) if feature.declared else []
    return not _UNTYPABLE.search(name) and names.count(name) == 1


def _bin(feature: "FeatureStatistics", found: "Bin", column: str | None) -> Json:
    """`from` and `to` are the conditions with which a range of bins starts and ends here."""
    edges = found.low, found.high
    low, high = (_edge_text(feature, x) for x in edges)
    (first, is_over), (second, has_end) = (_literal(feature, x) for x in edges)
    start = f"{column} {'>' if is_over else '>='} {first}"
    end = f"{column} {'<=' if has_end else '<'} {second}"
    label = f"{'over ' * is_over}{low} to {'' if has_end else 'under '}{high}"
    where: str | None = f"{start} and {end}" if math.isfinite(found.high) else start
    if isinstance(found.low, int) and found.high - found.low == 1:
        label, high, end = low, low, f"{column} <= {first}"
        where = _has_value(feature, column, first)
    elif not column or _is_list(feature):  # No condition asks for one item between two bounds.
        where = None
    conditions = {"where": where} | (
        {"from": start, "to": end} if where and not _is_list(feature) else {}
    )
    return {"label": label, "low": low, "high": high, "count": found.values, **conditions}


def _edge_text(feature: "FeatureStatistics", edge: float) -> str:
    """An edge with all of its digits, so that no two look alike."""
    if feature.content:
        return human_size(int(edge)) if edge % 2**10 == 0 else f"{edge:,} bytes"
    if feature.is_temporal:
        return time_text(feature.shown(edge))
    return f"{edge:,}".removesuffix(".0")


def _literal(feature: "FeatureStatistics", edge: float) -> tuple[str, bool]:
    """An edge in a condition, and whether the value that it names belongs to the bin below.

    A condition rounds a number to the feature's type, and the float32 0.7 is less than 0.7.
    """
    if feature.is_temporal:
        return _time_literal(feature.shown(edge)), False
    narrow = _NARROW_FLOATS.get(feature.type)
    with np.errstate(over="ignore"):
        is_below = narrow is not None and -math.inf < float(narrow(edge)) < edge
    return repr(edge).removesuffix(".0"), is_below


def _time_literal(text: str) -> str:
    return _quoted(time_text(text))


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
