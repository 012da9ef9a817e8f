"""Examples as mappings."""

import json
import math
import pickle
import random

import numpy as np
import pytest

import tfrecord_fs as tfr
from tests.support import examples as ex
from tests.support.processes import python
from tfrecord_fs._formats.example import mappings, messages
from tfrecord_fs._formats.example.json_form import from_json_value, to_json
from tfrecord_fs._formats.example.mappings import decode_ordinary, feature_values
from tfrecord_fs._formats.example.payloads import pack

pytestmark = pytest.mark.usefixtures("backend")


def test_the_encoding_is_the_ordinary_one_in_name_order():
    assert tfr.encode_example({"a": [1]}).hex() == "0a0c0a0a0a016112051a030a0101"
    assert tfr.encode_example({"b": 1.5, "a": "é"}) == ex.example(a=["é".encode()], b=[1.5])


@pytest.mark.parametrize(
    ("value", "decoded"),
    [
        (True, [1]),
        ((-(2**63), 2**63 - 1), [-(2**63), 2**63 - 1]),
        ([1, 2.5], [1.0, 2.5]),
        (-math.inf, [-math.inf]),
        (bytearray(b"a\0"), [b"a\0"]),
        (memoryview(b"ab"), [b"ab"]),
        (["a", b"\xff"], [b"a", b"\xff"]),
        ([], []),
        (range(3), [0, 1, 2]),
        (np.float32(0.5), [0.5]),
        ([np.int8(1), np.True_], [1, 1]),
        (np.arange(4).reshape(2, 2).T, [0, 2, 1, 3]),
        (np.array(["a", "bc"]), [b"a", b"bc"]),
        ([[1], [], [2, 3]], [[1], [], [2, 3]]),
        ([np.ones(2), np.zeros(1)], [[1.0, 1.0], [0.0]]),
    ],
)
def test_values_come_back_as_lists(value, decoded):
    assert repr(tfr.decode_example(tfr.encode_example({"x": value, "no": None}))) == repr(
        {"x": decoded}
    )


def test_an_empty_array_keeps_its_kind():
    assert tfr.encode_example({"x": np.zeros(0)}) == ex.example(x=ex.feature([], float))


def test_a_feature_message_is_taken_as_it_is():
    feature = tfr.Example.FromString(ex.example(x=[4, 5])).features.feature["x"]
    assert tfr.encode_example({"y": feature}) == ex.example(y=[4, 5])


@pytest.mark.parametrize(
    "value", [2**63, 1e39, [1, b"a"], [1, None], {1: 1}, [[[1]]], [1, [2]], 1j, "\ud800", {1}]
)
def test_an_impossible_value_names_its_feature(value):
    with pytest.raises(tfr.SchemaError, match="'bad'"):
        tfr.encode_example({"good": 1, "bad": value})


def test_a_name_must_be_a_string():
    with pytest.raises(tfr.SchemaError, match="string, not 7"):
        tfr.encode_example({"a": 1, 7: 1})


@pytest.mark.parametrize("seed", range(10))
def test_every_valid_encoding_gives_its_meaning(seed):
    for payload, meaning in zip(*ex.random_records(random.Random(seed), 50, 0.2), strict=True):
        expected = {name: values or [] for name, values in meaning.items()}
        if "steps" in expected:
            expected["steps"] = [step or [] for step in expected["steps"]]
        assert tfr.decode_example(payload) == expected
        assert feature_values(payload, "a") == expected.get("a")
        assert tfr.encode_example(expected) == messages.encode(expected)


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (ex.example(a=[1])[:-1], "malformed"),
        (ex.example(a=[1]) + b"\0", "malformed"),
        (ex.example(a=ex.field(2, ex.field(1, b"12345"))), "malformed"),
        (ex.example(a=ex.field(3, ex.field(1, b"\x01\x80"))), "malformed"),
        (ex.example(a=ex.field(3, ex.field(1, b"\x80" * 10 + b"\x01"))), "malformed"),
        (ex.field(1, ex.field(1, ex.field(1, b"\xff") + ex.field(2, b""))), "malformed"),
        (b"\x09" + bytes(8) + b"\x10\x01", "TensorBoard"),
        (ex.field(1, ex.example(a=[1])), "ExampleListWithContext"),
        (ex.field(7, b"chr1"), "another protobuf message"),
    ],
)
def test_other_payloads_are_refused_with_the_cause(payload, cause):
    with pytest.raises(tfr.CorruptRecordError, match=f"not an Example.*{cause}"):
        tfr.decode_example(payload)


@pytest.mark.parametrize("unusual", [0, 0.2])
def test_a_batch_decodes_as_its_records_do(unusual):
    payloads, _ = ex.random_records(random.Random(0), 50, unusual)
    decoded = decode_ordinary(pack(payloads))
    assert (None in decoded) == bool(unusual or mappings.kernels is None)
    for features, payload in zip(decoded, payloads, strict=True):
        assert features in (None, messages.decode(payload))


def test_a_name_cannot_be_both_a_feature_and_a_feature_list():
    with pytest.raises(tfr.SchemaError, match="'a' is both"):
        tfr.decode_example(ex.example(a=[1]) + ex.feature_lists(a=[[2]]))


def test_the_number_of_features_is_limited():
    mapping = {"a": [1], "b": [2], "c": [3]}
    with tfr.configure(max_features=2):
        with pytest.raises(tfr.LimitError, match="max_features"):
            tfr.encode_example(mapping)
        with pytest.raises(tfr.LimitError, match="max_features"):
            tfr.decode_example(ex.example(**mapping))


def test_an_example_over_2_gib_fails_at_once():
    with pytest.raises(tfr.LimitError, match=r"'x'.*2 GiB"):
        tfr.encode_example({"x": bytes(2**31)})


def test_messages_can_be_pickled():
    message = tfr.SequenceExample.FromString(ex.example(a=[1]) + ex.feature_lists(b=[[2.0]]))
    assert pickle.loads(pickle.dumps(message)) == message


def test_decoding_imports_neither_numpy_nor_pyarrow():
    code = """
        import sys, tfrecord_fs as tfr
        tfr.decode_example(tfr.encode_example({"a": 1}))
        print({"numpy", "pyarrow"} & set(sys.modules))
    """
    assert python(code) == "set()"


def test_the_json_form_is_strict_and_loses_nothing():
    features = {"b": [b"text", b"\xff"], "f": [[math.nan, -math.inf], [0.5]], "i": [2**63 - 1]}
    text = json.dumps(to_json(features), allow_nan=False)
    assert '["text", {"base64": "/w=="}]' in text
    assert repr(from_json_value(json.loads(text))) == repr(features)


def test_a_null_in_an_arrow_array_is_refused():
    import pyarrow as pa

    with pytest.raises(tfr.SchemaError, match="feature 'x'"):
        tfr.encode_example({"x": pa.array([1, None])})
