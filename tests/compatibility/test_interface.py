"""The names, signatures, flags and exit statuses that each release documented still exist."""

import contextlib
from pathlib import Path
from typing import Required, TypedDict, Unpack

import fsspec
import pytest

import tfrecord_fs as tfr
from tests.compatibility.breaks import DELIBERATE_BREAKS
from tests.compatibility.interface import broken_promises, describe, from_text, parameters_of

RECORDED = sorted(Path(__file__).parent.glob("releases/*/interface.txt"))
READING = {
    "compression": "infer",
    "storage_options": None,
    "filesystem": None,
    "on_error": "raise",
    "progress": None,
    "checksums": True,
}


class Storage(TypedDict, total=False):
    filesystem: object


class Reading(Storage, total=False):
    limit: int
    split: Required[str]


def test_the_documented_interface_of_each_release_is_kept_but_for_deliberate_breaks(tmp_path):
    with contextlib.chdir(tmp_path):
        current = describe()
    broken = {x for path in RECORDED for x in broken_promises(from_text(path.read_text()), current)}
    assert broken == set(DELIBERATE_BREAKS)


def test_the_changelog_mentions_each_deliberate_break():
    changelog = Path(__file__).parents[2] / "CHANGELOG.md"
    assert [
        x for x, phrase in DELIBERATE_BREAKS.items() if phrase not in changelog.read_text()
    ] == []


@pytest.mark.parametrize("annotation", [Unpack[Reading], "Unpack[Reading]"])
def test_the_keys_of_unpacked_options_count_as_keyword_parameters(annotation):
    def read(**options: annotation): ...

    assert parameters_of(read) == ["keyword filesystem=...", "keyword limit=...", "keyword split"]


@pytest.mark.parametrize(
    ("released", "current", "is_broken"),
    [
        (["parameter 0 a"], ["parameter 0 a=1", "keyword b=2"], False),
        (["keyword a=1"], ["parameter 0 a=1"], False),
        (["keyword a=..."], ["keyword a=None"], False),
        (["keyword a=None"], ["keyword a=..."], False),
        (["positional 0"], ["parameter 0 a"], False),
        (["option --key"], ["repeatable option --key"], False),
        (["repeatable option -o"], ["option -o"], True),
        (["parameter 0 a"], ["parameter 0 b"], True),
        (["parameter 0 a"], ["keyword a"], True),
        (["parameter 0 a=1"], ["parameter 0 b=1", "parameter 1 a=1"], True),
        (["keyword a=1"], ["keyword a=2"], True),
        (["keyword a=1"], ["keyword a"], True),
        ([], ["keyword a"], True),
        (["flag --json"], ["flag --json", "requires --key"], True),
        (["exits with 1"], ["exits with 2"], True),
    ],
)
def test_the_interface_check_accepts_additions_and_reports_changes(released, current, is_broken):
    assert bool(broken_promises({"f": released}, {"f": current})) == is_broken


def test_table_readers_accept_the_shared_reading_options(local):
    (url,) = tfr.write_table({"id": [1, 2]}, local.url("a"))
    assert tfr.read_table(url, **READING)["id"].to_pylist() == [1, 2]
    assert tfr.read_batches(url, **READING).read_all()["id"].to_pylist() == [1, 2]
    assert tfr.read_pandas(url, **READING).id.tolist() == [1, 2]
    indexes = {"index_url": None, "index_storage_options": None}
    assert tfr.read_dask(url, **indexes, **READING).id.compute().tolist() == [1, 2]
    assert tfr.infer_schema(url, **READING).names == ["id"]
    assert tfr.convert(url, local.url("b"), **READING) == [local.url("b")]


def test_the_filesystem_passes_options_on_to_open_dataset(local):
    (url,) = tfr.write_table({"id": [1, 2]}, local.url("a"))
    opening = {"index_url": local.url("indexes"), "index_storage_options": None, "split": None}
    opening |= {key: value for key, value in READING.items() if key != "checksums"}
    assert fsspec.filesystem("tfrecord", fo=url, **opening).ls("", detail=False) == ["0", "1"]


def test_the_settings_keep_their_names(tmp_path):
    settings = {"concurrency": 3, "read_ahead_bytes": 4096, "threads": 5, "cache_dir": tmp_path}
    settings |= {"stall_seconds": 1.5, "retry_seconds": 2.5, "fsync": True}
    settings |= {"max_record_bytes": 99, "max_features": 7}
    with tfr.configure(**settings) as change:
        assert [name for name, x in settings.items() if f"{name}={x!r}" not in repr(change)] == []
