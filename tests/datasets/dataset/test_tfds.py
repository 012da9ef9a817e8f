import json
import pickle
from dataclasses import replace

import pytest

import tfrecord_fs as tfr
from tests.support.samples import framed
from tfrecord_fs._query.planner.planner import plan_scan
from tfrecord_fs._shards.sources.opening import open_source


def describe(folder, **changes):
    splits = [
        {"name": "train", "shardLengths": ["2", "1"]},
        {"name": "test", "shardLengths": ["1"], "filepathTemplate": "{SPLIT}/{SHARD_INDEX}.rec"},
        {"name": "old", "numShards": "1"},
    ]
    folder.put(
        "dataset_info.json", json.dumps({"name": "toy", "splits": splits, **changes}).encode()
    )


@pytest.fixture
def toy(store):
    describe(store)
    store.put("LICENSE", b"text")
    store.put("toy-train.tfrecord-00000-of-00002", framed([b"a", b"b"]))
    store.put("toy-train.tfrecord-00001-of-00002", framed([b"c"]))
    store.put("test/00000.rec", framed([b"d"]))
    store.put("toy-old.tfrecord-00000-of-00001", framed([b"e"]))
    return store


def test_a_split_opens_and_is_counted_without_reading_shards(toy, cache):
    train = tfr.open_dataset(toy.url(), split="train", **toy.options)
    assert (len(train), cache.exists()) == (3, False)
    assert (train[2], len(list(cache.iterdir()))) == (b"c", 1)
    for split, expected in (("test", [b"d"]), ("old", [b"e"])):
        assert list(tfr.open_dataset(toy.url(), split=split, **toy.options)) == expected


def test_what_does_not_fit_the_description_is_named(local):
    with pytest.raises(FileNotFoundError, match=r"dataset_info\.json"):
        tfr.open_dataset(local.url(), split="train")
    describe(local)
    with pytest.raises(ValueError, match="no split 'dev', only 'train', 'test', 'old'"):
        tfr.open_dataset(local.url(), split="dev")
    with pytest.raises(FileNotFoundError, match="00000-of-00002"):
        tfr.open_dataset(local.url(), split="train")
    local.put("test/00000.rec", framed([b"d", b"extra"]))
    with pytest.raises(tfr.StaleIndexError, match="holds 2 records, not the 1"):
        tfr.open_dataset(local.url(), split="test")[0]
    describe(local, fileFormat="array_record")
    with pytest.raises(tfr.TFRecordError, match="array_record"):
        tfr.open_dataset(local.url(), split="test")


@pytest.fixture
def numbered(local):
    """Records b"0" to b"49" as `train` in five shards, and b"50" to b"52" as `test`."""
    lengths = {"train": [10, 15, 0, 5, 20], "test": [3]}
    splits = [{"name": name, "shardLengths": list(map(str, x))} for name, x in lengths.items()]
    describe(local, splits=splits)
    numbers = iter(range(53))
    for split, shards in lengths.items():
        for shard, length in enumerate(shards):
            payloads = [b"%d" % next(numbers) for _ in range(length)]
            local.put(f"toy-{split}.tfrecord-{shard:05}-of-{len(shards):05}", framed(payloads))
    return local


EXPRESSIONS = {
    "train[:5%]": range(2),
    "train[:7%]": range(4),
    "train[10:20%]": range(5, 10),
    "train[-2.5%:]": [49],
    "train[8:27]": range(8, 27),
    "train[12:14]": [12, 13],
    "train[-3:-1]": [47, 48],
    "train[30:20]": [],
    "train[:0]": [],
    "train[1shard]": range(10, 25),
    "train[-1shard]": range(30, 50),
    "train[1:4shard]": range(10, 30),
    "train[:0shard]": range(50),
    "test + train[:2]": [50, 51, 52, 0, 1],
    "test+test": [50, 51, 52] * 2,
    "train[40:42]+train[1:3]+train[41:]": [40, 41, 1, 2, *range(41, 50)],
    "all": range(53),
}


@pytest.mark.parametrize("split", EXPRESSIONS)
def test_an_expression_gives_the_same_records_to_every_reader(numbered, cli, split):
    expected, url = [b"%d" % number for number in EXPRESSIONS[split]], numbered.url()
    assert list(tfr.read_records(url, split=split)) == expected
    assert tfr.read_table(url, split=split, columns=["__record"])[0].to_pylist() == expected
    assert cli("count", url, "--split", split).stdout == f"{len(expected)}\n"
    assert json.loads(cli("info", url, "--split", split, "--json").stdout)["records"] == len(
        expected
    )
    assert tfr.verify(url, split=split).ok
    dataset = tfr.open_dataset(url, split=split)
    assert (len(dataset), list(dataset[1:-1])) == (len(expected), expected[1:-1])
    assert dataset.take(range(len(dataset))) == expected  # This builds the indexes.
    assert list(pickle.loads(pickle.dumps(dataset))) == expected
    assert sorted(dataset.shuffle(0)) == sorted(expected)
    assert list(tfr.read_records(url, split=split, on_error="skip")) == expected


@pytest.mark.parametrize(
    ("split", "cause"),
    [
        *((f"train[{x}]", "not a split or a slice") for x in ("3", ":", "", "1:2:3", "1.5:", "%:")),
        ("train+", "not a split or a slice"),
        ("train[:51]", "51 is past the 50 records"),
        ("train[:101%]", "between -100 and 100"),
        ("all[:1]", "takes no slice"),
        ("train+dev", "no split 'dev'"),
    ],
)
def test_a_bad_expression_is_refused_with_its_cause(numbered, split, cause):
    with pytest.raises(ValueError, match=rf"dataset_info\.json: .*{cause}"):
        tfr.list_files(numbered.url(), split=split)


def test_a_slice_is_streamed_from_its_own_shards_without_an_index(numbered, cache):
    for shard in (0, 4):
        numbered.remove(f"toy-train.tfrecord-0000{shard}-of-00005")
    records = list(tfr.read_records(numbered.url(), split="train[23:27]"))
    assert (records, cache.exists()) == ([b"23", b"24", b"25", b"26"], False)


def test_the_start_of_a_shard_is_read_without_the_rest(http):
    describe(http, splits=[{"name": "train", "shardLengths": ["4000"]}])
    http.put("toy-train.tfrecord-00000-of-00001", framed([bytes(2000)] * 4000)[:-1] + b"!")
    assert list(tfr.read_records(http.url(), split="train[:3]")) == [bytes(2000)] * 3


@pytest.mark.parametrize(
    ("found", "split"), [(7, "train[:8]"), (9, "train[5:10]"), (11, "train[5:12]")]
)
def test_a_slice_notices_a_shard_of_another_length(numbered, found, split):
    numbered.put("toy-train.tfrecord-00000-of-00005", framed([b"x"] * found))
    with pytest.raises(tfr.CorruptRecordError, match=f"holds {found} records.*declares 10"):
        list(tfr.read_records(numbered.url(), split=split))


def test_workers_get_the_records_of_a_slice(numbered):
    source = open_source(numbered.url(), split="train[3:33]+train[:1shard]")
    plan = replace(plan_scan(source, task_bytes=40), numbered=True).prepare(
        lambda f, tasks: list(map(f, tasks))
    )
    assert len(plan.tasks) > 3
    assert list(map(int, plan.payloads())) == [*range(3, 33), *range(10)]


def test_a_split_without_declared_lengths_is_counted_to_be_sliced(numbered):
    describe(numbered, splits=[{"name": "train", "numShards": "5"}])
    assert list(tfr.read_records(numbered.url(), split="train[48%:52%]")) == [b"24", b"25"]


def test_the_highest_complete_version_below_a_folder_is_taken(writable):
    def version(path):
        info = {"name": "toy", "splits": [{"name": "train", "shardLengths": ["1"]}]}
        writable.put(f"{path}/dataset_info.json", json.dumps(info).encode())
        writable.put(f"{path}/toy-train.tfrecord-00000-of-00001", framed([path.encode()]))

    version("toy/en/1.9.0")
    version("toy/en/1.10.0")
    writable.put("toy/en/2.0.0/toy-train.tfrecord-00000-of-00001", b"")
    for above in ("", "toy", "toy/en"):
        records = tfr.read_records(writable.url(above), split="train", **writable.options)
        assert list(records) == [b"toy/en/1.10.0"]
    version("toy/de/1.0.0")
    with pytest.raises(ValueError, match=r"2 configs.*de/1\.0\.0, en/"):
        tfr.list_files(writable.url("toy"), split="train", **writable.options)


@pytest.mark.parametrize("template", ["{DATASET.__class__}", "{SPLIT:>999999999}"])
def test_a_template_is_not_a_format_string(local, template):
    describe(local, splits=[{"name": "train", "numShards": "1", "filepathTemplate": template}])
    with pytest.raises(tfr.TFRecordError, match="not a description"):
        tfr.list_files(local.url(), split="train")


@pytest.mark.parametrize(
    ("split", "kept", "reports"),
    [
        ("train[5:28]", [*range(5, 15), *range(16, 28)], 1),  # The damaged shard is taken whole.
        ("train[12:28]", [12, 13, 14, *range(16, 28)], 1),
        ("train[5:15]", range(5, 15), 0),
        # A bound beyond the damage cannot be found, and no record outside the slice may be given.
        ("train[5:20]", range(5, 15), 2),
        ("train[18:28]", range(25, 28), 2),
    ],
)
def test_a_slice_skips_damage_and_stays_within_its_bounds(numbered, split, kept, reports):
    name, errors = "toy-train.tfrecord-00001-of-00005", []
    damaged = bytearray(numbered.get(name))
    damaged[5 * 18 + 12] ^= 1  # This is the payload of record 15.
    numbered.put(name, bytes(damaged))
    records = tfr.read_records(numbered.url(), split=split, on_error=errors.append)
    assert (list(map(int, records)), len(errors)) == (list(kept), reports)
    assert tfr.repair(numbered.url(), numbered.url("repaired"), split=split).records == len(kept)
