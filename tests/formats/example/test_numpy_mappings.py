"""Examples as mappings of NumPy arrays."""

import numpy as np
import pytest

import tfrecord_fs as tfr

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.parametrize("count", [0, 1, 63, 1000])
def test_numbers_come_as_writable_arrays_of_their_stored_type(count):
    rng = np.random.default_rng(count)
    integers = rng.integers(-(2**63), 2**63, count) >> rng.integers(0, 64, count)
    stored = {"wide": integers, "small": integers % 300, "x": rng.normal(size=count).astype("f4")}
    decoded = tfr.decode_example(tfr.encode_example(stored), numpy=True)
    for name, expected in stored.items():
        assert (decoded[name].dtype, decoded[name].flags.writeable) == (expected.dtype, True)
        assert decoded[name].tolist() == expected.tolist()


def test_bytes_stay_in_a_list_and_a_feature_list_has_an_array_for_each_step():
    payload = tfr.encode_example({"name": [b"a\0", b""], "none": [], "steps": [[1, 2], [3]]})
    decoded = tfr.decode_example(payload, numpy=True)
    assert (decoded["name"], decoded["none"]) == ([b"a\0", b""], [])
    assert [step.tolist() for step in decoded["steps"]] == [[1, 2], [3]]


def test_an_unusual_encoding_gives_arrays_and_a_malformed_one_is_refused():
    first, second = tfr.encode_example({"a": [1]}), tfr.encode_example({"a": [2.5]})
    assert tfr.decode_example(first + second, numpy=True)["a"].dtype == np.float32
    with pytest.raises(tfr.CorruptRecordError):
        tfr.decode_example(first[:-1], numpy=True)


def test_the_kernel_refuses_offsets_that_end_in_part_of_a_number():
    kernels = pytest.importorskip("tfrecord_fs._formats.kernels._example")
    assert kernels.decode_mappings((b"", bytes(8), bytes(8)), 9) == [{}]
    with pytest.raises(ValueError, match="outside its buffer"):
        kernels.decode_mappings((b"", bytes(12), bytes(12)), 9)
