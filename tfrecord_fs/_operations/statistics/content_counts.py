"""Counts the values of an array by what `content_of` says of them, without a loop over them."""

import collections

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrecord_fs._formats.example.arrays import split_bytes
from tfrecord_fs._formats.example.casting import is_utf8
from tfrecord_fs._formats.media.content import (
    BINARY,
    EMPTY,
    HEAD_BYTES,
    PREFIXES,
    SIGNATURES,
    TEXT,
    content_of,
)

_ANY_SIGNATURE = "(?s)^(?:" + "|".join(SIGNATURES.values()) + ")"
_TAIL = r"[\x80-\xbf]"
_UTF8_WITHOUT_NUL = (
    rf"^(?:[\x01-\x7f]|[\xc2-\xdf]{_TAIL}"
    rf"|(?:\xe0[\xa0-\xbf]|[\xe1-\xec\xee\xef]{_TAIL}|\xed[\x80-\x9f]){_TAIL}"
    rf"|(?:\xf0[\x90-\xbf]|[\xf1-\xf3]{_TAIL}|\xf4[\x80-\x8f]){_TAIL}{_TAIL})+$"
)
_FEW_VALUES = 64  # Compiling a pattern costs more than looking at so many values in Python.
_MAY_HAVE_SIGNATURE = np.zeros((256, 256), bool)
for _prefix in PREFIXES:
    _MAY_HAVE_SIGNATURE[tuple(_prefix)] = True


def count_contents(values: pa.BinaryArray) -> collections.Counter[str]:
    """The number of values of each `Content`, by its name."""
    if len(values) <= _FEW_VALUES:
        return collections.Counter(content_of(value).name for value in values.to_pylist())
    offsets, data = split_bytes(values)
    starts, sizes = offsets[:-1], np.diff(offsets)
    counts = collections.Counter({EMPTY.name: len(values) - int(np.count_nonzero(sizes))})
    is_plain = sizes > 0
    if len(data):
        first, second = data.take(starts, mode="clip"), data.take(starts + 1, mode="clip")
        prefixes = (first.astype(np.uint16) << 8) | second
        rows = np.flatnonzero(_MAY_HAVE_SIGNATURE.take(prefixes) & is_plain)
        if len(rows):
            heads = pc.binary_slice(values, 0, HEAD_BYTES).take(rows)
            is_plain[rows[_count_signed(heads, counts)]] = False
    if plain := int(np.count_nonzero(is_plain)):
        if plain + counts[EMPTY.name] < len(values):
            values = values.filter(is_plain)
            data = split_bytes(values)[1]
        is_all_text = data.min() > 0 and (data.max() < 0x80 or is_utf8(values))
        texts = (
            plain if is_all_text else pc.match_substring_regex(values, _UTF8_WITHOUT_NUL).true_count
        )
        counts.update({TEXT.name: texts, BINARY.name: plain - texts})
    return +counts


def _count_signed(heads: pa.BinaryArray, counts: collections.Counter[str]) -> np.ndarray:
    """Count the values that have a signature, and return a flag for each that has one."""
    is_signed = pc.match_substring_regex(heads, _ANY_SIGNATURE)
    heads = heads.filter(is_signed)
    while len(heads):
        content = content_of(heads[0].as_py())
        is_same = pc.match_substring_regex(heads, f"(?s)^(?:{SIGNATURES[content]})")
        counts[content.name] += is_same.true_count
        heads = heads.filter(pc.invert(is_same))
    return is_signed.to_numpy(zero_copy_only=False)
