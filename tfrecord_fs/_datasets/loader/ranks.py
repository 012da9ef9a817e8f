"""Which rank a loader reads for. A process group may start after the loader is made."""

import sys
from typing import Any

from tfrecord_fs._datasets.loader.states import MOST_RANKS, checked_count


class Ranks:
    """The rank and the world size that were given, or else those of `torch.distributed`."""

    def __init__(self, rank: int | None, world_size: int | None) -> None:
        self._rank = None if rank is None else checked_count("rank", rank, 0, MOST_RANKS)
        self._size = world_size
        if world_size is not None:
            self._size = checked_count("world_size", world_size, 1, MOST_RANKS)
        if self.is_settled or _process_group():
            self.current()

    def __reduce__(self) -> tuple[Any, ...]:
        # A spawned worker has no process group, so it is told what its parent has found.
        return type(self), self.current() if _process_group() else (self._rank, self._size)

    @property
    def is_settled(self) -> bool:
        return self._rank is not None and self._size is not None

    def current(self) -> tuple[int, int]:
        """The rank and the world size. Once a process group has given them, they stay."""
        group = None if self.is_settled else _process_group()
        own_rank, own_size = group or (0, 1)
        rank, size = own_rank if self._rank is None else self._rank, self._size or own_size
        if rank >= size:
            raise ValueError(f"rank must be below world_size, which is {size}, not {rank}")
        if group:
            self._rank, self._size = rank, size
        return rank, size


def _process_group() -> tuple[int, int] | None:
    """The rank and the world size of `torch.distributed`, which is never imported for this."""
    module = sys.modules.get("torch.distributed")
    if module and module.is_available() and module.is_initialized():
        return module.get_rank(), module.get_world_size()
    return None
