"""Writes payloads to one file or to a set of shards, none of which appears before all are sent."""

import contextlib
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from zlib_ng import zlib_ng

from tfrecord_fs._arguments import check_count
from tfrecord_fs._compression.codecs import Codec, codec_for_writing, split_suffix
from tfrecord_fs._compression.compressors import check_level, compressor
from tfrecord_fs._config import MIB
from tfrecord_fs._example.payloads import Payloads
from tfrecord_fs._index.locator import IndexLocator
from tfrecord_fs._progress import Advance, no_progress
from tfrecord_fs._storage.connect import Options, Url, connect
from tfrecord_fs._storage.shards import ShardName
from tfrecord_fs._storage.store import File, Store
from tfrecord_fs._threads import map_all
from tfrecord_fs._writing.output import Output, write_manifest

_SPOOL_MEMORY = 64 * MIB
_REQUESTS_AT_ONCE = 16
_WINDOW_BITS = {"gzip": 16 + zlib_ng.MAX_WBITS, "zlib": zlib_ng.MAX_WBITS}


@dataclass(frozen=True)
class Target:
    """Where a table goes, and in what form."""

    store: Store
    path: str
    codec: Codec
    level: int | None
    shards: int | None
    build_index: bool
    old_shards: list[File]  # to be removed once the new files are there

    @classmethod
    def of(
        cls,
        url: Url,
        *,
        shards: int | None = None,
        overwrite: bool = False,
        build_index: bool = False,
        compression: str | None = "infer",
        level: int | None = None,
        storage_options: Options = None,
        filesystem: Any = None,
    ) -> "Target":
        """From the arguments of `write_table`. It refuses to mix with shards that exist."""
        check_count("shards", shards, 1)
        store, path = connect(url, storage_options, filesystem)
        codec, old = codec_for_writing(compression, path), _existing_shards(store, path, shards)
        check_level(codec, level)
        if old and not overwrite:
            raise FileExistsError(
                f"{store.label(path)} already has {len(old):,} shards, like {old[0].url}; "
                "pass overwrite=True (--overwrite) to replace them"
            )
        return cls(store, path, codec, level, shards, build_index, old)

    @property
    def paths(self) -> list[str]:
        if self.shards is None:
            return [self.path]
        stem, suffix = split_suffix(self.path)
        return [str(ShardName(stem, i, self.shards, suffix)) for i in range(self.shards)]


def _existing_shards(store: Store, path: str, shards: int | None) -> list[File]:
    """The shards under this name, of any total and compression."""
    stem = split_suffix(path)[0]
    try:
        files = store.ls(stem + "-")[0]
    except PermissionError:
        if shards is None:  # One file needs only the right to write.
            return []
        raise
    names = ((file, ShardName.parse(split_suffix(file.path)[0])) for file in files)
    found = [file for file, name in names if name and (name.stem, name.suffix) == (stem, "")]
    if shards is None:  # `name.gz` may well be made from the plain shards `name@N`.
        return [file for file in found if split_suffix(file.path)[1] == split_suffix(path)[1]]
    return found


def publish(
    target: Target, runs: Iterable[Payloads], total: int | None, advance: Advance = no_progress
) -> list[str]:
    """Write the payloads in order, in shards of equal length, and give the URLs."""
    paths, outputs = target.paths, list[Output]()
    with contextlib.ExitStack() as exits:
        if total is None and len(paths) > 1:
            runs, total = exits.enter_context(_spooled(runs))
        runs, rest = iter(runs), None
        for number, path in enumerate(paths, 1):
            output = Output(target.store, path, target.codec, target.level, target.build_index)
            exits.callback(output.abort)  # which does nothing after a commit
            outputs.append(output)
            count = None
            if number < len(paths) and total is not None:
                count = total * number // len(paths) - total * (number - 1) // len(paths)
            rest = _fill(output, rest, runs, count, advance)
            if len(paths) > 1:
                output.finish()
        files = [output.commit() for output in outputs]
    replaced = set(paths)
    stale = [file for file in target.old_shards if file.path not in replaced]
    map_all(remove_shard, stale, _REQUESTS_AT_ONCE)
    if target.shards:
        write_manifest([(file, x.summary) for file, x in zip(files, outputs, strict=True)])
    return [target.store.url(path) for path in paths]


@contextlib.contextmanager
def byte_sink(target: Target) -> Iterator[Callable[[bytes], object]]:
    """A function that takes the bytes of a file of another format, which appears at a clean end."""
    upload = target.store.upload(target.path)
    try:
        if target.codec in _WINDOW_BITS:  # The records' deflater takes only whole frames.
            level = zlib_ng.Z_DEFAULT_COMPRESSION if target.level is None else target.level
            deflater = zlib_ng.compressobj(level, wbits=_WINDOW_BITS[target.codec])
            yield lambda data: upload.write(deflater.compress(data))
            upload.write(deflater.flush())
        else:
            stream = compressor(upload.write, target.codec, target.level)
            yield stream.write
            stream.finish()
        upload.commit()
    except BaseException:
        upload.abort()
        raise


def _fill(
    output: Output,
    rest: Payloads | None,
    runs: Iterator[Payloads],
    count: int | None,
    advance: Advance,
) -> Payloads | None:
    """Write `count` payloads, or all. Gives what is left of the last run."""
    while output.records != count and (run := next(runs, None) if rest is None else rest):
        room = run.rows if count is None else min(count - output.records, run.rows)
        output.write_slices(*run.cut(0, room))
        advance(room)
        rest = run.cut(room) if room < run.rows else None
    return rest


@contextlib.contextmanager
def _spooled(runs: Iterable[Payloads]) -> Iterator[tuple[Iterator[Payloads], int]]:
    """The runs again and their number of payloads, by way of memory or else a temporary file."""
    with tempfile.SpooledTemporaryFile(_SPOOL_MEMORY) as spool:
        count = total = 0
        for run in runs:
            if run.rows:
                pickle.dump(_detached(run), spool)
                count, total = count + 1, total + run.rows
        spool.seek(0)
        parts = (pickle.load(spool) for _ in range(count))
        yield (Payloads(data, memoryview(a), memoryview(b)) for data, a, b in parts), total


def _detached(run: Payloads) -> tuple[bytes, Any, Any]:
    first = run.starts[0]
    data = bytes(run.data[first : run.ends[-1]])
    return data, np.subtract(run.starts, first), np.subtract(run.ends, first)


def remove_shard(file: File) -> None:
    """Delete a file and its index."""
    file.store.remove(file.path)
    if sidecar := IndexLocator().sidecar(replace(file, name=file.path.rpartition("/")[2])):
        sidecar.store.remove(sidecar.path)
