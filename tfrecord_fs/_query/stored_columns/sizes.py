"""Decides which features of a shard are small enough to store, as their values pass by."""

from collections.abc import Collection

from tfrecord_fs._base.errors import LimitError

SMALL_VALUE_BYTES = 64  # the most that `columns=True` stores of a feature, on average for a record
MOST_COLUMNS = 1000
_OFFSETS_BYTES = 8
_ROWS_OF_SLACK = 1024  # A few large values at a shard's start do not yet rule a feature out.


class SizeWatch:
    """Keeps the named features and, with `all_small`, those whose values stay small."""

    def __init__(self, url: str, named: Collection[str], all_small: bool) -> None:
        self._url, self._named, self._all_small = url, named, all_small
        self._sizes: dict[str, int] = {}
        self._too_large: set[str] = set()
        self.records = 0

    def keeps(self, name: str, size: int) -> bool:
        """Count further bytes of a feature, and tell whether it may still be stored."""
        if name not in self._named and (not self._all_small or name in self._too_large):
            return False
        self._sizes[name] = self._sizes.get(name, 0) + size
        if not self._is_small(name, self.records + _ROWS_OF_SLACK):
            self._too_large.add(name)
        return name not in self._too_large

    def candidates(self) -> list[str]:
        """The features that are not ruled out yet. Raises `LimitError` if there are too many."""
        if len(names := sorted(self._sizes.keys() - self._too_large)) > MOST_COLUMNS:
            raise LimitError(
                f"{self._url}: more than {MOST_COLUMNS:,} features would be stored as columns; "
                "name those that queries use"
            )
        return names

    def chosen(self) -> list[str]:
        """The features to store, once all records have been counted."""
        return [name for name in self.candidates() if self._is_small(name, self.records)]

    def _is_small(self, name: str, rows: int) -> bool:
        most = (SMALL_VALUE_BYTES + _OFFSETS_BYTES) * rows
        return name in self._named or self._sizes[name] <= most
