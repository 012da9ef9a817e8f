"""Finds the records that match one filter: the first ones at once, and all in the background."""

import bisect
import contextlib
import difflib
from collections.abc import Callable

import numpy as np

from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._cli.viewer.jobs import Job
from tfrecord_fs._cli.viewer.reader import STREAMED_PAGES, Reader
from tfrecord_fs._datasets.html.first_records import found_in
from tfrecord_fs._query.arrow.schema import UnknownFeatureError
from tfrecord_fs._query.planner.query import Query
from tfrecord_fs._query.schemas.options import INDEX
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.sources.blocks import between
from tfrecord_fs._shards.sources.fileset import FileSet


class Matches:
    """The matches of an SQL condition. A condition that cannot be parsed is a `ValueError`.

    Args:
        known_features: Gives the names that the statistics have met so far, or None if a filter
            should search the source for any name.

    Attributes:
        all: Finds the number in the whole data set of every match, which takes 8 bytes each.
    """

    def __init__(
        self, reader: Reader, where: str, known_features: Callable[[], set[str] | None]
    ) -> None:
        from tfrecord_fs._query.filters.filters import parse_where

        self._reader, self._filter = reader, parse_where(where)
        self._known_features = known_features
        self._first: list[int] = []  # the numbers of the matches that a stream has found so far
        self._has_no_more = False
        self.all = Job(self._find_all)

    @property
    def has_begun(self) -> bool:
        """Whether a page has been found, so that a scan for all matches no longer delays one."""
        return bool(self._first) or self._has_no_more or self.all.is_done

    def positions(self, start: int, stop: int) -> list[int]:
        """The positions in the source of some of the matches."""
        is_near = stop <= STREAMED_PAGES * self._reader.page_size + 1
        if self.all.is_done or self._reader.prefers_indexes or not is_near:
            numbers = self.all.result()[start:stop].tolist()
        else:
            if len(self._first) < stop and not self._has_no_more:
                first = self._reader.scan(lambda source: self._stream(source, stop))
                self._first, self._has_no_more = first, len(first) < stop
            numbers = self._first[start:stop]
        return list(map(self._position, numbers))

    def count_before(self, position: int) -> int:
        """How many matches come before a position in the source."""
        return bisect.bisect_left(self.all.result(), position, key=lambda x: self._position(int(x)))

    def _position(self, number: int) -> int:
        position = self._reader.view.position_of(number)
        assert position is not None
        return position

    def _query(self, source: FileSet) -> Query:
        """The query. A name that neither its sample nor the statistics have is refused at once.

        The query itself would first look for that feature in every record.
        """
        query, known = Query(source, self._filter, [INDEX]), self._known_features()
        if known is None or query.filter is None:
            return query
        if not known.issuperset(query.filter.names):
            try:
                query.plan()
            except UnknownFeatureError as error:
                if error.name not in known:
                    raise _unknown_feature(error.name, known) from None
            except SchemaError:
                pass  # The query reports it, unless the exact types cure it.
        return query

    def _stream(self, source: FileSet, count: int) -> list[int]:
        """The first matches. The reader keeps their payloads, and so needs no index for them."""
        query = self._query(source)

        def run() -> list[int]:
            numbers: list[int] = []
            with contextlib.closing(query.plan().blocks()) as blocks:
                for block in between(blocks, 0, count):
                    for found in found_in(block):
                        numbers.append(found.number)
                        self._reader.remember(self._position(found.number), found)
            return numbers

        return query.retrying(run)

    def _find_all(self) -> Int64s:
        if self._has_no_more:
            return np.array(self._first, np.int64)
        table = self._reader.scan(lambda source: self._query(source).table())
        return np.asarray(table[INDEX], np.int64)


def _unknown_feature(name: str, known: set[str]) -> ValueError:
    similar = difflib.get_close_matches(name, known, 1)
    hint = f"Did you mean {similar[0]!r}?" if similar else "A text needs 'single quotes'."
    return ValueError(f"No record read so far has a feature {name!r}. {hint}")
