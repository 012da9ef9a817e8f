"""Decodes the records that hold one component of a data set's elements."""

from typing import Any

import numpy as np

from tfrecord_fs._base.budget import Budget
from tfrecord_fs._base.errors import CorruptRecordError
from tfrecord_fs._datasets.tfdata.parts import ComponentSpec
from tfrecord_fs._formats.example.shared_protos import parse
from tfrecord_fs._formats.tensors.dense import Shape, header_of
from tfrecord_fs._formats.tensors.dtypes import by_number
from tfrecord_fs._formats.tensors.protos import TensorProto, read_shape
from tfrecord_fs._formats.tensors.variants import read_component

_MOST_HEADERS = 4096


class ComponentReader:
    """Decodes one component of each element in turn.

    Dense tensors of the same type and shape have the same header. The reader parses the first with
    protobuf and caches its header, and reads later ones directly from the bytes after it.
    """

    def __init__(self, part: ComponentSpec) -> None:
        self._part = part
        self._dtype = part.stored.numpy
        self._headers: dict[int, tuple[bytes, Shape]] = {}  # keyed by the payload's length

    def read(self, payload: bytes) -> Any:
        """Decode a record. A scalar is returned as a NumPy scalar or as `bytes`."""
        known = self._headers.get(len(payload))
        if known is None or not payload.startswith(known[0]):
            return self._parse(payload)
        header, shape = known
        if self._dtype.hasobject:
            return payload[len(header) :]
        array = np.ndarray(shape, self._dtype, payload, len(header))
        return array.copy() if shape else array[()]

    def fits(self, payload: bytes) -> bool:
        """Whether a record has this component's type and shape."""
        part = self._part
        try:
            proto = parse(TensorProto, payload)
            return proto.dtype == part.stored.number and part.allows(read_shape(proto.tensor_shape))
        except CorruptRecordError:
            return False

    def _parse(self, payload: bytes) -> Any:
        """Decode a record with protobuf, and cache its header if it can be reused."""
        part, proto = self._part, parse(TensorProto, payload)
        if proto.dtype != part.stored.number:
            found = by_number(proto.dtype).name
            raise CorruptRecordError(f"a component is {found}, where the data set declares {part}")
        component = read_component(proto, Budget())
        if part.kind != "dense":
            return part.conformed(component)
        # A snapshot has no spec, so its sparse and ragged components are declared as "variant".
        if not isinstance(component, np.ndarray):
            return component
        can_cache = len(payload) not in self._headers and len(self._headers) < _MOST_HEADERS
        if can_cache and (header := header_of(payload, part.stored, component)):
            self._headers[len(payload)] = header, component.shape
        return component if component.ndim else component[()]
