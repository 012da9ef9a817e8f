"""Feature specs and results, with the names and fields that TensorFlow gives them."""

import itertools
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

import numpy.typing as npt


@dataclass(frozen=True)
class FixedLenFeature:
    """Exactly as many values as `shape` holds. Without a default, the feature is required.

    Example:
        >>> tfr.FixedLenFeature([2], "float32", default_value=[0, 0])
    """

    shape: Sequence[int]
    dtype: Any
    default_value: Any = None
    _: KW_ONLY
    values_output_tensor_name: str = field(default="", compare=False, repr=False)


@dataclass(frozen=True)
class FixedLenSequenceFeature:
    """Any number of steps of `shape`, padded with `default_value` to the longest in the batch.

    Example:
        >>> tfr.FixedLenSequenceFeature([], "int64", allow_missing=True, default_value=-1)
    """

    shape: Sequence[int]
    dtype: Any
    allow_missing: bool = False
    default_value: Any = None
    _: KW_ONLY
    values_output_tensor_name: str = field(default="", compare=False, repr=False)


@dataclass(frozen=True)
class VarLenFeature:
    """Any number of values, as a `SparseTensor`.

    Example:
        >>> tfr.VarLenFeature("string")
    """

    dtype: Any
    _: KW_ONLY
    values_output_tensor_name: str = field(default="", compare=False, repr=False)
    indices_output_tensor_name: str = field(default="", compare=False, repr=False)
    shapes_output_tensor_name: str = field(default="", compare=False, repr=False)


@dataclass(frozen=True)
class SparseFeature:
    """A `SparseTensor` whose values are in one feature, and its indices in one for each dimension.

    Example:
        >>> tfr.SparseFeature("word", "weight", "float32", size=50_000)
    """

    index_key: str | Sequence[str]
    value_key: str
    dtype: Any
    size: int | Sequence[int]
    already_sorted: bool = False


@dataclass(frozen=True)
class RaggedFeature:
    """Any number of values, as a `RaggedTensor`. Each of `partitions` adds a dimension.

    A partition names an int64 feature of the same record. Whether it fits the values is checked
    only with `validate`.

    Example:
        >>> tfr.RaggedFeature("int64", partitions=[tfr.RaggedFeature.RowLengths("lengths")])
    """

    class RowSplits(NamedTuple):
        key: str

    class RowLengths(NamedTuple):
        key: str

    class RowStarts(NamedTuple):
        key: str

    class RowLimits(NamedTuple):
        key: str

    class ValueRowIds(NamedTuple):
        key: str

    class UniformRowLength(NamedTuple):
        length: int

    dtype: Any
    value_key: str | None = None
    partitions: Sequence[Any] = ()
    row_splits_dtype: Any = "int32"
    validate: bool = False


class SparseTensor(NamedTuple):
    """`values[i]` is at `indices[i]` in an array of `dense_shape`."""

    indices: npt.NDArray[Any]
    values: npt.NDArray[Any]
    dense_shape: npt.NDArray[Any]


class RaggedTensor(NamedTuple):
    """Row `i` is `values[row_splits[i]:row_splits[i + 1]]`. The values may be ragged again."""

    values: Any
    row_splits: npt.NDArray[Any]

    def to_list(self) -> list[Any]:
        """The rows as nested lists."""
        is_ragged = isinstance(self.values, RaggedTensor)
        values = self.values.to_list() if is_ragged else self.values.tolist()
        return [values[start:end] for start, end in itertools.pairwise(self.row_splits)]
