"""The public names of the writers."""

from tfrecord_fs._writing.record_writer import RecordWriter
from tfrecord_fs._writing.records import frame_record, framed_size
from tfrecord_fs._writing.sharded_writer import ShardedWriter

__all__ = ["RecordWriter", "ShardedWriter", "frame_record", "framed_size"]
