import collections
import gzip
import math
import random

import numpy as np
import pytest

import tfrecord_fs as tfr
from tests.support.samples import framed
from tfrecord_fs._formats.example import mixed as columns
from tfrecord_fs._formats.example.format import EXAMPLES
from tfrecord_fs._formats.example.payloads import RecordRef, pack
from tfrecord_fs._operations.diff import matching
from tfrecord_fs._operations.diff.comparison import compare
from tfrecord_fs._operations.diff.fingerprints import combined, hashed_columns
from tfrecord_fs._operations.statistics.hashing import Hasher
from tfrecord_fs._shards.sources.opening import open_source


def encoded(record):
    return record if isinstance(record, bytes) else tfr.encode_example(record)


@pytest.fixture
def diff(tmp_path):
    """Compares two lists of records. B is in two shards, of which one is compressed."""

    def run(a, b, **options):
        a, b = list(map(encoded, a)), list(map(encoded, b))
        (tmp_path / "a").write_bytes(framed(a))
        (tmp_path / "b0").write_bytes(gzip.compress(framed(b[:1])))
        (tmp_path / "b1").write_bytes(framed(b[1:]))
        return compare(open_source(tmp_path / "a"), open_source(f"{tmp_path}/b?"), **options)

    return run


def field(number, body):
    return bytes([number << 3 | 2, len(body)]) + body


def example(**features):
    entries = (field(1, field(1, k.encode()) + field(2, v)) for k, v in features.items())
    return field(1, b"".join(entries))


def steps(*features):
    entry = field(1, b"x") + field(2, b"".join(field(1, feature) for feature in features))
    return field(2, field(1, entry))


ONE, TEXT = field(3, field(1, b"\1")), field(1, field(1, b"a"))
ALL_DIFFERENT = [
    *({"x": x} for x in (0, 1, 0.0, -0.0, 1.0, math.nan, b"", b"\0", b"\1", b"\0" * 8, b"\0" * 9)),
    *({"x": x} for x in ([1, 2], [2, 1], [0, 0], [[1], [2]], [[1, 2]], [[2], [1]], [[1]])),
    *({"x": x} for x in (["ab", "c"], ["a", "bc"], "a" * 64, "a" * 65, "a" * 3000 + "b")),
    *({"x": x} for x in ("a" * 3001, "12345678abcdefgh", "abcdefgh12345678")),
    *({}, {"y": 1}, {"x": 1, "y": 2}, {"x": 2, "y": 1}),
    *(example(x=feature) for feature in (b"", field(1, b""), field(2, b""), field(3, b""))),
    *(steps(), steps(b""), steps(field(3, b"")), steps(ONE, b""), steps(b"", ONE)),
    *(example(x=ONE + field(9, b"a")), example(x=ONE + field(9, b"b"))),
    *(steps(ONE, TEXT), steps(TEXT, ONE), example(x=ONE) + steps(ONE)),
    *(example(x=ONE) + field(9, b"a"), example(x=ONE) + field(9, b"b"), b"\xff1", b"\xff2"),
]


def test_a_fingerprint_depends_on_all_of_its_record_and_on_nothing_else(monkeypatch):
    def fingerprints(records):
        sums = np.zeros((2, len(records)), np.uint64)
        parts = [pack(list(map(encoded, records)))]
        for column, hashes in hashed_columns(Hasher(2, 7), EXAMPLES, parts, RecordRef):
            sums[:, column.rows] += hashes
        return [combined(sums[:, [row]]) for row in range(len(records))]

    alone = [fingerprints([record])[0] for record in ALL_DIFFERENT]
    assert len(set(alone)) == len(ALL_DIFFERENT)
    assert fingerprints(ALL_DIFFERENT) == alone
    assert fingerprints(ALL_DIFFERENT[::-1]) == alone[::-1]
    monkeypatch.setattr(columns, "kernels", None)
    assert fingerprints(ALL_DIFFERENT) == alone


def test_sharding_compression_order_and_encoding_make_no_difference(diff):
    unpacked = field(3, b"\x08\x01")
    a = [example(x=ONE, y=TEXT), example(x=ONE), example(x=ONE, y=TEXT), b"", *ALL_DIFFERENT]
    overwritten = example(x=TEXT, y=TEXT) + example(x=ONE)
    b = [example(y=TEXT, x=ONE), example(x=unpacked), overwritten, example(), *ALL_DIFFERENT]
    assert diff(a, b, ordered=True).same
    assert diff(a, b[::-1]).same
    unknown = ONE + field(9, b"a")
    assert diff([example(x=unknown, y=TEXT)], [example(y=TEXT, x=unknown)]).same


def test_order_counts_only_when_asked(diff):
    a = [{"x": x} for x in range(5)]
    found = diff(a, [a[0], a[3], a[2], a[1], a[4]], ordered=True)
    assert (found.same, found.misplaced, found.first_misplaced) == (False, 2, 1)
    assert (found.unchanged, found.features) == (5, {})
    assert diff(a, a[:3], ordered=True).first_misplaced == 3
    assert diff([], [], ordered=True).same


def test_values_swapped_between_records_are_a_difference(diff):
    a, b = [{"id": 1, "x": 1}, {"id": 2, "x": 2}], [{"id": 1, "x": 2}, {"id": 2, "x": 1}]
    assert (diff(a, b).removed.count, diff(a, b).features) == (2, {})
    assert diff(a, b, key="id").features == {"x": (2, 2)}


def test_a_key_names_the_added_removed_and_changed_records(diff):
    a = [{"id": f"k{i}", "x": i, "same": 1} for i in range(10)]
    b = [*a[1:7], {"id": "k7", "x": [7] * 99, "same": 1, "new": "a"}, *a[8:], {"id": "k10"}]
    found = diff(a, b, key="id")
    assert found.to_json()["listed"] == {
        "removed": [{"key": "k0", "a": 0}],
        "added": [{"key": "k10", "b": 9}],
        "changed": [{"key": "k7", "a": 7, "b": 6, "features": ["new", "x"]}],
    }
    changes = {"new": (None, [b"a"]), "x": ([7], [7] * 8 + ["<99 values in all>"])}
    assert found.changed.listed[0].features == changes
    assert (
        found.features == diff(a, b, key="id", listed=0).features == {"new": (0, 1), "x": (10, 9)}
    )


def test_a_record_without_the_key_is_named(diff):
    with pytest.raises(ValueError, match=r"record 1 of .*b1 has no feature 'id'"):
        diff([{"id": 1}], [{"id": 1}, {"id": 2}, {"x": 3}], key="id")


@pytest.mark.parametrize("keys", [1, 3, 200])
@pytest.mark.sweep
def test_counts_are_those_of_multisets_when_partitions_overflow(diff, monkeypatch, keys):
    monkeypatch.setattr(matching, "HELD_ENTRIES", 16)
    rng = random.Random(keys)
    a, b = ([(rng.randrange(keys), rng.randrange(3)) for _ in range(n)] for n in (400, 380))
    only_a, only_b = (
        collections.Counter(
            key for key, _ in (collections.Counter(x) - collections.Counter(y)).elements()
        )
        for x, y in ((a, b), (b, a))
    )
    sides = [[{"id": key, "x": x} for key, x in side] for side in (a, b)]
    plain, keyed = diff(*sides), diff(*sides, key="id", listed=5)
    assert (plain.removed.count, plain.added.count) == (only_a.total(), only_b.total())
    expected = [only_a - only_b, only_b - only_a, only_a & only_b]
    assert [x.count for x in keyed.changes.values()] == [x.total() for x in expected]
    assert all(a[x.a][0] == b[x.b][0] == x.key and a[x.a] != b[x.b] for x in keyed.changed.listed)


def test_hashes_that_share_their_first_word_are_not_paired():
    matcher = matching.Matcher(3)
    matcher.add(0, np.array([[5, 1, 0], [5, 2, 1]], np.uint64))
    matcher.add(1, np.array([[5, 3, 0], [5, 1, 1]], np.uint64))
    (matches,) = matcher.matches()
    assert [entries[:, 2].tolist() for entries in matches] == [[0], [1], [1], [0]]


def test_records_with_one_key_are_paired_in_their_order(diff):
    a, b = ([{"id": 1, "n": i, "side": side} for i in range(30)] for side in "ab")
    result = diff(a, b, key="id")
    assert [(x.a, x.b) for x in result.changed.listed] == [(i, i) for i in range(30)]
    assert list(result.features) == ["side"]


def test_values_that_move_between_records_with_one_key_are_a_changed_feature(diff):
    a, b = ([{"id": 1, "x": i, "y": i ^ side} for i in range(2)] for side in (0, 1))
    assert list(diff(a, b, key="id", listed=0).features) == ["y"]


def test_a_feature_named_like_other_payloads_is_not_such_a_payload(diff):
    named = example(__record=field(1, field(1, b"\xffjunk")))
    assert not diff([b"\xffjunk"], [named]).same


@pytest.mark.parametrize("count", [1, 28])
def test_a_signalling_nan_keeps_its_bits_without_the_kernels(diff, monkeypatch, count):
    monkeypatch.setattr(columns, "kernels", None)
    signalling, quiet = (field(2, field(1, b"\1\0%c\x7f" % x * count)) for x in (0x80, 0xC0))
    assert not diff([example(x=signalling)], [example(x=quiet)]).same
    assert not diff([steps(signalling)], [steps(quiet)]).same
