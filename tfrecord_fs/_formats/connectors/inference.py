"""Infers connectors that store a sample of rows without loss, and that TFDS can read."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tfrecord_fs._base.errors import SchemaError
from tfrecord_fs._formats.connectors.containers import FeaturesDict, Sequence
from tfrecord_fs._formats.connectors.images import is_picture, loaded, picture_pixels
from tfrecord_fs._formats.connectors.layout import leaves
from tfrecord_fs._formats.connectors.leaves import Connector, Image, Tensor, Text, as_dtype

_VALUE_BYTES = 32  # About what a Python number takes.


def snapshot(value: Any) -> tuple[Any, int]:
    """A copy of a row that the caller's next row cannot change, and about how large it is."""
    if isinstance(value, str | bytes):
        return value, len(value)
    if isinstance(value, bytearray):
        return bytes(value), len(value)
    if isinstance(value, np.ma.MaskedArray):  # The encoder has to see the mask.
        return value.copy(), value.nbytes + _VALUE_BYTES
    if isinstance(value, Mapping):
        copies = {name: snapshot(x) for name, x in value.items()}
        return {name: x for name, (x, _) in copies.items()}, sum(n for _, n in copies.values())
    if is_picture(value):
        return loaded(value).copy(), np.asarray(value).nbytes
    if hasattr(value, "__array__") and (array := np.asarray(value)).dtype != object:
        return array.copy(), array.nbytes + _VALUE_BYTES
    if isinstance(value, Iterable) and getattr(value, "ndim", None) != 0:
        items = list(map(snapshot, value))
        return [x for x, _ in items], sum(n for _, n in items)
    return value, _VALUE_BYTES


def infer_features(values: list[Any], keys: tuple[str, ...] = (), depth: int = 0) -> Connector:
    """The connector for these values of one feature, which lie inside `depth` sequences."""
    present = [value for value in values if value is not None]
    if present and all(isinstance(value, Mapping) for value in present):
        names = dict.fromkeys(itertools.chain.from_iterable(present))
        rows = [value or {} for value in values]  # A missing dict lacks each of its values.
        return FeaturesDict(
            {x: infer_features([row.get(x) for row in rows], (*keys, str(x)), depth) for x in names}
        )
    optional = len(present) < len(values)
    if optional and any(isinstance(value, list) or is_picture(value) for value in present):
        raise SchemaError(
            f"feature {'/'.join(keys)!r}: some rows have no value for it, and TFDS has no optional "
            "lists or images; give those rows an empty list or a blank image"
        )
    if any(isinstance(value, list) for value in present):
        if not all(isinstance(x, list) or getattr(x, "ndim", 0) for x in present):
            raise _cannot_infer(keys, "only some of its values are lists")
        inner = infer_features(list(itertools.chain.from_iterable(present)), keys, depth + 1)
        if not depth and type(inner) is Tensor and inner.encoding == "bytes" and not inner.shape:
            return Tensor((None,), inner.dtype, encoding="bytes")  # One buffer serves the list.
        return Sequence(inner)
    if not present:
        raise _cannot_infer(keys, "the first rows have no value for it")
    if all(isinstance(value, str | bytes) for value in present):
        return Text(optional=optional)
    try:
        if all(map(is_picture, present)):
            return _image(present)
        return _tensor(present, optional, depth)
    except (ValueError, TypeError) as error:
        raise _cannot_infer(keys, str(error)) from None


def _cannot_infer(keys: tuple[str, ...], cause: str) -> SchemaError:
    return SchemaError(f"feature {'/'.join(keys)!r}: {cause}; describe it with features=")


def _image(pictures: list[Any]) -> Image:
    """An image with enough channels for the colour and the transparency of every picture."""
    kinds = {(pixels.shape[2], pixels.dtype) for pixels in map(picture_pixels, pictures)}
    has_colour = any(channels > 2 for channels, _ in kinds)
    has_alpha = any(channels % 2 == 0 for channels, _ in kinds)
    shape = (None, None, (3 if has_colour else 1) + has_alpha)
    return Image(shape=shape, dtype=np.result_type(*(dtype for _, dtype in kinds)))


def _tensor(values: list[Any], optional: bool, depth: int) -> Connector:
    dtype = _common_dtype(values)
    shapes = {getattr(value, "shape", ()) for value in values}
    if len(set(map(len, shapes))) > 1:
        raise ValueError("its values differ in their number of dimensions")
    shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True)]
    if None in shape:  # Beside a size of 0, the number of values cannot tell an unknown size.
        shape = [size or None for size in shape]
    if None in shape and optional:
        raise ValueError("TFDS cannot read an optional value whose shape varies")
    if None in shape and depth:
        if None in shape[1:]:
            raise ValueError("inside a list, only the first dimension of an array may vary")
        return Sequence(_encoded(shape[1:], dtype, optional))
    return _encoded(shape, dtype, optional)


def _encoded(shape: list[int | None], dtype: np.dtype[Any], optional: bool) -> Tensor:
    """A tensor, in a raw buffer if a list would round it, inflate it or lose its shape."""
    is_wide = dtype.kind == "c" or dtype == np.float64
    is_compact = len(shape) > 1 and dtype.itemsize <= 2
    # TFDS cannot read a buffer that is optional.
    is_raw = not optional and (is_wide or is_compact or shape.count(None) > 1)
    return Tensor(shape, dtype, encoding="bytes" if is_raw else "none", optional=optional)


def _common_dtype(values: list[Any]) -> np.dtype[Any]:
    dtypes = {value.dtype for value in values if isinstance(value, np.ndarray | np.generic)}
    for kind in {type(x) for x in values if not isinstance(x, np.ndarray | np.generic)}:
        if not issubclass(kind, int | float | complex):
            raise ValueError(f"no one tensor holds its values, among which is a {kind.__name__}")
        if issubclass(kind, int) and kind is not bool:
            is_huge = any(isinstance(value, int) and value >= 1 << 63 for value in values)
            dtypes.add(np.dtype(np.uint64 if is_huge else np.int64))
        else:
            dtypes.add(np.dtype(kind))
    if len({dtype.kind in "OSU" for dtype in dtypes}) > 1:
        raise ValueError("its values are both text and numbers")
    return as_dtype(np.result_type(*dtypes))


def reads_the_same(old: Connector, new: Connector) -> bool:
    """Whether records that were written for `old` can be read as `new`, which is more general."""

    def storage(root: Connector) -> set[tuple[Any, ...]]:
        return {
            (*leaf.stored_names, len(leaf.lengths), getattr(x, "encoding", None), x.dtype)
            for leaf in leaves(root)
            if isinstance(x := leaf.connector, Tensor | Image)
        }

    return storage(old) <= storage(new)
