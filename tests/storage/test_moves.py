"""`Store.move` on S3 and GCS, which is a copy inside the store and then a delete."""

import itertools
import json
import random

import pytest

import tfrecord_fs as tfr
from tfrecord_fs._storage.connect import connect
from tfrecord_fs._storage.native import s3_upload

MIB, GIB = 1 << 20, 1 << 30


def stored(bucket, data=b"data", **options):
    store, path = connect(bucket.put("a", data, **options), bucket.storage_options)
    file = store.stat(path)
    bucket.requests()
    return store, file


def is_copy(request):
    return "x-amz-copy-source" in request.headers or "rewriteTo" in request.path


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(s3_upload, "LARGEST_SINGLE_COPY", 5 * MIB)
    monkeypatch.setattr(s3_upload, "COPY_PART_BYTES", 5 * MIB)


def test_a_move_is_one_copy_and_one_delete(bucket):
    store, file = stored(bucket)
    store.move(file, f"{bucket.path}/d/b c+é")
    copy, delete = bucket.requests()
    assert (is_copy(copy), delete.method) == (True, "DELETE")
    assert (bucket.names(), bucket.get("d/b c+é")) == (["d/b c+é"], b"data")


@pytest.mark.parametrize("fault", ["503", "reset", "lost"])
def test_each_request_of_a_move_is_retried(bucket, fault):
    store, file = stored(bucket)
    faults = itertools.cycle([fault, None])
    bucket.proxy.fault = lambda request: next(faults)
    store.move(file, f"{bucket.path}/b")
    assert (bucket.names(), bucket.get("b")) == (["b"], b"data")


@pytest.mark.parametrize(
    ("fault", "kind"),
    [("403", PermissionError), ("412", tfr.StaleIndexError), ("500", ConnectionError)],
)
def test_a_failed_copy_raises_our_error_and_keeps_the_source(bucket, fault, kind):
    store, file = stored(bucket)
    bucket.proxy.fault = lambda request: fault if is_copy(request) else None
    with tfr.configure(retry_seconds=0.05), pytest.raises(kind):
        store.move(file, f"{bucket.path}/b")
    assert bucket.names() == ["a"]
    copy = bucket.requests()[0]
    condition = copy.headers.get("x-amz-copy-source-if-match")
    assert file.version == (condition or f"gcs:{copy.query['ifSourceGenerationMatch']}")


def test_moving_a_file_that_is_gone_names_it(bucket):
    store, file = stored(bucket)
    bucket.remove("a")
    with pytest.raises(FileNotFoundError, match=f"{bucket.url('a')}: "):
        store.move(file, f"{bucket.path}/b")


def test_moving_a_file_onto_itself_keeps_it(bucket):
    store, file = stored(bucket)
    store.move(file, file.path)
    assert bucket.get("a") == b"data"


def test_a_large_object_is_copied_in_parts_with_its_metadata(s3, small_parts):
    data = random.Random(0).randbytes(6 * MIB)
    store, file = stored(s3, data, ContentType="text/x-test")
    s3.proxy.fault = lambda request: "403" if request.query.get("partNumber") == "2" else None
    with pytest.raises(PermissionError):
        store.move(file, f"{s3.path}/b")
    assert (s3.names(), s3.unfinished_uploads()) == (["a"], [])
    s3.proxy.reset()
    store.move(file, f"{s3.path}/b")
    assert s3.proxy.bytes < 10_000
    assert (s3.names(), s3.get("b")) == (["b"], data)
    assert s3.fs.info(f"{s3.path}/b")["ContentType"] == "text/x-test"


def test_the_parts_of_a_6_gib_copy_cover_it_exactly(s3):
    size = 6 * GIB + 1

    def serve(request):
        if request.method == "HEAD":
            return lambda *_: (200, {"etag": '"e"', "content-length": str(size)}, b"")
        return 200, {}, b"<Result><UploadId>u</UploadId><ETag>e</ETag></Result>"

    s3.proxy.fault = serve
    store, path = connect(s3.url("a"), s3.storage_options)
    store.move(store.stat(path), f"{s3.path}/b")
    copies = sorted(filter(is_copy, s3.requests()), key=lambda r: int(r.query["partNumber"]))
    assert [request.headers["x-amz-copy-source-range"] for request in copies] == [
        f"bytes={start}-{min(start + GIB // 4, size) - 1}" for start in range(0, size, GIB // 4)
    ]


def test_a_gcs_copy_goes_on_until_the_store_says_it_is_done(gcs):
    store, file = stored(gcs)
    unfinished = [(200, {}, json.dumps({"done": False, "rewriteToken": t}).encode()) for t in "xy"]
    faults = iter([*unfinished, "503"])
    gcs.proxy.fault = lambda request: next(faults, None)
    store.move(file, f"{gcs.path}/b")
    tokens = [request.query.get("rewriteToken") for request in filter(is_copy, gcs.requests())]
    assert tokens == [None, "x", "y", "y"]
    assert (gcs.names(), gcs.get("b")) == (["b"], b"data")
