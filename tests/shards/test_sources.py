"""Every reader takes the same sources and options, and runs the one planner's tasks."""

import gzip
import json
import pickle
import random
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfrecord_fs as tfr
from tests.support.samples import flip, framed
from tfrecord_fs._query.planner.query import Query
from tfrecord_fs._shards.sources.opening import open_source


def examples(ids):
    return [tfr.encode_example({"id": i}) for i in ids]


def ids_of(payloads):
    return [tfr.decode_example(payload)["id"][0] for payload in payloads]


def converted(source, folder, **options):
    return ids_of(tfr.read_records(tfr.convert(source, folder / "copy", **options)))


def on_workers(source, folder, **options):
    with ThreadPoolExecutor(2) as client:
        return converted(source, folder, shards=3, client=client, **options)


def repaired(source, folder, **options):
    assert tfr.repair(source, folder / "mended", **options).ok
    return ids_of(tfr.read_records(folder / "mended"))


READERS = {
    "records": lambda x, _, **o: ids_of(tfr.read_records(x, **o)),
    "examples": lambda x, _, **o: [row["id"][0] for row in tfr.read_examples(x, **o)],
    "dataset": lambda x, _, **o: ids_of(tfr.open_dataset(x, **o)[::-1])[::-1],
    "table": lambda x, _, **o: tfr.read_table(x, **o)["id"].to_pylist(),
    "pandas": lambda x, _, **o: tfr.read_pandas(x, **o).id.tolist(),
    "batches": lambda x, _, **o: tfr.read_batches(x, **o).read_all()["id"].to_pylist(),
    "dask": lambda x, _, **o: tfr.read_dask(x, blocksize=300, **o).id.compute().tolist(),
    "convert": converted,
    "workers": on_workers,
    "repair": repaired,
}
VIEWS = {
    "whole": lambda x: x,
    "tail": lambda x: x[1:],
    "middle": lambda x: x[25:][:-5][:30],
    "shard": lambda x: x[10:30],
    "stride": lambda x: x[::-3],
    "empty": lambda x: x[7:7],
}


@pytest.fixture
def shards(local):
    local.put("a", framed(examples(range(10))))
    local.put("b", gzip.compress(framed(examples(range(10, 30)))))
    local.put("c", b"")
    local.put("d", framed(examples(range(30, 70))))
    return local.url()


@pytest.fixture
def tfds(local):
    """A folder of TensorFlow Datasets, whose `short` split lacks its last record."""
    splits = [{"name": name, "shardLengths": ["2", "3"]} for name in ("train", "short")]
    local.put("dataset_info.json", json.dumps({"name": "toy", "splits": splits}).encode())
    for split, last in (("train", 5), ("short", 4)):
        local.put(f"toy-{split}.tfrecord-00000-of-00002", framed(examples(range(2))))
        local.put(f"toy-{split}.tfrecord-00001-of-00002", framed(examples(range(2, last))))
    return local.url()


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.sweep
def test_a_view_is_a_source_that_keeps_its_order(reader, shards, tmp_path):
    dataset = tfr.open_dataset(shards)
    for name, view in VIEWS.items():
        (tmp_path / name).mkdir()
        assert READERS[reader](view(dataset), tmp_path / name) == list(view(range(70))), name


@pytest.mark.parametrize("reader", READERS)
def test_every_reader_takes_every_source_option(reader, tfds, local, tmp_path):
    name = "toy-train.tfrecord-00001-of-00002"
    local.put(name, local.get(name)[:-4] + b"bad!")
    options = {"index_url": tmp_path / "indexes", "index_storage_options": {}, "filesystem": None}
    options |= {"split": "train", "compression": None, "storage_options": {}}
    assert READERS[reader](tfds, tmp_path, checksums=False, **options) == list(range(5))


def test_a_read_without_checksums_leaves_no_index_that_a_strict_one_would_trust(local):
    url = local.put("a", framed(examples(range(3)))[:-4] + b"bad!")
    assert len(tfr.open_dataset(url, checksums=False)) == 3
    assert tfr.verify(url, checksums=False).ok
    with pytest.raises(tfr.CorruptRecordError):
        len(tfr.open_dataset(url))


def test_the_commands_take_a_split(tfds, cli):
    assert cli("count", tfds, "--split", "train").stdout == "5\n"
    assert len(cli("head", tfds, "--split", "train").stdout.splitlines()) == 5
    assert cli("schema", tfds, "--split", "train").stdout == "id: int64\n"
    assert cli("index", tfds, "--split", "train").stdout == "5 records in 2 files: 2 built\n"
    assert cli("verify", tfds, "--split", "short").exit_code == 1


def test_a_shard_shorter_than_declared_is_damage(tfds):
    message = "short.tfrecord-00001-of-00002: it holds 2 records, but dataset_info.json declares 3"
    with pytest.raises(tfr.TruncatedError, match=message):
        list(tfr.open_dataset(tfds, split="short"))
    with pytest.raises(tfr.TruncatedError, match=message):
        tfr.read_table(tfds, split="short")
    with pytest.warns(UserWarning, match=message):
        assert len(list(tfr.read_records(tfds, split="short", on_error="skip"))) == 4
    assert [file.ok for file in tfr.verify(f"{tfds}/toy-*-0000*").files] == [
        True,
        False,
        True,
        True,
    ]


@pytest.mark.parametrize("write", [tfr.write_table, tfr.convert])
def test_a_datasets_payloads_are_copied_byte_for_byte(write, local, tmp_path):
    payloads = [bytes.fromhex("0a090a070a017412020a00"), b"no Example", b""]
    view = tfr.open_dataset(local.put("a", framed(payloads)), text=True)[::-1]
    assert list(tfr.read_records(write(view, tmp_path / "out", shards=2))) == payloads[::-1]


def test_a_copy_keeps_the_partition_columns(local, tmp_path):
    for day in (1, 2):
        local.put(f"day={day}/a", framed(examples([day])))
    copy = tfr.convert(local.url(), tmp_path / "copy", shards=1)
    assert tfr.read_table(copy).to_pydict() == {"day": [1, 2], "id": [1, 2]}
    kept = tfr.convert(local.url(), tmp_path / "kept", schema=tfr.infer_schema(local.url()))
    assert tfr.read_table(kept).to_pydict() == {"day": [1, 2], "id": [1, 2]}


def test_a_dataset_brings_its_own_options(local):
    url = local.put("a", framed([tfr.encode_example({"name": "x"})]))
    dataset = tfr.open_dataset(url, text=True, schema={"late": "int8"})
    for table in (tfr.read_table(dataset), pa.table(dataset[:1]), dataset.take_table([0])):
        assert table.to_pydict() == {"late": [None], "name": ["x"]}
    with pytest.raises(ValueError, match="give compression to open_dataset"):
        tfr.read_table(dataset, compression="gzip")
    with pytest.raises(TypeError, match=r"before map\(\)"):
        tfr.read_records(dataset.map(len))


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.sweep
def test_index_is_the_number_in_the_whole_data_set_on_every_route(view, shards, tmp_path):
    viewed, columns = view(tfr.open_dataset(shards)), ["id", "__index"]
    with ThreadPoolExecutor(2) as client:
        parts = tfr.convert(
            viewed, tmp_path / "x.parquet", columns=columns, shards=3, client=client
        )
    frame = tfr.read_dask(viewed, columns=columns, blocksize=200).compute()
    for table in (tfr.read_table(viewed, columns=columns), pq.read_table(parts), pa.table(frame)):
        assert table["__index"].to_pylist() == table["id"].to_pylist() == list(view(range(70)))


def test_tasks_can_be_pickled_and_run_in_any_order(shards):
    source = open_source(shards, on_error="skip")
    plan = Query(source, columns=["__index"]).table_plan(300)
    tasks = plan.prepare(lambda f, tasks: list(map(f, tasks))).tasks
    assert len(tasks) > 4
    results = [list(pickle.loads(pickle.dumps(task)).batches()) for task in reversed(tasks)]
    table = pa.Table.from_batches(batch for batches in reversed(results) for batch in batches)
    assert table["__index"].to_pylist() == list(range(70))


def test_a_slice_is_streamed_and_needs_only_the_indexes_at_its_ends(http, cache):
    urls = [http.put(str(n), framed(examples(range(100 * n, 100 * n + 100)))) for n in range(5)]
    assert ids_of(iter(tfr.open_dataset(urls)[1:])) == list(range(1, 500))
    assert len(list(cache.iterdir())) == 1


def test_a_stop_iteration_in_a_mapped_function_is_an_error(shards):
    view = tfr.open_dataset(shards).map(lambda x: next(i for i in ids_of([x]) if i != 3))
    for read in (lambda: view.take(range(9)), lambda: list(map(view.__getitem__, range(9)))):
        with pytest.raises(RuntimeError, match="StopIteration"):
            read()


def test_list_of_a_damaged_dataset_skips_as_iteration_does(local):
    data = framed(examples(range(5)))
    dataset = tfr.open_dataset(local.put("a", flip(data, len(data) // 2)), on_error="skip")
    with pytest.warns(UserWarning, match="record 2"):
        assert ids_of(list(dataset)) == [0, 1, 3, 4]
    with pytest.raises(tfr.CorruptRecordError, match="has no length"):
        len(dataset)


@pytest.mark.parametrize("view", [lambda x: x.shuffle(0), lambda x: x[::2], lambda x: x[1:]])
def test_a_view_holds_its_read_ahead_however_record_sizes_change(view, local):
    large = random.Random(0).randbytes(200_000)
    dataset = tfr.open_dataset(local.put("a", framed([b"x"] * 2000 + [large] * 200)))
    len(dataset)
    tracemalloc.start()
    with tfr.configure(read_ahead_bytes=2_000_000):
        count = sum(1 for _ in view(dataset))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == len(view(dataset)) >= 1100
    assert peak < 6_000_000


def test_a_wide_table_has_as_few_chunks_as_a_narrow_one(local, monkeypatch):
    monkeypatch.setattr("tfrecord_fs._query.arrow.inputs.INPUT_BYTES", 1 << 16)
    payload = tfr.encode_example({f"f{i}": i for i in range(1000)})
    assert tfr.read_table(local.put("a", framed([payload] * 200)))["f7"].num_chunks == 1


def test_a_wide_table_keeps_its_values_in_an_input_of_twice_the_usual_size(local):
    table = {f"f{i:04}": range(i, i + 440) for i in range(2400)}
    tfr.write_table(table, local.url("a"))
    assert len(local.get("a")) > 16 << 20
    found = tfr.read_table(local.url("a"))
    assert found["f0007"].num_chunks == 1
    assert found.to_pydict() == {name: list(values) for name, values in table.items()}


def test_a_table_of_mostly_nulls_warns_before_it_is_built(local):
    url = local.put("a", framed(tfr.encode_example({f"f{i}": 1}) for i in range(30_000)))
    # The suite turns the warning into an error, so the 7 GB are never allocated.
    with pytest.raises(UserWarning, match=r"mostly nulls.*columns="):
        tfr.read_table(url)
    assert tfr.read_table(url, columns=["f3"])["f3"].null_count == 29_999


def test_the_views_of_a_dataset_share_one_sample(http):
    dataset = tfr.open_dataset(http.put("a", framed(examples(range(9)))))
    schema = dataset.schema
    http.requests()
    assert dataset[2:].schema == dataset.shuffle(0).schema == schema
    assert not http.requests()
