"""A list becomes a tensor only if all its integers stay the same."""

import pytest

import tfrecord_fs as tfr


@pytest.mark.parametrize("values", [[2**53 + 1, 0.5], [[2**63 + 1], [-1]], [2**53 + 1, 1j]])
def test_a_list_whose_integers_numpy_would_round_is_refused(values, memory):
    with pytest.raises(tfr.SchemaError, match="does not fit float64"):
        tfr.tfdata.encode_tensor(values)
    with pytest.raises(tfr.SchemaError, match="does not fit float64"):
        tfr.tfdata.save([{"x": values}], memory.url())


def test_a_list_whose_integers_float64_holds_is_encoded():
    assert tfr.tfdata.decode_tensor(tfr.tfdata.encode_tensor([2**60, 0.5])).tolist() == [2**60, 0.5]
