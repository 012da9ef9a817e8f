"""The items that a loader makes of its payloads."""

import functools

import numpy as np
import pytest

import tfrecord_fs as tfr
from tests.datasets.loader.data import joined
from tests.support.samples import framed

DECODERS = [
    tfr.decode_example,
    functools.partial(tfr.decode_example, numpy=True),
    functools.partial(tfr.decode_example, numpy=False),
]


@pytest.mark.parametrize("decode", DECODERS)
def test_decoding_a_batch_gives_what_decoding_each_record_gives(local, decode):
    mappings = [{"b": [0.5, 2.0], "a": -1}, {}, {"s": "text", "steps": [[1], [2, 3]]}, {"a": []}]
    records = list(map(tfr.encode_example, mappings))
    records.append(records[0] + records[2])  # The kernels leave a merged message to protobuf.
    dataset = tfr.open_dataset(local.put("a", framed(records))).map(decode)
    expected = [repr(decode(record)) for record in records]
    assert list(map(repr, joined(tfr.Loader(dataset, shuffle=False)))) == expected
    assert joined(tfr.Loader(dataset.map(repr), shuffle=False)) == expected


def varied_records(longest):
    """Features that keep their length, and others whose length, kind or position varies."""
    rng = np.random.default_rng(longest)
    for n in range(300):
        yield tfr.encode_example(
            {
                "a_sometimes": n if n % 7 == 6 else None,
                "fixed": rng.normal(size=72).astype("f4"),
                "id": n - 150 << 50,
                "kind": 1 if n % 3 else 0.5,
                "ragged": rng.integers(0, 1000, n % 4),
                "tokens": rng.integers(0, 50_000, longest),
                **{f"wide_{k}": n + k for k in range(70)},
            }
        )


@pytest.mark.parametrize("longest", [256, 257, 3000])
def test_the_arrays_of_a_batch_are_as_independent_as_those_of_single_records(local, longest):
    records, decode = list(varied_records(longest)), DECODERS[1]
    dataset = tfr.open_dataset(local.put("a", framed(records))).map(decode)
    decoded = joined(tfr.Loader(dataset, shuffle=False))
    for example, expected in zip(decoded, map(decode, records), strict=True):
        assert list(example) == list(expected)
        for array, own in zip(example.values(), expected.values(), strict=True):
            assert (array.dtype, array.tolist()) == (own.dtype, own.tolist())
            assert array.flags.carray
            array.fill(-1)  # A later array would show this if they overlapped.
            assert array.base is None or array.base.nbytes <= 16384


def test_a_mapped_functions_error_is_never_skipped(local):
    dataset = tfr.open_dataset(local.put("a", framed([b"\xff"])), on_error="skip")
    with pytest.raises(tfr.CorruptRecordError):
        list(tfr.Loader(dataset.map(tfr.decode_example)))
    with pytest.raises(TypeError, match="nunpy"):
        list(tfr.Loader(dataset.map(functools.partial(tfr.decode_example, nunpy=True))))


def tfds_with_misfits(local):
    """A folder of 20 examples, of which 3 and 11 do not fit the description."""
    tfr.write_tfds({"train": [{"id": n} for n in range(20)]}, local.url("set/1.0.0"))
    shard = tfr.open_tfds(local.url("set")).locate(0).url.rpartition("/")[2]
    records = [tfr.encode_example({"id": "?" if n == 3 else n}) for n in range(20)]
    records[11] = b"\xff"
    local.put(f"set/1.0.0/{shard}", framed(records))
    return local.url("set")


def test_tfds_records_that_do_not_decode_are_handled_as_iteration_handles_them(local):
    url, errors = tfds_with_misfits(local), []
    sound = [n for n in range(20) if n not in (3, 11)]
    tolerant = tfr.open_tfds(url, on_error=errors.append).map(lambda x: int(x["id"]))
    strict = tfr.open_tfds(url).map(lambda x: int(x["id"]))
    nested = tfr.concat([tfr.mix([tolerant[:9], tolerant[9:18]]), strict[18:]])
    for dataset in tolerant, nested:
        errors.clear()
        batches = list(tfr.Loader(dataset, 8))
        assert (len(batches), sorted(joined(batches)), len(errors)) == (3, sound, 2)
        assert (sorted(dataset), len(errors)) == (sound, 4)
    for dataset in strict[:5], tfr.concat([tolerant[:2], strict[:5]]):
        with pytest.raises(tfr.SchemaError, match="record 3"):
            list(tfr.Loader(dataset))
    with pytest.raises(tfr.SchemaError, match="record 3"):
        tfr.concat([tolerant]).take([3])
