"""Targets for protobuf messages of any type, their descriptors, and TensorBoard's events."""

import functools
import random
import sys
import tempfile
from pathlib import Path

from harness import target
from inputs import MEMORY

import tfrecord_fs as tfr
from tfrecord_fs._formats.message.columns import arrow_schema
from tfrecord_fs._formats.message.events import event_type
from tfrecord_fs._formats.message.message_type import MessageType
from tfrecord_fs._operations.messages import loading, scalars  # noqa: F401 - for their coverage

sys.path.append(str(Path(__file__).parents[2]))
from tests.support import messages

TYPES = 12


@functools.cache
def type_number(number):
    return messages.random_type(random.Random(number), ["proto2", "proto3", "editions"][number % 3])


def payload_seeds():
    for number in range(TYPES):
        descriptor = type_number(number).descriptor
        yield bytes([number]) + messages.random_payload(random.Random(0), descriptor, 0.1, depth=1)


@target(payload_seeds, 3000, tfr.SchemaError, naming="record 0")
def message_payload(data):
    """The first byte picks a type. The decoder refuses and accepts exactly as protobuf does."""
    message, payload = type_number(sum(data[:1]) % TYPES), data[1:]
    decoded, batch = messages.decode(message, [payload], skip_errors=True)
    try:
        parsed = message.parse(payload)
    except tfr.CorruptRecordError:
        assert decoded.errors
        return False
    assert messages.rows_of(batch, message.descriptor) == [messages.expected_row(parsed)]
    return None


@target(lambda: [messages.SCENE.descriptors], 500, ValueError, naming="input.desc")
def descriptor_set(data):
    path = Path(tempfile.gettempdir(), "input.desc")
    path.write_bytes(data)
    message = MessageType.of(tfr.load_message(path, "t.Scene"))
    assert messages.decode(message, [b""])[1].schema == arrow_schema(message)


def event_seeds():
    metadata = {"plugin_data": {"plugin_name": "scalars"}}
    tensors = [{"dtype": 1, "tensor_content": bytes(4)}, {"dtype": 19, "half_val": [1]}]
    for value in [{"simple_value": 1}, *({"tensor": x, "metadata": metadata} for x in tensors)]:
        event = event_type().message_class(step=1, summary={"value": [{"tag": "a", **value}]})
        yield event.SerializeToString()


@target(event_seeds, 1000, tfr.TFRecordError, naming="tfevents")
def event(data):
    """An event that is logged twice supersedes its own scalars."""
    MEMORY.pipe_file("/events/tfevents", tfr.frame_record(data) * 2)
    superseded = tfr.read_scalars("memory://events/tfevents")["superseded"].to_pylist()
    assert len(superseded) % 2 == 0 and all(superseded[: len(superseded) // 2])
