"""The page in Chromium shows the data as it is."""

import io
import re
import wave
from pathlib import Path

import imagecodecs
import numpy as np
import pytest

import tfrecord_fs as tfr
from tests.cli.viewer.test_server import written
from tests.support import pictures

pytestmark = pytest.mark.browser


def test_declared_and_partition_columns_are_as_in_a_table(page, expect, viewer, trips):
    page.goto(viewer(trips).url)
    cells = page.locator("tbody tr").first.locator("td")
    first = ["2026-03-01 00:00:00", "False", str(2**64 - 1), "3, null, 5", "0.1", "Bern"]
    expect(cells).to_contain_text(first)
    for bar, count in (("paid True: 40", 40), ("city Oslo: 20", 14), ("stops (empty): 15", 3)):
        page.get_by_role("button", name=bar).click()
        expect(page.locator("#range")).to_contain_text(re.compile(f"of {count}$"))
    page.get_by_label("Clear the filter").click()
    bar = page.get_by_role("toolbar", name="at", exact=True).get_by_role("button").nth(1)
    bar.click()
    count = bar.get_attribute("aria-label").rpartition(" ")[2]
    expect(page.locator("#range")).to_contain_text(re.compile(f"of {count}$"))


def test_a_tfds_folder_has_a_split_chooser_in_its_address(page, expect, viewer, tmp_path):
    features = {"image": tfr.tfds.Image(), "label": tfr.tfds.ClassLabel(names=["cat", "dog"])}
    cat, dog = ({"image": pictures.png(shade=n), "label": n} for n in (0, 1))
    for version in ("1.0.0", "2.0.0"):
        splits = {"test": [dog] * 2, "train": [cat] * 3}
        tfr.write_tfds(splits, tmp_path / version, name="pets", features=features)
    served = viewer(tmp_path)
    page.goto(served.url)
    expect(page.locator("li .tfr-label")).to_have_text(["cat 0"] * 3)
    page.get_by_label("Split").select_option("test")
    expect(page).to_have_url(re.compile("split=test"))
    expect(page.locator("li .tfr-label")).to_have_text(["dog 1"] * 2)
    expect(page.get_by_role("button", name="label dog: 2")).to_be_visible()
    assert served.fetch(page.locator("li img").first.get_attribute("src")).body == dog["image"]
    page.go_back()
    expect(page.get_by_label("Split")).to_have_value("train")
    expect(page.locator("li")).to_have_count(3)


def test_each_dimension_has_a_labelled_plot_with_every_extreme(page, expect, viewer, tmp_path):
    page.goto(viewer(pictures.write_long_episode(tmp_path)).url + "/?record=0")
    actions = page.locator('[data-plot="steps/action"] figcaption')
    expect(actions).to_have_count(14)
    expect(actions.nth(7)).to_have_text("[7]-1 to 1")
    expect(actions.nth(9)).to_have_text("[9]-100 to 100")
    reward = page.locator('[data-plot="steps/reward"] svg')
    points = reward.locator("polyline").get_attribute("points").split()
    assert {"601,100.0", "1201,0.0"} <= set(points) and len(points) <= 802
    reward.click()
    expect(page.locator("#step-label")).to_contain_text(re.compile(r"Step (59|60)\d "))


def test_depth_has_a_scale_and_a_mask_has_a_colour_a_class(page, expect, viewer, tmp_path):
    served = viewer(pictures.write_scans(tmp_path))
    page.goto(served.url)
    expect(page.locator("li img").first).to_have_attribute("alt", re.compile("^rgb"))
    page.locator("li").first.click()
    legends = [r"0\.5\s*4\.5", r"0\s*900", r"sky 0\s*road 1\s*car 2"]
    expect(page.locator("dd .tfr-legend")).to_have_text(list(map(re.compile, legends)))

    def row(name):
        url = page.locator(f'dd img[alt^="{name}"]').get_attribute("src")
        return imagecodecs.png_decode(served.fetch(url).body)[0].astype(int)

    for name in ("depth", "lidar"):
        lightness = row(name) @ [2, 7, 1]
        assert (np.diff(lightness) > 0).all() and lightness[-1] > 2000
    keys = page.locator("dd .tfr-legend").last.locator("rect").all()
    assert {"#" + bytes(list(x)).hex() for x in row("things")} == {
        x.get_attribute("fill") for x in keys
    }


def test_faulty_boxes_are_marked_and_explained(page, expect, viewer, tmp_path):
    image = pictures.png(100, 200)
    faults = {
        "in pixels": [20, 10, 120, 60],
        "outside the picture": [1.1, 0.2, 1.4, 0.5],
        "reversed": [0.6, 0.2, 0.3, 0.5],
        "NaN": [np.nan, 0.2, 0.3, 0.5],
        "unequal length": [0.1, 0.2, 0.3, 0.5],
    }
    examples = [pictures.boxed(image, [box], ["cat"]) for box in [*faults.values(), [0, 0, 1, 1]]]
    examples[4]["image/object/bbox/xmin"] = [0.125, 0.25]
    page.goto(viewer(written(tmp_path / "boxes", *examples)).url)
    expect(page.locator("li .tfr-fault")).to_have_count(5)
    expect(page.locator("li").last.locator(".tfr-fault, .tfr-faulty")).to_have_count(0)
    page.locator("li").first.click()
    for fault in faults:
        expect(page.locator("dd .tfr-problem").first).to_contain_text(fault)
        expect(page.locator("dd .tfr-faulty rect")).to_have_count(int(fault != "NaN"))
        page.keyboard.press("ArrowRight")


def test_downloads_have_the_stored_values_and_telling_names(page, viewer, episodes, tmp_path):
    def saved(source, query):
        page.goto(f"{viewer(source).url}/?{query}")
        with page.expect_download() as download:
            page.locator(":is(dd, figure) a").first.click()
        return download.value.suggested_filename, Path(download.value.path()).read_bytes()

    raw = written(tmp_path / "raw", {"image/raw": bytes(range(80)), "height": 8, "width": 10})
    assert saved(raw, "record=0") == ("record-0-image_raw.raw", bytes(range(80)))
    frame = "record-1-steps_camera-step-3.png", pictures.png(shade=30)
    assert saved(episodes, "record=1&step=3") == frame
    rows = [{"speech": [0, 50, -100]}, {"speech": [2**20]}]
    features = {"speech": tfr.tfds.Audio(sample_rate=8000)}
    tfr.write_tfds({"train": rows}, tmp_path / "a/1.0.0", features=features)
    name, data = saved(tmp_path / "a", "record=0")
    with wave.open(io.BytesIO(data)) as file:
        samples = np.frombuffer(file.readframes(9), "<i2").tolist()
    assert (name, samples) == ("record-0-speech.wav", [0, 50, -100])
    name, data = saved(tmp_path / "a", "record=1")
    assert (name, np.load(io.BytesIO(data)).tolist()) == ("record-1-speech.npy", [2**20])


def test_missing_shards_are_said_on_the_page(page, expect, viewer, tmp_path):
    tfr.write_table({"id": range(40)}, tmp_path / "part", shards=4)
    for shard in sorted(tmp_path.glob("part-*-of-?????"))[1:]:
        shard.unlink()
    page.goto(viewer(f"{tmp_path}/part-*").url)
    expect(page.locator("#source-notices")).to_contain_text("missing")
    expect(page.locator("#extent")).to_have_text("the 10 records found")


@pytest.mark.parametrize("action", ["reload", "next", "last"])
def test_a_rewritten_file_is_opened_again(page, expect, viewer, tmp_path, action):
    tfr.write_table({"name": ["old"] * 600}, tmp_path / "data")
    page.goto(viewer(tmp_path / "data").url)
    expect(page.locator("#extent")).to_have_text("all 600 records")
    expect(page.locator("#range")).to_contain_text("of 600")
    tfr.write_table({"name": ["new"] * 700}, tmp_path / "data", overwrite=True)
    page.reload() if action == "reload" else page.locator(f"#{action}").click()
    expect(page.locator("tbody td").first).to_have_text("new")
    expect(page.locator("#range")).to_contain_text("of 700")
    expect(page.get_by_role("button", name="name new: 700")).to_be_visible()
    expect(page.locator("#page-notices")).to_contain_text("files have changed")


def test_a_filter_does_not_call_other_payloads_damage(page, expect, viewer, tmp_path):
    served = viewer(written(tmp_path / "mixed", {"id": 1}, b"\xff\xfe", {"id": 2}))
    page.goto(served.url + "/?where=id+%3D+2")
    expect(page.locator("#range")).to_have_text("Matches 1\u20131 of 1")
    page.get_by_label("Clear the filter").click()
    expect(page.locator("#range")).to_contain_text("of 3")
    assert served.ask("status")["notices"] == []


def test_texts_keep_their_controls_direction_and_bounds(page, expect, viewer, tmp_path):
    example = {"a": "one\fpage", "b": "مرحبا بالعالم!", "c": ["x, y", "z"]}
    page.goto(viewer(written(tmp_path / "texts", example)).url)
    cells = page.locator("td > span")
    expect(cells.first).to_have_text("one\u240cpage")
    expect(cells.nth(1)).to_have_css("direction", "rtl")
    expect(cells.last.locator(".tfr-item")).to_have_text(example["c"])


def test_a_sound_or_a_picture_that_fails_says_so(page, expect, viewer, tmp_path):
    example = {"clip": b"fLaC" + bytes(60), "image": pictures.png()[:33] + bytes(20)}
    page.goto(viewer(written(tmp_path / "broken", example)).url + "/?layout=table")
    page.locator("audio").evaluate("player => { player.load(); player.play().catch(() => {}) }")
    expect(page.locator("td")).to_contain_text(["cannot be played", "cannot be shown"])


def test_a_message_shows_its_fields_and_their_pictures(page, expect, viewer, drive):
    page.goto(viewer(drive[0], message=drive[1]).url)
    expect(page.locator("li img")).to_have_count(6)
    page.get_by_role("button", name="context.weather RAIN: 2").click()
    expect(page.get_by_role("button", name="context.weather RAIN: 2", pressed=True)).to_be_visible()
    expect(page.locator("li")).to_have_count(2)
    page.locator("li").last.click()
    expect(page.locator("dd img").last).to_have_js_property("naturalWidth", 24)
    expect(page.locator("dd")).to_contain_text(["RAIN", "3", "a, b", "3.0, 0.1; 3.0, 0.1", "cars"])


def test_a_cover_from_parts_opens_as_the_whole_episode(page, expect, viewer, tmp_path):
    url, _ = pictures.write_noisy_episodes(tmp_path)
    tfr.build_index(url, parts=True)
    page.goto(viewer(url).url)
    expect(page.locator('li img[src*="cover"]').last).to_have_js_property("naturalWidth", 72)
    page.locator("li").last.click()
    expect(page.locator("#step-label")).to_have_text("Step 0 of 0\u201341")
    expect(page.locator("#step-content img")).to_have_count(2)


def test_a_large_tensor_is_saved_as_an_array_whole_or_by_step(page, expect, viewer, tmp_path):
    tfds, target = tfr.tfds, np.arange(3000, dtype=np.float16).reshape(-1, 3)
    steps = tfds.Dataset({"code": tfds.Tensor((100,), "int32")})
    features = {"steps": steps, "target": tfds.Tensor((None, 3), "float16", encoding="bytes")}
    row = {"steps": [{"code": np.full(100, n, "int32")} for n in range(3)], "target": target}
    tfr.write_tfds({"train": [row]}, tmp_path / "a/1.0.0", features=features)
    page.set_viewport_size({"width": 1280, "height": 2400})
    page.goto(viewer(tmp_path / "a").url + "/?record=0&step=2")
    links = page.get_by_role("link", name="download all")
    expect(links).to_have_count(2)
    files = {
        "record-0-steps_code-step-2.npy": row["steps"][2]["code"],
        "record-0-target.npy": target,
    }
    for link, (name, array) in zip(links.all(), files.items(), strict=True):
        expect(link).to_be_in_viewport()
        with page.expect_download() as download:
            link.click()
        assert download.value.suggested_filename == name
        np.testing.assert_array_equal(np.load(download.value.path()), array, strict=True)


def test_the_classes_of_a_picture_differ_in_colour(page, expect, viewer, tmp_path):
    names = [f"class {n}" for n in range(16)]
    example = pictures.boxed(pictures.png(100, 200), [[0.1, 0.1, 0.5, 0.5]] * 16, names)
    page.goto(viewer(written(tmp_path / "street", example)).url + "/?record=0")
    expect(page.locator("dd .tfr-legend .tfr-label")).to_have_count(16)
    read = "all => all.map(x => getComputedStyle(x).getPropertyValue('--tfr-class'))"
    boxes, legend = (page.locator(x).evaluate_all(read) for x in ("dd rect", "dd .tfr-label"))
    assert boxes == legend and len(set(boxes)) == 16
