"""When a loader moves on to the next epoch, which rank it reads for, and what its errors say."""

import itertools
import pickle
import sys
import types

import pytest

import tfrecord_fs as tfr
from tests.datasets.loader.data import joined, loader, numbered
from tfrecord_fs._datasets.loader.iterator import BatchIterator


def epoch(dataset, number):
    made = loader(dataset)
    made.set_epoch(number)
    return list(made)


def test_a_whole_pass_leads_into_the_next_epoch_and_a_look_does_not(local):
    made = loader(dataset := numbered(local))
    next(iter(made))
    assert list(itertools.islice(made, len(made))) == epoch(dataset, 0)
    assert (made.epoch, list(made), made.epoch) == (0, epoch(dataset, 1), 1)
    made.set_epoch(1)
    assert [list(made), list(made)] == [epoch(dataset, 1), epoch(dataset, 2)]
    unshuffled = loader(dataset, shuffle=False)
    assert (list(unshuffled), list(unshuffled), unshuffled.epoch)[2] == 0


def test_workers_agree_on_the_epoch_however_late_each_starts(local):
    made = loader(numbered(local, count=64))

    def run(worker, count=None):
        batches = BatchIterator(made._epochs, made._progress, worker, 2)
        return joined(itertools.islice(batches, count)), made.epoch

    assert [run(0, 1)[1], run(1)[1]] == [0, 0]
    for expected, order in enumerate([(0, 1), (1, 0), (1, 0)]):
        parts, epochs = zip(*map(run, order), strict=True)
        assert (sorted(joined(parts)), epochs) == (list(range(64)), (expected, expected))


def test_a_loader_made_before_the_process_group_reads_its_ranks_part(local, monkeypatch):
    dataset, group = numbered(local), []
    distributed = types.SimpleNamespace(
        is_available=lambda: True,
        is_initialized=lambda: bool(group),
        get_rank=lambda: 1,
        get_world_size=lambda: 2,
    )
    monkeypatch.setitem(sys.modules, "torch.distributed", distributed)
    made = loader(dataset)
    made.set_epoch(3)
    group.append("started")
    for_a_worker = pickle.dumps(made)
    group.clear()
    expected = loader(dataset, rank=1, world_size=2)
    expected.set_epoch(3)
    assert list(made) == list(pickle.loads(for_a_worker)) == list(expected)


def test_a_checkpoint_needs_no_request(s3):
    made = loader(numbered(s3))
    s3.requests()
    made.load_state_dict(made.state_dict())
    assert not s3.requests()


def fail_at_777(item):
    return 1 / (item["id"][0] - 777)


@pytest.mark.parametrize("junk", [b"\xff\xff junk", {"id": [1, 2]}, {"other": 1}])
def test_an_error_names_the_record_and_its_file(tmp_path, junk):
    with tfr.RecordWriter(tmp_path / "shard") as writer:
        writer.write_many({"id": n} if n != 777 else junk for n in range(1000))
    dataset, specs = tfr.open_dataset(tmp_path / "shard"), {"id": tfr.FixedLenFeature([], "int64")}
    with pytest.raises(tfr.TFRecordError, match=r"record 777 of .*shard"):
        list(tfr.Loader(dataset, collate_fn=lambda x: tfr.parse_examples(x[::-1], specs)))
    if isinstance(junk, bytes):
        with pytest.raises(tfr.CorruptRecordError, match=r"record 777 of .*shard"):
            list(tfr.Loader(dataset.map(tfr.decode_example)))


def test_the_error_of_a_users_function_keeps_its_type_and_names_the_record(tmp_path):
    tfr.write_table({"id": range(1000)}, tmp_path / "shard")
    decoded = tfr.open_dataset(tmp_path / "shard").map(tfr.decode_example)
    mapped = decoded.map(fail_at_777)
    transforming = tfr.Loader(decoded, transform=lambda item, rng: fail_at_777(item))
    for run in tfr.Loader(mapped), transforming, mapped[700:], map(mapped.__getitem__, [777]):
        with pytest.raises(ZeroDivisionError, match=r"record 777 of .*shard"):
            list(run)
