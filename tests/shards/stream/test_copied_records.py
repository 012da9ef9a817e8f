"""Damaged compressed streams can decode to copies of earlier frames. No reader may pass them on."""

import gzip
import io
import itertools
import lzma
import random

import pytest

import tfrecord_fs as tfr
from tests.support.samples import flip, framed

DISTINCT = [b"%d" % i + b"hello" * (i * i % 9) for i in range(600)]
LABELS = [b"label number %03d" % n for n in random.Random(0).choices(range(10), k=600)]


def flipped(memory, codec, payloads, count):
    with tfr.RecordWriter(memory.url("a"), compression=codec) as writer:
        writer.write_many(payloads)
    sound, rng = memory.get("a"), random.Random(codec)
    for _ in range(count):
        yield io.BytesIO(flip(sound, rng.randrange(20, len(sound)), rng.randrange(8)))


def before_the_error(source):
    given = []
    try:
        given.extend(tfr.read_records(source))
    except tfr.CorruptRecordError as error:
        return given, error
    return given, None


@pytest.mark.parametrize("payloads", [DISTINCT, LABELS], ids=["distinct", "labels"])
@pytest.mark.parametrize("codec", ["gzip", "zlib", "bz2", "xz", "zstd", "lz4"])
@pytest.mark.sweep
def test_no_flipped_bit_gives_a_wrong_record_before_the_error(memory, codec, payloads):
    for damaged in flipped(memory, codec, payloads, 100):
        given, error = before_the_error(damaged)
        assert given == (payloads[: len(given)] if error else payloads)


@pytest.mark.parametrize("codec", ["gzip", "bz2", "xz", "zstd", "lz4", "snappy"])
@pytest.mark.sweep
def test_no_flipped_bit_makes_recovery_repeat_a_record(memory, codec):
    for damaged in flipped(memory, codec, DISTINCT, 50):
        kept = list(tfr.read_records(damaged, on_error=[].append))
        assert len(kept) == len(set(kept))
        assert set(kept) <= set(DISTINCT)


def test_a_reader_that_stops_early_gets_the_error_in_place_of_a_copy():
    payloads = LABELS * 100  # This is more than the look-ahead for data without repeats.
    stored = gzip.compress(framed(payloads), 0)
    damaged = stored.replace(
        framed(payloads[50:52]), framed([payloads[50], b"label number 777"]), 1
    )
    with pytest.raises(tfr.CorruptRecordError, match=r"trailer.*reading stopped at record"):
        list(itertools.islice(tfr.read_records(io.BytesIO(damaged)), 60))


@pytest.mark.parametrize("side", ["before", "after"])
def test_a_copy_on_either_side_of_the_damage_is_reported_and_a_real_repeat_is_kept(side):
    first, rest, copy = [*DISTINCT[:50], DISTINCT[3], DISTINCT[50]], DISTINCT[51:], DISTINCT[7:9]
    middle = framed(copy) + b"junk" if side == "before" else b"junk" + framed(copy)
    errors, damaged = [], lzma.compress(framed(first) + middle + framed(rest))[:-30]
    kept = list(tfr.read_records(io.BytesIO(damaged), on_error=errors.append))
    assert kept[:500] == (first + rest)[:500]
    assert [error.size for error in errors if "repeat" in str(error)] == [len(framed(copy))]


@pytest.mark.parametrize("damage", [lambda data: data[:-8], lambda data: data + b"garbage"])
def test_repeats_before_a_cut_or_in_a_checked_member_are_all_given(damage):
    given, error = before_the_error(io.BytesIO(damage(gzip.compress(framed(LABELS)))))
    assert given == LABELS
    assert error
