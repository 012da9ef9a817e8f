"""`read_scalars` gives what TensorBoard reads from the logs of real writers."""

import numpy as np
import pytest

import tfrecord_fs as tfr
from tfrecord_fs._formats.message.columns import arrow_schema
from tfrecord_fs._formats.message.events import event_type
from tfrecord_fs._formats.message.message_type import MessageType

pytestmark = pytest.mark.tensorflow
VALUES = [0.0, 0.1, -3.0, float("inf"), float("nan")]


def tensorflow_2(folder):
    tf = pytest.importorskip("tensorflow")
    with tf.summary.create_file_writer(folder).as_default():
        for step, value in enumerate(VALUES):
            tf.summary.scalar("loss", value, step)
            tf.summary.image("picture", np.zeros((1, 2, 2, 3)), step)
            tf.summary.histogram("weights", [1.0, 2.0], step)
            tf.summary.write("bare tensor", 1.0, step)
        tf.summary.flush()


def tensorflow_1(folder):
    v1 = pytest.importorskip("tensorflow").compat.v1
    metadata = v1.SummaryMetadata(plugin_data={"plugin_name": "scalars"})
    types = "float16 bfloat16 float32 float64 bool int8 int16 int32 int64 uint8 uint32 uint64"
    with v1.Graph().as_default(), v1.Session() as session, v1.summary.FileWriter(folder) as writer:
        for step, value in enumerate(VALUES):
            writer.add_summary(session.run(v1.summary.scalar("loss", value)), step)
        for step, name in enumerate(types.split()):  # The writer keeps only the first metadata.
            tensor = v1.make_tensor_proto(v1.as_dtype(name).as_numpy_dtype(step + 1), name)
            value = {"tag": "typed", "tensor": tensor, "metadata": metadata}
            writer.add_summary(v1.Summary(value=[value]), step)


def keras(folder):
    keras = pytest.importorskip("tensorflow").keras
    model, data = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)]), np.ones((2, 1))
    model.compile("sgd", "mse", run_eagerly=True)
    callbacks = [keras.callbacks.TensorBoard(folder)]
    model.fit(data, data, epochs=2, validation_data=(data, data), callbacks=callbacks, verbose=0)


def pytorch(folder):
    with pytest.importorskip("torch.utils.tensorboard").SummaryWriter(folder) as writer:
        for step, value in enumerate(VALUES):
            writer.add_scalar("loss", value, step)
            writer.add_scalar("new", value, step, new_style=True)
            writer.add_scalar("double", value, step, new_style=True, double_precision=True)
            writer.add_scalars("group", {"a": value, "b": 1}, step)
            writer.add_text("note", "text", step)


def tensorboard_x(folder):
    with pytest.importorskip("tensorboardX").SummaryWriter(folder) as writer:
        for step, value in enumerate(VALUES):
            writer.add_scalar("loss", value, step)
            writer.add_histogram("weights", np.arange(3), step)


@pytest.mark.parametrize("write", [tensorflow_1, tensorflow_2, keras, pytorch, tensorboard_x])
def test_scalars_are_those_that_tensorboard_reads(write, tmp_path):
    module = pytest.importorskip("tensorboard.backend.event_processing.plugin_event_multiplexer")
    make_ndarray = pytest.importorskip("tensorflow").make_ndarray  # TensorBoard's lacks bfloat16.

    write(str(tmp_path))
    oracle = module.EventMultiplexer(tensor_size_guidance={"scalars": 0})
    oracle.AddRunsFromDirectory(str(tmp_path)).Reload()
    expected = [
        (run, tag, x.step, x.wall_time, repr(float(make_ndarray(x.tensor_proto))))
        for run, tags in oracle.PluginRunToTagToContent("scalars").items()
        for tag in tags
        for x in oracle.Tensors(run, tag)
    ]
    rows = [tuple(row.values()) for row in tfr.read_scalars(tmp_path).to_pylist()]
    assert len(expected) >= 5
    assert sorted((*row[:4], repr(row[4])) for row in rows) == sorted(expected)


def test_the_built_in_event_has_the_fields_of_tensorboards():
    theirs = MessageType.of(pytest.importorskip("tensorboard.compat.proto.event_pb2").Event)

    def fields(message, prefix=""):
        for field in message.fields:
            if field.name not in ("resource_handle_val", "variant_val"):  # These stay bytes.
                yield prefix + field.name, field.number, field.type, field.has_presence
                if field.message_type:
                    yield from fields(field.message_type, f"{prefix}{field.name}.")

    ours = list(fields(event_type().descriptor))
    assert ours == list(fields(theirs.descriptor))
    paths = [path for path, *_ in ours]
    leaves = [x for x in paths if not any(other.startswith(f"{x}.") for other in paths)]
    assert arrow_schema(event_type(), leaves) == arrow_schema(theirs, leaves)
