"""Inputs on which stored columns could give another answer than the shards, or cost far more."""

import datetime

import pyarrow as pa
import pytest

import tfrecord_fs as tfr
from tfrecord_fs._query.planner import stored


@pytest.mark.parametrize(("operator", "ids"), [("in", [0]), ("not in", [1])])
@pytest.mark.parametrize(
    ("values", "schema", "wanted"),
    [
        (pa.array([0.1, 0.5], pa.float32()), None, 0.1),
        ([0, 1], {"x": "date32"}, datetime.datetime(1970, 1, 1, 12)),
    ],
    ids=["float", "date"],
)
def test_bounds_allow_for_the_rounding_of_a_set(local, values, schema, wanted, operator, ids):
    urls = tfr.write_table({"id": [0, 1], "x": values}, local.url("set"), shards=2)
    for columns in (None, True):
        tfr.build_index(urls, columns=columns)
        table = tfr.read_table(urls, schema=schema, filters=[("x", operator, [wanted])])
        assert table["id"].to_pylist() == ids


@pytest.mark.parametrize("count", [6, 768], ids=["one byte", "two bytes"])
def test_the_checksums_are_placed_right_when_their_length_ends_like_a_digit(local, count):
    (url,) = tfr.write_table({f"x{n}": [n] for n in range(count)}, local.url("wide"))
    tfr.build_index(url, columns=True)
    assert [file.action for file in tfr.build_index(url, columns=True)] == ["kept"]
    assert tfr.read_table(url, columns=["x5"]).to_pydict() == {"x5": [5]}


def test_columns_stored_without_checksums_serve_only_readers_without_checksums(local):
    (url,) = tfr.write_table({"word": ["hello"]}, local.url("words"))
    local.put("words", local.get("words").replace(b"hello", b"jello"))
    tfr.build_index(url, columns=True, checksums=False)
    with pytest.raises(tfr.CorruptRecordError):
        tfr.read_table(url, columns=["word"])
    with pytest.raises(tfr.CorruptRecordError):
        tfr.build_index(url, columns=True)
    assert tfr.read_table(url, columns=["word"], checksums=False)["word"].to_pylist() == [b"jello"]
    assert tfr.build_index(url, columns=True, checksums=False)[0].action == "kept"


def test_stored_columns_neither_replace_a_file_of_the_user_nor_count_as_data(local):
    urls = tfr.write_table({"id": [0, 1]}, local.url("set/train"), shards=2)
    local.put("indexes/train-00000-of-00002.parquet", b"the user's own")
    tfr.build_index(urls, columns=True, index_url=local.url("indexes"))
    assert local.get("indexes/train-00000-of-00002.parquet") == b"the user's own"
    tfr.build_index(urls, columns=True, key="id", index_url=local.url("set/indexes"))
    assert tfr.list_files(local.url("set")) == urls


def test_an_overwrite_removes_the_stored_columns_of_the_old_shards(tmp_path):
    tfr.write_table({"id": [0, 1, 2]}, tmp_path / "train", shards=3)
    tfr.build_index(tmp_path, columns=True)
    assert len(list(tmp_path.glob("_tfrindex/train-*"))) == 6
    tfr.write_table({"id": [3, 4]}, tmp_path / "train", shards=2, overwrite=True)
    assert not list(tmp_path.glob("_tfrindex/train-*"))


@pytest.mark.parametrize(("column", "ahead"), [("id", 16), ("image", 3)])
def test_row_groups_are_read_ahead_by_their_bytes(local, monkeypatch, column, ahead):
    urls = tfr.write_table({"id": range(3), "image": [bytes(100_000)] * 3}, local.url("images"))
    tfr.build_index(urls, columns=["id", "image"])
    limits, map_ahead = [], stored.map_ahead
    monkeypatch.setattr(stored, "map_ahead", lambda *x: limits.append(x[-1]) or map_ahead(*x))
    with tfr.configure(read_ahead_bytes=1 << 20):
        assert len(tfr.read_table(urls, columns=[column])) == 3
    assert limits[-1] == ahead
