"""Opens a split expression of a TensorFlow Datasets folder as the shards that it touches."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from tfrecord_fs._base.errors import TFRecordError
from tfrecord_fs._shards.sources.description import Description
from tfrecord_fs._shards.sources.fileset import FileSet, ReadOptions
from tfrecord_fs._shards.sources.tfds.expressions import Term, parse_expression
from tfrecord_fs._shards.sources.tfds.features import FeaturesFile
from tfrecord_fs._shards.sources.tfds.folder import TfdsFolder
from tfrecord_fs._storage.naming.shards import ShardName
from tfrecord_fs._storage.store import File, Store, folder_of, missing

# The options depend on the files, which decide the layout of a separate index folder.
OptionsFor: TypeAlias = Callable[[Sequence[File]], ReadOptions]


class _Selection(NamedTuple):
    """Some records of one shard, by their numbers in it. None stands for all of them."""

    split: str
    shard: int
    records: range | None = None


def open_split(folder: TfdsFolder, expression: str, options_for: OptionsFor) -> FileSet:
    """The shards that an expression touches, with a view unless it takes each once and whole."""
    if not isinstance(expression, str):
        raise TypeError(f"split is a string such as 'train[:10%]', not {type(expression).__name__}")
    try:
        terms = parse_expression(expression, list(folder.splits))
    except ValueError as error:
        raise ValueError(f"{folder.info_url}: {error}") from None
    folder.check_format()
    stored = [term for term in terms if folder.splits[term.name].shards]
    if not stored:
        raise missing(folder.info_url, f"the split {expression!r} has no shards")
    names = [term.name for term in stored]
    if len(set(names)) < len(names) or not all(term.is_whole for term in stored):
        folder = _with_lengths(folder, names, options_for)
    # A source has at least one file, even if no record of it is chosen.
    selections = [x for term in stored for x in _select(folder, term)]
    selections = selections or [_Selection(names[0], 0, range(0))]
    shards = list(dict.fromkeys((x.split, x.shard) for x in selections))
    files = _find(folder, shards)
    counts = [x[shard] for name, shard in shards if (x := folder.splits[name].lengths)]
    declared = counts if len(counts) == len(files) else None
    description = Description(features_file=FeaturesFile.of(folder))
    splits = tuple(name for name, split in folder.splits.items() if split.shards)
    source = FileSet(files, options_for(files), declared, None, description, expression, splits)
    if len(shards) == len(selections) and all(x.records is None for x in selections):
        return source
    from tfrecord_fs._shards.sources.ranges_view import Ranges
    from tfrecord_fs._shards.sources.tfrecords import TFRecords

    spans = _spans(selections, dict(zip(shards, counts, strict=True)))
    return replace(source, view=Ranges(TFRecords(source), spans))


def _find(folder: TfdsFolder, shards: list[tuple[str, int]]) -> list[File]:
    return folder.find_shards([folder.splits[name].shard_name(shard) for name, shard in shards])


def _with_lengths(folder: TfdsFolder, names: list[str], options_for: OptionsFor) -> TfdsFolder:
    """The folder, with the shards of these splits counted if it does not declare their lengths."""
    splits = dict(folder.splits)
    for name in names:
        if splits[name].lengths is None:
            from tfrecord_fs._shards.sources.tfrecords import catalog_of

            files = _find(folder, [(name, shard) for shard in range(splits[name].shards)])
            starts = catalog_of(FileSet(files, options_for(files))).numbering.starts()
            lengths = [after - first for first, after in itertools.pairwise(starts)]
            splits[name] = replace(splits[name], lengths=lengths)
    return replace(folder, splits=splits)


def _select(folder: TfdsFolder, term: Term) -> list[_Selection]:
    """What one term takes from each shard that it touches."""
    split = folder.splits[term.name]
    if term.is_whole:
        return [_Selection(term.name, shard) for shard in range(split.shards)]
    assert split.lengths is not None
    try:
        wanted = term.records(split.lengths)
    except ValueError as error:
        raise ValueError(f"{folder.info_url}: {error}") from None
    selections, first = [], 0
    for shard, length in enumerate(split.lengths):
        if records := range(max(wanted.start - first, 0), min(wanted.stop - first, length)):
            is_whole = len(records) == length
            selections.append(_Selection(term.name, shard, None if is_whole else records))
        first += length
    return selections


def _spans(selections: list[_Selection], counts: dict[tuple[str, int], int]) -> tuple[range, ...]:
    """The selections as ranges of numbers in the opened shards, with adjacent ones joined."""
    firsts = dict(zip(counts, itertools.accumulate(counts.values(), initial=0), strict=False))
    spans: list[range] = []
    for name, shard, chosen in selections:
        records = range(counts[name, shard]) if chosen is None else chosen
        start, stop = firsts[name, shard] + records.start, firsts[name, shard] + records.stop
        if spans and spans[-1].stop == start:
            start = spans.pop().start
        if start < stop:
            spans.append(range(start, stop))
    return tuple(spans)


def declared_counts(files: Sequence[File]) -> list[int | None]:
    """The length of each file, where it is a shard that its folder's dataset_info.json lists."""
    shards = [file for file in files if ".tfrecord-" in file.path and ShardName.parse(file.path)]
    declared: dict[tuple[Store, str], int] = {}
    for store, root in {(file.store, folder_of(file.path)) for file in shards}:
        # The description is optional here, so a missing or foreign one declares nothing.
        with contextlib.suppress(FileNotFoundError, PermissionError, TFRecordError):
            for split in TfdsFolder.read(store, root).splits.values():
                for shard, length in enumerate(split.lengths or ()):
                    declared[store, root + split.shard_name(shard)] = length
    return [declared.get((file.store, file.path)) for file in files]
