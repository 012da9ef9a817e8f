import numpy as np
import pytest

from tfrecord_fs._operations.statistics.histogram import Histogram
from tfrecord_fs._operations.statistics.sketches import Counts, Frequencies, count_distinct

KINDS = {
    "consecutive": lambda n: np.arange(n),
    "spaced": lambda n: np.arange(n) << 32,
    "whole floats": lambda n: np.arange(n, dtype=np.float32),
    "adjacent floats": lambda n: (np.arange(n, dtype=np.uint32) + 2**29).view(np.float32),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "count", [65, 3000, 45_000, 500_000, pytest.param(10_000_000, marks=pytest.mark.slow)]
)
def test_distinct_is_within_three_percent_whatever_repeats(kind, count):
    frequencies, parts = Frequencies(), np.array_split(KINDS[kind](count), 7)
    for part in [*parts, parts[0], parts[3]]:
        frequencies.add(Counts.of(part, 64), 64)
    assert count_distinct([frequencies]) == pytest.approx(count, rel=0.03)
    assert len(frequencies.kept.values) <= 64


def test_no_count_is_further_from_the_truth_than_the_stated_error():
    values, frequencies = np.random.default_rng(0).zipf(1.1, 50_000), Frequencies()
    for part in np.split(values, 50):
        frequencies.add(Counts.of(part, 32), 32)
    kept = dict(
        zip(frequencies.kept.values.tolist(), frequencies.kept.counts.tolist(), strict=True)
    )
    for value, count in zip(*np.unique(values, return_counts=True), strict=True):
        assert 0 <= count - kept.get(value, 0) <= frequencies.error < 1000


@pytest.mark.parametrize("scale", [1e-44, 1e-30, 0.1, 1, 1e7, 3e35])
@pytest.mark.parametrize("capacity", [4, 1000])
def test_a_histogram_is_exact_at_its_edges_while_its_range_grows(scale, capacity):
    parts = [np.float32(np.arange(-n, n + 1) * scale) for n in (0, 0, 1, 9, 300)]
    histogram = Histogram(Counts.of(parts[0], capacity))
    for part in parts[1:]:
        histogram.add(Counts.of(part, capacity))
    values, bins = np.concatenate(parts).astype(np.float64), histogram.bins()
    assert [x.values for x in bins] == [((x.low <= values) & (values < x.high)).sum() for x in bins]
    assert sum(x.values for x in bins) == len(values)
