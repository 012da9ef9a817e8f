"""`convert`, and the commands `convert` and `schema`."""

import gzip
import json
import math

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfrecord_fs as tfr
from tests.support import examples as ex
from tests.support.samples import framed, records

RECORDS = [
    ex.example(i=[2**63 - 1], b=[b"\xff"], f=[0.25, math.inf], never=b""),
    ex.example(b=["é\n".encode()], f=ex.feature([], float)) + ex.feature_lists(s=[[1], [], [2, 3]]),
]


@pytest.fixture
def source(tmp_path):
    return ex.write(tmp_path / "source", RECORDS)


@pytest.fixture
def from_lines(tmp_path):
    def convert(text, **options):
        (tmp_path / "in.jsonl").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tfr.read_table(tfr.convert(tmp_path / "in.jsonl", tmp_path / "out", **options))

    return convert


@pytest.mark.parametrize("name", ["t.parquet", "t.jsonl", "t.jsonl.gz", "t.jsonl.zst"])
@pytest.mark.sweep
def test_there_and_back_between_stores(source, writable, name):
    there = tfr.convert(source, writable.url(name), target_storage_options=writable.storage_options)
    back = tfr.convert(there, source.with_name("back.gz"), shards=2, **writable.options)
    assert tfr.read_table(back) == tfr.read_table(source).drop_columns("never")


def test_tfrecord_to_tfrecord_copies_any_payloads(s3, gcs):
    payloads = records(100)
    url = s3.put("in", gzip.compress(framed(payloads)))
    options = {"target_storage_options": gcs.storage_options, **s3.options}
    urls = tfr.convert(url, gcs.url("out.zz"), shards=4, **options)
    assert list(tfr.read_records(urls[1], compression="zlib", **gcs.options)) == payloads[25:50]
    assert list(tfr.read_records(urls, **gcs.options)) == payloads


def test_columns_make_new_records(source):
    urls = tfr.convert(source, source.with_name("out"), columns=["i"])
    assert list(tfr.read_examples(urls)) == [{"i": [2**63 - 1]}, {}]


def test_a_feature_that_the_sample_missed_is_converted(tmp_path):
    for i in range(40):
        payloads = [ex.example(late=[1]) if i == 38 else ex.example(a=[i]), b"junk"]
        ex.write(tmp_path / "in" / f"{i:02}", payloads)
    errors = []
    (url,) = tfr.convert(tmp_path / "in", tmp_path / "t.parquet", on_error=errors.append)
    assert pq.read_table(url).to_pylist()[38] == {"a": None, "late": 1}
    assert len(errors) == 40


def test_parquet_folders_with_differing_columns_are_united(tmp_path):
    for day, columns in enumerate([{"a": pa.array([1], pa.int8())}, {"a": [300], "b": ["x"]}]):
        (tmp_path / f"in/day={day}").mkdir(parents=True)
        pq.write_table(pa.table(columns), tmp_path / f"in/day={day}/no-suffix")
    assert list(tfr.read_examples(tfr.convert(tmp_path / "in", tmp_path / "out"))) == [
        {"a": [1], "day": [0]},
        {"a": [300], "b": [b"x"], "day": [1]},
    ]


def test_damaged_input_is_named_and_publishes_nothing(source, tmp_path):
    (tmp_path / "bad.parquet").write_bytes(b"PAR1 and no more")
    with pytest.raises(tfr.CorruptRecordError, match=r"bad\.parquet"):
        tfr.convert(tmp_path / "bad.parquet", tmp_path / "out")
    ex.write(source, [*RECORDS, b"junk"])
    with pytest.raises(tfr.CorruptRecordError, match="record 2"):
        tfr.convert(source, tmp_path / "out.parquet")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bad.parquet", "source"]


def test_json_lines_agree_on_types_however_they_were_saved(from_lines):
    table = from_lines(
        '\ufeff{"n": 1, "l": 1, "ok": true}\r\n\r\n{"n": 0.5, "l": [2, 3], "ok": null}'
    )
    assert table.to_pydict() == {"l": [[1], [2, 3]], "n": [1.0, 0.5], "ok": [1, None]}
    assert from_lines("").shape == (0, 0)


@pytest.mark.parametrize(
    ("line", "error", "cause"),
    [
        ('{"a": ', tfr.CorruptRecordError, "not one whole JSON object"),
        ("[1]", tfr.CorruptRecordError, "not an object"),
        ('{"a": 1, "a": 2}', tfr.CorruptRecordError, "same key twice"),
        (b'{"a": "\xe9"}', tfr.CorruptRecordError, "not UTF-8"),
        ('{"a": "1"}', tfr.SchemaError, "'a'.*text.*number in .*line 1"),
        ('{"a": [{"b": 1}, {"c": 2}]}', tfr.SchemaError, "'a/b'.*holds a null"),
        ('{"a": [1, null]}', tfr.SchemaError, "'a'.*null"),
        ('{"a": [[1]]}', tfr.SchemaError, "'a'.*lists of lists"),
        ('{"a": 9223372036854775808}', tfr.SchemaError, "'a'.*int64"),
    ],
)
def test_a_bad_line_is_named(from_lines, line, error, cause):
    with pytest.raises(error, match=f"in.jsonl: line 2: .*{cause}"):
        from_lines(b'{"a": 1}\n' + (line if isinstance(line, bytes) else line.encode()))


def test_the_schema_command_lists_the_columns(cli, source):
    assert cli("schema", source, "--columns", "i,f").stdout == "i: int64\nf: list<item: float>\n"
    assert json.loads(cli("schema", source, "--json", "--type", "i=uint64").stdout)["i"] == "uint64"


def test_the_convert_command_prints_what_it_wrote(cli, source, tmp_path):
    target = tmp_path / "out.jsonl"
    assert cli("convert", source, target, "--columns", "b").stdout == f"{target.as_posix()}\n"
    assert target.read_text("utf-8") == '{"b": {"base64": "/w=="}}\n{"b": "é\\n"}\n'
    assert cli("convert", source, target, "--shards", 2).exit_code == 2
    assert cli("convert", source, tmp_path / "out.csv").exit_code == 2


def test_dates_in_json_lines_can_be_given_their_type(tmp_path):
    (tmp_path / "in.jsonl").write_text('{"day": "1970-01-03"}\n')
    urls = tfr.convert(tmp_path / "in.jsonl", tmp_path / "out", schema={"day": "date32"})
    assert list(tfr.read_examples(urls)) == [{"day": [2]}]


@pytest.mark.parametrize(
    ("record", "name", "schema", "message"),
    [
        (ex.example(at=[10**15]), "out.jsonl", {"at": "timestamp[s]"}, r"'at'.*timestamp"),
        (ex.example(at=[1]), "out.parquet", {"x": pa.month_day_nano_interval()}, "interval"),
        (b"", "out.parquet", None, "no features"),
    ],
)
def test_what_the_target_cannot_hold_is_refused(tmp_path, record, name, schema, message):
    with pytest.raises(tfr.SchemaError, match=message):
        tfr.convert(ex.write(tmp_path / "in", [record]), tmp_path / name, schema=schema)
    assert not (tmp_path / name).exists()


def test_parquet_files_whose_values_share_no_type_are_not_called_damaged(tmp_path):
    pq.write_table(pa.table({"k": [2**60 + 1]}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"k": [0.5]}), tmp_path / "b.parquet")
    with pytest.raises(tfr.SchemaError, match=r"a\.parquet: column 'k' does not fit double"):
        tfr.convert(tmp_path / "*.parquet", tmp_path / "out")


def test_a_dash_is_not_taken_for_the_name_of_the_target(cli, source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("convert", source, "-", "--shards", "2").exit_code == 2
    assert not (tmp_path / "-").exists()


def test_nanoseconds_of_a_time_reach_json_lines(tmp_path):
    tfr.write_table({"t": [123]}, tmp_path / "in")
    tfr.convert(tmp_path / "in", tmp_path / "out.jsonl", schema={"t": pa.time64("ns")})
    assert json.loads((tmp_path / "out.jsonl").read_text()) == {"t": "00:00:00.000000123"}


def test_shards_merge_into_a_compressed_file_of_their_stem(tmp_path):
    tfr.write_table({"n": range(4)}, tmp_path / "d", shards=2)
    tfr.convert(tmp_path / "d@2", tmp_path / "d.gz", overwrite=True)
    assert tfr.read_table(tmp_path / "d.gz") == tfr.read_table(tmp_path / "d@2")


def test_features_are_refused_for_a_source_that_they_cannot_describe(tmp_path):
    pq.write_table(pa.table({"x": [[1, 2]]}), tmp_path / "a.parquet")
    features = {"x": tfr.tfds.Tensor((2,), "int8", encoding="bytes")}
    with pytest.raises(ValueError, match="features describes a TFRecord source"):
        tfr.convert(tmp_path / "a.parquet", tmp_path / "b", features=features)
