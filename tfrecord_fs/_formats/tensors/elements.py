"""Encodes and decodes one tf.data element as an UncompressedElement or a CompressedElement."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tfrecord_fs._base.budget import Budget
from tfrecord_fs._base.errors import CorruptRecordError, SchemaError
from tfrecord_fs._formats.compression import snappy
from tfrecord_fs._formats.example.shared_protos import parse
from tfrecord_fs._formats.framing.layout import Buffer
from tfrecord_fs._formats.tensors.dense import from_content, from_strings, stored_size
from tfrecord_fs._formats.tensors.dtypes import STRING, VARIANT, by_number, by_numpy
from tfrecord_fs._formats.tensors.protos import (
    CompressedElement,
    TensorProto,
    UncompressedElement,
    read_shape,
    serialize,
    write_shape,
)
from tfrecord_fs._formats.tensors.variants import (
    Component,
    as_component,
    is_ragged,
    is_sparse,
    read_component,
    write_component,
)


def decode_element(payload: Buffer) -> list[Component]:
    """Decode a serialized `UncompressedElement` into its components.

    Args:
        payload: The serialized message.

    Returns:
        A flat list of components. Each is an array as from `decode_tensor`, a `SparseTensor` or a
        `RaggedTensor`.

    Raises:
        CorruptRecordError: The payload is damaged, or is another kind of message.
        SchemaError: The type of a component is not supported.
        LimitError: The components together would be larger than `max_record_bytes`.

    Example:
        >>> tfr.tfdata.decode_element(tfr.tfdata.encode_element([[1, 2], b"a"]))
        [array([1, 2]), array(b'a', dtype=object)]
    """
    components, budget = parse(UncompressedElement, payload).components, Budget()
    if len(payload) and not components:
        raise CorruptRecordError("the bytes are no UncompressedElement, but another message")
    return [read_component(proto, budget) for proto in components]


def encode_element(arrays: Iterable[Any]) -> bytes:
    """Encode components as a serialized `UncompressedElement`.

    Args:
        arrays: A flat list of components. Each is a sparse tensor, a ragged tensor, or anything
            that `encode_tensor` accepts.

    Returns:
        The serialized message.

    Raises:
        TypeError: `arrays` is a single tensor, a string or a mapping instead of a list.
        SchemaError: A component is malformed, or its type is not supported.
        LimitError: The components together are larger than `max_record_bytes`.

    Example:
        >>> payload = tfr.tfdata.encode_element([[0.5, 1.5], 7])
        >>> tfr.tfdata.decode_element(payload)
        [array([0.5, 1.5]), array(7)]
    """
    element, budget = UncompressedElement(), Budget()
    for component in _components(arrays):
        write_component(element.components.add(), component, budget)
    return serialize(element)


def compress_element(arrays: Iterable[Any]) -> bytes:
    """Encode components as a serialized `CompressedElement`, as the tf.data service sends them.

    Args:
        arrays: A flat list of components. Each is a sparse tensor, a ragged tensor, or anything
            that `encode_tensor` accepts.

    Returns:
        The serialized message, whose values are compressed with Snappy.

    Raises:
        TypeError: `arrays` is a single tensor, a string or a mapping instead of a list.
        SchemaError: A component is malformed, or its type is not supported.
        LimitError: The components together are larger than `max_record_bytes`.

    Example:
        >>> import numpy as np
        >>> payload = tfr.tfdata.compress_element([np.zeros((28, 28), "uint8"), 7])
        >>> len(payload) < 28 * 28
        True
    """
    element, budget = CompressedElement(), Budget()
    joined: list[bytes] = []
    for component in _components(arrays):
        metadata = element.component_metadata.add()
        if isinstance(component, np.ndarray):
            budget.spend(stored_size(component))
            dtype, shape = by_numpy(component.dtype), component.shape
            chunks = list(component.flat) if dtype is STRING else [component.tobytes()]
        else:
            write_component(proto := TensorProto(), component, budget)
            dtype, shape, chunks = VARIANT, read_shape(proto.tensor_shape), [serialize(proto)]
        metadata.dtype = dtype.number
        write_shape(metadata.tensor_shape, shape)
        metadata.uncompressed_bytes.extend(map(len, chunks))
        joined += chunks
    element.data = snappy.compress_block(b"".join(joined))
    return serialize(element)


def uncompress_element(payload: Buffer) -> list[Component]:
    """Decode a serialized `CompressedElement` into its components.

    Args:
        payload: The serialized message.

    Returns:
        A flat list of components, as from `decode_element`.

    Raises:
        CorruptRecordError: The payload is damaged, or its declared sizes do not match its data.
        SchemaError: The message's version, or the type of a component, is not supported.
        LimitError: The components together would be larger than `max_record_bytes`.

    Example:
        >>> tfr.tfdata.uncompress_element(tfr.tfdata.compress_element([[1, 2], b"a"]))
        [array([1, 2]), array(b'a', dtype=object)]
    """
    element = parse(CompressedElement, payload)
    if element.version:
        raise SchemaError(f"CompressedElement version {element.version} is not supported, only 0")
    if any(metadata.tensor_size_bytes for metadata in element.component_metadata):
        raise SchemaError(
            "this CompressedElement has the layout of older TensorFlow versions, with one "
            "tensor_size_bytes for each component, which is not supported"
        )
    sizes = [sum(metadata.uncompressed_bytes) for metadata in element.component_metadata]
    plain = memoryview(_uncompress(element.data, sum(sizes)))
    components, budget = [], Budget()
    for metadata, size in zip(element.component_metadata, sizes, strict=True):
        components.append(_read_compressed(metadata, plain[:size], budget))
        plain = plain[size:]
    return components


def _uncompress(block: bytes, declared: int) -> bytes:
    """Decompress a Snappy block, after checking its size against `declared` and the limit."""
    try:
        if (size := snappy.plain_size(block)) != declared:
            raise ValueError(f"its components declare {declared:,} bytes, and its data {size:,}")
        Budget().spend(size)
        return snappy.decompress_block(block)
    except ValueError as error:
        raise CorruptRecordError(f"the CompressedElement is damaged: {error}") from None


def _read_compressed(metadata: Any, content: memoryview, budget: Budget) -> Component:
    dtype, shape = by_number(metadata.dtype), read_shape(metadata.tensor_shape)
    if dtype is VARIANT:
        return read_component(parse(TensorProto, content), budget)
    if dtype is STRING:
        return from_strings(bytes(content), metadata.uncompressed_bytes, shape, budget)
    return from_content(content, dtype, shape, budget)


def _components(arrays: Iterable[Any]) -> Iterable[Component]:
    """Convert each item to a component.

    A single tensor or a mapping is refused, since iterating would silently give its rows or keys.
    """
    single = hasattr(arrays, "__array__") or is_sparse(arrays) or is_ragged(arrays)
    if single or isinstance(arrays, bytes | str | Mapping):
        raise TypeError(f"an element is a flat list of components, not {type(arrays).__name__}")
    return map(as_component, arrays)
