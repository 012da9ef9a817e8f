"""A store that refuses, stalls or answers with nothing costs no data and locks no reader out."""

import os
import threading

import pytest

import tfrecord_fs as tfr
from tfrecord_fs._storage.connect import connect
from tfrecord_fs._storage.naming.journal import Journal
from tfrecord_fs._storage.native import s3_upload
from tfrecord_fs._storage.wrapped import generic
from tfrecord_fs._writing import claims


def write(folder, ids, **options):
    return tfr.write_table({"id": ids}, folder.url("t"), shards=2, **options, **folder.options)


def ids_in(folder, source=""):
    return tfr.read_table(folder.url(source), **folder.options)["id"].to_pylist()


@pytest.mark.parametrize("call", ["copy", "copy of a part", "completion"])
def test_an_empty_200_from_s3_is_tried_again(s3, monkeypatch, call):
    write(s3, [1, 2])
    if call != "copy":
        monkeypatch.setattr(s3_upload, "LARGEST_SINGLE_COPY", 0)
    answers = [(200, {}, b"")]

    def fault(request):
        is_completion = request.method == "POST" and "uploadId" in request.query
        is_copy = "x-amz-copy-source" in request.headers
        is_chosen = is_completion if call == "completion" else is_copy
        return answers.pop() if is_chosen and answers and "-of-" in request.path else None

    s3.proxy.fault = fault
    write(s3, [3, 4], overwrite=True)
    assert not answers and ids_in(s3) == [3, 4]


@pytest.mark.filterwarnings("ignore:.*could not be removed")
@pytest.mark.parametrize("options", [{"overwrite": True}, {"mode": "append"}])
def test_a_role_that_may_not_delete_is_refused_before_the_commit(s3, options):
    tfr.write_table({"id": [1, 2]}, s3.url(), job_id="first", **s3.options)
    s3.proxy.fault = lambda request: "403" if request.method == "DELETE" else None
    with pytest.raises(PermissionError, match="nothing was published"):
        tfr.write_table({"id": [3]}, s3.url(), job_id="second", **options, **s3.options)
    assert ids_in(s3) == [1, 2]


@pytest.mark.skipif(os.name != "posix" or os.geteuid() == 0, reason="needs file permissions")
def test_a_read_only_partition_is_refused_before_the_commit(local):
    tfr.write_table({"id": [1, 2], "day": [1, 2]}, local.url(), partition_on="day")
    os.chmod(local.url("day=2"), 0o555)
    with pytest.raises(PermissionError, match=r"nothing was published.*day=2"):
        tfr.write_table({"id": [3], "day": [1]}, local.url(), partition_on="day", overwrite=True)
    os.chmod(local.url("day=2"), 0o755)
    assert ids_in(local) == [1, 2]


def test_only_the_shards_get_an_archive_class(s3):
    write(s3, [1, 2])
    options = {**s3.storage_options, "s3_additional_kwargs": {"StorageClass": "GLACIER"}}
    tfr.write_table({"id": [3, 4]}, s3.url("t"), shards=2, overwrite=True, storage_options=options)
    archived = [x.path for x in s3.requests() if x.headers.get("x-amz-storage-class") == "GLACIER"]
    names = ["t-00000-of-00002", "t-00001-of-00002"]
    assert sorted(archived) == [f"/{s3.path}/{name}" for name in names] and s3.names() == names


def test_a_first_write_is_readable_though_its_journal_cannot_be_removed(gcs):
    def only_creates(request):
        is_journal = request.query.get("name", "").endswith("journal")
        is_replacing = is_journal and any("journal" in name for name in gcs_names)
        gcs_names.append(request.query.get("name", ""))
        return "403" if request.method == "DELETE" or is_replacing else None

    gcs_names, gcs.proxy.fault = [], only_creates
    with pytest.warns(UserWarning, match="could not be removed"):
        write(gcs, [1, 2])
    assert ids_in(gcs) == ids_in(gcs, "t-*") == ids_in(gcs, "t@2") == [1, 2]
    gcs.remove("t-00001-of-00002")
    with pytest.raises(tfr.TFRecordError, match="unfinished"):
        ids_in(gcs, "t-00000*")


@pytest.mark.parametrize(("state", "winner"), [("removing", 1), ("moving", 2)])
def test_a_job_that_stalls_past_its_claim_leaves_no_mix(local, monkeypatch, state, winner):
    def replace_day(run):
        rows = {"day": [1], "id": [run]}
        tfr.write_table(rows, local.url(), partition_on="day", mode="overwrite_partitions")

    def stalling(journal):
        if journal.state == state:
            monkeypatch.setattr(Journal, "write", write_journal)
            monkeypatch.setattr(claims, "_clocks", lambda: (1, 1))
            rival = threading.Thread(target=replace_day, args=[2])
            rival.start()
            rival.join()
        write_journal(journal)

    replace_day(0)
    write_journal = Journal.write
    monkeypatch.setattr(claims, "LEASE_SECONDS", 0.2)
    monkeypatch.setattr(claims, "_RENEWALS_PER_LEASE", 0.001)
    monkeypatch.setattr(claims, "_clocks", lambda: (0, 0))  # Only the stall takes a holder's time.
    monkeypatch.setattr(Journal, "write", stalling)
    replace_day(1)
    assert ids_in(local) == [winner]


@pytest.mark.parametrize("shards", [None, 2])
def test_new_data_is_synced_before_old_data_goes(local, monkeypatch, shards):
    old = tfr.write_table({"id": [1, 2]}, local.url("t"), shards=shards)
    inodes, synced = [os.stat(path).st_ino for path in old], set()

    def fsync(descriptor):
        if [os.stat(path).st_ino for path in old if os.path.exists(path)] == inodes:
            synced.add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "fsync", fsync)
    new = tfr.write_table({"id": [3, 4]}, local.url("t"), shards=shards, overwrite=True)
    assert {os.stat(path).st_ino for path in new} <= synced


def test_a_live_claim_is_not_taken_on_a_store_that_gives_no_versions(memory, monkeypatch):
    monkeypatch.setattr(generic, "_version", lambda *_, **__: None)
    monkeypatch.setattr(claims, "LEASE_SECONDS", 0.3)
    store, root = connect(memory.url("folder"))
    holders = []

    def hold(job):
        with claims.Claim(store, root + "/", job) as claim:
            holders.append(claim)

    rival = threading.Thread(target=hold, args=["b"])
    with claims.Claim(store, root + "/", "a") as first:
        rival.start()
        rival.join(1)
        assert not holders or first._check_lapse()  # Only a stalled machine may cost it the claim.
    rival.join()
    assert len(holders) == 1
