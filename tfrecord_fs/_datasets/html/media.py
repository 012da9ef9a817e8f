"""Recognises the images and sounds that a browser can safely show, and makes files of them.

Only raster images and sound files ever reach an `img` or `audio` element. SVG stays text.
"""

import io
import wave
from typing import Any, NamedTuple

import numpy as np

from tfrecord_fs._datasets.html.colours import class_picture, scaled_picture
from tfrecord_fs._datasets.html.record import Pixels, Raster, Samples
from tfrecord_fs._formats.media.codecs import codec, decode_pixels
from tfrecord_fs._formats.media.content import HEAD_BYTES, content_of
from tfrecord_fs._formats.media.image_headers import read_header

MOST_PIXELS = 64_000_000  # A larger image is neither decoded here nor given to the browser.
ASSUMED_RATE = 16_000
_SMALL_FILE = 16 << 10  # A thumbnail would save little of a file this small.


class Image(NamedTuple):
    format: str
    width: int
    height: int


class MediaFile(NamedTuple):
    content_type: str
    data: bytes


def image_of(value: Any) -> Image | None:
    """The format and the size of an image, or None for any other value."""
    if isinstance(value, Pixels):
        return Image("pixels", value.array.shape[1], value.array.shape[0])
    if isinstance(value, Raster):
        if isinstance(value.stored, bytes):
            return image_of(value.stored)
        height, width = numbers_of(value).shape
        return Image("pixels", width, height)
    if not isinstance(value, bytes):
        return None
    try:
        header = read_header(value)
    except ValueError:
        return None
    return (
        Image(header.format, header.width, header.height) if header.width * header.height else None
    )


def numbers_of(raster: Raster) -> Any:
    """A raster's numbers, by row and column. A damaged file is a `ValueError`."""
    if not isinstance(stored := raster.stored, bytes):
        return stored.squeeze()
    pixels = np.atleast_3d(decode_pixels(stored, read_header(stored)))
    return (pixels.view("<f4") if raster.meaning == "float bytes" else pixels)[..., 0]


def sound_type(value: Any) -> str | None:
    """The content type of a sound, or None for any other value."""
    if isinstance(value, Samples):
        return "audio/wav"
    if not isinstance(value, bytes):
        return None
    content = content_of(value[:HEAD_BYTES])
    return content.media_type if content.family == "audio" else None


def media_file(value: Any, edge: int | None = None) -> MediaFile | None:
    """The file that shows or plays a value, or None if there is none.

    With `edge` and the extra `tfds`, an image is reduced to about `edge` pixels a side.
    Otherwise the browser scales the stored file.
    """
    if content_type := sound_type(value):
        return MediaFile(content_type, _loud(value) if isinstance(value, Samples) else value)
    image = image_of(value)
    if image is None or image.width * image.height > MOST_PIXELS:
        return None
    factor = max(max(image.width, image.height) // edge, 1) if edge else 1
    if isinstance(value, Raster):  # The mean of two classes' colours would be that of neither.
        paint = class_picture if value.meaning == "class" else scaled_picture
        return _encoded(paint(numbers_of(value))[::factor, ::factor], is_exact=True)
    if isinstance(value, Pixels):
        array = value.array
        array = array if array.dtype == np.uint8 else np.rint(array * 255).astype(np.uint8)
        return _encoded(_reduced(array, factor), is_exact=factor == 1)
    if edge and len(value) > _SMALL_FILE and (thumbnail := _thumbnail(value, image, factor)):
        return thumbnail
    return MediaFile(f"image/{image.format}", value)


def _thumbnail(data: bytes, image: Image, factor: int) -> MediaFile | None:
    """A smaller file, or None where the browser does better: animations, 16 bits, damage."""
    header = read_header(data)
    if image.format not in ("jpeg", "png") or header.sample_bytes > 1:
        return None
    try:
        pixels = np.atleast_3d(decode_pixels(data, header))
    except (ImportError, ValueError):
        return None
    thumbnail = _encoded(_reduced(pixels, factor), is_exact=False)
    return thumbnail if len(thumbnail.data) < len(data) else None


def _reduced(pixels: Any, factor: int) -> Any:
    """The mean of each square of `factor` pixels a side."""
    if factor == 1:
        return pixels
    for axis in (0, 1):
        starts = np.arange(0, pixels.shape[axis], factor)
        sizes = np.diff(starts, append=pixels.shape[axis]).reshape(-1, *[1] * (2 - axis))
        pixels = (np.add.reduceat(pixels, starts, axis, np.uint32) // sizes).astype(np.uint8)
    return pixels


def _encoded(pixels: Any, is_exact: bool) -> MediaFile:
    channels = pixels.shape[2]
    pixels = np.ascontiguousarray(pixels[..., 0] if channels == 1 else pixels)
    if is_exact or channels % 2 == 0:
        return MediaFile("image/png", bytes(codec("png_encode")(pixels)))
    return MediaFile("image/jpeg", bytes(codec("jpeg8_encode")(pixels, level=85)))


def _loud(sound: Samples) -> bytes:
    """The sound at full volume, since a description does not say what range its samples use."""
    samples = np.nan_to_num(sound.stored.astype(np.float32), posinf=0, neginf=0)
    if samples.size:
        if sound.stored.dtype.kind == "u":
            samples -= samples.mean()
        samples *= 32000 / (np.abs(samples).max() or 1)
    return wav_file(samples, sound.rate or ASSUMED_RATE)


def wav_file(samples: Any, rate: int) -> bytes:
    """A file of 16-bit PCM."""
    with io.BytesIO() as buffer:
        with wave.open(buffer, "wb") as file:
            file.setnchannels(samples.shape[1] or 1 if samples.ndim == 2 else 1)
            file.setsampwidth(2)
            file.setframerate(rate)
            file.writeframes(samples.astype("<i2").tobytes())
        return buffer.getvalue()
