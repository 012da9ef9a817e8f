"""A `ShardSet` for a folder, which can also append, replace partitions and have a `job_id`."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from tfrecord_fs._base.errors import TFRecordError
from tfrecord_fs._formats.compression.codecs import codec_for_writing
from tfrecord_fs._query.arrow.encode import Findings
from tfrecord_fs._query.schemas.hive import values_in
from tfrecord_fs._query.schemas.schema_files import forget_partitions, update_schemas
from tfrecord_fs._shards.index.locator import FOLDER, IndexPath
from tfrecord_fs._storage.connect import Url, connect
from tfrecord_fs._storage.naming.journal import (
    JOURNAL,
    STAGE,
    AppendedName,
    Journal,
    is_journal,
    turn_of,
)
from tfrecord_fs._storage.naming.patterns import Pattern
from tfrecord_fs._storage.store import File, fingerprint, folder_of
from tfrecord_fs._writing import appending, claims
from tfrecord_fs._writing.appending import Mode, partition_of
from tfrecord_fs._writing.indexing import Indexing
from tfrecord_fs._writing.jobs import check_job_id, is_committed
from tfrecord_fs._writing.layouts import ShardFolder, only_shards
from tfrecord_fs._writing.options import WriteOptions
from tfrecord_fs._writing.output import check_codec
from tfrecord_fs._writing.recovery import (
    files_below,
    finish,
    naming_the_finish_command,
    remove_all,
    sidecar_names,
)
from tfrecord_fs._writing.shard_set import Receipt, ShardSet

_MOST_CLAIMS = 3  # how often a job tries to commit when its claim keeps lapsing


@dataclass(frozen=True, repr=False)
class FolderJob(ShardSet):
    """One job's write to a folder.

    With a `mode`, a job has its own journal and shard names, so that others can run beside it.
    Jobs take turns only to check their rows and write their journals. They publish concurrently.
    """

    layout: ShardFolder
    mode: Mode | None = None
    job_id: str | None = None
    read_appends: frozenset[str] | None = None  # the appends in the folder that it rewrites

    @classmethod
    def open_folder(cls, folder: Url, options: WriteOptions) -> tuple[Self, list[File] | None]:
        """Begin a job, and give the folder's shards, or None if the `job_id` is committed.

        Unless a codec is named, a job with a `mode` takes that of the folder's newest shard.
        """
        mode, job_id, level = options.mode, options.job_id, options.level
        store, path = connect(folder, options.storage_options, options.filesystem)
        chosen = codec_for_writing(options.compression, path.rstrip("/"))
        indexing = Indexing.of(vars(options))
        check_job_id(job_id)
        layout = ShardFolder.at(store, path, chosen)
        job = cls(layout, chosen, level, indexing, options.overwrite, mode=mode, job_id=job_id)
        if job_id is not None:
            job._finish_unfinished(lambda journal: journal.job_id == job_id)
            if is_committed(store, layout.root, job_id):
                return job, None
        if mode is None:
            return job.begun()
        shards, _ = job._committed()
        if shards and options.compression == "infer" and chosen == "none":
            chosen = codec_for_writing("infer", appending.newest_first(shards)[0].name)
        indexing = appending.inherited_indexing(shards, indexing)
        layout = ShardFolder.at(store, path, chosen)
        check_codec(layout.url, chosen, level, indexing)
        access = store.access(x.path for x in shards) if mode == "overwrite_partitions" else None
        return replace(job, layout=layout, codec=chosen, indexing=indexing, access=access), shards

    @property
    def journal_path(self) -> str:
        own = f"{self.layout.root}part-{self.job}-{JOURNAL}"
        return own if self.mode else super().journal_path

    @property
    def stage_prefix(self) -> str:
        """The stages of one `job_id` share a prefix, by which its commit finds those that died."""
        return STAGE if self.job_id is None else f"{STAGE}-{fingerprint(self.job_id)[:16]}"

    def is_superseded(self) -> bool:
        return is_committed(self.layout.store, self.layout.root, self.job_id)

    def commit(self, receipts: Sequence[Receipt], findings: Findings | None = None) -> list[str]:
        if self.mode is None and self.job_id is None:
            return super().commit(receipts, findings)
        for _ in range(_MOST_CLAIMS - 1):
            with contextlib.suppress(claims.ClaimLostError):
                return self._commit_in_turn(receipts, findings)
        return self._commit_in_turn(receipts, findings)

    def _commit_in_turn(self, receipts: Sequence[Receipt], findings: Findings | None) -> list[str]:
        store, root = self.layout.store, self.layout.root
        if own := self.own_journal():
            with naming_the_finish_command(own.command):
                finish(own)
            return self.urls(own.shards)
        findings = findings or Findings()
        is_replaced = self._replacing(receipts, findings)

        def must_precede(other: Journal) -> bool:
            overlaps = bool(other.mode) and any(map(is_replaced, other.shards))
            return overlaps or other.job_id == self.job_id

        with claims.Claim(store, root, self.job) as claim:
            self._finish_unfinished(must_precede)
            shards, unfinished = self._committed() if self.mode else ([], [])
            if done := [x.name for x in shards if f"-{self.job}-" in x.name.rpartition("/")[2]]:
                return self.urls(sorted(done))  # An earlier call has committed them.
            if self.is_superseded():
                self.abort()
                return []
            if self.mode is None:
                return self.replace_set(receipts, findings, claim.commit)
            journal, staged = self._plan(receipts, findings, shards, unfinished)
            self.prepare(journal)
            claim.commit(journal)
        self.publish(journal, staged)
        if journal.schema:
            live = {x.name for x in shards}.union(*(x.shards for x in (journal, *unfinished)))
            turn = appending.next_sequence(live) - 1
            with contextlib.suppress(OSError):
                forget_partitions(store, root, lambda x: x not in live and turn_of(x) <= turn)
        if self.job_id is not None:
            with contextlib.suppress(OSError):  # These are the stages of the job's other runs.
                remove_all(store, root, files_below(store, root, self.stage_prefix))
        if self.indexing:
            home = IndexPath(store, root + FOLDER)
            appending.refresh_catalog(home, self.visible_shards, shards, self.indexing)
        return self.urls(journal.shards)

    def rewriting(self, shards: Iterable[File]) -> Self:
        """This job as a rewrite of its own folder, in which the source found these shards."""
        names = filter(None, (AppendedName.parse(file.path) for file in shards))
        return replace(self, read_appends=frozenset(name.job for name in names))

    def prepare(self, journal: Journal) -> None:
        """A job that rewrites the folder must not remove rows that came after it listed them."""
        for shard in filter(Pattern("").matches, journal.old):
            name = AppendedName.parse(shard)
            if name and self.read_appends is not None and name.job not in self.read_appends:
                raise TFRecordError(
                    f"{self.layout.url}: nothing was published, because another job appended "
                    f"{shard} while the folder was being rewritten; run the conversion again"
                )
        super().prepare(journal)

    def new_journal(
        self, receipts: Sequence[Receipt], staged: dict[str, File], findings: Findings | None
    ) -> Journal:
        journal = super().new_journal(receipts, staged, findings)
        return replace(journal, mode=self.mode or "", job_id=self.job_id or "")

    def _replacing(self, receipts: Sequence[Receipt], findings: Findings) -> Callable[[str], bool]:
        """A test of whether this job replaces the partition that a shard's name is in."""
        if self.mode != "overwrite_partitions":
            return lambda name: False
        partitions = {partition_of(receipt.name, findings.text_keys) for receipt in receipts}
        return lambda name: partition_of(name, findings.text_keys) in partitions

    def _plan(
        self,
        receipts: Sequence[Receipt],
        findings: Findings,
        shards: Sequence[File],
        unfinished: Sequence[Journal],
    ) -> tuple[Journal, dict[str, File]]:
        """Check the staged shards against the folder, and give their journal and the stage."""
        layout, store, root = self.layout, self.layout.store, self.layout.root
        # An empty shard is worth keeping only as the sign that a folder has an empty table.
        receipts = [x for x in receipts if x.records] or ([] if shards else receipts[:1])
        is_replaced = self._replacing(receipts, findings)
        old = {x.name for x in only_shards([x for x in shards if is_replaced(x.name)])}
        layout.check_replaceable((x for x in shards if x.name in old), f"mode={self.mode!r}")
        if receipts:
            kept = [file for file in shards if file.name not in old]
            appending.check_partitioning(layout.url, shards, list(values_in(receipts[0].name)))
            has_no_rows = appending.are_empty(kept)
            appending.check_fit(layout.url, findings, [] if has_no_rows else kept, unfinished)
            if kept and has_no_rows:
                # An empty table's types were a guess, so its shards take those of the first rows.
                schema = findings.schema.to_json() if findings.schema else {}
                sizes = {file.name: file.size or 0 for file in kept}
                update_schemas(store, root, f"{self.job}-empty", schema, sizes)
            if not findings.schema:
                added = [receipt.name for receipt in receipts]
                findings = appending.with_key_types(layout.url, findings, kept, added)
        names = itertools.chain((x.name for x in shards), *(x.shards for x in unfinished))
        stem = AppendedName(appending.next_sequence(names), self.job, len(receipts)).stem
        name = replace(layout, stem=stem).name
        folders = [folder_of(receipt.name) for receipt in receipts]
        renamed = [
            x._replace(name=name(n, None, folders[n]), source=x.staged)
            for n, x in enumerate(receipts)
        ]
        staged = files_below(store, root, self.stage_folder)
        journal = self.new_journal(renamed, staged, findings)
        removed = [*sorted(old), *itertools.chain(*map(sidecar_names, sorted(old)))]
        journal = journal.removing(removed, layout.pointers([*journal.shards, *old]))
        return replace(journal, kinds={x: y.to_json() for x, y in findings.kinds.items()}), staged

    def _journals(self) -> list[Journal]:
        """The unfinished writes of other jobs."""
        store = self.layout.store
        listed = [x for x in store.ls(self.layout.root + "part-")[0] if is_journal(x)]
        journals = {x.path: x for file in listed if (x := Journal.read(store, file.path))}
        return [journal for journal in journals.values() if journal.job != self.job]

    def _finish_unfinished(self, is_chosen: Callable[[Journal], bool]) -> None:
        """Finish the chosen writes, once they have stood still for long enough to count as dead."""
        waits, last = claims.pauses(), None
        while journals := list(filter(is_chosen, self._journals())):
            store, root = self.layout.store, self.layout.root
            progress = [(x.state, len(files_below(store, root, x.stage))) for x in journals]
            if progress != last:
                last, deadline = progress, time.monotonic() + claims.LEASE_SECONDS
            elif time.monotonic() > deadline:
                for journal in journals:
                    with naming_the_finish_command(journal.command):
                        finish(journal)
            next(waits)

    def _committed(self) -> tuple[list[File], list[Journal]]:
        """The shards that no unfinished job adds or removes, and the journals of those jobs."""
        # A job that ends during the listing is in the first of these, so it is never half seen.
        journals = self._journals()
        existing = self.layout.existing(is_sampled=True)
        journals = list({x.path: x for x in [*journals, *self._journals()]}.values())
        if whole := [journal for journal in journals if not journal.mode]:
            raise FileExistsError(
                f"{self.layout.url} has an unfinished write that replaces all its shards; wait for "
                f"it or, if its writer has stopped, finish it with: {whole[0].command}"
            )
        changing = {name for journal in journals for name in (*journal.shards, *journal.old)}
        return [file for file in existing.shards if file.name not in changing], journals

    def visible_shards(self) -> list[File]:
        return self.layout.existing(is_sampled=True).shards
