"""`build_index(key=)` beside `read_table`, which decodes the same keys and does nothing more."""

import tempfile
from collections.abc import Iterator
from functools import partial

import numpy as np

import tfrecord_fs as tfr
from benchmarks import data
from benchmarks.harness import Row, check_equal, in_turns
from benchmarks.looking import identifiers


def rows() -> Iterator[Row]:
    path = data.written(identifiers)
    numbers = np.random.default_rng(8).integers(1_000_000, size=200).tolist()
    for kind, key in ("integer", "id"), ("string", "name"):
        work = f"`build_index(key=)`, 1,000,000 {kind} keys"
        with tempfile.TemporaryDirectory() as folder:
            build = partial(tfr.build_index, path, key=key, index_url=folder, force=True)
            read = partial(tfr.read_table, path, columns=[key])
            build()
            dataset = tfr.open_dataset(path, key=key, index_url=folder)
            keys = read()[key].take(numbers).to_pylist()
            check_equal(work, list(map(dataset.lookup, keys)), dataset.take(numbers))
            ours, theirs = in_turns(build, read)
        yield Row(work, ours, "`read_table` of the key", theirs, 1 / 25)
