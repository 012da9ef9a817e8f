"""Every route keeps the rows that `Table.filter` keeps of the whole table."""

import functools
import gzip
import io
import operator
import random

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import tfrecord_fs as tfr
from tests.support.queries import comparable, random_filter, random_set
from tests.support.samples import framed
from tfrecord_fs._query.filters.expressions import conjuncts
from tfrecord_fs._query.filters.filters import filter_names

field = pc.field


def by_dataset(source, filters, columns):
    view = tfr.open_dataset(source, schema=tfr.infer_schema(source)).filter(filters)
    return view.take_table(range(len(view)), columns=columns)


def by_convert(source, filters, columns):
    copy = tfr.convert(source, f"{source}/../copy", filters=filters, columns=["id"])
    ids = tfr.read_table(copy, schema=pa.schema({"id": pa.int64()}))["id"]
    return tfr.read_table(source, columns=columns).take(ids)


ROUTES = [
    lambda x, filters, columns: tfr.read_table(x, filters=filters, columns=columns),
    lambda x, filters, columns: tfr.read_batches(x, filters=filters, columns=columns).read_all(),
    by_dataset,
    by_convert,
]


@pytest.mark.parametrize("stored", ["none", "all", "some columns", "some shards"])
@pytest.mark.sweep
def test_any_filter_keeps_the_rows_that_arrow_keeps(stored, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "tfrecord_fs._query.stored_columns.writer.INPUT_ROWS", 16
    )  # several row groups
    rng = random.Random(stored)
    source = random_set(rng, tmp_path / "data", stored)
    names = [*tfr.infer_schema(source).names, "__index"]
    whole = tfr.read_table(source, columns=names)
    for turn in range(60):
        expression = random_filter(rng)
        columns = rng.choice([names, ["id"], ["small", "__index", "day"]])
        found = ROUTES[turn % len(ROUTES)](source, expression, columns)
        assert comparable(found) == comparable(whole.filter(expression).select(columns)), expression


@pytest.fixture
def labels(tmp_path):
    rows = {"id": range(12), "label": [i % 3 for i in range(12)], "name": list("abcdefghijkl")}
    tfr.write_table(rows, tmp_path / "data" / "part", shards=3)
    return tmp_path / "data"


@pytest.mark.parametrize(
    ("filters", "ids"),
    [
        (("label", "=", 1), [1, 4, 7, 10]),
        ([("label", "=", 1), ("id", ">", 5)], [7, 10]),
        ([[("id", "<", 1)], [("name", "in", ["k", "l"])]], [0, 10, 11]),
        ([("name", "==", "c")], [2]),
        ([], list(range(12))),
    ],
)
def test_filters_have_the_forms_of_read_parquet(labels, filters, ids):
    assert tfr.read_pandas(labels, filters=filters).id.tolist() == ids
    assert tfr.read_table(labels, filters=filters, limit=2)["id"].to_pylist() == ids[:2]
    frame = tfr.read_dask(labels, filters=filters, columns=["id", "__index"], blocksize=100)
    assert frame.compute().to_dict("list") == {"id": ids, "__index": ids}


@pytest.mark.parametrize("columns", [None, True])
def test_a_wrong_filter_is_an_error_that_names_the_feature(labels, columns):
    tfr.build_index(labels, columns=columns)
    for read in (tfr.read_table, tfr.read_batches, tfr.read_dask):
        with pytest.raises(tfr.SchemaError, match="no feature 'lable'"):
            read(labels, filters=[("lable", "=", 1)])
        with pytest.raises(tfr.SchemaError, match="'label' is int64"):
            read(labels, filters=[("label", "=", "one")])
    with pytest.raises(TypeError, match=r"not function; for example \[\('label'"):
        tfr.open_dataset(labels).filter(lambda row: True)
    with pytest.raises(ValueError, match="not a valid operator"):
        tfr.read_table(labels, filters=[("label", "~", 1)])


def test_no_match_gives_an_empty_table_with_the_sets_columns(labels):
    assert tfr.read_table(labels, filters=[("id", "<", 0)]).schema == tfr.infer_schema(labels)


def test_a_filter_whose_feature_the_sample_misjudged_is_still_exact(local):
    for shard in range(40):
        rare = {38: {"late": 5, "tags": [1, 2]}, 37: {"tags": np.zeros(0, int)}}.get(
            shard, {"tags": 1}
        )
        local.put(f"{shard:02}", framed([tfr.encode_example({"id": shard, **rare})]))
    whole = tfr.read_table(local.url())
    for expression in (
        field("late") == 5,
        pc.list_value_length(field("tags")) > 1,
        field("tags").is_null(),
    ):
        assert tfr.read_table(local.url(), filters=expression) == whole.filter(expression)
    assert tfr.read_table(local.url(), filters=[("id", "=", 0)], columns=["late"]).to_pydict() == {
        "late": [None]
    }


def test_a_pipe_can_be_filtered(labels):
    class Pipe(io.BytesIO):
        def seekable(self):
            return False

    data = gzip.compress(b"".join(path.read_bytes() for path in sorted(labels.iterdir())))
    assert tfr.read_table(Pipe(data), filters=[("id", ">", 9)])["name"].to_pylist() == [b"k", b"l"]


@pytest.mark.parametrize("columns", [None, ["label"]])
def test_a_dataset_is_filtered_by_its_stored_features_in_its_own_order(labels, columns):
    tfr.build_index(labels, columns=columns)
    dataset = tfr.open_dataset(labels).map(lambda x: tfr.decode_example(x)["id"][0])
    for view in (dataset, dataset[2:9], dataset.shuffle(1), dataset[[4, 4, 0, 1]], dataset[:1:2]):
        assert list(view.filter([("label", "=", 1)])) == [i for i in view if i % 3 == 1]
    assert list(dataset.filter([("label", "=", 1)]).filter([("id", ">", 5)])[::-1]) == [10, 7]


def test_a_filter_keeps_each_records_number_past_damage(local):
    data = bytearray(framed(tfr.encode_example({"id": i}) for i in range(9)))
    data[len(data) // 9 + 14] ^= 1
    dataset = tfr.open_dataset(local.put("a", bytes(data)), on_error="skip")
    with pytest.raises(tfr.CorruptRecordError):  # A damaged file has no numbering to select by.
        dataset.filter([("id", "=", 5)])
    with pytest.warns(UserWarning, match="record 1"):
        assert tfr.read_table(dataset, filters=[("id", "<", 3)])["id"].to_pylist() == [0, 2]


def test_lists_and_masks_give_views(labels):
    dataset = tfr.open_dataset(labels, key="name")
    items = list(dataset)
    assert list(dataset[[5, -1, 5]]) == [items[5], items[11], items[5]]
    mask = np.arange(12) % 5 == 0
    for form in (mask, mask.tolist(), pa.array(mask), np.flatnonzero(mask), range(0, 12, 5)):
        assert list(dataset[form]) == items[::5]
    assert dataset[np.int64(3)] == dataset[np.array(3)] == items[3]
    with pytest.raises(IndexError, match="mask"):
        dataset[mask[1:]]
    assert dataset[[5, 2, 5]][1:].lookup_many(["f", "c", "f"]) == [items[5], items[2], items[5]]
    with pytest.raises(KeyError, match="'a'"):
        dataset[1:].lookup_many(["b", "a"])


def test_an_expression_is_taken_apart_exactly():
    terms = [field("a.b") > 1, (field("c", "d", "e") == 2) | (field("f") & field("g")), field("h")]
    terms += [field("i", "j"), ~field("é").isin([b"\0"]), pc.scalar(True)]
    joined = functools.reduce(operator.and_, terms[:3]) & functools.reduce(operator.and_, terms[3:])
    assert [a.equals(b) for a, b in zip(conjuncts(joined), terms, strict=True)] == [True] * 6
    assert filter_names(joined) == ["a.b", "c", "f", "g", "h", "i", "é"]


def test_a_list_of_mappings_is_refused_as_a_filter(local):
    (url,) = tfr.write_table({"a": [1]}, local.url("a"))
    with pytest.raises(ValueError, match="filters takes"):
        tfr.read_table(url, filters=[{"a": 1}])


def test_a_large_uint64_is_compared_with_a_typed_value(local):
    ids = pa.array([1, 2**63 + 1], pa.uint64())
    tfr.write_table({"id": ids}, local.url(), mode="append", store_schema=True)
    with pytest.raises(ValueError, match=r"pa.scalar\(value, pa.uint64"):
        tfr.read_table(local.url(), filters=[("id", "=", 2**63 + 1)])
    for term in [("id", "=", ids[1]), ("id", ">", ids[0]), ("id", "in", ids[1:])]:
        assert tfr.read_table(local.url(), filters=[term])["id"].to_pylist() == [2**63 + 1]
