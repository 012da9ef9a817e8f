"""Finds the steps of a view's records: which features they have, and how many each episode has."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._base.nesting import Keys, name_of
from tfrecord_fs._formats.connectors.decoding import ExampleDecoder
from tfrecord_fs._formats.connectors.layout import is_within, leaves
from tfrecord_fs._formats.connectors.leaves import Connector, Image
from tfrecord_fs._formats.example.arrays import is_list
from tfrecord_fs._formats.payload_format import ItemDecoder
from tfrecord_fs._operations.steps.episodes import EpisodeValues
from tfrecord_fs._operations.steps.features import (
    StepFeature,
    Typed,
    checked_window,
    described_steps,
    sequences_of,
    with_windows,
)
from tfrecord_fs._operations.steps.numbering import Counted
from tfrecord_fs._operations.steps.record_columns import RecordColumns, fitting_schema
from tfrecord_fs._operations.steps.steps import Steps
from tfrecord_fs._query.planner.query import Query
from tfrecord_fs._query.schemas.flattening import NULLS
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._shards.sources.views import View

DEFAULT_PATH = "steps"
# A feature list of one of these types needs no converting, so single steps can be fetched.
_STORED_TYPES = [pa.list_(pa.list_(x)) for x in (pa.binary(), pa.float32(), pa.int64(), pa.null())]

# the features of the steps, the place of each in a table, and the episode's other columns
_Found: TypeAlias = tuple[list[StepFeature], Mapping[str, Keys], RecordColumns | None]


def open_steps(
    source: FileSet,
    view: View,
    decoder: ItemDecoder | None,
    window: Mapping[str, Iterable[int]] | None,
    path: str,
) -> Steps:
    offsets, root, url = checked_window(window), source.description.connectors, source.files[0].url
    if source.description.format.message:
        raise TypeError(f"{url}: steps are cut from Examples, and these records are messages")
    sequences = sequences_of(root)
    if root is not None and path not in sequences and not _may_mean_feature_lists(root, path):
        raise _no_sequence(url, path, sequences)
    counted = Counted(source, view)
    find = _undescribed if root is None else _described
    features, tables, columns = find(counted, path)
    for feature in features:
        if feature.leaf and feature.leaf.obstacle:
            raise ValueError(
                f"{url}: the steps of {feature.name!r} cannot be told apart, because "
                f"{feature.leaf.obstacle}; leave it out with features=[...]"
            )
    decodes = (True, True)
    if isinstance(decoder, ExampleDecoder):
        decodes = decoder.decode_images, decoder.decode_audio
    features = [
        replace(x, decodes_files=decodes[not (x.leaf and isinstance(x.leaf.connector, Image))])
        for x in with_windows(features, offsets)
    ]
    episode = EpisodeValues(root, {x.name for x in features}, decodes, columns)
    return Steps(counted, _step_counts(counted, features), features, offsets, episode, tables)


def _described(counted: Counted, path: str) -> _Found:
    description, url = counted.source.description, counted.source.files[0].url
    root, whole = description.connectors, replace(description, paths=None).connectors
    assert root is not None and whole is not None
    if path in sequences_of(root):
        features, known = described_steps(root, path), described_steps(whole, path)
    else:
        lists = {name for name, x in counted.samples().items() if x.is_feature_list}
        features, known = (_described_lists(x, lists) for x in (root, whole))
    if not features:
        raise _no_sequence(url, path, sequences_of(root))
    columns = None
    if description.added:
        names = description.added.schema.names
        columns = RecordColumns(counted, Query(counted.source, columns=names).schema(), names)
    return features, {x.name: (x.name,) for x in known}, columns


def _described_lists(root: Connector, names: set[str]) -> list[StepFeature]:
    own = (leaf for leaf in leaves(root) if leaf.path in names and len(leaf.lengths) == 1)
    return [StepFeature(leaf.path, leaf.keys, leaf) for leaf in own]


def _undescribed(counted: Counted, path: str) -> _Found:
    """The steps of a list of structs, or of the feature lists at a path, or by default of all."""
    samples = counted.samples()
    schema = fitting_schema(counted, samples.values())
    types = dict(zip(schema.schema.names, schema.schema.types, strict=True))
    structs = [x for x, y in types.items() if is_list(y) and pa.types.is_struct(y.value_type)]
    lists = sorted(name for name, x in samples.items() if x.is_feature_list)
    if path in structs:
        own, known = [path], []
    else:
        known = [name for name in lists if path == DEFAULT_PATH or is_within(name, path)]
        own = [name for name in known if name in types]
    if not own:
        sequences = [*structs, *(name for name in lists if name in types)]
        raise _no_sequence(counted.source.files[0].url, path, sequences)
    features, tables = [], dict[str, Keys]({name: (name,) for name in known})
    for name in own:
        is_inside = path != DEFAULT_PATH and name != path
        key = name[len(path) + 1 :] if is_inside else name
        if types[name] in _STORED_TYPES and name not in structs:
            features.append(StepFeature(name, (key,)))
            continue
        columns = RecordColumns(counted, schema, [name])
        for keys in columns.layouts:
            place = tuple(map(str, keys[1:])) if name in structs else (key,)
            features.append(StepFeature(name_of(keys), place, typed=Typed(keys, columns)))
            tables[name_of(keys)] = keys
    return features, tables, RecordColumns(counted, schema, [x for x in types if x not in own])


def _may_mean_feature_lists(root: Connector, path: str) -> bool:
    return path == DEFAULT_PATH and any(len(leaf.lengths) == 1 for leaf in leaves(root))


def _no_sequence(url: str, path: str, sequences: list[str]) -> ValueError:
    known = f"its sequences are {', '.join(map(repr, sequences))}"
    none = "it has no sequence and no feature lists; describe one with features="
    return ValueError(f"{url}: {path!r} is not a sequence; {known if sequences else none}")


def _step_counts(counted: Counted, features: list[StepFeature]) -> Int64s:
    """The number of steps in each episode: the most that any feature has.

    An episode in which they differ is an error when it is read, so that `on_error` applies.
    """
    counters = dict(counter for feature in features if (counter := feature.counter))
    if not counters:
        raise SchemaError(
            f"{counted.source.files[0].url}: no feature tells how many steps there are"
        )
    stored = counted.counts([*counters, *(x.name + NULLS for x in features if x.typed)])
    for name in stored.keys() - counters.keys():  # A null step stores its position, and no value.
        nulls, name = stored.pop(name), name.removesuffix(NULLS)
        stored[name] = stored.get(name, 0) + nulls
    if len(counted.numbers) and not stored:
        raise SchemaError(f"{counted.source.files[0].url}: no record has {next(iter(counters))!r}")
    steps = [np.where(x & 1, x >> 1, -(-(x >> 1) // counters[name])) for name, x in stored.items()]
    return np.maximum.reduce([np.zeros(len(counted.numbers), np.int64), *steps])
