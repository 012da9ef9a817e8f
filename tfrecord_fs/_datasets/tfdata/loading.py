"""Streams the elements of a saved data set."""

import collections
import contextlib
import operator
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from typing import Any, TypeAlias

from tfrecord_fs._base.errors import (
    OnError,
    TFRecordError,
    TruncatedError,
    damage_handler,
    report,
    warn,
)
from tfrecord_fs._base.progress import progress_bar
from tfrecord_fs._datasets.tfdata.components import ComponentReader
from tfrecord_fs._datasets.tfdata.folders import SavedFolder, find_saved
from tfrecord_fs._datasets.tfdata.shards import ShardReader
from tfrecord_fs._datasets.tfdata.structure import builder
from tfrecord_fs._formats.compression.codecs import parse_codec
from tfrecord_fs._formats.tensors.dtypes import INT64
from tfrecord_fs._query.planner.stream import recovering
from tfrecord_fs._shards.sources.fileset import ReadOptions
from tfrecord_fs._shards.stream import FragmentReader
from tfrecord_fs._storage.connect import Options, Url, connect

_FlatElements: TypeAlias = Generator[tuple[Any, ...], None, None]


def load(
    url: Url,
    *,
    drop_index: bool = False,
    cycle_length: int | None = None,
    compression: str | None = "infer",
    checksums: bool = True,
    storage_options: Options = None,
    filesystem: Any = None,
    on_error: OnError = "raise",
    progress: bool | None = None,
) -> Iterator[Any]:
    """Iterate over a folder written by `tf.data.Dataset.save`, `snapshot` or a distributed save.

    Args:
        url: The folder. Its metadata is read at once, and its elements as they are needed.
        drop_index: Whether to leave out the running index that `snapshot` puts before each element
            when it has no `shard_func`.
        cycle_length: How many shards are interleaved at a time. By default all are. To get
            TensorFlow's order, pass the number of CPUs of the machine that it runs on.
        compression: The compression of the data files. By default it is detected from the content
            of each.
        checksums: False trusts the lengths alone, for files written with wrong checksums.
        storage_options: Arguments for the fsspec filesystem.
        filesystem: An fsspec or pyarrow filesystem to use instead of the one that `url` implies.
        on_error: What to do about damage: `"raise"`, `"skip"` with a warning, or a function that is
            called with each error. An element with a damaged component is skipped whole.
        progress: Whether to show a progress bar. By default, long work shows one in a terminal or a
            notebook.

    Returns:
        An iterator of elements, with their saved structure of tuples and dictionaries. Each
        component is an array, a NumPy scalar, `bytes`, a `SparseTensor` or a `RaggedTensor`. A
        `snapshot` stores no structure, so its elements are flat tuples.

    Raises:
        FileNotFoundError: The folder holds no saved data set.
        TruncatedError: The save is unfinished, or has fewer elements than its metadata says.
        CorruptRecordError: The metadata or a record is damaged.
        SchemaError: The format's version, or the type of a component, is not supported.
        ValueError: An argument is not valid, the folder holds several snapshots, or `drop_index` is
            set and the elements have no running index.

    Example:
        >>> tfr.tfdata.save(({"x": [n, n + 1], "y": n} for n in range(2)), "saved")
        2
        >>> for element in tfr.tfdata.load("saved"):
        ...     print(element["x"], element["y"])
        [0 1] 0
        [1 2] 1
    """
    codec, on_damage = parse_codec(compression), damage_handler(on_error)
    if cycle_length is not None and operator.index(cycle_length) < 1:
        raise ValueError(f"cycle_length must be at least 1, not {cycle_length}")
    saved = find_saved(*connect(url, storage_options, filesystem))
    slots = min(cycle_length or len(saved.shards), len(saved.shards)) or 1
    options = ReadOptions(codec=codec, checksums=checksums, on_damage=on_damage, progress=progress)
    elements = _flat_elements(saved, slots, options)
    if not drop_index:
        return _structured(elements, saved)
    if saved.layout != "snapshot" or saved.parts[0].dtype is not INT64:
        raise _no_index(saved, f"its elements are {saved.spec}, from a {saved.layout} layout")
    return _without_index(elements, saved, in_order=slots == len(saved.shards) and not on_damage)


def _structured(elements: _FlatElements, saved: SavedFolder) -> Iterator[Any]:
    """Give each flat tuple of components the structure of the saved spec."""
    with contextlib.closing(elements):
        yield from map(builder(saved.spec), elements)


def _without_index(elements: _FlatElements, saved: SavedFolder, in_order: bool) -> Iterator[Any]:
    """Drop each element's first component, after checking that it looks like a running index.

    The folder does not record whether there is an index, and real data must not be dropped. If the
    elements are `in_order`, every index is compared with its position; otherwise only the first.
    """
    with contextlib.closing(elements):
        for number, element in enumerate(elements):
            index = element[0]
            if index.ndim or ((in_order or not number) and index != number):
                raise _no_index(saved, f"element {number:,} starts with {index}")
            yield element[1:]


def _no_index(saved: SavedFolder, evidence: str) -> ValueError:
    return ValueError(f"{saved.url}: it has no running index to drop: {evidence}")


def _flat_elements(saved: SavedFolder, slots: int, options: ReadOptions) -> _FlatElements:
    """Yield flat tuples from `slots` shards at a time, and then check their number."""
    count, damaged, on_damage = 0, False, options.on_damage

    def handle_damage(error: TFRecordError) -> None:
        nonlocal damaged
        damaged = True
        report([error], on_damage)

    total = sum(file.size or 0 for files in saved.shards for file in files)
    with progress_bar(options.progress, "reading", total or None) as advance:
        fragment_reader = FragmentReader(None, options.checksums, advance, slots)
        if on_damage:
            fragment_reader = replace(fragment_reader, on_damage=handle_damage, decode=recovering)
        reader = ShardReader(
            list(map(ComponentReader, saved.parts)), options.codec, fragment_reader
        )
        shards = map(reader.read, saved.shards)
        with contextlib.closing(_interleave(shards, slots)) as elements:
            for element in elements:
                count += 1
                yield element
    if saved.elements not in (None, count) and not damaged:
        message = (
            f"{saved.url}: it holds {count:,} elements, and its metadata says {saved.elements:,}"
        )
        if count < (saved.elements or 0):
            handle_damage(
                TruncatedError(f"{message}: a file is missing, or was cut short", saved.url)
            )
        else:
            warn(message)


def _interleave(shards: Iterable[_FlatElements], slots: int) -> _FlatElements:
    """Yield one element from each of `slots` open shards in turn, as TensorFlow does.

    A slot whose shard is exhausted yields nothing on that turn, and opens the next shard on its
    following turn.
    """
    waiting = iter(shards)
    turns = collections.deque[_FlatElements | None]([None] * slots)
    try:
        while turns:
            shard = turns[0] = turns[0] or next(waiting, None)
            if shard is None:
                turns.popleft()
                continue
            if len(turns) == 1:
                yield from shard
            if (element := next(shard, None)) is None:
                turns[0] = None
            else:
                yield element
            turns.rotate(-1)
    finally:
        for shard in filter(None, turns):
            shard.close()
