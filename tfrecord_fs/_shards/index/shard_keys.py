"""The keys of one shard. They are kept in its index, so that no shard is read for them twice."""

import contextlib
import operator
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import numpy.typing as npt

from tfrecord_fs._base.errors import CorruptRecordError, LimitError, SchemaError, TFRecordError
from tfrecord_fs._formats.example.format import EXAMPLES
from tfrecord_fs._formats.example.payloads import Payloads, RecordRef
from tfrecord_fs._formats.framing.block import RecordBlock
from tfrecord_fs._formats.payload_format import PayloadFormat
from tfrecord_fs._shards.index.container import BadIndexError, Page, PageSpool
from tfrecord_fs._shards.index.format import Index
from tfrecord_fs._shards.stream import Fragment, FragmentReader

KEYS_PREFIX = "keys:"
MAX_KEY_BYTES = 4096
PAGE_KEYS = 2048  # Even the longest keys then fit a page.
LEVEL = 2  # For keys, deflate's default level takes twice as long and saves about 4%.


class ShardKeys(NamedTuple):
    """The encoded keys of consecutive records."""

    first: int  # the number of the first record in its file
    sizes: npt.NDArray[np.uint16]  # of each record's key, or 0 where it has none
    data: bytes  # the keys, joined

    @property
    def end(self) -> int:
        return self.first + len(self.sizes)


@dataclass(frozen=True, repr=False)
class KeyFeature:
    """The feature, or the dotted name of a message's field, whose value names each record."""

    name: str
    format: PayloadFormat = EXAMPLES

    def __post_init__(self) -> None:
        if self.format.message:
            self.format.message.fields_at(self.name)

    def __repr__(self) -> str:
        return repr(self.name)

    @property
    def stored_name(self) -> str:
        """Another message type may give a name other values, so its fingerprint is part of this."""
        return self.name + (self.format.fingerprint and f"@{self.format.fingerprint}")

    @classmethod
    def of_section(cls, section: str, format: PayloadFormat) -> Self | None:
        """The key whose values a section of an index holds, if they were read in this format."""
        found = re.fullmatch(rf"{KEYS_PREFIX}(.*?)(?:@([0-9a-f]{{32}}))?", section, re.DOTALL)
        return cls(found[1], format) if found and (found[2] or "") == format.fingerprint else None


def section_of(feature: KeyFeature) -> str:
    return KEYS_PREFIX + feature.stored_name


def encode_key(value: Any) -> bytes | None:
    """Return `b` and the bytes, `i` and the decimal integer, or None for any other value."""
    if isinstance(value, str):
        return b"b" + value.encode(errors="surrogateescape")
    if isinstance(value, bytes | bytearray | memoryview):
        return b"b" + bytes(value)
    return b"i%d" % operator.index(value) if hasattr(value, "__index__") else None


def key_of(payload: bytes, feature: KeyFeature) -> bytes | None:
    """Return a record's encoded key, or None if it has no value for the feature."""
    values = feature.format.feature_values(payload, feature.name)
    if not values:
        return None
    if len(values) > 1 or (key := encode_key(values[0])) is None:
        raise SchemaError(f"the key {feature!r} must be one integer or one string of bytes")
    if len(key) > MAX_KEY_BYTES + 1:
        raise LimitError(f"its {feature!r} is longer than a key can be ({MAX_KEY_BYTES:,} bytes)")
    return key


class KeyWriter:
    """Takes all records of a shard in order, and packs their keys into pages."""

    def __init__(self, feature: KeyFeature) -> None:
        self._feature = feature
        self._sizes, self._data = np.empty(0, "<u2"), b""  # less than a page
        self._pages = PageSpool()

    def add(self, block: RecordBlock) -> None:
        keys = _keys_in(block, self._feature)
        sizes, data, start = np.append(self._sizes, keys.sizes), self._data + keys.data, 0
        while len(sizes) >= PAGE_KEYS:
            end = start + int(sizes[:PAGE_KEYS].sum())
            self._pack(sizes[:PAGE_KEYS], data[start:end])
            sizes, start = sizes[PAGE_KEYS:], end
        self._sizes, self._data = sizes, data[start:]

    def finish(self) -> PageSpool:
        """The section's pages. There is at least one, so that an empty shard has the section."""
        self._pack(self._sizes, self._data)
        return self._pages

    def _pack(self, sizes: npt.NDArray[np.uint16], data: bytes) -> None:
        plain = len(sizes).to_bytes(2, "little") + sizes.astype("<u2").tobytes() + data
        self._pages.append(Page.of(len(self._pages) * PAGE_KEYS, plain, level=LEVEL))


def _keys_in(block: RecordBlock, feature: KeyFeature) -> ShardKeys:
    return _keys_in_bulk(block, feature) or _keys_one_by_one(block, feature)


def _keys_in_bulk(block: RecordBlock, feature: KeyFeature) -> ShardKeys | None:
    """Decode the feature as a column. Return None unless it is plainly a column of valid keys."""
    import pyarrow as pa  # Looking up a stored key needs no Arrow.
    import pyarrow.compute as pc

    from tfrecord_fs._formats.example.arrays import is_list, split_lists

    try:
        arrays = feature.format.decode_columns(
            [Payloads.of(block)], RecordRef, [feature.name]
        ).arrays
    except TFRecordError:
        return None
    values = next(iter(arrays.values()), None)
    while values is not None and pa.types.is_struct(values.type) and values.type.num_fields == 1:
        values = values.flatten()[0]  # the one branch that a dotted name chose
    if values is not None and pa.types.is_string(values.type):
        values = values.view(pa.binary())
    sizes, rows = np.zeros(len(block), np.uint16), np.arange(len(block))
    if values is not None and is_list(values.type):  # Some record has no value, or several.
        bounds, values = split_lists(values)
        if len(rows := np.flatnonzero(np.diff(bounds))) != len(values):
            return None
    if values is None or (values.null_count == len(values) and not is_list(values.type)):
        return ShardKeys(block.first, sizes, b"")
    if not (pa.types.is_integer(values.type) or values.type == pa.binary()):
        return None
    prefix, values = ("b", values) if values.type == pa.binary() else ("i", values.cast("string"))
    keys = pc.binary_replace_slice(values, 0, 0, prefix)  # It gives nulls the length 0.
    offsets = np.frombuffer(keys.buffers()[1], np.int32, len(keys) + 1)
    if (lengths := np.diff(offsets)).max() > MAX_KEY_BYTES + 1:
        return None
    sizes[rows] = lengths
    return ShardKeys(block.first, sizes, keys.buffers()[2][: offsets[-1]].to_pybytes())


def _keys_one_by_one(block: RecordBlock, feature: KeyFeature) -> ShardKeys:
    """This accepts a mix of integers and strings, and names the record that has a bad key."""
    keys: list[bytes] = []
    try:
        for payload in block.payloads():
            keys.append(key_of(payload, feature) or b"")
    except CorruptRecordError as error:
        raise block.error_at(len(keys), str(error)) from None
    except (SchemaError, LimitError) as error:
        raise type(error)(f"{block.url}: record {block.first + len(keys):,}: {error}") from None
    return ShardKeys(block.first, np.array(list(map(len, keys)), np.uint16), b"".join(keys))


def read_keys(
    reader: FragmentReader, fragment: Fragment, feature: KeyFeature, start: int = 0
) -> Iterator[ShardKeys]:
    """Yield the keys from the records themselves, from the record with the number `start` on."""
    for block in reader.blocks([fragment]):
        if (skipped := max(start - block.first, 0)) < len(block):
            yield _keys_in(block.cut(skipped, len(block)), feature)


def stored_keys(index: Index, feature: KeyFeature) -> Iterator[ShardKeys]:
    """Yield the keys in an index, page by page. They end early if a page is damaged."""
    first = 0
    with contextlib.suppress(BadIndexError, ValueError):
        for page in index.container.pages(section_of(feature)):
            sizes = np.frombuffer(page, "<u2", int.from_bytes(page[:2], "little"), 2)
            keys = ShardKeys(first, sizes, page[2 + sizes.nbytes :])
            is_valid = sizes.sum() == len(keys.data) and sizes.max(initial=0) <= MAX_KEY_BYTES + 1
            if not is_valid or keys.end > index.summary.records:
                return
            yield keys
            first = keys.end


def has_keys(index: Index | None, feature: KeyFeature) -> bool:
    """Whether an index has the keys of all its records, undamaged."""
    if index is None or not index.has_section(section_of(feature)):
        return False
    return sum(len(keys.sizes) for keys in stored_keys(index, feature)) == index.summary.records
