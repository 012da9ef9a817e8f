"""Decodes PNG and JPEG files to the pixels that TensorFlow gives. Damage is a `ValueError`."""

import functools
import importlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrecord_fs._base.errors import needs_extra
from tfrecord_fs._formats.media.image_headers import ImageHeader


@functools.cache
def codec(name: str, library: str = "imagecodecs") -> Any:
    """The function of this name in an image library, which is imported on first use."""
    with needs_extra("tfds"):
        return getattr(importlib.import_module(library), name)


def decode_pixels(
    data: bytes, header: ImageHeader, prefer_grey: bool = False, out: NDArray[Any] | None = None
) -> NDArray[Any]:
    """The pixels in the file's own channels. With `prefer_grey`, a JPEG gives its luma.

    The result may lie in `out`, which is a contiguous array of at least its size.
    """
    try:
        if header.format == "jpeg":
            return _decode_jpeg(data, header, prefer_grey, out)
        if header.format != "png":
            return codec(header.format + "_decode")(data)
        decode, channels = codec("png_decode"), header.channels
        try:
            return _decode_into_array(decode, data, header, channels)
        except ValueError:
            # The channels were wrong: a tRNS chunk adds alpha, unless libpng finds it invalid.
            return _decode_into_array(decode, data, header, channels + (1 if channels % 2 else -1))
    except (RuntimeError, ValueError) as error:
        raise ValueError(f"the {header.format.upper()} image is damaged ({error})") from None


def _decode_jpeg(
    data: bytes, header: ImageHeader, prefer_grey: bool, out: NDArray[Any] | None
) -> NDArray[Any]:
    channels = 4 if header.channels == 4 else 1 if prefer_grey or header.channels == 1 else 3
    colours = {1: "GRAY", 3: "RGB", 4: "CMYK"}[channels]
    try:
        # Like TensorFlow, use the fast DCT, and accept what libjpeg only warns of, such as padding.
        decode = codec("decode_jpeg", "simplejpeg")
        pixels = decode(data, colours, fastdct=True, strict=False, buffer=out)
    except ValueError:
        # simplejpeg refuses rare sampling factors, and stray bytes between the header's segments.
        # imagecodecs reads both, but has only the accurate DCT.
        decode = functools.partial(codec("jpeg8_decode"), outcolorspace=colours)
        pixels = _decode_into_array(decode, data, header, channels)
    if channels != 4:
        return pixels
    light = (pixels if header.is_inverted else 255 - pixels).astype(np.uint16)
    return (light[..., :3] * light[..., 3:] // 255).astype(np.uint8)


def _decode_into_array(
    decode: Any, data: bytes, header: ImageHeader, channels: int
) -> NDArray[Any]:
    # libpng and libjpeg report damage by a longjmp, which leaves imagecodecs with stale references.
    # Without `out` it releases None once too often, which in the end aborts Python 3.11. With an
    # `out` of exactly the right shape it only keeps that array alive, so the array is emptied here.
    shape = (header.height, header.width, channels)[: 2 if channels == 1 else 3]
    pixels = np.empty(shape, np.uint8 if header.sample_bytes == 1 else np.uint16)
    try:
        return decode(data, out=pixels)
    except RuntimeError:
        pixels.resize(0, refcheck=False)
        raise
