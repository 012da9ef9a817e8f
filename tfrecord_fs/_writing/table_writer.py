"""The one writer of Arrow tables, which `write_table`, `convert` and every engine's sink use."""

import contextlib
import itertools
import uuid
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, Unpack

import pyarrow as pa

from tfrecord_fs._base.errors import SchemaError, holding_warnings
from tfrecord_fs._base.progress import Advance, no_progress
from tfrecord_fs._base.workers import Tuning, warn_once_each
from tfrecord_fs._formats.example.arrays import empty_batch
from tfrecord_fs._formats.example.feature_types import Storage
from tfrecord_fs._formats.example.format import EXAMPLES
from tfrecord_fs._formats.example.payloads import Payloads
from tfrecord_fs._formats.payload_format import PayloadFormat
from tfrecord_fs._query.arrow.encode import Findings, Rows, encode_rows, record_rows
from tfrecord_fs._query.schemas.hive import is_int64, values_in
from tfrecord_fs._query.schemas.options import types_of
from tfrecord_fs._query.schemas.schema_files import find_stored_types
from tfrecord_fs._query.schemas.stored_schema import distinct
from tfrecord_fs._shards.sources.description import format_for
from tfrecord_fs._shards.sources.keywords import SchemaLike
from tfrecord_fs._storage.connect import Url
from tfrecord_fs._storage.store import File
from tfrecord_fs._writing import appending
from tfrecord_fs._writing.appending import partition_of
from tfrecord_fs._writing.dealing import deal
from tfrecord_fs._writing.fitting import FolderTypes
from tfrecord_fs._writing.folder_job import FolderJob
from tfrecord_fs._writing.options import WriteOptions, WriterArguments
from tfrecord_fs._writing.output import check_codec
from tfrecord_fs._writing.partitioning import Partitioner, check_key, refuse_empty_values
from tfrecord_fs._writing.shard_set import Receipt, ShardSet
from tfrecord_fs._writing.source_types import SourceTypes


@dataclass(frozen=True, repr=False)
class TaskReceipt:
    """What one attempt at a task has staged, and what it saw of the columns."""

    number: int
    shards: list[Receipt]
    rows: int
    findings: Findings
    warnings: list[str]


@dataclass(frozen=True, repr=False)
class TableWriter:
    """One job's write of a table. The driver opens and commits it, and workers call `write`.

    It can be pickled, and carries the driver's settings. Every call of `write` stages files of
    its own, so a task may be retried or run twice at once.
    """

    shard_set: ShardSet
    schema: SchemaLike = None
    is_exact: bool = False  # whether the schema is stored, and with it the exact encodings
    keys: tuple[str, ...] = ()
    is_done: bool = False  # whether the `job_id` was committed before, so that no task need run
    folder_types: FolderTypes = field(default_factory=FolderTypes)
    old_folders: Sequence[str] = ()  # the partitions whose names new shards should take
    source_types: SourceTypes = field(default_factory=SourceTypes)
    format: PayloadFormat = EXAMPLES
    tuning: Tuning = field(default_factory=Tuning.current)

    @classmethod
    def open(
        cls, folder: Url, *, schema: SchemaLike = None, **writing: Unpack[WriterArguments]
    ) -> Self:
        """Begin a write to a folder. Nothing new is written."""
        return cls.for_folder(folder, schema, WriteOptions.of(writing))

    @classmethod
    def for_folder(
        cls, folder: Url, schema: SchemaLike, options: WriteOptions, prefers_schema: bool = False
    ) -> Self:
        """Begin a write to a folder, taking over its types if the job adds to it.

        With `prefers_schema`, the schema is stored unless the folder's rows have none.
        """
        keys, mode = options.checked_keys(), options.mode
        store_schema = bool(options.store_schema or prefers_schema)
        types_of(schema)
        format_for(options.message)
        job, old = FolderJob.open_folder(folder, options)
        if not (mode and old):
            return cls(job, schema, store_schema, keys, old is None).of_messages(options.message)
        appending.check_partitioning(job.layout.url, old, keys)
        described, notes = find_stored_types(old)
        stored = distinct(described.values())
        message = options.message or next((x.message for x in stored), None)
        folders = appending.folders_of(old) if mode == "append" else ()
        if appending.are_empty(old):
            writer = cls(job, schema, store_schema or bool(stored), keys, old_folders=folders)
            return writer.of_messages(message, old)
        if message and not stored:
            appending.check_messages(job.layout.url, old, format_for(message))
        if options.store_schema and not stored:
            raise ValueError(
                f"{job.layout.url} has no stored schema, so the new shards cannot have one; "
                "leave out store_schema, or first convert the folder onto itself with it"
            )
        types = FolderTypes.of(stored) if stored else FolderTypes.without_schema(notes, old)
        writer = cls(job, schema, bool(stored), keys, folder_types=types, old_folders=folders)
        return writer.of_messages(message, old)

    def of_messages(self, message: Any, beside: Sequence[File] = ()) -> Self:
        """This writer for a message type, with the keys and stored columns that `beside` have."""
        if message is None:
            return self
        format, indexing = format_for(message), self.shard_set.indexing
        if indexing and indexing.columns:
            indexing = replace(indexing, columns=replace(indexing.columns, format=format))
        indexing = appending.inherited_indexing(beside, indexing, format)
        indexing = indexing and replace(indexing, format=format)
        return replace(self, format=format, shard_set=replace(self.shard_set, indexing=indexing))

    def succeeding(self, shards: Sequence[File]) -> Self:
        """This write with the indexes and the folder names of the shards that it replaces."""
        job = self.shard_set
        indexing = appending.inherited_indexing(shards, job.indexing, self.format)
        check_codec(job.layout.url, job.codec, job.level, indexing)
        folders = appending.folders_of(shards)
        return replace(self, shard_set=replace(job, indexing=indexing), old_folders=folders)

    def restarted(self) -> Self:
        """The same write as a new job, which an earlier attempt's late tasks cannot reach."""
        return replace(self, shard_set=self.shard_set.restarted())

    def folder_kinds(self, names: Collection[str]) -> dict[str, Storage]:
        """The kinds that these features have in the folder, if the job adds to one."""
        job = self.shard_set
        if not (names and isinstance(job, FolderJob) and job.mode):
            return {}
        return {name: kind for name, kind, _ in appending.find_kinds(names, job.visible_shards())}

    def check(self, schema: pa.Schema) -> None:
        """Refuse columns whose types cannot be written, before any task runs."""
        with holding_warnings():  # The tasks will give the same warnings.
            self._encoded(Rows(schema, [], 0), Findings(self.is_exact)).close()

    def write(
        self,
        batches: Iterable[pa.RecordBatch | pa.Table],
        number: int,
        total: int | None = None,
    ) -> TaskReceipt:
        """Stage one task's rows as a shard for each partition. `total` is the number of tasks."""
        groups = itertools.groupby(_record_batches(batches), lambda batch: batch.schema)
        return self._write((Rows(schema, some, None) for schema, some in groups), number, total)

    def write_rows(self, rows: Rows, number: int, total: int) -> TaskReceipt:
        """Like `write`, for rows of one schema."""
        return self._write([rows], number, total)

    def write_all(self, rows: Rows, shards: int = 1, advance: Advance = no_progress) -> list[str]:
        """Do the whole job in this process, with `shards` files for each partition."""
        if not (self.is_exact or isinstance(self.shard_set, FolderJob)):
            with contextlib.closing(encode_rows(rows, self.schema, format=self.format)) as payloads:
                return self.shard_set.write(payloads, shards, rows.total, advance)
        # An empty input, such as a file of no lines, has no columns to check the options against.
        groups = [] if rows.total == 0 and not rows.schema.names else [rows]
        with self.shard_set.aborting():
            return self.commit([self._write(groups, 0, 1, shards, rows.total, advance)])

    def copy_all(self, payloads: Iterable[Payloads], shards: int, total: int | None) -> list[str]:
        """Like `write_all`, for records that are copied unchanged."""
        if not isinstance(self.shard_set, FolderJob):
            return self.shard_set.write(payloads, shards, total)
        return self.write_all(record_rows(payloads, total), shards)

    def commit(self, receipts: Iterable[TaskReceipt]) -> list[str]:
        """Publish the shards of these receipts, and return their URLs. It can be run again."""
        if self.is_done:
            return []
        by_number = {receipt.number: receipt for receipt in reversed(list(receipts))}
        tasks = [by_number[number] for number in sorted(by_number)]
        with self.tuning.applied():
            findings = self._merged_findings(tasks)
            shards = [shard for task in tasks for shard in task.shards]
            messages = [message for task in tasks for message in task.warnings]
            if messages and not self.shard_set.is_superseded():
                warn_once_each(messages)
            findings.digit_keys = _digit_keys(findings.text_keys, shards)
            if findings.schema:
                findings.schema = self.folder_types.with_required(findings.schema)
            if not (isinstance(self.shard_set, FolderJob) and self.shard_set.mode):
                # Only a folder that is added to is worth another file.
                noted = self.source_types.notes.time_units
                findings.time_units = {x: y for x, y in findings.time_units.items() if x in noted}
            return self.shard_set.commit(shards, self.source_types.added_to(findings))

    def _write(
        self,
        groups: Iterable[Rows],
        number: int,
        total: int | None,
        shards: int = 1,
        rows: int | None = None,
        advance: Advance = no_progress,
    ) -> TaskReceipt:
        findings, attempt = Findings(self.is_exact), uuid.uuid4().hex[:8] + "/"
        layout, receipts = self.shard_set.layout, []
        with (
            self.tuning.applied(),
            holding_warnings() as messages,
            self._unless_superseded(),
            contextlib.closing(self._by_folder(groups, rows, findings)) as folders,
        ):
            for folder, count, payloads in folders:
                files = min(shards, count or 1) if folder else shards
                with deal(payloads, files, count, advance) as contents:
                    for n, content in enumerate(contents, number * shards):
                        name = layout.name(n, total and total * shards, folder)
                        receipts.append(self.shard_set.stage(name, content, attempt))
        return TaskReceipt(number, receipts, findings.rows, findings, messages)

    @contextlib.contextmanager
    def _unless_superseded(self) -> Iterator[None]:
        """Let a task end quietly if its stage failed because another run has done the job."""
        try:
            yield
        except OSError:
            with contextlib.suppress(OSError):
                if self.shard_set.is_superseded():
                    return
            raise

    def _by_folder(
        self, groups: Iterable[Rows], total: int | None, findings: Findings
    ) -> Generator[tuple[str, int | None, Iterator[Payloads]], None, None]:
        """Each folder's name, its number of rows if that is known, and its payloads."""

        def encoded(groups: Iterable[Rows]) -> Generator[Payloads, None, None]:
            for rows in groups:
                yield from self._encoded(rows, findings)

        if not self.keys:
            with contextlib.closing(encoded(groups)) as payloads:
                yield "", total, payloads
            return
        partitioner = Partitioner(self.keys, types_of(self.schema), self.is_exact)
        with contextlib.closing(partitioner):
            noted = (rows._replace(batches=partitioner.noting(rows.batches)) for rows in groups)
            with contextlib.closing(encoded(noted)) as payloads:
                for some in payloads:
                    partitioner.add(some)
            findings.text_keys.update(self.folder_types.digit_keys)
            known = {partition_of(x, findings.text_keys): x for x in self.old_folders}
            for folder, count, rows in partitioner.folders():
                if not (old := known.get(partition_of(folder, findings.text_keys))):
                    refuse_empty_values(folder)
                yield old or folder, count, rows

    def _encoded(self, rows: Rows, findings: Findings) -> Generator[Payloads, None, None]:
        for key in self.keys:
            check_key(empty_batch(rows.schema), key, types_of(self.schema), self.is_exact)
        return encode_rows(
            *self.folder_types.fitted(rows, self.schema), findings, self.keys, self.format
        )

    def _merged_findings(self, tasks: Sequence[TaskReceipt]) -> Findings:
        merged, url = Findings(self.is_exact), self.shard_set.layout.url
        first_seen: dict[str, int] = {}
        for task in tasks:
            for name, kind in task.findings.kinds.items():
                first, known = (
                    first_seen.setdefault(name, task.number),
                    merged.kinds.get(name, kind),
                )
                if kind != known:
                    raise SchemaError(
                        f"{url}: column {name!r} is {known} in partition {first} but {kind} in "
                        f"partition {task.number}; give it one type with schema={{{name!r}: type}}"
                    )
            merged.add(task.findings)
        return merged


def _digit_keys(text_keys: Iterable[str], shards: Sequence[Receipt]) -> tuple[str, ...]:
    partitions = [values_in(shard.name) for shard in shards]
    return tuple(x for x in sorted(text_keys) if any(is_int64(y[x] or "") for y in partitions))


def _record_batches(items: Iterable[pa.RecordBatch | pa.Table]) -> Iterator[pa.RecordBatch]:
    for item in items:
        if isinstance(item, pa.Table):
            yield from item.to_batches() or [empty_batch(item.schema)]
        else:
            yield item
