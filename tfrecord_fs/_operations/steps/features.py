"""Which features of an episode belong to its steps, and how each is read for a window."""

import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tfrecord_fs._base.budget import Budget
from tfrecord_fs._base.errors import LimitError
from tfrecord_fs._base.nesting import Keys
from tfrecord_fs._formats.connectors.decoding import LeafReader
from tfrecord_fs._formats.connectors.item_layouts import Layout, layout_of
from tfrecord_fs._formats.connectors.layout import Leaf, SiblingLengths, is_within, leaves
from tfrecord_fs._formats.connectors.leaves import Connector, Image
from tfrecord_fs._formats.connectors.pictures import Pictures
from tfrecord_fs._formats.connectors.tensors import StoredRecord, Values
from tfrecord_fs._operations.steps.record_columns import RecordColumns
from tfrecord_fs._shards.index.format import Int64s

MOST_OFFSETS = 1 << 16


class Typed(NamedTuple):
    """A leaf of a table's column. Its values are read for a whole episode at once."""

    keys: Keys
    columns: RecordColumns


@dataclass(frozen=True, eq=False)
class StepFeature:
    """A feature that has a value for each step.

    Attributes:
        name: Its stored name, which filters use.
        keys: Its place in an item.
        leaf: Its connector. A feature list without one is given as it is stored.
        typed: Where a stored or given schema has it, if that converts its values.
        offsets: Its window, or None if it has no extra axis.
    """

    name: str
    keys: tuple[str, ...]
    leaf: Leaf | None = None
    typed: Typed | None = None
    offsets: Int64s | None = None
    decodes_files: bool = True

    @property
    def path(self) -> str:
        return "/".join(self.keys)

    @property
    def stored_names(self) -> list[str]:
        if self.typed:
            return [self.name, *self.typed.columns.names]
        return self.leaf.stored_names if self.leaf else [self.name]

    @property
    def per_step(self) -> int:
        """How many stored values each step has, or 0 if that varies."""
        if self.leaf is None:
            return 0 if self.typed else 1
        return 0 if len(self.leaf.stored_names) > 1 else self.leaf.stored_per_value

    @property
    def counter(self) -> tuple[str, int] | None:
        """A stored feature that tells the number of steps, and how many values a step has in it."""
        if self.leaf and len(self.leaf.lengths) > 1:
            return self.leaf.row_length_names(self.leaf.parts[0])[0], 1
        per_step = 1 if self.leaf is None or self.leaf.stores_shape else self.per_step
        return (self.stored_names[0], per_step) if per_step else None

    @property
    def layout(self) -> Layout | None:
        window = () if self.offsets is None else (len(self.offsets),)
        if self.typed:
            whole = self.typed.columns.layouts[self.typed.keys]
            return whole._replace(dimensions=(*window, *whole.dimensions[1:]))
        if self.leaf is None:
            return Layout((*window, None))
        return layout_of(self.leaf, (*window, *self.leaf.lengths[1:]), self.decodes_files)

    @property
    def pictures(self) -> Pictures | None:
        image = self.leaf.connector if self.leaf else None
        return Pictures(image) if isinstance(image, Image) and self.decodes_files else None


class StepReader:
    """Decodes a feature's steps, and leaves pictures as their files. A misfit is a `ValueError`."""

    def __init__(self, feature: StepFeature) -> None:
        self._name, self._whole, self._some = feature.stored_names[0], None, None
        if leaf := feature.leaf:
            decodes = feature.decodes_files and not isinstance(leaf.connector, Image)
            self._whole = LeafReader(leaf, decodes)
            self._some = LeafReader(replace(leaf, lengths=(None, *leaf.lengths[1:])), decodes)

    def whole(self, record: StoredRecord, budget: Budget) -> Any:
        """An array or a list with one entry for each step of the record."""
        if self._whole is None:
            return list(map(_as_array, record.get(self._name, [])))
        return self._whole.read(record, budget, SiblingLengths())

    def some(self, values: Values, budget: Budget) -> Any:
        """The same for the stored values of some consecutive steps."""
        if self._some is None:
            return list(map(_as_array, values))
        return self._some.read({self._name: values}, budget, SiblingLengths())


def _as_array(values: Values) -> Any:
    return np.fromiter(values, object, len(values)) if isinstance(values, list) else values


def sequences_of(root: Connector | None) -> list[str]:
    """The paths of a description's outermost sequences."""
    found = (leaf.sequences[0] for leaf in leaves(root) if leaf.sequences) if root else ()
    return list(dict.fromkeys(found))


def described_steps(root: Connector, path: str) -> list[StepFeature]:
    """The leaves of the sequence at a path, named without that prefix."""
    depth = path.count("/") + 1 if path else 0
    own = [leaf for leaf in leaves(root) if leaf.sequences[:1] == (path,)]
    return [StepFeature(leaf.path, leaf.keys[depth:] or leaf.keys[-1:], leaf) for leaf in own]


def checked_window(window: Mapping[str, Iterable[int]] | None) -> dict[str, Int64s]:
    if not isinstance(window, Mapping | None):
        raise TypeError(
            f'window maps paths to offsets, as {{"action": range(8)}} does, not {window!r}'
        )
    checked = {}
    for path, offsets in (window or {}).items():
        if not isinstance(offsets, Iterable) or isinstance(offsets, str):
            raise TypeError(
                f"window gives {path!r} a list of offsets such as [-1, 0], not {offsets!r}"
            )
        listed = [operator.index(x) for x, _ in zip(offsets, range(MOST_OFFSETS + 1), strict=False)]
        if len(listed) > MOST_OFFSETS:
            raise LimitError(f"the window of {path!r} has more than {MOST_OFFSETS:,} offsets")
        if not listed:
            raise ValueError(f"the window of {path!r} has no offsets")
        checked[path] = np.array([max(min(x, 1 << 60), -1 << 60) for x in listed], np.int64)
    return checked


def with_windows(features: list[StepFeature], window: Mapping[str, Int64s]) -> list[StepFeature]:
    """The features, each with the offsets of the longest path that it is under."""
    for path in window:
        if not path or not any(is_within(feature.path, path) for feature in features):
            known = ", ".join(feature.path for feature in features[:100])
            raise ValueError(f"window names {path!r}, but the steps have {known}")

    def offsets(feature: StepFeature) -> Int64s | None:
        paths = [path for path in window if is_within(feature.path, path)]
        return window[max(paths, key=len)] if paths else None

    return [replace(feature, offsets=offsets(feature)) for feature in features]
