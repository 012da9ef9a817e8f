"""Turns stored files into blocks of verified records: download, decompress, scan."""

from tfrecord_fs._shards.stream.decoding import RunningCrc, clip, naming
from tfrecord_fs._shards.stream.fragment import Fragment
from tfrecord_fs._shards.stream.reader import FragmentReader

__all__ = ["Fragment", "FragmentReader", "RunningCrc", "clip", "naming"]
