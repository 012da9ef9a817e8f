"""The spec of a ragged tensor, as a saved data set stores it."""

import pytest

import tfrecord_fs as tfr
from tfrecord_fs._datasets.tfdata.parts import ComponentSpec
from tfrecord_fs._datasets.tfdata.specs import decode_spec, encode_spec
from tfrecord_fs._formats.tensors.dtypes import by_number


@pytest.mark.parametrize("rank", [-1, 255, 2**30])
def test_an_impossible_ragged_rank_is_damage(rank):
    int64 = by_number(9)
    with pytest.raises(tfr.CorruptRecordError, match=f"ragged rank of {rank}"):
        decode_spec(encode_spec(ComponentSpec("ragged", int64, None, rank, int64)))
