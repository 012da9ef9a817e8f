import gzip
import json

import pytest

import tfrecord_fs as tfr

ROWS = [{"a": 1}, {"a": 2}]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (json.dumps(ROWS).encode(), "a JSON array"),
        (json.dumps(ROWS, indent=2).encode(), "a JSON array"),
        (b'\xef\xbb\xbf\r\n[\r\n{"a": 1},\r\n{"a": 2}\r\n]', "a JSON array"),
        (gzip.compress(json.dumps(ROWS).encode(), mtime=0), "a JSON array"),
        (json.dumps(ROWS[0], indent=2).encode(), "indented JSON"),
        (LINES.encode("utf-16"), "UTF-16"),
    ],
)
def test_json_that_is_not_json_lines_is_named_and_refused(tmp_path, content, cause, on_error):
    (tmp_path / "in.json").write_bytes(content)
    with pytest.raises(tfr.CorruptRecordError, match=rf"in\.json: it is {cause}"):
        tfr.convert(tmp_path / "in.json", tmp_path / "out", on_error=on_error)
    assert not (tmp_path / "out").exists()


def test_a_first_line_from_a_log_can_be_skipped(tmp_path):
    (tmp_path / "in.jsonl").write_text("[INFO] started\n" + LINES)
    errors = []
    urls = tfr.convert(tmp_path / "in.jsonl", tmp_path / "out", on_error=errors.append)
    assert (tfr.read_table(urls).to_pylist(), len(errors)) == (ROWS, 1)


def test_a_byte_order_mark_may_come_before_a_blank_line(tmp_path):
    (tmp_path / "in.jsonl").write_text("\n" + LINES, "utf-8-sig")
    assert tfr.read_table(tfr.convert(tmp_path / "in.jsonl", tmp_path / "out")).to_pylist() == ROWS


def test_a_compressed_file_that_ends_early_is_an_error(tmp_path):
    (tmp_path / "in.jsonl.gz").write_bytes(gzip.compress(LINES.encode())[:-6])
    with pytest.raises(tfr.CorruptRecordError, match=r"in\.jsonl\.gz"):
        tfr.convert(tmp_path / "in.jsonl.gz", tmp_path / "out")


@pytest.mark.parametrize("line", [r'{"\ud800": 1}', r'{"a": {"\udc00": 1}}', r'{"a": "\ud800"}'])
def test_half_a_surrogate_pair_is_refused_with_its_line(tmp_path, line):
    (tmp_path / "in.jsonl").write_text("{}\n" + line)
    with pytest.raises(tfr.SchemaError, match=r"in\.jsonl: line 2"):
        tfr.convert(tmp_path / "in.jsonl", tmp_path / "out.tfrecord")
