"""The index of one file: where its records are, and where inflating can restart."""

import bisect
import functools
import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import NamedTuple, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray
from zlib_ng import zlib_ng

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.threads import map_all
from tfrecord_fs._formats.compression.codecs import SEEKABLE, Codec
from tfrecord_fs._formats.compression.inflate import WINDOW_BYTES, RestartPoint
from tfrecord_fs._formats.framing.layout import OVERHEAD
from tfrecord_fs._shards.index.container import (
    Container,
    Page,
    Sections,
    pack,
    pack_in_chunks,
)
from tfrecord_fs._storage.store import File, is_same_version

T = TypeVar("T")
Int64s: TypeAlias = NDArray[np.int64]

KIND = "index"
PAGE_RECORDS = 16384
_LENGTHS, _RESTARTS, _CHECKSUMS = "lengths", "restarts", "checksums"
_PAGE_POINTS, _PAGE_WINDOW_BYTES = 1024, MIB
_POINT = struct.Struct("<QQQII")  # offset, bit, size of the window, CRCs before and through
_MOST_EXPANSION = 1032  # of deflate
_DECODED_PAGES = 2048  # kept in memory by one process: 128 MiB of offsets, at 4 bytes each
_RUN = 16  # neighbouring records


@dataclass(frozen=True, slots=True)
class Summary:
    """Which version of a file an index describes, and its totals."""

    size: int
    version: str
    digest: str
    codec: Codec
    records: int
    plain_size: int

    @classmethod
    def of(cls, file: File, codec: Codec, records: int, plain_size: int) -> "Summary":
        identity = file.size or 0, file.version or "", file.digest or ""
        return cls(*identity, codec, records, plain_size)

    def describes(self, file: File) -> bool:
        return is_same_version((self.size, self.version, self.digest), file)


def most_records(size: int) -> int:
    """The most records that an indexed file of this stored size can hold."""
    return size * _MOST_EXPANSION // OVERHEAD


def _planes(values: Int64s) -> bytes:
    """Transpose numbers into byte planes, lowest first, which deflate better than the numbers."""
    width = max((int(values.max()).bit_length() + 7) // 8, 1)
    return values.astype("<u8").view("u1").reshape(-1, 8)[:, :width].T.tobytes()


class IndexWriter:
    """Takes payload lengths in order, and packs them as they come."""

    def __init__(self) -> None:
        self.records = 0
        self.plain_size = 0
        self._pages: dict[str, list[Page]] = {_LENGTHS: [], _CHECKSUMS: []}
        self._held: list[Int64s] = []
        self._paged_bytes = 0

    def add(self, lengths: Int64s, checksums: Sequence[int] | None = None) -> None:
        """Add records. For a file without a version, `checksums` let a fetch detect a change."""
        self._held.append(np.array([lengths] if checksums is None else [lengths, checksums], "i8"))
        self.records += len(lengths)
        self.plain_size += int(lengths.sum()) + OVERHEAD * len(lengths)
        self._flush(PAGE_RECORDS)

    def _flush(self, at_least: int) -> None:
        if self.records - PAGE_RECORDS * len(self._pages[_LENGTHS]) < at_least:
            return
        held = np.concatenate(self._held, axis=1)
        while held.shape[1] >= at_least:
            page, held = held[:, :PAGE_RECORDS], held[:, PAGE_RECORDS:]
            for tag, values in zip(self._pages, page, strict=False):
                # Run-length coding is much faster than a search for matches, and as good here.
                self._pages[tag].append(Page.of(self._paged_bytes, _planes(values), zlib_ng.Z_RLE))
            self._paged_bytes += int(page[0].sum()) + OVERHEAD * page.shape[1]
        self._held = [held]

    def finish(self, file: File, codec: Codec, points: Sequence[RestartPoint] = ()) -> bytes:
        """The index. The last of a compressed file's `points` is its end."""
        self._flush(1)
        sections = {**self._pages, _RESTARTS: list(_restart_pages(points[:-1]))}
        facts = asdict(Summary.of(file, codec, self.records, self.plain_size))
        if points:
            facts["crc"] = points[-1].crc_through
        return pack(KIND, facts, {tag: p for tag, p in sections.items() if p})


def _restart_pages(points: Sequence[RestartPoint]) -> Iterator[Page]:
    start = 0
    while start < len(points):
        page = points[start : start + _PAGE_POINTS]
        totals = list(itertools.accumulate(len(point.window) for point in page))
        page = page[: bisect.bisect_right(totals, _PAGE_WINDOW_BYTES)]
        rows = (
            _POINT.pack(p.offset, p.bit, len(p.window), p.crc_before, p.crc_through) for p in page
        )
        plain = b"".join([len(page).to_bytes(8, "little"), *rows, *(p.window for p in page)])
        yield Page.of(page[0].offset, plain)
        start += len(page)


class Index:
    """Answers from the pages that a question needs, and checks each as it is read."""

    def __init__(self, container: Container) -> None:
        self.container = container
        fact = container.fact
        self.summary = summary = Summary(
            fact("size", int),
            fact("version", str),
            fact("digest", str),
            cast(Codec, fact("codec", str)),
            fact("records", int),
            fact("plain_size", int),
        )
        container.limit("its plain size", summary.plain_size, summary.size * _MOST_EXPANSION)
        container.limit("its number of records", summary.records, summary.plain_size // OVERHEAD)
        plain = summary.codec == "none"
        pages = container.keys(_LENGTHS)
        if not (
            summary.codec in SEEKABLE
            and len(pages) == -(-summary.records // PAGE_RECORDS)
            and len(container.keys(_CHECKSUMS)) in (0, len(pages))
            and pages[:1] in ([], [0])
            and (not plain or summary.plain_size == summary.size)
            and (plain or not summary.plain_size or container.keys(_RESTARTS)[:1] == [0])
        ):
            raise container.bad("its parts do not fit together")
        last = max(pages[-1:] + container.keys(_RESTARTS)[-1:], default=0)
        container.limit("an offset in it", last, summary.plain_size)
        crc = 0 if plain else fact("crc", int)
        self.end = RestartPoint(8 * summary.size, summary.plain_size, b"", crc, crc)

    @classmethod
    def from_bytes(cls, data: bytes, url: str) -> "Index":
        return cls(Container(url, KIND, data))

    def adopted_by(self, file: File, keeps: Callable[[str], bool] = lambda tag: True) -> bytes:
        """This index, bound to another version of the same bytes, with the sections it `keeps`."""
        return pack(KIND, self._facts_for(file), self.container.sections(keeps))

    def with_sections(self, file: File, first: Sections, last: Sections) -> Iterator[bytes]:
        """Like `adopted_by`, in chunks, with sections added or replaced.

        A first read gets those at the front. No section is held in memory, as keys may be many.
        """
        kept = self.container.sections(lambda tag: tag not in first and tag not in last)
        return pack_in_chunks(KIND, self._facts_for(file), {**first, **kept, **last})

    def summary_for(self, file: File) -> Summary:
        """The summary, bound to another version of the same bytes."""
        return Summary.of(file, self.summary.codec, self.summary.records, self.summary.plain_size)

    def _facts_for(self, file: File) -> dict[str, object]:
        return self.container.facts | asdict(self.summary_for(file))

    def release_beyond(self, room: int) -> int:
        """Keep the stored pages in memory only if they fit. Returns the bytes that are kept."""
        if self.container.held_bytes > room:
            self.container.release()
        return self.container.held_bytes

    def has_section(self, tag: str) -> bool:
        return bool(self.container.keys(tag))

    def check_all(self) -> None:
        """Read every page, so that damage to any of them is raised."""
        for _ in self.all_bounds():
            pass
        for page in range(len(self.container.keys(_RESTARTS))):
            _points.__wrapped__(self, page)
        self.container.check()

    def frames(self, numbers: Int64s) -> tuple[Int64s, Int64s]:
        """Where the frames of these records, in rising order, start and end."""
        # A reader of runs passes on, so its pages would only fill the cache of random access.
        has_runs = len(numbers) >= _RUN and (numbers[1:_RUN] - numbers[: _RUN - 1] < 4).all()
        parts = self._by_page(numbers, _passing_bounds if has_runs else _cached_bounds)
        starts = np.concatenate([bounds.at(at) for bounds, at in parts])
        return starts, np.concatenate([bounds.at(at + 1) for bounds, at in parts])

    def frame(self, number: int) -> tuple[int, int]:
        page, at = divmod(number, PAGE_RECORDS)
        origin, offsets = _cached_bounds(self, page)
        start, end = offsets[at : at + 2].tolist()
        return origin + start, origin + end

    def checksums(self, numbers: Int64s) -> Int64s | None:
        """The CRCs of these records' payloads, if the index has them."""
        if not self.container.keys(_CHECKSUMS):
            return None
        return np.concatenate([crcs[at] for crcs, at in self._by_page(numbers, _checksums)])

    def _by_page(
        self, numbers: Int64s, load: Callable[["Index", int], T]
    ) -> list[tuple[T, Int64s]]:
        first, last = int(numbers[0]) // PAGE_RECORDS, int(numbers[-1]) // PAGE_RECORDS
        if first == last:
            return [(load(self, first), numbers - first * PAGE_RECORDS)]
        cuts = np.searchsorted(numbers, np.arange(first + 1, last + 1) * PAGE_RECORDS)
        groups = np.split(numbers, np.unique(cuts))
        pages = [int(group[0]) // PAGE_RECORDS for group in groups]
        workers = 1 if self.container.is_in_memory else 16
        loaded = map_all(functools.partial(load, self), pages, workers)
        places = (group - page * PAGE_RECORDS for group, page in zip(groups, pages, strict=True))
        return list(zip(loaded, places, strict=True))

    def all_bounds(self) -> Iterator[Int64s]:
        """Page by page, each frame's start and then the last one's end. No page is cached."""
        pages = range(len(self.container.keys(_LENGTHS)))
        return (_bounds(self, page) for page in pages)

    def first_frame_from(self, offset: int) -> tuple[int, int]:
        """The number and start of the first frame at or after an offset, or else the totals."""
        if offset >= self.summary.plain_size:
            return self.summary.records, self.summary.plain_size
        page = self.container.find(_LENGTHS, offset)
        origin, offsets = _cached_bounds(self, page)
        at = int(np.searchsorted(offsets, offset - origin))
        return page * PAGE_RECORDS + at, origin + int(offsets[at])

    def points(self) -> list[RestartPoint]:
        pages = range(len(self.container.keys(_RESTARTS)))
        return [point for page in pages for point in _points(self, page)]

    def point_before(self, offset: int) -> RestartPoint:
        """The last restart point at or before a decompressed offset."""
        points = _points(self, self.container.find(_RESTARTS, offset))
        return points[bisect.bisect_right(points, offset, key=_offset) - 1]

    def point_after(self, offset: int) -> RestartPoint:
        """The first restart point at or after a decompressed offset, or else the file's end."""
        pages = len(self.container.keys(_RESTARTS))
        for page in range(max(self.container.find(_RESTARTS, offset - 1), 0), pages):
            points = _points(self, page)
            if (at := bisect.bisect_left(points, offset, key=_offset)) < len(points):
                return points[at]
        return self.end

    def _numbers(self, tag: str, page: int) -> Int64s:
        count = min(self.summary.records - page * PAGE_RECORDS, PAGE_RECORDS)
        planes = np.frombuffer(self.container.page(tag, page), "u1")
        width, rest = divmod(len(planes), count)
        if rest or not 1 <= width <= 6:
            raise self.container.bad("a page does not hold the records that it should")
        wide = np.zeros((count, 8), "u1")
        wide[:, :width] = planes.reshape(width, count).T
        return wide.view("<i8").ravel()


def _offset(point: RestartPoint) -> int:
    return point.offset


def _bounds(index: Index, page: int) -> Int64s:
    start, end = [*index.container.keys(_LENGTHS)[page : page + 2], index.summary.plain_size][:2]
    bounds = np.cumsum(np.concatenate([[start], index._numbers(_LENGTHS, page) + OVERHEAD]))
    if bounds[-1] != end:
        raise index.container.bad("its records do not add up to its size")
    return bounds


class _Bounds(NamedTuple):
    """A page's bounds, counted from the first so that they fit a narrow type."""

    origin: int
    offsets: NDArray[np.integer]

    def at(self, positions: Int64s) -> Int64s:
        return np.add(self.offsets[positions], self.origin, dtype=np.int64)


def _compact_bounds(index: Index, page: int) -> _Bounds:
    bounds = _bounds(index, page)
    offsets = bounds - bounds[0]
    return _Bounds(int(bounds[0]), offsets.astype(np.uint32) if offsets[-1] < 2**32 else offsets)


_cached_bounds = functools.lru_cache(_DECODED_PAGES)(_compact_bounds)
_passing_bounds = functools.lru_cache(_DECODED_PAGES // 8)(_compact_bounds)


def _checksums(index: Index, page: int) -> Int64s:
    return index._numbers(_CHECKSUMS, page)


@functools.lru_cache(_DECODED_PAGES // 8)
def _points(index: Index, page: int) -> list[RestartPoint]:
    container = index.container
    plain = container.page(_RESTARTS, page)
    count = int.from_bytes(plain[:8], "little")
    container.limit("the number of restart points in a page", count, _PAGE_POINTS)
    at = 8 + _POINT.size * count
    points: list[RestartPoint] = []
    if at <= len(plain):
        for offset, bit, size, *crcs in _POINT.iter_unpack(plain[8:at]):
            container.limit("the size of a window", size, WINDOW_BYTES)
            points.append(RestartPoint(bit, offset, plain[at : at + size], *crcs))
            at += size
    pairs = itertools.pairwise([*points, index.end])
    rising = all(a.bit < b.bit and a.offset <= b.offset for a, b in pairs)
    if not (points and rising and at == len(plain)):
        raise container.bad("its restart points are malformed")
    if points[0].offset != container.keys(_RESTARTS)[page]:
        raise container.bad("its restart points do not match their directory")
    return points
