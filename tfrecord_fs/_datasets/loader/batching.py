"""Makes one reader's batches from its windows: as lists, by columns, or by stacking items."""

import abc
import contextlib
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from tfrecord_fs._base.config import settings
from tfrecord_fs._base.threads import checkpoint, map_ahead, map_all
from tfrecord_fs._datasets.dataset.base import items_of, needed_records, view_of
from tfrecord_fs._datasets.dataset.dataset import Dataset
from tfrecord_fs._datasets.dataset.mapping import apply
from tfrecord_fs._datasets.loader.buffer import PayloadBuffer, Reading
from tfrecord_fs._datasets.loader.tickets import numbers_of
from tfrecord_fs._formats.example.payloads import Locate, current_batch
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.sources.permutation import seed_of

T = TypeVar("T")
R = TypeVar("R")
Transform: TypeAlias = Callable[[Any, np.random.Generator], Any]
Batches: TypeAlias = Generator[Any, None, None]

_SLICES_A_THREAD = 4  # Items take unequal times, so each thread gets several slices of a batch.


@dataclass
class Batching(abc.ABC):
    """One way to make a dataset's batches. It can be pickled."""

    dataset: Dataset
    transform: Transform | None
    collate_fn: Callable[[Any], Any] | None

    @abc.abstractmethod
    def batches(self, reading: Reading, counts: Iterable[int], seed: int, epoch: int) -> Batches:
        """A batch of each of these numbers of records, from the start of the windows on."""

    def widened(self) -> "Batching":
        """The same, with every list padded by one more item."""
        return self

    def locator(self, tickets: Int64s) -> Locate:
        records = view_of(self.dataset).records
        return lambda row: records.reference(int(numbers_of(tickets[row])))

    def item_lists(
        self, reading: Reading, counts: Iterable[int]
    ) -> Generator[tuple[list[Any], Int64s], None, None]:
        """The items of each batch, with their tickets. `map` runs on the thread that iterates."""
        with contextlib.closing(PayloadBuffer(needed_records(self.dataset), reading)) as buffer:
            for count in counts:
                payloads, tickets = buffer.take(count)
                items, rows = items_of(self.dataset, payloads, numbers_of(tickets))
                yield items, tickets[rows]

    def transformed(
        self, item_at: Callable[[int], Any], tickets: Int64s, seed: int, epoch: int
    ) -> list[Any]:
        """Each item after `transform`, made on threads. An exception from `item_at` stays one."""
        transform, key, locate = (
            self.transform,
            seed_of(seed, epoch, "items"),
            self.locator(tickets),
        )
        assert transform
        keys = tickets.view(np.uint64).tolist()

        def one(row: int) -> Any:
            checkpoint()
            if isinstance(item := item_at(row), Exception):
                return item
            rng = np.random.default_rng([key, keys[row]])
            return apply((lambda x: transform(x, rng),), item, row, locate)

        slices = np.array_split(np.arange(len(keys)), settings.threads * _SLICES_A_THREAD)
        made = map_all(lambda rows: list(map(one, rows.tolist())), slices, settings.threads)
        return list(itertools.chain.from_iterable(made))

    def collated(self, batch: Any) -> Any:
        return self.collate_fn(batch) if self.collate_fn else batch


class Lists(Batching):
    """Each batch is a list of the dataset's items."""

    def batches(self, reading: Reading, counts: Iterable[int], seed: int, epoch: int) -> Batches:
        def transform(job: tuple[Sequence[Any], Int64s]) -> tuple[list[Any], Int64s]:
            return self.transformed(job[0].__getitem__, job[1], seed, epoch), job[1]

        lists = self.item_lists(reading, counts)
        with contextlib.closing(one_ahead(transform, lists) if self.transform else lists) as jobs:
            for items, tickets in jobs:
                if self.collate_fn:
                    token = current_batch.set((tuple(items), self.locator(tickets)))
                    try:
                        items = self.collate_fn(items)
                    finally:
                        current_batch.reset(token)
                yield items


def one_ahead(work: Callable[[T], R], jobs: Iterator[T]) -> Generator[R, None, None]:
    """The results of heavy work. Two batches overlap, so that no thread waits for the last item."""
    return map_ahead(work, jobs, 2, 2)
