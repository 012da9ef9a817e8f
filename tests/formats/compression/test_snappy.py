"""TFRecord files in TensorFlow's snappy framing and in Hadoop's."""

import cramjam
import pytest

import tfrecord_fs as tfr
from tests.support.samples import flip, framed, noise, records
from tfrecord_fs._formats.compression import snappy
from tfrecord_fs._formats.framing.cursor import Cursor

PAYLOADS = [*records(300), b"", *noise(1, 300_000), *records(5, seed=1)]


def cut(data, size):
    return [data[at : at + size] for at in range(0, len(data), size)]


def tensorflow(data, block=262_144):
    blocks = (bytes(cramjam.snappy.compress_raw(piece)) for piece in cut(data, block))
    return b"".join(len(block).to_bytes(4) + block for block in blocks)


def hadoop(data, group=218_422, block=218_422):
    return b"".join(len(piece).to_bytes(4) + tensorflow(piece, block) for piece in cut(data, group))


FRAMINGS = {
    "tensorflow": tensorflow,
    "tensorflow, tiny blocks": lambda data: tensorflow(data, 12),
    "tensorflow, one block": lambda data: tensorflow(data, len(data)),
    "hadoop": hadoop,
    "hadoop, groups of blocks": lambda data: hadoop(data, 100_000, 7_000),
    "hadoop, closed by an empty group": lambda data: hadoop(data) + bytes(4),
    "hadoop, joined to an empty file": lambda data: bytes(4) + hadoop(data),
}
each_framing = pytest.mark.parametrize("frame", [tensorflow, hadoop])


@pytest.mark.parametrize("compression", ["infer", "SNAPPY"])
@pytest.mark.parametrize("name", FRAMINGS)
def test_each_framing_streams_whatever_the_name(local, name, compression):
    url = local.put("part", FRAMINGS[name](framed(PAYLOADS)))
    assert list(tfr.read_records(url, compression=compression)) == PAYLOADS


@each_framing
def test_snappy_streams_from_every_store(store, frame):
    url = store.put("part.snappy", frame(framed(PAYLOADS)))
    assert list(tfr.read_records(url, **store.options)) == PAYLOADS


@each_framing
def test_any_first_record_is_recognised(local, frame):
    for size in (0, 1, 59, 60, 255, 256, 257, 35_615, 65_536, 1 << 20):
        for payloads in ([bytes(size)] * 2, noise(2, size)):
            assert list(tfr.read_records(local.put("part", frame(framed(payloads))))) == payloads


@each_framing
def test_the_output_does_not_depend_on_how_the_input_is_cut(frame):
    plain = framed(records(20))
    for size in range(1, 20):
        assert b"".join(snappy.decompress(Cursor(cut(frame(plain), size)))) == plain


def test_hadoops_empty_file_has_no_records(local):
    assert list(tfr.read_records(local.put("part.snappy", bytes(4)))) == []


@pytest.mark.parametrize("name", ["tensorflow", "hadoop", "hadoop, groups of blocks"])
def test_a_cut_file_gives_its_whole_blocks_and_is_truncated(local, name):
    url, found = local.put("part", FRAMINGS[name](framed(PAYLOADS))[:-3]), []
    with pytest.raises(tfr.TruncatedError, match="inside a snappy block"):
        found.extend(tfr.read_records(url))
    assert found == PAYLOADS[:301]


@pytest.mark.parametrize(("at", "bit"), [(0, 7), (1, 3), (4, 0), (5, 0)])
def test_a_damaged_size_is_damage_and_not_a_huge_block(local, at, bit):
    block = tensorflow(framed(records(50)))
    url = local.put("part", block + flip(block, at, bit) + block)
    with pytest.raises(tfr.CorruptRecordError, match=r"record 50 .* snappy data is damaged"):
        list(tfr.read_records(url))


def test_a_block_past_the_limit_names_its_file(local):
    url = local.put("part", tensorflow(framed([bytes(1000)] * 3000), 1 << 30))
    with (
        tfr.configure(max_record_bytes=1000),
        pytest.raises(tfr.LimitError, match="part: a snappy"),
    ):
        list(tfr.read_records(url))


def test_the_writer_uses_tensorflows_framing(local):
    with tfr.RecordWriter(local.url("part.snappy")) as writer:
        writer.write(b"a")
    assert local.get("part.snappy") == bytes.fromhex("00000013 1140") + framed([b"a"])


@pytest.mark.tensorflow
def test_snappy_files_agree_with_tensorflow(tmp_path):
    import tensorflow as tf

    payloads, ours, theirs = [*PAYLOADS, *noise(3, 700_000)], tmp_path / "a", tmp_path / "b"
    with tfr.RecordWriter(ours, compression="snappy") as writer:
        writer.write_many(payloads)
    assert list(tf.data.TFRecordDataset(ours, "SNAPPY").as_numpy_iterator()) == payloads
    for written in (payloads, payloads[::-1]):
        dataset = tf.data.Dataset.from_tensor_slices(written)
        tf.raw_ops.DatasetToTFRecord(
            input_dataset=dataset._variant_tensor, filename=str(theirs), compression_type="SNAPPY"
        )
        assert list(tfr.read_records(theirs)) == written
