"""The iterator over a loader's batches, which counts those that it hands out."""

from collections.abc import Iterator, Mapping
from typing import Any

from tfrecord_fs._datasets.loader.epochs import Epochs
from tfrecord_fs._datasets.loader.progress import Progress
from tfrecord_fs._datasets.loader.states import Position


class BatchIterator(Iterator[Any]):
    """The batches of one worker, or with `workers=0` all those of this rank.

    torchdata's `StatefulDataLoader` saves and restores each worker through the two state methods.
    """

    def __init__(
        self, epochs: Epochs, progress: Progress, worker: int = 0, workers: int = 0, token: int = 0
    ) -> None:
        self._epochs, self._progress = epochs, progress
        self._worker, self._workers = worker, workers or 1
        self._iteration, position = progress.begin(worker, workers, token)
        self._identity = progress.iterator
        self._start(position, 0)

    def _start(self, position: Position, done: int) -> None:
        """Go on from a position, and after `done` more batches of this worker."""
        self._position, self._done, self._has_failed = position, done, False
        *earlier, last = self._epochs.continued(position.stages, self._workers)
        # A `DataLoader` asks its first worker first, so that one takes the next batch's reader.
        reader = (self._worker + last.batches) % self._workers
        steps = last.steps(self._epochs.last_length([*earlier, last]))
        stages = *earlier, last._replace(batches=min(last.batches + done * self._workers, steps))
        self._total = done + len(self._epochs.batch_numbers(stages, reader))
        self._batches = self._epochs.batches(position._replace(stages=stages), reader)
        self._report()

    def _report(self) -> None:
        if self._progress.iterator == self._identity:
            epoch, is_done = self._position.epoch, self._done == self._total
            self._progress.report(self._iteration, self._worker, epoch, is_done)

    def __next__(self) -> Any:
        # A generator ends after an error, and a caller would take that for the end of the epoch.
        if self._has_failed:
            raise RuntimeError(
                "an earlier error ended this iteration before the end of the epoch; to go on, "
                "give the loader's state_dict to its load_state_dict, and iterate again"
            )
        try:
            batch = next(self._batches)
        except BaseException as error:
            self._has_failed = not isinstance(error, StopIteration)
            raise
        self._done += 1
        if self._progress.iterator == self._identity:
            self._progress.batches = self._done
        if self._done == self._total:
            self._report()
        return batch

    def close(self) -> None:
        """Stop fetching ahead. Dropping the iterator does the same."""
        self._batches.close()

    def _arguments(self) -> list[int]:
        return list(self._epochs.stage._replace(workers=self._workers)[:-1])

    def state_dict(self) -> dict[str, Any]:
        start = self._epochs.write_state(self._position)
        return {"start": start, "arguments": self._arguments(), "batches": self._done}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        match state:
            case {"start": start, "arguments": [*arguments], "batches": int(done)} if done >= 0:
                position = self._epochs.read_state(start)
            case _:
                raise ValueError("this is not an iterator's state; pass what state_dict() returned")
        if arguments != self._arguments():
            raise ValueError(
                "a StatefulDataLoader resumes only with the same ranks, workers and loader "
                "arguments; to change them, save the loader's own state_dict(batches=n)"
            )
        self.close()
        self._start(position, done)
