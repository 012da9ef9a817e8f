"""Feature specs and results, with the names and fields that TensorFlow gives them."""

import itertools
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, NamedTuple

import numpy.typing as npt


@dataclass(frozen=True)
class FixedLenFeature:
    """The spec of a feature with a fixed number of values, parsed as a dense array.

    Args:
        shape: The shape of one record's values. Each record must have exactly that many.
        dtype: `"float32"`, `"int64"` or `"string"`, or the matching NumPy or TensorFlow dtype.
        default_value: The values for a record that lacks the feature. They are reshaped to `shape`,
            never broadcast. Without a default, the feature is required.
        values_output_tensor_name: A name kept by `features_from_config`. Parsing ignores it.

    Example:
        >>> payloads = [tfr.encode_example({"point": [1.0, 2.0]}), tfr.encode_example({})]
        >>> spec = tfr.FixedLenFeature([2], "float32", default_value=[0, 0])
        >>> tfr.parse_examples(payloads, {"point": spec})["point"].tolist()
        [[1.0, 2.0], [0.0, 0.0]]
    """

    shape: Sequence[int]
    dtype: Any
    default_value: Any = None
    _: KW_ONLY
    values_output_tensor_name: str = field(default="", compare=False, repr=False)


@dataclass(frozen=True)
class FixedLenSequenceFeature:
    """The spec of a feature with any number of steps, padded to the longest in the batch.

    Args:
        shape: The shape of one step. A record's values must make a whole number of steps.
        dtype: `"float32"`, `"int64"` or `"string"`, or the matching NumPy or TensorFlow dtype.
        allow_missing: Must be True, as in `tf.io.parse_example`. A record that lacks the feature
            has no steps.
        default_value: The single value to pad with. By default it is 0, or `b""` for strings.
        values_output_tensor_name: A name kept by `features_from_config`. Parsing ignores it.

    Example:
        >>> payloads = [tfr.encode_example({"ids": [4, 5]}), tfr.encode_example({"ids": [6]})]
        >>> spec = tfr.FixedLenSequenceFeature([], "int64", allow_missing=True, default_value=-1)
        >>> tfr.parse_examples(payloads, {"ids": spec})["ids"].tolist()
        [[4, 5], [6, -1]]
    """

    shape: Sequence[int]
    dtype: Any
    allow_missing: bool = False
    default_value: Any = None
    _: KW_ONLY
    values_output_tensor_name: str = field(default="", compare=False, repr=False)


@dataclass(frozen=True)
class VarLenFeature:
    """The spec of a feature with any number of values, parsed as a `SparseTensor`.

    Args:
        dtype: `"float32"`, `"int64"` or `"string"`, or the matching NumPy or TensorFlow dtype.
        values_output_tensor_name: A name kept by `features_from_config`. Parsing ignores it.
        indices_output_tensor_name: The same for the tensor of indices.
        shapes_output_tensor_name: The same for the tensor that holds the dense shape.

    Example:
        >>> payloads = [tfr.encode_example({"tags": ["a", "b"]}), tfr.encode_example({"tags": "c"})]
        >>> tags = tfr.parse_examples(payloads, {"tags": tfr.VarLenFeature("string")})["tags"]
        >>> tags.indices.tolist(), tags.values.tolist()
        ([[0, 0], [0, 1], [1, 0]], [b'a', b'b', b'c'])
    """

    dtype: Any
    _: KW_ONLY
    values_output_tensor_name: str = field(default="", compare=False, repr=False)
    indices_output_tensor_name: str = field(default="", compare=False, repr=False)
    shapes_output_tensor_name: str = field(default="", compare=False, repr=False)


@dataclass(frozen=True)
class SparseFeature:
    """The spec of a `SparseTensor` whose indices and values are stored in separate features.

    Args:
        index_key: The name of the int64 feature that holds the indices, or one name for each
            dimension. Each must have as many values as `value_key`.
        value_key: The name of the feature that holds the values.
        dtype: The type of the values: `"float32"`, `"int64"` or `"string"`.
        size: The size of each dimension, not counting the batch dimension.
        already_sorted: Whether the indices are stored in ascending order, so that parsing need not
            sort them.

    Example:
        >>> payloads = [tfr.encode_example({"word": [7, 3], "weight": [0.5, 2.0]})]
        >>> spec = tfr.SparseFeature("word", "weight", "float32", size=100)
        >>> bag = tfr.parse_examples(payloads, {"bag": spec})["bag"]
        >>> bag.indices.tolist(), bag.values.tolist(), bag.dense_shape.tolist()
        ([[0, 3], [0, 7]], [2.0, 0.5], [1, 100])
    """

    index_key: str | Sequence[str]
    value_key: str
    dtype: Any
    size: int | Sequence[int]
    already_sorted: bool = False


@dataclass(frozen=True)
class RaggedFeature:
    """The spec of a feature with any number of values, parsed as a `RaggedTensor`.

    Args:
        dtype: The type of the values: `"float32"`, `"int64"` or `"string"`.
        value_key: The name of the feature that holds the values. By default it is the name that the
            spec has in `features`.
        partitions: How each record's values are divided into rows, outermost dimension first. Each
            is an instance of one of the nested classes, and adds one dimension.
        row_splits_dtype: The type of the result's row splits: `"int32"` or `"int64"`.
        validate: Whether to check that the partitions fit the values.

    Example:
        >>> payloads = [tfr.encode_example({"ids": [4, 5, 6]}), tfr.encode_example({})]
        >>> tfr.parse_examples(payloads, {"ids": tfr.RaggedFeature("int64")})["ids"].to_list()
        [[4, 5, 6], []]
    """

    class RowSplits(NamedTuple):
        """A partition given by the offset of each row's start, and then the last row's end.

        Args:
            key: The name of the int64 feature that holds the offsets.

        Example:
            >>> payload = tfr.encode_example({"x": [4, 5, 6], "splits": [0, 2, 3]})
            >>> partition = tfr.RaggedFeature.RowSplits("splits")
            >>> spec = tfr.RaggedFeature("int64", partitions=[partition])
            >>> tfr.parse_examples(payload, {"x": spec})["x"].to_list()
            [[4, 5], [6]]
        """

        key: str

    class RowLengths(NamedTuple):
        """A partition given by the length of each row.

        Args:
            key: The name of the int64 feature that holds the lengths.

        Example:
            >>> payload = tfr.encode_example({"x": [4, 5, 6], "lengths": [2, 1]})
            >>> partition = tfr.RaggedFeature.RowLengths("lengths")
            >>> spec = tfr.RaggedFeature("int64", partitions=[partition])
            >>> tfr.parse_examples(payload, {"x": spec})["x"].to_list()
            [[4, 5], [6]]
        """

        key: str

    class RowStarts(NamedTuple):
        """A partition given by the offset at which each row starts.

        Args:
            key: The name of the int64 feature that holds the offsets.

        Example:
            >>> payload = tfr.encode_example({"x": [4, 5, 6], "starts": [0, 2]})
            >>> partition = tfr.RaggedFeature.RowStarts("starts")
            >>> spec = tfr.RaggedFeature("int64", partitions=[partition])
            >>> tfr.parse_examples(payload, {"x": spec})["x"].to_list()
            [[4, 5], [6]]
        """

        key: str

    class RowLimits(NamedTuple):
        """A partition given by the offset at which each row ends.

        Args:
            key: The name of the int64 feature that holds the offsets.

        Example:
            >>> payload = tfr.encode_example({"x": [4, 5, 6], "limits": [2, 3]})
            >>> partition = tfr.RaggedFeature.RowLimits("limits")
            >>> spec = tfr.RaggedFeature("int64", partitions=[partition])
            >>> tfr.parse_examples(payload, {"x": spec})["x"].to_list()
            [[4, 5], [6]]
        """

        key: str

    class ValueRowIds(NamedTuple):
        """A partition given by the row number of each value.

        Args:
            key: The name of the int64 feature that holds the row numbers, which must not fall.

        Example:
            >>> payload = tfr.encode_example({"x": [4, 5, 6], "rows": [0, 0, 1]})
            >>> partition = tfr.RaggedFeature.ValueRowIds("rows")
            >>> spec = tfr.RaggedFeature("int64", partitions=[partition])
            >>> tfr.parse_examples(payload, {"x": spec})["x"].to_list()
            [[4, 5], [6]]
        """

        key: str

    class UniformRowLength(NamedTuple):
        """A partition into rows that all have the same length.

        Args:
            length: The length of a row. It must divide the number of items in each record.

        Example:
            >>> payload = tfr.encode_example({"x": [4, 5, 6, 7]})
            >>> partition = tfr.RaggedFeature.UniformRowLength(2)
            >>> spec = tfr.RaggedFeature("int64", partitions=[partition])
            >>> tfr.parse_examples([payload], {"x": spec})["x"].to_list()
            [[[4, 5], [6, 7]]]
        """

        length: int

    dtype: Any
    value_key: str | None = None
    partitions: Sequence[Any] = ()
    row_splits_dtype: Any = "int32"
    validate: bool = False


class SparseTensor(NamedTuple):
    """A sparse tensor as three NumPy arrays, with the fields of `tf.SparseTensor`.

    Args:
        indices: The position of each value, as an int64 array of shape `[n, rank]`.
        values: The `n` values.
        dense_shape: The shape of the whole tensor, as an int64 array of length `rank`.

    Example:
        >>> import numpy as np
        >>> sparse = tfr.SparseTensor(np.array([[0, 1]]), np.array([7]), np.array([2, 2]))
        >>> dense = np.zeros(sparse.dense_shape, "int64")
        >>> dense[tuple(sparse.indices.T)] = sparse.values
        >>> dense.tolist()
        [[0, 7], [0, 0]]
    """

    indices: npt.NDArray[Any]
    values: npt.NDArray[Any]
    dense_shape: npt.NDArray[Any]


class RaggedTensor(NamedTuple):
    """A tensor whose rows differ in length, with the fields of `tf.RaggedTensor`.

    Args:
        values: The items of all rows, concatenated: a NumPy array, or another `RaggedTensor`.
        row_splits: The offsets of the rows. Row `i` is `values[row_splits[i]:row_splits[i + 1]]`.

    Example:
        >>> import numpy as np
        >>> rows = tfr.RaggedTensor(values=np.array([1, 2, 3]), row_splits=np.array([0, 2, 3]))
        >>> np.diff(rows.row_splits).tolist()
        [2, 1]
    """

    values: Any
    row_splits: npt.NDArray[Any]

    def to_list(self) -> list[Any]:
        """Convert the tensor to nested Python lists.

        Returns:
            One list for each row.

        Example:
            >>> import numpy as np
            >>> tfr.RaggedTensor(np.array([1, 2, 3]), np.array([0, 2, 3])).to_list()
            [[1, 2], [3]]
        """
        is_ragged = isinstance(self.values, RaggedTensor)
        values = self.values.to_list() if is_ragged else self.values.tolist()
        return [values[start:end] for start, end in itertools.pairwise(self.row_splits)]
