"""Gives out a record's values as files: pictures and sounds to show, and anything to save."""

import io
import json
import re
from typing import Any
from urllib.parse import urlencode

import numpy as np

from tfrecord_fs._datasets.html.media import wav_file
from tfrecord_fs._datasets.html.record import NULL, Pixels, Record, Samples, is_nested, stored_form
from tfrecord_fs._datasets.html.values import Address
from tfrecord_fs._formats.example.json_form import to_json
from tfrecord_fs._formats.media.content import content_of

OPAQUE = "application/octet-stream"
_SUFFIXES = {"JPEG": "jpg", "text": "txt", "empty": "txt", "gzip": "gz", "NumPy": "npy"}
_SUFFIXES |= dict.fromkeys(["binary", "serialized tensor"], "bin")


class ServerLinks:
    """The addresses under which the server gives out the values of one split.

    A browser keeps pictures by their address, so each edition of the files has its own.
    """

    def __init__(self, split: str | None, edition: int, of_covers: bool = False) -> None:
        self._common = {"edition": edition} | ({"split": split} if split else {})
        if of_covers:
            self._common["cover"] = 1

    def media(self, address: Address, value: Any, edge: int | None) -> str:
        # Thumbnails have twice the pixels, for dense screens.
        return "media?" + self._query(address) + (f"&edge={2 * edge}" if edge else "")

    def download(self, address: Address) -> str:
        return "download?" + self._query(address)

    def _query(self, address: Address) -> str:
        at = ",".join(map(str, address.indices))
        query = {"record": address.position, "feature": address.feature, "at": at}
        return urlencode(query | self._common)


def value_at(record: Record, address: Address) -> Any:
    """The value or the list that an address names, or a `LookupError`."""
    value = record.features.get(address.feature)
    for index in address.indices:
        value = value[index] if is_nested(value) and index < len(value) else None  # type: ignore[index, arg-type]
    if value is None:
        raise LookupError(f"Record {address.position:,} has no such value.")
    return value


def saved_name(record: Record, address: Address) -> str:
    """A file's name without its suffix: the record, the feature, and the step or the item."""
    parts = ["record", str(record.position), re.sub(r"[^\w-]+", "_", address.feature)[:100]]
    if address.feature in record.hints.stepped and address.indices:
        parts.append("step")
    elif len(record.features[address.feature]) == 1 and len(address.indices) == 1:
        return "-".join(parts)
    return "-".join([*parts, *map(str, address.indices)])


def saved_file(value: Any) -> tuple[bytes, str]:
    """A file with exactly the stored values, and its suffix."""
    if isinstance(value, Pixels) and isinstance(value.stored, bytes):
        return value.stored, "raw"
    if isinstance(value, Samples) and value.rate and _is_pcm(value.stored):
        return wav_file(value.stored, value.rate), "wav"
    value = stored_form(value)
    if isinstance(value, np.ndarray):
        with io.BytesIO() as buffer:
            np.save(buffer, value)
            return buffer.getvalue(), "npy"
    value = value.encode(errors="replace") if isinstance(value, str) else value
    if isinstance(value, bytes):
        content = content_of(value)
        # A browser would run saved markup when the file is opened.
        return value, "txt" if content.family == "markup" else _SUFFIXES.get(
            content.name, content.name.lower()
        )
    return json.dumps(to_json(_plain(value)), default=str).encode(), "json"


def _is_pcm(samples: Any) -> bool:
    return samples.dtype.kind == "i" and bool((samples.astype(np.int16) == samples).all())


def _plain(value: Any) -> Any:
    value = stored_form(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if value is NULL:
        return None
    return list(map(_plain, value)) if isinstance(value, list) else value
