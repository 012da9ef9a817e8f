"""Limits the memory that the decoded values of one record may take."""

from tfrecord_fs._base.config import settings
from tfrecord_fs._base.errors import LimitError


class Budget:
    """Adds up the bytes that one record decodes to, and raises `LimitError` past the limit.

    A few bytes of an image or a TensorProto can declare any size. `limit` is `max_record_bytes` by
    default, and `workers` is the number of threads that may decode the record.
    """

    __slots__ = ("limit", "spent", "workers")

    def __init__(self, limit: int | None = None, workers: int = 1) -> None:
        self.limit = settings.max_record_bytes if limit is None else limit
        self.spent, self.workers = 0, workers

    def spend(self, size: int) -> None:
        """Claim memory before allocating it."""
        self.spent += size
        if self.spent > self.limit:
            raise LimitError(
                f"the decoded values take at least {self.spent:,} bytes, past the limit of "
                f"{self.limit:,}; if that is right, raise it with configure(max_record_bytes=...)"
            )
