"""The connectors that describe one value: its type, its shape and how it is stored."""

import operator
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

Shape: TypeAlias = tuple[int | None, ...]

_TEXT_NAMES = ("string", "str", "bytes", "object", str, bytes)
_MAX_RANK = 32
_UNSUPPORTED_KINDS = {"none": "c", "bytes": "O", "zlib": "O", "tensor_proto": None}  # by encoding


class Connector:
    """The description of a feature, which TFDS calls a feature connector.

    Attributes:
        doc: The feature's description in features.json, if it has one.
    """

    doc = ""

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        fields = {name.lstrip("_"): value for name, value in vars(self).items() if name != "doc"}
        if "dtype" in fields:
            fields["dtype"] = dtype_name(fields["dtype"])
        shown = (f"{k}={v!r}" for k, v in fields.items() if v is not None and v is not False)
        return f"{type(self).__name__}({', '.join(shown)})"


def as_dtype(dtype: Any) -> np.dtype[Any]:
    """The NumPy type for a type or its name in features.json. Text has the type `object`."""
    if isinstance(dtype, str | type) and dtype in _TEXT_NAMES:
        return np.dtype(object)
    if isinstance(dtype, str) and dtype == "bfloat16":
        from tfrecord_fs._formats.tensors.dtypes import BFLOAT16  # It imports protobuf.

        return BFLOAT16.numpy
    found = np.dtype(dtype)
    if dtype is None or (found.kind not in "biufcOSU" and found.name != "bfloat16"):
        raise ValueError(f"a feature cannot have the dtype {dtype!r}")
    return np.dtype(object) if found.kind in "OSU" else found.newbyteorder("=")


def dtype_name(dtype: np.dtype[Any]) -> str:
    return "string" if dtype.kind == "O" else dtype.name


def as_shape(shape: Iterable[int | None]) -> Shape:
    """A shape in which None is the only spelling of an unknown dimension."""
    sizes = tuple(None if size in (None, -1) else operator.index(size or 0) for size in shape)
    if len(sizes) > _MAX_RANK or not all(0 <= (size or 0) < 1 << 62 for size in sizes):
        raise ValueError(f"{sizes} is not a shape")
    return sizes


def fits(found: tuple[int, ...], declared: Shape) -> bool:
    """Whether an array's shape is one that the declared shape allows."""
    if found == declared:
        return True
    pairs = zip(found, declared, strict=False)
    return len(found) == len(declared) and all(b is None or a == b for a, b in pairs)


class Tensor(Connector):
    """An array, or with the shape `()` a scalar.

    Args:
        shape: The size of each dimension, or None for one that varies.
        dtype: A NumPy type or its name, or `"string"`.
        encoding: `"none"` stores the values as int64, float32 or bytes. `"bytes"` stores the raw
            buffer, which keeps float64 exact and allows several unknown dimensions, and `"zlib"`
            compresses that buffer. `"tensor_proto"` is what `tf.io.serialize_tensor` gives.
        optional: Whether the value may be None.

    Raises:
        ValueError: The shape, the dtype or the encoding is invalid, or they do not go together.

    Example:
        >>> tfr.tfds.Tensor(shape=(None, 7), dtype="float32")
        Tensor(shape=(None, 7), dtype='float32', encoding='none')
    """

    def __init__(
        self,
        shape: Iterable[int | None],
        dtype: Any,
        *,
        encoding: str = "none",
        optional: bool = False,
    ) -> None:
        self.shape, self.dtype = as_shape(shape), as_dtype(dtype)
        self.encoding, self.optional = encoding, bool(optional)
        if encoding not in _UNSUPPORTED_KINDS:
            raise ValueError(
                f"encoding must be 'none', 'bytes', 'zlib' or 'tensor_proto', not {encoding!r}"
            )
        if self.dtype.kind == _UNSUPPORTED_KINDS[encoding]:
            raise ValueError(f"{dtype_name(self.dtype)} cannot have the encoding {encoding!r}")


class Text(Tensor):
    """A string, which is stored as UTF-8 and read as `bytes`.

    Args:
        optional: Whether the value may be None.

    Raises:
        TypeError: An argument is unknown.

    Example:
        >>> tfr.tfds.Text().shape
        ()
    """

    def __init__(self, *, optional: bool = False) -> None:
        super().__init__((), "string", optional=optional)

    def __repr__(self) -> str:
        return "Text(optional=True)" if self.optional else "Text()"


class ClassLabel(Tensor):
    """The number of a class, as an int64. The number -1 means that there is no label.

    Args:
        names: The name of each class. Rows may then give a name instead of a number.
        num_classes: How many classes there are, if they have no names.

    Raises:
        ValueError: A name is repeated, or `num_classes` is not the number of names.

    Example:
        >>> tfr.tfds.ClassLabel(names=["cat", "dog"]).num_classes
        2
    """

    def __init__(
        self, *, names: Iterable[str] | None = None, num_classes: int | None = None
    ) -> None:
        super().__init__((), "int64")
        self.given_names = None if names is None else list(names)
        self.num_classes = None if num_classes is None else operator.index(num_classes)
        if self.given_names is not None:
            count = len(self.given_names)
            if isinstance(names, str) or len(set(self.given_names)) < count:
                raise ValueError("names must be a list in which no name is repeated")
            if num_classes not in (None, count):
                raise ValueError(f"there are {count:,} names for {num_classes:,} classes")
            self.num_classes = count

    def __repr__(self) -> str:
        return f"ClassLabel(num_classes={self.num_classes})"

    @property
    def names(self) -> list[str]:
        """The name of each class.

        Returns:
            The names in the order of their numbers, or those numbers if there are no names.

        Example:
            >>> tfr.tfds.ClassLabel(num_classes=2).names
            ['0', '1']
        """
        return self.given_names or [str(number) for number in range(self.num_classes or 0)]


class BBox(Tensor):
    """A bounding box, as four float32 coordinates.

    Args:
        bbox_format: TFDS's name for their order and unit. The default stands for ymin, xmin, ymax
            and xmax, as fractions of the image's size.

    Raises:
        ValueError: `bbox_format` is not a text.

    Example:
        >>> tfr.tfds.BBox().shape
        (4,)
    """

    def __init__(self, *, bbox_format: str | None = "REL_YXYX") -> None:
        super().__init__((4,), "float32")
        self.bbox_format = _format_name("bbox_format", bbox_format)


class Audio(Tensor):
    """The samples of a sound.

    Args:
        shape: `(samples,)` or `(samples, channels)`.
        dtype: The type of a sample.
        sample_rate: The number of samples in a second.
        file_format: The format of the files that the sounds came from, such as `"wav"`.
        encoding: As in `Tensor`.
        lazy_decode: Store each file's bytes, and decode them when they are read.

    Raises:
        ValueError: The shape, the dtype or the encoding is invalid.

    Example:
        >>> tfr.tfds.Audio(dtype="int16", sample_rate=16000).shape
        (None,)
    """

    def __init__(
        self,
        *,
        shape: Iterable[int | None] = (None,),
        dtype: Any = "int64",
        sample_rate: int | None = None,
        file_format: str | None = None,
        encoding: str = "none",
        lazy_decode: bool = False,
    ) -> None:
        super().__init__(shape, dtype, encoding=encoding)
        self.sample_rate, self.lazy_decode = sample_rate, lazy_decode
        self.file_format = _format_name("file_format", file_format)
        if len(self.shape) not in (1, 2):
            raise ValueError(f"audio has one or two dimensions, not the shape {self.shape}")


class Image(Connector):
    """An image, which is stored as an encoded file and read as an array.

    Args:
        shape: The height, the width and the number of channels. None is a size that varies.
        dtype: uint8, uint16, or float32 for an image of one channel.
        encoding_format: How arrays are encoded: `"png"`, which is the default, or `"jpeg"`.
        use_colormap: Whether viewers should show the values as colours.

    Raises:
        ValueError: The shape, the dtype or the format is invalid, or they do not go together.

    Example:
        >>> tfr.tfds.Image(shape=(28, 28, 1))
        Image(shape=(28, 28, 1), dtype='uint8')
    """

    def __init__(
        self,
        *,
        shape: Iterable[int | None] = (None, None, 3),
        dtype: Any = "uint8",
        encoding_format: str | None = None,
        use_colormap: bool = False,
    ) -> None:
        self.shape, self.dtype = as_shape(shape), as_dtype(dtype)
        self.encoding_format, self.use_colormap = encoding_format, use_colormap
        # An animated GIF has a fourth dimension, in front, for its frames.
        if len(self.shape) not in (3, 4) or self.shape[-1] not in (None, 1, 2, 3, 4):
            raise ValueError(
                f"an image has a height, a width and 1 to 4 channels, not {self.shape}"
            )
        if encoding_format not in (None, "png", "jpeg"):
            raise ValueError(f"encoding_format must be 'png' or 'jpeg', not {encoding_format!r}")
        if self.dtype.name not in ("uint8", "uint16", "float32"):
            raise ValueError(f"an image is uint8, uint16 or float32, not {self.dtype}")
        if self.dtype.kind == "f" and self.shape[-1] != 1:
            raise ValueError("a float32 image has one channel")
        if encoding_format == "jpeg" and (self.dtype != np.uint8 or self.shape[-1] in (2, 4)):
            raise ValueError("a JPEG image is uint8, and has 1 or 3 channels")


class LabeledImage(Image):
    """An image whose one channel holds each pixel's class, such as a segmentation mask.

    Args:
        labels: The names of the classes, or their number, or None.
        shape: The height, the width and 1.
        dtype: uint8 or uint16.
        encoding_format: None or `"png"`.

    Raises:
        ValueError: As in `Image` and `ClassLabel`.

    Example:
        >>> tfr.tfds.LabeledImage(labels=["road", "car"]).names
        ['road', 'car']
    """

    def __init__(
        self,
        *,
        labels: Iterable[str] | int | None,
        shape: Iterable[int | None] = (None, None, 1),
        dtype: Any = "uint8",
        encoding_format: str | None = None,
    ) -> None:
        super().__init__(
            shape=shape, dtype=dtype, encoding_format=encoding_format, use_colormap=True
        )
        if self.shape[-1] != 1 or self.dtype.kind == "f" or encoding_format == "jpeg":
            raise ValueError("a labeled image is a PNG with one channel of integers")
        is_count = isinstance(labels, int)
        self.label = ClassLabel(**{"num_classes" if is_count else "names": labels})  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> Any:
        if name in ("names", "num_classes"):
            return getattr(self.label, name)
        raise AttributeError(name)


class Stored(Connector):
    """A feature that cannot be decoded, for `reason`. Its values are given as they are stored."""

    def __init__(self, reason: str) -> None:
        self.reason = reason


def _format_name(option: str, value: object) -> str | None:
    if not isinstance(value, str | None):
        raise ValueError(f"{option} must be the name of a format, not {value!r:.60}")
    return value
