"""What a pass over a source found, as values, as JSON and as an Arrow table."""

import codecs
import dataclasses
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from tfrecord_fs._formats.example.json_form import to_json
from tfrecord_fs._operations.statistics.declared_types import DeclaredType
from tfrecord_fs._operations.statistics.histogram import Bin


class Common(NamedTuple):
    """One of a feature's commonest values.

    Attributes:
        value: The value, or the start of long bytes.
        times: How often it occurs, at least.
        size: The size of the whole value if `value` is only its start, and otherwise None.
        name: The name of the class that the value numbers, if it has one.
    """

    value: int | float | bytes | str
    times: int
    size: int | None = None
    name: str | None = None

    @property
    def shown(self) -> int | float | bytes | str:
        """The value, without the half character that cutting may have left at the end of text."""
        if self.size is None or not isinstance(self.value, bytes):
            return self.value
        try:
            return codecs.getincrementaldecoder("utf-8")().decode(self.value).encode()
        except UnicodeDecodeError:
            return self.value

    @property
    def text(self) -> str:
        """The value for people to read. Bytes that are not UTF-8 are escaped."""
        value = self.shown
        text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
        return text if self.size is None else text + "…"


class MinMaxMean(NamedTuple):
    """The range and the mean of some lengths."""

    min: int
    max: int
    mean: float


@dataclass(frozen=True, slots=True)
class FeatureStatistics:
    """One feature. `docs/statistics.md` defines each field, as a column of `describe`."""

    feature: str
    type: str
    present: int
    values: int
    min: int | float | None
    max: int | float | None
    mean: float | None
    distinct: int
    bytes: int
    nan: int
    infinite: int
    exact: bool
    common: list[Common]
    histogram: list[Bin]
    lengths: MinMaxMean | None
    sizes: MinMaxMean | None
    content: dict[str, int]
    conflicts: dict[str, int]
    declared: DeclaredType | None = None
    empty: int = 0  # how many of the present cells are lists without items

    def shown(self, number: float | None) -> Any:
        """`min`, `max` or a bin's edge as the feature's own value: a bool, or a time as text."""
        return self.declared.shown(number) if self.declared else number

    @property
    def is_temporal(self) -> bool:
        return bool(self.declared and self.declared.is_temporal)

    def to_json(self) -> dict[str, Any]:
        """The fields in strict JSON, with values in the form that `head` prints."""
        document = {name: to_json(getattr(self, name)) for name in _FIELDS}
        document["min"], document["max"] = (to_json(self.shown(x)) for x in (self.min, self.max))
        time = self.shown if self.is_temporal else lambda number: number
        document["mean"] = to_json(time(self.mean))
        document["common"] = [
            {"value": to_json(x.shown), "count": x.times, "size": x.size}
            | ({} if x.name is None else {"name": x.name})
            for x in self.common
        ]
        document["histogram"] = [
            {"low": time(x.low), "high": time(x.high), "count": x.values} for x in self.histogram
        ]
        for name in ("lengths", "sizes"):
            spread = getattr(self, name)
            document[name] = spread and spread._asdict()
        return document


_FIELDS = [
    field.name
    for field in dataclasses.fields(FeatureStatistics)
    if field.name not in ("declared", "empty")
]
_SPREAD = pa.struct({"min": pa.int64(), "max": pa.int64(), "mean": pa.float64()})
_TYPES = {
    **dict.fromkeys(["feature", "type", "min_text", "max_text"], pa.string()),
    **dict.fromkeys(["min", "max", "mean"], pa.float64()),
    **dict.fromkeys(["exact", "sampled"], pa.bool_()),
    **dict.fromkeys(["lengths", "sizes"], _SPREAD),
    **dict.fromkeys(["content", "conflicts"], pa.map_(pa.string(), pa.int64())),
    "common": pa.list_(pa.struct({"value": pa.string(), "count": pa.int64()})),
    "histogram": pa.list_(
        pa.struct({"low": pa.float64(), "high": pa.float64(), "count": pa.int64()})
    ),
}


@dataclass(frozen=True)
class Statistics:
    """Every feature of the records that were read, in name order.

    Attributes:
        records: How many records the figures describe.
        sampled: Whether the source has more, because of a limit or because the pass is not over.
        damaged: How many times `on_error` went on after damage.
        fraction: A rough share of the source that was read, or None if that is not known.
    """

    records: int
    sampled: bool
    damaged: int
    features: list[FeatureStatistics]
    fraction: float | None = None

    def to_json(self) -> dict[str, Any]:
        """The document that `stats --json` prints."""
        totals = {"records": self.records, "sampled": self.sampled, "damaged": self.damaged}
        return {**totals, "features": [feature.to_json() for feature in self.features]}

    def to_table(self) -> pa.Table:
        """The table that `describe` returns."""
        columns = {name: [getattr(x, name) for x in self.features] for name in _FIELDS}
        for name in ("min", "max"):
            shown = map(FeatureStatistics.shown, self.features, columns[name])
            columns[f"{name}_text"] = [None if x is None else str(x) for x in shown]
            columns[name] = [None if x is None else float(x) for x in columns[name]]
        columns["common"] = [[(x.text, x.times) for x in row] for row in columns["common"]]
        columns["histogram"] = [
            [(float(x.low), float(x.high), x.values) for x in row] for row in columns["histogram"]
        ]
        columns["records"] = [self.records] * len(self.features)
        columns["sampled"] = [self.sampled] * len(self.features)
        return pa.table(
            {name: pa.array(cells, _TYPES.get(name, pa.int64())) for name, cells in columns.items()}
        )
