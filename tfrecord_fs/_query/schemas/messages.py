"""The table of a source of protobuf messages. Their type decides it, so no record is sampled."""

from collections.abc import Mapping
from dataclasses import replace

import pyarrow as pa

from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._formats.payload_format import PayloadFormat
from tfrecord_fs._query.schemas.options import SPECIAL_TYPES, TableOptions
from tfrecord_fs._query.schemas.unifying import as_text


def with_message(options: TableOptions, format: PayloadFormat) -> TableOptions:
    """The options without those that shape Examples. A struct is no longer built from features."""
    parts = {x for name, y in options.assembled.items() for x in y.features if x != name}
    overrides = {name: x for name, x in options.overrides.items() if name not in parts}
    shape = {"all_text": False, "lists": False, "nested": False}
    return replace(options, overrides=overrides, assembled={}, format=format, **shape)  # type: ignore[arg-type]


def message_schema(
    options: TableOptions, folders: Mapping[str, pa.DataType], url: str
) -> pa.Schema:
    """The chosen fields, and the columns of folder names, origins and `with_columns`."""
    from tfrecord_fs._formats.message.columns import arrow_schema

    message = options.format.message
    assert message
    others = {name: x for name, x in folders.items() if not message.declares(name)}
    others |= {name: options.overrides[name] for name in options.added_names}
    others |= {name: SPECIAL_TYPES[name] for name in options.specials}
    chosen = options.columns and [name for name in options.columns if name not in others]
    try:
        fields = {field.name: field for field in arrow_schema(message, chosen)}
        for name in options.text_names.union(options.overrides) - others.keys() - fields.keys():
            if options.columns is None or "." in name:
                arrow_schema(message, [name])
                raise SchemaError(f"schema and text take top fields, and {name!r} is none")
    except SchemaError as error:
        raise SchemaError(f"{url}: {error}") from None
    for name in options.text_names & fields.keys():
        fields[name] = fields[name].with_type(as_text(name, fields[name].type))
    fields |= {name: pa.field(name, data_type) for name, data_type in others.items()}
    tops = (x if x in others else x.partition(".")[0] for x in options.columns or ())
    names = fields if options.columns is None else dict.fromkeys(tops)
    return pa.schema(
        fields[name].with_type(options.overrides.get(name, fields[name].type)) for name in names
    )
