"""One component of element after element, from its records."""

from typing import Any

import numpy as np

from tfrecord_fs._errors import CorruptRecordError
from tfrecord_fs._tensors.budget import Budget
from tfrecord_fs._tensors.dense import Shape, header_of
from tfrecord_fs._tensors.dtypes import by_number
from tfrecord_fs._tensors.protos import TensorProto, parse, read_shape
from tfrecord_fs._tensors.variants import read_component
from tfrecord_fs.tfdata._parts import Part

_MOST_HEADERS = 4096


class ComponentReader:
    """Tensors of one shape start with the same bytes, so only the first of them is parsed."""

    def __init__(self, part: Part) -> None:
        self._part = part
        self._dtype = part.stored.numpy
        self._headers: dict[int, tuple[bytes, Shape]] = {}  # by the size of the whole payload

    def read(self, payload: bytes) -> Any:
        """The component, a scalar as a NumPy scalar or as `bytes`."""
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
        part, proto = self._part, parse(TensorProto, payload)
        if proto.dtype != part.stored.number:
            found = by_number(proto.dtype).name
            raise CorruptRecordError(f"a component is {found}, where the data set declares {part}")
        component = read_component(proto, Budget())
        if part.kind != "dense":
            return part.conformed(component)
        if not isinstance(component, np.ndarray):  # A snapshot declares only that it is a variant.
            return component
        learning = len(payload) not in self._headers and len(self._headers) < _MOST_HEADERS
        if learning and (header := header_of(payload, part.stored, component)):
            self._headers[len(payload)] = header, component.shape
        return component if component.ndim else component[()]
