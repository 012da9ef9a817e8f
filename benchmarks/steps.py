"""Steps of robot episodes and packed tokens, beside `tf.data` and Grain."""

import io
import itertools
import multiprocessing
import os
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import simplejpeg
from PIL import Image

import tfrecord_fs as tfr
from benchmarks import data
from benchmarks.harness import Limit, Row, best, check_equal, in_turns
from benchmarks.slow_store import served, slow_store
from benchmarks.training import peak_bytes

FOLDER = data.FOLDER / "steps"
EPISODES, BATCH, TIMED_BATCHES, SIDE = 400, 256, 12, 256
CAMERAS, WINDOW = ("front", "wrist"), {"observation": [-1, 0], "action": range(8)}
FEATURES = {
    "steps": tfr.tfds.Dataset(
        {
            "action": tfr.tfds.Tensor((7,), "float32"),
            "observation": dict.fromkeys(CAMERAS, tfr.tfds.Image(shape=(SIDE, SIDE, 3))),
            "reward": "float32",
        }
    )
}


def _write(name: str, lengths: list[int]) -> Path:
    """Episodes of two cameras, whose JPEGs take about 30 KB."""
    from benchmarks.batches import photo

    if not (folder := FOLDER / name / "1.0.0").exists():
        rng = np.random.default_rng(0)
        frames = [photo(rng, SIDE, SIDE, 90, 5) for _ in range(61)]

        def episode(count: int) -> dict:
            cameras = {x: [frames[n] for n in rng.integers(61, size=count)] for x in CAMERAS}
            action, reward = rng.random((count, 7), np.float32), np.zeros(count, np.float32)
            return {"steps": {"action": action, "observation": cameras, "reward": reward}}

        options = {"features": FEATURES, "shard_bytes": 80 << 20, "index_parts": True}
        tfr.write_tfds({"train": map(episode, lengths)}, folder, **options)
    return folder


def _robot() -> tuple[Path, int]:
    folder = _write("robot", np.random.default_rng(1).integers(30, 71, EPISODES).tolist())
    return folder, sum(path.stat().st_size for path in folder.glob("*tfrecord*"))


def _in_tf(folder: Path) -> Iterator:
    """The same windows as the RLDS loaders cut them, which stay encoded in the buffer."""
    import tensorflow as tf

    names = {f"steps/observation/{x}": tf.string for x in CAMERAS}
    names |= {"steps/action": tf.float32, "steps/reward": tf.float32}
    spec = {x: tf.io.FixedLenSequenceFeature([], y, allow_missing=True) for x, y in names.items()}

    def windows(payload: tf.Tensor) -> dict:
        episode = tf.io.parse_single_example(payload, spec)
        reward = episode["steps/reward"]
        count = tf.size(reward)
        reached = {x: tf.range(count)[:, None] + list(y) for x, y in WINDOW.items()}
        at = {x: tf.clip_by_value(y, 0, count - 1) for x, y in reached.items()}
        steps = {
            x: tf.gather(episode[f"steps/observation/{x}"], at["observation"]) for x in CAMERAS
        }
        steps |= {f"{x}_is_pad": reached[x] != at[x] for x in WINDOW}
        actions = tf.reshape(episode["steps/action"], [-1, 7])
        return steps | {"action": tf.gather(actions, at["action"]), "reward": reward}

    def decoded(step: dict) -> dict:
        return step | {
            x: tf.stack([tf.io.decode_jpeg(step[x][n], 3) for n in (0, 1)]) for x in CAMERAS
        }

    auto, files = tf.data.AUTOTUNE, sorted(map(str, folder.glob("*tfrecord*")))
    steps = tf.data.TFRecordDataset(files).map(windows, auto).unbatch()
    return iter(steps.shuffle(10_000).map(decoded, auto).batch(BATCH).prefetch(1))


def _ours(folder: Path, size: int) -> Iterator:
    steps = tfr.open_tfds(folder).steps(WINDOW)
    return iter(tfr.Loader(steps, BATCH, batch_format="numpy", buffer_bytes=size // 8))


def _first_and_rest(start) -> tuple[float, float]:
    began = time.perf_counter()
    next(batches := start())
    first = time.perf_counter()
    deque(itertools.islice(batches, TIMED_BATCHES), 0)
    return first - began, time.perf_counter() - first


def _decoding_seconds(folder: Path) -> float:
    """How long all cores take to decode one batch's frames, each into the same memory."""
    frames = tfr.open_tfds(folder, decode_images=False)[0]["steps"]["observation"]["front"]
    count, cores = BATCH * len(CAMERAS) * len(WINDOW["observation"]), os.cpu_count()

    def decode(share: int) -> None:
        pixels = np.empty((SIDE, SIDE, 3), np.uint8)
        for frame in itertools.islice(itertools.cycle(frames), share):
            simplejpeg.decode_jpeg(frame, fastdct=True, buffer=pixels)

    with ThreadPoolExecutor(cores) as threads:
        return best(lambda: list(threads.map(decode, [count // cores] * cores)), least=2)


def _packing() -> Row:
    import grain

    from benchmarks.batches import tokens, written

    files, length = written(tokens), 2048
    tfr.build_index(files, parts=True)
    documents = [{"tokens": x} for x in tfr.read_table(files)["tokens"].to_numpy()]

    def ours() -> int:
        rows = tfr.open_dataset(files).pack("tokens", length=length)
        return sum(len(x["tokens"]) for x in tfr.Loader(rows, 64, batch_format="numpy"))

    def theirs() -> int:
        source = grain.MapDataset.source(documents).to_iter_dataset(grain.ReadOptions(0, 0))
        rows = grain.experimental.ConcatThenSplitIterDataset(
            source, length_struct={"tokens": length}
        )
        return sum(len(x["tokens"]) for x in rows.batch(64))

    work = "17 million tokens packed into rows of 2,048, and shuffled"
    check_equal(work, ours(), theirs())
    times = in_turns(ours, theirs, seconds=5)
    return Row(work, times[0], "Grain's concat-then-split, from memory", times[1], 5)


def rows() -> Iterator[Row]:
    folder, size = _robot()
    sides = (lambda: _ours(folder, size)), (lambda: _in_tf(folder))
    ours, theirs = np.min([list(map(_first_and_rest, sides)) for _ in range(2)], axis=0)
    peer = "tf.data with a buffer of 10,000"
    one = Limit("decoding alone", _decoding_seconds(folder))
    every = one._replace(seconds=one.seconds * TIMED_BATCHES)
    yield Row(f"{TIMED_BATCHES} batches of 256 decoded steps", ours[1], peer, theirs[1], 1.5, every)
    yield Row("the first batch of steps, with parts stored", ours[0], peer, theirs[0], 8, one)
    yield _packing()


def _growth_bytes(source: Path | list[Path]) -> int:
    make_loader, before = tfr.Loader, peak_bytes()
    steps = tfr.open_dataset(source, features=FEATURES).steps(WINDOW)
    deque(itertools.islice(make_loader(steps, 16, buffer_bytes=64 << 20), 600), 0)
    return peak_bytes() - before


def _memory(source: Path | list[Path]) -> str:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return f"{process.submit(_growth_bytes, source).result() / 2**20:.0f} MiB"


def _like_droid(folder: Path) -> list[Path]:
    """76,000 episodes of 355 steps in 2,000 shards. The frames are plain grey, and so small."""
    from benchmarks.training import linked_copies

    picture = io.BytesIO()
    Image.new("RGB", (SIDE, SIDE), "grey").save(picture, "JPEG")
    frames = {f"steps/observation/{x}": [picture.getvalue()] * 355 for x in CAMERAS}
    numbers = {"steps/action": np.ones(355 * 7, "f4"), "steps/reward": np.zeros(355, "f4")}
    with tfr.RecordWriter(first := folder / "part") as writer:
        writer.write_many([frames | numbers] * 38)
    return linked_copies(first, 2000, parts=True)[0]


def notes() -> Iterator[str]:
    """What the steps of 400 episodes cost on the slow store."""
    folder, size = _robot()
    yield (
        "The episodes have about 50 steps and two cameras. A step has a window of 2 observations "
        "and 8 actions, a batch has 256 steps, and the buffer is an eighth of the data. Bytes "
        "include the indexes. Memory is the growth of the process's peak over 600 decoded "
        "batches of 16, with a buffer of 64 MiB."
    )
    yield from ("", "| measure | result | goal |", "| --- | --- | --- |")
    with slow_store(FOLDER) as storage:
        url, options = "s3://bench/robot/1.0.0", {"storage_options": storage}
        options["index_url"] = FOLDER / "slow-indexes"
        tfr.build_index(url, parts=True, **options)
        index_bytes = sum(x.stat().st_size for x in options["index_url"].glob("*.tfri"))

        def steps(**more: object) -> tfr.Dataset:
            return tfr.open_tfds(url, decode_images=False, **options, **more).steps(WINDOW)

        def cost(work) -> tuple[int, int]:
            served(storage)
            work()
            requests, fetched = served(storage)
            return requests, fetched + index_bytes

        def epoch(dataset: tfr.Dataset, **ranks: int) -> list[int]:
            loader = tfr.Loader(dataset, BATCH, buffer_bytes=size // 8, **ranks)
            return [len({step["__index"] for step in batch}) for batch in loader]

        whole, episodes = steps(), []
        chosen = np.random.default_rng(2).choice(len(whole), 256, replace=False)
        scattered = (cost(lambda: whole.take(chosen))[1] - index_bytes) / (
            256 * 2 * size / len(whole)
        )
        yield f"| bytes of 256 scattered steps, over their frames | {scattered:.2f} | 1.2 |"
        measured = cost(lambda: steps().statistics(["action"]))[1] / size
        yield f"| bytes of the actions' statistics, over the data | {measured:.4f} | 0.005 |"
        one = steps(features=["steps/action", "steps/observation/front"])
        camera = cost(lambda: epoch(one))[1] / size
        yield f"| bytes of an epoch of one camera | {camera:.2f} | 0.62 |"
        ranks = sum(cost(lambda n=n: epoch(whole, rank=n, world_size=4))[1] for n in range(4))
        yield f"| bytes of an epoch over 4 ranks | {ranks / size:.2f} | 1.25 |"
        requests = cost(lambda: episodes.extend(epoch(whole)))[0]
        yield f"| steps for each request of an epoch | {len(whole) / requests:.1f} | 2 |"
        yield f"| different episodes in a batch | {np.mean(episodes[:-1]):.0f} | 140 |"
    yield f"| memory | {_memory(folder)} | |"
    yield f"| memory with episodes of 200 MB | {_memory(_write('long', [3400] * 4))} | |"
    with tempfile.TemporaryDirectory() as linked:
        at_scale = _memory(_like_droid(Path(linked)))
    yield f"| memory with 76,000 episodes and 27 million steps | {at_scale} | |"
