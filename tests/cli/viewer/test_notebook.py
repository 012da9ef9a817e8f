"""What a dataset shows in a notebook."""

import base64
import html
import io
import re
import sys

import imagecodecs
import numpy as np
import pytest

import tfrecord_fs as tfr
from tests.support import pictures
from tfrecord_fs._formats.media.codecs import codec


def shown(dataset):
    return dataset._repr_html_().partition("</style>")[2]


def column(dataset, number=0):
    """The text of one column of the table."""
    rows = re.findall(r"<tr><th scope=\"row\">.*?</tr>", shown(dataset), re.DOTALL)
    cells = [re.findall("<td.*?</td>", row, re.DOTALL)[number] for row in rows]
    return [html.unescape(re.sub("<.*?>", "", cell)) for cell in cells]


def images(dataset):
    found = re.findall(r'src="data:image/\w+;base64,(.*?)"', shown(dataset))
    return [base64.b64decode(data) for data in found]


def written(path, *examples):
    with tfr.RecordWriter(path) as writer:
        writer.write_many(examples)
    return tfr.open_dataset(path)


@pytest.fixture
def large(s3):
    """Two shards of 3 MB, which is more than showing a dataset may read."""
    for shard in range(2):
        examples = ({"id": 300 * shard + n, "pad": bytes(10_000)} for n in range(300))
        s3.put(f"part-{shard}", b"".join(tfr.frame_record(tfr.encode_example(x)) for x in examples))
    dataset = tfr.open_dataset(s3.url("part-*"), **s3.options)
    s3.requests()
    return dataset


def test_showing_takes_a_few_requests_and_builds_no_index(large, s3, cache):
    assert column(large) == list("01234567")
    assert len(s3.requests()) == 2  # One looks for a stored schema.
    assert column(large[3::2]) == [str(n) for n in range(3, 19, 2)]
    assert len(s3.requests()) <= 4
    assert "needs an index" in shown(large.shuffle(0))
    assert len(s3.requests()) <= 4
    assert not list(cache.rglob("*.*"))
    expected = [str(tfr.decode_example(x)["id"][0]) for x in large.shuffle(0).take(range(8))]
    assert column(large.shuffle(0)) == expected
    assert "first 8 of 600 records" in shown(large)


def test_showing_reads_little_beyond_the_first_records(s3):
    frame = tfr.frame_record(tfr.encode_example({"pad": bytes(100_000)}))
    dataset = tfr.open_dataset(s3.put("data", frame * 45), **s3.options)
    assert len(column(dataset)) == 8 and s3.proxy.bytes < 2_200_000


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[::-1],
        lambda x: x.shuffle(1),
        lambda x: x[995:],
        lambda x: x.shard(1, 300, drop_last=True),
        lambda x: x[[7, 900, 7]],
        lambda x: x.filter([("label", "=", 2)]),
        lambda x: x[:0],
        lambda x: tfr.concat([x[:2], x[-2:]]),
    ],
)
def test_a_view_shows_its_own_first_records(numbers, view):
    found = column(view(tfr.open_dataset(numbers)))
    assert found == [
        str(tfr.decode_example(x)["id"][0]) for x in view(tfr.open_dataset(numbers))[:8]
    ]


def test_a_mapped_dataset_shows_what_the_function_gives(numbers):
    dataset = tfr.open_dataset(numbers)[:2].map(tfr.decode_example)
    assert column(dataset.map(lambda x: x["id"][0] + 10)) == ["10", "11"]
    assert column(dataset.map(lambda x: ({"a": np.eye(3)}, None, {1})), 0)[0].endswith("3 \u00d7 3")
    pixels = np.arange(8 * 8 * 3, dtype=np.uint8).reshape(8, 8, 3)
    image = images(dataset.map(lambda x: {"picture": pixels}))[0]
    assert np.array_equal(imagecodecs.png_decode(image), pixels)


def test_a_function_that_raises_is_a_message_beside_the_stored_values(numbers):
    dataset = tfr.open_dataset(numbers)[:2].map(lambda payload: 1 / 0)
    assert column(dataset) == ["0", "1"] and "ZeroDivisionError" in shown(dataset)


def test_tfds_shows_pictures_class_names_and_boxes(shapes):
    dataset = tfr.open_tfds(shapes, split="train[2:]")
    assert images(dataset)[0] == tfr.open_tfds(shapes, decode_images=False)[2]["image"]
    assert column(dataset, 1) == [
        f"{pictures.SHAPES[x['label']]} {x['label']}" for x in dataset[:8]
    ]
    gallery = shown(dataset).partition("<details>")[0]
    assert gallery.count("<rect") == sum(len(x["objects"]["label"]) for x in dataset[:8])


def test_the_object_detection_layout_gets_its_boxes(tmp_path):
    page = shown(written(tmp_path / "objects", pictures.detection_example(pictures.png())))
    assert '<rect x="25.00%" y="50.00%" width="50.00%" height="12.50%">' in page
    assert ">cat</text>" in page


@pytest.mark.parametrize(
    ("box_format", "box"),
    [
        ("REL_XYXY", [0.25, 0.5, 0.75, 0.625]),
        ("XYXY", [6, 8, 18, 10]),
        ("YXYX", [8, 6, 10, 18]),
        ("XYWH", [6, 8, 12, 2]),
    ],
)
def test_each_box_format_gives_the_same_box(tmp_path, box_format, box):
    features = {"image": tfr.tfds.Image(), "box": tfr.tfds.BBox(bbox_format=box_format)}
    rows = [{"image": pictures.png(16, 24), "box": np.float32(box)}]
    tfr.write_tfds({"train": rows}, tmp_path / "a/1.0.0", features=features)
    page = shown(tfr.open_tfds(tmp_path / "a"))
    assert '<rect x="25.00%" y="50.00%" width="50.00%" height="12.50%">' in page


def test_raw_pixels_are_a_picture_where_the_record_gives_their_size(tmp_path):
    dataset = written(tmp_path / "raw", {"image_raw": bytes(range(80)), "height": 8, "width": 10})
    assert imagecodecs.png_decode(images(dataset)[0]).tolist()[1] == list(range(10, 20))


def test_large_pictures_are_reduced_or_left_out(tmp_path, monkeypatch):
    noise = np.random.default_rng(0).integers(0, 256, (440, 660, 3), np.uint8)
    dataset = written(tmp_path / "photos", *[{"image": bytes(imagecodecs.png_encode(noise))}] * 3)
    assert len(images(dataset)) == 6 and len(shown(dataset)) < 300_000
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    codec.cache_clear()
    assert len(images(dataset)) == 2 and "left out" in shown(dataset)


def test_a_picture_that_is_cut_or_huge_is_described_and_not_shown(tmp_path):
    huge = pictures.png()[:16] + (50_000).to_bytes(4) * 2 + pictures.png()[24:]
    dataset = written(tmp_path / "odd", {"image": huge}, {"image": b"\xff\xd8\xff\xe0"})
    first, second = column(dataset)
    assert "too large to show" in first and "damaged JPEG" in second and not images(dataset)


def test_names_and_values_stay_text(tmp_path):
    name, value = '"><img src=x onerror=alert(1)>', "<svg onload=alert(1)></svg>"
    dataset = written(tmp_path / "<b>", {name: value, f"{name}/image": pictures.png()})
    assert column(dataset, 1) == [value]
    assert not re.search("<svg|<img src=x|<b>", shown(dataset))


def test_damage_is_a_message_after_the_sound_records(tmp_path):
    frames = [tfr.frame_record(tfr.encode_example({"id": n})) for n in range(3)]
    (tmp_path / "cut").write_bytes(b"".join(frames)[:-2])
    reported = []
    dataset = tfr.open_dataset(tmp_path / "cut", on_error=reported.append)
    assert column(dataset) == ["0", "1"] and "record 2" in shown(dataset) and not reported


def test_an_empty_set_and_a_failing_store_are_messages(tmp_path, s3):
    assert "0 records" in shown(written(tmp_path / "empty"))
    dataset = tfr.open_dataset(s3.put("data", tfr.frame_record(b"x")), **s3.options)
    s3.proxy.fault = lambda request: "403"
    assert re.search(f'notice">.*{s3.url("data")}', shown(dataset))


def test_a_pipe_is_not_used_up():
    class Pipe(io.BytesIO):
        def seekable(self):
            return False

    dataset = tfr.open_dataset(Pipe(tfr.frame_record(b"only")))
    assert "pipe" in shown(dataset) and next(iter(dataset)) == b"only"


def test_fixed_length_records_are_shown(tmp_path):
    (tmp_path / "letters").write_bytes(b"abcdef")
    assert column(tfr.open_fixed_length(tmp_path / "letters", 3)) == ["abc", "def"]


def test_declared_partition_and_added_columns_are_shown(trips):
    dataset = tfr.open_dataset(trips)[39:41].with_columns({"loss": [0.25, 0.75]})
    assert column(dataset, 0)[0] == "2026-03-02 15:00:00" and column(dataset, 5) == ["Bern", "Oslo"]
    assert column(dataset, -1) == ["0.25", "0.75"]


@pytest.mark.parametrize("form", ["CMYK", "P", "floats", "channels first", "floats first"])
def test_other_forms_of_a_picture_have_its_colours(numbers, form):
    pixels = np.zeros((10, 12, 3), np.uint8)
    pixels[:4], pixels[4:, :5] = (255, 0, 51), (0, 102, 255)
    if form in ("CMYK", "P"):
        item = pytest.importorskip("PIL.Image").fromarray(pixels).convert(form)
    else:
        item = pixels / np.float32(255) if "floats" in form else pixels
        item = item.transpose(2, 0, 1) if "first" in form else item
    image = images(tfr.open_dataset(numbers)[:1].map(lambda _: item))[0]
    assert np.array_equal(imagecodecs.png_decode(image), pixels)


def test_a_dataset_of_messages_shows_their_fields(drive):
    dataset = tfr.open_dataset(drive[0], message=drive[1])[:2]
    assert images(dataset)[1] == pictures.png(shade=1) and column(dataset, 1) == ["RAIN", "SUN"]


@pytest.mark.parametrize(
    ("name", "is_mask"), [("image/object/mask", True), ("masked_image", False)]
)
def test_an_undescribed_mask_is_known_by_its_name(tmp_path, name, is_mask):
    stored = bytes(imagecodecs.png_encode(np.eye(8, dtype=np.uint8)))
    assert (images(written(tmp_path / "masks", {name: stored}))[0] != stored) == is_mask
