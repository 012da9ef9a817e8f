"""Tells the notebook and the viewer what a description knows: classes, boxes, sounds and steps."""

from typing import Any

from tfrecord_fs._base.budget import Budget
from tfrecord_fs._datasets.html.record import Hints, Presenter
from tfrecord_fs._formats.connectors.containers import Dataset, FeaturesDict, Video
from tfrecord_fs._formats.connectors.decoding import ExampleDecoder
from tfrecord_fs._formats.connectors.layout import Leaf, leaves
from tfrecord_fs._formats.connectors.leaves import Audio, BBox, ClassLabel, Connector, Stored
from tfrecord_fs._formats.example.mappings import decode_example


def tfds_presenter(root: Connector, with_undescribed: bool = False) -> Presenter:
    """A presenter that gives tensors their shapes, and leaves images and sounds as files.

    With `with_undescribed`, it also shows the stored features that the description leaves out.
    """
    if isinstance(root, Stored):
        return Presenter()
    decoder = ExampleDecoder(root, decode_images=False, decode_audio=False)
    described = set(decoder.names or ())

    def decode(payload: bytes, number: int) -> dict[str, Any]:
        record = decode_example(payload, numpy=True)
        example = decoder.decode(record, Budget())
        if with_undescribed and decoder.names is not None and not described >= record.keys():
            stored = decode_example(payload).items()
            return {name: values for name, values in stored if name not in described} | example
        return example

    return Presenter(decode, _hints(root))


def _hints(root: Connector) -> Hints:
    found = [leaf for leaf in leaves(root) if not leaf.obstacle]
    connectors = {leaf.path: leaf.connector for leaf in found}.items()
    stepped = frozenset(leaf.path for leaf in found if _is_stepped(root, leaf))
    # Samples are played where there is one sound, or one for each step.
    played = {x.path for x in found if not x.is_file and len(x.lengths) == (x.path in stepped)}
    return Hints(
        {k: x.given_names or () for k, x in connectors if isinstance(x, ClassLabel)},
        {k: x.bbox_format or "REL_YXYX" for k, x in connectors if isinstance(x, BBox)},
        {k: x.sample_rate for k, x in connectors if isinstance(x, Audio) and k in played},
        stepped,
    )


def _is_stepped(root: Connector, leaf: Leaf) -> bool:
    """Whether the outermost sequence around a leaf is an episode's steps or a video's frames."""
    node, keys = root, iter(leaf.keys)
    while isinstance(node, FeaturesDict):
        node = node[next(keys)]
    return isinstance(node, Dataset | Video) or leaf.sequences[:1] == ("steps",)
