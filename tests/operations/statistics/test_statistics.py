import collections
import math
import random
import threading
from concurrent.futures import CancelledError

import numpy as np
import pyarrow as pa
import pytest

import tfrecord_fs as tfr
from tests.support.samples import flip, framed
from tfrecord_fs._formats.example import mixed as columns
from tfrecord_fs._formats.example.payloads import pack
from tfrecord_fs._operations.statistics.statistics import compute_statistics
from tfrecord_fs._query.arrow import inputs
from tfrecord_fs._shards.sources.opening import open_source


@pytest.fixture
def written(tmp_path):
    def write(records):
        with tfr.RecordWriter(tmp_path / "data") as writer:
            writer.write_many(records)
        return tmp_path / "data"

    return write


@pytest.fixture
def small_inputs(monkeypatch):
    monkeypatch.setattr(inputs, "_LARGEST_INPUT", 4096)


def described(source, **options):
    rows = tfr.describe(source, **options).to_pylist()
    return {row["feature"]: row for row in rows}


def test_every_figure_agrees_with_plain_python_across_many_inputs(written, small_inputs):
    rng = random.Random(1)
    makers = {
        "growing": lambda i: [int(1.02**i) - 50],
        "floats": lambda i: [float(np.float32(rng.gauss(0, 1e-3 * i))) for _ in range(i % 4 + 1)],
        "extreme": lambda i: [rng.choice([-(2**63), 2**63 - 1, 0])],
        "words": lambda i: [b"w" * rng.choice([0, 1, 8, 9, 64, 65, 90]) for _ in range(2)],
    }
    records = [{k: f(i) for k, f in makers.items() if rng.random() < 0.8} for i in range(600)]
    statistics = compute_statistics(open_source(written(records)))
    assert (statistics.records, statistics.sampled) == (600, False)
    assert [feature.feature for feature in statistics.features] == sorted(makers)
    for feature in statistics.features:
        cells = [record[feature.feature] for record in records if feature.feature in record]
        values = [value for cell in cells for value in cell]
        counts, lengths = collections.Counter(values), list(map(len, cells))
        assert (feature.present, feature.values) == (len(cells), len(values))
        assert (feature.distinct, feature.exact) == (len(counts), True)
        assert feature.lengths == (min(lengths), max(lengths), len(values) / len(cells))
        assert [x.times for x in feature.common] == [n for _, n in counts.most_common(10)]
        if feature.feature != "floats":
            assert all(counts[x.value] == x.times for x in feature.common)
        if feature.feature == "words":
            values = list(map(len, values))
            assert (feature.min, feature.mean, feature.bytes) == (None, None, sum(values))
        else:
            assert (feature.min, feature.max) == (min(values), max(values))
            assert feature.mean == pytest.approx(sum(values) / len(values))
        assert 1 < len(feature.histogram) <= 21
        assert sum(x.values for x in feature.histogram) == len(values)
        for low, high, count in feature.histogram:
            assert count == sum(low <= value < high for value in values)


def test_nan_and_infinity_are_counted_apart(written):
    values = [1.0, math.nan, 3.0, math.inf, math.nan, -0.0, 0.0]
    found = described(written({"x": x, "never": math.nan} for x in values))
    figures = ["min", "max", "mean", "nan", "infinite", "distinct"]
    assert [found["x"][name] for name in figures] == [0, math.inf, 1, 2, 1, 5]
    assert [found["never"][name] for name in figures] == [None, None, None, 7, 0, 1]


@pytest.mark.parametrize("has_kernels", [True, False])
def test_conflicting_kinds_and_other_payloads_are_reported(written, monkeypatch, has_kernels):
    if not has_kernels:
        monkeypatch.setattr(columns, "kernels", None)
    two_kinds = tfr.SequenceExample()
    two_kinds.feature_lists.feature_list["steps"].feature.add().int64_list.value.append(1)
    two_kinds.feature_lists.feature_list["steps"].feature.add().bytes_list.value.append(b"a")
    kinds = [{"x": 1}, {"x": 2.5}, {"x": "a"}, {"x": [[7], [8]]}, {"x": 1}, b"\xffjunk"]
    found = described(written([*kinds * 3, two_kinds.SerializeToString()]))
    conflicts = {"int64": 6, "float32": 3, "binary": 3, "list<list<int64>>": 3}
    assert dict(found["x"]["conflicts"]) == conflicts
    assert [found["x"][name] for name in ("present", "min", "max", "distinct")] == [15, 1, 8, 5]
    assert (found["__record"]["present"], found["__record"]["bytes"]) == (3, 15)
    assert (found["steps"]["present"], found["steps"]["values"]) == (1, 2)


def test_more_combinations_of_kinds_than_groups_are_all_counted(written):
    records = ({f"f{bit}": 1 if i >> bit & 1 else "a" for bit in range(6)} for i in range(64))
    found = described(written(records))
    assert [dict(row["conflicts"]) for row in found.values()] == [{"int64": 32, "binary": 32}] * 6


def test_many_distinct_values_are_estimated_and_a_common_one_is_still_found(tmp_path):
    ids = np.arange(150_000)
    mostly = np.where(ids % 10 == 9, -1, ids << 20)
    names = pa.array(mostly).cast(pa.string())
    table = {"id": ids, "mostly": mostly, "name": names, "float": ids.astype(np.float32)}
    tfr.write_table(table, tmp_path / "data")
    found = described(tmp_path / "data")
    for name, expected in {"id": 150e3, "float": 150e3, "mostly": 135e3, "name": 135e3}.items():
        assert found[name]["distinct"] == pytest.approx(expected, rel=0.03)
        assert not found[name]["exact"]
    assert found["id"]["common"] == []
    assert found["mostly"]["common"] == found["name"]["common"] == [{"value": "-1", "count": 15e3}]


def test_long_values_that_differ_only_at_the_end_are_distinct(written):
    row = described(written({"x": "a" + "é" * 5000 + str(i % 3)} for i in range(7)))["x"]
    assert row["distinct"] == 3
    assert row["common"][0] == {"value": "a" + "é" * 49 + "…", "count": 3}


def test_records_with_features_of_their_own_take_no_cell_for_each_pair(monkeypatch):
    monkeypatch.setattr(columns, "_SPARE_BYTES", 50_000)
    sizes, allocate = [], pa.allocate_buffer
    monkeypatch.setattr(pa, "allocate_buffer", lambda size: sizes.append(size) or allocate(size))
    payloads = pack([tfr.encode_example({f"f{i}": i}) for i in range(1000)])
    found = {x.name: (x.rows.tolist(), x.cells.to_pylist()) for x in columns.decode_any([payloads])}
    assert found == {f"f{i}": ([i], [i]) for i in range(1000)}
    assert 0 < sum(sizes) < 1000 * 1000 * 8 / 4


@pytest.mark.parametrize(("limit", "sampled"), [(4, True), (5, False), (6, False)])
def test_a_limit_says_whether_it_left_records_out(written, limit, sampled):
    row = described(written({"x": i} for i in range(5)), limit=limit)["x"]
    assert (row["records"], row["max"], row["sampled"]) == (
        min(limit, 5),
        min(limit, 5) - 1,
        sampled,
    )


def test_a_filter_is_not_upset_by_a_conflict_in_another_feature(written):
    path = written({"id": i, "x": i if i % 2 else "a"} for i in range(10))
    assert described(path, filters=[("id", ">=", 6)])["x"]["present"] == 4
    assert described(tfr.open_dataset(path)[[7, 1]])["id"]["mean"] == 4


def test_an_empty_source_has_the_same_columns(written):
    schema = tfr.describe(written([{"x": 1}])).schema
    assert tfr.describe(written([])) == schema.empty_table()


def test_damage_is_raised_or_counted(tmp_path):
    data = framed([tfr.encode_example({"x": i}) for i in range(9)])
    (tmp_path / "data").write_bytes(flip(data, len(data) // 2))
    with pytest.raises(tfr.CorruptRecordError):
        tfr.describe(tmp_path / "data")
    errors = []
    statistics = compute_statistics(open_source(tmp_path / "data", on_error=errors.append))
    assert (statistics.records, statistics.damaged, len(errors)) == (8, 1, 1)


def test_a_pass_reports_progress_and_can_be_cancelled(written, small_inputs):
    source, cancel, seen = (
        open_source(written({"x": i} for i in range(5000))),
        threading.Event(),
        [],
    )

    def stop(statistics):
        seen.append(statistics)
        cancel.set()

    with pytest.raises(CancelledError):
        compute_statistics(source, on_progress=stop, cancel=cancel)
    (first,) = seen
    assert first.sampled
    assert first.features[0].present == first.records < 5000
    assert first.fraction == pytest.approx(first.records / 5000, abs=0.01)


@pytest.mark.parametrize("middle", [[], [7], range(3000)])
def test_the_mean_of_integers_is_exact_where_their_sum_cancels(written, middle):
    values = [2**63 - 1, 2**63 - 1, *middle, -(2**63), -(2**63)]
    assert described(written([{"x": values}]))["x"]["mean"] == sum(values) / len(values)


@pytest.mark.parametrize("count", [3, 3000])
def test_a_value_in_both_a_feature_and_a_feature_list_is_one_distinct_value(written, count):
    values = [*map(float, range(count)), math.inf]
    row = described(written([{"x": values}, {"x": [[-1.0, *values[-3:]]]}]))["x"]
    assert row["distinct"] == pytest.approx(count + 2, abs=count // 3000)
