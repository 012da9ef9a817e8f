"""Turns stored files into blocks of verified records: download, decompress, scan."""

from tfrecord_fs._pipeline.decoding import RunningCrc, clip, naming
from tfrecord_fs._pipeline.fragment import Fragment
from tfrecord_fs._pipeline.reader import FragmentReader

__all__ = ["Fragment", "FragmentReader", "RunningCrc", "clip", "naming"]
