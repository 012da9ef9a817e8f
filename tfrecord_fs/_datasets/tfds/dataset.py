"""The dataset that `open_tfds` returns, which decodes batches of records on threads."""

import contextlib
import copy
import functools
import itertools
from collections.abc import Generator, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from tfrecord_fs._base.config import KIB, MIB, settings
from tfrecord_fs._base.errors import (
    CorruptRecordError,
    LimitError,
    OnDamage,
    SchemaError,
    TFRecordError,
)
from tfrecord_fs._base.threads import flatten, map_ahead
from tfrecord_fs._datasets.dataset.dataset import Dataset, is_mapped, source_of, view_of
from tfrecord_fs._formats.connectors.budget import Budget
from tfrecord_fs._formats.connectors.decoding import ExampleDecoder
from tfrecord_fs._formats.connectors.leaves import Connector
from tfrecord_fs._formats.connectors.stored import split_batch, split_record
from tfrecord_fs._formats.example.payloads import Locate, Payloads, RecordRef, pack
from tfrecord_fs._query.planner.planner import plan_scan
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.sources.blocks import ScanBlock
from tfrecord_fs._shards.sources.views import View

if TYPE_CHECKING:
    from tfrecord_fs._datasets.html.record import Presenter

_Job: TypeAlias = tuple[Payloads, Locate]

# A job is large enough to outweigh handing it to a thread, and small enough to hold many at once.
_JOB_RECORDS, _JOB_BYTES, _JOB_DECODED_BYTES = 512, 256 * KIB, 8 * MIB
_SMALL_TAKE_BYTES = 64 * KIB
_MOST_WORKERS = 16
_DECODED_AHEAD = 4  # Decoded examples that wait for the reader, in units of `read_ahead_bytes`.


class TfdsDataset(Dataset):
    """A `Dataset` of decoded examples. Create one with `open_tfds`.

    Args:
        view: The records to present.
        features: Their description.
        info: The content of dataset_info.json.
        decode_images: Whether to decode image files.
        decode_audio: Whether to decode sound files.

    Attributes:
        features: The connector of a whole example, with only the features that were chosen.
        info: The content of dataset_info.json, with the name, the version and the citation.

    Raises:
        SchemaError: On reading, a record does not fit its description.

    Example:
        >>> label = tfr.tfds.ClassLabel(names=["cat", "dog"])
        >>> _ = tfr.write_tfds({"train": [{"kind": "dog"}]}, "pets/1.0.0", features={"kind": label})
        >>> dataset = tfr.open_tfds("pets")
        >>> dataset.features["kind"].names[dataset[0]["kind"]], dataset.info["version"]
        ('dog', '1.0.0')
    """

    def __init__(
        self,
        view: View,
        features: Connector,
        info: dict[str, Any],
        decode_images: bool,
        decode_audio: bool,
    ) -> None:
        super().__init__(view)
        self.features: Any = features
        self.info = info
        self._decoder = ExampleDecoder(features, decode_images, decode_audio)

    def __tfds_rows__(self) -> Self | None:
        """This dataset with images and sounds left as files, to be copied; None after `map`."""
        if is_mapped(self):
            return None
        undecoded = copy.copy(self)
        undecoded._decoder = ExampleDecoder(self.features, decode_images=False, decode_audio=False)
        return undecoded

    def _decode(self, payloads: list[bytes], numbers: Sequence[int] | Int64s) -> list[Any]:
        def locate(first: int, row: int) -> RecordRef:
            records = view_of(self).records
            file, record = records.numbering.find(int(numbers[first + row]))
            return RecordRef(record, records.files[file].url)

        if not payloads:
            return []
        workers, size = _workers(), sum(map(len, payloads))
        parts = min(max(size // _JOB_BYTES, workers), len(payloads))
        if size < _SMALL_TAKE_BYTES or parts == 1:
            job = pack(payloads), functools.partial(locate, 0)
            results, _ = _decode_job(self._decoder, workers, job)
        else:
            bounds = itertools.pairwise(len(payloads) * n // parts for n in range(parts + 1))
            jobs = ((pack(payloads[a:b]), functools.partial(locate, a)) for a, b in bounds)
            decode = functools.partial(_decode_job, self._decoder, max(workers // parts, 1))
            results = [item for items, _ in map_ahead(decode, jobs, workers) for item in items]
        return list(itertools.chain.from_iterable(_around_errors(results, None)))

    def _presenter(self) -> "Presenter":
        from tfrecord_fs._datasets.tfds.presenting import tfds_presenter

        # After `map`, a name may no longer mean what the description says.
        return super()._presenter() if is_mapped(self) else tfds_presenter(self.features)

    def _decoded(self) -> Iterator[Any]:
        blocks = plan_scan(source_of(self)).blocks()
        return flatten(_stream(self._decoder, blocks, view_of(self).records.on_damage))


def _workers() -> int:
    return min(settings.threads, _MOST_WORKERS)


def _stream(
    decoder: ExampleDecoder, blocks: Generator[ScanBlock, None, None], on_damage: OnDamage | None
) -> Generator[list[Any], None, None]:
    """The blocks' examples in order, a list at a time, decoded ahead of the reader."""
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

    def examples(items: list[Any], largest: int) -> Iterator[list[Any]]:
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
        yield from examples(items, largest)
        del items, first
        allowance = 2 * max(memory // workers, largest, _JOB_DECODED_BYTES)

        def decode_ahead(job: _Job) -> tuple[_Job, list[Any], int]:
            return job, *_decode_job(decoder, _workers() // workers, job, allowance)

        with contextlib.closing(map_ahead(decode_ahead, pending, workers, workers + 1)) as results:
            for job, items, largest in results:
                yield from examples(items, largest)
                # Records that outgrew the allowance are decoded one by one, when they are wanted.
                for row in range(len(items), job[0].rows):
                    yield from examples(*_decode_job(decoder, _workers(), _one_record(job, row)))


def _one_record(job: _Job, row: int) -> _Job:
    payloads, locate = job
    return payloads.cut(row, row + 1), lambda _: locate(row)


def _decode_job(
    decoder: ExampleDecoder, workers: int, job: _Job, allowance: int | None = None
) -> tuple[list[Any], int]:
    """Each record's example or its error, and the most bytes that one record expanded to.

    With an allowance, the results end before the record that would take their total past it.
    """
    payloads, locate = job
    data, starts, ends = payloads
    records = split_batch(payloads, decoder.names)
    results: list[Any] = []
    largest, total, limit = 0, 0, settings.max_record_bytes
    for row in range(payloads.rows):
        budget = Budget(limit if allowance is None else min(limit, allowance - total), workers)
        try:
            record = records[row] if records else split_record(data[starts[row] : ends[row]])
            results.append(decoder.decode(record, budget))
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
    """The examples between the errors. Each error is handled when the reader gets to it."""
    start = 0
    for position, result in enumerate(results):
        if isinstance(result, TFRecordError):
            yield results[start:position]
            if on_damage is None or isinstance(result, LimitError):
                raise result
            on_damage(result)
            start = position + 1
    yield results[start:]
