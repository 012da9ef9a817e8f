"""Values in nested dicts and tuples, each addressed by its keys."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

Keys: TypeAlias = tuple[str | int, ...]


def name_of(keys: Keys) -> str:
    return "/".join(map(str, keys))


def nested(values: Mapping[Keys, Any]) -> Any:
    """The values in nested dicts, or in tuples where the keys are positions."""
    try:
        flat = {key: value for (key,), value in values.items()}
    except ValueError:  # Some keys are deeper, or the item is a single value.
        if () in values:
            return values[()]
        inner: dict[Any, dict[Keys, Any]] = {}
        for keys, value in values.items():
            inner.setdefault(keys[0], {})[keys[1:]] = value
        flat = {key: nested(own) for key, own in inner.items()}
    return tuple(flat.values()) if type(next(iter(flat), None)) is int else flat


def free_name(name: str, suffix: str, is_taken: Callable[[str], bool]) -> str:
    """A generated key. It has a `#` for its underscore if a real feature has that name."""
    return f"{name}#{suffix}" if is_taken(f"{name}_{suffix}") else f"{name}_{suffix}"
