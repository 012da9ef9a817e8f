"""Tells the format of a conversion's source and target."""

from collections.abc import Sequence
from typing import Literal, TypeAlias, get_args

from tfrecord_fs._formats.compression.codecs import split_suffix
from tfrecord_fs._formats.media.content import starts_as_json
from tfrecord_fs._operations.convert.parquet import MAGIC
from tfrecord_fs._operations.convert.pipes import HEAD_BYTES
from tfrecord_fs._storage.store import File

Format: TypeAlias = Literal["tfrecord", "parquet", "jsonl"]

_FORMAT_OF_SUFFIX: dict[str, Format] = {
    "parquet": "parquet",
    "parq": "parquet",
    "pq": "parquet",
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "json": "jsonl",
}
_OTHER_SUFFIXES = ("csv", "tsv", "arrow", "feather", "orc", "avro", "xlsx")


def checked_format(name: Format | None) -> Format | None:
    if name is not None and name not in get_args(Format):
        raise ValueError(f"a format is one of {', '.join(get_args(Format))}, not {name!r}")
    return name


def format_of_name(name: str) -> Format | None:
    suffix = split_suffix(name.rstrip("/"))[0].rpartition(".")[2].lower()
    if suffix in _OTHER_SUFFIXES:
        raise ValueError(f"a .{suffix} file is none of the formats: {', '.join(get_args(Format))}")
    return _FORMAT_OF_SUFFIX.get(suffix)


def format_of_files(files: Sequence[File]) -> Format:
    first = files[0]
    if named := format_of_name(first.url):
        return named
    size = min(first.size or 0, HEAD_BYTES) if first.seekable else 0
    head = first.store.read(first, 0, size) if size else b""
    return "parquet" if head.startswith(MAGIC) else "jsonl" if starts_as_json(head) else "tfrecord"
