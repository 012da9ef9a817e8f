"""The Example kernels, which handle the usual encoding and leave the rest to protobuf.

A record is *irregular* if it is malformed, is encoded in an unusual way (see `grammar.h`), or gives
a feature another type than an earlier record did.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

# (data, starts, ends): payload `i` is `data[starts[i]:ends[i]]`, and the offsets are int64s.
_Payloads: TypeAlias = tuple[Any, Any, Any]
# (name, kind, depth, defining row, rows not null, steps, values, the buffers of `layout.h`)
_Column: TypeAlias = tuple[bytes, int, int, int, int, int, int, tuple[Any, ...]]

def decode_columns(
    payloads: tuple[_Payloads, ...],
    names: tuple[bytes, ...] | None,
    max_features: int,
    allocate: Callable[[int], Any],
    fills: bool,
) -> list[_Column] | bytes | None:
    """Decode the features in `names`, or all features, into Arrow buffers.

    Without `fills`, the columns are only typed and counted, and have no buffers. If any record is
    irregular, the result is instead one byte for each record, which is 1 for the irregular ones.
    The result is None if there are more than `max_features` features.
    """

def encode_columns(
    columns: tuple[tuple[Any, ...], ...], rows: int, allocate: Callable[[int], Any]
) -> tuple[Any, Any]:
    """Encode (name, kind, *buffers) columns as a buffer of Examples and `rows + 1` offsets."""

def decode_mapping(
    payload: Any, max_features: int, only: tuple[bytes, ...] | None = None, *makers: Any
) -> dict[str, Any] | None:
    """The features named in `only`, which is sorted, or all. An irregular payload gives None.

    `makers` are NumPy's `empty`, int64 and float32. With them, numbers are given in arrays.
    """

def decode_mappings(
    payloads: _Payloads | list[bytes],
    max_features: int,
    only: tuple[bytes, ...] | None = None,
    *makers: Any,
) -> list[dict[str, Any] | None]:
    """`decode_mapping` for each payload. Short arrays of one feature are rows of a shared array."""

def encode_mapping(mapping: object, max_features: int) -> bytes | tuple[bytes, list[str]] | None:
    """The Example, or None unless this is a dict of scalars, flat lists and flat arrays.

    If floats lost digits, the result is a pair of the Example and the names of those features.
    """
