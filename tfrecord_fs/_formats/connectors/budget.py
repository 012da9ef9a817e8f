"""Limits how far the compressed values of one record may expand."""

from tfrecord_fs._base.errors import LimitError


class Budget:
    """The bytes that one record has been decoded to so far, and the most that it may take.

    `workers` is the number of threads that the record may use for itself.
    """

    __slots__ = ("limit", "spent", "workers")

    def __init__(self, limit: int, workers: int = 1) -> None:
        self.limit, self.spent, self.workers = limit, 0, workers

    def spend(self, size: int) -> None:
        """Claim memory before allocating it."""
        self.spent += size
        if self.spent > self.limit:
            raise LimitError(
                f"it would expand the record to at least {self.spent:,} bytes, past the limit of "
                f"{self.limit:,}; if that is right, raise it with configure(max_record_bytes=...)"
            )
