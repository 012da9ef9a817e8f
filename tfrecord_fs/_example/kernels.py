"""The compiled Example kernels, or None where protobuf has to do their work."""

from typing import Any

from tfrecord_fs import _kernels

kernels: Any = _kernels.load("example")
