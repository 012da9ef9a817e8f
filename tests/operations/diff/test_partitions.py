"""`diff` counts the values of `key=value` folders as part of the records."""

import tfrecord_fs as tfr
from tfrecord_fs._operations.diff.comparison import compare
from tfrecord_fs._shards.sources.opening import open_source


def by_day(folder, days):
    tfr.write_table({"id": range(len(days)), "day": days}, folder, partition_on="day")
    return open_source(folder)


def test_a_record_in_another_partition_is_a_changed_record(tmp_path):
    a = by_day(tmp_path / "a", ["mon", "tue", None, "tue"])
    same = compare(a, by_day(tmp_path / "copy", ["mon", "tue", None, "tue"]))
    assert (same.removed.count, same.added.count) == (0, 0)
    b = by_day(tmp_path / "b", ["tue", "mon", None, "tue"])
    assert compare(a, b).removed.count == 2
    changed = compare(a, b, key="id").changed.listed
    assert {x.key: list(x.features) for x in changed} == {0: ["day"], 1: ["day"]}


def test_two_single_partitions_are_compared_by_their_records_alone(tmp_path):
    result = compare(by_day(tmp_path / "a", ["mon"]), by_day(tmp_path / "b", ["tue"]))
    assert (result.removed.count, result.added.count) == (0, 0)
