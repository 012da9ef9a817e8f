"""Splits a large payload into its outline and its parts, and joins some of them again.

A *part* is a range of a large value's bytes, with a checksum. The *outline* holds the record's
small values, and says where its parts are. docs/index-format.md specifies it.
"""

import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tfrecord_fs._base.config import KIB, MIB
from tfrecord_fs._formats.example.mappings import decode_example, encode_example
from tfrecord_fs._formats.framing.kernels import kernels
from tfrecord_fs._formats.framing.layout import Buffer
from tfrecord_fs._formats.framing.varints import read_varint, varints

# The first three kinds are the field numbers of a `Feature`'s lists.
BYTES, FLOATS, INTEGERS, FEATURE_LIST, FIELD = range(1, 6)
SMALLEST_LARGE = 4 * KIB
_LARGEST_SMALL, _LARGEST_OUTLINE = 64 * KIB, 8 * MIB
_SMALL_SHARE = 64  # Between the two sizes above, a value is large from this part of its record on.
_PART_NUMBERS, _SMALLEST_PART = 4096, KIB
_HEAD = struct.Struct("<?II")  # whether it is an Example, and the sizes of two runs of small values
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5


class _Field(NamedTuple):
    number: int
    wire_type: int
    start: int  # of its tag
    body: int
    end: int


class Large(NamedTuple):
    """A large feature of an Example, or a large top field of another message.

    Attributes:
        count: Its values, or the steps of a feature list.
        per_part: How many of those each part but the last has.
        parts: For each part its start and end in the payload, and its CRC-32C.
    """

    kind: int
    count: int  # type: ignore[assignment]
    per_part: int
    parts: NDArray[np.int64]

    @property
    def is_feature_list(self) -> bool:
        return self.kind == FEATURE_LIST


class Outline(NamedTuple):
    """`small` has an Example's small entries and feature lists, or a message's small fields."""

    is_example: bool
    small: tuple[bytes, bytes]
    large: Mapping[str, Large]

    @classmethod
    def of(cls, payload: Buffer) -> Self | None:
        """The outline, or None if the record is best read whole."""
        view = memoryview(payload)
        limit = min(max(len(view) // _SMALL_SHARE, SMALLEST_LARGE), _LARGEST_SMALL)
        if len(view) <= limit:
            return None
        try:
            outline = cls(True, *_split_example(view, limit))
        except ValueError:
            try:
                outline = cls(False, *_split_message(view, limit))
            except ValueError:
                return None
        size = sum(map(len, outline.small)) + sum(x.parts.nbytes for x in outline.large.values())
        return outline if size <= min(len(view) // 4, _LARGEST_OUTLINE) else None

    def encode(self) -> bytes:
        table = {}
        for name, (kind, count, per_part, parts) in self.large.items():
            gaps = parts[:, 0] - np.append(0, parts[:-1, 1])
            columns = [kind, count, per_part], gaps, parts[:, 1] - parts[:, 0], parts[:, 2]
            table[name] = np.concatenate(columns)
        head = _HEAD.pack(self.is_example, *map(len, self.small))
        return b"".join([head, *self.small, encode_example(table)])

    @classmethod
    def decode(cls, data: bytes) -> Self:
        """The inverse of `encode`. Raises `ValueError` or `CorruptRecordError` for other bytes."""
        if len(data) < _HEAD.size:
            raise ValueError("an outline is cut short")
        is_example, first, second = _HEAD.unpack_from(data)
        middle, end = _HEAD.size + first, _HEAD.size + first + second
        large = {}
        for name, numbers in decode_example(data[end:], numpy=True).items():
            is_valid = getattr(numbers, "dtype", None) == np.int64 and len(numbers) >= 6
            if not is_valid or len(numbers) % 3 or not ((numbers >= 0) & (numbers < 1 << 40)).all():
                raise ValueError("an outline's table is malformed")
            (kind, count, per_part), (gaps, sizes, crcs) = numbers[:3], numbers[3:].reshape(3, -1)
            is_known = kind == FIELD if not is_example else BYTES <= kind <= FEATURE_LIST
            if not (is_known and sizes.all() and per_part and -(-count // per_part) == len(sizes)):
                raise ValueError("an outline's parts do not add up")
            ends = np.cumsum(gaps + sizes)
            parts = np.stack([ends - sizes, ends, crcs], axis=1)
            large[name] = Large(int(kind), int(count), int(per_part), parts)
        return cls(is_example, (data[_HEAD.size : middle], data[middle:end]), large)

    def payload(self, parts: Mapping[str, Sequence[Buffer]], with_small: bool = True) -> bytes:
        """A valid payload with the small values, and with these parts of some large ones."""
        context, lists = (list[Buffer]([x] if with_small else []) for x in self.small)
        for name, own in parts.items():
            kind, chunks = self.large[name].kind, list(own)
            if kind == FIELD:
                context += chunks
                continue
            if kind != FEATURE_LIST:
                chunks = _field(kind, chunks if kind == BYTES else _field(1, chunks))
            entry = _field(1, [*_field(1, [name.encode()]), *_field(2, chunks)])
            (lists if kind == FEATURE_LIST else context).extend(entry)
        if not self.is_example:
            return b"".join(context)
        return b"".join([*_field(1, context), *(_field(2, lists) if any(map(len, lists)) else ())])


def field_name(number: int) -> str:
    """The name under which an outline lists a message's field."""
    return f"#{number}"


def _split_example(view: memoryview, limit: int) -> tuple[tuple[bytes, bytes], dict[str, Large]]:
    """Raises `ValueError` unless this is an Example in the ordinary encoding."""
    small: tuple[list[Buffer], list[Buffer]] = [], []
    large, names = {}, set()
    sections = list(_fields(view, 0, len(view)))
    if [x[:2] for x in sections] not in ([(1, 2)], [(2, 2)], [(1, 2), (2, 2)]):
        raise ValueError
    for section in sections:
        for entry in _repeated(view, section):
            key, value = _fields(view, entry.body, entry.end)
            name = str(view[key.body : key.end], "utf-8")
            if (key[:2], value[:2]) != ((1, _DELIMITED), (2, _DELIMITED)) or name in names:
                raise ValueError
            names.add(name)
            if entry.end - entry.start <= limit:
                small[section.number - 1].append(view[entry.start : entry.end])
            elif section.number == 2:
                large[name] = _by_items(view, FEATURE_LIST, _repeated(view, value))
            else:
                large[name] = _large_feature(view, value)
    return (b"".join(small[0]), b"".join(small[1])), large


def _large_feature(view: memoryview, feature: _Field) -> Large:
    (values,) = _fields(view, feature.body, feature.end)
    if values[:2] == (BYTES, _DELIMITED):
        return _by_items(view, BYTES, _repeated(view, values))
    (packed,) = _repeated(view, values)
    if values[:2] == (FLOATS, _DELIMITED) and (packed.end - packed.body) % 4 == 0:
        count = (packed.end - packed.body) // 4
        cuts = np.arange(packed.body, packed.end, 4 * _PART_NUMBERS)
    elif values[:2] == (INTEGERS, _DELIMITED) and view[packed.end - 1] < 0x80:
        last_bytes = np.flatnonzero(np.frombuffer(view[packed.body : packed.end], np.uint8) < 0x80)
        count = len(last_bytes)
        cuts = packed.body + np.append(0, last_bytes[_PART_NUMBERS - 1 : -1 : _PART_NUMBERS] + 1)
    else:
        raise ValueError
    if not count:
        raise ValueError
    starts = cuts.tolist()
    return Large(
        values.number, count, _PART_NUMBERS, _parts(view, starts, [*starts[1:], packed.end])
    )


def _by_items(view: memoryview, kind: int, items: list[_Field]) -> Large:
    """One part for each item, or for several if they are tiny."""
    if not items:
        raise ValueError
    per_part = -(-_SMALLEST_PART * len(items) // (items[-1].end - items[0].start))
    starts = [item.start for item in items[::per_part]]
    return Large(kind, len(items), per_part, _parts(view, starts, [*starts[1:], items[-1].end]))


def _split_message(view: memoryview, limit: int) -> tuple[tuple[bytes, bytes], dict[str, Large]]:
    runs: dict[int, list[list[int]]] = {}
    for field in _fields(view, 0, len(view)):
        if (own := runs.setdefault(field.number, [])) and own[-1][1] == field.start:
            own[-1][1] = field.end
        else:
            own.append([field.start, field.end])
    small, large = [], {}
    for number, own in runs.items():
        starts, ends = zip(*own, strict=True)
        if sum(ends) - sum(starts) <= limit:
            small += own
        else:
            large[field_name(number)] = Large(FIELD, len(own), 1, _parts(view, starts, ends))
    return (b"".join(view[start:end] for start, end in sorted(small)), b""), large


def _parts(view: memoryview, starts: Sequence[int], ends: Sequence[int]) -> NDArray[np.int64]:
    crcs = [kernels.crc32c(view[start:end]) for start, end in zip(starts, ends, strict=True)]
    return np.array([starts, ends, crcs], np.int64).T


def _repeated(view: memoryview, message: _Field) -> list[_Field]:
    """The items of a message whose only field is repeated, and has the number 1."""
    items = list(_fields(view, message.body, message.end))
    if any(item[:2] != (1, _DELIMITED) for item in items):
        raise ValueError
    return items


def _fields(view: memoryview, at: int, end: int) -> Iterator[_Field]:
    """The fields of a message. Groups and malformed bytes are a `ValueError`."""
    while at < end:
        tag, body = read_varint(view, at, end)
        wire_type = tag & 7
        if wire_type == _DELIMITED:
            size, body = read_varint(view, body, end)
        elif wire_type == _VARINT:
            size = read_varint(view, body, end)[1] - body
        else:
            size = {_FIXED64: 8, _FIXED32: 4}.get(wire_type, end)
        if body + size > end or tag < 8:
            raise ValueError
        yield _Field(tag >> 3, wire_type, at, body, body + size)
        at = body + size


def _field(number: int, chunks: list[Buffer]) -> list[Buffer]:
    """The chunks of a length-delimited field whose content is these chunks."""
    return [varints([number << 3 | _DELIMITED, sum(map(len, chunks))]), *chunks]
