"""Tables of protobuf messages beside ptars, and `read_scalars` beside TensorBoard."""

import functools
import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import tfrecord_fs as tfr
from benchmarks import data
from benchmarks.harness import Row, check_equal, in_turns
from tfrecord_fs._formats.message.events import event_type

PROTO = Path(__file__).with_suffix(".proto")


@functools.cache
def message(name: str) -> Any:
    return tfr.load_message(PROTO, f"benchmark.{name}")


def drives(count: int = 200) -> Iterator[bytes]:
    """Messages of about 1 MB, with 83 tracks of 91 states and 300 map features."""
    rng, drive = np.random.default_rng(9), message("Drive")
    names = [field.name for field in drive.State.DESCRIPTOR.fields][:-1]

    def track(number: int) -> dict:
        values = rng.normal(size=(91, len(names))).tolist()
        states = [{**dict(zip(names, x, strict=True)), "valid": True} for x in values]
        return {"id": number, "class_id": number % 4, "states": states}

    def feature(number: int) -> dict:
        points = [dict(zip("xyz", x, strict=True)) for x in rng.normal(size=(60, 3)).tolist()]
        return {"id": number, ["lane", "edge", "crossing"][number % 3]: {"points": points}}

    tracks, features = list(map(track, range(83))), list(map(feature, range(300)))
    shared = drive(seconds=np.arange(91) / 10, tracks=tracks, features=features)
    for number in range(count):
        shared.id = f"drive-{number}"
        yield shared.SerializeToString()


def detections(count: int = 300_000) -> Iterator[bytes]:
    """Messages of about 290 bytes, with five boxes, 16 floats, a map, a time and a pose."""
    rng, detection = np.random.default_rng(10), message("Detection")
    for number in range(count):
        values = rng.random(39).tolist()
        corners = (dict(zip("xywh", values[n : n + 4], strict=True)) for n in range(0, 20, 4))
        yield detection(
            id=number,
            boxes=[{**box, "label": number % 80} for box in corners],
            embedding=values[20:36],
            tags={"camera": f"front-{number % 7}", "city": "north"},
            time={"seconds": 1_700_000_000 + number, "nanos": number},
            pose={"position": dict(zip("xyz", values[36:], strict=True)), "frame": "map"},
        ).SerializeToString()


def events() -> Iterator[bytes]:
    """200,000 scalars in 10 tags, as PyTorch writes them."""
    event, values = event_type().message_class, np.random.default_rng(11).random(200_000).tolist()
    yield event(wall_time=1.7e9, file_version="brain.Event:2").SerializeToString()
    for n, value in enumerate(values):
        summary = {"value": [{"tag": f"train/metric_{n % 10}", "simple_value": value}]}
        yield event(wall_time=1.7e9 + n, step=n // 10, summary=summary).SerializeToString()


def with_ptars(path: Path, cls: Any) -> pa.RecordBatch:
    import ptars

    pool = ptars.HandlerPool([cls.DESCRIPTOR.file])
    handler = pool.get_for_message(cls.DESCRIPTOR)
    return handler.list_to_record_batch(list(tfr.read_records(path)))


def with_tensorboard(folder: str) -> dict[str, list]:
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    log = EventAccumulator(folder, size_guidance={"scalars": 0}).Reload()
    return {tag: log.Scalars(tag) for tag in log.Tags()["scalars"]}


def rows() -> Iterator[Row]:
    for work, records, name, columns, goal in (
        ("all fields of 200 messages of 1 MB", drives, "Drive", None, 2.5),
        ("all fields of 300,000 small nested messages", detections, "Detection", None, 2.5),
        ("two fields of the large messages", drives, "Drive", ["id", "tracks.states.x"], 6),
    ):
        path = data.written(records)
        ours = partial(tfr.read_table, path, message=message(name), columns=columns)
        theirs = partial(with_ptars, path, message(name))
        table = ours()
        check_equal(work, table, pa.table(theirs()).select(table.column_names).cast(table.schema))
        del table
        seconds = in_turns(ours, theirs)
        yield Row(f"`read_table`, {work}", seconds[0], "ptars, all fields", seconds[1], goal)
    yield scalars_row()


def scalars_row() -> Row:
    work = "`read_scalars`, 200,000 scalars"
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(data.written(events), Path(folder, "events.out.tfevents.1"))
        found: dict[str, list] = {}
        for row in tfr.read_scalars(folder).to_pylist():
            found.setdefault(row["tag"], []).append((row["wall_time"], row["step"], row["value"]))
        series = with_tensorboard(folder).items()
        expected = {tag: [(x.wall_time, x.step, x.value) for x in xs] for tag, xs in series}
        check_equal(work, found, expected)
        del found, series, expected
        ours, theirs = in_turns(
            partial(tfr.read_scalars, folder), partial(with_tensorboard, folder)
        )
    return Row(work, ours, "`EventAccumulator`", theirs, 20)
