"""Targets for saved tf.data data sets, and for the tensors and elements in them."""

import collections
import contextlib
import functools

import numpy as np
from google.protobuf import text_format
from harness import target
from inputs import MEMORY, DictStore

import tfrecord_fs as tfr
from tfrecord_fs import tfdata
from tfrecord_fs._datasets.tfdata.folders import METADATA, SPEC, find_saved
from tfrecord_fs._datasets.tfdata.protos import DistributedSnapshotMetadata, SnapshotMetadataRecord
from tfrecord_fs._datasets.tfdata.specs import decode_spec, encode_spec
from tfrecord_fs._formats.tensors import parser_config  # noqa: F401 - so that its coverage counts

DENSE = [
    np.arange(6, dtype=np.int16).reshape(2, 3),
    np.array([b"a", b"bc"], object),
    np.array([True, False]),
    np.float16(0.5),
    np.complex64(1j),
]
SPARSE = tfr.SparseTensor(np.array([[0, 1]]), np.array([0.5]), np.array([2, 2]))
RAGGED = tfr.RaggedTensor(np.array([1, 2, 3]), np.array([0, 1, 3]))
Pair = collections.namedtuple("Pair", "first second")
ELEMENT = {"a": Pair(DENSE[0], None), "b": (DENSE[1], SPARSE), "c": RAGGED}
ERRORS = tfr.CorruptRecordError, tfr.SchemaError, tfr.LimitError


def tensor_seeds():
    return [tfdata.encode_tensor(x, encoding=y) for x in DENSE for y in ("content", "typed")]


@target(tensor_seeds, 2500, *ERRORS)
def tensor(data):
    """A tensor that is accepted can be encoded again, and then decodes to the same values."""
    array = tfdata.decode_tensor(data)
    if array.size < 1000:
        encoded = tfdata.encode_tensor(array)
        assert tfdata.encode_tensor(tfdata.decode_tensor(encoded)) == encoded


def element_seeds(encode):
    return [encode([component]) for component in (*DENSE[:2], SPARSE, RAGGED)]


@target(lambda: element_seeds(tfdata.encode_element), 1200, *ERRORS)
def element(data):
    tfdata.decode_element(data)


@target(lambda: element_seeds(tfdata.compress_element), 1500, *ERRORS)
def compressed_element(data):
    tfdata.uncompress_element(data)


CONFIGS = [
    "0a0b 0a03696473 1204 12020809",  # "ids": any number of int64s
    "0a1b 0a0178 1216 0a14 0809 120412020801 1a0a 0809 120412020801 5007",  # "x": one, by default 7
]


@target(lambda: map(bytes.fromhex, CONFIGS), 2000, ValueError, tfr.LimitError)
def parser_configuration(data):
    tfr.features_from_config(data)


@functools.cache
def saved():
    tfdata.save([ELEMENT] * 2, "memory://saved")
    return DictStore.copy_of("/saved").files


def metadata_seeds():
    message = DistributedSnapshotMetadata(element_spec=saved()["saved/" + SPEC])
    binary = SnapshotMetadataRecord.FromString(saved()["saved/" + METADATA])
    binary.creation_timestamp = 1
    return [binary.SerializeToString(), text_format.MessageToBytes(message)]


@target(metadata_seeds, 1200, *ERRORS, FileNotFoundError, naming="fuzz://saved")
def saved_metadata(data):
    store = DictStore({**saved(), "saved/" + METADATA: data, "saved/DONE": b""})
    assert find_saved(store, "saved").parts


@target(lambda: [saved()["saved/" + SPEC]], 400, *ERRORS, naming="memory://")
def saved_spec(data):
    """A whole read, since the spec also steers how each record is decoded."""
    MEMORY.pipe_file("/saved/" + SPEC, data)
    elements = tfdata.load("memory://saved")
    spec = encode_spec(decode_spec(data))
    assert encode_spec(decode_spec(spec)) == spec
    with contextlib.suppress(*ERRORS):  # Most specs do not fit the records.
        assert len(list(elements)) >= 2


@functools.cache
def shard():
    """The path of the one data file, and its records."""
    path = next(f"/{path}" for path in saved() if path.endswith(".snapshot"))
    return path, list(tfr.read_records("memory://" + path))


@target(lambda: shard()[1], 200, tfr.SchemaError, tfr.LimitError, naming="memory://")
def saved_record(data):
    """The input replaces the record nearest in size. Each element comes out, or is reported."""
    (path, records), damage = shard(), []
    at = records.index(min(records, key=lambda record: abs(len(record) - len(data))))
    replaced = [*records[:at], data, *records[at + 1 :]]
    MEMORY.pipe_file(path, b"".join(map(tfr.frame_record, replaced)))
    assert len(list(tfdata.load("memory://saved", on_error=damage.append))) + len(damage) == 2
    return False if damage else None
