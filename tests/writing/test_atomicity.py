"""Whatever fails and whenever, what is visible afterwards is whole or absent."""

import errno
import itertools
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

import tfrecord_fs as tfr
from tests.support.processes import python
from tests.support.samples import framed, noise, records
from tfrecord_fs._shards.index import container
from tfrecord_fs._shards.index.shard_keys import KeyWriter

OLD = [b"old"]
LARGE = noise(18, 1_000_000)  # more than one part or chunk of an upload


def write_records(folder):
    with tfr.RecordWriter(folder.url("a"), build_index=True, **folder.options) as writer:
        writer.write_many(LARGE)


def records_are_whole(folder):
    assert set(folder.names()) <= {"a", "_tfrindex/a.tfri"}
    assert folder.get("a") in (framed(OLD), framed(LARGE))
    assert tfr.verify(folder.url("a"), **folder.options).ok


def write_shards(folder):
    table = pa.table({"n": range(10)})
    tfr.write_table(
        table, folder.url("t"), shards=2, overwrite=True, build_index=True, **folder.options
    )


def shards_are_whole(folder):
    for name in folder.names():
        assert not name.startswith(".")
        if name.startswith("t-"):
            count = 0 if name.endswith("journal") else 5  # A denied delete empties the journal.
            assert len(list(tfr.read_records(folder.url(name), **folder.options))) == count
            folder.remove(name)


def index(folder):
    tfr.build_index(folder.url("[ab]"), force=True, **folder.options)


def indexes_are_whole(folder):
    assert not [name for name in folder.names() if name.endswith(".tmp")]
    assert tfr.verify(folder.url("[ab]"), **folder.options).ok
    assert len(tfr.open_dataset(folder.url("[ab]"), **folder.options)) == 2


JOBS = pytest.mark.parametrize(
    ("job", "check"),
    [
        (write_records, records_are_whole),
        (write_shards, shards_are_whole),
        (index, indexes_are_whole),
    ],
)


def fail_each_call(folder, job, check, arm):
    """Run the job with its Nth storage call failing, for each N until there is no Nth."""
    for nth in itertools.count():
        folder.put("a", framed(OLD))
        if job is index:
            folder.put("b", framed(OLD))
        calls = itertools.count()
        disarm = arm(lambda nth=nth, calls=calls: next(calls) == nth)
        try:
            job(folder)
        except OSError as error:
            assert folder.root in str(error)
        finally:
            disarm()
        assert not folder.unfinished_uploads()
        check(folder)
        if next(calls) <= nth:
            assert nth > 1
            return


@pytest.mark.slow
@JOBS
@pytest.mark.filterwarnings("ignore:.*(another version|index could not be stored)")
def test_any_request_may_fail(bucket, job, check):
    def arm(is_nth):
        bucket.proxy.fault = lambda request: "403" if is_nth() else None
        return bucket.proxy.reset

    fail_each_call(bucket, job, check, arm)


@JOBS
@pytest.mark.filterwarnings("ignore:.*(another version|index could not be stored)")
def test_any_call_to_the_disk_may_fail(local, job, check):
    def arm(is_nth):
        patch = pytest.MonkeyPatch()

        def failing(function):
            def call(*arguments, **options):
                if is_nth():
                    raise OSError(errno.ENOSPC, "No space left on device")
                return function(*arguments, **options)

            return call

        for name in ("fsync", "replace", "makedirs"):
            patch.setattr(os, name, failing(getattr(os, name)))
        return patch.undo

    with tfr.configure(fsync=True):
        fail_each_call(local, job, check, arm)


def test_a_full_disk_leaves_the_old_file_and_says_which(local):
    code = """
        import resource, signal, sys, tfrecord_fs as tfr
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_000, 1_500_000))
        writer = tfr.RecordWriter(sys.argv[1])
        for step in (lambda: writer.write_many([bytes(1000)] * 9000), writer.close):
            try:
                step()
            except (OSError, ValueError) as error:
                print(type(error).__name__, sys.argv[1] in str(error))
    """
    assert python(code, local.put("a", framed(OLD))).split("\n") == [
        "OSError True",
        "ValueError True",
    ]
    assert (local.names(), local.get("a")) == (["a"], framed(OLD))


@pytest.mark.parametrize("kind", ["s3", "gcs", "local"])
@pytest.mark.sweep
def test_a_killed_writer_leaves_the_old_object(request, kind):
    folder = request.getfixturevalue(kind)
    code = f"""
        import time, tfrecord_fs as tfr
        with tfr.RecordWriter({folder.put("a", framed(OLD))!r}, **{folder.options!r}) as writer:
            writer.write_many([bytes(1_000_000)] * 45)
            print(flush=True)
            time.sleep(60)
    """
    with subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(code)], stdout=subprocess.PIPE
    ) as job:
        assert job.stdout.readline()
        job.kill()
    assert list(tfr.read_records(folder.url(), **folder.options)) == OLD


@pytest.mark.parametrize("other", [{"key": "a"}, {"key": "b"}, {"columns": ["b"]}], ids=str)
def test_a_job_starts_again_if_the_large_index_that_it_reads_is_replaced(local, monkeypatch, other):
    monkeypatch.setattr(container, "FIRST_READ_BYTES", 2000)  # The index is now read in parts.
    (url,) = tfr.write_table(dict.fromkeys(["id", "a", "b"], range(5000)), local.url("x"))
    tfr.build_index(url, key="id")
    finish = KeyWriter.finish

    def let_another_job_finish_first(writer):
        monkeypatch.setattr(KeyWriter, "finish", finish)
        tfr.build_index(url, **other)
        return finish(writer)

    monkeypatch.setattr(KeyWriter, "finish", let_another_job_finish_first)
    tfr.build_index(url, key="a")
    index = container.Container(url, "index", local.get("_tfrindex/x.tfri"))
    added = f"keys:{other['key']}" if "key" in other else "columns"
    assert set(index.tags) == {"lengths", "keys:id", "keys:a", added}
    assert tfr.open_dataset(url, key="a").lookup(4999) == tfr.open_dataset(url)[4999]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["s3", "local"])
def test_two_processes_can_build_the_same_index_at_once(request, kind, cache):
    folder, payloads = request.getfixturevalue(kind), records(3000)
    for name in "abc":
        folder.put(name, framed(payloads))
    code = f"""
        import tfrecord_fs as tfr
        url, options = {folder.url()!r}, {folder.options!r}
        for _ in range(15):
            tfr.build_index(url, force=True, **options)
            assert len(tfr.open_dataset(url, **options)[-1]) == {len(payloads[-1])}
    """
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(python, [code, code]))
    assert [file.index for file in tfr.verify(folder.url(), **folder.options).files] == [
        "sound"
    ] * 3
    assert (len(folder.names()), cache.exists()) == (7, False)
