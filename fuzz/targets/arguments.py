"""Targets for what users pass as text or JSON. No SQL is evaluated, and no name is opened."""

import contextlib
import functools
import itertools
import logging
import operator
import urllib.parse

import pyarrow as pa
from harness import target
from inputs import DictStore, dumped, json_of, text_of, write_records

import tfrecord_fs as tfr
from tfrecord_fs._datasets.loader import loader  # noqa: F401 - so that its coverage counts
from tfrecord_fs._engines.cluster_scan import parse_blocksize
from tfrecord_fs._engines.spark import options
from tfrecord_fs._query.filters.filters import parse_filters, parse_where
from tfrecord_fs._query.schemas import hive
from tfrecord_fs._storage.naming import shards
from tfrecord_fs._storage.naming.appends import select_committed
from tfrecord_fs._storage.naming.journal import JOURNAL, AppendedName, journal_beside
from tfrecord_fs._storage.naming.patterns import Pattern
from tfrecord_fs._storage.naming.roles import file_role
from tfrecord_fs._writing.appending import partition_of

logging.getLogger("sqlglot").setLevel(logging.ERROR)

ROWS = pa.record_batch({"a": [1, 2, None], "b": ["x", None, "z"], "c": [0.5, 1.5, None]})
TYPES = pa.schema([*ROWS.schema, ("d", pa.timestamp("s")), ("e", pa.decimal128(5, 2))])
TYPES = TYPES.append(pa.field("f", pa.struct({"g": pa.map_(pa.string(), pa.int64())})))
CONDITIONS = [
    b"a = 3 and b like 'x%_' or not c between -1.5 and 2e3",
    b"\"b\" ilike 'a!%' escape '!' and a in (1, 2, null) and c is not null",
    b"d >= timestamp '2024-01-31 10:00:00' and e <> 1.25 and b = '\\x00'::blob",
    b"starts_with(b, 'x') or contains(b, 'y') or isnan(c) or len(a) > 1",
    b"a is distinct from 1 and (b is not distinct from 'x') is true",
    b"list_contains(a, 1) or list_min(c) < any(a) or a[-1] = '2'::int or f.g['h'] is null",
    b"a in (%s)" % b",".join(b"%d" % n for n in range(66)),
]


@target(lambda: CONDITIONS, 500, ValueError, tfr.SchemaError)
def where(data):
    parsed = parse_where(text_of(data))
    assert len(parsed.fitted(TYPES, "url").names) <= len(parsed.names)


def filter_seeds():
    return dumped(["a", "=", 1], [["b", "in", ["x"]], ["c", "<", 1.0]], [[["a", "!=", 2]]] * 2)


@target(filter_seeds, 1500, ValueError, TypeError, tfr.SchemaError)
def filters(data):
    """Splitting a filter into its terms, and joining them again, keeps the same rows."""
    if (parsed := parse_filters(json_of(data))) is None:
        return False
    whole = parsed.fitted(ROWS.schema, "url")
    rows = whole.matching_rows(ROWS, "url").tolist()
    assert whole.restricted(lambda name: True).matching_rows(ROWS, "url").tolist() == rows
    return None


def spark_seeds():
    return dumped(
        {"path": "a", "paths": '["b"]', "columns": '["x"]', "text": "x,y", "blocksize": "1.5 MiB"},
        {"path": "a", "partition_on": "k", "partitionOverwriteMode": "dynamic", "level": "3"},
    )


@target(spark_seeds, 3000, ValueError)
def spark_options(data):
    if not isinstance(given := json_of(data), dict):
        return False
    given = {name: x if isinstance(x, str) else dumped(x)[0].decode() for name, x in given.items()}
    if "level" in given:
        arguments = options.writing_arguments(given, overwrite=True)
    else:
        arguments = options.reading_arguments(given)
        parse_blocksize(arguments.get("blocksize"))
    for value in arguments.values():
        assert not isinstance(value, list) or all(isinstance(item, str) for item in value)
    return None


@target(lambda: [b"day=3/kind=a%2Fb/x", b"t=2024-01-31 10%3A00%3A00.50Z/n=-03.10/x"], 1500)
def hive_folders(data):
    """A path's keys have types that its values convert to, and escaping any text is undone."""
    path = text_of(data)
    file = DictStore({path: b""}).stat(path)
    file = type(file)(file.store, path, name=path)
    types = hive.folder_types([file])
    for key, value in hive.values_in(path).items():
        pa.field(key, types[key])
        pa.scalar(value, pa.string()).cast(types[key])
    partition_of(path, ())
    text = data.decode(errors="replace")
    if text not in ("", hive.NULL_VALUE):
        quoted = urllib.parse.quote(text, safe="")
        assert hive.values_in(f"{quoted}={quoted}/x") == {text: text}


def name_seeds():
    appended = AppendedName(1, "0123456789ab", 2).stem
    sets = [shards.ShardName("d/train", n, 3, ".gz") for n in range(3)]
    return [
        "\n".join(map(str, ["d/train@3.gz", *sets])).encode(),
        f"d/**/p[a-z]rt-?*\nd/k=1/{appended}-0.tfrecord\nd/k=2/{appended}-1.tfrecord".encode(),
        b"d/*\nd/a.tfrecord\nd/a (1).tfrecord\nd/.a.crc\nd/_SUCCESS\nd/_temporary/b\nd/b.tmp",
    ]


@target(name_seeds, 1000, ValueError, FileNotFoundError, naming="fuzz://")
def file_names(data):
    """The first line is a glob or a set of shards, and the other lines are the store's files."""
    source, *paths = text_of(data[:1024]).split("\n")
    paths = [x for x in paths if all(x.split("/")) and not x.endswith(JOURNAL)]
    store = DictStore(dict.fromkeys(paths, b"x"))
    for path in paths:
        file_role(path.rpartition("/")[2])
        assert journal_beside(path).count("/") == path.count("/")
    if shards.SHARD_SET.fullmatch(source):
        return None if shards.find_set(store, source, list(map(store.stat, paths))) else False
    if not (pattern := Pattern.parse(source)):
        return False
    for path in paths:  # A listing enters every folder that has a match.
        if path.startswith(pattern.root) and pattern.matches(path):
            assert path.startswith(pattern.prefix) or "**" in pattern.parts
            folders = [path[: n + 1] for n in range(len(pattern.root), len(path)) if path[n] == "/"]
            assert all(map(pattern.may_match_below, folders)) and pattern.covers(path)
    if not (files := select_committed(store, pattern, source).files):
        return False
    return shards.check_sets(source, files, pattern.matches, is_folder=True)


@functools.cache
def dataset():
    write_records((b"%d" % n for n in range(40)), "/loader/a.tfrecord")
    return tfr.open_dataset("memory://loader/a.tfrecord")


@functools.cache
def shared_loader():
    return tfr.Loader(dataset(), batch_size=16)


def state_seeds():
    """Two states of a loader, the second after a change of batch size, and one of an iterator."""
    state = None
    for size in (3, 5):
        first = tfr.Loader(dataset(), batch_size=size)
        if state:
            first.load_state_dict(state)
        next(iter(first))
        yield from dumped(state := first.state_dict())
    next(batches := iter(shared_loader()))
    yield from dumped(batches.state_dict())


@target(state_seeds, 800, ValueError)
def loader_state(data):
    """A state that is accepted gives true records, and none twice."""
    state, resumed = json_of(data), shared_loader()
    if b'"arguments"' in data:
        with contextlib.closing(batches := iter(resumed)):
            batches.load_state_dict(state)
            records = functools.reduce(operator.add, itertools.islice(batches, 50), [])
    else:
        resumed.load_state_dict(state)
        records = functools.reduce(operator.add, itertools.islice(resumed, 50), [])
    assert len(set(map(int, records)) & set(range(40))) == len(records)
