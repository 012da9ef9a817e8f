"""Plans a query's tasks for Ray or Spark, and runs one of them on a worker."""

import contextlib
import re
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import TypeVar

import pyarrow as pa

from tfrecord_fs._base.arguments import check_count
from tfrecord_fs._base.config import configure
from tfrecord_fs._base.errors import holding_warnings, warn
from tfrecord_fs._base.workers import Tuning
from tfrecord_fs._query.planner.planner import ScanPlan
from tfrecord_fs._query.planner.query import Query
from tfrecord_fs._query.planner.task import ScanTask

T = TypeVar("T")

BLOCKSIZE = "128MiB"
_SIZE = re.compile(r"\s*(\d{1,20}(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def parse_blocksize(blocksize: int | str | None) -> int | None:
    """The bytes that a `blocksize` argument such as `"128MiB"` or `"50 MB"` stands for."""
    if not isinstance(blocksize, str):
        size = blocksize
    elif match := _SIZE.fullmatch(blocksize):
        power = "kmgt".index(match[2].lower()) + 1 if match[2] else 0
        size = int(float(match[1]) * (1024 if match[3] else 1000) ** power)
    else:
        raise ValueError(
            f"blocksize is a number of bytes or a size like '64MiB', not {blocksize!r}"
        )
    check_count("blocksize", size, 1)
    return size


def plan_for_workers(query: Query, task_bytes: int | None) -> ScanPlan:
    """Tasks of about `task_bytes`, or one for each file if that is None. It needs `prepare`."""
    return query.table_plan(task_bytes or 1, may_cut=task_bytes is not None)


def task_batches(task: ScanTask, tuning: Tuning) -> Generator[pa.RecordBatch, None, None]:
    """A task's batches, read under the caller's settings.

    `Tuning.applied` makes tasks with different settings take turns. That would deadlock here,
    because Ray runs a read inside the write that consumes it. A worker process of either engine
    runs one task at a time, so the settings can simply nest.
    """
    with configure(**tuning.changes), contextlib.closing(task.batches()) as batches:
        yield from batches


@contextlib.contextmanager
def forwarding_warnings(send: Callable[[list[str]], object] | None) -> Iterator[None]:
    """Give the block's warnings to `send` when it ends. Without one they are issued as usual."""
    messages: list[str] = []
    try:
        with holding_warnings() if send else contextlib.nullcontext(messages) as messages:
            yield
    finally:
        if send and messages:
            send(messages)


def sending_warnings(items: Iterator[T], send: Callable[[list[str]], None]) -> Iterator[T]:
    """Yield each item after the warnings that it caused have been given to `send`."""
    while True:
        with forwarding_warnings(send):  # The consumer's warnings are not held.
            if (item := next(items, None)) is None:
                return
        yield item


def issue_relayed(messages: Iterable[str]) -> None:
    """Issue workers' warnings on a background thread, where raising would stop all later ones."""
    for message in messages:
        try:
            warn(message)
        except UserWarning:
            print(f"UserWarning: {message}", file=sys.stderr)
