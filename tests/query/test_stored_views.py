"""Scattered views of a source that has stored columns."""

import numpy as np
import pyarrow.compute as pc
import pytest

import tfrecord_fs as tfr
from tfrecord_fs._query.planner import stored_view
from tfrecord_fs._shards.sources.tfrecords import TFRecords

ROWS = {
    "id": range(900),
    "part": [n // 300 for n in range(900)],
    "tags": [[n] * (n % 3) for n in range(900)],
    "big": [b"%d" % n * 50 for n in range(900)],
}
VIEWS = {
    "filtered": lambda x: x.filter([("id", "not in", [7, 400])]),
    "shuffled": lambda x: x.shuffle(1),
    "repeating": lambda x: x[np.random.default_rng(0).integers(0, 900, 500)],
    "sparse": lambda x: x[[899, 3]],
    "mixed": lambda x: tfr.mix([x[:100], x[::-1]], length=700),
}


@pytest.fixture
def datasets(tmp_path, monkeypatch):
    monkeypatch.setattr(stored_view, "_MOST_WINDOW_ROWS", 333)
    for name, columns in ("plain", None), ("stored", ["id", "tags"]):
        tfr.write_table(ROWS, tmp_path / name, partition_on="part", index_columns=columns)
    return [tfr.open_dataset(tmp_path / name) for name in ("plain", "stored")]


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("filters", [None, (pc.field("id") > 250) & (pc.field("part") != 1)])
def test_a_view_gives_its_stored_columns_without_fetching_a_record(
    datasets, monkeypatch, view, filters
):
    plain, stored = map(VIEWS[view], datasets)
    options = {"columns": ["tags", "id", "part", "__index"], "filters": filters}
    expected = tfr.read_table(plain, **options)
    monkeypatch.setattr(TFRecords, "take", None)
    assert tfr.read_table(stored, **options) == expected


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_fetches_only_the_matches_for_other_columns(datasets, monkeypatch, view):
    plain, stored = map(VIEWS[view], datasets)
    options = {"columns": ["big"], "filters": [("id", "<", 5)]}
    expected, fetched, take = tfr.read_table(plain, **options), [], TFRecords.take
    monkeypatch.setattr(
        TFRecords, "take", lambda x, n, *y: fetched.extend(n % 900) or take(x, n, *y)
    )
    assert tfr.read_table(stored, **options) == expected
    assert set(fetched) <= set(range(5))
