"""The values of an episode that are not those of its steps."""

import copy
from collections.abc import Collection
from typing import Any

from tfrecord_fs._base.budget import Budget
from tfrecord_fs._base.nesting import Keys, nested
from tfrecord_fs._formats.connectors.decoding import ExampleDecoder
from tfrecord_fs._formats.connectors.item_layouts import Layout, layouts_of
from tfrecord_fs._formats.connectors.layout import leaves, select
from tfrecord_fs._formats.connectors.leaves import Connector, Image
from tfrecord_fs._formats.connectors.pictures import Pictures
from tfrecord_fs._operations.steps.record_columns import RecordColumns
from tfrecord_fs._operations.steps.values import Fetched


class EpisodeValues:
    """Reads them once for many steps, and leaves pictures as files until an item is made.

    Args:
        root: The description of the whole record, if there is one.
        of_steps: The paths in it that belong to the steps.
        columns: The values that it does not describe, such as added columns.

    Attributes:
        names: The stored features that it needs.
    """

    def __init__(
        self,
        root: Connector | None,
        of_steps: Collection[str],
        decodes: tuple[bool, bool],
        columns: RecordColumns | None,
    ) -> None:
        self._columns = columns
        self._decoder, self._pictures = None, dict[tuple[str, ...], Pictures]()
        self.names = list(columns.names if columns else ())
        self.layouts: dict[Keys, Layout] = dict(columns.layouts if columns else {})
        if root is not None:
            own = [leaf for leaf in leaves(root) if leaf.path not in of_steps]
            chosen = select(root, [leaf.path for leaf in own])
            self._decoder = ExampleDecoder(chosen, False, decodes[1])
            self.names += self._decoder.names or ()
            self.layouts |= layouts_of(chosen, *decodes)
            images = {x.keys: x.connector for x in own if isinstance(x.connector, Image)}
            self._pictures = {keys: Pictures(image) for keys, image in images.items() if decodes[0]}
        self.has_pictures = bool(self._pictures)

    def read(self, fetched: Fetched, number: int, budget: Budget) -> dict[str, Any]:
        values = self._decoder.decode(fetched.whole, budget) if self._decoder else {}
        if self._columns:
            values |= nested(self._columns.read(fetched.payload, number))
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
