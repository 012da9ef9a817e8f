"""TensorFlow reads what we write, and we read what it writes."""

import pytest

import tfrecord_fs as tfr
from tests.support.samples import noise, records

pytestmark = pytest.mark.tensorflow

RECORDS = [*records(20_000, 300), b"", *noise(2, 700_000), b"last"]


@pytest.fixture(scope="module")
def tf():
    return pytest.importorskip("tensorflow")


@pytest.mark.parametrize("payloads", [RECORDS, []], ids=["full", "empty"])
@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB", "SNAPPY"])
def test_tensorflow_reads_ours(tf, local, compression, payloads):
    with tfr.RecordWriter(local.url("a"), compression=compression) as writer:
        writer.write_many(payloads)
    batches = tf.data.TFRecordDataset(local.url("a"), compression).batch(1000)
    assert [record for batch in batches.as_numpy_iterator() for record in batch] == payloads


@pytest.mark.parametrize("flush_every", [10**9, 700])
@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_we_stream_and_seek_in_tensorflows(tf, tmp_path, compression, flush_every):
    with tf.io.TFRecordWriter(str(tmp_path / "a"), compression) as writer:
        for number, record in enumerate(RECORDS, 1):
            writer.write(record)
            if number % flush_every == 0:
                writer.flush()
    assert list(tfr.read_records(tmp_path / "a")) == RECORDS
    dataset = tfr.open_dataset(tmp_path / "a")
    assert [dataset[i] for i in range(-1, -20_000, -331)] == RECORDS[:-20_000:-331]
    assert list(dataset[:]) == RECORDS


def test_its_messages_and_ours_live_side_by_side(tf, local):
    theirs = tf.train.Example()
    theirs.features.feature["a"].float_list.value.extend([1.5, -2])
    with tfr.RecordWriter(local.url("a")) as writer:
        writer.write_many([theirs, {"a": [1.5, -2.0]}])
    assert [tf.train.Example.FromString(r) for r in tfr.read_records(local.url("a"))] == [
        theirs
    ] * 2
    assert tfr.Example.FromString(theirs.SerializeToString()).features.feature.keys() == {"a"}
