"""Decodes the picture files of a batch on threads, straight into one array."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrecord_fs._base.budget import Budget
from tfrecord_fs._base.config import settings
from tfrecord_fs._base.errors import LimitError
from tfrecord_fs._base.threads import checkpoint, map_all
from tfrecord_fs._formats.connectors.images import ImageDecoder
from tfrecord_fs._formats.connectors.leaves import Image
from tfrecord_fs._formats.example.casting import Misfit

BLANK = 0  # It takes the place of a file where a picture is padding, or is filled in.


class Pictures:
    """The pictures of one feature."""

    def __init__(self, image: Image) -> None:
        self.image, self._decoder = image, ImageDecoder(image)

    def stacked(self, files: NDArray[Any], blank: Any) -> NDArray[Any]:
        """The pixels for an array of files, where each pixel of a `BLANK` one is `blank`.

        A file that is damaged is a `Misfit` with its row, and sizes that differ a `SizesDiffer`.
        """
        flat, per_row = files.ravel().tolist(), max(files[:1].size, 1)
        # Windows of steps share their frames, which are then decoded once.
        firsts = {id(data): number for number, data in reversed(list(enumerate(flat)))}
        checks = {}
        for number, data in enumerate(flat):
            try:
                if data != BLANK and firsts[id(data)] == number:
                    checks[number] = checked = self._decoder.check(data)
                    Budget().spend(checked.size)
            except (ValueError, LimitError) as error:
                raise Misfit(number // per_row, str(error)) from None
        shape = next((x.shape for x in checks.values()), [size or 0 for size in self.image.shape])
        for number, checked in checks.items():
            if checked.shape != shape:
                cause = f"its picture has the shape {checked.shape}, and another {shape}"
                raise SizesDiffer(number // per_row, f"{cause}; resize them with transform=")
        pixels = np.empty((len(flat), *shape), self.image.dtype)
        pixels[[number for number, data in enumerate(flat) if data == BLANK]] = blank
        numbers, workers = list(checks), settings.threads

        def decode(first: int) -> None:
            for number in numbers[first::workers]:
                checkpoint()
                try:
                    self._decoder.decode_into(pixels[number], flat[number], checks[number])
                except ValueError as error:
                    raise Misfit(number // per_row, str(error)) from None

        map_all(decode, range(min(workers, len(numbers))), workers)
        for number, data in enumerate(flat):
            if firsts[id(data)] != number:
                pixels[number] = pixels[firsts[id(data)]]
        return pixels.reshape(*files.shape, *shape)

    def decoded(self, files: Any, blank: Any) -> Any:
        """The pixels for one item's file, or for its lists of files. Damage is a `ValueError`."""
        if isinstance(files, list):
            return [self.decoded(inner, blank) for inner in files]
        if isinstance(files, np.ndarray):
            if files.ndim == 1 and len(files) and BLANK not in files:
                return self._decoder.many(files.tolist(), Budget())
            arrays = [self.decoded(inner, blank) for inner in files]
            if not arrays:
                return self.decoded(BLANK, blank)[None][:0]
            return np.stack(arrays) if len({x.shape for x in arrays}) == 1 else arrays
        if files == BLANK:
            return np.full([size or 1 for size in self.image.shape], blank, self.image.dtype)
        return self._decoder.one(files, Budget())


class SizesDiffer(Misfit):
    """The pictures are intact, but cannot be stacked."""
