"""`ComponentSpec`, the type and shape that a data set's spec declares for one component."""

from dataclasses import dataclass, replace
from typing import Literal, Self

from tfrecord_fs._base.errors import CorruptRecordError, SchemaError
from tfrecord_fs._formats.example.specs import RaggedTensor, SparseTensor
from tfrecord_fs._formats.tensors.dtypes import INT64, VARIANT, DType, by_numpy
from tfrecord_fs._formats.tensors.variants import Component, levels, nest

UNKNOWN = -1


@dataclass(frozen=True, slots=True)
class ComponentSpec:
    """The spec of one component. A dimension whose size varies is `UNKNOWN` in `shape`."""

    kind: Literal["dense", "sparse", "ragged"]
    dtype: DType
    shape: tuple[int, ...] | None = None  # None if even the rank is unknown
    ragged_rank: int = 0
    splits: DType = INT64

    def __repr__(self) -> str:
        sizes = ["..."] if self.shape is None else ["?" if n < 0 else str(n) for n in self.shape]
        kind = "" if self.kind == "dense" else f"{self.kind} "
        splits = "" if self.splits is INT64 else f" with {self.splits.name} splits"
        return f"{kind}{self.dtype.name}[{', '.join(sizes)}]{splits}"

    @classmethod
    def of(cls, component: Component) -> Self:
        """The exact spec of this component."""
        if isinstance(component, SparseTensor):
            shape = tuple(component.dense_shape.tolist())
            return cls("sparse", by_numpy(component.values.dtype), shape)
        if isinstance(component, RaggedTensor):
            *splits, values = levels(component)
            shape = (len(splits[0]) - 1, *[UNKNOWN] * len(splits), *values.shape[1:])
            dtypes = by_numpy(values.dtype), by_numpy(splits[0].dtype)
            return cls("ragged", dtypes[0], shape, len(splits), dtypes[1])
        return cls("dense", by_numpy(component.dtype), component.shape)

    @property
    def stored(self) -> DType:
        """The dtype of the TensorProto that holds the component: variant unless it is dense."""
        return self.dtype if self.kind == "dense" else VARIANT

    def widened(self, other: Self) -> Self:
        """The most specific spec that covers both this one and `other`. Only shapes may differ."""
        if other == self:
            return self
        if replace(other, shape=self.shape) != self:
            raise SchemaError(f"it is {other}, but {self} in earlier elements")
        if self.shape is None or other.shape is None or len(self.shape) != len(other.shape):
            return replace(self, shape=None)
        sizes = zip(self.shape, other.shape, strict=True)
        return replace(self, shape=tuple(a if a == b else UNKNOWN for a, b in sizes))

    def allows(self, shape: tuple[int, ...]) -> bool:
        """Whether such a component can be stored in a TensorProto of this shape."""
        if self.kind != "dense" or self.shape is None:
            return True
        sizes = zip(self.shape, shape, strict=False)
        return len(shape) == len(self.shape) and all(a in (b, UNKNOWN) for a, b in sizes)

    def conformed(self, component: Component) -> Component:
        """Check a sparse or ragged component's type, and cast its row splits to `splits`."""
        found = ComponentSpec.of(component)
        kind = "dense" if self.kind == "ragged" and not self.ragged_rank else self.kind
        if (found.kind, found.dtype) != (kind, self.dtype):
            raise CorruptRecordError(f"it is {found}, where the data set declares {self}")
        if kind != "ragged" or found.splits is self.splits:
            return component
        *splits, values = levels(component)
        return nest([*(level.astype(self.splits.numpy) for level in splits), values])
