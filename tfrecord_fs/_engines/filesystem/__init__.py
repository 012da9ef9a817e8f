"""The `tfrecord` filesystem. The entry point in pyproject.toml names this package."""

from tfrecord_fs._engines.filesystem.filesystem import TFRecordFileSystem

__all__ = ["TFRecordFileSystem"]
