"""What does not fit its description is an error that names the file, the record and the feature."""

import struct
import tracemalloc
import zlib

import imagecodecs
import numpy as np
import pytest

import tfrecord_fs as tfr
from tests.datasets.tfds.folders import SHARD, current, image, named, put, sequence, shape, tensor

PIXELS = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
PNG, JPEG = bytes(imagecodecs.png_encode(PIXELS)), bytes(imagecodecs.jpeg8_encode(PIXELS))
ANY_IMAGE, RAGGED = image(-1, -1, 3), sequence(sequence(tensor("int64")))
ZLIB, DYNAMIC = tensor("uint8", -1, encoding="zlib"), tensor("uint8", -1, -1, 2, encoding="zlib")
SOUND = current("audio_feature.Audio", "audio", shape=shape(-1), dtype="int16", lazyDecode=True)
SIX = zlib.compress(bytes(6))

MISFITS = {
    "does not have it": (tensor("int64"), {}),
    "2 values, which do not make the shape": (tensor("int64"), {"x": [1, 2]}),
    "5 values": (sequence(tensor("float32", 2)), {"x": [1.0] * 5}),
    "3 values": (sequence(tensor("int64"), 2), {"x": [1, 2, 3]}),
    "stored as float_list": (tensor("int64"), {"x": 1.5}),
    "stored as int64_list": (ANY_IMAGE, {"x": 1}),
    "is a feature list": (tensor("string"), {"x": [[b"a"]]}),
    "300 does not fit uint8": (tensor("uint8"), {"x": 300}),
    "2 does not fit bool": (tensor("bool"), {"x": 2}),
    "does not fit float16": (tensor("float16"), {"x": 1e9}),
    "add up to 3, not 2": (
        sequence(RAGGED),
        {"x/ragged_row_lengths_0": 3, "x/ragged_row_lengths_1": [0, 0]},
    ),
    "negative": (RAGGED, {"x/ragged_flat_values": 1, "x/ragged_row_lengths_0": [2, -1]}),
    "1 items where 'x/a'": (
        sequence(named(a=tensor("int8"), b=tensor("int8"))),
        {"x/a": [1, 2], "x/b": 1},
    ),
    "no whole number": (tensor("int32", -1, encoding="bytes"), {"x": bytes(6)}),
    "more than the 5 bytes": (tensor("uint8", 5, encoding="zlib"), {"x": SIX}),
    "stream is cut short": (ZLIB, {"x": SIX[:-2]}),
    "stream is damaged": (ZLIB, {"x": b"no zlib"}),
    "other bytes follow": (ZLIB, {"x": SIX + SIX}),
    "stored shape": (DYNAMIC, {"x/value": SIX, "x/shape": [1, 2, 3]}),
    r"stored shape \(-1": (DYNAMIC, {"x/value": SIX, "x/shape": [-1, -3, 2]}),
    "has 2 sizes": (DYNAMIC, {"x/value": SIX, "x/shape": [3, 2]}),
    r"shape \(16, 16, 3\), not": (image(8, 8, 3), {"x": PNG}),
    "not a PNG, JPEG": (ANY_IMAGE, {"x": b"text"}),
    "header is cut short": (ANY_IMAGE, {"x": PNG[:20]}),
    "PNG image is damaged": (ANY_IMAGE, {"x": PNG[:-100]}),
    "JPEG image is cut short": (ANY_IMAGE, {"x": JPEG[:-100]}),
    "RGBA PNG": (image(-1, -1, 1, dtype="float32"), {"x": PNG}),
    "sound cannot be decoded": (SOUND, {"x": b"text"}),
}


@pytest.mark.parametrize("cause", MISFITS)
def test_a_record_that_does_not_fit_is_named(memory, cause):
    feature, record = MISFITS[cause]
    dataset = tfr.open_tfds(put(memory, named(x=feature), [{"other": 1, **record}]))
    for read in (list, lambda x: x[0]):
        with pytest.raises(tfr.SchemaError, match=f"{SHARD}: record 0: feature 'x.*{cause}"):
            read(dataset)


def test_the_records_around_a_bad_one_are_read(local):
    records = [{"n": n, "pad": bytes(4000)} for n in range(40)]
    records[25], records[30] = {"n": "text"}, b"\xff not an Example"
    url, errors = put(local, named(n=tensor("int64")), records), []
    examples = iter(tfr.open_tfds(url, split="train[20:]"))
    assert [next(examples)["n"] for _ in range(5)] == [20, 21, 22, 23, 24]
    with pytest.raises(tfr.SchemaError, match="record 25: feature 'n'"):
        next(examples)
    with tfr.configure(threads=3), pytest.raises(tfr.CorruptRecordError, match="record 30: "):
        tfr.open_tfds(url).take([*range(25), 30])
    kept = [x["n"] for x in tfr.open_tfds(url, on_error=errors.append)]
    assert (kept, len(errors)) == ([n for n in range(40) if n not in (25, 30)], 2)


def png_that_claims(side):
    header = b"IHDR" + struct.pack(">II", side, side) + PNG[24:29]
    return PNG[:12] + header + struct.pack(">I", zlib.crc32(header)) + PNG[33:]


def jpeg_that_claims(side):
    at = JPEG.index(b"\xff\xc0") + 5
    return JPEG[:at] + struct.pack(">HH", side, side) + JPEG[at + 4 :]


BOMBS = {
    "png": (ANY_IMAGE, {"x": png_that_claims(60_000)}),
    "jpeg": (ANY_IMAGE, {"x": jpeg_that_claims(60_000)}),
    "frames together": (sequence(ANY_IMAGE), {"x": [png_that_claims(10_000)] * 8}),
    "stored shape": (DYNAMIC, {"x/value": SIX, "x/shape": [1 << 40, 1 << 40, 2]}),
    "empty rows": (sequence(sequence(tensor("int8", 0))), {"x/ragged_row_lengths_0": 1 << 40}),
}


@pytest.mark.parametrize("kind", BOMBS)
def test_a_value_past_the_limit_is_refused_before_it_is_decoded(memory, kind):
    feature, record = BOMBS[kind]
    dataset = tfr.open_tfds(put(memory, named(x=feature), [record]), on_error="skip")
    with pytest.raises(tfr.LimitError, match=f"{SHARD}: record 0: feature 'x'.*max_record_bytes"):
        list(dataset)


def test_a_zlib_tensor_of_unknown_size_is_measured_before_it_is_kept(memory):
    size = 48 << 20
    dataset = tfr.open_tfds(put(memory, named(x=ZLIB), [{"x": zlib.compress(bytes(size), 1)}]))
    with tfr.configure(max_record_bytes=size):
        assert dataset[0]["x"].shape == (size,)
    tracemalloc.start()
    try:
        with tfr.configure(max_record_bytes=size - 1), pytest.raises(tfr.LimitError):
            dataset[0]
        assert tracemalloc.get_traced_memory()[1] < size // 2
    finally:
        tracemalloc.stop()


def deeply(feature, depth):
    return deeply(sequence(feature), depth - 1) if depth else feature


@pytest.mark.parametrize(
    "feature",
    [
        tensor("void"),
        tensor("int8", -2),
        tensor("int8", encoding="lz4"),
        image(3),
        current("bounding_boxes.BBoxFeature", "boundingBox", bboxFormat={"a": 1}),
        current("audio_feature.Audio", "audio", fileFormat=7),
        {},
        5,
        deeply(ZLIB, 99),
    ],
)
def test_a_malformed_description_names_its_file_and_feature(memory, feature):
    with pytest.raises(tfr.TFRecordError, match=r"features\.json: .*feature 'x'"):
        tfr.open_tfds(put(memory, named(x=feature), [{}]))
