"""Targets for TensorFlow Datasets folders: their descriptions, splits, examples and files."""

import contextlib
import functools
import io
import json
import wave

import imagecodecs
import numpy as np
from harness import target
from inputs import DictStore, text_of

import tfrecord_fs as tfr
from tfrecord_fs import tfds
from tfrecord_fs._base.budget import Budget
from tfrecord_fs._cli.viewer.detail import whole_record
from tfrecord_fs._cli.viewer.downloads import ServerLinks
from tfrecord_fs._datasets.html.first_records import Found
from tfrecord_fs._datasets.html.presenters import Presenter
from tfrecord_fs._formats.connectors.columns import LeafColumn
from tfrecord_fs._formats.connectors.decoding import ExampleDecoder
from tfrecord_fs._formats.connectors.describing import describe_features
from tfrecord_fs._formats.connectors.layout import leaves
from tfrecord_fs._formats.connectors.leaves import Stored
from tfrecord_fs._formats.connectors.parsing import parse_features
from tfrecord_fs._formats.example.casting import Misfit
from tfrecord_fs._formats.example.decoding import decode_payloads
from tfrecord_fs._formats.example.json_form import from_json_value, to_json
from tfrecord_fs._formats.example.mappings import decode_ordinary
from tfrecord_fs._formats.example.payloads import RecordRef, pack
from tfrecord_fs._formats.media.image_headers import read_header
from tfrecord_fs._shards.sources.description import Description
from tfrecord_fs._shards.sources.fileset import FileSet, ReadOptions
from tfrecord_fs._shards.sources.tfds.features import FeaturesFile
from tfrecord_fs._shards.sources.tfds.folder import INFO_FILE, TfdsFolder
from tfrecord_fs._shards.sources.tfds.labels import label_files
from tfrecord_fs._shards.sources.tfds.splits import open_split
from tfrecord_fs._storage.local import LOCAL
from tfrecord_fs._storage.naming.roles import FEATURES_FILE
from tfrecord_fs._storage.store import File

ROOT = "pets/1.0.0/"
PIXELS = np.arange(2 * 3 * 3, dtype=np.uint8).reshape(2, 3, 3)
# Each feature's connector, and a value for it.
FEATURES = {
    "label": (tfds.ClassLabel(names=["cat", "dog"]), 1),
    "image": (tfds.Image(), PIXELS),
    "text": (tfds.Text(), "x"),
    "box": (tfds.BBox(), [0, 0, 0.5, 1]),
    "packed": (tfds.Tensor((None, None), "int16", encoding="zlib"), [[1, 2]]),
    "sound": (tfds.Audio(dtype="int16", sample_rate=8000), [1, 2]),
    "ragged": (tfds.Sequence(tfds.Sequence("float16")), [[1], [], [2, 3]]),
    "steps": (tfds.Dataset({"a": tfds.Tensor((1,), "float64", encoding="bytes")}), [{"a": [1]}]),
    "video": (tfds.Video((None, 2, 3, 3)), [PIXELS]),
    "words": (tfds.Translation(["de"]), {"de": "x"}),
}


@functools.cache
def written():
    features, row = ({name: pair[n] for name, pair in FEATURES.items()} for n in (0, 1))
    splits = {"train": [row] * 6, "test": [row] * 2}
    tfr.write_tfds(splits, "memory://" + ROOT, features=features, shard_bytes=2000)
    return DictStore.copy_of(ROOT).files


@functools.cache
def payload():
    return next(iter(tfr.read_records("memory://" + ROOT + "*test*"))) if written() else None


def chosen_features(folder, paths):
    return FeaturesFile.of(folder).read(paths)


def folder_with(name, data):
    return TfdsFolder.read(DictStore({**written(), ROOT + name: data}), ROOT)


def records_in(folder, expression):
    source = open_split(folder, expression, lambda files: ReadOptions())
    return source.view.length() if source.view else sum(source.counts or ())


ERRORS = tfr.TFRecordError, ValueError, FileNotFoundError


@target(lambda: [written()[ROOT + INFO_FILE]], 2000, *ERRORS, naming="fuzz://" + ROOT)
def tfds_info(data):
    folder = folder_with(INFO_FILE, data)
    for name, split in folder.splits.items():
        assert records_in(folder, name) == sum(split.lengths or ())
    records_in(folder, "all")


SPLITS = [b"train[:50%]+test", b"train[1:-2] + all", b"test[1shard]", b"train[-1shard:]"]


@target(lambda: SPLITS, 2500, ValueError, naming="fuzz://" + ROOT)
def tfds_split(data):
    text = text_of(data)
    folder = folder_with("unused", b"")
    assert records_in(folder, text) == sum(records_in(folder, term) for term in text.split("+"))


def decoded(decoder, record):
    return decoder.decode(record, Budget(1 << 20))


def feature_seeds():
    for name, (connector, _) in FEATURES.items():
        yield json.dumps(describe_features(tfds.FeaturesDict({name: connector}))).encode()
    module = "tensorflow_datasets.core.features."  # The oldest style, which only TFDS wrote.
    text = {"type": module + "text_feature.Text", "content": {"use_encoder": False}}
    old = {"type": module + "features_dict.FeaturesDict", "content": {"text": text}}
    yield json.dumps(old).encode()


@target(feature_seeds, 1500, tfr.TFRecordError, naming="fuzz://" + ROOT)
def tfds_features(data):
    """A description that is accepted can be written again, and decodes or refuses a record."""
    root = chosen_features(folder_with(FEATURES_FILE, data), None)
    if not any(isinstance(leaf.connector, Stored) for leaf in leaves(root)):
        description = describe_features(root)
        assert describe_features(parse_features(description)) == description
    with contextlib.suppress(tfr.SchemaError, tfr.LimitError):
        decoded(ExampleDecoder(root, True, True), tfr.decode_example(payload(), numpy=True))
    file = File(LOCAL, "unread", may_have_schema=False)
    with contextlib.suppress(tfr.SchemaError):
        presenter = Presenter.of(FileSet([file], description=Description(given=root)))
        whole_record(
            presenter.records([0], [Found(payload(), 0, file, 0)])[0], ServerLinks(None, 0)
        )


@target(lambda: [written()[ROOT + "label.labels.txt"]], 200, tfr.TFRecordError, naming="labels.txt")
def tfds_labels(data):
    root = chosen_features(folder_with("label.labels.txt", data), ["label"])
    stored = label_files(root).get("label.labels.txt", b"")
    assert chosen_features(folder_with("label.labels.txt", stored), ["label"]) == root


@functools.cache
def decoders():
    return {
        name: ExampleDecoder(tfds.FeaturesDict({name: connector}), True, True)
        for name, (connector, _) in FEATURES.items()
    }


def example_seeds():
    """Each feature's stored values, as an Example and as JSON, which mutates more usefully."""
    stored = tfr.decode_example(payload())
    for name in FEATURES:
        features = {key: values for key, values in stored.items() if key.startswith(name)}
        yield tfr.encode_example(features)
        yield json.dumps(to_json(features)).encode()


@target(example_seeds, 3000, tfr.TFRecordError)
def tfds_example(data):
    """The C and the Python way of splitting a record lead to the same example."""
    if data.startswith(b"{"):
        try:
            data = tfr.encode_example(from_json_value(json.loads(data)))
        except (ValueError, TypeError, RecursionError):
            return False
    record = tfr.decode_example(data, numpy=True)
    if not (decoder := decoders().get(min(record, default="").partition("/")[0])):
        return False
    arrays = decode_payloads([pack([data])], RecordRef).arrays
    for leaf in leaves(decoder.features):
        with contextlib.suppress(Misfit):
            LeafColumn(leaf).build(arrays, 1).validate(full=True)
    example = decoded(decoder, record)
    if chosen := decode_ordinary(pack([data]), True, decoder.names)[0]:
        np.testing.assert_equal(decoded(decoder, chosen), example)
    return None


def image_seeds():
    pixels = PIXELS.repeat(4, 0).repeat(4, 1)
    for name in "png", "jpeg8", "bmp", "webp":
        yield bytes(getattr(imagecodecs, name + "_encode")(pixels))
    yield bytes(imagecodecs.gif_encode(pixels[..., 0]))


@functools.cache
def file_decoder(is_sound):
    connector = tfds.Audio(lazy_decode=True) if is_sound else tfds.Image(shape=(None,) * 4)
    return ExampleDecoder(tfds.FeaturesDict({"file": connector}), True, True)


@target(image_seeds, 2500, tfr.SchemaError, tfr.LimitError, naming="'file'")
def tfds_image(data):
    """An image decodes to the size that its header gave, on which the memory limit relies."""
    pixels, header = decoded(file_decoder(False), {"file": [data]})["file"], read_header(data)
    assert pixels.shape[:3] == (header.frames, header.height, header.width)


def sound_seeds():
    for width in 1, 2, 3:
        with wave.open(output := io.BytesIO(), "wb") as file:
            file.setparams((2, width, 8000, 0, "NONE", ""))
            file.writeframes(bytes(range(24)))
        yield output.getvalue()


@target(sound_seeds, 1500, tfr.SchemaError, tfr.LimitError, naming="'file'")
def tfds_sound(data):
    assert decoded(file_decoder(True), {"file": [data]})["file"].nbytes <= 1 << 20
