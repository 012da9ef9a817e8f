"""Encodes rows as the Examples that their connectors describe."""

import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from zlib_ng import zlib_ng

from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._formats.connectors.casting import cast
from tfrecord_fs._formats.connectors.containers import (
    FeaturesDict,
    Sequence,
    TranslationVariableLanguages,
)
from tfrecord_fs._formats.connectors.images import (
    ImageDecoder,
    encode_image,
    is_picture,
    picture_pixels,
)
from tfrecord_fs._formats.connectors.layout import Leaf, SiblingLengths, leaves
from tfrecord_fs._formats.connectors.leaves import ClassLabel, Connector, Image, Tensor, Text, fits
from tfrecord_fs._formats.example.mappings import encode_example
from tfrecord_fs._formats.example.rounding import RoundingError, check_array
from tfrecord_fs._formats.media.image_headers import check_complete

_INT64, _FLOAT32 = np.dtype(np.int64), np.dtype(np.float32)
_NO_BYTES = np.empty(0, "S1")  # Unlike an empty list, it is stored with its kind.


class Draft(NamedTuple):
    """A checked copy of a row. A value that is still to be compressed is a function."""

    features: dict[str, NDArray[Any] | list[Any]]
    size: int

    def payload(self) -> bytes:
        """Compress and serialize the row, which any thread can do."""
        stored: dict[str, Any] = dict(self.features)
        for name, values in stored.items():
            if isinstance(values, list):
                stored[name] = [x() if callable(x) else x for x in values] or _NO_BYTES
        return encode_example(stored)


class ExampleEncoder:
    """Checks rows against their description.

    With `exact`, a float that its dtype would round is refused, since nobody chose that dtype.

    Attributes:
        rounded: The paths at which a float64 has lost precision so far.
    """

    def __init__(
        self, features: Connector, *, texts_may_be_missing: bool = False, exact: bool = False
    ) -> None:
        self._exact = exact
        self.features, self._texts_may_be_missing = features, texts_may_be_missing
        self.rounded: set[str] = set()
        self._leaves = list(leaves(features))
        self._class_numbers = {
            leaf.path: {name: n for n, name in enumerate(leaf.connector.given_names or ())}
            for leaf in self._leaves
            if isinstance(leaf.connector, ClassLabel)
        }
        _check_writable(self._leaves)

    def draft(self, row: Any) -> Draft:
        """The row in its stored form, or a `SchemaError` that names the feature."""
        features: dict[str, Any] = {}
        siblings: SiblingLengths = {}
        size = 0
        for leaf, value in zip(self._leaves, _columns(self.features, row, (), 0), strict=True):
            try:
                size += self._add(leaf, value, features, siblings)
            except ValueError as error:
                raise SchemaError(f"feature {leaf.path!r}: {error}") from None
        return Draft(features, size)

    def _add(
        self, leaf: Leaf, value: Any, features: dict[str, Any], siblings: SiblingLengths
    ) -> int:
        """Add one leaf's stored features, and give about how many bytes they hold."""
        connector = leaf.connector
        assert isinstance(connector, Tensor | Image)
        if value is None and not leaf.lengths:
            if isinstance(connector, Text) and self._texts_may_be_missing:
                connector.optional = True
            if getattr(connector, "optional", False):
                return 0
            raise ValueError("the row has no value for it, and it is not optional")
        _refuse_masked(value)
        rows, levels = [[value]], []
        for _ in leaf.lengths:
            rows = list(map(_as_sequence, itertools.chain.from_iterable(rows)))
            levels.append(list(map(len, rows)))
        if levels:
            leaf.check_lengths(levels, sum(levels[-1]), siblings)
        for part in leaf.parts:
            for name, level in zip(leaf.row_length_names(part), levels[1:], strict=True):
                features[name] = np.array(level, _INT64)
        name, items = leaf.values_name(leaf.parts[0]), itertools.chain.from_iterable(rows)
        if leaf.is_file:
            files = [_file(connector, item) for item in items]
            features[name] = [file for file, _ in files]
            return sum(size for _, size in files)
        assert isinstance(connector, Tensor)
        if connector.encoding == "none":
            flat = features[name] = self._flat(leaf, connector, rows)
            return sum(map(len, flat)) if isinstance(flat, list) else flat.nbytes
        arrays = [_shaped(cast(item, connector.dtype, self._exact), connector) for item in items]
        features[name] = [
            functools.partial(zlib_ng.compress, x.tobytes())
            if connector.encoding == "zlib"
            else x.tobytes()
            for x in arrays
        ]
        if leaf.stores_shape:
            features[leaf.values_name(leaf.parts[1])] = np.array([x.shape for x in arrays], _INT64)
        return sum(array.nbytes for array in arrays)

    def _flat(self, leaf: Leaf, tensor: Tensor, rows: list[Any]) -> NDArray[Any] | list[bytes]:
        """The values of all innermost sequences, as one list of the kind that stores them."""
        dtype = tensor.dtype
        if isinstance(tensor, ClassLabel):
            rows = [[self._class_number(leaf.path, tensor, x) for x in row] for row in rows]
        arrays = [cast(row, dtype, self._exact) for row in rows if len(row)]
        for array in arrays:
            if not fits(array.shape[1:], tensor.shape):
                raise ValueError(f"it has the shape {array.shape[1:]}, not {tensor.shape}")
        flat = np.concatenate(arrays).ravel() if arrays else np.empty(0, dtype)
        if dtype.kind == "O":
            return flat.tolist()
        if dtype.kind in "iub":
            return flat.astype(_INT64, copy=False)  # A uint64 keeps its bits.
        stored = cast(flat, _FLOAT32)
        try:
            if dtype.itemsize > 4 and check_array(flat, stored):
                self.rounded.add(leaf.path)
        except RoundingError as error:
            raise ValueError(
                f"{error}, which is how TFDS stores it; a Tensor with encoding='bytes' is exact, "
                "and the dtype float32 accepts the rounding"
            ) from None
        return stored

    def _class_number(self, path: str, label: ClassLabel, value: Any) -> Any:
        if isinstance(value, str | bytes):
            name = value.decode() if isinstance(value, bytes) else value
            if (number := self._class_numbers[path].get(name)) is None:
                raise ValueError(f"there is no class named {name!r}")
            return number
        array = cast(value, _INT64)
        if array.ndim == 0 and not -1 <= int(array) < (label.num_classes or 1 << 62):
            raise ValueError(f"{value} is not the number of one of {label.num_classes} classes")
        return array


def _refuse_masked(value: Any) -> None:
    """NumPy would drop the mask, and store the hidden values as if they were data."""
    if isinstance(value, list | tuple):
        for item in value:
            if not isinstance(item, int | float | str | bytes):
                _refuse_masked(item)
    elif isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError("it has masked values, which TFDS cannot store; use .filled()")


def _check_writable(all_leaves: list[Leaf]) -> None:
    """Raise `ValueError` for a description that TFDS could not read back."""
    names: set[str] = set()
    for leaf in all_leaves:
        cause, connector = leaf.obstacle, leaf.connector
        if not names.isdisjoint(leaf.stored_names):
            cause = "another feature is stored under the same name"
        if isinstance(connector, Tensor) and connector.optional:
            is_simple = not leaf.lengths and None not in connector.shape
            if not is_simple or connector.encoding != "none":
                cause = "an optional value needs a fixed shape, the encoding 'none' and no sequence"
        if isinstance(connector, Tensor) and connector.encoding == "tensor_proto":
            cause = "TFDS cannot read the encoding 'tensor_proto'; 'bytes' keeps the same values"
        if cause:
            raise ValueError(f"feature {leaf.path!r} cannot be written: {cause}")
        names.update(leaf.stored_names)
    if not names:
        raise ValueError("there is no feature to write")


def _columns(node: Connector, value: Any, keys: tuple[str, ...], depth: int) -> Iterator[Any]:
    """Each leaf's value, inside `depth` levels of lists, in the order of `leaves`."""
    if isinstance(node, TranslationVariableLanguages):
        value = _translations(node, value, keys, depth)
    if isinstance(node, Sequence):
        yield from _columns(node.feature, value, keys, depth + 1)
    elif isinstance(node, FeaturesDict):
        try:
            children = _transposed(node, value, depth)
        except ValueError as error:
            raise SchemaError(
                f"feature {'/'.join(keys)!r}: {error}" if keys else str(error)
            ) from None
        for name, child in node.items():
            yield from _columns(child, children.get(name), (*keys, name), depth)
    else:
        yield value


def _transposed(node: FeaturesDict, value: Any, depth: int) -> Mapping[str, Any]:
    """A dict of lists, from itself or from lists of dicts."""
    if isinstance(value, Mapping):
        if unknown := [name for name in value if name not in node]:
            raise ValueError(f"it has {unknown[0]!r}, which is not among the features")
        return value
    if not depth:
        if value is None:
            return {}
        raise ValueError(f"it is a {type(value).__name__}, not a dict")
    items = [_transposed(node, item, depth - 1) for item in _as_sequence(value)]
    return {name: [item.get(name) for item in items] for name in node}


def _translations(
    node: TranslationVariableLanguages, value: Any, keys: tuple[str, ...], depth: int
) -> Any:
    """The stored form of a mapping from each language to its texts, inside `depth` lists."""
    if depth:
        is_list = isinstance(value, list | tuple)
        return [_translations(node, x, keys, depth - 1) for x in value] if is_list else value
    if not isinstance(value, Mapping) or set(value) == set(node):
        return value
    if node.languages and (unknown := set(value) - set(node.languages)):
        raise SchemaError(
            f"feature {'/'.join(keys)!r}: {min(unknown)!r} is not among its languages"
        )
    texts = {x: [value[x]] if isinstance(value[x], str | bytes) else value[x] for x in value}
    return [
        {"language": x, "translation": text} for x in sorted(texts) for text in sorted(texts[x])
    ]


def _as_sequence(value: Any) -> Any:
    if hasattr(value, "__array__") and not isinstance(value, list):
        value = np.asarray(value)
    if isinstance(value, str | bytes | Mapping) or not (
        isinstance(value, Iterable) and getattr(value, "ndim", None) != 0
    ):
        raise ValueError(f"its value {value!r:.60} is not a sequence")
    is_array = isinstance(value, np.ndarray) and value.dtype != object
    return value if is_array else list(value)


def _shaped(array: NDArray[Any], connector: Tensor | Image) -> NDArray[Any]:
    if not fits(array.shape, connector.shape):
        raise ValueError(f"it has the shape {array.shape}, not {connector.shape}")
    return array


def _file(connector: Tensor | Image, value: Any) -> tuple[Any, int]:
    """The bytes of an image or a sound, or a function that encodes them, and their size."""
    if isinstance(value, str | os.PathLike):
        value = Path(value).read_bytes()
    elif hasattr(value, "read"):
        value = value.read()
    if isinstance(value, bytes | bytearray):
        value = bytes(value)
        if isinstance(connector, Image):
            check_complete(value, ImageDecoder(connector).check(value).header)
        return value, len(value)
    if not isinstance(connector, Image):
        raise ValueError("with lazy_decode, a sound is the path or the bytes of its file")
    if is_picture(value):
        value = picture_pixels(value, connector.shape[-1])
    pixels = cast(value, connector.dtype)
    pixels = _shaped(pixels[..., None] if pixels.ndim == 2 else pixels, connector)
    channels = (1, 3) if connector.encoding_format == "jpeg" else (1, 2, 3, 4)
    if pixels.ndim != 3 or not pixels.size or pixels.shape[-1] not in channels:
        raise ValueError(f"an array of the shape {pixels.shape} cannot be encoded as an image")
    return functools.partial(encode_image, pixels, connector.encoding_format), pixels.nbytes
