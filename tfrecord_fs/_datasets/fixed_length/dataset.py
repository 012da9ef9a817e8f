"""Opens files of fixed-length records as a dataset."""

import itertools
from collections.abc import Iterator
from typing import Any, Unpack

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.errors import OnError, damage_handler
from tfrecord_fs._base.keywords import expand_keywords
from tfrecord_fs._base.threads import flatten, map_all
from tfrecord_fs._datasets.dataset.base import is_mapped
from tfrecord_fs._datasets.dataset.dataset import Dataset
from tfrecord_fs._datasets.fixed_length.detection import sniff
from tfrecord_fs._datasets.fixed_length.layout import Layout
from tfrecord_fs._datasets.fixed_length.records import FixedLengthRecords
from tfrecord_fs._datasets.fixed_length.restarts import RestartCatalog
from tfrecord_fs._formats.compression.codecs import Codec, parse_codec
from tfrecord_fs._shards.index.finding import files_at_once
from tfrecord_fs._shards.index.locator import IndexLocator
from tfrecord_fs._shards.sources.keywords import StoreOptions
from tfrecord_fs._shards.sources.views import Whole
from tfrecord_fs._storage.data_cache import with_data_cache
from tfrecord_fs._storage.naming.listing import Source, resolve
from tfrecord_fs._storage.store import File

_JOINED_RECORDS = 4096


class FixedLengthDataset(Dataset):
    """A `Dataset` whose records all have the same size, which adds `to_numpy`.

    Create one with `open_fixed_length` instead of calling this class.

    Args:
        view: The records to present: all those of the opened files, or a selection of them.
        decoder: What makes the items, unless they are the records' bytes.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("pixels.bin").write_bytes(bytes(40))
        >>> tfr.open_fixed_length("pixels.bin", record_bytes=4).shuffle(seed=0)[:3].to_numpy().shape
        (3, 4)
    """

    _records: FixedLengthRecords

    def _payloads(self) -> Iterator[bytes]:
        is_whole = isinstance(self._view, Whole)
        return flatten(self._records.all_batches()) if is_whole else super()._payloads()

    def to_numpy(self, dtype: DTypeLike = np.uint8) -> NDArray[Any]:
        """Read all records of this dataset or view into a new array.

        Args:
            dtype: The type to read the bytes as. Its size must divide the size of a record.

        Returns:
            An array with one row for each record. With a structured or shaped `dtype` of the
            record's size, each record is one item of that type instead.

        Raises:
            TypeError: The view has a `map`, or `dtype` holds Python objects.
            ValueError: The size of `dtype` does not divide the size of a record.
            CorruptRecordError: A compressed file is damaged, or has leftover bytes.

        Example:
            >>> from pathlib import Path
            >>> _ = Path("pixels.bin").write_bytes(bytes(range(8)))
            >>> images = tfr.open_fixed_length("pixels.bin", record_bytes=4)
            >>> images.to_numpy().tolist()
            [[0, 1, 2, 3], [4, 5, 6, 7]]
            >>> images.to_numpy(("uint8", (2, 2))).shape
            (2, 2, 2)
        """
        dtype, size = np.dtype(dtype), self._records.layout.record_bytes
        if is_mapped(self):
            raise TypeError("to_numpy reads the records' own bytes; call it before map()")
        if dtype.hasobject:
            raise TypeError(f"bytes cannot be read as Python objects, which {dtype} holds")
        if not dtype.itemsize or size % dtype.itemsize:
            raise ValueError(
                f"records of {size} bytes do not divide into {dtype}, which takes {dtype.itemsize}"
            )
        # The buffer grows as records arrive, because counting them first would read gzip twice.
        joined = bytearray()
        if isinstance(self._view, Whole):
            for (more,) in self._records.all_batches(joined=True):
                joined += more
        else:
            records, step = iter(self), min(MIB // size + 1, _JOINED_RECORDS)
            while more := b"".join(itertools.islice(records, step)):
                joined += more
        items = np.frombuffer(joined, dtype)
        if dtype.itemsize == size and (dtype.names or dtype.shape):
            return items
        return items.reshape(len(joined) // size, size // dtype.itemsize, *dtype.shape)


@expand_keywords
def open_fixed_length(
    source: Source,
    record_bytes: int,
    header_bytes: int = 0,
    footer_bytes: int = 0,
    hop_bytes: int = 0,
    *,
    on_error: OnError = "raise",
    **options: Unpack[StoreOptions],
) -> FixedLengthDataset:
    """Open files of fixed-length records, such as the CIFAR and MNIST binaries, as one dataset.

    An uncompressed file needs no index. The first call of `len` or random access reads a gzip or
    zlib file once, to find restart points, which are kept in the local cache or `index_url`.

    Args:
        source: A file, a folder, a glob, a shard set such as `name@N`, or a list of those.
        record_bytes: The size of a record. This and the other sizes count decompressed bytes.
        header_bytes: The bytes to skip at the start of each file.
        footer_bytes: The bytes to skip at the end of each file.
        hop_bytes: The distance from the start of one record to the start of the next, as in
            TensorFlow. Records overlap if it is less than `record_bytes`, and have gaps if it is
            more. With a hop, leftover bytes are ignored. The default, 0, means back to back.
        index_url: A folder on any store in which to keep the restart points, so that other
            machines need not find them again.
        compression: The files' compression. By default it is detected from each file's first bytes,
            which are read at once.
        on_error: What to do about leftover bytes, and about a damaged compressed stream during
            iteration: `"raise"`, `"skip"` with a warning, or a function that is called with each
            error. The whole records before the problem are kept.

    Returns:
        A `FixedLengthDataset` of `bytes`.

    Raises:
        FileNotFoundError: `source` matches no file.
        TypeError: A size is not an integer.
        ValueError: A size is out of range, or `compression` or `on_error` is unknown.
        LimitError: `record_bytes` is larger than `max_record_bytes`.
        TruncatedError: There is no hop, and a file does not hold a whole number of records. A
            compressed file raises this later, when its end is first reached.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("letters.bin").write_bytes(b"#abcdef")
        >>> letters = tfr.open_fixed_length("letters.bin", record_bytes=3, header_bytes=1)
        >>> len(letters), letters[1]
        (2, b'def')
    """
    layout = Layout(record_bytes, header_bytes, footer_bytes, hop_bytes)
    given, filesystem = parse_codec(options.get("compression", "infer")), options.get("filesystem")
    damage_handler(on_error)
    listed = resolve(source, options.get("storage_options"), filesystem)
    index_place = options.get("index_url"), options.get("index_storage_options")
    locator = IndexLocator.of(listed, *index_place, filesystem)
    files = with_data_cache(listed, options.get("data_cache"), options.get("data_cache_bytes"))

    def codec_of(file: File) -> Codec | None:
        return "none" if file.size == 0 else given or sniff(file, layout)

    codecs = map_all(codec_of, files, 1 if given else files_at_once(files))
    catalog = RestartCatalog(files, locator, given, options.get("progress"))
    return FixedLengthDataset(Whole(FixedLengthRecords(catalog, layout, codecs, on_error)))
