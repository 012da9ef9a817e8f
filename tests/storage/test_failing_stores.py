"""Stores that fail, through the proxy in front of each test server."""

import copy
import gc
import gzip
import itertools
import os
import random
import signal
import subprocess
import sys
import textwrap
import threading
import time

import pytest

import tfrecord_fs as tfr
from tests.support.samples import framed, noise, records
from tfrecord_fs._storage.connect import connect

RECORDS = noise(240, 80_000)
DATA = framed(RECORDS)
FAULTS = ["503", "reset", "cut", "stall"]


@pytest.fixture(autouse=True)
def impatient():
    with tfr.configure(stall_seconds=2):
        yield


def one_in(count, faults):
    """Every so many requests fail, with each of the faults in turn."""
    requests, kinds = itertools.count(1), itertools.cycle(faults)
    return lambda request: next(kinds) if next(requests) % count == 0 else None


def once(fault, when):
    matching = itertools.count()
    return lambda request: fault if when(request) and next(matching) == 0 else None


@pytest.mark.slow
def test_reading_is_exact_while_one_request_in_ten_fails(remote):
    for number in range(12):
        data = framed(RECORDS[20 * number :][:20])
        remote.put(f"{number:02d}", gzip.compress(data, 1) if number % 2 else data)
    remote.proxy.fault = one_in(10, FAULTS)
    assert list(tfr.read_records(remote.url(), **remote.options)) == RECORDS
    dataset = tfr.open_dataset(remote.url(), **remote.options)
    order = random.Random(0).sample(range(240), 80)
    assert dataset.take(order) == [RECORDS[i] for i in order]
    assert len(remote.requests()) > 40


@pytest.mark.parametrize(
    "fault", ["503", "reset", "cut", "lost", pytest.param("stall", marks=pytest.mark.slow)]
)
@pytest.mark.sweep
def test_writing_and_indexing_are_exact_while_every_third_request_fails(bucket, fault):
    bucket.proxy.fault = one_in(3, [fault])
    bucket.proxy.fault(None)
    with tfr.RecordWriter(bucket.url("a"), **bucket.options) as writer:
        writer.write_many(RECORDS)
    assert bucket.get("a") == DATA
    assert not bucket.unfinished_uploads()
    url = bucket.put("b", framed(RECORDS[:3]))
    assert tfr.build_index(url, **bucket.options)[0].records == 3


def test_a_retry_repeats_only_its_own_range(remote):
    url = remote.put("a", DATA)
    remote.proxy.fault = once("cut", lambda r: r.range and not r.range.startswith("bytes=0-"))
    assert list(tfr.read_records(url, **remote.options)) == RECORDS
    ranges = [request.range for request in remote.requests() if request.range]
    assert len(ranges) == len(set(ranges)) + 1


def test_a_whole_download_that_breaks_off_resumes(http):
    url = http.put("a", DATA)
    cut = once("cut", lambda request: not request.range)
    http.proxy.fault = lambda request: cut(request) or "ignore-range"
    assert list(tfr.read_records(url)) == RECORDS


@pytest.mark.parametrize("fault", ["503", "reset", pytest.param("stall", marks=pytest.mark.slow)])
@pytest.mark.sweep
def test_retries_back_off_and_end(remote, fault):
    dataset = tfr.open_dataset(remote.put("a", framed([b"a"])), **remote.options)
    dataset[0]
    times = []
    remote.proxy.fault = lambda request: times.append(time.monotonic()) or fault
    with (
        tfr.configure(retry_seconds=1.5),
        pytest.raises(OSError, match="/a: the store still failed"),
    ):
        dataset[0]
    assert 2 <= len(times) <= 14
    assert times[-1] - times[0] < 5
    assert max(b - a for a, b in itertools.pairwise(times)) > 0.2


@pytest.mark.parametrize("codec", ["none", "gzip"])
@pytest.mark.parametrize("nth", [0, 3])
@pytest.mark.sweep
def test_one_wrong_byte_is_fetched_again_before_it_is_called_damage(remote, codec, nth):
    payloads = records(20_000, 400)
    url = remote.put(
        "a", gzip.compress(framed(payloads), 1) if codec == "gzip" else framed(payloads)
    )

    def garble(nth):
        reads = itertools.count()
        is_data = lambda r: r.range and r.range != "bytes=0-0" and not r.is_index  # noqa: E731
        remote.proxy.fault = once("garble", lambda r: is_data(r) and next(reads) == nth)

    for on_error in ("raise", "skip"):
        garble(nth)
        assert list(tfr.read_records(url, on_error=on_error, **remote.options)) == payloads
    garble(nth)
    dataset = tfr.open_dataset(url, **remote.options)
    assert len(dataset) == 20_000
    garble(0)
    assert dataset.take(range(500, 9000)) == payloads[500:9000]
    garble(0)
    assert dataset[77] == payloads[77]


def test_an_object_replaced_during_a_read_is_an_error_and_never_a_mix(store):
    url = store.put("a", DATA)
    stream = tfr.read_records(url, on_error="skip", **store.options)
    seen = [next(stream)]
    store.put("a", framed(RECORDS[::-1]))
    with pytest.raises(tfr.StaleIndexError):
        seen.extend(stream)
    assert seen == RECORDS[: len(seen)]


@pytest.mark.slow
@pytest.mark.parametrize("work", ["stream", "view", "table"])
def test_a_dropped_iterator_leaves_no_download_and_no_thread(remote, work):
    examples = [tfr.encode_example({"a": record}) for record in RECORDS]
    dataset = tfr.open_dataset(remote.put("a", framed(examples)), **remote.options)
    len(dataset)
    remote.proxy.fault = lambda request: "slow"
    with tfr.configure(concurrency=2):
        iterator = {
            "stream": lambda: iter(dataset),
            "view": lambda: iter(dataset.shuffle(0)),
            "table": lambda: iter(
                tfr.read_batches(remote.url("a"), batch_size=2, **remote.options)
            ),
        }[work]()
        for _ in range(5):
            next(iterator)
        del iterator
        gc.collect()
        assert not [thread for thread in threading.enumerate() if "tfrecord" in thread.name]
        time.sleep(0.3)
        remote.requests()
        time.sleep(0.6)
    assert remote.requests() == []


@pytest.mark.parametrize(
    "work",
    [
        "list(tfr.read_records(url, **options))",
        pytest.param("len(tfr.open_dataset(url, **options))", marks=pytest.mark.slow),
        pytest.param("tfr.verify(url, **options)", marks=pytest.mark.slow),
        pytest.param("tfr.read_table(url, **options)", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_ctrl_c_stops_a_stalled_read_within_a_second(s3, work):
    for name in "abc":
        s3.put(name, framed([tfr.encode_example({"a": record}) for record in RECORDS[:20]]))
    stalled = threading.Event()
    s3.proxy.fault = lambda r: stalled.set() or "stall" if r.range and not r.is_index else None
    code = f"""
        import tfrecord_fs as tfr
        url, options = {s3.url()!r}, {s3.options!r}
        try:
            {work}
        except KeyboardInterrupt:
            print("stopped", flush=True)
    """
    command = [sys.executable, "-c", textwrap.dedent(code)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert stalled.wait(60)
        start = time.monotonic()
        process.send_signal(signal.SIGINT)
        assert process.stdout.readline() == b"stopped\n"
        assert time.monotonic() - start < 1
        assert process.wait(8) == 0


def test_uploads_whose_start_is_never_answered_hold_no_bytes(s3):
    s3.proxy.fault = lambda r: "lost" if r.method == "POST" and "uploads" in r.query else None
    with tfr.configure(retry_seconds=0.3), pytest.raises(ConnectionError):
        tfr.RecordWriter(s3.url("a"), **s3.options).write_many(RECORDS)
    assert s3.names() == []
    assert {request.method for request in s3.requests()} <= {"POST", "HEAD", "GET"}


def test_a_lost_answer_never_aborts_the_upload_of_another_process(s3):
    """One rival starts before ours, and one while our answer is being lost. Neither has a part."""
    where = {"Bucket": "bucket", "Key": f"{s3.path}/a".partition("/")[2]}
    rivals = []

    def start_rival():
        rivals.append(s3.fs.call_s3("create_multipart_upload", **where)["UploadId"])

    start_rival()
    lose = once("lost", lambda request: request.method == "POST" and "uploads" in request.query)
    s3.proxy.fault = lambda request: (fault := lose(request)) and (start_rival() or fault)
    with tfr.RecordWriter(s3.url("a"), **s3.options) as writer:
        writer.write_many(RECORDS[:110])
    assert s3.get("a") == framed(RECORDS[:110])
    assert len(rivals) == 2
    assert set(rivals) <= {upload["UploadId"] for upload in s3.unfinished_uploads()}


def test_a_forked_child_never_aborts_its_parents_upload(bucket, monkeypatch):
    store, path = connect(bucket.url("a"), bucket.storage_options)
    upload = store.upload(path)
    upload.write(DATA)
    upload.finish()
    in_child = copy.copy(upload)
    if bucket.kind == "s3":
        in_child._target = copy.copy(upload._target)
    with monkeypatch.context() as patch:
        patch.setattr(os, "getpid", lambda: -1)
        in_child.abort()
    upload.commit()
    assert bucket.get("a") == DATA
