"""TensorFlow Datasets folders as decoded examples, beside `tfds.as_numpy`."""

import os
import subprocess
import sys
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

import tfrecord_fs as tfr
from benchmarks import data
from benchmarks.harness import Row, best, check_equal, in_turns

PEER = "`tfds.as_numpy`"
CAMERAS = [f"image_{n}" for n in range(4)]
# TensorFlow decodes JPEG with a faster and less exact transform, so only the mean is compared.
JPEG_TOLERANCE = 1.5

OUR_FIRST = "import sys, tfrecord_fs as tfr; first = next(iter(tfr.open_tfds(sys.argv[1])))"
THEIR_FIRST = """
import sys, tensorflow_datasets as tfds
tfds.core.utils.gcs_utils._is_gcs_disabled = True
first = next(iter(tfds.as_numpy(tfds.builder_from_directory(sys.argv[1]).as_dataset("train"))))
"""


def digits() -> tuple[dict, Iterator[dict]]:
    """10,000 grey PNGs of 28 by 28 pixels, a fifth of them inked, each with a label."""
    rng = np.random.default_rng(5)
    images = np.zeros((10_000, 28, 28, 1), np.uint8)
    ink = rng.integers(0, 256, (10_000, 20, 16, 1), np.uint8)
    images[:, 4:24, 6:22] = ink * (rng.random(ink.shape) < 0.5)
    features = {
        "image": tfr.tfds.Image(shape=(28, 28, 1)),
        "label": tfr.tfds.ClassLabel(num_classes=10),
    }
    return features, ({"image": image, "label": n % 10} for n, image in enumerate(images))


def episodes() -> tuple[dict, Iterator[dict]]:
    """100 RLDS episodes of 10 steps, each with four JPEGs of 64 by 64 pixels and an embedding."""
    rng, vector = np.random.default_rng(6), tfr.tfds.Tensor((7,), "float32")
    camera = tfr.tfds.Image(shape=(64, 64, 3), encoding_format="jpeg")
    flags = ("is_first", "is_last", "is_terminal")
    step = {
        "action": vector,
        "language_embedding": tfr.tfds.Tensor((512,), "float32"),
        "language_instruction": tfr.tfds.Text(),
        "observation": {"state": vector, **dict.fromkeys(CAMERAS, camera)},
        "reward": "float32",
        **dict.fromkeys(flags, "bool"),
    }

    def frames() -> np.ndarray:
        patches = rng.integers(40, 200, (10, 8, 8, 3)).repeat(8, 1).repeat(8, 2)
        return patches + rng.integers(0, 16, (10, 64, 64, 1))

    def episode(number: int) -> dict:
        steps = {
            "action": rng.random((10, 7), np.float32),
            "language_embedding": rng.random((10, 512), np.float32),
            "language_instruction": ["put the cup in the sink"] * 10,
            "observation": {"state": rng.random((10, 7), np.float32)}
            | {x: frames() for x in CAMERAS},
            "reward": rng.random(10, np.float32),
            **dict.fromkeys(flags, np.arange(10) == 9),
        }
        return {"episode_id": number, "steps": steps}

    return {"episode_id": "int32", "steps": tfr.tfds.Dataset(step)}, map(episode, range(100))


def written(dataset: Callable[[], tuple[dict, Iterable[dict]]]) -> Path:
    folder = data.FOLDER / "tfds" / dataset.__name__ / "1.0.0"
    if not (folder / "dataset_info.json").exists():
        features, examples = dataset()
        tfr.write_tfds({"train": examples}, folder, features=features, overwrite=True)
    return folder


def rows() -> Iterator[Row]:
    os.environ["NO_GCE_CHECK"] = "true"
    yield _first_example()
    import tensorflow_datasets as tfds

    tfds.core.utils.gcs_utils._is_gcs_disabled = True  # It would look for a public copy.

    def as_numpy(folder: Path) -> Iterable[dict]:
        return tfds.as_numpy(tfds.builder_from_directory(str(folder)).as_dataset("train"))

    yield _digits(tfr.open_tfds(written(digits)), as_numpy(written(digits)))
    yield _episodes(tfr.open_tfds(written(episodes)), as_numpy(written(episodes)))


def _digits(ours: Iterable[dict], theirs: Iterable[dict]) -> Row:
    work = "decode 10,000 MNIST-sized PNGs with their labels"
    check_equal(
        work, *([(zlib.crc32(x["image"]), x["label"]) for x in side] for side in (ours, theirs))
    )
    our_time, their_time = in_turns(lambda: deque(ours, 0), lambda: deque(theirs, 0))
    return Row(work, our_time, PEER, their_time, 2)


def _episodes(ours: Iterable[dict], theirs: Iterable[dict]) -> Row:
    work = "decode 100 RLDS episodes with 4,000 JPEGs"
    for one, other in zip(ours, theirs, strict=True):
        steps = list(other["steps"])
        check_equal(work, one["steps"]["action"].tolist(), [x["action"].tolist() for x in steps])
        for camera in CAMERAS:
            frames = np.array([step["observation"][camera] for step in steps], int)
            difference = np.abs(frames - one["steps"]["observation"][camera]).mean()
            check_equal(work, difference <= JPEG_TOLERANCE, True)
    our_time, their_time = in_turns(
        lambda: deque(ours, 0), lambda: deque((list(x["steps"]) for x in theirs), 0)
    )
    return Row(work, our_time, PEER, their_time, 2)


def _first_example() -> Row:
    work, folder = "start Python and decode the first example", written(digits)

    def run(program: str) -> bytes:
        command = [sys.executable, "-c", f"{program}\nprint(first['image'].tolist())", str(folder)]
        return subprocess.run(command, check=True, capture_output=True).stdout

    check_equal(work, run(OUR_FIRST), run(THEIR_FIRST))
    return Row(work, best(lambda: run(OUR_FIRST)), PEER, best(lambda: run(THEIR_FIRST)), 10)
