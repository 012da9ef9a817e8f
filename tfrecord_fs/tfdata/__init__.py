"""Reads and writes saved tf.data data sets, elements and tensors as NumPy, without TensorFlow."""

from tfrecord_fs._tensors.dense import decode_tensor, encode_tensor
from tfrecord_fs._tensors.elements import (
    compress_element,
    decode_element,
    encode_element,
    uncompress_element,
)
from tfrecord_fs.tfdata._loading import load
from tfrecord_fs.tfdata._saving import save

__all__ = [
    "compress_element",
    "decode_element",
    "decode_tensor",
    "encode_element",
    "encode_tensor",
    "load",
    "save",
    "uncompress_element",
]
