"""After a failure or a kill at any step, readers get one whole set or the command that gives it."""

import contextlib
import itertools
import json
import os
import re
import shlex
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfrecord_fs as tfr
from tests.support.samples import framed
from tfrecord_fs import tfdata
from tfrecord_fs._formats.example.payloads import pack
from tfrecord_fs._storage.connect import connect
from tfrecord_fs._storage.local import LocalStore
from tfrecord_fs._writing import claims
from tfrecord_fs._writing.layouts import ShardFolder
from tfrecord_fs._writing.shard_set import ShardSet

OLD, NEW = [0, 1, 2, 3, 4, 5], [10, 11, 12, 13, 14, 15]
READS = ("GET", "HEAD")
FIXTURE = Path(__file__).parent / "journal_1"
pytestmark = [
    pytest.mark.filterwarnings("ignore:.*(index could not be stored|could not be removed)"),
    pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork"),
]


def table(shards, **options):
    def write(folder, ids):
        return tfr.write_table(
            {"id": ids}, folder.url("t"), shards=shards, overwrite=True, **options, **folder.options
        )

    return write


def on_workers(folder, ids):
    source = f"memory://{os.getpid()}/source"
    tfr.write_table({"id": ids}, source)
    with ThreadPoolExecutor(1) as pool:
        options = {"shards": 2, "overwrite": True, "target_storage_options": folder.storage_options}
        return tfr.convert(source, folder.url("t"), client=pool, **options)


def by_day(folder, ids):
    frame = dd.from_pandas(pd.DataFrame({"id": ids, "day": [1, 1, 2, 2, 2, 2]}), npartitions=2)
    job = tfr.write_dask(
        frame, folder.url(), partition_on="day", overwrite=True, compute=False, **folder.options
    )
    return job.compute(scheduler="synchronous")


@dataclass
class Case:
    old: object  # writes the old set; None for a first write
    new: object
    sources: tuple = ("", "t-*", "t-0*", "t@*")


CASES = {
    "first": Case(None, table(2, build_index=True), ("", "t-*", "t-0*", "t@2")),
    "same names": Case(table(2, build_index=True), table(2, build_index=True)),
    "fewer": Case(table(3), table(2)),
    "one file": Case(table(2), table(None), ("", "t*")),
    "workers": Case(table(2), on_workers),
    "first on workers": Case(None, on_workers),
    "dask": Case(by_day, by_day, ("", "day=*", "*/part-*")),
    "first dask": Case(None, by_day, ("", "day=*")),
}


def command_in(error):
    return shlex.split(str(error)[str(error).index("tfrecord-fs finish ") :])[1:]


def read(folder, source):
    """The IDs that a source gives, or the command that its error gives."""
    try:
        return sorted(x["id"][0] for x in tfr.read_examples(source, **folder.options))
    except tfr.TFRecordError as error:
        return tuple(command_in(error))
    except FileNotFoundError:
        return []


def clear(folder):
    if folder.kind == "local":
        shutil.rmtree(folder.path, ignore_errors=True)
    for name in folder.names():
        folder.remove(name)


def changes_in(requests):
    """What these requests did to a store, in a form that leaves out each job's random tokens."""
    changes = (f"{x.method} {x.target}" for x in requests if x.method not in READS)
    return tuple(sorted(re.sub(r"[0-9a-f]{8,}", "", change) for change in changes))


def sweep(folder, case, interrupted, cli, explored=None):
    """Interrupt the job at each step in turn, and then the command, and read after each.

    Many steps leave a bucket in the same state, and requests are slow. So a state is explored in
    full once, and only read when it recurs. `explored` carries the outcomes between sweeps.
    """
    if case.old:
        case.old(folder, OLD)
    new_urls, seen = case.new(folder, NEW), set()
    explored = {} if explored is None else explored
    for nth in itertools.count():
        clear(folder)
        old_urls = case.old(folder, OLD) if case.old else []
        old = OLD if case.old else []
        was_interrupted = interrupted(folder, nth, lambda: case.new(folder, NEW))
        state = changes_in(folder.requests()) if folder.proxy else nth
        if was_interrupted and state in explored:
            result = read(folder, folder.url())
            assert result in (old, NEW) or isinstance(result, tuple)
            seen.add(explored[state])
            continue

        def commands(old=old, old_urls=old_urls):
            results = [read(folder, folder.url(source)) for source in case.sources]
            assert all(x in (old, NEW) or isinstance(x, tuple) for x in results), results
            named = [read(folder, urls) for urls in (old_urls, new_urls) if urls]
            assert all(x in (old, NEW, []) or isinstance(x, tuple) for x in named), named
            assert not case.old or any(named)
            return {x for x in results + named if isinstance(x, tuple)}

        if found := commands():
            (command,) = found
            with pytest.raises(tfr.TFRecordError, match="tfrecord-fs finish"):
                tfr.verify(folder.url(), **folder.options)
            interrupted(folder, nth % 7, lambda command=command: cli(*command, folder=folder))
            assert commands() <= found
            for _ in range(2):
                assert cli(*command, folder=folder).exit_code == 0
            assert not commands()
            assert not [x for x in folder.names() if "_tfrstage" in x and not x.endswith(".tmp")]
        result = read(folder, folder.url())
        assert (
            result == NEW if (found and case.old) or not was_interrupted else result in (old, NEW)
        )
        assert not result or tfr.verify(folder.url(), **folder.options).ok
        explored[state] = "command" if found else "new" if result == NEW else "old"
        seen.add(explored[state])
        if not was_interrupted:
            break
    assert seen == {"old", "new", "command"}


@contextlib.contextmanager
def at_each_step(folder, act):
    """Call `act(is_change)` before each change to the disk, or each request.

    True from it fails the step. Afterwards, a proxy's log has the requests that were let through.
    """
    if folder.proxy:
        passed = []
        folder.proxy.fault = lambda x: "403" if act(x.method not in READS) else passed.append(x)
        try:
            yield
        finally:
            folder.proxy.reset()
            folder.proxy.log = passed
        return

    def step(function):
        def call(*arguments, **options):
            if act(True):
                raise PermissionError(13, "Permission denied", arguments[0])
            return function(*arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(os, name, step(getattr(os, name)))
        yield


def failing(folder, nth, job):
    """Run a job with every step from the Nth on failing, as when credentials expire."""
    steps = itertools.count()
    with at_each_step(folder, lambda _: next(steps) >= nth), contextlib.suppress(OSError):
        job()
    return next(steps) > nth


def killed(folder, nth, job):
    """Run a job in a child process that dies at its Nth change. Reads between leave no trace."""
    steps, child, forked = itertools.count(), [], threading.Event()

    def act(is_change):
        if not is_change or next(steps) < nth:
            return False
        if not folder.proxy:
            os._exit(9)
        forked.wait()
        with contextlib.suppress(IndexError):
            os.kill(child.pop(), signal.SIGKILL)
        return True

    with at_each_step(folder, act) if folder.proxy else contextlib.nullcontext():
        if (pid := os.fork()) == 0:
            try:
                with contextlib.nullcontext() if folder.proxy else at_each_step(folder, act):
                    job()
                os._exit(0)
            finally:
                os._exit(1)
        child.append(pid)
        forked.set()
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        child.clear()
    assert status != 1
    return status != 0


@pytest.mark.parametrize("case", CASES)
@pytest.mark.sweep
def test_a_write_to_a_disk_may_fail_at_any_step(local, case, cli):
    sweep(local, CASES[case], failing, cli)


@pytest.mark.parametrize(
    "case", [x if x == "same names" else pytest.param(x, marks=pytest.mark.slow) for x in CASES]
)
@pytest.mark.slow
def test_a_write_to_a_disk_may_be_killed_at_any_step(local, case, cli):
    sweep(local, CASES[case], killed, cli)


@pytest.mark.slow
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("case", ["first", "same names", "dask"])
def test_a_write_to_a_bucket_may_fail_or_be_killed_at_any_request(bucket, case, cli):
    explored = {}
    for interrupted in (killed, failing):
        sweep(bucket, CASES[case], interrupted, cli, explored)


@contextlib.contextmanager
def second_move_failing():
    moves, move = itertools.count(), LocalStore.move

    def fail(*arguments):
        if next(moves):
            raise PermissionError("denied")
        move(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LocalStore, "move", fail)
        with pytest.raises(PermissionError, match=r"denied.*tfrecord-fs finish"):
            yield


@pytest.fixture
def unfinished(local):
    """A folder, whose name needs quoting, in which one of two new shards is in place."""
    folder = replace(local, root=local.root + "/it's $a b", path=local.path + "/it's $a b")
    table(2)(folder, OLD)
    with second_move_failing():
        table(2)(folder, NEW)
    return folder


def test_the_command_is_quoted_and_also_takes_the_name_or_the_folder(unfinished, cli):
    journal = unfinished.url("t-unfinished.tfrjournal")
    assert read(unfinished, unfinished.url("t@2")) == ("finish", journal)
    assert "published 2 files" in cli("finish", unfinished.url("t")).stdout
    assert "no write is unfinished" in cli("finish", unfinished.url()).stdout
    assert read(unfinished, unfinished.url("t@2")) == NEW


def test_other_sets_in_the_folder_stay_readable(unfinished):
    tfr.write_table({"id": OLD}, unfinished.url("t-b"), shards=2)
    for source in ("t-b@2", "t-b-*", "*-b-*"):
        assert read(unfinished, unfinished.url(source)) == OLD


def test_a_writer_finishes_an_unfinished_write_only_if_it_may_overwrite(unfinished):
    with pytest.raises(FileExistsError, match="tfrecord-fs finish"):
        tfr.write_table({"id": [7]}, unfinished.url("t"), shards=2)
    with pytest.raises(FileExistsError, match="tfrecord-fs finish"):
        tfr.ShardedWriter(unfinished.url("t-{shard}")).close()
    with pytest.raises(tfr.SchemaError):
        table(1)(unfinished, pa.array([2**63], pa.uint64()))
    assert read(unfinished, unfinished.url()) == NEW
    assert len(os.listdir(unfinished.path)) == 2


def test_nothing_is_deleted_when_a_staged_shard_is_gone(unfinished, cli):
    unfinished.remove(next(x for x in unfinished.names() if x.startswith("_tfrstage")))
    names, done = unfinished.names(), cli("finish", unfinished.url())
    assert (done.exit_code, unfinished.names()) == (1, names)
    assert "is gone" in done.stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "upgrade"),
        ({"old": {"../other": ""}}, "not in its folder"),
        ({"stage": ""}, "its stage"),
        ({"shards": None}, "wrong type"),
        ({"shards": {"a": 1, "b": 1}, "sources": {"b": "a"}}, "one staged file"),
    ],
)
def test_a_journal_that_cannot_be_trusted_is_refused(unfinished, cli, change, message):
    name = "t-unfinished.tfrjournal"
    unfinished.put(name, json.dumps(json.loads(unfinished.get(name)) | change).encode())
    assert message in cli("finish", unfinished.url()).stderr
    with pytest.raises(tfr.TFRecordError, match=message):
        tfr.list_files(unfinished.url())


def test_a_stored_journal_of_version_1_is_finished(local, cli):
    shutil.copytree(FIXTURE, local.path)
    command = read(local, local.url("day=2"))
    assert cli(*command).exit_code == 0
    assert read(local, local.url()) == NEW
    assert [x for x in local.names() if "part-v2" not in x] == ["_SUCCESS"]


def test_a_narrow_glob_finds_the_journal_of_a_partitioned_folder(local):
    by_day(local, OLD)
    with second_move_failing():
        by_day(local, NEW)
    for source in ("day=1/part-v2-0*", "day=2/part-0*", "day=2/part-v2-00001.tfrecord"):
        assert read(local, local.url(source))[0] == "finish"


def test_a_folder_of_parquet_files_is_replaced_as_a_set(local, cli):
    def convert(ids):
        tfr.write_table({"id": ids}, local.url("in"))
        with ThreadPoolExecutor(1) as pool:
            tfr.convert(
                local.url("in"), local.url("out.parquet"), shards=2, overwrite=True, client=pool
            )

    convert(OLD)
    with second_move_failing():
        convert(NEW)
    with pytest.raises(tfr.TFRecordError) as caught:
        tfr.convert(local.url("out.parquet"), local.url("back"))
    cli(*command_in(caught.value))
    assert pq.read_table(local.url("out.parquet"))["id"].to_pylist() == NEW


def test_a_save_with_another_spec_may_fail_at_any_step(local, cli):
    old, new = [np.int64(1)], [{"x": np.float32(2)}]
    for nth in itertools.count():
        clear(local)
        tfdata.save(old, local.url())
        was_interrupted = failing(local, nth, lambda: tfdata.save(new, local.url()))
        try:
            assert list(tfdata.load(local.url())) in (old, new)
        except tfr.TFRecordError as error:
            cli(*command_in(error))
            assert list(tfdata.load(local.url())) == new
        if not was_interrupted:
            assert nth > 6
            return


def test_reading_a_whole_set_asks_for_no_journal(s3):
    urls = table(2)(s3, OLD)
    for source in (s3.url(), s3.url("t-*"), s3.url("t-0*"), s3.url("t@2"), urls):
        s3.requests()
        tfr.list_files(source, **s3.options)
        requests = s3.requests()
        assert len(requests) <= 3
        assert not [x for x in requests if "journal" in x.path]


def test_a_first_write_copies_nothing_and_needs_no_right_to_delete(s3):
    s3.proxy.fault = lambda request: "403" if request.method == "DELETE" else None
    table(2)(s3, OLD)
    assert not [x for x in s3.requests() if "_tfrstage" in x.path]
    assert read(s3, s3.url("t-*")) == OLD


def roll(folder, ids, fail=False):
    with (
        contextlib.suppress(KeyError),
        tfr.ShardedWriter(folder.url("p-{shard:02d}"), max_records=2, **folder.options) as writer,
    ):
        writer.write_many({"id": n} for n in ids)
        if fail:
            raise KeyError
    return writer.urls


def test_a_rolling_writer_that_dies_among_an_earlier_run_is_no_silent_mix(writable, cli):
    roll(writable, OLD)
    urls = roll(writable, NEW[:3], fail=True)
    (command,) = {read(writable, writable.url(source)) for source in ("", "p-*", "p-0*")}
    assert read(writable, urls) == NEW[:2]
    assert "moved 2 shards" in cli(*command, folder=writable).stdout
    assert read(writable, writable.url()) == NEW[:2]
    aside = [writable.url(x) for x in writable.names() if x.startswith("_tfrreplaced")]
    assert read(writable, aside) == OLD[2:]


def test_running_a_rolling_writer_again_clears_its_journal(local):
    roll(local, OLD)
    roll(local, NEW[:3], fail=True)
    roll(local, NEW)
    assert (local.names(), read(local, local.url())) == (["p-00", "p-01", "p-02"], NEW)


def test_a_dask_commit_can_be_run_again(local):
    local.put("old.tfrecord", framed([b"old"]))
    shard_set, _ = ShardSet(
        ShardFolder.at(*connect(local.url()), "none"), "none", overwrite=True
    ).begun()
    receipts = [shard_set.stage(shard_set.layout.name(n, 2), [pack([b"new"])]) for n in range(2)]
    with second_move_failing(), shard_set.aborting():
        shard_set.commit(receipts)
    assert shard_set.commit(receipts) == shard_set.commit(receipts)
    assert list(tfr.read_records(local.url())) == [b"new"] * 2


def add_days(folder, mode):
    table = {"id": NEW, "day": [2, 2, 2, 3, 3, 3], "x": [0.1] * 6}
    options = {"partition_on": "day", "mode": mode, "job_id": "today", **folder.options}
    return tfr.write_table(table, folder.url(), **options)


def sweep_additions(folder, mode, interrupted, step, **options):
    """Interrupt a job that adds to a folder, read, and run it again with its `job_id`."""
    new, seen = sorted((OLD if mode == "append" else OLD[:3]) + NEW), set()
    for nth in itertools.count(0, step):
        clear(folder)
        table = {"id": OLD, "day": [1, 1, 1, 2, 2, 2], "x": [0.5] * 6}
        tfr.write_table(table, folder.url(), partition_on="day", **options, **folder.options)
        was_interrupted = interrupted(folder, nth, lambda: add_days(folder, mode))
        results = [read(folder, folder.url(source)) for source in ("", "day=*", "*/part-*")]
        is_blocked = isinstance(results[0], tuple)
        assert all(x in (OLD, new) or (mode != "append" and type(x) is tuple) for x in results)
        seen.add("command" if is_blocked else "new" if results[0] == new else "old")
        add_days(folder, mode)
        found = tfr.read_table(folder.url(), **folder.options)
        assert sorted(found["id"].to_pylist()) == new
        if options:
            assert found["x"][-1].as_py() == 0.1
        if not was_interrupted:
            break
    assert seen == {"old", "new"} | ({"command"} if mode != "append" else set())


@pytest.fixture
def short_lease(monkeypatch):
    """A dead job's claim ends quickly. A live one's never lapses, however busy the machine is."""
    monkeypatch.setattr(claims, "LEASE_SECONDS", 0.1)
    monkeypatch.setattr(claims, "_clocks", lambda: (0, 0))


@pytest.mark.filterwarnings("ignore:.*(append that has not finished|loses digits)")
@pytest.mark.parametrize("mode", ["append", "overwrite_partitions"])
@pytest.mark.parametrize("interrupted", [failing, pytest.param(killed, marks=pytest.mark.slow)])
@pytest.mark.sweep
def test_a_job_that_stops_at_any_step_adds_its_rows_once(local, short_lease, mode, interrupted):
    if interrupted is killed:
        sweep_additions(local, mode, killed, 1, store_schema=True, index_columns=True)
    else:
        sweep_additions(local, mode, failing, 1)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*append that has not finished")
def test_an_append_to_a_bucket_may_be_killed(s3, short_lease):
    sweep_additions(s3, "append", killed, 2, store_schema=True)


def test_an_unfinished_append_blocks_neither_readers_nor_other_appends(local, cli):
    options = {"partition_on": "day", "mode": "append"}
    with second_move_failing():
        tfr.write_table({"id": [1, 2], "day": [1, 2]}, local.url(), **options)
    tfr.write_table({"id": [3], "day": [1]}, local.url(), **options)
    with pytest.warns(UserWarning, match="append that has not finished") as caught:
        assert read(local, local.url()) == read(local, local.url("day=1")) == [3]
    assert cli(*command_in(caught[0].message)).exit_code == 0
    assert read(local, local.url()) == [1, 2, 3]


def test_a_stored_append_of_version_1_is_finished(local, cli):
    shutil.copytree(FIXTURE.with_name("append_1"), local.path)
    assert cli("finish", local.url()).exit_code == 0
    assert add_days(local, "append") == []
    table = tfr.read_table(local.url())
    assert (table["id"].to_pylist(), table["x"][0].as_py()) == (NEW, 0.1)
