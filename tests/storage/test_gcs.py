"""What is particular to GCS: access tokens and generations."""

import pytest
from google.auth.credentials import Credentials
from google.auth.exceptions import RefreshError, TransportError

import tfrecord_fs as tfr
from tests.support.samples import framed, noise

RECORDS = noise(12, 70_000)
DATA = framed(RECORDS)


class Tokens(Credentials):
    """Gives the tokens "1", "2" and so on, after raising each of `failures`."""

    def __init__(self):
        super().__init__()
        self.issued, self.failures = 0, []

    def refresh(self, request):
        if self.failures:
            raise self.failures.pop()
        self.issued += 1
        self.token = str(self.issued)


@pytest.fixture
def tokens():
    return Tokens()


@pytest.fixture
def options(gcs, tokens):
    return {
        "storage_options": {**gcs.storage_options, "token": tokens, "skip_instance_cache": True}
    }


@pytest.fixture
def dataset(gcs, options):
    dataset = tfr.open_dataset(gcs.put("a", DATA), **options)
    dataset[0]
    gcs.requests()
    return dataset


def test_a_failed_token_refresh_is_retried(dataset, tokens):
    tokens.token, tokens.failures = None, [RefreshError("503"), TransportError("reset")]
    assert dataset[3] == RECORDS[3]
    assert tokens.issued == 2


def test_revoked_credentials_are_denied_at_once(dataset, tokens):
    tokens.token, tokens.failures = None, [RefreshError("invalid_grant: revoked")]
    with pytest.raises(PermissionError, match="invalid_grant"):
        dataset[3]


def test_a_refused_token_is_renewed_once_for_all_requests(gcs, dataset, tokens, options):
    def refuse(token):
        return lambda r: "401" if r.headers["authorization"] == f"Bearer {token}" else None

    gcs.proxy.fault = refuse("1")
    assert dataset.take(range(0, 12, 2)) == RECORDS[::2]
    assert tokens.issued == 2
    gcs.proxy.fault = refuse("2")
    with tfr.RecordWriter(gcs.url("b"), **options) as writer:
        writer.write(b"b")
    assert (gcs.get("b"), tokens.issued) == (framed([b"b"]), 3)


def test_a_second_401_is_a_permission_error(gcs, dataset):
    gcs.proxy.fault = lambda request: "401"
    with pytest.raises(PermissionError, match="HTTP 401"):
        dataset[3]
    assert len(gcs.requests()) == 2


@pytest.mark.parametrize("mark", ["#", "?generation="])
def test_a_generation_is_read_and_has_an_index_of_its_own(gcs, mark):
    gcs.put("a", DATA)
    generation = gcs.fs.info(f"{gcs.path}/a")["generation"]
    url = gcs.url(f"a{mark}{generation}")
    tfr.build_index(url, **gcs.options)
    assert f"_tfrindex/a.version-{generation}.tfri" in gcs.names()
    gcs.requests()
    dataset = tfr.open_dataset(url, **gcs.options)
    assert dataset[5] == RECORDS[5]
    (read,) = [request for request in gcs.requests() if request.range and not request.is_index]
    assert read.query["generation"] == generation
    gcs.put("a", framed([b"latest"]))  # The emulator keeps no old generations.
    for work in (lambda: dataset[6], lambda: tfr.list_files(url, **gcs.options)):
        with pytest.raises(FileNotFoundError):
            work()


def test_an_object_whose_name_ends_like_a_generation_is_read_by_that_name(gcs):
    gcs.put("a", DATA)
    with tfr.RecordWriter(gcs.url("a#17"), **gcs.options) as writer:
        writer.write(b"literal")
    assert list(tfr.read_records(gcs.url("a#17"), **gcs.options)) == [b"literal"]
    assert list(tfr.read_records(gcs.url(), **gcs.options)) == [*RECORDS, b"literal"]
