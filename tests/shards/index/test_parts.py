"""Parts: what they save, and that they change no answer."""

import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest

import tfrecord_fs as tfr
from tests.operations.steps.episodes import plain, write
from tests.support.samples import flip
from tfrecord_fs._formats.outlines import Outline

PART_1 = Path(__file__).parent / "parts_1"


def data_bytes(folder):
    return sum(x.bytes for x in folder.requests() if not (x.is_index or x.is_listing))


@pytest.mark.parametrize("seed", range(5))
def test_an_outline_and_all_its_parts_are_the_record(seed):
    rng = random.Random(seed)

    def sized(make):
        return [make() for _ in range(rng.choice([0, 3, 4096, 9000]))]

    record = {
        "frames": [rng.randbytes(rng.choice([0, 3000])) for _ in range(90)],
        "words": sized(lambda: rng.randbytes(3)),
        "floats": sized(lambda: rng.randrange(99) / 4),
        "é": sized(lambda: rng.randrange(-(2**40), 2**40)),
        "list": [[1], *sized(lambda: [2, 3])],
    }
    payload = tfr.encode_example(record)
    outline = Outline.decode(Outline.of(payload).encode())
    parts = {x: [payload[a:b] for a, b, _ in y.parts] for x, y in outline.large.items()}
    assert tfr.decode_example(outline.payload(parts)) == tfr.decode_example(payload)
    assert {x: y.count for x, y in outline.large.items()} == {x: len(record[x]) for x in parts}


def test_readers_of_some_features_fetch_only_those(s3):
    url = s3.url("robot")
    write(url, [20] * 6, shard_bytes=800_000, **s3.options)
    names = ["steps/action", "steps/observation/wrist"]

    def answers():
        chosen = tfr.open_tfds(url, features=names, **s3.options)
        whole = tfr.open_tfds(url, **s3.options)
        s3.requests()
        batches = tfr.Loader(whole, batch_format="numpy", columns=names)
        tables = (tfr.read_table(x, columns=names, **s3.options) for x in (url, whole[::-1]))
        found = [*map(plain, [*chosen, *chosen.take(range(6)), *batches]), *tables]
        return found, data_bytes(s3)

    expected, without = answers()
    assert {x.action for x in tfr.build_index(url, parts=True, **s3.options)} == {"built"}
    assert {x.action for x in tfr.build_index(url, parts=True, **s3.options)} == {"kept"}
    found, with_parts = answers()
    assert found == expected
    assert with_parts < 0.45 * without


def test_a_step_costs_its_frames_and_statistics_cost_no_frame(s3):
    write(s3.url("robot"), [30] * 4, **s3.options)
    tfr.build_index(s3.url("robot"), parts=True, **s3.options)
    features = ["steps/action", "steps/observation/front"]
    steps = tfr.open_tfds(s3.url("robot"), features=features, **s3.options).steps(
        {"observation": [0, 1]}
    )
    s3.requests()
    assert steps.statistics("action")["action"]["count"] == 120
    assert data_bytes(s3) < 6000  # features.json
    for columns in ["action"], ["__step"]:
        assert (
            len(list(tfr.Loader(tfr.mix([steps]), 60, batch_format="numpy", columns=columns))) == 2
        )
    assert data_bytes(s3) < 1000
    steps.take([5, 50, 100])
    assert data_bytes(s3) < 1.05 * 6 * 40 * 40 * 3


def test_steps_read_unindexed_files_once_and_keep_their_parts(s3):
    with tfr.RecordWriter(s3.url("a"), **s3.options) as writer:
        writer.write_many({"frame": [[os.urandom(9000)]] * 5, "id": n} for n in range(9))
    s3.requests()
    for passes in 1, 0:
        assert len(tfr.open_dataset(s3.url("a"), **s3.options).steps()) == 45
        assert round(data_bytes(s3) / (5 * 9000)) == 9 * passes + 1  # One episode shows the types.
    table = tfr.read_table(s3.url("a"), columns=["id"], schema={"id": "int64"}, **s3.options)
    assert table["id"].to_pylist() == list(range(9))


def test_a_damaged_part_and_a_replaced_shard_are_noticed(tmp_path):
    write(tmp_path / "robot", [9])
    (shard,) = map(Path, tfr.list_files(tmp_path / "robot"))
    steps = tfr.open_tfds(tmp_path / "robot").steps()
    frame = tfr.decode_example(next(tfr.read_records(shard)))["steps/observation/front"][4]
    shard.write_bytes(flip(data := shard.read_bytes(), data.index(frame) + 100))
    with pytest.raises(tfr.StaleIndexError):
        steps[0]
    unchecked = tfr.open_tfds(tmp_path / "robot", checksums=False).steps()
    assert len(unchecked) == 9
    with pytest.raises(tfr.CorruptRecordError):
        tfr.open_tfds(tmp_path / "robot").steps()


def test_a_part_that_changes_on_the_way_is_never_given(memory, monkeypatch):
    write(memory.url("robot"), [9], **memory.options)
    steps = tfr.open_tfds(memory.url("robot"), **memory.options).steps()
    store = type(steps._records.files[0].store)
    monkeypatch.setattr(store, "read", lambda *x, read=store.read: flip(read(*x), 50))
    with pytest.raises((tfr.CorruptRecordError, tfr.StaleIndexError), match="robot-train"):
        steps[4]


def test_indexing_a_copy_builds_its_parts_from_its_own_bytes(tmp_path):
    write(tmp_path / "a", [9])
    tfr.build_index(tmp_path / "a", parts=True)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert tfr.build_index(tmp_path / "b", adopt=True)[0].action == "built"
    assert tfr.build_index(tmp_path / "b", parts=True)[0].action == "kept"


def test_parts_of_format_1_are_read():
    from tfrecord_fs._shards.index.format import Index
    from tfrecord_fs._shards.index.parts import ShardParts

    parts = ShardParts(Index.from_bytes((PART_1 / "a.tfri").read_bytes(), "a"))
    ((records, counts),) = parts.counts()
    assert (records, {x: y.tolist() for x, y in counts.items()}) == (
        range(2),
        {"id": [2], "frames": [6, 0]},
    )
    outline, whole = parts.outlines(np.arange(2))
    assert (tfr.decode_example(outline.payload({})), whole) == ({"id": [7]}, None)
    assert outline.large["frames"].parts[:, :2].tolist() == [[20, 2023], [2023, 4026], [4026, 6029]]


def test_writers_store_the_parts_that_indexing_would(tmp_path):
    write(tmp_path / "robot", [4, 2], index_parts=True, shard_bytes=1)
    tfr.convert(tmp_path / "robot", tmp_path / "copy/a.gz", index_parts=True)
    rows = {"day": [1], "image": [os.urandom(9000)]}
    tfr.write_table(rows, tmp_path / "days", partition_on="day", index_parts=True)
    tfr.write_table(rows, tmp_path / "days", partition_on="day", mode="append")
    with tfr.RecordWriter(tmp_path / "raw", index_parts=True) as writer:
        writer.write(b"\x0a\xff\x7f" + bytes(16383))
    for source in "robot", "copy", "days":
        assert {x.action for x in tfr.build_index(tmp_path / source, parts=True)} == {"kept"}
    assert len(list((tmp_path / "robot/1.0.0/_tfrindex").glob("*json*"))) == 0


def test_the_labels_of_a_message_cost_none_of_its_pictures(s3, tmp_path):
    (tmp_path / "frame.proto").write_text("""
        syntax = "proto3";
        message Label { int32 kind = 1; repeated float box = 2; }
        message Frame { string name = 1; repeated bytes images = 2; repeated Label labels = 3; }
    """)
    frame = tfr.load_message(tmp_path / "frame.proto", "Frame")
    labels = [[{"kind": n, "box": [0.5] * 2000 * (n % 2)}] for n in range(6)]
    with tfr.RecordWriter(s3.url("a"), **s3.options) as writer:
        for own in labels:
            writer.write(
                frame(name="x", images=[os.urandom(99_000)] * 2, labels=own).SerializeToString()
            )
    tfr.build_index(s3.url("a"), parts=True, **s3.options)
    options = {"message": frame, **s3.options}
    s3.requests()
    assert (
        tfr.read_table(s3.url("a"), columns=["labels"], **options)["labels"].to_pylist() == labels
    )
    dataset = tfr.open_dataset(s3.url("a"), **options)
    (batch,) = tfr.Loader(dataset, batch_format="numpy", columns=["labels.kind"], shuffle=False)
    assert batch["labels"]["kind"].tolist() == [[n] for n in range(6)]
    assert data_bytes(s3) < 99_000


@pytest.mark.parametrize("is_indexed_first", [False, True])
def test_parts_bring_their_columns_whatever_is_in_the_cache(tmp_path, is_indexed_first):
    source = tfr.write_table({"id": [1, 2], "tokens": [[5, 6], [7]]}, tmp_path / "part")
    assert len(list(tfr.open_dataset(source).pack("tokens", length=3))) == 1
    if is_indexed_first:
        tfr.build_index(source)
    tfr.build_index(source, parts=True)
    assert (tmp_path / "_tfrindex" / "part.parquet.tfri").exists()
