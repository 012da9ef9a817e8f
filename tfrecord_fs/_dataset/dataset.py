"""A data set as a list."""

import copy
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self, SupportsIndex, overload

import numpy as np

from tfrecord_fs._config import settings
from tfrecord_fs._errors import CorruptRecordError, OnError, damage_handler
from tfrecord_fs._index.format import Int64s
from tfrecord_fs._sources.records import Location, Records
from tfrecord_fs._sources.views import Evened, Shuffled, Sliced, View, Whole
from tfrecord_fs._threads import map_ahead

if TYPE_CHECKING:
    import pyarrow as pa

    from tfrecord_fs._arrow.options import SchemaLike, Text

_FIRST_BATCH, _LARGEST_BATCH = 16, 65536
_BATCHES_AHEAD = 3


class Dataset(Sequence[Any]):
    """The records of many files as one read-only sequence of `bytes`. `open_dataset` gives one.

    Slices, `map`, `shuffle` and `shard` give lazy views, which are datasets again. A dataset can
    be pickled, shared by threads and used after `fork`.

    Example:
        >>> dataset = tfr.open_dataset("s3://bucket/train-*")
        >>> for example in dataset.shuffle(seed=0)[:100].map(tfr.decode_example):
        ...     print(example["label"])
    """

    def __init__(self, records: Records, on_error: OnError = "raise") -> None:
        damage_handler(on_error)
        self._records = records
        self._on_error = on_error
        self._view: View = Whole(records)
        self._functions: tuple[Callable[[Any], Any], ...] = ()

    def __repr__(self) -> str:
        files = self._records.files
        more = f" and {len(files) - 1:,} more" if len(files) > 1 else ""
        names = (getattr(f, "__name__", type(f).__name__) for f in self._functions)
        maps = "".join(f".map({name})" for name in names)
        return f"<{type(self).__name__} of {files[0].url}{more}>{self._view}{maps}"

    def __len__(self) -> int:
        return self._view.length()

    def __bool__(self) -> bool:
        return self._view.length(1) > 0

    @overload
    def __getitem__(self, item: SupportsIndex) -> Any: ...
    @overload
    def __getitem__(self, item: slice) -> Self: ...
    def __getitem__(self, item: SupportsIndex | slice) -> Any:
        if isinstance(item, slice):
            bounds = (item.start, item.stop, item.step)
            start, stop, step = (None if n is None else operator.index(n) for n in bounds)
            if step == 0:
                raise ValueError("slice step cannot be zero")
            return self._with(Sliced(self._view, start, stop, step or 1))
        return self._apply(self._records.get(self._number(item)))

    def __iter__(self) -> Iterator[Any]:
        whole = isinstance(self._view, Whole)
        records = self._records.stream(self._on_error) if whole else self._fetch_ahead()
        return (self._apply(record) for record in records) if self._functions else records

    def __reversed__(self) -> Iterator[Any]:
        return iter(self[::-1])

    def take(self, indices: Iterable[SupportsIndex]) -> list[Any]:
        """The items at these indices, in the order asked. They may repeat or be negative.

        The requests run side by side, and neighbouring records share one.
        """
        records = self._fetch(self._numbers(indices))
        return list(map(self._apply, records)) if self._functions else records

    def __getitems__(self, indices: Iterable[SupportsIndex]) -> list[Any]:
        """PyTorch's `DataLoader` gets a whole batch through this."""
        return self.take(indices)

    @property
    def schema(self) -> "pa.Schema":
        """The records' columns, inferred once from a sample across the files."""
        from tfrecord_fs._dataset import tables

        return tables.plan_of(self).schema

    def take_table(
        self,
        indices: Iterable[SupportsIndex],
        *,
        columns: Iterable[str] | None = None,
        schema: "SchemaLike" = None,
        text: "Text" = False,
        lists: bool = False,
    ) -> "pa.Table":
        """The Examples at these indices as a table, in the same types whichever they are.

        The other arguments are those of `read_table`. In a view too, `__index` is a row's number
        in the whole data set.

        Example:
            >>> dataset.take_table([3, 1, 4], columns=["label"]).to_pydict()
            {'label': [7, 0, 2]}
        """
        from tfrecord_fs._arrow.options import TableOptions
        from tfrecord_fs._dataset import tables

        return tables.take_table(self, indices, TableOptions.of(columns, schema, text, lists))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """A new stream of the rows, through which DuckDB, Polars and pyarrow read a dataset."""
        from tfrecord_fs._dataset import tables

        return tables.open_stream(self).__arrow_c_stream__(requested_schema)

    def locate(self, index: SupportsIndex) -> Location:
        """The `url` of a record's file, its `record` number there, its `offset` and its `size`."""
        return self._records.locate(self._number(index))

    def lookup(self, value: bytes | str | int) -> Any:
        """The item whose key feature has this value. The dataset must have been opened with `key`.

        Raises:
            KeyError: No record, or none in this view, has it.
            SchemaError: More than one record has it.
        """
        file, record, payload = self._records.lookup(value)
        if not isinstance(self._view, Whole):
            number = self._records.numbering.starts()[file] + record
            if self._view.position_of(number) is None:
                raise KeyError(value)
        return self._apply(payload)

    def map(self, function: Callable[[Any], Any]) -> Self:
        """A view whose items have passed through `function`, on the thread that asks for them."""
        if not callable(function):
            raise TypeError(f"map takes a function, not {type(function).__name__}")
        mapped = copy.copy(self)
        mapped._functions = (*self._functions, function)
        return mapped

    def shuffle(self, seed: int, epoch: int = 0) -> Self:
        """A view in an order that only the length, `seed` and `epoch` decide, in any release."""
        return self._with(Shuffled(self._view, operator.index(seed), operator.index(epoch)))

    def shard(self, index: int, count: int, drop_last: bool = False) -> Self:
        """The view `[index::count]`. With `drop_last`, all `count` of them have the same length."""
        index, count = operator.index(index), operator.index(count)
        if not 0 <= index < count:
            raise ValueError(f"a shard needs 0 <= index < count, not index {index} of {count}")
        return (self._with(Evened(self._view, count)) if drop_last else self)[index::count]

    def _with(self, view: View) -> Self:
        viewed = copy.copy(self)
        viewed._view = view
        return viewed

    def _apply(self, item: Any) -> Any:
        for function in self._functions:
            item = function(item)
        return item

    def _out_of_range(self, index: int) -> IndexError:
        return IndexError(f"index {index:,} is out of range for {len(self):,} records")

    def _number(self, index: SupportsIndex) -> int:
        """The number in the whole data set of the record at an index of this view."""
        try:
            position = operator.index(index)
        except TypeError:
            kind = type(index).__name__
            raise TypeError(f"an index is an integer, not {kind}; take() gets many") from None
        wrapped = position + len(self) if position < 0 else position
        if wrapped < 0 or self._view.length(wrapped + 1) <= wrapped:
            raise self._out_of_range(position)
        return self._view.resolve(wrapped)

    def _numbers(self, indices: Iterable[SupportsIndex]) -> Int64s:
        listed: Any = indices if hasattr(indices, "__array__") else list(indices)
        positions = np.asarray(listed)
        if positions.shape == (0,):
            return np.zeros(0, np.int64)
        if positions.ndim != 1 or positions.dtype.kind == "b":
            raise TypeError("indices must be a flat sequence of integers, not a mask or a table")
        if positions.dtype.kind not in "iu":
            return np.array([self._number(index) for index in listed], np.int64)
        lowest, highest = int(positions.min()), int(positions.max())
        self._number(lowest)
        self._number(highest)
        positions = positions.astype(np.int64)
        if lowest < 0:
            positions[positions < 0] += len(self)
        return self._view.resolve(positions)

    def _fetch(self, numbers: Int64s) -> list[bytes]:
        if not len(numbers):
            return []
        if np.all(numbers[1:] > numbers[:-1]):
            return self._records.take(numbers)
        distinct, places = np.unique(numbers, return_inverse=True)
        records = self._records.take(distinct)
        # NumPy's tight loops let the processor wait for many of the scattered objects at once.
        return np.fromiter(records, object, len(records))[places].tolist()

    def _fetch_ahead(self) -> Iterator[bytes]:
        """The view's records, in batches that grow to a share of the read-ahead."""
        on_damage, size = damage_handler(self._on_error), _FIRST_BATCH

        def batches() -> Iterator[Int64s]:
            start = 0
            while (stop := self._view.length(start + size)) > start:
                yield self._view.resolve(np.arange(start, stop))
                start = stop

        def fetch(numbers: Int64s) -> list[Any]:
            try:
                return self._fetch(numbers)
            except CorruptRecordError as error:
                if len(numbers) == 1:
                    return [error]
            return [item for half in np.array_split(numbers, 2) for item in fetch(half)]

        for items in map_ahead(fetch, batches(), _BATCHES_AHEAD, _BATCHES_AHEAD):
            for item in items:
                if type(item) is bytes:
                    yield item
                elif on_damage is None:
                    raise item
                else:
                    on_damage(item)
            mean = sum(len(item) for item in items if type(item) is bytes) // len(items) + 64
            fitting = settings.read_ahead_bytes // (_BATCHES_AHEAD + 1) // mean
            size = max(min(4 * size, fitting, _LARGEST_BATCH), 1)
