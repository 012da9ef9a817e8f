"""What a description says of each value in an item, so that no batch's keys depend on its rows."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tfrecord_fs._base.nesting import Keys
from tfrecord_fs._formats.connectors.layout import Leaf, leaves
from tfrecord_fs._formats.connectors.leaves import Connector, Image, Shape, Tensor


class Layout(NamedTuple):
    """The dimensions of a value, with None for a list whose length is not declared.

    The dimensions of a picture are no lists, so a picture adds only its `picture_rank`. `dtype` and
    `blank` serve a batch in which no item has the value.
    """

    dimensions: Shape
    picture_rank: int = 0
    dtype: np.dtype[Any] | None = None
    blank: str | bytes | None = None

    @property
    def levels(self) -> list[bool]:
        """For each dimension up to the last undeclared one, whether it is undeclared."""
        flags = [size is None for size in self.dimensions]
        while flags and not flags[-1]:
            flags.pop()
        return flags


Layouts: TypeAlias = Mapping[Keys, Layout]


def layout_of(leaf: Leaf, outer: Shape, is_decoded: bool) -> Layout | None:
    """The layout of a leaf inside lists of the `outer` lengths. `is_decoded` is for files."""
    connector = leaf.connector
    if leaf.obstacle:
        return None
    if leaf.is_file and not is_decoded:
        return Layout(outer)
    if isinstance(connector, Image):
        return Layout(outer, len(connector.shape))
    assert isinstance(connector, Tensor)
    blank = b"" if connector.dtype.kind == "O" else None
    return Layout((*outer, *connector.shape), 0, connector.dtype, blank)


def layouts_of(root: Connector, images: bool, audio: bool) -> Layouts:
    found = (
        (x.keys, layout_of(x, x.lengths, images if isinstance(x.connector, Image) else audio))
        for x in leaves(root)
    )
    return {keys: layout for keys, layout in found if layout}
