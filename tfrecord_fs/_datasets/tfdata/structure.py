"""Converts between nested elements and flat lists of their components.

A spec has the same structure as its elements, with a `ComponentSpec` for each component. Components
are stored depth first, and a dictionary's are in the order of its sorted keys. `None` has no
component.
"""

import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._formats.tensors.variants import is_ragged, is_sparse

Spec: TypeAlias = Any
Builder: TypeAlias = Callable[[Sequence[Any]], Any]


def is_named(value: object) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields")


def _children(value: Any) -> dict[Any, Any] | None:
    """A container's children in stored order, or None if the value is a component.

    As in tf.data, a list is a component and not a container.
    """
    if value is None:
        return {}
    if isinstance(value, tuple):
        if not is_named(value):
            return dict(enumerate(value))
        return None if is_sparse(value) or is_ragged(value) else value._asdict()  # type: ignore[attr-defined]
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) for key in value):
            raise SchemaError(f"the keys of a dictionary must be strings, not {list(value)}")
        return {key: value[key] for key in sorted(value)}
    return None


def flatten(element: Any) -> tuple[list[Any], object]:
    """Return an element's components, and an outline that compares equal for equal structures."""
    components: list[Any] = []

    def outline(value: Any) -> object:
        children = _children(value)
        if children is None:
            components.append(value)
            return ...
        if value is None:
            return None
        inner = {key: outline(child) for key, child in children.items()}
        return tuple(inner.values()) if type(value) is tuple else inner

    return components, outline(element)


def paths(element: Any, prefix: str = "") -> Iterator[str]:
    """Yield the subscripts that lead to each component, such as `[0]['image']`."""
    children = _children(element)
    if children is None:
        yield prefix
    for key, child in (children or {}).items():
        yield from paths(child, f"{prefix}[{key!r}]")


def builder(model: Any, positions: Iterator[int] | None = None) -> Builder:
    """Return a function that nests flat components like `model`, a spec or an element."""
    positions = positions or itertools.count()
    children = _children(model)
    if children is None:
        return operator.itemgetter(next(positions))
    if model is None:
        return lambda components: None
    builders = {key: builder(child, positions) for key, child in children.items()}
    if isinstance(model, Mapping):
        return lambda components: {key: build(components) for key, build in builders.items()}
    make = type(model)._make if is_named(model) else tuple
    return lambda components: make([build(components) for build in builders.values()])
