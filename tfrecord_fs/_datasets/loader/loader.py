"""`Loader`, the public face of shuffled, divided and resumable batches."""

import copy
import importlib.util
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal

from tfrecord_fs._datasets.dataset.base import view_of
from tfrecord_fs._datasets.dataset.dataset import Dataset
from tfrecord_fs._datasets.loader.batching import Batching, Lists, Transform
from tfrecord_fs._datasets.loader.division import Stage
from tfrecord_fs._datasets.loader.epochs import Epochs
from tfrecord_fs._datasets.loader.iterator import BatchIterator
from tfrecord_fs._datasets.loader.progress import Progress
from tfrecord_fs._datasets.loader.ranks import Ranks
from tfrecord_fs._datasets.loader.states import MOST_NUMBER, Position, checked_count


class Loader:
    """Shuffled batches of a dataset, at about the cost of reading it in order.

    The loader fetches small blocks of neighbouring records from all shards, and shuffles them in a
    buffer. Each record comes once an epoch, on one rank, and every rank has the same number of
    batches. The order depends only on the arguments and the data. After a whole shuffled epoch,
    the next loop over the loader is the next epoch.

    Args:
        dataset: Any dataset or view. Its `map` runs on the thread that asks for the batch.
        batch_size: The number of items in a batch of one rank.
        batch_format: `"numpy"` or `"torch"` gives dicts of arrays whose first axis is the batch,
            and `"arrow"` a `pyarrow.RecordBatch`. None gives a list of the items. A list of
            undeclared length is padded, and has `NAME_length` beside it.
        columns: The features that a batch of arrays has; by default all. `__index` is each
            record's number.
        fill: What stands for a missing value and pads lists: one value, or a mapping by feature.
            Without it a missing value is a `SchemaError`, and padding is zero.
        transform: Takes an item and a NumPy `Generator`, and returns the item to stack. It runs on
            threads. The generator depends only on the seed, the epoch and which item it is.
        seed: Chooses the order, together with the epoch.
        shuffle: False keeps the dataset's order. Each rank and worker gets a consecutive part.
        buffer_bytes: The memory for undecoded records, in each process. More shuffles better.
        rank: Which part of the epoch to read. By default that of `torch.distributed` once it
            is running, and otherwise 0.
        world_size: The number of ranks. By default that of `torch.distributed`, or 1.
        drop_last: Leave out the last few records, so that every batch is full. Otherwise a rank's
            last one or two batches are shorter, and the last is empty if the rank has fewer
            records than batches.
        collate_fn: Takes each batch, and returns what the loader yields instead.

    Raises:
        TypeError: `dataset` is not a `Dataset`, or a function is not callable.
        ValueError: A number is out of range, or the format is unknown.

    Example:
        >>> _ = tfr.write_table({"label": range(1000)}, "s3://bucket/train", shards=4)
        >>> dataset = tfr.open_dataset("s3://bucket/train-*")
        >>> loader = tfr.Loader(dataset, 200, batch_format="numpy", rank=0, world_size=2)
        >>> [batch["label"].shape for batch in loader]
        [(200,), (200,), (100,)]
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int = 256,
        *,
        batch_format: Literal["numpy", "torch", "arrow"] | None = None,
        columns: Iterable[str] | None = None,
        fill: Any = None,
        transform: Transform | None = None,
        seed: int = 0,
        shuffle: bool = True,
        buffer_bytes: int = 256 << 20,
        rank: int | None = None,
        world_size: int | None = None,
        drop_last: bool = False,
        collate_fn: Callable[[Any], Any] | None = None,
    ) -> None:
        if not isinstance(dataset, Dataset):
            kind = type(dataset).__name__
            raise TypeError(f"a Loader takes a Dataset, not {kind}; open one with open_dataset")
        for name, function in ("collate_fn", collate_fn), ("transform", transform):
            if function is not None and not callable(function):
                raise TypeError(f"{name} must be a function, not {type(function).__name__}")
        ranks = Ranks(rank, world_size)
        batch_size = checked_count("batch_size", batch_size, 1, MOST_NUMBER)
        buffer_bytes = checked_count("buffer_bytes", buffer_bytes, 1, MOST_NUMBER)
        stage = Stage(1, 1, batch_size, int(bool(drop_last)), buffer_bytes)
        len(dataset)  # It says why a dataset that cannot be counted has no length.
        batching = _batching(Lists(dataset, transform, collate_fn), batch_format, columns, fill)
        self._epochs = Epochs(
            view_of(dataset), operator.index(seed), bool(shuffle), stage, ranks, batching
        )
        self._progress = Progress(ranks, advances=bool(shuffle))

    def __len__(self) -> int:
        """The number of batches in a whole epoch, which is the same on every rank."""
        return self._epochs.stage.steps(self._epochs.length)

    def __iter__(self) -> Iterator[Any]:
        return BatchIterator(self._epochs, self._progress)

    @property
    def epoch(self) -> int:
        """The epoch of the latest iteration, or the one that was set or loaded since.

        Returns:
            Its number, which starts at 0.

        Example:
            >>> _ = tfr.write_table({"label": range(10)}, "train")
            >>> tfr.Loader(tfr.open_dataset("train")).epoch
            0
        """
        return self._progress.position.epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next iteration, also in a `DataLoader`'s persistent workers.

        A loop that stops before the end of each epoch needs this. Naming the current epoch keeps
        the position in it, so a loop may do that after `load_state_dict`.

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
                with worker processes and `to_tf`, which run ahead of the caller.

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
        progress, position = self._progress, self._progress.position
        if batches is None and (progress.workers or progress.is_read_ahead):
            raise ValueError(
                "batches are fetched ahead of the training loop, so say how many it has taken in "
                "this iteration: state_dict(batches=n)"
            )
        *earlier, last = stages = self._epochs.continued(position.stages, progress.workers or 1)
        left = last.steps(self._epochs.last_length(stages)) - last.batches
        taken = progress.batches if batches is None else checked_count("batches", batches, 0, left)
        last = last._replace(batches=last.batches + taken)
        return self._epochs.write_state(position._replace(stages=(*earlier, last)))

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
        position = self._epochs.read_state(state)
        self._progress.move_to(position if position.stages else Position(position.epoch))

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

    def to_tf(self) -> Any:
        """Present the loader to TensorFlow and Keras. Each whole pass is a new epoch.

        Returns:
            A `tf.data.Dataset` of the batches, with an `element_spec` and a cardinality.

        Raises:
            ImportError: TensorFlow is not installed.
            ValueError: The loader's `batch_format` is `"torch"` or `"arrow"`, or it has no batches.

        Example:
            >>> _ = tfr.write_table({"x": [0.5, 1.5], "label": [0, 1]}, "train")
            >>> def pair(batch):
            ...     return batch["x"], batch["label"]
            >>> dataset = tfr.open_dataset("train")
            >>> loader = tfr.Loader(dataset, batch_format="numpy", collate_fn=pair)
            >>> def fit(model):
            ...     model.fit(loader.to_tf(), epochs=3)
        """
        try:
            from tfrecord_fs._datasets.loader.tensorflow import tf_dataset
        except ModuleNotFoundError as error:
            raise ImportError("to_tf needs TensorFlow: pip install tensorflow") from error
        epochs = copy.copy(self._epochs)
        if isinstance(epochs.batching, Lists) and epochs.batching.collate_fn is None:
            epochs.batching = _batching(epochs.batching, "numpy", None, None)
        probes = epochs.probes()
        self._progress.is_read_ahead = True
        return tf_dataset(lambda: BatchIterator(epochs, self._progress), len(self), probes)


def _batching(
    lists: Lists, batch_format: Any, columns: Iterable[str] | None, fill: Any
) -> Batching:
    if batch_format is None:
        if columns is not None or fill is not None:
            raise ValueError('columns and fill shape arrays, so give batch_format="numpy" too')
        return lists
    if batch_format not in ("numpy", "torch", "arrow"):
        raise ValueError(f"batch_format is None, 'numpy', 'torch' or 'arrow', not {batch_format!r}")
    if batch_format == "torch" and not importlib.util.find_spec("torch"):
        raise ImportError('batch_format="torch" needs PyTorch: pip install torch')
    from tfrecord_fs._datasets.loader.array_batching import array_batching  # It imports Arrow.

    return array_batching(lists, batch_format, columns, fill)
