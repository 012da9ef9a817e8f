"""Sorts a table's rows into `key=value` folders."""

import collections
import pickle
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from urllib.parse import quote

import numpy as np
import pyarrow as pa

from tfrecord_fs._base.config import MIB
from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._formats.example.arrays import Offsets, arrow_of, flags_of, numpy_of, unwrap
from tfrecord_fs._formats.example.casting import CAST_ERRORS
from tfrecord_fs._formats.example.encoding import payload_array, payloads_of
from tfrecord_fs._formats.example.payloads import Payloads
from tfrecord_fs._query.schemas.flattening import plain_type
from tfrecord_fs._query.schemas.hive import NULL_VALUE, values_in
from tfrecord_fs._storage.spool import Spool

_HELD_BYTES = _SPOOL_MEMORY = 16 * MIB
_LINK = struct.Struct("<qq")


class Partitioner:
    """Keeps each folder's payloads in one temporary file, so that one shard is open at a time.

    Batches go through `noting` on their way to the encoder, and their payloads go to `add`.
    Each folder's runs of payloads are linked backwards in the file, so that memory holds only the
    position of its last one.
    """

    def __init__(
        self, keys: Sequence[str], types: Mapping[str, pa.DataType], is_exact: bool
    ) -> None:
        self._keys, self._types, self._is_exact = keys, types, is_exact
        self._numbers: dict[tuple[str | None, ...], int] = {}  # of each folder, by its values
        self._awaited = collections.deque[Offsets]()  # each row's folder number, by batch
        self._spool = Spool(_SPOOL_MEMORY)
        self._held: list[tuple[Offsets, pa.Array]] = []  # folder numbers and payloads, unsorted
        self._held_bytes = 0
        self._last_runs: dict[int, tuple[int, int]] = {}
        self._rows = collections.Counter[int]()

    def close(self) -> None:
        self._spool.close()

    def noting(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in filter(len, batches):
            self._awaited.append(self._folder_numbers(batch))
            yield batch

    def add(self, payloads: Payloads) -> None:
        """Take the payloads of the next rows, which are all of one batch."""
        numbers = self._awaited.popleft()
        if len(numbers) > payloads.rows:
            self._awaited.appendleft(numbers[payloads.rows :])
        self._held.append((numbers[: payloads.rows], array := payload_array(payloads)))
        self._held_bytes += array.nbytes + 2 * numbers.itemsize * payloads.rows
        if self._held_bytes >= _HELD_BYTES:
            self._spill()

    def folders(self) -> Iterator[tuple[str, int, Iterator[Payloads]]]:
        """Each folder's name, its number of rows and its payloads."""
        self._spill()
        for values, number in self._numbers.items():
            name = "".join(map(_folder_name, self._keys, values))
            yield name, self._rows[number], self._load(*self._last_runs[number])

    def _spill(self) -> None:
        """Sort the held payloads by folder, and write one run for each."""
        if not self._held:
            return
        numbers = np.concatenate([numbers for numbers, _ in self._held])
        array = pa.concat_arrays([array for _, array in self._held])
        self._held, self._held_bytes, order = [], 0, np.argsort(numbers, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1):
            number = int(numbers[rows[0]])
            start, _ = self._spool.append(_LINK.pack(*self._last_runs.get(number, (0, 0))))
            _, end = self._spool.append(pickle.dumps(array.take(arrow_of(rows))))
            self._last_runs[number] = start, end
            self._rows[number] += len(rows)

    def _load(self, start: int, end: int) -> Iterator[Payloads]:
        extents = []
        while end:
            extents.append((start + _LINK.size, end))
            start, end = _LINK.unpack(self._spool.read(start, start + _LINK.size))
        for extent in reversed(extents):
            yield payloads_of(pickle.loads(self._spool.read(*extent)))

    def _folder_numbers(self, batch: pa.RecordBatch) -> Offsets:
        texts = [_key_texts(batch, key, self._types, self._is_exact) for key in self._keys]
        codes = np.zeros(len(batch), np.int64)
        for column in texts:
            encoded = column.dictionary_encode(null_encoding="encode")
            combined = codes * len(encoded.dictionary) + numpy_of(encoded.indices)
            codes = numpy_of(arrow_of(combined).dictionary_encode().indices).astype(np.int64)
        first_rows = arrow_of(np.unique(codes, return_index=True)[1])
        values = zip(*(column.take(first_rows).to_pylist() for column in texts), strict=True)
        return np.array([self._numbers.setdefault(x, len(self._numbers)) for x in values])[codes]


def check_key(
    batch: pa.RecordBatch, key: str, types: Mapping[str, pa.DataType], is_exact: bool
) -> None:
    """Refuse a key that cannot name folders or, if its type is stored, be read back from them."""
    _key_texts(batch, key, types, is_exact)
    data_type = types.get(key, batch[key].type)
    plain = plain_type(data_type)
    is_time = pa.types.is_time(plain) or pa.types.is_duration(plain)
    if is_exact and (is_time or pa.types.is_run_end_encoded(data_type)):
        raise SchemaError(
            f"column {key!r} is {data_type}, which cannot be read back from a folder's name; "
            "cast it to a string or an integer"
        )


def refuse_empty_values(folder: str) -> None:
    """Refuse a folder named `key=`, with which Spark reads none of the partitions beside it."""
    for key, value in values_in(folder).items():
        if value == "":
            raise SchemaError(
                f"column {key!r} has an empty string, and Spark cannot read a folder named "
                f"'{key}='; replace the empty strings with null or with another text"
            )


def _key_texts(
    batch: pa.RecordBatch, key: str, types: Mapping[str, pa.DataType], is_exact: bool
) -> pa.Array:
    """A key's values as text, after a cast to its type in `types`.

    NaN is a missing value, unless a stored schema has to tell it from null, as pandas does not.
    """
    if (count := batch.schema.names.count(key)) != 1:
        raise ValueError(f"partition_on needs one column {key!r}, but the rows have {count}")
    try:
        column = unwrap(batch[key])
        target = plain_type(types.get(key, column.type))
        is_float = pa.types.is_floating(target)
        keeps_nan = is_exact and is_float and not batch.schema.pandas_metadata
        if pa.types.is_floating(column.type) and not keeps_nan:
            column = arrow_of(numpy_of(column), flags_of(column) & ~np.isnan(numpy_of(column)))
        column = column.cast(target)
        if is_exact and (pa.types.is_date(target) or pa.types.is_timestamp(target)):
            _check_times_come_back(key, column.unique())
        return _float_texts(column) if is_float else column.cast(pa.string())
    except CAST_ERRORS as error:
        raise SchemaError(f"column {key!r} cannot name folders: {error}") from None


def _check_times_come_back(key: str, times: pa.Array) -> None:
    """Arrow parses only years of four digits, and prints a zone's offset without its seconds."""

    def come_back(some: pa.Array) -> bool:
        try:
            return bool(some.cast(pa.string()).cast(some.type).equals(some))
        except CAST_ERRORS:
            return False

    if not come_back(times):
        first = next(x for x in (times[n : n + 1] for n in range(len(times))) if not come_back(x))
        raise SchemaError(
            f"column {key!r} has {first.cast(pa.string())[0]}, which cannot be read back exactly "
            "from a folder's name; cast it to UTC, or to an integer"
        )


def _float_texts(floats: pa.Array) -> pa.Array:
    """Whole numbers are spelled as integers, which is what pandas holds as floats beside NaN."""
    import pyarrow.compute as pc

    values = numpy_of(floats).astype(np.float64)
    is_whole = (np.abs(values) < 2**53) & (values == np.trunc(values)) & flags_of(floats)
    integers = arrow_of(np.where(is_whole, values, 0).astype(np.int64))
    return pc.if_else(arrow_of(is_whole), integers.cast(pa.string()), floats.cast(pa.string()))


def _escaped(text: str) -> str:
    """Only ASCII is escaped, because Spark takes each `%XX` for a character and not for UTF-8."""
    return "".join(quote(letter, safe="") if letter.isascii() else letter for letter in text)


def _folder_name(key: str, value: str | None) -> str:
    text = NULL_VALUE if value is None else _escaped(value)
    if value == NULL_VALUE:
        text = text.replace("_", "%5F", 1)
    name = f"{_escaped(key)}={text}/"
    return "%2E" + name[1:] if name.startswith(".") else name  # Readers pass over hidden folders.
