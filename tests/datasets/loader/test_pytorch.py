"""The loader under real PyTorch: worker processes, torchdata and two ranks."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import tfrecord_fs as tfr
from tests.datasets.loader.data import ids, joined, loader, numbered, write
from tests.support.processes import python

pytestmark = [
    pytest.mark.training,
    pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:'set_vital'"),
]
ALL = list(range(600))


def in_workers(made, workers, kind=None, **options):
    from torch.utils.data import DataLoader

    return (kind or DataLoader)(made.to_torch(), batch_size=None, num_workers=workers, **options)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_persistent_workers_follow_the_epoch_and_a_loaded_state(s3, start, tmp_path):
    dataset = tfr.open_dataset(write(s3), data_cache=tmp_path / "cached", **s3.options)
    made = loader(dataset, collate_fn=list)
    batches = in_workers(made, 2, multiprocessing_context=start, persistent_workers=True)
    first = list(batches)
    state = made.state_dict(batches=7)
    made.set_epoch(1)
    second = list(batches)
    assert len(first) == len(second) == len(batches) == len(made)
    assert first != second
    assert sorted(ids(joined(first))) == sorted(ids(joined(second))) == ALL
    made.load_state_dict(state)
    assert list(batches) == first[7:]
    assert list(batches) == second


def test_another_number_of_workers_goes_on_without_a_repeat(local):
    dataset, seen, state = numbered(local), [], None
    for workers, count in (2, 5), (3, 7), (0, 4), (1, None):
        made = loader(dataset, state=state)
        batches = in_workers(made, workers)
        taken = list(itertools.islice(batches, count))
        seen, state = seen + joined(taken), made.state_dict(batches=len(taken))
    assert sorted(seen) == sorted(joined(batches)) == ALL
    assert made.epoch == 1


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stateful_data_loader_resumes_exactly(local, workers):
    from torchdata.stateful_dataloader import StatefulDataLoader

    dataset = numbered(local, count=100)

    def stateful(epoch):
        made = loader(dataset)
        made.set_epoch(epoch)
        return made, in_workers(made, workers, StatefulDataLoader)

    _, batches = stateful(1)
    expected, states = zip(*((batch, batches.state_dict()) for batch in batches), strict=True)
    at_boundary, following = batches.state_dict(), list(stateful(2)[1])
    for done in 3, 6, 7:
        made, resumed = stateful(1)
        resumed.load_state_dict(states[done - 1])
        assert tuple(resumed) == expected[done:]
        made.set_epoch(2)
        assert list(resumed) == following
    _, resumed = stateful(2)
    resumed.load_state_dict(at_boundary)
    assert list(resumed) == following


def test_a_workers_error_reaches_the_caller(local):
    batches = in_workers(loader(numbered(local)), 2)
    local.put("a-01", b"replaced")
    with pytest.raises(tfr.StaleIndexError, match="a-01: it was replaced"):
        list(batches)
    with pytest.raises(tfr.CorruptRecordError):
        list(in_workers(loader(numbered(local, "b").map(tfr.decode_example)), 1))


def test_two_ranks_under_gloo_stay_in_step(local, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    code = """
        import json, sys, torch, torch.distributed as dist, tfrecord_fs as tfr
        url, meeting, rank = sys.argv[1:]
        dist.init_process_group("gloo", f"file://{meeting}", rank=int(rank), world_size=2)
        loader = tfr.Loader(tfr.open_dataset(url).map(lambda x: int(x[:8])), 20, buffer_bytes=8000)
        seen, total = [], 0
        for batch in torch.utils.data.DataLoader(loader.to_torch(), batch_size=None, num_workers=2):
            dist.all_reduce(count := torch.tensor(len(batch)))
            seen, total = seen + batch, total + int(count)
        print(json.dumps([seen, total, loader.state_dict(batches=3)]))
        dist.destroy_process_group()
    """
    url = write(local, count=201)
    with ThreadPoolExecutor(2) as pool:
        outputs = pool.map(lambda rank: python(code, url, tmp_path / "meeting", rank), [0, 1])
        seen, totals, states = zip(*map(json.loads, outputs), strict=True)
    assert sorted(joined(seen)) == list(range(201))
    assert (totals, states[0]) == ((201, 201), states[1])
