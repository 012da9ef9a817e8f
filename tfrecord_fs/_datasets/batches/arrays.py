"""Cuts batches from columns: it fills, pads and decodes pictures, and gives a batch its format."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa

from tfrecord_fs._base.errors import LimitError, SchemaError
from tfrecord_fs._base.nesting import Keys, free_name, name_of, nested
from tfrecord_fs._datasets.batches.filling import check_names, fill_for, zero_of
from tfrecord_fs._formats.connectors.pictures import BLANK, Pictures, SizesDiffer
from tfrecord_fs._formats.example.casting import Misfit
from tfrecord_fs._formats.example.payloads import Locate
from tfrecord_fs._query.arrow.numpy_columns import Array, Column

BatchFormat: TypeAlias = Literal["numpy", "torch", "arrow"]


@dataclass(frozen=True)
class Shaping:
    """What a loader asks of its arrays.

    Attributes:
        pictures: The columns that hold files to decode.
        has_transform: Whether `fill` may name values from before and after a `transform`.
        wider_by: Extra padding, by which `to_tf` finds the dimensions that vary.
    """

    format: BatchFormat
    fill: Any = None
    has_transform: bool = False
    pictures: Mapping[Keys, Pictures] = field(default_factory=dict)
    wider_by: int = 0


class Columns:
    """The columns of some rows, with the missing values filled in."""

    def __init__(self, columns: Mapping[Keys, Column], shaping: Shaping, locate: Locate) -> None:
        if not shaping.has_transform:
            check_names(shaping.fill, list(columns))
        self._shaping, self._locate = shaping, locate
        self._columns: dict[Keys, Column] = {}
        self._paddings: dict[Keys, Any] = {}
        for keys, column in columns.items():
            fill = fill_for(shaping.fill, keys, column)
            if keys in shaping.pictures:  # The fill is the value of a blank picture's pixels.
                pixel = fill_for(shaping.fill, keys, Column(np.zeros(0)))
                self._columns[keys] = column.filled(None if fill is None else BLANK)
                self._paddings[keys] = 0 if pixel is None else pixel
            else:
                self._columns[keys] = column.filled(fill)
                self._paddings[keys] = zero_of(column) if fill is None else fill
        self._gappy = [(keys, x) for keys, x in self._columns.items() if x.missing is not None]
        self._length_keys = {keys: _length_keys(keys, columns) for keys in columns}

    def batch(self, start: int, stop: int, is_own: bool = False) -> tuple[Any, list[SchemaError]]:
        """Some rows in the batch's format, and an error for each row with a damaged picture.

        Those rows are left out. With `is_own`, the batch may be the columns' own memory.
        """
        if self._shaping.format == "arrow":
            return pa.record_batch({name_of(x): y.to_arrow() for x, y in self._columns.items()}), []
        self._refuse_missing(start, stop)
        arrays: dict[Keys, Array] = {}
        for keys, column in self._columns.items():
            if not column.levels:
                arrays[keys] = column.values if is_own else column.values[start:stop].copy()
                continue
            padding = BLANK if keys in self._shaping.pictures else self._paddings[keys]
            padded = column.padded(start, stop, padding, self._shaping.wider_by)
            arrays.update(zip([keys, *self._length_keys[keys]], padded, strict=False))
        errors: list[SchemaError] = []
        if self._shaping.pictures:
            arrays, errors = self._with_pixels(arrays, np.arange(start, stop))
        if self._shaping.format == "torch":
            arrays = {keys: _tensor(array) for keys, array in arrays.items()}
        return nested(arrays), errors

    def item(self, row: int) -> Any:
        """One row as nested dicts of NumPy values, with its pictures decoded."""
        self._refuse_missing(row, row + 1)
        values = {keys: column.item(row) for keys, column in self._columns.items()}
        for keys, pictures in self._shaping.pictures.items():
            try:
                values[keys] = pictures.decoded(values[keys], self._paddings[keys])
            except (ValueError, LimitError) as error:
                raise DamagedPicture(self._message(row, keys, error)) from None
        return nested(values)

    def _refuse_missing(self, start: int, stop: int) -> None:
        for keys, column in self._gappy:
            if (row := column.first_missing(start, stop)) is not None:
                name, fill = name_of(keys), self._shaping.fill
                is_misfit = fill is not None and not isinstance(fill, Mapping)
                cause = f", and fill={fill!r} is not of its type" * is_misfit
                raise SchemaError(
                    f"{self._locate(row)} has no value for {name!r}{cause}; give one with "
                    f"fill={{{name!r}: value}}, or leave the feature out with columns="
                )

    def _with_pixels(
        self, arrays: dict[Keys, Array], rows: Array
    ) -> tuple[dict[Keys, Array], list[SchemaError]]:
        errors: list[SchemaError] = []
        pixels: dict[Keys, Array] = {}
        for keys, pictures in self._shaping.pictures.items():
            while keys in arrays and keys not in pixels:
                try:
                    pixels[keys] = pictures.stacked(arrays[keys], self._paddings[keys])
                except Misfit as misfit:
                    message = self._message(rows[misfit.row], keys, misfit)
                    if isinstance(misfit, SizesDiffer):
                        raise SchemaError(message) from None
                    errors.append(DamagedPicture(message))
                    is_kept = rows != rows[misfit.row]
                    arrays, pixels = (
                        {x: y[is_kept] for x, y in z.items()} for z in (arrays, pixels)
                    )
                    rows = rows[is_kept]
        return arrays | pixels, errors

    def _message(self, row: int, keys: Keys, cause: Exception) -> str:
        return f"in {self._locate(row)}, feature {name_of(keys)!r}: {cause}"


class DamagedPicture(SchemaError):
    """A picture does not decode, so `on_error` may skip its record."""


def _length_keys(keys: Keys, columns: Mapping[Keys, Column]) -> list[Keys]:
    """The keys for the lengths of a column's lists. A value that has no name gets none."""
    count = sum(level.is_open for level in columns[keys].levels)
    if not count:
        return []
    *outer, name = keys or [0]
    if not isinstance(name, str):
        return []
    siblings = {other[len(outer)] for other in columns if other[: len(outer)] == keys[:-1]}
    suffixes = ["length", *(f"length_{depth}" for depth in range(2, count + 1))]
    return [(*outer, free_name(name, suffix, siblings.__contains__)) for suffix in suffixes]


def _tensor(array: Array) -> Any:
    import torch

    if array.dtype.kind == "O":
        return array.tolist()
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array.view(np.int64) if array.dtype.kind in "Mm" else array)
