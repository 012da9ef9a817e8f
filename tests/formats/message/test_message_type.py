import copy
import pickle

import pytest
from google.protobuf import any_pb2, descriptor_pb2

import tfrecord_fs as tfr
from tests.support.messages import SCENE, SCENE_FILE, scene, type_of
from tfrecord_fs._formats.message.message_type import MessageType


@pytest.mark.parametrize(
    "cls",
    [descriptor_pb2.DescriptorProto.ReservedRange, tfr.Example, SCENE.message_class],
    ids=["generated", "declared", "loaded"],
)
def test_a_type_gives_back_the_users_class_after_pickling(cls):
    message = MessageType.of(cls)
    again = pickle.loads(pickle.dumps(message))
    assert message.message_class is cls
    assert (again, hash(again), again.fingerprint) == (message, hash(message), message.fingerprint)
    assert again.message_class is cls


def test_a_type_whose_module_is_missing_gets_an_equivalent_class():
    message = MessageType(SCENE.descriptors, SCENE.name, "no_such_module_pb2")
    assert message.parse(scene(id="a")).id == "a"


def test_nested_messages_can_be_pickled_and_copied():
    track = SCENE.parse(scene(tracks=[{"x": 1}])).tracks[0]
    assert pickle.loads(pickle.dumps(track)) == track == copy.deepcopy(track)


def test_the_fingerprint_follows_the_fields_and_not_the_file():
    assert type_of(f'name: "other.proto" {SCENE_FILE}', "t.Scene").fingerprint == SCENE.fingerprint
    for old, new in ("BIKE", "BUS"), ("TYPE_DOUBLE", "TYPE_FLOAT"), ("number: 6", "number: 7"):
        assert type_of(SCENE_FILE.replace(old, new), "t.Scene").fingerprint != SCENE.fingerprint


@pytest.mark.parametrize(
    "message", ["t.Scene", dict, SCENE.message_class()], ids=["name", "class", "instance"]
)
def test_only_a_message_class_is_a_type(message):
    with pytest.raises(TypeError, match="must be a protobuf message class"):
        MessageType.of(message)


def test_json_has_the_fields_own_names():
    payload = scene(by_name={"k": {"kind": "BIKE", "seen": {"seconds": 1}}})
    track = {"kind": "BIKE", "seen": "1970-01-01T00:00:01Z"}
    assert SCENE.to_json(payload) == {"by_name": {"k": track}}


def test_an_any_of_an_undeclared_type_has_no_json():
    payload = any_pb2.Any(type_url="types/t.Missing").SerializeToString()
    with pytest.raises(tfr.SchemaError, match=r"no JSON form.*t\.Missing"):
        MessageType.of(any_pb2.Any).to_json(payload)
