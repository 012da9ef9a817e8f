"""The memory that the tensors of one payload may take."""

from tfrecord_fs._config import settings
from tfrecord_fs._errors import LimitError


class Budget:
    """A few valid bytes can stand for any number of values, so each size is claimed before use."""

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
