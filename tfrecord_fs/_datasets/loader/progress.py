"""Where a loader's next or current iteration starts, in memory that workers can share."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrecord_fs._datasets.loader.division import Stage
from tfrecord_fs._datasets.loader.states import MOST_NUMBER, MOST_STAGES, MOST_WORKERS
from tfrecord_fs._shards.index.format import Int64s

# The cells. `_WORKERS` is 0 unless worker processes run the iteration. `_RESUMED` has a flag for
# each worker, which it sets when it takes up a loaded state; `_RESUMED_BY` says in which iteration.
_EPOCH, _WORKERS, _RESUMED_BY, _STAGE_COUNT, _RESUMED = range(5)
_STAGES = _RESUMED + MOST_WORKERS
_FIELDS = len(Stage._fields)


class Progress:
    """An epoch, and the stages of it that were done before the iteration.

    Attributes:
        iteration: Stands for the latest iteration in this process, and is None before it.
        batches: How many batches that iteration has handed out.
    """

    def __init__(self) -> None:
        self._memory: Any = np.zeros(_STAGES + MOST_STAGES * _FIELDS, np.int64)
        self.iteration: int | None = None
        self.batches = 0
        self._iterations = 0

    def share(self) -> None:
        """Move into PyTorch's shared memory, which ends with the last process that uses it."""
        import torch

        self._memory = torch.as_tensor(self._memory).share_memory_()

    @property
    def _cells(self) -> Int64s:
        return self._memory if isinstance(self._memory, np.ndarray) else self._memory.numpy()

    @property
    def epoch(self) -> int:
        return int(self._cells[_EPOCH])

    @property
    def workers(self) -> int:
        """The number of worker processes in the current iteration, or 0 if it has none."""
        return int(self._cells[_WORKERS])

    @property
    def stages(self) -> list[Stage]:
        rows = self._cells[_STAGES:].reshape(-1, _FIELDS)[: self._cells[_STAGE_COUNT]]
        return [Stage(*row) for row in rows.tolist()]

    def set_epoch(self, epoch: int) -> None:
        """Move to the start of an epoch, unless it is the current one."""
        if not 0 <= operator.index(epoch) <= MOST_NUMBER:
            raise ValueError(f"epoch must be at least 0 and below 2**62, not {epoch!r}")
        if epoch != self.epoch:
            self.move_to(epoch)

    def move_to(self, epoch: int, stages: Sequence[Stage] = ()) -> None:
        """Let the next iteration start after these stages."""
        cells = self._cells
        cells[:] = 0
        cells[_EPOCH], cells[_STAGE_COUNT] = epoch, len(stages)
        cells[_STAGES : _STAGES + len(stages) * _FIELDS] = np.ravel(stages)
        self.iteration, self.batches = None, 0

    def begin(self, worker: int = 0, workers: int = 0, token: int = 0) -> list[Stage]:
        """Start an iteration in one process, and return the stages that it comes after.

        Only the first iteration after `move_to` gets any. Its workers share a `token`, by which
        they tell it from an iteration that was abandoned before all its workers had started.
        """
        if workers > MOST_WORKERS:
            raise ValueError(f"a loader takes at most {MOST_WORKERS:,} workers, not {workers:,}")
        cells = self._cells
        resumed = cells[_RESUMED:_STAGES]
        if resumed[worker] or (resumed.any() and cells[_RESUMED_BY] != token):
            cells[_STAGE_COUNT] = 0
        cells[_WORKERS], cells[_RESUMED_BY] = workers, token
        resumed[worker :: workers or 1] = 1
        self._iterations += 1
        self.iteration, self.batches = self._iterations, 0
        return self.stages
