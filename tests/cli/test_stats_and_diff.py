import json
import math
import sys

import pytest

import tfrecord_fs as tfr
from tests.support.samples import framed
from tfrecord_fs._base.wording import width_of
from tfrecord_fs._cli.render import print_record
from tfrecord_fs._operations.statistics import names

JPEG = b"\xff\xd8\xff" + bytes(range(256)) * 8
STEERING = "é\x1b]0;title\x07\x9b2J\u202e\n"


def examples(records):
    return framed(list(map(tfr.encode_example, records)))


@pytest.fixture
def photos(local):
    records = [
        {"id": i, "image": JPEG + b"%d" % i, "crops": [b"a", b"b"], "score": [0.5, math.nan][i % 2]}
        for i in range(20)
    ]
    return local.put("photos", examples([*records, {"id": "last", "late": math.inf}]))


def test_stats_prints_aligned_rows_with_what_is_odd_under_them(cli, photos):
    shown = cli("stats", photos, env={"COLUMNS": "100"}).stdout
    assert shown.startswith("21 records\n")
    for phrase in ("10 NaN", "int64 in 20 records, binary in 1 record", "JPEG, 2.1 KB", "██"):
        assert phrase in shown
    heading, *rows = (line for line in shown.splitlines()[2:] if not line.startswith(" "))
    assert {row.index("%") for row in rows} == {heading.index("present") + len("present") - 1}
    assert cli("stats", photos, "-n", 5).stdout.startswith("The first 5 records only")


@pytest.mark.parametrize("width", [20, 40, 80])
def test_stats_fits_the_width_and_escapes_the_data(cli, local, width):
    url = local.put(
        "a", examples([{STEERING: STEERING, "名前" * 30: "値" * 99, "n": -(2**63)}] * 2)
    )
    lines = cli("stats", url, env={"COLUMNS": str(width)}).stdout.split("\n")
    assert all(line.isprintable() and width_of(line) <= width for line in lines)
    assert "名前" * 30 in "".join(lines)


def test_stats_as_json_is_strict_and_takes_a_condition(cli, photos):
    document = json.loads(cli("stats", photos, "--json").stdout, parse_constant=pytest.fail)
    assert {x["feature"]: x["max"] for x in document["features"]}["late"] == {"float": "Infinity"}
    assert (
        json.loads(cli("stats", photos, "--json", "--where", "score < 1").stdout)["records"] == 10
    )


def test_stats_reads_a_pipe(cli):
    assert cli("stats", "-", input=examples([{"x": 1}] * 3)).stdout.startswith("3 records\n")


def test_diff_exits_with_0_or_4_and_escapes_the_data(cli, local):
    a = local.put("a", examples([{"id": STEERING, STEERING: 1}, {"id": "b"}]))
    b = local.put("b", examples([{"id": "b"}, {"id": STEERING, STEERING: 2}]))
    c = local.put("c", examples([{"id": "b"}, {"id": STEERING, STEERING: 1}]))
    assert [cli("diff", a, *rest).exit_code for rest in ([c], [c, "--ordered"], [b])] == [0, 4, 4]
    shown = cli("diff", a, b, "--key", "id").stdout
    assert "1 unchanged, 1 changed" in shown
    assert "[1] -> [2]" in shown
    assert shown.replace("\n", "").isprintable()
    result = cli("diff", a, b, "--json")
    assert (result.exit_code, json.loads(result.stdout)["listed"]["added"]) == (4, [{"b": 1}])
    assert cli("diff", a, b, "--key", "absent").exit_code == 2


def test_b_takes_storage_options_of_its_own(cli, local, s3):
    a, b = (store.put("a", examples([{"x": 1}])) for store in (local, s3))
    flags = [part for key, value in s3.storage_options.items() for part in ("-O", f"{key}={value}")]
    assert cli("diff", a, b, *flags).stdout == "A and B hold the same 1 record.\n"


def test_get_writes_one_value(cli, photos):
    assert cli("get", photos, 7, "--feature", "image", "--raw").stdout_bytes == JPEG + b"7"
    assert cli("get", photos, 7, "--feature", "crops", "--item", 1, "--raw").stdout == "b"
    assert cli("get", photos, 7, 8, "--feature", "id").stdout == '{"id": [7]}\n{"id": [8]}\n'


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([7, 20, "--feature", "image"], "record 20 has no feature 'image'; it has id, late"),
        ([7, "--feature", "crops"], "has 2 values; choose one with --item"),
        ([7, "--feature", "crops", "--item", 2], "from 0 to 1"),
        ([7, "--feature", "id"], "holds numbers"),
        ([7, "--item", 0], "--item needs --feature"),
    ],
)
def test_get_writes_nothing_unless_there_is_exactly_one_value(cli, photos, arguments, message):
    result = cli("get", photos, *arguments, "--raw")
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_decoded_photo_is_short_on_a_terminal_and_whole_in_a_pipe(capsys, monkeypatch):
    record = {"pixels": [200] * 3072, "frames": [[1] * 30] * 500}
    print_record(tfr.encode_example(record), raw=False)
    assert json.loads(capsys.readouterr().out) == record
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    print_record(tfr.encode_example(record), raw=False)
    print_record(JPEG, raw=True)
    shown = capsys.readouterr().out
    assert len(shown) < 800
    for note in ("<3,072 values in all>", "<500 steps in all>", "<JPEG, 2.1 KB>"):
        assert note in shown


def test_info_lists_every_feature_or_says_that_it_sampled(cli, photos, monkeypatch):
    assert "features     crops, id, image, late, score\n" in cli("info", photos).stdout
    monkeypatch.setattr(names, "_SMALL_BYTES", 0)
    assert "(in a sample of " in cli("info", photos).stdout
    assert json.loads(cli("info", photos, "--json").stdout)["features_sampled_from"] > 1


def test_stats_shows_every_digit_of_an_integer(cli, local):
    url = local.put("a", examples({"time": 1_700_000_000 + i} for i in (0, 86_400)))
    shown = cli("stats", url, env={"COLUMNS": "120"}).stdout
    assert "1,700,000,000  1,700,043,200  1,700,086,400" in shown
