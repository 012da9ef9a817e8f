import collections
import random

import pyarrow as pa
import pytest

from tfrecord_fs._formats.media.content import SIGNATURES, content_of
from tfrecord_fs._operations.statistics.content_counts import count_contents

SAMPLES = {
    b"\xff\xd8\xff\xe0\0\x10JFIF": "JPEG",
    b"\x89PNG\r\n\x1a\n": "PNG",
    b"GIF89a\1\0": "GIF",
    b"RIFF\n\0\0\0WEBPVP8 ": "WebP",
    b"BM\x3a\0\0\0\0\0\0\0\x36\0\0\0\x28\0\0\0": "BMP",
    b"II*\0\x08": "TIFF",
    b"MM\0*\0": "TIFF",
    b"\0\0\0\x20ftypavif": "AVIF",
    b"RIFF\xff\0\0\0WAVEfmt ": "WAV",
    b"ID3\4\0\0": "MP3",
    b"\xff\xfb\x90" + bytes(400): "MP3",
    b"fLaC\0\0\0\x22": "FLAC",
    b"OggS\0\2": "Ogg",
    b"\0\0\0\x20ftypM4A ": "M4A",
    b"\0\0\0\x20ftypisom": "MP4",
    b"\x1a\x45\xdf\xa3\1": "WebM",
    b'\xef\xbb\xbf<?xml version="1.0"?>\n<!-- \xc3\xa9 -->\n<svg xmlns="">': "SVG",
    b"\n  <!DOCTYPE html><p>": "HTML",
    b"%PDF-1.7": "PDF",
    b"\x1f\x8b\x08\0": "gzip",
    b"PK\3\4": "ZIP",
    b"\x93NUMPY\1": "NumPy",
    bytes.fromhex("08031204120208022208 01000000 02000000"): "serialized tensor",
    bytes.fromhex("0801120022040000803f"): "serialized tensor",
    b"": "empty",
    **dict.fromkeys([b"ID3", b"BMW", b"<unk>", b"<", b" a\n", "é€😀".encode()], "text"),
    **dict.fromkeys([b"a\0", b"\xff", b"\xc3", b"\xa9", b"\xed\xa0\x80", b"a\n\xff"], "binary"),
}


def test_each_format_is_told_from_its_first_bytes():
    assert {value: content_of(value).name for value in SAMPLES} == SAMPLES
    assert {content.name for content in SIGNATURES} <= set(SAMPLES.values())


def test_markup_has_no_media_type_that_a_browser_would_run():
    assert [content_of(x).media_type for x in (b"<svg>", b"<html>", b"a")] == [None] * 3


@pytest.mark.parametrize(
    "values",
    [
        list(SAMPLES) * 3,
        [random.Random(n).randbytes(n % 5) for n in range(2000)],
        [b"\xc3", b"\xa9"] * 40,
        [b"text"] * 99 + [b"\x89PNG"],
        [b""] * 99,
    ],
)
def test_an_array_is_counted_as_its_values_are_one_by_one(values):
    expected = collections.Counter(content_of(value).name for value in values)
    assert count_contents(pa.array([b"before", *values])[1:]) == expected
