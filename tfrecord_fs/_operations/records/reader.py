"""The public functions that stream the records of a source."""

import contextlib
from collections.abc import Generator, Iterator
from typing import Any

from tfrecord_fs._base.errors import CorruptRecordError, LimitError, OnDamage, OnError, SchemaError
from tfrecord_fs._query.planner.planner import plan_scan
from tfrecord_fs._shards.sources.blocks import ScanBlock
from tfrecord_fs._shards.sources.opening import Source, open_source
from tfrecord_fs._storage.connect import Options, Url


def read_records(
    source: Source,
    *,
    split: str | None = None,
    index_url: Url | None = None,
    compression: str | None = "infer",
    checksums: bool = True,
    storage_options: Options = None,
    index_storage_options: Options = None,
    filesystem: Any = None,
    on_error: OnError = "raise",
    progress: bool | None = None,
) -> Iterator[bytes]:
    """Iterate over the payloads of a source, with both checksums of each verified.

    The files are listed at once, and read ahead of the iterator within `read_ahead_bytes`.

    Args:
        source: The files, as in `list_files`, or a `Dataset` that has no `map`.
        split: Take `source` as a TensorFlow Datasets folder, and read this split of it.
        index_url: The folder that `build_index` was given, if any.
        compression: By default detected from each file's content, whatever its name says.
        checksums: False trusts the lengths alone, for files written with wrong checksums.
        storage_options: Arguments for the fsspec filesystem.
        index_storage_options: Arguments for the filesystem of `index_url`.
        filesystem: An fsspec or pyarrow filesystem to use instead.
        on_error: At damage, `"raise"`, `"skip"` with a warning, or call a function and go on.
        progress: Whether to show a bar. By default, on long work in a terminal or notebook.

    Returns:
        An iterator of payloads. Its `close` method stops the downloads.

    Raises:
        FileNotFoundError: The source names no file.
        CorruptRecordError: The iterator reached a damaged record.

    Example:
        >>> with tfr.RecordWriter("letters.tfrecord") as writer:
        ...     writer.write_many([b"a", b"b"])
        >>> list(tfr.read_records("letters.tfrecord"))
        [b'a', b'b']
    """
    opened = open_source(
        source,
        split=split,
        index_url=index_url,
        compression=compression,
        checksums=checksums,
        storage_options=storage_options,
        index_storage_options=index_storage_options,
        filesystem=filesystem,
        on_error=on_error,
        progress=progress,
    )
    return plan_scan(opened).payloads()


def read_examples(
    source: Source,
    *,
    split: str | None = None,
    index_url: Url | None = None,
    compression: str | None = "infer",
    checksums: bool = True,
    storage_options: Options = None,
    index_storage_options: Options = None,
    filesystem: Any = None,
    on_error: OnError = "raise",
    progress: bool | None = None,
) -> Iterator[dict[str, list[Any]]]:
    """Iterate over the Examples or SequenceExamples of a source.

    Args:
        source: The files, as in `list_files`, or a `Dataset` that has no `map`.
        split: Take `source` as a TensorFlow Datasets folder, and read this split of it.
        index_url: The folder that `build_index` was given, if any.
        compression: By default detected from each file's content, whatever its name says.
        checksums: False trusts the lengths alone, for files written with wrong checksums.
        storage_options: Arguments for the fsspec filesystem.
        index_storage_options: Arguments for the filesystem of `index_url`.
        filesystem: An fsspec or pyarrow filesystem to use instead.
        on_error: At damage, `"raise"`, `"skip"` with a warning, or call a function and go on.
        progress: Whether to show a bar. By default, on long work in a terminal or notebook.

    Returns:
        An iterator of `{name: values}`. A SequenceExample's feature list is a list of lists.

    Raises:
        FileNotFoundError: The source names no file.
        CorruptRecordError: A record is damaged or is not an Example. `on_error` covers both.

    Example:
        >>> _ = tfr.write_table({"label": [3]}, "train.tfrecord.gz")
        >>> list(tfr.read_examples("train.tfrecord.gz"))
        [{'label': [3]}]
    """
    opened = open_source(
        source,
        split=split,
        index_url=index_url,
        compression=compression,
        checksums=checksums,
        storage_options=storage_options,
        index_storage_options=index_storage_options,
        filesystem=filesystem,
        on_error=on_error,
        progress=progress,
    )
    return _examples(plan_scan(opened).blocks(), opened.options.on_damage)


def _examples(
    blocks: Generator[ScanBlock, None, None], on_damage: OnDamage | None
) -> Iterator[dict[str, list[Any]]]:
    from tfrecord_fs._formats.example.mappings import decode_example, decode_ordinary

    with contextlib.closing(blocks):
        for block in blocks:
            data, starts, ends = block.payloads
            for row, example in enumerate(decode_ordinary(block.payloads)):
                try:
                    if example is None:
                        example = decode_example(data[starts[row] : ends[row]])
                except (LimitError, SchemaError) as error:
                    record, url, _ = block.origins.reference(row)
                    raise type(error)(f"{url}: record {record:,}: {error}") from None
                except CorruptRecordError as error:
                    located = block.error_at(row, str(error))
                    if on_damage is None:
                        raise located from None
                    on_damage(located)
                else:
                    yield example
