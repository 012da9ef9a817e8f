"""The loader's batches of arrays beside tuned `tf.data`, in a process that has imported PyTorch."""

import functools
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import tensorflow as tf
import torch  # noqa: F401 - A trainer has it, and its objects slow the garbage collector down.

import tfrecord_fs as tfr
from benchmarks import data
from benchmarks.harness import Row, check_equal, in_turns
from benchmarks.slow_store import slow_store

FOLDER = data.FOLDER / "batches"
ROWS, DOCUMENTS, PHOTOS, SHARDS, SECONDS = 300_000, 40_000, 1024, 8, 5
SIDE, PEER = 224, "tuned tf.data"


def numbers() -> dict:
    rng = np.random.default_rng(0)
    integers = {f"count{n}": rng.integers(0, 10**n + 1, ROWS) for n in range(8)}
    return integers | {f"score{n}": rng.random(ROWS, np.float32) for n in range(8)}


def _lists(rng: np.random.Generator, lengths: np.ndarray, highest: int) -> pa.Array:
    offsets = np.append(0, np.cumsum(lengths)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, rng.integers(1, highest, offsets[-1]))


def clicks() -> dict:
    rng = np.random.default_rng(1)
    table = {name: pa.array(x, mask=rng.random(ROWS) < 0.2) for name, x in numbers().items()}
    return table | {"history": _lists(rng, rng.integers(0, 12, ROWS), 10**6)}


def tokens() -> dict:
    rng = np.random.default_rng(2)
    return {"tokens": _lists(rng, rng.integers(20, 846, DOCUMENTS), 50_000)}


def photo(rng: np.random.Generator, height: int, width: int, quality: int, noise: float) -> bytes:
    """A JPEG with smooth shapes and some grain, which decodes about as slowly as a photograph."""
    import simplejpeg

    smooth = tf.image.resize(rng.random((9, 12, 3)) * 255, (height, width), "bicubic").numpy()
    pixels = np.clip(smooth + rng.normal(0, noise, smooth.shape), 0, 255).astype(np.uint8)
    return simplejpeg.encode_jpeg(pixels, quality, colorsubsampling="444")


def photos() -> dict:
    rng = np.random.default_rng(3)
    files = [photo(rng, 375, 500, 96, 4) for _ in range(32)]
    return {"image": files * (PHOTOS // 32), "label": np.arange(PHOTOS)}


def written(make: Callable[[], dict]) -> list[Path]:
    if not (folder := FOLDER / make.__name__).exists():
        tfr.write_table(make(), folder / "part", shards=SHARDS, build_index=True)
    return sorted(folder.glob("part-*"))


def _tuned(files: list[Path], buffer: int) -> tf.data.Dataset:
    """One thread reads. With `num_parallel_reads`, small records take many times as long."""
    return tf.data.TFRecordDataset(list(map(str, files)), buffer_size=4 << 20).shuffle(buffer)


def _row(work: str, make: Callable[[], dict], size: int, spec: dict, goal: float, **options) -> Row:
    files = written(make)
    parse = functools.partial(tf.io.parse_example, features=spec)
    peer = _tuned(files, 10_000).batch(size).map(parse, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)

    def ours() -> tfr.Loader:
        return tfr.Loader(tfr.open_dataset(files), size, batch_format="numpy", **options)

    name = next(name for name, x in reversed(spec.items()) if x.dtype == tf.int64)
    totals = (sum(int(np.sum(x[name])) for x in side) for side in (ours(), peer))
    check_equal(work, *totals)
    times = in_turns(lambda: deque(ours(), 0), lambda: deque(peer, 0), seconds=SECONDS)
    return Row(f"{work}, shuffled, in batches of {size:,}", times[0], PEER, times[1], goal)


def _crop(rng: np.random.Generator, height: int, width: int) -> tuple[int, int, int, int]:
    area, aspect = rng.uniform(0.08, 1) * height * width, np.exp(rng.uniform(-0.29, 0.29))
    rows, columns = (
        min(int((area / aspect) ** 0.5), height),
        min(int((area * aspect) ** 0.5), width),
    )
    return rng.integers(height - rows + 1), rng.integers(width - columns + 1), rows, columns


def _photos() -> Row:
    import cv2

    cv2.setNumThreads(0)
    files, rng = written(photos), np.random.default_rng(0)
    crops = tf.constant([_crop(rng, 375, 500) for _ in range(PHOTOS)], tf.int32)
    spec = {"image": tf.io.FixedLenFeature([], tf.string), "label": _SCALARS["count0"]}

    def crop_in_tf(payload: tf.Tensor) -> tuple:
        item = tf.io.parse_single_example(payload, spec)
        pixels = tf.io.decode_and_crop_jpeg(item["image"], crops[item["label"]], 3)
        return tf.image.resize(pixels, (SIDE, SIDE)), item["label"]

    def crop(item: dict, rng: np.random.Generator) -> dict:
        top, left, rows, columns = _crop(rng, *item["image"].shape[:2])
        pixels = item["image"][top : top + rows, left : left + columns]
        return item | {"image": cv2.resize(pixels, (SIDE, SIDE))}

    peer = _tuned(files, PHOTOS).map(crop_in_tf, tf.data.AUTOTUNE).batch(64).prefetch(2)
    dataset = tfr.open_dataset(files, features={"image": tfr.tfds.Image(), "label": "int64"})
    ours = tfr.Loader(dataset, 64, batch_format="numpy", transform=crop)
    work = "JPEGs of 500 by 375, randomly cropped and resized to 224"
    check_equal(work, next(iter(ours))["image"].shape, tuple(next(iter(peer))[0].shape))
    times = in_turns(lambda: deque(ours, 0), lambda: deque(peer, 0), seconds=SECONDS)
    return Row(work, times[0], "tf.data's cropped decode", times[1], 0.9)


def _from_the_slow_store() -> Row:
    written(numbers)
    with slow_store(FOLDER) as options:
        url, indexes = "s3://bench/numbers/part-*", FOLDER / "slow-indexes"
        tfr.build_index(url, index_url=indexes, storage_options=options)
        options = {"index_url": indexes, "storage_options": options}
        ours, in_order = in_turns(
            lambda: deque(tfr.Loader(tfr.open_dataset(url, **options), batch_format="numpy"), 0),
            lambda: deque(tfr.read_batches(url, **options), 0),
            seconds=SECONDS,
        )
    work = "the rows of numbers from the slow store, shuffled, in batches of 256"
    return Row(work, ours, "our own read in order", in_order, 0.5)


_SCALARS = {
    f"{kind}{n}": tf.io.FixedLenFeature([], dtype, 0)
    for kind, dtype in (("count", tf.int64), ("score", tf.float32))
    for n in range(8)
}
_PADDED = tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True)


def rows() -> Iterator[Row]:
    for size in 256, 4096:
        yield _row("300,000 rows of 16 numbers", numbers, size, _SCALARS, 6)
    work, spec = "those rows with missing values and a list", _SCALARS | {"history": _PADDED}
    yield _row(work, clicks, 256, spec, 5, fill=0)
    yield _row("40,000 lists of about 430 tokens, padded", tokens, 256, {"tokens": _PADDED}, 5)
    yield _photos()
    yield _from_the_slow_store()
