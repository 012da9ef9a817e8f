"""Packed rows, held to a plain reference."""

import pickle
import random

import numpy as np
import pyarrow as pa
import pytest

import tfrecord_fs as tfr
from tfrecord_fs._operations.steps import packing


def reference(documents, length, eos):
    ends = [] if eos is None else [eos]
    flat = [(n, token) for n, tokens in enumerate(documents) for token in [*(tokens or []), *ends]]
    for start in range(0, len(flat), length):
        owners, tokens = zip(*flat[start : start + length], strict=True)
        ids = np.unique(owners, return_inverse=True)[1] + 1
        positions = np.arange(len(ids)) - np.searchsorted(ids, ids)
        names = "tokens", "tokens_segment_ids", "tokens_positions"
        padding = [0] * (length - len(ids))
        yield {x: [*y, *padding] for x, y in zip(names, [tokens, ids, positions], strict=True)}


def listed(rows):
    return [{name: array.tolist() for name, array in row.items()} for row in rows]


@pytest.mark.parametrize("seed", range(8))
def test_rows_are_those_of_the_reference(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(packing, "_LONG_DOCUMENT", 30)
    rng = random.Random(seed)
    sizes = rng.choices([0, 1, 5, 40, 9000], [4, 4, 4, 4, seed % 2], k=30)
    documents = [rng.choices(range(1, 70_000), k=n) or rng.choice([None, []]) for n in sizes]
    tfr.write_table({"tokens": documents}, tmp_path / rng.choice(["a", "a.gz"]), shards=2)
    length, eos = rng.choice([700, 5000] if seed % 2 else [1, 7, 64]), rng.choice([None, 0, 9])
    order = rng.choices(range(30), k=25)
    rows = tfr.open_dataset(tmp_path / "a*")[order].pack("tokens", length=length, eos=eos)
    expected = list(reference([documents[n] for n in order], length, eos))
    assert listed(pickle.loads(pickle.dumps(rows))) == expected
    chosen = rng.choices(range(len(rows)), k=9)
    assert listed(rows.take(chosen)) == [expected[n] for n in chosen]
    lists = list(tfr.Loader(rows, 3, buffer_bytes=50_000))
    assert sorted(map(str, listed(x for y in lists for x in y))) == sorted(
        map(str, [{x: list(map(int, y)) for x, y in row.items()} for row in expected])
    )
    for source in rows, rows.map(dict):
        batches = tfr.Loader(source, 3, batch_format="numpy", buffer_bytes=50_000)
        stacked = [{x: np.stack([row[x] for row in items]) for x in items[0]} for items in lists]
        assert listed(batches) == listed(stacked)


def test_rows_have_the_declared_type_and_can_be_filtered(tmp_path):
    tfr.write_table({"ids": [[5, 6], [7, 8, 9]]}, tmp_path / "a")
    dataset = tfr.open_dataset(tmp_path / "a", features={"ids": tfr.tfds.Tensor((None,), "uint16")})
    (row,) = dataset.pack("ids", length=3).filter("list_contains(ids, 9)")
    assert [(name, x.dtype, x.tolist()) for name, x in row.items()] == [
        ("ids", np.uint16, [8, 9, 0]),
        ("ids_segment_ids", np.int32, [1, 1, 0]),
        ("ids_positions", np.int32, [0, 1, 0]),
    ]


def test_what_is_no_list_of_integers_is_refused(tmp_path):
    table = {"text": ["a"], "none": pa.array([[]], pa.list_(pa.int64())), "grid": [[[1], [2]]]}
    tfr.write_table(table, tmp_path / "a")
    dataset = tfr.open_dataset(tmp_path / "a")
    for name, message in (
        ("text", "are integers"),
        ("txt", "no record has"),
        ("grid", "feature list"),
    ):
        with pytest.raises(tfr.SchemaError, match=message):
            list(dataset.pack(name))
    assert list(dataset.pack("none")) == []


def test_tokens_have_the_type_of_a_stored_schema(tmp_path):
    tokens = pa.array([[2**64 - 1], [1]], pa.list_(pa.uint64()))
    tfr.write_table({"tokens": tokens}, tmp_path / "t", store_schema=True)
    assert tfr.open_dataset(tmp_path / "t").pack("tokens", 2)[0]["tokens"].tolist() == [
        2**64 - 1,
        1,
    ]
