"""Partition columns, however a source names its files and wherever it is converted to."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

import tfrecord_fs as tfr
from tfrecord_fs._shards.index.locator import COLUMNS_SUFFIX


@pytest.fixture
def folders(tmp_path):
    for day in (1, 2):
        tfr.write_table({"id": [day], "hour": [7]}, tmp_path / f"day={day}/p")
    return [tmp_path / "day=1", tmp_path / "day=2"]


def folders_in(folder):
    return sorted(path.name for path in folder.glob("*=*"))


def test_a_key_that_tells_the_files_apart_is_a_column(folders):
    files = [folder / "p" for folder in folders]
    for source in folders, files, tfr.concat([tfr.open_dataset(x) for x in files]):
        assert tfr.read_table(source)["day"].to_pylist() == [1, 2]
        assert tfr.read_table(source, filters=[("day", "=", 2)])["id"].to_pylist() == [2]
    assert tfr.read_table(folders[0]).column_names == ["hour", "id"]


def test_a_feature_comes_before_a_folder_above_the_source(tmp_path):
    files = [tfr.write_table({"run": [x]}, tmp_path / f"run={n}/p")[0] for n, x in enumerate("ab")]
    assert tfr.read_table(files, filters=[("run", "=", "b")]).to_pydict() == {"run": [b"b"]}


def test_resharding_keeps_partition_columns_and_empty_features(folders, tmp_path):
    with tfr.RecordWriter(folders[0] / "q") as writer:
        writer.write(
            {"id": tfr.decode_example(tfr.encode_example({"x": [3]}), numpy=True)["x"][:0]}
        )
    rows = list(tfr.read_examples(tfr.convert(folders, tmp_path / "out", shards=2)))
    assert [(x["day"], x["id"]) for x in rows] == [([1], [1]), ([1], []), ([2], [2])]
    bare = tfr.convert(folders, tmp_path / "bare", columns=["__record"])
    assert list(tfr.read_records(bare)) == list(tfr.read_records(folders))


@pytest.mark.parametrize("options", [{}, {"job_id": "compact"}, {"mode": "overwrite_partitions"}])
@pytest.mark.parametrize("store_schema", [False, True])
def test_compacting_a_folder_keeps_all_that_it_has(tmp_path, options, store_schema):
    rows, url = {"zip": ["01234", "98765"], "x": [0.5, 1.5], "ok": [True, False]}, tmp_path / "t"
    for _ in range(2):
        tfr.write_table(
            rows, url, partition_on="zip", mode="append", store_schema=store_schema,
            index_columns=["x"], compression="gzip",
        )  # fmt: skip
    before = tfr.read_table(url)
    urls = tfr.convert(url, url, overwrite=None if "mode" in options else True, **options)
    assert tfr.read_table(url) == before
    assert [Path(x).parent.name for x in urls] == ["zip=01234", "zip=98765"]
    assert all(x.endswith(".gz") for x in urls)
    assert len(list(url.rglob(f"*.gz{COLUMNS_SUFFIX}"))) == 2


def test_compacting_keeps_payloads_that_are_not_examples_and_the_names_of_folders(tmp_path):
    for name in "month=03/a", "month=03/b", "month=04/a":
        with tfr.RecordWriter(tmp_path / f"{name}.tfrecord") as writer:
            writer.write(name.encode())
    before = list(tfr.read_records(tmp_path))
    assert len(tfr.convert(tmp_path, tmp_path, overwrite=True)) == 2
    assert list(tfr.read_records(tmp_path)) == before
    assert folders_in(tmp_path) == ["month=03", "month=04"]


def test_a_copy_keeps_the_stored_schema(tmp_path):
    table = pa.table({"fare": [123456.789], "at": pa.array([1], pa.timestamp("s"))})
    tfr.write_table(table, tmp_path / "a/t", shards=2, store_schema=True)
    tfr.convert(
        tmp_path / "a", tmp_path / "a/t", shards=1, overwrite=True, filters=[("fare", ">", 0)]
    )
    tfr.convert(tmp_path / "a", tmp_path / "b/t")
    tfr.write_table(tfr.open_dataset(tmp_path / "b"), tmp_path / "c/t")
    assert tfr.read_table(tmp_path / "c") == table
    lossy = tfr.convert(tmp_path / "a", tmp_path / "d", schema={"fare": "float32"})
    assert tfr.read_table(lossy)["fare"] == table["fare"].cast("float32")
    with pytest.raises(ValueError, match="would destroy"):
        tfr.convert(tmp_path / "b/t", tmp_path / "b/t", features=False)


def test_converting_onto_itself_can_add_a_stored_schema(tmp_path):
    tfr.write_table({"day": [1, 2], "ok": [True, False]}, tmp_path, partition_on="day")
    tfr.convert(tmp_path, tmp_path, mode="overwrite", store_schema=True, schema={"ok": "bool"})
    assert tfr.read_table(tmp_path) == pa.table({"day": [1, 2], "ok": [True, False]})
    assert folders_in(tmp_path) == ["day=1", "day=2"]


def test_text_keys_of_digits_stay_text(tmp_path):
    for value in "01234", "98765":
        tfr.write_table({"zip": [value], "x": [1]}, tmp_path, partition_on="zip", mode="append")
    assert tfr.read_table(tmp_path)["zip"].to_pylist() == ["01234", "98765"]
    assert tfr.read_table(tmp_path / "zip=*", filters=[("zip", "=", "98765")]).num_rows == 1


def test_text_keys_of_format_1_still_read(tmp_path):
    shutil.copytree(Path(__file__).parent / "text_keys_1", tmp_path / "t")
    assert tfr.read_table(tmp_path / "t").to_pydict() == {"x": [1], "zip": ["01234"]}


@pytest.mark.parametrize("value", ["01234", "north"])
def test_a_key_of_integers_stays_one(tmp_path, value):
    options = {"partition_on": "zip", "mode": "append"}
    tfr.write_table({"zip": [5], "x": [1]}, tmp_path, **options)
    tfr.write_table({"zip": ["6"], "x": [1]}, tmp_path, **options)
    with pytest.raises(tfr.SchemaError, match="'zip' are integers"):
        tfr.write_table({"zip": [value], "x": [1]}, tmp_path, **options)
    assert tfr.read_table(tmp_path)["zip"].to_pylist() == [5, 6]
    tfr.convert(tmp_path, tmp_path, overwrite=True, schema={"zip": "string"})
    tfr.write_table({"zip": [value], "x": [1]}, tmp_path, **options)
    assert set(tfr.read_table(tmp_path)["zip"].to_pylist()) == {"5", "6", value}


def test_folder_names_keep_letters_outside_ascii(tmp_path):
    tfr.write_table(
        {"città": ["Zürich/ZH", "東" * 29], "x": [1, 2]}, tmp_path, partition_on="città"
    )
    assert folders_in(tmp_path) == ["città=Zürich%2FZH", "città=" + "東" * 29]


@pytest.mark.parametrize(
    ("spelled", "value"), [("Z%C3%BCrich", "Zürich"), ("New York", "New York"), ("03", 3)]
)
def test_an_append_joins_the_partition_however_it_is_spelled(tmp_path, spelled, value):
    tfr.write_table({"x": [1]}, tmp_path / f"key={spelled}/part-0.tfrecord")
    tfr.write_table({"key": [value], "x": [2]}, tmp_path, partition_on="key", mode="append")
    assert folders_in(tmp_path) == [f"key={spelled}"]
    assert tfr.read_table(tmp_path).to_pydict() == {"key": [value] * 2, "x": [1, 2]}


def test_json_lines_get_their_folders_as_features(tmp_path):
    for day in 1, 2:
        (tmp_path / f"in/day={day}").mkdir(parents=True)
        (tmp_path / f"in/day={day}/a.jsonl").write_text(json.dumps({"x": day}))
    for source in tmp_path / "in", sorted(tmp_path.glob("in/*")):
        rows = tfr.read_table(tfr.convert(source, tmp_path / "out.tfrecord"))
        assert rows.to_pydict() == {"day": [1, 2], "x": [1, 2]}


def append_twice(folder, store_schema=None):
    for n in range(2):
        rows = {"zip": ["01", "02"], "id": [n, n + 2], "wait": pa.array([5, 6], pa.duration("ms"))}
        tfr.write_table(rows, folder, partition_on="zip", mode="append", store_schema=store_schema)
    return tfr.read_table(folder)


@pytest.mark.parametrize("store_schema", [None, True])
def test_compacting_each_partition_keeps_the_type_of_its_key(tmp_path, store_schema):
    table = append_twice(tmp_path, store_schema)
    for folder in tmp_path.glob("zip=*"):
        tfr.convert(folder, folder, mode="overwrite")
    assert tfr.read_table(tmp_path) == table


@pytest.mark.parametrize("target", ["a", "b"])
def test_a_converted_folder_keeps_its_units_of_time(tmp_path, target):
    append_twice(tmp_path / "a")
    tfr.convert(tmp_path / "a", tmp_path / target, mode="overwrite", partition_on="zip")
    rows = {"zip": ["03"], "wait": pa.array([7], pa.duration("s"))}
    tfr.write_table(rows, tmp_path / target, partition_on="zip", mode="append")
    assert tfr.read_table(tmp_path / target)["wait"].to_pylist() == [5, 5, 6, 6, 7000]


def test_a_folder_with_another_unit_of_time_cannot_be_appended(tmp_path):
    for unit in "s", "ms":
        tfr.write_table({"wait": pa.array([1], pa.duration(unit))}, tmp_path / unit, mode="append")
    with pytest.raises(tfr.SchemaError, match=r"duration\[ms\] in the folder"):
        tfr.convert(tmp_path / "s", tmp_path / "ms", mode="append")


def test_noted_time_units_of_format_1_still_apply(tmp_path):
    shutil.copytree(Path(__file__).parent / "time_units_1", tmp_path / "t")
    tfr.write_table({"wait": pa.array([7], pa.duration("s"))}, tmp_path / "t", mode="append")
    assert tfr.read_table(tmp_path / "t")["wait"].to_pylist() == [5, 7000]


@pytest.mark.parametrize("mode", ["overwrite", "overwrite_partitions"])
def test_compacting_does_not_remove_rows_that_were_appended_meanwhile(tmp_path, mode):
    append_twice(tmp_path)
    listed = tfr.open_dataset(tmp_path)
    tfr.write_table({"zip": ["01"], "id": [9]}, tmp_path, partition_on="zip", mode="append")
    with pytest.raises(tfr.TFRecordError, match="another job appended"):
        tfr.convert(listed, tmp_path, mode=mode)
    assert len(tfr.convert(tmp_path, tmp_path, mode=mode)) == 2
    assert tfr.read_table(tmp_path)["id"].to_pylist() == [0, 1, 9, 2, 3]


def test_resharding_a_folder_onto_itself_writes_into_it(tmp_path):
    table = append_twice(tmp_path / "t")
    assert len(tfr.convert(tmp_path / "t", tmp_path / "t", shards=2, overwrite=True)) == 4
    assert [path.name for path in tmp_path.iterdir()] == ["t"]
    assert tfr.read_table(tmp_path / "t") == table


def test_a_copy_does_not_hide_its_source_folder_in_a_bucket(s3):
    options = s3.storage_options
    tfr.write_table({"id": [1]}, s3.url("t"), mode="append", storage_options=options)
    for source in "t", "t/part-*":
        with pytest.raises(IsADirectoryError, match="holds the source"):
            tfr.convert(
                s3.url(source), s3.url("t"), storage_options=options, target_storage_options=options
            )


def test_new_partitions_keep_the_stored_schema(tmp_path):
    table = pa.table({"zip": ["01", "02"], "paid": [False, True], "fare": [0.1, 0.2]})
    tfr.write_table(table, tmp_path / "a", partition_on="zip", store_schema=True)
    tfr.convert(tmp_path / "a", tmp_path / "b", partition_on="paid")
    assert tfr.read_table(tmp_path / "b") == table


@pytest.mark.parametrize("store_schema", [None, True])
@pytest.mark.parametrize("first", ["00001", "none"])
def test_imported_folder_names_stay_text_in_a_key_of_text(tmp_path, first, store_schema):
    (source := tmp_path / "in/zip=01234").mkdir(parents=True)
    (source / "a.jsonl").write_text('{"id": 2}\n')
    target, options = tmp_path / "t", {"partition_on": "zip", "mode": "append"}
    tfr.write_table({"zip": [first], "id": [1]}, target, store_schema=store_schema, **options)
    tfr.convert(source.parent, target, **options)
    assert set(tfr.read_table(target)["zip"].to_pylist()) == {first, "01234"}


def test_an_integer_does_not_replace_the_text_with_leading_zeros(tmp_path):
    tfr.write_table({"zip": ["01"], "id": [1]}, tmp_path, partition_on="zip")
    rows = {"zip": [1], "id": [2]}
    tfr.write_table(rows, tmp_path, partition_on="zip", mode="overwrite_partitions")
    assert tfr.read_table(tmp_path).to_pydict() == {"id": [1, 2], "zip": ["01", "1"]}


def test_an_empty_key_is_refused_unless_the_folder_has_one(tmp_path):
    rows = {"city": ["a", ""], "id": [1, 2]}
    with pytest.raises(tfr.SchemaError, match="'city' has an empty string"):
        tfr.write_table(rows, tmp_path, partition_on="city")
    assert not list(tmp_path.iterdir())
    tfr.write_table({"id": [0]}, tmp_path / "city=/part-0")
    tfr.write_table(rows, tmp_path, partition_on="city", mode="append")
    tfr.convert(tmp_path, tmp_path, mode="overwrite")
    assert tfr.read_table(tmp_path)["city"].to_pylist() == ["", "", "a"]


def test_a_folder_is_not_converted_into_itself_in_another_format(tmp_path):
    tfr.write_table({"id": [1]}, tmp_path / "a", mode="append")
    with pytest.raises(ValueError, match="both tfrecord and parquet"):
        tfr.convert(tmp_path / "a", tmp_path / "a", target_format="parquet", shards=1)
    tfr.convert(tmp_path / "a", tmp_path / "b", target_format="parquet", shards=1)
    with pytest.raises(ValueError, match="both parquet and tfrecord"):
        tfr.convert(tmp_path / "b", tmp_path / "b", mode="overwrite")


def test_one_file_with_the_name_of_a_folder_leaves_the_shards_beside_it(tmp_path):
    (tmp_path / "t").mkdir()
    urls = tfr.write_table({"id": [1, 2]}, tmp_path / "t", shards=2)
    with pytest.raises(IsADirectoryError, match="is a folder"):
        tfr.write_table({"id": [3]}, tmp_path / "t", overwrite=True)
    assert tfr.read_table(urls)["id"].to_pylist() == [1, 2]


def test_ordered_categories_that_are_too_large_to_store_are_refused(tmp_path):
    levels = pa.array(["b" * 3_000_000, "a" * 3_000_000])
    table = pa.table({"level": pa.DictionaryArray.from_arrays([1, 0], levels, ordered=True)})
    with pytest.raises(tfr.SchemaError, match="'level' has more than 4 MiB of ordered"):
        tfr.write_table(table, tmp_path / "t", store_schema=True)
    assert not list(tmp_path.iterdir())
