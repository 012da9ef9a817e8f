"""The steps of a view's episodes, as records of their own."""

import copy
import functools
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tfrecord_fs._base.budget import Budget
from tfrecord_fs._base.config import settings
from tfrecord_fs._base.errors import LimitError, SchemaError
from tfrecord_fs._base.nesting import Keys, free_name, nested
from tfrecord_fs._base.threads import checkpoint, map_all
from tfrecord_fs._formats.connectors.item_layouts import Layout
from tfrecord_fs._formats.connectors.layout import is_within
from tfrecord_fs._formats.connectors.pictures import Pictures
from tfrecord_fs._operations.steps.episodes import EpisodeValues
from tfrecord_fs._operations.steps.features import StepFeature, StepReader
from tfrecord_fs._operations.steps.numbering import Counted, Items
from tfrecord_fs._operations.steps.tables import StepTables
from tfrecord_fs._operations.steps.values import Fetched, Request, fetch_values
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.index.numbering import distinct, runs_of
from tfrecord_fs._shards.index.ranges import FEW_REQUESTS, Merging
from tfrecord_fs._shards.sources.joined import rows_by_label
from tfrecord_fs._shards.sources.partial import wanted_share

# A run shares the frames of its windows, so one of this many windows costs a sixth more bytes.
_WINDOWS_IN_RUN = 6
_BYTES_A_FEATURE = 128  # what each value of a waiting step costs as a Python object
_SMALL_VALUE_BYTES = 256  # Windows of larger values share them, and smaller ones are copied.


class _Step(NamedTuple):
    """A step whose pictures are still files, or the error that its episode has.

    Attributes:
        values: For each feature an array, or a `_Shared` window.
    """

    values: tuple[Any, ...] | SchemaError
    episode: Any


class _Shared(tuple[Any, ...]):
    """The values of a window, which neighbouring steps hold too."""


class Steps(Items):
    """One item for each step of each episode."""

    def __init__(
        self,
        counted: Counted,
        counts: Int64s,
        features: list[StepFeature],
        window: Mapping[str, Int64s],
        episode: EpisodeValues,
        tables: Mapping[str, Keys],
    ) -> None:
        """`tables` has the place in a table of each feature that filters take step by step."""
        super().__init__(counted, counts, int(counts.sum()))
        self.features, self._window, self._episode = features, window, episode
        self._readers = list(map(StepReader, features))
        self._pictures = [feature.pictures for feature in features]
        self._tables = StepTables(counted, self.starts, tables)
        is_taken = {feature.keys[0] for feature in features}.__contains__
        self._pad_keys = [free_name(path, "is_pad", is_taken) for path in window]
        self._episode_key = "#episode" if is_taken("episode") else "episode"
        self._place_keys = [f"#{x}" if is_taken(f"__{x}") else f"__{x}" for x in ("index", "step")]
        self.layouts: dict[Keys, Layout] = {
            x.keys: layout for x in features if (layout := x.layout)
        }
        self.layouts |= {(self._episode_key, *x): y for x, y in episode.layouts.items()}
        self.layouts |= {
            (x,): Layout((len(y),)) for x, y in zip(self._pad_keys, window.values(), strict=True)
        }
        self._step_bytes = self._sizes_of_steps(counts)

    def __str__(self) -> str:
        return f"{self.counted.view}.steps()"

    def identity(self) -> list[object]:
        return [*super().identity(), self._step_bytes, self.fewest_in_block]

    def choosing(self, paths: Collection[str]) -> "Steps":
        """The same steps, with only the features at and below these paths."""
        chosen = copy.copy(self)
        kept = [n for n, x in enumerate(self.features) if any(is_within(x.path, y) for y in paths)]
        chosen.features = [self.features[n] for n in kept]
        chosen._readers = [self._readers[n] for n in kept]
        chosen._pictures = [self._pictures[n] for n in kept]
        return chosen

    @property
    def pictures(self) -> dict[Keys, Pictures]:
        """The pictures of the steps, by their places in an item."""
        return {x.keys: y for x, y in zip(self.features, self._pictures, strict=True) if y}

    def with_files(self) -> "Steps":
        """The same steps with their pictures left as files."""
        left = copy.copy(self)
        left._pictures = [None] * len(self.features)
        left.layouts = self.layouts | {x: Layout(self.layouts[x].dimensions) for x in self.pictures}
        return left

    def sizes(self, numbers: Int64s) -> Int64s:
        return self._step_bytes[self.positions_of(numbers)]

    def table(self, numbers: Int64s, names: Sequence[str]) -> pa.RecordBatch:
        return self._tables.table(numbers, names)

    def take(
        self, numbers: Int64s, concurrent_readers: int = 1, merging: Merging = FEW_REQUESTS
    ) -> list[Any]:
        positions = self.positions_of(numbers)
        steps, records = numbers - self.starts[positions], self.counted.numbers[positions]
        counts = self.starts[positions + 1] - self.starts[positions]
        groups = dict(rows_by_label(records))
        windows = {x: self._windows(steps[rows], counts[rows[0]]) for x, rows in groups.items()}
        per_step = {x.stored_names[0]: x.per_step for x in self.features if x.per_step}
        requests = {
            number: Request(
                {
                    x.stored_names[0]: _runs(y)
                    for x, y in zip(self.features, own, strict=True)
                    if x.per_step
                },
                per_step,
            )
            for number, own in windows.items()
        }
        fetched = fetch_values(
            self.counted, requests, self._whole_names, concurrent_readers, merging
        )
        payloads: list[Any] = [None] * len(numbers)
        for number, rows in groups.items():
            checkpoint()
            arguments = fetched.pop(number), requests[number], windows[number], int(counts[rows[0]])
            for row, payload in zip(
                rows.tolist(), self._steps_of(number, *arguments), strict=False
            ):
                payloads[row] = payload
        return payloads

    def items(self, payloads: list[Any], numbers: Int64s) -> list[Any]:
        positions = self.positions_of(numbers)
        steps = numbers - self.starts[positions]
        counts = (self.starts[positions + 1] - self.starts[positions])[:, None]
        reached = [steps[:, None] + offsets for offsets in self._window.values()]
        pads = [(x < 0) | (x >= counts) for x in reached]
        places = self.counted.numbers[positions], steps

        def item(row: int) -> Any:
            checkpoint()
            made = self._item(payloads[row], int(numbers[row]))
            made.update(zip(self._pad_keys, (pad[row].copy() for pad in pads), strict=True))
            made.update(zip(self._place_keys, (place[row] for place in places), strict=True))
            return made

        has_pictures = any(self._pictures) or self._episode.has_pictures
        workers = min(settings.threads, len(payloads)) if has_pictures else 1
        slices = np.array_split(np.arange(len(payloads)), max(workers, 1))
        made = map_all(lambda rows: list(map(item, rows.tolist())), slices, workers)
        return [item for some in made for item in some]

    @functools.cached_property
    def _whole_names(self) -> list[str]:
        uneven = (name for x in self.features if not x.per_step for name in x.stored_names)
        return [*self._episode.names, *uneven]

    def _sizes_of_steps(self, counts: Int64s) -> Int64s:
        """About the bytes that a waiting step of each episode takes. It sets the loader's hints."""
        names = {
            *(name for x in self.features for name in x.stored_names),
            *self._whole_names,
        }
        sizes, large = np.zeros(len(counts)), set[str]()
        groups = list(self.counted.by_file())
        found = self.counted.parts.load([file for file, _, _ in groups])

        def measure(number: int) -> None:
            (_, rows, records), parts = groups[number], found[number]
            assert parts
            large.update(parts.large_bytes)
            starts, ends = parts.index.frames(rising := distinct(records))
            share = wanted_share(parts, names)
            sizes[rows] = (ends - starts)[np.searchsorted(rising, records)] * share

        map_all(measure, range(len(groups)), 16 if self.files[0].store.concurrent else 1)
        shared = [x.offsets for x in self.features if x.stored_names[0] in large]
        reach = max((int(np.ptp(x)) for x in shared if x is not None), default=0)
        self.sharing = max((len(x) for x in shared if x is not None), default=1)
        self.fewest_in_block = _WINDOWS_IN_RUN * min(max(reach, 1), self.sharing)
        widths = (1 if x.offsets is None else len(x.offsets) for x in self.features)
        overhead = _BYTES_A_FEATURE * sum(1 + width // 4 for width in widths)
        return (sizes / np.maximum(counts, 1)).astype(np.int64) + overhead

    def _windows(self, steps: Int64s, count: int) -> list[Int64s]:
        """For each feature, the steps whose values these steps' items hold."""
        return [
            steps if x.offsets is None else np.clip(steps[:, None] + x.offsets, 0, count - 1)
            for x in self.features
        ]

    def _steps_of(
        self, number: int, fetched: Fetched, request: Request, windows: list[Int64s], count: int
    ) -> Iterator[_Step]:
        budget, columns, name = Budget(), [], None
        read = functools.cache(lambda columns: columns.read(fetched.payload, number))
        try:
            for feature, reader, window in zip(self.features, self._readers, windows, strict=True):
                name, stored = feature.name, feature.stored_names[0]
                if feature.typed:
                    runs: Sequence[range] = [range(count)]
                    decoded = [read(feature.typed.columns)[feature.typed.keys]]
                elif stored in fetched.ranges:
                    runs = request.ranges[stored]
                    decoded = [reader.some(values, budget) for values in fetched.ranges[stored]]
                else:
                    runs, decoded = [range(count)], [reader.whole(fetched.whole, budget)]
                if list(map(len, runs)) != list(map(len, decoded)):
                    raise ValueError(f"it does not have the episode's {count:,} steps")
                columns.append(_gathered(runs, decoded, window))
            name = None
            episode = self._episode.read(fetched, number, budget)
        except (ValueError, LimitError, SchemaError) as error:
            place = self.counted.view.records.reference(number)
            message = f"in {place}, feature {name!r}: {error}" if name else f"in {place}, {error}"
            if isinstance(error, LimitError):
                raise LimitError(message) from None
            return itertools.repeat(_Step(SchemaError(message), None))
        return (
            _Step(values, episode)
            for values in (zip(*columns, strict=True) if columns else itertools.repeat(()))
        )

    def _item(self, step: _Step, number: int) -> dict[Any, Any]:
        if isinstance(step.values, SchemaError):
            raise copy.copy(step.values)
        values: dict[Keys, Any] = {}
        try:
            for feature, pictures, value in zip(
                self.features, self._pictures, step.values, strict=True
            ):
                value = (
                    _stacked(value)
                    if type(value) is _Shared
                    else copy.deepcopy(value)
                    if type(value) is list
                    else copy.copy(value)
                )
                values[feature.keys] = pictures.decoded(value, 0) if pictures else value
            return {**nested(values), self._episode_key: self._episode.item(step.episode)}
        except (ValueError, LimitError) as error:
            step_number = number - self.starts[self.position_of(number)]
            raise SchemaError(
                f"in {self.reference(number)}, at step {step_number:,}: {error}"
            ) from None


def _runs(steps: Int64s) -> list[range]:
    """The distinct steps as rising ranges."""
    starts, stops = runs_of(distinct(steps.ravel()))
    return list(map(range, starts.tolist(), stops.tolist()))


def _gathered(runs: Sequence[range], decoded: list[Any], window: Int64s) -> Sequence[Any]:
    """Each item's value, from the decoded values of some runs of steps."""
    rows = np.searchsorted(np.concatenate([np.arange(x.start, x.stop) for x in runs]), window)
    if all(isinstance(x, np.ndarray) and x.shape[1:] == decoded[0].shape[1:] for x in decoded):
        array: NDArray[Any] = decoded[0] if len(decoded) == 1 else np.concatenate(decoded)
        if array[0:1].nbytes <= _SMALL_VALUE_BYTES and array.dtype != object:
            return list(array[rows])
    values = [value for run in decoded for value in run]
    # A copy of one step's array lets go of the episode's.
    own = {row: copy.copy(values[row]) for row in distinct(rows.ravel()).tolist()}
    if window.ndim == 1:
        return [own[row] for row in rows.tolist()]
    return [_Shared(own[row] for row in item) for item in rows.tolist()]


def _stacked(window: _Shared) -> Any:
    """One array with the window as its first axis, or a list if the values' shapes differ."""
    if all(isinstance(x, bytes | str) for x in window):
        return np.fromiter(window, object, len(window))
    is_arrays = all(isinstance(x, np.ndarray | np.generic) for x in window)
    if not is_arrays or len({x.shape for x in window}) > 1:
        return [copy.deepcopy(value) for value in window]
    return np.stack(window)
