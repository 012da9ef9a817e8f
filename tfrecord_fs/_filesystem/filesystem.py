"""The `tfrecord` filesystem: a data set as a read-only folder, with a file for each record."""

import errno
import functools
import io
import itertools
import operator
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, TypeVar

import fsspec
import numpy as np
from fsspec.callbacks import DEFAULT_CALLBACK

from tfrecord_fs._config import settings
from tfrecord_fs._dataset.tfrecords import TFRecords
from tfrecord_fs._errors import CorruptRecordError, SchemaError, TFRecordError
from tfrecord_fs._example.mappings import feature_values
from tfrecord_fs._filesystem.names import Info, KeyNames, Numbers, Outline, Record
from tfrecord_fs._framing.layout import OVERHEAD
from tfrecord_fs._index.format import Index, Int64s
from tfrecord_fs._sources.opening import Source, open_source
from tfrecord_fs._storage.connect import Options

T = TypeVar("T")

_FIRST_BATCH = 16


class TFRecordFileSystem(fsspec.AbstractFileSystem):
    """A data set as a read-only folder. fsspec knows it as `tfrecord`, with no import.

    Args:
        fo: The files, as in `list_files`.
        key: The feature that names each file. By default a file is named by its record's number.
        feature: The byte feature that each file holds. By default it holds the whole record.
        target_protocol: The protocol of `fo`, if that is a bare path.
        target_options: Arguments for the filesystem of `fo`.
        **opening: Other arguments of `open_dataset`, such as `index_url` or `split`.

    Example:
        >>> fs = fsspec.filesystem("tfrecord", fo="gs://bucket/train-*", key="name", feature="jpeg")
        >>> fs.cat("cat_001.jpg")[:3]
        b'\\xff\\xd8\\xff'
    """

    protocol = "tfrecord"
    cachable = False
    _strip_protocol = Outline._strip_protocol

    def __init__(
        self,
        fo: Source,
        *,
        key: str | None = None,
        feature: str | None = None,
        target_protocol: str | None = None,
        target_options: Options = None,
        **opening: Any,
    ) -> None:
        super().__init__()
        if target_protocol:
            opening["filesystem"] = fsspec.filesystem(target_protocol, **(target_options or {}))
        elif target_options:
            opening["storage_options"] = target_options
        source = open_source(fo, **opening)
        if source.view is not None:
            raise ValueError("the filesystem shows whole files, not a view or a slice of a split")
        self._records = TFRecords(source, key)
        self._feature = feature
        self._names = (Numbers if key is None else KeyNames)(self._records)
        self._outline = Outline(self._names)
        self._sizes: dict[str, int] = {}

    def info(self, path: str, **_: Any) -> Info:
        return self._sized([self._outline.info(path)])[0]

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        entries = self._outline.ls(path, detail)
        return self._sized(entries) if detail else entries

    def find(self, path: str, *arguments: Any, **options: Any) -> Any:
        return self._with_sizes(self._outline.find(path, *arguments, **options))

    def glob(self, path: str, *arguments: Any, **options: Any) -> Any:
        return self._with_sizes(self._outline.glob(path, *arguments, **options))

    def walk(self, path: str, *arguments: Any, **options: Any) -> Iterator[Any]:
        for folder, folders, files in self._outline.walk(path, *arguments, **options):
            yield folder, folders, self._with_sizes(files)

    def exists(self, path: str, **_: Any) -> bool:
        return self._outline.exists(path)

    def isfile(self, path: str) -> bool:
        return self._outline.isfile(path)

    def isdir(self, path: str) -> bool:
        return self._outline.isdir(path)

    def _open(self, path: str, mode: str = "rb", **_: Any) -> io.BytesIO:
        if mode != "rb":
            self._refuse()
        return _OpenRecord(self.cat_file(path))

    def cat_file(
        self, path: str, start: int | None = None, end: int | None = None, **_: Any
    ) -> bytes:
        return self._read([self._strip_protocol(path)])[0][start:end]

    def cat(
        self, path: Any, recursive: bool = False, on_error: str = "raise", **options: Any
    ) -> Any:
        """The bytes of one file, or a mapping for many, which are fetched together."""
        names = self._outline.expand_path(path, recursive=recursive)
        if not isinstance(path, list) and names == [self._strip_protocol(path)]:
            return self.cat_file(names[0], **options)
        self._names.expect(len(names))
        if recursive or any(map(fsspec.core.has_magic, path if isinstance(path, list) else [path])):
            names = [name for name in names if not self._names.is_folder(name)]
        part = slice(options.get("start"), options.get("end"))
        found = zip(names, self._outcomes(names, on_error), strict=True)
        return {
            name: outcome[part] if isinstance(outcome, bytes) else outcome
            for name, outcome in found
            if isinstance(outcome, bytes) or on_error == "return"
        }

    def cat_ranges(
        self,
        paths: list[str],
        starts: Any,
        ends: Any,
        max_gap: Any = None,
        on_error: str = "return",
        **_: Any,
    ) -> list[Any]:
        """Parts of many files, which are fetched together."""
        starts, ends = (x if isinstance(x, list) else [x] * len(paths) for x in (starts, ends))
        found = zip(
            self._outcomes(self._strip_protocol(paths), on_error), starts, ends, strict=True
        )
        return [x[start:end] if isinstance(x, bytes) else x for x, start, end in found]

    def get(
        self,
        rpath: Any,
        lpath: Any,
        recursive: bool = False,
        callback: Any = DEFAULT_CALLBACK,
        **options: Any,
    ) -> None:
        """Copy files to the local disk, fetching many at once."""
        planner = Outline(self._names)
        planner.get(rpath, lpath, recursive, **options)
        self._names.expect(len(planner.copies))
        copies = [(name, target) for name, target in planner.copies if not self.isdir(name)]
        callback.set_size(len(copies))
        for (_, target), content in zip(copies, self._stream([x for x, _ in copies]), strict=True):
            if hasattr(target, "write"):
                target.write(content)
            else:
                os.makedirs(os.path.dirname(target) or ".", exist_ok=True)
                with open(target, "wb") as file:
                    file.write(content)
            callback.relative_update(1)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise PermissionError(errno.EROFS, "the tfrecord filesystem is read-only")

    mkdir = makedirs = rmdir = rm = rm_file = cp_file = mv = touch = _refuse

    def _locate(self, names: Sequence[str]) -> list[Record]:
        self._names.expect(len(names))
        records = []
        for name in names:
            if (record := self._names.find(name)) is None:
                raise self._outline.missing(name)
            records.append(record)
        return records

    def _read(self, names: Sequence[str]) -> list[bytes]:
        records = self._locate(names)
        payloads = _for_each(records, self._records.take_from_files)
        return list(map(self._content, records, payloads))

    def _outcomes(self, names: Sequence[str], on_error: str) -> Sequence[bytes | Exception]:
        """Each file's bytes or error. Halving finds the few that fail among many."""
        try:
            return self._read(names)
        except (FileNotFoundError, TFRecordError) as error:
            if on_error == "raise":
                raise
            if len(names) == 1:
                return [error]
        half = len(names) // 2
        return [*self._outcomes(names[:half], on_error), *self._outcomes(names[half:], on_error)]

    def _stream(self, names: Sequence[str]) -> Iterator[bytes]:
        """The files' bytes, in batches of about the size of the read-ahead."""
        start, count = 0, _FIRST_BATCH
        while records := self._locate(names[start : start + count]):
            payloads = _for_each(records, self._records.take_from_files)
            yield from map(self._content, records, payloads)
            fitting = settings.read_ahead_bytes * len(payloads) // (sum(map(len, payloads)) + 1)
            start, count = start + count, max(min(8 * count, fitting), 1)

    def _content(self, record: Record, payload: bytes) -> bytes:
        if self._records.keys:
            self._records.keys.confirm(record.key, payload, record.file, record.number)
        if self._feature is None:
            return payload
        url = self._records.files[record.file].url
        place = f"{url}: record {record.number:,}"
        try:
            values = feature_values(payload, self._feature)
        except CorruptRecordError as error:
            raise CorruptRecordError(f"{place} is {error}", url, record=record.number) from None
        if not values or len(values) > 1 or not isinstance(values[0], bytes):
            raise SchemaError(f"{place} does not have one string of bytes as {self._feature!r}")
        return values[0]

    def _with_sizes(self, found: T) -> T:
        if isinstance(found, dict):
            self._sized(list(found.values()))
        return found

    def _sized(self, infos: list[Info]) -> list[Info]:
        """Fill in the sizes: a record's from its index, and a feature's from the record."""
        files = [info for info in infos if info["type"] == "file"]
        names = [info["name"] for info in files if info["name"] not in self._sizes]
        if self._feature is None:
            sizes = _for_each(self._locate(names), self._record_sizes)
        else:
            sizes = list(map(len, self._stream(names)))
        self._sizes.update(zip(names, sizes, strict=True))
        for info in files:
            info["size"] = self._sizes[info["name"]]
        return infos

    def _record_sizes(self, wanted: dict[int, Int64s]) -> list[int]:
        catalog, sizes = self._records.catalog, []
        catalog.load(list(wanted))
        for file, numbers in wanted.items():
            starts, ends = catalog.use(file, functools.partial(Index.frames, numbers=numbers))
            sizes += (ends - starts - OVERHEAD).tolist()
        return sizes


class _OpenRecord(io.BytesIO):
    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self.size = len(content)


def _for_each(records: Sequence[Record], ask: Callable[[dict[int, Int64s]], list[T]]) -> list[T]:
    """Ask about each record once, file by file in rising order, and answer in the order given."""
    places = sorted({record[:2] for record in records})
    by_file = itertools.groupby(places, operator.itemgetter(0))
    wanted = {file: np.array([number for _, number in group], np.int64) for file, group in by_file}
    answers = dict(zip(places, ask(wanted) if wanted else [], strict=True))
    return [answers[record[:2]] for record in records]
