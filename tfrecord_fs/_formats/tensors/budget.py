"""Limits the memory that the tensors of one payload may take."""

from tfrecord_fs._base.config import settings
from tfrecord_fs._base.errors import LimitError


class Budget:
    """Adds up the sizes of a payload's tensors, and raises `LimitError` past `max_record_bytes`.

    A TensorProto of a few bytes can declare any number of values, so callers claim each size before
    they allocate it.
    """

    def __init__(self) -> None:
        self._claimed = 0

    def claim(self, size: int) -> None:
        self._claimed += size
        if self._claimed > settings.max_record_bytes:
            raise LimitError(
                f"the tensor values take {self._claimed:,} bytes, past the limit of "
                f"{settings.max_record_bytes:,}; if that is right, raise max_record_bytes with "
                "tfr.configure()"
            )
