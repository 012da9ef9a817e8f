"""`verify` covers what is stored beside a shard's index."""

import tfrecord_fs as tfr
from tests.support.samples import flip


def test_verify_reports_damaged_columns_but_not_deleted_ones(local):
    (url,), name = tfr.write_table({"id": [1, 2]}, local.url("a")), "_tfrindex/a.parquet.tfri"
    tfr.build_index(url, columns=True)
    assert tfr.verify(url).ok
    local.put(name, flip(local.get(name), 10))
    (report,) = tfr.verify(url).files
    assert report.index == "damaged"
    assert "a.parquet.tfri" in str(report.errors[0])
    local.remove(name)
    assert tfr.verify(url).ok


def test_verify_reports_damaged_keys_in_an_index(local):
    (url,), name = tfr.write_table({"id": [1, 2]}, local.url("a")), "_tfrindex/a.tfri"
    tfr.build_index(url, key="id")
    index = local.get(name)
    local.put(name, flip(index, len(index) - 1))  # The keys are the last section.
    assert tfr.verify(url).files[0].index == "damaged"
