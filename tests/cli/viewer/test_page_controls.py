"""Ranges, zoom, play and scrolling in Chromium, by mouse and by keyboard."""

import itertools
import re

import pytest

import tfrecord_fs as tfr
from tests.cli.viewer.test_server import written
from tests.support import pictures

pytestmark = pytest.mark.browser


def test_a_range_is_chosen_by_dragging_by_shift_and_by_keys(page, expect, viewer, trips):
    page.goto(viewer(trips).url)
    chart, box = page.get_by_role("toolbar", name="fare"), page.locator("#where")
    bars = chart.get_by_role("button")
    bars.nth(4).click()
    bars.last.click(modifiers=["Shift"])
    expect(box).to_have_value('"fare" >= 20')
    expect(page.locator("#range")).to_contain_text("of 40")
    bars.nth(5).click()
    expect(box).to_have_value('"fare" >= 20 and "fare" < 25 or "fare" >= 30')
    page.get_by_label("Clear the filter").click()
    bars.nth(3).drag_to(bars.nth(1))
    expect(box).to_have_value('"fare" >= 5 and "fare" < 20')
    expect(chart.get_by_role("button", pressed=True)).to_have_count(3)
    page.get_by_label("Clear the filter").click()
    bars.nth(4).focus()
    expect(chart.locator(".readout")).to_have_text("20 to under 25: 5")
    for key in ("Shift+End", "Shift+ArrowLeft"):
        page.keyboard.press(key)
    expect(box).to_have_value('"fare" >= 20 and "fare" < 55')


@pytest.mark.parametrize(
    ("typed", "after"),
    [
        ("id between 1 and 9", 'id between 1 and 9 and "label" = 3'),
        ("label < 1 AND id < 9", '(label < 1 or "label" = 3) and id < 9'),
        ("(label = 1 and id < 9)", '("label" = 1 or "label" = 3) and id < 9'),
        ("label < 1 and id < 9 or label = 2", 'label < 1 and id < 9 or "label" = 2 or "label" = 3'),
        ("id < 9 -- a/*/b", 'id < 9 /* a/ * /b */ and "label" = 3'),
        ("id < 9 or id > 90", '(id < 9 or id > 90) and "label" = 3'),
        ("name = 'label or' -- odd", "name = 'label or' /* odd */ and \"label\" = 3"),
    ],
)
def test_a_click_keeps_typed_text_and_never_contradicts_it(
    page, expect, viewer, numbers, typed, after
):
    page.goto(viewer(numbers).url)
    page.locator("#where").fill(typed)
    page.get_by_role("button", name="label 3: 250").click()
    expect(page.locator("#where")).to_have_value(after)
    expect(page.locator("#records")).to_have_attribute("aria-busy", "false")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_names_of_boxes_are_apart_and_whole_and_a_picture_enlarges(page, expect, viewer, tmp_path):
    boxes = [[0.1, 0.1, 0.5, 0.5]] * 3 + [[0.95, 0.95, 1, 1]]
    example = pictures.boxed(
        pictures.png(300, 400), boxes, ["person", "bicycle", "bag", "traffic light"]
    )
    page.goto(viewer(written(tmp_path / "street", example)).url)

    def check(within):
        expect(page.locator(f"{within} text")).to_have_count(4)
        frame, *names = (x.bounding_box() for x in page.locator(f"{within} :is(img, text)").all())
        for name in names:
            assert name["x"] + name["width"] <= frame["x"] + frame["width"] + 7
            assert name["y"] + name["height"] <= frame["y"] + frame["height"] + 7
        middles = sorted(name["y"] for name in names)
        assert all(b - a >= 11 for a, b in itertools.pairwise(middles))
        return frame["width"]

    check("li")
    page.locator("li").click()
    opened = check("dd")
    page.get_by_role("button", name="Enlarge").press("Enter")
    fitted = check("#stage")
    page.keyboard.press("+")
    assert opened < fitted < check("#stage")
    page.keyboard.press("1")
    assert page.locator("#stage img").bounding_box()["width"] == 400
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_contain_text("Record 0")


def test_play_has_a_speed_and_the_keys_work_after_the_slider(page, expect, viewer, tmp_path):
    page.goto(viewer(pictures.write_long_episode(tmp_path, 700)).url + "/?record=0")
    page.get_by_role("slider").click()
    step = int(page.get_by_role("slider").input_value())
    page.keyboard.press(".")
    expect(page.locator("#step-label")).to_contain_text(f"Step {step + 1} ")
    page.get_by_label("Speed").select_option("100")
    page.get_by_role("button", name="Play").click()
    expect(page).to_have_url(re.compile("step=699"))  # At 10 a second, this would take 35 s.


def test_a_wide_table_keeps_its_columns_its_scroll_and_its_numbers(page, expect, viewer, tmp_path):
    wide = {f"feature_{n:02}": n for n in range(30)}
    examples = [wide] * 50 + [{"a": 1, "z": pictures.wav(0.01), **wide}] * 50
    page.goto(viewer(written(tmp_path / "wide", *examples)).url)
    expect(page.locator("#extent")).to_have_text("all 100 records")
    records = page.locator("#records")
    for key in ("r", "ArrowDown", "ArrowRight", "ArrowRight", "n"):
        page.keyboard.press(key)
    expect(page.locator("thead th")).to_have_text(["#", *wide, "z", "a"])
    expect(records).to_have_js_property("scrollLeft", 320)
    expect(page.get_by_role("link", name="50")).to_be_in_viewport(ratio=1)
    for _ in range(10):
        if not records.evaluate("x => x.contains(document.activeElement)"):
            break
        page.keyboard.press("Tab")
    expect(page.locator("summary")).to_be_focused()
    page.keyboard.press("c")
    expect(page.get_by_role("button", name="a 1: 50")).to_be_focused()


def test_a_jump_gives_the_total_past_the_end_and_keeps_the_filter(page, expect, viewer, numbers):
    page.goto(viewer(numbers).url)
    page.get_by_label("Go to record").fill("5000")
    page.keyboard.press("Enter")
    expect(page.locator("#records")).to_contain_text("The source has 1,000")
    page.get_by_role("button", name="label 3: 250").click()
    page.get_by_label("Go to record").fill("776")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr").first).to_contain_text("row 779")
    expect(page.locator("#page-notices")).to_contain_text("The filter still applies")


def test_the_labels_of_close_numbers_differ(page, expect, viewer, tmp_path):
    tfr.write_table(
        {"t": [1_700_000_000 + n / 8 for n in range(40)]}, tmp_path / "a", store_schema=True
    )
    page.goto(viewer(tmp_path / "a").url)
    expect(page.locator(".ends .tfr-dim")).to_have_text(["1,700,000,000", "1,700,000,005"])
    expect(page.locator(".feature")).to_contain_text("mean 1,700,000,002.4375")


def test_a_bar_of_text_with_invisible_characters_filters(page, expect, viewer, tmp_path):
    texts = ["a\u00a0b", "a\u200cb", "a\tb", "a\fb", "a\u3000b", "a b"]
    page.goto(viewer(written(tmp_path / "a", *({"x": x} for x in texts))).url)
    bars = page.get_by_role("toolbar", name="x").get_by_role("button")
    expect(bars).to_have_count(len(texts))
    for count, bar in enumerate(bars.all(), 1):
        bar.click()
        expect(page.locator("#range")).to_contain_text(f"1\u2013{count} of {count}")


def test_an_episode_has_its_instruction_its_constants_and_its_focus(page, expect, viewer, tmp_path):
    text = "put the cup from the counter or the drying rack into the sink"
    step = {"camera": pictures.png(), "discount": 1.0, "instruction": text}
    connectors = {"camera": tfr.tfds.Image(), "discount": "float32", "instruction": tfr.tfds.Text()}
    features = {"steps": tfr.tfds.Dataset(connectors)}
    tfr.write_tfds({"train": [{"steps": [step] * 3}]}, tmp_path / "a/1.0.0", features=features)
    page.goto(viewer(tmp_path / "a").url)
    line = page.locator(".tfr-line", has_text=text)
    assert line.evaluate("x => x.scrollWidth <= x.clientWidth")
    line.click()
    expect(page.locator(".tfr-plots")).to_have_text("always 1.0")
    expect(page.locator("polyline")).to_have_attribute("points", "0,50.0 1,50.0 2,50.0")
    page.get_by_role("button", name="Enlarge").press(".")
    expect(page.locator("#step-content img")).to_have_attribute("src", re.compile("at=1"))
    expect(page.get_by_role("button", name="Enlarge")).to_be_focused()
