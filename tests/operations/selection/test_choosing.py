"""with_columns, unique and random_split."""

import pickle
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfrecord_fs as tfr
from tfrecord_fs._operations.diff.comparison import compare
from tfrecord_fs._operations.selection import equal_values

IDS = list(range(100, 160))


@pytest.fixture(params=[None, True], ids=["shards", "stored columns"])
def dataset(request, tmp_path):
    rows = {"id": IDS, "name": [f"n{x}" for x in IDS], "group": [x % 7 for x in IDS]}
    tfr.write_table(rows, tmp_path / "data/train", shards=3, index_columns=request.param)
    return tfr.open_dataset(tmp_path / "data")


def column(source, name="id", **options):
    return tfr.read_table(source, columns=[name], **options)[name].to_pylist()


def test_rows_are_matched_by_key_and_other_records_get_nulls(dataset):
    scores = pd.DataFrame({"id": [159.0, 100.0, 7.0], "score": [0.1, 0.7, 0.9]})
    scored = pickle.loads(pickle.dumps(dataset.with_columns(scores, on="id")))
    assert column(scored, "score") == [0.7, *[None] * 58, 0.1]
    assert column(scored[::-1][:2], "score") == [0.1, None]
    assert column(scored.filter([("score", ">", 0.5)])) == [100]
    assert column(scored, filters=[("score", "<", 0.5), ("id", ">", 150)]) == [159]
    assert scored.take_table([0]).to_pylist() == [
        {"group": 2, "id": 100, "name": b"n100", "score": 0.7}
    ]
    assert scored[0] == dataset[0]
    assert tfr.describe(scored, columns=["score"])["max"].to_pylist() == [0.7]


def test_text_keys_positions_and_parquet_files_add_columns_in_turn(dataset, tmp_path):
    pq.write_table(pa.table({"name": ["n101", "x"], "tags": [[1], [2]]}), tmp_path / "a.parquet")
    view = dataset.with_columns(tmp_path / "a.parquet", on="name")[[3, 1]]
    view = view.with_columns({"meta": [{"a": 1}, {"a": 2}]})
    assert tfr.read_table(view, columns=["id", "tags", "meta"]).to_pylist() == [
        {"id": 103, "tags": None, "meta": {"a": 1}},
        {"id": 101, "tags": [1], "meta": {"a": 2}},
    ]


def test_joined_sources_keep_their_own_added_columns(dataset):
    first, second = (dataset[:2].with_columns({"w": [n, n + 1]}) for n in (10, 20))
    joined = tfr.concat([first, dataset[5:6], second])
    assert column(joined, "w") == [10, 11, None, 20, 21]
    assert column(joined.with_columns({"v": range(5)}).filter([("w", "=", 20)]), "v") == [3]


def test_workers_and_engines_give_each_record_its_own_row(dataset):
    scored = dataset.with_columns({"double": [2 * x for x in IDS]})
    frame = tfr.read_dask(scored, blocksize=300, filters=[("id", ">", 125)]).compute(
        scheduler="sync"
    )
    assert frame["double"].tolist() == [2 * x for x in IDS[26:]]
    lazy = tfr.scan_polars(scored.shuffle(0)).collect()
    assert (lazy["double"] == 2 * lazy["id"]).all()


def test_skipped_damage_moves_no_row_to_another_record(tmp_path):
    (url,) = tfr.write_table({"id": IDS}, tmp_path / "rows")
    tfr.build_index(url)
    spot = tfr.open_dataset(url).locate(10)
    with open(url, "r+b") as file:
        file.seek(spot.offset + spot.size - 1)
        file.write(b"?")
    tfr.build_index(url, adopt=True)
    scored = tfr.open_dataset(url, on_error=lambda error: None).with_columns({"same": IDS})
    table = tfr.read_table(scored)
    assert table["same"].to_pylist() == table["id"].to_pylist() == IDS[:10] + IDS[11:]


def test_a_copy_has_the_added_columns_in_its_records(dataset, tmp_path):
    scored = dataset[:1].with_columns({"score": [0.5]})
    tfr.convert(scored, tmp_path / "a")
    tfr.write_table(scored, tmp_path / "b")
    expected = [{"group": [2], "id": [100], "name": [b"n100"], "score": [0.5]}]
    assert [list(tfr.read_examples(tmp_path / x)) for x in "ab"] == [expected] * 2


@pytest.mark.parametrize(
    ("data", "on", "message"),
    [
        ({"id": [1, 2, 1], "x": [0, 0, 0]}, "id", "'id' = 1 more than once"),
        ({"id": [1], "group": [0]}, "id", "already has a feature or column 'group'"),
        ({"id": ["1"], "x": [0]}, "id", "string in the table, but int64"),
        ({"id": [1.5], "x": [0]}, "id", "double in the table, but int64"),
        ({"id": [1, None], "x": [0, 0]}, "id", "without a value"),
        ({"key": [1], "x": [0]}, "key", "'key'"),
        ({"x": [0]}, "id", "the table's columns are"),
        ({"x": [0]}, None, "1 rows for 60 records"),
    ],
)
def test_a_table_that_cannot_be_matched_is_refused(dataset, data, on, message):
    with pytest.raises((ValueError, tfr.SchemaError), match=message):
        dataset.with_columns(data, on=on)


def test_positions_are_refused_where_a_view_repeats_a_record(dataset):
    with pytest.raises(ValueError, match=r"record 3 of .* more than once"):
        dataset[[3, 0, 3]].with_columns({"x": [1, 2, 3]})


def test_unique_keeps_the_first_record_of_each_value_in_the_views_order(dataset):
    assert column(dataset.unique("group")) == IDS[:7]
    assert column(dataset[::-1].unique(["group"])) == IDS[::-1][:7]
    assert len(dataset.unique(["group", "name"])) == len(dataset.unique()) == 60
    assert column(tfr.concat([dataset[2:4], dataset[:5]]).unique()) == [102, 103, 100, 101, 104]


def test_unique_tells_lists_apart_and_keeps_records_that_lack_the_feature(tmp_path):
    values = [[1, 2], [2, 1], None, [1, 2], [], None, [], [1]]
    tfr.write_table({"id": range(8), "x": values}, tmp_path / "rows")
    assert column(tfr.open_dataset(tmp_path / "rows").unique("x")) == [0, 1, 2, 4, 5, 7]


@pytest.mark.parametrize("seed", range(3))
def test_equal_rows_are_found_exactly_even_if_their_hashes_collide(seed, monkeypatch):
    real = equal_values.mix
    monkeypatch.setattr(equal_values, "mix", lambda words: real(words) << np.uint64(60))
    monkeypatch.setattr(equal_values, "_ROWS_AT_ONCE", 50)
    rng = random.Random(seed)
    rows = [(rng.randrange(9), rng.randrange(9)) for _ in range(400)]
    found = equal_values.first_equal_rows(np.array(rows, np.uint64).T)
    assert found.tolist() == list(map(rows.index, rows))


def test_a_split_by_position_has_exact_sizes_and_keeps_the_order(dataset):
    parts = [column(x) for x in dataset.random_split([0.5, 0, 0.4, 0.1], seed=1)]
    assert list(map(len, parts)) == [30, 0, 24, 6]
    assert sorted(sum(parts, [])) == IDS  # noqa: RUF017
    assert parts[0] == sorted(parts[0]) != IDS[:30]


def test_a_split_by_value_does_not_depend_on_the_other_records(dataset):
    valid = column(dataset.random_split([0.8, 0.2], by="id")[1])
    fewer = dataset[10:].shuffle(3).random_split([0.8, 0.2], by="id")[1]
    assert sorted(column(fewer)) == [x for x in valid if x >= 110]
    first, second = dataset.random_split([0.5, 0.5], by="group")
    assert not set(column(first, "group")) & set(column(second, "group"))


def test_a_split_by_value_is_the_same_in_every_release(tmp_path):
    rows = {"id": range(20), "text": ["x" * 7 * n for n in range(20)], "x": np.arange(20) + 0.25}
    tfr.write_table(rows, tmp_path / "rows")
    dataset = tfr.open_dataset(tmp_path / "rows")
    found = {by: column(dataset.random_split([0.7, 0.3], by=by, seed=5)[1]) for by in rows}
    assert found == {"id": [3, 4, 8, 11, 15, 16, 19], "text": [1, 6, 9, 15], "x": [0, 5, 6, 10, 18]}
    typed = tfr.open_dataset(dataset, schema={"id": "int8", "x": "float64"}, text=True, lists=True)
    for by in rows:
        assert column(typed.random_split([0.7, 0.3], by=by, seed=5)[1]) == found[by]


def test_bad_fractions_and_a_missing_value_are_refused(tmp_path):
    tfr.write_table({"id": [1, 2, None], "x": [0, 0, 0]}, tmp_path / "rows")
    dataset = tfr.open_dataset(tmp_path / "rows")
    for fractions in ([0.5, 0.4], [90, 10], [1.5, -0.5], []):
        with pytest.raises(ValueError, match="fractions"):
            dataset.random_split(fractions)
    with pytest.raises(tfr.SchemaError, match=r"record 2 of .*rows has no value for 'id'"):
        dataset.random_split([0.5, 0.5], by="id")


def test_a_split_by_value_does_not_follow_a_type_that_other_records_change(tmp_path):
    tfr.write_table({"id": range(20), "user": range(20)}, tmp_path / "d", partition_on=["user"])

    def held_out(by):
        dataset = tfr.open_dataset(tmp_path / "d")
        dataset = dataset.with_columns({"id": range(20), "real": np.arange(20.0)}, on="id")
        return sorted(column(dataset.filter("id < 20").random_split([0.5, 0.5], by=by)[1]))

    before = held_out("user")
    tfr.write_table({"id": [99]}, tmp_path / "d/user=guest/part-0.tfrecord")
    assert before == held_out("user") == held_out("real") == held_out("id")


def test_a_part_is_not_split_again_by_the_same_hash(dataset):
    _, rest = dataset.random_split([0.5, 0.5], by="id")
    with pytest.raises(ValueError, match="give another seed"):
        rest.filter("id > 0").random_split([0.5, 0.5], by="id")
    assert all(rest.random_split([0.5, 0.5], by="id", seed=1))


def test_a_mixture_with_added_columns_still_draws_another_part_each_epoch(dataset):
    mixed = tfr.mix([dataset[:2], dataset[2:]]).with_columns({"id": IDS, "w": IDS}, on="id")
    loader = tfr.Loader(mixed, batch_format="numpy", columns=["w"])
    assert len({x for _ in range(4) for batch in loader for x in batch["w"]}) > 2 * len(mixed)


def test_diff_compares_added_columns_exactly(dataset, tmp_path):
    scores = np.full(len(IDS), 0.1)
    a = dataset.with_columns({"score": scores.copy()})
    scores[7] += 1e-12
    b = dataset.with_columns({"score": scores})
    changed = compare(a.__tfrecord_source__(), b.__tfrecord_source__(), key="id").changed
    assert [(x.key, list(x.features)) for x in changed.listed] == [(IDS[7], ["score"])]
