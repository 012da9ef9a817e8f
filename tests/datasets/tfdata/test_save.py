"""Saving elements, and getting them back."""

import collections
import sys

import numpy as np
import pytest

import tfrecord_fs as tfr
from tests.datasets.tfdata.arrays import DTYPES, RAGGED, SPARSE, field, plain, sample, typed
from tests.support.processes import peak_mib
from tests.support.samples import framed
from tfrecord_fs import tfdata

Point = collections.namedtuple("Point", "y x")


def nested(i):
    features = {"z": np.arange(i % 4), "name": b"n%d" % i, "in": (SPARSE, RAGGED, None, ())}
    return features, Point(np.float32(i), i % 2 == 0)


@pytest.mark.parametrize("compression", [None, "GZIP", "zlib", "snappy"])
@pytest.mark.sweep
def test_nested_elements_survive_on_every_store(writable, compression):
    elements = [nested(i) for i in range(30)]
    assert tfdata.save(iter(elements), writable.url(), compression, **writable.options) == 30
    assert plain(list(tfdata.load(writable.url(), **writable.options))) == plain(elements)


def test_every_type_survives_across_many_batches(local):
    elements = [tuple(sample(dtype, (3,), seed) for dtype in DTYPES) for seed in range(7)] * 150
    tfdata.save(elements, local.url())
    assert plain(list(tfdata.load(local.url()))) == plain(elements)


def test_scalars_come_back_as_numpy_scalars_and_bytes(local):
    tfdata.save([(1, "a")] * 9, local.url())
    assert {tuple(map(type, element)) for element in tfdata.load(local.url())} == {
        (np.int64, bytes)
    }


def test_the_folder_has_the_documented_layout(local):
    tfdata.save([5], local.url(), compression=None)
    data, spec, metadata = local.names()
    run, _, name = data.partition("/")
    assert name == "00000000.shard/00000000.snapshot"
    assert local.get(data) == framed([typed(9) + field(4, (5).to_bytes(8, "little"))])
    assert local.get(spec) == bytes.fromhex("8a0204 1200 1809")
    assert local.get(metadata).startswith(field(2, run.encode()))
    assert local.get(metadata).endswith(bytes.fromhex("2002 2a0109 3001 c03e01"))


@pytest.mark.parametrize(
    ("elements", "spec"),
    [
        ([np.ones((2, 3)), np.ones((4, 3))], "float64[?, 3]"),
        ([1, [1], 1], "int64[...]"),
        ([{"b": SPARSE, "a": RAGGED}], "{'a': ragged float32[2, ?, ?], 'b': sparse string[2, 3]}"),
    ],
)
def test_the_spec_fits_every_element(cli, local, elements, spec):
    tfdata.save(elements, local.url())
    assert spec in cli("info", local.url()).stdout


@pytest.mark.parametrize(
    ("elements", "cause"),
    [
        ([{"a": (1, 2)}, {"a": (1, 2.5)}], r"element 1, component \['a'\]\[1\]: it is float64"),
        ([{"a": 1}, {"b": 1}], r"element 1: its structure is \{'b': \.\.\.\}"),
        ([(1, None), (1, 2)], "element 1: its structure"),
        ([SPARSE, [b"a"]], "but sparse string"),
        ([{1: 2}], "must be strings"),
        ([()], "no components"),
        ([object()], "type object"),
    ],
)
def test_an_element_that_does_not_fit_is_placed_and_nothing_appears(local, elements, cause):
    with pytest.raises(tfr.SchemaError, match=cause) as caught:
        tfdata.save(elements, local.url())
    assert local.url() in str(caught.value)
    assert local.names() == []


def test_wrong_arguments_are_refused(local):
    with pytest.raises(ValueError, match="no elements"):
        tfdata.save([], local.url())
    with pytest.raises(ValueError, match="loads no zstd"):
        tfdata.save([1], local.url(), "zstd")
    with pytest.raises(TypeError, match="iterable of elements"):
        tfdata.save({"a": [1]}, local.url())


@pytest.mark.sweep
def test_a_failed_save_leaves_the_earlier_one(writable):
    def failing():
        yield from [np.zeros(1 << 20)] * 3
        raise KeyboardInterrupt

    tfdata.save([1, 2], writable.url(), **writable.options)
    before = writable.names()
    with pytest.raises(KeyboardInterrupt):
        tfdata.save(failing(), writable.url(), **writable.options)
    assert (writable.names(), writable.unfinished_uploads()) == (before, [])
    assert list(tfdata.load(writable.url(), **writable.options)) == [1, 2]


@pytest.mark.sweep
def test_a_folder_can_be_saved_over_while_it_is_read(writable):
    url, options = writable.url(), writable.options
    tfdata.save([1, 2], url, **options)
    tfdata.save((x + 1 for x in tfdata.load(url, **options)), url, **options)
    tfdata.save(({"x": x} for x in tfdata.load(url, **options)), url, **options)
    assert list(tfdata.load(url, **options)) == [{"x": 2}, {"x": 3}]


def test_a_new_spec_is_never_read_with_the_old_run(s3):
    tfdata.save([{"old": 1}], s3.url(), **s3.options)
    s3.proxy.fault = lambda r: "403" if r.method == "PUT" and "metadata" in r.path else None
    with pytest.raises(PermissionError):
        tfdata.save([{"new": 2}], s3.url(), **s3.options)
    assert list(tfdata.load(s3.url(), **s3.options)) == [{"old": 1}]
    last_step = ("PUT", f"/{s3.path}/snapshot.metadata")
    s3.proxy.fault = lambda r: "403" if (r.method, r.path) == last_step else None
    with pytest.raises(PermissionError):
        tfdata.save([{"new": 2}], s3.url(), **s3.options)
    with pytest.raises(tfr.TruncatedError, match="unfinished"):
        tfdata.load(s3.url(), **s3.options)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_saving_and_loading_stream_in_bounded_memory(local):
    code = """
        import sys, numpy as np
        from tfrecord_fs import tfdata
        tfdata.save((np.full(10_000, i) for i in range(4000)), sys.argv[1], "gzip")
        assert sum(x.nbytes for x in tfdata.load(sys.argv[1])) == 320_000_000
    """
    assert peak_mib(code, local.url()) < peak_mib("import tfrecord_fs.tfdata") + 100
