"""`concat` and `mix`, which make one dataset of several."""

import copy
import functools
import math
import numbers as abstract_numbers
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tfrecord_fs._base.arguments import check_count
from tfrecord_fs._datasets.dataset.base import (
    decoder_of,
    is_mapped,
    items_of,
    needed_records,
    source_of,
    view_of,
    with_records,
)
from tfrecord_fs._datasets.dataset.dataset import Dataset
from tfrecord_fs._formats.payload_format import ItemDecoder
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.index.locator import IndexLocator
from tfrecord_fs._shards.sources.description import common_description
from tfrecord_fs._shards.sources.fileset import FileSet, ReadOptions
from tfrecord_fs._shards.sources.interleaving import MOST_POSITIONS, Interleaving
from tfrecord_fs._shards.sources.joined import (
    Combined,
    Concatenated,
    JoinedRecords,
    Mixed,
    rows_by_label,
)
from tfrecord_fs._shards.sources.records import Records
from tfrecord_fs._shards.sources.views import View

if TYPE_CHECKING:
    from tfrecord_fs._shards.sources.added import AddedColumns


class CombinedDataset(Dataset):
    """A dataset whose items are made by the datasets that they come from."""

    def __init__(self, view: Combined, sources: Sequence[Dataset]) -> None:
        super().__init__(view)
        assert isinstance(view.records, JoinedRecords)
        self._sources, self._joined = sources, view.records

    def __tfrecord_source__(self) -> FileSet:
        for source in self._sources:
            source.__tfrecord_source__()  # It raises if the source is mapped.
        return super().__tfrecord_source__()

    def __tfds_sources__(self) -> Sequence[Dataset]:
        """`write_tfds` compares the descriptions of the sources."""
        return self._sources

    def __tfds_rows__(self) -> Self | None:
        sources = [x for source in self._sources if (x := source.__tfds_rows__()) is not None]
        if is_mapped(self) or len(sources) < len(self._sources):
            return None
        undecoded = copy.copy(self)
        undecoded._sources = sources
        return undecoded

    def _opened_source(self) -> FileSet:
        sets = [source_of(source) for source in self._sources]
        # The view reads each source with its own options. These serve whatever reads whole files.
        options = ReadOptions(
            locator=_shared([x.options.locator for x in sets], IndexLocator()),
            codec=_shared([x.options.codec for x in sets], None),
            checksums=any(x.options.checksums for x in sets),
            on_damage=self._joined.on_damage,
            progress=sets[0].options.progress,
        )
        joined = FileSet(self._joined.files, options, view=view_of(self))
        description = common_description([x.description for x in sets])
        if any(x.description.added for x in sets):
            description = replace(description, added=self._joined_added)
        return replace(joined, description=description)

    @functools.cached_property
    def _joined_added(self) -> "AddedColumns | None":
        from tfrecord_fs._shards.sources.added import joined_columns  # It imports Arrow.

        added = [source_of(source).description.added for source in self._sources]
        return joined_columns(added, self._joined.offsets.tolist())

    def _decode(self, payloads: list[bytes], numbers: Sequence[int] | Int64s) -> list[Any]:
        return self._decode_rows(payloads, np.asarray(numbers), skips=False)[0]

    def _decode_rows(
        self, payloads: list[bytes], numbers: Int64s, skips: bool = True
    ) -> tuple[list[Any], Int64s]:
        items, is_intact = np.empty(len(payloads), object), np.zeros(len(payloads), bool)
        for source, rows in rows_by_label(self._joined.source_of(numbers)):
            own = [payloads[row] for row in rows.tolist()]
            own_numbers = numbers[rows] - self._joined.offsets[source]
            made, kept = items_of(self._sources[source], own, own_numbers, skips)
            items[rows[kept]], is_intact[rows[kept]] = np.fromiter(made, object, len(kept)), True
        return items[is_intact].tolist(), np.flatnonzero(is_intact)

    def _decoded(self) -> Iterator[Any]:
        inner = sources_of(self)[1:]
        has_items = self._records.is_cut or any(decoder_of(x) or is_mapped(x) for x in inner)
        return self._fetched_items() if has_items else self._payloads()

    def _with_records(self, change: Callable[[Records], Records]) -> Self:
        changed = copy.copy(self)
        changed._sources = [with_records(source, change) for source in self._sources]
        return changed

    def _first_decoder(self) -> ItemDecoder | None:
        return next(filter(None, map(decoder_of, sources_of(self))), None)

    def _needed_records(self) -> Records:
        needed = list(map(needed_records, self._sources))
        return self._joined if needed == list(self._joined.sources) else JoinedRecords(needed)


def sources_of(dataset: Dataset) -> list[Dataset]:
    """A dataset, and then every dataset that it combines, at any depth."""
    inner = dataset.__tfds_sources__() if isinstance(dataset, CombinedDataset) else ()
    return [dataset, *(x for source in inner for x in sources_of(source))]


def _shared(values: list[Any], otherwise: Any) -> Any:
    return values[0] if all(value == values[0] for value in values) else otherwise


def _listed(name: str, datasets: Iterable[Dataset]) -> list[Dataset]:
    if isinstance(datasets, Dataset):
        raise TypeError(f"{name} takes a list of datasets, not one dataset")
    listed = list(datasets)
    if not listed:
        raise ValueError(f"{name} needs at least one dataset")
    for item in listed:
        if not isinstance(item, Dataset):
            kind = type(item).__name__
            raise TypeError(f"{name} takes datasets, not {kind}; open each with open_dataset")
    return listed


def _join(datasets: list[Dataset]) -> tuple[JoinedRecords, tuple[View, ...], tuple[int, ...]]:
    """The fields that every `Combined` view starts with."""
    views = tuple(map(view_of, datasets))
    records = JoinedRecords([view.records for view in views])
    return records, views, tuple(records.offsets[:-1].tolist())


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """Join datasets end to end. Their files are counted at once, and nothing is copied.

    Args:
        datasets: Any datasets or views, from any stores. Each keeps its own options and `map`.

    Returns:
        A dataset of all their items. If none has a `map`, it is also a source for every reader.

    Raises:
        TypeError: An item of `datasets` is not a `Dataset`.
        ValueError: `datasets` is empty.

    Example:
        >>> with tfr.RecordWriter("letters") as writer:
        ...     writer.write_many([b"a", b"b", b"c"])
        >>> letters = tfr.open_dataset("letters")
        >>> list(tfr.concat([letters[1:], letters.map(bytes.upper)]))
        [b'b', b'c', b'A', b'B', b'C']
    """
    sources = _listed("concat", datasets)
    return CombinedDataset(Concatenated(*_join(sources)), sources)


def mix(
    datasets: Iterable[Dataset],
    weights: Iterable[float] | None = None,
    *,
    seed: int = 0,
    length: int | None = None,
) -> Dataset:
    """Interleave datasets in given proportions, which hold in any few neighbouring items.

    Each source's items come in their own order. A source that is not used up gives its first
    items, except under a shuffled `Loader`, which draws another part of it in each epoch.

    Args:
        datasets: Any datasets or views, from any stores. Each keeps its own options and `map`.
        weights: The proportion of each source, in any scale. By default they are equal.
        seed: Chooses which source comes at which position.
        length: The number of items. A source that runs out then starts again. By default the
            mixture ends before any source would repeat.

    Returns:
        A dataset. If no source has a `map`, it is also a source for every reader.

    Raises:
        TypeError: An item of `datasets` is not a `Dataset`.
        ValueError: The weights do not fit the datasets, or a source with a weight is empty.

    Example:
        >>> with tfr.RecordWriter("letters") as writer:
        ...     writer.write_many([b"a"] * 6 + [b"b"] * 6)
        >>> letters = tfr.open_dataset("letters")
        >>> b"".join(sorted(tfr.mix([letters[:6], letters[6:]], weights=[3, 1], length=8)))
        b'aaaaaabb'
    """
    sources = _listed("mix", datasets)
    check_count("length", length, 0)
    if length is not None and length > MOST_POSITIONS:
        raise ValueError(f"length must be at most 2**48, not {length:,}")
    interleaving = Interleaving(_proportions(weights, len(sources)))
    lengths = list(map(len, sources))
    for source, weight, own in zip(sources, interleaving.weights, lengths, strict=True):
        if weight and not own:
            raise ValueError(f"{source!r} is empty; leave it out, or give it the weight 0")
    size = interleaving.longest(lengths) if length is None else operator.index(length)
    view = Mixed(*_join(sources), interleaving, operator.index(seed), size)
    return CombinedDataset(view, sources)


def _proportions(weights: Iterable[float] | None, count: int) -> tuple[float, ...]:
    """The weights, checked, and scaled so that the largest is 1."""
    listed = [1.0] * count if weights is None else list(weights)
    if len(listed) != count:
        raise ValueError(f"there are {len(listed):,} weights for {count:,} datasets")
    for weight in listed:
        if not (isinstance(weight, abstract_numbers.Real) and 0 <= float(weight) < math.inf):
            raise ValueError(f"a weight must be a finite number of at least 0, not {weight!r}")
    if not (largest := float(max(listed))):
        raise ValueError("at least one weight must be above 0")
    return tuple(float(weight) / largest for weight in listed)
