"""UncompressedElement and CompressedElement."""

import random

import cramjam
import numpy as np
import pytest

import tfrecord_fs as tfr
from tests.datasets.tfdata.arrays import (
    DTYPES,
    RAGGED,
    SHAPES,
    SPARSE,
    field,
    plain,
    sample,
    typed,
    varint,
)
from tfrecord_fs import tfdata

both_forms = pytest.mark.parametrize(
    ("encode", "decode"),
    [
        (tfdata.encode_element, tfdata.decode_element),
        (tfdata.compress_element, tfdata.uncompress_element),
    ],
)


def compressed(data, *metadata):
    block = bytes(cramjam.snappy.compress_raw(data))
    return field(1, block) + b"".join(field(2, component) for component in metadata)


def variant(name, *arrays):
    tensors = b"".join(field(3, tfdata.encode_tensor(array)) for array in arrays)
    return field(15, field(1, name) + tensors)


@both_forms
def test_components_of_every_kind_survive(encode, decode):
    element = [*(sample(dtype, shape) for dtype in DTYPES for shape in SHAPES), SPARSE, RAGGED]
    assert plain(decode(encode(element))) == plain(element)
    assert decode(encode([])) == []


def test_a_compressed_element_is_one_block_with_a_size_for_each_string():
    payload = compressed(b"abc\7", typed(7, 3) + field(4, b"\1\0\2"), typed(4) + field(4, b"\1"))
    assert tfdata.compress_element([[b"a", b"", b"bc"], np.uint8(7)]) == payload


def test_an_empty_tensor_needs_no_size():
    (array,) = tfdata.uncompress_element(compressed(b"", typed(1, 0, 2)))
    assert (array.shape, array.dtype) == ((0, 2), np.float32)


@both_forms
@pytest.mark.parametrize("single", [np.ones((2, 2)), b"ab", {"a": 1}, SPARSE, RAGGED])
def test_one_tensor_is_not_taken_for_a_list_of_components(encode, decode, single):
    with pytest.raises(TypeError, match="flat list"):
        encode(single)


@pytest.mark.parametrize(
    ("component", "cause"),
    [
        (tfr.SparseTensor([[0]], [1, 2], [3]), "sparse tensor needs"),
        (tfr.SparseTensor([[0.5]], [1], [3]), "integers"),
        (tfr.RaggedTensor([1, 2], [0, 3]), "rise from 0 to its 2"),
        (tfr.RaggedTensor([1, 2], [0, 2, 1, 2]), "rise from 0"),
    ],
)
def test_inconsistent_sparse_and_ragged_tensors_are_not_written(component, cause):
    with pytest.raises(tfr.SchemaError, match=cause):
        tfdata.encode_element([component])


def test_the_variants_of_a_batch_are_stacked():
    rows = [variant(b"RaggedTensorVariant", np.arange(n)) for n in (2, 0, 1)]
    parts = [[[1]], [5], [2], [[0], [3]], [6, 7], [4]]
    sparse = b"".join(variant(b"tensorflow::Tensor", part) for part in parts)
    element = field(1, typed(21, 3) + b"".join(rows)) + field(1, typed(21, 2, 3) + sparse)
    ragged, sparse = tfdata.decode_element(element)
    assert ragged.to_list() == [[0, 1], [], [0]]
    assert [part.tolist() for part in sparse] == [[[0, 1], [1, 0], [1, 3]], [5, 6, 7], [2, 4]]


@pytest.mark.parametrize(
    ("payload", "error", "cause"),
    [
        (compressed(b"") + field(3, 1), tfr.SchemaError, "version 1"),
        (compressed(b"\1", typed(4) + field(3, 1)), tfr.SchemaError, "older TensorFlow"),
        (compressed(b"\1", typed(12) + field(4, 1)), tfr.SchemaError, "quint8"),
        (compressed(b"\1", typed(4) + field(4, 2**40)), tfr.CorruptRecordError, "its data 1"),
        (compressed(b"\1", typed(4, 2**40) + field(4, 1)), tfr.CorruptRecordError, "but has 1"),
        (compressed(b"a", typed(7, 2) + field(4, 1)), tfr.CorruptRecordError, "needs 2 strings"),
        (
            field(1, varint(2**30) + b"\0a") + field(2, typed(4, 2**30) + field(4, 2**30)),
            tfr.CorruptRecordError,
            "cannot hold",
        ),
        (field(1, b"\1\xff") + field(2, typed(4) + field(4, 1)), tfr.CorruptRecordError, "damaged"),
    ],
)
def test_a_compressed_element_that_cannot_be_read_says_why(payload, error, cause):
    with pytest.raises(error, match=cause):
        tfdata.uncompress_element(payload)


def test_another_kind_of_variant_is_named():
    with pytest.raises(tfr.SchemaError, match="tensorflow::TensorList"):
        tfdata.decode_element(field(1, typed(21) + variant(b"tensorflow::TensorList")))


def test_another_message_is_not_taken_for_an_empty_element():
    with pytest.raises(tfr.CorruptRecordError, match="no UncompressedElement"):
        tfdata.decode_element(tfdata.encode_tensor([1, 2]))


@both_forms
def test_the_size_limit_applies_to_all_components_together(encode, decode):
    element = [np.zeros(60, "uint8")] * 2
    payload = encode(element)
    with tfr.configure(max_record_bytes=100):
        for work in (lambda: decode(payload), lambda: encode(element)):
            with pytest.raises(tfr.LimitError, match="120 bytes"):
                work()


@both_forms
@pytest.mark.sweep
def test_mutated_elements_give_components_or_an_error_of_this_package(encode, decode):
    rng, outcomes = random.Random(0), set()
    sound = encode([SPARSE, RAGGED, [b"a", b"bc"], [True]])
    with tfr.configure(max_record_bytes=1 << 20):
        for _ in range(4000):
            payload = bytearray(sound)
            payload[rng.randrange(len(payload))] = rng.randrange(rng.choice([24, 256]))
            try:
                outcomes.add(type(decode(payload)))
            except tfr.TFRecordError as error:
                outcomes.add(type(error))
    assert outcomes >= {list, tfr.CorruptRecordError, tfr.SchemaError}
