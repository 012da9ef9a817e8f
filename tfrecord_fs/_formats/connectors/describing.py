"""Writes connectors as the current style of features.json."""

from typing import Any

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
    Connector,
    Image,
    LabeledImage,
    Tensor,
    Text,
    dtype_name,
)


def describe_features(connector: Connector) -> dict[str, Any]:
    """The JSON from which TFDS rebuilds a connector."""
    class_name, field, content = _describe(connector)
    description = {
        "pythonClassName": f"tensorflow_datasets.core.features.{class_name}",
        field: {name: x for name, x in content.items() if x is not None and x is not False},
    }
    return description | ({"description": connector.doc} if connector.doc else {})


def _describe(node: Connector) -> tuple[str, str, dict[str, Any]]:
    """TFDS's class for a connector, the field that holds its content, and that content."""
    content: dict[str, Any]
    match node:
        case Translation():
            return "translation_feature.Translation", "translation", {"languages": node.languages}
        case TranslationVariableLanguages():
            content = {"languages": node.languages, "variableLanguagesPerExample": True}
            return "translation_feature.TranslationVariableLanguages", "translation", content
        case FeaturesDict():
            children = {name: describe_features(child) for name, child in node.items()}
            return "features_dict.FeaturesDict", "featuresDict", {"features": children}
        case Video():
            return "video_feature.Video", "video", _image(node)
        case Sequence():
            name = (
                "dataset_feature.Dataset"
                if isinstance(node, Dataset)
                else "sequence_feature.Sequence"
            )
            inner = describe_features(node.feature)
            return name, "sequence", {"feature": inner, "length": _size(node.length)}
        case LabeledImage():
            return (
                "labeled_image.LabeledImage",
                "image",
                _image(node) | {"label": _label(node.label)},
            )
        case Image():
            return "image_feature.Image", "image", _image(node)
        case ClassLabel():
            return "class_label_feature.ClassLabel", "classLabel", _label(node)
        case BBox():
            content = _array(node) | {"bboxFormat": node.bbox_format}
            return "bounding_boxes.BBoxFeature", "boundingBox", content
        case Audio():
            content = _array(node) | {
                "encoding": node.encoding.upper(),
                "fileFormat": node.file_format,
                "sampleRate": node.sample_rate and str(node.sample_rate),
                "lazyDecode": node.lazy_decode,
            }
            return "audio_feature.Audio", "audio", content
        # The description of a Text has no place for `optional`, but that of a Tensor has.
        case Text(optional=False):
            return "text_feature.Text", "text", {}
    assert isinstance(node, Tensor)
    content = _array(node) | {"encoding": node.encoding, "optional": node.optional}
    return "tensor_feature.Tensor", "tensor", content


def _size(size: int | None) -> str:
    return str(-1 if size is None else size)


def _array(node: Tensor | Image | Video) -> dict[str, Any]:
    shape = {"dimensions": list(map(_size, node.shape))} if node.shape else {}
    return {"shape": shape, "dtype": dtype_name(node.dtype)}


def _image(node: Image | Video) -> dict[str, Any]:
    return _array(node) | {"encodingFormat": node.encoding_format, "useColormap": node.use_colormap}


def _label(label: ClassLabel) -> dict[str, Any]:
    return {"numClasses": str(label.num_classes)} if label.num_classes else {}
