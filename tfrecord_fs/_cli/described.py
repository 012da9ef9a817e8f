"""Gives `head` and `get` the values that a source's description declares."""

import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from tfrecord_fs._base.errors import CorruptRecordError, SchemaError

if TYPE_CHECKING:
    from tfrecord_fs._query.planner.declared import DeclaredColumns
    from tfrecord_fs._shards.sources.blocks import ScanBlock
    from tfrecord_fs._shards.sources.fileset import FileSet

_MOST_AT_ONCE = 1024


def declared_to_show(source: "FileSet") -> "DeclaredColumns | None":
    """The columns to show in their declared types. A pipe gets them only with --features."""
    description = source.description
    if description.is_raw or not (description.decodes_items or sys.stdout.isatty()):
        return None
    from tfrecord_fs._query.planner.declared import DeclaredColumns  # It imports Arrow.

    declared = DeclaredColumns.of(source)
    return declared if declared.schema.names or description.paths else None


def described(
    source: "FileSet", declared: "DeclaredColumns", blocks: Iterable["ScanBlock"]
) -> Iterator[dict[str, Any] | bytes]:
    """Each record's values, or its payload if that has another format."""
    # As in a dataset, the items that `features` asks for hold only the described features.
    with_others = not (source.description.decodes_items and source.description.connectors)
    size = 1  # It grows, so that a few records cost little and many are decoded together.
    for block in blocks:
        start = 0
        while start < len(block):
            part = block.cut(start, start + size)
            try:
                yield from list(declared.mappings(part, with_others))
            except (CorruptRecordError, SchemaError) as error:
                if len(part) > 1:  # The records before the faulty one are still shown.
                    size = 1
                    continue
                if isinstance(error, SchemaError):
                    raise
                yield from part.copies()
            start, size = start + len(part), min(2 * size, _MOST_AT_ONCE)
