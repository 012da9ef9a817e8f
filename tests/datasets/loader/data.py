"""Shards whose records carry their own number, and measures of an order."""

import numpy as np

import tfrecord_fs as tfr
from tests.support.samples import COMPRESS, framed, noise


def payloads(count, size=20, first=0):
    return [b"%08d" % (first + n) + rest for n, rest in enumerate(noise(count, size - 8, first))]


def write(folder, name="a", count=600, shards=4, size=20, codec="none", first=0):
    """Shards as another tool writes them, with their indexes. Returns their glob."""
    records = payloads(count, size, first)
    for shard in range(shards):
        own = records[shard * count // shards : (shard + 1) * count // shards]
        folder.put(f"{name}-{shard:02}", COMPRESS[codec](framed(own)))
    tfr.build_index(folder.url(f"{name}-*"), **folder.options)
    return folder.url(f"{name}-*")


def numbered(folder, *arguments, **options):
    return tfr.open_dataset(write(folder, *arguments, **options), **folder.options)


def ids(batch):
    return [int(payload[:8]) for payload in batch]


def joined(batches):
    return [item for batch in batches for item in batch]


def loader(dataset, batch_size=16, state=None, **options):
    made = tfr.Loader(dataset, batch_size, **{"buffer_bytes": 8000, "collate_fn": ids, **options})
    if state:
        made.load_state_dict(state)
    return made


def traffic(folder):
    """The requests for data since the last call, and their bytes."""
    reads = [x for x in folder.requests() if not (x.is_index or x.is_listing)]
    return len(reads), sum(x.bytes for x in reads)


def clumping(batches, count, shards):
    """Chi-square of each batch's shard counts for a degree of freedom. A uniform shuffle has 1."""
    counts = np.array([np.bincount(np.array(x) * shards // count, None, shards) for x in batches])
    expected = counts.mean(axis=1, keepdims=True)
    return ((counts - expected) ** 2 / expected).sum(axis=1).mean() / (shards - 1)
