"""What a shard's index says about its stored columns. docs/index-format.md specifies it."""

import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from tfrecord_fs._formats.example.feature_types import SEQUENCE, FeatureType, Kind
from tfrecord_fs._formats.example.payloads import RecordRef
from tfrecord_fs._query.stored_columns.bounds import check_bounds
from tfrecord_fs._shards.index.container import Page
from tfrecord_fs._shards.index.format import Index
from tfrecord_fs._shards.index.locator import COLUMNS_SUFFIX, SUFFIX, IndexPath

FORMAT, MESSAGE_FORMAT = 1, 2  # A release that knows no messages ignores their columns.
SECTION = "columns"
MALFORMED = (ValueError, TypeError, KeyError, IndexError, OverflowError, RecursionError)
_FIELD_TYPES = (int, str, list, bool, list, dict, int, int, int, bool, int, str, bool)


def columns_path(index_path: IndexPath) -> IndexPath:
    """Where the Parquet file of the shard with this index is."""
    path = index_path.path.removesuffix(SUFFIX) + COLUMNS_SUFFIX
    return index_path._replace(path=path)


@dataclass(frozen=True, slots=True)
class ColumnFacts:
    """The exact types of one shard, and the Parquet file that copies some of its features.

    Attributes:
        types: JSON that maps each feature to its kind, its depth and whether it is all text. It
            stays text, as most shards of a set have the same.
        asked: The features that were named, and `all_small` whether `columns=True` was given.
        stored: The features in the Parquet file, in its order.
        bounds: The `Bounds` of those stored features that have some.
        size, footer_size, footer_crc: Of the Parquet file. They bind it to the index.
        verified: False if the shard was read with `checksums=False`.
        group_bytes: The size in memory of the largest row group, with all its columns.
        message: The fingerprint of the type, if the records are messages. `stored` then has the
            dotted name of each Parquet leaf, and `types` has only those.
        has_parts: Whether the index has parts too, so that no request has to find out.
    """

    records: int
    types: str
    asked: list[str]
    all_small: bool
    stored: list[str]
    bounds: dict[str, Any]
    size: int
    footer_size: int
    footer_crc: int
    verified: bool = True
    group_bytes: int = 0
    message: str = ""
    has_parts: bool = False

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Self:
        """Raises one of `MALFORMED` for anything but valid facts of this format."""
        facts = cls(**{name: document[name] for name in cls.__slots__ if name in document})
        values = (getattr(facts, name) for name in cls.__slots__)
        is_typed = tuple(map(type, values)) == _FIELD_TYPES
        is_known = document["format"] == (MESSAGE_FORMAT if facts.message else FORMAT)
        if not (is_known and is_typed) or not 0 <= facts.footer_size <= facts.size:
            raise ValueError("unknown format")
        if not facts.kinds.keys() >= {*facts.stored} or {*map(type, facts.asked)} - {str}:
            raise ValueError("unknown feature")
        if (facts.stored or facts.size) and not facts.footer_size:
            raise ValueError("no Parquet file")
        check_bounds(facts.bounds, facts.kinds)
        return facts

    @classmethod
    def in_index(cls, index: Index) -> Self | None:
        """The facts in an index. Those that are malformed or contradict it count as absent."""
        try:
            facts = cls.from_json(json.loads(next(index.container.pages(SECTION), b"")))
        except MALFORMED:
            return None
        return facts if facts.records == index.summary.records else None

    def to_json(self) -> dict[str, Any]:
        document = {name: getattr(self, name) for name in self.__slots__}
        if not self.message:
            del document["message"]
        return {"format": MESSAGE_FORMAT if self.message else FORMAT, **document}

    def section(self) -> dict[str, list[Page]]:
        """These facts as the section to add to the shard's index."""
        return {SECTION: [Page.of(0, json.dumps(self.to_json(), separators=(",", ":")).encode())]}

    @property
    def kinds(self) -> Mapping[str, tuple[Kind, int, bool, int]]:
        return _parse_types(self.types)

    def feature_types(self, url: str) -> dict[str, FeatureType]:
        return {
            name: FeatureType(kind, depth, RecordRef(record, url), is_text)
            for name, (kind, depth, is_text, record) in self.kinds.items()
        }

    def has(self, name: str) -> bool:
        """Whether a column needs no read of the shard: it is stored, or no record has it."""
        return name in self.stored or not (self.message or name in self.kinds)


def types_text(types: Mapping[str, FeatureType]) -> str:
    rows = {name: [x.kind, x.depth, x.is_text, x.place.record] for name, x in sorted(types.items())}
    return json.dumps(rows, separators=(",", ":"))


@functools.lru_cache(64)
def _parse_types(text: str) -> dict[str, tuple[Kind, int, bool, int]]:
    rows = dict(json.loads(text))
    "".join(rows).encode()  # Arrow takes only names that are valid Unicode.
    return {
        name: (Kind(kind), range(SEQUENCE + 1)[depth], bool(is_text), int(record))
        for name, (kind, depth, is_text, record) in rows.items()
    }
