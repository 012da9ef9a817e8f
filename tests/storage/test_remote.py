"""Stores that deny, ignore ranges, encode objects, or give no version."""

import gzip
import pickle
import traceback

import fsspec
import pytest

import tfrecord_fs as tfr
from tests.support.samples import framed, noise, records

RECORDS = noise(60, 20_000)
DATA = framed(RECORDS)


def with_headers(**changes):
    def change(status, headers, body):
        merged = {**headers, **{name.replace("_", "-"): value for name, value in changes.items()}}
        return status, {name: value for name, value in merged.items() if value}, body

    return change


def test_a_denied_request_is_a_permission_error_and_is_not_retried(remote):
    url = remote.put("a", DATA)
    dataset = tfr.open_dataset(url, **remote.options)
    dataset[0]
    remote.proxy.fault = lambda request: "403"
    for work in (lambda: dataset[1], lambda: tfr.read_records(url, **remote.options)):
        remote.requests()
        with pytest.raises(PermissionError, match=url) as caught:
            work()
        requests = [(r.method, r.path) for r in remote.requests()]
        assert len(requests) == len(set(requests)) <= 3  # as a file, a folder and a TFDS folder
        assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_named_file_needs_no_right_to_list(bucket):
    url = bucket.put("a", DATA)
    bucket.proxy.fault = lambda request: "403" if request.is_listing or request.is_index else None
    assert tfr.open_dataset(url, **bucket.options)[7] == RECORDS[7]


def test_a_read_only_bucket_is_never_written_to(bucket, cache):
    bucket.put("a", DATA)
    bucket.put("b", gzip.compress(DATA))
    assert tfr.open_dataset(bucket.url(), **bucket.options).take([61, 2]) == RECORDS[1:3]
    assert {request.method for request in bucket.requests()} <= {"GET", "HEAD"}
    assert len(list(cache.iterdir())) == 2


@pytest.mark.parametrize("status", ["403", "404", "500", "reset"])
def test_errors_show_no_credentials(http, status):
    http.proxy.fault = lambda request: status
    url = http.url("a?signature=hush").replace("//", "//me:hush@")
    with tfr.configure(retry_seconds=0.1), pytest.raises(OSError, match="/a: ") as caught:
        list(tfr.read_records(url))
    assert "hush" not in "".join(traceback.format_exception(caught.value))


def test_a_signed_url_is_sent_as_it_is_and_never_shown(s3, cache):
    s3.put("a b", DATA)
    url = s3.fs.url(s3.path + "/a b")
    dataset = tfr.open_dataset(url)
    assert dataset[5] == RECORDS[5]
    assert "?" not in repr(dataset) + dataset.locate(5).url
    assert b"Signature" not in next(cache.iterdir()).read_bytes()


def test_a_server_that_ignores_range_streams_and_refuses_to_seek(remote):
    url = remote.put("a", DATA)
    opened_before = tfr.open_dataset(url, **remote.options)
    opened_before[0]
    remote.proxy.fault = lambda request: "ignore-range"
    assert list(tfr.read_records(url, **remote.options)) == RECORDS
    for index in (0, 30):
        with pytest.raises(tfr.NotSeekableError, match="tfrecord-fs convert"):
            opened_before[index]


def test_another_range_than_was_asked_for_is_never_a_record(remote):
    dataset = tfr.open_dataset(remote.put("a", DATA), **remote.options)
    dataset[0]
    first = framed(RECORDS[:1])
    extent = f"bytes 0-{len(first) - 1}/{len(DATA)}"
    remote.proxy.fault = lambda _: lambda s, h, b: (s, {**h, "content-range": extent}, first)
    with tfr.configure(retry_seconds=0.1), pytest.raises(OSError, match="another range"):
        dataset[5]


def test_content_encoding_gzip_is_read_as_the_stored_bytes(remote):
    url = remote.put("a", gzip.compress(DATA))
    encoded = with_headers(content_encoding="gzip")
    remote.proxy.fault = lambda request: encoded if request.range else None
    assert list(tfr.read_records(url, **remote.options)) == RECORDS
    assert tfr.open_dataset(url, **remote.options)[59] == RECORDS[59]


@pytest.mark.parametrize("payloads", [RECORDS, records(50)], ids=["large", "small"])
def test_a_store_that_inflates_the_object_streams_it_and_refuses_to_seek(gcs, payloads):
    url = gcs.put("a", gzip.compress(framed(payloads)))

    def transcode(status, headers, body):
        return 200, {"content-type": "application/octet-stream"}, framed(payloads)

    gcs.proxy.fault = lambda r: transcode if "download" in r.path and not r.is_index else None
    assert list(tfr.read_records(url, **gcs.options)) == payloads
    with pytest.raises(tfr.NotSeekableError, match="Content-Encoding"):
        tfr.open_dataset(url, **gcs.options)[3]


def test_without_a_version_no_index_is_kept_and_records_vouch_for_the_file(http, cache):
    http.proxy.fault = lambda request: with_headers(etag=None, last_modified=None)
    dataset = tfr.open_dataset(http.put("a", DATA))
    assert dataset[9] == RECORDS[9]
    assert not cache.exists()
    http.put("a", framed(RECORDS[::-1]))
    with pytest.raises(tfr.StaleIndexError):
        dataset[9]


@pytest.mark.slow
def test_bulk_reads_fall_back_where_signed_urls_are_forbidden(s3):
    payloads = noise(80, 70_000)
    options = {"storage_options": {**s3.storage_options, "skip_instance_cache": True}}
    dataset = tfr.open_dataset(s3.put("a", framed(payloads)), **options)
    assert dataset.take(range(0, 80, 2)) == payloads[::2]
    assert any("X-Amz-Signature" in request.query for request in s3.requests())
    s3.proxy.fault = lambda request: "403" if "X-Amz-Signature" in request.query else None
    assert dataset.take(range(0, 80, 2)) == payloads[::2]
    s3.requests()
    assert dataset.take(range(0, 80, 2)) == payloads[::2]
    assert len(s3.requests()) == 40


def test_urls_that_differ_only_in_their_query_do_not_share_an_index(http):
    payloads = {"1": [b"a", bytes(17), b"b"], "2": [b"a", b"", b"c", b"b"]}
    url = http.put("get", framed(payloads["1"]))

    def serve(request):
        data = framed(payloads[request.query["id"]])
        start, end = map(int, request.range.removeprefix("bytes=").split("-"))
        return lambda status, headers, body: (status, headers, data[start : end + 1])

    http.proxy.fault = serve
    for name, expected in payloads.items():
        assert list(tfr.open_dataset(f"{url}?id={name}")[:]) == expected


def test_a_folder_opens_for_those_who_may_list_only_inside_it(s3):
    s3.put("a", DATA)
    s3.proxy.fault = lambda request: "403" if request.method == "HEAD" else None
    assert tfr.list_files(s3.url(), **s3.options) == [s3.url("a")]


def test_a_denied_index_url_is_not_passed_over_in_silence(s3, local):
    s3.proxy.fault = lambda request: "403"
    where = {"index_url": s3.url(), "index_storage_options": s3.storage_options}
    with pytest.warns(UserWarning, match="index_url denies access"):
        assert len(tfr.open_dataset(local.put("a", DATA), **where)) == 60


def test_wrong_options_and_urls_show_no_credentials(s3, http):
    for url, options in [
        ("s3://key:hush@bucket/a", s3.storage_options),
        ("s3://bucket/a", {**s3.storage_options, "endpoint_url": "me:hush@127.0.0.1"}),
        ("s3://bucket/a", {**s3.storage_options, "client_kwargs": "text"}),
        (f"zip://*::{http.url('a')}?signature=hush", None),
    ]:
        with pytest.raises((ValueError, FileNotFoundError)) as caught:
            tfr.list_files(url, storage_options=options)
        assert "hush" not in str(caught.value)


def test_relative_paths_are_on_the_given_filesystem(s3):
    fs, source = fsspec.filesystem("s3", **s3.storage_options), f"{s3.path}/a"
    s3.put("a", DATA)
    tfr.repair(source, f"{s3.path}/b", filesystem=fs)
    tfr.build_index(source, index_url=f"{s3.path}/i", filesystem=fs)
    assert s3.names() == ["a", "b", "i/a.tfri"]
    assert tfr.open_dataset(fsspec.open(s3.url("b"), **s3.storage_options))[3] == RECORDS[3]
