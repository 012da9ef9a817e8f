"""TensorProto to and from NumPy."""

import random
import struct
import tracemalloc

import numpy as np
import pytest

import tfrecord_fs as tfr
from tests.datasets.tfdata.arrays import (
    DTYPES,
    SHAPES,
    field,
    plain,
    sample,
    strings,
    typed,
    varint,
)
from tests.support.processes import python
from tfrecord_fs import tfdata


@pytest.mark.parametrize("encoding", ["auto", "content", "typed"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type_and_shape_survives_each_encoding(dtype, encoding):
    for shape in SHAPES:
        array = sample(dtype, shape)
        decoded = tfdata.decode_tensor(tfdata.encode_tensor(array, encoding=encoding))
        assert plain(decoded) == plain(array)
        assert isinstance(decoded, np.ndarray) and decoded.flags.writeable


def test_the_encodings_have_the_documented_bytes():
    pair, words = np.array([1, 2], "int32"), [b"a", b"bc"]
    assert tfdata.encode_tensor(pair) == typed(3, 2) + field(4, struct.pack("<2i", 1, 2))
    assert tfdata.encode_tensor(pair, encoding="typed") == typed(3, 2) + field(7, b"\1\2")
    assert tfdata.encode_tensor(words) == typed(7, 2) + field(8, b"a") + field(8, b"bc")
    assert tfdata.encode_tensor(words, encoding="content") == typed(7, 2) + field(4, b"\1\2abc")


@pytest.mark.parametrize(
    ("payload", "expected"),
    [
        (typed(3, 4) + field(7, b"\1\2"), np.array([1, 2, 2, 2], "int32")),
        (typed(1, 2, 2), np.zeros((2, 2), "float32")),
        (typed(7, 2), strings(b"", b"")),
        (typed(7, 3) + field(8, b"a\0"), strings(b"a\0", b"a\0", b"a\0")),
        (typed(8, 2) + field(9, struct.pack("<2f", 1, 2)), np.array([1 + 2j] * 2, "complex64")),
        (typed(19, 2) + field(13, 15360), np.ones(2, "float16")),
        (field(1, 9) + field(10, -5), np.int64(-5)),
        (typed(4, 1) + field(4, b"\7") + field(7, 9), np.array([7], "uint8")),
    ],
)
def test_the_last_typed_value_repeats_and_content_wins(payload, expected):
    assert plain(tfdata.decode_tensor(memoryview(payload))) == plain(expected)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.arange(6, dtype=">i4").reshape(2, 3).T, np.array([[0, 3], [1, 4], [2, 5]], "int32")),
        (b"ends\0\0", strings(b"ends\0\0").reshape(())),
        (["é", b"\xff\0"], strings("é".encode(), b"\xff\0")),
        (np.array(["a", "bc"]), strings(b"a", b"bc")),
        (np.array([b"a", b"bc"]), strings(b"a", b"bc")),
        (1.5, np.float64(1.5)),
    ],
)
def test_python_values_and_unusual_arrays_are_encoded_by_value(value, expected):
    assert plain(tfdata.decode_tensor(tfdata.encode_tensor(value))) == plain(expected)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (np.array(["2020-01-01"], "datetime64[D]"), "datetime64"),
        (np.zeros(1, "i4,f4"), "not supported"),
        ([1, "a"], "type int"),
        (None, "NoneType"),
        (2**70, "type int"),
        ([[1], [2, 3]], "do not form an array"),
        (np.ma.masked_equal([1, 2], 2), "masked"),
    ],
)
def test_values_that_no_tensor_holds_are_named(value, cause):
    with pytest.raises(tfr.SchemaError, match=cause):
        tfdata.encode_tensor(value)


def test_an_unknown_encoding_is_refused():
    with pytest.raises(ValueError, match="'packed'"):
        tfdata.encode_tensor(1, encoding="packed")


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (b"", "no dtype"),
        (b"\xff\xff", "not a valid tensorflow.TensorProto"),
        (typed(3, 3) + field(4, bytes(8)), "needs 12 bytes, but has 8"),
        (typed(3, 1) + field(4, bytes(8)), "needs 4 bytes, but has 8"),
        (typed(3, -1), r"\[-1\]"),
        (field(1, 3) + field(2, field(3, 1)), "unknown rank"),
        (typed(10, 3) + field(4, b"\1\2\0"), "neither 0 nor 1"),
        (typed(3, 1) + field(7, b"\1\2"), "2 values, not 1"),
        (typed(6, 1) + field(7, 200), "outside that type's range"),
        (typed(8, 1) + field(9, bytes(4)), "imaginary"),
        (typed(7, 2) + field(4, b"\1\5abc"), "6 bytes in all, and has 3"),
    ],
)
def test_a_malformed_tensor_is_refused_with_its_numbers(payload, cause):
    with pytest.raises(tfr.CorruptRecordError, match=cause):
        tfdata.decode_tensor(payload)


@pytest.mark.parametrize(
    ("payload", "name"),
    [
        (typed(11), "qint8"),
        (typed(20), "resource"),
        (typed(21), "variant"),
        (typed(25), "float8_e4m3fn"),
        (typed(77), "dtype 77"),
        (typed(3) + field(3, 4), "version 4"),
        (typed(3, *[1] * 65), "65 dimensions"),
        (typed(3, 0, 2**62, 2**62), "NumPy cannot"),
    ],
)
def test_what_is_unsupported_is_named(payload, name):
    with pytest.raises(tfr.SchemaError, match=name):
        tfdata.decode_tensor(payload)


@pytest.mark.parametrize(
    ("payload", "error"),
    [
        (typed(9, 2**40) + field(10, 1), tfr.LimitError),
        (typed(1, 2**62, 2**62), tfr.LimitError),
        (typed(7, 2**40), tfr.LimitError),
        (typed(7, 2**22) + field(8, bytes(1000)), tfr.LimitError),
        (typed(9, 2**27) + field(4, bytes(8)), tfr.CorruptRecordError),
        (typed(7, 2**27) + field(4, b"\1a"), tfr.CorruptRecordError),
        (typed(7, 1) + field(4, varint(2**30) + b"a"), tfr.CorruptRecordError),
    ],
)
def test_a_huge_declared_size_is_refused_before_memory_is_taken(payload, error):
    tracemalloc.start()
    try:
        with pytest.raises(error):
            tfdata.decode_tensor(payload)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


def test_the_size_limit_can_be_configured():
    with tfr.configure(max_record_bytes=80):
        assert tfdata.decode_tensor(typed(9, 10)).nbytes == 80
        with pytest.raises(tfr.LimitError, match="88 bytes"):
            tfdata.decode_tensor(typed(9, 11))
        with pytest.raises(tfr.LimitError, match="88 bytes"):
            tfdata.encode_tensor(np.arange(11))


def test_mutated_tensors_give_an_array_or_an_error_of_this_package():
    rng, outcomes = random.Random(0), set()
    with tfr.configure(max_record_bytes=1 << 20):
        for dtype in DTYPES * 200:
            encoding = rng.choice(["content", "typed"])
            payload = bytearray(tfdata.encode_tensor(sample(dtype, (2, 2)), encoding=encoding))
            for _ in range(2):
                payload[rng.randrange(min(len(payload), 20))] = rng.randrange(256)
            try:
                outcomes.add(type(tfdata.decode_tensor(payload)))
            except tfr.TFRecordError as error:
                outcomes.add(type(error))
    assert outcomes >= {np.ndarray, tfr.CorruptRecordError, tfr.SchemaError}


def test_only_bfloat16_needs_ml_dtypes_and_nothing_needs_tensorflow():
    code = """
        import sys
        sys.modules["ml_dtypes"] = sys.modules["tensorflow"] = None
        import tfrecord_fs as tfr
        print(tfr.tfdata.decode_tensor(tfr.tfdata.encode_tensor([1.5])))
        try:
            tfr.tfdata.decode_tensor(b"\\x08\\x0e")
        except ImportError as error:
            print(error)
    """
    assert python(code).splitlines() == [
        "[1.5]",
        "NumPy has no bfloat16 of its own; install ml_dtypes",
    ]
