"""The keys of one shard. They are kept in its index, so that no shard is read for them twice."""

import contextlib
import itertools
import operator
from typing import SupportsIndex

import numpy as np

from tfrecord_fs._errors import CorruptRecordError, LimitError, SchemaError
from tfrecord_fs._framing.block import RecordBlock
from tfrecord_fs._index.container import BadIndexError, Page
from tfrecord_fs._index.format import Index
from tfrecord_fs._pipeline import Fragment, FragmentReader

MAX_KEY_BYTES = 4096
_PAGE_KEYS = 2048  # Even the longest keys then fit a page.

ShardKeys = list[bytes | None]  # each record's encoded key, or None where it has none


def section_of(feature: str) -> str:
    return f"keys:{feature}"


def encode_key(value: object) -> bytes | None:
    if isinstance(value, str):
        return b"b" + value.encode(errors="surrogateescape")
    if isinstance(value, bytes | bytearray | memoryview):
        return b"b" + bytes(value)
    return b"i%d" % operator.index(value) if isinstance(value, SupportsIndex) else None


def key_of(payload: bytes, feature: str) -> bytes | None:
    from tfrecord_fs._example.mappings import feature_values

    values = feature_values(payload, feature)
    if not values:
        return None
    if len(values) > 1 or (key := encode_key(values[0])) is None:
        raise SchemaError(f"the key {feature!r} must be one integer or one string of bytes")
    if len(key) > MAX_KEY_BYTES + 1:
        raise LimitError(f"its {feature!r} is longer than a key can be ({MAX_KEY_BYTES:,} bytes)")
    return key


class KeyWriter:
    """Takes all records of a shard in order, and packs their keys into pages."""

    def __init__(self, feature: str) -> None:
        self._feature = feature
        self._held: ShardKeys = []
        self._pages: list[Page] = []

    def add(self, block: RecordBlock) -> None:
        self._held += _keys_in(block, self._feature)
        whole = len(self._held) - len(self._held) % _PAGE_KEYS
        for start in range(0, whole, _PAGE_KEYS):
            self._pack(self._held[start : start + _PAGE_KEYS])
        del self._held[:whole]

    def finish(self) -> list[Page]:
        """The section's pages. There is at least one, so that an empty shard has the section."""
        self._pack(self._held)
        return self._pages

    def _pack(self, keys: ShardKeys) -> None:
        sizes = np.array([len(keys), *(len(key or b"") for key in keys)], "<u2")
        plain = sizes.tobytes() + b"".join(filter(None, keys))
        self._pages.append(Page.of(len(self._pages) * _PAGE_KEYS, plain))


def _keys_in(block: RecordBlock, feature: str) -> ShardKeys:
    keys: ShardKeys = []
    try:
        for payload in block.payloads():
            keys.append(key_of(payload, feature))
    except CorruptRecordError as error:
        raise block.error_at(len(keys), str(error)) from None
    except (SchemaError, LimitError) as error:
        raise type(error)(f"{block.url}: record {block.first + len(keys):,}: {error}") from None
    return keys


def read_keys(reader: FragmentReader, fragment: Fragment, feature: str) -> ShardKeys:
    """The keys from the records themselves."""
    return [key for block in reader.blocks([fragment]) for key in _keys_in(block, feature)]


def stored_keys(index: Index | None, feature: str) -> ShardKeys | None:
    """The keys in an index, or None if it has none or they are damaged."""
    if index is None or not index.has_section(section_of(feature)):
        return None
    keys: ShardKeys = []
    with contextlib.suppress(BadIndexError, ValueError):
        for page in index.section(section_of(feature)):
            count = int.from_bytes(page[:2], "little")
            sizes = np.frombuffer(page, "<u2", count, 2).tolist()
            bounds = itertools.accumulate(sizes, initial=2 + 2 * count)
            keys += (page[start:end] or None for start, end in itertools.pairwise(bounds))
        if len(keys) == index.summary.records:
            return keys
    return None
