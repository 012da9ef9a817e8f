"""The parts of the Ray and Spark adapters that need neither engine."""

import itertools
import random
import sys

import pyarrow as pa
import pytest

import tfrecord_fs as tfr
from tfrecord_fs._engines.cluster_scan import parse_blocksize
from tfrecord_fs._engines.ray.blocks import repeatable_blocks
from tfrecord_fs._engines.spark.options import reading_arguments, writing_arguments


@pytest.mark.parametrize(
    ("call", "extra"),
    [
        (lambda: tfr.read_ray("a"), "ray"),
        (lambda: tfr.write_ray(None, "a"), "ray"),
        (lambda: tfr.read_spark(None, "a"), "spark"),
        (lambda: tfr.write_spark(None, "a"), "spark"),
        (lambda: tfr.register_spark(None), "spark"),
    ],
)
def test_a_missing_engine_gives_the_line_that_installs_it(call, extra, monkeypatch):
    for name in ("ray", "ray.data", "pyspark", "pyspark.sql.datasource"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ImportError, match=rf'pip install "tfrecord-fs\[{extra}\]"'):
        call()


def test_a_blocksize_is_bytes_or_a_size_with_a_unit():
    given = [None, 5, "5", "2kB", "1.5 MiB", "1g"]
    assert list(map(parse_blocksize, given)) == [None, 5, 5, 2000, 3 << 19, 10**9]
    for wrong in (0, "0MB", "-1", "MiB", "3 parsecs", "9" * 400, 1.5, True):
        with pytest.raises(ValueError, match="blocksize"):
            parse_blocksize(wrong)


def test_rays_blocks_do_not_depend_on_where_the_batches_end():
    rng = random.Random(0)
    rows = [
        {"data": bytes(rng.randrange(40_000)) if n != 700 else None, "kind": f"k{n // 9}"}
        for n in range(1500)
    ]
    rows = [{**row, "list": [n, n if n != 900 else None]} for n, row in enumerate(rows)]
    kind = pa.dictionary(pa.int16(), pa.string())
    schema = pa.schema({"data": pa.binary(), "kind": kind, "list": pa.list_(pa.int64())})

    def blocks(cuts):
        edges = itertools.pairwise([0, *sorted(rng.sample(range(1, 1500), cuts)), 1500])
        batches = (pa.RecordBatch.from_pylist(rows[start:stop], schema) for start, stop in edges)
        return list(repeatable_blocks(batches, schema.names))

    whole = blocks(0)
    assert pa.concat_tables(whole).to_pylist() == rows
    assert max(block.nbytes for block in whole) < 12 << 20
    for cuts in (3, 200):
        assert [(len(x), x.nbytes) for x in blocks(cuts)] == [(len(x), x.nbytes) for x in whole]


def test_rays_blocks_keep_the_order_of_stored_categories():
    sizes = pa.DictionaryArray.from_arrays([1, 0, 1], ["small", "large"], ordered=True)
    blocks = repeatable_blocks([pa.record_batch({"size": sizes})] * 2, ["size"], {"size"})
    assert [x["size"].chunk(0).dictionary for x in blocks] == [sizes.dictionary] * 2


def test_rays_blocks_come_before_the_task_has_been_read():
    endless = itertools.repeat(pa.record_batch({"x": range(1000)}))
    assert len(list(itertools.islice(repeatable_blocks(endless, ["x"]), 6))) == 6


def test_sparks_options_become_arguments():
    options = {"paths": '["a", "b"]', "COLUMNS": "x, y", "text": '["p,q"]', "lists": "True"}
    assert reading_arguments(options) == {
        "source": ["a", "b"],
        "filters": None,
        "columns": ["x", "y"],
        "text": ["p,q"],
        "lists": True,
    }
    options = {"path": "a", "partition_on": "day", "partitionoverwritemode": "STATIC"}
    expected = {"folder": "a", "partition_on": ["day"]}
    assert writing_arguments(options, True) == {**expected, "overwrite": True}
    assert writing_arguments(options, False) == {**expected, "mode": "append"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give the files"),
        ({"paths": '"hunter2"'}, "option paths: it is not a JSON list of strings"),
        ({"path": "a", "columns": "[1]"}, "option columns: it is not a JSON list of strings"),
        ({"path": "a", "storage_options": "hunter2"}, "go to register_spark"),
        ({"path": "a", "checksums": "hunter2"}, "option checksums: it is neither"),
    ],
)
def test_a_wrong_spark_option_is_refused_without_showing_its_value(options, message):
    with pytest.raises(ValueError, match=message) as error:
        reading_arguments(options)
    assert "hunter2" not in str(error.value)
