"""Batches of arrays hold the same items as lists do."""

import datetime
import pickle

import numpy as np
import pyarrow as pa
import pytest

import tfrecord_fs as tfr
from tests.support.samples import flip, framed
from tfrecord_fs._datasets.loader import chunks
from tfrecord_fs._shards.sources.tfrecords import TFRecords

COUNT = 500
ROWS = {
    "id": range(COUNT),
    "price": [None if n % 7 == 3 else n / 4 for n in range(COUNT)],
    "name": [f"n{n}" for n in range(COUNT)],
    "tokens": [None if n % 11 == 0 else list(range(n, n + n % 5)) for n in range(COUNT)],
}
VIEWS = {
    "whole": lambda d: d,
    "scattered": lambda d: d[[5, 1, 5, 499] * 10].shuffle(0),
    "filtered": lambda d: d.filter([("id", ">", 77)])[::2],
    "mixed": lambda d: tfr.mix([d[:40], d[40:]], length=300),
}


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK_BYTES", 3000)
    tfr.write_table(ROWS, tmp_path / "rows", shards=3)
    return tfr.open_dataset(tmp_path / "rows-*")


def arrays(dataset, size=16, **options):
    return list(tfr.Loader(dataset, size, **{"batch_format": "numpy", **options}))


def in_order(dataset, size=1000, **options):
    return arrays(dataset, size, shuffle=False, **options)[0]


def listed(batch):
    return {x: listed(y) if isinstance(y, dict) else y.tolist() for x, y in batch.items()}


@pytest.mark.parametrize("view", VIEWS)
def test_every_format_has_the_same_items_in_the_same_order(dataset, view):
    view, options = VIEWS[view](dataset), {"buffer_bytes": 20_000, "rank": 1, "world_size": 2}
    lists = list(tfr.Loader(view.map(tfr.decode_example), 16, **options))
    tables = arrays(view, batch_format="arrow", **options)
    for items, batch, table in zip(lists, arrays(view, fill=-1, **options), tables, strict=True):
        ids = [item["id"][0] for item in items]
        assert table.schema == dataset.schema
        assert table == dataset.take_table(ids).combine_chunks().to_batches()[0]
        tokens = [item.get("tokens", []) for item in items]
        width = max(map(len, tokens))
        assert listed(batch) == {
            "id": ids,
            "name": [b"n%d" % n for n in ids],
            "price": [item.get("price", [-1])[0] for item in items],
            "tokens": [x + [-1] * (width - len(x)) for x in tokens],
            "tokens_length": list(map(len, tokens)),
        }
        assert [x.dtype for x in batch.values()] == ["i8", "O", "f4", "i8", "i8"]
        assert all(x.flags.writeable and x.base is None for x in batch.values())


def test_a_state_resumes_in_another_format(dataset):
    lists = tfr.Loader(dataset.map(lambda x: tfr.decode_example(x)["id"][0]), 16, buffer_bytes=9000)
    expected = list(lists)
    resumed = tfr.Loader(dataset, 16, batch_format="numpy", columns=["__index"], buffer_bytes=9000)
    resumed = pickle.loads(pickle.dumps(resumed))
    resumed.load_state_dict(lists.state_dict(batches=9))
    assert [batch["__index"].tolist() for batch in resumed] == expected[9:]


def test_a_missing_value_names_its_record_unless_it_is_filled(dataset):
    with pytest.raises(tfr.SchemaError, match=r"record 3 of .*00000-of.* no value for 'price'"):
        in_order(dataset)
    batch = in_order(dataset, 4, fill={"price": np.nan})
    assert np.isnan(batch["price"][3])
    assert batch["tokens"][:2].tolist() == [[0, 0, 0], [1, 0, 0]]
    assert in_order(dataset, 4, fill=9, batch_format="arrow")["price"][3].as_py() == 9
    for fill, message in ({"prize": 0}, "names 'prize'"), ({"id": 0.5}, "no int64"):
        with pytest.raises(ValueError, match=message):
            tfr.Loader(dataset, batch_format="numpy", fill=fill)


def test_keys_and_dtypes_do_not_depend_on_the_rows(dataset):
    forms = [
        {name: (x.dtype, x.ndim) for name, x in batch.items()}
        for rank in range(2)
        for batch in arrays(dataset[:3], 1, fill=0, rank=rank, world_size=2)
    ]
    assert forms == [forms[0]] * 4


def test_long_lists_of_small_numbers_are_held_undecoded(tmp_path):
    lists = [list(range(n % 100)) * 3 for n in range(300)]
    tfr.write_table({"tokens": lists, "tokens_length": range(300)}, tmp_path / "a")
    made = tfr.Loader(tfr.open_dataset(tmp_path / "a"), 64, batch_format="numpy")
    for batch in made:
        rows = zip(batch["tokens"], batch["tokens#length"], batch["tokens_length"], strict=True)
        assert all(
            row[:size].tolist() == lists[n] and not row[size:].any() for row, size, n in rows
        )
    assert made._epochs.batching.chosen.reader._holds_payloads


def test_a_stored_schema_gives_its_types_and_structs(tmp_path):
    day = datetime.datetime(2026, 3, 1)
    rows = [
        {"at": day, "ok": True, "text": "é", "box": {"x": 0.1}, "hits": [{"n": 1}, {"n": 2}]},
        {"at": day, "ok": False, "text": "", "box": {"x": 0.2}, "hits": []},
    ]
    table = pa.Table.from_pylist(rows).append_column("grid", pa.array([[[1], [2, 3]], [[4]]]))
    tfr.write_table(table, tmp_path / "a", store_schema=True)
    assert listed(in_order(tfr.open_dataset(tmp_path / "a"))) == {
        "at": [day, day],
        "ok": [True, False],
        "text": ["é", ""],
        "box": {"x": [0.1, 0.2]},
        "hits": {"n": [[1, 2], [0, 0]], "n_length": [2, 0]},
        "grid": [[[1, 0], [2, 3]], [[4, 0], [0, 0]]],
        "grid_length": [2, 1],
        "grid_length_2": [[1, 2], [1, 0]],
    }


def test_stored_and_added_columns_need_no_record(tmp_path, monkeypatch):
    tfr.write_table(ROWS, tmp_path / "a", shards=2, index_columns=["id", "tokens"])
    scored = tfr.open_dataset(tmp_path / "a-*").with_columns({"twice": range(0, 2 * COUNT, 2)})
    monkeypatch.setattr(TFRecords, "take_packed", None)
    batches = arrays(scored[::3], columns=["twice", "id"])
    assert all((batch["twice"] == 2 * batch["id"]).all() for batch in batches)
    assert sorted(n for batch in batches for n in batch["id"]) == list(range(0, COUNT, 3))


@pytest.fixture
def pets(tmp_path):
    features = {
        "image": tfr.tfds.Image(shape=(4, 5, 3)),
        "about": {"id": "int32", "pose": tfr.tfds.Tensor((2, 3), "float16", encoding="bytes")},
        "frames": tfr.tfds.Sequence(tfr.tfds.Image(shape=(2, 2, 1))),
    }
    rows = [
        {
            "image": np.full((4, 5, 3), n, np.uint8),
            "about": {"id": n, "pose": np.full((2, 3), n, np.float16)},
            "frames": [np.full((2, 2, 1), n, np.uint8)] * (n % 3),
        }
        for n in range(40)
    ]
    tfr.write_tfds({"train": rows}, tmp_path / "pets/1.0.0", features=features)
    return tfr.open_tfds(tmp_path / "pets")


def test_described_features_give_the_same_batch_by_every_route(pets):
    batch = arrays(pets)[0]
    ids = batch["about"]["id"]
    assert (ids.dtype, batch["about"]["pose"].dtype) == (np.int32, np.float16)
    assert (batch["image"] == ids[:, None, None, None]).all()
    assert (batch["frames"].shape, batch["frames_length"].tolist()) == (
        (16, 2, 2, 2, 1),
        [*ids % 3],
    )
    for other in arrays(pets.map(dict)), arrays(pets, transform=lambda item, rng: item):
        assert listed(other[0]) == listed(batch)
    for source in pets, pets.map(dict):
        chosen = arrays(source, columns=["about/id", "__index"])[0]
        assert listed(chosen) == {"about": {"id": [*ids]}, "__index": [*ids]}


def test_a_transforms_generator_depends_only_on_seed_epoch_and_item(dataset):
    def draws(source, **options):
        batches = arrays(
            source, fill=0, transform=lambda x, rng: (x["id"], rng.random()), **options
        )
        return sorted(pair for batch in batches for pair in zip(*batch, strict=True))

    first = draws(dataset)
    assert len({draw for _, draw in first}) == COUNT
    assert (
        draws(dataset, size=7, shuffle=False, buffer_bytes=5000) == first != draws(dataset, seed=1)
    )
    for repeating in dataset[[1] * 40], tfr.mix([dataset[:2]], length=40):
        assert len(set(draws(repeating))) == len(set(draws(repeating, shuffle=False))) == 40


def test_mapped_items_are_stacked_and_their_lists_padded(dataset):
    def item(payload):
        (n,) = tfr.decode_example(payload)["id"]
        return {"n": n, "row": np.arange(n), "grid": np.eye(2), "words": ["a"] * n, "x": n or None}

    assert listed(in_order(dataset[:3].map(item), fill={"x": 7})) == {
        "n": [0, 1, 2],
        "row": [[0, 0], [0, 0], [0, 1]],
        "row_length": [0, 1, 2],
        "grid": [np.eye(2).tolist()] * 3,
        "words": [["", ""], ["a", ""], ["a", "a"]],
        "words_length": [0, 1, 2],
        "x": [7, 1, 2],
    }
    table = in_order(dataset[:3].map(item), batch_format="arrow")
    assert table.select(["row", "x"]).to_pydict() == {"row": [[], [0], [0, 1]], "x": [None, 1, 2]}


@pytest.mark.parametrize(
    ("later", "message"),
    [({"x": 0.5}, "dtype int64"), ({"x": 1, "y": 1}, "lacked"), ({"x": np.eye(2)}, "the shape")],
)
def test_an_item_that_would_change_a_batchs_form_is_an_error(dataset, later, message):
    mapped = dataset[:4].map(lambda x: later if b"n3" in x else {"x": 1})
    with pytest.raises(tfr.SchemaError, match=f"record 3 of .*{message}"):
        arrays(mapped, 2, shuffle=False)


@pytest.mark.parametrize("transform", [None, lambda item, rng: item])
def test_a_damaged_picture_is_named_or_skipped(tmp_path, pets, transform):
    records = [tfr.decode_example(x) for x in tfr.read_records(tmp_path / "pets")]
    records[5]["image"] = records[5]["image"][0][:-30]
    records[20]["image"] = b""
    records[9]["about/pose"] = b"short"
    (tmp_path / "bad").write_bytes(framed(map(tfr.encode_example, records)))
    errors, options = [], {"features": pets.features}
    with pytest.raises(tfr.SchemaError, match=r"record 5 of .*'image'"):
        arrays(tfr.open_dataset(tmp_path / "bad", **options)[:8], transform=transform)
    tolerant = tfr.open_dataset(tmp_path / "bad", on_error=errors.append, **options)
    expected = [[x["about"]["id"] for x in items] for items in tfr.Loader(tolerant, 16)]
    assert [[*x["about"]["id"]] for x in arrays(tolerant, transform=transform)] == expected
    assert (sum(map(len, expected)), len(errors)) == (37, 6)


def test_a_damaged_record_is_skipped_as_in_lists(tmp_path):
    data = framed(tfr.encode_example({"id": n, "x": bytes(600_000)}) for n in range(8))
    (tmp_path / "a").write_bytes(flip(data, len(data) - 1000))
    tolerant = tfr.open_dataset(tmp_path / "a", on_error=lambda error: None)
    assert sorted(n for x in arrays(tolerant, 3, columns=["id"]) for n in x["id"]) == [*range(7)]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"batch_format": "np"}, "batch_format is"), ({"columns": ["id"]}, "give batch_format")],
)
def test_bad_arguments_are_refused(dataset, options, message):
    with pytest.raises(ValueError, match=message):
        tfr.Loader(dataset, **options)


@pytest.mark.parametrize("is_mapped", [False, True])
def test_an_empty_batch_has_the_keys_of_any_other(dataset, is_mapped):
    one = dataset[1:2].map(lambda _: {"id": 1}) if is_mapped else dataset[1:2]
    options = {"transform": lambda item, _: {"y": item["id"]}, "world_size": 2}
    batches = [batch for rank in (0, 1) for batch in arrays(one, rank=rank, **options)]
    assert sorted((x["y"].tolist(), x["y"].dtype) for x in batches) == [([], "i8"), ([1], "i8")]


def test_fill_may_name_a_value_that_transform_renames(dataset):
    (batch,) = arrays(dataset[3:4], fill={"price": 2}, transform=lambda x, _: {"y": x["price"]})
    assert batch["y"].tolist() == [2]


def test_one_fill_value_does_not_stand_for_an_object_of_another_class(tmp_path):
    tfr.write_table({"at": [datetime.time(1), None]}, tmp_path / "t", store_schema=True)
    with pytest.raises(tfr.SchemaError, match="no value for 'at', and fill=0 is not of its type"):
        arrays(tfr.open_dataset(tmp_path / "t"), fill=0)


def test_payloads_are_not_stacked_with_dicts(dataset):
    with pytest.raises(tfr.SchemaError, match=r"record 0 of .* is no dict"):
        arrays(tfr.concat([dataset[:1], dataset[:1].map(lambda _: {"id": 1})]))


def test_an_arrow_batch_keeps_only_its_own_rows_alive(tmp_path):
    count = 5000
    rows = {"id": range(count), "text": ["a" * 20] * count, "list": [[1, 2, 3]] * count}
    dataset = tfr.open_dataset(tfr.write_table(rows, tmp_path / "a"))
    for batch in tfr.Loader(dataset, 100, batch_format="arrow"):
        assert batch.get_total_buffer_size() < 2 * batch.nbytes
