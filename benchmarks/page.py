"""Writes each suite's section of docs/performance.md, and the chart of all of them."""

import importlib.metadata
import os
import platform
import re
from pathlib import Path

from benchmarks.harness import Row
from benchmarks.traffic import Traffic

DOCS = Path(__file__).parent.parent / "docs"
TITLES = {
    "records": "Records on a disk",
    "stores": "The slow store",
    "minio": "MinIO",
    "tables": "Tables",
    "json_lines": "JSON Lines",
    "messages": "Protobuf messages",
    "keys": "Key indexes",
    "queries": "Queries",
    "pipelines": "Dask and training",
    "clusters": "Ray Data and Spark",
    "training": "Training",
    "batches": "Batches",
    "steps": "Steps and packed tokens",
    "selections": "Selections",
    "tfds": "TensorFlow Datasets",
    "looking": "Statistics",
    "formats": "Other formats",
    "sweep": "Every call",
}
_VERSIONS = ["tensorflow-cpu", "fsspec", "s3fs", "pyarrow", "dask", "array-record", "tfr-reader"]
TRAFFIC_TITLES = {"traffic": "Requests and bytes", "queries": "Requests and bytes of queries"}
_ROW_WITH_GOAL = re.compile(r"(?m)^\| (.*?) \| [\d.]+ s \| (.*): [\d.]+ s \| \**([\d.]+)x\** \| \d")

_INTRODUCTION = """\
# Performance

`nox -s benchmarks` writes this page, and `nox -s benchmarks -- SUITE` one section of it. Each \
section is from one run, on the machine that it names. Times move between runs on a shared \
machine, by up to a factor of two, so compare only within a row. The two sides of a row do not \
move alike, so a ratio near its goal can fall on either side of it.

![How many times as fast as its peer each piece of work is](performance.svg)

## Method

Both sides' results are checked equal before they are timed. A time is the best of about three \
runs (one or two of the slowest peers), with the files in the page cache. In most rows that are \
bound by the CPU, such as records on a disk, tables beside TensorFlow and the engines beside \
Parquet, the two take turns for at least 15 seconds instead, so that both meet the machine at its \
best. Spark gets a minute, as its JIT compiler needs that long.

Peers are set up as their own docs advise: `tf.data` gets batches, a parallel map, prefetching \
and the better of two batch sizes. It reads its files on one thread, which is faster here than \
`num_parallel_reads`. ArrayRecord gets uncompressed groups of one. Streaming gets the better of \
one core and all cores, and filelock 3.18, with which it is faster than with 4. Writers make a \
new file, and none waits for the disk. Our gzip is level {level} and TensorFlow's level 6. A \
limit is what the work's unavoidable part takes alone. A ratio in bold is short of its goal.

| data | records |
| --- | --- |
| table, small records | 300,000 Examples of 8 integers, 8 floats, 3 strings and a short list |
| tokens | 60,000 Examples of 512 integers |
| images | 3,000 Examples of 110 KB |
| identifiers | 1,000,000 Examples of an integer, a float and a string, nearly all different |
| embeddings | 60,000 Examples of 256 floats |
| big | 256 records of 4 MiB |
| the loader's records | 384,000 Examples of an integer and 72 floats, in 32 shards |
| queries | 10,000 images in 8 shards, and 500,000 rows like the table's in 10 |

The slow store is an S3 on loopback that waits 30 ms before each answer and sends 90 MB/s on each \
connection. MinIO is on loopback with no delay, and must be on the `PATH`. Both take their CPU \
time from the same cores as the client.

## Where the time goes

These are the rows that miss their goals in some or all runs. Shares are from the limits below \
and from sampling profiles of the same work.

| work | what holds it back |
| --- | --- |
| stream small records | Reading, checking and making one `bytes` object a record take about 70% \
of the time, and Python makes objects on one core. |
| local `take` | The operating system takes 65%, to copy from the page cache and to supply pages \
for the new `bytes`. |
| `read_table` | Reading and checking the frames take about 70% of the time, and parsing takes \
most of the rest. One gzip file is bound by inflate. |
| `write_table`, the second call | It is timed once, so it is the least steady row. On a virtual \
machine a write into new page cache can take several times as long as usual. |
| writing gzip | Deflate alone takes most of the time. Level 2 is a quarter faster, but its files \
are a tenth larger. |
| `head` | Starting Python and importing s3fs take most of the time. |
| Dask | Decoding alone takes half as long again as the whole Parquet job. With no index, one \
task also indexes the file before the others can decode it, as only a frame's length says where \
the next one starts. |
| Spark | About two thirds of the CPU time is in the JVM, which turns a Python source's Arrow \
batches into rows. |
| batches of numbers | The epoch is so short that a third of it goes to sampling the types and \
planning the shuffle, on one core. Half goes to fetching, decoding and dealing out the rows, and \
the rest to copying each batch's arrays. |
| batches with missing values and a list | Records that differ in their features take longer to \
parse, which is a quarter of the time. Shuffling columns that have nulls takes a fifth. |
| padded tokens | Setting up and fetching take over half of the time. The rest goes to decoding, \
and to writing 270 MB of padded 64-bit integers on the caller's thread. |
| JPEGs and decoded steps | libjpeg-turbo takes about four fifths of the steps' CPU time, and the \
peer decodes with it too. The first batch also waits until the shuffle's first window has been \
fetched. |
| `describe` | It decodes as `read_table` does, and then summarises every value. Tokens and \
embeddings are the quickest to decode, so their ratios are the lowest. |
| `dataset[i]`, in every call | Each call opens the file, checks its version and checks the \
record's CRC, which a bare `pread` does not. `take` does the first two once for all its records. \
|
| `unique` and `random_split`, in every call | The 200,000 texts have only 5,000 different \
values. DuckDB works on Parquet's dictionary of them, while we decode and hash each text. |
| `write_tfds` and `pack`, in every call | `write_tfds` checks each row against its features in \
Python. `pack` fetches by number, decodes the tokens and makes three arrays for each row, and its \
peer only reads the records. |
| `export_dali_index`, in every call | It formats a line of text for each record, and its peer \
only reads them. |
| `sql`, in every call | Each command starts a DuckDB database, which takes about 20 ms. The \
peer's is already open. |
"""


def _machine() -> str:
    facts = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    model = re.search(r"model name\s*: (.*)", facts)
    installed = {x.name.replace("_", "-"): x.version for x in importlib.metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in _VERSIONS if name in installed)
    return (
        f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}, "
        f"{platform.system()}, Python {platform.python_version()}; {versions}."
    )


def _seconds(seconds: float) -> str:
    return f"{seconds:.{3 if seconds < 1 else 2 if seconds < 10 else 1}f} s"


def _ratio(row: Row) -> str:
    return f"{row.ratio:.{2 if row.ratio < 1 else 1}f}x"


def _line(row: Row) -> str:
    ratio = _ratio(row)
    cells = [
        row.work,
        _seconds(row.ours),
        f"{row.peer}: {_seconds(row.theirs)}",
        f"**{ratio}**" if row.is_short else ratio,
        row.goal_text,
        f"{row.limit.name}: {_seconds(row.limit.seconds)}" if row.limit else "",
    ]
    return f"| {' | '.join(cells)} |"


def _chart(page: str) -> None:
    """Draw each ratio in the page's tables that has a goal."""
    import matplotlib

    matplotlib.use("svg")
    from matplotlib import pyplot

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    rows = _ROW_WITH_GOAL.findall(page)
    figure, axes = pyplot.subplots(figsize=(11, 0.36 * len(rows) + 1), layout="constrained")
    places = range(len(rows))
    bars = axes.barh(places, [float(row[2]) - 1 for row in rows], 0.6, left=1, color="#3b75af")
    axes.bar_label(bars, [f"{row[2]}x" for row in rows], padding=4)
    labels = [
        f"{work}\nbeside {peer.partition(' (')[0]}".replace("`", "") for work, peer, _ in rows
    ]
    axes.set_yticks(places, labels, fontsize=8)
    axes.set(xscale="log", xlabel="times as fast as the peer", ylim=(len(rows) - 0.4, -0.6))
    axes.margins(x=0.12)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(DOCS / "performance.svg", metadata={"Date": None, "Creator": None})


def write_rows(suite: str, rows: list[Row], notes: list[str]) -> None:
    if rows:
        heading = "| work | ours | peer | ratio | goal | limit |"
        lines = [_machine(), "", heading, "| --- " * 6 + "|", *map(_line, rows)]
        write_section(TITLES[suite], [*lines, "", *notes] if notes else lines)
    elif notes:
        write_section(TITLES[suite], [_machine(), "", *notes])


def write_traffic(suite: str, traffic: list[Traffic]) -> None:
    lines = ["As the slow store counts them.", ""]
    lines += ["| work | requests | bytes |", "| --- | ---: | ---: |"]
    lines += [f"| {work} | {requests:,} | {size:,} |" for work, requests, size in traffic]
    write_section(TRAFFIC_TITLES[suite], lines)


def write_section(title: str, lines: list[str]) -> None:
    """Replace one section of the page, and keep the others as they are."""
    from tfrecord_fs._formats.compression.compressors import DEFAULT_LEVEL

    path = DOCS / "performance.md"
    found = re.findall(r"(?ms)^## (.*?)\n\n(.*?)\n*(?=^## |\Z)", path.read_text())
    sections = dict(found) | {title: "\n".join(lines)}
    titles = [x for x in (*TITLES.values(), *TRAFFIC_TITLES.values()) if x in sections]
    parts = [
        _INTRODUCTION.format(level=DEFAULT_LEVEL),
        *(f"## {x}\n\n{sections[x]}\n" for x in titles),
    ]
    path.write_text(page := "\n".join(parts))
    _chart(page)
