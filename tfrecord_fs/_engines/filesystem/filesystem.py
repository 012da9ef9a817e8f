"""The `tfrecord` filesystem: a data set as a read-only folder, with a file for each record."""

import errno
import inspect
import io
import itertools
import operator
import os
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn, TypeVar

import fsspec
import numpy as np
from fsspec.callbacks import DEFAULT_CALLBACK

from tfrecord_fs._base.config import settings
from tfrecord_fs._base.errors import CorruptRecordError, SchemaError, TFRecordError
from tfrecord_fs._base.halving import items_or_errors
from tfrecord_fs._engines.filesystem.names import (
    Info,
    KeyNames,
    NumberNames,
    Record,
    RecordPaths,
    SizelessTree,
    record_name,
)
from tfrecord_fs._formats.framing.layout import OVERHEAD
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.sources.opening import Source, open_source
from tfrecord_fs._shards.sources.tfrecords import TFRecords
from tfrecord_fs._storage.connect import Options

T = TypeVar("T")

_FIRST_BATCH = 16
_EXAMPLE_SETUP = """\
>>> import fsspec
>>> with tfr.RecordWriter("pets.tfrecord") as writer:
...     writer.write({"name": "cats/tom", "sound": "meow"})
...     writer.write({"name": "dogs/rex", "sound": "woof"})
>>> fs = fsspec.filesystem("tfrecord", fo="pets.tfrecord", key="name", feature="sound")
"""


def _with_example_setup(cls: type[T]) -> type[T]:
    """Begin the example in each docstring of a class with the lines that create `fs`."""
    heading = "Example:\n"
    for member in {cls, *filter(inspect.isfunction, vars(cls).values())}:
        if member.__doc__:
            setup = textwrap.indent(_EXAMPLE_SETUP, "    ")
            member.__doc__ = inspect.cleandoc(member.__doc__).replace(heading, heading + setup)
    return cls


@_with_example_setup
class TFRecordFileSystem(RecordPaths):
    """A data set as a read-only folder with one file for each record.

    Create it with `fsspec.filesystem("tfrecord", ...)`, which needs no import of this package.

    Args:
        fo: The data set's files: any source that `open_dataset` accepts.
        key: The feature whose value is each file's path. By default, a file is named by its
            record's number.
        feature: The bytes feature whose value is each file's content. By default, a file holds the
            record's whole payload.
        target_protocol: The protocol of `fo`, if `fo` is a path without one.
        target_options: Arguments for the filesystem of `fo`.
        **opening: Other arguments of `open_dataset`, such as `index_url` or `split`.

    Raises:
        FileNotFoundError: `fo` matches no file.
        ValueError: `fo` is a view of a dataset, or `split` selects only a slice of a split.

    Example:
        >>> fs.cat("cats/tom")
        b'meow'
    """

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
        self._names = (NumberNames if key is None else KeyNames)(self._records)
        self._sizeless_tree = SizelessTree(self._names)
        self._sizes: dict[str, int] = {}

    def info(self, path: str, **kwargs: Any) -> Info:
        """Describe one file or folder. With `feature`, finding a file's size reads its record.

        Args:
            path: The file or folder.
            **kwargs: Ignored. They are accepted because fsspec passes options on.

        Returns:
            A dictionary with the `name`, the `size` in bytes, and the `type` (file or directory).

        Raises:
            FileNotFoundError: There is no such path.
            SchemaError: Several records have this key, or the record lacks `feature`.

        Example:
            >>> fs.info("cats/tom")
            {'name': 'cats/tom', 'size': 4, 'type': 'file'}
        """
        return self._fill_sizes([self._sizeless_tree.info(path)])[0]

    def ls(self, path: str, detail: bool = True, **kwargs: Any) -> list[Any]:
        """List the files and folders directly inside a folder.

        Args:
            path: The folder, or a file to list alone.
            detail: Whether to describe each entry as `info` does. With `feature`, that reads the
                listed records to find their sizes.
            **kwargs: Ignored. They are accepted because fsspec passes options on.

        Returns:
            A list of dictionaries or, without `detail`, of paths. It is sorted by path.

        Raises:
            FileNotFoundError: There is no such path.
            SchemaError: The keys cannot form paths, as when one is also the folder of another.

        Example:
            >>> fs.ls("/", detail=False)
            ['cats', 'dogs']
        """
        entries = self._sizeless_tree.ls(path, detail)
        return self._fill_sizes(entries) if detail else entries

    def find(self, path: str, *arguments: Any, **options: Any) -> Any:
        """List all files below a folder. Sizes are looked up only with `detail=True`.

        Args:
            path: The folder.
            *arguments: Positional arguments of fsspec's `find`.
            **options: Keyword arguments of fsspec's `find`: `maxdepth`, `withdirs` and `detail`.

        Returns:
            A sorted list of paths or, with `detail=True`, a dictionary of each path's `info`.

        Raises:
            SchemaError: The keys cannot form paths, as when one is also the folder of another.

        Example:
            >>> fs.find("/")
            ['cats/tom', 'dogs/rex']
        """
        return self._with_sizes(self._sizeless_tree.find(path, *arguments, **options))

    def glob(self, path: str, *arguments: Any, **options: Any) -> Any:
        """List the paths that match a pattern. Sizes are looked up only with `detail=True`.

        Args:
            path: The pattern, which may contain `*`, `**`, `?` and `[...]`.
            *arguments: Positional arguments of fsspec's `glob`.
            **options: Keyword arguments of fsspec's `glob`, such as `maxdepth` and `detail`.

        Returns:
            A sorted list of paths or, with `detail=True`, a dictionary of each path's `info`.

        Raises:
            SchemaError: The keys cannot form paths, as when one is also the folder of another.

        Example:
            >>> fs.glob("*/t*")
            ['cats/tom']
        """
        return self._with_sizes(self._sizeless_tree.glob(path, *arguments, **options))

    def walk(self, path: str, *arguments: Any, **options: Any) -> Iterator[Any]:
        """Visit a folder and all folders below it, as `os.walk` does.

        Args:
            path: The folder to start from.
            *arguments: Positional arguments of fsspec's `walk`.
            **options: Keyword arguments of fsspec's `walk`, such as `maxdepth` and `detail`.

        Yields:
            For each folder, a tuple of its path, its subfolders' names and its files' names.
            With `detail=True`, the last two are dictionaries from each name to its `info`.

        Raises:
            SchemaError: The keys cannot form paths, as when one is also the folder of another.

        Example:
            >>> list(fs.walk("cats"))
            [('cats', [], ['tom'])]
        """
        for folder, folders, files in self._sizeless_tree.walk(path, *arguments, **options):
            yield folder, folders, self._with_sizes(files)

    def exists(self, path: str, **kwargs: Any) -> bool:
        """Check whether a path is a file or a folder.

        Args:
            path: The path to check.
            **kwargs: Ignored. They are accepted because fsspec passes options on.

        Returns:
            True if it is either.

        Raises:
            SchemaError: The keys cannot form paths, as when one is also the folder of another.

        Example:
            >>> fs.exists("cats"), fs.exists("birds")
            (True, False)
        """
        return self._sizeless_tree.exists(path)

    def isfile(self, path: str) -> bool:
        """Check whether a path names a record.

        Args:
            path: The path to check.

        Returns:
            True for a file, and False for a folder or a missing path.

        Raises:
            SchemaError: Looking up the key found several records.

        Example:
            >>> fs.isfile("cats/tom"), fs.isfile("cats")
            (True, False)
        """
        return self._sizeless_tree.isfile(path)

    def isdir(self, path: str) -> bool:
        """Check whether a path is the root, or a folder that contains keys.

        Args:
            path: The path to check.

        Returns:
            True for a folder, and False for a file or a missing path.

        Raises:
            SchemaError: The keys cannot form paths, as when one is also the folder of another.

        Example:
            >>> fs.isdir("cats"), fs.isdir("cats/tom")
            (True, False)
        """
        return self._sizeless_tree.isdir(path)

    def _open(self, path: str, mode: str = "rb", **kwargs: Any) -> io.BytesIO:
        if mode != "rb":
            self._refuse()
        return _OpenRecord(self.cat_file(path))

    def cat_file(
        self, path: str, start: int | None = None, end: int | None = None, **kwargs: Any
    ) -> bytes:
        """Read one file, or a slice of it. The whole record is fetched and verified either way.

        Args:
            path: The file.
            start: The offset of the first byte to return. A negative one counts from the end.
            end: The offset after the last byte to return. A negative one counts from the end.
            **kwargs: Ignored. They are accepted because fsspec passes options on.

        Returns:
            The bytes.

        Raises:
            FileNotFoundError: There is no such file.
            CorruptRecordError: The record is damaged.
            SchemaError: Several records have this key, or `feature` is not one byte string.

        Example:
            >>> fs.cat_file("cats/tom", start=1, end=3)
            b'eo'
        """
        return self._read([record_name(path)])[0][start:end]

    def cat(
        self, path: Any, recursive: bool = False, on_error: str = "raise", **options: Any
    ) -> Any:
        """Read one file or many. The records of many files are fetched concurrently.

        Args:
            path: A path, a glob pattern, or a list of either.
            recursive: Whether to read all files below the folders that `path` names.
            on_error: What to do when one of many files cannot be read: `"raise"`, `"omit"` it from
                the result, or `"return"` the exception as its value.
            **options: `start` and `end` select a slice of each file, as in `cat_file`.

        Returns:
            The bytes for a single file's path, and otherwise a dictionary of bytes by path.

        Raises:
            FileNotFoundError: A file does not exist, or a pattern matches nothing.
            CorruptRecordError: A record is damaged.
            SchemaError: Several records have one key, or `feature` is not one byte string.

        Example:
            >>> fs.cat("*/*")
            {'cats/tom': b'meow', 'dogs/rex': b'woof'}
        """
        names = self._sizeless_tree.expand_path(path, recursive=recursive)
        if not isinstance(path, list) and names == [record_name(path)]:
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
        **kwargs: Any,
    ) -> list[Any]:
        """Read a slice of each of many files. Their records are fetched concurrently.

        Args:
            paths: The files. A path may repeat, and its record is then fetched once.
            starts: The start of each slice, or one start for all. None means the beginning.
            ends: The end of each slice, or one end for all. None means the end of the file.
            max_gap: Ignored. Requests for neighbouring records are always merged.
            on_error: `"return"` puts the exception in place of a file that cannot be read, and
                `"raise"` raises it.
            **kwargs: Ignored. They are accepted because fsspec passes options on.

        Returns:
            A list with the bytes, or the exception, for each path.

        Raises:
            ValueError: The lists differ in length.
            FileNotFoundError: A file does not exist, and `on_error` is `"raise"`.
            TFRecordError: A record cannot be read, and `on_error` is `"raise"`.

        Example:
            >>> fs.cat_ranges(["cats/tom", "dogs/rex"], [0, 1], [2, 4])
            [b'me', b'oof']
        """
        starts, ends = (x if isinstance(x, list) else [x] * len(paths) for x in (starts, ends))
        found = zip(self._outcomes(record_name(paths), on_error), starts, ends, strict=True)
        return [x[start:end] if isinstance(x, bytes) else x for x, start, end in found]

    def get(
        self,
        rpath: Any,
        lpath: Any,
        recursive: bool = False,
        callback: Any = DEFAULT_CALLBACK,
        **options: Any,
    ) -> None:
        """Copy files to the local disk, fetching many records at a time.

        Args:
            rpath: What to copy: a path, a glob pattern, or a list of either.
            lpath: The local file or folder to copy to, or a list with a target for each path.
            recursive: Whether to copy all files below the folders that `rpath` names.
            callback: An fsspec callback, which is advanced by one for each file.
            **options: Other arguments of fsspec's `get`, such as `maxdepth`.

        Raises:
            FileNotFoundError: A file does not exist, or a pattern matches nothing.
            CorruptRecordError: A record is damaged.
            SchemaError: Several records have one key, or `feature` is not one byte string.

        Example:
            >>> fs.get("cats", "local-cats", recursive=True)
            >>> from pathlib import Path
            >>> Path("local-cats/tom").read_bytes()
            b'meow'
        """
        sizeless_tree = SizelessTree(self._names)
        sizeless_tree.get(rpath, lpath, recursive, **options)
        self._names.expect(len(sizeless_tree.copies))
        copies = [(name, target) for name, target in sizeless_tree.copies if not self.isdir(name)]
        callback.set_size(len(copies))
        for (_, target), content in zip(copies, self._stream([x for x, _ in copies]), strict=True):
            if hasattr(target, "write"):
                target.write(content)
            else:
                os.makedirs(os.path.dirname(target) or ".", exist_ok=True)
                with open(target, "wb") as file:
                    file.write(content)
            callback.relative_update(1)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Refuse a change, because the filesystem is read-only.

        Args:
            *args: Ignored.
            **kwargs: Ignored.

        Raises:
            PermissionError: Always.

        Example:
            >>> fs.rm("cats/tom")
            Traceback (most recent call last):
            PermissionError: [Errno 30] the tfrecord filesystem is read-only
        """
        raise PermissionError(errno.EROFS, "the tfrecord filesystem is read-only")

    mkdir = makedirs = rmdir = rm = rm_file = cp_file = mv = touch = _refuse

    def _locate(self, names: Sequence[str]) -> list[Record]:
        """Find the record behind each name, or raise `FileNotFoundError`."""
        self._names.expect(len(names))
        records = []
        for name in names:
            if (record := self._names.find(name)) is None:
                raise self._sizeless_tree.missing(name)
            records.append(record)
        return records

    def _read(self, names: Sequence[str]) -> list[bytes]:
        records = self._locate(names)
        payloads = _query_by_file(records, self._records.take_from_files)
        return list(map(self._content, records, payloads))

    def _outcomes(self, names: Sequence[str], on_error: str) -> Sequence[bytes | Exception]:
        """Each file's bytes or its error. A failed read is bisected to find the files at fault."""
        failures = () if on_error == "raise" else (FileNotFoundError, TFRecordError)
        return items_or_errors(lambda rows: self._read(names[rows]), len(names), failures)

    def _stream(self, names: Sequence[str]) -> Iterator[bytes]:
        """Yield the files' bytes, fetched in groups that grow to the size of the read-ahead."""
        start, count = 0, _FIRST_BATCH
        while records := self._locate(names[start : start + count]):
            payloads = _query_by_file(records, self._records.take_from_files)
            yield from map(self._content, records, payloads)
            fitting = settings.read_ahead_bytes * len(payloads) // (sum(map(len, payloads)) + 1)
            start, count = start + count, max(min(8 * count, fitting), 1)

    def _content(self, record: Record, payload: bytes) -> bytes:
        """Check that the payload has the expected key, and return the file's bytes from it."""
        if self._records.keys:
            self._records.keys.confirm(record.key, payload, record.file, record.number)
        if self._feature is None:
            return payload
        url = self._records.files[record.file].url
        where = f"{url}: record {record.number:,}"
        try:
            values = self._records.source.description.format.feature_values(payload, self._feature)
        except CorruptRecordError as error:
            raise CorruptRecordError(f"{where} is {error}", url, record=record.number) from None
        if not values or len(values) > 1 or not isinstance(values[0], bytes):
            raise SchemaError(f"{where} does not have one string of bytes as {self._feature!r}")
        return values[0]

    def _with_sizes(self, found: T) -> T:
        """Add sizes to a listing made with `detail=True`. A list of names is left as it is."""
        if isinstance(found, dict):
            self._fill_sizes(list(found.values()))
        return found

    def _fill_sizes(self, infos: list[Info]) -> list[Info]:
        """Set each file's size: from the index or, with `feature`, by reading the record."""
        files = [info for info in infos if info["type"] == "file"]
        names = [info["name"] for info in files if info["name"] not in self._sizes]
        if self._feature is None:
            sizes = _query_by_file(self._locate(names), self._record_sizes)
        else:
            sizes = list(map(len, self._stream(names)))
        self._sizes.update(zip(names, sizes, strict=True))
        for info in files:
            info["size"] = self._sizes[info["name"]]
        return infos

    def _record_sizes(self, wanted: dict[int, Int64s]) -> list[int]:
        return (self._records.sizes_in_files(wanted) - OVERHEAD).tolist()


class _OpenRecord(io.BytesIO):
    """An open file in memory, with the `size` attribute that fsspec's files have."""

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self.size = len(content)


def _query_by_file(
    records: Sequence[Record], query: Callable[[dict[int, Int64s]], list[T]]
) -> list[T]:
    """Return `query`'s result for each record, in the order of `records`.

    `query` is called once, with the sorted, distinct record numbers of each file.
    """
    distinct = sorted({record[:2] for record in records})
    by_file = itertools.groupby(distinct, operator.itemgetter(0))
    wanted = {file: np.array([number for _, number in group], np.int64) for file, group in by_file}
    answers = dict(zip(distinct, query(wanted) if wanted else [], strict=True))
    return [answers[record[:2]] for record in records]
