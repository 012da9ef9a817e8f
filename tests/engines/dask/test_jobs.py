"""`build_index` and `convert` on workers."""

from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfrecord_fs as tfr
from tests.support.samples import flip, framed, records


def put_examples(folder, shards=3, count=200):
    for shard in range(shards):
        rows = ({"id": shard * count + i} for i in range(count))
        folder.put(f"in/{shard:02d}", framed(map(tfr.encode_example, rows)))
    return folder.url("in")


@pytest.mark.sweep
def test_workers_build_indexes_and_read_keys(client, bucket, monkeypatch):
    url = put_examples(bucket)
    monkeypatch.setattr(
        "tfrecord_fs._shards.stream.FragmentReader.blocks", None
    )  # Nothing is read here.
    for action in ("built", "kept"):
        done = tfr.build_index(url, key="id", client=client, **bucket.options)
        assert [(file.records, file.action) for file in done] == [(200, action)] * 3
    dataset = tfr.open_dataset(url, key="id", **bucket.options)
    assert tfr.decode_example(dataset.lookup(432)) == {"id": [432]}
    assert "in/_tfrindex/manifest.tfrm" in bucket.names()


def test_the_commands_take_a_schedulers_address(client, s3, cli):
    url, cluster = put_examples(s3), ["--scheduler", client.scheduler.address]
    assert cli("index", url, *cluster, folder=s3).stdout == "600 records in 3 files: 3 built\n"
    target = [f"-O{key}={value}" for key, value in s3.storage_options.items()]
    done = cli("convert", url, s3.url("out.gz"), "--shards", 2, *cluster, *target, folder=s3)
    assert done.stdout.split() == [s3.url(f"out-0000{i}-of-00002.gz") for i in range(2)]
    s3.put("in/bad", flip(framed(records(9)), 200))
    failed = cli("index", url, *cluster, folder=s3)
    assert failed.exit_code == 1
    assert "in/bad" in failed.stderr


def test_one_file_is_copied_into_even_indexed_shards(client, local):
    written = records(2000)
    source, target = local.put("in", framed(written)), local.url("out/x.gz")
    tfr.convert(source, target, shards=5, client=client)
    urls = tfr.convert(source, target, shards=4, overwrite=True, build_index=True, client=client)
    assert list(tfr.read_records(local.url("out"))) == written
    assert all(400 < len(tfr.open_dataset(url)) < 600 for url in urls)
    assert "out/_tfrindex/manifest.tfrm" in local.names()
    with pytest.raises(ValueError, match="replace what they read"):
        tfr.convert(local.url("out"), target, overwrite=True, client=client)


def test_parquet_goes_out_as_a_folder_and_comes_back(client, local):
    source, target = put_examples(local), local.url("out.parquet")
    assert len(tfr.convert(source, target, columns=["id", "__index"], shards=4, client=client)) == 4
    assert pq.read_table(target).to_pydict() == {"id": [*range(600)], "__index": [*range(600)]}
    with pytest.raises(FileExistsError):
        tfr.convert(source, target, client=client)
    urls = tfr.convert(target, local.url("back"), columns=["id"], shards=6, client=client)
    assert tfr.read_table(urls)["id"].to_pylist() == list(range(600))


def test_imported_files_share_their_types_and_warn_once(client, local):
    local.put("in/a.jsonl", b'{"x": 1}\n')
    local.put("in/b.jsonl", b'{"x": 0.123456789012}\n')
    with pytest.warns(UserWarning, match="float64") as caught:
        urls = tfr.convert(local.url("in"), local.url("out"), shards=2, client=client)
    assert tfr.infer_schema(urls) == pa.schema({"x": pa.float32()})
    assert len(caught) == 1


def test_any_executor_will_do_and_a_misleading_sample_is_overcome(local):
    source = put_examples(local, 40, 1)
    local.put("in/01", framed([tfr.encode_example({"id": 1, "rare": 5})]))
    with ThreadPoolExecutor(2) as pool:
        tfr.convert(source, local.url("out.parquet"), shards=3, client=pool)
    assert pq.read_table(local.url("out.parquet"))["rare"].drop_null().to_pylist() == [5]
    with pytest.raises(TypeError, match="Executor"):
        tfr.build_index(source, client="127.0.0.1")
