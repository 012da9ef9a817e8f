"""Stages the files of a version folder, and publishes them with dataset_info.json last."""

import contextlib
import re
from collections.abc import Iterable, Iterator

from tfrecord_fs._base.errors import TFRecordError
from tfrecord_fs._base.threads import map_all
from tfrecord_fs._formats.example.payloads import Payloads
from tfrecord_fs._shards.sources.tfds.folder import INFO_FILE, TfdsFolder
from tfrecord_fs._storage.naming.journal import is_journal, journal_beside
from tfrecord_fs._storage.store import missing
from tfrecord_fs._writing.layouts import Existing, Layout
from tfrecord_fs._writing.recovery import REQUESTS_AT_ONCE, sidecar_names
from tfrecord_fs._writing.shard_set import Receipt, ShardSet

_METADATA = r"dataset_info\.json|features\.json|.*\.labels\.txt"


class VersionFolder(Layout):
    """The shards and the metadata of one version of the data set that `stem` names."""

    success = INFO_FILE

    def existing(self) -> Existing:
        files = self.with_names(self.store.ls(self.root)[0])
        declared: set[str] = set()
        if any(file.name == INFO_FILE for file in files):
            with contextlib.suppress(TFRecordError):
                splits = TfdsFolder.read(self.store, self.root).splits.values()
                declared = {x.shard_name(number) for x in splits for number in range(x.shards)}
        own = re.compile(rf"{_METADATA}|{re.escape(self.stem)}-[\w-]+\.tfrecord-\d+-of-\d+")
        replaced = [file for file in files if file.name in declared or own.fullmatch(file.name)]
        return Existing(replaced, list(filter(is_journal, files)))

    def replaced(self, existing: Existing, overwrite: bool) -> list[str]:
        if existing.shards and not overwrite:
            name = existing.shards[0].name
            raise FileExistsError(f"{self.url}: another job has written {name} meanwhile")
        return super().replaced(existing, overwrite)

    def pointers(self, names: Iterable[str]) -> list[str]:
        return sorted({journal_beside(name) for name in names if ".tfrecord-" in name})


class VersionWrite(ShardSet):
    """One job's write of a version folder."""

    def stage_split(self, split: str, shards: Iterable[Iterator[Payloads]]) -> list[Receipt]:
        """Stage any number of shards. Their names include that number, so they get them last."""
        store, stage = self.layout.store, self.layout.root + self.stage_folder

        def name(number: int, total: int) -> str:
            digits = max(5, len(str(total)))
            return f"{self.layout.stem}-{split}.tfrecord-{number:0{digits}d}-of-{total:05d}"

        staged = [self.stage(name(number, 1), shard) for number, shard in enumerate(shards)]
        if len(staged) == 1:
            return staged

        def rename(number: int) -> Receipt:
            if (file := store.stat(path := stage + staged[number].name)) is None:
                raise missing(store.label(path), "it was written, but is gone")
            store.move(file, stage + name(number, len(staged)))
            sidecars = (sidecar_names(x) for x in (staged[number].name, name(number, len(staged))))
            for old, new in zip(*sidecars, strict=True) if self.indexing else ():
                if sidecar := store.stat(stage + old):
                    store.move(sidecar, stage + new)
            return Receipt(name(number, len(staged)))

        return map_all(rename, range(len(staged)), REQUESTS_AT_ONCE if store.concurrent else 1)

    def stage_file(self, name: str, data: bytes) -> Receipt:
        return self.stage(name, lambda sink: sink(data))
