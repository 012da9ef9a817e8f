"""Converts between an array and a TensorProto, whose values are raw content or a typed field."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from tfrecord_fs._base.budget import Budget
from tfrecord_fs._base.errors import CorruptRecordError, SchemaError
from tfrecord_fs._formats.example.shared_protos import parse
from tfrecord_fs._formats.framing.layout import Buffer
from tfrecord_fs._formats.framing.varints import varints
from tfrecord_fs._formats.tensors.conversion import bytes_array, check_integers_kept
from tfrecord_fs._formats.tensors.dtypes import BOOL, STRING, VARIANT, DType, by_number, by_numpy
from tfrecord_fs._formats.tensors.protos import TensorProto, read_shape, serialize, write_shape

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]
Encoding: TypeAlias = Literal["auto", "content", "typed"]

_MOST_DIMENSIONS = 64  # of a NumPy array
_CONTENT_TAG, _STRING_TAG = b"\x22", b"\x42"  # of the fields tensor_content and string_val


def decode_tensor(payload: Buffer) -> Array:
    """Decode a serialized `TensorProto`, such as `tf.io.serialize_tensor` returns.

    Args:
        payload: The serialized message.

    Returns:
        A new array, which shares no memory with `payload`. A scalar has no dimensions, and
        strings are `bytes` in an object array.

    Raises:
        CorruptRecordError: The payload is not a tensor, or its values do not fit its shape.
        SchemaError: The tensor's type is not supported.
        LimitError: The array would be larger than `max_record_bytes`.
        ImportError: The type is bfloat16, and `ml_dtypes` is not installed.

    Example:
        >>> tfr.tfdata.decode_tensor(bytes.fromhex("08031204120208022208 01000000 02000000"))
        array([1, 2], dtype=int32)
    """
    return read_dense(parse(TensorProto, payload), Budget())


def encode_tensor(array: Any, *, encoding: Encoding = "auto") -> bytes:
    """Encode an array as a serialized `TensorProto`, which `tf.io.parse_tensor` reads.

    Args:
        array: Numbers, bools or strings, in any form that `np.asarray` accepts. Text is stored as
            UTF-8.
        encoding: `"content"` stores raw bytes, and `"typed"` uses the repeated field for the
            values' type. `"auto"` chooses as `tf.io.serialize_tensor` does: typed for strings, and
            content for everything else.

    Returns:
        The serialized message.

    Raises:
        ValueError: `encoding` is none of those three.
        SchemaError: The values do not form an array of a supported type.
        LimitError: The values are larger than `max_record_bytes`.

    Example:
        >>> import numpy as np
        >>> tfr.tfdata.encode_tensor(np.array([1, 2], "int32")).hex()
        '080312041202080222080100000002000000'
    """
    if encoding not in get_args(Encoding):
        raise ValueError(f"encoding must be 'auto', 'content' or 'typed', not {encoding!r}")
    proto = TensorProto()
    write_dense(proto, as_array(array), Budget(), encoding)
    return serialize(proto)


def read_dense(proto: Any, budget: Budget) -> Array:
    """Convert a parsed TensorProto of any supported type but variant to an array."""
    dtype = by_number(proto.dtype)
    if dtype is VARIANT:
        raise SchemaError(
            "a tensor of dtype variant has no form as an array; sparse and ragged tensors are "
            "read as the components of an element"
        )
    return read_values(proto, dtype, budget)


def read_values(proto: Any, dtype: DType, budget: Budget) -> Array:
    """Read a TensorProto's values. Variants come back as serialized messages, like strings."""
    if proto.version_number:
        raise SchemaError(f"TensorProto version {proto.version_number} is not supported, only 0")
    shape, content = read_shape(proto.tensor_shape), proto.tensor_content
    if not content:
        return _from_typed(getattr(proto, dtype.field), dtype, shape, budget)
    if not dtype.numpy.hasobject:
        return from_content(content, dtype, shape, budget)
    lengths, end = _read_lengths(content, count_values(shape))
    return from_strings(content[end:], lengths, shape, budget)


def count_values(shape: Shape) -> int:
    """The number of values in a tensor of this shape, which NumPy must be able to represent."""
    if len(shape) > _MOST_DIMENSIONS:
        raise SchemaError(f"a tensor has {len(shape):,} dimensions, more than NumPy allows")
    return math.prod(shape)


def from_content(content: Buffer, dtype: DType, shape: Shape, budget: Budget) -> Array:
    """Build an array of numbers or bools from its bytes in row-major order."""
    size = count_values(shape) * dtype.numpy.itemsize
    if size != len(content):
        raise CorruptRecordError(
            f"a tensor of {dtype.name} and shape {list(shape)} needs {size:,} bytes, "
            f"but has {len(content):,}"
        )
    budget.spend(size)
    if dtype is BOOL and bytes(content).strip(b"\0\1"):
        raise CorruptRecordError("a tensor of bool has a value that is neither 0 nor 1")
    return _shaped(np.frombuffer(content, dtype.numpy), shape).copy()


def from_strings(joined: bytes, lengths: Sequence[int], shape: Shape, budget: Budget) -> Array:
    """Build an array of strings from their concatenated bytes and their lengths."""
    count, size = count_values(shape), sum(lengths)
    if (count, size) != (len(lengths), len(joined)):
        raise CorruptRecordError(
            f"a tensor of shape {list(shape)} needs {count:,} strings, but declares "
            f"{len(lengths):,}, of {size:,} bytes in all, and has {len(joined):,} bytes"
        )
    budget.spend(size)
    bounds = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return _shaped(np.fromiter([joined[i:j] for i, j in bounds], object, count), shape)


def _read_lengths(content: bytes, count: int) -> tuple[list[int], int]:
    """Read up to `count` varints from the start of `content`. Also return where they end."""
    lengths: list[int] = []
    length = shift = 0
    for at, byte in enumerate(content):
        if len(lengths) == count or shift > 63:
            return lengths, at
        length |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            lengths.append(length)
            length = shift = 0
    return lengths, len(content)


def _from_typed(entries: Any, dtype: DType, shape: Shape, budget: Budget) -> Array:
    """Build an array from a typed field, which may have fewer values than the shape needs.

    As in TensorFlow, the last value repeats to fill the shape. An empty field gives zeros, or empty
    strings.
    """
    count, given = count_values(shape), _typed_values(entries, dtype)
    if len(given) > count:
        raise CorruptRecordError(
            f"a tensor of shape {list(shape)} has {len(given):,} values, not {count:,}"
        )
    missing, size = count - len(given), count * given.itemsize
    if given.dtype.hasobject:
        last = given[-1] if len(given) else b""
        size = sum(map(len, given)) + missing * (len(last) + given.itemsize)
    else:
        last = given[-1] if len(given) else 0
    budget.spend(size)
    if not missing:
        return _shaped(given, shape)
    values = np.empty(count, given.dtype)
    values[: len(given)] = given
    values[len(given) :].fill(last)
    return _shaped(values, shape)


def _typed_values(entries: Any, dtype: DType) -> Array:
    """Convert a typed field's entries to a flat array, checking that they fit the dtype."""
    narrowed = dtype.field in ("int_val", "half_val")
    units = np.fromiter(entries, np.int32 if narrowed else dtype.unit, len(entries))
    if narrowed and not np.array_equal(units, units := units.astype(dtype.unit)):
        raise CorruptRecordError(f"a tensor of {dtype.name} has a value outside that type's range")
    if units.nbytes % dtype.numpy.itemsize:
        raise CorruptRecordError(f"a tensor of {dtype.name} has a value with no imaginary part")
    return units.view(dtype.numpy)


def _shaped(values: Array, shape: Shape) -> Array:
    try:
        return values.reshape(shape)
    except ValueError as error:  # An empty tensor can declare dimensions too large for NumPy.
        raise SchemaError(f"NumPy cannot make an array of shape {list(shape)}: {error}") from None


def header_of(payload: bytes, dtype: DType, array: Array) -> bytes | None:
    """Return the bytes before the array's raw values, if the payload ends with those values.

    Another payload with the same length and header can then be decoded without protobuf. That is
    safe only if any bytes are valid values, so bools, variants and strings other than a scalar give
    None.
    """
    if dtype in (BOOL, VARIANT) or (dtype is STRING and array.ndim):
        return None
    proto, size = TensorProto(dtype=dtype.number), stored_size(array)
    write_shape(proto.tensor_shape, array.shape)
    start, length = serialize(proto), varints([size])
    if dtype is STRING:
        fields = [_STRING_TAG + length, _CONTENT_TAG + varints([len(length) + size]) + length]
    else:
        fields = [_CONTENT_TAG + length]
    header = payload[: len(payload) - size]
    return header if size < len(payload) and header in (start + f for f in fields) else None


def as_array(value: Any) -> Array:
    """Convert a value to an array of a supported type in native byte order, with text as bytes."""
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise SchemaError("a tensor cannot have masked values; fill them first")
    if hasattr(value, "numpy"):  # NumPy cannot convert TensorFlow's bfloat16 scalars by itself.
        value = value.numpy()
    try:
        # NumPy's own string types pad to the longest, and drop trailing zero bytes.
        array = np.asarray(value, object if _starts_with_string(value) else None)
        check_integers_kept(value, array)
        dtype = by_numpy(array.dtype)
        # Text starts again from `value`, because in `array` any stray numbers have become text.
        return bytes_array(value) if dtype is STRING else array.astype(dtype.numpy, copy=False)
    except ValueError as error:
        raise SchemaError(
            f"the values do not form an array of numbers or of text: {error}"
        ) from None


def _starts_with_string(value: object) -> bool:
    while isinstance(value, list | tuple) and value:
        value = value[0]
    return isinstance(value, bytes | str)


def stored_size(array: Array) -> int:
    """The size of an array's values in bytes. For strings, it is the sum of their lengths."""
    return sum(map(len, array.flat)) if array.dtype.hasobject else array.nbytes


def write_dense(proto: Any, array: Array, budget: Budget, encoding: Encoding = "auto") -> None:
    """Fill an empty TensorProto from an array that `as_array` returned."""
    dtype = by_numpy(array.dtype)
    budget.spend(stored_size(array))
    proto.dtype = dtype.number
    write_shape(proto.tensor_shape, array.shape)
    if encoding == "typed" or (encoding == "auto" and dtype is STRING):
        getattr(proto, dtype.field).extend(array.ravel().view(dtype.unit).tolist())
    elif dtype is STRING:
        proto.tensor_content = varints(map(len, array.flat)) + b"".join(array.flat)
    else:
        proto.tensor_content = array.tobytes()
