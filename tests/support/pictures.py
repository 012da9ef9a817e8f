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


def write_scans(folder, count=2, height=24, width=32):
    """A TFDS folder with depth as float32 and as uint16, a photo, and a mask of three classes."""
    tfds, ramp = tfr.tfds, np.linspace(0, 1, width) * np.ones((height, 1))
    row = {
        "depth": (0.5 + 4 * ramp[..., None]).astype(np.float32),
        "lidar": (900 * ramp[..., None]).astype(np.uint16),
        "rgb": scene(np.random.default_rng(0), height, width)[0],
        "things": (2.99 * ramp[..., None]).astype(np.uint8),
    }
    features = {
        "depth": tfds.Image(shape=(None, None, 1), dtype="float32"),
        "lidar": tfds.Image(shape=(None, None, 1), dtype="uint16"),
        "rgb": tfds.Image(),
        "things": tfds.LabeledImage(labels=["sky", "road", "car"]),
    }
    tfr.write_tfds({"train": [row] * count}, f"{folder}/scans/1.0.0", features=features)
    return f"{folder}/scans"


def write_long_episode(folder, steps=1202):
    """An episode of 14 action dimensions on different scales, whose only reward is its last."""
    tfds = tfr.tfds
    step = {"action": tfds.Tensor((14,), "float32"), "camera": tfds.Image(), "reward": "float32"}
    scales, camera = 10.0 ** np.arange(-7, 7), png()
    rows = [
        {
            "action": np.float32(scales * np.sin(n / 50)),
            "camera": camera,
            "reward": float(n == steps - 1),
        }
        for n in range(steps)
    ]
    rows[601]["reward"] = -1.0
    url = f"{folder}/arm/1.0.0"
    tfr.write_tfds({"train": [{"steps": rows}]}, url, features={"steps": tfds.Dataset(step)})
    return url


def boxed(image, boxes, names):
    """An Example in the Object Detection API's layout. A box is xmin, ymin, xmax and ymax."""
    edges = zip(("xmin", "ymin", "xmax", "ymax"), np.float32(boxes).T, strict=True)
    boxes = {f"image/object/bbox/{name}": values for name, values in edges}
    return {"image/encoded": image, "image/object/class/text": names, **boxes}


def write_noisy_episodes(folder, count=3, steps=40, **options):
    """Episodes of over a megabyte. Gives their folder, and the first frame of each."""
    tfds, random = tfr.tfds, np.random.default_rng(0)
    frames = [
        bytes(imagecodecs.png_encode(x))
        for x in random.integers(0, 256, (count + 1, 72, 72, 3), np.uint8)
    ]
    step = {"camera": tfds.Image(), "instruction": tfds.Text(), "wrist": tfds.Image()}

    def episode(n):
        shown = [frames[n]] + [frames[-1]] * (steps + n - 1)
        return {
            "id": n,
            "steps": [{"camera": x, "instruction": "lift", "wrist": frames[-1]} for x in shown],
        }

    url, features = f"{folder}/noisy/1.0.0", {"id": "int64", "steps": tfds.Dataset(step)}
    tfr.write_tfds({"train": map(episode, range(count))}, url, features=features, **options)
    return url, frames[:count]
