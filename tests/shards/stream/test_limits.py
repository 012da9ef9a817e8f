"""Hostile sizes meet a quick LimitError, in a process with a cap on memory and on CPU time."""

import gzip
import struct
import sys
import tracemalloc

import pytest

import tfrecord_fs as tfr
from tests.support.processes import python
from tests.support.samples import flip, framed, header
from tfrecord_fs._shards.index.container import Container, Page, pack

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="caps memory with RLIMIT_DATA")


def outcome(work, url):
    return python(
        f"""
        import resource, sys, tfrecord_fs as tfr
        tfr.open_dataset, tfr.verify
        in_use = int(open("/proc/self/status").read().split("VmData:")[1].split()[0]) << 10
        resource.setrlimit(resource.RLIMIT_DATA, (in_use + (300 << 20),) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
        url = sys.argv[1]
        try:
            {work}
        except tfr.TFRecordError as error:
            print(type(error).__name__)
        """,
        url,
    )


@pytest.mark.parametrize(
    "work",
    [
        "list(tfr.read_records(url))",
        "list(tfr.read_records(url, on_error='skip'))",
        "len(tfr.open_dataset(url))",
    ],
)
@pytest.mark.sweep
def test_a_header_that_claims_two_to_the_sixty(local, work):
    assert outcome(work, local.put("a", framed([b"a"]) + header(2**60) + bytes(99))) == "LimitError"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "on_error", "error"),
    [
        (header(10**10), "raise", "LimitError"),
        (b"", "raise", "CorruptRecordError"),
        (b"", "skip", "LimitError"),
    ],
    ids=["as a record", "as no record", "as damage to skip"],
)
def test_ten_gigabytes_of_zeros_in_a_small_gzip(local, start, on_error, error):
    url = local.put("a", gzip.compress(start) + gzip.compress(bytes(10**7)) * 1000)
    assert outcome(f"list(tfr.read_records(url, on_error={on_error!r}))", url) == error


@pytest.mark.parametrize(
    ("facts", "pages"),
    [
        ({"records": 2**60}, {}),
        ({"records": 2**40}, {}),
        ({"plain_size": 2**50}, {}),
        ({}, {"lengths": [Page(0, b"x", 2**32 - 1)]}),
        ({}, {"restarts": [Page.of(0, struct.pack("<Q", 2**60))]}),
        ({}, {"restarts": [Page.of(0, struct.pack("<5Q", 1, 0, 80, 2**60, 0))]}),
    ],
)
@pytest.mark.sweep
def test_an_index_with_wild_numbers_and_right_checksums(local, facts, pages):
    url = local.put("a", gzip.compress(framed([b"a", b"b"])))
    tfr.build_index(url)
    sound = Container(url, "index", local.get("_tfrindex/a.tfri"))
    wild = pack("index", sound.facts | facts, {**sound.sections(), **pages})
    local.put("_tfrindex/a.tfri", wild)
    assert outcome("tfr.open_dataset(url)[1]", url) == "LimitError"
    assert tfr.build_index(url)[0].action == "built"


def peak_bytes(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_verify_holds_no_large_record(local, suffix):
    payloads = [b"small"] * 1000 + [bytes(24 << 20), b"small"]
    for name in "ab":
        with tfr.RecordWriter(local.url(name + suffix), build_index=True) as writer:
            writer.write_many(payloads)
    verify = tfr.verify
    report, peak = peak_bytes(lambda: verify(local.url()))
    assert [(file.records, file.index) for file in report.files] == [(1002, "sound")] * 2
    assert peak < 16 << 20


def test_verify_holds_one_damaged_large_record_at_a_time(local):
    size = 24 << 20
    damaged = gzip.compress(flip(framed([b"first", bytes(size), b"last"]), 1000), 1)
    urls, verify = [local.put(name, damaged) for name in "abcd"], tfr.verify
    with tfr.configure(threads=4):
        report, peak = peak_bytes(lambda: verify(urls))
    assert [(file.records, len(file.errors)) for file in report.files] == [(2, 1)] * 4
    assert peak < 2 * size + (24 << 20)
