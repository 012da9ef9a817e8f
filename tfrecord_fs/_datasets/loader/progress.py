"""Where a loader's next or current iteration starts, in memory that workers can share.

Workers start in any order and hold no lock. So each writes only its own row, and all derive the
same epoch from the rows of the previous iteration, which stay in place meanwhile.
"""

import operator
from typing import Any

import numpy as np

from tfrecord_fs._datasets.loader.division import Stage
from tfrecord_fs._datasets.loader.ranks import Ranks
from tfrecord_fs._datasets.loader.states import (
    MOST_NUMBER,
    MOST_STAGES,
    MOST_WORKERS,
    VERSION,
    Position,
)
from tfrecord_fs._shards.index.format import Int64s

# A rank's cells. `_HELD` is the last iteration that `set_epoch` has kept from ending its epoch.
_FIRST_EPOCH, _OLDER_BY, _HELD, _STAGE_COUNT, _STAGES = range(5)
_ROWS = _STAGES + MOST_STAGES * len(Stage._fields)
# A worker's row. Iterations count from 1, and `_WORKERS` is 0 if there are no worker processes.
_ITERATION, _TOKEN, _WORKERS, _EPOCH, _IS_DONE = _ROW = range(5)
_CELLS = _ROWS + 2 * MOST_WORKERS * len(_ROW)
# Ranks that are forked or spawned after `share` all have the same memory, so each gets a part.
_LOCAL_RANKS = 16


class Progress:
    """An epoch, the stages of it that came before the iteration, and which workers have ended it.

    Attributes:
        iterator: Stands for the latest iterator in this process, and is None before it.
        batches: How many batches that iterator has handed out.
        is_read_ahead: Whether a framework takes batches before the training loop does.
    """

    def __init__(self, ranks: Ranks, advances: bool) -> None:
        self._ranks, self._advances = ranks, advances
        self._memory: Any = np.zeros((1 if ranks.is_settled else _LOCAL_RANKS, _CELLS), np.int64)
        self.iterator: int | None = None
        self.batches, self._iterators = 0, 0
        self.is_read_ahead = False

    def share(self) -> None:
        """Move into PyTorch's shared memory, which ends with the last process that uses it."""
        import torch

        self._memory = torch.as_tensor(self._memory).share_memory_()

    @property
    def _all_cells(self) -> Int64s:
        return self._memory if isinstance(self._memory, np.ndarray) else self._memory.numpy()

    @property
    def _cells(self) -> Int64s:
        return self._all_cells[self._ranks.current()[0] % len(self._memory)]

    def _rows(self, iteration: int) -> Int64s:
        return self._cells[_ROWS:].reshape(2, MOST_WORKERS, -1)[iteration % 2]

    def _latest(self) -> tuple[int, Int64s]:
        """The number of the latest iteration, and the rows of its workers that have begun."""
        iteration = int(self._cells[_ROWS :: len(_ROW)].max())
        rows = self._rows(iteration)
        return iteration, rows[rows[:, _ITERATION] == iteration]

    @property
    def workers(self) -> int:
        """The number of worker processes in the current iteration, or 0 if it has none."""
        return int(self._latest()[1][0, _WORKERS])

    @property
    def position(self) -> Position:
        """Where the current iteration started. Only the first since `move_to` has stages."""
        (iteration, rows), cells = self._latest(), self._cells
        if iteration > 1 or (iteration and rows[0, _EPOCH] != cells[_FIRST_EPOCH]):
            return Position(int(rows[0, _EPOCH]))
        stages = cells[_STAGES:_ROWS].reshape(MOST_STAGES, -1)[: cells[_STAGE_COUNT]].tolist()
        version = VERSION - int(cells[_OLDER_BY])
        return Position(int(cells[_FIRST_EPOCH]), tuple(Stage(*x) for x in stages), version)

    def set_epoch(self, epoch: int) -> None:
        """Move to the start of an epoch or, if it is the current one, stay in it."""
        if not 0 <= operator.index(epoch) <= MOST_NUMBER:
            raise ValueError(f"epoch must be at least 0 and below 2**62, not {epoch!r}")
        if epoch != self.position.epoch:
            self.move_to(Position(epoch))
        else:
            self._cells[_HELD] = self._latest()[0]

    def move_to(self, position: Position) -> None:
        """Let the next iteration start here, on whichever rank this process turns out to be."""
        self._ranks.current()
        cells = self._cells if self._ranks.is_settled else self._all_cells
        cells[...] = 0
        stages = np.ravel(position.stages)
        head = [position.epoch, VERSION - position.version, 0, len(position.stages), *stages]
        cells[..., : len(head)] = head
        self.iterator, self.batches = None, 0

    def begin(self, worker: int = 0, workers: int = 0, token: int = 0) -> tuple[int, Position]:
        """Start an iteration in one process. Returns its number, and where it starts.

        An iteration's workers share a `token`, by which they tell it from an iteration that was
        abandoned before all its workers had started.
        """
        if workers > MOST_WORKERS:
            raise ValueError(f"a loader takes at most {MOST_WORKERS:,} workers, not {workers:,}")
        iteration, rows = self._latest()
        epoch = int(rows[0, _EPOCH] if iteration else self._cells[_FIRST_EPOCH])
        has_begun = self._rows(iteration)[worker, _ITERATION] == iteration
        if has_begun or (rows[0, _TOKEN], rows[0, _WORKERS]) != (token, workers):
            is_over = rows[:, _IS_DONE].sum() == max(rows[0, _WORKERS], 1)
            epoch += bool(is_over and self._advances and self._cells[_HELD] != iteration)
            iteration += 1
        row = self._rows(iteration)[worker]
        row[_TOKEN:] = token, workers, epoch, False
        row[_ITERATION] = iteration  # This comes last, as it makes other workers read the row.
        self._iterators += 1
        self.iterator, self.batches = self._iterators, 0
        return iteration, self.position

    def report(self, iteration: int, worker: int, epoch: int, is_done: bool) -> None:
        """Say which epoch a worker is in, and whether it has handed out its last batch."""
        if (row := self._rows(iteration)[worker])[_ITERATION] == iteration:
            row[_EPOCH], row[_IS_DONE] = epoch, is_done
