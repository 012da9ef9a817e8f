"""What is particular to S3: regions, directory buckets, credentials, versions and options."""

import pickle
import re
import uuid

import fsspec
import pytest

import tfrecord_fs as tfr
from tests.support.samples import framed, noise
from tfrecord_fs._shards.index.locator import IndexLocator
from tfrecord_fs._storage.connect import connect
from tfrecord_fs._storage.naming.listing import resolve
from tfrecord_fs._storage.native import s3_upload

RECORDS = noise(24, 70_000)
DATA = framed(RECORDS)
MIB = 1 << 20


def fresh(s3, **options):
    """Options for a filesystem that no other test has used."""
    return {**s3.storage_options, "skip_instance_cache": True, **options}


def error(status, code, headers=None):
    return status, headers or {}, f"<Error><Code>{code}</Code></Error>".encode()


def scope(request):
    """The key, date, region and service that a request was signed with."""
    signed = re.search(r"Credential=([^,]*)", request.headers.get("authorization", ""))
    return (signed[1] if signed else request.query["X-Amz-Credential"]).split("/")


def read_in_bulk(s3, dataset):
    """Read scattered records twice, and give the requests of the second time."""
    for _ in range(2):
        s3.requests()
        assert dataset.take(range(0, 24, 2)) == RECORDS[::2]
    return s3.requests()


def is_presigned(request):
    return "X-Amz-Signature" in request.query


def accept_only(key):
    return lambda request: None if scope(request)[0] == key else error(400, "ExpiredToken")


def test_a_bucket_in_another_region_keeps_the_presigned_route(s3):
    moved = error(301, "PermanentRedirect", {"x-amz-bucket-region": "eu-west-1"})
    s3.proxy.fault = lambda request: None if scope(request)[2] == "eu-west-1" else moved
    dataset = tfr.open_dataset(s3.put("a", DATA), storage_options=fresh(s3))
    assert [is_presigned(request) for request in read_in_bulk(s3, dataset)] == [True] * 12


def test_a_directory_bucket_is_signed_with_a_session_and_listed_by_folder(s3):
    bucket = "data--use1-az4--x-s3"
    session = (
        b"<CreateSessionResult><Credentials><SessionToken>t</SessionToken>"
        b"<SecretAccessKey>s</SecretAccessKey><AccessKeyId>session</AccessKeyId>"
        b"<Expiration>2099-01-01T00:00:00Z</Expiration></Credentials></CreateSessionResult>"
    )
    keys = ["d/train-1", "d/test-0", "d/train-0"]  # Such a bucket lists in any order.

    def serve(request):
        if "session" in request.query:
            return 200, {}, session
        if scope(request)[::3] != ["session", "s3express"]:
            return error(403, "AccessDenied")
        if request.is_listing:
            if request.query["prefix"] != "d/":
                return error(400, "InvalidRequest")
            entry = "<Contents><Key>{}</Key><Size>{}</Size><ETag>e</ETag></Contents>"
            entries = "".join(entry.format(key, len(DATA)) for key in keys)
            return 200, {}, f"<ListBucketResult>{entries}</ListBucketResult>".encode()
        if not request.path.endswith(tuple(keys)):
            return error(404, "NoSuchKey")
        start, last = map(int, request.range.removeprefix("bytes=").split("-"))
        headers = {"ETag": '"e"', "Content-Range": f"bytes {start}-{last}/{len(DATA)}"}
        return 206, headers, DATA[start : last + 1]

    s3.proxy.fault = serve
    url, options = f"s3://{bucket}/d/train-*", fresh(s3)
    assert tfr.list_files(url, storage_options=options) == [url[:-1] + "0", url[:-1] + "1"]
    dataset = tfr.open_dataset(url, storage_options=options)
    assert [is_presigned(request) for request in read_in_bulk(s3, dataset)] == [True] * 12


@pytest.mark.parametrize("source", ["environment", "file", "filesystem"])
@pytest.mark.sweep
def test_renewed_credentials_reach_an_open_dataset(s3, source, monkeypatch, tmp_path):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_PROFILE"):
        monkeypatch.delenv(name, raising=False)
    keys = {"key": "old", "secret": "s"} if source == "filesystem" else {}
    fs = fsspec.filesystem("s3", endpoint_url=s3.proxy.url, skip_instance_cache=True, **keys)

    def renew(key):
        s3.proxy.fault = accept_only(key)
        if source == "environment":
            monkeypatch.setenv("AWS_ACCESS_KEY_ID", key)
            monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "s")
        elif source == "file":
            text = f"[default]\naws_access_key_id={key}\naws_secret_access_key=s\n"
            (tmp_path / "credentials").write_text(text)
            monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
        else:
            fs.key = key

    renew("old")
    url = s3.put("a", DATA)
    dataset = tfr.open_dataset(url, filesystem=fs)
    read_in_bulk(s3, dataset)
    renew("new")
    assert [is_presigned(request) for request in read_in_bulk(s3, dataset)] == [True] * 12
    renew("newer")
    assert tfr.list_files(url, filesystem=fs) == [url]  # The first request is a HEAD.
    if source == "filesystem":
        assert b"newer" in pickle.dumps(dataset)
    s3.proxy.fault = accept_only("never issued")
    with pytest.raises(PermissionError, match="ExpiredToken"):
        dataset[0]


def test_a_slash_in_a_version_id_is_not_a_folder(s3):
    s3.proxy.fault = lambda request: (200, {"ETag": '"e"', "Content-Length": "0"}, b"")
    (file,) = resolve("s3://bucket/d/a?versionId=3/L4+x", s3.storage_options)
    assert s3.requests()[0].query == {"versionId": "3/L4+x"}
    assert IndexLocator().sidecar(file).path == "bucket/d/_tfrindex/a.version-3%2FL4%2Bx.tfri"
    assert IndexLocator().home(file).path == "bucket/d/_tfrindex/"


def test_a_version_is_read_and_has_an_index_of_its_own(s3):
    bucket = uuid.uuid4().hex
    s3.fs.mkdir(bucket)
    s3.fs.make_bucket_versioned(bucket)
    stored = s3.fs.call_s3("put_object", Bucket=bucket, Key="d/a", Body=DATA)["VersionId"]
    s3.fs.pipe_file(f"{bucket}/d/a", framed([b"latest"]))
    url = f"s3://{bucket}/d/a?versionId={stored}"
    unaware = fsspec.filesystem("s3", **s3.storage_options)
    assert list(tfr.read_records(url, filesystem=unaware)) == RECORDS
    tfr.build_index(url, **s3.options)
    tfr.build_index(f"s3://{bucket}/d/a", **s3.options)
    names = {path.rpartition("/")[2] for path in s3.fs.find(f"{bucket}/d/_tfrindex")}
    assert names - {"manifest.tfrm"} == {"a.tfri", f"a.version-{stored}.tfri"}
    s3.requests()
    assert tfr.open_dataset(url, **s3.options)[5] == RECORDS[5]
    assert sum(r.bytes for r in s3.requests() if not r.is_index) < 2 * len(RECORDS[5])
    with pytest.raises(ValueError, match="a version cannot be written"):
        tfr.RecordWriter(url, **s3.options).close()


def test_local_expiry_check_sends_no_condition_and_still_notices_a_replacement(s3):
    conditional = lambda request: any("if-match" in name for name in request.headers)  # noqa: E731
    s3.proxy.fault = lambda request: "501" if conditional(request) else None
    options = fresh(s3, local_expiry_check=True)
    dataset = tfr.open_dataset(s3.put("a", DATA), storage_options=options)
    read_in_bulk(s3, dataset)
    store, path = connect(s3.url("a"), options)
    old = store.stat(path)
    s3.put("a", framed(RECORDS[::-1]))
    for work in (lambda: dataset[3], lambda: store.move(old, path + "2")):
        with pytest.raises(tfr.StaleIndexError):
            work()
    store.move(store.stat(path), path + "2")
    assert s3.names() == ["a2"]


def test_fixed_upload_size_makes_all_parts_but_the_last_equal(s3):
    store, path = connect(s3.url("a"), fresh(s3, fixed_upload_size=True, default_block_size=MIB))
    store.put(path, bytes(11 * MIB))
    parts = sorted(
        (
            r.query["partNumber"],
            r.headers.get("x-amz-decoded-content-length") or r.headers["content-length"],
        )
        for r in s3.requests()
        if "partNumber" in r.query
    )
    assert [int(size) for _, size in parts] == [5 * MIB, 5 * MIB, MIB]


def test_parts_for_r2_do_not_grow(s3):
    sizes = {}
    for endpoint in (s3.proxy.url, "https://account.r2.cloudflarestorage.com"):
        store, path = connect("s3://bucket/a", fresh(s3, endpoint_url=endpoint))
        upload = store.upload(path)  # This sends nothing.
        first = upload._part_bytes()
        upload._target.parts += [None] * 3000
        sizes[endpoint] = upload._part_bytes() // first
    assert list(sizes.values()) == [8, 1]


def test_an_upload_of_too_many_parts_is_refused_and_removed(s3, monkeypatch):
    monkeypatch.setattr(s3_upload, "_MOST_PARTS", 1)
    store, path = connect(s3.url("a"), s3.storage_options)
    with pytest.raises(OSError, match="default_block_size"):
        store.put(path, bytes(9 * MIB))
    assert s3.unfinished_uploads() == []
