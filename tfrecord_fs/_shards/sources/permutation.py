"""Seeded permutations that are the same on every machine.

Users resume training by them, so the results are fixed for good. docs/index-format.md specifies
`Permutation`, which computes one position at a time.
"""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrecord_fs._shards.index.format import Int64s

_ROUNDS = 8
_ALL_BITS = (1 << 64) - 1
_MIX_ROUNDS = [
    (np.uint64(30), np.uint64(0xBF58476D1CE4E5B9)),
    (np.uint64(27), np.uint64(0x94D049BB133111EB)),
]
_CACHED_WORDS = 1 << 15


class Permutation:
    """A Feistel network over a power of four, applied again until the result is below `size`."""

    def __init__(self, size: int, seed: int, epoch: int) -> None:
        self._size = size
        self._half = max(((size - 1).bit_length() + 1) // 2, 3)
        digest = hashlib.sha512(f"{seed},{epoch}".encode()).digest()
        self._keys = [int.from_bytes(digest[8 * i : 8 * i + 8], "little") for i in range(_ROUNDS)]

    def _mix(self, value: Any, key: int) -> Any:
        """Works on a Python integer and on an array of uint64 alike, as `_forward` does."""
        value = (value ^ key) * 0xBF58476D1CE4E5B9 & _ALL_BITS
        value = (value ^ value >> 32) * 0x94D049BB133111EB & _ALL_BITS
        return value >> 64 - self._half

    def _forward(self, value: Any) -> Any:
        left, right = value >> self._half, value & (1 << self._half) - 1
        for key in self._keys:
            left, right = right, left ^ self._mix(right, key)
        return left << self._half | right

    def _backward(self, value: int) -> int:
        left, right = divmod(value, 1 << self._half)
        for key in reversed(self._keys):
            left, right = right ^ self._mix(left, key), left
        return left << self._half | right

    def one(self, position: int) -> int:
        while (position := self._forward(position)) >= self._size:
            pass
        return position

    def many(self, positions: Int64s) -> Int64s:
        values = self._forward(positions.astype(np.uint64))
        outside = np.flatnonzero(values >= self._size)
        while len(outside) > 4:
            values[outside] = self._forward(values[outside])
            outside = outside[values[outside] >= self._size]
        values[outside] = [self.one(value) for value in values[outside].tolist()]
        return values.astype(np.int64)

    def inverse(self, value: int) -> int:
        while (value := self._backward(value)) >= self._size:
            pass
        return value


def seed_of(*parts: object) -> int:
    """A 64-bit seed that depends on every part."""
    return int.from_bytes(hashlib.sha512(",".join(map(str, parts)).encode()).digest()[:8], "little")


def mix(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Scramble a new array in place with SplitMix64's finalizer, which is one-to-one."""
    for start in range(0, words.shape[-1], _CACHED_WORDS):
        part = words[..., start : start + _CACHED_WORDS]
        for shift, factor in _MIX_ROUNDS:
            part ^= part >> shift
            part *= factor
        part ^= part >> np.uint64(31)
    return words


def random_bits(counters: Int64s, seed: int) -> NDArray[np.uint64]:
    """64 random bits for each counter. Unlike NumPy's generators, they never change by version."""
    bits = counters.astype(np.uint64)
    bits *= np.uint64(0x9E3779B97F4A7C15)
    bits += np.uint64(seed)
    return mix(bits)


def random_order(size: int, seed: int) -> Int64s:
    """A whole permutation of `range(size)`, much faster than `Permutation` computes one."""
    counters, low = np.arange(size), np.uint64((1 << size.bit_length()) - 1)
    # Each key ends in its own counter, so that no two are equal and a plain sort is enough.
    keys = random_bits(counters, seed) & ~low | counters.view(np.uint64)
    keys.sort()
    return (keys & low).view(np.int64)
