"""Loading folders that were built without `save`."""

import json
import sys

import numpy as np
import pytest

import tfrecord_fs as tfr
from tests.datasets.tfdata.arrays import field, plain, typed
from tests.support.processes import peak_mib
from tests.support.samples import COMPRESS, flip, framed
from tfrecord_fs import tfdata

SCALAR_SPEC = bytes.fromhex("8a0204 1200 1809")
TEXT_METADATA = rb'element_spec: "\212\002\004\022\000\030\t"' + b'\ncompression: "GZIP"\n'
DATA = "7/00000000.shard/00000000.snapshot"


def records(values):
    return framed(tfdata.encode_tensor(value) for value in values)


def metadata(*, run=b"7", version=2, dtypes=b"\x09", count=0, finalized=1):
    fields = {2: run, 4: version, 5: dtypes, 6: count, 1000: finalized}
    return b"".join(field(number, value) for number, value in fields.items())


def lay_out(folder, shards, prefix="", spec=SCALAR_SPEC, compress=bytes, **facts):
    for number, values in enumerate(shards):
        folder.put(f"{prefix}7/{number:08d}.shard/00000000.snapshot", compress(records(values)))
    if spec:
        folder.put(f"{prefix}dataset_spec.pb", spec)
    folder.put(f"{prefix}snapshot.metadata", metadata(**facts))
    return folder.url()


def lay_out_chunks(folder, mark="DONE"):
    chunks = {"0_0_2": [0, 3], "1_0_1": [1], "0_10_1": [4], "0_2_1": [2]}
    for name, values in chunks.items():
        folder.put(f"chunks/chunk_{name}", COMPRESS["gzip"](records(values)))
    folder.put("streams/stream_0/DONE", b"")
    folder.put("snapshot.metadata", TEXT_METADATA)
    folder.put(mark, b"the disk\nis full")
    return folder.url()


def test_shards_take_turns_on_every_store(store):
    url = lay_out(store, [[0, 3, 5, 6], [1], [], [2, 4]], count=7)
    assert list(tfdata.load(url, **store.options)) == list(range(7))


@pytest.mark.parametrize(
    ("slots", "order"),
    [(1, [0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11]), (2, [0, 1, 3, 4, 6, 7, 9, 10, 2, 5, 8, 11])],
)
def test_cycle_length_gives_the_order_of_a_machine_with_that_many_cpus(local, slots, order):
    url = lay_out(local, [range(i, 12, 3) for i in range(3)])
    assert list(tfdata.load(url, cycle_length=slots)) == order
    assert list(tfdata.load(url, cycle_length=99)) == list(range(12))
    with pytest.raises(ValueError, match="at least 1"):
        tfdata.load(url, cycle_length=0)


@pytest.mark.parametrize("codec", COMPRESS)
def test_a_stale_run_is_ignored_and_compression_is_inferred(local, codec):
    url = lay_out(local, [[1, 2]], compress=COMPRESS[codec], count=2)
    local.put("6/00000000.shard/00000000.snapshot", records([8, 9]))
    assert list(tfdata.load(url)) == [1, 2]


def test_the_checkpoint_files_of_a_shard_are_joined(local):
    url = lay_out(local, [[0], [1, 3]])
    local.put("7/00000000.shard/00000001.snapshot", records([2, 4]))
    assert list(tfdata.load(url)) == [0, 1, 2, 3, 4]


def test_an_empty_data_set_has_no_run_folder(local):
    assert list(tfdata.load(lay_out(local, []))) == []


def test_a_snapshot_gives_flat_tuples_with_or_without_its_index(writable):
    url = lay_out(writable, [[0, "a", 2, "c"], [1, "b"]], "123/", spec=None, dtypes=b"\x09\x07")
    assert list(tfdata.load(url, **writable.options)) == [(0, b"a"), (1, b"b"), (2, b"c")]
    dropped = tfdata.load(writable.url("123"), drop_index=True, **writable.options)
    assert list(dropped) == [(b"a",), (b"b",), (b"c",)]


def test_data_is_not_dropped_as_if_it_were_the_index(local, memory):
    snapshot = lay_out(local, [[0, 5, 7, 5]], "123/", spec=None, dtypes=b"\x09\x09")
    with pytest.raises(ValueError, match="element 1 starts with 7"):
        list(tfdata.load(snapshot, drop_index=True))
    with pytest.raises(ValueError, match="no running index"):
        tfdata.load(lay_out(memory, [[0, 1]]), drop_index=True)


def test_a_folder_of_several_snapshots_names_them(local):
    for prefix in ("11/", "22/"):
        lay_out(local, [[0]], prefix, spec=None)
    with pytest.raises(ValueError, match="one of 11/, 22/"):
        tfdata.load(local.url())


def test_distributed_chunks_are_ordered_by_index_and_then_stream(writable):
    assert list(tfdata.load(lay_out_chunks(writable), **writable.options)) == [0, 1, 2, 4, 3]


@pytest.mark.parametrize(("mark", "cause"), [("ERROR", "the disk is full"), ("x", "no DONE")])
def test_a_failed_or_unfinished_distributed_save_is_an_error(local, mark, cause):
    with pytest.raises(tfr.TruncatedError, match=cause):
        tfdata.load(lay_out_chunks(local, mark))


@pytest.mark.parametrize(
    ("facts", "error", "cause"),
    [
        ({"finalized": 0}, tfr.TruncatedError, "unfinished"),
        ({"version": 1}, tfr.SchemaError, "version 1 is not supported"),
        ({"run": b"../7"}, tfr.CorruptRecordError, "no folder's name"),
        ({"run": b"8", "count": 1}, FileNotFoundError, "should hold 1 elements"),
        ({"spec": b"\xff"}, tfr.CorruptRecordError, "dataset_spec.pb"),
        ({"spec": field(33, field(3, 20))}, tfr.SchemaError, "resource"),
        ({"spec": field(34, field(1, 7) + field(3, b"OptionalSpec"))}, tfr.SchemaError, "Optional"),
        ({"spec": field(52, b"")}, tfr.CorruptRecordError, "no components"),
    ],
)
def test_a_folder_that_cannot_be_loaded_fails_at_once(local, facts, error, cause):
    url = lay_out(local, [[1]], **facts)
    with pytest.raises(error, match=cause) as caught:
        tfdata.load(url)
    assert url in str(caught.value)


def test_a_folder_without_metadata_is_missing_or_unfinished(writable):
    with pytest.raises(FileNotFoundError, match="no saved data set"):
        tfdata.load(writable.url(), **writable.options)
    writable.put("dataset_spec.pb", SCALAR_SPEC)
    with pytest.raises(tfr.TruncatedError, match="unfinished"):
        tfdata.load(writable.url(), **writable.options)


def test_a_count_that_differs_from_the_metadata_is_not_passed_over(local):
    with pytest.raises(tfr.TruncatedError, match="holds 2 elements, and its metadata says 3"):
        list(tfdata.load(lay_out(local, [[1, 2]], count=3)))
    with pytest.warns(UserWarning, match="metadata says 1"):
        assert list(tfdata.load(lay_out(local, [[1, 2]], count=1))) == [1, 2]


def test_wrong_checksums_are_damage_unless_they_are_switched_off(local):
    url = lay_out(local, [[1, 2]], count=2)
    local.put(DATA, flip(local.get(DATA), -1))
    with pytest.raises(tfr.CorruptRecordError):
        list(tfdata.load(url))
    assert list(tfdata.load(url, checksums=False)) == [1, 2]


def test_a_file_that_ends_inside_an_element_is_truncated(local):
    loaded = tfdata.load(lay_out(local, [[1, 2, 3]], spec=None, dtypes=b"\x09\x09"))
    assert next(loaded) == (1, 2)
    with pytest.raises(tfr.TruncatedError, match="1 of an element's 2") as caught:
        next(loaded)
    assert (caught.value.record, caught.value.offset) == (2, len(records([1, 2])))


def test_a_component_of_the_wrong_type_is_placed_and_can_be_skipped(local):
    url, errors = lay_out(local, [[*range(20), 0.5, *range(20, 40)]], count=41), []
    with pytest.raises(tfr.CorruptRecordError, match=r"record 20 .* float64, where .* int64"):
        list(tfdata.load(url))
    assert list(tfdata.load(url, on_error=errors.append)) == list(range(40))
    assert [(error.record, error.offset) for error in errors] == [(20, len(records(range(20))))]


def test_a_tensor_past_the_limit_is_placed(local):
    url = lay_out(local, [])
    local.put(DATA, records([1]) + framed([typed(9, 2**40)]))
    with pytest.raises(tfr.LimitError, match=r"\.snapshot: record 1 "):
        list(tfdata.load(url))


@pytest.mark.parametrize("record", [10, 11])
@pytest.mark.parametrize("within", [2, 20])
def test_after_damage_elements_resume_where_their_types_tell(local, record, within):
    pairs, errors = [(i, i / 2) for i in range(20)], []
    values = [value for pair in pairs for value in pair]
    url = lay_out(local, [], spec=None, dtypes=b"\x09\x02", count=20)
    local.put(DATA, flip(records(values), len(records(values[:record])) + within))
    assert list(tfdata.load(url, on_error=errors.append)) == pairs[:5] + pairs[6:]
    assert len(errors) == 1


def test_after_damage_components_that_look_alike_are_never_paired_by_guess(local):
    url, errors = lay_out(local, [[], [50, 51]], spec=None, dtypes=b"\x09\x09"), []
    local.put(DATA, flip(records(range(20)), len(records(range(3))) + 2))
    assert list(tfdata.load(url, on_error=errors.append)) == [(0, 1), (50, 51)]
    assert "the rest of the file is skipped" in str(errors[-1])


def test_tensors_of_one_size_keep_their_own_shapes_and_memory(local):
    alike = [np.full((2, 3), i) for i in range(20)]
    for arrays in (alike, [*alike, np.arange(6).reshape(3, 2)]):
        loaded = list(tfdata.load(lay_out(local, [arrays], spec=field(33, field(3, 9)))))
        assert plain(loaded) == plain(arrays)
        assert all(array.flags.owndata and array.flags.writeable for array in loaded)


@pytest.mark.parametrize("encoding", ["content", "typed"])
def test_strings_of_any_length_load_in_both_encodings(local, encoding):
    words = [bytes([byte]) * size for size in (0, 1, 126, 127, 128, 20_000) for byte in range(3)]
    url = lay_out(local, [], spec=field(33, field(3, 7)))
    local.put(DATA, framed(tfdata.encode_tensor(word, encoding=encoding) for word in words))
    assert list(tfdata.load(url)) == words


def test_typed_values_are_not_taken_for_raw_content(local):
    url, values = lay_out(local, []), [2**50, 2**51, 1, 2]  # The first two take eight bytes.
    local.put(DATA, framed(tfdata.encode_tensor(value, encoding="typed") for value in values))
    assert list(tfdata.load(url)) == values


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_many_shards_are_read_in_bounded_memory(local):
    url = lay_out(local, [], spec=field(33, field(3, 4)))
    shard = records([np.zeros(10_000, "uint8")] * 100)
    for number in range(200):
        local.put(f"7/{number:08d}.shard/00000000.snapshot", shard)
    code = """
        import sys, tfrecord_fs as tfr
        tfr.configure(read_ahead_bytes=8 << 20)
        assert sum(1 for _ in tfr.tfdata.load(sys.argv[1])) == 20_000
    """
    assert peak_mib(code, url) < peak_mib("import tfrecord_fs.tfdata") + 50


def test_info_recognises_each_layout(cli, writable):
    lay_out(writable, [[1], [2]], "saved/", compress=COMPRESS["gzip"], count=2)
    lay_out(writable, [[0, 5]], "snapshot/123/", spec=None, dtypes=b"\x09\x09")
    facts = json.loads(cli("info", writable.url("saved"), "--json", folder=writable).stdout)
    assert (facts["shards"], facts["elements"], facts["compression"]) == (2, 2, ["gzip"])
    assert (facts["format"], facts["spec"]) == ("saved tf.data data set", "int64[]")
    assert "(snapshot)" in cli("info", writable.url("snapshot"), folder=writable).stdout


def test_info_tells_a_distributed_save_from_an_unfinished_one(cli, local):
    assert cli("info", lay_out_chunks(local, "x")).exit_code == 1
    assert "elements     5" in cli("info", lay_out_chunks(local)).stdout
