"""A source's description as JSON in a saved view, and back. It holds no code."""

import base64
import json
from typing import Any

import pyarrow as pa

from tfrecord_fs._formats.connectors.describing import describe_features
from tfrecord_fs._formats.connectors.layout import class_labels, leaves, select
from tfrecord_fs._formats.connectors.leaves import Stored
from tfrecord_fs._formats.connectors.parsing import parse_features
from tfrecord_fs._shards.sources.description import Description
from tfrecord_fs._shards.sources.keywords import TableShape


def description_to_json(description: Description, schema: pa.Schema | None) -> dict[str, Any]:
    """`schema` has the types of the description's `schema` argument, if it has one."""
    shape = dict(description.table_shape)
    shape |= dict.fromkeys(shape.keys() & {"lists", "nested"}, True)
    if schema is not None:
        is_whole = isinstance(shape["schema"], pa.Schema)
        shape["schema"] = {"ipc": base64.b64encode(schema.serialize()).decode(), "whole": is_whole}
    document = {"table": shape, "paths": description.paths, "raw": description.is_raw}
    if message := description.format.message:
        document["message"] = message.to_document()
    root = description.connectors
    if root is not None:  # A connector that is unknown describes nothing, so it is left out.
        known = [leaf.path for leaf in leaves(root) if not isinstance(leaf.connector, Stored)]
        root = select(root, known)
        document["features"] = describe_features(root)
        document["classes"] = {"/".join(keys): x.given_names for keys, x in class_labels(root)}
    return document


def description_from_json(document: dict[str, Any]) -> Description:
    """The description that `description_to_json` stored. A malformed one raises a builtin error."""
    json.dumps(document, ensure_ascii=False).encode()  # It refuses a name that is not Unicode.
    shape, root = dict(document["table"]), None
    if unknown := shape.keys() - TableShape.__annotations__.keys():
        raise ValueError(f"it has the unknown table option {min(unknown)!r}")
    for name in shape.keys() - {"schema"}:
        is_flag = name != "columns" and shape[name] is True
        shape[name] = is_flag or _names(shape[name])
    if "schema" in shape:
        stored = shape["schema"]
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored["ipc"])))
        shape["schema"] = schema if stored["whole"] else {x.name: x.type for x in schema}
    if "features" in document:
        root = parse_features(document["features"])
        for keys, label in class_labels(root):
            if names := document["classes"]["/".join(keys)]:
                label.given_names = list(map(str, names))
    paths = None if document["paths"] is None else _names(document["paths"])
    description = Description(given=root, paths=paths, is_raw=bool(document["raw"]))
    if "message" in document:
        from tfrecord_fs._formats.message.message_type import MessageType

        message = MessageType.from_document(document["message"])
        description = description.with_message(message, decodes_items=False)
    return description.with_table_shape(shape)


def _names(stored: Any) -> tuple[str, ...]:
    names = [stored] if isinstance(stored, str) else stored
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise ValueError(f"it has {stored!r:.60} in place of a list of names")
    return tuple(names)
