import operator
import os
import random
from array import array

import google_crc32c
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.processes import python
from tests.support.samples import flip, framed, noise
from tfrecord_fs._formats.framing import reference
from tfrecord_fs._formats.kernels import _framing as compiled

seeded = settings(derandomize=True, deadline=None, max_examples=200, database=None)
payloads = st.lists(st.binary(max_size=80), max_size=8)


@st.composite
def damaged_files(draw):
    data = draw(st.binary(max_size=5)) + framed(draw(payloads)) + draw(st.binary(max_size=20))
    if data and draw(st.booleans()):
        data = flip(data, draw(st.integers(0, len(data) - 1)))
    return data, draw(st.integers(0, min(len(data), 5)))


def test_the_c_kernels_are_the_default():
    from tfrecord_fs._formats.framing.kernels import kernels

    assert kernels is compiled


def test_the_crc_is_right_at_every_length_and_alignment():
    (data,) = noise(1, 5000)
    for start, end in [(end % 9, end) for end in range(9, 5000)]:
        assert compiled.crc32c(memoryview(data)[start:end]) == google_crc32c.value(data[start:end])
    assert compiled.crc32c(data[2000:], compiled.crc32c(data[:2000])) == compiled.crc32c(data)


def test_the_hash_of_keys_is_blake2b_at_every_length_and_alignment():
    (data,) = noise(1, 5000)
    starts = array("q", (size % 9 for size in [*range(520), 4097]))
    ends = array("q", (size % 9 + size for size in [*range(520), 4097]))
    assert compiled.hash_slices(data, starts, ends) == reference.hash_slices(data, starts, ends)


def test_the_crc_without_hardware_is_the_same():
    code = """
        from tfrecord_fs._formats.framing.kernels import kernels
        print(kernels.CRC, kernels.crc32c(bytes(range(251)) * 20))
    """
    printed = python(code, env={**os.environ, "TFRECORD_FS_KERNELS": "portable"})
    assert printed == f"software {google_crc32c.value(bytes(range(251)) * 20)}"


@seeded
@given(damaged_files(), st.sampled_from([0, 40, 2**62]), st.integers(0, 3))
@pytest.mark.slow
def test_scan_and_find_equal_the_reference(file, limit, checks):
    assert compiled.scan(*file, limit, checks) == reference.scan(*file, limit, checks)
    assert compiled.find(*file) == reference.find(*file)


@seeded
@given(payloads, st.integers(0, 10_000))
@pytest.mark.slow
def test_framing_and_checking_equal_the_reference(payloads, at):
    data = framed(payloads)
    assert compiled.frame(payloads) == reference.frame(payloads) == data
    starts, ends, _ = compiled.scan(data, 0, 2**62, 3)
    frames = (
        array("q", (n - 12 for n in array("q", starts))),
        array("q", (n + 4 for n in array("q", ends))),
    )
    for kernels in (compiled, reference):
        assert kernels.slices(data, starts, ends) == payloads
        assert list(kernels.iter_slices(data, starts, ends)) == payloads
        backwards = array("q", reversed(range(len(payloads))))
        assert kernels.pick(payloads, backwards) == payloads[::-1]
        assert kernels.frame_slices(data, starts, ends) == data
        assert kernels.first_bad_frame(data, *frames) == -1
        if data:
            hit = sum(end <= at % len(data) for end in frames[1])
            assert kernels.first_bad_frame(flip(data, at % len(data)), *frames) == hit


@pytest.mark.parametrize("kernels", [compiled, reference])
@pytest.mark.parametrize("function", ["slices", "iter_slices", "frame_slices", "first_bad_frame"])
@pytest.mark.parametrize(("start", "end"), [(-1, 2), (3, 2), (0, 5), (2**62, 2**62)])
def test_a_slice_outside_the_buffer_is_refused(kernels, function, start, end):
    with pytest.raises(ValueError, match="outside"):
        getattr(kernels, function)(b"abcd", array("q", [start]), array("q", [end]))


def test_hundreds_of_large_slices_among_small_ones_are_exact():
    data = random.Random(0).randbytes(30_000)
    starts = array("q", range(900))
    ends = array("q", (start + (20_000 if start % 2 else 9) for start in starts))
    assert compiled.slices(data, starts, ends) == reference.slices(data, starts, ends)


@pytest.mark.parametrize("kernels", [compiled, reference])
def test_picking_past_the_end_is_refused(kernels):
    with pytest.raises(IndexError):
        kernels.pick([b"a"], array("q", [0, 1]))
    with pytest.raises((TypeError, ValueError)):
        kernels.pick([b"a"], bytes(12))  # one position and half of another


def test_slices_are_counted_down_and_the_last_one_frees_the_buffer():
    data = bytearray(b"abcd")
    slices = compiled.iter_slices(data, array("q", [0, 1]), array("q", [1, 4]))
    assert [(operator.length_hint(slices), next(slices)) for _ in "12"] == [(2, b"a"), (1, b"bcd")]
    data.clear()  # Python refuses this while the buffer is held.
    assert (operator.length_hint(slices), list(slices)) == (0, [])


def test_bounds_that_change_during_an_iteration_are_checked_again():
    ends = array("q", [1])
    slices = compiled.iter_slices(b"abcd", array("q", [0]), ends)
    ends[0] = 5
    with pytest.raises(ValueError, match="outside"):
        next(slices)


@pytest.mark.slow
def test_without_the_kernels_the_reference_serves_with_a_warning(tmp_path):
    code = """
        import sys, warnings
        sys.modules["tfrecord_fs._formats.kernels._framing"] = None
        import tfrecord_fs as tfr
        with warnings.catch_warnings(record=True) as caught, tfr.RecordWriter(sys.argv[1]) as out:
            out.write_many([b"a", b"b"])
        print(tfr.open_dataset(sys.argv[1])[1], "without its C kernels" in str(caught[0].message))
    """
    assert python(code, tmp_path / "a.gz") == "b'b' True"


def test_the_c_kernel_frames_only_a_list():
    with pytest.raises(TypeError, match="must be a list"):
        compiled.frame((b"a",))
