"""The requests, bytes and memory that training costs."""

import gzip
import itertools
import tracemalloc

import pytest

import tfrecord_fs as tfr
from tests.datasets.loader.data import joined, loader, payloads, traffic
from tests.support.samples import framed

COUNT, SIZE = 24_000, 324
STORED = COUNT * (SIZE + 16)


@pytest.mark.slow
def test_an_epoch_fetches_blocks_and_each_byte_once_over_all_ranks(http):
    url = http.put("a", framed(payloads(COUNT, SIZE)))
    dataset = tfr.open_dataset(url)
    len(dataset), traffic(http)
    assert len(joined(loader(dataset, 256, buffer_bytes=STORED // 2))) == COUNT
    requests, fetched = traffic(http)
    assert requests < COUNT / 200
    assert fetched < 1.15 * STORED
    for rank in range(8):
        list(loader(dataset, 256, buffer_bytes=STORED // 2, rank=rank, world_size=8))
    assert traffic(http)[1] < 1.25 * STORED


def test_resuming_reads_again_at_most_one_window(http):
    dataset = tfr.open_dataset(http.put("a", framed(payloads(COUNT // 8, SIZE))))
    stored = STORED // 8
    state = loader(dataset, 300, buffer_bytes=stored // 8).state_dict(batches=8)
    traffic(http)
    assert len(list(loader(dataset, 300, state, buffer_bytes=stored // 8))) == 2
    assert traffic(http)[1] < (0.2 + 1 / 8) * stored


# A window holds only a few spans of the other tool's file, so its blocks are cut shorter to mix.
@pytest.mark.parametrize(("writer", "most"), [("ours", 1.15), ("another", 1.75)])
@pytest.mark.sweep
def test_gzip_is_cut_at_its_restart_points(http, tmp_path, writer, most):
    records = payloads(COUNT, SIZE)
    if writer == "ours":
        with tfr.RecordWriter(tmp_path / "a.gz") as output:
            output.write_many(records)
    stored = (
        (tmp_path / "a.gz").read_bytes() if writer == "ours" else gzip.compress(framed(records), 1)
    )
    dataset = tfr.open_dataset(http.put("a.gz", stored))
    len(dataset), traffic(http)
    assert sorted(joined(loader(dataset, 256, buffer_bytes=STORED * 3 // 4))) == list(range(COUNT))
    assert traffic(http)[1] < most * len(stored)


def test_a_small_take_fetches_at_most_twice_its_bytes(http):
    dataset = tfr.open_dataset(http.put("a", framed(payloads(3000, SIZE)))).shuffle(0)
    len(dataset), traffic(http)
    assert len(dataset.__getitems__(range(64))) == 64
    requests, fetched = traffic(http)
    assert requests < 64
    assert fetched <= 2 * 64 * (SIZE + 16)


def _peak_bytes(made):
    tracemalloc.start()
    try:
        return sum(map(len, made)), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_memory_stays_near_the_buffer_when_a_few_records_are_far_larger(local):
    # The sample that estimates the size of a record misses these, and one block holds them all.
    small = [b"x"] * 100_000
    url = local.put("a", framed([*small[:1100], *[bytes(200_000)] * 300, *small]))
    dataset = tfr.open_dataset(url)
    len(dataset)
    count, peak = _peak_bytes(tfr.Loader(dataset, 256, buffer_bytes=1 << 20))
    assert count == 101_400
    assert peak < 30e6  # The large records take 60 MB.


def _peak_mib_when_resumed(open_dataset):
    """What Python and NumPy hold at most, over 300 batches after a change of ranks.

    The size of the process would also count the freed memory that each thread's heap keeps. That
    differs by tens of MiB between runs, which is as much as the buffer.
    """

    def batches():
        dataset = open_dataset()
        assert len(dataset) == 100_000_000
        first = tfr.Loader(dataset, buffer_bytes=32 << 20, world_size=8)
        second = tfr.Loader(dataset, buffer_bytes=32 << 20, rank=2, world_size=3)
        second.load_state_dict(first.state_dict(batches=30_000))
        yield from itertools.islice(second, 300)

    count, peak = _peak_bytes(batches())
    assert count == 300 * 256
    return peak / 2**20


@pytest.mark.slow
def test_a_hundred_million_indexed_records_take_no_memory_for_each(tmp_path):
    first, *others = (tmp_path / f"a-{n:04}" for n in range(1000))
    first.write_bytes(framed(payloads(100, SIZE)) * 1000)
    for shard in others:
        shard.hardlink_to(first)
    tfr.build_index(first)  # This comes after the links, since each changes the file's version.
    index = tmp_path / "_tfrindex/a-0000.tfri"
    for shard in others:
        index.with_stem(shard.name).hardlink_to(index)
    peak = _peak_mib_when_resumed(lambda: tfr.open_dataset(tmp_path / "a-*"))
    assert peak < 128  # The parts of the indexes that these batches touch take about 75 MiB.


@pytest.mark.slow
def test_a_hundred_million_fixed_length_records_take_no_memory_for_each(tmp_path):
    with (tmp_path / "a").open("wb") as sparse:
        sparse.truncate(100_000_000 * 340)
    peak = _peak_mib_when_resumed(
        lambda: tfr.open_fixed_length(tmp_path / "a", 340, compression="none")
    )
    assert peak < 48  # One byte for each record would add 95 MiB.
