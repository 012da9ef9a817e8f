"""The page in Chromium, as a user works it."""

import re

import pytest

import tfrecord_fs as tfr
from tests.support import pictures

pytestmark = pytest.mark.browser


def test_a_user_pages_jumps_and_goes_back(page, expect, viewer, numbers):
    page.goto(viewer(numbers).url)
    shown = page.get_by_role("status").first
    expect(shown).to_have_text("Records 0\u201349 of 1,000")
    page.get_by_label("Next page").click()
    expect(page.locator("tbody tr").first).to_contain_text("row 50")
    page.get_by_label("Last page").click()
    expect(shown).to_have_text("Records 950\u2013999 of 1,000")
    page.get_by_label("Go to record").fill("777")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr").first).to_contain_text("row 777")
    page.go_back()
    expect(page.locator("tbody tr").first).to_contain_text("row 950")


def test_bars_add_and_remove_conditions(page, expect, viewer, numbers):
    page.goto(viewer(numbers, where="id < 100 or id >= 900").url)
    box, shown = page.get_by_role("textbox", name="Filter"), page.locator("#range")
    expect(shown).to_contain_text("of 200")
    page.get_by_role("button", name="label 3: 250").click()
    expect(box).to_have_value('(id < 100 or id >= 900) and "label" = 3')
    expect(shown).to_have_text("Matches 1\u201350 of 50")
    page.get_by_role("button", name="label 1: 250").click()
    expect(box).to_have_value('(id < 100 or id >= 900) and ("label" = 1 or "label" = 3)')
    page.reload()
    for label in "13":
        page.get_by_role("button", name=f"label {label}: 250", pressed=True).click()
    expect(shown).to_contain_text("of 200")
    page.get_by_label("Clear the filter").click()
    page.reload()
    expect(shown).to_contain_text("of 1,000")


def test_a_bar_narrows_the_whole_of_a_filter_with_brackets_in_its_text(
    page, expect, viewer, numbers
):
    page.goto(viewer(numbers, where="name = 'row 1' and name != '(' or name = ')'").url)
    page.get_by_role("button", name="label 3: 250").click()
    expect(page.locator("#records")).to_have_text("No record matches this filter.")


def test_a_refused_filter_is_tried_again_when_it_is_entered_again(page, expect, viewer, numbers):
    refusal = {"error": "No record read so far has a feature 'id'."}
    page.route("**/api/records?*", lambda route: route.fulfill(status=400, json=refusal), times=1)
    page.goto(viewer(numbers, where="id = 7").url)
    expect(page.locator("#where")).to_have_attribute("aria-invalid", "true")
    page.locator("#where").press("Enter")
    expect(page.locator("tbody tr")).to_contain_text("row 7")
    expect(page.locator("#where")).not_to_have_attribute("aria-invalid", "true")


def test_a_page_is_read_again_when_damage_renumbers_its_records(page, expect, viewer, tmp_path):
    rows = [{"id": n} for n in range(900)]
    tfr.write_tfds({"train": rows}, tmp_path / "a/1.0.0", shard_bytes=8000)
    first = min(tmp_path.glob("a/1.0.0/*.tfrecord-*-of-?????"))
    first.write_bytes(first.read_bytes()[:-4] + bytes(4))
    served = viewer(tmp_path / "a", split="train")
    page.goto(served.url + "/?start=800&record=800")
    expect(page.locator("main")).to_contain_text("damaged bytes are skipped")
    now = tfr.decode_example(served.fetch("download", record=800).body)["id"][0]
    assert now == tfr.open_tfds(tmp_path / "a")[801]["id"]
    expect(page.locator("tbody td").first).to_have_text(str(now))
    expect(page.locator("dd")).to_have_text(str(now))


def test_the_ends_of_a_histogram_of_long_numbers_stay_in_the_panel(page, expect, viewer, tmp_path):
    tfr.write_table({"hash": [2**63 - 1 - n for n in range(60)]}, tmp_path / "data")
    page.goto(viewer(tmp_path / "data").url)
    assert page.locator(".ends").evaluate("x => x.scrollWidth <= x.clientWidth")


def test_everything_works_by_keyboard_and_the_address_restores_it(page, expect, viewer, numbers):
    page.goto(viewer(numbers).url)
    expect(page.locator("tbody tr")).to_have_count(50)
    page.keyboard.press("/")
    page.keyboard.type("label = 2\n")
    expect(page.locator("#range")).to_have_text("Matches 1\u201350 of 250")
    for key in ("Escape", "ArrowRight"):
        page.keyboard.press(key)
    expect(page.locator("#range")).to_contain_text("Matches 51")
    for key in ("g", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("dialog")).to_contain_text("row 202")
    page.keyboard.press("ArrowLeft")  # This crosses to the page before.
    expect(page.get_by_role("dialog")).to_contain_text("row 198")
    page.goto(page.url)
    expect(page.get_by_role("dialog")).to_contain_text("row 198")
    page.keyboard.press("Escape")
    expect(page).not_to_have_url(re.compile("record="))
    page.get_by_role("button", name="label 0: 250").focus()
    for key in ("ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#where")).to_have_value('"label" = 1 or "label" = 2')
    expect(page.locator("#range")).to_contain_text("of 500")


def test_a_box_lies_where_its_coordinates_say(page, expect, viewer, tmp_path):
    with tfr.RecordWriter(tmp_path / "objects") as writer:
        writer.write(pictures.detection_example(pictures.png(100, 200)))
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(viewer(tmp_path / "objects").url)
    expect(page.locator("li img")).to_have_js_property("naturalWidth", 200)
    image, box = (
        page.locator(f"li {tag}").evaluate("x => x.getBoundingClientRect().toJSON()")
        for tag in ("img", "rect")
    )
    assert box["x"] - image["x"] == pytest.approx(image["width"] / 4, abs=2)
    assert box["y"] - image["y"] == pytest.approx(image["height"] / 2, abs=2)
    assert box["width"] == pytest.approx(image["width"] / 2, abs=3)
    page.get_by_role("button", name="Table").click()
    expect(page.locator("tbody")).to_contain_text("cat")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_an_episode_can_be_stepped_and_played(page, expect, viewer, episodes):
    page.goto(viewer(episodes, split="train").url + "/?record=1&step=1")
    action = page.locator("#step-content dd").first
    expect(action).to_have_text("1.0, -1.0")
    page.keyboard.press(".")
    expect(action).to_have_text("2.0, -2.0")
    page.get_by_role("slider").press("Home")
    expect(action).to_have_text("0.0, 0.0")
    page.get_by_role("button", name="Play").click()
    expect(action).to_have_text("3.0, -3.0")
    expect(page).to_have_url(re.compile("step=3"))
    expect(page.get_by_role("button", name="Play")).to_be_visible()


def test_a_sound_plays(page, expect, viewer, tmp_path):
    tfr.write_table({"clip": [pictures.wav(0.25)]}, tmp_path / "sound")
    page.goto(viewer(tmp_path / "sound").url)
    page.locator("h1").click()  # A browser plays nothing before the user has done something.
    page.locator("audio").evaluate("player => player.play()")
    expect(page.locator("audio")).to_have_js_property("duration", 0.25)


def test_names_and_values_stay_text(page, expect, viewer, tmp_path):
    name, value = "\"'><img src=x onerror=alert(1)>", "<svg onload=alert(1)>'</svg>"
    tfr.write_table({name: [value, value, "other"]}, tmp_path / "markup")
    page.goto(viewer(tmp_path / "markup").url)
    page.locator("aside button", has_text=value).click()
    expect(page.locator("#range")).to_have_text("Matches 1\u20132 of 2")
    page.locator("tbody tr").first.click()
    expect(page.locator("dt")).to_have_text(name)
    expect(page.locator("dd")).to_have_text(value)
    expect(page.locator(":is(main, aside, dialog) :is(img, svg)")).to_have_count(0)


def test_the_page_outlives_a_failing_store_and_a_bad_filter(page, expect, viewer, s3):
    tfr.write_table({"id": range(3)}, s3.url("data"), **s3.options)
    s3.proxy.fault = lambda request: "403" if request.range else None
    page.goto(viewer(s3.url("data"), **s3.options).url)
    alert = page.locator("main").get_by_role("alert")
    expect(alert).to_contain_text(s3.url("data"))
    s3.proxy.reset()
    alert.get_by_role("button", name="Try again").click()
    expect(page.locator("#range")).to_have_text("Records 0\u20132 of 3")
    expect(page.locator("#extent")).to_have_text("all 3 records")
    page.locator("#where").fill("di = 1")
    page.keyboard.press("Enter")
    expect(alert).to_contain_text("'di'")
    page.get_by_label("Clear the filter").click()
    expect(page.locator("tbody tr")).to_have_count(3)


def test_the_first_page_shows_while_the_index_and_statistics_wait(page, expect, viewer, s3):
    tfr.write_table({"id": range(600), "pad": [bytes(1000)] * 600}, s3.url("data"), **s3.options)
    s3.proxy.fault = lambda x: "stall" if x.range and not x.range.startswith("bytes=0-") else None
    page.goto(viewer(s3.url("data"), **s3.options).url)
    expect(page.locator("#range")).to_have_text("Records 0\u201349")
    expect(page.get_by_label("Indexing")).to_be_visible()
    expect(page.get_by_label("Computing statistics")).to_be_visible()
    expect(page.locator("aside h3")).to_have_text([re.compile("^id"), re.compile("^pad")])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "This source has no records."),
        (tfr.frame_record(b"\x18\x07"), "not Examples"),
        (tfr.frame_record(b"") + b"not a frame, but long enough", "damaged bytes are skipped"),
    ],
)
def test_unusual_sources_say_what_they_are(page, expect, viewer, tmp_path, content, message):
    (tmp_path / "data").write_bytes(content)
    page.goto(viewer(tmp_path / "data").url)
    expect(page.locator("main")).to_contain_text(message)


def test_the_colours_follow_the_system(page, expect, viewer, numbers):
    page.goto(viewer(numbers).url)
    for scheme, colour in (("light", "rgb(255, 255, 255)"), ("dark", "rgb(22, 24, 29)")):
        page.emulate_media(color_scheme=scheme)
        expect(page.locator("body")).to_have_css("background-color", colour)
