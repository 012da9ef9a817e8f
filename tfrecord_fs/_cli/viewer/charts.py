"""Turns a feature's statistics into the bars that the page draws, each with its SQL condition."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from tfrecord_fs._datasets.html.record import PAYLOAD
from tfrecord_fs._datasets.html.text import number_text, scalar_text
from tfrecord_fs._operations.diff.abbreviation import human_size

Json: TypeAlias = dict[str, Any]

_COMMONEST = 5  # How many of a text's many values have a bar.
_FILTERABLE = ("int64", "float32", "binary")  # A condition cannot look inside a list.


def chart(feature: Mapping[str, Any], records: int, class_names: Sequence[str]) -> Json:
    """The chart of one feature of `Statistics.to_json`. All numbers in labels are already text."""
    from tfrecord_fs._query.schemas.options import (
        SPECIAL_TYPES,  # Arrow would delay the first page.
    )

    name, common, content = feature["feature"], feature["common"], feature["content"] or {}
    quoted = '"' + name.replace('"', '""') + '"'
    can_be_named = name != "" and name not in SPECIAL_TYPES
    column = quoted if can_be_named and feature["type"] in _FILTERABLE else None
    is_few = bool(common) and feature["distinct"] <= len(common)
    is_text = bool(content) and set(content) <= {"text", "empty", "SVG", "HTML"}
    repeats = bool(common) and common[0]["count"] > 1
    has_values = class_names or (is_few and (is_text or not content)) or (is_text and repeats)
    bars, bins = [], []
    if has_values:
        if is_few and all(isinstance(x["value"], int | float) for x in common):
            common = sorted(common, key=lambda x: x["value"])
        common = common if is_few or class_names else common[:_COMMONEST]
        bars = [_value_bar(x, column, class_names) for x in common]
    else:
        bins = [_bin(x, None if content else column, bool(content)) for x in feature["histogram"]]
    if name != PAYLOAD and (missing := records - feature["present"]) and not feature["conflicts"]:
        where = f"{quoted} is null" if can_be_named else None
        bars.append({"label": "(missing)", "count": missing, "where": where})
    return {
        "name": name,
        "type": feature["type"],
        "facts": _facts(feature, is_few),
        "bars": bars,
        "bins": bins,
        "ends": [bins[0]["low"], bins[-1]["high"]] if bins else [],
    }


def _facts(feature: Mapping[str, Any], is_few: bool) -> list[str]:
    facts = []
    if content := feature["content"]:
        facts.append(", ".join(content))
    if isinstance(feature["mean"], float) and not is_few:
        facts.append(f"mean {feature['mean']:,.5g}")
    if not is_few and feature["distinct"]:
        facts.append(f"{'' if feature['exact'] else 'about '}{feature['distinct']:,} distinct")
    if feature["type"].startswith("list") and (lengths := feature["lengths"]):
        ends = dict.fromkeys((lengths["min"], lengths["max"]))
        facts.append("length " + " to ".join(f"{n:,}" for n in ends))
    facts += [
        f"{feature[key]:,} {word}"
        for key, word in (("nan", "NaN"), ("infinite", "infinite"))
        if feature[key]
    ]
    facts += [f"{kind} in {count:,}" for kind, count in (feature["conflicts"] or {}).items()]
    return facts


def _value_bar(common: Mapping[str, Any], column: str | None, names: Sequence[str]) -> Json:
    value, literal = common["value"], None
    if isinstance(value, dict):  # These are bytes that are not UTF-8.
        value = base64.b64decode(value["base64"])
    elif not isinstance(value, str):
        literal = number_text(value)
    elif common["size"] is None and value.isprintable():
        literal = "'" + value.replace("'", "''") + "'"
    where = f"{column} = {literal}" if column and literal else None
    return {
        "label": scalar_text(value, 60, names) or '""',
        "count": common["count"],
        "where": where,
    }


def _bin(found: Mapping[str, Any], column: str | None, is_sizes: bool) -> Json:
    edges = found["low"], found["high"]
    low, high = (human_size(x) if is_sizes else _edge_text(x) for x in edges)
    is_single = isinstance(edges[0], int) and edges[1] - edges[0] == 1
    where = f"{column} >= {_literal(edges[0])} and {column} < {_literal(edges[1])}"
    if is_single:
        where, high = f"{column} = {edges[0]}", low
    label = low if is_single else f"{low} to under {high}"
    return {
        "label": label,
        "low": low,
        "high": high,
        "count": found["count"],
        "where": column and where,
    }


def _edge_text(edge: float | str) -> str:
    if isinstance(edge, str):
        return edge
    return f"{edge:,}" if isinstance(edge, int) else f"{edge:,.6g}"


def _literal(edge: float | str) -> str:
    """A float is rounded up to float32, so that the condition keeps exactly the bin's values."""
    if isinstance(edge, int | str):
        return repr(edge)
    with np.errstate(over="ignore"):
        rounded = np.float32(edge)
        if float(rounded) < edge:
            rounded = np.nextafter(rounded, np.float32(np.inf))
    return str(rounded) if np.isfinite(rounded) else repr(edge)
