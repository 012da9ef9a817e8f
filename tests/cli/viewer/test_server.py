"""The viewer's routes and guards, without a browser."""

import bz2
import io
import json
import queue
import re
import signal
import socket
import subprocess
import sys
import wave
from pathlib import Path
from urllib.request import url2pathname

import imagecodecs
import numpy as np
import pyarrow as pa
import pytest

import tfrecord_fs as tfr
from tests.cli.viewer.installed import get, running
from tests.support import pictures
from tfrecord_fs._cli.view import _opened_in_browser
from tfrecord_fs._cli.viewer import reader, summary
from tfrecord_fs._cli.viewer.guards import secrets_of

SVG = b'<svg xmlns="http://www.w3.org/2000/svg" onload="alert(1)"/>'


def text_of(tree):
    return tree if isinstance(tree, str) else "".join(map(text_of, tree[2]))


def elements(tree, tag):
    if isinstance(tree, str):
        return []
    return [tree] * (tree[0] == tag) + [x for child in tree[2] for x in elements(child, tag)]


def rows(page):
    """The text of each cell of each record."""
    return [list(map(text_of, row[2])) for row in elements(page["content"], "tr")[1:]]


def written(path, *examples):
    with tfr.RecordWriter(path) as writer:
        writer.write_many(examples)
    return path


def frames(count, **more):
    return [tfr.frame_record(tfr.encode_example({"id": n, **more})) for n in range(count)]


@pytest.mark.parametrize("start", [0, 50, 480, 990])
def test_a_page_has_the_records_at_its_positions(viewer, numbers, start):
    page, stop = viewer(numbers).ask("records", start=start), min(start + 50, 1000)
    assert [row[:2] for row in rows(page)] == [[f"{n:,}", str(n)] for n in range(start, stop)]
    assert page["following"] == (stop if stop < 1000 else None)


def test_past_the_end_there_is_an_empty_page_and_no_record(viewer, numbers):
    served = viewer(numbers)
    assert served.ask("records", start=1000)["content"] is None
    assert "has 1,000 records" in served.ask("record", 404, record=1000)["error"]


def test_the_first_page_takes_one_request_and_no_index(viewer, s3, cache):
    for shard in range(2):
        s3.put(f"part-{shard}", b"".join(frames(400, pad=bytes(1000))))
    served = viewer(s3.url("part-*"), **s3.options)
    assert len(rows(served.ask("records"))) == 50
    assert len([x for x in s3.requests() if "/part-" in x.path]) == 1
    assert not cache.exists()
    status = served.wait_for("status", "total")
    assert (status["total"], status["fraction"]) == (800, 1)


def test_the_first_page_is_read_little_beyond_its_end(viewer, s3, monkeypatch):
    monkeypatch.setattr(reader, "_READ_AHEAD", 1 << 20)
    served = viewer(s3.put("data", b"".join(frames(300, pad=bytes(15_000)))), **s3.options)
    assert len(rows(served.ask("records"))) == 50
    assert s3.proxy.bytes < 2_200_000  # The page has 0.75 MB, and the file 4.5 MB.


def test_large_records_make_pages_shorter(viewer, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "_PAGE_BYTES", 2500)
    (tmp_path / "large").write_bytes(b"".join(frames(9, pad=bytes(1000))))
    assert viewer(tmp_path / "large").ask("records", start=3)["positions"] == [3, 4, 5]


def test_a_filter_pages_through_its_matches_and_counts_them(viewer, numbers):
    served, where = viewer(numbers), "label = 3 and id > 10"
    expected = [n for n in range(11, 1000) if n % 4 == 3]
    for start in (0, 50, 220):
        page = served.ask("records", where=where, start=start)
        assert [int(row[1]) for row in rows(page)] == page["positions"] == expected[start:][:50]
    assert page["preceding"] == expected[219]
    assert served.wait_for("status", "matches", where=where)["matches"] == len(expected)


def test_positions_count_the_records_of_a_sliced_split(viewer, shapes):
    served = viewer(shapes, split="train[5:]")
    dataset = tfr.open_tfds(shapes, split="train[5:]")
    expected = [n for n, example in enumerate(dataset) if example["score"] > 0.7]
    assert 0 < len(expected) < 7
    assert served.ask("records", where="score > 0.7")["positions"] == expected
    assert served.fetch("download", record=2).body == tfr.open_dataset(shapes, split="train")[7]


@pytest.mark.parametrize(
    ("where", "cause"), [("label = = 3", "syntax error"), ("lable = 3", "lable")]
)
def test_a_bad_filter_is_a_message_and_the_next_one_works(viewer, numbers, where, cause):
    served = viewer(numbers)
    assert cause in served.ask("records", 400, where=where)["error"]
    assert served.ask("records", where="id = 7")["positions"] == [7]


def test_a_misspelled_feature_is_refused_without_a_scan(viewer, s3):
    served = viewer(s3.put("data", b"".join(frames(1000, label=bytes(1000)))), **s3.options)
    served.wait_for("statistics", "done")
    s3.requests()
    assert "Did you mean 'label'?" in served.ask("records", 400, where="lable = 'a'")["error"]
    assert s3.proxy.bytes < 1_000_000  # the size of the labels alone


def test_a_feature_of_only_the_last_record_can_be_filtered_by(viewer, tmp_path):
    # Each file's sample ends before its second megabyte.
    for shard in range(16):
        examples = [{"pad": bytes(100_000)}] * (30 if shard == 15 else 1)
        written(tmp_path / f"part-{shard:02}", *examples, *[{"rare": 1}] * (shard == 15))
    assert viewer(f"{tmp_path}/part-*").ask("records", where="rare = 1")["positions"] == [45]


def test_without_the_extras_the_page_shows_and_says_what_to_install(viewer, numbers, monkeypatch):
    for name in ("tfrecord_fs._query.filters.where", "sqlglot"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.setitem(sys.modules, "sqlglot", None)
    served = viewer(numbers)
    assert 'pip install "tfrecord-fs[sql]"' in served.ask("records", 501, where="id = 1")["error"]
    assert len(rows(served.ask("records"))) == 50


def test_each_bar_filters_to_exactly_its_count(viewer, numbers):
    served = viewer(numbers)
    report = served.wait_for("statistics", "done")
    assert report["extent"] == "all 1,000 records"
    charts = {chart["name"]: [*chart["bars"], *chart["bins"]] for chart in report["charts"]}
    assert {bar["label"] for bar in charts["kind"]} == {"it's", "b", "(missing)"}
    for bar in [*charts["kind"], *charts["score"][13:16], charts["id"][-1], charts["label"][0]]:
        served.ask("records", where=bar["where"])
        assert served.wait_for("status", "matches", where=bar["where"])["matches"] == bar["count"]


TYPED = "at paid big stops fare city zoned day clock wait price half ratio small kind place/x"


@pytest.mark.parametrize("name", TYPED.split())
def test_the_bars_of_every_type_filter_to_their_counts(viewer, trips, name):
    served = viewer(trips)
    (chart,) = (x for x in served.wait_for("statistics", "done")["charts"] if x["name"] == name)
    bars = [*chart["bins"][:2], *chart["bins"][-1:], *chart["bars"]]
    assert len({bar["label"] for bar in bars}) == len(bars) > 1
    for bar in bars[-2:] if name == "stops" else bars:
        assert len(served.ask("records", where=bar["where"])["positions"]) == bar["count"], bar


@pytest.mark.parametrize("store_schema", [False, True])
def test_a_bar_of_a_list_finds_the_records_with_that_item(viewer, tmp_path, store_schema):
    columns = {"tags": [[1, 2, 2], [], [2], None], "one": [["a"], [], ["b"], None]}
    columns["wide"] = [list(range(12)), [11], [3], [4]]
    tfr.write_table(columns, tmp_path / "lists", store_schema=store_schema)
    served = viewer(tmp_path / "lists")
    found = {
        (x["name"], bar["label"]): (
            bar["count"],
            served.ask("records", where=bar["where"])["positions"],
        )
        for x in served.wait_for("statistics", "done")["charts"]
        for bar in x["bars"] + x["bins"][-1:]
    }
    assert (found["tags", "2"], found["wide", "11"]) == ((3, [0, 2]), (2, [0, 1]))
    assert (found["tags", "(empty)"], found["tags", "(missing)"]) == ((1, [1]), (1, [3]))
    assert store_schema or found["one", "(missing or empty)"] == (2, [1, 3])


def test_the_bars_of_classes_filter_by_name(viewer, shapes):
    served = viewer(shapes)
    charts = {x["name"]: x["bars"] for x in served.wait_for("statistics", "done")["charts"]}
    assert charts["label"][0]["where"] == "\"label\" = 'circle'"
    expected = [n for n, x in enumerate(tfr.open_tfds(shapes)) if 0 in x["objects"]["label"]]
    assert served.ask("records", where=charts["objects/label"][0]["where"])["positions"] == expected


def test_the_bars_of_a_message_filter_by_its_fields(viewer, drive):
    served = viewer(drive[0], message=drive[1])
    charts = served.wait_for("statistics", "done")["charts"]
    found = {
        (x["name"], bar["label"]): served.ask("records", where=bar["where"])["positions"]
        for x in charts
        for bar in x["bars"]
        if bar["where"]
    }
    assert found["context.weather", "RAIN"] == [0, 3] and found["context.time", "4"] == [4]
    assert found["speed", "(missing)"] == found["counts", "(empty)"] == [0, 2, 4]
    assert found["cameras.pose", "5.0"] == found["counts", "5"] == [5]


@pytest.mark.parametrize("payload", [b"\xff", b"\x78\x01"])
def test_a_payload_that_is_not_the_message_is_shown_whole(viewer, drive, tmp_path, payload):
    page = viewer(written(tmp_path / "other", payload), message=drive[1]).ask("records")
    assert page["features"] == ["__record"] and "not Frame messages" in page["notices"][0]


def test_nested_columns_keep_their_shapes_and_a_map_can_be_filtered(viewer, tmp_path):
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(8).reshape(2, 2, 2))
    maps = pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int8()))
    columns = {"map": maps, "ragged": [[[1], [], [2, 3]], []], "tensor": tensors}
    tfr.write_table(columns, tmp_path / "nested", store_schema=True)
    served = viewer(tmp_path / "nested")
    assert rows(served.ask("records"))[0] == ["0", "a", "1", "1; empty; 2, 3", "0, 1; 2, 3"]
    bars = served.wait_for("statistics", "done")["charts"][0]["bars"]
    assert [served.ask("records", where=x["where"])["positions"] for x in bars] == [[0], [1]]


def test_a_saved_view_shows_its_records_with_its_added_columns(viewer, numbers, tmp_path):
    view = tfr.open_dataset(numbers)[[900, 3, 512]].with_columns({"loss": [0.5, 1.5, 2.5]})
    view.save(tmp_path / "worst.tfrview")
    served = viewer(tmp_path / "worst.tfrview")
    assert [x[:3] for x in rows(served.ask("records"))] == [
        ["0", "0.5", "900"],
        ["1", "1.5", "3"],
        ["2", "2.5", "512"],
    ]
    assert served.ask("records", where="loss > 1")["positions"] == [1, 2]
    assert served.ask("status")["name"] == str(tmp_path / "worst.tfrview")
    edition = served.ask("check")["edition"]
    view[:1].save(tmp_path / "worst.tfrview", overwrite=True)
    assert served.ask("check")["edition"] > edition and len(rows(served.ask("records"))) == 1


def test_a_fetched_record_has_the_partition_of_its_own_file(viewer, tmp_path):
    columns = {"id": range(900), "part": [n // 300 for n in range(900)]}
    tfr.write_table(columns, tmp_path, partition_on=["part"])
    for start in (0, 590):
        shown = rows(viewer(tmp_path).ask("records", start=start))
        assert shown == [[str(n), str(n // 300), str(n)] for n in range(start, start + 50)]


def test_bars_are_exact_or_grey_for_odd_names_values_and_payloads(viewer, tmp_path):
    examples = {"text": "", "__index": 5}, {"text": "a", "__index": 5}, {"__index": 5}, b"\xff"
    served = viewer(written(tmp_path / "odd", *examples))
    charts = {x["name"]: x["bars"] for x in served.wait_for("statistics", "done")["charts"]}
    assert not any(bar["where"] for bar in charts["__index"] + charts["__record"])
    found = [served.ask("records", where=bar["where"] or "")["positions"] for bar in charts["text"]]
    assert sorted(found) == [[0], [1], [2]]
    assert [bar["count"] for bar in charts["text"]] == [1, 1, 1]


def test_a_large_source_is_sampled_until_all_is_asked_for(viewer, numbers, monkeypatch):
    monkeypatch.setattr(summary, "_LARGEST_UNASKED", 1000)
    monkeypatch.setattr(summary, "_SAMPLE_BYTES", 1000)
    served = viewer(numbers)
    report = served.wait_for("statistics", "done")
    assert report["extent"].startswith("first") and report["rest"]
    report = served.wait_for("statistics", "done", all=1)
    assert (report["extent"], report["rest"]) == ("all 1,000 records", None)


def test_an_empty_file_has_no_records_and_no_charts(viewer, tmp_path):
    served = viewer(written(tmp_path / "empty"))
    assert served.ask("records")["content"] is None
    assert served.wait_for("status", "total")["total"] == 0
    assert served.wait_for("statistics", "done")["charts"] == []


def test_other_payloads_are_shown_by_their_protobuf_fields(viewer, tmp_path):
    served = viewer(written(tmp_path / "other", b"\x18\x07\x22\x03abc", b"\xff\xfe\x00"))
    page = served.ask("records")
    assert "not Examples" in page["notices"][0]
    assert [row[1] for row in rows(page)] == [
        "protobuf, 7 bytes 3: 7 4: 'abc'",
        "binary, 3 bytes ff fe 00",
    ]


def test_damage_that_prevents_an_index_is_skipped_and_said(viewer, tmp_path):
    parts = frames(300)
    parts[3] = parts[3][:-1] + bytes([parts[3][-1] ^ 1])
    (tmp_path / "damaged").write_bytes(b"".join(parts))
    served, sound = viewer(tmp_path / "damaged"), [n for n in range(300) if n != 3]
    for start in (0, 260):
        page = served.ask("records", start=start)
        assert [int(row[1]) for row in rows(page)] == sound[start:][:50]
    assert rows(served.ask("records", where="id = 280")) == [["279", "280"]]
    assert served.wait_for("statistics", "done")["extent"] == "the 299 records found"
    status = served.wait_for("status", "total")
    damage, numbering = status["notices"]
    assert status["total"] == 299 and "record 3" in damage and "readable records" in numbering


def test_with_an_index_a_damaged_record_keeps_its_place(viewer, s3):
    url = s3.put("data", b"".join(frames(10)))
    tfr.build_index(url, **s3.options)
    mark = tfr.encode_example({"id": 3})

    def flip(status, headers, body):
        return status, headers, body.replace(mark, mark[:-1] + b"\x09")

    s3.proxy.fault = lambda request: flip
    served = viewer(url, **s3.options)
    shown = rows(served.ask("records"))
    assert "damaged" in shown.pop(3)[1]
    assert shown == [[str(n)] * 2 for n in range(10) if n != 3]
    assert rows(served.ask("records", where="id = 7")) == [["7", "7"]]


def test_a_codec_without_random_access_is_streamed(viewer, tmp_path):
    (tmp_path / "data.bz2").write_bytes(bz2.compress(b"".join(frames(300))))
    served = viewer(tmp_path / "data.bz2")
    assert rows(served.ask("records", start=299)) == [["299", "299"]]
    assert "from the start" in served.wait_for("status", "total")["notices"][0]


def test_a_failing_store_is_a_message_without_credentials_and_can_recover(viewer, s3):
    url = s3.put("data", b"".join(frames(3)))
    refusal = b"<Error><Code>AccessDenied</Code><Message>not testkey, testsecret</Message></Error>"
    s3.proxy.fault = lambda request: (403, {}, refusal) if request.range else None
    served = viewer(url, **s3.options)
    message = served.ask("records", 502)["error"]
    assert url in message and not re.search("testkey|testsecret", message)
    s3.proxy.reset()
    assert len(rows(served.ask("records"))) == 3
    assert "testsecret" not in json.dumps(served.wait_for("status", "total"))


def test_credentials_in_the_environment_or_a_cookie_count_as_secrets(monkeypatch):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "token-of-the-session")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    found = set(secrets_of({"storage_options": {"headers": {"Cookie": "id=123456"}}}))
    assert found >= {"token-of-the-session", "id=123456"} and "us-east-1" not in found


@pytest.mark.parametrize("split", ["train", None])
def test_a_tfds_folder_gives_class_names_and_boxes(viewer, shapes, split):
    page = viewer(shapes, split=split).ask("records")
    objects = tfr.open_tfds(shapes)[1]["objects"]
    card = elements(page["content"], "li")[1]
    assert [text_of(x) for x in elements(card, "text")] == [
        pictures.SHAPES[n] for n in objects["label"]
    ]
    top, left = objects["bbox"][0][:2].tolist()
    box = elements(card, "rect")[0][1]
    assert (box["x"], box["y"]) == (f"{left:.2%}", f"{top:.2%}")


def test_an_episode_is_given_step_by_step_with_or_without_its_description(
    viewer, episodes, tmp_path
):
    (tmp_path / "bare").write_bytes(next(Path(episodes).glob("*.tfrecord-*")).read_bytes())
    for served in (viewer(episodes, split="train"), viewer(tmp_path / "bare")):
        assert served.ask("record", record=1)["steps"] == 4
        step = served.ask("step", record=1, step=3)["content"]
        assert text_of(elements(step, "dd")[0]) == "3.0, -3.0"
        assert served.fetch(elements(step, "img")[0][1]["src"]).body == pictures.png(shade=30)
        served.ask("step", 404, record=1, step=4)


def test_the_axis_of_steps_is_not_taken_for_part_of_a_picture_or_a_sound(viewer, tmp_path):
    step = {"memory": tfr.tfds.Tensor((8,), "uint8"), "sound": tfr.tfds.Audio(shape=(3,))}
    steps = [{"memory": np.full(8, n, np.uint8), "sound": [n, 0, 0]} for n in range(9)]
    features = {"steps": tfr.tfds.Dataset(step)}
    tfr.write_tfds({"train": [{"steps": steps}]}, tmp_path / "a/1.0.0", features=features)
    shown = viewer(tmp_path / "a", split="train").ask("step", record=0, step=8)["content"]
    memory, sound = map(text_of, elements(shown, "dd"))
    assert memory == ", ".join("8" * 8) and sound.startswith("3 samples")


def test_with_parts_a_gallery_fetches_one_frame_of_each_episode(viewer, s3):
    url, first_frames = pictures.write_noisy_episodes(s3.root, **s3.options)
    tfr.build_index(url, parts=True, **s3.options)
    s3.requests()
    served = viewer(url, **s3.options)
    cards = elements(served.ask("records")["content"], "li")
    assert [served.fetch(elements(x, "img")[0][1]["src"]).body for x in cards] == first_frames
    assert "42 images" in text_of(cards[2]) and "lift" in text_of(cards[2])
    assert served.ask("records", where="id > 0")["positions"] == [1, 2]
    assert s3.proxy.bytes < 300_000  # One episode has 1.2 MB.
    assert served.ask("record", record=2)["steps"] == 42
    assert "42 images" in rows(served.ask("records", layout="table"))[2][2]


@pytest.mark.parametrize("as_folder", [True, False])
def test_a_gallery_of_covers_does_not_fetch_a_file_without_parts(viewer, tmp_path, as_folder):
    url, _ = pictures.write_noisy_episodes(tmp_path, 2, shard_bytes=1_000_000)
    first, _ = sorted(Path(url).glob("*.tfrecord-*-of-?????"))
    source = url if as_folder else f"{url}/*.tfrecord-*"
    assert len(elements(viewer(source).ask("records")["content"], "img")) == 2
    tfr.build_index(first, parts=True)
    cover, other = elements(viewer(source).ask("records")["content"], "li")
    assert "40 images" in text_of(cover) and "no parts" in text_of(other)


def test_feature_lists_are_steps_even_if_their_lengths_differ(viewer, tmp_path):
    served = viewer(written(tmp_path / "lists", {"a": [[1], [2, 3], [4]], "b": [[b"x"]]}))
    step = served.ask("step", record=0, step=1)["content"]
    assert [text_of(x) for x in elements(step, "dd")] == ["2, 3", "ends after 1"]


def test_a_large_picture_has_a_thumbnail_and_its_original(viewer, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (300, 900, 3), np.uint8)
    photo = bytes(imagecodecs.jpeg8_encode(noise))
    served = viewer(written(tmp_path / "photo", {"image": photo}))
    thumbnail, original = (
        served.fetch(elements(served.ask(route)["content"], "img")[0][1]["src"]).body
        for route in ("records", "record")
    )
    assert imagecodecs.jpeg8_decode(thumbnail).shape == (150, 450, 3) and original == photo


def test_sounds_are_served_whole_and_by_range(viewer, tmp_path):
    served = viewer(written(tmp_path / "sound", {"clip": pictures.wav()}))
    url = elements(served.ask("records")["content"], "audio")[0][1]["src"]
    assert served.fetch(url).headers["Content-Type"] == "audio/wav"
    part = served.fetch(url, {"Range": "bytes=10-19"})
    assert (part.status, part.body) == (206, pictures.wav()[10:20])


def test_tfds_samples_become_a_sound_at_their_rate(viewer, tmp_path):
    features = {"speech": tfr.tfds.Audio(sample_rate=8000)}
    tfr.write_tfds({"train": [{"speech": [0, 50, -100]}]}, tmp_path / "a/1.0.0", features=features)
    served = viewer(tmp_path / "a", split="train")
    url = elements(served.ask("records")["content"], "audio")[0][1]["src"]
    with wave.open(io.BytesIO(served.fetch(url).body)) as file:
        samples = np.frombuffer(file.readframes(9), "<i2").tolist()
        assert (file.getframerate(), samples) == (8000, [0, 16000, -32000])


def test_long_values_are_abbreviated_and_can_be_downloaded_whole(viewer, tmp_path):
    example = {"big": 2**63 - 1, "text": "word " * 30_000, "tokens": list(range(5000))}
    served = viewer(written(tmp_path / "long", example))
    _, big, text, tokens = rows(served.ask("records"))[0]
    assert big == str(2**63 - 1) and text.endswith("… 150,000 characters") and len(text) < 200
    assert tokens == "0, 1, 2, 3, 4, 5 … 5,000 values"
    text, tokens = (
        served.fetch(x[1]["href"]) for x in elements(served.ask("record")["content"], "a")
    )
    assert (text.body.decode(), json.loads(tokens.body)) == (example["text"], example["tokens"])


@pytest.mark.parametrize("value", [SVG, b"<html><script>alert(1)</script>"])
def test_stored_markup_is_only_text_or_an_opaque_download(viewer, tmp_path, value):
    served = viewer(written(tmp_path / "markup", {"image": value}))
    assert rows(served.ask("records")) == [["0", value.decode()]]
    assert served.fetch("media", record=0, feature="image", at=0).status == 404
    saved = served.fetch("download", record=0, feature="image", at=0)
    assert (saved.body, saved.headers["Content-Type"]) == (value, "application/octet-stream")
    assert saved.headers["Content-Disposition"].startswith("attachment")


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:9", 200),
        ("127.0.0.1", 200),
        ("[::1]:80", 200),
        ("other.invalid", 403),
        ("localhost.other.invalid:80", 403),
        ("127.0.0.1:80@other.invalid", 403),
        ("", 403),
    ],
)
def test_only_a_loopback_name_is_accepted_as_the_host(viewer, numbers, host, status):
    served = viewer(numbers)
    assert [served.fetch(path, {"Host": host}).status for path in ("", "api/status")] == [
        status
    ] * 2


def test_the_server_only_reads_and_only_for_its_own_page(viewer, numbers):
    served, foreign = viewer(numbers), {"Sec-Fetch-Site": "cross-site"}
    assert {served.fetch("api/records", method=x).status for x in ("POST", "PUT", "DELETE")} == {
        405
    }
    assert (served.fetch("api/records", foreign).status, served.fetch("", foreign).status) == (
        403,
        200,
    )
    for path in ("page/..%2Fserver.py", "page/../server.py", "page/missing.js"):
        assert served.fetch(path).status == 404
    for path in ("", "api/status", "missing"):
        assert "default-src 'none'" in served.fetch(path).headers["Content-Security-Policy"]


@pytest.mark.parametrize("start", ["-1", "x", "1e3", "9" * 5000])
def test_a_bad_number_is_refused(viewer, numbers, start):
    assert "whole number" in viewer(numbers).ask("records", 400, start=start)["error"]


def test_the_command_prints_its_address_listens_on_loopback_and_stops(numbers):
    import psutil

    with running(numbers, "--where", "id = 7") as (process, url):
        assert b"<title>" in get(url) and b"row 7" in get(f"{url}api/records?start=7")
        listening = [x for x in psutil.Process(process.pid).net_connections() if not x.raddr]
        root = re.fullmatch(r"(http://127\.0\.0\.1:\d+/)[0-9a-f]{32}/", url)[1]
        assert [f"http://{x.laddr.ip}:{x.laddr.port}/" for x in listening] == [root]
        for path in ("", "api/records", "download", "0" * 32 + "/api/records", "%C3%A9/media"):
            assert get(root + path).startswith(b"Open the whole address")
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0 and b"Traceback" not in process.stderr.read()


def test_the_browser_gets_the_address_in_a_private_file(monkeypatch):
    opened = queue.Queue()
    monkeypatch.setattr("webbrowser.open", opened.put)
    with _opened_in_browser("http://127.0.0.1:1/secret/"):
        file = Path(url2pathname(opened.get().removeprefix("file://")))
        assert "/secret/" in file.read_text() and not file.parent.stat().st_mode & 0o077
    assert not file.exists()


def test_the_session_does_not_import_what_only_filters_and_routes_need():
    code = "import sys, tfrecord_fs._cli.viewer.session\n"
    code += "print({'pyarrow', 'aiohttp'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_busy_port_or_a_missing_source_is_wrong_use(cli, numbers, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        result = cli("view", numbers, "--no-browser", "--port", busy.getsockname()[1])
    assert result.exit_code == 2 and "in use" in result.stderr
    assert cli("view", tmp_path / "missing", "--no-browser").exit_code == 2


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_the_bars_of_narrow_floats_name_their_edges_as_the_table_does(viewer, tmp_path, dtype):
    values = np.arange(-10, 11) / 10
    tfr.write_table({"x": values.astype(dtype)}, tmp_path / "a", store_schema=True)
    served = viewer(tmp_path / "a")
    for bar in served.wait_for("statistics", "done")["charts"][0]["bins"]:
        low, high = float(bar["low"]), float(bar["high"])
        is_named = values > low if "over" in bar["label"] else values >= low
        is_named &= values < high if "under" in bar["label"] else values <= high
        found = served.ask("records", where=bar["where"])["positions"]
        assert found == np.flatnonzero(is_named).tolist() and len(found) == bar["count"]
        assert not re.search(r"\d{3}", bar["where"])
