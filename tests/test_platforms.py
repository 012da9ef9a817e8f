"""What depends on the interpreter or the processor. `nox -s arm free_threaded` runs this too."""

import itertools
import platform
import random
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

import tfrecord_fs as tfr
from tests.support import examples as ex
from tests.support.processes import python
from tests.support.samples import framed
from tfrecord_fs._formats.kernels import _example, _framing

THREADS = 4
CRC_INSTRUCTIONS = {"x86_64": "SSE 4.2", "amd64": "SSE 4.2", "aarch64": "ARMv8", "arm64": "ARMv8"}


def at_once(work):
    """The results of `work(number)` on threads that start together."""
    barrier = threading.Barrier(THREADS)

    def start(number):
        barrier.wait()
        return work(number)

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(start, range(THREADS)))


def test_importing_the_package_loads_only_its_lazy_loader():
    code = """
        import sys
        before = set(sys.modules)
        import tfrecord_fs
        new = set(sys.modules) - before
        print(sorted(x for x in new if x.partition(".")[0] not in sys.stdlib_module_names))
    """
    assert python(code) == "['lazy_loader', 'tfrecord_fs']"


def test_the_crc_uses_the_processors_instruction():
    assert CRC_INSTRUCTIONS.get(platform.machine().lower(), "software") == _framing.CRC


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="this Python has a GIL")
def test_no_import_turns_the_gil_on(tmp_path):
    for name in ("a.gz", "a.zst", "a.lz4"):
        tfr.write_table({"id": [1]}, tmp_path / name)
        assert tfr.read_table(tmp_path / name)["id"].to_pylist() == [1]
    assert not sys._is_gil_enabled()


def test_threads_encode_and_decode_at_once():
    def work(number):
        rows = [{"id": [number, n], "name": [b"%d" % n], "x": [n / 2]} for n in range(100)]
        payloads = [ex.example(**row) for row in rows]
        for _ in range(50):
            assert list(map(tfr.encode_example, rows)) == payloads
            assert list(map(tfr.decode_example, payloads)) == rows

    at_once(work)


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_threads_write_tables_and_read_one_dataset_at_once(tmp_path, suffix):
    rows = 2000

    def table(number):
        ids = range(number * rows, (number + 1) * rows)
        return pa.table({"id": list(ids), "name": [b"%d" % n for n in ids]})

    at_once(lambda n: tfr.write_table(table(n), tmp_path / f"part-{n}{suffix}"))
    whole = pa.concat_tables(map(table, range(THREADS)))
    dataset = tfr.open_dataset(tmp_path)

    def read(seed):
        assert tfr.read_table(tmp_path).equals(whole)
        numbers = random.Random(seed).sample(range(len(whole)), 200)
        assert dataset.take(numbers) == [ex.example(id=[n], name=[b"%d" % n]) for n in numbers]

    at_once(read)


def test_threads_that_share_an_iterator_of_many_small_records_get_each_once(tmp_path):
    payloads = [b"%06d" % n for n in range(200_000)]
    with tfr.RecordWriter(tmp_path / "a") as writer:
        writer.write_many(payloads)
    records = tfr.read_records(tmp_path / "a")
    shares = at_once(lambda _: list(records))
    assert sorted(itertools.chain(*shares)) == payloads


def test_a_list_that_changes_during_a_call_gives_whole_records():
    sizes = (1, 3000)
    payloads = [bytes(sizes[0])] * 20
    row = {"a": payloads, "b": [1]}
    frames = {size: framed([bytes(size)]) for size in sizes}

    def work(number):
        rng = random.Random(number)
        for _ in range(300):
            for place in range(len(payloads)):
                payloads[place] = bytes(rng.choice(sizes))
            row["b"] = [rng.choice(sizes)]
            data = _framing.frame(payloads)
            for _ in payloads:
                (frame,) = filter(data.startswith, frames.values())
                data = data[len(frame) :]
            assert not data
            found = _example.decode_mapping(_example.encode_mapping(row, 10), 10)
            assert len(found["a"]) == len(payloads)
            assert {*found["a"]} <= {*map(bytes, sizes)}
            assert found["b"][0] in sizes

    at_once(work)
