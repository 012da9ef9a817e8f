"""Examples to and from Arrow arrays, with the kernels held to the reference."""

import random

import pyarrow as pa
import pytest

import tfrecord_fs as tfr
from tests.support import examples as ex
from tests.support.sweeps import sweep
from tfrecord_fs._formats.example import decoding, protos, reference
from tfrecord_fs._formats.example.encoding import encode_columns
from tfrecord_fs._formats.example.payloads import RecordRef, pack, unpack
from tfrecord_fs._formats.example.stored import store

needs_kernels = pytest.mark.skipif(decoding.kernels is None, reason="the C kernels are not in use")


def decode(payloads, names=None, **options):
    return decoding.decode_payloads(
        [pack(payloads[:3]), pack(payloads[3:])], RecordRef, names, **options
    )


def as_lists(array):
    array.validate(full=True)
    return [x if x is None or isinstance(x, list) else [x] for x in array.to_pylist()]


@pytest.mark.parametrize("unusual", [0, 0.1])
@pytest.mark.parametrize("seed", sweep(range(15), 4))
def test_every_valid_encoding_gives_its_meaning(backend, seed, unusual):
    payloads, meanings = ex.random_records(random.Random(seed), 40, unusual)
    arrays = decode(payloads).arrays
    assert arrays.keys() == set().union(*meanings)
    for name, array in arrays.items():
        assert as_lists(array) == [meaning.get(name) for meaning in meanings]


@needs_kernels
@pytest.mark.parametrize("seed", range(15))
def test_ordinary_records_in_any_order_never_need_protobuf(seed, monkeypatch):
    payloads, _ = ex.random_records(random.Random(seed), 40)
    expected = reference.decode_with_protobuf(payloads, RecordRef, None)
    monkeypatch.setattr(protos, "_parse_record", None)
    decoded = decode(payloads)
    assert decoded.arrays == expected[1]
    assert {name: x[:2] for name, x in decoded.types.items()} == {
        name: x[:2] for name, x in expected[0].items()
    }


def outcome(function):
    try:
        return {name: repr(array.to_pylist()) for name, array in function().items()}
    except tfr.TFRecordError as error:
        return type(error)


@needs_kernels
@pytest.mark.parametrize("name", ["", "a", "b" * 12, "c" * 13, "image/object/bbox/xmin"])
@pytest.mark.parametrize(
    "values", sweep([[1, 300], [0.5], [b"xy"], [5], [2**50], [-1], [0.5, 2.0], [b""]], 3)
)
def test_a_flipped_bit_among_like_records_gets_protobufs_verdict(name, values):
    sound = ex.example(**{name: values, "z": [7]})
    for bit in range(8 * len(sound)):
        damaged = bytearray(sound)
        damaged[bit // 8] ^= 1 << bit % 8
        payloads = [sound, bytes(damaged), sound]
        assert outcome(lambda p=payloads: decode(p).arrays) == outcome(
            lambda p=payloads: reference.decode_with_protobuf(p, RecordRef, None)[1]
        )


ODD_RECORDS = {
    "missing": ex.example(a=[1], c=[b"x"]),
    "empty": ex.example(a=[1], b=[], c=[b"x"]),
    "several": ex.example(a=[1, 2], b=[0.5, 1.5], c=[b"x", b"y"]),
    "long": ex.example(a=[-1], b=[0.5], c=[bytes(200)]),
    "another order": ex.example(c=[b"x"], b=[0.5], a=[1]),
    "another feature": ex.example(a=[1], ab=[2], b=[0.5], c=[b"x"]),
    "another kind": ex.example(a=[1], b=[2], c=[b"x"]),
    "twice": ex.example(a=[1], b=[0.5], c=[b"x"]) + ex.example(a=[9]),
    "no features": b"",
    "no Example": b"\xff",
}


@needs_kernels
@pytest.mark.parametrize("odd", ODD_RECORDS)
def test_one_odd_record_anywhere_among_like_ones_is_exact(odd):
    """The kernels take like records 32 at a time, and keep a column's first numbers apart."""
    like = [ex.example(a=[7**i % 2**56], b=[i / 4], c=[b"x" * (i % 20)]) for i in range(110)]
    for row in (0, 1, 2, 3, 34, 35, 36, 50, 66, 67, 109, 110):
        payloads = [*like[:row], ODD_RECORDS[odd], *like[row:]]
        assert outcome(lambda p=payloads: decode(p).arrays) == outcome(
            lambda p=payloads: reference.decode_with_protobuf(p, RecordRef, None)[1]
        )


@pytest.mark.parametrize("longest", [7, 14, 21, 28, 29, 63])
def test_long_lists_of_integers_are_exact(backend, longest):
    rng = random.Random(longest)
    lists = [[rng.getrandbits(rng.randint(1, longest)) for _ in range(n)] for n in range(300)]
    arrays = decode([ex.example(a=numbers) for numbers in lists[1:]]).arrays
    assert arrays["a"].to_pylist() == lists[1:]


@pytest.mark.parametrize("name_bytes", [1, 12, 13, 118, 119, 120, 130])
def test_entries_on_both_sides_of_a_one_byte_length_are_exact(backend, name_bytes):
    name, values = "n" * name_bytes, [bytes([size]) * size for size in range(140)]
    payloads = [ex.example(**{name: [value]}) for value in values]
    assert decode(payloads).arrays[name].to_pylist() == values


@pytest.mark.parametrize("longest", [0, 16, 17, 31, 40])
def test_short_bytes_are_exact_whether_or_not_they_outgrow_their_room(backend, longest):
    """The kernels keep 16 bytes a row for a column's first values, and lay out the rest later."""
    rng = random.Random(longest)
    values = [b"", *(rng.randbytes(rng.randint(0, longest)) for _ in range(300))]
    arrays = decode([ex.example(a=[value], b=[1]) for value in values]).arrays
    assert arrays["a"].to_pylist() == values


@needs_kernels
@pytest.mark.parametrize("name_bytes", [0, 1, 27, 28, 29, 119])
def test_entries_of_every_short_size_encode_as_the_reference_does(name_bytes):
    edges = [sign * (2**bits + step) for bits in range(63) for step in (-1, 0) for sign in (1, -1)]
    sizes = range(len(edges))
    for array in (
        pa.array(edges),
        pa.array([[1] * size for size in sizes]),
        pa.array([[0.5] * size for size in sizes], pa.list_(pa.float32())),
        pa.array([b"x" * size for size in sizes]),
        pa.array([[b"x"] * size for size in sizes]),
    ):
        columns = {"n" * name_bytes: store(array)}
        encoded = [bytes(payload) for payload in unpack([encode_columns(columns, len(array))])]
        assert encoded == reference.encode_rows(columns, len(array))


@needs_kernels
@pytest.mark.parametrize("seed", sweep(range(10), 3))
def test_damaged_records_get_protobufs_verdict(seed):
    rng = random.Random(seed)
    for payload in ex.random_records(rng, 300)[0]:
        damaged = bytearray(payload)
        damaged[min(int(rng.expovariate(0.03)), len(damaged) - 1)] ^= 1 << rng.randrange(8)
        assert outcome(lambda p=damaged: decode([p]).arrays) == outcome(
            lambda p=damaged: reference.decode_with_protobuf([p], RecordRef, None)[1]
        )


@pytest.mark.parametrize("seed", range(10))
def test_a_slice_of_what_was_decoded_encodes_as_the_reference_does(backend, seed):
    payloads, _ = ex.random_records(random.Random(seed), 40)
    arrays = {name: array[5:] for name, array in sorted(decode(payloads).arrays.items())}
    columns = {name: store(array) for name, array in arrays.items()}
    encoded = [bytes(payload) for payload in unpack([encode_columns(columns, 35)])]
    assert encoded == reference.encode_rows(columns, 35)
    for name, array in decode(encoded).arrays.items():
        assert as_lists(array) == as_lists(arrays[name])


def test_integers_of_every_length_are_exact(backend):
    numbers = [
        sign * (2**bits + step) for bits in range(63) for step in (-1, 0) for sign in (1, -1)
    ]
    arrays = decode(
        [ex.example(one=[n], all=numbers[: i + 2]) for i, n in enumerate(numbers)]
    ).arrays
    assert arrays["one"].to_pylist() == numbers
    assert arrays["all"][-1].as_py() == numbers


@needs_kernels
def test_features_that_are_not_wanted_are_not_decoded():
    payload = ex.example(a=[1], damaged=ex.field(2, ex.field(1, b"12345")))
    assert decode([payload], {"a", "absent"}).arrays == {"a": pa.array([1])}


def test_two_kinds_name_both_records(backend):
    with pytest.raises(tfr.SchemaError, match=r"'a' is an int64_list in record 1 .* in record 4"):
        decode([b"", ex.example(a=[1]), b"", b"", ex.example(a=[1.0])])


def test_skipped_records_are_listed(backend):
    decoded = decode([ex.example(a=[1]), b"\xff", ex.example(a=[2])], skip_errors=True)
    assert decoded.arrays["a"].to_pylist() == [1, 2]
    assert [error.record for error in decoded.errors] == [1]
    assert decoded.locate(1).record == 2


def test_the_number_of_features_is_limited(backend):
    with tfr.configure(max_features=2), pytest.raises(tfr.LimitError, match="max_features"):
        decode([ex.example(**{name: [1]}) for name in "abc"])


@needs_kernels
def test_the_kernels_refuse_misaligned_offsets_and_what_is_no_tuple():
    kernels, offsets = decoding.kernels, memoryview(bytes(17))[1:]
    with pytest.raises(ValueError, match="do not fit"):
        kernels.encode_columns(
            ((b"a", 3, None, offsets, None, None, None, b""),), 1, pa.allocate_buffer
        )
    with pytest.raises(TypeError):
        kernels.encode_columns((None,), 1, pa.allocate_buffer)
    with pytest.raises(TypeError):
        kernels.decode_columns((None,), None, 1, pa.allocate_buffer, True)
