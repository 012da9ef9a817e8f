"""Targets for stored columns. Each puts the checksums right, so that the parser is reached."""

import functools
import json
from dataclasses import replace
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from harness import target
from inputs import MEMORY, DictStore, dumped, fix_versions, json_of

import tfrecord_fs as tfr
from tfrecord_fs._formats.framing.kernels import kernels
from tfrecord_fs._query.planner import query  # noqa: F401 - so that its coverage counts
from tfrecord_fs._query.stored_columns import writer
from tfrecord_fs._query.stored_columns.bounds import guarantee_of
from tfrecord_fs._query.stored_columns.facts import MALFORMED, ColumnFacts
from tfrecord_fs._query.stored_columns.manifest import NAME
from tfrecord_fs._query.stored_columns.parquet import BOUNDS_KEY, ColumnFile
from tfrecord_fs._shards.index.container import BadIndexError, Container, Page, pack
from tfrecord_fs._shards.index.locator import IndexPath

ROWS = pa.table(
    {
        "id": range(8),
        "name": ["a", "b", None, "d"] * 2,
        "score": pa.array([0.5, None] * 4, pa.float32()),
        "tags": [[1, 2], []] * 4,
    }
)
MANIFEST = f"/columns/_tfrindex/{NAME}"


@functools.cache
def written():
    """Two shards with stored columns, in row groups of two records."""
    writer.INPUT_ROWS = 2
    for number in range(2):
        tfr.write_table(ROWS.slice(4 * number, 4), f"memory://columns/{number}.tfrecord")
    fix_versions("/columns")
    tfr.build_index("memory://columns", columns=True)
    rows = json.loads(Container("", "columns", MEMORY.cat_file(MANIFEST)).page("files", 0))
    facts = ColumnFacts.from_json(rows["0.tfrecord"][3])
    parquet = MEMORY.cat_file("/columns/_tfrindex/0.tfrecord.parquet.tfri")
    return SimpleNamespace(rows=rows, facts=facts, parquet=parquet)


def use_bounds(facts, bounds):
    for name, (kind, *_) in facts.kinds.items():
        guarantee_of(pa.field(name, kind.arrow_type), kind, bounds)


def read_columns(parquet, facts):
    columns = ColumnFile(IndexPath(DictStore({"input": parquet}), "input"), facts)
    for group, records in enumerate(columns.groups):
        use_bounds(facts, columns.bounds[group])
        for name, array in columns.read(group, facts.stored).items():
            array.validate(full=True)
            assert len(array) == len(records), name


@target(lambda: dumped(written().facts.to_json()), 1500, BadIndexError, naming="fuzz://input")
def column_facts(data):
    try:
        facts = ColumnFacts.from_json(json_of(data))
    except MALFORMED:
        return False
    assert ColumnFacts.from_json(facts.to_json()) == facts
    facts.feature_types("url")
    sorted(writer.ColumnChoice(frozenset("x")).including(facts).names)
    use_bounds(facts, facts.bounds)
    return read_columns(written().parquet, facts) if facts.size else None


@target(lambda: dumped(written().rows), 60, tfr.TFRecordError, naming="memory://")
def column_manifest(data):
    """A whole query, since the manifest's facts reach the planner and both executors."""
    MEMORY.pipe_file(MANIFEST, pack("columns", {}, {"files": [Page.of(0, data)]}))
    keep = (pc.field("id") > 0) & (pc.field("name") != "b")
    tfr.read_table("memory://columns", filters=keep).validate(full=True)


def footer_seeds():
    return [written().parquet[-written().facts.footer_size : -8]]


@target(footer_seeds, 1200, BadIndexError, naming="fuzz://input")
def column_footer(data):
    footer = data + len(data).to_bytes(4, "little") + b"PAR1"
    parquet = written().parquet[: -written().facts.footer_size] + footer
    # pyarrow aborts when it is asked about a chunk whose metadata its reader refuses. Only the
    # footer's checksum guards against that, so such footers are left out.
    try:
        pq.ParquetFile(pa.BufferReader(parquet), pre_buffer=False).read(use_threads=False)
    except (OSError, ValueError, pa.ArrowException):
        return False
    sizes = {"size": len(parquet), "footer_size": len(footer), "footer_crc": kernels.crc32c(footer)}
    return read_columns(parquet, replace(written().facts, **sizes))


def stored_metadata():
    return pq.read_metadata(pa.BufferReader(written().parquet)).metadata


@target(lambda: [stored_metadata()[BOUNDS_KEY]], 600, BadIndexError, naming="fuzz://input")
def column_bounds(data):
    """The JSON in the footer. Spaces in front keep its length a varint of two bytes."""
    footer, old = footer_seeds()[0], stored_metadata()[BOUNDS_KEY]
    at, new = footer.index(old), data.rjust(128)
    length = bytes([len(new) & 127 | 128, len(new) >> 7])
    start = at - 1 - (len(old) > 127)
    return column_footer(footer[:start] + length + new + footer[at + len(old) :])
