"""Seeded feature trees with rows that fit them, built from this package's or TFDS's connectors."""

import random
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
RAW = [
    "bool",
    "int8",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint64",
    "float16",
    "float32",
    "float64",
]
KEYS = ["a", "b", "c/d", "é", "shape", "steps"]
NAMES = ["cat", "dog", "émeu"]


class Node(NamedTuple):
    connector: Any
    draw: Callable[[], Any]  # gives one value, with each sequence as a list


class Trees:
    """`module` is `tfr.tfds` or `tfds.features`. The same seed gives the same tree and rows."""

    def __init__(self, module, seed):
        self.stores_shapes = False
        self.module, self.random, self.rng = (
            module,
            random.Random(seed),
            np.random.default_rng(seed),
        )

    def example(self, rows=4):
        """A connector for whole examples and some rows, in the form in which they are read."""
        top_level_sequence = self.random.random() < 0.2
        node = self.sequence(self.dict(1, 1), False) if top_level_sequence else self.dict(0, 0, 4)
        return node.connector, [node.draw() for _ in range(rows)]

    def node(self, level, depth):
        """`level` counts all containers above the node, and `depth` the sequences among them."""
        choice = self.random.random() if level < 4 else 1
        if choice < 0.15:
            return self.dict(level, depth)
        if choice < 0.5 and depth < 3:
            return self.sequence(self.node(level + 1, depth + 1), not depth)
        kinds = [self.flat, self.flat, self.raw, self.text, self.label, self.image, self.other]
        return self.random.choice(kinds)(depth)

    def dict(self, level, depth, least=1):
        keys = self.random.sample(KEYS, self.random.randint(least, least + 2))
        nodes = {key: self.node(level + 1, depth) for key in keys}
        return Node(
            self.module.FeaturesDict({key: x.connector for key, x in nodes.items()}),
            lambda: {key: x.draw() for key, x in nodes.items()},
        )

    def sequence(self, inner, may_be_dataset):
        is_dataset = may_be_dataset and self.random.random() < 0.4
        template = inner.draw()

        def transposed(items, like):
            if not isinstance(like, dict):
                return items
            return {key: transposed([x[key] for x in items], like[key]) for key in like}

        # TensorFlow cannot read an empty sequence of tensors whose shapes are stored.
        least = int(self.stores_shapes)

        def draw():
            items = [inner.draw() for _ in range(self.random.randint(least, 3))]
            return transposed(items, template)

        connector = (self.module.Dataset if is_dataset else self.module.Sequence)(inner.connector)
        return Node(connector, draw)

    def array(self, shape, dtype):
        if dtype in INTEGERS:
            limits = np.iinfo(dtype)
            return self.rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        values = np.asarray(self.rng.normal(size=shape))
        return np.asarray(values > 0) if dtype == "bool" else values.astype(dtype)

    def tensor(self, dtype, encoding, unknown, depth):
        sizes = [self.random.randint(1, 3) for _ in range(self.random.randint(unknown, 3))]
        self.stores_shapes |= bool(depth) and unknown > 1
        varying = self.random.sample(range(len(sizes)), unknown)
        shape = tuple(None if n in varying else size for n, size in enumerate(sizes))

        def draw():  # TensorFlow cannot stack values of different shapes in a sequence.
            drawn = sizes if depth else [size or self.random.randint(1, 4) for size in shape]
            return self.array(drawn, dtype)

        return Node(
            self.module.Tensor(shape=shape, dtype=np.dtype(dtype).type, encoding=encoding), draw
        )

    def flat(self, depth):
        dtype = self.random.choice([*INTEGERS, "bool", "float16", "float32"])
        return self.tensor(dtype, "none", 0 if depth else self.random.randint(0, 1), depth)

    def raw(self, depth):
        dtype, encoding = self.random.choice(RAW), self.random.choice(["bytes", "zlib"])
        return self.tensor(dtype, encoding, self.random.randint(0, 3 if depth < 2 else 1), depth)

    def text(self, depth):
        return Node(self.module.Text(), lambda: self.random.choice([b"", b"a", "žl\0uť".encode()]))

    def label(self, depth):
        return Node(self.module.ClassLabel(names=NAMES), lambda: self.random.randint(-1, 2))

    def image(self, depth):
        dtype = self.random.choice(["uint8", "uint8", "uint16", "float32"])
        shape = (3, 5, 1 if dtype == "float32" else self.random.choice([1, 3, 4]))
        declared = self.random.choice([shape, (None, None, shape[2])])
        connector = self.module.Image(shape=declared, dtype=np.dtype(dtype).type)
        return Node(connector, lambda: self.array(shape, dtype))

    def other(self, depth):
        module, choice = self.module, self.random.randrange(2 if depth > 1 else 3 if depth else 5)
        if choice == 0:
            box = getattr(module, "BBoxFeature", None) or module.BBox
            return Node(box(), lambda: np.sort(self.rng.random(4, np.float32)))
        if choice == 1:
            return Node(module.Translation(["en", "de"]), lambda: {"de": b"Hund", "en": b"dog"})
        if choice == 2:
            mask = module.LabeledImage(labels=NAMES, shape=(2, 2, 1))
            return Node(mask, lambda: self.array((2, 2, 1), "uint8"))
        if choice == 3:
            return Node(module.Audio(), lambda: self.array(self.random.randint(0, 9), "int64"))
        video = module.Video(shape=(None, 2, 3, 3))
        return Node(video, lambda: list(self.array((self.random.randint(1, 3), 2, 3, 3), "uint8")))


def plain(value):
    """Nested dicts and lists of Python values, which `==` can compare."""
    if isinstance(value, dict):
        return {key: plain(x) for key, x in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value
