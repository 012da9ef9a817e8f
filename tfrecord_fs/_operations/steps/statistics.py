"""Exact statistics of each dimension of some features, over the steps of a view."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._formats.connectors.layout import is_within
from tfrecord_fs._formats.example.arrays import is_list, numpy_of, split_lists, unwrap
from tfrecord_fs._operations.steps.choosing import by_source, positions_of
from tfrecord_fs._operations.steps.steps import Steps
from tfrecord_fs._query.schemas.options import checked_names
from tfrecord_fs._shards.sources.views import View

Floats = NDArray[np.float64]
_TAIL = 0.01


def step_statistics(view: View, features: Iterable[str]) -> dict[str, dict[str, Any]]:
    paths, length = checked_names("features", features), view.length()
    if not length:
        raise ValueError("there are no steps, so they have no statistics")
    tallies: dict[str, _Tally] = {}
    for numbers in positions_of(view, keeps_order=False):
        for steps, _, own in by_source(view.records, np.sort(numbers)):
            if not isinstance(steps, Steps):
                raise TypeError("only steps have statistics; for records, use tfr.describe")
            names = _stored_names(steps, paths)
            table = steps.table(own, list(names.values()))
            for path, name in names.items():
                try:
                    tallies.setdefault(path, _Tally(length)).add(_as_floats(table[name]))
                except ValueError as error:
                    url = steps.files[0].url
                    raise SchemaError(f"{url}: {path!r} has no statistics: {error}") from None
    for path, tally in tallies.items():
        if tally.count != length:
            raise SchemaError(f"only some of the joined datasets have {path!r}")
    return {path: tally.result() for path, tally in tallies.items()}


def _stored_names(steps: Steps, paths: Iterable[str]) -> dict[str, str]:
    """For each feature at or below these paths, its stored name."""
    names: dict[str, str] = {}
    for path in paths:
        own = {x.path: x.name for x in steps.features if is_within(x.path, path) or x.name == path}
        if not own:
            known = ", ".join(feature.path for feature in steps.features[:100])
            raise ValueError(f"the steps have no feature {path!r}, only {known}")
        names |= own
    return names


def _as_floats(array: pa.Array) -> Floats:
    shape = [len(array)]
    while is_list((array := unwrap(array)).type):
        offsets, array = split_lists(array)
        if len(sizes := np.unique(np.diff(offsets))) != 1:
            raise ValueError("its steps have different shapes")
        shape.append(int(sizes[0]))
    kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean
    if not any(is_kind(array.type) for is_kind in kinds):
        raise ValueError("it does not hold numbers")
    return numpy_of(array).astype(np.float64).reshape(shape)


class _Tally:
    """Keeps the moments, and of `total` values only the two tails that the quantiles need."""

    def __init__(self, total: int) -> None:
        self.count, self._total = 0, total
        self._kept = int(_TAIL * (total - 1)) + 2
        self._mean: Any = 0.0
        self._squares: Any = 0.0
        self._tails: list[Floats] = []

    def add(self, values: Floats) -> None:
        if self._tails and values.shape[1:] != self._tails[0].shape[1:]:
            raise ValueError("its steps have different shapes")
        with np.errstate(invalid="ignore", over="ignore"):
            mean, count = values.mean(axis=0), self.count + len(values)
            shift = mean - self._mean
            self._squares += ((values - mean) ** 2).sum(axis=0)
            self._squares += shift**2 * (self.count * len(values) / count)
            self._mean, self.count = self._mean + shift * (len(values) / count), count
        self._tails.append(values)
        if sum(map(len, self._tails)) > 4 * self._kept:
            held = np.partition(np.concatenate(self._tails), [self._kept, -self._kept], axis=0)
            self._tails = [held[: self._kept].copy(), held[-self._kept :].copy()]

    def result(self) -> dict[str, Any]:
        ordered = np.sort(np.concatenate(self._tails), axis=0)
        whole, fraction = divmod(_TAIL * (self._total - 1), 1)
        near = [min(int(whole) + n, len(ordered) - 1) for n in (0, 1)]
        with np.errstate(invalid="ignore"):
            low, high = (
                x[near[0]] + (x[near[1]] - x[near[0]]) * fraction for x in (ordered, ordered[::-1])
            )
        ends = {"min": ordered[0], "max": ordered[-1], "q01": low, "q99": high}
        # NaN sorts last. As in NumPy, it makes every statistic of its dimension NaN.
        ends = {name: np.where(np.isnan(ordered[-1]), np.nan, x)[()] for name, x in ends.items()}
        std = np.sqrt(self._squares / self.count)
        return {"count": self.count, "mean": self._mean, "std": std, **ends}
