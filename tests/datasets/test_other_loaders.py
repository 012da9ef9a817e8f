"""A dataset under PyTorch's and Grain's loaders, which are imported only here."""

import pytest

import tfrecord_fs as tfr
from tests.support.samples import framed

pytestmark = pytest.mark.training
COUNT = 96


def shards_in(folder):
    for shard in range(3):
        ids = range(shard * COUNT // 3, (shard + 1) * COUNT // 3)
        folder.put(f"train-{shard}", framed(tfr.encode_example({"id": i}) for i in ids))
    tfr.build_index(folder.url("train-*"), **folder.options)
    return tfr.open_dataset(folder.url("train-*"), **folder.options)


def ids_of(examples):
    return [example["id"][0] for example in examples]


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_loader_workers_read_a_shuffled_epoch_from_a_bucket(bucket, start):
    from torch.utils.data import DataLoader

    epoch = shards_in(bucket).shuffle(seed=1).map(tfr.decode_example)
    expected = ids_of(epoch)  # The parent's connections are in use before the workers start.
    loader = DataLoader(epoch, 16, num_workers=2, multiprocessing_context=start, timeout=120)
    seen = [i for batch in loader for i in batch["id"][0].tolist()]
    assert seen == expected != sorted(seen) == list(range(COUNT))
    assert ids_of(epoch[:3]) == expected[:3]


def test_a_batch_is_one_take_also_through_map(s3):
    from torch.utils.data import DataLoader

    dataset = shards_in(s3).map(tfr.decode_example)
    s3.requests()
    batches = list(DataLoader(dataset, batch_size=16, collate_fn=ids_of))
    assert batches == [list(range(i, i + 16)) for i in range(0, COUNT, 16)]
    assert len([request for request in s3.requests() if not request.is_index]) == len(batches)


def test_a_dataset_is_a_grain_source(s3):
    import grain

    source = grain.MapDataset.source(shards_in(s3)).shuffle(seed=2).map(tfr.decode_example)
    batches = source.to_iter_dataset(grain.ReadOptions(num_threads=4)).batch(16, batch_fn=ids_of)
    seen = [i for batch in batches for i in batch]
    assert seen != sorted(seen) == list(range(COUNT))


@pytest.mark.parametrize("workers", [0, 1])
def test_grains_loader_resumes_from_a_checkpoint_on_a_reopened_dataset(s3, workers):
    import grain
    from absl import flags

    flags.FLAGS.mark_as_parsed()  # Grain's workers read flags, which `absl.app` would parse.

    def iterator(dataset):
        sampler = grain.samplers.IndexSampler(COUNT, shuffle=True, num_epochs=1, seed=3)
        source = dataset.map(tfr.decode_example)
        return iter(grain.DataLoader(data_source=source, sampler=sampler, worker_count=workers))

    first = iterator(shards_in(s3))
    seen = ids_of(next(first) for _ in range(40))
    state, rest = first.get_state(), ids_of(first)
    resumed = iterator(tfr.open_dataset(s3.url("train-*"), **s3.options))
    resumed.set_state(state)
    assert ids_of(resumed) == rest
    assert sorted(seen + rest) == list(range(COUNT))
