"""A payload that is no Example is given a name only if its fields bear the name out."""

import pytest

import tfrecord_fs as tfr
from tests.support.examples import field

TIME, STEP = b"\x09" + bytes(8), b"\x10\x01"


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (TIME + field(3, b"brain.Event:2"), "TensorBoard"),
        (TIME + STEP + field(5, field(1, field(1, b"loss"))), "TensorBoard"),
        (TIME * 3 + field(5, b"id"), "another protobuf message"),
        (TIME + field(5, b"id"), "another protobuf message"),
        (TIME + field(3, b"name"), "another protobuf message"),
        (TIME, "another protobuf message"),
        (field(1, field(1, field(1, field(1, b"text")))), "another protobuf message"),
    ],
)
def test_another_message_is_named_only_by_its_own_fields(payload, cause):
    with pytest.raises(tfr.CorruptRecordError, match=cause):
        tfr.decode_example(payload)
