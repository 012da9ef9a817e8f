"""The state of a dataset, how it makes its items, and what other modules may ask of it."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from tfrecord_fs._base.errors import (
    CorruptRecordError,
    SchemaError,
    TFRecordError,
)
from tfrecord_fs._base.halving import by_halving
from tfrecord_fs._base.threads import flatten
from tfrecord_fs._datasets.dataset.errors import NotATableError
from tfrecord_fs._datasets.dataset.mapping import Functions, apply_all
from tfrecord_fs._datasets.dataset.tables import SampledQueries
from tfrecord_fs._formats.example.payloads import Needed, RecordRef
from tfrecord_fs._formats.outlines import SMALLEST_LARGE
from tfrecord_fs._formats.payload_format import ItemDecoder
from tfrecord_fs._query.items import decode_items, stream_items
from tfrecord_fs._query.planner.fetch import fetch_view
from tfrecord_fs._query.planner.planner import plan_scan
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._shards.sources.partial import PartialRecords
from tfrecord_fs._shards.sources.records import CutRecords, Records
from tfrecord_fs._shards.sources.tfrecords import TFRecords
from tfrecord_fs._shards.sources.views import (
    View,
    Whole,
    rebased,
    shows_all,
)

if TYPE_CHECKING:
    from tfrecord_fs._datasets.html.presenters import Presenter
    from tfrecord_fs._query.planner.query import Query
    from tfrecord_fs._shards.sources.added import AddedColumns

D = TypeVar("D", bound="DatasetBase")

_DECODED_AT_ONCE = 32  # Items can be far larger than their payloads.


class DatasetBase:
    """Everything of `Dataset` but its public methods."""

    def __init__(self, view: View, decoder: ItemDecoder | None = None) -> None:
        self._view, self._decoder = view, decoder
        self._records = view.records
        self._functions: Functions = ()
        self._added: AddedColumns | None = None  # in place of those of the source's description
        self._split_by: frozenset[tuple[str, int]] = frozenset()  # each earlier `by` and seed
        self._queries = SampledQueries()  # All views share it, so that they sample once.

    def _with(self, view: View) -> Self:
        viewed = copy.copy(self)
        viewed._view = view
        return viewed

    def _stored_records(self) -> FileSet:
        """The view's records as a source, before any `map`."""
        source = self._opened_source()
        if self._added is None:
            return source
        return replace(source, description=replace(source.description, added=self._added))

    def _opened_source(self) -> FileSet:
        if isinstance(self._records, CutRecords):
            raise NotATableError(
                "steps and packed rows are no table and no source; use the dataset of their records"
            )
        if not isinstance(self._records, TFRecords):
            raise NotATableError("only a dataset of TFRecords is a table or a source; use to_numpy")
        view = None if isinstance(self._view, Whole) else self._view
        return replace(self._records.source, view=view)

    def _shown(self, keys: Sequence[object], numbers: list[int]) -> list[int]:
        """The number under which the view shows each key's record, or a `KeyError`."""
        aliases = list(map(self._records.aliases, numbers))
        flags = iter(shows_all(self._view, np.array([n for x in aliases for n in x], np.int64)))
        shown = [[number for number in own if next(flags)] for own in aliases]
        if [] in shown:
            raise KeyError(keys[shown.index([])])
        return [own[0] for own in shown]

    def _reference_at(self, position: int) -> RecordRef:
        return self._records.reference(self._view.resolve(position))

    def _needed_records(self) -> Records:
        """The records to fetch for items. They may lack the features that no item has."""
        return self._records.only(self._needed)

    @functools.cached_property
    def _needed(self) -> Needed | None:
        names = getattr(self._decoder, "names", None)
        if names is None or not isinstance(self._records, TFRecords):
            return None
        description = self._records.source.description
        is_choice = description.paths is not None or description.given is not None
        return description.format.needed(names) if is_choice else None

    def _with_records(self, change: Callable[[Records], Records]) -> Self:
        """This dataset over other records of the same numbers. `change` gets each source's."""
        changed = self._with(rebased(self._view, change(self._records)))
        changed._records = changed._view.records
        return changed

    def _first_decoder(self) -> ItemDecoder | None:
        return self._decoder

    def _items(self, payloads: list[bytes], numbers: Sequence[int] | Int64s) -> list[Any]:
        """The items for payloads that were fetched in any way: decoded, and then mapped."""
        items = self._decode(payloads, numbers)
        return apply_all(self._functions, items, items is payloads, self._records.locator(numbers))

    def _decode_rows(
        self, payloads: list[bytes], numbers: Int64s, skips: bool = True
    ) -> tuple[list[Any], Int64s]:
        """Like `items_of`, before any `map`."""
        count, on_damage = len(payloads), self._records.on_damage
        if on_damage is None or not skips:
            return self._decode(payloads, numbers), np.arange(count)

        def decode(rows: slice) -> list[Any]:
            return self._decode(payloads[rows], numbers[rows])

        items, is_kept = [], np.ones(count, bool)
        for rows, found in by_halving(decode, slice(0, count), (CorruptRecordError, SchemaError)):
            if isinstance(found, TFRecordError):
                on_damage(found)
                is_kept[rows] = False
            else:
                items += found
        return items, np.flatnonzero(is_kept)

    def _decode(self, payloads: list[bytes], numbers: Sequence[int] | Int64s) -> list[Any]:
        """One item for each payload, before any `map`.

        `numbers` has each record's number in the whole data set, so that errors can name it.
        """
        if isinstance(self._records, CutRecords):
            return self._records.items(payloads, np.asarray(numbers, np.int64))
        if self._decoder is None:
            return payloads
        return decode_items(self._decoder, payloads, self._records.locator(numbers))

    def _fetched_items(self) -> Iterator[Any]:
        """Like `_decoded`, for records that are fetched by number."""
        view = rebased(self._view, self._needed_records())
        with contextlib.closing(fetch_view(view, self._records.on_damage)) as fetched:
            for numbers, payloads in fetched:
                for start in range(0, len(payloads), _DECODED_AT_ONCE):
                    rows = slice(start, start + _DECODED_AT_ONCE)
                    yield from self._decode_rows(payloads[rows], numbers[rows])[0]

    def _presenter(self) -> "Presenter":
        """How a notebook shows the items."""
        from tfrecord_fs._datasets.html.presenters import Presenter

        # After `map`, a name may no longer mean what the description says.
        if self._functions or not isinstance(self._records, TFRecords):
            return Presenter(
                decode=lambda found: self._items(
                    [x.payload for x in found], [x.number for x in found]
                )
            )
        source = self._stored_records()
        return Presenter.of(source, self._decoder is None or source.description.connectors is None)

    def _decoded(self) -> Iterator[Any]:
        """The view's items before any `map`, decoded ahead of the reader."""
        if isinstance(self._records, CutRecords) or self._has_useful_parts():
            return self._fetched_items()
        if self._decoder is None:
            return self._payloads()
        blocks = plan_scan(self._stored_records()).blocks()
        return flatten(stream_items(self._decoder, blocks, self._records.on_damage))

    def _has_useful_parts(self) -> bool:
        """Whether the first file has parts that save bytes. One of small records is not asked."""
        needed, count = self._needed_records(), self._records.numbering.counts[0]
        if not isinstance(needed, PartialRecords):
            return False
        is_small = (self._records.files[0].size or 0) < (count or 1) * SMALLEST_LARGE // 8
        return not is_small and bool(needed.saving_files([0]))

    def _payloads(self) -> Iterator[bytes]:
        if isinstance(self._records, TFRecords):
            return plan_scan(self._stored_records()).payloads()
        fetched = fetch_view(self._view, self._records.on_damage)
        return flatten(payloads for _, payloads in fetched)


def is_mapped(dataset: DatasetBase) -> bool:
    """Whether the dataset passes its records through a function given to `map`."""
    return bool(dataset._functions)


def view_of(dataset: DatasetBase) -> View:
    """Which records the dataset shows, and in what order."""
    return dataset._view


def source_of(dataset: DatasetBase) -> FileSet:
    """The dataset's stored records as a source, even if it has a `map`."""
    return dataset._stored_records()


def items_of(
    dataset: DatasetBase, payloads: list[bytes], numbers: Int64s, skips: bool = True
) -> tuple[list[Any], Int64s]:
    """The dataset's items for records that the caller has fetched, and their rows.

    With `skips`, the records that `on_error` skips are left out.
    """
    items, rows = dataset._decode_rows(payloads, numbers, skips)
    locate = dataset._records.locator(numbers[rows])
    return apply_all(dataset._functions, items, items is payloads, locate), rows


def needed_records(dataset: DatasetBase) -> Records:
    """The records to fetch for the dataset's items."""
    return dataset._needed_records()


def decoder_of(dataset: DatasetBase) -> ItemDecoder | None:
    """What makes the dataset's items of its payloads, if anything does."""
    return dataset._decoder


def query_of(dataset: DatasetBase, shape: Mapping[str, Any]) -> "Query":
    """The dataset's query for these table arguments, with its types settled."""
    return dataset._queries.get(dataset._stored_records(), shape)


def with_records(dataset: D, change: Callable[[Records], Records]) -> D:
    """The dataset over other records of the same numbers. `change` gets each source's."""
    return dataset._with_records(change)
