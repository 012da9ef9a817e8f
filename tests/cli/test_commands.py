import gzip
import json
import os
import pty
import subprocess
import sys

import pytest

import tfrecord_fs as tfr
from tests.support.samples import flip, framed

EXAMPLES = [tfr.encode_example({"id": i, "name": f"n{i}"}) for i in range(30)]
COMMAND = [sys.executable, "-m", "tfrecord_fs"]


def lines(result):
    assert (result.exit_code, result.stderr) == (0, "")
    return [json.loads(line) for line in result.stdout.splitlines()]


def on_a_terminal(*arguments):
    ours, theirs = pty.openpty()
    subprocess.run([*COMMAND, *arguments], stdout=theirs, stderr=theirs, check=False)
    os.close(theirs)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    return shown


@pytest.fixture
def shards(store):
    store.put("a", framed(EXAMPLES[:20]))
    store.put("b", gzip.compress(framed(EXAMPLES[20:])))
    return store


@pytest.mark.sweep
def test_count_head_get_and_info(cli, shards):
    url = shards.url("*")
    assert lines(cli("count", url, folder=shards)) == [30]
    assert lines(cli("head", url, folder=shards)) == [
        {"id": [i], "name": [f"n{i}"]} for i in range(10)
    ]
    assert len(lines(cli("head", url, "-n", 25, folder=shards))) == 25
    assert [row["id"] for row in lines(cli("get", url, 25, -1, 0, folder=shards))] == [
        [25],
        [29],
        [0],
    ]
    assert cli("get", url, 3, 4, "--raw", folder=shards).stdout_bytes == b"".join(EXAMPLES[3:5])
    (facts,) = lines(cli("info", url, "--json", folder=shards))
    assert facts == {
        "files": 2,
        "bytes": len(shards.get("a") + shards.get("b")),
        "compression": ["gzip", "none"],
        "records": 30,
        "indexed": 0,
        "payload": "Example",
        "features": ["id", "name"],
    }


def test_after_index_counting_reads_no_data(cli, bucket):
    bucket.put("a", framed(EXAMPLES))
    bucket.put("b", framed(EXAMPLES))
    assert cli("index", bucket.url(), folder=bucket).stdout == "60 records in 2 files: 2 built\n"
    bucket.requests()
    assert lines(cli("count", bucket.url(), folder=bucket)) == [60]
    assert all(request.is_index for request in bucket.requests() if request.range)
    assert (
        "indexed      2 of 2 files\npayload      Example"
        in cli("info", bucket.url(), folder=bucket).stdout
    )


def test_the_index_command_passes_on_its_flags(cli, local, memory):
    url = local.put("a", framed(EXAMPLES))
    assert "1 built" in cli("index", url, "--index-url", memory.url(), "--key", "id").stdout
    assert "1 kept" in cli("index", url, "--index-url", memory.url()).stdout
    assert lines(cli("get", url, 7, "--key", "id", "--index-url", memory.url()))[0]["name"] == [
        "n7"
    ]
    assert cli("index", url, "--dali", memory.url()).stdout == memory.url("a.idx") + "\n"
    assert local.names() == ["a"]


def test_any_payload_prints_as_one_json_object(cli, local):
    payloads = [b"plain text\n", b"\xff\x00", tfr.encode_example({"b": b"\xff", "f": float("inf")})]
    assert lines(cli("head", local.put("a", framed(payloads)))) == [
        {"__record": "plain text\n"},
        {"__record": {"base64": "/wA="}},
        {"b": [{"base64": "/w=="}], "f": [{"float": "Infinity"}]},
    ]


def test_standard_input_is_a_source(cli):
    assert lines(cli("count", "-", input=gzip.compress(framed(EXAMPLES)))) == [30]


@pytest.mark.slow
def test_a_terminal_gets_long_bytes_briefly_and_no_control_characters(local):
    steering = "é\x1b[2J\x9b\x7f\u202e"
    example = {"image": b"\xff\xd8\xff" + bytes(110_000), steering: steering}
    url = local.put("a", framed([tfr.encode_example(example)]))
    assert json.loads(on_a_terminal("head", url)) == {
        "image": ["<JPEG, 110 KB>"],
        steering: [steering],
    }
    raw = local.put("b", framed([steering.encode()]))
    for arguments in (
        ("head", url),
        ("info", url),
        ("head", raw, "--raw"),
        ("count", raw + steering),
    ):
        shown = on_a_terminal(*arguments)
        assert "é" in shown
        assert shown.replace("\r\n", "").isprintable()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["count", "damaged"], 1, "record 1 "),
        (["index", "damaged"], 1, "record 1 "),
        (["count", "no*"], 2, "no file matches"),
        (["get", "sound", "30"], 2, "out of range for 30 records"),
        (["get", "sound", "x"], 2, "not a valid integer"),
        (["get", "sound", "x", "--key", "name"], 2, "no record has 'x'"),
        (["head", "sound", "--compression", "brotli"], 2, "compression must be"),
        (["head", "sound", "-o", "hush"], 2, "KEY=VALUE"),
        (["head", "nope://a"], 2, "nope"),
    ],
)
def test_a_mistake_has_its_status_and_no_traceback(
    cli, local, monkeypatch, arguments, status, message
):
    local.put("sound", framed(EXAMPLES))
    local.put("damaged", flip(framed(EXAMPLES), 70))
    monkeypatch.chdir(local.url())
    result = cli(*arguments)
    assert (result.exit_code, result.stdout) == (status, "")
    assert message in result.stderr
    assert "hush" not in result.stderr


def test_a_storage_failure_is_status_three(cli, remote):
    remote.proxy.fault = lambda request: "403"
    result = cli("count", remote.url("a"), folder=remote)
    assert (result.exit_code, "access denied" in result.stderr) == (3, True)


def test_skipping_warns_on_stderr(cli, local):
    result = cli("count", local.put("a", flip(framed(EXAMPLES), 70)), "--on-error", "skip")
    assert (result.exit_code, result.stdout) == (0, "29\n")
    assert result.stderr.startswith("warning: ")


def test_a_closed_pipe_ends_the_command_quietly(local):
    arguments = [*COMMAND, "head", local.put("a", framed(EXAMPLES * 1000)), "-n", "30000"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_storage_options_take_their_types():
    from tfrecord_fs._cli.options import _storage_options

    pairs = (
        "anon=True",
        "secret=123",
        "timeout=5",
        "client_kwargs.region_name=eu",
        'h={"a":"b=c"}',
    )
    assert _storage_options(None, None, pairs) == {
        "anon": True,
        "secret": "123",
        "timeout": 5,
        "client_kwargs": {"region_name": "eu"},
        "h": {"a": "b=c"},
    }
