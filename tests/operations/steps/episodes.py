"""Small episodes with every kind of step feature, and their windows in plain NumPy."""

import numpy as np

import tfrecord_fs as tfr

T = tfr.tfds
FEATURES = {
    "meta": {"name": T.Text(), "goal": T.Image(shape=(2, 2, 1))},
    "steps": T.Dataset(
        {
            "action": T.Tensor((3,), "float32"),
            "embedding": T.Tensor((700,), "float32"),
            "is_last": "bool",
            "observation": {
                "front": T.Image(shape=(40, 40, 3)),
                "wrist": T.Image(shape=(40, 40, 3)),
                "points": T.Tensor((None, 2), "float64", encoding="bytes"),
                "hits": T.Sequence("int32"),
            },
            "words": T.Text(),
        }
    ),
}


def episode(rng, number, count):
    def step(n):
        pictures = {x: rng.integers(0, 256, (40, 40, 3), np.uint8) for x in ("front", "wrist")}
        lists = {"points": rng.random((n % 3, 2)), "hits": np.arange(n % 2, dtype=np.int32)}
        return {
            "action": rng.normal(size=3).astype(np.float32),
            "embedding": rng.random(700, np.float32),
            "is_last": n == count - 1,
            "observation": pictures | lists,
            "words": b"do %d" % n,
        }

    meta = {"name": b"e%d" % number, "goal": np.full((2, 2, 1), number, np.uint8)}
    return {"meta": meta, "steps": [step(n) for n in range(count)]}


def write(url, counts, seed=0, **options):
    rng = np.random.default_rng(seed)
    rows = [episode(rng, number, count) for number, count in enumerate(counts)]
    tfr.write_tfds({"train": rows}, f"{url}/1.0.0", features=FEATURES, **options)
    return rows


def plain(value):
    """Nested lists, whatever mix of lists and arrays a value is."""
    if isinstance(value, dict):
        return {key: plain(inner) for key, inner in value.items()}
    return (
        list(map(plain, value)) if isinstance(value, list) else np.asarray(value, object).tolist()
    )


def expected_step(rows, number, step, window):
    steps = rows[number]["steps"]

    def value(keys, inner):
        if isinstance(inner, dict):
            return {key: value([*keys, key], x) for key, x in inner.items()}
        paths = [x for x in ("/".join(keys[:n]) for n in range(len(keys), 0, -1)) if x in window]
        if not paths:
            return inner
        found = [steps[min(max(step + x, 0), len(steps) - 1)] for x in window[paths[0]]]
        for key in keys:
            found = [x[key] for x in found]
        return found

    pads = {f"{x}_is_pad": [not 0 <= step + n < len(steps) for n in y] for x, y in window.items()}
    place = {"episode": {"meta": rows[number]["meta"]}, "__index": number, "__step": step}
    return plain(value([], steps[step]) | pads | place)
