"""Random types and payloads give the values that protobuf parses, and are written back exactly."""

import random

import pytest

from tests.support.messages import (
    decode,
    expected_row,
    random_payload,
    random_type,
    rows_of,
    stable,
)
from tfrecord_fs._formats.example.payloads import unpack
from tfrecord_fs._formats.message import decoding, reference
from tfrecord_fs._formats.message.encoding import encode_batch

pytestmark = [
    pytest.mark.parametrize("syntax", ["proto2", "proto3", "editions"]),
    pytest.mark.parametrize(
        "seeds", [range(12), pytest.param(range(12, 400), marks=pytest.mark.slow)], ids=str
    ),
]


def cases(syntax, seeds, unknown):
    for seed in seeds:
        rng = random.Random(f"{syntax} {seed}")
        message = random_type(rng, syntax)
        payloads = [random_payload(rng, message.descriptor, unknown) for _ in range(6)]
        yield rng, message, [*payloads, b""]


def test_columns_hold_what_protobuf_parses(backend, syntax, seeds):
    for _, message, payloads in cases(syntax, seeds, unknown=0.2):
        expected = [expected_row(message.parse(payload)) for payload in payloads]
        assert rows_of(decode(message, payloads)[1], message.descriptor) == expected
        # One odd record can send a whole batch to the reference, so each is also decoded alone.
        for payload, row in zip(payloads, expected, strict=True):
            assert rows_of(decode(message, [payload])[1], message.descriptor) == [row]


def test_one_chosen_column_has_the_values_of_the_whole_table(backend, syntax, seeds):
    for rng, message, payloads in cases(syntax, seeds, unknown=0):
        name = rng.choice(list(message.descriptor.fields_by_name))
        expected = [{name: expected_row(message.parse(payload))[name]} for payload in payloads]
        assert rows_of(decode(message, payloads, [name])[1], message.descriptor) == expected


def test_the_kernel_needs_no_reference_for_what_protobuf_writes(syntax, seeds, monkeypatch):
    if decoding.kernels is None:
        pytest.skip("the C kernel is not in use")
    monkeypatch.setattr(reference, "column_of", None)
    monkeypatch.setattr(decoding, "parse", None)
    for _, message, payloads in cases(syntax, seeds, unknown=0):
        parsed = list(map(message.parse, payloads))
        batch = decode(message, list(map(stable, parsed)))[1]
        assert rows_of(batch, message.descriptor) == list(map(expected_row, parsed))


def test_a_row_is_written_back_whole_unless_it_has_unknown_fields(backend, syntax, seeds):
    for _, message, payloads in cases(syntax, seeds, unknown=0.1):
        decoded, batch = decode(message, payloads)
        written = list(unpack([encode_batch(message, batch[1:])]))
        for before, after, has_unknown in zip(
            payloads[1:], written, decoded.has_unknown[1:], strict=True
        ):
            before, after = message.parse(before), message.parse(after)
            assert expected_row(after) == expected_row(before)
            assert (stable(after) != stable(before)) == has_unknown
