"""Fixtures: `s3`, `gcs`, `http`, `local` and `memory` are each an empty folder on that store."""

import gc
import os
import uuid

# Before any client is imported: nothing may look for credentials or metadata off this machine.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    GCSFS_NO_TELEMETRY="1",
    NO_GCE_CHECK="true",
    TF_CPP_MIN_LOG_LEVEL="3",
    OPENBLAS_NUM_THREADS="1",  # Its idle threads spin after each import of NumPy.
)
# Without this, each process that a test starts may have to compile the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

import fsspec
import pytest
from click.testing import CliRunner

from tests.support import engines, servers
from tests.support.matrix import repeats_on_other_servers
from tests.support.proxy import Loop, Proxy
from tests.support.stores import Folder

DIRECT = {"skip_instance_cache": True, "use_listings_cache": False}


def pytest_configure():
    gc.set_threshold(20_000)  # By default, the large imports set off hundreds of collections.


@pytest.hookimpl(tryfirst=True)  # `-m` selects in this hook too.
def pytest_collection_modifyitems(items):
    for item in list(repeats_on_other_servers(items)):
        item.add_marker("slow")
        item.add_marker("matrix")
    sweeps = set()
    for item in items:
        if item.get_closest_marker("sweep") and not item.get_closest_marker("slow"):
            if item.function in sweeps:
                item.add_marker("slow")
            sweeps.add(item.function)


def pytest_collection_finish():
    gc.freeze()  # Later collections pass over the imported modules and the collected tests.


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """The local index cache, empty for each test."""
    home = tmp_path_factory.getbasetemp() / "caches" / uuid.uuid4().hex
    monkeypatch.setenv("XDG_CACHE_HOME", str(home))
    return home / "tfrecord-fs"


@pytest.fixture(scope="session")
def loop():
    loop = Loop()
    yield loop
    loop.close()


@pytest.fixture(scope="session")
def s3_service(loop):
    with servers.s3_server() as url:
        options = {"key": "testkey", "secret": "testsecret"}
        fs = fsspec.filesystem("s3", endpoint_url=url, **options, **DIRECT)
        fs.mkdir("bucket")
        proxy = Proxy(loop, url)
        yield fs, {**options, "endpoint_url": proxy.url}, proxy


@pytest.fixture(scope="session")
def gcs_service(loop):
    with servers.gcs_server() as (url, uploads):
        options = {"token": "anon", "project": "test"}
        fs = fsspec.filesystem("gs", endpoint_url=url, **options, **DIRECT)
        proxy = Proxy(loop, url)
        yield fs, {**options, "endpoint_url": proxy.url}, proxy, uploads


@pytest.fixture(scope="session")
def http_service(loop, tmp_path_factory):
    served = tmp_path_factory.mktemp("served")
    return served, Proxy(loop, loop.serve(servers.static_app(served)))


@pytest.fixture(scope="session")
def ray_logs():
    """Runs Ray, and gives the folder that has its logs. Nothing else may start Ray."""
    with engines.local_ray() as logs:
        yield logs


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """A Spark session that keeps a plain event log."""
    events = {"enabled": "true", "compress": "false", "dir": str(tmp_path_factory.mktemp("events"))}
    with engines.local_spark({f"spark.eventLog.{k}": v for k, v in events.items()}) as session:
        yield session


def _emptied_afterwards(folder):
    """Yields the folder with a reset proxy, and then deletes what the test has left in it."""
    if folder.proxy:
        folder.proxy.reset()
    yield folder
    if folder.proxy:
        folder.proxy.reset()
    names = folder.names()
    if folder.kind == "s3":
        bucket, _, prefix = folder.path.partition("/")
        for start in range(0, len(names), 1000):  # One request deletes up to 1,000 objects.
            keys = [{"Key": f"{prefix}/{name}"} for name in names[start : start + 1000]]
            folder.fs.call_s3("delete_objects", Bucket=bucket, Delete={"Objects": keys})
    else:
        for name in names:
            folder.remove(name)


@pytest.fixture
def s3(s3_service):
    fs, options, proxy = s3_service
    key = uuid.uuid4().hex[:8]

    def uploads():
        return fs.call_s3("list_multipart_uploads", Bucket="bucket", Prefix=key).get("Uploads", [])

    path = f"bucket/{key}"
    yield from _emptied_afterwards(Folder("s3", f"s3://{path}", fs, path, options, proxy, uploads))


@pytest.fixture
def gcs(gcs_service):
    fs, options, proxy, uploads = gcs_service
    uploads.clear()
    path = f"bucket/{uuid.uuid4().hex[:8]}"
    folder = Folder("gcs", f"gs://{path}", fs, path, options, proxy, lambda: list(uploads))
    yield from _emptied_afterwards(folder)


@pytest.fixture
def http(http_service):
    served, proxy = http_service
    name, fs = uuid.uuid4().hex[:8], fsspec.filesystem("file", auto_mkdir=True)
    folder = Folder("http", f"{proxy.url}/{name}", fs, str(served / name), None, proxy)
    yield from _emptied_afterwards(folder)


@pytest.fixture
def local(tmp_path):
    path = (tmp_path / "data").as_posix()
    yield from _emptied_afterwards(
        Folder("local", path, fsspec.filesystem("file", auto_mkdir=True), path)
    )


@pytest.fixture
def memory():
    name = uuid.uuid4().hex[:8]
    folder = Folder("memory", f"memory://{name}", fsspec.filesystem("memory"), f"/{name}")
    yield from _emptied_afterwards(folder)


def _each(*kinds):
    """A fixture that runs a test once on each of these stores."""

    @pytest.fixture(params=kinds)
    def each(request):
        return request.getfixturevalue(request.param)

    return each


store = _each("s3", "gcs", "http", "local", "memory")
writable = _each("s3", "gcs", "local", "memory")
remote = _each("s3", "gcs", "http")
bucket = _each("s3", "gcs")


@pytest.fixture
def cli():
    """Runs the command line. The result has `exit_code`, `stdout` and `stderr`."""
    from tfrecord_fs._cli.main import main

    def run(*arguments, folder=None, **options):
        pairs = (folder and folder.storage_options) or {}
        flags = [part for key, value in pairs.items() for part in ("-o", f"{key}={value}")]
        return CliRunner().invoke(
            main, [*map(str, arguments), *flags], catch_exceptions=False, **options
        )

    return run
