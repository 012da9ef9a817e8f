"""`parse_examples` and its specs, alone and beside TensorFlow."""

import random

import numpy as np
import pytest

import tfrecord_fs as tfr
from tests.support import examples as ex
from tfrecord_fs import tfdata

BATCH = [ex.example(x=[1, 2], s=[b"a\0"]), ex.example(), ex.example(x=[3, 4], s=[b"b", b"c"])]
DTYPES = {int: "int64", float: "float32", bytes: "string"}


def parse(spec, name="x", payloads=BATCH):
    return tfr.parse_examples(payloads, {name: spec})[name]


def test_a_default_stands_in_for_a_missing_feature():
    result = parse(tfr.FixedLenFeature([1, 2], "int64", [8, 9]))
    assert result.tolist() == [[[1, 2]], [[8, 9]], [[3, 4]]]
    assert result.dtype == np.int64


def test_variable_lengths_are_sparse_padded_or_ragged():
    sparse = parse(tfr.VarLenFeature("string"), "s")
    assert sparse.indices.tolist() == [[0, 0], [2, 0], [2, 1]]
    assert (sparse.values.tolist(), sparse.dense_shape.tolist()) == ([b"a\0", b"b", b"c"], [3, 2])
    padded = parse(tfr.FixedLenSequenceFeature([], "string", True, b"-\0"), "s")
    assert padded.tolist() == [[b"a\0", b"-\0"], [b"-\0", b"-\0"], [b"b", b"c"]]
    assert parse(tfr.RaggedFeature("int64")).to_list() == [[1, 2], [], [3, 4]]


def test_a_bare_payload_has_no_batch_dimension():
    assert parse(tfr.FixedLenFeature([2], np.int64), payloads=BATCH[0]).tolist() == [1, 2]


def test_large_batches_keep_their_order_and_their_numbering():
    payloads = [tfr.encode_example({"x": i, "pad": bytes(2**20)}) for i in range(12)]
    spec = tfr.FixedLenFeature([], "int64")
    assert parse(spec, payloads=payloads).tolist() == list(range(12))
    with pytest.raises(tfr.SchemaError, match="record 12"):
        parse(spec, payloads=[*payloads, ex.example(x=[1.0])])


@pytest.mark.parametrize(
    ("spec", "error", "message"),
    [
        (tfr.FixedLenFeature([2], "int64"), tfr.SchemaError, "record 1 lacks"),
        (tfr.FixedLenFeature([], "int64", 0), tfr.SchemaError, "record 0.*2 values, not 1"),
        (tfr.VarLenFeature("float32"), tfr.SchemaError, "int64_list, not a float_list"),
        (tfr.FixedLenFeature([2], "int64", 0), ValueError, "1 values, not 2"),
        (tfr.FixedLenFeature([2], "int64", [0.5, 1]), ValueError, "dtype"),
        (tfr.FixedLenFeature([None], "int64"), ValueError, "shape"),
        (tfr.FixedLenSequenceFeature([], "int64"), ValueError, "allow_missing"),
        (tfr.VarLenFeature("int32"), ValueError, "dtype"),
        ("int64", ValueError, "a spec is"),
    ],
)
def test_refusals_name_the_feature(spec, error, message):
    with pytest.raises(error, match=message) as caught:
        parse(spec)
    assert "'x'" in str(caught.value)


def test_a_configuration_gives_specs_with_their_tensor_names():
    def shape(*sizes):
        return ex.field(2, b"".join(ex.field(2, b"\x08" + ex.varint(n)) for n in sizes))

    def fixed(own_shape, default):
        return ex.field(1, b"\x08\x09" + own_shape + ex.field(3, default) + ex.field(4, b"out:0"))

    config = b"".join([
        ex.entry("required", fixed(shape(2), b"\x08\x09" + shape(0))),
        ex.entry("filled", fixed(shape(2), b"\x08\x09" + shape(2) + ex.field(10, b"\x07"))),
        ex.entry("steps", fixed(shape(-1, 2), b"\x08\x09" + ex.field(10, b"\x05"))),
        ex.entry("tags", ex.field(2, b"\x08\x07" + ex.field(3, b"indices:0"))),
    ])  # fmt: skip
    specs = tfr.features_from_config(config)
    assert specs == {
        "required": tfr.FixedLenFeature([2], "int64"),
        "filled": tfr.FixedLenFeature([2], "int64", [7, 7]),
        "steps": tfr.FixedLenSequenceFeature([2], "int64", True, 5),
        "tags": tfr.VarLenFeature("string"),
    }
    assert specs["filled"].values_output_tensor_name == "out:0"
    assert specs["tags"].indices_output_tensor_name == "indices:0"
    with pytest.raises(ValueError, match="not a serialized"):
        tfr.features_from_config(b"\xff")


def test_a_configurations_default_is_read_as_any_tensor():
    def config(default):
        return ex.entry("x", ex.field(1, b"\x08\x07" + ex.field(3, default)))

    packed = tfdata.encode_tensor(b"a\0", encoding="content")
    assert tfr.features_from_config(config(packed)) == {
        "x": tfr.FixedLenFeature([], "string", b"a\0")
    }
    with pytest.raises(ValueError, match="feature 'x'"):
        tfr.features_from_config(config(packed[:-1]))


@pytest.fixture(scope="module")
def tf():
    import tensorflow

    return tensorflow


def plain(result):
    """Converts our result, or TensorFlow's, to lists and dtypes."""
    if hasattr(result, "dense_shape"):
        return [plain(part) for part in (result.indices, result.values, result.dense_shape)]
    if hasattr(result, "row_splits"):
        return plain(result.values), plain(result.row_splits)
    array = np.asarray(result, object if result.dtype in (object, "string") else None)
    return array.dtype, array.shape, array.tolist()


def assert_agree(tf, payloads, specs):
    """Asserts that we and TensorFlow agree. Returns False if both refused the payloads."""
    try:
        expected = tf.io.parse_example(tf.constant(payloads, tf.string), specs)
    except (tf.errors.InvalidArgumentError, ValueError, TypeError):
        with pytest.raises((tfr.SchemaError, ValueError)):
            tfr.parse_examples(payloads, specs)
        return False
    results = tfr.parse_examples(payloads, specs)
    assert {k: plain(v) for k, v in results.items()} == {k: plain(v) for k, v in expected.items()}
    return True


@pytest.mark.tensorflow
def test_generated_cases_get_tensorflows_results_and_refusals(tf):
    rng, parsed = random.Random(0), 0
    for _ in range(1500):
        kind, shape = rng.choice(list(DTYPES)), rng.choice([[], [1], [2], [2, 2]])
        dtype, size = tf.as_dtype(DTYPES[kind]), int(np.prod(shape))
        default = rng.choice([None, ex.random_values(rng, kind, rng.choice([size, size, 3]))])
        padding = rng.choice([None, *ex.random_values(rng, kind, 1)])
        spec = rng.choice([
            tf.io.FixedLenFeature(shape, dtype, default),
            tf.io.FixedLenSequenceFeature(shape, dtype, rng.random() < 0.9, padding),
            tf.io.VarLenFeature(dtype),
            tf.io.RaggedFeature(dtype, row_splits_dtype=rng.choice([tf.int32, tf.int64])),
        ])  # fmt: skip
        payloads = []
        for _ in range(rng.randrange(4)):
            stored = kind if rng.random() < 0.95 else rng.choice(list(DTYPES))
            values = ex.random_values(rng, stored, rng.choice([size] * 6 + [0, 3, 4]))
            features = rng.choice([{"x": ex.feature(values, stored)}] * 6 + [{}, {"x": b""}])
            payloads.append(ex.example(other=[1], **features))
        bare = payloads and rng.random() < 0.2
        parsed += assert_agree(tf, payloads[0] if bare else payloads, {"x": spec})
    assert 500 < parsed < 1400  # Many cases were parsed, and many were refused.


@pytest.mark.tensorflow
@pytest.mark.parametrize(
    "form", ["RowLengths", "RowSplits", "RowStarts", "RowLimits", "ValueRowIds"]
)
def test_ragged_partitions_equal_tensorflows(tf, form):
    rng, ragged = random.Random(1), tf.io.RaggedFeature
    for _ in range(40):
        payloads, width = [], rng.choice([1, 2])
        for _ in range(rng.randint(1, 4)):
            lengths = [rng.randrange(3) for _ in range(rng.choice([2, 4]))]
            splits = np.cumsum([0, *lengths]).tolist()
            partition = {
                "RowLengths": lengths,
                "RowSplits": splits,
                "RowStarts": splits[:-1],
                "RowLimits": splits[1:],
                "ValueRowIds": np.repeat(range(len(lengths)), lengths).tolist(),
            }[form]
            payloads.append(ex.example(v=list(range(splits[-1] * width)), p=partition))
        partitions = [getattr(ragged, form)("p"), *[ragged.UniformRowLength(2)] * (width - 1)]
        if form != "ValueRowIds" and rng.random() < 0.3:
            partitions.insert(0, ragged.UniformRowLength(2))
        specs = {"x": ragged(tf.int64, "v", partitions, validate=True)}
        assert assert_agree(tf, payloads, specs)
        assert assert_agree(tf, payloads[0], specs)


@pytest.mark.tensorflow
@pytest.mark.parametrize("validate", [False, True])
def test_a_partition_that_does_not_fit_is_refused_only_with_validate(tf, validate):
    partitions = [tf.io.RaggedFeature.RowLengths("p")]
    specs = {"v": tf.io.RaggedFeature(tf.int64, partitions=partitions, validate=validate)}
    assert assert_agree(tf, [ex.example(v=[1, 2, 3], p=[1, 1])], specs) != validate


@pytest.mark.tensorflow
def test_sparse_features_equal_tensorflows(tf):
    payloads = [
        ex.example(i=[5, 2], j=[0, 1], v=[0.5, 1.5]),
        b"",
        ex.example(i=[1], j=[1], v=[2.0]),
    ]
    specs = {
        "one": tf.io.SparseFeature("i", "v", tf.float32, 9),
        "two": tf.io.SparseFeature(["j", "i"], "v", tf.float32, [2, 9], already_sorted=True),
    }
    assert assert_agree(tf, payloads, specs)


@pytest.mark.tensorflow
def test_tensorflows_own_configuration_parses_as_its_graph_does(tf):
    from tensorflow.python.util.example_parser_configuration import (
        extract_example_parser_configuration,
    )

    specs = {
        "x": tf.io.FixedLenFeature([2], tf.int64, [8, 9]),
        "name": tf.io.FixedLenFeature([], tf.string, "none"),
        "f": tf.io.FixedLenSequenceFeature([], tf.float32, True, 0.5),
        "s": tf.io.VarLenFeature(tf.string),
    }
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        tf.io.parse_example(tf.compat.v1.placeholder(tf.string, [None]), specs)
        (parser,) = (op for op in graph.get_operations() if op.type == "ParseExampleV2")
        config = extract_example_parser_configuration(parser, session)
    results = tfr.parse_examples(BATCH, tfr.features_from_config(config))
    for name, expected in tf.io.parse_example(BATCH, specs).items():
        assert plain(results[name]) == plain(expected)


@pytest.mark.tensorflow
def test_a_tensor_of_payloads_and_a_bool_default_are_taken(tf):
    payloads = tf.constant([tfr.encode_example({"x": 5}), b""])
    assert assert_agree(tf, payloads, {"x": tf.io.FixedLenFeature([], tf.int64, True)})
