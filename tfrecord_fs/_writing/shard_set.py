"""Stages, commits and aborts a set of shards. Every writer of a set goes through `ShardSet`."""

import contextlib
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self, TypeAlias

from tfrecord_fs._compression.codecs import SEEKABLE, Codec
from tfrecord_fs._compression.compressors import check_level
from tfrecord_fs._errors import NotSeekableError, TFRecordError, warn
from tfrecord_fs._example.payloads import Payloads
from tfrecord_fs._progress import Advance, no_progress
from tfrecord_fs._storage.journal import Journal, finish_command
from tfrecord_fs._storage.store import File, missing
from tfrecord_fs._writing.dealing import deal
from tfrecord_fs._writing.layouts import Existing, Layout
from tfrecord_fs._writing.output import ByteSink, Output, byte_sink, write_manifest
from tfrecord_fs._writing.recovery import (
    files_below,
    finish,
    finish_at,
    keep_if_whole,
    publish_staged,
    remove_all,
)

# The payloads of a shard, or a function that gives its argument the bytes of another kind of file.
Content: TypeAlias = Iterable[Payloads] | Callable[[ByteSink], object]


class Receipt(NamedTuple):
    """A worker's word that it has staged one file."""

    name: str  # relative to the layout's root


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
    level: int | None
    build_index: bool
    overwrite: bool
    replaces: bool  # whether there were shards when the job began
    job: str = field(default_factory=_new_job)

    @classmethod
    def open(
        cls,
        layout: Layout,
        codec: Codec,
        *,
        level: int | None = None,
        build_index: bool = False,
        overwrite: bool = False,
    ) -> tuple[Self, list[File]]:
        """Begin a job, and give the shards that it will replace. Nothing new is written yet.

        Raises:
            FileExistsError: There are shards or an unfinished write, and `overwrite` is false.
        """
        check_level(codec, level)
        if build_index and codec not in SEEKABLE:
            raise NotSeekableError(f"{layout.url}: {codec} cannot be indexed; use gzip or zlib")
        old = _settled(layout, layout.existing(), overwrite).shards
        if old and not overwrite:
            raise FileExistsError(
                f"{layout.url} already has {len(old):,} shards, like {old[0].url}; "
                "pass overwrite=True (--overwrite) to replace them"
            )
        layout = layout.beside(old)
        return cls(layout, codec, level, build_index, overwrite, bool(old)), old

    def restarted(self) -> Self:
        """The same write with a new stage, which an earlier attempt's late tasks cannot reach."""
        return replace(self, job=_new_job())

    @property
    def _stage(self) -> str:
        return f"{self.layout.stage_prefix}-{self.job}/"

    def stage(self, name: str, content: Content) -> Receipt:
        """Write one file to the stage. A task that is run again replaces its own file."""
        self._write_file(self._stage + name, content)
        return Receipt(name)

    def commit(self, receipts: Sequence[Receipt]) -> list[str]:
        """Make the staged files the set's only shards, and give their URLs. It can be run again."""
        layout, names = self.layout, [receipt.name for receipt in receipts]
        store, root = layout.store, layout.root
        existing = layout.existing()
        if existing.journals and (own := self._own_journal()):
            with _naming_the_cure(own.command):
                finish(own)
            return self._urls(names)
        existing = _settled(layout, existing, self.overwrite)
        stages = files_below(store, root, layout.stage_prefix)
        staged = {name: file for name, file in stages.items() if name.startswith(self._stage)}
        if lost := [name for name in names if self._stage + name not in staged]:
            if layout.has_fresh_names and set(names) <= {file.name for file in existing.shards}:
                return self._urls(names)  # An earlier call has committed them.
            raise missing(
                store.label(root + self._stage + lost[0]),
                "it was written, but is gone; do all workers share this store, and is this the "
                "only job that writes here?",
            )
        replaced = layout.replaced(existing, self.overwrite)
        old = [*replaced, *sorted(stages.keys() - staged.keys())]  # and what failed jobs left
        journal = Journal(
            store,
            layout.journal,
            "removing" if old else "moving",
            self.job,
            self._stage,
            shards={name: staged[self._stage + name].size or 0 for name in names},
            old=dict.fromkeys(old, ""),
            pointers=layout.pointers([*names, *replaced]),
            indexed=self.build_index,
            success=layout.success,
        )
        journal.write()
        with _naming_the_cure(journal.command):
            publish_staged(journal, staged)
        return self._urls(names)

    def abort(self) -> None:
        """Remove what was staged, unless the job has passed its commit point."""
        store, root = self.layout.store, self.layout.root
        try:
            if not self._own_journal():
                remove_all(store, root, files_below(store, root, self._stage))
                store.prune(root + self._stage)
        except (OSError, TFRecordError) as error:  # It must not hide the job's own error.
            warn(f"{store.label(root + self._stage)} could not be removed ({error})")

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
                outputs = []
                for name, payloads in zip(names, contents, strict=True):
                    assert not callable(payloads)
                    outputs.append(output := self._filled(name, payloads, exits))
                    output.finish()
                self._create(names, outputs)
        return self._urls(names)

    def _create(self, names: list[str], outputs: list[Output]) -> None:
        """Commit the uploads of a first write, under a journal that keeps readers off a part."""
        store, path = self.layout.store, self.layout.journal
        shards = dict.fromkeys(names, 0)
        journal = Journal(store, path, "creating", self.job, "", shards, indexed=self.build_index)
        written = []
        try:
            journal.write()
            for output in outputs:
                written.append((output.commit(), output.summary))
            store.remove(path)
        except BaseException as error:
            is_whole = False
            with contextlib.suppress(OSError):  # Then the journal stays, and readers say so.
                is_whole = keep_if_whole(journal)
            if not (is_whole and len(written) == len(outputs) and isinstance(error, OSError)):
                raise
        write_manifest(written)

    def _write_file(self, name: str, content: Content) -> None:
        if callable(content):
            store, path = self.layout.store, self.layout.root + name
            with byte_sink(store, path, self.codec, self.level) as sink:
                content(sink)
        else:
            with contextlib.ExitStack() as exits:
                self._filled(name, content, exits).commit()

    def _filled(
        self, name: str, payloads: Iterable[Payloads], exits: contextlib.ExitStack
    ) -> Output:
        """An output that holds the payloads. `exits` aborts it, unless it is committed first."""
        store, path = self.layout.store, self.layout.root + name
        output = Output(store, path, self.codec, self.level, self.build_index)
        exits.callback(output.abort)
        for some in payloads:
            output.write_slices(*some)
        return output

    def _own_journal(self) -> Journal | None:
        journal = Journal.read(self.layout.store, self.layout.journal)
        return journal if journal and journal.job == self.job else None

    def _urls(self, names: Iterable[str]) -> list[str]:
        return [self.layout.store.url(self.layout.root + name) for name in names]


def _settled(layout: Layout, existing: Existing, overwrite: bool) -> Existing:
    """What exists once other jobs' unfinished writes are finished, which takes `overwrite`."""
    if not existing.journals:
        return existing
    if not overwrite:
        raise FileExistsError(
            f"{layout.url} has an unfinished write; pass overwrite=True (--overwrite) to replace "
            f"it, or finish it with: {finish_command(layout.store, existing.journals[0].path)}"
        )
    for file in existing.journals:
        with _naming_the_cure(finish_command(file.store, file.path)):
            finish_at(file.store, file.path)
    return layout.existing()


@contextlib.contextmanager
def _naming_the_cure(command: str) -> Iterator[None]:
    """Add the command that finishes the job to an error that comes after the commit point."""
    cure = f"The write is unfinished, but nothing is lost. Finish it with: {command}"
    try:
        yield
    except OSError as error:
        kind = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
        explained = kind(f"{error}. {cure}")
        explained.errno = error.errno
        raise explained from error
    except KeyboardInterrupt as error:
        error.add_note(cure)
        raise
