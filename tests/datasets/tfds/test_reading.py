"""`open_tfds` decodes each style of description, and behaves as a dataset."""

import io
import json
import pickle
import random
import sys
import tracemalloc

import numpy as np
import PIL.Image
import pytest
import soundfile

import tfrecord_fs as tfr
from tests.datasets.tfds.folders import SHARD, current, image, named, put, sequence, shape, tensor
from tests.datasets.tfds.trees import plain
from tfrecord_fs._formats.connectors import images
from tfrecord_fs._formats.example import mappings
from tfrecord_fs._formats.example.payloads import pack

PREFIX = "tensorflow_datasets.core.features."
LABEL = current("class_label_feature.ClassLabel", "classLabel", numClasses="2")
CURRENT = named(big=tensor("uint64"), objects=sequence(named(box=tensor("int8", 2), kind=LABEL)))


def old(class_name, content):
    return {"type": PREFIX + class_name, "content": content}


OLD_OBJECT = {
    "box": old("feature.Tensor", {"shape": [2], "dtype": "int8"}),
    "kind": old("class_label_feature.ClassLabel", {"num_classes": 2}),
}
OLD = old(
    "features_dict.FeaturesDict",
    {
        "big": old("feature.Tensor", {"shape": [], "dtype": "uint64"}),
        "objects": old(
            "sequence_feature.Sequence",
            {"feature": old("features_dict.FeaturesDict", OLD_OBJECT), "length": None},
        ),
    },
)
MIDDLE = {
    **old("features_dict.FeaturesDict", CURRENT["featuresDict"]),
    "proto_cls": "tensorflow_datasets.FeaturesDict",
}
STYLES = {
    "old": OLD,
    "middle": MIDDLE,
    "middle as text": {**MIDDLE, "content": json.dumps(MIDDLE["content"])},
    "current": CURRENT,
    "embedded": None,
}
RECORD = {"big": -1, "objects/box": [1, 2, 3, -4], "objects/kind": [1, -1]}


@pytest.mark.parametrize("style", STYLES)
def test_each_style_of_description_gives_declared_types_and_shapes(local, style):
    url = put(local, STYLES[style], [RECORD])
    if style == "embedded":
        info = json.loads(local.get("dataset_info.json")) | {"features": CURRENT}
        local.put("dataset_info.json", json.dumps(info).encode())
    assert tfr.open_tfds(url).features["objects"]["kind"].names == ["0", "1"]
    local.put("objects-kind.labels.txt", b" cat\r\n\ndog")
    dataset = tfr.open_tfds(url)
    assert dataset.features["objects"]["kind"].names == ["cat", "dog"]
    (example,) = dataset
    assert plain(example) == {
        "big": 2**64 - 1,
        "objects": {"box": [[1, 2], [3, -4]], "kind": [1, -1]},
    }
    assert (example["big"].dtype, example["objects"]["box"].dtype) == (np.uint64, np.int8)


def test_without_a_description_values_are_given_as_stored(local):
    url = put(local, None, [{"a/b": [1, 2], "text": "x"}])
    with pytest.warns(UserWarning, match=r"features\.json: it is missing"):
        assert list(tfr.open_tfds(url)) == [{"a/b": [1, 2], "text": [b"x"]}]
    with pytest.warns(UserWarning, match="stored values"):
        assert tfr.open_tfds(url, features=["text"])[0] == {"text": [b"x"]}


def test_an_unknown_connector_is_never_imported(local, tmp_path, monkeypatch):
    (tmp_path / "custom_connectors.py").write_text("class Tensor: pass")
    monkeypatch.syspath_prepend(tmp_path)
    custom = {**tensor("int8"), "pythonClassName": "custom_connectors.Tensor"}
    features = named(one=custom, many=custom, n=tensor("int8"))
    url = put(local, features, [{"one": [7], "many/x": [1.5], "many/y": "y", "n": 3}])
    with pytest.warns(UserWarning, match=r"'one' \(its connector 'custom_connectors.Tensor'"):
        example = tfr.open_tfds(url)[0]
    assert example == {"one": [7], "many": {"x": [1.5], "y": [b"y"]}, "n": 3}
    assert "custom_connectors" not in sys.modules
    assert tfr.open_tfds(url, features=["n"])[0] == {"n": 3}  # This gives no warning.


def test_features_that_are_not_chosen_are_not_decoded(local):
    features = named(steps=sequence(named(action=tensor("float32", 2), view=image(1, 1, 3))))
    url = put(local, features, [{"steps/action": [1.0, 2.0], "steps/view": b"no image"}])
    assert plain(tfr.open_tfds(url, features=["steps/action"])[0]) == {
        "steps": {"action": [[1, 2]]}
    }
    assert list(tfr.open_tfds(url, decode_images=False)[0]["steps"]["view"]) == [b"no image"]
    with pytest.raises(ValueError, match="no feature 'steps/act', only steps/action, steps/view"):
        tfr.open_tfds(url, features=["steps/act"])


def test_a_missing_optional_value_or_text_is_none(local):
    features = named(n=tensor("int32", optional=True), text=current("text_feature.Text", "text"))
    url = put(local, features, [{"n": 1}, {"text": ""}] * 9)
    assert list(tfr.open_tfds(url)) == [{"n": 1, "text": None}, {"n": None, "text": b""}] * 9


@pytest.mark.skipif(mappings.kernels is None, reason="the kernels are turned off")
def test_a_batch_is_split_as_its_records_are_one_by_one():
    rng = random.Random(0)
    kinds = {
        "int": np.array([7, -8, 9]),
        "float": np.float32([0.5, 1, 2]),
        "bytes": np.array([b"", b"a", b"bc"]),
    }
    for _ in range(200):
        sizes = rng.choice([[1], [1, 2, 3], [0, 1]])
        payloads = [
            tfr.encode_example(
                {k: x[: rng.choice(sizes)] for k, x in kinds.items() if rng.random() < 0.7}
            )
            for _ in range(rng.randint(1, 20))
        ]
        expected = plain([tfr.decode_example(x, numpy=True) for x in payloads])
        assert plain(mappings.decode_ordinary(pack(payloads), True)) == expected
        names = rng.sample([*kinds, "", "in", "floats"], rng.randint(0, 5))
        chosen = [{x: y for x, y in record.items() if x in names} for record in expected]
        assert plain(mappings.decode_ordinary(pack(payloads), True, names)) == chosen


def test_records_are_read_the_same_without_the_kernels(local, monkeypatch):
    url = put(local, CURRENT, [RECORD, {"big": 3, "objects/box": [], "objects/kind": []}])
    expected = plain(list(tfr.open_tfds(url)))
    monkeypatch.setattr(mappings, "kernels", None)
    assert plain(list(tfr.open_tfds(url))) == expected


@pytest.mark.sweep
def test_the_opened_source_behaves_as_a_dataset(store):
    pixels = np.random.default_rng(0).integers(0, 256, (40, 32, 32, 3), np.uint8)
    records = [{"id": n, "image": images.encode_image(x, "png")} for n, x in enumerate(pixels)]
    url = put(store, named(id=tensor("int64"), image=image(-1, -1, 3)), records)
    before = store.names()
    dataset = tfr.open_tfds(url, split="train[5%:]", **store.options)

    def ids(examples):
        assert all(np.array_equal(x["image"], pixels[x["id"]]) for x in examples)
        assert all(x["image"].flags.writeable for x in examples)
        return [x["id"] for x in examples]

    with tfr.configure(threads=3):
        assert ids(list(dataset)) == ids(dataset.__getitems__(range(38))) == list(range(2, 40))
    assert ids([dataset[-1], *dataset.take([3, 0, 3])]) == [39, 5, 2, 5]
    view = pickle.loads(pickle.dumps(dataset.shuffle(0).shard(1, 2)))
    assert ids(list(view)) == ids(view.take(range(19))) != sorted(ids(list(view)))
    assert list(dataset[:2].map(lambda x: x["image"].shape)) == [(32, 32, 3)] * 2
    assert tfr.read_table(dataset[:2], columns=["id"])["id"].to_pylist() == [2, 3]
    assert store.names() == before


def test_frames_are_stacked_unless_their_sizes_differ(local):
    frames = np.random.default_rng(0).integers(0, 256, (5, 256, 256, 3), np.uint8)
    files = [images.encode_image(x, "png") for x in (*frames, frames[0, :2].copy())]
    url = put(
        local, named(v=sequence(image(-1, -1, 3))), [{"v": x} for x in (files[:5], files, [])]
    )
    with tfr.configure(threads=3):
        same, mixed, empty = (tfr.open_tfds(url)[n]["v"] for n in range(3))
    assert np.array_equal(same, frames)
    assert ([len(x) for x in mixed], empty.shape) == ([256] * 5 + [2], (0, 0, 0, 3))


def test_a_sound_file_is_decoded_unless_that_is_turned_off(local):
    samples = np.arange(-300, 300, dtype=np.int16) * 100
    soundfile.write(file := io.BytesIO(), samples, 8000, format="FLAC")
    audio = current("audio_feature.Audio", "audio", shape=shape(-1), dtype="int16", lazyDecode=True)
    url = put(local, named(speech=audio), [{"speech": file.getvalue()}])
    assert np.array_equal(tfr.open_tfds(url)[0]["speech"], samples)
    assert tfr.open_tfds(url, decode_audio=False)[0]["speech"] == file.getvalue()


def test_float_samples_are_clipped_and_nan_is_refused(local):
    audio = current("audio_feature.Audio", "audio", shape=shape(-1), dtype="int64", lazyDecode=True)
    records = []
    for samples in [0.5, 1e300, -np.inf], [0.5, np.nan]:
        soundfile.write(file := io.BytesIO(), samples, 8000, "DOUBLE", format="WAV")
        records.append({"speech": file.getvalue()})
    dataset = tfr.open_tfds(put(local, named(speech=audio), records))
    assert dataset[0]["speech"].tolist() == [2**30, 2**31 - 1, -(2**31)]
    with pytest.raises(tfr.SchemaError, match=r"record 1: feature 'speech'.*NaN"):
        dataset[1]


def test_a_missing_image_library_gives_the_line_that_installs_it(local, monkeypatch):
    png = images.encode_image(np.zeros((1, 1, 1), np.uint8), "png")
    dataset = tfr.open_tfds(put(local, named(x=image(1, 1, 1)), [{"x": png}]))
    images.codec.cache_clear()
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    with pytest.raises(ImportError, match=r'pip install "tfrecord-fs\[tfds\]"'):
        dataset[0]


def test_a_folder_of_another_format_says_what_it_is(local):
    url = put(local, CURRENT, [RECORD], fileFormat="array_record")
    with pytest.raises(tfr.TFRecordError, match="its files are ArrayRecord"):
        tfr.open_tfds(url)
    put(local, CURRENT, [RECORD], fileFormat="array_record", alternativeFileFormats=["tfrecord"])
    assert tfr.open_tfds(url).locate(0).url.endswith(SHARD)


@pytest.mark.parametrize("columns", [None, ["kind"]])
def test_a_filter_sees_the_stored_features_of_a_slice(local, columns):
    records = [{"n": n, "kind": n % 2} for n in range(20)]
    url = put(local, named(n=tensor("int8"), kind=LABEL), records)
    if columns:
        tfr.build_index(url, split="train", columns=columns)
    dataset = tfr.open_tfds(url, split="train[15:]+train[2:6]", features=["n"])
    kept = dataset.map(lambda x: x["n"]).filter([("kind", "=", 1)])
    assert list(kept) == kept.take(range(5)) == [15, 17, 19, 3, 5]
    assert list(dataset[[8, 0]]) == [{"n": 5}, {"n": 15}]


def test_few_large_examples_are_decoded_ahead_of_the_reader(local, monkeypatch):
    png = images.encode_image(np.zeros((512, 512, 1), np.uint8), "png")
    url = put(local, named(x=image(-1, -1, 1)), [{"x": png}] * 400)
    decoded, one = [], images.ImageDecoder.one
    monkeypatch.setattr(images.ImageDecoder, "one", lambda *x: decoded.append(1) or one(*x))
    with tfr.configure(threads=16, read_ahead_bytes=1 << 16):
        examples = iter(tfr.open_tfds(url))
        next(examples), next(examples)
        examples.close()
    assert 2 <= len(decoded) <= 9  # The first example, and two jobs of four.


@pytest.mark.training
def test_a_data_loader_collates_examples_in_its_workers(local):
    loading = pytest.importorskip("torch.utils.data")
    rows = [{"x": np.full((2, 3), n, np.float32), "n": n} for n in range(8)]
    tfr.write_tfds({"train": rows}, local.url())
    batches = list(loading.DataLoader(tfr.open_tfds(local.url()), batch_size=4, num_workers=2))
    assert [batch["n"].tolist() for batch in batches] == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert batches[1]["x"].shape == (4, 2, 3)


def test_a_dict_without_features_is_an_empty_dict(memory):
    features = named(
        episode_metadata=named(), steps=sequence(named(n=tensor("int8"), info=named()))
    )
    url = put(memory, features, [{"steps/n": [1]}])
    expected = {"episode_metadata": {}, "steps": {"n": [1], "info": {}}}
    assert plain(tfr.open_tfds(url)[0]) == expected
    assert tfr.open_tfds(url, features=["episode_metadata"])[0] == {"episode_metadata": {}}


def test_large_examples_that_follow_small_ones_are_not_decoded_together(local):
    small, large = (images.encode_image(np.zeros((n, n, 1), np.uint8), "png") for n in (1, 2048))
    files = [small] * 100 + [large] * 40
    url = put(local, named(x=image(-1, -1, 1)), [{"x": file} for file in files])
    tracemalloc.start()
    try:
        with tfr.configure(threads=2, read_ahead_bytes=1 << 20):
            heights = [len(x["x"]) for x in tfr.open_tfds(url)]
        assert tracemalloc.get_traced_memory()[1] < 80 << 20  # Together they take 160 MiB.
    finally:
        tracemalloc.stop()
    assert heights == [1] * 100 + [2048] * 40


def test_a_transparent_palette_gives_an_alpha_channel_unless_channels_are_declared(memory):
    picture, files = PIL.Image.new("P", (1, 1), 1), [io.BytesIO(), io.BytesIO()]
    picture.putpalette([0, 0, 0, 10, 20, 30])
    picture.save(files[0], "PNG")
    picture.save(files[1], "PNG", transparency=1)
    records = [dict.fromkeys(("any", "rgb"), file.getvalue()) for file in files]
    url = put(memory, named(any=image(1, 1, -1), rgb=image(1, 1, 3)), records)
    assert plain(list(tfr.open_tfds(url))) == [
        {"any": [[[10, 20, 30]]], "rgb": [[[10, 20, 30]]]},
        {"any": [[[10, 20, 30, 0]]], "rgb": [[[10, 20, 30]]]},
    ]
