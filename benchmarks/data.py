"""The seeded data sets that all suites share, made once in a folder outside the checkout."""

import gzip
import os
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

import tfrecord_fs as tfr

FOLDER = Path(os.environ.get("BENCHMARK_DATA") or Path(tempfile.gettempdir(), "tfrecord-fs-bench"))


def table() -> Iterator[dict]:
    """300,000 rows of 8 integers, 8 floats, 3 short strings and a short list of integers."""
    rng, rows = np.random.default_rng(1), 300_000
    words = [b"%s-%d" % (stem, i) for stem in (b"cash", b"card", b"north") for i in range(300)]
    columns = {f"int_{i}": rng.integers(0, 10 ** (i + 1), rows).tolist() for i in range(8)}
    columns |= {f"float_{i}": rng.normal(size=rows).round(2).tolist() for i in range(8)}
    columns |= {f"text_{i}": [words[w] for w in rng.integers(0, 900, rows)] for i in range(3)}
    columns["ids"] = [rng.integers(0, 1000, n).tolist() for n in rng.integers(1, 6, rows)]
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def tokens() -> Iterator[dict]:
    """60,000 rows of 512 integers, the small ones commoner, as in a vocabulary."""
    rng = np.random.default_rng(2)
    return ({"tokens": (50_000 ** rng.random(512)).astype(np.int64)} for _ in range(60_000))


def images() -> Iterator[dict]:
    """3,000 images of about 110 KB, which do not compress, with a label."""
    rng = np.random.default_rng(3)
    for i in range(3_000):
        image = b"\xff\xd8\xff" + rng.bytes(int(rng.integers(100_000, 120_000)))
        yield {"image": image, "label": i % 1000}


def big() -> Iterator[bytes]:
    """256 records of about 4 MiB."""
    rng = np.random.default_rng(4)
    return (rng.bytes(4 * 2**20 + int(rng.integers(-50_000, 50_000))) for _ in range(256))


def written(records: Callable[[], Iterable], suffix: str = "") -> Path:
    """The records as a file from our writer, named after the function, with no index."""
    path = FOLDER / f"{records.__name__}.tfrecord{suffix}"
    if not path.exists():
        with warnings.catch_warnings(), tfr.RecordWriter(path) as writer:
            warnings.filterwarnings("ignore", ".*loses digits")  # float32 is what is wanted.
            writer.write_many(tfr.read_records(written(records)) if suffix else records())
    return path


def gzipped(records: Callable[[], Iterable]) -> Path:
    """The same as one gzip stream from zlib at level 6, as other tools write it."""
    path = FOLDER / f"{records.__name__}-other.tfrecord.gz"
    if not path.exists():
        partial = path.with_suffix(".partial")
        with written(records).open("rb") as plain, gzip.open(partial, "wb", 6) as packed:
            shutil.copyfileobj(plain, packed)
        partial.rename(path)
    return path
