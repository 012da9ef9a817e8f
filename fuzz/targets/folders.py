"""Targets for what is stored beside shards: journals, schemas and data cache entries."""

import contextlib
import datetime
import functools
import json
import tempfile
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
from harness import target
from inputs import MEMORY, DictStore, dumped

import tfrecord_fs as tfr
from tfrecord_fs._query.arrow import pandas  # noqa: F401 - so that its coverage counts
from tfrecord_fs._query.schemas.options import TableOptions
from tfrecord_fs._query.schemas.schema_files import find_stored_types, update_schemas
from tfrecord_fs._query.schemas.stored_options import with_stored_schema
from tfrecord_fs._query.schemas.stored_schema import StoredSchema
from tfrecord_fs._storage.chunk_folder import ChunkFolder
from tfrecord_fs._storage.naming.journal import JOURNAL, SCHEMA_SUMMARY, Journal
from tfrecord_fs._writing.appending import Findings, check_fit
from tfrecord_fs._writing.recovery import finish

SCHEMA = StoredSchema(pa.schema([("id", pa.int16())]))
FOLDER = {
    "top/other": b"kept",
    "top/set/old": b"old",
    "top/set/a": b"old",
    "top/set/_tfrstage/a": b"new",
    "top/set/_tfrstage/0": b"newer",
}


def journal_seeds():
    store = DictStore({})
    fields = {"shards": {"a": 3, "k=1/b": 5}, "sources": {"k=1/b": "0"}, "stage": "_tfrstage/"}
    removing = Journal(store, "top/set/" + JOURNAL, "removing", "job", **fields, old={"old": "1"})
    for journal in (
        replace(removing, pointers=["k=1/" + JOURNAL], indexed=True, success="_SUCCESS"),
        replace(removing, state="moving", mode="append", job_id="1", kinds={"id": "int64"}),
        replace(removing, state="creating", schema=SCHEMA.to_json()),
        replace(removing, schema=SCHEMA.to_json()),
        replace(removing, state="rolling", old={"a": "0", "old": "1"}),
    ):
        journal.write()
        yield store.files[journal.path]
    replace(removing, path="top/set/inner/" + JOURNAL).write_pointer(JOURNAL)
    yield store.files["top/set/inner/" + JOURNAL].replace(b'"unf', b'"inner/unf')


@functools.cache
def inner_journal():
    store = DictStore({})
    Journal(store, "top/set/inner/" + JOURNAL, "creating", "job").write()
    return store.files


@target(journal_seeds, 3000, tfr.TFRecordError, naming="fuzz://top/")
def journal(data):
    """A journal that is accepted can be stored again, checked by a job and carried out."""
    store = DictStore({**FOLDER, **inner_journal(), "top/set/" + JOURNAL: data})
    if not (found := Journal.read(store, "top/set/" + JOURNAL)):
        return False
    found.write()
    assert repr(Journal.read(store, found.path)) == repr(found)
    with contextlib.suppress(tfr.SchemaError):
        check_fit("url", Findings({"id": "int64"}, SCHEMA), [], [found])
    finish(found)
    assert found.path not in store.files
    assert [x for x in store.files if not x.startswith("top/set/") or "/../" in x] == ["top/other"]
    return None


@functools.cache
def schema_folder():
    """A folder of two writes, whose stored schemas differ."""
    first = {
        "id": pa.array([1, 2], pa.int16()),
        "kind": pa.array(["b", "a"]).dictionary_encode(),
        "point": [{"x": 0.1, "tags": ["a", None]}, None],
        "day": [datetime.date(2024, 1, 31), None],
    }
    second = pd.DataFrame({"id": [3], "kind": pd.Categorical(["c"])}).set_index("id")
    for rows in pa.table(first), second:
        tfr.write_table(rows, "memory://schemas/", store_schema=True, mode="append")
    return DictStore.copy_of("/schemas").files


def schema_seeds():
    return [schema_folder()["schemas/" + SCHEMA_SUMMARY], type_notes()]


@functools.cache
def type_notes():
    rows = {"zip": ["1234"], "at": [datetime.datetime(2024, 1, 31)]}
    tfr.write_table(rows, "memory://noted/", partition_on="zip", mode="append")
    return MEMORY.cat_file("/noted/" + SCHEMA_SUMMARY)


def has_time_zone(schemas):
    """A zone's name would be looked up as a file, so no input that has one is read."""
    texts = (
        f"{x.schema.types}{x.schema.metadata}{[y.type for y in x.categories.values()]}"
        for x in schemas
    )
    return any(word in text for text in texts for word in ("tz", "timezone", "datetime64"))


@target(schema_seeds, 1500, tfr.TFRecordError, naming="fuzz://schemas/")
def schema_file(data):
    store = DictStore({**schema_folder(), "schemas/" + SCHEMA_SUMMARY: data})
    files = store.ls("schemas/part")[0]
    if has_time_zone(found := find_stored_types(files)[0].values()):
        return False
    for schema in found:
        again = StoredSchema.from_json(json.loads(json.dumps(schema.to_json())))
        assert (again.markers, again.keys) == (schema.markers, schema.keys)
    with_stored_schema(TableOptions.of(), files)
    update_schemas(store, "schemas/", "job", SCHEMA.to_json(), {"new": 1})
    return None


@target(schema_seeds, 200, tfr.TFRecordError, naming="://")
def schema_reading(data):
    """A whole read, since a stored schema also steers the decoder and the making of a frame."""
    if schema_file(data) is False:
        return False
    MEMORY.pipe_file("/schemas/" + SCHEMA_SUMMARY, data)
    tfr.read_table("memory://schemas").validate(full=True)
    tfr.read_pandas("memory://schemas")
    return None


EXACT_ROWS = pa.table(
    {
        "fare": [0.1, None],
        "price": [Decimal("1.10"), None],
        "steps": [[[0.1], [], None], [[None, 2.0]]],
        "path": [[{"x": 1, "tags": ["a"]}, None, {}], []],
        "counts": pa.array([[("a", 1)], [("b", None)]], pa.map_(pa.string(), pa.int8())),
        "grid": pa.array([[1, 2], None], pa.list_(pa.int8(), 2)),
    }
)


@functools.cache
def exact_folder():
    """The URL of a shard with a stored schema, that schema's document, and the records."""
    (url,) = tfr.write_table(EXACT_ROWS, "memory://exact/", store_schema=True, mode="append")
    summary = json.loads(MEMORY.cat_file("/exact/" + SCHEMA_SUMMARY))
    return url, summary, list(tfr.read_records(url))


@target(lambda: exact_folder()[2], 200, tfr.TFRecordError, naming="memory://")
def schema_record(data):
    """Under a stored schema, a record's features say where its lists, nulls and structs are."""
    url, summary, _ = exact_folder()
    MEMORY.pipe_file(url, frame := tfr.frame_record(data))
    for part in summary["parts"].values():  # A schema holds only for shards of the stored size.
        part["shards"] = dict.fromkeys(part["shards"], len(frame))
    MEMORY.pipe_file("/exact/" + SCHEMA_SUMMARY, *dumped(summary))
    table = tfr.read_table(url)
    table.validate(full=True)
    assert len(table) == 1 and table.schema == EXACT_ROWS.schema


@functools.cache
def cache_entry():
    """A data cache, and the file of its one chunk. The harness removes the folder."""
    folder = tempfile.mkdtemp()
    cache = ChunkFolder(folder, 1 << 20)
    cache.put("0" * 32, 7, memoryview(b"chunk"))
    return cache, next(Path(folder).rglob("7"))


@target(lambda: [cache_entry()[1].read_bytes()], 300)
def data_cache(data):
    """Whatever an entry holds, it is a miss or the true chunk, and storing the chunk repairs it."""
    cache, path = cache_entry()
    path.write_bytes(data)
    assert cache.get("0" * 32, 7) in (None, b"chunk")
    cache.put("0" * 32, 7, memoryview(b"chunk"))
    assert cache.get("0" * 32, 7) == b"chunk"
