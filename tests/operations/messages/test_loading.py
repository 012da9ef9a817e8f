import pickle
import subprocess
import sys

import cloudpickle
import pytest
from google.protobuf import descriptor_pb2

import tfrecord_fs as tfr
from tests.support.messages import SCENE, scene

PET = """
edition = "2023";
package zoo;
import "zoo/kind.proto";
import "google/protobuf/timestamp.proto";
message Pet { Kind kind = 1; google.protobuf.Timestamp born = 2; }
"""


@pytest.fixture
def pet(tmp_path):
    folder = tmp_path / "my protos" / "zoo"
    folder.mkdir(parents=True)
    (folder / "kind.proto").write_text("package zoo; enum Kind { CAT = 0; DOG = 1; }")
    (folder / "pet.proto").write_text(PET, "utf-8-sig", newline="\r\n")
    return folder / "pet.proto"


def test_a_proto_file_compiles_with_its_imports(pet):
    cls = tfr.load_message(pet, "zoo.Pet", include=[pet.parent.parent])
    assert cls(kind="DOG", born={"seconds": 2}).SerializeToString() == b"\x08\x01\x12\x02\x08\x02"


def test_a_proto_file_may_be_relative_to_a_folder_of_imports(pet):
    assert tfr.load_message("zoo/pet.proto", "zoo.Pet", include=pet.parent.parent)(kind="DOG").kind


def test_a_missing_import_names_the_folder_to_add(pet):
    with pytest.raises(ValueError, match=r"pet\.proto does not .*kind\.proto.*my protos to `incl"):
        tfr.load_message(pet, "zoo.Pet")
    (pet.parent / "kind.proto").unlink()
    with pytest.raises(ValueError, match=r"zoo/kind\.proto was not found; add the folder that has"):
        tfr.load_message(pet, "zoo.Pet")


def test_a_syntax_error_names_its_line_in_a_message_of_one_line(pet):
    pet.write_text("message Pet {\n int32 legs 1;\n int32 ears 2; }")
    with pytest.raises(ValueError, match=r"\A.*does not compile: .*pet\.proto:2:.*\Z"):
        tfr.load_message(pet, "Pet")


def test_a_url_is_refused_as_the_proto_file():
    with pytest.raises(ValueError, match="only a local file"):
        tfr.load_message("memory://pet.proto", "Pet")


def test_a_missing_compiler_gives_the_pip_line(pet, monkeypatch):
    monkeypatch.setitem(sys.modules, "grpc_tools", None)
    with pytest.raises(ImportError, match=r'pip install "tfrecord-fs\[proto\]"'):
        tfr.load_message(pet, "zoo.Pet")


def test_a_class_and_its_instances_reach_another_process(tmp_path):
    (tmp_path / "scene.desc").write_bytes(SCENE.descriptors)
    cls = tfr.load_message(tmp_path / "scene.desc", "t.Scene")
    program = (
        "import pickle, sys; cls, track = pickle.load(sys.stdin.buffer);"
        "pickle.dump(cls(tracks=[track]), sys.stdout.buffer)"
    )
    sent = cloudpickle.dumps((cls, cls.Track(x=2)))
    done = subprocess.run([sys.executable, "-c", program], input=sent, stdout=subprocess.PIPE)
    assert pickle.loads(done.stdout) == cls.FromString(scene(tracks=[{"x": 2}]))


def without_imports():
    files = descriptor_pb2.FileDescriptorSet.FromString(SCENE.descriptors)
    del files.file[1:]
    return files.SerializeToString()


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        (SCENE.descriptors, "Scene", "did you mean 't.Scene'"),
        (without_imports(), "t.Scene", "--include_imports"),
        (b"message Scene {}", "Scene", "not a serialized FileDescriptorSet"),
        (b"", "Scene", "not a serialized FileDescriptorSet"),
    ],
    ids=["name", "imports", "text", "empty"],
)
def test_a_wrong_descriptor_set_names_the_file_and_the_cause(tmp_path, content, name, cause):
    (tmp_path / "scene.desc").write_bytes(content)
    with pytest.raises(ValueError, match=rf"scene\.desc: .*{cause}"):
        tfr.load_message(tmp_path / "scene.desc", name)


@pytest.mark.parametrize(("name", "field"), [("Timestamp", "nanos"), ("ByNameEntry", "key")])
def test_a_map_or_a_time_with_other_fields_is_refused(tmp_path, name, field):
    descriptors = descriptor_pb2.FileDescriptorSet.FromString(SCENE.descriptors)
    tops = [message for file in descriptors.file for message in file.message_type]
    message = next(x for top in tops for x in (top, *top.nested_type) if x.name == name)
    next(x for x in message.field if x.name == field).number = 33
    (path := tmp_path / "odd.desc").write_bytes(descriptors.SerializeToString())
    with pytest.raises(ValueError, match=f"odd.desc.*{name} does not have the fields"):
        tfr.load_message(path, "t.Scene")
