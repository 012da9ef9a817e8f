"""A loader as PyTorch's `IterableDataset`. Importing this module imports PyTorch."""

from torch.utils.data import IterableDataset, get_worker_info

from tfrecord_fs._datasets.loader.epochs import Epochs
from tfrecord_fs._datasets.loader.iterator import BatchIterator
from tfrecord_fs._datasets.loader.progress import Progress


class TorchBatches(IterableDataset):  # type: ignore[type-arg, unused-ignore]
    """Gives each worker of a `DataLoader` its part of the rank's batches."""

    def __init__(self, epochs: Epochs, progress: Progress) -> None:
        self._epochs, self._progress = epochs, progress

    def __len__(self) -> int:
        return self._epochs.stage.steps(self._epochs.length)

    def __iter__(self) -> BatchIterator:
        if (worker := get_worker_info()) is None:
            return BatchIterator(self._epochs, self._progress)
        # A `DataLoader` draws one seed for each iteration, and adds each worker's number to it.
        token = worker.seed - worker.id
        return BatchIterator(self._epochs, self._progress, worker.id, worker.num_workers, token)

    def set_epoch(self, epoch: int) -> None:
        """The same as `Loader.set_epoch`, for frameworks that call it on the dataset."""
        self._progress.set_epoch(epoch)
