"""Converts between image files and arrays, with the channel and depth rules of TensorFlow."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfrecord_fs._base.budget import Budget
from tfrecord_fs._base.threads import checkpoint, map_all
from tfrecord_fs._formats.connectors.leaves import Image, fits
from tfrecord_fs._formats.media.codecs import codec, decode_pixels
from tfrecord_fs._formats.media.grey import to_grey
from tfrecord_fs._formats.media.image_headers import (
    PNG_HEADER_BYTES,
    ImageHeader,
    png_gamma,
    read_header,
)

_JPEG_QUALITY = 95  # TensorFlow's default.
_BYTES_A_THREAD = 1 << 18  # Fewer pixels than this are not worth starting a thread for.


class _CheckedImage(NamedTuple):
    """What a file decodes to, and the bytes that decoding it takes."""

    header: ImageHeader
    shape: tuple[int, ...]
    size: int


class ImageDecoder:
    """Decodes the files of one image feature. A file that does not fit is a `ValueError`."""

    def __init__(self, image: Image) -> None:
        self._shape, self._dtype = image.shape, image.dtype
        # The four bytes of each float are stored as the channels of an RGBA image.
        self._is_float = image.dtype.kind == "f"
        self._channels = 4 if self._is_float else image.shape[-1]
        self._sample_bytes = 1 if self._is_float else image.dtype.itemsize
        # The last PNG header and its result. Checking a tiny image takes as long as decoding it.
        self._last_png: tuple[bytes, _CheckedImage] | None = None

    def one(self, data: bytes, budget: Budget) -> NDArray[Any]:
        checked = self.check(data)
        budget.spend(checked.size)
        return self.decode(data, checked)

    def many(self, files: list[bytes], budget: Budget) -> NDArray[Any] | list[NDArray[Any]]:
        """One array if all images have the same shape, or else a list of arrays."""
        checks = list(map(self.check, files))
        budget.spend(size := sum(checked.size for checked in checks))
        shapes = {checked.shape for checked in checks}
        images: Any = [None] * len(files)
        if len(shapes) == 1:
            images = np.empty((len(files), *shapes.pop()), self._dtype)
        workers = max(min(budget.workers, size // _BYTES_A_THREAD), 1)

        def fill(first: int) -> None:
            for number in range(first, len(files), workers):
                checkpoint()
                if isinstance(images, list):
                    images[number] = self.decode(files[number], checks[number])
                else:
                    self.decode_into(images[number], files[number], checks[number])

        map_all(fill, range(workers), workers)
        return images

    def check(self, data: bytes) -> _CheckedImage:
        """Check a file's header against the description, without decoding the file."""
        if (last := self._last_png) and data.startswith(last[0]):
            return last[1]
        header = read_header(data)
        natural = 3 if header.format == "jpeg" and header.channels == 4 else header.channels
        shape: tuple[int, ...] = (header.height, header.width, self._shape[-1] or natural)
        if len(self._shape) == 4 or header.frames != 1:
            shape = (header.frames, *shape)
        if not fits(shape, self._shape):
            raise ValueError(f"the image has the shape {shape}, not {self._shape}")
        is_rgba_png = (header.format, header.channels, header.sample_bytes) == ("png", 4, 1)
        if self._is_float and not is_rgba_png:
            raise ValueError("a float32 image is stored as an 8-bit RGBA PNG, and this is not one")
        pixel = max(header.channels * header.sample_bytes, shape[-1] * self._dtype.itemsize)
        checked = _CheckedImage(header, shape, header.frames * header.height * header.width * pixel)
        if header.format == "png" and not header.has_palette:
            self._last_png = data[:PNG_HEADER_BYTES], checked
        return checked

    def decode_into(self, out: NDArray[Any], data: bytes, checked: _CheckedImage) -> None:
        """Fill a contiguous array of the checked shape. An RGB JPEG needs no copy."""
        is_direct = checked.header.channels == out.shape[-1] == 3 and out.dtype == np.uint8
        pixels = self.decode(data, checked, out if is_direct else None)
        if not np.may_share_memory(pixels, out):
            out[...] = pixels

    def decode(
        self, data: bytes, checked: _CheckedImage, out: NDArray[Any] | None = None
    ) -> NDArray[Any]:
        header, shape, size = checked
        channels = self._channels or shape[-1]
        pixels = decode_pixels(data, header, channels < 3, out)
        if pixels.nbytes == size and pixels.dtype is self._dtype and header.channels == channels:
            return pixels.reshape(shape)
        pixels = pixels.reshape((*shape[:-1], -1))
        if pixels.shape[-1] != channels:
            gamma = png_gamma(data) if header.format == "png" and channels < 3 else None
            pixels = _with_channels(pixels, channels, gamma, self._sample_bytes == 1)
        if pixels.itemsize < self._sample_bytes:
            pixels = pixels * np.uint16(257 if header.format == "png" else 256)
        if pixels.itemsize > self._sample_bytes:
            pixels = (pixels >> 8).astype(np.uint8)
        return pixels.view("<f4") if self._is_float else pixels


def _with_channels(
    pixels: NDArray[Any], channels: int, gamma: int | None = None, is_narrowed: bool = False
) -> NDArray[Any]:
    """Convert among grey, grey with alpha, RGB and RGBA, which have 1 to 4 channels."""
    found = pixels.shape[-1]
    colours = pixels[..., : 3 if found > 2 else 1]
    if found > 2 >= channels:
        colours = to_grey(colours, gamma, is_narrowed)
    result = np.empty((*pixels.shape[:-1], channels), pixels.dtype)
    result[..., : 3 if channels > 2 else 1] = colours
    if channels % 2 == 0:
        result[..., -1] = pixels[..., -1] if found % 2 == 0 else np.iinfo(pixels.dtype).max
    return result


def is_picture(value: object) -> bool:
    """Whether a value is one of Pillow's images."""
    return hasattr(value, "getbands")


def loaded(picture: Any) -> Any:
    """A Pillow image that has read its file, or a `ValueError` if the file is damaged."""
    try:
        picture.load()
    except (OSError, SyntaxError) as error:
        raise ValueError(f"the Pillow image cannot be loaded ({error})") from None
    return picture


def picture_pixels(picture: Any, channels: int | None = None) -> NDArray[Any]:
    """A Pillow image as grey or RGB pixels, widened to `channels` if that loses nothing."""
    if loaded(picture).mode == "P" and channels == 1:  # A mask's palette indices are its classes.
        return np.atleast_3d(picture)
    if picture.mode == "1":
        picture = picture.convert("L")
    elif picture.mode not in ("L", "LA", "RGB", "RGBA", "F") and picture.mode[0] != "I":
        has_alpha = picture.mode[-1] in "Aa" or "transparency" in picture.info
        picture = picture.convert("RGBA" if has_alpha else "RGB")
    pixels = np.atleast_3d(picture)
    found = pixels.shape[2]
    if channels and found < channels and (found, channels) != (2, 3) and pixels.dtype.kind == "u":
        return _with_channels(pixels, channels)
    return pixels


def encode_image(pixels: NDArray[Any], encoding_format: str | None) -> bytes:
    """Encode a contiguous array of height, width and channels."""
    if pixels.dtype.kind == "f":
        pixels = pixels.astype("<f4", copy=False).view(np.uint8)
    if pixels.shape[-1] == 1:
        pixels = pixels[..., 0]
    if encoding_format == "jpeg":
        return bytes(codec("jpeg8_encode")(pixels, level=_JPEG_QUALITY))
    return bytes(codec("png_encode")(pixels))
