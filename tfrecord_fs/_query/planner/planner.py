"""The one planner: it divides a source into tasks, which readers and engines then run."""

import itertools
from collections.abc import Callable, Container, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

from tfrecord_fs._base.threads import flatten
from tfrecord_fs._query.planner.task import Part, ScanTask
from tfrecord_fs._shards.sources.blocks import ScanBlock
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._shards.stream import Fragment
from tfrecord_fs._storage.store import File

if TYPE_CHECKING:
    import pyarrow as pa

    from tfrecord_fs._query.arrow.schema import ResolvedSchema
    from tfrecord_fs._query.planner.routes import Pushdown

T = TypeVar("T")


class TaskMap(Protocol):
    """Runs a function on each task, anywhere, and returns the results in order."""

    def __call__(
        self, function: Callable[[ScanTask], Any], tasks: Sequence[ScanTask], /
    ) -> list[Any]: ...


@dataclass(frozen=True, repr=False)
class ScanPlan:
    """The tasks that together read a source, in its order. There is at least one."""

    tasks: Sequence[ScanTask]
    numbered: bool = False  # whether the rows' `__index` is needed

    def with_schema(self, schema: "ResolvedSchema") -> Self:
        tasks = [replace(task, schema=schema) for task in self.tasks]
        return replace(self, tasks=tasks, numbered=self.numbered or schema.options.needs_numbers)

    def prepare(self, map_tasks: TaskMap) -> Self:
        """A plan whose tasks can run: files are cut and, if `numbered`, `first_index` is known.

        Cutting and counting may read files, so `map_tasks` can do that on workers.
        """
        firsts = self.tasks_to_cut()
        parts = map_tasks(ScanTask.cut, [self.tasks[n] for n in firsts]) if firsts else []
        cuts = dict(zip(firsts, parts, strict=True))
        tasks = [
            task.resolved(cuts[n - task.part.number]) if task.part else task
            for n, task in enumerate(self.tasks)
        ]
        if self.numbered:
            counts = map_tasks(count_quietly, [tasks[n] for n in self.tasks_to_count()])
            starts = first_indices([task.first_index for task in tasks], counts)
            tasks = [task.resolved(None, start) for task, start in zip(tasks, starts, strict=True)]
        return replace(self, tasks=tasks)

    def tasks_to_cut(self) -> list[int]:
        """The first task of each file that several tasks share."""
        return [n for n, task in enumerate(self.tasks) if task.part and task.part.number == 0]

    def tasks_to_count(self) -> list[int]:
        """The tasks whose number of records decides the next one's `first_index`."""
        return [n for n, task in enumerate(self.tasks[1:]) if task.first_index is None]

    def grouped(self, count: int) -> list[Self]:
        """Exactly `count` plans of about equal size, in order. Some may have no records."""
        groups: list[list[ScanTask]] = [[] for _ in range(count)]
        total, done = sum(task.size for task in self.tasks) + 1, 0
        for position, task in enumerate(self.tasks):
            by_size = (done + task.size // 2) * count // total
            groups[position if count == len(self.tasks) else by_size].append(task)
            done += task.size
        empty = replace(self.tasks[0], fragments=(), view=None, part=None, size=0)
        return [replace(self, tasks=tasks or [empty]) for tasks in groups]

    def blocks(self, parallel: bool = False) -> Generator[ScanBlock, None, None]:
        return self._chain(lambda task: task.blocks(parallel))

    def batches(self, parallel: bool = False) -> Generator["pa.RecordBatch", None, None]:
        return self._chain(lambda task: task.batches(parallel))

    def payloads(self) -> Iterator[bytes]:
        """Each payload. The iterator has a `close` method, as a generator does."""
        return flatten(self._chain(ScanTask.payloads))

    def count(self) -> int:
        return sum(task.count() for task in self.tasks)

    def _chain(
        self, run: Callable[[ScanTask], Generator[T, None, None]]
    ) -> Generator[T, None, None]:
        for task in self.tasks:
            yield from run(task)


def count_quietly(task: ScanTask) -> int:
    """A task's records before any filter. Damage is left for the task's own run to report."""
    return replace(task, options=task.options.quiet(), pushdown=None).count()


def first_indices(known: Sequence[int | None], counts: Sequence[int]) -> list[int]:
    """Each task's `first_index`, from those that are known and the counts of `tasks_to_count`."""
    starts: list[int] = []
    remaining = iter(counts)
    for start in known:
        starts.append(starts[-1] + next(remaining) if start is None else start)
    return starts


def plan_scan(
    source: FileSet,
    task_bytes: int | None = None,
    may_cut: bool = True,
    pushdown: "Pushdown | None" = None,
    started: Generator[ScanBlock, None, None] | None = None,
) -> ScanPlan:
    """Divide a source into tasks.

    Args:
        task_bytes: The bytes of records to aim at in a task, for workers; such a plan needs
            `prepare`. None gives as few tasks as possible, ready to run in this process.
        may_cut: Whether a large file may be divided among several tasks.
        pushdown: A filter and stored columns, from `Query`. Files without a match get no task.
        started: The blocks of a pipe that sampling has begun to read.
    """
    options = source.options
    if task_bytes is not None:
        if not source.is_repeatable:
            raise ValueError("a pipe can be read only once, and not by workers; save it to a file")
        options = replace(options, progress=False)
    sequences = _consecutive_records(source)
    if sequences is None:
        tasks = [ScanTask(options, view=source.view, first_index=0)]
    else:
        keeps = pushdown.keeps if pushdown else None
        tasks = [
            ScanTask(options, list(filter(keeps, fragments)), first_index=first, started=started)
            for first, fragments in sequences
        ]
    if task_bytes is not None:
        indexed = pushdown.stored if pushdown else ()
        tasks = [part for task in tasks for part in _divide(task, task_bytes, may_cut, indexed)]
    if pushdown:
        tasks = [
            replace(
                task, pushdown=pushdown if task.view else pushdown.for_fragments(task.fragments)
            )
            for task in tasks
        ]
    numbered = bool(pushdown and pushdown.numbered)
    return ScanPlan(tasks or [ScanTask(options, first_index=0)], numbered)


def _consecutive_records(source: FileSet) -> list[tuple[int, list[Fragment]]] | None:
    """The source as sequences of fragments, each with its first `__index`; None if scattered."""
    if source.view is None:
        return [(0, source.whole_files())]
    from tfrecord_fs._shards.sources.ranges_view import Ranges
    from tfrecord_fs._shards.sources.tfrecords import TFRecords

    records = source.view.records
    # Only a fetch keeps each record's number after damage, and notices that a file without a
    # version was replaced. A slice of a split skips damage as a whole split does, by streaming.
    needs_numbers = source.options.on_damage and not isinstance(source.view, Ranges)
    if needs_numbers or not all(file.version for file in source.files):
        return None
    if not isinstance(records, TFRecords) or (ranges := source.view.ranges()) is None:
        return None
    return [(start, records.fragments(start, stop)) for start, stop in ranges]


def _divide(
    task: ScanTask, task_bytes: int, may_cut: bool, indexed: Container[File]
) -> list[ScanTask]:
    if task.view is not None:
        return _divide_view(task, task_bytes) if may_cut else [task]
    from tfrecord_fs._query.planner.sizes import cuttable_sizes

    wholes = [fragment.file for fragment in task.fragments if fragment.is_whole]
    sizes = cuttable_sizes(wholes, task.options, task_bytes, indexed) if may_cut else {}
    tasks: list[ScanTask] = []
    held: list[Fragment] = []
    held_bytes = 0
    for fragment in task.fragments:
        file = fragment.file
        if fragment.plain_end is not None:
            size, is_cuttable = fragment.plain_end - fragment.plain_start, may_cut
        else:
            size = sizes.get(file, task_bytes if file.size is None else file.size)
            is_cuttable = file in sizes and fragment.file_records is None
        parts = round(size / task_bytes) if is_cuttable else 1
        # A file joins those before it if that brings the task closer to the size aimed at.
        if held_bytes and size and (parts > 1 or held_bytes + size / 2 > task_bytes):
            tasks.append(ScanTask(task.options, held, size=held_bytes))
            held, held_bytes = [], 0
        if parts > 1:
            one_part = ScanTask(task.options, [fragment], size=size // parts)
            tasks += (replace(one_part, part=Part(n, parts)) for n in range(parts))
        else:
            held.append(fragment)
            held_bytes += size
    # Empty files make no task of their own, unless they are declared to have records.
    if held_bytes or not tasks or any(fragment.records for fragment in held):
        tasks.append(ScanTask(task.options, held, size=held_bytes))
    return [replace(tasks[0], first_index=task.first_index), *tasks[1:]]


def _divide_view(task: ScanTask, task_bytes: int) -> list[ScanTask]:
    """Tasks of equally many records, sized by the mean of the view's first few."""
    import numpy as np

    from tfrecord_fs._shards.sources.views import Selected, Sliced

    view = task.view
    assert view is not None
    if not (length := view.length()):
        return [task]
    sample = np.unique(view.resolve(np.arange(min(length, 16))))
    record_bytes = int(view.records.sizes(sample).mean())
    parts = min(max(round(length * record_bytes / task_bytes), 1), length)
    tasks = []
    for start, stop in itertools.pairwise(length * n // parts for n in range(parts + 1)):
        # A task carries only its own part of an explicit selection.
        part = (
            Selected(view.records, view.numbers[start:stop])
            if isinstance(view, Selected)
            else Sliced(view, start, stop, 1)
        )
        tasks.append(replace(task, view=part, size=(stop - start) * record_bytes))
    return tasks
