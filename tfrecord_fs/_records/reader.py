"""Streaming the records of a source."""

import contextlib
from collections.abc import Generator, Iterator
from typing import Any

from tfrecord_fs._errors import (
    CorruptRecordError,
    LimitError,
    OnDamage,
    OnError,
    SchemaError,
    damage_handler,
)
from tfrecord_fs._framing.block import RecordBlock
from tfrecord_fs._scan.stream import payloads, scan_files
from tfrecord_fs._storage.connect import Options
from tfrecord_fs._storage.listing import Source, resolve


def read_records(
    source: Source,
    *,
    compression: str | None = "infer",
    storage_options: Options = None,
    filesystem: Any = None,
    on_error: OnError = "raise",
    progress: bool | None = None,
    checksums: bool = True,
) -> Iterator[bytes]:
    """Iterate over the payloads of a source, with both checksums of each verified.

    Args:
        source: The files, as in `list_files`. They are listed at once and read ahead lazily.
        compression: By default told from each file's content, whatever its name says.
        storage_options: Arguments for the fsspec filesystem.
        filesystem: An fsspec or pyarrow filesystem to use instead.
        on_error: `"raise"`; `"skip"`, which warns of each damaged range and reads on; or a
            function that receives each error while reading goes on.
        progress: Whether to show a bar. By default, on long work in a terminal or notebook.
        checksums: False follows the lengths alone, for files whose writer got the checksums wrong.

    Example:
        >>> for payload in tfr.read_records("gs://bucket/train-*"):
        ...     print(len(payload))
    """
    files = resolve(source, storage_options, filesystem)
    return payloads(scan_files(files, compression, on_error, progress, checksums))


def read_examples(
    source: Source,
    *,
    compression: str | None = "infer",
    storage_options: Options = None,
    filesystem: Any = None,
    on_error: OnError = "raise",
    progress: bool | None = None,
    checksums: bool = True,
) -> Iterator[dict[str, list[Any]]]:
    """Iterate over Examples as `{name: values}`. The arguments are those of `read_records`.

    A SequenceExample's feature list is a list of lists. A record that is neither is a
    `CorruptRecordError`, to which `on_error` applies.

    Example:
        >>> next(tfr.read_examples("train.tfrecord.gz"))
        {'label': [3], 'text': [b'good']}
    """
    files = resolve(source, storage_options, filesystem)
    blocks = scan_files(files, compression, on_error, progress, checksums)
    return _examples(blocks, damage_handler(on_error))


def _examples(
    blocks: Generator[RecordBlock, None, None], on_damage: OnDamage | None
) -> Iterator[dict[str, list[Any]]]:
    from tfrecord_fs._example.mappings import decode_example, decode_ordinary

    with contextlib.closing(blocks):
        for block in blocks:
            for i, example in enumerate(decode_ordinary(block)):
                try:
                    if example is None:
                        example = decode_example(block.data[block.starts[i] : block.ends[i]])
                except (LimitError, SchemaError) as error:
                    raise type(error)(f"{block.url}: record {block.first + i:,}: {error}") from None
                except CorruptRecordError as error:
                    placed = block.error_at(i, str(error))
                    if on_damage is None:
                        raise placed from None
                    on_damage(placed)
                else:
                    yield example
