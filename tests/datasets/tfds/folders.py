"""Builds version folders from literal JSON and stored values, without the package's writer."""

import json

import tfrecord_fs as tfr
from tests.support.samples import framed

SHARD = "toy-train.tfrecord-00000-of-00001"


def current(class_name, field, **content):
    return {"pythonClassName": f"tensorflow_datasets.core.features.{class_name}", field: content}


def shape(*sizes):
    return {"dimensions": list(map(str, sizes))}


def tensor(dtype, *sizes, **options):
    return current("tensor_feature.Tensor", "tensor", shape=shape(*sizes), dtype=dtype, **options)


def image(*sizes, dtype="uint8"):
    return current("image_feature.Image", "image", shape=shape(*sizes), dtype=dtype)


def sequence(feature, length=-1):
    return current("sequence_feature.Sequence", "sequence", feature=feature, length=str(length))


def named(**features):
    return current("features_dict.FeaturesDict", "featuresDict", features=features)


def put(folder, features, records, **info):
    """Store a split `train` of mappings or payloads, and give the folder's URL."""
    splits = [{"name": "train", "shardLengths": [str(len(records))]}]
    folder.put("dataset_info.json", json.dumps({"name": "toy", "splits": splits, **info}).encode())
    if features is not None:
        folder.put("features.json", json.dumps(features).encode())
    folder.put(
        SHARD, framed([x if isinstance(x, bytes) else tfr.encode_example(x) for x in records])
    )
    return folder.url()
