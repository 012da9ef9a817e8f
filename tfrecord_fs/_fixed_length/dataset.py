"""Opening files of fixed-length records as a dataset."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tfrecord_fs._compression.codecs import Codec, parse_codec
from tfrecord_fs._config import MIB
from tfrecord_fs._dataset.dataset import Dataset
from tfrecord_fs._errors import OnError, damage_handler
from tfrecord_fs._fixed_length.detection import sniff
from tfrecord_fs._fixed_length.layout import Layout
from tfrecord_fs._fixed_length.records import FixedLengthRecords
from tfrecord_fs._fixed_length.restarts import RestartCatalog
from tfrecord_fs._index.finding import files_at_once
from tfrecord_fs._index.locator import IndexLocator
from tfrecord_fs._sources.views import Whole
from tfrecord_fs._storage.connect import Options
from tfrecord_fs._storage.listing import Source, resolve
from tfrecord_fs._storage.store import File
from tfrecord_fs._threads import map_all

_JOINED_RECORDS = 4096


class FixedLengthDataset(Dataset):
    """A `Dataset` whose records all have one size. `open_fixed_length` gives one.

    Example:
        >>> cifar = tfr.open_fixed_length("s3://bucket/cifar/data_batch_*.bin", 3073)
        >>> cifar.shuffle(seed=0)[:128].to_numpy().shape
        (128, 3073)
    """

    _records: FixedLengthRecords

    def _payloads(self) -> Iterator[bytes]:
        return self._records.stream() if isinstance(self._view, Whole) else super()._payloads()

    def to_numpy(self, dtype: DTypeLike = np.uint8) -> NDArray[Any]:
        """The records of this view as the rows of a new array.

        Args:
            dtype: What the bytes are read as. Its size must divide the record's. A structured or
                shaped type that fills a record gives one item for each.

        Example:
            >>> mnist.to_numpy(("uint8", (28, 28))).shape
            (10000, 28, 28)
        """
        dtype, size = np.dtype(dtype), self._records.layout.record_bytes
        if self._functions:
            raise TypeError("to_numpy reads the records' own bytes; call it before map()")
        if dtype.hasobject:
            raise TypeError(f"bytes cannot be read as Python objects, which {dtype} holds")
        if not dtype.itemsize or size % dtype.itemsize:
            raise ValueError(
                f"records of {size} bytes do not divide into {dtype}, which takes {dtype.itemsize}"
            )
        # Growing as records arrive needs no count, which would take a second pass over gzip.
        joined, records, step = bytearray(), iter(self), min(MIB // size + 1, _JOINED_RECORDS)
        while more := b"".join(itertools.islice(records, step)):
            joined += more
        items = np.frombuffer(joined, dtype)
        if dtype.itemsize == size and (dtype.names or dtype.shape):
            return items
        return items.reshape(len(joined) // size, size // dtype.itemsize, *dtype.shape)


def open_fixed_length(
    source: Source,
    record_bytes: int,
    header_bytes: int = 0,
    footer_bytes: int = 0,
    hop_bytes: int = 0,
    *,
    compression: str | None = "infer",
    storage_options: Options = None,
    filesystem: Any = None,
    on_error: OnError = "raise",
    progress: bool | None = None,
) -> FixedLengthDataset:
    """The fixed-length records of a source as one list, as in CIFAR's and MNIST's binaries.

    A plain file needs no index. A gzip or zlib file is read once, when a record's number is first
    needed, for restart points that are kept in the local cache.

    Args:
        source: The files, as in `list_files`.
        record_bytes: The size of a record. All sizes count decompressed bytes.
        header_bytes: What to skip at the start of each file.
        footer_bytes: What to skip at its end.
        hop_bytes: From one record's start to the next's, as in TensorFlow. Less than
            `record_bytes` overlaps, and more leaves gaps. Bytes left over are then ignored.
        compression: By default told from each file's first bytes, which are read at once.
        storage_options: Arguments for the fsspec filesystem.
        filesystem: An fsspec or pyarrow filesystem to use instead.
        on_error: What to do about leftover bytes, and about a damaged compressed stream while
            iterating, as in `read_records`. The whole records before either are kept.
        progress: Whether to show a bar. By default, on long work in a terminal or notebook.

    Raises:
        TruncatedError: There is no hop, and a file is not a whole number of records. For a
            compressed file this comes when its end is first reached.

    Example:
        >>> mnist = tfr.open_fixed_length("t10k-images-idx3-ubyte.gz", 784, header_bytes=16)
        >>> len(mnist), len(mnist[0])
        (10000, 784)
    """
    layout = Layout(record_bytes, header_bytes, footer_bytes, hop_bytes)
    given = parse_codec(compression)
    damage_handler(on_error)
    files = resolve(source, storage_options, filesystem)

    def codec_of(file: File) -> Codec | None:
        return "none" if file.size == 0 else given or sniff(file, layout)

    codecs = map_all(codec_of, files, 1 if given else files_at_once(files))
    catalog = RestartCatalog(files, IndexLocator(), given, progress)
    return FixedLengthDataset(Whole(FixedLengthRecords(catalog, layout, codecs, on_error)))
