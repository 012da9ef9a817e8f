"""Targets for showing records. The viewer's routes are called directly, and no socket is opened."""

import contextlib
import functools
import json
import re

import imagecodecs
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from aiohttp import web
from aiohttp.test_utils import make_mocked_request
from harness import target
from inputs import dumped, json_of, write_records

import tfrecord_fs as tfr
from targets.tfds import ROOT, image_seeds, payload, sound_seeds, written
from tfrecord_fs._cli.viewer import server
from tfrecord_fs._cli.viewer.detail import one_step, whole_record
from tfrecord_fs._cli.viewer.downloads import ServerLinks, saved_file
from tfrecord_fs._cli.viewer.episodes import step_count, with_steps
from tfrecord_fs._cli.viewer.guards import refuse_strangers
from tfrecord_fs._cli.viewer.plots import plots
from tfrecord_fs._cli.viewer.sessions import Sessions
from tfrecord_fs._datasets.html import layouts
from tfrecord_fs._datasets.html.media import media_file
from tfrecord_fs._datasets.html.presenters import Presenter
from tfrecord_fs._datasets.html.wire import wire_lines
from tfrecord_fs._formats.media.content import HEAD_BYTES, PREFIXES, SIGNATURES, content_of
from tfrecord_fs._formats.media.image_headers import read_header
from tfrecord_fs._operations.diff.comparison import compare
from tfrecord_fs._operations.statistics.statistics import compute_statistics
from tfrecord_fs._shards.sources.opening import open_source


@target(image_seeds, 6000, ValueError)
def image_header(data):
    media_file(data)
    header = read_header(data)
    assert min(header.height, header.width, header.channels, header.frames) >= 0


def content_seeds():
    markup = [b"<?xml?><!-- --><svg>", b"\xef\xbb\xbf <!DOCTYPE html>", b"\0\0\0\x18ftypisom"]
    return [*image_seeds(), *sound_seeds(), *markup, b"ID3\x03\0", b"text"]


@target(content_seeds, 400)
def content(data):
    """Statistics use Arrow's regular expressions and a prefix test, and must agree with this."""
    head = pa.array([data[:HEAD_BYTES]])
    found = [
        x
        for x, y in SIGNATURES.items()
        if pc.match_substring_regex(head, f"(?s)^(?:{y})")[0].as_py()
    ]
    assert found == [kind for kind in [content_of(data)] if kind in SIGNATURES]
    assert not found or data.startswith(PREFIXES)


@target(lambda: [payload(), b"\x0b\x0d\0\0\0\0\x11" + bytes(8) + b"\x0c"], 1200)
def wire(data):
    if (lines := wire_lines(data, 50)) is None:
        return False
    assert len(lines) <= 51 and not any("\n" in line for line in lines)
    return None


def record_seeds():
    image = bytes(imagecodecs.png_encode(np.zeros((8, 8), np.uint8)))
    corners = {f"image/object/bbox/{x}": [0.25, 0.5] for x in ("xmin", "xmax", "ymin", "ymax")}
    examples = [
        {"image/encoded": image, **corners, "image/object/class/text": ["a", "b"]},
        {"height": 8, "width": 8, "image_raw": bytes(64), "label": 1},
        {"steps/is_first": [1, 0], "steps/action": [0.5, 1, 2, 3], "steps/image": [image] * 2},
        {"frames": [[1.0, 2.0], [3.0]], "sound": next(sound_seeds())},
    ]
    return [payload(), *map(tfr.encode_example, examples)]


@target(record_seeds, 600)
def record_display(data):
    """Any payload can be laid out in every way, and sent as strict JSON."""
    record, links = with_steps(Presenter().stored(0, data)), ServerLinks(None, 0)
    shown = [whole_record(record, links), layouts.table([record], links, str)]
    if cover := layouts.cover_feature([record]):
        shown.append(layouts.gallery([record], cover, links, str))
    if steps := step_count(record):
        shown.append(one_step(record, steps - 1, links))
    json.dumps(shown, allow_nan=False)
    for values in record.features.values():
        saved_file(values)
        plots(values)
    return False if record.problem else None


@target(record_seeds, 40, tfr.TFRecordError, naming="memory://")
def statistics(data):
    """Beside a sound record, any payload can be described and compared, in strict JSON."""
    write_records([payload(), data], "/looking/a")
    write_records([payload(), payload()], "/looking/b")
    a, b = open_source("memory://looking/a"), open_source("memory://looking/b")
    json.dumps(compute_statistics(a, None, None).to_json(), allow_nan=False)
    json.dumps(compare(a, b).to_json(), allow_nan=False)


@functools.cache
def session():
    written()
    return Sessions("memory://" + ROOT, {"split": "train"}).get("")


def request_seeds():
    return dumped(
        ["/api/records", "", {"start": "1", "layout": "table"}],
        ["/api/record", "", {"record": "1"}],
        ["/api/step", "", {"record": "0", "step": "0"}],
        ["/media", "bytes=1-9", {"record": "0", "feature": "sound", "at": "0", "edge": "2"}],
        ["/media", "bytes=-3", {"record": "0", "feature": "video", "at": "0", "edge": "1"}],
        ["/download", "", {"record": "2", "feature": "ragged", "at": "2,1"}],
    )


BLANK_REQUEST = make_mocked_request("GET", "/")


@target(request_seeds, 1000, ValueError, LookupError)
def viewer_request(data):
    """The input is a route, a Range header and the parameters. A filter would run, so it goes."""
    match json_of(data):
        case [str(path), str(byte_range), dict(query)] if (
            path in server.ROUTES and "stat" not in path
        ):
            query = {
                name.encode(errors="replace").decode(): str(value).encode(errors="replace").decode()
                for name, value in query.items()
                if name != "where"
            }
        case _:
            return False
    headers = {"Range": byte_range.encode(errors="replace").decode()}
    url = BLANK_REQUEST.rel_url.with_query(query)
    answer = server.ROUTES[path](session(), BLANK_REQUEST.clone(rel_url=url, headers=headers))
    if isinstance(answer, dict):
        json.dumps(answer, allow_nan=False)
    return None


@target(lambda: [b"localhost", b"127.0.0.1:8080", b"[::1]:80"], 2000, web.HTTPForbidden)
def viewer_host(data):
    """Only a request to a loopback name reaches the handler."""

    async def handler(request):
        assert re.fullmatch(r"(localhost|127\.0\.0\.1|\[::1])(:\d+)?", host.lower())

    host = data.decode(errors="replace")
    with contextlib.suppress(StopIteration):  # Nothing waits, so one step ends the coroutine.
        refuse_strangers(BLANK_REQUEST.clone(headers={"Host": host}), handler).send(None)
