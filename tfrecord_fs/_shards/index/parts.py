"""The sections of an index that hold its records' outlines, and each feature's number of values."""

import collections
import contextlib
import functools
import json
import struct
from collections.abc import Iterator

import numpy as np

from tfrecord_fs._base.config import KIB
from tfrecord_fs._base.errors import CorruptRecordError, SchemaError
from tfrecord_fs._base.threads import map_all
from tfrecord_fs._formats.example.mappings import decode_example, encode_example
from tfrecord_fs._formats.example.payloads import Payloads, unpack
from tfrecord_fs._formats.outlines import SMALLEST_LARGE, Outline
from tfrecord_fs._shards.index.container import Page, PageSpool, Sections
from tfrecord_fs._shards.index.format import PAGE_RECORDS, Index, Int64s

FORMAT = 1
SECTION, _COUNTS, _OUTLINES = "parts", "parts:counts", "parts:outlines"
_PAGE_BYTES, _PAGE_COUNTS = 32 * KIB, 1 << 19
_CACHED_PAGES, _PAGES_AT_ONCE = 256, 16
_MALFORMED = (ValueError, TypeError, LookupError, struct.error, CorruptRecordError, SchemaError)


class PartsWriter:
    """Takes all payloads of a shard in order. Full pages wait on disk."""

    def __init__(self) -> None:
        self._records = 0
        self._outlines, self._counts = PageSpool(), PageSpool()
        self._held: list[bytes] = []
        self._held_bytes = 0
        self._held_counts: list[tuple[int, dict[str, Int64s]]] = []
        self._large_bytes = collections.Counter[str]()
        self._first_other: int | None = None

    def add(self, payloads: Payloads) -> None:
        for start in range(0, payloads.rows, PAGE_RECORDS // 4):
            part = payloads.cut(start, start + PAGE_RECORDS // 4)
            self._add_counts(part)
            if np.subtract(part.ends, part.starts).max() <= SMALLEST_LARGE:
                self._add_outlines([b""] * part.rows)
            else:
                for payload in unpack([part]):
                    self._add_outlines([self._outline(payload)])

    def finish(self, verified: bool) -> tuple[Sections, Sections]:
        """The sections for the front of the index, and those for its end."""
        self._flush_counts()
        self._flush_outlines()
        facts = {"format": FORMAT, "large": self._large_bytes, "verified": verified}
        text = json.dumps({**facts, "first_other": self._first_other}, separators=(",", ":"))
        outlines = self._outlines if self._large_bytes else PageSpool()
        return {SECTION: [Page.of(0, text.encode())]}, {_COUNTS: self._counts, _OUTLINES: outlines}

    def _outline(self, payload: memoryview) -> bytes:
        if (outline := Outline.of(payload)) is None:
            return b""
        for name, large in outline.large.items():
            self._large_bytes[name] += int((large.parts[:, 1] - large.parts[:, 0]).sum())
        return outline.encode()

    def _add_outlines(self, outlines: list[bytes]) -> None:
        self._held += outlines
        self._held_bytes += sum(map(len, outlines))
        self._records += len(outlines)
        if self._held_bytes >= _PAGE_BYTES or len(self._held) >= PAGE_RECORDS:
            self._flush_outlines()

    def _flush_outlines(self) -> None:
        if self._held:
            sizes = np.array([len(self._held), *map(len, self._held)], "<u4").tobytes()
            first = self._records - len(self._held)
            self._outlines.append(Page.of(first, b"".join([sizes, *self._held])))
            self._held, self._held_bytes = [], 0

    def _add_counts(self, payloads: Payloads) -> None:
        from tfrecord_fs._formats.example.counting import count_values  # It imports Arrow.

        rows = sum(rows for rows, _ in self._held_counts) + payloads.rows
        counts, first_other = count_values(payloads)
        if rows > PAGE_RECORDS or rows * len(counts) > _PAGE_COUNTS:
            self._flush_counts()
        self._held_counts.append((payloads.rows, counts))
        if self._first_other is None and first_other is not None:
            self._first_other = self._records + first_other

    def _flush_counts(self) -> None:
        held, self._held_counts = self._held_counts, []
        table = {}
        for name in {name for _, counts in held for name in counts}:
            own = np.concatenate([x.get(name, np.zeros(rows, np.int64)) for rows, x in held])
            table[name] = own[:1] if (own == own[0]).all() else own
        if held:
            first = self._records - sum(rows for rows, _ in held)
            self._counts.append(Page.of(first, encode_example(table)))


class ShardParts:
    """The parts of one shard. Malformed ones are a `BadIndexError`.

    Attributes:
        large_bytes: For each large feature or field, the size of all its parts.
        first_other: The first record that is no Example, if there is one.
    """

    def __init__(self, index: Index) -> None:
        self.index = index
        with self._faults():
            facts = json.loads(index.container.page(SECTION, 0))
            if facts["format"] != FORMAT:
                raise ValueError(f"they have the format {facts['format']}")
            self.large_bytes = {str(name): int(size) for name, size in dict(facts["large"]).items()}
            self.verified = bool(facts["verified"])
            other = facts["first_other"]
            self.first_other = None if other is None else int(other)

    def counts(self) -> Iterator[tuple[range, dict[str, Int64s]]]:
        """Consecutive records with their `count_values`. One count stands for all of them."""
        bounds = [*self.index.container.keys(_COUNTS), self.index.summary.records]
        with self._faults():
            for first, stop, page in zip(
                bounds, bounds[1:], self.index.container.pages(_COUNTS), strict=False
            ):
                counts = decode_example(page, numpy=True)
                for own in counts.values():
                    if own.dtype != np.int64 or len(own) not in (1, stop - first) or own.min() < 0:
                        raise ValueError("their counts do not fit the records")
                yield range(first, stop), counts

    def outlines(self, records: Int64s) -> list[Outline | None]:
        """The outline of each of these records, or None for one that is read whole."""
        if not (firsts := self.index.container.keys(_OUTLINES)):
            return [None] * len(records)
        numbers = (np.searchsorted(firsts, records, "right") - 1).tolist()
        wanted = sorted(set(numbers))
        with self._faults():
            load = functools.partial(_outline_page, self.index)
            workers = 1 if self.index.container.is_in_memory else _PAGES_AT_ONCE
            pages = dict(zip(wanted, map_all(load, wanted, workers), strict=True))
            pairs = zip(numbers, records.tolist(), strict=True)
            found = (pages[page][record - firsts[page]] for page, record in pairs)
            return [Outline.decode(data) if data else None for data in found]

    @contextlib.contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except (*_MALFORMED, AttributeError, OverflowError, RecursionError) as error:
            raise self.index.container.bad(f"its parts are malformed ({error})") from None


@functools.lru_cache(_CACHED_PAGES)
def _outline_page(index: Index, number: int) -> list[bytes]:
    page = index.container.page(_OUTLINES, number)
    (count,) = struct.unpack_from("<I", page)
    ends = 4 * (count + 1) + np.cumsum([0, *struct.unpack_from(f"<{count}I", page, 4)])
    if ends[-1] != len(page):
        raise ValueError("a page has another size than its outlines")
    return [
        page[start:end] for start, end in zip(ends[:-1].tolist(), ends[1:].tolist(), strict=True)
    ]
