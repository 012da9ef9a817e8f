"""Hashes whole arrays of numbers, bytes and lists at a time.

A hash is a column of 64-bit *lanes*, each with its own keys, so `n` hashes have the shape
`(lanes, n)`. One lane is enough for an estimate, and two make a collision negligible.
"""

import itertools
import random
import secrets
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from tfrecord_fs._base.errors import needs_extra
from tfrecord_fs._formats.example.arrays import Offsets, numpy_of, split_bytes
from tfrecord_fs._shards.sources.permutation import mix

Hashes: TypeAlias = npt.NDArray[np.uint64]

_SHORT_BYTES = 64  # Up to here, a pass of NumPy for each word is quicker than a call of xxhash.
_COPIED_BYTES = 2048  # Up to here, copying a value is quicker than making a view of it.
_MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)


def _xxh3() -> Callable[[Any, int], bytes]:
    with needs_extra("looking"):
        from xxhash import xxh3_128_digest
    return xxh3_128_digest


def sums_between(words: Hashes, offsets: Offsets) -> Hashes:
    """The sum of each list of hashes, which does not depend on their order."""
    totals = np.zeros((len(words), words.shape[1] + 1), np.uint64)
    np.cumsum(words, axis=1, out=totals[:, 1:])
    return np.diff(totals.take(offsets, axis=1))


class Hasher:
    """One or two lanes of hash functions. Only hashes with the same seed can be compared.

    By default the seed is new, so that no two values collide by construction.
    """

    def __init__(self, lanes: int, seed: int | None = None) -> None:
        self.lanes, self._seed = lanes, secrets.randbits(64) if seed is None else seed
        source = random.Random(self._seed)
        keys = [[[source.getrandbits(64) | 1] for _ in range(lanes)] for _ in range(3)]
        self._start, self._stride, self._size = np.array(keys, np.uint64)

    def label(self, text: str) -> Hashes:
        """One hash, to add to others so that they depend on a name."""
        digest = _xxh3()(text.encode(), self._seed)
        return np.frombuffer(digest, np.uint64)[: self.lanes, None]

    def singles(self, words: Hashes) -> Hashes:
        """What `lists` gives if each word, or each hash, is a list of its own."""
        return mix(words + self._start)

    def lists(self, words: Hashes, offsets: Offsets) -> Hashes:
        """A hash of each list of words or of hashes, which depends on their order."""
        positions = np.arange(words.shape[-1]) - np.repeat(offsets[:-1], np.diff(offsets))
        items = positions.view(np.uint64) * self._stride
        items += words
        items += self._start
        return sums_between(mix(items), offsets)

    def words(self, values: pa.Array) -> Hashes:
        """The bits of each number as one word, or a hash of each string or byte string."""
        if not len(values):
            return np.zeros(0, np.uint64)
        if values.type in (pa.string(), pa.binary()):
            return self.byte_strings(values.view(pa.binary()))
        numbers = numpy_of(values)
        return numbers.view(f"u{numbers.itemsize}").astype(np.uint64, copy=False)

    def byte_strings(self, values: pa.BinaryArray) -> Hashes:
        """A hash of each value."""
        offsets, data = split_bytes(values)
        is_long = np.diff(offsets) > _SHORT_BYTES
        if not is_long.any():
            return self._short(offsets, data)
        if is_long.all():
            return self._long(values)
        hashes = np.empty((self.lanes, len(values)), np.uint64)
        hashes[:, is_long] = self._long(values.filter(is_long))
        hashes[:, ~is_long] = self._short(*split_bytes(values.filter(~is_long)))
        return hashes

    def _short(self, offsets: Offsets, data: npt.NDArray[np.uint8]) -> Hashes:
        starts, sizes = offsets[:-1], np.diff(offsets)
        padded = np.concatenate([data, np.zeros(_SHORT_BYTES + 8, np.uint8)])
        word_at = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
        hashes = sizes.view(np.uint64) * self._size
        shortest = int(sizes.min(initial=_SHORT_BYTES))
        for position in range(0, int(sizes.max(initial=0)), 8):
            words = word_at[position:][starts]
            if position + 8 > shortest:
                words &= _MASKS.take(sizes - position, mode="clip")
            terms = mix(words + (self._size + self._stride * np.uint64(position)))
            if position >= shortest:  # A value's hash must not depend on longer ones beside it.
                terms *= sizes > position
            hashes += terms
        return hashes

    def _long(self, values: pa.BinaryArray) -> Hashes:
        offsets, data = split_bytes(values)
        if len(data) <= _COPIED_BYTES * len(values):
            parts = values.to_numpy(zero_copy_only=False).tolist()
        else:
            parts = map(data.data.__getitem__, map(slice, offsets[:-1], offsets[1:]))
        digests = b"".join(map(_xxh3(), parts, itertools.repeat(self._seed)))
        return np.frombuffer(digests, np.uint64).reshape(-1, 2).T[: self.lanes].copy()
