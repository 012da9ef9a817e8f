"""Tensors, elements and saved data sets, to TensorFlow and from it."""

import collections

import numpy as np
import pytest

import tfrecord_fs as tfr
from tests.datasets.tfdata.arrays import DTYPES, RAGGED, SHAPES, SPARSE, field, plain, sample, typed
from tfrecord_fs import tfdata

pytestmark = [
    pytest.mark.tensorflow,
    pytest.mark.filterwarnings("ignore:Encoding a StructuredValue"),
]
Point = collections.namedtuple("Point", "y x")
CODECS = [None, "GZIP", "ZLIB", "SNAPPY"]


@pytest.fixture(scope="module")
def tf():
    import tensorflow

    return tensorflow


def constant(tf, array):
    return tf.constant(array, tf.string if array.dtype == object else None)


def composites(tf):
    splits = [RAGGED.row_splits, RAGGED.values.row_splits]
    return tf.SparseTensor(*SPARSE), tf.RaggedTensor.from_nested_row_splits(
        RAGGED.values.values, splits
    )


@pytest.mark.parametrize("dtype", DTYPES)
def test_tensors_agree_in_both_encodings(tf, dtype):
    for shape in SHAPES:
        array = sample(dtype, shape)
        tensor = constant(tf, array)
        serialized = tf.io.serialize_tensor(tensor).numpy()
        assert tfdata.encode_tensor(array) == tfdata.encode_tensor(tensor) == serialized
        made = tf.make_tensor_proto(array, tensor.dtype).SerializeToString()
        for theirs in (serialized, made):
            assert plain(tfdata.decode_tensor(theirs)) == plain(array)
        for encoding in ("content", "typed"):
            ours = tfdata.encode_tensor(array, encoding=encoding)
            assert plain(tf.io.parse_tensor(ours, tensor.dtype)) == plain(array)


def test_a_repeated_value_expands_as_in_tensorflow(tf):
    proto = tf.make_tensor_proto([1.5, 2.5], shape=[2, 3])
    assert plain(tfdata.decode_tensor(proto.SerializeToString())) == plain(tf.make_ndarray(proto))


def test_uncompressed_elements_agree(tf):
    from tensorflow.core.framework.dataset_pb2 import UncompressedElement

    arrays = [sample(dtype, shape) for dtype in DTYPES for shape in SHAPES]
    protos = UncompressedElement.FromString(tfdata.encode_element(arrays)).components
    parsed = [tf.io.parse_tensor(proto.SerializeToString(), proto.dtype) for proto in protos]
    assert plain(parsed) == plain(arrays)
    made = map(tf.make_tensor_proto, arrays, [tensor.dtype for tensor in parsed])
    theirs = UncompressedElement(components=made)
    assert plain(tfdata.decode_element(theirs.SerializeToString())) == plain(arrays)


def test_compressed_elements_agree(tf):
    from tensorflow.core.framework.tensor_pb2 import TensorProto, VariantTensorDataProto
    from tensorflow.python.data.experimental.ops.compression_ops import compress, uncompress

    arrays = [sample(dtype, shape) for dtype in DTYPES for shape in SHAPES]
    arrays.append(sample("string", (1000,)))
    element = (*(constant(tf, array) for array in arrays), *composites(tf))
    content = TensorProto.FromString(
        tf.io.serialize_tensor(compress(element)).numpy()
    ).tensor_content
    after_length = next(i + 1 for i, byte in enumerate(content) if byte < 128)
    theirs = VariantTensorDataProto.FromString(content[after_length:]).metadata
    assert plain(tfdata.uncompress_element(theirs)) == plain(element)

    ours = tfdata.compress_element([*arrays, SPARSE, RAGGED])
    wrapped = typed(21) + field(15, field(1, b"tensorflow.data.CompressedElement") + field(2, ours))
    spec = tuple(map(tf.type_spec_from_value, element))
    assert plain(uncompress(tf.io.parse_tensor(wrapped, tf.variant), spec)) == plain(element)


def rich(tf):
    def element(i):
        ragged = tf.RaggedTensor.from_row_lengths(tf.range(2 * i), [i, 0, i])
        features = {
            "text": tf.strings.as_string(tf.stack([i, -i])),
            "sparse": tf.sparse.from_dense(tf.range(i + 1)),
            "ragged": (ragged, ragged.with_row_splits_dtype(tf.int32), composites(tf)[1]),
            "none": None,
        }
        return features, Point(tf.cast(i, tf.bfloat16), i > 2)

    return tf.data.Dataset.range(11).map(element)


DATA_SETS = {
    "rich": rich,
    "batched": lambda tf: rich(tf).batch(4),
    "batched twice": lambda tf: rich(tf).batch(2, drop_remainder=True).batch(3),
    "unbatched": lambda tf: rich(tf).batch(4).unbatch(),
    "ragged_batch": lambda tf: (
        tf.data.Dataset.range(7).map(tf.range).ragged_batch(3, row_splits_dtype=tf.int32)
    ),
    "ragged rows": lambda tf: tf.data.Dataset.from_tensor_slices(tf.ragged.constant([[1, 2], []])),
    "every type": lambda tf: tf.data.Dataset.from_tensor_slices(
        {dtype: constant(tf, sample(dtype, (20, 2))) for dtype in DTYPES}
    ),
}


@pytest.mark.parametrize("name", DATA_SETS)
def test_saved_data_sets_agree(tf, tmp_path, name):
    dataset, theirs, ours = DATA_SETS[name](tf), str(tmp_path / "theirs"), str(tmp_path / "ours")
    expected = plain(list(dataset))
    dataset.save(theirs)
    assert plain(list(tfdata.load(theirs))) == expected
    for elements in (tfdata.load(theirs), dataset):
        count = tfdata.save(elements, ours)
        loaded = tf.data.Dataset.load(ours)
        assert (plain(list(loaded)), loaded.cardinality()) == (expected, count)


@pytest.mark.parametrize("compression", CODECS)
def test_each_compression_agrees_on_large_tensors(tf, tmp_path, compression):
    arrays = sample("uint8", (3, 700_000))
    tf.data.Dataset.from_tensor_slices(arrays).save(str(tmp_path / "theirs"), compression)
    assert np.array_equal(list(tfdata.load(tmp_path / "theirs")), arrays)
    tfdata.save(arrays, tmp_path / "ours", compression)
    loaded = tf.data.Dataset.load(str(tmp_path / "ours"), compression=compression)
    assert np.array_equal(list(loaded), arrays)


@pytest.mark.parametrize("slots", [1, 2, 3, 5])
def test_uneven_shards_interleave_as_in_tensorflow(tf, tmp_path, slots):
    tf.data.Dataset.range(60).save(str(tmp_path), shard_func=lambda x: x * x % 9 - 1)
    theirs = tf.data.Dataset.load(
        str(tmp_path), reader_func=lambda shards: shards.interleave(lambda x: x, slots)
    )
    assert list(tfdata.load(tmp_path, cycle_length=slots)) == list(theirs.as_numpy_iterator())


def test_an_empty_save_and_one_with_checkpoints_load(tf, tmp_path):
    tf.data.Dataset.range(0).save(str(tmp_path / "empty"))
    assert list(tfdata.load(tmp_path / "empty")) == []
    arguments = {"checkpoint_interval": 4, "step_counter": tf.Variable(0, dtype=tf.int64)}
    arguments |= {"directory": str(tmp_path / "checkpoints"), "max_to_keep": 1}
    tf.data.Dataset.range(10).save(str(tmp_path / "set"), checkpoint_args=arguments)
    assert list(tfdata.load(tmp_path / "set")) == list(range(10))


def test_a_snapshot_loads_flat(tf, tmp_path):
    sparse, ragged = composites(tf)
    dataset = tf.data.Dataset.range(9).map(lambda i: {"b": i * 2, "a": (sparse, ragged)})
    list(dataset.snapshot(str(tmp_path)))
    flat = [(SPARSE, RAGGED, 2 * i) for i in range(9)]
    assert plain(list(tfdata.load(tmp_path, drop_index=True))) == plain(flat)
    assert [element[0] for element in tfdata.load(tmp_path)] == list(range(9))


def test_a_legacy_snapshot_is_refused_as_version_1(tf, tmp_path):
    from tensorflow.python.data.experimental.ops.snapshot import legacy_snapshot

    list(tf.data.Dataset.range(3).apply(legacy_snapshot(str(tmp_path))))
    with pytest.raises(tfr.SchemaError, match="version 1"):
        tfdata.load(tmp_path)


def test_the_distributed_layout_agrees(tf, tmp_path):
    from tensorflow.core.protobuf.snapshot_pb2 import DistributedSnapshotMetadata

    saved, folder = tmp_path / "saved", tmp_path / "distributed"
    rich(tf).save(str(saved), "SNAPPY", shard_func=lambda _, point: tf.cast(point.x, tf.int64))
    (folder / "chunks").mkdir(parents=True)
    for file, name in zip(sorted(saved.rglob("*.snapshot")), ["0_10_3", "1_9_8"], strict=True):
        file.rename(folder / "chunks" / f"chunk_{name}")
    spec = (saved / "dataset_spec.pb").read_bytes()
    metadata = DistributedSnapshotMetadata(element_spec=spec, compression="SNAPPY")
    (folder / "snapshot.metadata").write_text(str(metadata))
    (folder / "DONE").touch()
    theirs = tf.data.Dataset.load(
        str(folder), reader_func=lambda chunks: chunks.interleave(lambda x: x, 2)
    )
    assert plain(list(tfdata.load(folder))) == plain(list(theirs))
