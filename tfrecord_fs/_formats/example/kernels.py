"""The compiled Example kernels. `kernels` is None when the protobuf fallback must be used."""

from typing import Any

from tfrecord_fs._formats import kernels as _kernels

kernels: Any = _kernels.load("example")
