"""The paged file that holds an index, a manifest or keys. docs/index-format.md specifies it."""

import bisect
import hashlib
import itertools
import json
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from zlib_ng import zlib_ng

from tfrecord_fs._base.config import KIB, MIB
from tfrecord_fs._base.errors import LimitError, TFRecordError
from tfrecord_fs._formats.framing.kernels import kernels
from tfrecord_fs._storage.spool import Spool
from tfrecord_fs._storage.store import File, Store

T = TypeVar("T")

MAGIC = b"\x89TFRIDX\n"
FORMAT = 1
MAX_HEAD_BYTES = 64 * MIB
MAX_PAGE_BYTES = 16 * MIB
MAX_NUMBER = 1 << 56
FIRST_READ_BYTES = 256 * KIB  # Most containers are smaller, and so take one request.
_CHUNK_BYTES = MIB  # of consecutive pages, in one read or write

_START = struct.Struct("<8sIIII")  # magic, format, JSON bytes, directory bytes, CRC of both
_ENTRY = struct.Struct("<QIII")  # key, stored bytes, plain bytes, CRC


class BadIndexError(TFRecordError):
    """An index file cannot be used. It holds nothing that cannot be built again."""


class Page(NamedTuple):
    key: int  # what a reader searches the directory by; keys never decrease within a section
    stored: bytes
    plain_bytes: int

    @classmethod
    def of(
        cls,
        key: int,
        plain: bytes,
        strategy: int = zlib_ng.Z_DEFAULT_STRATEGY,
        level: int = zlib_ng.Z_DEFAULT_COMPRESSION,
    ) -> "Page":
        deflater = zlib_ng.compressobj(level, strategy=strategy)
        return cls(key, deflater.compress(plain) + deflater.flush(), len(plain))


class PageSpool:
    """The pages of a section that may be too large for memory. It can be iterated many times."""

    def __init__(self) -> None:
        self._spool = Spool(_CHUNK_BYTES)
        self._entries: list[tuple[int, int, int, int]] = []

    def append(self, page: Page) -> None:
        self._entries.append((page.key, *self._spool.append(page.stored), page.plain_bytes))

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Page]:
        for key, start, end, plain_bytes in self._entries:
            yield Page(key, self._spool.read(start, end), plain_bytes)


Sections: TypeAlias = Mapping[str, Sequence[Page] | PageSpool]


def pack(kind: str, facts: Mapping[str, Any], sections: Sections) -> bytes:
    """A container's bytes. Equal content gives equal bytes."""
    return b"".join(pack_in_chunks(kind, facts, sections))


def pack_in_chunks(kind: str, facts: Mapping[str, Any], sections: Sections) -> Iterator[bytes]:
    """Yield the bytes of `pack`, without holding all pages in memory."""

    def pages() -> Iterator[Page]:
        return itertools.chain.from_iterable(sections.values())

    head = {"kind": kind, "facts": facts, "sections": [[t, len(p)] for t, p in sections.items()]}
    build = hashlib.sha256(json.dumps(head).encode())
    for page in pages():
        build.update(page.stored)
    build_id = build.hexdigest()[:32]
    seed = kernels.crc32c(build_id.encode())
    text = json.dumps({**head, "build": build_id}, separators=(",", ":")).encode()
    directory = b"".join(
        _ENTRY.pack(key, len(stored), plain_bytes, kernels.crc32c(stored, seed))
        for key, stored, plain_bytes in pages()
    )
    start = _START.pack(MAGIC, FORMAT, len(text), len(directory), kernels.crc32c(text + directory))
    chunk = bytearray(start + text + directory)
    for page in pages():
        if len(chunk) >= _CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
        chunk += page.stored
    yield bytes(chunk)


class Container:
    """Reads the head at once and each page when it is asked for."""

    def __init__(
        self, url: str, kind: str, first: bytes, read: Callable[[int, int], bytes] | None = None
    ) -> None:
        self.url = url
        self._first, self._read_more = first, read
        if len(first) < _START.size or not first.startswith(MAGIC):
            raise self.bad("it is not a tfrecord-fs index")
        _, version, text_bytes, directory_bytes, crc = _START.unpack_from(first)
        if version != FORMAT:
            raise self.bad(f"it has format {version}, and this release reads format {FORMAT}")
        position = _START.size + text_bytes + directory_bytes
        head = self._read(_START.size, position) if position <= MAX_HEAD_BYTES else b""
        if not head or kernels.crc32c(head) != crc:
            raise self.bad("its head is damaged")
        try:
            document = json.loads(head[:text_bytes])
            self.facts: dict[str, Any] = {**document["facts"]}
            self._seed = kernels.crc32c(document["build"].encode())
            entries = list(_ENTRY.iter_unpack(head[text_bytes:]))
            counts = dict(document["sections"])
            if document["kind"] != kind or sum(counts.values()) != len(entries):
                raise ValueError
            self._index_pages(counts, entries, position)
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError, struct.error):
            raise self.bad(f"its head is not that of a {kind} file") from None

    def _index_pages(self, counts: dict[str, int], entries: list[Any], position: int) -> None:
        self._keys: dict[str, list[int]] = {}
        self._extents: dict[str, list[tuple[int, int, int, int]]] = {}
        done = 0
        for tag, count in counts.items():
            self._keys[tag], self._extents[tag] = keys, extents = [], []
            for key, stored, plain, crc in entries[done : done + count]:
                self.limit("a page's size", max(stored, plain), MAX_PAGE_BYTES)
                keys.append(key)
                extents.append((position, position + stored, plain, crc))
                position += stored
            if count < 0 or keys != sorted(keys):
                raise ValueError
            done += count
        self.is_in_memory = position <= len(self._first)

    @classmethod
    def open(cls, store: Store, path: str, kind: str, first_read: int | None = None) -> "Container":
        file = File(store, path)
        first = store.read(file, 0, first_read or FIRST_READ_BYTES)
        return cls(file.url, kind, first, lambda start, end: store.read(file, start, end))

    @property
    def held_bytes(self) -> int:
        return len(self._first)

    def release(self) -> None:
        """Forget the pages that the first read brought, if they can be read again."""
        if self._read_more:
            self._first, self.is_in_memory = b"", False

    def bad(self, why: str) -> BadIndexError:
        return BadIndexError(f"{self.url}: {why}")

    def limit(self, what: str, value: int, most: int) -> None:
        if value > most:
            raise LimitError(
                f"{self.url}: {what} is {value:,}, past the limit of {most:,}; "
                "build it again with `tfrecord-fs index --force`"
            )

    def fact(self, name: str, kind: type[T]) -> T:
        value = self.facts.get(name)
        if type(value) is not kind or (isinstance(value, int) and value < 0):
            raise self.bad(f"its {name!r} is missing or malformed")
        if isinstance(value, int):
            self.limit(f"its {name!r}", value, MAX_NUMBER)
        return value

    @property
    def tags(self) -> list[str]:
        """The names of the sections, in their stored order."""
        return list(self._keys)

    def keys(self, tag: str) -> list[int]:
        """The key of each page of a section; none if there is no such section."""
        return self._keys.get(tag, [])

    def find(self, tag: str, key: int) -> int:
        """The last page whose key is at most this one, or -1."""
        return bisect.bisect_right(self.keys(tag), key) - 1

    def page(self, tag: str, number: int) -> bytes:
        start, end, plain_bytes, crc = self._extents[tag][number]
        return self._inflate(self._verified(self._read(start, end), crc), plain_bytes)

    def pages(self, tag: str) -> Iterator[bytes]:
        """Yield the plain pages of a section; none if there is no such section."""
        return (self._inflate(page.stored, page.plain_bytes) for page in self._stored(tag))

    def _stored(self, tag: str) -> Iterator[Page]:
        """Yield the compressed pages of a section, of which one read fetches many."""
        extents, chunk, origin = self._extents.get(tag, []), self._first, 0
        for key, (start, end, plain_bytes, crc) in zip(self.keys(tag), extents, strict=True):
            if end > origin + len(chunk):
                stop = max(end, min(start + _CHUNK_BYTES, extents[-1][1]))
                chunk, origin = self._read(start, stop), start
            yield Page(key, self._verified(chunk[start - origin : end - origin], crc), plain_bytes)

    def _verified(self, stored: bytes, crc: int) -> bytes:
        if kernels.crc32c(stored, self._seed) != crc:
            raise self.bad("a page is damaged, or belongs to another build")
        return stored

    def _inflate(self, stored: bytes, plain_bytes: int) -> bytes:
        try:
            plain = zlib_ng.decompressobj().decompress(stored, plain_bytes + 1)
        except zlib_ng.error:
            raise self.bad("a page does not inflate") from None
        if len(plain) != plain_bytes:
            raise self.bad("a page is not of its stated size")
        return plain

    def check(self) -> None:
        """Read every page, so that damage to any of them is raised."""
        for tag in self._keys:
            for _ in self.pages(tag):
                pass

    def sections(self, keeps: Callable[[str], bool] = lambda tag: True) -> dict[str, PageSpool]:
        """The pages, checked and still compressed, so that `pack` gives the same bytes again."""
        sections = {tag: PageSpool() for tag in filter(keeps, self._keys)}
        for tag, pages in sections.items():
            for page in self._stored(tag):
                self._inflate(page.stored, page.plain_bytes)
                pages.append(page)
        return sections

    def _read(self, start: int, end: int) -> bytes:
        if end <= len(self._first) or self._read_more is None or start == end:
            return self._first[start:end]
        try:
            return self._read_more(start, end)
        except FileNotFoundError:
            raise self.bad("it was removed while in use") from None
