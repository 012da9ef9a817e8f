"""Pixels and samples are those of TFDS, and damaged files are errors that cost nothing."""

import io
import sys
import tracemalloc

import numpy as np
import pytest
import soundfile
from PIL import Image

import tfrecord_fs as tfr
from tests.datasets.tfds import folders
from tests.datasets.tfds.pictures import chunk, png, png_files

NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8))


def saved(kind):
    NOISE.save(file := io.BytesIO(), kind)
    return file.getvalue()


def read_back(folder, value, connector):
    tfr.write_tfds({"train": [{"x": value}]}, folder.url(), features={"x": connector})
    return tfr.open_tfds(folder.url())[0]["x"]


def test_skipping_damaged_images_keeps_the_references_to_none_and_frees_the_pixels(memory):
    files = [data for _, data in png_files(damage=lambda stream: stream[:20], side=64)]
    files += [saved("jpeg").replace(b"\xff\xc4\x00\x1f\x00", b"\xff\xc4\x00\x1f\x09")] * 60
    features = folders.named(x=folders.image(-1, -1, 3))
    url = folders.put(memory, features, [{"x": data} for data in files] * 10)
    skipped = []
    dataset = tfr.open_tfds(url, on_error=lambda error: skipped.append("is damaged" in str(error)))
    assert list(dataset[: len(files)]) == list(dataset) == []
    skipped.clear()
    tracemalloc.start()
    try:
        references = sys.getrefcount(None)
        assert list(dataset) == []
        lost, kept_bytes = references - sys.getrefcount(None), tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert skipped == [True] * 10 * len(files)
    assert lost < len(skipped) // 4
    assert kept_bytes < 2000 * len(skipped)


def test_a_png_whose_transparency_chunk_is_invalid_is_opaque(memory):
    data = png(3, 1, after=chunk(b"tRNS", bytes(9)))
    assert read_back(memory, data, tfr.tfds.Image(shape=(16, 16, 4)))[..., 3].min() == 255


def test_a_jpeg_with_sampling_factors_that_simplejpeg_lacks_is_decoded(memory):
    data = bytearray(saved("jpeg"))
    data[data.index(b"\xff\xc0") + 11] = 0x31
    assert np.array_equal(read_back(memory, data, tfr.tfds.Image()), Image.open(io.BytesIO(data)))


@pytest.mark.parametrize("kind", ["png", "jpeg", "gif", "bmp", "webp"])
def test_write_tfds_refuses_a_truncated_image_file(memory, kind):
    with pytest.raises(tfr.SchemaError, match=r"row 0.*'x'.*cut short"):
        read_back(memory, saved(kind)[:-5], tfr.tfds.Image())
    assert read_back(memory, saved(kind) + bytes(3), tfr.tfds.Image()).shape == (16, 16, 3)


@pytest.mark.parametrize("features", [None, {"x": tfr.tfds.Image()}], ids=["inferred", "given"])
def test_write_tfds_refuses_a_pillow_image_of_a_truncated_file(memory, features):
    rows = [{"x": Image.open(io.BytesIO(saved("png")[:300]))}]
    with pytest.raises(tfr.SchemaError, match=r"row 0.*truncated"):
        tfr.write_tfds({"train": rows}, memory.url(), features=features)


@pytest.mark.parametrize(
    ("container", "subtype", "bits"),
    [("OGG", "VORBIS", 32), ("OGG", "OPUS", 32), ("MP3", "MPEG_LAYER_III", 16)],
)
def test_loud_lossy_sound_is_clipped_at_the_width_that_tfds_gives(memory, container, subtype, bits):
    wave = np.clip(3 * np.sin(np.arange(4000) / 6), -0.999, 0.999)
    soundfile.write(file := io.BytesIO(), wave, 16000, format=container, subtype=subtype)
    samples = read_back(memory, file.getvalue(), tfr.tfds.Audio(lazy_decode=True))[: len(wave)]
    assert -samples.min() == 2 ** (bits - 1) > samples.max() > 0.999 * 2 ** (bits - 1)
    is_loud = np.abs(wave) > 0.9
    assert np.array_equal(np.sign(samples[is_loud]), np.sign(wave[is_loud]))
