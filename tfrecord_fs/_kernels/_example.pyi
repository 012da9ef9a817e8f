"""The Example kernels. They take the ordinary encoding only, and leave the rest to protobuf."""

from collections.abc import Callable
from typing import Any, TypeAlias

# (data, starts, ends): payload `i` is `data[starts[i]:ends[i]]`, and the offsets are int64s.
_Run: TypeAlias = tuple[Any, Any, Any]
# (name, kind, depth, defining row, rows not null, steps, values, the buffers of `layout.h`)
_Column: TypeAlias = tuple[bytes, int, int, int, int, int, int, tuple[Any, ...]]

def decode_columns(
    runs: tuple[_Run, ...],
    names: tuple[bytes, ...] | None,
    max_features: int,
    allocate: Callable[[int], Any],
    fills: bool,
) -> list[_Column] | bytes | None:
    """The columns of these names, or of all names, that occur in the runs.

    Without `fills` they are only measured, and have no buffers.
    If rows are irregular, a byte for each row that is 1 for those. None for too many features.
    """

def encode_columns(
    columns: tuple[tuple[Any, ...], ...], rows: int, allocate: Callable[[int], Any]
) -> tuple[Any, Any]:
    """A buffer of Examples and their `rows + 1` offsets, from (name, kind, *buffers) columns."""

def decode_mapping(payload: Any, max_features: int, only: str = ...) -> dict[str, list[Any]] | None:
    """All features, or the one named. None if the payload is irregular."""

def decode_mappings(run: _Run, max_features: int) -> list[dict[str, list[Any]] | None]:
    """`decode_mapping` for each payload."""

def encode_mapping(mapping: object, max_features: int) -> bytes | None:
    """The Example, or None unless this is a dict of scalars, flat lists and flat arrays."""
