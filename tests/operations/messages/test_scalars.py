import json
import struct

import pytest

import tfrecord_fs as tfr
from tfrecord_fs._formats.message.events import event_type
from tfrecord_fs._operations.messages import scalars

NAME = "events.out.tfevents.1.host"
SCALARS = {"plugin_data": {"plugin_name": "scalars"}}


def event(step, tag="loss", **value):
    summary = {"value": [{"tag": tag, **(value or {"simple_value": step / 2})}]}
    message = event_type().message_class(wall_time=step + 0.5, step=step, summary=summary)
    return tfr.frame_record(message.SerializeToString())


def log(*steps):
    return b"".join(map(event, steps))


def test_runs_are_read_from_any_store_in_the_order_of_their_files(writable):
    writable.put(f"b/deep/{NAME}", log(1))
    writable.put(f"_a/{NAME}.2", log(3))
    writable.put(f"_a/{NAME}.1", log(4))
    writable.put(NAME, log(0))
    writable.put(f"empty/{NAME}", b"")
    for other in "model.ckpt.tmp", f"{NAME}.profile-empty", f"_tfrindex/{NAME}.tfri":
        writable.put(other, b"not events" * 10)
    table = tfr.read_scalars(writable.url(), **writable.options)
    assert [tuple(row.values()) for row in table.to_pylist()] == [
        ("_a", "loss", 4, 4.5, 2.0, True),
        ("_a", "loss", 3, 3.5, 1.5, False),
        ("b/deep", "loss", 1, 1.5, 0.5, False),
        (".", "loss", 0, 0.5, 0.0, False),
    ]


def test_a_file_a_glob_and_a_list_name_runs_below_their_common_folder(local):
    first, _ = (local.put(f"{run}/train/{NAME}", log(1)) for run in ("x1", "x2"))
    local.put("x1/notes", b"text")

    def runs(source):
        return tfr.read_scalars(source)["run"].to_pylist()

    assert runs(first) == ["."]
    assert runs(local.url("x*")) == ["x1/train", "x2/train"]
    assert runs([local.url("x2"), local.url("x1")]) == ["x1/train", "x2/train"]


def test_a_value_is_superseded_by_any_later_one_at_or_below_its_step(local):
    local.put(NAME, log(1, 2, 3, 4) + event(0, "other") + log(5, 3, 4, 4))
    table = tfr.read_scalars(local.url(), tags="loss")
    assert table["superseded"].to_pylist() == [0, 0, 1, 1, 1, 0, 1, 0]


def test_a_tensor_is_a_scalar_by_the_plugin_that_its_tag_first_named(local):
    def tensor(number):
        return {"dtype": "DT_FLOAT", "tensor_content": struct.pack("<f", number)}

    other = {"plugin_data": {"plugin_name": "histograms"}}
    first = event(1, tensor=tensor(1), metadata=SCALARS)
    local.put(f"{NAME}.1", first + event(1, "h", tensor=tensor(9), metadata=other))
    double = {"dtype": "DT_DOUBLE", "double_val": [0.1]}
    picture = event(2, "picture", image={"encoded_image_string": b"png"})
    local.put(f"{NAME}.2", event(2, "h", tensor=tensor(9)) + picture + event(2, tensor=double))
    assert tfr.read_scalars(local.url())["value"].to_pylist() == [1, 0.1]


def test_a_scalar_with_several_numbers_is_an_error(local):
    tensor = {"dtype": "DT_FLOAT", "float_val": [1, 2]}
    local.put(NAME, log(1) + event(2, tensor=tensor, metadata=SCALARS))
    with pytest.raises(tfr.CorruptRecordError, match=r"record 1 of .*'loss' is not one number"):
        tfr.read_scalars(local.url())


def test_a_half_written_last_record_is_unfinished(local):
    whole = event(2)
    for size in range(len(whole)):
        local.put(f"{size:02}/{NAME}", log(1) + whole[:size])
        local.put(f"{size:02}/{NAME}.first", whole[:size])
    assert tfr.read_scalars(local.url())["step"].to_pylist() == [1] * len(whole)


def test_a_file_that_grows_after_the_listing_is_read_up_to_its_listed_size(writable, monkeypatch):
    def find_then_grow(*arguments, find=scalars.find_runs):
        runs = find(*arguments)
        writable.put(NAME, log(1, 2, 3))
        return runs

    writable.put(NAME, log(1, 2)[:-3])
    monkeypatch.setattr(scalars, "find_runs", find_then_grow)
    assert tfr.read_scalars(writable.url(), **writable.options)["step"].to_pylist() == [1]


@pytest.mark.parametrize("damage", [event(2).replace(b"loss", b"lost"), tfr.frame_record(b"\x2a")])
def test_damage_is_raised_or_skipped(local, damage):
    local.put(NAME, log(1) + damage + log(3))
    with pytest.raises(tfr.CorruptRecordError, match=NAME):
        tfr.read_scalars(local.url())
    errors = []
    assert tfr.read_scalars(local.url(), on_error=errors.append)["step"].to_pylist() == [1, 3]
    assert [error.record for error in errors] == [1]


def test_a_source_without_events_is_an_error(local):
    url = local.put("data.tfrecord", tfr.frame_record(tfr.encode_example({"x": 1})))
    with pytest.raises(FileNotFoundError, match="no TensorBoard event files"):
        tfr.read_scalars(local.url())
    with pytest.raises(tfr.SchemaError, match="is not a TensorBoard event"):
        tfr.read_scalars(url)


def test_a_tag_without_scalars_gives_an_empty_table(local):
    local.put(NAME, log(1))
    whole = tfr.read_scalars(local.url())
    assert tfr.read_scalars(local.url(), tags=["other"]) == whole.slice(0, 0)


def test_the_command_prints_the_chosen_tags(cli, local):
    local.put(f"train/{NAME}", log(1) + event(2, "a,b"))
    result = cli("scalars", local.url(), "--tag", "a,b")
    row = {"run": "train", "tag": "a,b", "step": 2, "wall_time": 2.5, "value": 1}
    assert json.loads(result.stdout) == {**row, "superseded": False}
    assert len(cli("scalars", local.url(), "--format", "table").stdout.splitlines()) == 4
