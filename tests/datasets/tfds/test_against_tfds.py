"""TensorFlow Datasets reads what we write, and we read what it writes."""

import io
import itertools
import json
import re
import wave

import numpy as np
import pytest

import tfrecord_fs as tfr
from tests.datasets.tfds.pictures import png_files
from tests.datasets.tfds.trees import NAMES, Trees, plain

pytestmark = pytest.mark.tfds

SEEDS = range(24)


@pytest.fixture(scope="module")
def tf():
    return pytest.importorskip("tensorflow")


@pytest.fixture(scope="module")
def tfds(tf):
    module = pytest.importorskip("tensorflow_datasets")
    module.core.utils.gcs_utils._is_gcs_disabled = True  # It would look for a public copy.
    return module


@pytest.fixture
def folder(tmp_path):
    path = tmp_path / "toy" / "1.0.0"
    path.mkdir(parents=True)
    return path


def write_with_tfds(tfds, folder, features, splits, shard_length=3):
    identity = tfds.core.DatasetIdentity("toy", tfds.core.Version("1.0.0"), str(folder), "toy")
    writer = tfds.core.SequentialWriter(
        tfds.core.DatasetInfo(builder=identity, features=features), shard_length
    )
    writer.initialize_splits(list(splits))
    writer.add_examples(splits)
    writer.close_all()


def read_with_tfds(tfds, folder, split="train"):
    config = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
    builder = tfds.builder_from_directory(str(folder))
    return list(tfds.as_numpy(builder.as_dataset(split=split, read_config=config)))


def assert_same(ours, theirs):
    """Compare with what `tfds.as_numpy` gives: values, and each array's dtype and shape."""
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        for key in theirs:
            assert_same(ours[key], theirs[key])
    elif hasattr(theirs, "to_list"):  # a ragged tensor
        assert plain(ours) == theirs.to_list()
    elif hasattr(theirs, "element_spec"):  # a nested dataset
        steps = list(theirs)
        assert set(lengths(ours)) == {len(steps)}
        for number, step in enumerate(steps):
            assert_same(item(ours, number), step)
    elif isinstance(ours, list):  # one step's part of a ragged value
        assert plain(ours) == plain(theirs)
    else:
        assert type(ours) is type(theirs)
        if not isinstance(ours, bytes):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        assert plain(ours) == plain(theirs)


def lengths(value):
    if not isinstance(value, dict):
        return [len(value)]
    return [length for x in value.values() for length in lengths(x)]


def item(value, number):
    return (
        {k: item(x, number) for k, x in value.items()} if isinstance(value, dict) else value[number]
    )


def assert_both_read_the_same(tfds, folder, split="train"):
    ours = list(tfr.open_tfds(folder, split=split))
    for one, theirs in zip(ours, read_with_tfds(tfds, folder, split), strict=True):
        assert_same(one, theirs)
    return ours


@pytest.mark.parametrize("seed", SEEDS)
def test_any_tree_that_tfds_writes_is_read_as_it_reads_it(tfds, folder, seed):
    features, rows = Trees(tfds.features, seed).example()
    write_with_tfds(tfds, folder, features, {"train": rows})
    assert plain(assert_both_read_the_same(tfds, folder)) == plain(rows)
    assert tfr.open_tfds(folder).features == Trees(tfr.tfds, seed).example()[0]
    (folder / "features.json").write_text(json.dumps(features.to_json()))  # The second style.
    assert plain(list(tfr.open_tfds(folder))) == plain(rows)


@pytest.mark.parametrize("seed", SEEDS)
def test_any_tree_that_we_write_is_read_by_tfds(tfds, folder, seed):
    features, rows = Trees(tfr.tfds, 100 + seed).example()
    tfr.write_tfds({"train": rows}, folder, features=features, shard_bytes=400)
    assert plain(assert_both_read_the_same(tfds, folder)) == plain(rows)


def test_inferred_features_are_read_by_tfds(tfds, folder):
    rows = [
        {
            "id": n,
            "big": 2**64 - 1 - n,
            "flag": n > 1,
            "score": n / 3,
            "name": f"row {n}",
            "weights": [0.1] * n,
            "tokens": [[1] * k for k in range(n + 1)],
            "fractions": [[0.1] * k for k in range(n + 1)],
            "pixels": np.full((n + 1, n + 2, 3), n, np.uint8),
            "points": np.ones((n, 2), np.float32),
            "parts": [np.ones((k, 2), np.int32) for k in range(n + 1)],
            "steps": [{"action": np.ones(2) / 3, "text": "go"}] * n,
        }
        for n in range(4)
    ]
    tfr.write_tfds({"train": rows, "test": rows[:1], "none": []}, folder)
    examples = assert_both_read_the_same(tfds, folder, "all")
    assert [(x["big"], x["score"]) for x in examples[:4]] == [(x["big"], x["score"]) for x in rows]


def test_optional_values_are_none_where_tfds_has_a_placeholder(tfds, folder):
    tfr.write_tfds({"train": [{"n": np.int32(1), "t": "a"}, {}]}, folder)
    assert plain(read_with_tfds(tfds, folder)[1]) == {"n": -(2**31), "t": b""}
    features = {
        "n": tfds.features.Scalar(np.int32, optional=True),
        "t": tfds.features.Text(optional=True),
    }
    rows = [{"n": None, "t": None}, {"n": 1, "t": ""}]
    other = folder.with_name("2.0.0")
    other.mkdir()
    write_with_tfds(tfds, other, tfds.features.FeaturesDict(features), {"train": rows})
    assert list(tfr.open_tfds(other)) == [{"n": None, "t": None}, {"n": 1, "t": b""}]


def test_features_of_tfds_itself_describe_a_write(tfds, folder):
    features = tfds.features.FeaturesDict(
        {
            "objects": tfds.features.Sequence({"a/b": tfds.features.ClassLabel(names=NAMES)}),
            "texts": tfds.features.TranslationVariableLanguages(["de", "en"]),
            "photo": tfds.features.Image(encoding_format="jpeg"),
        }
    )
    texts, photo = {"en": ["dog", "cur"], "de": "Hund"}, np.full((8, 8, 3), 90, np.uint8)
    rows = [{"objects": [{"a/b": "dog"}], "texts": texts, "photo": photo}]
    tfr.write_tfds({"train": rows}, folder, features=features)
    assert tfds.builder_from_directory(str(folder)).info.features["objects"]["a/b"].names == NAMES
    (example,) = assert_both_read_the_same(tfds, folder)
    assert plain(example["texts"])["translation"] == [b"Hund", b"cur", b"dog"]


def test_slices_are_rounded_and_refused_as_tfds_does(tfds, folder):
    rows = [{"n": n} for n in range(50)]
    write_with_tfds(
        tfds,
        folder,
        tfds.features.FeaturesDict({"n": np.int64}),
        {"train": rows, "test": rows[:7]},
        8,
    )
    splits = tfds.builder_from_directory(str(folder)).info.splits
    bounds = ["", "0", "3", "-3", "51", "5%", "7%", "-2.5%", "-0.1%", "101%", "1_0", "1.5", "x"]
    bounds += ["0shard", "2shard", "-1shard", "9shard", "-9shard"]
    expressions = [f"train[{a}:{b}]" for a, b in itertools.product(bounds, bounds)]
    expressions += [f"train[{a}]" for a in bounds]
    for expression in [*expressions, "all", "all[:1]", "test + train[:9]+test", "all+test", "dev"]:
        try:
            parts = splits[expression].file_instructions
        except (ValueError, AssertionError, NotImplementedError, KeyError):
            with pytest.raises(ValueError, match="dataset_info"):
                tfr.open_tfds(folder, split=expression)
            continue
        # Reversed bounds within one shard give TFDS a negative count, which it takes for "all".
        (first, *_) = tfds.core.splits.AbstractSplit.from_spec(expression).to_absolute(splits)
        if first.to is not None and first.to < (first.from_ or 0):
            parts = []
        expected = [
            payload
            for x in parts
            for payload in list(tfr.read_records(x.filename))[x.skip : x.skip + x.take]
        ]
        assert list(tfr.read_records(folder, split=expression)) == expected, expression


def image_files(tf):
    from PIL import Image

    rng = np.random.default_rng(0)
    smooth = Image.fromarray(rng.integers(0, 256, (3, 4, 4), np.uint8)).resize((24, 16))
    modes = {"png": "1 L LA P RGB RGBA", "jpeg": "L RGB CMYK", "bmp": "RGB", "webp": "RGB RGBA"}
    for kind, names in modes.items():
        for mode in names.split():
            source = smooth if "A" in mode else smooth.convert("RGB")
            source.convert(mode).save(file := io.BytesIO(), kind)
            yield f"{kind} {mode}", file.getvalue()
    for mode, transparency in (("P", 3), ("L", 100), ("RGB", (1, 2, 3))):
        smooth.convert("RGB").convert(mode).save(
            file := io.BytesIO(), "png", transparency=transparency
        )
        yield f"png {mode} with transparency", file.getvalue()
    for channels in (1, 2, 3, 4):
        pixels = rng.integers(0, 1 << 16, (4, 5, channels), np.uint16)
        yield f"png 16 bits x {channels}", tf.io.encode_png(pixels).numpy()
    smooth.convert("RGB").save(file := io.BytesIO(), "gif")
    yield "gif", file.getvalue()
    noise = Image.fromarray(rng.integers(0, 256, (37, 29, 3), np.uint8))
    for mode, subsampling, progressive in itertools.product(
        ("L", "RGB", "CMYK"), (0, 1, 2), (0, 1)
    ):
        options = {"subsampling": subsampling, "progressive": progressive}
        noise.convert(mode).save(file := io.BytesIO(), "jpeg", **options)
        yield (
            f"{'rare ' * (mode == 'CMYK' and subsampling > 0)}jpeg {mode} {options}",
            file.getvalue(),
        )
    noise.save(file := io.BytesIO(), "jpeg", keep_rgb=True)
    yield "jpeg stored as RGB", file.getvalue()
    noise.save(file := io.BytesIO(), "jpeg")
    jpeg = file.getvalue()
    yield "jpeg with padding", jpeg[:-2] + bytes(20) + jpeg[-2:]
    yield "rare jpeg with padding in its header", jpeg.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1)
    at = jpeg.index(b"\xff\xc0") + 11
    samplings = {
        "jpeg": "121111 411111 141111 221212 222121 121212 212121",
        "rare jpeg": "311111 421111",
    }
    for kind, listed in samplings.items():
        for factors in listed.split():
            changed = bytearray(jpeg)
            changed[at : at + 7 : 3] = bytes.fromhex(factors)
            yield f"{kind} sampled {factors}", bytes(changed)
    yield from png_files()


def test_image_files_are_converted_as_tensorflow_converts_them(tf, tmp_path):
    compared, differences = 0, {}
    cases = itertools.product(image_files(tf), (1, 3, 4), ("uint8", "uint16"))
    for number, ((name, data), channels, dtype) in enumerate(cases):
        try:
            theirs = tf.io.decode_image(data, channels, dtype, expand_animations=False).numpy()
        except tf.errors.InvalidArgumentError:
            continue
        image = tfr.tfds.Image(shape=(None, None, channels), dtype=dtype)
        path = tmp_path / f"set{number}"
        tfr.write_tfds({"train": [{"image": data}]}, path, features={"image": image})
        ours = tfr.open_tfds(path)[0]["image"]
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), name
        if channels == 4 and re.search(r"png 1$|, [124] bits, (?!transparent)", name):
            # TensorFlow gives these opaque images an alpha of 1, 3 or 15.
            assert ours[..., 3].min() == np.iinfo(dtype).max
            ours, theirs = ours[..., :3], theirs[..., :3]
        if name.startswith("rare jpeg") and dtype == "uint8":
            theirs = tf.io.decode_jpeg(data, channels, dct_method="INTEGER_ACCURATE").numpy()
        elif name.startswith("rare jpeg"):
            continue
        if difference := np.abs(ours.astype(int) - theirs).max():
            differences[name, channels, dtype] = int(difference)
        compared += 1
    assert not differences, str(differences)
    assert compared > 250


@pytest.mark.parametrize(
    ("width", "stored", "declared"),
    [(2, 1, 1), (2, 2, 2), (2, 2, 1), (1, 1, 1), (3, 1, 1), (4, 1, 2)],
)
@pytest.mark.filterwarnings("ignore:Couldn't find ff")
def test_sound_files_are_decoded_as_tfds_decodes_them(tfds, folder, width, stored, declared):
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((stored, width, 8000, 0, "NONE", ""))
        sound.writeframes(np.random.default_rng(0).bytes(240))
    shape = (None,) if declared == 1 else (None, declared)
    features = {
        name: tfds.features.Audio(file_format="wav", shape=shape, lazy_decode=name == "lazy")
        for name in ("lazy", "eager")
    }
    (path := folder.parent / "sound.wav").write_bytes(file.getvalue())
    rows = [dict.fromkeys(features, path)]
    write_with_tfds(tfds, folder, tfds.features.FeaturesDict(features), {"train": rows})
    assert len(assert_both_read_the_same(tfds, folder)[0]["lazy"]) == 240 // width // stored
