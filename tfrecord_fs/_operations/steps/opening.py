"""Finds the steps of a view's records: which features they have, and how many each episode has."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._formats.connectors.decoding import ExampleDecoder
from tfrecord_fs._formats.connectors.layout import leaves
from tfrecord_fs._formats.connectors.leaves import Connector, Image
from tfrecord_fs._formats.payload_format import ItemDecoder
from tfrecord_fs._operations.steps.episodes import EpisodeValues
from tfrecord_fs._operations.steps.features import (
    StepFeature,
    checked_window,
    described_steps,
    sequences_of,
    with_windows,
)
from tfrecord_fs._operations.steps.numbering import Counted
from tfrecord_fs._operations.steps.steps import Steps
from tfrecord_fs._shards.index.format import Int64s
from tfrecord_fs._shards.sources.fileset import FileSet
from tfrecord_fs._shards.sources.views import View

DEFAULT_PATH = "steps"


def open_steps(
    source: FileSet,
    view: View,
    decoder: ItemDecoder | None,
    window: Mapping[str, Iterable[int]] | None,
    path: str,
) -> Steps:
    offsets, root, url = checked_window(window), source.description.connectors, source.files[0].url
    sequences, counted = sequences_of(root), None
    if root is not None and path in sequences:
        features = described_steps(root, path)
    elif path == DEFAULT_PATH and _may_have_feature_lists(root):
        counted = Counted(source, view)
        features = _feature_lists(root, sorted(counted.counts(None)))
    else:
        features = []
    if not features:
        known = f"its sequences are {', '.join(map(repr, sequences))}"
        none = "it has no sequence and no feature lists; describe one with features="
        raise ValueError(f"{url}: {path!r} is not a sequence; {known if sequences else none}")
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
    counted = counted or Counted(source, view)
    episode = EpisodeValues(root, [x.name for x in features], decodes, source.description.added)
    return Steps(counted, _step_counts(counted, features), features, offsets, episode)


def _may_have_feature_lists(root: Connector | None) -> bool:
    return root is None or any(len(leaf.lengths) == 1 for leaf in leaves(root))


def _feature_lists(root: Connector | None, names: list[str]) -> list[StepFeature]:
    """The steps of SequenceExamples. With a description, they have only what it describes."""
    if root is None:
        return [StepFeature(name, (name,)) for name in names]
    own = (leaf for leaf in leaves(root) if leaf.path in names and len(leaf.lengths) == 1)
    return [StepFeature(leaf.path, leaf.keys, leaf) for leaf in own]


def _step_counts(counted: Counted, features: list[StepFeature]) -> Int64s:
    """The number of steps in each episode: the most that any feature has.

    An episode in which they differ is an error when it is read, so that `on_error` applies.
    """
    counters = dict(counter for feature in features if (counter := feature.counter))
    if not counters:
        raise SchemaError(
            f"{counted.source.files[0].url}: no feature tells how many steps there are"
        )
    stored = counted.counts(list(counters))
    if len(counted.numbers) and not stored:
        raise SchemaError(f"{counted.source.files[0].url}: no record has {next(iter(counters))!r}")
    steps = [np.where(x & 1, x >> 1, -(-(x >> 1) // counters[name])) for name, x in stored.items()]
    return np.maximum.reduce([np.zeros(len(counted.numbers), np.int64), *steps])
