"""Stages, commits and aborts a set of shards. Every writer of a set goes through `ShardSet`."""

import contextlib
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple, Self, TypeAlias

from tfrecord_fs._base.errors import TFRecordError, warn
from tfrecord_fs._base.progress import Advance, no_progress
from tfrecord_fs._formats.compression.codecs import Codec
from tfrecord_fs._formats.example.payloads import Payloads
from tfrecord_fs._storage.access import Access
from tfrecord_fs._storage.naming.journal import Journal, finish_command
from tfrecord_fs._storage.spool import Spool
from tfrecord_fs._storage.store import File, missing
from tfrecord_fs._writing.dealing import deal
from tfrecord_fs._writing.indexing import (
    SPOOL_MEMORY,
    Indexing,
    warn_of_unknown_columns,
    write_manifests,
)
from tfrecord_fs._writing.layouts import Existing, Layout
from tfrecord_fs._writing.output import ByteSink, Output, byte_sink, check_codec
from tfrecord_fs._writing.recovery import (
    files_below,
    finish,
    finish_at,
    keep_if_whole,
    naming_the_finish_command,
    prepare,
    prune_tree,
    publish_staged,
    remove_all,
    store_schemas,
)

if TYPE_CHECKING:  # Copying payloads needs no Arrow.
    from tfrecord_fs._query.arrow.encode import Findings

# The payloads of a shard, or a function that gives its argument the bytes of another kind of file.
Content: TypeAlias = Iterable[Payloads] | Callable[[ByteSink], object]


class Receipt(NamedTuple):
    """What a worker returns for each file that it has staged."""

    name: str  # relative to the layout's root
    source: str = ""  # its name in the stage, if that is another
    records: int = 0

    @property
    def staged(self) -> str:
        return self.source or self.name


def _new_job() -> str:
    return uuid.uuid4().hex[:12]


@dataclass(frozen=True, repr=False)
class ShardSet:
    """One job's write of a set of shards. It is small, and can be pickled for workers.

    Workers `stage` files in a hidden folder and return receipts. The driver gives the receipts to
    `commit`, whose journal is the commit point: before it the old set is untouched, and after it
    `tfrecord-fs finish` can complete the job. A writer in one process calls `write` instead.
    """

    layout: Layout
    codec: Codec
    level: int | None = None
    indexing: Indexing | None = None
    overwrite: bool | None = None  # None replaces a single file, but no shards
    replaces: bool = False  # whether there were shards when the job began
    job: str = field(default_factory=_new_job)
    access: Access | None = None  # what the replaced shards allowed

    def begun(self) -> tuple[Self, list[File]]:
        """Check the target, and give the job with the shards that it will replace.

        Raises:
            FileExistsError: There are shards or an unfinished write, and `overwrite` is false.
        """
        check_codec(self.layout.url, self.codec, self.level, self.indexing)
        self._check_vacant()
        old = _settled(self.layout, self.layout.existing(), self.overwrite).shards
        if old and not self.overwrite:
            raise self.layout.occupied(old)
        paths = [self.layout.root + self.layout.name(0, 1), *(file.path for file in old)]
        access = self.layout.store.access(paths)
        return replace(self, layout=self.layout.beside(old), replaces=bool(old), access=access), old

    def _check_vacant(self) -> None:
        if self.overwrite is False:
            self.layout.check_vacant()

    def restarted(self) -> Self:
        """The same write with a new stage, which an earlier attempt's late tasks cannot reach."""
        return replace(self, job=_new_job())

    @property
    def journal_path(self) -> str:
        return self.layout.journal

    @property
    def stage_prefix(self) -> str:
        return self.layout.stage_prefix

    @property
    def stage_folder(self) -> str:
        return f"{self.stage_prefix}-{self.job}/"

    def is_superseded(self) -> bool:
        """Whether a run of the same `job_id` has committed, and may have removed this stage."""
        return False

    def stage(self, name: str, content: Content, attempt: str = "") -> Receipt:
        """Write one file to the stage, or to its subfolder `attempt`, which ends in "/"."""
        records = self._write_file(self.stage_folder + attempt + name, content)
        return Receipt(name, attempt + name, records)

    def commit(self, receipts: Sequence[Receipt], findings: "Findings | None" = None) -> list[str]:
        """Make the staged files the set's only shards, and give their URLs. It can be run again."""
        return self.replace_set(receipts, findings, Journal.write)

    def replace_set(
        self,
        receipts: Sequence[Receipt],
        findings: "Findings | None",
        store_journal: Callable[[Journal], None],
    ) -> list[str]:
        """Like `commit`, with the function that stores the journal at the commit point."""
        layout, names = self.layout, [receipt.name for receipt in receipts]
        existing = layout.existing()
        if existing.journals and (own := self.own_journal()):
            with naming_the_finish_command(own.command):
                finish(own)
            return self.urls(names)
        existing = _settled(layout, existing, self.overwrite)
        stages = files_below(layout.store, layout.root, layout.stage_prefix)
        staged = {name: x for name, x in stages.items() if name.startswith(self.stage_folder)}
        is_moved = not all(self.stage_folder + receipt.staged in staged for receipt in receipts)
        if is_moved and layout.has_fresh_names and set(names) <= {x.name for x in existing.shards}:
            return self.urls(names)  # An earlier call has committed them.
        journal = self.new_journal(receipts, staged, findings)
        replaced = layout.replaced(existing, bool(self.overwrite))
        if journal.schema and not layout.has_fresh_names:
            replaced += names  # An old file must never be read in the schema of its successor.
        old = [*replaced, *sorted(stages.keys() - staged.keys())]  # with the stages of failed jobs
        journal = journal.removing(old, layout.pointers([*names, *replaced]))
        self.prepare(journal)
        store_journal(journal)
        self.publish(journal, staged)
        return self.urls(names)

    def new_journal(
        self, receipts: Sequence[Receipt], staged: dict[str, File], findings: "Findings | None"
    ) -> Journal:
        """The journal that moves these files into place and removes nothing. It is not stored."""
        store, stage = self.layout.store, self.stage_folder
        if lost := [x.staged for x in receipts if stage + x.staged not in staged]:
            raise missing(
                store.label(self.layout.root + stage + lost[0]),
                "it was written, but is gone; do all workers share this store, and is this the "
                "only job that overwrites here?",
            )
        return Journal(
            store,
            self.journal_path,
            "moving",
            self.job,
            stage,
            shards={x.name: staged[stage + x.staged].size or 0 for x in receipts},
            indexed=self.indexing is not None,
            success=self.layout.success,
            sources={x.name: x.source for x in receipts if x.staged != x.name},
            schema=findings.to_store() if findings else {},
        )

    def prepare(self, journal: Journal) -> None:
        """Make the last checks before the commit point."""
        prepare(journal)

    def publish(self, journal: Journal, staged: dict[str, File]) -> None:
        with naming_the_finish_command(journal.command):
            publish_staged(journal, staged)

    def abort(self) -> None:
        """Remove what was staged, unless the job has passed its commit point."""
        store, root = self.layout.store, self.layout.root
        try:
            if not self.own_journal():
                remove_all(store, root, files_below(store, root, self.stage_folder))
                prune_tree(store, root + self.stage_folder)
        except (OSError, TFRecordError) as error:  # It must not hide the job's own error.
            warn(f"{store.label(root + self.stage_folder)} could not be removed ({error})")

    @contextlib.contextmanager
    def aborting(self) -> Iterator[None]:
        """Abort the job if the block fails."""
        try:
            yield
        except BaseException:
            self.abort()
            raise

    def write(
        self,
        content: Content,
        shards: int = 1,
        total: int | None = None,
        advance: Advance = no_progress,
    ) -> list[str]:
        """Write `total` payloads in order as shards of equal length, and give the URLs.

        A first write needs no stage and no copies: its uploads stay open until all are sent.
        """
        names = [self.layout.name(number, shards) for number in range(shards)]
        with contextlib.ExitStack() as exits:
            contents: Iterable[Content] = (
                [content]
                if callable(content)
                else exits.enter_context(deal(content, shards, total, advance))
            )
            if self.replaces:
                with self.aborting():
                    return self.commit(list(map(self.stage, names, contents)))
            if shards == 1:
                self._write_file(names[0], *contents)
            else:
                outputs, spool = [], exits.enter_context(contextlib.closing(Spool(SPOOL_MEMORY)))
                for name, payloads in zip(names, contents, strict=True):
                    assert not callable(payloads)
                    outputs.append(output := self._filled(name, payloads, exits))
                    output.finish(spool)
                self._create(names, outputs)
        if not callable(content):  # One of the names may have held a file with a stored schema.
            shard_sizes = dict.fromkeys(names, 0)
            store_schemas(
                Journal(self.layout.store, self.journal_path, "creating", self.job, "", shard_sizes)
            )
        return self.urls(names)

    def _create(self, names: list[str], outputs: list[Output]) -> None:
        """Commit the uploads of a first write, under a journal that keeps readers off a part."""
        store, path = self.layout.store, self.layout.journal
        shards = dict.fromkeys(names, 0)
        journal = Journal(
            store, path, "creating", self.job, "", shards, indexed=bool(self.indexing)
        )
        written = []
        try:
            journal.write()
            for output in outputs:
                output.commit()
                written.append(output.indexed)
            try:
                journal.retire()
            except PermissionError:
                warn(
                    f"{store.label(path)} could not be removed. The shards are whole and this "
                    "package reads them, but other programs' globs must leave that file out"
                )
        except BaseException as error:
            is_whole = False
            with contextlib.suppress(OSError):  # Then the journal stays, and readers say so.
                is_whole = keep_if_whole(journal)
            if not (is_whole and len(written) == len(outputs) and isinstance(error, OSError)):
                raise
        write_manifests(written)
        warn_of_unknown_columns(written)

    def _write_file(self, name: str, content: Content) -> int:
        """Write one file, and return its number of records, which is 0 in another format."""
        if callable(content):
            store, path = self.layout.store, self.layout.root + name
            with byte_sink(store, path, self.codec, self.level, self.access) as sink:
                content(sink)
                self._check_vacant()
            return 0
        with contextlib.ExitStack() as exits:
            output = self._filled(name, content, exits)
            self._check_vacant()
            output.commit()
        if not name.startswith(self.stage_folder):
            warn_of_unknown_columns([output.indexed])
        return output.records

    def _filled(
        self, name: str, payloads: Iterable[Payloads], exits: contextlib.ExitStack
    ) -> Output:
        """An output that holds the payloads. `exits` aborts it, unless it is committed first."""
        store, path = self.layout.store, self.layout.root + name
        output = Output(store, path, self.codec, self.level, self.indexing, access=self.access)
        exits.callback(output.abort)
        for some in payloads:
            output.write_slices(*some)
        return output

    def own_journal(self) -> Journal | None:
        journal = Journal.read(self.layout.store, self.journal_path)
        return journal if journal and journal.job == self.job else None

    def urls(self, names: Iterable[str]) -> list[str]:
        return [self.layout.store.url(self.layout.root + name) for name in names]


def _settled(layout: Layout, existing: Existing, overwrite: bool | None) -> Existing:
    """Finish other jobs' unfinished writes if `overwrite` allows it, and list the place again."""
    if not existing.journals:
        return existing
    if not overwrite:
        raise FileExistsError(
            f"{layout.url} has an unfinished write; pass overwrite=True (--overwrite) to replace "
            f"it, or finish it with: {finish_command(layout.store, existing.journals[0].path)}"
        )
    for file in existing.journals:
        with naming_the_finish_command(finish_command(file.store, file.path)):
            finish_at(file.store, file.path)
    return layout.existing()
