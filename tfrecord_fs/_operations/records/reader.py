"""The public functions that stream the records of a source."""

import contextlib
import itertools
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Unpack

from tfrecord_fs._base.arguments import check_count
from tfrecord_fs._base.errors import CorruptRecordError, LimitError, OnDamage, SchemaError, report
from tfrecord_fs._base.keywords import expand_keywords
from tfrecord_fs._base.threads import flatten
from tfrecord_fs._formats.example.mappings import decode_example, decode_ordinary
from tfrecord_fs._formats.example.payloads import Payloads
from tfrecord_fs._query.planner.planner import ScanPlan, plan_scan
from tfrecord_fs._shards.sources.blocks import ScanBlock
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._shards.sources.keywords import RecordOptions
from tfrecord_fs._shards.sources.opening import Source, open_with_filters

_LISTS_AHEAD = 300  # The garbage collector starts at 700 new containers.


@expand_keywords
def read_records(
    source: Source, *, limit: int | None = None, **options: Unpack[RecordOptions]
) -> Iterator[Any]:
    """Iterate over the payloads of a source, with both checksums of each verified.

    The files are listed at once, and read ahead of the iterator within `read_ahead_bytes`.

    Args:
        source: The files, as in `list_files`, or a `Dataset` that has no `map`.
        limit: Read only so many records.

    Returns:
        An iterator of payloads, of decoded dicts if `features` is given, or of messages if
        `message` is. Its `close` method stops the downloads.

    Raises:
        FileNotFoundError: The source names no file.
        CorruptRecordError: The iterator reached a damaged record.

    Example:
        >>> with tfr.RecordWriter("letters.tfrecord") as writer:
        ...     writer.write_many([b"a", b"b"])
        >>> list(tfr.read_records("letters.tfrecord"))
        [b'a', b'b']
    """
    opened, plan = _planned(source, options, limit)
    items = _described_items(opened, plan, options) or plan.payloads()
    return items if limit is None else _first(items, limit)


@expand_keywords
def read_examples(
    source: Source,
    *,
    columns: Iterable[str] | None = None,
    limit: int | None = None,
    **options: Unpack[RecordOptions],
) -> Iterator[dict[str, Any]]:
    """Iterate over the Examples or SequenceExamples of a source.

    Args:
        source: The files, as in `list_files`, or a `Dataset` that has no `map`.
        columns: The only features to give.
        limit: Read only so many records.

    Returns:
        An iterator of `{name: values}`. A SequenceExample's feature list is a list of lists. With
        `features`, the dicts hold the described features, decoded as by `open_dataset`. With
        `message`, they are the rows of `read_table`.

    Raises:
        FileNotFoundError: The source names no file.
        CorruptRecordError: A record is damaged or is not an Example. `on_error` covers both.

    Example:
        >>> _ = tfr.write_table({"label": [3]}, "train.tfrecord.gz")
        >>> list(tfr.read_examples("train.tfrecord.gz"))
        [{'label': [3]}]
    """
    opened, plan = _planned(source, options, limit)
    if columns is not None:
        columns = [columns] if isinstance(columns, str) else list(columns)
    if opened.description.format.message:
        rows = _message_rows(opened, plan, columns)
        return rows if limit is None else _first(rows, limit)
    if columns is not None:
        opened = replace(opened, description=opened.description.with_features(columns))
    items = _described_items(opened, plan, options)
    if items is None:
        items = _mappings(plan.blocks(), opened.options.on_damage)
        items = items if columns is None else _only(items, columns)
    return items if limit is None else _first(items, limit)


def _planned(source: Source, options: RecordOptions, limit: int | None) -> tuple[FileSet, ScanPlan]:
    """The opened source, and the plan that gives the records which match its filter."""
    check_count("limit", limit, 0)
    opened, filters = open_with_filters(source, options)
    if options.get("features") is True:
        from tfrecord_fs._query.schemas.stored_options import with_stored_message

        opened = with_stored_message(opened)
    if filters is None:
        return opened, plan_scan(opened)
    from tfrecord_fs._query.planner.query import Query  # It imports Arrow, which is slow.

    return opened, Query(opened, filters, columns=[]).plan()


def _described_items(
    source: FileSet, plan: ScanPlan, options: RecordOptions
) -> Iterator[Any] | None:
    """The decoded items, if this call was given `features` or `message`."""
    is_asked = options.get("features") is not None or options.get("message") is not None
    if not is_asked or (decoder := source.description.item_decoder()) is None:
        return None
    from tfrecord_fs._query.items import stream_items

    return flatten(stream_items(decoder, plan.blocks(), source.options.on_damage))


def _message_rows(
    source: FileSet, plan: ScanPlan, columns: Sequence[str] | None
) -> Iterator[dict[str, Any]]:
    from tfrecord_fs._query.arrow.batches import decode_batches
    from tfrecord_fs._query.planner.query import Query

    schema = Query(source, None, columns).schema()
    batches = decode_batches(schema, plan.blocks(), source.options.on_damage)
    return flatten(batch.to_pylist() for batch in batches)


def _first(items: Any, limit: int) -> Iterator[Any]:
    with contextlib.closing(items):
        yield from itertools.islice(items, limit)


def _only(mappings: Any, names: Sequence[str]) -> Iterator[dict[str, Any]]:
    with contextlib.closing(mappings):
        for mapping in mappings:
            yield {name: mapping[name] for name in names if name in mapping}


def _mappings(
    blocks: Generator[ScanBlock, None, None], on_damage: OnDamage | None
) -> Iterator[dict[str, Any]]:
    with contextlib.closing(blocks):
        for block in blocks:
            data, starts, ends = block.payloads
            for row, example in enumerate(_a_few_at_a_time(block.payloads)):
                try:
                    if example is None:
                        example = decode_example(data[starts[row] : ends[row]])
                except (LimitError, SchemaError) as error:
                    record, url, _ = block.origins.reference(row)
                    raise type(error)(f"{url}: record {record:,}: {error}") from None
                except CorruptRecordError as error:
                    report([block.error_at(row, str(error))], on_damage)
                else:
                    yield example


def _a_few_at_a_time(payloads: Payloads) -> Iterator[dict[str, Any] | None]:
    """Decodes so little ahead that the objects stay in the cache, and start no collection."""
    start, count = 0, 1
    while start < payloads.rows:
        mappings = decode_ordinary(payloads.cut(start, start := start + count))
        count = _LISTS_AHEAD // (len(mappings[0] or ()) + 1) + 1
        yield from mappings
