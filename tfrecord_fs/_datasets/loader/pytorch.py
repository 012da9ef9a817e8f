"""A loader as PyTorch's `IterableDataset`. Importing this module imports PyTorch."""

import sys

from torch.utils.data import IterableDataset, get_worker_info

from tfrecord_fs._datasets.loader.epochs import Epochs
from tfrecord_fs._datasets.loader.iterator import BatchIterator
from tfrecord_fs._datasets.loader.progress import Progress

_NOT_UNDER_ACCELERATE = (
    "Accelerate would divide this loader's batches among the ranks a second time, and so lose "
    "records. Leave the DataLoader out of accelerator.prepare(...), and move each batch with "
    "accelerate.utils.send_to_device(batch, accelerator.device). With Hugging Face's Trainer, "
    "override get_train_dataloader to return DataLoader(loader.to_torch(), batch_size=None)"
)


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
        if not sys._getframe(1).f_globals.get("__name__", "").startswith("accelerate."):
            self._progress.set_epoch(epoch)
            return
        # Accelerate calls this at each `iter`. It is the only sign that it wraps the loader.
        if self._epochs.stage.world_size > 1:
            raise RuntimeError(_NOT_UNDER_ACCELERATE)
        self._progress.is_read_ahead = True
        # Accelerate counts from 0 in each run, which would discard a loaded state.
        if epoch > self._progress.position.epoch:
            self._progress.set_epoch(epoch)
