"""Decodes the sound files that an `Audio` feature with `lazy_decode` stores."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrecord_fs._base.budget import Budget
from tfrecord_fs._base.errors import needs_extra
from tfrecord_fs._formats.connectors.leaves import Audio, fits

_WIDE = ("PCM_24", "PCM_32", "ALAC_24", "ALAC_32")
_NARROW = ("PCM_U8", "PCM_S8")
# The encodings that decode to floats, and the bits of the integers that TFDS makes of them.
# libsndfile's own conversion does not clip, so a loud sample would wrap to the other sign.
_FLOAT_BITS = {
    **dict.fromkeys(("FLOAT", "DOUBLE", "VORBIS", "OPUS", "MPEG_LAYER_I"), 32),
    **dict.fromkeys(("MPEG_LAYER_II", "MPEG_LAYER_III"), 16),
}


def decode_sound(data: bytes, audio: Audio, budget: Budget) -> NDArray[Any]:
    """The samples as TFDS gives them: integers of the file's width, cast to the declared type."""
    with needs_extra("tfds"):
        import soundfile
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as file:
            channels = audio.shape[1] or file.channels if len(audio.shape) == 2 else 1
            budget.spend(file.frames * max(file.channels, channels) * max(audio.dtype.itemsize, 4))
            subtype, container = file.subtype, file.format
            width = (
                "int32" if subtype in _WIDE else "float64" if subtype in _FLOAT_BITS else "int16"
            )
            samples = file.read(dtype=width, always_2d=True)
    except soundfile.SoundFileError as error:
        cause = getattr(error, "error_string", error)
        raise ValueError(
            f"the sound cannot be decoded ({cause}); decode_audio=False gives the file's bytes"
        ) from None
    if subtype in _NARROW:
        samples = (samples >> 8) + (128 if audio.dtype == np.uint8 else 0)
    elif subtype == "PCM_24" and container != "FLAC":
        samples[samples < 0] |= 0xFF  # pydub, which TFDS uses, fills the low byte with the sign.
    elif subtype in _FLOAT_BITS:
        if np.isnan(samples).any():
            raise ValueError("a sample of the sound is NaN, which no integer stands for")
        peak = 2 ** (_FLOAT_BITS[subtype] - 1)
        samples = np.rint(np.clip(samples, -1, 1 - 1 / peak) * peak).astype(np.int32)
    if channels == 1 < samples.shape[1]:
        samples = samples.sum(axis=1, keepdims=True, dtype=np.int64) // samples.shape[1]
    elif samples.shape[1] == 1:
        samples = samples.repeat(channels, axis=1)
    samples = samples if len(audio.shape) == 2 else samples[:, 0]
    if not fits(samples.shape, audio.shape):
        raise ValueError(f"the sound has the shape {samples.shape}, not {audio.shape}")
    result = samples.astype(audio.dtype)
    if audio.dtype.kind in "iu" and not np.array_equal(result, samples):
        raise ValueError(
            f"the sound's samples do not fit {audio.dtype}; "
            "decode_audio=False gives the file's bytes"
        )
    return result
