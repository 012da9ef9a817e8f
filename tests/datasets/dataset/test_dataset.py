import asyncio
import bz2
import gzip
import multiprocessing
import pickle
import random
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfrecord_fs as tfr
from tests.support.samples import flip, framed, noise, records

RECORDS = records(12_000, 400)
KIB = 1024


def ours(payloads, codec="gzip"):
    import fsspec

    with tfr.RecordWriter("memory://scratch", compression=codec) as writer:
        writer.write_many(payloads)
    return fsspec.filesystem("memory").store.pop("/scratch").getvalue()


@pytest.fixture(scope="module")
def shards():
    data = framed(RECORDS[9000:])
    return {
        "0-empty": b"",
        "1-plain": framed(RECORDS[:3000]),
        "2-ours": ours(RECORDS[3000:6000], "zlib"),
        "3-empty": gzip.compress(b""),
        "4-others": zlib.compress(framed(RECORDS[6000:9000])),
        "5-members": gzip.compress(data[:500_001]) + gzip.compress(data[500_001:]),
    }


def opened(folder, shards):
    for name, data in shards.items():
        folder.put(name, data)
    return tfr.open_dataset(folder.url(), **folder.options)


@pytest.mark.sweep
def test_a_dataset_is_the_list_of_all_records(store, shards):
    dataset = opened(store, shards)
    assert isinstance(dataset, Sequence)
    assert len(dataset) == 12_000
    order = [0, -1, 2999, 3000, 8999, 9000, 0, *random.Random(0).sample(range(12_000), 20)]
    assert [dataset[i] for i in order] == dataset.take(order) == [RECORDS[i] for i in order]
    assert list(dataset) == list(dataset[:]) == RECORDS
    assert dataset.locate(6002) == (
        store.url("4-others"),
        2,
        len(framed(RECORDS[6000:6002])),
        len(RECORDS[6002]) + 16,
    )


def test_take_accepts_what_holds_integers(memory, shards):
    dataset = opened(memory, shards)
    for indices in (range(5, 7), iter([5, 6]), np.array([5, 6], "u1"), (np.int32(5), -11_994)):
        assert dataset.take(indices) == RECORDS[5:7]
    assert dataset.take([]) == []
    for wrong in ([1.0], [True], [[1]], ["1"], 1):
        with pytest.raises(TypeError):
            dataset.take(wrong)
    for index in (12_000, -12_001, 2**70):
        with pytest.raises(IndexError, match="12,000 records"):
            dataset[index]
        with pytest.raises(IndexError):
            dataset.take([0, index])


def test_opening_only_lists_and_the_first_records_need_one_index(bucket, cache):
    dataset = opened(bucket, {str(i): framed(RECORDS[:10]) for i in range(5)})
    assert not any(request.range for request in bucket.requests())
    assert (dataset[0], list(dataset[2:9:3]), bool(dataset)) == (RECORDS[0], RECORDS[2:9:3], True)
    assert len(list(cache.iterdir())) == 1


@pytest.mark.parametrize(
    ("encode", "overhead"),
    [(framed, 0), (ours, 300 * KIB), (lambda p: gzip.compress(framed(p), 6), 1.2 * KIB * KIB)],
    ids=["plain", "ours", "others"],
)
@pytest.mark.sweep
def test_one_record_is_one_small_request(remote, encode, overhead):
    payloads = [*RECORDS[:6000], *noise(20, 110_000), b"tiny", *noise(1, 2_000_000), b"end"]
    dataset = tfr.open_dataset(remote.put("a", encode(payloads)), **remote.options)
    len(dataset)
    for i in [*range(0, 6000, 500), *range(5999, len(payloads))]:
        remote.requests()
        assert dataset[i] == payloads[i]
        (request,) = remote.requests()
        assert request.bytes <= len(payloads[i]) + 16 + overhead


def test_take_merges_neighbouring_ranges_and_fetches_repeats_once(remote):
    dataset = tfr.open_dataset(remote.put("a", framed(RECORDS)), **remote.options)
    len(dataset)
    remote.requests()
    order = [9000, 12, 10, 9001, 11, 10]
    assert dataset.take(order) == [RECORDS[i] for i in order]
    merged = sorted(len(framed(run)) for run in (RECORDS[10:13], RECORDS[9000:9002]))
    assert sorted(request.bytes for request in remote.requests()) == merged


def test_take_runs_its_requests_side_by_side(http):
    import time

    dataset = tfr.open_dataset(http.put("a", framed(noise(40, 100_000))))
    len(dataset)
    arrivals = []
    http.proxy.fault = lambda _: arrivals.append((time.monotonic(), http.proxy.bytes)) or "slow"
    http.requests()
    dataset.take(range(0, 40, 4))
    assert [answered for _, answered in arrivals] == [0] * 10


def test_a_damaged_record_is_an_error_and_its_neighbours_are_not(local):
    payloads = noise(4, 1 << 20)
    url = local.put("a", flip(framed(payloads), 3_000_000))
    dataset = tfr.open_dataset(url)
    with pytest.raises(tfr.CorruptRecordError, match="record 2 ") as caught:
        dataset.take([1, 2, 3])
    assert (caught.value.record, caught.value.offset) == (2, dataset.locate(2).offset)
    assert dataset.take([3, 1]) == payloads[:0:-2]
    errors = []
    assert list(tfr.open_dataset(url, on_error=errors.append)[1:]) == payloads[1::2]
    assert [error.record for error in errors] == [2]


def test_a_record_past_the_limit_is_not_fetched(local):
    dataset = tfr.open_dataset(local.put("a", framed([b"a", bytes(100)])))
    len(dataset)
    with tfr.configure(max_record_bytes=50):
        for work in (lambda: dataset[1], lambda: dataset.take([0, 1])):
            with pytest.raises(tfr.LimitError, match="record 1 "):
                work()


def test_a_stream_only_codec_is_refused_with_the_command_that_converts_it(local):
    dataset = tfr.open_dataset(local.put("a", bz2.compress(framed(RECORDS[:5]))))
    with pytest.raises(tfr.NotSeekableError, match=r"bz2.*tfrecord-fs convert"):
        dataset[0]
    assert list(dataset) == RECORDS[:5]


@pytest.mark.sweep
def test_a_pickle_is_small_and_works(store, shards):
    dataset = opened(store, shards)
    dataset.take(range(0, 12_000, 100))
    pickled = pickle.dumps(dataset[::-1].map(len))
    assert len(pickled) < 3000
    assert pickle.loads(pickled)[5] == len(RECORDS[-6])


def test_threads_share_a_dataset_and_index_each_file_once(http, shards):
    dataset = opened(http, {"a": shards["1-plain"]})
    http.requests()
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(dataset.__getitem__, range(100, 140))) == RECORDS[100:140]
    assert sum(r.range.startswith("bytes=0-") and not r.is_index for r in http.requests()) <= 2


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.sweep
def test_a_dataset_works_after_fork_in_child_and_parent(store, shards):
    dataset = opened(store, shards)
    order = [1, 5000, 11_000]
    expected = dataset.take(order)

    def child():
        import gc

        gc.collect()
        assert dataset.take(order) == expected

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(60)
    assert process.exitcode == 0
    assert dataset.take(order) == expected


def test_calls_work_inside_a_running_loop_and_through_to_thread(bucket, shards):
    async def as_in_a_notebook():
        dataset = opened(bucket, shards)
        return [dataset[1], *await asyncio.to_thread(dataset.take, [7000])]

    assert asyncio.run(as_in_a_notebook()) == [RECORDS[1], RECORDS[7000]]
