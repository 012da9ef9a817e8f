"""Arrow's reader and kernels give the same records and text as Python's, which they speed up."""

import datetime as dt
import json
import random
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner

import tfrecord_fs as tfr
from tfrecord_fs._cli.main import main
from tfrecord_fs._formats.example.json_form import JsonStyle
from tfrecord_fs._formats.example.json_rows import lines_of
from tfrecord_fs._operations.convert import json_chunks, json_lines

USUAL = (
    '{"i": 1, "f": 0.5, "s": "2026-01-01", "b": true, "l": [1, 2], "o": {"x": 1}, "e": [], '
    '"n": null, "p": [{"x": 1}], "ll": [[1], []]}'
)
ODD = [
    *(f'{{"i": {x}}}' for x in ("0.5", "true", '"a"', "[1]", 2**63, -1, "null", "{}", "1e400")),
    *(f'{{"f": {x}}}' for x in (3, 2**53 + 1, 2**24 + 1, "NaN", '{"float": "NaN"}', "-0.0")),
    *(f'{{"l": {x}}}' for x in (3, "[]", "[null]", "[[1]]", "[0.5]", "null")),
    *(f'{{"s": {x}}}' for x in ('"\\udc00"', '"\\u00e9\\n"', '{"base64": "/w=="}', '"\udcff"')),
    *(f'{{"p": {x}}}' for x in ("[]", "null", "[{}]", "[null]", '[{"x": 1}, {"y": 2}]')),
    *(f'{{"o": {x}}}' for x in ("{}", "null", "[]", '{"y": 2}', '{"x": 1, "x": 2}')),
    *('{"o/x": 2}', '{"e": [{"x": 1}]}', '{"e": ["a"]}', '{"n": {"x": 1}}', '{"ll": [null]}'),
    *(
        "",
        "\r",
        "{}\r",
        " {}",
        "{}{}",
        '{"o":\n{}}',
        "null",
        "[1]",
        '{"i": 1, "i": 2}',
        '{"i": 01}',
    ),
    f'{{"i": {2**53 + 1}}}\n' + "{}\n" * 300 + '{"i": 0.5}',
]


@pytest.mark.parametrize("store_schema", [False, True])
@pytest.mark.parametrize("odd", ODD, ids=lambda line: ascii(line[:30]))
def test_an_odd_line_among_regular_ones(tmp_path, monkeypatch, odd, store_schema):
    (source := tmp_path / "in/day=3/a.jsonl").parent.mkdir(parents=True)
    source.write_bytes(
        "\n".join([USUAL] * 12 + [odd] + [USUAL] * 12).encode(errors="surrogateescape")
    )
    monkeypatch.setattr(json_chunks, "_FIRST_BYTES", 500)
    monkeypatch.setattr(json_chunks, "_CHUNK_BYTES", 500)
    monkeypatch.setattr(json_lines, "_KEPT_BYTES", 10**6 * store_schema)

    def outcome(parse):
        monkeypatch.setattr(json_lines, "parse_regular", parse)
        try:
            urls = tfr.convert(tmp_path / "in", tmp_path / "out", store_schema=store_schema)
        except tfr.TFRecordError as error:
            return repr(error)
        return list(tfr.read_records(urls)), tfr.infer_schema(urls)

    parsed = []

    def recording(*arguments):
        parsed.append(result := json_chunks.parse_regular(*arguments))
        return result

    assert outcome(recording) == outcome(lambda *_: None)
    assert any(parsed)


def test_lines_with_many_different_keys_keep_their_own(tmp_path):
    rows = [{"day": n % 2, "props": {f"k{n}": n}} for n in range(700)]
    (source := tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    urls = tfr.convert(source, tmp_path / "out", partition_on="day", store_schema=True)
    expected = [{f"props/k{n}": [n]} for day in (0, 1) for n in range(day, 700, 2)]
    assert list(tfr.read_examples(urls)) == expected


def columns():
    rng = np.random.default_rng(1)
    texts = ["", "a", 'q"', "\\", "\n", "\x7f", "é", "😀", None]
    moments = [dt.datetime(1, 1, 1), dt.datetime(2026, 1, 2, 3, 4, 5, 6000), None]
    yield pa.array([*rng.integers(0, 2**63, 300).view(float), 0.0, -0.0, 1e10, 1e-4, 3.0, None])
    yield pa.array([*(10 ** rng.uniform(-6, 18, 300)), np.nan, -np.inf], pa.float32())
    yield from (pa.array(texts, x) for x in (pa.string(), pa.binary(), pa.string_view()))
    yield from (pa.array(moments, pa.timestamp(*x)) for x in (["s"], ["ms"], ["us", "UTC"]))
    yield pa.array(texts).dictionary_encode()
    yield pa.array([b"a", b"\xff", None])
    yield pa.array([None, dt.date(1, 1, 1), dt.date(9999, 12, 31)])
    yield pa.array([None, Decimal("-2.50"), Decimal("1e-9")])
    yield pa.array([1, 2**64 - 1, None], pa.uint64())
    yield pa.array([None, [[True, None], None, []], []])
    yield pa.array([{"é": None, "l": []}, None, {"é": 0.5, "l": [{"b": b"\xff"}, None]}])
    yield pa.array([[("a", 1)], None, []], pa.map_(pa.string(), pa.int64()))
    yield pa.array([0.0, -0.0, 0.1, None, np.nan] * 500)
    yield pa.nulls(3)


@pytest.mark.parametrize("style", [JsonStyle(), JsonStyle(True, True)])
@pytest.mark.parametrize("column", list(columns()), ids=lambda x: str(x.type))
def test_columns_are_printed_as_their_values_are(column, style):
    for batch in pa.record_batch({"x": column}), pa.record_batch({"x": column})[1:]:
        expected = "".join(style.text(row) + "\n" for row in batch.to_pylist())
        assert bytes(lines_of(batch, style)).decode() == expected


def test_a_tensor_is_exported_in_its_shape_and_can_be_appended_again(tmp_path):
    values = np.arange(24).reshape(2, 2, 3, 2)
    table = pa.table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(values)})
    tfr.write_table(table, tmp_path / "t", mode="append", store_schema=True)
    tfr.convert(tmp_path / "t", lines := tmp_path / "t.jsonl")
    assert [json.loads(x)["x"] for x in lines.read_text().splitlines()] == values.tolist()
    tfr.convert(lines, tmp_path / "t", mode="append")
    assert tfr.read_table(tmp_path / "t")["x"].to_pylist() == table["x"].to_pylist() * 2


@pytest.mark.parametrize(
    "odd",
    [
        *({"b": [1], "a": "é"}, {"b": []}, {"a": 1}, {"c": 1}, {"c": [[1], []]}, b"raw", b""),
        *(tfr.encode_example(x) for x in ({"a": "x"}, {"b": [1, 2]})),
    ],
)
def test_head_prints_many_records_as_it_prints_a_few(tmp_path, odd):
    rng = random.Random(1)
    rows = [{"b": [rng.randrange(9)] * 2, "a": "x"} for _ in range(150)]
    with tfr.RecordWriter(path := tmp_path / "t") as writer:
        writer.write_many([*rows, rows[0] | odd if isinstance(odd, dict) else odd])
    few, many = (CliRunner().invoke(main, ["head", "-n", n, str(path)]) for n in ("151", "99999"))
    assert (many.exit_code, many.stdout) == (0, few.stdout)
