"""Reads and writes saved tf.data data sets, elements and tensors as NumPy, without TensorFlow."""

from tfrecord_fs._datasets.tfdata.loading import load
from tfrecord_fs._datasets.tfdata.saving import save
from tfrecord_fs._formats.tensors.dense import decode_tensor, encode_tensor
from tfrecord_fs._formats.tensors.elements import (
    compress_element,
    decode_element,
    encode_element,
    uncompress_element,
)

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
