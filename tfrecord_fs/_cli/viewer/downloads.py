"""Gives out a record's values as files: pictures and sounds to show, and anything to save."""

import json
from typing import Any
from urllib.parse import urlencode

import numpy as np

from tfrecord_fs._datasets.html.media import MediaFile, media_file
from tfrecord_fs._datasets.html.record import Pixels, Record, Samples, is_nested
from tfrecord_fs._datasets.html.values import Address
from tfrecord_fs._formats.example.json_form import to_json

OPAQUE = "application/octet-stream"


class ServerLinks:
    """The addresses under which the server gives out values."""

    def media(self, address: Address, value: Any, edge: int | None) -> str:
        # Thumbnails have twice the pixels, for dense screens.
        return "media?" + _query(address) + (f"&edge={2 * edge}" if edge else "")

    def download(self, address: Address) -> str:
        return "download?" + _query(address)


def _query(address: Address) -> str:
    at = ",".join(map(str, address.indices))
    return urlencode({"record": address.position, "feature": address.feature, "at": at})


def value_at(record: Record, address: Address) -> Any:
    """The value or the list that an address names, or a `LookupError`."""
    value = record.features.get(address.feature)
    for index in address.indices:
        value = value[index] if is_nested(value) and index < len(value) else None  # type: ignore[index, arg-type]
    if value is None:
        raise LookupError(f"Record {address.position:,} has no such value.")
    return value


def saved_file(value: Any) -> MediaFile:
    """Bytes as they are stored, and lists as JSON."""
    if isinstance(value, Pixels | Samples | bytes) and (file := media_file(value)):
        return file
    if isinstance(value, bytes):
        return MediaFile(OPAQUE, value)
    return MediaFile("application/json", json.dumps(to_json(_plain(value)), default=str).encode())


def _plain(value: Any) -> Any:
    if isinstance(value, Pixels | Samples):
        value = value.array
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return list(map(_plain, value)) if isinstance(value, list) else value
