"""The values of an episode that are not those of its steps."""

import copy
from collections.abc import Collection
from typing import Any

import numpy as np

from tfrecord_fs._base.budget import Budget
from tfrecord_fs._base.nesting import Keys
from tfrecord_fs._formats.connectors.decoding import ExampleDecoder
from tfrecord_fs._formats.connectors.item_layouts import Layout, layouts_of
from tfrecord_fs._formats.connectors.layout import leaves, select
from tfrecord_fs._formats.connectors.leaves import Connector, Image
from tfrecord_fs._formats.connectors.pictures import Pictures
from tfrecord_fs._formats.example.rows import StoredRecord
from tfrecord_fs._shards.sources.added import AddedColumns


class EpisodeValues:
    """Reads them once for many steps, and leaves pictures as files until an item is made.

    Args:
        root: The description of the whole record. Without one, the values are as stored.
        of_steps: The paths that belong to the steps.

    Attributes:
        names: The stored features that it needs, or None for all that are not the steps'.
    """

    def __init__(
        self,
        root: Connector | None,
        of_steps: Collection[str],
        decodes: tuple[bool, bool],
        added: AddedColumns | None,
    ) -> None:
        self._of_steps, self._added = set(of_steps), added
        self._decoder, self._pictures = None, dict[tuple[str, ...], Pictures]()
        self.names: list[str] | None = None
        self.layouts: dict[Keys, Layout] = {}
        if root is not None:
            own = [leaf for leaf in leaves(root) if leaf.path not in self._of_steps]
            chosen = select(root, [leaf.path for leaf in own])
            self._decoder = ExampleDecoder(chosen, False, decodes[1])
            self.names, self.layouts = self._decoder.names, dict(layouts_of(chosen, *decodes))
            images = {x.keys: x.connector for x in own if isinstance(x.connector, Image)}
            self._pictures = {keys: Pictures(image) for keys, image in images.items() if decodes[0]}
        self.has_pictures = bool(self._pictures)

    def read(self, record: StoredRecord, number: int, budget: Budget) -> dict[str, Any]:
        if self._decoder:
            values = self._decoder.decode(record, budget)
        else:
            values = {name: x for name, x in sorted(record.items()) if name not in self._of_steps}
        if self._added:
            values |= self._added.take(np.array([number])).to_pylist()[0]
        return values

    def item(self, values: dict[str, Any]) -> dict[str, Any]:
        """A copy of what `read` gave, with its pictures decoded."""
        item = _copied(values)
        for (*outer, name), pictures in self._pictures.items():
            parent = item
            for key in outer:
                parent = parent[key]
            parent[name] = pictures.decoded(parent[name], 0)
        return item


def _copied(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copied(inner) for key, inner in value.items()}
    return list(map(_copied, value)) if isinstance(value, list) else copy.copy(value)
