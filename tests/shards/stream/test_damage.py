"""Damaged files: skipping, `verify` and `repair`."""

import bz2
import gzip
import io
import json
import lzma
import random
import zipfile
import zlib

import pytest

import tfrecord_fs as tfr
from tests.support.samples import flip, framed, header, noise, records

RECORDS = records(20_000, 400)
DATA = framed(RECORDS)


def salvage(url, **options):
    errors = []
    kept = list(tfr.read_records(url, on_error=errors.append, **options))
    known = set(kept)
    assert kept == [record for record in RECORDS if record in known]
    return kept, errors


def written(folder, codec):
    with tfr.RecordWriter(folder.url("a"), compression=codec) as writer:
        writer.write_many(RECORDS)
    return folder.get("a")


def test_skip_warns_with_the_place_and_size(store):
    start = len(framed(RECORDS[:9000]))
    url = store.put("a", flip(DATA, start + 30))
    store.put("b", framed([b"next file"]))
    with pytest.warns(
        UserWarning, match=f"{url}: record 9,000 at byte {start:,}.*skipped"
    ) as caught:
        kept = list(tfr.read_records(store.url(), on_error="skip", **store.options))
    assert kept == [*RECORDS[:9000], *RECORDS[9001:], b"next file"]
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.slow
@pytest.mark.parametrize("codec", ["gzip", "zlib"])
@pytest.mark.parametrize("kind", ["bit", "zeros", "inserted", "removed"])
def test_damage_in_our_compressed_files_costs_at_most_two_spans(memory, codec, kind):
    sound, rng = written(memory, codec), random.Random(kind)
    for _ in range(8):
        at = rng.randrange(20, len(sound) - 5000)
        damaged = {
            "bit": flip(sound, at, rng.randrange(8)),
            "zeros": sound[:at] + bytes(4096) + sound[at + 4096 :],
            "inserted": sound[:at] + rng.randbytes(50) + sound[at:],
            "removed": sound[:at] + sound[at + 50 :],
        }[kind]
        kept, errors = salvage(memory.put("a", damaged))
        assert errors
        assert len(DATA) - len(framed(kept)) <= 2 * 256 * 1024


def broken_stream():
    """Half of the records, a block of no valid type, and the rest."""
    deflater, half = zlib.compressobj(wbits=31), len(framed(RECORDS[:10_000]))
    first = deflater.compress(DATA[:half]) + deflater.flush(zlib.Z_SYNC_FLUSH)
    rest = deflater.compress(DATA[half:]) + deflater.flush()
    return first + rest, first + b"\x07" + rest[1:]


def test_with_no_point_to_resume_at_all_before_is_kept_and_the_rest_is_called_lost(memory):
    kept, (error,) = salvage(memory.put("a", broken_stream()[1]))
    assert kept == RECORDS[:10_000]
    assert "the rest of the file is lost" in str(error)


def test_an_index_gives_points_to_resume_at(memory):
    sound, damaged = broken_stream()
    tfr.build_index(memory.put("a", sound))
    kept, _ = salvage(memory.put("a", damaged))
    assert kept[:10_000] == RECORDS[:10_000]
    assert kept[-6000:] == RECORDS[-6000:]


def test_the_member_after_a_damaged_one_is_read(memory):
    first, second = (gzip.compress(framed(half)) for half in (RECORDS[:500], RECORDS[500:]))
    for damaged in (flip(first, -6), flip(first, -2), first[:10] + b"\x07" + first[11:]):
        kept, errors = salvage(memory.put("a", damaged + second))
        assert kept[-19_500:] == RECORDS[500:]
        assert len(errors) == 1


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress, lzma.compress, bz2.compress])
@pytest.mark.parametrize("lost", [1, 2])
def test_a_member_that_was_zeroed_is_reported(memory, compress, lost):
    parts = [RECORDS[start : start + 50] for start in (0, 50, 100)]
    members = [compress(framed(part)) for part in parts]
    members[lost] = bytes(len(members[lost]))
    del parts[lost]
    url = memory.put("a", b"".join(members))
    kept, (error,) = salvage(url)
    assert kept == parts[0] + parts[1]
    assert "zero-filled" in str(error)
    with pytest.raises(tfr.CorruptRecordError, match="zero-filled"):
        list(tfr.read_records(url))
    with pytest.raises(tfr.TFRecordError, match=r"zero-filled|not read at random"):
        tfr.build_index(url)


def test_damage_at_a_flush_stops_indexing_with_our_own_error(memory):
    deflater = zlib.compressobj(wbits=31)
    spans = (DATA[at : at + 32768] for at in range(0, 12 * 32768, 32768))
    parts = [deflater.compress(span) + deflater.flush(zlib.Z_SYNC_FLUSH) for span in spans]
    for i in range(1, len(parts)):
        url = memory.put("a", b"".join([*parts[:i], b"\x07", *parts[i:]]))
        with pytest.raises(tfr.CorruptRecordError, match=f"{url}.*gzip data is damaged"):
            tfr.build_index(url)


@pytest.mark.parametrize("codec", ["bz2", "xz"])
def test_a_damaged_end_of_another_codec_costs_at_most_8_kib(memory, codec):
    with tfr.RecordWriter(memory.url("a"), compression=codec) as writer:
        writer.write_many(RECORDS[:1000])
    kept, errors = salvage(memory.put("a", flip(memory.get("a"), -2)))
    assert errors
    assert len(framed(RECORDS[len(kept) + 1 : 1000])) <= 8192


def test_verify_reports_each_file(bucket, cli):
    bucket.put("a", DATA)
    bucket.put("b", flip(gzip.compress(framed(RECORDS[:9])), -6))
    bucket.put("c", flip(flip(framed(RECORDS[:9]), 20), -20))
    bucket.put("d", header(2**60))
    tfr.build_index(bucket.url("a"), **bucket.options)
    report = tfr.verify(bucket.url(), **bucket.options)
    found = [(file.ok, file.records, len(file.errors), file.index) for file in report.files]
    assert found == [
        (True, 20_000, 0, "sound"),
        (False, 9, 1, "none"),
        (False, 7, 2, "none"),
        (False, 0, 1, "none"),
    ]
    result = cli("verify", bucket.url(), "--json", folder=bucket)
    document = json.loads(result.stdout)
    assert (result.exit_code, document["ok"], document["records"]) == (1, False, 20_016)
    assert [error["record"] for error in document["files"][2]["errors"]] == [0, 8]
    assert cli("verify", bucket.url("a"), folder=bucket).exit_code == 0


def test_verify_checks_the_index(memory):
    url = memory.put("a", framed([b"a", b"bb", *RECORDS]))
    tfr.build_index(url)
    sound = memory.get("_tfrindex/a.tfri")
    memory.put("_tfrindex/a.tfri", flip(sound, -9))
    assert (tfr.verify(url).ok, tfr.verify(url).files[0].index) == (False, "damaged")
    memory.put("_tfrindex/a.tfri", sound)
    memory.put("a", framed([b"a", b"bb", RECORDS[1], RECORDS[0], *RECORDS[2:]]))
    assert (tfr.verify(url).ok, tfr.verify(url).files[0].index) == (True, "stale")
    tfr.build_index(url, adopt=True)  # The spot check misses the swap.
    assert "does not fit its file" in str(tfr.verify(url).errors[0])


def test_repair_copies_the_intact_records_and_leaves_its_source(writable, cli):
    damaged = flip(framed(RECORDS[:50]), 20)[:-3]
    url = writable.put("a", damaged)
    report = tfr.repair(url, writable.url("b.gz"), **writable.options)
    assert (report.records, [error.record for error in report.errors]) == (48, [0, 49])
    assert gzip.decompress(writable.get("b.gz")) == framed(RECORDS[1:49])
    result = cli("repair", url, writable.url("c"), folder=writable)
    assert (result.exit_code, result.stderr.count("skipped")) == (0, 2)
    with pytest.raises(ValueError, match="is the source"):
        tfr.repair(url, url, **writable.options)
    assert (writable.get("a"), writable.get("c")) == (damaged, framed(RECORDS[1:49]))


def test_repair_refuses_a_link_to_its_source_and_a_file_without_records(tmp_path):
    (tmp_path / "a").write_bytes(b"PAR1" + noise(1, 100)[0])
    (tmp_path / "link").symlink_to("a")
    with pytest.raises(ValueError, match="is the source"):
        tfr.repair(tmp_path / "a", tmp_path / "link")
    with pytest.raises(tfr.CorruptRecordError, match="Parquet"):
        tfr.repair(tmp_path / "a", tmp_path / "b")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "link"]


def test_checksums_written_as_zeros_are_read_and_mended_on_request(local, cli):
    payloads = [*RECORDS[:100], bytes(376)][::-1]
    url = local.put(
        "a", b"".join(len(r).to_bytes(8, "little") + bytes(4) + r + bytes(4) for r in payloads)
    )
    with pytest.raises(tfr.CorruptRecordError, match="checksums=False"):
        list(tfr.read_records(url))
    assert list(tfr.read_records(url, checksums=False)) == payloads
    assert cli("repair", url, local.url("b"), "--no-checksums").exit_code == 0
    assert local.get("b") == framed(payloads)


def test_an_eight_byte_payload_is_not_taken_for_a_header(local):
    payloads = [n.to_bytes(8, "little") for n in (5, 2**35, 70, 2**33, 9, 0, 24, 3)]
    for at in range(0, 24 * 7, 24):
        data = framed(payloads)
        url = local.put("a", data[:at] + b"x" * 11 + data[at + 11 : at + 24] + data[at + 24 :])
        kept = list(tfr.read_records(url, on_error=[].append))
        assert kept == payloads[: at // 24] + payloads[at // 24 + 1 :]


@pytest.mark.parametrize("base", [0, 10**8, 2**35])
def test_a_file_of_eight_byte_payloads_is_recovered(memory, base):
    payloads = [(base + n).to_bytes(8, "little") for n in range(3000)]
    data, rng = framed(payloads), random.Random(base)
    for _ in range(60):
        start = rng.randrange(240, 480)
        end = start + rng.choice([0, 12, 36, 41])
        damaged = data[:start] + rng.choice([bytes(end - start), b"x" * 16, b""]) + data[end:]
        kept = list(tfr.read_records(memory.put("a", flip(damaged, -2)), on_error=[].append))
        assert set(payloads[: start // 24] + payloads[end // 24 + 1 : -1]) <= set(kept)


@pytest.mark.parametrize("base", [100, 10**8, 2**35])
def test_twelve_removed_bytes_invent_no_record_among_eight_byte_payloads(base):
    payloads = [(base + n).to_bytes(8, "little") for n in range(8)]
    data = framed(payloads)
    for at in range(len(data) - 11):
        damaged, errors, strict = data[:at] + data[at + 12 :], [], []
        kept = list(tfr.read_records(io.BytesIO(damaged), on_error=errors.append))
        with pytest.raises(tfr.TFRecordError):
            strict.extend(tfr.read_records(io.BytesIO(damaged)))
        assert errors
        assert strict == payloads[: len(strict)]
        assert kept == [payload for payload in payloads if payload in kept]
        assert set(payloads[: at // 24] + payloads[(at + 11) // 24 + 1 :]) <= set(kept)


def test_records_that_repeat_by_themselves_are_all_kept(memory):
    labels = [b"label %d" % (n % 10) for n in range(20_000)]
    damaged = flip(flip(framed(labels), 14), 23 * 40 + 14)
    first = flip(gzip.compress(framed(labels[:10])), -6)
    url = memory.put("a", first + gzip.compress(damaged))
    kept = list(tfr.read_records(url, on_error=[].append))
    assert kept == labels[:10] + labels[1:40] + labels[41:]


def test_damage_to_the_first_bytes_does_not_hide_the_codec(memory):
    sound = written(memory, "gzip")
    for damaged in (flip(sound, 1), bytes(512) + sound[512:]):
        for url, codec in (
            (memory.put("a.gz", damaged), "infer"),
            (memory.put("a", damaged), "gzip"),
        ):
            assert salvage(url, compression=codec)[0][-19_000:] == RECORDS[-19_000:]
    for junk in (b"\x78\x9c junk", b"\x1f\x8b\x08", b"BZh\xff"):
        for codec in ("infer", None):
            assert salvage(memory.put("a", junk + DATA), compression=codec)[0] == RECORDS


def test_repair_goes_on_after_a_length_that_the_file_cannot_hold(memory):
    url = memory.put("a", framed(RECORDS[:5]) + header(2**60) + b"junk" + framed(RECORDS[5:9]))
    assert "cannot be right" in str(tfr.repair(url, memory.url("b")).errors[0])
    assert memory.get("b") == framed(RECORDS[:9])


def test_repair_knows_its_source_by_any_name(memory, tmp_path):
    damaged = framed(RECORDS[:9])[:-1]
    url = memory.put("a", damaged)
    with zipfile.ZipFile(tmp_path / "z.zip", "w") as archive:
        archive.writestr("a", damaged)
    for source, target, options in [
        (f"simplecache::{url}", url, {}),
        (f"{memory.path}/a", url, {"filesystem": memory.fs}),
        (io.BytesIO(damaged), url, {}),
        (f"zip://a::{tmp_path}/z.zip", tmp_path / "z.zip", {}),
    ]:
        with pytest.raises(ValueError, match="is the source"):
            tfr.repair(source, target, **options)


def test_a_damaged_archive_is_damaged_data(cli, tmp_path):
    with zipfile.ZipFile(path := tmp_path / "z.zip", "w") as archive:
        archive.writestr("a", DATA)
    path.write_bytes(flip(path.read_bytes(), 5000))
    assert "archive is damaged" in cli("verify", f"zip://a::{path}").stdout
    path.write_bytes(b"no archive")
    for kind in ("zip", "tar"):
        assert cli("count", f"{kind}://*::{path}").exit_code == 1
