"""Stored columns: what they cost to build, what they save, and that they never mislead."""

import gzip
import io
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import tfrecord_fs as tfr
from tests.support.samples import flip, framed, without_first_type
from tfrecord_fs._query.stored_columns import manifest, writer
from tfrecord_fs._query.stored_columns.facts import ColumnFacts
from tfrecord_fs._shards.index.finding import read_index
from tfrecord_fs._shards.index.locator import IndexLocator
from tfrecord_fs._shards.sources.opening import open_source
from tfrecord_fs._storage.naming.listing import resolve

LABEL_3 = [("label", "=", 3)]


def put_images(folder, shards=4, count=100, first=0, size=2000):
    rng = random.Random(first)
    for shard in range(first, first + shards):
        ids = range(shard * count, (shard + 1) * count)
        rows = ({"id": i, "label": i % 50, "image": rng.randbytes(size)} for i in ids)
        folder.put(f"set/part-{shard}", framed(map(tfr.encode_example, rows)))
    return folder.url("set")


def shard_reads(folder):
    return [
        x for x in folder.requests() if x.method == "GET" and not x.is_index and not x.is_listing
    ]


def test_index_keys_and_columns_come_from_one_pass_and_a_new_shard_costs_only_itself(s3):
    url = put_images(s3, shards=2, size=12_000)
    tfr.build_index(url, key="id", columns=["label"], **s3.options)
    assert sum(x.bytes for x in shard_reads(s3)) == s3.fs.du(f"{s3.path}/set/part-0") + s3.fs.du(
        f"{s3.path}/set/part-1"
    )
    put_images(s3, shards=1, first=2)
    done = tfr.build_index(url, key="id", columns=["label"], **s3.options)
    assert [file.action for file in done] == ["kept", "kept", "built"]
    assert {x.path.rpartition("/")[2] for x in shard_reads(s3)} == {"part-2"}
    dataset = tfr.open_dataset(url, key="id", **s3.options).map(tfr.decode_example)
    assert [row["id"] for row in dataset.lookup_many([250, 3])] == [[250], [3]]
    assert len(shard_reads(s3)) == 2


def test_a_plain_index_downloads_a_small_shard_about_once(http, tmp_path):
    put_images(http, shards=1, size=12_000)
    tfr.build_index(http.url("set/part-0"), index_url=tmp_path)
    assert sum(x.bytes for x in shard_reads(http)) < 1.02 * len(http.get("set/part-0"))


def test_a_query_on_stored_columns_reads_no_shard_and_no_sample(s3):
    url = put_images(s3)
    tfr.build_index(url, columns=True, **s3.options)
    s3.requests()
    assert tfr.read_table(url, columns=["id"], filters=LABEL_3, **s3.options)[
        "id"
    ].to_pylist() == list(range(3, 400, 50))
    assert len(tfr.read_batches(url, columns=["label"], **s3.options).read_all()) == 400
    assert tfr.infer_schema(url, **s3.options).names == ["id", "image", "label"]
    assert len(tfr.open_dataset(url, **s3.options).filter(LABEL_3)) == 8
    assert not shard_reads(s3)


def test_only_the_matching_records_are_fetched_and_neighbours_share_a_request(s3):
    url = put_images(s3)
    tfr.build_index(url, columns=["id", "label"], **s3.options)
    s3.requests()
    table = tfr.read_table(
        url, filters=[("label", "in", [3, 4]), ("image", "!=", b"")], **s3.options
    )
    reads = shard_reads(s3)
    assert (len(table), len(reads)) == (16, 8)
    assert sum(x.bytes for x in reads) < 16 * 2100
    assert len(tfr.read_table(url, filters=[("id", ">=", 390)], **s3.options)) == 10
    assert not [x for x in s3.requests() if "part-" in x.path and "part-3" not in x.path]


def test_other_folders_are_not_read(s3):
    for day in range(3):
        s3.put(f"day={day}/part", gzip.compress(framed([tfr.encode_example({"x": day})])))
    for read in (tfr.read_table, lambda *a, **o: tfr.read_batches(*a, **o).read_all()):
        table = read(s3.url(), filters=[("day", "=", 1), ("x", ">", 0)], **s3.options)
        assert table.to_pydict() == {"day": [1], "x": [1]}
        assert {x.path.split("/")[-2] for x in shard_reads(s3)} == {"day=1"}


def test_many_shards_are_planned_from_a_few_requests(s3, tmp_path):
    url = put_images(s3, shards=24, count=2, size=1)
    with ThreadPoolExecutor(2) as client:
        tfr.build_index(url, columns=True, index_url=s3.url("indexes"), client=client, **s3.options)
    s3.requests()
    table = tfr.read_table(url, filters=[("id", "=", 7)], index_url=s3.url("indexes"), **s3.options)
    assert table["label"].to_pylist() == [7]
    assert len(s3.requests()) <= 4


def test_the_columns_are_a_parquet_file_and_accumulate(local):
    url = put_images(local, shards=1)
    path = f"{url}/_tfrindex/part-0.parquet.tfri"
    tfr.build_index(url, columns=["label"])
    assert pq.read_table(path) == tfr.read_table(url, columns=["label"])
    tfr.build_index(url, columns=["id"])
    assert pq.read_schema(path).names == ["id", "label"]
    tfr.build_index(url, columns=True, force=True)
    assert pq.read_schema(path).names == ["id", "label"]
    with pytest.raises(tfr.SchemaError, match="no record has the feature 'lable'"):
        tfr.build_index(url, columns=["lable"])


def test_the_columns_of_a_replaced_shard_are_not_used(local):
    url = put_images(local, shards=2)
    tfr.build_index(url, columns=True)
    local.put("set/part-0", framed(tfr.encode_example({"id": -1, "label": 3}) for _ in range(100)))
    assert tfr.read_table(url, columns=["id"], filters=LABEL_3)["id"].to_pylist() == [-1] * 100 + [
        103,
        153,
    ]


@pytest.mark.parametrize("whole_bytes", [0, 1 << 16], ids=["by ranges", "whole"])
@pytest.mark.filterwarnings("ignore:.*(shard is read instead|building it again)")
@pytest.mark.sweep
def test_any_damage_to_the_stored_files_gives_the_right_rows(local, monkeypatch, whole_bytes):
    monkeypatch.setattr("tfrecord_fs._query.stored_columns.parquet._READ_WHOLE_BYTES", whole_bytes)
    url, rng = put_images(local, shards=2, size=1), random.Random(0)
    tfr.build_index(url, columns=["id", "label"])
    for name in ("part-0.parquet.tfri", "columns.tfrm"):
        sound = local.get(f"set/_tfrindex/{name}")
        damaged = [flip(sound, rng.randrange(len(sound))) for _ in range(12)]
        for data in [
            *damaged,
            sound[:-9],
            b"",
            local.get("set/_tfrindex/part-1.parquet.tfri"),
            sound,
        ]:
            local.put(f"set/_tfrindex/{name}", data)
            for columns in (["id"], ["id", "image"]):
                assert tfr.read_table(url, columns=columns, filters=LABEL_3)["id"].to_pylist() == [
                    3,
                    53,
                    103,
                    153,
                ]


def test_deleted_columns_give_a_warning_and_are_built_again(local):
    url = put_images(local, shards=2)
    tfr.build_index(url, columns=True)
    local.remove("set/_tfrindex/part-1.parquet.tfri")
    with pytest.warns(UserWarning, match="part-1.parquet.*shard is read instead"):
        assert len(tfr.read_table(url, filters=LABEL_3)) == 4
    assert [file.action for file in tfr.build_index(url, columns=True)] == ["kept", "built"]


@pytest.mark.parametrize("key", [None, "id"])
@pytest.mark.parametrize("columns", [None, ["id"]])
def test_adopting_a_false_copy_keeps_none_of_the_old_values(local, columns, key):
    def put(ids):
        return local.put("a", framed(tfr.encode_example({"id": i}) for i in ids))

    ids = list(range(100))
    tfr.build_index(put(ids), key="id", columns=columns)
    ids[1] = 127  # The record keeps its size, and the spot check does not fetch it.
    url = put(ids)
    (done,) = tfr.build_index(url, adopt=True, key=key)
    assert done.action == ("built" if columns or key else "adopted")
    assert tfr.read_table(url, filters=[("id", ">", 98)])["id"].to_pylist() == [127, 99]
    assert tfr.decode_example(tfr.open_dataset(url, key="id").lookup(127)) == {"id": [127]}
    if columns:
        assert pq.read_table(local.url("_tfrindex/a.parquet.tfri"))["id"].to_pylist() == ids


def test_stored_columns_of_format_1_are_used(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "columns_1", tmp_path / "copy")
    for file in resolve(folder):  # A checkout gives the files new versions.
        path = IndexLocator().sidecar(file)
        path.put(read_index(path).adopted_by(file))
    done = tfr.build_index(folder, columns=True, key="name")
    assert [file.action for file in done] == ["kept", "kept"]
    table = tfr.read_table(folder, filters=[("score", ">", 1), ("name", "!=", "n3")], text=True)
    assert table.to_pydict() == {"name": ["n4", "n5"], "score": [2.0, 2.5], "tags": [[4], [5, 5]]}
    assert tfr.decode_example(tfr.open_dataset(folder, key="name").lookup("n1"))["tags"] == [1]


@pytest.mark.parametrize(
    "change",
    [
        {"bounds": {"id": 1}},
        {"bounds": {"id": [1, 2]}},
        {"bounds": {"id": ["a", "b", False]}},
        {"bounds": {"id": [0, 2**70, False]}},
        {"bounds": {"id": [9, 0, False]}},
        {"bounds": {"name": ["a", "\u0100", False]}},
        {"asked": [1]},
        {"records": -1},
        {"records": 0},
        {"records": 2**63},
        {"size": 0, "footer_size": 0},
        {"stored": ["name", "id"]},
        {"types": '{"id": [3, 0, false, Infinity]}'},
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:.*shard is read instead")
def test_malformed_facts_with_valid_checksums_give_the_right_rows(local, monkeypatch, change):
    (url,) = tfr.write_table({"id": [1, 2], "name": ["a", "b"]}, local.url("a"))
    to_json = ColumnFacts.to_json
    with monkeypatch.context() as patch:
        patch.setattr(ColumnFacts, "to_json", lambda facts: to_json(facts) | change)
        tfr.build_index(url, columns=True)
    table = tfr.read_table(url, columns=["id"], filters=[("id", ">", 1), ("name", "!=", "x")])
    assert table.to_pydict() == {"id": [2]}


@pytest.mark.parametrize("records", [-1, 2**40, 2**63])
def test_a_manifest_with_an_impossible_count_gives_the_right_rows(local, records):
    tfr.write_table({"id": range(4)}, local.url("a"), shards=2)
    tfr.build_index(local.url(), columns=True)
    found = manifest.find_columns(open_source(local.url()).files, IndexLocator())
    wrong = [(file, replace(facts, records=records)) for file, facts in found.items()]
    manifest.update_column_manifests(IndexLocator(), wrong)
    assert tfr.read_table(local.url(), filters=[("id", ">", 0)])["id"].to_pylist() == [1, 2, 3]


def test_a_sealed_footer_whose_schema_lacks_a_column_gives_the_right_rows(local, monkeypatch):
    (url,) = tfr.write_table({"a": [1, 2], "b": [3, 4]}, local.url("x"))
    seal = writer._seal

    def damaged(parquet):
        footer = without_first_type(seal(parquet))
        parquet.seek(-len(footer), io.SEEK_END)
        parquet.write(footer)
        return footer

    monkeypatch.setattr(writer, "_seal", damaged)
    tfr.build_index(url, columns=True)
    with pytest.warns(UserWarning, match="shard is read instead"):
        assert tfr.read_table(url, filters=[("b", "=", 4)]).to_pylist() == [{"a": 2, "b": 4}]


@pytest.mark.parametrize(("stored", "size"), [(["id"], 0), ([], 2**31)])
def test_facts_of_a_parquet_file_without_a_footer_are_malformed(stored, size):
    facts = ColumnFacts(1, '{"id": [3, 0, false, 0]}', [], True, [], {}, 0, 0, 0)
    assert ColumnFacts.from_json(facts.to_json()) == facts
    with pytest.raises(ValueError, match="no Parquet file"):
        ColumnFacts.from_json(replace(facts, stored=stored, size=size).to_json())
