"""Settles which values a dataset's batches have, and whether they can be decoded by columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from tfrecord_fs._base.nesting import Keys
from tfrecord_fs._datasets.batches.reading import ColumnReader
from tfrecord_fs._datasets.combining import CombinedDataset, sources_of
from tfrecord_fs._datasets.dataset.base import (
    decoder_of,
    is_mapped,
    query_of,
    source_of,
    view_of,
    with_records,
)
from tfrecord_fs._datasets.dataset.dataset import Dataset
from tfrecord_fs._datasets.dataset.errors import NotATableError
from tfrecord_fs._formats.connectors.decoding import ExampleDecoder
from tfrecord_fs._formats.connectors.item_layouts import Layout, Layouts, layouts_of
from tfrecord_fs._formats.connectors.layout import Leaf, is_within, leaves
from tfrecord_fs._formats.connectors.leaves import Image
from tfrecord_fs._formats.connectors.pictures import Pictures
from tfrecord_fs._operations.steps.steps import Steps
from tfrecord_fs._query.arrow.numpy_columns import (
    Column,
    batch_columns,
    layouts_in,
    row_of,
)
from tfrecord_fs._query.schemas.options import INDEX
from tfrecord_fs._query.schemas.taking import takeable_schema
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.sources.added import AddedColumns


@dataclass(frozen=True)
class TableColumns:
    """The columns of a dataset that is a table.

    Attributes:
        keys: Where a described column belongs in an item. Any other is at the top.
    """

    reader: ColumnReader
    keys: Mapping[str, Keys]
    pictures: Mapping[Keys, Pictures]
    layouts: Layouts

    def columns(self, batch: pa.RecordBatch) -> dict[Keys, Column]:
        return batch_columns(batch, self.keys)


@dataclass(frozen=True)
class ItemColumns:
    """The values of a dataset that is no table: those of its items, and any added columns."""

    names: tuple[str, ...] | None
    layouts: Layouts
    added: AddedColumns | None

    def of(self, items: list[Any], numbers: Int64s) -> list[Any]:
        """The items with their added columns, and with only the chosen values."""
        if not items or not isinstance(items[0], Mapping):
            if items and self.names is not None:
                raise TypeError(f"columns chooses among keys, but an item is {items[0]!r:.80}")
            return list(items)
        extras = batch_columns(self.added.take(numbers)) if self.added else {}
        if self.names and INDEX in self.names:
            extras[INDEX,] = Column(numbers)
        if extras:
            items = [{**row_of(extras, row), **item} for row, item in enumerate(items)]
        return list(items) if self.names is None else [_chosen(x, self.names) for x in items]


def table_columns(dataset: Dataset, names: tuple[str, ...] | None) -> TableColumns | None:
    """How to decode a dataset by columns, or None if only its items tell what it holds."""
    sources = sources_of(dataset)
    decoders = [decoder_of(x) for x in sources if not isinstance(x, CombinedDataset)]
    described = [x for x in decoders if isinstance(x, ExampleDecoder)]
    if any(map(is_mapped, sources)) or not _is_table(dataset):
        return None
    shape: dict[str, Any] = {} if names is None else {"columns": names}
    own: dict[str, Leaf] = {}
    if described:
        first, description = described[0], source_of(dataset).description
        forms = [(x.features, x.decode_images, x.decode_audio) for x in described]
        own = {leaf.path: leaf for leaf in leaves(first.features)}
        is_same = len(described) == len(decoders) and all(x == forms[0] for x in forms)
        if not is_same or not all(_has_column(x, first) for x in own.values()):
            return None
        added = description.added.schema.names if description.added else []
        asked = names or description.table_shape.get("columns") or [*own, *added]
        paths = ([path for path in own if is_within(path, name)] or [name] for name in asked)
        shape["columns"] = tuple(dict.fromkeys(path for some in paths for path in some))
    query = query_of(dataset, shape)
    # Naming the columns leaves out a rare feature that the sample missed, as `schema` does.
    schema = query.schema().select(query.schema().schema.names)
    if not schema.schema.names:
        raise ValueError(f"{dataset!r} has no columns to make batches of")
    schema = replace(schema, schema=takeable_schema(schema.schema))  # The shuffle takes rows.
    reader = ColumnReader(query, schema, view_of(dataset).records, skips_misfits=bool(described))
    own = {path: leaf for path, leaf in own.items() if path in schema.schema.names}
    pictures: dict[Keys, Pictures] = {
        leaf.keys: Pictures(leaf.connector)
        for leaf in own.values()
        if isinstance(leaf.connector, Image) and described[0].decode_images
    }
    keys = {path: leaf.keys for path, leaf in own.items()}
    layouts = layouts_in(schema.schema, keys)
    return TableColumns(reader, keys, pictures, {**layouts, **item_layouts(dataset)})


def cheapest_steps(
    dataset: Dataset, names: tuple[str, ...] | None, leaves_files: bool
) -> tuple[Dataset, Mapping[Keys, Pictures]]:
    """A dataset of steps with only these values, and any pictures that it leaves as files.

    Those are then decoded straight into a batch's array. Any other dataset stays as it is.
    """
    sources = sources_of(dataset)
    own = [view_of(x).records for x in sources if not isinstance(x, CombinedDataset)]
    steps = [x if names is None else x.choosing(names) for x in own if isinstance(x, Steps)]
    if any(map(is_mapped, sources)) or len(steps) < len(own):
        return dataset, {}
    images = [{keys: x.image for keys, x in source.pictures.items()} for source in steps]
    leaves_files = leaves_files and all(x == images[0] for x in images)
    changed = iter([source.with_files() for source in steps] if leaves_files else steps)
    return with_records(dataset, lambda _: next(changed)), steps[0].pictures if leaves_files else {}


def item_columns(dataset: Dataset, names: tuple[str, ...] | None) -> ItemColumns:
    added = source_of(dataset).description.added if _is_table(dataset) else None
    layouts = layouts_in(added.schema) if added else {}
    return ItemColumns(names, {**layouts, **item_layouts(dataset)}, added)


def item_layouts(dataset: Dataset) -> Layouts:
    layouts: dict[Keys, Layout] = {}
    for source in sources_of(dataset):
        if isinstance(decoder := decoder_of(source), ExampleDecoder):
            layouts |= layouts_of(decoder.features, decoder.decode_images, decoder.decode_audio)
        layouts |= getattr(view_of(source).records, "layouts", {})
    return layouts


def _is_table(dataset: Dataset) -> bool:
    try:
        source_of(dataset)
    except NotATableError:
        return False
    return True


def _has_column(leaf: Leaf, decoder: ExampleDecoder) -> bool:
    """Whether a table's column has a leaf's values as its items do, pictures aside."""
    if leaf.obstacle:
        return False
    if leaf.is_file:
        return isinstance(leaf.connector, Image) or not decoder.decode_audio
    dtype = leaf.connector.dtype  # type: ignore[attr-defined]
    return dtype.kind != "c" and dtype.name != "bfloat16"


def _chosen(item: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """The values at these keys or paths."""
    chosen: dict[str, Any] = {}
    for name in names:
        source, target = item, chosen
        while name not in source:
            key, _, rest = name.partition("/")
            if not isinstance(source.get(key), Mapping):
                raise ValueError(f"columns names {name!r}, but an item has only {list(source)}")
            source, target, name = source[key], target.setdefault(key, {}), rest
        target[name] = source[name]
    return chosen
