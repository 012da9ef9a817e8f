"""Every reader gives the values that a source's description declares."""

import json
import pickle
import random
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import tfrecord_fs as tfr
from tfrecord_fs._formats.example.kernels import kernels
from tfrecord_fs.tfds import ClassLabel, Image, Sequence, Tensor, Text

PICTURE = np.arange(48, dtype="uint8").reshape(4, 4, 3)
FEATURES = {
    "target": Tensor((2, 3), "float16", encoding="bytes"),
    "points": Tensor((None, 3), "int32", encoding="tensor_proto"),
    "packed": Tensor((None,), "float64", encoding="zlib"),
    "label": ClassLabel(names=["cat", "dog"]),
    "meta/ok": "bool",
}


def example(n):
    return {
        "target": np.full((2, 3), n, "float16").tobytes(),
        "points": tfr.tfdata.encode_tensor(np.arange(3 * n, dtype="int32").reshape(n, 3)),
        "packed": zlib.compress(np.array([0.1] * n).tobytes()),
        "label": n % 2,
        "meta/ok": n == 1,
        "id": n,
    }


def write(path, rows):
    with tfr.RecordWriter(path) as writer:
        writer.write_many(rows)
    return path


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "train.tfrecord", map(example, range(4)))


def lists(value):
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return [lists(x) for x in value] if isinstance(value, list) else value


def cells(column):
    """A column's rows as nested lists, with each fixed-shape tensor in its shape."""
    if not isinstance(column.type, pa.FixedShapeTensorType):
        return column.to_pylist()
    return [
        x and np.array(x, object).reshape(column.type.shape).tolist() for x in column.to_pylist()
    ]


def test_a_table_has_the_declared_types_and_infers_the_other_features(source):
    table = tfr.read_table(source, features=FEATURES)
    assert dict(zip(table.column_names, table.schema.types, strict=True)) == {
        "id": pa.int64(),
        "label": pa.int64(),
        "meta/ok": pa.bool_(),
        "packed": pa.list_(pa.float64()),
        "points": pa.list_(pa.list_(pa.int32(), 3)),
        "target": pa.fixed_shape_tensor(pa.float16(), (2, 3)),
    }
    assert table["points"][2].as_py() == [[0, 1, 2], [3, 4, 5]]
    assert table["packed"][1].as_py() == [0.1]
    assert table["target"].chunk(0).to_numpy_ndarray()[3].tolist() == [[3, 3, 3]] * 2
    assert json.loads(table.field("label").metadata[b"tfrecord_fs.names"]) == ["cat", "dog"]


@pytest.mark.parametrize("is_indexed", [False, True])
def test_every_table_reader_gives_the_same_described_table(source, is_indexed):
    expected = tfr.read_table(source, features=FEATURES)
    if is_indexed:
        tfr.build_index(source, columns=list(example(0)))
    dataset = pickle.loads(pickle.dumps(tfr.open_dataset(source, features=FEATURES)))
    schema = tfr.infer_schema(source, features=FEATURES)
    for table in (
        tfr.read_batches(source, features=FEATURES).read_all(),
        tfr.read_table(source, features=FEATURES, schema=schema),
        tfr.read_table(source, features=FEATURES, columns=expected.column_names),
        tfr.scan_arrow(source, features=FEATURES).to_table().select(expected.column_names),
        tfr.read_table(tfr.concat([dataset[:1], dataset[1:]])),
        dataset.take_table(range(4)),
        pa.table(dataset),
    ):
        assert table == expected
    assert tfr.read_table(dataset, filters=[("meta/ok", "=", True)]) == expected.slice(1, 1)


def test_items_hold_only_the_described_features(source):
    dataset = tfr.open_dataset(source, features=FEATURES, key="id")
    streamed = list(tfr.read_examples(source, features=FEATURES))[2]
    for item in (dataset[2], list(dataset)[2], dataset.take([2])[0], dataset.lookup(2), streamed):
        assert item.keys() == FEATURES.keys()
        assert (item["target"].dtype, item["target"].shape) == (np.float16, (2, 3))
        assert item["points"].tolist() == [[0, 1, 2], [3, 4, 5]]
    assert dataset.features["label"].names == ["cat", "dog"]
    assert tfr.mix([dataset, dataset[1:]]).features == dataset.features


def test_a_list_chooses_paths_and_false_gives_the_stored_values(source):
    dataset = tfr.open_dataset(source, features=FEATURES)
    assert tfr.read_table(dataset, features=["meta", "label"]).column_names == ["meta/ok", "label"]
    assert tfr.open_dataset(dataset, features=["label"])[1] == {"label": 1}
    assert tfr.read_table(dataset, features=False) == tfr.read_table(source)
    assert tfr.open_dataset(dataset, features=False)[0] == tfr.open_dataset(source)[0]
    assert tfr.open_dataset(source, features=["id"])[3] == {"id": [3]}
    assert tfr.read_table(source, features=["id"]).to_pydict() == {"id": [0, 1, 2, 3]}


def test_false_ignores_a_stored_schema(tmp_path):
    tfr.write_table({"ok": [True]}, tmp_path / "rows", store_schema=True)
    assert tfr.read_table(tmp_path / "rows").schema.types == [pa.bool_()]
    assert tfr.read_table(tmp_path / "rows", features=False).schema.types == [pa.int64()]


def test_the_other_arguments_shape_described_features(source):
    table = tfr.read_table(source, features=FEATURES, nested=True, columns=["meta", "points"])
    assert table["meta"][1].as_py() == {"ok": True}
    changed = {"label": "int8", "target": "binary", "points": pa.list_(pa.list_(pa.int64()))}
    table = tfr.read_table(source, features=FEATURES, schema=changed, lists=True)
    assert table["target"][0].as_py() == bytes(12)
    assert table["points"][1].as_py() == [[0, 1, 2]]
    assert (table["label"].type, table["meta/ok"][1].as_py()) == (pa.int8(), [True])


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("target", b"12345678", "4 values, which do not make the shape"),
        ("target", b"123", "no whole number"),
        ("target", [bytes(12)] * 2, "2 stored values instead of"),
        ("points", b"junk", "no serialized tensor"),
        ("points", tfr.tfdata.encode_tensor(np.zeros((1, 3))), "holds float64"),
        ("points", tfr.tfdata.encode_tensor(np.zeros((1, 2), "int32")), r"shape \(1, 2\)"),
        ("packed", b"junk", "zlib"),
        ("meta/ok", 2, "does not fit bool"),
        ("label", [1, 2], "2 values"),
        ("label", 0.5, "float_list"),
    ],
)
def test_a_value_that_does_not_fit_names_its_file_record_and_feature(tmp_path, name, value, cause):
    rows = [example(n) for n in range(9)]
    rows[6][name] = value
    path = write(tmp_path / "bad.tfrecord", rows)
    for read in (tfr.read_table, tfr.read_examples, tfr.read_batches):
        with pytest.raises(tfr.SchemaError, match=cause) as caught:
            list(read(path, features=FEATURES))
        assert all(x in str(caught.value) for x in ("bad.tfrecord", "record 6", repr(name)))


def test_a_missing_value_is_null_but_a_misspelled_name_is_refused(tmp_path):
    path = write(tmp_path / "gaps", [example(1), {"id": 7}, example(2)])
    table = tfr.read_table(path, features=FEATURES)
    assert table.slice(1, 1).to_pylist() == [dict.fromkeys(FEATURES) | {"id": 7}]
    assert cells(table["target"])[2] == [[2, 2, 2]] * 2
    with pytest.raises(tfr.SchemaError, match="features describes 'lable'"):
        tfr.read_table(path, features={"lable": "int64"})


def test_the_steps_of_a_sequence_example_are_a_sequence(tmp_path):
    rows = [{"rgb": [[b"ab"], [b"cd"]], "xy": [[1, 2], [3, 4]]}]
    path = write(tmp_path / "video", rows)
    features = {
        "rgb": Sequence(Tensor((2,), "uint8", encoding="bytes")),
        "xy": Sequence(Tensor((2,), "int8")),
    }
    expected = {"rgb": [[97, 98], [99, 100]], "xy": [[1, 2], [3, 4]]}
    assert tfr.read_table(path, features=features).to_pylist() == [expected]
    item = tfr.open_dataset(path, features=features)[0]
    assert {name: x.tolist() for name, x in item.items()} == expected
    for read in (tfr.read_table, tfr.read_examples):
        with pytest.raises(tfr.SchemaError, match="steps has 2 values instead of 4"):
            list(read(path, features={"xy": Sequence(Tensor((4,), "int8"))}))


def random_feature(rng):
    """A connector that TFDS can store, and a function that makes a value for it."""
    dtype = rng.choice(["bool", "uint8", "int32", "uint64", "float16", "float32", "float64"])
    encoding = rng.choice(["none", "bytes", "zlib"])
    lengths = [rng.choice([None, None, 2]) for _ in range(rng.randrange(4))]
    shape = [rng.choice([1, 3, None]) for _ in range(rng.randrange(3))]
    if encoding == "none" and (lengths or shape.count(None) > 1):
        shape = [size or 2 for size in shape]
    connector = Tensor(shape, dtype, encoding=encoding)
    for length in reversed(lengths):
        connector = Sequence(connector, length)

    def value(depth=0):
        if depth < len(lengths):
            return [value(depth + 1) for _ in range(lengths[depth] or rng.randrange(3))]
        sizes = [size or rng.randrange(1, 4) for size in shape]
        numbers = [rng.randrange(-3, 4) for _ in range(int(np.prod(sizes)))]
        return np.array(numbers).astype(dtype).reshape(sizes)

    return connector, value


@pytest.mark.parametrize("seed", range(4))
def test_tables_and_items_agree_on_generated_descriptions(tmp_path, seed):
    rng = random.Random(seed)
    made = {f"f{n}": random_feature(rng) for n in range(40)}
    rows = [{name: value() for name, (_, value) in made.items()} for _ in range(7)]
    features = {name: connector for name, (connector, _) in made.items()}
    tfr.write_tfds({"train": rows}, tmp_path / "made/1.0.0", features=features)
    table, items = tfr.read_table(tmp_path / "made"), list(tfr.open_tfds(tmp_path / "made"))
    assert table.column_names == sorted(made)
    table.validate(full=True)
    for name in made:
        written = [lists(row[name]) for row in rows]
        assert cells(table[name]) == written == [lists(item[name]) for item in items], made[name]


@pytest.fixture
def pets(tmp_path):
    features = {"id": "uint64", "ok": "bool", "photo": Image(), "name": Text()}
    features |= {"words": Sequence(Sequence("int32"))}

    def rows(*ids):
        more = {"photo": PICTURE, "name": "rex", "words": [[1], [2, 3]]}
        return [{"id": n, "ok": n == 1, **more} for n in ids]

    tfr.write_tfds({"train": rows(9)}, tmp_path / "pets/1.9.0", features=features)
    splits = {"train": rows(1, 2**64 - 1), "test": rows(3)}
    tfr.write_tfds(splits, tmp_path / "pets/1.10.0", features=features)
    return tmp_path / "pets"


def test_a_table_of_a_tfds_folder_has_the_declared_types(pets):
    table = tfr.read_table(pets, split="train", text=["name"])
    photo = tfr.open_tfds(pets, decode_images=False)[0]["photo"]
    row = {"id": 1, "name": "rex", "ok": True, "photo": photo, "words": [[1], [2, 3]]}
    assert table.to_pylist() == [row, row | {"id": 2**64 - 1, "ok": False}]
    assert tfr.read_table(pets / "1.10.0/pets-train*", text=True) == table
    assert "words/ragged_flat_values" in tfr.infer_schema(pets, split="test", features=False).names
    assert isinstance(tfr.open_dataset(pets, split="test")[0], bytes)
    item = tfr.open_dataset(pets, split="test", features=True)[0]
    assert item["photo"].tolist() == PICTURE.tolist()


def test_a_folder_of_several_splits_needs_a_split_except_for_work_on_files(pets):
    for read in (tfr.read_table, tfr.open_dataset, tfr.read_records, tfr.describe):
        for source in (pets, pets / "1.10.0", [pets, pets]):
            with pytest.raises(ValueError, match=r'splits train, test;.*split="all"'):
                read(source)
    assert len(tfr.open_dataset(pets, split="all")) == tfr.verify(pets).records == 3
    assert [x.records for x in tfr.build_index(pets)] == [2, 1]
    assert all("1.10.0" in url for url in tfr.list_files(pets))
    assert tfr.read_table(pets / "1.9.0")["id"].to_pylist() == [9]


@pytest.mark.filterwarnings("ignore:.*merges 2 sets")
def test_two_versions_are_never_read_together(pets):
    for glob in ("*", "*/*train*", "**"):
        with pytest.raises(ValueError, match=r"versions 1\.10\.0 and 1\.9\.0"):
            tfr.read_table(pets / glob)


def test_records_beside_a_tfds_folder_are_not_left_out_in_silence(pets):
    write(pets / "1.9.0" / "more.tfrecord", [{"id": 1}])
    with pytest.warns(UserWarning, match="does not name.*more.tfrecord"):
        assert len(tfr.open_dataset(pets / "1.9.0")) == 1
    write(pets / "own.tfrecord", [{"id": 1}])
    with pytest.raises(ValueError, match=r"and other files \(.*own.tfrecord"):
        tfr.list_files(pets)


def test_a_features_json_describes_its_folder_unless_another_tool_wrote_it(pets, tmp_path):
    folder = tmp_path / "plain"
    write(folder / "a.tfrecord", tfr.read_records(pets, split="test"))
    (folder / "dataset_info.json").write_text('{"splits": {"train": {}}}')
    (folder / "features.json").write_text('{"ok": "a flag"}')
    assert tfr.read_table(folder)["ok"].type == pa.int64()
    (folder / "features.json").write_bytes((pets / "1.9.0/features.json").read_bytes())
    assert tfr.read_table(folder) == tfr.read_table(pets, split="test")


def test_a_copy_to_tfrecord_keeps_the_stored_encodings(pets, source, tmp_path):
    names = ["id", "words/ragged_flat_values", "words/ragged_row_lengths_0"]
    filters = [("ok", "=", False)]
    tfr.convert(pets, tmp_path / "a", split="train", columns=["id", "words"], filters=filters)
    assert list(tfr.read_examples(tmp_path / "a")) == [
        dict(zip(names, ([-1], [1, 2, 3], [1, 2]), strict=True))
    ]
    tfr.write_table(tfr.open_dataset(source, features=FEATURES), tmp_path / "b", partition_on="id")
    stored = tfr.read_table(source)
    assert tfr.read_table(tmp_path / "b").select(stored.column_names) == stored


def test_stored_bounds_do_not_prune_by_a_described_features_stored_values(pets):
    tfr.build_index(pets, columns=True)
    assert len(tfr.read_table(pets, split="train", filters=pc.field("words").is_valid())) == 2


def test_a_batch_that_expands_past_the_limit_is_refused_without_blaming_a_record(tmp_path):
    with tfr.RecordWriter(url := tmp_path / "masks") as writer:
        writer.write_many({"mask": zlib.compress(bytes([n]) * 10_000)} for n in range(40))
    features = {"mask": Tensor((10_000,), "uint8", encoding="zlib")}
    with tfr.configure(max_record_bytes=100_000):
        with pytest.raises(tfr.LimitError, match=r"masks on, feature 'mask': \d+ records together"):
            tfr.read_table(url, features=features)
        assert [x["mask"][0] for x in tfr.open_dataset(url, features=features)] == list(range(40))


@pytest.mark.skipif(kernels is None, reason="protobuf parses every feature")
def test_a_record_without_the_described_features_is_not_decoded_whole(tmp_path):
    (url,) = tfr.write_table({f"other{n}": [n] for n in range(20)}, tmp_path / "wide")
    with tfr.configure(max_features=10):
        assert list(tfr.open_dataset(url, features={"title": Text()})) == [{"title": None}]


@pytest.mark.parametrize("shape", [(2**31,), (2**30, 2**30, 2**30), (None, 2**31)])
def test_a_shape_that_no_column_can_hold_is_refused_by_name(tmp_path, shape):
    (url,) = tfr.write_table({"x": [1]}, tmp_path / "rows")
    with pytest.raises(tfr.SchemaError, match=r"rows: feature 'x' is declared with the shape"):
        tfr.read_table(url, features={"x": Tensor(shape, "int32")})


def test_a_description_with_a_name_that_utf8_cannot_hold_is_refused_by_its_file(tmp_path):
    tfr.write_tfds({"train": [{"name": 1}]}, folder := tmp_path / "set/1.0.0")
    described = folder / "features.json"
    described.write_text(described.read_text().replace('"name"', r'"\ud800"'))
    with pytest.raises(tfr.TFRecordError, match=r"features\.json.*lone surrogate"):
        tfr.read_table(folder)
