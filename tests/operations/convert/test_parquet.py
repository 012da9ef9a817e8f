import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfrecord_fs as tfr
from tests.support.samples import without_first_type
from tfrecord_fs._operations.convert import parquet_batches
from tfrecord_fs._operations.convert.parquet import read_parquet
from tfrecord_fs._storage.naming.listing import resolve

BUDGET = 64 * 1024
LARGE = 20_000
PLAIN = {"use_dictionary": False, "write_batch_size": 1, "data_page_size": 16_384}


@pytest.fixture(autouse=True)
def small_budget(monkeypatch):
    monkeypatch.setattr(parquet_batches, "_BATCH_BYTES", BUDGET)
    monkeypatch.setattr(parquet_batches, "_UNEVEN_BYTES", BUDGET)


def batches_of(tmp_path, values, **options):
    table = pa.table({"n": range(len(values)), "a.b": values})
    pq.write_table(table, tmp_path / "in.parquet", **options)
    batches = list(read_parquet(resolve(tmp_path / "in.parquet"), None).batches)
    assert pa.Table.from_batches(batches).to_pydict() == table.to_pydict()
    return batches


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "none"},
        {"compression": "zstd", "data_page_version": "2.0"},
        {"compression": "lz4"},
        PLAIN,
        {**PLAIN, "data_page_version": "2.0", "write_page_checksum": True},
    ],
)
@pytest.mark.parametrize("small", [b"", None])
def test_large_values_after_small_ones_come_in_small_batches(tmp_path, options, small):
    values = [small] * 3000 + [b"x" * LARGE] * 100 + [small] * 3000
    assert max(x.nbytes for x in batches_of(tmp_path, values, **options)) <= 3 * BUDGET


def test_values_past_a_full_dictionary_come_in_small_batches(tmp_path):
    values = [b"%d" % n for n in range(5000)] + [b"%d" % n + b"x" * LARGE for n in range(100)]
    options = {**PLAIN, "use_dictionary": True, "dictionary_pagesize_limit": 1000}
    assert max(x.nbytes for x in batches_of(tmp_path, values, **options)) <= 3 * BUDGET


@pytest.mark.parametrize(
    ("small", "large", "options"),
    [
        ([], [7] * (LARGE // 8), {}),
        ([b""], [b"x" * 1000] * (LARGE // 1000), {}),
        (
            b"",
            b"x" * LARGE,
            {"use_dictionary": False, "column_encoding": {"a.b": "DELTA_BYTE_ARRAY"}},
        ),
    ],
)
def test_rows_that_no_header_measures_come_at_most_16_at_a_time(tmp_path, small, large, options):
    sizes = [x.nbytes for x in batches_of(tmp_path, [small] * 3000 + [large] * 100, **options)]
    assert max(sizes) <= BUDGET + 16 * LARGE
    assert sorted(sizes)[-2] <= 2 * BUDGET


def test_small_rows_are_not_read_a_few_at_a_time(tmp_path):
    batches = batches_of(tmp_path, [b"%020d" % n for n in range(20_000)], row_group_size=10_000)
    assert len(batches) < 100


def test_damaged_pages_are_called_damage(tmp_path):
    batches_of(tmp_path, [b"%0100d" % n for n in range(2000)])
    whole = (tmp_path / "in.parquet").read_bytes()
    chunk = pq.read_metadata(tmp_path / "in.parquet").row_group(0).column(1)
    for seed, start in enumerate([chunk.dictionary_page_offset, chunk.data_page_offset] * 5):
        noise = np.random.default_rng(seed).bytes(12)
        (tmp_path / "in.parquet").write_bytes(whole[:start] + noise + whole[start + 12 :])
        with pytest.raises(tfr.CorruptRecordError, match=r"in\.parquet"):
            tfr.convert(tmp_path / "in.parquet", tmp_path / "out")


def test_a_folder_column_alone_keeps_every_row(tmp_path):
    (tmp_path / "d/day=1").mkdir(parents=True)
    pq.write_table(pa.table({"n": range(5000)}), tmp_path / "d/day=1/a.parquet")
    urls = tfr.convert(tmp_path / "d", tmp_path / "out", columns=["day"])
    assert tfr.read_table(urls).to_pydict() == {"day": [1] * 5000}


def test_a_footer_that_pyarrows_accessors_abort_on_is_refused(tmp_path):
    pq.write_table(pa.table({"a": [[1], None]}), path := tmp_path / "in.parquet")
    # The column becomes required, so its histogram of definition levels has an entry too many.
    optional, required = (b"\x35" + code + b"\x18\x01a" for code in (b"\x02", b"\x00"))
    assert path.read_bytes().count(optional) == 1
    path.write_bytes(path.read_bytes().replace(optional, required))
    with pytest.raises(tfr.CorruptRecordError, match=r"in\.parquet: not readable as Parquet"):
        tfr.convert(path, tmp_path / "out.tfrecord")


@pytest.mark.parametrize("columns", [None, ["b"]])
def test_a_footer_whose_schema_has_lost_a_column_is_refused(tmp_path, columns):
    pq.write_table(pa.table({"a": [1], "b": [2]}), path := tmp_path / "in.parquet")
    path.write_bytes(without_first_type(path.read_bytes()))
    with pytest.raises(tfr.CorruptRecordError, match=r"in\.parquet: .*a row group has 2"):
        tfr.convert(path, tmp_path / "out.tfrecord", columns=columns)


def test_a_page_header_with_a_negative_size_is_refused(tmp_path):
    table = pa.table({"a": [b"x" * 50] * 5000})
    pq.write_table(table, path := tmp_path / "in.parquet", compression="snappy")
    data = bytearray(path.read_bytes())
    assert data[4:8] == bytes([0x15, 4, 0x15, 2 * 54])  # a dictionary page of 54 bytes
    data[7] = 1  # which is -1
    path.write_bytes(data)
    with pytest.raises(tfr.CorruptRecordError, match=r"in\.parquet: not readable as Parquet"):
        tfr.convert(path, tmp_path / "out.tfrecord")


def test_a_column_name_that_is_not_utf8_is_refused(tmp_path):
    pq.write_table(pa.table({"data": [1]}), path := tmp_path / "in.parquet", store_schema=False)
    path.write_bytes(path.read_bytes().replace(b"data", b"d\xe1ta"))
    with pytest.raises(tfr.CorruptRecordError, match=r"in\.parquet: not readable as Parquet"):
        tfr.convert(path, tmp_path / "out.tfrecord")


def test_a_named_range_index_becomes_a_feature(tmp_path):
    frame = pd.DataFrame({"a": range(5)}, pd.RangeIndex(50, 0, -10, name="id"))
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=2)
    pq.write_table(pq.read_table(tmp_path / "a.parquet")[:2], tmp_path / "cut.parquet")
    tfr.convert(tmp_path / "a.parquet", tmp_path / "whole")
    assert tfr.read_table(tmp_path / "whole").to_pydict() == frame.reset_index().to_dict("list")
    tfr.convert(tmp_path / "cut.parquet", tmp_path / "part")  # Its metadata is for other rows.
    assert tfr.read_table(tmp_path / "part").to_pydict() == {"a": [0, 1]}


def test_a_range_index_whose_name_is_not_unicode_is_refused(tmp_path):
    index = r'{"kind": "range", "name": "\ud800", "start": 0, "stop": 1, "step": 1}'
    table = pa.table({"a": [1]}, metadata={"pandas": f'{{"index_columns": [{index}]}}'})
    pq.write_table(table, tmp_path / "a.parquet")
    with pytest.raises(tfr.CorruptRecordError, match=r"a\.parquet: .*surrogates"):
        tfr.convert(tmp_path / "a.parquet", tmp_path / "out")


def test_only_columns_of_large_values_go_without_statistics(tmp_path):
    rows = {"a": [[bytes(2 << 20)] * 2] * 2, "b": [[b"x", b"y"]] * 2, "id": [1, 2]}
    tfr.write_table(rows, tmp_path / "in")
    tfr.convert(tmp_path / "in", tmp_path / "out.parquet")
    group = pq.read_metadata(tmp_path / "out.parquet").row_group(0)
    found = [(group.column(n).is_stats_set, group.column(n).has_dictionary_page) for n in range(3)]
    assert found == [(False, False), (True, True), (True, True)]
    assert pq.read_table(tmp_path / "out.parquet").to_pydict() == rows


def test_a_column_that_ends_early_is_refused_and_drops_no_rows_in_silence(tmp_path):
    pq.write_table(pa.table({"a": [1, 2, 3]}), path := tmp_path / "in.parquet")
    # In the footer, the column's name is followed by its codec and then its number of values.
    three, none = (b"\x01a\x15\x02\x16" + count for count in (b"\x06", b"\x00"))
    assert path.read_bytes().count(three) == 1
    path.write_bytes(path.read_bytes().replace(three, none))
    with pytest.raises(tfr.CorruptRecordError, match=r"in\.parquet.*0 rows.*footer says 3"):
        tfr.convert(path, tmp_path / "out.tfrecord")
