"""Decodes one record's stored values into the example that its connectors describe."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfrecord_fs._base.budget import Budget
from tfrecord_fs._base.errors import LimitError, SchemaError
from tfrecord_fs._formats.connectors.images import ImageDecoder
from tfrecord_fs._formats.connectors.layout import (
    Leaf,
    SiblingLengths,
    empty_dicts,
    is_within,
    leaves,
)
from tfrecord_fs._formats.connectors.leaves import Audio, Connector, Image, Shape, Tensor, Text
from tfrecord_fs._formats.connectors.sounds import decode_sound
from tfrecord_fs._formats.connectors.tensors import (
    StoredRecord,
    Values,
    check_kind,
    check_steps,
    complete_shape,
    from_buffer,
    typed,
)
from tfrecord_fs._formats.example.mappings import decode_example, decode_ordinary
from tfrecord_fs._formats.example.payloads import Payloads

_TEXT, _INT64 = np.dtype(object), np.dtype(np.int64)
_EMPTY_ARRAY_BYTES = 128  # The size of an array object, which is all that an empty value takes.


class ExampleDecoder:
    """Decodes records. It can be pickled, and shared by threads.

    Attributes:
        names: The stored features that it needs, or None if it has to see all of them.
    """

    def __init__(self, features: Connector, decode_images: bool, decode_audio: bool) -> None:
        self.features, self.decode_images, self.decode_audio = features, decode_images, decode_audio
        all_leaves = list(leaves(features))
        described = [leaf for leaf in all_leaves if not leaf.obstacle]
        names = {name for leaf in described for name in leaf.stored_names}
        self.names = sorted(names) if len(described) == len(all_leaves) else None
        self._readers: list[tuple[tuple[str, ...], Callable[..., Any]]] = []
        for leaf in all_leaves:
            is_decoded = decode_images if isinstance(leaf.connector, Image) else decode_audio
            reader = _StoredReader(leaf, names) if leaf.obstacle else LeafReader(leaf, is_decoded)
            self._readers.append((leaf.keys, reader.read))
        self._readers += [(keys, _read_empty_dict) for keys in empty_dicts(features)]

    def prepare(self, payloads: Payloads) -> Callable[[int, Budget], dict[str, Any]]:
        """Split a batch into its records' stored values, and return what decodes each row."""
        records, (data, starts, ends) = decode_ordinary(payloads, True, self.names), payloads

        def decode_row(row: int, budget: Budget) -> dict[str, Any]:
            if (record := records[row]) is None:
                record = decode_example(data[starts[row] : ends[row]], numpy=True)
            return self.decode(record, budget)

        return decode_row

    def decode(self, record: StoredRecord, budget: Budget) -> dict[str, Any]:
        """The example, or a `SchemaError` or `LimitError` that names the feature."""
        example: dict[str, Any] = {}
        lengths: SiblingLengths = {}
        for keys, read in self._readers:
            try:
                value = read(record, budget, lengths)
            except (ValueError, LimitError) as error:
                kind = LimitError if isinstance(error, LimitError) else SchemaError
                raise kind(f"feature {'/'.join(keys)!r}: {error}") from None
            if len(keys) == 1:
                example[keys[0]] = value
            elif keys:
                parent = example
                for key in keys[:-1]:
                    parent = parent.setdefault(key, {})
                parent[keys[-1]] = value
            else:
                return value
        return example


def _read_empty_dict(record: StoredRecord, budget: Budget, lengths: SiblingLengths) -> Any:
    return {}


class _StoredReader:
    """Gives a feature as `decode_example` does: a list, or a dict of the lists below its path."""

    def __init__(self, leaf: Leaf, described: set[str]) -> None:
        self._path, self._described = leaf.path, described

    def read(self, record: StoredRecord, budget: Budget, lengths: SiblingLengths) -> Any:
        path = self._path
        found = {
            name[len(path) + bool(path) :]: _as_lists(x)
            for name, x in sorted(record.items())
            if is_within(name, path) and name not in self._described
        }
        if not path:
            return found
        return found[""] if list(found) == [""] else found or None


def _as_lists(values: Any) -> Any:
    if isinstance(values, np.ndarray):
        return values.tolist()
    return list(map(_as_lists, values)) if isinstance(values, list) else values


class LeafReader:
    """Decodes one leaf, inside any number of sequences. What does not fit is a `ValueError`."""

    def __init__(self, leaf: Leaf, decodes_files: bool) -> None:
        connector = leaf.connector
        assert isinstance(connector, Tensor | Image)
        if leaf.is_file and not decodes_files:
            connector = Tensor((), "string")
        self._leaf, self._connector = leaf, connector
        self._shape, self._dtype = connector.shape, connector.dtype
        self._images = ImageDecoder(connector) if isinstance(connector, Image) else None
        self._is_flat = leaf.is_flat or (leaf.is_file and not decodes_files)
        self._values_name = leaf.values_name(leaf.parts[0])
        self._level_names = leaf.row_length_names(leaf.parts[0])
        self._shapes_name = leaf.values_name(leaf.parts[1]) if leaf.stores_shape else None
        # features.json does not record that a Text is optional, so any may be.
        is_text = isinstance(connector, Text) and not leaf.lengths
        self._is_optional = is_text or getattr(connector, "optional", False)
        self._may_be_empty = bool(leaf.lengths) or (self._is_flat and None in self._shape)
        is_raw = getattr(connector, "encoding", None) == "bytes" and not leaf.is_file
        size = math.prod(size or 0 for size in self._shape) * self._dtype.itemsize
        self._buffer_bytes = size if is_raw else 0  # 0 unless all raw buffers have one size
        is_scalar = self._is_flat and not self._shape and not leaf.lengths
        unchanged_types = {_INT64: np.int64, np.dtype(np.float32): np.float32, _TEXT: bytes}
        self._unchanged_type = unchanged_types.get(self._dtype) if is_scalar else None
        self._is_image = self._images is not None and not leaf.lengths

    def read(self, record: StoredRecord, budget: Budget, lengths: SiblingLengths) -> Any:
        values: Any = record.get(self._values_name)
        # The usual leaves are one label, text or image. Small records spend their time here.
        if values is not None and len(values) == 1:
            if type(value := values[0]) is self._unchanged_type:
                return value
            if self._is_image and type(value) is bytes:
                return self._images.one(value, budget)  # type: ignore[union-attr]
        if isinstance(values, list) and values and not isinstance(values[0], bytes):
            values = self._joined_steps(values)
        if values is None or (not len(values) and not self._may_be_empty):
            if self._is_optional:
                return None
            if not self._may_be_empty and (values is None or not self._is_flat):
                raise ValueError("the record does not have it")
            values = []
        if self._leaf.lengths:
            return self._sequence(record, values, budget, lengths)
        if self._is_flat:
            array = typed(values, self._dtype).reshape(complete_shape(self._shape, len(values)))
            return array if self._shape else array[()]
        check_kind(values, _TEXT)
        if len(values) != 1:
            raise ValueError(f"it has {len(values):,} stored values instead of one")
        array = self._from_bytes(values[0], self._shapes(record, 1)[0], budget)
        return array if self._shape else array[()]

    def _joined_steps(self, steps: list[Any]) -> Values:
        """A SequenceExample's feature list, as the flat list in which an Example has it."""
        check_steps(self._leaf, map(len, steps))
        is_bytes = isinstance(steps[0], list)
        return list(itertools.chain.from_iterable(steps)) if is_bytes else np.concatenate(steps)

    def _sequence(
        self, record: StoredRecord, values: Values, budget: Budget, lengths: SiblingLengths
    ) -> Any:
        levels = [typed(record.get(name, []), _INT64).tolist() for name in self._level_names]
        if any(min(level, default=0) < 0 for level in levels):
            raise ValueError("one of its row lengths is negative")
        count = sum(levels[-1]) if levels else self._leaf.lengths[0]
        items: Any
        if self._is_flat:
            shape = complete_shape((count, *self._shape), len(values))
            if levels and not len(values):
                budget.spend(shape[0] * _EMPTY_ARRAY_BYTES)
            items = typed(values, self._dtype).reshape(shape)
        else:
            items = self._from_buffers(record, values, budget)
        # Nothing stored tells how many values of size 0 a sequence has.
        if count is not None or not self._is_flat or math.prod(items.shape[1:]):
            outermost = [len(levels[0] if levels else items)]
            self._leaf.check_lengths([outermost, *levels], len(items), lengths)
        if levels:
            items = list(items)
        for level in reversed(levels):
            bounds = itertools.pairwise(itertools.accumulate(level, initial=0))
            items = [items[start:end] for start, end in bounds]
        return items

    def _from_buffers(self, record: StoredRecord, values: Values, budget: Budget) -> Any:
        """One array with a leading axis, or a list of arrays if their shapes differ."""
        check_kind(values, _TEXT)
        shapes = self._shapes(record, len(values))
        if not len(values):
            return np.empty((0, *(size or 0 for size in self._shape)), self._dtype)
        if self._images:
            return self._images.many(list(values), budget)
        if self._buffer_bytes and set(map(len, values)) == {self._buffer_bytes}:
            joined = np.frombuffer(bytearray().join(values), self._dtype)
            return joined.reshape(len(values), *self._shape)
        arrays = [self._from_bytes(*pair, budget) for pair in zip(values, shapes, strict=True)]
        return np.stack(arrays) if len({array.shape for array in arrays}) == 1 else arrays

    def _from_bytes(self, data: bytes, shape: Shape, budget: Budget) -> NDArray[Any]:
        connector = self._connector
        assert isinstance(connector, Tensor)
        if isinstance(connector, Audio) and connector.lazy_decode:
            return decode_sound(data, connector, budget)
        return from_buffer(data, connector, shape, budget)

    def _shapes(self, record: StoredRecord, count: int) -> list[Shape]:
        """The shape of each of so many values: the stored one, or else the declared one."""
        if self._shapes_name is None:
            return [self._shape] * count
        sizes, rank = typed(record.get(self._shapes_name, []), _INT64), len(self._shape)
        if len(sizes) != count * rank:
            raise ValueError(
                f"{self._shapes_name!r} has {len(sizes):,} sizes, not {count * rank:,}"
            )
        return list(map(tuple, sizes.reshape(count, rank).tolist()))
