"""Small generated data sets with pictures, boxes, sounds and episodes."""

import io
import wave

import imagecodecs
import numpy as np

import tfrecord_fs as tfr

SHAPES = ["circle", "square", "triangle", "diamond", "ring"]
_COLOURS = [(226, 87, 76), (240, 180, 60), (70, 160, 120), (60, 120, 200), (150, 100, 190)]
_SKIES = [(225, 233, 242), (243, 235, 222), (226, 238, 228), (236, 229, 240)]


def png(height=16, width=24, shade=128):
    return bytes(imagecodecs.png_encode(np.full((height, width, 3), shade, np.uint8)))


def wav(seconds=0.25, rate=8000):
    with io.BytesIO() as buffer:
        with wave.open(buffer, "wb") as file:
            file.setparams((1, 2, rate, 0, "NONE", ""))
            file.writeframes((np.sin(np.arange(seconds * rate) / 3) * 9000).astype("<i2").tobytes())
        return buffer.getvalue()


def scene(random, height, width):
    """A picture of up to three shapes, their classes, and their boxes as TFDS orders the edges."""
    pixels = np.full((height, width, 3), _SKIES[random.integers(len(_SKIES))], np.uint8)
    rows, columns = np.mgrid[:height, :width]
    labels, boxes = [], []
    for third in random.permutation(3)[: random.integers(1, 4)]:
        label = random.choice(len(SHAPES), p=[0.34, 0.26, 0.18, 0.13, 0.09])
        radius = random.uniform(0.11, 0.155) * width
        x, y = (third + 0.5) * width / 3, random.uniform(radius + 4, height - radius - 4)
        u, v = (columns - x) / radius, (rows - y) / radius
        inside = [
            u**2 + v**2 < 1,
            np.maximum(abs(u), abs(v)) < 0.92,
            (2 * abs(u) < v + 1) & (v < 1),
            abs(u) + abs(v) < 1,
            abs(np.hypot(u, v) - 0.78) < 0.22,
        ][label]
        pixels[inside] = _COLOURS[random.integers(len(_COLOURS))]
        labels.append(int(label))
        boxes.append(
            [
                (y - radius) / height,
                (x - radius) / width,
                (y + radius) / height,
                (x + radius) / width,
            ]
        )
    return pixels, labels, np.array(boxes, np.float32)


def write_shapes(folder, count, height=30, width=40):
    """A TFDS folder for object detection."""
    random, tfds = np.random.default_rng(0), tfr.tfds

    def row():
        pixels, labels, boxes = scene(random, height, width)
        return {
            "image": pixels,
            "label": labels[0],
            "objects": {"bbox": boxes, "label": labels},
            "score": np.float32(random.beta(5, 2)),
            "source": str(random.choice(["studio", "street", "drone"], p=[0.55, 0.3, 0.15])),
        }

    features = {
        "image": tfds.Image(),
        "label": tfds.ClassLabel(names=SHAPES),
        "objects": tfds.Sequence({"bbox": tfds.BBox(), "label": tfds.ClassLabel(names=SHAPES)}),
        "score": "float32",
        "source": tfds.Text(),
    }
    url = f"{folder}/shapes/1.0.0"
    tfr.write_tfds({"train": [row() for _ in range(count)]}, url, features=features)
    return url


def write_episodes(folder, count=2, steps=4):
    """An RLDS folder. Step `n` has a camera of the shade `10 n`, and the action `[n, -n]`."""
    tfds = tfr.tfds
    step = {
        "action": tfds.Tensor((2,), "float32"),
        "camera": tfds.Image(),
        "instruction": tfds.Text(),
        "is_first": "bool",
    }
    rows = [
        {
            "id": episode,
            "steps": [
                {
                    "action": [n, -n],
                    "camera": png(shade=10 * n),
                    "instruction": "lift",
                    "is_first": n == 0,
                }
                for n in range(steps)
            ],
        }
        for episode in range(count)
    ]
    url = f"{folder}/robot/1.0.0"
    tfr.write_tfds({"train": rows}, url, features={"id": "int64", "steps": tfds.Dataset(step)})
    return url


def detection_example(image):
    """An Example in the Object Detection API's layout, with one box."""
    edges = {"xmin": 0.25, "ymin": 0.5, "xmax": 0.75, "ymax": 0.625}
    return {
        "image/encoded": image,
        "image/object/class/text": ["cat"],
        **{f"image/object/bbox/{name}": [edge] for name, edge in edges.items()},
    }
