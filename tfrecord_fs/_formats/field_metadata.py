"""The keys under which an Arrow field's metadata names its values, for filters and displays."""

CLASS_NAMES = b"tfrecord_fs.names"  # of a class label: a JSON list with the name of each number
ENUM_VALUES = b"tfrecord_fs.enum"  # of a protobuf enum: a JSON object from names to numbers
