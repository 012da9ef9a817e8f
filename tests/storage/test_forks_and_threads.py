"""An iterator that crosses a fork or is shared by threads works or raises, and never skips."""

import concurrent.futures
import gc
import gzip
import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest

import tfrecord_fs as tfr
from tests.support.samples import framed
from tfrecord_fs._base.threads import flatten

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
COUNT = 600
RECORDS = [tfr.encode_example({"n": i, "pad": bytes(4000)}) for i in range(COUNT)]
DATA = framed(RECORDS)


def number(payload):
    return tfr.decode_example(payload)["n"][0]


def from_batches(*source, **options):
    reader = tfr.read_batches(*source, columns=["n"], batch_size=1, **options)
    return map(lambda batch: batch["n"][0].as_py(), reader)  # noqa: C417 - a generator has a guard


READERS = {
    "records": lambda *a, **k: map(number, tfr.read_records(*a, **k)),
    "examples": lambda *a, **k: map(lambda x: x["n"][0], tfr.read_examples(*a, **k)),  # noqa: C417
    "batches": from_batches,
    "dataset": lambda *a, **k: iter(tfr.open_dataset(*a, **k).map(number)),
    "view": lambda *a, **k: map(number, tfr.open_dataset(*a, **k)[: COUNT - 1]),
}


def expected(reader):
    return list(range(COUNT - (reader == "view")))


def in_child(function):
    gc.collect()  # An earlier test's garbage, such as a DuckDB database, can crash a child.
    process = multiprocessing.get_context("fork").Process(target=function)
    process.start()
    process.join(60)
    process.kill()
    assert process.exitcode == 0


def cross_forks(holder, wanted):
    """One child reads on and another drops the iterator. Then the parent reads the rest."""
    got = [next(holder[0])]

    def read_on():
        try:
            for item in holder[0]:
                got.append(item)
        except RuntimeError as error:
            assert "before the process forked" in str(error)
            assert got == wanted[: len(got)]
        else:
            assert got == wanted

    def drop():
        holder.clear()
        gc.collect()

    in_child(read_on)
    in_child(drop)
    assert got + list(holder[0]) == wanted


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("kind", ["local", "http"])
@pytest.mark.sweep
def test_an_iterator_over_a_fork_works_or_raises_and_spares_the_parent(request, kind, reader):
    url = request.getfixturevalue(kind).put("a", DATA)
    with tfr.configure(read_ahead_bytes=1 << 19):
        cross_forks([READERS[reader](url)], expected(reader))


def test_a_fork_spares_an_iterator_on_a_filesystem_that_is_read_on_threads(local):
    local.put("a", DATA)
    fs = fsspec.filesystem("dir", path=local.path, target_protocol="file")
    with tfr.configure(read_ahead_bytes=1 << 19):
        cross_forks([tfr.read_records("a", filesystem=fs)], RECORDS)


def test_a_fork_spares_an_iterator_that_holds_a_stream_open(local):
    cross_forks([tfr.read_records(f"simplecache::file://{local.put('a', DATA)}")], RECORDS)


@pytest.mark.parametrize("opener", [open, gzip.open])
def test_a_child_does_not_move_the_position_of_the_parents_open_file(local, opener):
    path = local.put("a", DATA if opener is open else gzip.compress(DATA, 0))
    with opener(path, "rb") as handle:
        cross_forks([tfr.read_records(handle)], RECORDS)


def test_an_iterator_that_has_not_begun_works_in_a_child(http):
    records = tfr.read_records(http.put("a", DATA))

    def read():
        assert list(records) == RECORDS

    in_child(read)


def drain_on_threads(iterator):
    def drain(_):
        items = []
        while True:
            try:
                items.append(next(iterator))
            except StopIteration:
                return items
            except ValueError as error:  # Python's own refusal, which consumes nothing.
                assert "already executing" in str(error)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            return sorted(item for items in pool.map(drain, range(4)) for item in items)
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.sweep
def test_threads_that_share_an_iterator_get_each_record_once(http, reader):
    assert drain_on_threads(READERS[reader](http.put("a", DATA))) == expected(reader)


def test_threads_that_share_a_flattened_iterator_get_each_item_once():
    lists = (list(range(i, i + 3)) * (i % 2) for i in range(0, 30_000, 3))
    assert drain_on_threads(flatten(lists)) == [i for i in range(30_000) if i // 3 % 2]


def test_a_listing_of_memory_is_whole_while_other_threads_write(memory):
    (old,) = tfr.write_table({"id": [0]}, memory.url("rows/p=0/old"))

    def write(thread):
        for n in range(100):
            tfr.write_table({"id": [n]}, memory.url(f"rows/p=0/new-{thread}-{n % 10}"))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(2) as pool:
            writes = [pool.submit(write, thread) for thread in range(2)]
            while not all(x.done() for x in writes):
                assert old in tfr.list_files(memory.url("rows"))
    finally:
        sys.setswitchinterval(interval)
    assert not any(x.exception() for x in writes)
