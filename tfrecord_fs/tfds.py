"""The connectors that describe the features of a TensorFlow Datasets folder."""

from tfrecord_fs._formats.connectors.containers import (
    Dataset,
    FeaturesDict,
    Sequence,
    Translation,
    TranslationVariableLanguages,
    Video,
)
from tfrecord_fs._formats.connectors.leaves import (
    Audio,
    BBox,
    ClassLabel,
    Image,
    LabeledImage,
    Tensor,
    Text,
)

__all__ = [
    "Audio",
    "BBox",
    "ClassLabel",
    "Dataset",
    "FeaturesDict",
    "Image",
    "LabeledImage",
    "Sequence",
    "Tensor",
    "Text",
    "Translation",
    "TranslationVariableLanguages",
    "Video",
]
