"""How long failed requests are retried, on a clock that the pauses advance."""

import itertools
from types import SimpleNamespace

import pytest

import tfrecord_fs as tfr
from tests.support.samples import framed
from tfrecord_fs._storage.native import retries


@pytest.fixture
def pauses(monkeypatch):
    """The pauses between tries, which take no real time."""
    taken = []

    async def sleep(seconds):
        taken.append(seconds)

    monkeypatch.setattr(retries, "asyncio", SimpleNamespace(sleep=sleep))
    monkeypatch.setattr(retries, "time", SimpleNamespace(monotonic=lambda: sum(taken), time=int))
    return taken


@pytest.fixture
def dataset(remote):
    dataset = tfr.open_dataset(remote.put("a", framed([b"a"])), **remote.options)
    dataset[0]
    return dataset


def fail_first(count, fault):
    requests = itertools.count()
    return lambda request: fault if next(requests) < count else None


def test_a_retry_waits_as_long_as_the_store_asks(remote, dataset, pauses):
    remote.proxy.fault = fail_first(1, (429, {"Retry-After": "16"}, b""))
    assert dataset[0] == b"a"
    assert pauses == [16]


def test_a_wait_beyond_retry_seconds_is_refused_at_once(remote, dataset, pauses):
    remote.proxy.fault = lambda request: (503, {"Retry-After": "3600"}, b"")
    with pytest.raises(ConnectionError, match=r"wait of 3600 s.*retry_seconds=20"):
        dataset[0]
    assert pauses == []


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("Wed, 21 Oct 2015 07:28:09 GMT", 9),
        ("1.5", 1.5),
        *((text, 0) for text in ("Wed, 21 Oct 2015 07:00:00 GMT", "soon", "-4", "nan", "inf", "")),
    ],
)
def test_retry_after_is_a_number_or_a_date_by_the_servers_clock(http, pauses, value, expected):
    url = http.put("a", framed([b"a"]))
    headers = {"Retry-After": value, "Date": "Wed, 21 Oct 2015 07:28:00 GMT"}
    http.proxy.fault = fail_first(1, (503, headers, b""))
    assert list(tfr.read_records(url)) == [b"a"]
    assert pauses == [pytest.approx(expected, abs=0.05)]


@pytest.mark.parametrize("seconds", [0, 5, 90])
def test_retries_last_for_retry_seconds(http, pauses, seconds):
    http.proxy.fault = lambda request: "503"
    with tfr.configure(retry_seconds=seconds or 1e-9), pytest.raises(ConnectionError):
        tfr.list_files(http.url("a"))
    assert sum(pauses) == pytest.approx(seconds, abs=1e-6)
    assert max(pauses) <= 3


def test_a_token_that_never_refreshes_ends_in_a_permission_error(gcs, pauses, monkeypatch):
    from gcsfs.credentials import GoogleCredentials
    from google.auth.exceptions import TransportError

    def fail(self, headers):
        raise TransportError("the token service is down")

    dataset = tfr.open_dataset(gcs.put("a", framed([b"a"])), **gcs.options)
    dataset[0]
    with monkeypatch.context() as patch:
        patch.setattr(GoogleCredentials, "apply", fail)
        with pytest.raises(PermissionError, match="the token service is down"):
            dataset[0]
    assert sum(pauses) == pytest.approx(20)


@pytest.mark.parametrize("where", ["s3 key", "s3 token", "gcs token", "http header"])
def test_a_line_break_in_a_credential_is_named_at_once_and_not_shown(request, pauses, where):
    from google.oauth2.credentials import Credentials

    folder, secret = request.getfixturevalue(where.split()[0]), "hunter2\n"
    given = {
        "s3 key": {"key": secret},
        "s3 token": {"token": secret},
        "gcs token": {"token": Credentials(secret)},
        "http header": {"headers": {"Authorization": f"Bearer {secret}"}},
    }[where]
    url, options = folder.put("a", framed([b"a"])), {**(folder.storage_options or {}), **given}
    with pytest.raises(ValueError, match=r"/a: a key, token or header has a line break") as raised:
        list(tfr.read_records(url, storage_options=options))
    assert "hunter2" not in str(raised.value)
    assert not pauses
