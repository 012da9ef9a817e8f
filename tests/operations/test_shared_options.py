"""Readers take the same keyword options, and mistakes get a message that says what to call."""

import inspect

import pytest

import tfrecord_fs as tfr

READERS = [
    *("read_records", "read_examples", "open_dataset", "open_tfds", "describe", "convert"),
    *("read_table", "read_pandas", "read_batches", "infer_schema", "scan_arrow", "scan_polars"),
    *("read_dask", "read_ray", "read_spark"),
]


@pytest.fixture
def source(tmp_path):
    return tfr.write_table({"id": range(10), "a/b": range(10)}, tmp_path / "rows")[0]


@pytest.mark.parametrize("name", READERS)
def test_help_shows_the_shared_options_of_each_reader(name):
    reader = getattr(tfr, name)
    parameters = inspect.signature(reader).parameters
    for option in ("filters", "features", "data_cache", "on_error", "split"):
        assert f"\n    {option}: " in reader.__doc__
    assert parameters["compression"].default == "infer"


@pytest.mark.parametrize("writer", [tfr.RecordWriter, tfr.ShardedWriter])
def test_a_record_writer_shows_and_checks_the_shared_options(writer, tmp_path):
    assert inspect.signature(writer).parameters["compression"].default == "infer"
    for option in ("build_index", "index_columns", "level", "storage_options"):
        assert f"\n    {option}: " in writer.__doc__
    with pytest.raises(TypeError, match=rf"{writer.__name__}.*'levle'; did you mean 'level'"):
        writer(tmp_path / "part-{shard}", levle=3)
    assert not list(tmp_path.iterdir())


def test_an_unknown_option_names_the_function_and_the_nearest_option(source):
    with pytest.raises(TypeError, match=r"read_table\(\).*'filter'; did you mean 'filters'"):
        tfr.read_table(source, filter=[("id", "=", 1)])


def test_streams_take_filters_columns_and_a_limit(source):
    options = {"filters": [("id", ">", 6)], "limit": 2}
    assert list(tfr.read_examples(source, columns=["id"], **options)) == [{"id": [7]}, {"id": [8]}]
    assert list(tfr.read_records(source, **options)) == list(tfr.open_dataset(source)[7:9])
    assert tfr.read_batches(source, **options).read_all()["id"].to_pylist() == [7, 8]
    assert [len(x) for x in tfr.read_batches(source, limit=7, batch_size=4)] == [4, 3]


def test_a_dataset_keeps_the_shape_of_its_tables(source):
    dataset = tfr.open_dataset(source, nested=True, columns=["a"], filters=[("id", "=", 4)])
    assert tfr.read_table(dataset).to_pylist() == [{"a": {"b": 4}}]
    assert dataset.take_table([0], columns=["id"]).to_pylist() == [{"id": 4}]


def test_a_table_reader_fills_and_uses_the_data_cache(s3, tmp_path):
    options = {"storage_options": s3.storage_options}
    (url,) = tfr.write_table({"id": range(1000)}, s3.url("rows"), **options)
    first = tfr.read_table(url, data_cache=tmp_path / "cache", **options)
    s3.proxy.log.clear()
    assert tfr.read_table(url, data_cache=tmp_path / "cache", **options) == first
    assert not [x for x in s3.proxy.log if x.method == "GET" and x.path.endswith("/rows")]


@pytest.mark.parametrize(
    ("mistake", "error", "advice"),
    [
        (lambda x: x.take(5), TypeError, r"dataset\[:5\]"),
        (lambda x: x.batch(32), AttributeError, "tfr.Loader"),
        (lambda x: x.skip(2), AttributeError, r"dataset\[count:\]"),
        (lambda x: x.shuffle(buffer_size=100), TypeError, "has no buffer"),
        (lambda x: x.map(len, num_parallel_calls=2), TypeError, "tfr.Loader"),
        (lambda x: x.shard(4, 1), ValueError, r"shard\(1, 4\)"),
        (lambda x: x.shard(num_shards=4, index=1), TypeError, "index first"),
    ],
)
def test_a_habit_from_tf_data_gets_advice(source, mistake, error, advice):
    with pytest.raises(error, match=advice):
        mistake(tfr.open_dataset(source))
