"""Fixtures: `viewer` serves a source, and `page` is a tab of the session's one Chromium."""

import datetime
import json
import shutil
import time
import urllib.error
import urllib.request
from decimal import Decimal
from urllib.parse import urlencode

import numpy as np
import pyarrow as pa
import pytest

import tfrecord_fs as tfr
from tests.support import pictures
from tfrecord_fs._cli.viewer.guards import secrets_of
from tfrecord_fs._cli.viewer.server import make_app
from tfrecord_fs._cli.viewer.sessions import Sessions

# With these, Chromium contacts nothing but the page, and resolves no name.
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class Viewer:
    def __init__(self, url):
        self.url = url

    def fetch(self, path, headers=None, method="GET", **query):
        """The response, whatever its status, with its content as `body`."""
        target = f"{self.url}/{path}" + (f"?{urlencode(query)}" if query else "")
        try:
            response = urllib.request.urlopen(
                urllib.request.Request(target, None, headers or {}, method=method)
            )
        except urllib.error.HTTPError as error:
            response = error
        with response:
            response.body = response.read()
        return response

    def ask(self, route, status=200, **query):
        response = self.fetch(f"api/{route}", **query)
        assert response.status == status, response.body
        return json.loads(response.body)

    def wait_for(self, route, key, **query):
        """Poll as the page does, until the answer has a value for `key`."""
        for _ in range(6000):
            answer = self.ask(route, **query)
            assert "error" not in answer
            if answer.get(key) is not None and answer[key] is not False:
                return answer
            time.sleep(0.01)
        raise AssertionError(f"{key} never came")


@pytest.fixture
def viewer(loop):
    sessions = []

    def start(source, where=None, **reading):
        sessions.append(Sessions(source, reading))
        app = make_app(sessions[-1], "token", where, secrets_of(reading))
        return Viewer(loop.serve(app) + "/token")

    yield start
    for session in sessions:
        session.close()


@pytest.fixture(scope="session")
def numbers(tmp_path_factory):
    """A pattern for 1,000 records in two shards."""
    folder, ids = tmp_path_factory.mktemp("numbers"), range(1000)
    columns = {
        "id": ids,
        "label": [n % 4 for n in ids],
        "name": [f"row {n}" for n in ids],
        "kind": [["it's", "b", None][n % 3] for n in ids],
        "score": [n % 100 / 100 for n in ids],
    }
    columns["score"] = pa.array(columns["score"], pa.float32())
    tfr.write_table(columns, f"{folder}/part", shards=2)
    return f"{folder}/part-*"


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    return pictures.write_shapes(tmp_path_factory.mktemp("tfds"), 12)


@pytest.fixture(scope="session")
def episodes(tmp_path_factory):
    return pictures.write_episodes(tmp_path_factory.mktemp("tfds"))


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "these tests need chromium on the PATH"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=CHROMIUM_FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    """A test fails if its page throws, breaks the content policy, alerts or leaves loopback."""
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    page, faults = browser.new_page(viewport={"width": 1280, "height": 800}), []
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda x: "Content Security Policy" in x.text and faults.append(x.text))
    local = ("http://127.0.0.1:", "data:")
    page.on("request", lambda x: x.url.startswith(local) or faults.append(x.url))
    yield page
    page.context.close()
    assert not faults


@pytest.fixture
def expect():
    from playwright.sync_api import expect

    return expect


@pytest.fixture(scope="session")
def trips(tmp_path_factory):
    """A partitioned folder with a stored schema, and columns of many types."""
    folder, rows = tmp_path_factory.mktemp("trips"), range(60)
    start = datetime.datetime(2026, 3, 1)
    times = [start + datetime.timedelta(hours=n) for n in rows]
    columns = {
        "at": pa.array(times, pa.timestamp("us")),
        "paid": [n % 3 > 0 for n in rows],
        "big": pa.array([2**64 - 1 - n for n in rows], pa.uint64()),
        "stops": [[[3, None, 5], [], None, [1]][n % 4] for n in rows],
        "fare": [n + 0.1 for n in rows],
        "city": ["Bern" if n < 40 else "Oslo" for n in rows],
        "zoned": pa.array(times, pa.timestamp("ns", "Asia/Kolkata")),
        "day": [x.date() for x in times],
        "clock": [x.time() for x in times],
        "wait": [x - start for x in times],
        "price": [Decimal(n) / 20 for n in rows],
        "half": pa.array(np.arange(60, dtype=np.float16) / 7),
        "ratio": pa.array([n / 10 if n % 7 else np.nan for n in rows], pa.float32()),
        "small": pa.array([4 * n - 110 for n in rows], pa.int8()),
        "kind": pa.array(["ab"[n % 2] for n in rows]).dictionary_encode(),
        "place": [{"x": n % 2, "name": "here"} for n in rows],
    }
    tfr.write_table(columns, folder, partition_on=["city"], store_schema=True)
    return folder


FRAME = """syntax = "proto3";
message Frame {
  enum Weather { SUN = 0; RAIN = 1; }
  message Camera { string name = 1; bytes image = 2; repeated double pose = 3; }
  message Context { Weather weather = 1; uint64 time = 2; }
  Context context = 1;
  repeated Camera cameras = 2;
  map<string, int32> counts = 3;
  optional float speed = 4;
}"""


@pytest.fixture(scope="session")
def drive(tmp_path_factory):
    """A file of six protobuf messages with pictures in a repeated field, and their class."""
    folder = tmp_path_factory.mktemp("drive")
    (folder / "frame.proto").write_text(FRAME)
    frame = tfr.load_message(folder / "frame.proto", "Frame")
    with tfr.RecordWriter(folder / "frames") as writer:
        for n in range(6):
            cameras = [{"name": x, "image": pictures.png(shade=n), "pose": [n, 0.1]} for x in "ab"]
            context = {"weather": (n % 3 == 0 and "RAIN") or "SUN", "time": n}
            fields = {"counts": {"cars": n}, "speed": 1.5} if n % 2 else {}
            writer.write(frame(context=context, cameras=cameras, **fields).SerializeToString())
    return folder / "frames", frame
