"""Gives `head` and `get` the values that a source's description declares."""

import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from tfrecord_fs._base.errors import CorruptRecordError, OnDamage, SchemaError

if TYPE_CHECKING:
    from tfrecord_fs._formats.example.payloads import Payloads
    from tfrecord_fs._formats.message.message_type import MessageType
    from tfrecord_fs._formats.payload_format import PayloadFormat
    from tfrecord_fs._query.planner.declared import DeclaredColumns
    from tfrecord_fs._shards.sources.blocks import ScanBlock
    from tfrecord_fs._shards.sources.fileset import FileSet

_MOST_AT_ONCE = 1024


class _AsJson:
    """An `ItemDecoder` whose items are protobuf's JSON."""

    def __init__(self, message: "MessageType") -> None:
        self._message = message

    def prepare(self, payloads: "Payloads") -> Callable[[int, object], Any]:
        data, starts, ends = payloads
        return lambda row, _: self._message.to_json(data[starts[row] : ends[row]])


def _messages_as_json(
    format: "PayloadFormat", blocks: Iterable["ScanBlock"], on_damage: OnDamage | None
) -> Iterator[Any]:
    """Each message as protobuf's JSON. Those of another type are refused, not shown empty."""
    from tfrecord_fs._query.arrow.foreign import check_known_fields
    from tfrecord_fs._query.arrow.inputs import RowOrigins
    from tfrecord_fs._query.items import stream_items

    assert format.message

    def checked() -> Generator["ScanBlock", None, None]:
        for block in blocks:
            origins = RowOrigins([block.origins])
            found = format.decode_columns([block.payloads], origins.reference, [], skip_errors=True)
            check_known_fields(format, found, origins)
            yield block

    for items in stream_items(_AsJson(format.message), checked(), on_damage):
        yield from items


def declared_to_show(source: "FileSet") -> "DeclaredColumns | None":
    """The columns to show in their declared types. A pipe gets them only with --features."""
    description = source.description
    is_asked = description.decodes_items or description.format.message
    if description.is_raw or not (is_asked or sys.stdout.isatty()):
        return None
    from tfrecord_fs._query.planner.declared import DeclaredColumns  # It imports Arrow.

    declared = DeclaredColumns.of(source)
    return declared if declared.schema.names or description.paths else None


def described(
    source: "FileSet", declared: "DeclaredColumns", blocks: Iterable["ScanBlock"]
) -> Iterator[dict[str, Any] | bytes]:
    """Each record's values, or its payload if that has another format."""
    if declared.options.format.message:
        yield from _messages_as_json(declared.options.format, blocks, source.options.on_damage)
        return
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
