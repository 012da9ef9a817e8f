"""Turns a tensor's stored values, flat or in a raw buffer, into its declared dtype and shape."""

import math
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from zlib_ng import zlib_ng

from tfrecord_fs._base.budget import Budget
from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.errors import CorruptRecordError, SchemaError
from tfrecord_fs._base.threads import checkpoint
from tfrecord_fs._formats.connectors.layout import Leaf
from tfrecord_fs._formats.connectors.leaves import Shape, Tensor, dtype_name, fits

# An int64 or float32 array, which may be a view of a larger one, or a list of bytes.
Values: TypeAlias = NDArray[Any] | list[Any]
StoredRecord: TypeAlias = dict[str, Values]

_KEPT_WHILE_MEASURING = 16 * MIB
_INFLATE_STEP = MIB
_INPUT_STEP = 1 << 16


def check_kind(values: Values, dtype: np.dtype[Any]) -> None:
    """Raise unless the values are in the kind of list that stores this dtype."""
    if not len(values):
        return
    if isinstance(values, list):
        found = "bytes_list"
    else:
        found = "int64_list" if values.dtype.kind == "i" else "float_list"
    kind = dtype.kind
    expected = "bytes_list" if kind == "O" else "int64_list" if kind in "iub" else "float_list"
    if found != expected:
        raise ValueError(f"it is stored as {found}, not as the {expected} that its type needs")


def check_steps(leaf: Leaf, sizes: Iterable[int]) -> None:
    """Raise unless steps of these sizes, in a SequenceExample, each hold one value of the leaf."""
    if len(leaf.lengths) != 1:
        raise ValueError("it is a feature list, which one Sequence of its steps describes")
    expected = leaf.stored_per_value
    if wrong := set(sizes) - {expected}:
        raise ValueError(f"one of its steps has {min(wrong):,} values instead of {expected:,}")


def typed(values: Values, dtype: np.dtype[Any]) -> NDArray[Any]:
    """The values as a new flat array. Integers that the dtype cannot hold are a `ValueError`."""
    check_kind(values, dtype)
    if isinstance(values, list) or not len(values):
        return np.fromiter(values, dtype, len(values))
    if dtype.kind not in "iub" and dtype.itemsize < 4:
        with np.errstate(over="ignore"):
            result = values.astype(dtype)
        misfits = np.isinf(result) & np.isfinite(values)
    else:
        result = values.astype(dtype)  # The cast to uint64 keeps the bits, as TFDS stored them.
        if dtype.kind == "f" or dtype.itemsize == 8:
            return result
        misfits = result != values
    if misfits.any():
        raise ValueError(f"its value {values[misfits][0]} does not fit {dtype_name(dtype)}")
    return result


def complete_shape(shape: Shape, count: int) -> tuple[int, ...]:
    """The shape for so many values, with its one unknown dimension filled in."""
    known = math.prod(size for size in shape if size is not None)
    rest = count // known if known else 0
    sizes = tuple(rest if size is None else size for size in shape)
    if math.prod(sizes) != count:
        raise ValueError(f"it has {count:,} values, which do not make the shape {shape}")
    return sizes


def from_buffer(data: bytes, tensor: Tensor, shape: Shape, budget: Budget) -> NDArray[Any]:
    """A tensor that is stored as one bytes value. `shape` is the stored one, if there is one."""
    if tensor.encoding == "tensor_proto":
        return _from_proto(data, tensor, budget)
    if shape is not tensor.shape and not (fits(shape, tensor.shape) and min(shape) >= 0):  # type: ignore[arg-type, type-var, operator]
        raise ValueError(f"its stored shape {shape} does not fit {tensor.shape}")
    itemsize = tensor.dtype.itemsize
    if tensor.encoding == "zlib":
        size = None if None in shape else math.prod(shape) * itemsize  # type: ignore[arg-type]
        buffer = _inflate(data, size, budget)
    else:
        buffer = bytearray(data)  # Arrays over `bytes` would be read-only.
    if len(buffer) % itemsize:
        raise ValueError(f"its {len(buffer):,} bytes are no whole number of {tensor.dtype} values")
    values = np.frombuffer(buffer, tensor.dtype)
    return values.reshape(complete_shape(shape, len(values)))


def _from_proto(data: bytes, tensor: Tensor, budget: Budget) -> NDArray[Any]:
    from tfrecord_fs._formats.tensors.dense import decode_tensor  # It imports protobuf.

    try:
        array = decode_tensor(data)
    except (CorruptRecordError, SchemaError) as error:
        raise ValueError(f"it is no serialized tensor: {error}") from None
    budget.spend(array.nbytes)
    if array.dtype != tensor.dtype or not fits(array.shape, tensor.shape):
        raise ValueError(
            f"it holds {dtype_name(array.dtype)} in the shape {array.shape}, not "
            f"{dtype_name(tensor.dtype)} in the shape {tensor.shape}"
        )
    return array


def _inflate(data: bytes, size: int | None, budget: Budget) -> bytearray:
    """Inflate a stream of `size` bytes. A large one of unknown size is first only measured."""
    if size is not None:
        budget.spend(size)
        output, found = _inflate_up_to(data, size, size)
        if found > size:
            raise ValueError(f"it inflates to more than the {size:,} bytes of its shape")
        return output
    output, found = _inflate_up_to(data, budget.limit - budget.spent, _KEPT_WHILE_MEASURING)
    budget.spend(found)
    return output if len(output) == found else _inflate_up_to(data, found, found)[0]


def _inflate_up_to(data: bytes, limit: int, keep: int) -> tuple[bytearray, int]:
    """The output as far as `keep`, and its length. Inflating stops once that passes `limit`."""
    inflater, output, length = zlib_ng.decompressobj(), bytearray(), 0
    for start in range(0, len(data), _INPUT_STEP):
        pending = data[start : start + _INPUT_STEP]
        while not inflater.eof:
            checkpoint()
            try:
                chunk = inflater.decompress(pending, min(_INFLATE_STEP, limit - length + 1))
            except zlib_ng.error as error:
                raise ValueError(f"its zlib stream is damaged ({error})") from None
            if (length := length + len(chunk)) > limit:
                return output, length
            if length <= keep:
                output += chunk
            if not chunk and not inflater.unconsumed_tail:
                break
            pending = inflater.unconsumed_tail
        if inflater.eof:
            if inflater.unused_data or start + _INPUT_STEP < len(data):
                raise ValueError("other bytes follow its zlib stream")
            return output, length
    raise ValueError("its zlib stream is cut short")
