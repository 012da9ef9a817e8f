"""`Loader`, the public face of shuffled, divided and resumable batches."""

import operator
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tfrecord_fs._base.arguments import check_count
from tfrecord_fs._datasets.dataset.dataset import Dataset
from tfrecord_fs._datasets.loader.division import Stage
from tfrecord_fs._datasets.loader.epochs import Epochs
from tfrecord_fs._datasets.loader.iterator import BatchIterator
from tfrecord_fs._datasets.loader.progress import Progress
from tfrecord_fs._datasets.loader.states import MOST_NUMBER, MOST_RANKS


class Loader:
    """Shuffled batches of a dataset, at about the cost of reading it in order.

    The loader fetches small blocks of neighbouring records from all shards, and shuffles them in a
    buffer. Each record comes once an epoch, on one rank, and every rank has the same number of
    batches. The order depends only on the arguments and the data. Each `iter` starts the epoch, or
    once after `load_state_dict` goes on from there.

    Args:
        dataset: Any dataset or view. Its `map` runs on the thread that asks for the batch.
        batch_size: The number of items in a batch of one rank.
        seed: Chooses the order, together with the epoch.
        shuffle: False keeps the dataset's order. Each rank and worker gets a consecutive part.
        buffer_bytes: The memory for undecoded records, in each process. More shuffles better.
        rank: Which part of the epoch to read. By default that of `torch.distributed` if it is
            running, and otherwise 0.
        world_size: The number of ranks. By default that of `torch.distributed`, or 1.
        drop_last: Leave out the last few records, so that every batch is full. Otherwise a rank's
            last one or two batches are shorter, and the last is empty if the rank has fewer
            records than batches.
        collate_fn: Takes the list of a batch's items, and returns what the loader yields instead.

    Raises:
        TypeError: `dataset` is not a `Dataset`, or `collate_fn` is not callable.
        ValueError: A number is out of range.

    Example:
        >>> _ = tfr.write_table({"label": range(1000)}, "s3://bucket/train", shards=4)
        >>> dataset = tfr.open_dataset("s3://bucket/train-*").map(tfr.decode_example)
        >>> loader = tfr.Loader(dataset, batch_size=200, rank=0, world_size=2)
        >>> [len(batch) for batch in loader]
        [200, 200, 100]
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int = 256,
        *,
        seed: int = 0,
        shuffle: bool = True,
        buffer_bytes: int = 256 << 20,
        rank: int | None = None,
        world_size: int | None = None,
        drop_last: bool = False,
        collate_fn: Callable[[list[Any]], Any] | None = None,
    ) -> None:
        if not isinstance(dataset, Dataset):
            kind = type(dataset).__name__
            raise TypeError(f"a Loader takes a Dataset, not {kind}; open one with open_dataset")
        if collate_fn is not None and not callable(collate_fn):
            raise TypeError(f"collate_fn must be a function, not {type(collate_fn).__name__}")
        own_rank, ranks = _distributed()
        rank = _count("rank", own_rank if rank is None else rank, 0, MOST_RANKS)
        ranks = _count("world_size", ranks if world_size is None else world_size, 1, MOST_RANKS)
        if rank >= ranks:
            raise ValueError(f"rank must be below world_size, which is {ranks}, not {rank}")
        batch_size = _count("batch_size", batch_size, 1, MOST_NUMBER)
        buffer_bytes = _count("buffer_bytes", buffer_bytes, 1, MOST_NUMBER)
        stage = Stage(ranks, 1, batch_size, int(bool(drop_last)), buffer_bytes)
        self._epochs = Epochs(dataset, operator.index(seed), bool(shuffle), stage, rank, collate_fn)
        self._progress = Progress()

    def __len__(self) -> int:
        """The number of batches in a whole epoch, which is the same on every rank."""
        return self._epochs.stage.steps(self._epochs.length)

    def __iter__(self) -> Iterator[Any]:
        return BatchIterator(self._epochs, self._progress)

    @property
    def epoch(self) -> int:
        """The current epoch, as `set_epoch` or `load_state_dict` left it.

        Returns:
            Its number, which starts at 0. Iterating does not change it.

        Example:
            >>> _ = tfr.write_table({"label": range(10)}, "train")
            >>> tfr.Loader(tfr.open_dataset("train")).epoch
            0
        """
        return self._progress.epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next iteration, also in a `DataLoader`'s persistent workers.

        Naming the current epoch changes nothing, so a loop may do that after `load_state_dict`.

        Args:
            epoch: Each number gives another order.

        Raises:
            ValueError: `epoch` is negative.

        Example:
            >>> _ = tfr.write_table({"label": range(100)}, "train")
            >>> loader = tfr.Loader(tfr.open_dataset("train"))
            >>> first = list(loader)
            >>> loader.set_epoch(1)
            >>> list(loader) == first
            False
        """
        self._progress.set_epoch(epoch)

    def state_dict(self, batches: int | None = None) -> dict[str, Any]:
        """Save the position after the batches that were handed out, not those fetched ahead.

        Args:
            batches: How many batches the caller has taken since the iteration began. It is needed
                with worker processes, which run ahead of the caller.

        Returns:
            A little JSON, which is the same on every rank after the same number of batches.

        Raises:
            ValueError: `batches` is more than the iteration has, or is needed and missing.

        Example:
            >>> _ = tfr.write_table({"label": range(100)}, "train")
            >>> loader = tfr.Loader(tfr.open_dataset("train"))
            >>> loader.set_epoch(3)
            >>> loader.state_dict()["epoch"]
            3
        """
        progress = self._progress
        if batches is None and progress.workers:
            raise ValueError(
                "worker processes run ahead of the training loop, so say how many batches it has "
                "taken in this iteration: state_dict(batches=n)"
            )
        *earlier, last = stages = self._epochs.continued(progress.stages, progress.workers or 1)
        left = last.steps(self._epochs.last_length(stages)) - last.batches
        taken = progress.batches if batches is None else _count("batches", batches, 0, left)
        last = last._replace(batches=last.batches + taken)
        return self._epochs.states.write(progress.epoch, [*earlier, last])

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Let the next iteration go on from a saved position.

        With the same arguments and workers it gives exactly the remaining batches. With other
        ranks, workers, batch size or buffer it gives each remaining record once, in a new order.

        Args:
            state: What `state_dict` returned, on any rank.

        Raises:
            ValueError: The state is malformed, or is for other data, another seed or `shuffle`.

        Example:
            >>> _ = tfr.write_table({"label": range(100)}, "train")
            >>> loader = tfr.Loader(tfr.open_dataset("train"), batch_size=30)
            >>> _ = next(iter(loader))
            >>> resumed = tfr.Loader(tfr.open_dataset("train"), batch_size=30)
            >>> resumed.load_state_dict(loader.state_dict())
            >>> [len(batch) for batch in resumed]
            [30, 30, 10]
        """
        self._progress.move_to(*self._epochs.states.read(state))

    def to_torch(self) -> Any:
        """Present the loader to PyTorch, so that worker processes can fetch and decode.

        The result follows this loader's `set_epoch` and `load_state_dict`. Its items are whole
        batches, so give the `DataLoader` `batch_size=None`.

        Returns:
            A `torch.utils.data.IterableDataset`, which also suits a `StatefulDataLoader`.

        Raises:
            ImportError: PyTorch is not installed.

        Example:
            >>> _ = tfr.write_table({"label": range(100)}, "train")
            >>> loader = tfr.Loader(tfr.open_dataset("train"), batch_size=30)
            >>> def in_workers():
            ...     from torch.utils.data import DataLoader
            ...     return DataLoader(loader.to_torch(), batch_size=None, num_workers=2)
        """
        try:
            from tfrecord_fs._datasets.loader.pytorch import TorchBatches
        except ModuleNotFoundError as error:
            raise ImportError("to_torch needs PyTorch: pip install torch") from error
        self._progress.share()
        return TorchBatches(self._epochs, self._progress)


def _distributed() -> tuple[int, int]:
    """The rank and the world size of `torch.distributed`, which is never imported for this."""
    module = sys.modules.get("torch.distributed")
    if module and module.is_available() and module.is_initialized():
        return module.get_rank(), module.get_world_size()
    return 0, 1


def _count(name: str, value: int, least: int, most: int) -> int:
    check_count(name, "None" if value is None else value, least)
    if value > most:
        raise ValueError(f"{name} must be at most {most:,}, not {value:,}")
    return operator.index(value)
