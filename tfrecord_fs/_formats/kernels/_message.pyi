"""The kernel for any protobuf message. `message/decode.h` says what it leaves to protobuf."""

from collections.abc import Callable
from typing import Any, TypeAlias

# (values, validity, list offsets, byte offsets, data), with None for a buffer that is not needed
_Column: TypeAlias = tuple[int, Any, Any, Any, Any]

def decode_columns(
    payloads: tuple[tuple[Any, Any, Any], ...],
    table: bytes,
    enum_values: bytes,
    allocate: Callable[[int], Any],
) -> tuple[bytes, list[_Column | None] | None]:
    """Decode (data, starts, ends) payloads by a table of `FieldSpec`s.

    The result is a byte of flags for each record and, unless a record is irregular, the Arrow
    buffers for each row of the table that is stored.
    """
