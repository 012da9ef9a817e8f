"""`describe` beside `read_table`, which decodes the same records and does nothing with them."""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import tfrecord_fs as tfr
from benchmarks import data
from benchmarks.harness import Row, check_equal, in_turns


def identifiers() -> Iterator[dict]:
    """1,000,000 rows of an integer, a float and a short string, none of which repeats much."""
    scores = np.random.default_rng(6).random(1_000_000, np.float32).tolist()
    return ({"id": i, "name": b"user-%d" % i, "score": x} for i, x in enumerate(scores))


def embeddings() -> Iterator[dict]:
    """60,000 rows of 256 floats."""
    rng = np.random.default_rng(7)
    return ({"embedding": rng.standard_normal(256, np.float32)} for _ in range(60_000))


def agrees(described: dict, column: pa.ChunkedArray) -> bool:
    values = pc.list_flatten(column) if pa.types.is_list(column.type) else column
    if not math.isclose(described["distinct"], len(values.unique()), rel_tol=0.05):
        return False
    if pa.types.is_binary(values.type):
        return described["bytes"] == pc.sum(pc.binary_length(values)).as_py()
    return math.isclose(described["mean"], pc.mean(values).as_py(), abs_tol=1e-9)


def rows() -> Iterator[Row]:
    for records in (data.table, data.tokens, data.images, identifiers, embeddings):
        path, work = data.written(records), f"`describe`, {records.__name__}"
        table = tfr.read_table(path)
        described = tfr.describe(path).to_pylist()
        check_equal(work, [x["feature"] for x in described], table.column_names)
        check_equal(work, all(agrees(x, table[x["feature"]]) for x in described), True)
        del table
        ours, theirs = in_turns(lambda p=path: tfr.describe(p), lambda p=path: tfr.read_table(p))
        yield Row(work, ours, "`read_table`", theirs, 0.25)
