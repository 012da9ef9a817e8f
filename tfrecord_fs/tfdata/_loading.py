"""Streaming the elements of a saved data set."""

import collections
import contextlib
import operator
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from typing import Any, TypeAlias

from tfrecord_fs._compression.codecs import Codec, parse_codec
from tfrecord_fs._errors import (
    OnDamage,
    OnError,
    TFRecordError,
    TruncatedError,
    damage_handler,
    warn,
)
from tfrecord_fs._pipeline import FragmentReader
from tfrecord_fs._progress import progress_bar
from tfrecord_fs._scan.stream import recovering
from tfrecord_fs._storage.connect import Options, Url, connect
from tfrecord_fs._tensors.dtypes import INT64
from tfrecord_fs.tfdata._components import ComponentReader
from tfrecord_fs.tfdata._folders import Saved, find_saved
from tfrecord_fs.tfdata._shards import ShardReader
from tfrecord_fs.tfdata._structure import builder

_Flat: TypeAlias = Generator[tuple[Any, ...], None, None]


def load(
    url: Url,
    *,
    drop_index: bool = False,
    cycle_length: int | None = None,
    compression: str | None = "infer",
    storage_options: Options = None,
    filesystem: Any = None,
    on_error: OnError = "raise",
    progress: bool | None = None,
) -> Iterator[Any]:
    """Iterate over a folder from `tf.data.Dataset.save`, `snapshot` or a distributed save.

    Elements have their saved structure of tuples and dictionaries. As in `as_numpy_iterator`, a
    component is an array, a NumPy scalar or `bytes`; or else a `SparseTensor` or `RaggedTensor`.
    A `snapshot` stores no structure, so it gives flat tuples.

    Args:
        url: The folder. Its metadata is read at once, and its elements lazily.
        drop_index: Leave out the running index that `snapshot` puts before each element when it
            is given no `shard_func`.
        cycle_length: How many shards take turns; all by default. TensorFlow's order is that of
            the number of CPUs where it runs.
        compression: By default told from each file's content.
        storage_options: Arguments for the fsspec filesystem.
        filesystem: An fsspec or pyarrow filesystem to use instead.
        on_error: What to do at damage, as in `read_records`. Only whole elements are given.
        progress: Whether to show a bar. By default, on long work in a terminal or notebook.

    Raises:
        TruncatedError: The save is unfinished, or has fewer elements than its metadata says.
        SchemaError: Its version, or the type of a component, is not supported.

    Example:
        >>> for features, label in tfdata.load("gs://bucket/saved"):
        ...     print(features["image"].shape, label)
    """
    codec, on_damage = parse_codec(compression), damage_handler(on_error)
    if cycle_length is not None and operator.index(cycle_length) < 1:
        raise ValueError(f"cycle_length must be at least 1, not {cycle_length}")
    saved = find_saved(*connect(url, storage_options, filesystem))
    slots = min(cycle_length or len(saved.shards), len(saved.shards)) or 1
    elements = _flat_elements(saved, slots, codec, on_damage, progress)
    if not drop_index:
        return _structured(elements, saved)
    if saved.layout != "snapshot" or saved.parts[0].dtype is not INT64:
        raise _no_index(saved, f"its elements are {saved.spec}, from a {saved.layout} layout")
    return _without_index(elements, saved, in_order=slots == len(saved.shards) and not on_damage)


def _structured(elements: _Flat, saved: Saved) -> Iterator[Any]:
    with contextlib.closing(elements):
        yield from map(builder(saved.spec), elements)


def _without_index(elements: _Flat, saved: Saved, in_order: bool) -> Iterator[Any]:
    """Nothing marks the index, so the values are checked: real data must not be dropped."""
    with contextlib.closing(elements):
        for number, element in enumerate(elements):
            index = element[0]
            if index.ndim or ((in_order or not number) and index != number):
                raise _no_index(saved, f"element {number:,} starts with {index}")
            yield element[1:]


def _no_index(saved: Saved, sign: str) -> ValueError:
    return ValueError(f"{saved.url}: it has no running index to drop: {sign}")


def _flat_elements(
    saved: Saved, slots: int, codec: Codec | None, on_damage: OnDamage | None, progress: bool | None
) -> _Flat:
    count, damaged = 0, False

    def note(error: TFRecordError) -> None:
        nonlocal damaged
        damaged = True
        if on_damage is None:
            raise error
        on_damage(error)

    total = sum(file.size or 0 for files in saved.shards for file in files)
    with progress_bar(progress, "reading", total or None) as advance:
        scan = FragmentReader(advance=advance, concurrent_readers=slots)
        if on_damage:
            scan = replace(scan, on_damage=note, decode=recovering)
        reader = ShardReader(list(map(ComponentReader, saved.parts)), codec, scan)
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
            note(TruncatedError(f"{message}: a file is missing, or was cut short", saved.url))
        else:
            warn(message)


def _interleave(shards: Iterable[_Flat], slots: int) -> _Flat:
    """Slots give an element in turn. One whose shard ends loses that turn, then takes the next."""
    waiting = iter(shards)
    turns = collections.deque[_Flat | None]([None] * slots)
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
