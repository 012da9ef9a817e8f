"""What kind of field a descriptor declares, in every version of protobuf."""

from typing import Any


def is_repeated(field: Any) -> bool:
    """Protobuf 5 has only `label`, and protobuf 7 only `is_repeated`."""
    return field.is_repeated if hasattr(field, "is_repeated") else field.label == 3


def is_required(field: Any) -> bool:
    return field.is_required if hasattr(field, "is_required") else field.label == 2


def is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)
