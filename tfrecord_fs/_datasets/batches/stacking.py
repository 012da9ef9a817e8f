"""Gathers the items of a batch into a column for each of their values."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._base.nesting import Keys, name_of
from tfrecord_fs._formats.connectors.item_layouts import Layout, Layouts
from tfrecord_fs._formats.example.arrays import offsets_of
from tfrecord_fs._formats.example.payloads import Locate
from tfrecord_fs._query.arrow.numpy_columns import Array, Column, Level

_PYTHON_DTYPES = {bool: np.dtype(bool), int: np.dtype(np.int64), float: np.dtype(np.float64)}


class _Form(NamedTuple):
    """How one value of the items is stacked. `levels` says for each list whether it is open."""

    levels: list[bool]
    dtype: np.dtype[Any] = _PYTHON_DTYPES[float]
    shape: tuple[int, ...] = ()
    blank: str | bytes | None = None
    is_settled: bool = False  # whether a value has shown it


class Stacker:
    """Stacks the batches of one loader. The first values that it sees settle each dtype.

    A list, or an array of one dimension, is padded unless `layouts` declares its length.
    """

    def __init__(self, layouts: Layouts) -> None:
        self._layouts = layouts
        self._forms: dict[Keys, _Form] = {}
        self._keys: list[Keys] = []

    @property
    def has_keys(self) -> bool:
        return bool(self._keys)

    def columns(self, items: Sequence[Any], locate: Locate) -> dict[Keys, Column]:
        if len({isinstance(item, Mapping) for item in items if item is not None}) > 1:
            row = next(row for row, item in enumerate(items) if not isinstance(item, Mapping))
            raise SchemaError(
                f"the item of {locate(row)} is no dict, unlike others; open every joined dataset "
                "with features=, or give each a map"
            )
        found = dict(_by_keys((), items))
        for new in found.keys() - self._keys if self._keys else ():
            row = next((row for row, x in enumerate(found[new]) if x is not None), 0)
            raise SchemaError(
                f"{locate(row)} has {name_of(new)!r}, which earlier items lacked; give every item "
                "the same keys, with None for a missing value"
            )
        columns = {}
        for keys in self._keys or found:
            try:
                columns[keys] = self._column(keys, found.get(keys) or [None] * len(items))
            except _Misfit as misfit:
                row, cause = misfit.args
                raise SchemaError(f"in {locate(row)}, {name_of(keys)!r} {cause}") from None
        self._keys = list(columns)
        return columns

    def _column(self, keys: Keys, values: Any) -> Column:
        form = self._forms.get(keys)
        if form is None or not form.is_settled:
            form = _form_of(values, self._layouts.get(keys))
        self._forms[keys] = form
        levels: list[Level] = []
        try:
            for depth, is_open in enumerate(form.levels, 1):
                lists = _as_lists(values)
                levels.append(Level(offsets_of(list(map(len, lists))), is_open))
                arrays = [x for x in lists if isinstance(x, np.ndarray) and len(x)]
                is_last = depth == len(form.levels)
                if is_last and sum(map(len, arrays)) == levels[-1].offsets[-1] and _agree(arrays):
                    values = np.concatenate(arrays)
                else:
                    values = list(itertools.chain.from_iterable(lists))
            return _leaves(values, form, tuple(levels))
        except _Misfit as misfit:
            row, cause = misfit.args
            for level in reversed(levels):
                row = int(np.searchsorted(level.offsets, row, "right")) - 1
            raise _Misfit(row, cause) from None


class _Misfit(Exception):
    """Its arguments are a position and what is wrong with the value there."""


def _by_keys(keys: Keys, values: Sequence[Any]) -> Iterator[tuple[Keys, Sequence[Any]]]:
    """The values under each way through the items' dicts and tuples."""
    first = next((value for value in values if value is not None), None)
    if isinstance(first, Mapping) and all(isinstance(x, Mapping | None) for x in values):
        mappings = [value or {} for value in values]
        for key in dict.fromkeys(itertools.chain.from_iterable(mappings)):
            yield from _by_keys((*keys, key), [mapping.get(key) for mapping in mappings])
    elif isinstance(first, tuple) and all(type(x) is type(first) for x in values):
        for place, inner in enumerate(itertools.zip_longest(*values)):
            yield from _by_keys((*keys, place), inner)
    elif values:
        yield keys, values


def _as_array(value: Any) -> Any:
    """A tensor of any library as NumPy's, and anything else as it is."""
    is_foreign = hasattr(value, "__array__") and not isinstance(value, np.ndarray | np.generic)
    return np.asarray(value) if is_foreign else value


def _form_of(values: Sequence[Any], layout: Layout | None) -> _Form:
    levels: list[bool] = []
    present = [_as_array(value) for value in values if value is not None]
    while present and isinstance(present[0], list):
        levels.append(True)
        lists = (x for x in present if isinstance(x, list | np.ndarray))
        present = [_as_array(x) for inner in lists for x in inner if x is not None]
    if not present:
        if not (layout and layout.dtype):
            return _Form(layout.levels if layout else levels)
        shape = tuple(size or 0 for size in layout.dimensions[len(layout.levels) :])
        return _Form(layout.levels, layout.dtype, shape, layout.blank)
    first = present[0]
    shape = first.shape if isinstance(first, np.ndarray) else ()
    if layout and len(levels) + len(shape) == len(layout.dimensions) + layout.picture_rank:
        declared = layout.levels + [False] * (len(levels) - len(layout.levels))
        levels, shape = declared, shape[len(declared) - len(levels) :]
    elif len(shape) == 1:
        levels, shape = [*levels, True], ()
    kinds = set(map(type, present))
    if isinstance(first, np.ndarray | np.generic):
        dtype = np.dtype(object) if first.dtype.kind in "SU" else first.dtype
        first = next(iter(np.ravel(first)), None)
    else:
        dtype = _PYTHON_DTYPES.get(float if float in kinds else type(first), np.dtype(object))
    blank = first[:0] if isinstance(first, str | bytes) else None
    return _Form(levels, dtype, shape, blank, is_settled=True)


def _as_lists(values: Sequence[Any]) -> list[Any]:
    lists = [() if x is None else x if type(x) is np.ndarray else _as_array(x) for x in values]
    for row, value in enumerate(lists):
        if not (isinstance(value, list | tuple) or getattr(value, "shape", None)):
            raise _Misfit(row, "is a single value, where other items have a list")
    return lists


def _agree(arrays: list[Array]) -> bool:
    return len({(x.shape[1:], x.dtype) for x in arrays}) == 1


def _leaves(values: Any, form: _Form, levels: tuple[Level, ...]) -> Column:
    dtype = form.dtype
    if not len(values):
        return Column(np.empty((0, *form.shape), dtype), levels, None, form.blank)
    if isinstance(values, np.ndarray) and values.dtype == dtype:
        return Column(values, levels, None, form.blank)
    missing = np.array([value is None for value in values])
    present = [_as_array(value) for value in values if value is not None]
    positions = np.flatnonzero(~missing)
    shapes = [getattr(value, "shape", ()) for value in present]
    for position, shape in zip(positions, shapes, strict=True):
        if shape != shapes[0] or len(shape) != len(form.shape):
            raise _Misfit(
                position,
                f"has the shape {shape}, and other items {shapes[0] or form.shape}; give them one "
                "shape with transform=, or make the value a list to have it padded",
            )
    stacked = np.empty((len(present), *(shapes[0] if shapes else form.shape)), dtype)
    for row, value in enumerate(present):
        if getattr(value, "dtype", None) is not dtype and not _fits(value, dtype):
            cause = f"has the value {value!r:.40}, but earlier items made its dtype {dtype}"
            raise _Misfit(positions[row], cause)
        stacked[row] = value
    if not missing.any():
        return Column(stacked, levels, None, form.blank)
    spread = np.zeros((len(values), *stacked.shape[1:]), dtype)
    spread[positions] = stacked
    return Column(spread, levels, missing, form.blank)


def _fits(value: Any, dtype: np.dtype[Any]) -> bool:
    """Whether the dtype holds the value exactly."""
    if dtype.kind == "O" or (type(value) is float and dtype == np.float64):
        return True
    if type(value) is int and dtype == np.int64:
        return -(2**63) <= value < 2**63
    return exactly(value, dtype) is not None


def exactly(value: Any, dtype: np.dtype[Any]) -> Array | None:
    """The value in a dtype of numbers or times, or None if that would change it."""
    given = np.asarray(value)
    if given.dtype == dtype:
        return given
    if given.dtype.kind in "SU" and dtype.kind not in "Mm":
        return None
    try:
        with np.errstate(all="ignore"):
            cast = given.astype(dtype)
            is_same = (
                dtype.kind in "Mm" or ((cast == given) | ((cast != cast) & (given != given))).all()
            )
    except (TypeError, ValueError, OverflowError):
        return None
    return cast if is_same else None
