"""Reads the three styles of features.json as connectors. Class names are only ever compared."""

import copy
import json
from collections.abc import Mapping
from typing import Any

from tfrecord_fs._base.json_fields import json_field
from tfrecord_fs._formats.connectors.containers import (
    Dataset,
    FeaturesDict,
    Sequence,
    Translation,
    TranslationVariableLanguages,
    Video,
    as_connector,
)
from tfrecord_fs._formats.connectors.layout import class_labels
from tfrecord_fs._formats.connectors.leaves import (
    Audio,
    BBox,
    ClassLabel,
    Connector,
    Image,
    LabeledImage,
    Shape,
    Stored,
    Tensor,
    Text,
    as_shape,
)

_MAX_DEPTH = 64
_CONTENT_FIELDS = (
    *("features_dict", "tensor", "class_label", "image", "video", "audio", "bounding_box"),
    *("text", "translation", "sequence"),
)


def is_description(value: object) -> bool:
    """Whether a value is the content of a features.json, rather than a mapping of connectors."""
    if not isinstance(value, Mapping):
        return False
    name = json_field(value, "python_class_name") or ("content" in value and value.get("type"))
    return isinstance(name, str) and "." in name


def given_features(features: Any) -> Connector:
    """A private copy of the `features` argument, in any of its forms, as a connector."""
    if is_description(features):
        return parse_features(features)
    if isinstance(features, Connector | Mapping):
        return copy.deepcopy(as_connector(features))
    if not hasattr(features, "to_json"):
        raise TypeError(f"features is a dict of connectors, not a {type(features).__name__}")
    root = parse_features(features.to_json())  # One of TFDS's own, whose JSON has no class names.
    for keys, label in class_labels(root):
        theirs = features
        for key in keys:
            theirs = theirs[key]
        label.given_names = list(theirs.names) if label.num_classes else None
    return root


def parse_features(description: Any, keys: tuple[str, ...] = (), depth: int = 0) -> Connector:
    """The connector that some JSON describes, or a `ValueError` that names the faulty feature."""
    try:
        if depth > _MAX_DEPTH:
            raise ValueError(f"features are nested more than {_MAX_DEPTH} deep")
        class_name, content, is_old = _unwrap(description)
        module, _, kind = class_name.rpartition(".")
        connector = None
        if module.startswith("tensorflow_datasets."):
            connector = _container(kind, content, is_old, keys, depth)
            if connector is None:
                connector = _leaf(kind, content)
    except _Located:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, SyntaxError) as error:
        cause = str(error) if isinstance(error, ValueError) else repr(error)
        raise _Located(f"feature {'/'.join(keys)!r}: {cause}" if keys else cause) from None
    if connector is None:
        return Stored(f"its connector {class_name!r} is unknown")
    if doc := description.get("description"):
        connector.doc = str(doc)
    return connector


class _Located(ValueError):
    """An error that already names its feature."""


def _unwrap(description: Mapping[str, Any]) -> tuple[str, Any, bool]:
    """A feature's class name, its content, and whether that content is in the oldest style."""
    if "type" in description:
        content = description["content"]
        is_old = not description.get("proto_cls")
        if isinstance(content, str) and not is_old:
            content = json.loads(content)
        return description["type"], content, is_old
    if (class_name := json_field(description, "python_class_name")) is None:
        raise ValueError("it has neither a 'pythonClassName' nor a 'type'")
    if (wrapped := json_field(description, "json_feature")) is not None:
        return class_name, json.loads(wrapped["json"]), True
    contents = (json_field(description, name) for name in _CONTENT_FIELDS)
    return class_name, next((x for x in contents if x is not None), {}), False


def _container(
    kind: str, content: Any, is_old: bool, keys: tuple[str, ...], depth: int
) -> Connector | None:
    match kind:
        case "FeaturesDict":
            children = content if is_old else content.get("features", {})
            return FeaturesDict(
                {name: parse_features(x, (*keys, name), depth + 1) for name, x in children.items()}
            )
        case "Sequence" | "Dataset":
            inner = parse_features(content["feature"], keys, depth + 1)
            return (Dataset if kind == "Dataset" else Sequence)(inner, _integer(content, "length"))
        case "Video":
            colormap = bool(json_field(content, "use_colormap"))
            return Video(**_image_options(content, (None, None, None, 3)), use_colormap=colormap)
        case "Translation" if "use_encoder" in content:
            return Stored("its texts were stored as the tokens of an encoder")
        case "Translation":
            return Translation(content.get("languages") or ())
        case "TranslationVariableLanguages":
            return TranslationVariableLanguages(content.get("languages"))
    return None


def _leaf(kind: str, content: Any) -> Connector | None:
    match kind:
        case "Tensor" | "Scalar":
            shape, optional = _shape(content, ()), content.get("optional", False)
            return Tensor(shape, content["dtype"], encoding=_encoding(content), optional=optional)
        case "Text":
            return Tensor((None,), "int64") if content.get("use_encoder") else Text()
        case "ClassLabel":
            count = _integer(content, "num_classes")
            return ClassLabel(names=content.get("names"), num_classes=count)
        case "BBoxFeature":
            return BBox(bbox_format=json_field(content, "bbox_format") or None)
        case "Image":
            colormap = bool(json_field(content, "use_colormap"))
            return Image(**_image_options(content, (None, None, 3)), use_colormap=colormap)
        case "LabeledImage":
            labels = content.get("labels") or _integer(content.get("label") or {}, "num_classes")
            return LabeledImage(labels=labels or None, **_image_options(content, (None, None, 1)))
        case "Audio":
            return Audio(
                shape=_shape(content, (None,)),
                dtype=content.get("dtype") or "int64",
                sample_rate=_integer(content, "sample_rate") or None,
                file_format=json_field(content, "file_format") or None,
                encoding=_encoding(content),
                lazy_decode=bool(json_field(content, "lazy_decode")),
            )
    return None


def _integer(content: Mapping[str, Any], name: str) -> int | None:
    value = json_field(content, name)
    return None if value is None else int(value)


def _encoding(content: Mapping[str, Any]) -> str:
    return (content.get("encoding") or "none").lower()


def _shape(content: Mapping[str, Any], default: Shape) -> Shape:
    if (shape := content.get("shape")) is None:
        return default
    sizes = shape.get("dimensions", ()) if isinstance(shape, Mapping) else shape
    return as_shape(None if size is None else int(size) for size in sizes)


def _image_options(content: Mapping[str, Any], default_shape: Shape) -> dict[str, Any]:
    return {
        "shape": _shape(content, default_shape) or default_shape,
        "dtype": content.get("dtype") or "uint8",
        "encoding_format": json_field(content, "encoding_format") or None,
    }
