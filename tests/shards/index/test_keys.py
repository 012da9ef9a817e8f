"""Keys are extracted and sorted in bulk, and stored as docs/index-format.md says."""

import hashlib
import itertools
import random
import struct
import tracemalloc
import warnings
from array import array
from pathlib import Path

import fsspec
import pytest

import tfrecord_fs as tfr
from tests.support.processes import peak_mib
from tests.support.samples import framed, noise
from tfrecord_fs._formats.framing.kernels import kernels
from tfrecord_fs._shards.index import key_sorting, shard_keys
from tfrecord_fs._shards.index.container import Container, Page, pack


def blake2b(key):
    return int.from_bytes(hashlib.blake2b(key, digest_size=8).digest(), "little")


def encoded(value):
    if value in (None, []):
        return b""
    return b"i%d" % value if isinstance(value, int) else b"b" + value


def write(folder, shards):
    for number, values in enumerate(shards):
        payloads = (tfr.encode_example({"id": value, "n": 1}) for value in values)
        (folder / f"{number}.tfrecord").write_bytes(framed(payloads))


def build(folder):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        tfr.build_index(folder, key="id")
    return " ".join(str(warning.message) for warning in caught)


def opened(path, kind):
    return Container(str(path), kind, Path(path).read_bytes())


def stored_pages(folder):
    container = opened(next(folder.glob("_tfrindex/*.tfrk")), "keys")
    return list(zip(container.keys("keys"), container.pages("keys"), strict=True))


def specified_pages(shards, hash_of=blake2b):
    rows = sorted(
        (hash_of(key), key, file, record)
        for file, values in enumerate(shards)
        for record, key in enumerate(map(encoded, values))
        if key
    )
    pages = [[]]
    for (hashed, _), group in itertools.groupby(rows, lambda row: row[:2]):
        if len(pages[-1]) >= 2048 and hashed != pages[-1][-1][0]:
            pages.append([])
        pages[-1] += list(group)[:2]

    def packed(page):
        hashes, keys, files, records = zip(*page, strict=True)
        numbers = [len(page), *files, *records, *map(len, keys)]
        return hashes[0], struct.pack(f"<{len(numbers)}Q", *numbers) + b"".join(keys)

    return list(map(packed, pages))


KINDS = {
    "sorted integers": lambda n, rng: n - 2500,
    "random integers": lambda n, rng: rng.randrange(-(2**63), 2**63),
    "strings": lambda n, rng: rng.randbytes(rng.choice([0, 3, 9, 200])) if n else bytes(4096),
    "repeated": lambda n, rng: rng.choice([7, rng.randrange(4000)]),
    "missing or empty": lambda n, rng: rng.choice([None, [], b"%d" % n, b"x%d" % n]),
    "both kinds": lambda n, rng: rng.choice([n, b"%d" % n, None]),
}


@pytest.mark.parametrize("run_bytes", [key_sorting.RUN_BYTES, 60_000], ids=["held", "spilled"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_pages_are_those_that_the_format_specifies(tmp_path, monkeypatch, kind, run_bytes):
    monkeypatch.setattr(key_sorting, "RUN_BYTES", run_bytes)
    rng = random.Random(1)
    values = [KINDS[kind](n, rng) for n in range(5000)]
    write(tmp_path, shards := [values[:4096], [], [None], values[4096:]])
    said = build(tmp_path)
    assert stored_pages(tmp_path) == specified_pages(shards)
    keys = sorted(filter(None, map(encoded, values)))
    assert f" {5001 - len(keys):,} of 5,001 records have no 'id'" in said
    repeated = len({a for a, b in itertools.pairwise(keys) if a == b})
    noun = "value" if repeated == 1 else "values"
    assert (f" {repeated:,} {noun} of the key" in said) == bool(repeated)


def test_keys_with_equal_hashes_share_a_page_and_are_not_taken_for_repeats(tmp_path, monkeypatch):
    def weak(key):
        return blake2b(key) % 3

    def hash_slices(*slices):
        return array("Q", map(weak, kernels.slices(*slices))).tobytes()

    monkeypatch.setattr(kernels, "hash_slices", hash_slices)
    monkeypatch.setattr(key_sorting, "RUN_BYTES", 20_000)
    write(tmp_path, shards := [range(3000), [5, 5, *range(3000, 5000)]])
    assert ": 1 value of the key 'id' is in more than one record" in build(tmp_path)
    assert stored_pages(tmp_path) == specified_pages(shards, weak)


@pytest.mark.parametrize("page", [b"", b"\x01\x00\x09\x00i1", b"\xff\xff", b"\x00\x00"])
def test_the_records_give_the_keys_that_follow_a_malformed_page(tmp_path, cache, page):
    write(tmp_path, [range(2100)])
    build(tmp_path)
    next(tmp_path.glob("_tfrindex/*.tfrk")).unlink()
    index = opened(path := tmp_path / "_tfrindex/0.tfrecord.tfri", "index")
    sections = {tag: list(pages) for tag, pages in index.sections().items()}
    sections["keys:id"][1] = Page.of(2048, page)
    path.write_bytes(pack("index", index.facts, sections))
    dataset = tfr.open_dataset(tmp_path / "0.tfrecord", key="id")
    assert [dataset.lookup(n) for n in (0, 2047, 2048, 2099)] == dataset.take([0, 2047, 2048, 2099])


@pytest.mark.parametrize("bad", [[1, 2], [b"a", b"b"], 1.5, [[1]], bytes(4097)])
def test_a_bad_key_among_good_ones_is_named(tmp_path, bad):
    write(tmp_path, [[b"a" if isinstance(bad, bytes) else 1, None, [], bad, 2]])
    with pytest.raises((tfr.SchemaError, tfr.LimitError), match=r"0\.tfrecord: record 3: "):
        build(tmp_path)


@pytest.mark.parametrize("call", [tfr.build_index, tfr.open_dataset])
@pytest.mark.parametrize("key", [["id"], b"id", True])
def test_a_key_that_is_no_name_is_refused_at_once(tmp_path, call, key):
    write(tmp_path, [range(3)])
    with pytest.raises(TypeError, match="key must be the name of one feature"):
        call(tmp_path, key=key)
    assert not (tmp_path / "_tfrindex").exists()


def test_ordinary_keys_are_not_decoded_one_by_one(tmp_path, monkeypatch):
    monkeypatch.delattr(shard_keys, "key_of")
    write(tmp_path, shards := [[1, None], [b"a", b""], [[], 2], [None], [[], None]])
    build(tmp_path)
    assert stored_pages(tmp_path) == specified_pages(shards)


def test_a_full_temporary_folder_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(key_sorting, "RUN_BYTES", 1)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    write(tmp_path, [range(10)])
    with pytest.raises(OSError, match=r"absent.*set TMPDIR"):
        build(tmp_path)
    assert not list(tmp_path.glob("_tfrindex/*.tfrk"))


@pytest.mark.slow
def test_memory_does_not_grow_with_the_keys_and_pandas_is_not_imported(tmp_path):
    import numpy as np

    code = """
        import sys, tfrecord_fs as tfr
        tfr.build_index({!r}, key="id")
        assert "pandas" not in sys.modules
    """
    peaks = []
    for count in (500_000, 2_500_000):
        path = str(tmp_path / f"{count}.tfrecord")
        tfr.write_table({"id": np.random.default_rng(1).integers(2**62, size=count)}, path)
        peaks.append(peak_mib(code.format(path)))
    assert peaks[1] - peaks[0] < 30  # The added keys alone take 100 MB as sorted rows.


@pytest.mark.slow
def test_the_keys_that_an_index_has_are_not_held_while_another_is_added(tmp_path):
    path = tmp_path / "a"
    tfr.write_table({"id": noise(40_000, 1200), "n": range(40_000)}, path)
    tfr.build_index(path, key="id", columns=["n"])
    assert (tmp_path / "_tfrindex/a.tfri").stat().st_size > 40e6
    tracemalloc.start()
    try:
        tfr.build_index(path, key="n")
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()
    assert tfr.build_index(path, key="id", columns=["n"])[0].action == "kept"


def test_a_malformed_key_under_valid_checksums_is_read_again(local):
    (url,) = tfr.write_table({"id": [7]}, local.url("a"))
    tfr.build_index(url, key="id")
    (name,) = [f"_tfrindex/{path.name}" for path in Path(local.path).rglob("*.tfrk")]
    sound = Container(name, "keys", local.get(name))
    page = Page.of(sound.keys("keys")[0], sound.page("keys", 0)[:-1] + b"x")
    local.put(name, pack("keys", sound.facts, {"keys": [page]}))
    with pytest.warns(UserWarning, match="reading the keys again"):
        assert fsspec.filesystem("tfrecord", fo=url, key="id").ls("", detail=False) == ["7"]


@pytest.mark.parametrize("other", [{"key": "n"}, {"columns": ["n"]}], ids=str)
def test_asking_for_a_key_again_restores_it_to_an_index_that_was_replaced(tmp_path, other):
    (url,) = tfr.write_table({"id": [1, 2], "n": [3, 4]}, tmp_path / "a")
    tfr.build_index(url, key="id")
    tfr.build_index(url, force=True, **other)
    assert [tfr.build_index(url, key="id")[0].action for _ in range(2)] == ["built", "kept"]
    assert "keys:id" in opened(tmp_path / "_tfrindex/a.tfri", "index").tags
