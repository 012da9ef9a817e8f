"""`convert` with pipes, with sharded Parquet targets, and into partitioned folders."""

import io
import json
import os
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfrecord_fs as tfr

LINES = '{"day": 1, "id": 1}\n{"day": 2, "id": 2}\n'


def test_json_lines_go_in_and_out_through_the_standard_streams(local, cli):
    assert cli("convert", "-", local.url("t"), input=LINES).exit_code == 0
    assert cli("convert", local.url("t"), "-").stdout == LINES
    assert cli("convert", "-", "-", input=LINES).stdout_bytes == local.get("t")


def test_json_lines_are_read_from_a_real_pipe(local):
    reading, writing = os.pipe()
    os.write(writing, b'{"x": 1}\n{"x": 1.5}\n')
    os.close(writing)
    with open(reading, "rb") as pipe:
        tfr.convert(pipe, local.url("t"), source_format="jsonl")
    assert tfr.read_table(local.url("t"))["x"].to_pylist() == [1.0, 1.5]


def test_a_feature_that_a_sample_would_miss_repeats_no_line_in_a_pipe(local):
    for n in range(40):
        local.put(f"{n:02d}.tfrecord", tfr.frame_record({"id": n, "late": 1 if n == 38 else None}))
    tfr.convert(local.url(), target := io.BytesIO())
    rows = list(map(json.loads, target.getvalue().splitlines()))
    assert ([row["id"] for row in rows], rows[38]["late"]) == (list(range(40)), 1)


def test_a_parquet_target_takes_a_codec_and_shards(local):
    tfr.write_table({"id": range(7)}, source := local.url("t"))
    urls = tfr.convert(source, local.url("o.parquet"), shards=3, target_compression="zstd", level=5)
    footers = list(map(pq.read_metadata, urls))
    assert [footer.num_rows for footer in footers] == [2, 2, 3]
    assert {footer.row_group(0).column(0).compression for footer in footers} == {"ZSTD"}
    assert pq.read_table(local.url("o.parquet"))["id"].to_pylist() == list(range(7))
    with pytest.raises(ValueError, match="Parquet's codecs are"):
        tfr.convert(source, local.url("p.parquet"), target_compression="xz")


def test_the_command_appends_once_for_each_job_id(local, cli):
    options = ["--partition-on", "day", "--mode", "append", "--index-columns", "*", "--job-id"]
    for job, files in (("a", 2), ("a", 0), ("b", 2)):
        done = cli("convert", "-", local.url(), *options, job, input=LINES)
        assert (done.exit_code, len(done.stdout.split())) == (0, files)
    assert tfr.read_table(local.url())["id"].to_pylist() == [1, 1, 2, 2]


@pytest.mark.parametrize("workers", [False, True])
def test_payloads_are_appended_unchanged_and_their_kinds_are_checked(local, workers):
    odd = tfr.encode_example({"z": 1.5}) + tfr.encode_example({"id": 1})
    source = local.put("in", tfr.frame_record(odd) * 2)
    with ThreadPoolExecutor(1) as pool:
        options = {"mode": "append", "client": pool if workers else None}
        for _ in range(2):
            tfr.convert(source, local.url("out"), **options)
        with pytest.raises(tfr.SchemaError, match="'id'"):
            tfr.convert(
                local.put("bad", tfr.frame_record({"id": "a"})), local.url("out"), **options
            )
    assert list(tfr.read_records(local.url("out"))) == [odd] * 4


def test_a_parquet_folder_key_that_is_asked_for_as_text_keeps_its_zeros(local, tmp_path):
    (folder := tmp_path / "in" / "zip=01234").mkdir(parents=True)
    pq.write_table(pa.table({"id": [1]}), folder / "a.parquet")
    tfr.convert(folder.parent, local.url("t"), schema={"zip": "string"})
    assert tfr.read_table(local.url("t"))["zip"].to_pylist() == [b"01234"]


def test_json_lines_with_a_stored_schema_get_the_narrowest_type_that_holds_each_field(local):
    lines = b'{"a": "x", "b": true, "c": "x", "d": true}\n{"c": {"base64": "/w=="}, "d": 2}\n'
    tfr.convert(io.BytesIO(lines), local.url("t"), store_schema=True)
    expected = {"a": ["x", None], "b": [True, None], "c": [b"x", b"\xff"], "d": [1, 2]}
    assert tfr.read_table(local.url("t")) == pa.table(expected)
