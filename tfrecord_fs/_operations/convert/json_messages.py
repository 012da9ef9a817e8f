"""Reads and writes messages as JSON Lines in protobuf's own JSON, which `head` prints too."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
from google.protobuf import json_format

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._formats.example.json_form import JsonStyle
from tfrecord_fs._formats.example.payloads import RecordRef, pack
from tfrecord_fs._formats.message.columns import Column, arrow_schema, choose_columns
from tfrecord_fs._formats.message.decoding import decode_payloads
from tfrecord_fs._formats.message.message_type import MessageType
from tfrecord_fs._operations.convert.json_lines import documents_in
from tfrecord_fs._query.arrow.encode import Rows
from tfrecord_fs._query.schemas.hive import folder_values
from tfrecord_fs._query.schemas.options import RECORD
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._storage.store import File

_BATCH_BYTES = 4 * MIB


def write_json_messages(
    message: MessageType,
    names: Sequence[str],
    batches: Iterable[pa.RecordBatch],
    emit: Callable[[bytes], object],
) -> None:
    """Write the chosen fields of each batch's `__record`, and then its columns that are none."""
    fields = choose_columns(message, tuple(filter(message.declares, names)))
    others = [name for name in names if not message.declares(name)]
    encode = JsonStyle().text
    for batch in batches:
        columns = {name: batch[name].to_pylist() for name in others}
        lines = []
        for row, payload in enumerate(batch[RECORD].to_pylist()):
            document = _chosen(message.to_json(payload), fields)
            if others:
                document |= {name: values[row] for name, values in columns.items()}
            lines.append(encode(document) + "\n")
        emit("".join(lines).encode())


def _chosen(value: Any, columns: Sequence[Column]) -> Any:
    """A message's JSON with only these fields."""
    if not isinstance(value, dict):  # A well-known type has a form of its own.
        return value
    return {
        x.field.name: _branches(value[x.field.name], x) for x in columns if x.field.name in value
    }


def _branches(value: Any, column: Column) -> Any:
    inner = column.children[1] if column.is_map else column
    if not inner.children or inner.field.message_type.file.package == "google.protobuf":
        return value
    if column.is_map:
        return {key: _chosen(item, inner.children) for key, item in value.items()}
    if column.is_repeated:
        return [_chosen(item, inner.children) for item in value]
    return _chosen(value, inner.children)


def read_json_messages(
    source: FileSet,
    message: MessageType,
    columns: Sequence[str] | None,
    keys: Mapping[str, pa.DataType],
) -> Rows:
    """The lines as rows. `keys` has the types of the columns that folder names give."""
    keys = {name: x for name, x in keys.items() if columns is None or name in columns}
    names = None if columns is None else [name for name in columns if name not in keys]
    fields = [field for field in arrow_schema(message, names) if field.name not in keys]
    schema = pa.schema([*fields, *keys.items()])

    def batch(file: File, payloads: list[bytes], first: int) -> pa.RecordBatch:
        arrays = decode_payloads(
            message, [pack(payloads)], lambda row: RecordRef(first + row, file.url), names
        ).arrays
        for key, data_type in keys.items():
            value = pa.scalar(folder_values(file).get(key), pa.string()).cast(data_type)
            arrays[key] = pa.repeat(value, len(payloads))
        return pa.record_batch([arrays[name] for name in schema.names], schema=schema)

    def batches() -> Iterator[pa.RecordBatch]:
        for file in source.files:
            payloads, size, first = list[bytes](), 0, 0
            options = source.options
            for location, line, document in documents_in(file, options.codec, options.on_damage):
                document = {name: x for name, x in document.items() if name not in keys}
                payloads.append(_payload(message, document, columns is not None, location))
                if (size := size + len(line)) >= _BATCH_BYTES:
                    yield batch(file, payloads, first)
                    payloads, size, first = [], 0, first + len(payloads)
            if payloads:
                yield batch(file, payloads, first)

    return Rows(schema, batches(), None)


def _payload(message: MessageType, document: Any, skips_unknown: bool, location: str) -> bytes:
    try:
        parsed = json_format.ParseDict(
            document, message.message_class(), skips_unknown, message.descriptor.file.pool
        )
    except (json_format.Error, RecursionError) as error:
        cause = str(error).splitlines()[0][:300]
        raise SchemaError(f"{location}: it is not the JSON of {message.name}: {cause}") from None
    return parsed.SerializePartialToString()
