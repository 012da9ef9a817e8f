"""Each test names one kind of damage, and says exactly what is kept and what is reported."""

import itertools
import random

import pytest

import tfrecord_fs as tfr
from tests.support.samples import flip, framed, header, noise, records
from tfrecord_fs._formats.framing import recovery
from tfrecord_fs._formats.framing.block import RecordBlock
from tfrecord_fs._formats.framing.scanner import FrameScanner

RECORDS = [*records(12, 60), b"", *records(12, 20, seed=1)]
DATA = framed(RECORDS)
BOUNDS = list(itertools.accumulate((len(record) + 16 for record in RECORDS), initial=0))
INNER = [b"inner %d" % i for i in range(5)]


def scan(data, step=None, **options):
    step = step or len(data) or 1
    chunks = [data[at : at + step] for at in range(0, len(data), step)]
    items = list(FrameScanner(chunks, "f", **{"recover": True, **options}))
    kept = [record for item in items if isinstance(item, RecordBlock) for record in item.payloads()]
    return kept, [item for item in items if not isinstance(item, RecordBlock)]


def untouched(start, end):
    frames = zip(RECORDS, itertools.pairwise(BOUNDS), strict=True)
    return [record for record, (a, b) in frames if b <= start or a >= end]


@pytest.mark.parametrize("step", [*range(1, 40), 100, 1000])
def test_any_chunking_gives_the_same_records(step):
    assert scan(DATA, step) == (RECORDS, [])


@pytest.mark.parametrize("step", [7, None])
@pytest.mark.sweep
def test_a_flipped_bit_costs_exactly_its_record(step):
    for at in range(len(DATA)):
        kept, (error,) = scan(flip(DATA, at, at % 8), step, size=len(DATA))
        number = sum(bound <= at for bound in BOUNDS) - 1
        assert kept == untouched(at, at + 1)
        assert (error.record, error.offset, error.size) == (
            number,
            BOUNDS[number],
            len(RECORDS[number]) + 16,
        )
        assert not error.unsure


@pytest.mark.parametrize("size_known", [True, False])
@pytest.mark.sweep
def test_a_cut_end_costs_only_the_last_record(size_known):
    for size in set(range(len(DATA))) - set(BOUNDS):
        kept, (error,) = scan(DATA[:size], 50, size=size if size_known else None)
        assert kept == untouched(size, len(DATA))
        assert isinstance(error, tfr.TruncatedError)
        assert error.offset + error.size == size


@pytest.mark.parametrize("kind", ["zeros", "noise", "inserted", "removed"])
@pytest.mark.sweep
def test_every_untouched_record_survives_and_every_byte_is_accounted_for(kind):
    rng = random.Random(kind)
    for _ in range(1500):
        start = rng.randrange(len(DATA))
        end = start if kind == "inserted" else min(start + rng.randint(1, 300), len(DATA))
        filler = {
            "zeros": bytes(end - start),
            "noise": rng.randbytes(end - start),
            "inserted": rng.randbytes(rng.randint(1, 300)),
            "removed": b"",
        }[kind]
        data = DATA[:start] + filler + DATA[end:]
        kept, errors = scan(data, rng.choice([13, None]), size=rng.choice([len(data), None]))
        assert set(untouched(start, end)) <= set(kept)
        assert kept == [record for record in RECORDS if record in kept]
        assert len(framed(kept)) + sum(error.size for error in errors) == len(data)


@pytest.mark.parametrize("step", [1, 12, 24, 25, None])
def test_intact_payloads_that_spell_a_header_are_all_records(step):
    eight, sixteen = (n.to_bytes(8, "little") for n in (8, 16))
    payloads = [eight, eight, sixteen, b"", eight, framed([eight] * 3), eight, header(8), eight]
    assert scan(framed(payloads), step) == (payloads, [])


def test_zeros_between_records_are_one_range_and_not_empty_records():
    data = DATA[: BOUNDS[3]] + bytes(4096) + DATA[BOUNDS[3] :]
    for checksums in (True, False):
        kept, (error,) = scan(data, checksums=checksums)
        assert (kept, error.offset, error.size) == (RECORDS, BOUNDS[3], 4096)
        assert "zero-filled" in str(error)


@pytest.mark.parametrize("wrapping", [b"", b"around"])
def test_records_inside_a_payload_with_a_damaged_header_do_not_pass(wrapping):
    data = framed([b"first", wrapping + framed(INNER) + wrapping, b"last"])
    for at in range(21, 33):
        kept, (error,) = scan(flip(data, at))
        assert (kept, error.unsure) == ([b"first", b"last"], False)


def test_records_inside_a_damaged_or_cut_payload_do_not_pass():
    data = framed([b"first", framed(INNER), b"last"])
    for at in range(33, len(data) - 20):
        assert scan(flip(data, at))[0] == [b"first", b"last"]
        kept, errors = scan(data[:at])
        assert kept == [b"first"] or errors[0].unsure


def test_where_nothing_proves_the_boundary_the_report_is_unsure():
    data = framed([b"first", framed(INNER), b"last"])
    kept, errors = scan(data[:21] + b"x" * 20 + data[41:])
    assert kept == [b"first", *INNER[1:], b"last"]
    assert errors[0].unsure
    assert "unsure" in str(errors[0])


def test_without_recovery_the_first_report_ends_the_scan():
    kept, (error,) = scan(flip(DATA, BOUNDS[2] + 14), recover=False)
    assert (kept, error.size) == (RECORDS[:2], None)


@pytest.mark.parametrize("step", [5, None])
def test_valid_lengths_are_enough_when_checksums_are_off(step):
    data = b"".join(len(r).to_bytes(8, "little") + b"\1\2\3\4" + r + bytes(4) for r in RECORDS)
    assert scan(data, step, checksums=False) == (RECORDS, [])


@pytest.mark.parametrize(
    "garbage",
    [
        lambda size: noise(1, size)[0],
        bytes,
        lambda size: header(size // 3) * (size // 12),
        lambda size: (header(50_000) + b"x" * 1000) * (size // 1000),
    ],
    ids=["noise", "zeros", "headers", "overlapping frames"],
)
@pytest.mark.sweep
def test_recovery_looks_at_each_byte_a_bounded_number_of_times(garbage, monkeypatch):
    from tfrecord_fs._formats.framing.kernels import kernels

    monkeypatch.setattr(recovery, "_LOOKAHEAD", 1 << 14)
    looked = [0]

    def counting(function):
        def count(data, *arguments):
            looked[0] += len(data) if function.__name__ == "crc32c" else 100
            return function(data, *arguments)

        return count

    for name in ("crc32c", "find", "scan"):
        monkeypatch.setattr(kernels, name, counting(getattr(kernels, name)))
    size = 5_000_000
    kept, _ = scan(DATA + garbage(size) + framed(noise(40, size // 50)) + DATA, 1 << 16)
    assert kept[:25] == kept[-25:] == RECORDS
    assert looked[0] < 40 * size
