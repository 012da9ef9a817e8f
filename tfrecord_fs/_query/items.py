"""Decodes records into the items that their description gives, on threads."""

import contextlib
import functools
import itertools
from collections.abc import Generator, Iterator, Sequence
from typing import Any, TypeAlias

from tfrecord_fs._base.budget import Budget
from tfrecord_fs._base.config import KIB, MIB, settings
from tfrecord_fs._base.errors import (
    CorruptRecordError,
    LimitError,
    OnDamage,
    SchemaError,
    TFRecordError,
    report,
)
from tfrecord_fs._base.halving import runs_between
from tfrecord_fs._base.threads import map_ahead
from tfrecord_fs._formats.example.payloads import Locate, Payloads, pack
from tfrecord_fs._formats.payload_format import ItemDecoder
from tfrecord_fs._shards.sources.blocks import ScanBlock

_Job: TypeAlias = tuple[Payloads, Locate]

# A job is large enough to outweigh handing it to a thread, and small enough to hold many at once.
_JOB_RECORDS, _JOB_BYTES, _JOB_DECODED_BYTES = 512, 256 * KIB, 8 * MIB
_SMALL_TAKE_BYTES = 64 * KIB
_MOST_WORKERS = 16
_DECODED_AHEAD = 4  # Decoded examples that wait for the reader, in units of `read_ahead_bytes`.


def decode_items(decoder: ItemDecoder, payloads: Sequence[bytes], locate: Locate) -> list[Any]:
    """The item of each payload. One that does not decode raises an error that names its record."""
    if not payloads:
        return []

    def job(start: int, stop: int) -> _Job:
        return pack(payloads[start:stop]), lambda row: locate(start + row)

    workers, size = _workers(), sum(map(len, payloads))
    parts = min(max(size // _JOB_BYTES, workers), len(payloads))
    if size < _SMALL_TAKE_BYTES or parts == 1:
        results, _ = _decode_job(decoder, workers, job(0, len(payloads)))
    else:
        bounds = itertools.pairwise(len(payloads) * n // parts for n in range(parts + 1))
        decode = functools.partial(_decode_job, decoder, max(workers // parts, 1))
        decoded = map_ahead(decode, itertools.starmap(job, bounds), workers)
        results = [item for items, _ in decoded for item in items]
    return list(itertools.chain.from_iterable(_around_errors(results, None)))


def _workers() -> int:
    return min(settings.threads, _MOST_WORKERS)


def stream_items(
    decoder: ItemDecoder, blocks: Generator[ScanBlock, None, None], on_damage: OnDamage | None
) -> Generator[list[Any], None, None]:
    """The blocks' items in order, a list at a time, decoded ahead of the reader."""
    # Jobs start with one record and grow, since only decoding shows how far records expand.
    rows = 1

    def jobs() -> Generator[_Job, None, None]:
        with contextlib.closing(blocks):
            for block in blocks:
                fitting = len(block) * _JOB_BYTES // (block.payloads.span + 1) + 1
                start = 0
                while start < len(block):
                    part = block.cut(start, start + min(rows, fitting))
                    start += len(part)
                    yield part.payloads, part.origins.reference

    def ready(items: list[Any], largest: int) -> Iterator[list[Any]]:
        nonlocal rows
        rows = max(min(4 * rows, _JOB_RECORDS, _JOB_DECODED_BYTES // (largest + 1)), 1)
        return _around_errors(items, on_damage)

    with contextlib.closing(jobs()) as pending:
        if (first := next(pending, None)) is None:
            return
        items, largest = _decode_job(decoder, _workers(), first)
        # Few large records are decoded at once, and each of those by several threads.
        memory = _DECODED_AHEAD * settings.read_ahead_bytes
        workers = max(min(_workers(), memory // (largest + first[0].span + 1)), 1)
        yield from ready(items, largest)
        del items, first
        allowance = 2 * max(memory // workers, largest, _JOB_DECODED_BYTES)

        def decode_ahead(job: _Job) -> tuple[_Job, list[Any], int]:
            return job, *_decode_job(decoder, _workers() // workers, job, allowance)

        with contextlib.closing(map_ahead(decode_ahead, pending, workers, workers + 1)) as results:
            for job, items, largest in results:
                yield from ready(items, largest)
                # Records that outgrew the allowance are decoded one by one, when they are wanted.
                for row in range(len(items), job[0].rows):
                    yield from ready(*_decode_job(decoder, _workers(), _one_record(job, row)))


def _one_record(job: _Job, row: int) -> _Job:
    payloads, locate = job
    return payloads.cut(row, row + 1), lambda _: locate(row)


def _decode_job(
    decoder: ItemDecoder, workers: int, job: _Job, allowance: int | None = None
) -> tuple[list[Any], int]:
    """Each record's item or its error, and the most bytes that one record expanded to.

    With an allowance, the results end before the record that would take their total past it.
    """
    payloads, locate = job
    decode = decoder.prepare(payloads)
    results: list[Any] = []
    largest, total, limit = 0, 0, settings.max_record_bytes
    for row in range(payloads.rows):
        budget = Budget(limit if allowance is None else min(limit, allowance - total), workers)
        try:
            results.append(decode(row, budget))
        except (CorruptRecordError, LimitError, SchemaError) as error:
            if isinstance(error, LimitError) and allowance is not None:
                break
            number, url, offset = locate(row)
            message = f"{url}: record {number:,}: {error}"
            if isinstance(error, CorruptRecordError):
                results.append(CorruptRecordError(message, url, offset, number))
            else:
                results.append(type(error)(message))
        total += budget.spent
        if budget.spent > largest:
            largest = budget.spent
    return results, largest


def _around_errors(results: list[Any], on_damage: OnDamage | None) -> Iterator[list[Any]]:
    def handle(error: TFRecordError) -> None:
        report([error], None if isinstance(error, LimitError) else on_damage)

    return (results[run] for run in runs_between(results, TFRecordError, handle))
