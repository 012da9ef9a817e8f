"""Flattens nested mappings into features named `a/b`, as tables flatten their structs."""

from collections.abc import Collection, Mapping
from typing import Any

from tfrecord_fs._base.errors import SchemaError

_DEEPEST = 64


def flatten_mapping(mapping: Mapping[str, Any], above: str = "", depth: int = 0) -> dict[str, Any]:
    """A feature for each field of a mapping inside, and parallel lists for a list of mappings."""
    features: dict[str, Any] = {}
    for key, value in mapping.items():
        if not isinstance(key, str):
            inside = f" (in {above[:-1]!r})" if above else ""
            raise SchemaError(f"the name of a feature must be a string, not {key!r}{inside}")
        for name, flat in _flatten(above + key, value, depth).items():
            if features.get(name) is None:
                features[name] = flat
            elif flat is not None:
                raise SchemaError(f"two fields would both be the feature {name!r}")
    return features


def spread_empty_lists(row: dict[str, Any], members: Mapping[str, Collection[str]]) -> None:
    """Replace an empty list of mappings with an empty list for each of its `members`' features."""
    for name in members.keys() & row.keys():
        if row[name] is None or (isinstance(row[name], list) and not row[name]):
            empty = row.pop(name)
            for member in members[name]:
                row.setdefault(member, empty)  # The row may also give `name/member` by itself.


def members_of(names: Collection[str]) -> dict[str, list[str]]:
    """For each name that is also a prefix of others, the innermost of those."""
    prefixes = {name: [name[:n] for n, x in enumerate(name) if x == "/"] for name in names}
    outer = {prefix for own in prefixes.values() for prefix in own if prefix in prefixes}
    members: dict[str, list[str]] = {}
    for name in prefixes.keys() - outer:
        for prefix in outer.intersection(prefixes[name]):
            members.setdefault(prefix, []).append(name)
    return members


def _flatten(name: str, value: Any, depth: int) -> dict[str, Any]:
    if depth > _DEEPEST:
        raise SchemaError(f"feature {name[:80]!r} is nested more than {_DEEPEST} deep")
    if isinstance(value, Mapping):
        return flatten_mapping(value, name + "/", depth + 1)
    if not _holds_mappings(value, depth):
        return {name: value}
    items = [_flatten(name, item, depth + 1) for item in value]
    members = members_of({feature for item in items for feature in item})
    for item in items:
        spread_empty_lists(item, members)
    names = {x: None for item in items for x, flat in item.items() if flat is not None}
    if not names or name in names:
        problem = "mixes mappings with other values" if names else "has mappings without values"
        raise SchemaError(f"feature {name!r} cannot be written: its list {problem}")
    return {feature: [item.get(feature) for item in items] for feature in names}


def _holds_mappings(value: Any, depth: int) -> bool:
    if not isinstance(value, list | tuple) or depth > _DEEPEST:
        return False
    kinds = set(map(type, value))
    if any(issubclass(kind, Mapping) for kind in kinds):
        return True
    return not kinds.isdisjoint((list, tuple)) and any(_holds_mappings(x, depth + 1) for x in value)
