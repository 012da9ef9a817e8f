"""The connectors that hold other connectors: dicts and sequences."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tfrecord_fs._formats.connectors.leaves import Connector, Image, Tensor, Text, as_shape


def as_connector(description: Any) -> Connector:
    """A connector itself, a `FeaturesDict` for a mapping, or a scalar for a dtype."""
    if isinstance(description, Connector):
        return description
    if isinstance(description, type) and issubclass(description, Connector):
        raise TypeError(f"a feature is a connector, like {description.__name__}(), not its class")
    if isinstance(description, Mapping):
        return FeaturesDict(description)
    return Tensor((), description)


class FeaturesDict(Connector, Mapping[str, Any]):
    """Named features. It is a read-only mapping from each name to its connector.

    Args:
        features: For each name a connector, a dtype for a scalar, or another mapping.

    Raises:
        TypeError: A name is not a string, or a value describes no feature.

    Example:
        >>> tfr.tfds.FeaturesDict({"id": "int64", "title": tfr.tfds.Text()})["id"]
        Tensor(shape=(), dtype='int64', encoding='none')
    """

    def __init__(self, features: Mapping[str, Any]) -> None:
        for name in features:
            if not isinstance(name, str):
                raise TypeError(f"a feature's name is a string, not {name!r}")
            if name.encode(errors="replace").decode() != name:
                raise ValueError(f"the name {name!r} has a lone surrogate, which UTF-8 cannot hold")
        self._features = {name: as_connector(features[name]) for name in sorted(features)}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._features})"

    def __getitem__(self, name: str) -> Any:
        return self._features[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._features)

    def __len__(self) -> int:
        return len(self._features)


class Translation(FeaturesDict):
    """One text in each of a fixed set of languages.

    Args:
        languages: The languages' codes, which become the names of the texts.

    Raises:
        TypeError: A code is not a string.

    Example:
        >>> list(tfr.tfds.Translation(["en", "de"]))
        ['de', 'en']
    """

    def __init__(self, languages: Iterable[str]) -> None:
        super().__init__({language: Text() for language in languages})
        self.languages = list(self)


class Sequence(Connector):
    """Any number of values of one feature. A sequence of dicts is read as a dict of sequences.

    Indexing and attributes pass through to the inner feature, as they do in TFDS.

    Args:
        feature: A connector, a dtype for scalars, or a mapping of these.
        length: The number of values, or None if it varies.

    Raises:
        ValueError: The length is negative.

    Example:
        >>> objects = tfr.tfds.Sequence({"label": tfr.tfds.ClassLabel(names=["cat", "dog"])})
        >>> objects["label"].names
        ['cat', 'dog']
    """

    def __init__(self, feature: Any, length: int | None = None) -> None:
        self.feature = as_connector(feature)
        (self.length,) = as_shape([length])

    def __getitem__(self, name: str) -> Any:
        return self.feature[name]  # type: ignore[index]

    def __contains__(self, name: object) -> bool:
        return name in self.feature  # type: ignore[operator]

    def __iter__(self) -> Iterator[str]:
        return iter(self.feature)  # type: ignore[call-overload]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "feature":  # Unpickling asks before `feature` is set.
            raise AttributeError(name)
        value = getattr(self.feature, name)
        return (self.length, *value) if name == "shape" else value


class Dataset(Sequence):
    """A sequence that TFDS reads as a nested `tf.data.Dataset`, such as an RLDS episode's steps.

    This package stores and reads it exactly like a `Sequence`.

    Args:
        feature: A connector, a dtype for scalars, or a mapping of these.
        length: The number of values, or None if it varies.

    Raises:
        ValueError: The length is negative.

    Example:
        >>> tfr.tfds.Dataset({"reward": "float32"})["reward"].shape
        ()
    """


class Video(Sequence):
    """A sequence of frames, each of which is stored as an image.

    Args:
        shape: The number of frames, and then the shape of an `Image`.
        dtype: As in `Image`.
        encoding_format: As in `Image`.
        use_colormap: As in `Image`.

    Raises:
        ValueError: The shape does not have four dimensions, or as in `Image`.

    Example:
        >>> tfr.tfds.Video(shape=(None, 64, 64, 3)).shape
        (None, 64, 64, 3)
    """

    def __init__(
        self,
        shape: Iterable[int | None] = (None, None, None, 3),
        *,
        dtype: Any = "uint8",
        encoding_format: str | None = "png",
        use_colormap: bool = False,
    ) -> None:
        sizes = as_shape(shape)
        if len(sizes) != 4:
            raise ValueError(f"a video has four dimensions, not the shape {sizes}")
        frame = Image(
            shape=sizes[1:], dtype=dtype, encoding_format=encoding_format, use_colormap=use_colormap
        )
        super().__init__(frame, sizes[0])


class TranslationVariableLanguages(Sequence):
    """Texts in languages that vary between examples: a sequence of `language` and `translation`.

    Args:
        languages: The codes of all languages that may occur, if they are known.

    Raises:
        TypeError: The codes cannot be sorted.

    Example:
        >>> list(tfr.tfds.TranslationVariableLanguages())
        ['language', 'translation']
    """

    def __init__(self, languages: Iterable[str] | None = None) -> None:
        super().__init__({"language": Text(), "translation": Text()})
        self.languages = sorted(languages) if languages else None
